"""Frame n depends on the clip, the arguments and n, and on nothing else."""

import random
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import (
    FILTER_TYPES,
    RUNNERS,
    array_to_clip,
    clip_to_array,
    frame_to_bytes,
    frame_to_planes,
    load_sample_clip,
    make_noise,
    make_random_model,
    mark_scene_cuts,
    needs_webgpu,
    upscale_clip,
)
from hypothesis import example, given, settings
from hypothesis import strategies as st
from vapoursynth import core

from vs_vsr.filters import budget
from vs_vsr.temporal import Capacity


def compute_reference_ovsr(network, x, first, backward, length, warmup):
    """The rule of docs/architecture.md, with no scheduler. The shot `x` begins at frame `first`."""
    last, outputs = len(x) - 1, []
    windows = [(x[max(t - 1, 0)], x[t], x[min(t + 1, last)]) for t in range(len(x))]
    flow = [network.guide(*window, 1) if network.sizes.guide else None for window in windows]
    zero = torch.zeros(1, network.state_channels, *x.shape[3:])
    borders = [t for t in range(1, len(x)) if length and (first + t) % length == 0]
    for a, b in pairwise([0, *borders, len(x)]):
        start, precursor_states, state = max(a - warmup, 0), {}, zero
        indices = range(min(b + warmup, last), start - 1, -1) if backward else range(start, len(x))
        for t in indices:
            state = precursor_states[t] = network.run_precursor(
                *windows[t], state, flow[t], backward=backward
            )
        state = zero
        for t in range(start, b):
            state = network.run_successor(
                *windows[t], state, precursor_states[t], precursor_states[min(t + 1, last)], flow[t]
            )
            outputs += [network.reconstruct_image(x[t], state, precursor_states[t])] * (t >= a)
    return outputs


def compute_reference_tdan(network, x):
    padded = x[np.pad(np.arange(len(x)), 2, "reflect")]
    for t in range(len(x)):
        frames = list(padded[t : t + 5])
        flows = [network.guide(*frames[i : i + 3], 1) for i in range(3)]
        yield network.reconstruct_image(
            frames, [network.extract_features(f) for f in frames], flows
        )


@settings(max_examples=30)
@given(
    filter_type=st.sampled_from(FILTER_TYPES),
    suffix=st.sampled_from(["", "-paper"]),
    frames=st.integers(1, 20),
    length=st.integers(0, 7),
    warmup=st.integers(0, 4),
    cuts=st.sets(st.integers(1, 19), max_size=3),
    capacity=st.builds(Capacity, *map(st.integers, (1, 1, 1, 0), (30, 9, 4, 3))),
    device=st.sampled_from(["cpu", "cpu-as-gpu"]),
    seed=st.integers(0, 99),
)
@example("global", "-fusion", 20, 0, 0, set(), Capacity(1, 2, 1, 1), "cpu", 0)
@example("tdan", "", 6, 0, 0, {1, 3}, Capacity(1, 1, 1, 0), "cpu-as-gpu", 0)
def test_any_request_order_matches_the_reference(
    tiny_models, filter_type, suffix, frames, length, warmup, cuts, capacity, device, seed
):
    name = ("tdan" if filter_type == "tdan" else "ovsr") + suffix
    pixels, network, expected = make_noise(frames, 8, 10), make_random_model(name).network, []
    for a, b in pairwise([0, *sorted(c for c in cuts if c < frames), frames]):
        x = torch.from_numpy(pixels[a:b, None])
        if filter_type == "tdan":
            expected += compute_reference_tdan(network, x)
        else:
            expected += compute_reference_ovsr(
                network, x, a, filter_type == "global", length, warmup
            )
    arguments = {"model": tiny_models[name], "fp16": False, "device": device}
    arguments |= {} if filter_type == "tdan" else {"length": length, "warmup": warmup}
    clip = mark_scene_cuts(array_to_clip(pixels), cuts)
    in_order = clip_to_array(upscale_clip(filter_type, clip, **arguments))
    assert np.abs(in_order - torch.cat(expected).numpy()).max() < 2e-3

    with mock.patch.object(budget, "compute_capacity", return_value=capacity):
        low_memory = upscale_clip(filter_type, clip, **arguments)
    order = random.Random(seed).sample(range(frames), frames)
    for start in range(0, frames, 3):
        for n, future in [(n, low_memory.get_frame_async(n)) for n in order[start : start + 3]]:
            assert np.array_equal(frame_to_planes(future.result()), in_order[n])


def check_order_independence(filter_type, clip, **arguments):
    arguments |= {} if filter_type == "tdan" else {"length": 4, "warmup": 2}
    indices = list(range(len(clip)))

    def fetch_frames(order, threads):
        core.num_threads = threads
        node = upscale_clip(filter_type, clip, **arguments)
        if threads == 1:
            return {n: frame_to_bytes(node.get_frame(n)) for n in order}
        futures = {n: node.get_frame_async(n) for n in order}
        return {n: frame_to_bytes(future.result()) for n, future in futures.items()}

    forward = fetch_frames(indices, 1)
    core.max_cache_size = 1
    assert fetch_frames(indices[::-1], 1) == forward
    assert fetch_frames(random.Random(0).sample(indices, len(indices)), 8) == forward


@pytest.mark.parametrize("arguments", [*RUNNERS, pytest.param({"backend": "ort"}, id="ort")])
@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_bundled_models_give_the_same_bytes_in_any_order(filter_type, arguments):
    clip = load_sample_clip().std.CropAbs(40, 32, 100, 40)
    check_order_independence(filter_type, clip[:9] + clip[30:35].std.Invert(), **arguments)


@needs_webgpu
@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_webgpu_gives_the_same_bytes_in_any_order(tiny_models, filter_type):
    clip = load_sample_clip().std.CropAbs(16, 12, 100, 40)
    clip = clip[:5] + clip[30:32].std.Invert()
    check_order_independence(filter_type, clip, model=tiny_models[filter_type], device="webgpu")


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_a_shot_is_independent_of_its_neighbours(tiny_models, filter_type, each_runner):
    pixels, cuts = make_noise(12), {4, 5, 7}
    changed = pixels.copy()
    changed[5:7] = make_noise(2, seed=1)
    a, b = (
        clip_to_array(
            upscale_clip(
                filter_type, mark_scene_cuts(array_to_clip(p), cuts), model=tiny_models[filter_type]
            )
        )
        for p in (pixels, changed)
    )
    assert [n for n in range(12) if not np.array_equal(a[n], b[n])] == [5, 6]


@pytest.mark.parametrize("frames", [1, 2, 4, 5, 6, 11])
@pytest.mark.parametrize("filter_type", ["global", "local"])
def test_with_enough_warmup_a_short_last_block_changes_nothing(tiny_models, filter_type, frames):
    clip, common = (
        array_to_clip(make_noise(frames)),
        {"model": tiny_models[filter_type], "sc": False},
    )
    blocks = upscale_clip(filter_type, clip, length=5, warmup=11, **common)
    assert np.array_equal(
        clip_to_array(blocks), clip_to_array(upscale_clip(filter_type, clip, length=0, **common))
    )


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_chained_filters_equal_each_alone(tiny_models, threads, each_runner):
    core.num_threads, core.max_cache_size = threads, 1

    def apply_tdan(clip):
        return upscale_clip("tdan", clip, model=tiny_models["tdan"], scale=1).std.AverageFrames(
            [1, 1, 1]
        )

    def make_ovsr_clip():
        return upscale_clip(
            "global", array_to_clip(make_noise(12)), model=tiny_models["global"], length=5, scale=2
        )

    assert np.array_equal(
        clip_to_array(apply_tdan(make_ovsr_clip())),
        clip_to_array(apply_tdan(array_to_clip(clip_to_array(make_ovsr_clip())))),
    )
