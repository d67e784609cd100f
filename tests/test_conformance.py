"""Checkpoints in third-party layouts, against the outputs of their authors' code."""

import numpy as np
import pytest
from helpers import array_to_clip, clip_to_array, compute_psnr, needs_webgpu, upscale_clip

from vs_vsr.backends.onnx import adapters

CASES = [
    ("global", "ovsr_authors.pth", "ovsr.npz", "global"),
    ("local", "ovsr_authors.pth", "ovsr.npz", "local"),
    ("tdan", "tdan_authors.pt", "tdan.npz", "authors"),
    ("tdan", "tdan_mmagic.pth", "tdan.npz", "mmagic"),
]
TARGETS = [
    ("torch", "cpu"),
    ("ort", "cpu"),
    ("torch", "cpu-as-gpu"),
    pytest.param("torch", "cuda", marks=pytest.mark.needs_cuda),
    pytest.param("ort", "webgpu", marks=needs_webgpu),
]


@pytest.mark.parametrize(("backend", "device"), TARGETS)
@pytest.mark.parametrize(("filter_type", "weights", "arrays", "key"), CASES)
def test_matches_the_authors_code(
    third_party_directory, filter_type, weights, arrays, key, backend, device
):
    reference = np.load(third_party_directory / arrays)
    arguments = {"model": str(third_party_directory / weights), "sc": False}
    arguments |= {"backend": backend, "device": device}
    arguments |= {} if filter_type == "tdan" else {"length": 0, "recenter": False}
    clip = array_to_clip(reference["input"] / 255)

    # A software adapter takes seconds for each frame of these networks, so it gets one, in fp32.
    is_slow = device == "webgpu" and adapters.list_adapters()[0].is_software
    frames = slice(1, 2) if is_slow else slice(None)
    expected = reference[key][frames]

    def upscale(**precision):
        return clip_to_array(upscale_clip(filter_type, clip, **arguments, **precision)[frames])

    in_fp32 = upscale() if device == "cpu" else upscale(fp16=False)
    assert np.abs(in_fp32 - expected).max() < 1e-4
    if device != "cpu" and not is_slow:
        assert compute_psnr(upscale(fp16=True), expected, 1) > 55


def test_the_authors_ovsr_is_recentred_by_default(third_party_directory):
    clip = array_to_clip(np.load(third_party_directory / "ovsr.npz")["input"] / 255)
    model = str(third_party_directory / "ovsr_authors.pth")
    raw = upscale_clip("local", clip, model=model, recenter=False)
    shifted = raw.resize.Bicubic(src_left=-1.5, src_top=-1.5, filter_param_a=0, filter_param_b=0.5)
    actual = clip_to_array(upscale_clip("local", clip, model=model))
    assert np.abs(actual - clip_to_array(shifted)).max() < 1e-6
