"""The first stage: open the input and make it progressive. Only a script can run a network."""

from dataclasses import dataclass, replace
from fractions import Fraction

import vapoursynth as vs

from vs_vsr import deinterlace
from vs_vsr.clip_tools.borders import crop_borders
from vs_vsr.clip_tools.geometry import check_clip
from vs_vsr.decoders import Input, open_input
from vs_vsr.decoders.input import DisplayMatrix
from vs_vsr.decoders.script import iter_frame_durations
from vs_vsr.deinterlace import FieldMode, FieldPlan, SourceHints
from vs_vsr.media.timeline import Timeline
from vs_vsr.utils.progress import ProgressFactory, null_progress

from .job import Job

NTSC_RATE = Fraction(30000, 1001)


@dataclass(frozen=True)
class SourceAnalysis:
    input: Input
    field_plan: FieldPlan
    clip: vs.VideoNode  # progressive, in one size and format, with the container's crop
    timeline: Timeline
    progress: ProgressFactory  # for a later pass over `clip`
    track_source: Input | None = None  # supplies the other tracks instead of `input`

    @property
    def display_matrix(self) -> DisplayMatrix | None:
        return self.input.display_matrix


def _select_field_mode(job: Job, source: Input) -> FieldMode:
    if source.is_upscaled:
        return FieldMode.PROGRESSIVE
    # Each field picture has its own timestamp, and a player shows every one.
    if job.fields == FieldMode.AUTO and source.field_picture_order:
        return FieldMode(source.field_picture_order)
    return job.fields


def analyze_source(
    job: Job, progress: ProgressFactory = null_progress, field_plan: FieldPlan | None = None
) -> SourceAnalysis:
    """`field_plan` is the result of an earlier analysis of the same job."""
    source = open_input(
        job.input,
        job.fps,
        progress,
        job.error_tolerant,
        keep_icc_profile=not (job.container or job.writes_stdout),
    )
    if not source.is_upscaled:
        check_clip(source.clip)
    # Reading a script's durations computes all its frames, so that is deferred where possible.
    needs_durations = (
        job.fps
        or job.container == "mxf"
        or job.writes_stdout
        or job.tracks_from
        or (job.start and source.audio_nodes)
    )
    if needs_durations and not (source.is_timed or source.is_upscaled):
        measured = Timeline.from_durations(
            list(iter_frame_durations(source.clip)), source.timeline.rate
        )
        source = replace(
            source,
            timeline=source.timeline if measured.is_constant_frame_rate else measured,
            is_timed=True,
        )
    if field_plan is None:
        # Between runs of soft pulldown, a disc has interlaced video or hard telecine.
        is_mixed = source.has_pulldown and not source.timeline.is_constant_frame_rate
        field_plan = deinterlace.plan_fields(
            source.clip,
            SourceHints(NTSC_RATE if is_mixed else source.timeline.rate, source.codec),
            _select_field_mode(job, source),
            job.same_rate,
            lambda total: progress(total, 0),
            source.cache_directory,
        )
    timeline = source.timeline.remap_frames(field_plan.get_frame_boundaries(), field_plan.ratio)
    # An odd crop before deinterlacing would swap the fields.
    clip = crop_borders(deinterlace.apply_field_plan(source.clip, field_plan), source.crop)
    return SourceAnalysis(source, field_plan, clip, timeline, progress)
