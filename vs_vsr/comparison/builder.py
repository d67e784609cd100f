"""Build the clip that shows Lanczos beside the network with several settings, and write it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import vapoursynth as vs

from vs_vsr.architectures import SCALE
from vs_vsr.clip_tools.colour import Colour, to_rgb
from vs_vsr.clip_tools.shaping import Size
from vs_vsr.filters.graph import PreparedFilter, prepare_filter
from vs_vsr.filters.settings import Settings
from vs_vsr.render.input_snapshot import analyze_input
from vs_vsr.render.job import FilterSpec, Job
from vs_vsr.render.pipeline import Renderer
from vs_vsr.render.source import PreparedSource, pad_to_length, prepare_source

from .grid import add_label, stack_panels
from .region import Rectangle, RegionRequest, select_region

CONTEXT_MARGIN = 48  # source pixels around the region that the network also receives


@dataclass(frozen=True)
class Candidate:
    title: str  # the model's name
    filter: FilterSpec
    prepared: PreparedFilter  # This reference keeps the model loaded.

    @classmethod
    def load(cls, title: str, filter: FilterSpec) -> "Candidate":
        return cls(title, filter, prepare_filter(filter.name, **filter.get_arguments()))

    def format_label(self, props: Mapping[str, Any]) -> str:
        """With the values that the filter chose for the frame that has `props`."""
        settings, parts = self.filter.settings, [self.title]
        if settings.strength is not None:
            parts.append(f"strength {settings.strength:g}")
        for name, prop in (("sharpen", "VsrSharpen"), ("denoise", "VsrDenoise")):
            if name in settings.model_fields_set:
                parts.append(f"{name} {getattr(settings, name):g}")
            elif prop in props:
                parts.append(f"{name} auto ({props[prop]:.2f})")
        return ", ".join(parts)


def _upscale_region(
    clip: vs.VideoNode, candidate: Candidate, region: Rectangle, frames: range, size: Size
) -> vs.VideoNode:
    """The network runs only on the neighbourhood of `region` and `frames`."""
    settings, model = candidate.prepared.settings, candidate.prepared.model
    context_frame_count = max(settings.warmup, 2)
    first = max(frames.start - context_frame_count, 0)
    clip = clip[first : frames.stop + context_frame_count]
    # An automatic `sharpen` must be estimated from the full frame, as in a render.
    if settings.sharpen is not None or not model.has_controls:
        sides = region.width + 2 * CONTEXT_MARGIN, region.height + 2 * CONTEXT_MARGIN
        corner = region.left - CONTEXT_MARGIN, region.top - CONTEXT_MARGIN
        context = Rectangle(*sides, *corner).clamp_to(clip)
        clip = clip.std.CropAbs(*context)
        region = region._replace(left=region.left - context.left, top=region.top - context.top)
    upscaled = candidate.filter.apply(clip, size, **region.to_source_arguments())
    return upscaled[frames.start - first : frames.stop - first]


def _get_scale(settings: Settings, source: PreparedSource) -> float:
    """The factor by which a render with `settings` would enlarge the frame's height."""
    display_width = source.clip.width * source.pixel_aspect
    sides = (settings.width, display_width), (settings.height, source.clip.height)
    scales = [float(requested / side) for requested, side in sides if requested]
    return min(scales, default=settings.scale or SCALE)


def write_comparison(
    renderer: Renderer, job: Job, rows: list[list[Candidate]], request: RegionRequest
) -> None:
    analysis, snapshot = analyze_input(job, renderer.analysis_progress)
    source = prepare_source(job, analysis, rotate=True)
    clip = to_rgb(source.clip, Colour.from_frame(source.clip.get_frame(0)))
    region, frames = select_region(clip, source.timeline, analysis.input, job, request)
    if not request.is_full_frame:
        x, y = region.left + region.width // 2, region.top + region.height // 2
        renderer.log(
            f"Showing frame {frames.start} around {x},{y}. --start and --at choose others."
        )
    scale = _get_scale(rows[0][0].filter.settings, source)
    width, height = (
        2 * max(1, round(side * scale / 2))
        for side in (region.width * source.pixel_aspect, region.height)
    )
    # Nearest-neighbour zoom enlarges the pixels of a small `scale` without altering them.
    zoom = 1 if request.is_full_frame else max(1, round(SCALE / scale))

    def make_panel(upscaled: vs.VideoNode, format_label: Callable[..., str]) -> vs.VideoNode:
        return add_label(upscaled.resize.Point(zoom * width, zoom * height), format_label)

    def make_candidate_panel(candidate: Candidate) -> vs.VideoNode:
        upscaled = _upscale_region(clip, candidate, region, frames, (width, height))
        return make_panel(upscaled, candidate.format_label)

    trimmed = clip[frames.start : frames.stop]
    lanczos = trimmed.resize.Lanczos(width, height, **region.to_source_arguments())
    panels = [[make_candidate_panel(candidate) for candidate in row] for row in rows]
    grid = stack_panels(make_panel(lanczos, lambda _: "Lanczos"), panels).std.RemoveFrameProps()
    grid = pad_to_length(grid, frames, len(clip))
    grid = grid.std.CopyFrameProps(source.clip, ["_Primaries", "_Transfer"])
    output = replace(source, clip=grid, alpha=None, pixel_aspect=Fraction(1))
    job = replace(job, bits=source.clip.format.bits_per_sample)  # not that of the float grid
    renderer.write_clip(job, analysis, snapshot, output, frames)
