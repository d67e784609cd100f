"""An output that differs from its plan or from its source does not get its final name."""

from dataclasses import replace
from fractions import Fraction
from itertools import islice
from pathlib import Path

import pytest
from helpers import needs_ffmpeg, run_ffmpeg
from media import make_pattern_input, make_tone_input, read_frames

from vs_vsr.encoders import muxer
from vs_vsr.render import input_snapshot
from vs_vsr.utils.errors import VsrError

pytestmark = needs_ffmpeg


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "in.mkv"
    inputs = *make_pattern_input(3, "64x48", 5), *make_tone_input(3, 8000)
    run_ffmpeg(*inputs, "-colorspace", "smpte170m", "-c:v", "ffv1", "-c:a", "pcm_s16le", path)
    return path


def change_clip(transform):
    return lambda analysis: replace(analysis, clip=transform(analysis.clip))


def truncate_audio(analysis):
    [(index, track)] = analysis.input.tracks.items()
    track = replace(track, timestamps=track.timestamps[:4], durations=track.durations[:4])
    return replace(analysis, input=replace(analysis.input, tracks={index: track}))


def truncate_video(analysis):
    return replace(analysis, clip=analysis.clip[:5], timeline=analysis.timeline[range(5)])


def halve_frame_rate(analysis):
    return replace(analysis, timeline=replace(analysis.timeline, time_base=Fraction(2, 5)))


# Each makes the analysis wrong, so that the output matches the plan but not the source.
FAULTS = {
    "flipped": (change_clip(lambda clip: clip.std.FlipHorizontal()), "plain resize"),
    "cropped": (change_clip(lambda clip: clip.std.Crop(left=16)), "aspect ratio 1.000"),
    "aspect": (change_clip(lambda c: c.std.SetFrameProps(_SARNum=4, _SARDen=3)), "aspect ratio"),
    "matrix": (change_clip(lambda c: c.std.SetFrameProps(_Matrix=1)), "colour matrix|plain resize"),
    "audio": (truncate_audio, "lacks some or all of audio track 1"),
    "length": (truncate_video, "video lasts 1.00 s, and the source's 3.00 s"),
    "rate": (halve_frame_rate, "video lasts 6.00 s"),
}


def inject_fault(monkeypatch, fault):
    analyze = input_snapshot.analyze_source
    monkeypatch.setattr(input_snapshot, "analyze_source", lambda *a: fault(analyze(*a)))


@pytest.mark.parametrize(("fault", "message"), FAULTS.values(), ids=FAULTS)
def test_a_wrong_plan_is_caught_by_the_source(resize_file, source, monkeypatch, fault, message):
    inject_fault(monkeypatch, fault)
    arguments = source, "o.mkv", "--scale", 2
    with pytest.raises(VsrError, match=f"failed verification: .*({message})"):
        resize_file(*arguments)
    assert not Path("o.mkv").exists()
    assert "Resuming" in resize_file(*arguments, "--no-source-check")


def test_wrong_images_are_not_written(resize_file, source, monkeypatch):
    inject_fault(monkeypatch, FAULTS["flipped"][0])
    with pytest.raises(VsrError, match="plain resize"):
        resize_file(source, "o.png", "--start", 7, "--end", 8, "--scale", 1)
    assert not list(Path().glob("*.png"))


def test_an_output_that_lacks_frames_is_rejected(resize_file, source, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(VsrError, match="3 frames, not 5"):
        iter_packets = muxer._iter_video_packets
        patch.setattr(muxer, "_iter_video_packets", lambda *a: islice(iter_packets(*a), 3))
        resize_file(source, "o.mkv", "--end", 4)
    assert not Path("o.mkv").exists() and Path("o.mkv.vsr-parts/0-5.segment").exists()
    assert "Resuming with 5" in resize_file(source, "o.mkv", "--end", 4)
    assert len(read_frames("o.mkv")) == 5
