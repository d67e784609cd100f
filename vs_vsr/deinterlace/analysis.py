"""Choose how much of a clip to measure, cache its metrics, and build its FieldPlan."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from pathlib import Path

import numpy as np
import vapoursynth as vs

from vs_vsr.utils.files import atomic_write
from vs_vsr.utils.progress import ProgressCallback

from .actions import build_field_plan
from .cadence import decode_cadence, remove_aliasing_bias
from .field_plan import FieldAction, FieldPlan, FieldRun, ScanType
from .metrics import METRICS_DTYPE, FieldMetrics, iter_field_metrics

# Takes the number of frames that will be measured.
AnalysisProgress = Callable[[int], AbstractContextManager[ProgressCallback]]

SAMPLE_COUNT, SAMPLE_LENGTH = 8, 16
SCRIPT_SAMPLE_COUNT = 16
MIN_FRAME_SIZE = 16
CACHE_FILE_NAME = "fields-5.npy"  # Increment the number when the metrics change.
# Unflagged video in these codecs is mostly progressive. Tape captures use others, with no flag.
FLAGGING_CODECS = {"av1", "dnxhd", "gif", "h264", "hevc", "mpeg2video", "prores", "theora", "vc1"}
FLAGGING_CODECS |= {"apng", "flv1", "mpeg1video", "mpeg4", "vp6f", "vp8", "vp9", "webp", "wmv3"}


class FieldMode(StrEnum):
    AUTO = "auto"
    PROGRESSIVE = "progressive"
    TFF = "tff"
    BFF = "bff"
    TELECINE = "telecine"
    SHIFTED = "shifted"


ALLOWED_SCAN_TYPES = {
    FieldMode.AUTO: set(ScanType),
    FieldMode.TELECINE: {ScanType.FILM},
    FieldMode.SHIFTED: {ScanType.SHIFTED},
}
DEINTERLACE_ACTIONS = {
    FieldMode.TFF: FieldAction.DEINTERLACE_TOP,
    FieldMode.BFF: FieldAction.DEINTERLACE_BOTTOM,
}


@dataclass(frozen=True)
class SourceHints:
    """Stream metadata that the frames and their props do not carry."""

    rate: Fraction
    codec: str | None = None  # FFmpeg's name; None for a script or images


def _can_skip_analysis(clip: vs.VideoNode, hints: SourceHints) -> bool:
    """Whether `hints` and a sample of the frames show that all of `clip` is progressive."""
    if min(clip.height, clip.width) < MIN_FRAME_SIZE:
        return True
    if hints.codec is None:  # The author of a script sets _FieldBased.
        indices = range(0, len(clip), -(-len(clip) // SCRIPT_SAMPLE_COUNT))
        return not any(clip.get_frame(n).props.get("_FieldBased") for n in indices)
    # Broadcasts and discs change their scan type between parts, regardless of their flags.
    may_be_broadcast = hints.codec == "mpeg2video" or (
        24.5 < hints.rate < 30.5 and (clip.height <= 576 or hints.codec not in FLAGGING_CODECS)
    )
    if may_be_broadcast or len(clip) < 2 * SAMPLE_COUNT * SAMPLE_LENGTH:
        return False
    for index in range(SAMPLE_COUNT):
        start = (2 * index + 1) * len(clip) // (2 * SAMPLE_COUNT) - SAMPLE_LENGTH // 2
        metrics = remove_aliasing_bias(_load_metrics(clip[start : start + SAMPLE_LENGTH]))
        states = decode_cadence(metrics, set(ScanType), hints.rate, trust_flags=False)
        if metrics["field_based"].any() or any(s.scan_type != ScanType.PROGRESSIVE for s in states):
            return False
    return True


def _load_metrics(
    clip: vs.VideoNode,
    progress: AnalysisProgress | None = None,
    cache_directory: Path | None = None,
) -> FieldMetrics:
    """Read the metrics of `clip` from `cache_directory`, or compute and store them."""
    cache_path = cache_directory and cache_directory / CACHE_FILE_NAME
    if cache_path:
        with suppress(OSError, ValueError, EOFError):
            cached = np.load(cache_path)
            if cached.shape == (len(clip),) and cached.dtype == METRICS_DTYPE:
                return cached
    metrics = np.zeros(len(clip), METRICS_DTYPE)
    with progress(len(clip)) if progress else nullcontext(lambda _: None) as advance:
        for n, frame_metrics in enumerate(iter_field_metrics(clip)):
            metrics[n] = frame_metrics
            advance(1)
    if cache_path:
        with suppress(OSError), atomic_write(cache_path) as path, path.open("wb") as file:
            np.save(file, metrics)
    return metrics


def _create_uniform_plan(scan_type: ScanType, actions: str, ratio: int = 1) -> FieldPlan:
    return FieldPlan(runs=(FieldRun(scan_type=scan_type, ratio=Fraction(ratio), actions=actions),))


def plan_fields(
    clip: vs.VideoNode,
    hints: SourceHints,
    mode: FieldMode = FieldMode.AUTO,
    same_rate: bool = False,
    progress: AnalysisProgress | None = None,
    cache_directory: Path | None = None,
) -> FieldPlan:
    """`same_rate` deinterlaces to one frame per two fields. `cache_directory` is for one clip."""
    if action := DEINTERLACE_ACTIONS.get(mode):
        return _create_uniform_plan(ScanType.VIDEO, action * len(clip), 1 if same_rate else 2)
    if mode == FieldMode.PROGRESSIVE or (
        mode == FieldMode.AUTO and _can_skip_analysis(clip, hints)
    ):
        return _create_uniform_plan(ScanType.PROGRESSIVE, FieldAction.KEEP * len(clip))
    metrics = remove_aliasing_bias(_load_metrics(clip, progress, cache_directory))
    trust_flags = hints.codec in FLAGGING_CODECS
    states = decode_cadence(metrics, ALLOWED_SCAN_TYPES[mode], hints.rate, trust_flags)
    return build_field_plan(states, metrics, trust_flags, same_rate)
