"""Output sizes, frame rates, colours and codecs."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import needs_ffmpeg, run_ffmpeg, run_ffprobe
from media import make_pattern_input, make_tone_input, read_frames, read_timestamps

from vs_vsr import api
from vs_vsr.encoders import segments
from vs_vsr.encoders.presets import PRESETS
from vs_vsr.utils.errors import VsrError

pytestmark = needs_ffmpeg
WHITE_PAL = ["-f", "lavfi", "-i", "color=white:72x58:25:d=0.04,setsar=16/11"]


def probe_video(path):
    return run_ffprobe(path)["streams"][0]


@pytest.mark.parametrize(
    ("flags", "size", "aspect", "image_size"),
    [
        (["--size", "192x144"], (192, 144), "1:1", (192, 106)),
        (["--size", "240x108"], (240, 108), "1:1", (196, 108)),
        (["--size", "x116"], (210, 116), "1:1", (210, 116)),
        (["--size", "192x144", "--fit", "crop"], (192, 144), "1:1", (192, 144)),
        (["--size", "144x116", "--fit", "anamorphic"], (144, 116), "16:11", (144, 116)),
        (["--scale", 2], (144, 116), "16:11", (144, 116)),
    ],
)
def test_size_and_fit(resize_file, flags, size, aspect, image_size):
    run_ffmpeg(*WHITE_PAL, "in.mkv")
    resize_file("in.mkv", "o.mp4", *flags)
    stream, white = probe_video("o.mp4"), read_frames("o.mp4")[0][..., 1] > 128
    assert ((stream["width"], stream["height"]), stream["sample_aspect_ratio"]) == (size, aspect)
    assert (white.any(0).sum(), white.any(1).sum()) == image_size
    assert read_frames("o.mp4")[0][0, 0].tolist() == [255 * (image_size == size)] * 3


@pytest.mark.parametrize(("fit", "aspect"), [("pad", 1), ("crop", 1), ("stretch", 2)])
def test_only_stretching_changes_the_aspect_ratio(resize_file, fit, aspect):
    square = "color=black:48x48:d=0.04,drawbox=16:16:16:16:white:fill"
    run_ffmpeg("-f", "lavfi", "-i", square, "in.mkv")
    resize_file("in.mkv", "o.png", "--size", "192x96", "--fit", fit)
    white = read_frames("o.png")[0][..., 1] > 128
    assert white.any(0).sum() == aspect * white.any(1).sum()


@pytest.mark.parametrize(("crop", "size"), [("auto", (40, 24)), ("9,4,8,13", (39, 23))])
def test_crop(resize_file, crop, size):
    run_ffmpeg("-f", "lavfi", "-i", "color=gray:40x24:d=0.2,pad=56:40:8:4", "in.mkv")
    resize_file("in.mkv", "o.png", "--crop", crop, "--scale", 1, "--end", 0)
    image = read_frames("o.png")[0]
    assert image.shape[1::-1] == size and image.min() > 100


@pytest.mark.parametrize(
    ("fps", "expected_indexes"), [(5, [0, 2, 4]), (15, [0, 0, 1, 2, 2, 3, 4, 4, 5])]
)
def test_fps_drops_before_the_network_and_repeats_after_it(
    resize_file, monkeypatch, fps, expected_indexes
):
    run_ffmpeg(
        "-f", "lavfi", "-i", "color=black:16x16:10:d=0.6,geq=lum=40+30*N:cb=128:cr=128", "in.mkv"
    )
    input_lengths, upscale = [], api.TDAN
    monkeypatch.setattr(
        api, "TDAN", lambda c, *a, **k: input_lengths.append(len(c)) or upscale(c, *a, **k)
    )
    resize_file("in.mkv", "o.mp4", "--fps", fps)
    assert [
        round((int(p[0, 0]) - 40) / 30) for p in read_frames("o.mp4", "yuv420p")
    ] == expected_indexes
    assert read_timestamps("o.mp4") == pytest.approx(
        np.arange(len(expected_indexes)) / fps
    ) and input_lengths == [len(set(expected_indexes))]


@pytest.mark.parametrize(("frames", "fps"), [(1, 3), (2, 600)])
def test_fps_repeats_a_single_frame_and_any_number_of_frames(resize_file, frames, fps):
    ramp = f"color=black:16x16:1:d={frames},geq=lum=40+30*N:cb=128:cr=128"
    run_ffmpeg("-f", "lavfi", "-i", ramp, "in.mkv")
    resize_file("in.mkv", "o.mp4", "--fps", fps)
    expected_indexes = [round((int(p[0, 0]) - 40) / 30) for p in read_frames("o.mp4", "yuv420p")]
    assert expected_indexes == np.arange(frames).repeat(fps).tolist()


def test_deinterlacing_to_the_same_rate(resize_file):
    run_ffmpeg(*make_pattern_input(), "in.mkv")
    resize_file("in.mkv", "o.mkv", "--fields", "tff", "--deinterlace", "same")
    assert read_timestamps("o.mkv") == pytest.approx(np.arange(5) / 25)


@pytest.mark.parametrize("output", ["o.mp4", "o.mov"])
@pytest.mark.parametrize("keep_colour", [False, True])
def test_sd_that_becomes_hd_is_bt709_and_looks_the_same(upscale_file, output, keep_colour):
    run_ffmpeg("-f", "lavfi", "-i", "color=0x20c040:32x4:d=0.04", "-c:v", "ffv1", "in.mkv")
    upscale_file("in.mkv", output, "--size", "1280x", *["--keep-colour"] * keep_colour)
    tags = [probe_video(output).get(f"color_{name}") for name in ("space", "primaries", "transfer")]
    assert tags == (["smpte170m", None, None] if keep_colour else ["bt709"] * 3)
    assert np.abs(np.int32(read_frames(output)[0]) - (32, 192, 64)).max() <= 4


def test_tagged_sd_primaries_are_converted(resize_file):
    """SMPTE C's green is less saturated than BT.709's, and holds some of its red and blue."""
    tags = ["-colorspace", "smpte170m", "-color_primaries", "smpte170m", "-color_trc", "smpte170m"]
    run_ffmpeg("-f", "lavfi", "-i", "color=0x00ff00:32x4:d=0.04", *tags, "-c:v", "ffv1", "in.mkv")
    resize_file("in.mkv", "o.mp4", "--size", "1280x")
    expected = 255 * np.array([0.0502, 0.9658, 0]) ** (1 / 2.4)
    assert np.abs(read_frames("o.mp4")[0][8, 8] - expected).max() < 6


@pytest.mark.parametrize(
    ("preset", "profile"),
    [("proxy", "Proxy"), ("lt", "LT"), ("422", "Standard"), ("4444", "4444"), ("4444-xq", "XQ")],
)
def test_prores_profiles_have_pcm_audio(resize_file, preset, profile):
    run_ffmpeg(*make_pattern_input(0.08), *make_tone_input(0.08), "-c:a", "aac", "in.mkv")
    resize_file("in.mkv", "o.mov", "--preset", f"prores-{preset}")
    video, audio = run_ffprobe("o.mov")["streams"]
    assert (video["profile"], audio["codec_name"]) == (profile, "pcm_s24le")


@pytest.mark.parametrize(
    ("output", "flags", "codec"),
    [
        ("o.mp4", ["--preset", "av1", "-x", "preset=12"], "av1"),
        ("o.mkv", ["--preset", "av1", "--bits", 10], "av1"),
        ("o.mp4", ["-x", "x264-params=bframes=8:b-adapt=0", "-x", "preset=veryfast"], "h264"),
    ],
)
def test_encoders_and_their_options_work_across_segments(resize_file, output, flags, codec):
    ramp = "color=black:64x64:25:d=5.6,geq=lum=40+N:cb=128:cr=128"
    run_ffmpeg("-f", "lavfi", "-i", ramp, "-c:v", "ffv1", "in.mkv")
    resize_file("in.mkv", output, "--scale", 1, "--start", 110, *flags)
    assert probe_video(output)["codec_name"] == codec and read_timestamps(output) == pytest.approx(
        np.arange(30) / 25
    )
    assert [int(p[0, 0]) for p in read_frames(output, "yuv420p")] == pytest.approx(
        range(150, 180), abs=2
    )


@pytest.mark.parametrize("codec", ["h264", "h265", "av1"])
def test_a_size_that_no_nvenc_supports_is_rejected_before_the_render(resize_file, codec):
    run_ffmpeg(*make_pattern_input(), "in.mkv")
    with pytest.raises(VsrError, match=f"{codec}-nvenc cannot encode this .*--preset {codec}$"):
        resize_file("in.mkv", "o.mp4", "--size", "8320x256", "--preset", f"{codec}-nvenc")
    assert [path.name for path in Path().iterdir()] == ["in.mkv"]


@pytest.mark.parametrize("preset", ["h264-nvenc", "h265-nvenc", "av1-nvenc"])
def test_nvenc_encodes(resize_file, preset):
    context = av.CodecContext.create(PRESETS[preset].encoder, "w")
    context.width, context.height, context.pix_fmt = 256, 256, "yuv420p"
    context.time_base = Fraction(1, 25)
    try:
        context.open()
    except av.FFmpegError:
        pytest.skip("no GPU has this NVENC encoder")
    run_ffmpeg(*make_pattern_input(size="256x256"), "in.mkv")
    resize_file("in.mkv", "o.mp4", "--scale", 1, "--preset", preset)
    assert read_timestamps("o.mp4") == pytest.approx(np.arange(5) / 25)


@pytest.mark.parametrize(
    ("preset", "option"),
    [
        ("h264", "x264-params=nonsense=3"),
        ("h264", "x264-params=aq-mode=nonsense"),
        ("h265", "x265-params=nonsense=3"),
        ("h265", "x265-params=aq-mode=nonsense"),
        ("av1", "svtav1-params=nonsense=3"),
    ],
)
def test_a_bad_encoder_parameter_is_an_error(resize_file, preset, option):
    run_ffmpeg(*make_pattern_input(), "in.mkv")
    with pytest.raises(VsrError, match=r"rejects a parameter .*nonsense"):
        resize_file("in.mkv", "o.mp4", "--preset", preset, "-x", option)
    assert [path.name for path in Path().iterdir()] == ["in.mkv"]


def test_repeated_parameter_lists_are_merged(resize_file):
    run_ffmpeg(*make_pattern_input(), "in.mkv")
    resize_file("in.mkv", "o.mp4", "-x", "x264-params=keyint=2", "-x", "x264-params=cabac=0")
    assert all(setting in Path("o.mp4").read_bytes() for setting in (b"keyint=2 ", b"cabac=0"))


def test_an_encoders_warning_is_reported_as_the_cause_of_its_failure(resize_file, monkeypatch):
    def fail_like_nvenc(*_):
        av.logging.log(av.logging.WARNING, "h264_nvenc", "Width 7680 exceeds 4096")
        av.logging.log(av.logging.ERROR, "h264_nvenc", "No capable devices stream")
        raise ValueError("Invalid argument")

    run_ffmpeg(*make_pattern_input(), "in.mkv")
    monkeypatch.setattr(segments, "encode_frames", fail_like_nvenc)
    with pytest.raises(VsrError, match=r"Width 7680 exceeds 4096.*driver 570"):
        resize_file("in.mkv", "o.mp4", "--preset", "h264-nvenc")


@pytest.mark.parametrize(
    ("preset", "source_options"),
    [
        ("dnxhr", "scale=out_color_matrix=smpte170m,format=yuv420p,setparams=colorspace=smpte170m"),
        ("dnxhr", "scale=out_color_matrix=bt2020,format=yuv420p10,setparams=colorspace=bt2020nc"),
        ("dnxhr", "format=gbrp"),
        (
            "prores",
            "scale=out_color_matrix=smpte240m,format=yuv420p,setparams=colorspace=smpte240m",
        ),
    ],
)
def test_a_matrix_that_the_codec_cannot_signal_is_converted(resize_file, preset, source_options):
    green = "color=0x00bf00:64x48:d=0.04,format=rgb24"
    run_ffmpeg("-f", "lavfi", "-i", green, "-vf", source_options, "-c:v", "ffv1", "in.mkv")
    resize_file("in.mkv", "o.mov", "--preset", preset, "--keep-colour")
    assert probe_video("o.mov")["color_space"] == "bt709"
    assert read_frames("o.mov")[0][8, 8] == pytest.approx((0, 191, 0), abs=4)


def test_padding_respects_411_subsampling(resize_file):
    run_ffmpeg(*make_pattern_input(size="64x48"), "-pix_fmt", "yuv411p", "-c:v", "ffv1", "in.mkv")
    resize_file("in.mkv", "o.mkv", "--preset", "ffv1", "--size", "192x100")
    stream = probe_video("o.mkv")
    assert (stream["width"], stream["height"], stream["pix_fmt"]) == (192, 100, "yuv411p")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in.mkv", "o.mp4", "--crop", "16,0,16,0"], "leaves nothing"),
        (["in.mkv", "o.mp4", "--crop", "8"], "invalid"),
        (["in.mkv", "o.mp4", "--fit", "crop"], "--size"),
        (["in.mkv", "o.mp4", "--size", "65x48"], "multiples of 2"),
    ],
)
def test_bad_options_are_named(upscale_file, arguments, message):
    run_ffmpeg(*make_pattern_input(), "in.mkv")
    with pytest.raises(VsrError, match=message):
        upscale_file(*arguments)
