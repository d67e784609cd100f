"""Find the cadence of each frame: the sequence of states with the lowest total cost, by Viterbi.

A state has a cost for each weave that it assumes is one image but whose fields lag, and a change of
cadence has a cost too. So a cadence continues through stills and held drawings, which fit any.
"""

from fractions import Fraction
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import vapoursynth as vs
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .field_plan import ScanType
from .metrics import BOTTOM, OWN, TOP, FieldMetrics, Floats

# The duration of each image in turn, in fields.
CADENCES = [
    (ScanType.PROGRESSIVE, (2,)),
    (ScanType.VIDEO, (1,)),
    (ScanType.FILM, (3, 2)),
    (ScanType.FILM, (2, 3, 3, 2)),
    (ScanType.PAL_FILM, (2, 2, 3, 2, 3)),
]
# For scale: a frame that clearly combs costs about 0.3.
PHASE_CHANGE_COST, CADENCE_CHANGE_COST, INITIAL_COST = 0.4, 1.2, 0.1
CUT_COST_FACTOR = 0.4  # scales the cost of a change at a scene cut
RARE_CADENCE_COST, UNUSUAL_RATE_COST = 0.5, 2.0
FLAG_CONFLICT_COST = 2.0  # for entering fields where the codec flags a progressive frame
FLAG_CONFLICT_FRAME_COST = 0.03  # and for each such frame that moves
MINORITY_COST = 0.03  # for each frame whose scan type is not the dominant one
MIN_VIDEO_LAG = 0.3  # A lower lag is evidence against interlaced video.
MAX_NOISE_LAG = 0.1  # Noise and aliasing give a progressive frame up to this lag.
LAG_COST, MAX_LAG_EXCESS = 0.8, 0.15  # the cost per unit of lag above that, and where it saturates
MAX_VIDEO_IMBALANCE = 0.15
FIELD_ORDER_FLAG_COST = 0.06  # for each combed frame whose field order contradicts its flag


class CadenceState(NamedTuple):
    scan_type: ScanType
    cadence: tuple[int, ...]
    phase: int  # the offset of the frame's first field in the cadence
    top_first: bool

    def continues_image(self, field_index: int) -> bool:
        """Whether the frame's field at `field_index` has the same image as the field before it."""
        return (self.phase + field_index) % sum(self.cadence) not in (0, *accumulate(self.cadence))

    @property
    def has_repeated_field(self) -> bool:
        """Whether the frame's first field is a copy of the first field of the previous frame."""
        return self.continues_image(0) and self.continues_image(-1)

    @property
    def has_pulldown(self) -> bool:
        return len(self.cadence) > 1

    @property
    def cross_weave(self) -> int:
        """The weave of the frame's first field with the field before it."""
        return TOP if self.top_first else BOTTOM


STATES = [
    CadenceState(
        ScanType.SHIFTED if scan_type == ScanType.PROGRESSIVE and phase else scan_type,
        cadence,
        phase,
        top_first,
    )
    for scan_type, cadence in CADENCES
    for phase in range(sum(cadence))
    for top_first in (True, False)
]


def remove_aliasing_bias(metrics: FieldMetrics) -> FieldMetrics:
    """Remove what alternates at every frame, as in text that scrolls by an odd number of lines."""
    result, own_lag = metrics.copy(), metrics["lag"][:, OWN]
    padded = np.pad(own_lag, 1)
    opposed = np.maximum(-np.sign(own_lag) * padded[:-2], -np.sign(own_lag) * padded[2:])
    result["lag"][:, OWN] *= 1 - (opposed / (abs(own_lag) + 1e-6)).clip(0, 1)
    padded = np.pad(metrics["field_asymmetry"], 2)
    sign = np.sign(padded[2:-2])
    aligned = sign * np.array([padded[:-4], padded[2:-2], padded[4:]])
    result["field_asymmetry"] -= sign * aligned.min(0).clip(0)
    return result


def _compute_state_costs(metrics: FieldMetrics, states: list[CadenceState]) -> Floats:
    """Frames × states."""
    lag, asymmetry = metrics["lag"], metrics["field_asymmetry"]
    combing = np.square((metrics["combed_blocks"] / 6).clip(0, 1))
    weave_costs = np.square(lag) + 0.2 * combing
    weave_costs[:, OWN] += LAG_COST * (abs(lag[:, OWN]) - MAX_NOISE_LAG).clip(0, MAX_LAG_EXCESS)
    min_lags = MIN_VIDEO_LAG * metrics["motion_weight"] * (1 - combing)
    costs = np.zeros((len(metrics), len(states)), np.float32)
    for cost, state in zip(costs.T, states, strict=True):
        sign = 1 if state.top_first else -1
        for field_index, weave, lag_sign in ((0, state.cross_weave, -sign), (1, OWN, sign)):
            if state.continues_image(field_index):
                # Frame-based compression leaves a ghost of each field in the other.
                cost += weave_costs[:, weave] * (0.4 if weave != OWN and state.has_pulldown else 1)
            elif state.scan_type == ScanType.VIDEO:
                cost += np.square((min_lags[:, weave] - lag_sign * lag[:, weave]).clip(0, 0.5))
        if state.has_repeated_field:
            cost -= (-sign * asymmetry - 0.3).clip(0, 0.4)
        if state.scan_type == ScanType.VIDEO:
            cost += np.square((metrics["step_imbalance"] - MAX_VIDEO_IMBALANCE).clip(0, 0.6))
        # The flagged field order is often wrong, so a clear lag overrides it.
        opposite_order = vs.FIELD_BOTTOM if state.top_first else vs.FIELD_TOP
        cost += FIELD_ORDER_FLAG_COST * combing[:, OWN] * (metrics["field_based"] == opposite_order)
        if state.scan_type == ScanType.PROGRESSIVE:
            cost += np.square((2 * abs(asymmetry) - 1.1).clip(0, 0.6))
        else:
            cost += metrics["repeat_field"] * 0.5
    return costs


def _compute_transition_costs(
    states: list[CadenceState], entry_costs: NDArray[np.float64]
) -> Floats:
    """New states × old states."""
    costs = np.empty((len(states), len(states)), np.float32)
    costs[:] = CADENCE_CHANGE_COST + entry_costs[:, None]
    for new_index, new in enumerate(states):
        for old_index, old in enumerate(states):
            if (new.scan_type, new.cadence, new.top_first) == (
                old.scan_type,
                old.cadence,
                old.top_first,
            ):
                is_in_phase = new.phase == (old.phase + 2) % sum(old.cadence)
                costs[new_index, old_index] = 0 if is_in_phase else PHASE_CHANGE_COST
    return costs


def _detect_cuts(metrics: FieldMetrics) -> NDArray[np.bool_]:
    """Whether a field of each frame changes far more than in the neighbouring frames."""
    windows = sliding_window_view(np.pad(metrics["field_change"], [(4, 4), (0, 0)]), 9, axis=0)
    return (metrics["field_change"] > 3 * np.delete(windows, 4, -1).max(-1) + 50).any(1)


def decode_cadence(
    metrics: FieldMetrics, scan_types: set[ScanType], rate: Fraction, trust_flags: bool
) -> list[CadenceState]:
    """Return the state of each frame, among the states of `scan_types`."""
    states = [state for state in STATES if state.scan_type in scan_types]
    is_ntsc = round(rate) == 30 or metrics["repeat_field"].any()
    if round(rate) == 25 and not is_ntsc:
        # A repeated field at this rate is a defect, and decimation would lose images.
        states = [state for state in states if not state.has_pulldown] or states
    has_fields = np.array([state.scan_type != ScanType.PROGRESSIVE for state in states])
    prior_costs = np.array([RARE_CADENCE_COST * (len(state.cadence) > 2) for state in states])
    prior_costs += [UNUSUAL_RATE_COST * (state.has_pulldown and not is_ntsc) for state in states]
    # Both lists are indexed by whether the frame is flagged as progressive.
    entry_costs = [prior_costs, prior_costs + FLAG_CONFLICT_COST * has_fields]
    transition_costs = [_compute_transition_costs(states, costs) for costs in entry_costs]
    is_flagged = (trust_flags & (metrics["field_based"] == vs.FIELD_PROGRESSIVE)).tolist()
    cut_factors = np.where(_detect_cuts(metrics), CUT_COST_FACTOR, 1).tolist()
    state_indices = np.arange(len(states))

    def find_best_path(costs: Floats) -> list[int]:
        totals = INITIAL_COST * has_fields + entry_costs[is_flagged[0]] / 2 + costs[0]
        predecessors = np.zeros(costs.shape, np.uint8)
        for n in range(1, len(costs)):
            candidates = transition_costs[is_flagged[n]] * cut_factors[n] + totals
            predecessors[n] = best = candidates.argmin(1)
            totals = candidates[state_indices, best] + costs[n]
        path = [int(totals.argmin())]
        for row in predecessors[:0:-1]:
            path.append(row[path[-1]])
        return path[::-1]

    costs = _compute_state_costs(metrics, states)
    # Aliasing gives a slow pan a small lag, which must not accumulate to outweigh the flag.
    flagged_motion = metrics["motion_weight"][:, OWN] * is_flagged
    costs[:, has_fields] += FLAG_CONFLICT_FRAME_COST * flagged_motion[:, None]
    path = find_best_path(costs)
    type_indices = np.array([list(ScanType).index(state.scan_type) for state in states])
    if np.ptp(type_indices[path]):
        # Most files have one scan type, so a nearly static shot takes the dominant one.
        confidence = costs.mean(1) - costs[np.arange(len(costs)), path]
        dominant = np.bincount(type_indices[path], confidence.clip(0)).argmax()
        costs[:, type_indices != dominant] += MINORITY_COST
        path = find_best_path(costs)
    return [states[index] for index in path]
