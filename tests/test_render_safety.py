"""`vs-vsr upscale` loses nothing: overwriting, bad arguments, interruption and clusters."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from distributed import Client, LocalCluster
from filelock import FileLock
from helpers import SAMPLE, SCRIPTS_DIRECTORY, run_program
from media import read_frames, zero_byte_range

from vs_vsr.cli import app
from vs_vsr.encoders import encode
from vs_vsr.render import output_paths
from vs_vsr.render.resume.workspace import Workspace
from vs_vsr.utils.errors import VsrError

SCRIPT = f"""from vapoursynth import core
clip = core.bs.VideoSource({str(SAMPLE)!r}, cachemode=0).std.CropAbs(16, 16, 90, 40) * 6
clip.set_output()
"""
THREE_SEGMENTS = ["--start", "120", "--end", "259"]
TWO_SEGMENTS = ["--start", "120", "--end", "135"]
LOCAL_CLUSTER = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def make_command(model):
    blocks = ["--mode", "global", "--length", "32", "--warmup", "2"]
    return ["upscale", "--model", model, *blocks, "--preset", "ffv1", "in.vpy"]


@pytest.fixture
def command(cli, tiny_models):
    Path("in.vpy").write_text(SCRIPT)
    return make_command(tiny_models["ovsr"])


@pytest.fixture(scope="module")
def expected_frames(tmp_path_factory, tiny_models):
    """Of `THREE_SEGMENTS`, rendered without interruption."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("uninterrupted"))
        Path("in.vpy").write_text(SCRIPT)
        arguments = [*make_command(tiny_models["ovsr"]), "o.mkv", *THREE_SEGMENTS]
        app([*arguments, "--device", "cpu"], standalone_mode=False)
        return read_frame_bytes("o.mkv")


@pytest.fixture
def spawnable_main(monkeypatch):
    # Importing vs-jetpack gives xdist's main module a false file, which workers would try to run.
    monkeypatch.delattr("__main__.__file__", raising=False)


def read_frame_bytes(path):
    return [frame.tobytes() for frame in read_frames(path, "yuv420p")]


def list_names():
    return sorted(path.name for path in Path().iterdir())


def wait_for_segment(is_running):
    while not any(Path("o.mkv.vsr-parts").glob("*.segment")):
        assert is_running()
        time.sleep(0.005)


def run_after_first_segment(render, action):
    """Call `action` in a thread while `render` runs, and return its result."""
    finished = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(lambda: wait_for_segment(lambda: not finished.is_set()) or action())
        try:
            render()
        finally:
            finished.set()
    return result.result()


def test_an_output_is_replaced_only_on_request_and_the_input_never(cli):
    shutil.copy(SAMPLE, "in.mp4")
    os.link("in.mp4", "same.mp4")
    Path("old.mp4").write_text("mine")
    with pytest.raises(VsrError, match="--overwrite"):
        cli("upscale", "in.mp4", "old.mp4")
    for name in ("in.mp4", "same.mp4"):
        with pytest.raises(VsrError, match="is the input"):
            cli("upscale", "in.mp4", name, "--overwrite")
    assert Path("old.mp4").read_text() == "mine"
    assert Path("in.mp4").read_bytes() == SAMPLE.read_bytes()
    assert list_names() == ["in.mp4", "old.mp4", "same.mp4"]


def test_files_without_inode_numbers_are_distinguished_by_path(tmp_path, monkeypatch):
    source, output, read_stat = tmp_path / "in.mp4", tmp_path / "o.mp4", Path.stat
    source.touch(), output.touch()

    def read_stat_without_inode(path, **options):
        stat = read_stat(path, **options)
        return os.stat_result((stat.st_mode, 0, *stat[2:]))

    monkeypatch.setattr(Path, "stat", read_stat_without_inode)
    with pytest.raises(VsrError, match="--overwrite"):
        output_paths.check_output_files([output], [source], overwrite=False)
    with pytest.raises(VsrError, match="is the input"):
        output_paths.check_output_files([source], [source], overwrite=True)


@pytest.mark.parametrize(
    "output", ["-new directory/ü [bold] %d.mkv", "é" * 125 + ".mkv"], ids=["markup", "254 bytes"]
)
def test_unusual_names_work(resize_file, output):
    shutil.copy(SAMPLE, "-é [red] 100%d.mp4")
    log = resize_file("--end", 1, "--scale", 1, "--", "-é [red] 100%d.mp4", output)
    assert len(read_frames(Path(output).absolute())) == 2 and output in log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.mp4", "o.mp4"], "does not exist"),
        (["in.vpy.txt", "o.mp4"], "cannot read"),
        ([SAMPLE, "o.webm"], ".mp4, .mkv"),
        ([SAMPLE, "o.mp4", "--preset", "prores"], ".mov"),
        ([SAMPLE, "o.mp4", "--start", "99"], "0 to 47"),
        ([SAMPLE, "o.mp4", "--end", "1.5"], "--end '1.5'"),
        ([SAMPLE, "o.mp4", "--size", "hd"], "1920x1080"),
        ([SAMPLE, "o.mp4", "--filter", "tdan", "--mode", "local"], "is for OVSR"),
        ([SAMPLE, "o.mp4", "--start", 1, "--end", 2, "--start=5"], "--start is given 2 times"),
        ([SAMPLE, "o.mp4", "--denoise", 1, "--denoise", 0], "--denoise is given 2 times"),
        ([SAMPLE, "o.mp4", "-x", "tune=film", "-x", "tune=grain"], "sets tune twice"),
        ([SAMPLE, "pipe:1"], "a pipe or a URL"),
        ([SAMPLE, "rtmp://example.invalid/o.mp4"], "a pipe or a URL"),
        (["-", "o.mp4"], "a pipe or a URL"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_file(cli, arguments, message):
    Path("in.vpy.txt").write_text("")
    with pytest.raises(VsrError, match=message):
        cli("upscale", *arguments)
    assert list_names() == ["in.vpy.txt"]


def test_an_error_is_one_line(tmp_path):
    result = run_program(
        "vs-vsr", "upscale", SAMPLE, tmp_path / "o.mp4", "--scale", -9, check=False
    )
    assert result.returncode == 1 and result.stderr.count(b"\n") == 1
    assert b"scale=-9" in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_signalled_render_resumes(cli, command, expected_frames, name, status):
    command = [*command, "o.mkv", *THREE_SEGMENTS, "--device", "cpu"]
    with subprocess.Popen([SCRIPTS_DIRECTORY / "vs-vsr", *command]) as process:
        wait_for_segment(lambda: process.poll() is None)
        process.send_signal(getattr(signal, name))
        assert process.wait(60) == status and not Path("o.mkv").exists()
    assert "Resuming with" in cli(*command).err
    assert read_frame_bytes("o.mkv") == expected_frames and not Path("o.mkv.vsr-parts").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("call", "status"),
    [
        ("signal.pthread_sigmask(0, [signal.SIGINT]); print(flush=True); time.sleep(600)", 130),
        ("with kill_on_interrupt(): print(flush=True); sum(itertools.count())", -2),
    ],
    ids=["blocked main thread", "GIL held"],
)
def test_ctrl_c_does_not_wait_for_native_code(call, status):
    imports = "import itertools, signal, time\nfrom vs_vsr.utils.interrupts import *"
    code = f"{imports}\nexit_on_interrupt()\n{call}"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == status
        finally:
            process.kill()


def test_after_a_full_disk_only_the_same_job_resumes(cli, command, monkeypatch):
    convert_frame, capacity = encode.convert_frame, iter(range(12))

    def convert_until_full(*arguments):
        if next(capacity, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return convert_frame(*arguments)

    command = [*command, *TWO_SEGMENTS]
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(encode, "convert_frame", convert_until_full)
        cli(*command, "o.mkv")
    with pytest.raises(VsrError, match="another scale"):
        cli(*command, "o.mkv", "--scale", 2)
    with FileLock("o.mkv.vsr-parts/lock"), pytest.raises(VsrError, match="another render"):
        cli(*command, "o.mkv")
    shutil.copytree("o.mkv.vsr-parts", "p.mkv.vsr-parts")
    assert "Resuming with 8" in cli(*command, "o.mkv", "--denoise", 0).err
    Path("in.vpy").write_text(SCRIPT.replace("90", "92"))
    with pytest.raises(VsrError, match="another input"):
        cli(*command, "p.mkv")
    assert "Resuming" not in cli(*command, "p.mkv", "--restart").err
    assert len(read_frames("o.mkv")) == len(read_frames("p.mkv")) == 16


@pytest.mark.parametrize("damage", ["truncated", "zeroed", "zeroed header"])
def test_a_corrupt_segment_is_rendered_again(
    cli, command, interrupt_render, expected_frames, damage
):
    command = interrupt_render(*command, "o.mkv", *TWO_SEGMENTS, "--device", "cpu")
    segment = Path("o.mkv.vsr-parts/120-128.segment")
    if damage == "truncated":
        os.truncate(segment, segment.stat().st_size // 2)
    else:
        zero_byte_range(segment, 0.5 * (damage == "zeroed"), 300)
    assert ("rendering it again" in cli(*command).err) == (damage != "truncated")
    assert read_frame_bytes("o.mkv") == expected_frames[:16]


def test_a_kill_after_the_final_rename_is_cleaned_up(cli, command, monkeypatch):
    command = [*command, "o.mkv", "--end", 1]
    with monkeypatch.context() as patch:
        patch.setattr(Workspace, "remove", lambda _: None)
        cli(*command)
    with pytest.raises(VsrError, match="another scale"):
        cli(*command, "--scale", 2)
    assert "is done already" in cli(*command).err and list_names() == ["in.vpy", "o.mkv"]


def test_a_lost_scheduler_is_named(cli, command):
    with LocalCluster(n_workers=0, protocol="tcp", processes=False, **LOCAL_CLUSTER) as cluster:

        def close_after_submission():
            while not cluster.scheduler.tasks:
                time.sleep(0.02)
            cluster.close()

        threading.Thread(target=close_after_submission, daemon=True).start()
        with pytest.raises(VsrError, match="scheduler was lost"):
            cli(*command, "o.mkv", "--scheduler", cluster.scheduler_address)


def test_a_cluster_gives_the_same_frames_though_a_worker_is_killed(
    cli, command, expected_frames, spawnable_main
):
    command = [*command, "o.mkv", *THREE_SEGMENTS, "--device", "cpu"]
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL_CLUSTER)
    with cluster, Client(cluster) as client:
        process_ids = client.run(os.getpid)

        def kill_busy_worker():
            address = next(address for address, tasks in client.processing().items() if tasks)
            psutil.Process(process_ids[address]).kill()

        run_after_first_segment(
            lambda: cli(*command, "--scheduler", cluster.scheduler_address), kill_busy_worker
        )
    assert read_frame_bytes("o.mkv") == expected_frames


@pytest.mark.filterwarnings("ignore:Setting `dashboard`")
def test_several_devices_start_workers_that_listen_on_loopback_only(
    cli, command, expected_frames, spawnable_main
):
    def list_listening_hosts():
        processes = [parent := psutil.Process(), *parent.children(recursive=True)]
        alive = [process for process in processes if process.status() != psutil.STATUS_ZOMBIE]
        return {c.laddr.ip for p in alive for c in p.net_connections() if c.status == "LISTEN"}

    hosts = run_after_first_segment(
        lambda: cli(*command, "o.mkv", *THREE_SEGMENTS, *["--device", "cpu"] * 2),
        list_listening_hosts,
    )
    assert hosts == {"127.0.0.1"} and read_frame_bytes("o.mkv") == expected_frames
