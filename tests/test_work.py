"""What is computed, read and kept, counted step by step."""

import gc
import importlib
import weakref
from collections import Counter
from math import comb

import pytest
import vapoursynth as vs
from helpers import (
    FILTER_TYPES,
    array_to_clip,
    clip_to_array,
    make_noise,
    record_requests,
    upscale_clip,
)
from vapoursynth import core

from vs_vsr.backends.cpu.detail import FastBicubicBase
from vs_vsr.backends.torch_runner import TorchRunner
from vs_vsr.filters import budget
from vs_vsr.filters.frames import CONTROL_PROPS, RunnerFrameProcessor
from vs_vsr.temporal import Capacity
from vs_vsr.temporal.backward import BackwardStates
from vs_vsr.temporal.passes import run_passes


@pytest.fixture
def stage_counts(monkeypatch):
    """How often each step ran, and under "alive" the most results that lived at once."""
    counts, alive, original = Counter(), [], TorchRunner.run

    def run(self, step, *inputs):
        counts[step] += 1
        result = original(self, step, *inputs)
        alive[:] = [ref for ref in alive if ref() is not None] + [weakref.ref(result)]
        counts["alive"] = max(counts["alive"], len(alive))
        return result

    monkeypatch.setattr(TorchRunner, "run", run)
    return counts


def make_grey_clip(frames):
    return core.std.BlankClip(None, 8, 8, vs.RGBS, frames, color=[0.5] * 3)


def read_all_frames(node):
    for _ in node.frames():
        pass


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_calling_a_filter_runs_nothing_and_reads_only_frame_0(stage_counts, filter_type):
    requests = []
    assert (
        len(upscale_clip(filter_type, record_requests(make_grey_clip(1_000_000), requests)))
        == 1_000_000
    )
    assert set(requests) == {0} and not stage_counts


@pytest.mark.parametrize(
    ("filter_type", "precursor"), [("global", 30 + 2 * 2 + 2 * 3), ("local", 30 + 2 * 3)]
)
def test_in_order_only_the_warmup_runs_twice(tiny_models, stage_counts, filter_type, precursor):
    core.num_threads = 4
    read_all_frames(
        upscale_clip(
            filter_type, make_grey_clip(30), model=tiny_models[filter_type], length=10, warmup=2
        )
    )
    assert (stage_counts["precursor"], stage_counts["successor"], stage_counts["picture"]) == (
        precursor,
        34,
        30,
    )
    assert stage_counts["motion"] <= precursor


def test_tdan_finds_each_frames_features_once(tiny_models, stage_counts):
    read_all_frames(upscale_clip("tdan", make_grey_clip(30), model=tiny_models["tdan"]))
    assert stage_counts["features"] == stage_counts["picture"] == 30


@pytest.mark.parametrize("filter_type", ["local", "tdan"])
def test_at_most_three_frames_ahead_are_read(tiny_models, filter_type):
    requests = []
    node = upscale_clip(
        filter_type,
        record_requests(array_to_clip(make_noise(30)), requests),
        model=tiny_models[filter_type],
    )
    for n in range(20):
        node.get_frame(n)
        assert max(requests) <= n + 3


@pytest.mark.parametrize(("sharpen", "earliest"), [(0, 49_992), (None, 49_984)])
@pytest.mark.parametrize("filter_type", ["global", "local"])
def test_a_seek_costs_one_block_and_stepping_back_nothing(
    tiny_models, stage_counts, filter_type, sharpen, earliest
):
    requests = []
    arguments = {"model": tiny_models[filter_type], "sharpen": sharpen, "length": 16, "warmup": 2}
    node = upscale_clip(
        filter_type, record_requests(make_grey_clip(100_000), requests), **arguments
    )
    for n in range(50_008, 50_014):
        node.get_frame(n)
    assert stage_counts["precursor"] <= 16 + 5 and stage_counts["successor"] <= 16 + 2
    assert set(requests) - {0} <= set(range(earliest, 50_024))
    before = stage_counts.copy()
    core.clear_cache()
    for n in range(50_013, 50_007, -1):
        node.get_frame(n)
    assert stage_counts == before


@pytest.mark.parametrize(
    ("filter_type", "length"), [("global", 20), ("global", 0), ("local", 0), ("tdan", None)]
)
def test_the_caches_do_not_grow_with_the_clip(
    tiny_models, stage_counts, monkeypatch, filter_type, length
):
    monkeypatch.setattr(budget, "compute_capacity", lambda *_: Capacity(8, 12, 2, 2))
    gc.disable()  # States must go as soon as they are dropped, not at the next collection.
    try:
        arguments = {} if length is None else {"length": length}
        read_all_frames(
            upscale_clip(
                filter_type,
                make_grey_clip(200),
                model=tiny_models[filter_type.replace("global", "ovsr-paper")],
                **arguments,
            )
        )
    finally:
        gc.enable()
    assert stage_counts["alive"] <= 30


@pytest.mark.parametrize(
    ("count", "max_states"), [(1, 1), (9, 9), (10, 9), (100, 12), (100, 4), (7, 1)]
)
def test_backward_states_respect_their_limit_with_the_fewest_recomputations(count, max_states):
    runs = Counter()

    def step(t, state):
        runs[t] += 1
        return state - 1
        yield

    kept = BackwardStates(step, count, count, max_states)
    for t in range(count):
        with pytest.raises(StopIteration) as done:
            next(kept.take_state(t))
        assert done.value.value == t and len(kept) <= max_states
    assert comb(max_states + max(runs.values()) - 1, max_states) - 1 < count


def test_large_frames_are_reconstructed_again_from_their_states(
    tiny_models, stage_counts, monkeypatch
):
    monkeypatch.setattr(budget, "FINISHED_BYTES", 1000)
    node = upscale_clip(
        "global", array_to_clip(make_noise(5)), model=tiny_models["global"], sc=False
    )
    first, before = bytes(node.get_frame(3)[0]), stage_counts.copy()
    core.clear_cache()
    assert bytes(node.get_frame(3)[0]) == first
    assert (stage_counts["successor"], stage_counts["picture"]) == (
        before["successor"],
        before["picture"] + 1,
    )


@pytest.mark.parametrize(("format", "reads"), [(vs.GRAY8, {1}), (vs.RGBS, {1, 2, 3, 4})])
def test_the_host_keeps_source_frames_up_to_a_number_of_bytes(
    tiny_models, monkeypatch, format, reads
):
    monkeypatch.setattr(budget, "SOURCE_CACHE_BYTES", 60 * 8 * 8)
    monkeypatch.setattr(budget, "compute_capacity", lambda *_: Capacity(8, 50, 2, 2))
    requests, core.num_threads = [], 1
    source = record_requests(core.std.BlankClip(None, 8, 8, format, 40), requests)
    node = upscale_clip("global", source, model=tiny_models["global"], sc=False)
    requests.clear()
    read_all_frames(node)
    counts = set(Counter(requests).values())
    assert counts <= reads and (max(counts) > 1) == (format == vs.RGBS)


def test_the_cpu_never_holds_the_whole_4x_image(tiny_models, monkeypatch):
    heights, original = [], FastBicubicBase.compose_image

    def compose_image(self, frame, *details):
        heights.append(frame.shape[2])
        return original(self, frame, *details)

    clip = array_to_clip(make_noise(2, 300, 8))
    common = {"model": tiny_models["local"], "scale": 2, "fp16": False}
    monkeypatch.setattr(FastBicubicBase, "compose_image", compose_image)
    banded = clip_to_array(upscale_clip("local", clip, **common))
    assert 0 < max(heights) < 80
    monkeypatch.setattr(importlib.import_module("vs_vsr.backends.runner"), "BAND_ROWS", 1024)
    assert (clip_to_array(upscale_clip("local", clip, **common)) == banded).all() and max(
        heights
    ) == 300


@pytest.mark.parametrize(("is_backward", "order"), [(False, "234"), (True, "432")])
def test_run_passes_gives_each_step_its_states_and_runs_it_once(is_backward, order):
    def run_precursor(t, state):
        calls.append(str(t))
        return state + str(t)

    calls = []
    states = run_passes(run_precursor, lambda *inputs: inputs, range(2, 4), is_backward, "", None)
    at_2, at_3, at_4 = (order[: order.index(t) + 1] for t in "234")
    first = 2, None, at_2, at_3
    assert states == [(first, at_2), ((3, first, at_3, at_4), at_3)]
    assert "".join(calls) == order


def get_control_props(node):
    return [
        {name: value for name, value in frame.props.items() if name in CONTROL_PROPS}
        for frame in node.frames()
    ]


@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_props_hold_the_controls_used_for_each_frame(tiny_models, filter_type, monkeypatch):
    # Frame n has n + 1 estimates, since the clip is one short shot.
    def select_controls(self, estimates):
        return len(estimates) / 8, 0.5, 0.25, 0.75

    monkeypatch.setattr(RunnerFrameProcessor, "select_controls", select_controls)
    node = upscale_clip(filter_type, make_grey_clip(4), model=tiny_models[filter_type])
    assert get_control_props(node[::-1])[::-1] == [
        {"VsrSharpen": (n + 1) / 8, "VsrDenoise": 0.5, "VsrAliased": 0.25, "VsrDamage": 0.75}
        for n in range(4)
    ]


def test_props_hold_given_controls_and_none_from_an_earlier_filter(tiny_models):
    clip = make_grey_clip(1).std.SetFrameProps(VsrSharpen=1.0, VsrDamage=1.0)
    node = upscale_clip("local", clip, model=tiny_models["local"], sharpen=0.5, denoise=0.25)
    assert get_control_props(node) == [{"VsrSharpen": 0.5, "VsrDenoise": 0.25, "VsrAliased": 0}]
    assert get_control_props(upscale_clip("local", clip, model=tiny_models["ovsr-paper"])) == [{}]
