"""Decide everything that a render will write, and reject what the output cannot hold."""

from dataclasses import dataclass, replace
from itertools import groupby

from vs_vsr.clip_tools.geometry import get_pixel_aspect
from vs_vsr.decoders import Input
from vs_vsr.encoders.presets import PresetName
from vs_vsr.encoders.spec import OutputSpec
from vs_vsr.encoders.tracks import StreamMapping, get_lead_in, map_streams
from vs_vsr.encoders.video_tags import get_hdr_parameters
from vs_vsr.filters.settings import LENGTH
from vs_vsr.utils.errors import VsrError

from .execution import Execution
from .graph import OutputVideo, build_output_video, requires_pixel_rotation
from .job import Job
from .output_paths import list_output_files
from .positions import select_frame_range
from .source import PreparedSource, prepare_source
from .source_analysis import SourceAnalysis


@dataclass(frozen=True)
class RenderPlan:
    job: Job
    analysis: SourceAnalysis
    source: PreparedSource
    video: OutputVideo
    output: OutputSpec
    messages: list[str]

    def split_frame_range(self) -> list[range]:
        """Segments lie on the filter's block grid, so that none repeats another's work."""
        block_length = self.job.filter.settings.length or LENGTH
        segment_length = block_length * max(1, LENGTH // block_length)
        origin, frame_map = self.source.get_window().start, self.source.frame_map
        groups = groupby(
            self.output.frame_range, lambda index: (frame_map[index] - origin) // segment_length
        )
        return [range(run[0], run[-1] + 1) for run in (list(group) for _, group in groups)]


def _check_limits(output: OutputSpec) -> None:
    encoder, frame = output.encoder, output.encoder.template_frame
    min_width, min_height = encoder.preset.min_size
    if frame.width < min_width or frame.height < min_height:
        raise VsrError(
            f"{encoder.preset_name} needs at least {min_width}×{min_height} pixels, not "
            f"{frame.width}×{frame.height}; choose a larger size or another preset"
        )
    if encoder.preset_name == PresetName.Y4M and not output.timeline.is_constant_frame_rate:
        raise VsrError("y4m cannot hold a variable frame rate; give --fps")
    if output.container == "mxf" and not output.timeline.is_constant_frame_rate:
        raise VsrError("MXF cannot hold a variable frame rate; give --fps, or write a .mov")
    if output.container == "mxf" and abs(get_pixel_aspect(frame) - 1) > 0.005:
        raise VsrError(
            f"MXF would lose the pixel aspect; write a .mov, or give --size x{frame.height} "
            "for square pixels"
        )


def _map_tracks(
    job: Job, source: Input, is_mezzanine: bool
) -> tuple[list[StreamMapping], list[str]]:
    if job.is_comparison and not job.container:
        return [], []
    if source.audio_nodes and not job.container:
        return [], ["the script's audio is left out; a .mkv would keep it"]
    if not source.is_video:
        return [], []
    with source.open_container() as container:
        mappings, warnings = map_streams(container, source, job.container, is_mezzanine)
        if job.is_comparison:
            return [mapping for mapping in mappings if mapping.type == "audio"], []
        if container.chapters() and job.container in (None, "mxf"):
            warnings.append("the chapters are left out; a .mov would keep them")
    return mappings, warnings


def _list_video_losses(output: OutputSpec) -> list[str]:
    preset, warnings = output.encoder.preset, []
    if preset.is_sequence and not output.timeline.is_constant_frame_rate:
        warnings.append(
            "the variable frame timing is left out; --fps would repeat frames to keep it"
        )
    has_hdr_metadata = get_hdr_parameters(output.encoder.template_frame, "libx265")
    if has_hdr_metadata and preset.is_sequence:
        warnings.append(
            "the HDR mastering display and light levels are left out; a .mp4 would keep them"
        )
    if output.source.ambient_environment and output.container not in ("mp4", "mov"):
        warnings.append("the HDR ambient viewing environment is left out; a .mp4 would keep it")
    return warnings


def _describe_crop(source: PreparedSource) -> list[str]:
    if not source.borders:
        return []
    if not any(source.borders):
        return ["There are no borders to crop."]
    borders, size = ",".join(map(str, source.borders)), f"{source.clip.width}×{source.clip.height}"
    return [f"Cropping {borders} (left, top, right, bottom) to {size}."]


def _summarize(analysis: SourceAnalysis, output: OutputSpec) -> list[str]:
    rate, frame = f"{float(output.timeline.rate):.5g} fps", output.encoder.template_frame
    rate = rate if output.timeline.is_constant_frame_rate else f"a variable rate, mostly {rate}"
    messages = [f"The input is {analysis.field_plan.describe()}. The output has {rate}."]
    if analysis.input.is_upscaled:
        messages.append("The script already upscales, so it is only encoded.")
    target = output.files[0] if output.files else "standard output"
    return [
        *messages,
        f"Writing {len(output.frame_range)} frames of {frame.width}×{frame.height} "
        f"{frame.format.name} as {output.encoder.preset_name} to {target}"
        + (" and on" if output.files[1:] else ""),
    ]


def plan_output(
    job: Job,
    analysis: SourceAnalysis,
    source: PreparedSource,
    frame_range: range,
    is_upscaled: bool,
) -> RenderPlan:
    """Plan to write `frame_range` of `source`, with the other tracks of the analysed input."""
    video, timeline = build_output_video(job, source, is_upscaled), source.timeline[frame_range]
    track_source = analysis.track_source or analysis.input
    mappings, warnings = _map_tracks(job, track_source, video.encoder.preset.is_mezzanine)
    is_start_trimmed = frame_range.start or job.start
    lead_in = 0 if is_start_trimmed else get_lead_in(mappings, float(timeline.origin))
    if lead_in and job.container == "mxf":
        warnings.append(
            f"{lead_in:.2f} s of audio before the video is left out; a .mov would keep it"
        )
        lead_in = 0
    output = OutputSpec(
        job.output,
        list_output_files(job, analysis, frame_range),
        frame_range,
        timeline,
        video.encoder,
        source.display_matrix,
        track_source,
        mappings,
        lead_in,
        is_end_trimmed=frame_range.stop < len(source.timeline),
        copy_metadata=not job.is_comparison,
        default_tags=job.default_tags,
    )
    _check_limits(output)
    messages = [
        *analysis.input.warnings,
        *_describe_crop(source),
        *video.messages,
        *warnings,
        *_list_video_losses(output),
        *_summarize(analysis, output),
    ]
    return RenderPlan(job, analysis, source, video, output, messages)


def plan_render(job: Job, analysis: SourceAnalysis, execution: Execution) -> RenderPlan:
    """The plan's clip runs in this process, but its job keeps the settings for any workers."""
    source = prepare_source(job, analysis, requires_pixel_rotation(job))
    frame_range = select_frame_range(job, source.timeline, analysis.track_source or analysis.input)
    if (count := job.context_frames) is not None:
        first, last = source.frame_map[frame_range[0]], source.frame_map[frame_range[-1]]
        window = range(len(source.clip))[max(0, first - count) : last + 1 + count]
        source = replace(source, window=window)
    local_job = replace(job, filter=execution.localize_filter(job.filter))
    plan = plan_output(local_job, analysis, source, frame_range, analysis.input.is_upscaled)
    return replace(plan, job=job)
