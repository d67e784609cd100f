import numpy as np
import pytest
import vapoursynth as vs
from helpers import array_to_clip, clip_to_array, compute_psnr, make_noise, make_panning_frames

import vs_vsr

vskernels = pytest.importorskip("vskernels", reason="vs-jetpack is not installed")
vsscale = pytest.importorskip("vsscale", reason="vs-jetpack is not installed")
jetpack = pytest.importorskip("vs_vsr.jetpack")


@pytest.mark.parametrize("name", jetpack.__all__)
def test_a_scaler_gives_the_filters_pixels(tiny_models, name):
    clip, own = array_to_clip(make_noise(3)), {"model": tiny_models[name.lower()], "device": "cpu"}
    own |= {"mode": "local"} if name == "OVSR" else {}
    scaler, filter = getattr(jetpack, name)(**own), getattr(vs_vsr, name)
    for ours, theirs in [
        (scaler.supersample(clip), filter(clip, scale=2, **own)),
        (scaler.scale(clip), filter(clip, scale=1, **own)),
        (scaler.scale(clip, 40, 20, (1, 2)), filter(clip, 40, 20, src_top=1, src_left=2, **own)),
        (scaler.scale(clip, 40, 20, src_width=8), filter(clip, 40, 20, src_width=8, **own)),
    ]:
        assert np.array_equal(clip_to_array(ours), clip_to_array(theirs))


def test_a_class_an_instance_or_a_name_is_accepted():
    for scaler in (jetpack.TDAN, jetpack.TDAN(), "tdan"):
        assert vskernels.Scaler.ensure_obj(scaler) == jetpack.TDAN()
    assert jetpack.OVSR(denoise=0.5) != jetpack.OVSR() and jetpack.OVSR().kernel_radius > 0


@pytest.fixture(scope="module")
def footage():
    rgb = array_to_clip(make_panning_frames(3, 48, 64).transpose(0, 3, 1, 2), vs.RGB24)
    return rgb.resize.Bicubic(format=vs.YUV420P16, matrix_s="709")


def extract_luma(clip):
    return clip_to_array(clip.resize.Point(format=vs.GRAY16)) / 256


def test_a_shift_matches_a_kernels(footage):
    ours = extract_luma(jetpack.TDAN(sharpen=0).scale(footage, 128, 96, (1.5, -2)))[..., 8:-8, 8:-8]
    scores = {
        shift: compute_psnr(
            ours, extract_luma(vskernels.Lanczos().scale(footage, 128, 96, shift))[..., 8:-8, 8:-8]
        )
        for shift in [(1.5, -2), (1.25, -2), (1.75, -2), (1.5, -2.25), (1.5, -1.75), (-2, 1.5)]
    }
    assert max(scores, key=scores.get) == (1.5, -2)


@pytest.mark.skipif(not hasattr(vs.core, "descale"), reason="the descale plugin is not installed")
def test_rescale_accepts_the_scaler(footage):
    enlarged = vskernels.Bilinear().scale(footage, 96, 72)
    rescale = vsscale.Rescale(enlarged, 48, vskernels.Bilinear, upscaler=jetpack.OVSR(sharpen=0))
    direct = vs_vsr.OVSR(rescale.descale, scale=2, sharpen=0)
    assert np.array_equal(clip_to_array(rescale.doubled), clip_to_array(direct))
    assert (
        compute_psnr(
            extract_luma(rescale.upscale), extract_luma(vskernels.Lanczos().scale(footage, 96, 72))
        )
        > 25
    )
