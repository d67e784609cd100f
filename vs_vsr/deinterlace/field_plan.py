"""The action for each source frame, as plain data, and the filter graph that applies it."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from fractions import Fraction
from typing import Any

import numpy as np
import vapoursynth as vs
from numpy.typing import NDArray
from pydantic import BaseModel

core: Any = vs.core


class ScanType(StrEnum):
    PROGRESSIVE = "progressive"
    SHIFTED = "progressive with phase-shifted fields"
    VIDEO = "interlaced"
    FILM = "telecined film"
    PAL_FILM = "telecined 25 fps film"


class FieldAction(StrEnum):
    """The operation on a source frame. Manifests store a hash of these values."""

    KEEP = "k"
    DROP = "-"
    MATCH_TOP = "t"  # Its top field is woven with the bottom field of the frame before.
    MATCH_BOTTOM = "b"
    DEINTERLACE_TOP = "T"  # top field first
    DEINTERLACE_BOTTOM = "B"


class FieldRun(BaseModel, frozen=True):
    scan_type: ScanType
    ratio: Fraction  # of output to source frames; at 2, each action gives two frames
    actions: str  # one FieldAction for each source frame

    def __len__(self) -> int:
        return (len(self.actions) - self.actions.count(FieldAction.DROP)) * (1 + (self.ratio == 2))


class FieldPlan(BaseModel, frozen=True):
    runs: tuple[FieldRun, ...]

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    @property
    def ratio(self) -> Fraction | None:
        """The ratio of output to source frames, or None if it varies."""
        ratios = {run.ratio for run in self.runs}
        if len(ratios) == 1 and (len(self.runs) == 1 or min(ratios) >= 1):
            return ratios.pop()
        return None

    def get_frame_boundaries(self) -> NDArray[np.float64]:
        """Where each output frame starts and the last one ends, in source frames."""
        start, parts = 0, []
        for run in self.runs:
            parts.append(start + np.arange(len(run)) * float(1 / run.ratio))
            start += len(run.actions)
        return np.concatenate([*parts, [start]])

    def iter_sources(self) -> Iterator[tuple[int, FieldAction, bool]]:
        """For each output frame: its source index, the action, and if it is the second of two."""
        actions = (
            (action, s.ratio == 2) for s in self.runs for action in map(FieldAction, s.actions)
        )
        for n, (action, is_doubled) in enumerate(actions):
            if action != FieldAction.DROP:
                yield from ((n, action, second) for second in (False, True)[: 1 + is_doubled])

    def describe(self) -> str:
        """Return the text that completes "The input is"."""
        frame_counts = Counter[ScanType]()
        for run in self.runs:
            frame_counts[run.scan_type] += len(run.actions)
        if len(frame_counts) > 1:
            shares = (
                f"{scan_type} ({n / frame_counts.total():.1%})"
                for scan_type, n in frame_counts.most_common()
            )
            return f"a mix of {' and '.join(shares)}: processing each part separately"
        scan_type, actions = self.runs[0].scan_type, self.runs[0].actions
        top = actions.count(FieldAction.DEINTERLACE_TOP)
        bottom = actions.count(FieldAction.DEINTERLACE_BOTTOM)
        if scan_type == ScanType.VIDEO:
            return f"{scan_type}, {'top' if top >= bottom else 'bottom'} field first: deinterlacing"
        if scan_type == ScanType.PROGRESSIVE:
            repaired_count = len(actions) - actions.count(FieldAction.KEEP)
            return (
                f"{scan_type}, but {repaired_count} of its frames comb: repairing them"
                if repaired_count
                else scan_type
            )
        operation = "matching them" if scan_type == ScanType.SHIFTED else "removing the pulldown"
        return f"{scan_type}: {operation}"

    def compute_digest(self) -> str:
        actions = [(str(run.ratio), run.actions) for run in self.runs]
        return hashlib.sha256(repr(actions).encode()).hexdigest()[:16]


def apply_field_plan(clip: vs.VideoNode, field_plan: FieldPlan) -> vs.VideoNode:
    """Return the progressive clip. No action depends on pixels, so all machines agree on it."""
    clip = clip.std.SetFieldBased(vs.FIELD_PROGRESSIVE)
    if all(s.ratio == 1 and set(s.actions) == {FieldAction.KEEP} for s in field_plan.runs):
        return clip
    # Each field needs whole rows of chroma, and Bwdif a few of them.
    unit = 2 << clip.format.subsampling_h
    height = max(-(-clip.height // unit), 4) * unit
    padded = clip.resize.Point(height=height, src_height=height) if height > clip.height else clip

    top, bottom = (padded.std.SetFieldBased(order) for order in (vs.FIELD_TOP, vs.FIELD_BOTTOM))
    # Each has a frame for each field: that field woven with the next, or interpolated.
    woven = [c.std.SeparateFields().std.DoubleWeave() for c in (top, bottom)]
    deinterlaced = [core.bwdif.Bwdif(top, field=3), core.bwdif.Bwdif(bottom, field=2)]
    action_sources = {  # the clip, and the offsets of a frame's first and second outputs
        FieldAction.KEEP: (woven[0], (0, 0)),
        FieldAction.MATCH_TOP: (woven[0], (-1, -1)),
        FieldAction.MATCH_BOTTOM: (woven[1], (-1, -1)),
        FieldAction.DEINTERLACE_TOP: (deinterlaced[0], (0, 1)),
        FieldAction.DEINTERLACE_BOTTOM: (deinterlaced[1], (0, 1)),
    }
    sources = list(field_plan.iter_sources())

    def select_frame(n: int) -> vs.VideoNode:
        frame, action, second = sources[n]
        source_clip, offsets = action_sources[action]
        return source_clip[2 * frame + offsets[second]]

    result = padded.std.BlankClip(length=len(sources)).std.FrameEval(
        select_frame, clip_src=woven + deinterlaced
    )
    result = result.std.SetFieldBased(vs.FIELD_PROGRESSIVE).std.Crop(bottom=height - clip.height)
    if rate := clip.fps * (field_plan.ratio or Fraction(len(result), len(clip))):
        return result.std.AssumeFPS(fpsnum=rate.numerator, fpsden=rate.denominator)
    return result
