"""Builds a filter's VapourSynth graph from its arguments."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import vapoursynth as vs

from vs_vsr import backends
from vs_vsr.architectures import SCALE
from vs_vsr.backends import ConversionSpec, Region, Runner
from vs_vsr.backends.image_runner import ImageOptions, ImageRunner
from vs_vsr.checkpoints import Mode, Model
from vs_vsr.checkpoints.image_model import ImageModel
from vs_vsr.clip_tools import colour
from vs_vsr.clip_tools.colour import Colour
from vs_vsr.clip_tools.geometry import check_clip
from vs_vsr.temporal import Scheduler, TemporalConfig
from vs_vsr.utils.errors import VsrError

from . import budget, geometry, live_source
from .frames import CONTROL_PROPS, UPSCALED_FRAME_PROP, RunnerFrameProcessor
from .model_selection import choose_image_model, choose_model
from .props import output_props
from .serve import create_server_node
from .settings import Settings

CORNER_SHIFT = (SCALE - 1) / 2


@dataclass(frozen=True)
class PreparedFilter:
    """A filter's resolved arguments, which do not depend on the clip."""

    settings: Settings
    model: Model | ImageModel
    mode: Mode | None
    target: backends.Target

    @property
    def scale(self) -> int:
        return self.model.scale if isinstance(self.model, ImageModel) else SCALE


def prepare_filter(name: str, **arguments: Any) -> PreparedFilter:
    """Check the arguments of filter `name`. While the result lives, its model stays loaded."""
    settings = Settings.from_arguments(arguments)
    if name == "Model":
        return _prepare_image_model(settings)
    model, mode = choose_model(name, settings)
    target = backends.select_target(
        model, settings.backend, settings.device, settings.fp16, settings.compile
    )
    return PreparedFilter(settings, model, mode, target)


def _prepare_image_model(settings: Settings) -> PreparedFilter:
    model = choose_image_model(settings)
    backend = "ort" if model.onnx_graph else "torch"
    if settings.backend not in ("auto", backend):
        raise VsrError(f"model {settings.model!r} runs on backend={backend!r}; leave backend out")
    if settings.fp16 and backend == "torch" and not model.supports_fp16:
        raise VsrError(f"model {settings.model!r} does not work in fp16; leave fp16 out")
    target = backends.select_target(None, backend, settings.device, settings.fp16)
    if target.device == "cpu" or not model.supports_fp16:
        target = replace(target, dtype=torch.float32)
    return PreparedFilter(settings, model, None, target)


def _create_conversion_spec(
    prepared: PreparedFilter,
    clip: vs.VideoNode,
    first_frame: vs.VideoFrame,
    template: vs.VideoNode,
    region: Region,
) -> ConversionSpec:
    settings, size = prepared.settings, (template.width, template.height)
    source_colour = Colour.from_frame(first_frame)
    model, scale = prepared.model, prepared.scale
    off_centre = isinstance(model, Model) and model.description.grid == "corner"
    shift = CORNER_SHIFT * (off_centre if settings.recenter is None else settings.recenter)
    left, top, width, height = (scale * value for value in region)
    return ConversionSpec(
        source_colour.get_layout(clip.format, (clip.width, clip.height)),
        source_colour.for_output(first_frame, template.format, size).get_layout(
            template.format, size
        ),
        Region(left - shift, top - shift, width, height),
        colour.drops_bits(colour.get_resizable_format(clip.format), template.format),
        image_size=(scale * clip.width, scale * clip.height),
    )


def _create_temporal_config(prepared: PreparedFilter, model: Model, frames: int) -> TemporalConfig:
    settings, sizes = prepared.settings, model.description.sizes
    return TemporalConfig(
        prepared.mode or "window",
        frames,
        settings.length,
        settings.warmup,
        settings.sc,
        has_flow=sizes.guide,
        has_controls=sizes.controls,
        estimates_controls=model.has_controls and settings.sharpen is None,
    )


def build_filter(name: str, clip: vs.VideoNode, **arguments: Any) -> vs.VideoNode:
    """Check everything and build the graph of filter `name`. No network runs here."""
    check_clip(clip)
    prepared = prepare_filter(name, **arguments)
    settings, target = prepared.settings, prepared.target
    format = geometry.resolve_output_format(clip, settings)
    region = geometry.resolve_source_region(clip, settings)
    size = geometry.resolve_output_size(region, settings, format, prepared.scale)
    build = partial(_build_graph, name, prepared, clip, format, region, size)
    if live_source.is_live(clip):
        output = live_source.defer_graph(clip, clip.std.BlankClip(*size, format.id), build)
    else:
        output = build(clip.get_frame(0))
    vs.core.log_message(vs.MESSAGE_TYPE_INFORMATION, f"vsr.{name}: running on {target}")
    if target.problem:
        vs.core.log_message(vs.MESSAGE_TYPE_WARNING, f"vsr.{name}: {target.problem}")
    return output


def _build_graph(
    name: str,
    prepared: PreparedFilter,
    clip: vs.VideoNode,
    format: vs.VideoFormat,
    region: Region,
    size: tuple[int, int],
    first_frame: vs.VideoFrame,
) -> vs.VideoNode:
    settings, target = prepared.settings, prepared.target
    colour.check_frame(0, first_frame, {})
    template = clip.std.BlankClip(*size, colour.get_resizable_format(format).id, keep=True)
    conversion_spec = _create_conversion_spec(prepared, clip, first_frame, template, region)
    runner: Runner
    if isinstance(model := prepared.model, ImageModel):
        config, runner = _create_image_runner(model, settings, target, conversion_spec, len(clip))
    else:
        config = _create_temporal_config(prepared, model, len(clip))
        is_backward, tiling = prepared.mode == "global", (settings.tile, settings.tile_pad)
        runner = backends.create_runner(model, is_backward, target, conversion_spec, *tiling)
    source = _cache_frames(clip, first_frame, config)
    # A frame with other tags survives a round trip under frame 0's, but no other conversion.
    required_tags = {} if format == clip.format else Colour.from_frame(first_frame).get_tags()
    props = output_props(source, format, *size, first_frame, region)
    # An earlier filter's controls say nothing about this one.
    template = template.std.CopyFrameProps(props.std.RemoveFrameProps(CONTROL_PROPS))
    output = _serve_frames(
        name, settings, config, runner, required_tags, source, template, model.has_controls
    )
    return colour.convert_bit_depth(output, format)


def build_stabilizer(clip: vs.VideoNode, source: vs.VideoNode, **arguments: Any) -> vs.VideoNode:
    """The graph of `vsr.Stabilize`, where `clip` is another filter's output for `source`."""
    check_clip(source)
    if not (isinstance(clip, vs.VideoNode) and clip.width and clip.format):
        raise VsrError("clip must be a video clip with a constant size and format")
    if len(clip) != len(source):
        raise VsrError(f"clip has {len(clip)} frames and source {len(source)}; trim them alike")
    settings = Settings.from_arguments(arguments)
    target = backends.select_target(None, "torch", settings.device, False)
    if not (settings.stabilize or settings.correct_colour):
        return clip
    first_frames, size = (source.get_frame(0), clip.get_frame(0)), (clip.width, clip.height)
    source_layout, layout = (
        Colour.from_frame(frame).get_layout(frame.format, (frame.width, frame.height))
        for frame in first_frames
    )
    conversion_spec = ConversionSpec(source_layout, layout, Region(0, 0, *size), image_size=size)
    config, runner = _create_image_runner(None, settings, target, conversion_spec, len(clip))
    upscaled = _make_resizable(_cache_frames(clip, first_frames[1], config))
    paired_clip = _cache_frames(source, first_frames[0], config).std.ClipToProp(
        upscaled, UPSCALED_FRAME_PROP
    )
    output = _serve_frames("Stabilize", settings, config, runner, {}, paired_clip, upscaled)
    return colour.convert_bit_depth(output, clip.format)


def _create_image_runner(
    model: ImageModel | None,
    settings: Settings,
    target: backends.Target,
    conversion_spec: ConversionSpec,
    frame_count: int,
) -> tuple[TemporalConfig, Runner]:
    options = ImageOptions(
        settings.stabilize, settings.correct_colour, settings.tile, settings.tile_pad
    )
    config = TemporalConfig(
        "window", frame_count, detects_cuts=settings.sc, has_flow=settings.stabilize > 0
    )
    return config, ImageRunner(model, options, target, conversion_spec)


def _cache_frames(
    clip: vs.VideoNode, first_frame: vs.VideoFrame, config: TemporalConfig
) -> vs.VideoNode:
    """Keep frames in their own format, so that a second pass does not compute them again."""
    cached = clip.std.CopyFrameProps(clip)
    size = budget.compute_source_cache_size(config, sum(plane.nbytes for plane in first_frame))
    cached.std.SetVideoCache(mode=1, fixedsize=True, maxsize=size)
    return cached


def _make_resizable(clip: vs.VideoNode) -> vs.VideoNode:
    return colour.convert_bit_depth(clip, colour.get_resizable_format(clip.format))


def _serve_frames(
    name: str,
    settings: Settings,
    config: TemporalConfig,
    runner: Runner,
    required_tags: dict[str, int],
    source: vs.VideoNode,
    template: vs.VideoNode,
    reports_controls: bool = False,
) -> vs.VideoNode:
    processor = RunnerFrameProcessor(runner, settings, required_tags, config.estimates_controls)
    scheduler = Scheduler(config, processor, budget.compute_capacity(config, runner))
    source = _make_resizable(source)
    return create_server_node(name, scheduler, runner.lock, source, template, reports_controls)
