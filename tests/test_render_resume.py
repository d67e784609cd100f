"""Resuming across upgrades, and inputs that change."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import ROOT, needs_ffmpeg, run_ffmpeg, run_program
from media import read_frames
from PIL import Image

from vs_vsr import api, checkpoints
from vs_vsr.checkpoints.registry import REPLACED_DIGESTS
from vs_vsr.encoders.segments import Segment
from vs_vsr.utils.errors import VsrError

pytestmark = needs_ffmpeg
DATA = ROOT / "tests" / "data"
FORMAT_1_COMMAND = ["upscale", "in.mpg", "out.mp4", "--size", "1280x", "--crf", 35]
FORMAT_2_COMMAND = [
    *("upscale", "in.mkv", "out.mp4", "--model", DATA / "model-1.safetensors", "--fields", "tff"),
    *("--crop", "8,0,8,0", "--size", "64x48", "--fit", "crop", "--fps", 50),
    *("--start", 120, "--end", 135, "--length", 8, "--warmup", 2),
    *("--crf", 20, "-x", "tune=film", "-x", "preset=fast"),
]
TWO_SEGMENTS = ["--start", 126, "--end", 129]


def extract_fixture(name):
    with tarfile.open(DATA / f"{name}.tar.gz") as archive:
        archive.extractall(filter="data")


def edit_identity(output, changes):
    """A value of None deletes its key."""
    path = Path(f"{output}.vsr-parts/manifest.json")
    manifest = json.loads(path.read_text())
    identity = manifest["identity"] | changes
    manifest["identity"] = {key: value for key, value in identity.items() if value is not None}
    path.write_text(json.dumps(manifest))


def write_flat_video(path, colour, size="16x16"):
    run_ffmpeg("-f", "lavfi", "-i", f"color={colour}:{size}:25:d=5.2", "-c:v", "ffv1", path)


def read_frame_bytes(path):
    return [frame.tobytes() for frame in read_frames(path, "yuv420p")]


def test_a_format_2_render_resumes_with_its_stored_segment(cli):
    extract_fixture("unfinished-2")
    stored_frames = read_frame_bytes("out.mp4.vsr-parts/120-128.segment")
    assert "Resuming with 8 frames" in cli(*FORMAT_2_COMMAND).err
    assert read_frame_bytes("out.mp4")[:8] == stored_frames
    luma = [frame[:48].mean() for frame in read_frames("out.mp4", "yuv420p")]
    assert luma == pytest.approx([40 + 2 * (index // 2) for index in range(120, 136)], abs=2)


@pytest.fixture
def format_1_command(resize_file, tiny_models):
    """The fixture's render, as if it had used a model file, which no upgrade replaces."""
    extract_fixture("unfinished-1")
    edit_identity(
        "out.mp4", {"model": checkpoints.load_model(tiny_models["tdan"]).compute_digest()}
    )
    return [*FORMAT_1_COMMAND, "--model", tiny_models["tdan"]]


def test_a_format_1_render_keeps_its_defaults_but_gets_the_right_rate(
    cli, format_1_command, interrupt_render, monkeypatch, capsys
):
    with pytest.raises(VsrError, match="another fit"):
        cli(*format_1_command, "--fit", "pad")
    stored_frames = read_frame_bytes("out.mp4.vsr-parts/0-128.segment")
    sharpen_values, upscale = set(), api.TDAN
    monkeypatch.setattr(
        api, "TDAN", lambda *a, **k: sharpen_values.add(k["sharpen"]) or upscale(*a, **k)
    )
    interrupt_render(*format_1_command)
    assert "which was wrong" in capsys.readouterr().err
    assert "Resuming with 128" in cli(*format_1_command).err and sharpen_values == {0}
    assert read_frame_bytes("out.mp4")[:128] == stored_frames
    with av.open("out.mp4") as output:
        actual = [(f.time, f.to_ndarray()[30, 60], f.colorspace) for f in output.decode(video=0)]
        assert output.streams[0].codec_context.height == 64
    expected = [(n / 25, 40 + n, 6) for n in range(140)]
    assert (np.abs(np.subtract(actual, expected)) <= (1e-3, 6, 0)).all()


def test_format_1_segments_with_the_wrong_field_mode_are_replaced(cli, format_1_command):
    edit_identity("out.mp4", {"fields": "shifted"})
    log = cli(*format_1_command).err
    assert "took the fields for shifted" in log and "1 of its 1 segments" in log
    assert "Resuming" not in log and len(read_frames("out.mp4")) == 140


def test_format_1_segments_of_replaced_bundled_weights_are_rendered_again(cli, resize_file):
    extract_fixture("unfinished-1")
    log = cli(*FORMAT_1_COMMAND, "--filter", "tdan").err
    assert "new weights" in log and "Resuming" not in log
    assert [frame.shape for frame in read_frames("out.mp4")] == [(64, 1280, 3)] * 140


def test_a_format_1_sequence_keeps_its_numbering(cli):
    extract_fixture("unfinished-1-images")
    log = cli("upscale", "in", "out/%04d.png", "--model", DATA / "model-1.safetensors").err
    values = {path.name: np.mean(Image.open(path)) for path in Path("out").iterdir()}
    assert values == pytest.approx({f"{n:04}.png": 40 + 40 * n for n in range(4)}, abs=2)
    assert "Resuming with 4" in log


@pytest.mark.parametrize(
    ("digest", "name"), REPLACED_DIGESTS.items(), ids=REPLACED_DIGESTS.values()
)
def test_weights_never_change_within_an_output(
    cli, resize_file, interrupt_render, monkeypatch, digest, name
):
    monkeypatch.setattr(api, "OVSR", api.TDAN)
    write_flat_video("in.mkv", "gray")
    command = ["upscale", "in.mkv", "o.mkv", *TWO_SEGMENTS]
    interrupt_render(*command, "--model", name)
    edit_identity("o.mkv", {"model": digest, "fields": "of an earlier detector"})
    with pytest.raises(VsrError, match=r"another.* model"):
        cli(*command, "--model", "tdan" if name != "tdan" else "ovsr-local")
    log = cli(*command, "--model", name).err
    assert "new weights, so the 1 finished segments are rendered again" in log
    assert "Resuming" not in log and len(read_frames("o.mkv")) == 4


@pytest.mark.parametrize("options", [[], ["--sharpen", 0.5]], ids=["automatic", "given"])
def test_an_earlier_estimators_segments_are_kept_only_if_it_was_not_used(
    cli, resize_file, interrupt_render, options
):
    write_flat_video("in.mkv", "gray")
    command = interrupt_render(
        "upscale", "in.mkv", "o.mkv", *TWO_SEGMENTS, "--model", "tdan", *options
    )
    edit_identity("o.mkv", {"blur estimator": None})  # Earlier releases did not store it.
    log = cli(*command).err
    assert ("Resuming" in log) == bool(options) != ("estimator has new weights" in log)
    assert len(read_frames("o.mkv")) == 4


@pytest.mark.parametrize("began_in", [None, 1])
def test_segments_of_another_frame_size_are_rendered_again(
    cli, resize_file, interrupt_render, tiny_models, began_in
):
    write_flat_video("in.mkv", "gray")
    command = ["upscale", "in.mkv", "o.mkv", *TWO_SEGMENTS, "--model", tiny_models["tdan"]]
    interrupt_render(*command, "--scale", 2)
    path = Path("o.mkv.vsr-parts/manifest.json")
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"identity": {}, "began_in": began_in})
    )
    log = cli(*command, "--scale", 3).err
    assert "another size, format or colour space" in log and "Resuming" not in log
    assert [frame.shape for frame in read_frames("o.mkv")] == [(48, 48, 3)] * 4


def test_segments_in_an_outdated_colour_space_are_rendered_again(
    cli, resize_file, interrupt_render, tiny_models
):
    write_flat_video("in.mkv", "green", "32x4")
    command = ["upscale", "in.mkv", "o.mkv", "--size", "1280x", "--model", tiny_models["tdan"]]
    interrupt_render(*command, *TWO_SEGMENTS, "--keep-colour")
    edit_identity("o.mkv", {"keep_colour": "False"})
    log = cli(*command, *TWO_SEGMENTS).err
    assert "another size, format or colour space" in log and "Resuming" not in log


@pytest.mark.parametrize("change", ["replace", "overwrite in place", "delete"])
def test_an_input_that_changes_during_the_render_is_noticed(resize_file, monkeypatch, change):
    write_flat_video("in.mkv", "white")
    write_flat_video("other.mkv", "black")
    shutil.copy2("in.mkv", "original.mkv")
    write_frames, stat = Segment.write_frames, Path("in.mkv").stat()

    def write_then_change(segment, *rest):
        write_frames(segment, *rest)
        if segment.frames.start < 128:
            return
        if change == "replace":
            Path("other.mkv").replace("in.mkv")
        elif change == "delete":
            Path("in.mkv").unlink()
        else:
            Path("in.mkv").write_bytes(bytes(stat.st_size))
            os.utime("in.mkv", ns=(stat.st_atime_ns, stat.st_mtime_ns))

    with monkeypatch.context() as patch, pytest.raises(VsrError, match="changed during the render"):
        patch.setattr(Segment, "write_frames", write_then_change)
        resize_file("in.mkv", "o.mkv", *TWO_SEGMENTS)
    assert not Path("o.mkv").exists()
    shutil.copy2("original.mkv", "in.mkv")
    assert "Resuming with 2" in resize_file("in.mkv", "o.mkv", *TWO_SEGMENTS)


def test_the_files_that_a_script_reads_are_part_of_its_input(cli):
    """This needs a new process, because graph inspection is set when the core is created."""
    write_flat_video("in 1.mkv", "white")
    Path("length.txt").write_text("130")
    Path("in.vpy").write_text(
        "from pathlib import Path\nfrom vapoursynth import core\nPath('log.txt').write_text('')\n"
        "clip = core.bs.VideoSource(f'in {1}.mkv', cachemode=0)\n"
        "clip[: int(Path('length.txt').read_text())].set_output()\n"
    )
    code = """
from pathlib import Path
from vs_vsr.cli.render_options import prepare_paths
from vs_vsr.render.input_snapshot import capture_input
from vs_vsr.render.job import Job
script, output = Path("in.vpy").absolute(), Path("o.mkv")
prepare_paths([script], output)
print(*(path.name for path in capture_input(Job(script, output)).files), sep=",", end="")
"""
    assert run_program("python", "-c", code).stdout == b"in.vpy,in 1.mkv,length.txt"


def test_a_script_does_not_resume_after_a_file_that_it_reads_has_changed(
    cli, resize_file, interrupt_render, tiny_models
):
    Path("level.txt").write_text("100")
    Path("in.vpy").write_text(
        "from pathlib import Path\nfrom vapoursynth import core\n"
        "clip = core.std.BlankClip(width=16, height=16, length=140)\n"
        "edit = clip.std.BlankClip(color=[int(Path('level.txt').read_text())] * 3)\n"
        "(clip[:120] + edit[:10] + clip[:10]).set_output()\n"
    )
    command = ["upscale", "in.vpy", "o.mkv", "--model", tiny_models["tdan"], *TWO_SEGMENTS]
    interrupt_render(*command)
    Path("level.txt").write_text("200")
    with pytest.raises(VsrError, match=r"another file .*level\.txt.*--restart"):
        cli(*command)
