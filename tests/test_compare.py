"""`vs-vsr compare`."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import vapoursynth as vs
from helpers import (
    SAMPLE,
    array_to_clip,
    clip_to_array,
    compute_psnr,
    load_sample_pixels,
    needs_ffmpeg,
    run_ffmpeg,
    run_ffprobe,
)
from PIL import Image

import vs_vsr
from vs_vsr import checkpoints
from vs_vsr.comparison import grid
from vs_vsr.comparison.region import find_detailed_region
from vs_vsr.utils.errors import VsrError

pytestmark = needs_ffmpeg
TITLE_HEIGHT = 30  # rows above a 640×480 panel


def split_panels(path, rows, columns):
    image = np.array(Image.open(path))
    return [[p[TITLE_HEIGHT:] for p in np.split(row, columns, 1)] for row in np.split(image, rows)]


@pytest.fixture
def sequence(cli):
    """A flat sequence with detail in one corner, and most of it in frame 5."""
    frames = np.full((9, 200, 320, 3), 120, np.uint8)
    frames[:, 120:160, 250:290] = load_sample_pixels()[0, 60:100, 100:140]
    frames[5, 110:190, 210:310] = load_sample_pixels()[0, 40:120, 70:170]
    Path("in").mkdir()
    for n, frame in enumerate(frames):
        Image.fromarray(frame).save(f"in/{n}.png")
    return array_to_clip(frames.transpose(0, 3, 1, 2), vs.RGB24)


@pytest.fixture
def short_video(cli):
    filters = "crop=64:32,setsar=2"
    run_ffmpeg("-i", SAMPLE, "-f", "lavfi", "-i", "sine", "-vf", filters, "-t", 0.32, "in.mkv")


def test_each_panel_is_what_the_filter_gives_on_the_detected_region(cli, sequence, tiny_models):
    settings = (
        "--model",
        tiny_models["tdan"],
        "--sharpen",
        "auto,1",
        "--denoise",
        0,
        "--denoise",
        0.5,
    )
    log = cli("compare", "in", *settings).err
    frame, x, y = map(int, re.search(r"frame (\d+) around (\d+),(\d+)", log).groups())
    assert frame == 5 and x > 200 and y > 120
    region = {"src_left": x - 80, "src_top": y - 60, "src_width": 160, "src_height": 120}
    for sharpen, row in zip((None, 1), split_panels("in-compare.png", 2, 3), strict=True):
        arguments = {"model": tiny_models["tdan"], "sharpen": sharpen, **region}
        expected = [sequence.resize.Lanczos(640, 480, **region)]
        expected += [vs_vsr.TDAN(sequence, denoise=denoise, **arguments) for denoise in (0, 0.5)]
        images = [clip_to_array(clip[5])[0].transpose(1, 2, 0) for clip in expected]
        scores = np.array(
            [[compute_psnr(panel + 0.01, image) for image in images] for panel in row]
        )
        assert scores.argmax(1).tolist() == [0, 1, 2] and scores.diagonal().min() > 45


def test_models_of_both_kinds_on_a_requested_region_at_a_small_scale(cli, sequence, tiny_models):
    models = f"{tiny_models['tdan']},{tiny_models['tdan-paper']}", "--model", "ovsr-local"
    cli("compare", "in", "--model", *models, "--at", "0,0", "--start", 0, "--scale", 2)
    (lanczos, _), (_, last) = split_panels("in-compare.png", 2, 2)
    assert lanczos.shape == (480, 640, 3) and np.ptp(lanczos) <= 1 and abs(last.mean() - 120) < 2


def test_bars_grain_and_a_subtitle_are_not_detail():
    image = np.random.default_rng(0).normal(0.5, 0.008, (300, 480)).astype(np.float32)
    image[:40], image[260:] = 0, 0
    image[270:284, 100:380] = (np.indices((14, 280)) // 3).sum(0) % 2
    image[60:180, 20:180] = load_sample_pixels()[0, :120, 40:200, 1] / 255
    frame = array_to_clip(image[None, None].repeat(3, 1)).get_frame(0)
    _, region = find_detailed_region(frame, 160, 120)
    assert abs(region.left - 20) <= 30 and abs(region.top - 60) <= 30


def test_the_full_middle_frame_with_square_pixels_and_no_audio_warning(cli, short_video):
    log = cli("compare", "in.mkv", "--whole", "--filter", "tdan").err
    left, right = np.split(np.float32(Image.open("in-compare.png"))[-128:], 2, 1)
    assert left.shape == (128, 512, 3) and 20 < compute_psnr(left, right) < 50
    assert not re.search("audio", log.replace(str(Path.cwd()), ""))


def test_a_clip_has_its_audio(cli, short_video, tiny_models):
    cli("compare", "in.mkv", "o.mp4", "--model", tiny_models["tdan"], "--start", 2, "--end", 5)
    video, audio = run_ffprobe("o.mp4")["streams"]
    assert (video["width"], video["nb_frames"], audio["codec_type"]) == (1024, "4", "audio")
    assert video["pix_fmt"] == "yuv420p"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--sharpen", "0;1"], "--sharpen '0;1' is invalid"),
        (["--denoise", "0,2"], "denoise=2.0"),
        (["--at", "5"], "--at '5' is invalid"),
        (["--at", "64,0"], "outside the 64×32 source"),
        (["--at", "1,1", "--whole"], "not both"),
        (["--model", "tdan,nothing"], "'nothing' is not a file"),
        (["--sharpen", ",".join(f"0.{n:02}" for n in range(65))], "at most 64"),
    ],
)
def test_bad_options_are_named(cli, short_video, options, message):
    with pytest.raises(VsrError, match=re.escape(message)):
        cli("compare", "in.mkv", *options)
    assert not list(Path().glob("in-compare*"))


def test_a_clip_has_no_tags_subtitles_or_chapters_of_its_source(cli, tiny_models):
    Path("gps.srt").write_text("1\n00:00:00,000 --> 00:00:00,100\n+12.3456\n")
    tags = ["location=+12.3456-034.5678/", "com.apple.quicktime.location.ISO6709=+12.3456"]
    run_ffmpeg(
        *("-i", SAMPLE, "-f", "lavfi", "-i", "sine", "-i", "gps.srt", "-vf", "crop=16:16"),
        *("-metadata", tags[0], "-metadata", tags[1], "-metadata:s", tags[0], "-t", 0.2, "in.mkv"),
    )
    cli("compare", "in.mkv", "o.mkv", "--model", tiny_models["tdan"])
    assert [stream["codec_type"] for stream in run_ffprobe("o.mkv")["streams"]] == [
        "video",
        "audio",
    ]
    assert (
        b"12.3456" in Path("in.mkv").read_bytes() and b"12.3456" not in Path("o.mkv").read_bytes()
    )


@pytest.fixture
def labels(monkeypatch):
    """The texts that are drawn."""
    texts, draw_text = [], grid._draw_text
    monkeypatch.setattr(grid, "_draw_text", lambda t, **k: texts.append(t) or draw_text(t, **k))
    return texts


def test_labels_give_the_values_that_the_filter_chose(cli, short_video, labels):
    cli("compare", "in.mkv", "--model", "tdan", "--sharpen", "auto,0.5", "--denoise", 1)
    automatic, explicit = sorted(set(labels) - {" ", "Lanczos"}, reverse=True)
    assert re.fullmatch(r"tdan, sharpen auto \(\d\.\d\d\), denoise 1", automatic)
    assert explicit == "tdan, sharpen 0.5, denoise 1"


def test_several_strengths_go_from_the_default_model_to_the_given_one(cli, short_video, labels):
    model = checkpoints.load_model("tdan")
    for weights in model.network.parameters():
        weights.mul_(1.05)
    checkpoints.save_model(model, Path("tuned"), torch.float32)
    cli("compare", "in.mkv", "--model", "tuned", "--strength", "0,1", "--sharpen", 0)
    cli("compare", "in.mkv", "models.png", "--model", "tdan,tuned", "--sharpen", 0)
    actual, expected = (np.array(Image.open(p))[18:] for p in ("in-compare.png", "models.png"))
    assert np.array_equal(actual, expected) and not np.array_equal(*np.split(actual, 3, 1)[1:])
    assert any(label.startswith("tuned, strength 0, sharpen 0") for label in labels)
