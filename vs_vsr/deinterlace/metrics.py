"""Measure, frame by frame, whether two fields were sampled at the same time.

Combing alone is unreliable: slow motion barely combs, and fine text always does. But if one field
is later than the other, their difference correlates with the temporal derivative of the image,
which detail and noise do not. That correlation, averaged over the moving blocks, is the lag.
Combed blocks are counted too, for objects that are too small or too fast to affect the lag.
"""

from collections.abc import Iterator
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np
import vapoursynth as vs
from numpy.typing import NDArray

if TYPE_CHECKING:
    from .block_statistics import BlockStatistics

Floats = NDArray[np.float32]
FieldMetrics = NDArray[np.void]  # of METRICS_DTYPE, one record per frame

# The weaves of a frame: its own fields, and its top or its bottom field with the opposite field of
# the previous frame.
OWN, TOP, BOTTOM = range(3)
METRICS_DTYPE = np.dtype(
    [
        ("lag", "f4", 3),  # of each weave, from -1 to 1: positive if its bottom field is later
        ("motion_weight", "f4", 3),  # from 0 to 1: whether enough moves for the lag to be valid
        ("combed_blocks", "f4", 3),
        ("step_imbalance", "f4"),  # from 0 to 1: how unequal consecutive field differences are
        ("field_asymmetry", "f4"),  # from -1 to 1: positive if only the top field has changed
        ("field_change", "f4", 2),  # mean squared change of the top and the bottom field
        ("field_based", "u1"),  # the _FieldBased prop
        ("repeat_field", "?"),  # the soft pulldown flag, which only progressive frames carry
    ]
)
MIN_MOTION, MAX_MOTION = 3, 400  # in squared 8-bit levels
BATCH_SIZE = 16


def _compute_block_weights(motion: Floats, noise: Floats) -> Floats:
    """Weights that sum to nearly 1 if many blocks move, and to 0 if none does."""
    weights = np.sqrt((motion - (MIN_MOTION + 3 * noise)).clip(0, MAX_MOTION))
    return weights / (weights.sum(-1, keepdims=True) + 10)


def _compute_block_lags(blocks: "BlockStatistics", change_bounds: Floats) -> Floats:
    gap, motion = blocks.gap_energy, blocks.motion_energy
    # The motion term in the first factor suppresses the faint ghosts that compression leaves.
    lags = blocks.covariance / np.sqrt((gap + 0.02 * motion + 0.5) * (motion + 0.5))
    # Where a drawing is replaced, its own detail correlates with the change.
    bound = np.where(lags[:, OWN] > 0, change_bounds[:, 0], change_bounds[:, 1])
    lags[:, OWN] *= (2 * bound / (gap[:, OWN] + 1e-3)).clip(0, 1)
    lags[:, TOP], lags[:, BOTTOM] = lags[:, TOP].clip(-1, 0), lags[:, BOTTOM].clip(0, 1)
    return lags.astype(np.float32, copy=False)


def _find_aliased_blocks(blocks: "BlockStatistics", weights: Floats) -> NDArray[np.bool_]:
    """The blocks whose own lag is due to progressive detail that scrolls by whole field lines.

    Each thin stroke then stays in one field, which biases the lag. Interlaced content at such a
    speed is distinguishable: one field is a copy of the other, displaced by a line or more.
    """
    centre = blocks.scroll_error.shape[1] // 2
    shifted_error = np.delete(blocks.scroll_error, centre, 1).min(1)
    is_scrolling = shifted_error < 0.35 * blocks.scroll_error[:, centre]
    line_errors = np.vecdot(blocks.line_error, (weights * is_scrolling)[:, None])
    adjacent, distant = line_errors[:, 1:3], line_errors[:, ::3]
    is_displaced = adjacent.min(1) < 0.3 * adjacent.max(1)
    is_displaced |= distant.min(1) < 1.3 * adjacent.mean(1)
    return is_scrolling & ~is_displaced[:, None]


def _find_line_doubled_blocks(blocks: "BlockStatistics") -> NDArray[np.bool_]:
    """The blocks whose lines come in equal pairs, as in graphics that are drawn on a 2×2 grid.

    Vertical motion gives them a lag. Interlaced content has equal pairs too, but only while it
    scrolls by one field line per frame, so such blocks are excluded.
    """
    adjacent, centre = blocks.line_error[:, 1:3], blocks.scroll_error.shape[1] // 2
    one_line_error = blocks.scroll_error[:, [centre - 1, centre + 1]].min(1)
    is_doubled = adjacent.min(1) < 0.01 * adjacent.max(1)
    return is_doubled & (one_line_error > 0.25 * adjacent.max(1))


def _count_combed_blocks(
    blocks: "BlockStatistics", lags: Floats, change_bounds: Floats
) -> NDArray[np.int64]:
    """Count the blocks whose lines alternate because of motion, and not as fine stripes do."""
    change = blocks.change.max(1)
    is_moving = np.stack([change_bounds.max(1), change, change], 1) > blocks.gap_energy / 3
    is_combed = (blocks.comb_share > 0.1) & is_moving
    # Stripes that move have no lag, and no horizontal shift of one field cancels them.
    is_displaced = blocks.slide_error < 0.55 * blocks.gap_energy[:, OWN]
    is_combed[:, OWN] &= (abs(lags[:, OWN]) > 0.35) | is_displaced
    return is_combed.sum(-1)


def _summarize_blocks(blocks: "BlockStatistics", previous_gap_energy: Floats) -> FieldMetrics:
    """Reduce a batch of frames. `previous_gap_energy` is that of each previous frame's OWN."""
    own_energy, change = blocks.gap_energy[:, OWN], blocks.change.max(1)
    # A later field differs from the one two before it, and an earlier one from the one two after.
    change_bounds = np.minimum(blocks.change[:, ::-1], blocks.next_change)
    noise = np.median(np.minimum(own_energy, blocks.motion_energy[:, OWN]), -1, keepdims=True)
    motion_weights = _compute_block_weights(blocks.motion_energy, noise[:, None])
    change_weights = _compute_block_weights(change, noise)
    lags = _compute_block_lags(blocks, change_bounds)
    lags[:, OWN] *= ~_find_aliased_blocks(blocks, motion_weights[:, OWN])
    lags[:, OWN] *= ~_find_line_doubled_blocks(blocks)
    imbalances = blocks.gap_energy[:, 1:].min(1) - (own_energy + previous_gap_energy) / 2
    asymmetries = blocks.change[:, 0] - blocks.change[:, 1]

    metrics = np.zeros(len(lags), METRICS_DTYPE)
    metrics["lag"] = np.vecdot(motion_weights, lags)
    metrics["motion_weight"] = motion_weights.sum(-1)
    metrics["combed_blocks"] = _count_combed_blocks(blocks, lags, change_bounds)
    imbalances = (imbalances / (change + 1)).clip(-1, 1)
    metrics["step_imbalance"] = abs(np.vecdot(change_weights, imbalances))
    metrics["field_asymmetry"] = np.vecdot(change_weights, asymmetries / (change + 1))
    metrics["field_change"] = blocks.change.mean(-1)
    metrics["field_based"], metrics["repeat_field"] = blocks.flags.T
    return metrics


def iter_field_metrics(clip: vs.VideoNode) -> Iterator[np.void]:
    """Yield a record of METRICS_DTYPE for each frame of `clip`."""
    # Importing this loads Numba, which argument parsing and cached analyses do not need.
    from .block_statistics import BlockStatistics, iter_block_statistics

    previous = None
    for batch in batched(iter_block_statistics(clip), BATCH_SIZE):
        blocks = BlockStatistics(*map(np.array, zip(*batch, strict=True)))
        energies = [frame.gap_energy[OWN] for frame in (previous or batch[0], *batch[:-1])]
        yield from _summarize_blocks(blocks, np.array(energies))
        previous = batch[-1]
