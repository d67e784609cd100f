import numpy as np
import pytest
import vapoursynth as vs
from helpers import (
    also_on_webgpu,
    array_to_clip,
    clip_to_array,
    load_sample_pixels,
    make_panning_frames,
    mark_scene_cuts,
    upscale_clip,
)

from vs_vsr.backends import PlaneLayout
from vs_vsr.clip_tools.colour import Colour
from vs_vsr.filters import cuts
from vs_vsr.filters.settings import SC_THRESHOLD


def to_planar_float(pixels):
    return np.float32(pixels).transpose(0, 3, 1, 2) / 255


def detect_cuts(pixels):
    to_rgb = PlaneLayout(pixels.shape[:1:-1]).to_rgb()
    thumbnails = [
        cuts.Thumbnail.from_frame(frame, to_rgb) for frame in array_to_clip(pixels).frames()
    ]
    thumbnails = [thumbnails[0], *thumbnails, thumbnails[-1]]
    return [
        n for n in range(1, len(pixels)) if cuts.is_cut(thumbnails[n - 1 : n + 3], SC_THRESHOLD)
    ]


def make_shots():
    first = to_planar_float(load_sample_pixels()[:5, :96, 60:188])
    return (
        first,
        first[:, ::-1, ::-1].copy(),
        to_planar_float(make_panning_frames(5))[:, [1, 0, 2], :, ::-1],
    )


def test_cuts_are_detected_around_shots_of_one_and_two_frames():
    a, b, c = make_shots()
    assert detect_cuts(np.concatenate([a, b[:1], c, b[:2], a])) == [5, 6, 11, 13]


@pytest.mark.parametrize("speed", [(0, 0), (1, 2), (0, 9), (5, 8)])
def test_pans_and_fades_are_not_cuts(speed):
    moving = to_planar_float(make_panning_frames(24, speed=speed))
    assert detect_cuts(moving) == []
    assert detect_cuts(moving * np.linspace(1, 0, 24, dtype=np.float32)[:, None, None, None]) == []


@pytest.mark.parametrize("format", [vs.YUV420P8, vs.YUV422P10, vs.YUV444PH])
def test_a_thumbnail_is_the_same_in_any_format(format):
    rgb = array_to_clip(make_shots()[0])
    frames = rgb.get_frame(0), rgb.resize.Bicubic(format=format, matrix=1).get_frame(0)
    a, b = (
        cuts.Thumbnail.from_frame(f, Colour.from_frame(f).get_layout(f.format, (128, 96)).to_rgb())
        for f in frames
    )
    assert np.abs(a.rgb - b.rgb).mean() < 0.5 / 255


@also_on_webgpu
def test_props_and_arguments_override_cut_detection(tiny_models, each_runner):
    a, b, _ = make_shots()
    step = 8 if each_runner["device"] == "webgpu" else 2  # A software adapter is slow.
    clip = array_to_clip(np.concatenate([a, b])[..., ::step, ::step])

    def upscale_to_bytes(clip, **arguments):
        return clip_to_array(
            upscale_clip("global", clip, model=tiny_models["global"], **arguments)
        ).tobytes()

    assert (
        upscale_to_bytes(clip)
        == upscale_to_bytes(mark_scene_cuts(clip, {5}))
        != upscale_to_bytes(clip, sc=False)
    )
    assert (
        upscale_to_bytes(mark_scene_cuts(clip, set()))
        == upscale_to_bytes(clip, sc=False)
        == upscale_to_bytes(clip, sc_threshold=1)
    )
    ends = clip[:2] + clip[2].std.SetFrameProps(_SceneChangeNext=1) + clip[3:]
    assert upscale_to_bytes(ends) == upscale_to_bytes(mark_scene_cuts(clip, {3, 5}))
