"""The filters inside real hosts, and after failures."""

import signal
import subprocess
import sys

import pytest
import torch
import vapoursynth as vs
from helpers import (
    FILTER_TYPES,
    SAMPLE,
    SCRIPTS_DIRECTORY,
    array_to_clip,
    clip_to_array,
    make_noise,
    run_program,
    upscale_clip,
)

from vs_vsr.backends.torch_runner import TorchRunner

needs_posix_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
PREAMBLE = f"""
import vapoursynth as vs
from vapoursynth import core
def load_source():
    return core.bs.VideoSource({str(SAMPLE)!r}, cachemode=0).std.CropAbs(32, 24, 100, 40)
"""


def test_vspipe_ranges_join_into_the_same_video(tmp_path, monkeypatch):
    script = tmp_path / "x.vpy"
    script.write_text(f"""{PREAMBLE}
clip = load_source()[:20]
outputs = [clip.vsr.OVSR(length=8), clip.vsr.OVSR(mode="local", length=8), clip.vsr.TDAN()]
core.std.StackVertical(outputs).set_output()
""")
    run_program("vspipe", "-r", 6, script, tmp_path / "whole")
    head = run_program("vspipe", "-e", 10, script, "-").stdout
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    tail = run_program("vspipe", "-s", 11, script, "-").stdout
    assert head + tail == (tmp_path / "whole").read_bytes()


def test_a_cold_or_corrupt_export_cache_changes_no_byte_of_the_pipe(
    tmp_path, monkeypatch, tiny_models
):
    monkeypatch.setenv("VS_VSR_CACHE", str(tmp_path))
    script = tmp_path / "x.vpy"
    call = f"OVSR(mode='local', model={tiny_models['ovsr-paper']!r}, backend='ort', device='cpu')"
    script.write_text(f"{PREAMBLE}load_source()[:3].vsr.{call}.set_output()")
    piped = run_program("vspipe", "-c", "y4m", script, "-").stdout
    [graph] = tmp_path.glob("onnx/picture*")
    graph.write_bytes(graph.read_bytes()[:-40] + bytes(40))
    run_program("vspipe", "-c", "y4m", script, tmp_path / "file")
    assert piped.startswith(b"YUV4MPEG2") and piped == (tmp_path / "file").read_bytes()


def test_a_cold_or_corrupt_kernel_cache_changes_no_byte_of_the_pipe(
    tmp_path, monkeypatch, tiny_models
):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    script = tmp_path / "x.vpy"
    call = f"OVSR(mode='local', model={tiny_models['ovsr-paper']!r}, device='cpu')"
    script.write_text(f"{PREAMBLE}load_source()[:3].vsr.{call}.set_output()")
    first = run_program("vspipe", script, "-")
    assert first.stderr.count(b"\n") < 20  # The compiler's log stays out of it.
    cold = first.stdout
    [code], [index] = tmp_path.glob("*/*shuffle*.nbc"), tmp_path.glob("*/*share*.nbi")
    code.write_bytes(code.read_bytes()[:99])
    index.write_bytes(b"")
    assert len(cold) == 3 * 128 * 96 * 3 // 2 and run_program("vspipe", script, "-").stdout == cold


def test_no_import_is_needed_no_global_changes_and_kernels_use_torchs_thread_count():
    code = f"""{PREAMBLE}
import os, sys
assert "vsr" in [plugin.namespace for plugin in core.plugins()] and "torch" not in sys.modules
import torch
def get_state():
    flags = torch.backends.cudnn.benchmark, torch.backends.mkldnn.enabled, torch.is_grad_enabled()
    denormal, seed = (torch.tensor(1e-39) * 1).item(), torch.get_rng_state().tolist()
    return flags, denormal, seed, torch.get_num_threads(), dict(os.environ)
before = get_state()
load_source()[:4].vsr.OVSR().vsr.TDAN(scale=1).get_frame(1)
assert get_state() == before
import multiprocessing, numba
counts, set_num_threads = set(), numba.set_num_threads
numba.set_num_threads = lambda count: (counts.add(count), set_num_threads(count))
load_source()[:2].vsr.OVSR(device="cpu").get_frame(1)
assert counts == {{1}} and multiprocessing.get_start_method(allow_none=True) is None
"""
    assert run_program(sys.executable, "-c", code).stdout == b""


def test_previewer_reloads_release_models_and_threads(tiny_models):
    code = f"""{PREAMBLE}
import gc, threading, time
from vsengine.policy import GlobalStore, Policy
from vs_vsr.architectures import OVSR
frames = set()
with Policy(GlobalStore()) as policy:
    for _ in range(20):
        with policy.new_environment() as environment, environment.use():
            node = load_source().vsr.OVSR(mode="global", model={tiny_models["ovsr"]!r}, length=8)
            frames.add(b"".join(b"".join(node.get_frame(n).readchunks()) for n in (20, 19, 3)))
            del node
gc.collect()
for thread in threading.enumerate():
    if thread.name.startswith("vsr"):
        thread.join(20)
        assert not thread.is_alive()
print(len(frames), sum(type(item) is OVSR for item in gc.get_objects()))
"""
    assert run_program(sys.executable, "-c", code).stdout.split() == [b"1", b"0"]


@needs_posix_signals
def test_after_ctrl_c_a_process_gives_the_right_frame_and_exits_with_requests_in_flight():
    code = f"""{PREAMBLE}
make_clip = lambda: (load_source() * 9999).vsr.OVSR(length=8, device="cpu")
node = make_clip()
try:
    for n, frame in enumerate(node.frames()):
        if n == 3:
            print("running", flush=True)
except KeyboardInterrupt:
    print(len({{b"".join(clip.get_frame(13).readchunks()) for clip in (node, make_clip())}}))
    futures = [node.get_frame_async(n) for n in range(100, 4000, 100)]
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"running"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0].strip() == b"1" and process.returncode == 0


@needs_posix_signals
def test_vspipe_ends_when_its_reader_does(tmp_path):
    (tmp_path / "x.vpy").write_text(
        f"{PREAMBLE}(load_source() * 9999).vsr.TDAN(device='cpu').set_output()"
    )
    with subprocess.Popen(
        [SCRIPTS_DIRECTORY / "vspipe", tmp_path / "x.vpy", "-"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        assert len(process.stdout.read(1000)) == 1000
        process.stdout.close()
        log = process.stderr.read().splitlines()
    assert all(line.startswith(b"Information:") for line in log)
    # vspipe's Python wrapper exits with the negated number of the signal that ended it.
    assert process.returncode == -signal.SIGPIPE % 256


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_after_an_upstream_error_a_retry_is_right(tiny_models, filter_type):
    clean, broken = array_to_clip(make_noise(14)), [True]

    def fail_once(n, f):
        if n == 9 and broken:
            raise OSError("read error")
        return f

    node = upscale_clip(
        filter_type,
        clean.std.ModifyFrame(clean, fail_once),
        model=tiny_models[filter_type],
        sc=False,
    )
    for future in [node.get_frame_async(n) for n in (8, 9, 10)]:
        with pytest.raises(vs.Error, match="read error"):
            future.result()
    broken.clear()
    assert (
        clip_to_array(node)
        == clip_to_array(upscale_clip(filter_type, clean, model=tiny_models[filter_type], sc=False))
    ).all()


@pytest.mark.parametrize("failing_call", [1, 4, 9])
@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_out_of_memory_names_the_remedy_and_a_retry_is_right(
    tiny_models, monkeypatch, filter_type, failing_call
):
    def make_clip():
        return upscale_clip(
            filter_type, array_to_clip(make_noise(8)), model=tiny_models[filter_type], sc=False
        )

    expected, run, calls = clip_to_array(make_clip()), TorchRunner.run, iter(range(1, 999))

    def run_or_fail(self, step, *inputs):
        if next(calls) == failing_call:
            torch.empty(2**60, dtype=torch.uint8)
        return run(self, step, *inputs)

    monkeypatch.setattr(TorchRunner, "run", run_or_fail)
    node = make_clip()
    with pytest.raises(vs.Error, match=r"out of memory.*tile="):
        node.get_frame(4)
    assert (clip_to_array(node) == expected).all()
