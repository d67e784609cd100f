"""Convert the cadence state of each frame to its FieldAction."""

from fractions import Fraction
from itertools import groupby

import numpy as np
import vapoursynth as vs

from .cadence import CadenceState
from .field_plan import FieldAction, FieldPlan, FieldRun, ScanType
from .metrics import BOTTOM, OWN, TOP, FieldMetrics

FRAME_RATIOS = {
    ScanType.VIDEO: Fraction(2),
    ScanType.FILM: Fraction(4, 5),
    ScanType.PAL_FILM: Fraction(5, 6),
}
MIN_RUN_LENGTH = 30  # in frames; a shorter fade or title keeps the rate of the run around it
MAX_LAG, MAX_COMBED_BLOCKS = 0.4, 3  # for a weave that is one image
WEAVE_ACTIONS = {
    OWN: FieldAction.KEEP,
    TOP: FieldAction.MATCH_TOP,
    BOTTOM: FieldAction.MATCH_BOTTOM,
}


def _choose_action(
    n: int, state: CadenceState, lag: list[float], combed_blocks: list[float], is_flagged: bool
) -> FieldAction:
    """Follow `state`, unless frame `n` is an exception to it, as at an edit made in video."""
    is_combed = [count > MAX_COMBED_BLOCKS for count in combed_blocks]
    if state.scan_type == ScanType.PROGRESSIVE:
        if is_flagged or not is_combed[OWN]:
            return FieldAction.KEEP
        if abs(lag[OWN]) > MAX_LAG / 2:
            state = state._replace(top_first=lag[OWN] > 0)
    deinterlace = FieldAction.DEINTERLACE_TOP if state.top_first else FieldAction.DEINTERLACE_BOTTOM
    if state.scan_type == ScanType.VIDEO:
        return deinterlace
    weave, other = (
        (OWN, state.cross_weave) if state.continues_image(1) else (state.cross_weave, OWN)
    )
    if n == 0:
        return FieldAction.KEEP if weave == OWN and not is_combed[OWN] else deinterlace
    if (
        (is_combed[weave] or abs(lag[weave]) > MAX_LAG)
        and abs(lag[other]) < abs(lag[weave]) / 2
        and combed_blocks[other] <= combed_blocks[weave] / 4
    ):
        weave = other
    return deinterlace if is_combed[weave] else WEAVE_ACTIONS[weave]


def _split_runs(states: list[CadenceState], metrics: FieldMetrics) -> list[tuple[ScanType, range]]:
    def has_soft_pulldown(frames: range) -> bool:
        """Such frames are at the film rate already, however few they are."""
        return bool(metrics["repeat_field"][frames.start : frames.stop].any())

    runs: list[tuple[ScanType, range]] = []
    start = 0
    for scan_type, group in groupby(state.scan_type for state in states):
        frames = range(start, start := start + len(list(group)))
        if runs and not has_soft_pulldown(frames) and not has_soft_pulldown(runs[-1][1]):
            last_type, last_frames = runs[-1]
            if last_type == scan_type or min(len(last_frames), len(frames)) < MIN_RUN_LENGTH:
                scan_type = last_type if len(frames) < MIN_RUN_LENGTH else scan_type
                frames = range(runs.pop()[1].start, frames.stop)
        runs.append((scan_type, frames))
    return runs


def build_field_plan(
    states: list[CadenceState], metrics: FieldMetrics, trust_flags: bool, same_rate: bool
) -> FieldPlan:
    is_flagged = trust_flags & (metrics["field_based"] == vs.FIELD_PROGRESSIVE)
    columns = metrics["lag"], metrics["combed_blocks"], is_flagged | metrics["repeat_field"]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    actions = [_choose_action(n, states[n], *row) for n, row in enumerate(rows)]
    runs = _split_runs(states, metrics)
    ratios = {scan_type: FRAME_RATIOS.get(scan_type, Fraction(1)) for scan_type, _ in runs}
    video_frame_count = sum(
        len(frames) for scan_type, frames in runs if scan_type == ScanType.VIDEO
    )
    if same_rate:
        ratios[ScanType.VIDEO] = Fraction(1)
    elif 2 * video_frame_count > len(states):
        # Doubling the other frames too keeps the frame rate constant.
        ratios = {key: Fraction(2) if ratio == 1 else ratio for key, ratio in ratios.items()}

    is_repeat = [state.has_repeated_field for state in states]
    changes = np.where([state.top_first for state in states], *metrics["field_change"].T).tolist()
    field_runs = []
    for scan_type, frames in runs:
        if (ratio := ratios[scan_type]) < 1:
            for first in frames[:: ratio.denominator]:
                cycle = range(first, min(first + ratio.denominator, frames.stop))
                duplicate = min(cycle, key=lambda n: (not is_repeat[n], changes[n]))
                if len(cycle) == ratio.denominator or (is_repeat[duplicate] and len(frames) > 1):
                    actions[duplicate] = FieldAction.DROP
        run_actions = "".join(actions[frames.start : frames.stop])
        field_runs.append(FieldRun(scan_type=scan_type, ratio=ratio, actions=run_actions))
    return FieldPlan(runs=tuple(field_runs))
