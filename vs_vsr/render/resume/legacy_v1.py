"""Resume an unfinished render of format 1. No other module depends on that format's behaviour."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import numpy as np
import vapoursynth as vs

from vs_vsr.decoders import Input
from vs_vsr.decoders.packets import to_fraction
from vs_vsr.deinterlace import FieldPlan
from vs_vsr.deinterlace.field_plan import FieldAction, ScanType
from vs_vsr.encoders.presets import PresetName
from vs_vsr.encoders.segments import Segment, SegmentIndex
from vs_vsr.render.job import Fit, Job
from vs_vsr.render.plan import RenderPlan

from .manifest import Identity, Manifest, compute_input_digest
from .workspace import Workspace

VERSION = 1
DEFAULT_ARGUMENTS = {"sharpen": 0, "denoise": 0, "sc_threshold": 0.3}
DEFAULT_OVSR_ARGUMENTS = {"length": 128, "warmup": 12}
# Format 1 had no such options, and behaved as with these values.
IMPLIED_IDENTITY = {
    "sharpen": "0.0",
    "denoise": "0.0",
    "crop": "None",
    "encoder_options": "{}",
    "fit": "anamorphic",
}
# Its timing and field handling may have been wrong, so segments are validated one by one instead.
IGNORED_KEYS = ("fields", "start or end", "compare")


def is_legacy(manifest: Manifest | None) -> bool:
    """Whether the render started in format 1, whose headers may state a wrong rate or aspect."""
    return manifest is not None and VERSION in (manifest.version, manifest.began_in)


def restore_defaults(job: Job, manifest: Manifest) -> Job:
    """`job` with the defaults of the release that wrote format 1."""
    defaults = DEFAULT_ARGUMENTS | (DEFAULT_OVSR_ARGUMENTS if job.filter.name == "OVSR" else {})
    was_prores = manifest.identity.get("preset") == PresetName.PRORES
    return replace(
        job,
        filter=job.filter.override(**defaults | job.filter.get_arguments()),
        keep_colour=True,
        keep_frame_numbers=False,
        fit=job.fit or Fit.ANAMORPHIC,
        preset=job.preset or (PresetName.PRORES if was_prores else None),
    )


def _open_as_format_1(source: Input) -> vs.VideoNode:
    """Format 1 took a video's frames from BestSource, with no conversion."""
    if source.is_video:
        core: Any = vs.core
        with suppress(vs.Error, UnicodeError):
            return core.bs.VideoSource(
                os.fsencode(source.files[0]),
                source.video_indexes[0],
                cachepath=str(source.cache_directory),
                apply_rotation=False,
            )
    return source.clip


def upgrade_identity(stored: Identity, current: Identity, plan: RenderPlan) -> Identity:
    """`stored`, in a form that can be compared with `current`."""
    identity = {key: value for key, value in stored.items() if key not in IGNORED_KEYS}
    source = plan.analysis.input
    if identity.get("input") == compute_input_digest(source.files, _open_as_format_1(source)):
        identity["input"] = current.get("input", "")
    return identity | IMPLIED_IDENTITY


def _count_reusable_frames(field_plan: FieldPlan, stored_mode: str) -> int:
    """The leading output frames that one field mode for the whole file also gets right."""
    first = field_plan.runs[0]
    if (stored_mode, first.scan_type) in (
        ("telecine", ScanType.FILM),
        ("shifted", ScanType.SHIFTED),
    ):
        return len(first)
    ratio, action = {
        "progressive": (1, FieldAction.KEEP),
        "tff": (2, FieldAction.DEINTERLACE_TOP),
        "bff": (2, FieldAction.DEINTERLACE_BOTTOM),
    }.get(stored_mode, (0, ""))
    return ratio * (len(first.actions) - len(first.actions.lstrip(action))) * (first.ratio == ratio)


def _had_same_source(segment: Segment, plan: RenderPlan, old_clip: vs.VideoNode) -> bool:
    """Whether format 1 gave the network the source frames that it would get today."""
    source = plan.analysis.input
    if not source.is_video:  # Images that differ from each other cause a warning.
        return not (source.is_upscaled or source.warnings)
    if old_clip is source.clip or len(old_clip) != len(source.clip):
        return False
    positions = plan.analysis.field_plan.get_frame_boundaries()
    frames = slice(int(positions[segment.frames[0]]), int(positions[segment.frames[-1]]) + 1)
    return all(
        len(old) == len(new) and all(map(np.array_equal, old, new))
        for old, new in zip(old_clip[frames].frames(), source.clip[frames].frames(), strict=True)
    )


def _validate_segment(segment: Segment, header_path: Path) -> float | None:
    """The segment's frame rate, or None unless all its frames decode like those of the header."""
    with (
        suppress(av.FFmpegError, OSError, IndexError),
        av.open(segment.path) as container,
        av.open(header_path) as header,
    ):
        blank, stream = next(header.decode(video=0)), container.streams.video[0]
        stream.codec_context.options = {"err_detect": "crccheck+explode"}
        actual = [
            (f.width, f.height, f.format.name, f.is_corrupt) for f in container.decode(stream)
        ]
        if actual == [(blank.width, blank.height, blank.format.name, False)] * len(segment.frames):
            return float(to_fraction(stream.guessed_rate))
    return None


def adopt_segments(
    workspace: Workspace, stored: Manifest, plan: RenderPlan, header_path: Path
) -> list[str]:
    """Write an index for each segment that is still correct. Returns messages about the rest."""
    messages, stored_mode = [], stored.identity.get("fields", "")
    reusable_count = _count_reusable_frames(plan.analysis.field_plan, stored_mode)
    if reusable_count < plan.output.frame_range.stop:
        messages.append(f"The unfinished render took the fields for {stored_mode}.")
    segments = workspace.list_segments(plan.split_frame_range())
    segments = [s for s in segments if s.path.exists() and s.frames.stop <= reusable_count]
    old_clip = _open_as_format_1(plan.analysis.input)
    candidates = [segment for segment in segments if _had_same_source(segment, plan, old_clip)]
    if candidates != segments:
        messages.append("The unfinished render cropped, misread or re-upscaled some of the input.")

    rates = []
    for segment in candidates:
        if (rate := _validate_segment(segment, header_path)) is not None:
            segment.write_index(SegmentIndex.from_file(segment.path, []))
            rates.append(rate)
    is_constant_frame_rate = plan.source.timeline.is_constant_frame_rate
    if rates and is_constant_frame_rate and abs(rates[0] / plan.output.encoder.rate - 1) > 5e-4:
        messages.append(
            f"The unfinished render was timed at {rates[0]:.5g} fps, which was wrong. "
            "Its frames are kept, and get correct timestamps."
        )
    if len(rates) < (segment_count := workspace.count_segment_files()):
        messages.append(
            f"{segment_count - len(rates)} of its {segment_count} segments are wrong, "
            "and will be replaced."
        )
    return messages
