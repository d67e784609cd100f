"""`sharpen`, `denoise`, and the blur estimator that sets the default."""

import numpy as np
import pytest
import vapoursynth as vs
from helpers import (
    FILTER_TYPES,
    array_to_clip,
    clip_to_array,
    make_noise,
    make_panning_frames,
    mark_scene_cuts,
    upscale_clip,
)

from vs_vsr.clip_tools.arrays import convert_to_clip
from vs_vsr.filters import estimation
from vs_vsr.training.data.image_ops import blur_frames, downscale_frames, pack_pixels, unpack_pixels


def make_source(frames, sigma=0.0, kernel="bicubic"):
    hr = unpack_pixels(make_panning_frames(frames, 160, 160))
    return pack_pixels(downscale_frames(blur_frames(hr, 4 * sigma, 4 * sigma), kernel))


def estimate_controls(clip):
    return estimation.select_controls(
        None, 0, [estimation.estimate_frame(frame) for frame in clip.frames()]
    )


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_each_control_changes_the_output_equally_in_tiles_and_through_onnx(
    tiny_models, filter_type
):
    def run_filter(**arguments):
        return clip_to_array(
            upscale_clip(
                filter_type,
                array_to_clip(make_noise(3)),
                model=tiny_models[filter_type],
                fp16=False,
                **arguments,
            )
        )

    reference, both = run_filter(sharpen=0), run_filter(sharpen=1, denoise=0.5)
    for other in (run_filter(sharpen=1), run_filter(sharpen=0, denoise=0.5)):
        assert np.abs(other - reference).mean() > 1e-3 < np.abs(other - both).mean()
    for arguments in ({"tile": 8}, {"backend": "ort"}):
        assert np.abs(run_filter(sharpen=1, denoise=0.5, **arguments) - both).mean() < 1e-4


@pytest.mark.parametrize("control", ["sharpen", "denoise"])
def test_a_model_without_controls_refuses_them_and_takes_zero(tiny_models, control):
    clip, model = array_to_clip(make_noise(2)), tiny_models["tdan-paper"]
    with pytest.raises(vs.Error, match="has no sharpen or denoise; leave them out"):
        upscale_clip("tdan", clip, model=model, **{control: 0.5})
    zero = clip_to_array(upscale_clip("tdan", clip, model=model, **{control: 0}))
    assert (zero == clip_to_array(upscale_clip("tdan", clip, model=model))).all()
    with pytest.raises(vs.Error, match=f"{control}=1.5"):
        upscale_clip("tdan", clip, **{control: 1.5})


def test_the_estimator_distinguishes_sharp_soft_and_aliased():
    sharp, soft, softer = (
        estimate_controls(convert_to_clip(make_source(6, sigma))) for sigma in (0, 0.5, 0.9)
    )
    assert sharp[0] < 0.1 and 0.35 < soft[0] < 0.75 < softer[0] and soft[2] == softer[2] == 0
    sharpen, _, aliased, _ = estimate_controls(convert_to_clip(make_source(6, kernel="decimating")))
    assert sharpen == 0 and aliased > 0.5 > sharp[2]


@pytest.mark.parametrize("format", [vs.YUV420P8, vs.YUV444P10, vs.GRAY16, vs.RGBS, vs.RGBH])
def test_the_estimator_is_independent_of_the_format(format):
    clip = convert_to_clip(make_source(2, 0.5))
    other = clip.resize.Bicubic(format=format, matrix=0 if format in (vs.RGBS, vs.RGBH) else 6)
    assert estimate_controls(other)[0] == pytest.approx(estimate_controls(clip)[0], abs=0.05)


def test_black_bars_blank_frames_and_nan_do_not_mislead_the_estimator():
    clip = convert_to_clip(
        pack_pixels(blur_frames(unpack_pixels(make_panning_frames(2, 160, 160)), 0.4, 0.4))
    )
    assert estimate_controls(clip.std.AddBorders(0, 0, 44, 44))[0] == pytest.approx(
        estimate_controls(clip)[0], abs=0.1
    )
    assert estimation.estimate_frame(clip.std.BlankClip().get_frame(0)) is None
    corrupt = make_noise(1, 32, 32)
    corrupt[..., 1, 1], corrupt[..., 5, 5] = np.nan, np.inf
    assert np.isfinite(estimation.estimate_frame(array_to_clip(corrupt).get_frame(0))).all()


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_estimated_frames_depend_on_their_own_shot_and_on_no_order(tiny_models, filter_type):
    def build_node(first):
        clip = mark_scene_cuts(
            convert_to_clip(np.concatenate([first, make_source(7), make_source(9, 0.9)])), [3]
        )
        return upscale_clip(
            filter_type,
            clip,
            model=tiny_models[filter_type],
            **({} if filter_type == "tdan" else {"length": 8, "warmup": 2}),
        )

    in_order, other = clip_to_array(build_node(make_source(3))), build_node(make_source(3, 0.9))
    for n in (18, 3, 11, 4):
        assert (clip_to_array(other[n]) == in_order[n]).all()


def test_the_estimated_setting_follows_a_change_slowly(tiny_models, monkeypatch):
    rows, original = [], estimation.select_controls
    monkeypatch.setattr(
        estimation, "select_controls", lambda *values: rows.append(original(*values)) or rows[-1]
    )
    clip = convert_to_clip(np.concatenate([make_source(14, 0.3), make_source(14, 0.9)]))
    node = upscale_clip("tdan", clip, model=tiny_models["tdan"], sc=False)
    latest = []
    for n in range(len(clip) - 2):
        node.get_frame(n)
        latest.append(rows[-1][0])
    assert latest[-1] - latest[0] > 0.3 and np.abs(np.diff(latest)).max() < 0.1
