"""Which files a batch takes, and which outputs it counts as done."""

import os
import re
import shutil
from pathlib import Path

import pytest
from helpers import needs_ffmpeg, run_ffmpeg, run_ffprobe
from media import make_pattern_input, read_frames
from PIL import Image

from vs_vsr import checkpoints
from vs_vsr.utils.errors import VsrError

pytestmark = needs_ffmpeg
DONE, WRITTEN = "0 written, 1 done already, 0 failed.", "1 written, 0 done already, 0 failed."


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")
    run_ffmpeg(*make_pattern_input(size="64x32"), directory / "first.mkv")
    run_ffmpeg("-f", "lavfi", "-i", "color=red:64x32:25:d=0.2", directory / "second.mkv")
    return directory / "first.mkv", directory / "second.mkv"


@pytest.fixture(autouse=True)
def input_directory(cli, clips):
    Path("in").mkdir()
    shutil.copy(clips[0], "in/a.mkv")


@pytest.fixture
def read_failure(resize_file, capsys):
    def run_failing_batch(*arguments):
        with pytest.raises(VsrError, match=r"1 of \d failed"):
            resize_file(*arguments)
        return capsys.readouterr().err

    return run_failing_batch


def list_names(directory):
    return sorted(path.name for path in Path(directory).glob("[!.]*"))


def test_a_batch_continues_past_a_bad_file_and_skips_what_is_done(
    resize_file, read_failure, monkeypatch
):
    for name in ("in/c.MKV", "in/c.avi", "lone.mkv"):
        shutil.copy("in/a.mkv", name)
    Path("in/b.mp4").write_text("no video")
    Path("in/notes.txt").write_text("")
    command = ["in", "lone.mkv", "out", "--container", "mp4", "--filter", "tdan", "--scale", 1]
    loads, load_model = [], checkpoints.load_model
    monkeypatch.setattr(checkpoints, "load_model", lambda n: loads.append(n) or load_model(n))
    log = read_failure(*command)
    assert "4 written, 0 done already, 1 failed.\n  b.mp4: cannot read" in log and len(loads) <= 1
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "a.mp4",
        "c.MKV.mp4",
        "c.avi.mp4",
        "lone.mp4",
    ]
    shutil.copy("in/a.mkv", "in/b.mp4")
    assert "1 written, 4 done already, 0 failed." in resize_file(*command)


def test_every_file_is_rendered_or_named(resize_file):
    for muxer, name in (("h264", "camera.264"), ("mpeg", "AVSEQ01.DAT"), ("mov", "no extension")):
        run_ffmpeg("-i", "in/a.mkv", "-f", muxer, f"in/{name}")
    run_ffmpeg("-i", "in/a.mkv", "-f", "apng", "in/animation.png")
    run_ffmpeg("-f", "lavfi", "-i", "sine=d=0.1", "in/music.wav")
    Path("in/nested").mkdir()
    Path("in/notes.txt").write_text("A line of text.\n" * 100)
    Path("in/script.vpy").write_text("open('executed', 'w')")
    Image.new("RGB", (8, 8)).save("in/poster.jpg")
    log = resize_file("in", "out", "--scale", 1)
    stems = ["AVSEQ01", "a", "animation", "camera", "no extension"]
    assert (
        list_names("out") == [f"{stem}.mkv" for stem in stems] and not Path("in/executed").exists()
    )
    skipped = [Path(path).name for path in re.findall("Skipping (.*): ", log)]
    assert sorted(skipped) == ["music.wav", "nested", "notes.txt", "poster.jpg", "script.vpy"]


def test_a_sequence_is_rendered_as_well_as_its_preview(resize_file):
    run_ffmpeg("-i", "in/a.mkv", "-frames", 3, "in/shot_%03d.png")
    resize_file("in", "out", "--scale", 1)
    assert {name: len(read_frames(f"out/{name}")) for name in list_names("out")} == {
        "a.mkv": 5,
        "in.mkv": 3,
    }


@pytest.mark.parametrize("container", ["mkv", "mp4", "mov", "mxf"])
def test_done_means_the_same_input_and_options(resize_file, read_failure, clips, container):
    command, output = ["in", "out", "--container", container], Path(f"out/a.{container}")
    assert WRITTEN in resize_file(*command)
    content = output.read_bytes()
    assert os.fsencode(Path.cwd()) not in content and len(run_ffprobe(output)["streams"]) == 1
    os.utime("in/a.mkv", (0, 0))  # as in a copy
    log = resize_file(*command, "--device", "cpu", "--denoise", 0)
    assert DONE in log and "no record" not in log
    assert "another denoise; move it away, or pass --overwrite" in read_failure(
        *command, "--denoise", 1
    )
    shutil.copy(clips[1], "in/a.mkv")
    assert "another input" in read_failure(*command) and output.read_bytes() == content


def test_a_trial_does_not_count_as_the_full_render(resize_file, read_failure):
    resize_file("in/a.mkv", "out/a.mkv", "--end", 1)
    assert "another end" in read_failure("in", "out")
    assert WRITTEN in resize_file("in", "out", "--overwrite") and len(read_frames("out/a.mkv")) == 5


def test_an_output_without_a_record_is_compared_with_its_input(resize_file, read_failure, clips):
    Path("out").mkdir()
    run_ffmpeg("-i", "in/a.mkv", "-vf", "scale=256:128", "out/a.mkv")
    log = resize_file("in", "out")
    assert DONE in log and "no record" in log
    assert "first frame is not 128×64" in read_failure("in", "out", "--scale", 2)
    shutil.copy(clips[1], "in/a.mkv")
    assert "differs from a plain resize" in read_failure("in", "out")


def test_sequences_take_their_inputs_name_literally_and_are_done_once(resize_file, read_failure):
    Path("in/a.mkv").rename("in/100%done.mkv")
    command = ["in", "out", "--preset", "png", "--scale", 1]
    resize_file(*command)
    assert list_names("out") == [f"100%done_{n:06}.png" for n in range(5)]
    assert len(list(Path("out").rglob("*.png"))) == 5
    assert DONE in resize_file(*command)
    assert "another end" in read_failure(*command, "--end", 1)
    Path("out/100%done_000003.png").unlink()
    assert "000003.png is missing" in read_failure(*command)
    resize_file(*command, "--end", 1, "--overwrite")
    assert len(list_names("out")) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in", "in"], "holds inputs"),
        (["in", "o.mp4"], "give a directory"),
        (["in/a.mkv", "in/b.mkv", "--overwrite", "in/c.mkv"], "give a directory"),
    ],
)
def test_bad_paths_are_named(upscale_file, arguments, message):
    with pytest.raises(VsrError, match=message):
        upscale_file(*arguments)
