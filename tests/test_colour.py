import numpy as np
import pytest
import vapoursynth as vs
from helpers import (
    FILTER_TYPES,
    also_on_webgpu,
    array_to_clip,
    clip_to_array,
    frame_to_planes,
    load_sample_clip,
    make_noise,
    upscale_clip,
)
from vapoursynth import core

pytestmark = pytest.mark.usefixtures("each_runner")


def make_blank_clip(format, colour=None, size=(16, 12), **props):
    clip = core.std.BlankClip(None, *size, format, 3, color=colour)
    return clip.std.SetFrameProps(**props) if props else clip


FORMATS = [f for f in vs.PresetVideoFormat if f != vs.NONE]


@pytest.mark.parametrize("format", FORMATS, ids=lambda f: f.name)
def test_every_format_round_trips(tiny_models, format):
    video_format = core.get_video_format(format)
    peak = 1 if video_format.sample_type == vs.FLOAT else 2**video_format.bits_per_sample
    colour = [0.625 * peak, 0.375 * peak, 0.25 * peak][: video_format.num_planes]
    frame = upscale_clip(
        "local", make_blank_clip(format, colour), model=tiny_models["local"]
    ).get_frame(1)
    assert (frame.format.id, frame.width, frame.height) == (format, 64, 48)
    for plane, value in zip(frame_to_planes(frame), colour, strict=True):
        assert np.abs(plane - np.float64(value)).max() <= 1e-5 * peak


@pytest.mark.parametrize("full", [0, 1])
@pytest.mark.parametrize(
    ("matrix", "transfer"), [(6, 6), (1, 1), (9, 16), (9, 18), (14, 16), (8, 2), (10, 14)]
)
def test_tags_and_values_survive(tiny_models, matrix, transfer, full):
    tags = {"_Matrix": matrix, "_Transfer": transfer, "_Primaries": 9, "_Range": full}
    clip = make_blank_clip(vs.YUV420P10, [1000, 300, 700], **tags)
    frame = upscale_clip("tdan", clip, model=tiny_models["tdan"]).get_frame(0)
    assert {name: frame.props[name] for name in tags} == tags
    assert [np.unique(plane).tolist() for plane in frame_to_planes(frame)] == [[1000], [300], [700]]


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_bars_black_white_and_super_white_keep_their_values(filter_type):
    bars = [
        [16, 128, 128],
        [235, 128, 128],
        [254, 128, 128],
        [4, 128, 128],
        [65, 100, 212],
        [131, 156, 44],
    ]
    clip = core.std.StackHorizontal([make_blank_clip(vs.YUV420P8, bar, (24, 16)) for bar in bars])
    planes = frame_to_planes(upscale_clip(filter_type, clip).get_frame(1))
    for index, bar in enumerate(bars):
        middles = [np.split(np.split(plane, len(bars), 1)[index], 3, 1)[1] for plane in planes]
        assert [np.unique(middle).tolist() for middle in middles] == [[value] for value in bar]


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_black_and_white_stays_neutral_and_black_bars_black(filter_type):
    grey = load_sample_clip()[:5].std.CropAbs(48, 32, 100, 40).std.Expr(["", "128"])
    luma, blue, red = frame_to_planes(
        upscale_clip(filter_type, grey.std.AddBorders(top=12, color=[16, 128, 128])).get_frame(2)
    )
    assert np.unique([blue, red]).tolist() == [128] and np.unique(luma[:40]).tolist() == [16]


@pytest.mark.parametrize(("size", "matrix"), [((720, 576), 6), ((1280, 16), 1), ((16, 720), 1)])
def test_untagged_yuv_is_tagged_by_its_own_size(tiny_models, size, matrix):
    clip = make_blank_clip(vs.YUV420P8, size=size, _Matrix=2)[0]
    assert (
        upscale_clip("local", clip, model=tiny_models["local"], scale=2)
        .get_frame(0)
        .props["_Matrix"]
        == matrix
    )


@pytest.mark.parametrize(
    ("source", "colour", "tags", "format", "expected"),
    [
        (vs.YUV420P8, [81, 90, 240], {}, vs.RGB24, [254, 0, 0]),
        (vs.YUV420P8, [63, 102, 240], {"_Matrix": 1}, vs.RGB24, [255, 1, 0]),
        (vs.RGB24, [255, 0, 0], {}, vs.YUV444P8, [81, 90, 240]),
        (vs.YUV420P8, [100, 110, 120], {}, vs.YUV422P10, [400, 440, 480]),
        (vs.YUV444PS, [1, 0, 0], {"_Range": 1}, vs.YUV420P8, [235, 128, 128]),
        (vs.GRAY8, [235], {}, vs.RGB24, [255, 255, 255]),
        (vs.YUV420P8, [100, 110, 120], {}, vs.GRAY8, [100]),
    ],
)
@also_on_webgpu
def test_format_converts(tiny_models, source, colour, tags, format, expected):
    frame = upscale_clip(
        "local", make_blank_clip(source, colour, **tags), model=tiny_models["local"], format=format
    ).get_frame(0)
    assert [round(plane.mean()) for plane in frame_to_planes(frame)] == expected
    assert (frame.props["_Matrix"] == 0) == (format == vs.RGB24)


@also_on_webgpu
def test_dropped_bits_are_dithered(tiny_models):
    clip = make_blank_clip(vs.GRAY16, [100 * 256 + 64])
    plane = clip_to_array(upscale_clip("local", clip, model=tiny_models["local"], format=vs.GRAY8))
    assert np.unique(plane).tolist() == [100, 101] and plane.mean() == pytest.approx(
        100.25, abs=0.02
    )


def estimate_shift(a, b):
    """The vertical and horizontal shift of `a` from `b`, in pixels, by least squares."""
    a, b = np.float64(a), np.float64(b)
    slopes = np.stack([g[4:-4, 4:-4].ravel() for g in np.gradient((a + b) / 2)], 1)
    return np.linalg.lstsq(slopes, (a - b)[4:-4, 4:-4].ravel())[0]


@pytest.mark.parametrize("location", [0, 1, 2])
@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_the_image_does_not_shift(filter_type, location):
    clip = (
        load_sample_clip()[:5]
        .std.CropAbs(112, 80, 70, 20)
        .std.SetFrameProps(_ChromaLocation=location)
    )
    actual = upscale_clip(filter_type, clip, format=vs.YUV420P16).get_frame(2)
    bicubic = clip.resize.Bicubic(448, 320, vs.YUV420P16, chromaloc=location).get_frame(2)
    assert actual.props["_ChromaLocation"] == location
    for a, b in zip(frame_to_planes(actual), frame_to_planes(bicubic), strict=True):
        assert np.abs(estimate_shift(a, b)).max() < 0.1


@pytest.mark.parametrize("name", ["ovsr", "ovsr-paper", "tdan", "tdan-paper"])
@pytest.mark.parametrize("size", [(1, 1), (2, 2), (3, 17)])
def test_tiny_frames(tiny_models, name, size):
    result = clip_to_array(
        upscale_clip(
            name[:4].replace("ovsr", "global"),
            array_to_clip(make_noise(3, *size)),
            model=tiny_models[name],
        )
    )
    assert result.shape == (3, 3, 4 * size[0], 4 * size[1]) and np.isfinite(result).all()


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_nan_and_infinity_do_not_spread(filter_type):
    pixels = make_noise(5)
    pixels[1, :, 3, :3] = np.nan, np.inf, -np.inf
    assert np.isfinite(clip_to_array(upscale_clip(filter_type, array_to_clip(pixels)))).all()


def test_each_frame_has_its_own_props(tiny_models):
    clip = core.std.Splice(
        [make_blank_clip(vs.YUV420P8, Mine=n, _DurationNum=n + 1)[0] for n in range(7)]
    )
    props = [
        dict(f.props) for f in upscale_clip("global", clip, model=tiny_models["global"]).frames()
    ]
    assert [(p["Mine"], p["_DurationNum"]) for p in props] == [(n, n + 1) for n in range(7)]


def test_alpha_is_scaled(tiny_models):
    alpha = core.std.StackHorizontal(
        [make_blank_clip(vs.GRAY8, [value], (8, 12)) for value in (0, 255)]
    )
    clip = make_blank_clip(vs.RGB24).std.ClipToProp(alpha, "_Alpha")
    frame = upscale_clip("local", clip, model=tiny_models["local"], format=vs.RGB48).get_frame(1)
    [scaled] = frame_to_planes(frame.props["_Alpha"])
    assert scaled.shape == (48, 64) and (scaled[0, 0], scaled[0, -1]) == (0, 65535)


@pytest.mark.parametrize(
    ("arguments", "size", "aspect"),
    [
        ({"scale": 2}, (32, 24), (8, 9)),
        ({"scale": 1.5}, (24, 18), (8, 9)),
        ({"width": 48}, (48, 36), (8, 9)),
        ({"height": 24}, (32, 24), (8, 9)),
        ({"width": 64, "height": 36}, (64, 36), (2, 3)),
        ({"scale": 5.5}, (88, 66), (8, 9)),
        ({"width": 8, "height": 24}, (8, 24), (32, 9)),
        ({"src_width": 8, "src_left": 2}, (32, 48), (8, 9)),
        ({"src_width": 8, "width": 64, "height": 48}, (64, 48), (4, 9)),
        ({"src_width": 15.3, "src_height": 11.475, "width": 64}, (64, 48), (8, 9)),
    ],
)
def test_size_and_pixel_aspect(tiny_models, arguments, size, aspect):
    clip = make_blank_clip(vs.YUV420P8, _SARNum=8, _SARDen=9)
    frame = upscale_clip("tdan", clip, model=tiny_models["tdan"], **arguments).get_frame(0)
    assert (frame.width, frame.height) == size
    assert (frame.props["_SARNum"], frame.props["_SARDen"]) == aspect


def test_the_source_region_fills_the_output_and_its_alpha(tiny_models):
    pixels = make_noise(3)
    clip = array_to_clip(pixels).std.ClipToProp(array_to_clip(pixels[:, :1], vs.GRAYS), "_Alpha")
    part = upscale_clip("tdan", clip, model=tiny_models["tdan"], src_left=2, src_top=3, src_width=9)
    whole = upscale_clip("tdan", clip, model=tiny_models["tdan"])
    for a, b in ((part, whole), (part.std.PropToClip(), whole.std.PropToClip())):
        assert np.abs(clip_to_array(a)[..., :36, :] - clip_to_array(b)[..., 12:, 8:44]).max() < 1e-5


@also_on_webgpu
def test_a_later_frame_with_other_tags_is_never_misconverted(tiny_models):
    clip = make_blank_clip(vs.YUV444P8, [81, 90, 240], _Matrix=6) + make_blank_clip(
        vs.YUV444P8, [63, 102, 240], _Matrix=1
    )
    frame = upscale_clip("local", clip, model=tiny_models["local"]).get_frame(5)
    assert (frame.props["_Matrix"], [p[0, 0] for p in frame_to_planes(frame)]) == (
        1,
        [63, 102, 240],
    )
    with pytest.raises(vs.Error, match=r"has _Matrix=.* where frame 0 has 6"):
        upscale_clip("local", clip, model=tiny_models["local"], format=vs.RGB24).get_frame(5)
