"""Each step's batch, as a function of the step's index alone, so that a run resumes exactly.

A recurrent network must see old states to learn a long memory and to stay stable, so training uses
truncated backpropagation through time. Steps rotate through a few sequences. A sequence advances
through its clips a window at a time, and each window starts from the states that the adjacent
windows left. Some sequences are long: looping pans, stills, and clips that play both ways.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from vs_vsr.architectures import SCALE
from vs_vsr.training.recipe import Recipe

from .clips import CLIP_LENGTH, PAN_INTERVAL, Clip, ClipGenerator, ClipPool
from .source_cache import SourceCache

SEQUENCE_LENGTHS = (20, 45, 120, 30, 45, 30, 90, 20, 30, 60, 90, 20, 45, 30, 240, 30)  # in frames
SEQUENCE_COUNT = len(SEQUENCE_LENGTHS)
PAN_SEQUENCES = (2, 6, 14)
REVERSED_SEQUENCES = (1, 6, 8, 10, 13)  # These run a bidirectional OVSR in its other mode.
MARGIN = 2  # unscored frames on each side of a window
POOL_BYTES = 3 << 30  # A sequence draws from the newest clips, as many as fit in this.


class Batch(NamedTuple):
    """`lr`, `flow` and `hr` are time × batch × channels × height × width. `hr` has no margins."""

    lr: Tensor
    flow: Tensor
    hr: Tensor
    controls: Tensor
    is_half_resolution: Tensor
    ends_shot: Tensor  # whether the last scored frame is the last of its shot


class SequenceChunk(NamedTuple):
    batch: Batch
    sequence_index: int
    window_index: int
    reset_state: bool  # The sequence has new clips, so its stored states are invalid.
    is_backward: bool  # the precursor's direction


def _upload(values: ArrayLike, device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values)).to(device, non_blocking=True)


def crop_sample(
    clip: Clip, times: NDArray[np.int64], top: int, left: int, size: int
) -> list[Tensor]:
    """LR frames, flows and HR frames. `times` steps by 0 or 1, and has one more at each end.

    Past its last frame, a pan continues, and any other clip plays backwards and forwards.
    """
    device = clip.lr.device
    if clip.pan_displacement is None:
        loops, phase = np.zeros_like(times), times % (2 * CLIP_LENGTH)
        positions = indices = np.minimum(phase, 2 * CLIP_LENGTH - 1 - phase)
    else:
        positions, (loops, indices) = times, np.divmod(times, CLIP_LENGTH)
    corners = (left, top) + loops[:, None] * (clip.pan_displacement or (0, 0))

    def gather_crops(scale: int, margin: int, *tensors: Tensor) -> list[Tensor]:
        offsets = corners[margin:-margin, :, None] * scale + np.arange(size * scale)
        x, y = _upload(offsets % tensors[0].shape[-1], device).unbind(1)
        t = _upload(indices[margin:-margin], device)[:, None, None]
        return [each[t, :, y[..., None], x[:, None]].permute(0, 3, 1, 2) for each in tensors]

    lr, flow = gather_crops(1, 1, clip.lr, clip.flow)
    steps = np.stack([positions[:-2], positions[2:]], 1) - positions[1:-1, None]
    # For each neighbour, the weights of the clip's backward and forward flow.
    weights = _upload(np.stack([steps < 0, steps > 0], 2), device)[..., None, None, None]
    flow = (flow.unflatten(1, (1, 2, 2)) * weights).sum(2).flatten(1, 2)
    return [lr, flow, *gather_crops(SCALE, 1 + MARGIN, clip.hr)]


def flip_and_transpose(sample: list[Tensor], may_flip: bool, rng: Generator) -> list[Tensor]:
    for axis, flow_component in ((3, 0), (2, 1)):
        if rng.random() < 0.5 and may_flip:
            sample = [x.flip(axis) for x in sample]
            sample[1][:, flow_component::2].neg_()
    if rng.random() < 0.5:
        sample = [x.transpose(2, 3) for x in sample]
        sample[1] = sample[1].unflatten(1, (2, 2)).flip(2).flatten(1, 2)
    return sample


def collate_samples(samples: list[list[Tensor]], clips: list[Clip], ends_shot: bool) -> Batch:
    lr, flow, hr = (torch.stack(parts, 1) for parts in zip(*samples, strict=True))
    controls = _upload(np.array([clip.controls for clip in clips], np.float32), lr.device)
    is_half = _upload([clip.is_half_resolution for clip in clips], lr.device)
    return Batch(lr, flow, hr, controls, is_half, torch.full((), ends_shot, device=lr.device))


def _sample_window_order(window_count: int, may_reverse: bool, rng: Generator) -> list[int]:
    """A sequence that changes direction gives both of OVSR's passes a long history."""
    forward, half = list(range(window_count)), list(range(-(-window_count // 2)))
    round_trip = (half + half[-2::-1] + half[1:])[:window_count]
    orders = [forward, forward[::-1], round_trip, [half[-1] - i for i in round_trip]]
    return orders[rng.choice(4, p=[0.2, 0.25, 0.2, 0.35])] if may_reverse else forward


class Sampler:
    def __init__(
        self, cache: SourceCache, recipe: Recipe, device: torch.device, rank: int, worker_count: int
    ) -> None:
        training = recipe.training
        self._recipe, self._seed = recipe, [training.seed, rank]
        clip_bytes = CLIP_LENGTH * recipe.data.size**2 * (3 * SCALE**2 + 3 + 4 * 4)
        self._initial_count = training.batch * PAN_INTERVAL
        self._candidate_count = max(self._initial_count, POOL_BYTES // clip_bytes)
        # Each clip is used about `reuse` times.
        self._clips_per_step = training.batch * training.frames / CLIP_LENGTH / recipe.data.reuse
        self._max_age = SEQUENCE_COUNT * max(SEQUENCE_LENGTHS) // training.frames  # in steps
        capacity = 2 * self._candidate_count + int(self._max_age * self._clips_per_step)
        generator = ClipGenerator(cache, recipe, [0, *self._seed])
        self._pool = ClipPool(generator, capacity, device, worker_count)

    def _get_candidates(self, step: int) -> range:
        stop = self._initial_count + int(max(0, step) * self._clips_per_step)
        return range(max(0, stop - self._candidate_count), stop)

    def get_chunk(self, step: int) -> SequenceChunk:
        recipe, training, data = self._recipe, self._recipe.training, self._recipe.data
        oldest = self._get_candidates(step - self._max_age).start
        self._pool.prefetch_clips(range(oldest, self._get_candidates(step).stop))
        rotation, sequence = divmod(step, SEQUENCE_COUNT)
        is_recurrent = training.carry and recipe.ovsr is not None
        is_pan = is_recurrent and sequence in PAN_SEQUENCES and data.degradation != "bd"
        is_long = is_recurrent and SEQUENCE_LENGTHS[sequence] > CLIP_LENGTH
        is_reversed = recipe.bidirectional and sequence in REVERSED_SEQUENCES
        is_backward = (recipe.mode == "global") != is_reversed
        window_count = max(1, SEQUENCE_LENGTHS[sequence] // training.frames) if is_recurrent else 1
        epoch, position = divmod(rotation + sequence * window_count // SEQUENCE_COUNT, window_count)
        rng = np.random.default_rng([*self._seed, sequence, epoch])
        order = _sample_window_order(window_count, is_backward, rng)
        first, last = order[position] * training.frames, (max(order) + 1) * training.frames - 1
        times = np.arange(first - MARGIN - 1, first + training.frames + MARGIN + 1)
        # The end frames of a whole shot have no neighbours.
        is_whole_shot = is_recurrent and rng.random() < 0.5
        times = times.clip(0, last) if is_whole_shot else times
        candidates = np.array(self._get_candidates(step - position * SEQUENCE_COUNT))
        candidates = candidates[(candidates % PAN_INTERVAL == 0) == is_pan]
        samples, clips = [], []
        for index in rng.choice(candidates, training.batch, replace=False):
            clips.append(self._pool.get_clip(int(index)))
            start = (
                CLIP_LENGTH // 2 * rng.integers(4)
                if is_recurrent
                else rng.integers(2 * CLIP_LENGTH)
            )
            is_still = rng.random() < (0.25 if is_long and not is_pan else 0.02)
            top, left = rng.integers(0, data.size - training.patch + 1, 2).tolist()
            sample = crop_sample(
                clips[-1], times * (not is_still) + start, top, left, training.patch
            )
            # A flip would move BD's off-centre grid.
            samples.append(flip_and_transpose(sample, data.degradation != "bd", rng))
        batch = collate_samples(samples, clips, is_whole_shot and first + training.frames > last)
        return SequenceChunk(batch, sequence, order[position], position == 0, is_backward)
