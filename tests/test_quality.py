"""What must hold of the bundled weights. The sample clip's shot is not in their training data."""

from functools import partial

import numpy as np
import pytest
from helpers import (
    FILTER_TYPES,
    compute_psnr,
    load_sample_pixels,
    make_panning_frames,
    needs_ffmpeg,
    run_ffmpeg,
    upscale_clip,
)
from PIL import Image

from vs_vsr.backends.tiles import compute_tile_extents
from vs_vsr.backends.torch_runner import TorchRunner
from vs_vsr.clip_tools.arrays import convert_to_clip, convert_to_pixels
from vs_vsr.evaluation import stability
from vs_vsr.evaluation.protocols import apply_protocol, resize_pixels
from vs_vsr.evaluation.scoring import score_upscaler
from vs_vsr.training.data.codecs import compress_pixels
from vs_vsr.training.data.image_ops import downscale_frames, pack_pixels, unpack_pixels


def make_lr(ground_truth, kernel="bicubic"):
    return pack_pixels(downscale_frames(unpack_pixels(ground_truth), kernel))


def run_filter(filter_type, pixels, **arguments):
    return convert_to_pixels(upscale_clip(filter_type, convert_to_clip(pixels), **arguments))


@pytest.mark.parametrize(
    ("kernel", "crf"),
    [("area", 0), ("bilinear", 0), ("lanczos", 0), ("bicubic", 18), ("bicubic", 30)],
)
@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_psnr_exceeds_lanczos(filter_type, kernel, crf):
    ground_truth = make_panning_frames(10, 128, 160)
    source = (
        compress_pixels(make_lr(ground_truth, kernel), "libx264", crf)
        if crf
        else make_lr(ground_truth, kernel)
    )
    scores = score_upscaler(ground_truth, source, partial(upscale_clip, filter_type), ablate=False)
    assert scores["model"].psnr > scores["Lanczos"].psnr + (0.05 if crf else 0.7)


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_neighbouring_frames_raise_psnr_and_2x_exceeds_lanczos(filter_type):
    ground_truth = make_panning_frames(10)
    scores = score_upscaler(
        ground_truth, make_lr(ground_truth), partial(upscale_clip, filter_type), ablate=True
    )
    assert scores["model"].psnr > scores["one frame"].psnr + 0.2
    half = resize_pixels(ground_truth, 64, 48, Image.Resampling.BICUBIC)
    scores = score_upscaler(
        ground_truth, half, partial(upscale_clip, filter_type, scale=2), ablate=False
    )
    assert scores["model"].psnr > scores["Lanczos"].psnr + 1


@pytest.mark.parametrize("grain", [0, 2])
@pytest.mark.parametrize("filter_type", ["global", "local"])
def test_psnr_is_constant_over_a_long_still(filter_type, grain):
    ground_truth = make_panning_frames(1, 128, 128)[:, 64:, 64:]
    frames = make_lr(ground_truth) + np.random.default_rng(0).normal(0, grain, (1000, 16, 16, 3))
    frames = frames.round().clip(0, 255).astype(np.uint8)
    outputs = run_filter(filter_type, frames, length=0)
    levels = [compute_psnr(part, ground_truth) for part in np.split(outputs, 20)]
    assert np.ptp(levels) < 0.15 and np.ptp(levels[2:]) < 0.1  # It settles, and then holds.
    assert min(levels) > compute_psnr(
        resize_pixels(frames, 64, 64, Image.Resampling.LANCZOS), ground_truth
    )


@pytest.mark.parametrize("speed", [(0, 1), (2, 0)])
@pytest.mark.parametrize("filter_type", ["global", "local"])
def test_an_axis_aligned_pan_grows_no_stripes(filter_type, speed):
    ground_truth = make_panning_frames(60, 128, 128, speed)
    outputs, reference = (
        run_filter(filter_type, make_lr(ground_truth)),
        resize_pixels(make_lr(ground_truth), 128, 128, Image.Resampling.LANCZOS),
    )
    assert (
        min(
            compute_psnr(a, t) - compute_psnr(b, t)
            for a, b, t in zip(outputs, reference, ground_truth, strict=True)
        )
        > 0.5
    )


@pytest.mark.parametrize(
    ("motion", "source", "controls"),
    [
        ("pan 0.1 right", "clean", {}),
        ("pan 0.02 right", "compressed", {"sharpen": 0, "denoise": 1}),
        ("held drawing", "worn", {"sharpen": 1}),
    ],
    ids=str,
)
@pytest.mark.parametrize("filter_type", ["global", "local"])
def test_a_long_shot_grows_no_texture(filter_type, motion, source, controls):
    """`scripts/evaluation/check_long_shots.py` has the whole suite."""
    ground_truth = stability.render_shot(load_sample_pixels()[10], stability.MOTIONS[motion], 140)
    upscalers = [
        partial(upscale_clip, filter_type, length=length, **controls) for length in (128, 0)
    ]
    losses = stability.measure_losses(
        ground_truth, stability.degrade_shot(ground_truth, source), upscalers, interval=20
    )
    assert max(losses) <= stability.MAX_LOSS


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_the_default_sharpens_a_worn_source_and_leaves_a_sharp_one(filter_type):
    ground_truth = make_panning_frames(10, 128, 160)

    def measure_gain(source, scale):
        automatic, faithful = (
            run_filter(filter_type, source, scale=scale, sharpen=s) for s in (None, 0)
        )
        return compute_psnr(automatic, ground_truth) - compute_psnr(faithful, ground_truth)

    assert measure_gain(apply_protocol(ground_truth, "worn", 2), 2) > 0.5
    assert abs(measure_gain(make_lr(ground_truth), 4)) < 0.15


@pytest.mark.parametrize("fault", ["skipping", "decimating", "combing"])
@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_aliasing_and_faint_combing_exceed_lanczos(filter_type, fault):
    ground_truth = make_panning_frames(11, 128, 160, speed=(1, 5))
    source = make_lr(ground_truth, "bicubic" if fault == "combing" else fault)
    if fault == "combing":
        source[:-1, ::2] = (0.8 * source[:-1, ::2] + 0.2 * source[1:, ::2]).round()
    scores = score_upscaler(ground_truth, source, partial(upscale_clip, filter_type), ablate=False)
    assert scores["model"].psnr > scores["Lanczos"].psnr


@needs_ffmpeg
@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_an_aliased_rendering_exceeds_lanczos(filter_type):
    fractal = "mandelbrot=s=1280x1024:start_scale=0.05:end_scale=0.04:end_pts=200:maxiter=300"
    downscale = ["-vf", "scale=320:256:flags=lanczos,format=gray", "-pix_fmt", "rgb24"]
    process = run_ffmpeg(
        "-f", "lavfi", "-i", fractal, "-frames:v", 8, *downscale, "-f", "rawvideo", "-"
    )
    ground_truth = np.frombuffer(bytearray(process.stdout), np.uint8).reshape(8, 256, 320, 3)
    scores = score_upscaler(
        ground_truth,
        make_lr(ground_truth, "decimating"),
        partial(upscale_clip, filter_type),
        ablate=False,
    )
    assert scores["model"].psnr > scores["Lanczos"].psnr


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_grain_is_kept_and_not_amplified_until_denoise_removes_it(filter_type):
    clean = (
        make_lr(make_panning_frames(12, 128, 160)) // 16 + 100
    )  # Grain shows where the contrast is low.
    noise = np.random.default_rng(0).normal(0, 3, (*clean.shape[:3], 1))
    grainy = (clean + noise).round().clip(0, 255).astype(np.uint8)

    def measure_grain(upscale):
        return (np.float32(upscale(grainy)) - upscale(clean))[3:-3].std()

    reference = measure_grain(
        lambda pixels: resize_pixels(pixels, 160, 128, Image.Resampling.LANCZOS)
    )
    kept, denoised = (
        measure_grain(partial(run_filter, filter_type, sharpen=0, denoise=d)) / reference
        for d in (0, 1)
    )
    assert 0.7 < kept < 1.05 and denoised < 0.6 * kept
    assert all(
        measure_grain(partial(run_filter, filter_type, sharpen=s)) < 1.05 * reference
        for s in (None, 1)
    )


@pytest.mark.parametrize("filter_type", ["global", "local"])
def test_psnr_is_continuous_at_block_borders(filter_type):
    ground_truth = make_panning_frames(48)
    blocks, whole = (
        run_filter(filter_type, make_lr(ground_truth), length=length) for length in (24, 0)
    )
    assert (
        max(
            compute_psnr(w, t) - compute_psnr(b, t)
            for b, w, t in zip(blocks, whole, ground_truth, strict=True)
        )
        <= 0.1
    )
    still = np.float32(run_filter(filter_type, make_lr(ground_truth[[0] * 48]), length=24))
    changes = np.abs(np.diff(still, axis=0)).mean((1, 2, 3))
    assert changes[23] < 0.25 and np.median(changes) < 0.2


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_tiles_leave_no_seam_under_a_pan(filter_type):
    ground_truth = make_panning_frames(10, 132, 516, speed=(1, 9))
    tiled, whole = (
        run_filter(filter_type, make_lr(ground_truth), tile=[64, 32]),
        run_filter(filter_type, make_lr(ground_truth)),
    )
    assert abs(compute_psnr(tiled, ground_truth) - compute_psnr(whole, ground_truth)) < 0.05
    assert np.abs(np.float32(tiled) - whole).mean((0, 1, 3)).max() < 0.3


def test_the_device_sees_one_tile_at_a_time_and_a_large_tile_disables_tiling(
    tiny_models, monkeypatch
):
    pixels, sizes, original = make_lr(make_panning_frames(3, 132, 260)), set(), TorchRunner.run
    common = {"model": tiny_models["global"], "tile_pad": 4}
    assert (
        run_filter("global", pixels, tile=999, **common) == run_filter("global", pixels, **common)
    ).all()

    def run(self, step, *inputs):
        sizes.add((step == "motion", *inputs[0].shape[2:]))
        return original(self, step, *inputs)

    monkeypatch.setattr(TorchRunner, "run", run)
    run_filter("global", pixels, tile=16, **common)
    assert sizes == {(True, 33, 65), (False, 19, 21)}


@pytest.mark.parametrize(
    ("size", "tile", "pad"), [(65, 64, 0), (65, 8, 3), (2, 8, 24), (1080, 512, 24)]
)
def test_tile_extents_cover_the_frame_once_with_their_padding(size, tile, pad):
    extents = compute_tile_extents(size, tile, pad)
    assert [i for extent in extents for i in range(extent.start, extent.stop)] == list(range(size))
    for extent in extents:
        assert 0 <= extent.read.start <= max(0, extent.start - pad)
        assert size >= extent.read.stop >= min(size, extent.stop + pad)


@pytest.mark.parametrize(
    "arguments",
    [
        {"fp16": True},
        {"backend": "ort"},
        {"device": "cpu-as-gpu"},
        pytest.param({"device": "cuda"}, marks=pytest.mark.needs_cuda),
    ],
    ids=str,
)
@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_other_precisions_and_runtimes_stay_within_0_02_db(filter_type, arguments):
    ground_truth = make_panning_frames(12, 128, 160)
    exact, other = (
        run_filter(filter_type, make_lr(ground_truth), fp16=False, backend="torch"),
        run_filter(filter_type, make_lr(ground_truth), **arguments),
    )
    assert (
        abs(compute_psnr(exact, ground_truth) - compute_psnr(other, ground_truth)) < 0.02
        and compute_psnr(exact, other + 1e-3) > 50
    )
