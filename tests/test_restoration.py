"""The bundled `restore` and `animation` models, `strength`, and the damage estimate."""

from functools import cache, partial

import numpy as np
import pytest
import torch
import vapoursynth as vs
from helpers import (
    FILTER_TYPES,
    array_to_clip,
    clip_to_array,
    load_sample_pixels,
    make_panning_frames,
    upscale_clip,
)
from PIL import Image
from vapoursynth import core

from vs_vsr import checkpoints
from vs_vsr.clip_tools.arrays import convert_to_clip
from vs_vsr.evaluation import stability
from vs_vsr.evaluation.metrics import compute_luma_psnr
from vs_vsr.evaluation.protocols import apply_protocol
from vs_vsr.evaluation.scoring import score_upscaler, upscale_lanczos, upscale_pixels
from vs_vsr.filters import estimation
from vs_vsr.filters.model_selection import choose_model
from vs_vsr.filters.settings import Settings
from vs_vsr.training.data.drawing import draw_cel

PURPOSES = ["restore", "animation"]


@cache
def make_cel(seed):
    photo = Image.fromarray(load_sample_pixels()[0])
    return np.array(draw_cel(256, photo, np.random.default_rng(seed)))[64:160, 64:160]


def run_filter(filter_type, lr, **arguments):
    return upscale_pixels(partial(upscale_clip, filter_type, **arguments), lr)


@cache
def score_damaged_source(filter_type):
    ground_truth = make_panning_frames(10)
    upscale = partial(upscale_clip, filter_type, model="restore", scale=2)
    return score_upscaler(ground_truth, apply_protocol(ground_truth, "damaged", 2), upscale)


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_restore_beats_lanczos_on_a_damaged_source(filter_type):
    scores = score_damaged_source(filter_type)
    actual, baseline = scores["model"], scores["Lanczos"]
    assert actual.psnr > baseline.psnr and actual.ssim > baseline.ssim
    assert actual.flicker < baseline.flicker


@pytest.mark.xfail(strict=True, reason="the bundled weights gain less than 0.5 dB")
def test_restore_beats_lanczos_in_chroma():
    scores = score_damaged_source("local")
    assert scores["model"].chroma > scores["Lanczos"].chroma + 0.5


@pytest.mark.parametrize("model", PURPOSES)
@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_noise_is_removed_flat_colour_is_exact_and_grey_stays_neutral(filter_type, model):
    flat = np.full((6, 24, 24, 3), (180, 90, 40), np.uint8)
    assert (run_filter(filter_type, flat, model=model) == flat[0, 0, 0]).all()
    noisy = np.random.default_rng(0).normal(128, 5, (6, 24, 24, 1)).repeat(3, 3).astype(np.uint8)
    output = run_filter(filter_type, noisy, model=model)
    grey = array_to_clip(np.float32(noisy[:3].transpose(0, 3, 1, 2) / 255))
    assert np.ptp(clip_to_array(upscale_clip(filter_type, grey, model=model)), axis=1).max() < 1e-5
    assert output[3, 8:-8, 8:-8].std() < 0.5 * upscale_lanczos(noisy, output)[3].std()


@cache
def upscale_new_drawing(filter_type):
    """Both drawings, then the new one's output after the old one and without it."""
    old, new = make_cel(1), make_cel(2)
    lr = apply_protocol(np.stack([old] * 4 + [new] * 4), "bi")
    after_change = run_filter(filter_type, lr, sc=False, model="animation")[4]
    alone = run_filter(filter_type, lr[4:], sc=False, model="animation")[0]
    return old, new, after_change, alone


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_a_new_drawing_shows_no_ghost_of_the_last(filter_type):
    old, new, after_change, alone = upscale_new_drawing(filter_type)
    difference, ghost = np.float32(after_change) - alone, np.float32(old) - new
    assert abs((difference * ghost).sum() / np.square(ghost).sum()) < 0.02


@pytest.mark.xfail(strict=True, reason="the ghost is 2.1% with animation and 4.3% with denoise=1")
@pytest.mark.parametrize("arguments", [{"model": "animation"}, {"denoise": 1}], ids=str)
def test_a_faint_drawing_shows_no_ghost_of_the_last(arguments):
    old, new = (np.uint8(make_cel(seed) * 0.2 + 102) for seed in (1, 2))
    lr = apply_protocol(np.stack([old] * 5 + [new] * 3), "bi", 2)
    upscale = partial(run_filter, "global", sc=False, scale=2, **arguments)
    difference, ghost = np.float32(upscale(lr)[5]) - upscale(lr[5:])[0], np.float32(old) - new
    assert abs((difference * ghost).sum() / np.square(ghost).sum()) < 0.02


@pytest.mark.xfail(
    strict=True, reason="the bundled weights lose over 0.5 dB after a change of drawing"
)
def test_a_new_drawing_is_as_accurate_as_at_the_start_of_a_shot():
    _, new, after_change, alone = upscale_new_drawing("local")
    assert compute_luma_psnr(after_change, new) > compute_luma_psnr(alone, new) - 0.5


@pytest.mark.parametrize("filter_type", ["global", "local"])
def test_a_held_drawing_does_not_shimmer(filter_type):
    ground_truth = np.stack([np.roll(make_cel(1), n // 3 * 7, 1) for n in range(12)])
    lr = apply_protocol(ground_truth, "bi")

    def measure_shimmer(**arguments):
        changes = np.abs(np.diff(np.float32(run_filter(filter_type, lr, **arguments)), axis=0))
        return np.delete(changes, np.s_[2::3], 0).mean()

    assert measure_shimmer(model="animation") < 0.3 * measure_shimmer()


@pytest.mark.parametrize("model", PURPOSES)
def test_a_model_without_controls_estimates_and_reports_none(model, monkeypatch):
    monkeypatch.setattr(estimation, "estimate_frame", lambda _: pytest.fail("it was estimated"))
    clip = convert_to_clip(make_panning_frames(2, 24, 24))
    props = upscale_clip("local", clip, model=model).get_frame(1).props
    assert [name for name in props if name.startswith("Vsr")] == ["VsrUpscaled"]


@pytest.mark.parametrize("model", PURPOSES)
def test_a_long_slow_pan_grows_no_texture(model):
    motion = stability.MOTIONS["pan 0.1 right"]
    ground_truth = stability.render_shot(load_sample_pixels()[10], motion, 100)
    lr = stability.degrade_shot(ground_truth, "worn")
    upscale = partial(upscale_clip, "local", model=model, length=0)
    assert max(stability.measure_losses(ground_truth, lr, [upscale], 30)) <= stability.MAX_LOSS


@pytest.mark.parametrize(
    ("architecture", "mode"), [("OVSR", "global"), ("OVSR", "local"), ("TDAN", None)]
)
def test_strength_interpolates_from_the_default_weights(architecture, mode):
    def get_weights(**arguments):
        model, actual_mode = choose_model(architecture, Settings(mode=mode, **arguments))
        assert actual_mode == mode
        weights = model.network.state_dict()
        return torch.cat([x.flatten() for name, x in weights.items() if name != "chroma.weight"])

    default, restore = get_weights(), get_weights(model="restore")
    assert not default.equal(restore)
    for strength in (0, 0.25, 0.5, 1):
        expected = default * (1 - strength) + restore * strength
        torch.testing.assert_close(get_weights(model="restore", strength=strength), expected)


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_half_strength_lies_between_the_two_models(filter_type):
    lr = apply_protocol(make_panning_frames(5), "damaged", 2)
    start, middle, end = (
        np.float32(run_filter(filter_type, lr, model="restore", strength=x)) for x in (0, 0.5, 1)
    )
    assert (
        max(np.abs(middle - start).mean(), np.abs(middle - end).mean()) < np.abs(end - start).mean()
    )


def test_strength_0_gives_the_default_frames():
    lr = apply_protocol(make_panning_frames(3), "worn", 2)
    assert (run_filter("local", lr, model="restore", strength=0) == run_filter("local", lr)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"strength": 0.5}, "strength does not apply to model 'ovsr-global'"),
        ({"model": "restore", "strength": 2}, "strength=2"),
        ({"model": "restore", "denoise": 0.5}, "has no sharpen or denoise"),
    ],
)
def test_a_setting_that_does_not_apply_is_refused(arguments, message):
    with pytest.raises(vs.Error, match=message):
        core.vsr.OVSR(core.std.BlankClip(), **arguments)


def test_a_bidirectional_file_runs_in_either_mode(tmp_path):
    checkpoints.save_model(checkpoints.load_model("restore"), tmp_path / "model")
    model, mode = choose_model("OVSR", Settings(model=tmp_path / "model", mode="local"))
    assert (mode, model.compute_digest()) == (
        "local",
        checkpoints.load_model("ovsr-restore-local").compute_digest(),
    )


def test_a_damaged_source_is_reported_and_a_clean_one_is_not():
    def get_damage(protocol):
        clip = convert_to_clip(apply_protocol(make_panning_frames(6, 128, 160), protocol, 2))
        return upscale_clip("tdan", clip).get_frame(5).props["VsrDamage"]

    assert get_damage("bi") < 0.35 and get_damage("damaged") > 0.6


def test_grain_alone_is_not_taken_for_blur_or_aliasing():
    grain = np.random.default_rng(0).normal(128, 3, (12, 48, 64, 1)).repeat(3, 3).astype(np.uint8)
    default, faithful = (run_filter("local", grain, sharpen=s)[3:].std(0).mean() for s in (None, 0))
    assert 0.9 < default / faithful < 1.2
