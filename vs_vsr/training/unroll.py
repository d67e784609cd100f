"""Run a network over a batch of windows."""

from typing import NamedTuple

import torch
from torch import Tensor

from vs_vsr.architectures import OVSR, TDAN, Network
from vs_vsr.architectures.tdan import CENTRE_INDEX, WINDOW_SIZE
from vs_vsr.temporal.passes import run_passes

from .data.sampler import MARGIN, Batch
from .losses import compute_distance
from .recipe import Recipe


class Prediction(NamedTuple):
    images: Tensor  # shaped like `Batch.hr`
    auxiliary_loss: Tensor | float  # on OVSR's precursor image, or on TDAN's alignment
    precursor_state: Tensor  # the states that the adjacent windows start from
    successor_state: Tensor


def _normalize_frames(batch: Batch) -> Tensor:
    frames = (batch.lr / 255).flatten(0, 1).contiguous(memory_format=torch.channels_last)
    return frames.unflatten(0, batch.lr.shape[:2])


def _unroll_ovsr(
    network: OVSR,
    recipe: Recipe,
    is_backward: bool,
    batch: Batch,
    precursor_state: Tensor,
    successor_state: Tensor,
) -> Prediction:
    x, controls = _normalize_frames(batch), batch.controls
    flows = [flow if network.sizes.guide else None for flow in batch.flow]
    first, last, is_global = MARGIN, len(x) - MARGIN - 1, recipe.mode == "global"
    states: dict[int, Tensor] = {}

    def run_precursor(t: int, state: Tensor) -> Tensor:
        if is_backward and t == last:
            state = torch.where(batch.ends_shot, 0, state)
        frames, flow = (x[t - 1], x[t], x[t + 1]), flows[t]
        if is_backward != is_global:  # In its other mode, a precursor sees time reversed.
            frames, flow = (x[t + 1], x[t], x[t - 1]), batch.flow[t].roll(2, 1)
        states[t] = network.run_precursor(*frames, state, flow, controls, backward=is_global)
        return states[t]

    def run_successor(t: int, state: Tensor, present: Tensor, future: Tensor) -> Tensor:
        future = torch.where(batch.ends_shot, present, future) if t == last else future
        frames = x[t - 1], x[t], x[t + 1]
        return network.run_successor(*frames, state, present, future, flows[t], controls)

    times, initial_states = range(first, last + 1), (precursor_state, successor_state)
    results = run_passes(run_precursor, run_successor, times, is_backward, *initial_states)
    outputs, present = (torch.cat(parts) for parts in zip(*results, strict=True))
    precursor_state, successor_state = states[first + 1 if is_backward else last], results[-1][0]
    scored = x[first : last + 1].flatten(0, 1)
    auxiliary_loss: Tensor | float = 0.0
    if recipe.training.auxiliary:
        error = network.reconstruct_precursor_image(scored, present) - batch.hr.flatten(0, 1) / 255
        auxiliary_loss = compute_distance(recipe.training, error).mean()
    images = network.reconstruct_image(scored, outputs, present).unflatten(0, batch.hr.shape[:2])
    return Prediction(images, auxiliary_loss, precursor_state, successor_state)


def _unroll_tdan(network: TDAN, recipe: Recipe, batch: Batch) -> tuple[Tensor, Tensor | float]:
    x, scored_count = _normalize_frames(batch), len(batch.hr)

    def split_windows(values: Tensor) -> list[Tensor]:
        return [values[i : i + scored_count].flatten(0, 1) for i in range(WINDOW_SIZE)]

    all_features = network.extract_features(x.flatten(0, 1), batch.controls.repeat(len(x), 1))
    frames, features = split_windows(x), split_windows(all_features.unflatten(0, x.shape[:2]))
    if not recipe.training.auxiliary:
        flows, controls = split_windows(batch.flow)[1:-1], batch.controls.repeat(scored_count, 1)
        return network.reconstruct_image(frames, features, flows, controls), 0.0
    aligned, centre = network.align_frames(features), network.normalize_frame(frames[CENTRE_INDEX])
    auxiliary_loss = compute_distance(recipe.training, torch.stack(aligned).float() - centre).mean()
    return network.fuse_frames(frames[CENTRE_INDEX], aligned), auxiliary_loss


def unroll_network(
    network: Network, recipe: Recipe, is_backward: bool, batch: Batch, *states: Tensor
) -> Prediction:
    """`states` are those that OVSR's precursor and successor start from."""
    if isinstance(network, OVSR):
        return _unroll_ovsr(network, recipe, is_backward, batch, *states)
    images, auxiliary_loss = _unroll_tdan(network, recipe, batch)
    return Prediction(images.unflatten(0, batch.hr.shape[:2]), auxiliary_loss, *states)
