"""One analysed input, and the images and descriptions that the page asks of it."""

import io
from contextvars import copy_context
from dataclasses import asdict, replace
from threading import Event
from typing import Any

import numpy as np
import vapoursynth as vs
from cachetools import LRUCache
from PIL import Image

from vs_vsr.clip_tools.colour import Colour, to_rgb
from vs_vsr.filters.graph import PreparedFilter, prepare_filter
from vs_vsr.render.controls import PROP_LABELS
from vs_vsr.render.graph import prepare_network_input
from vs_vsr.render.job import FilterSpec, Job
from vs_vsr.render.source import prepare_source
from vs_vsr.render.source_analysis import SourceAnalysis
from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.progress import stage_listener

from .models import apply_variant, get_initial_variant, list_model_options
from .regions import CONTEXTS, upscale_region
from .requests import MAX_LOOP_FRAMES, ImageQuery, RegionQuery, Variant
from .snippets import format_command, format_script_line

GRAPH_CACHE_SIZE = 2  # One for each side of the wipe; a graph holds the states of a block.
MODEL_CACHE_SIZE = 4


def _encode_png(frame: vs.VideoFrame, reduction: int) -> bytes:
    buffer, image = io.BytesIO(), Image.fromarray(np.dstack(list(frame)))
    image.reduce(reduction).save(buffer, "png", compress_level=0)  # Loopback is faster than zlib.
    return buffer.getvalue()


def _convert_to_rgb24(clip: vs.VideoNode, index: int) -> vs.VideoNode:
    """The colour tags are those of frame `index`."""
    return to_rgb(clip, Colour.from_frame(clip.get_frame(index))).resize.Point(format=vs.RGB24)


class PreviewSession:
    """`render_result` is for one thread at a time. The other methods are for any."""

    def __init__(self, job: Job, analysis: SourceAnalysis) -> None:
        if analysis.input.is_upscaled:
            raise VsrError(f"{job.input} already upscales; preview it without the filter")
        self._job, self._analysis = job, analysis
        self._input = prepare_network_input(job, prepare_source(job, analysis, True), False)
        self._source_rgb = _convert_to_rgb24(self._input.clip, 0)
        self._models = list_model_options(job.filter)
        self._graphs = LRUCache[tuple[Variant, RegionQuery], vs.VideoNode](GRAPH_CACHE_SIZE)
        self._loaded_filters = LRUCache[object, PreparedFilter](MODEL_CACHE_SIZE)
        self._cancellation = Event()

    def describe(self) -> dict[str, Any]:
        framing, rate = self._input.framing, float(self._analysis.timeline.rate)
        scan_type = f"The input is {self._analysis.field_plan.describe()}."
        return {
            "name": self._job.input.name,
            "messages": [scan_type, *self._analysis.input.warnings, *self._input.messages],
            "frameCount": len(self._input.clip),
            "rate": rate,
            "loopLength": max(1, min(round(rate), MAX_LOOP_FRAMES)),
            "sourceSize": [self._input.clip.width, self._input.clip.height],
            "outputSize": framing.image_size,
            "pixelAspect": float(framing.pixel_aspect),
            "models": [asdict(option) for option in self._models.values()],
            "variant": get_initial_variant(self._job.filter).model_dump(),
            "passes": [{"name": name, "context": c.frame_count} for name, c in CONTEXTS.items()],
        }

    def format_snippets(self, variant: Variant) -> dict[str, str]:
        filter = self._select_filter(variant)
        return {
            "command": format_command(replace(self._job, filter=filter)),
            "script": format_script_line(filter, self._input.framing.image_size),
        }

    def render_source(self, image: ImageQuery) -> bytes:
        self._check_frames(image.frame, 0, len(self._input.clip))
        return _encode_png(self._source_rgb.get_frame(image.frame), image.reduction)

    def render_result(
        self, variant: Variant, region: RegionQuery, image: ImageQuery, cancellation: Event
    ) -> tuple[bytes, dict[str, Any]]:
        """A PNG and the control values. Setting `cancellation` stops it after one network stage."""
        stop = min(region.first + region.count, len(self._input.clip))
        self._check_frames(image.frame, region.first, stop)
        self._cancellation = cancellation
        self._check_cancellation("start")
        key = variant, region
        if key not in self._graphs:
            context, filter = copy_context(), self._select_filter(variant)
            context.run(stage_listener.set, self._check_cancellation)
            prepared = prepare_filter(filter.name, **filter.get_arguments())
            self._loaded_filters[variant.model, variant.mode, variant.strength] = prepared
            upscaled = context.run(upscale_region, self._input, filter, region)
            self._graphs[key] = _convert_to_rgb24(upscaled, region.first)
        frame = self._graphs[key].get_frame(image.frame)
        controls = {label: frame.props[p] for p, label in PROP_LABELS.items() if p in frame.props}
        return _encode_png(frame, image.reduction), controls

    def _select_filter(self, variant: Variant) -> FilterSpec:
        return apply_variant(self._job.filter, variant, self._models)

    def _check_cancellation(self, stage: str) -> None:
        if self._cancellation.is_set():
            raise VsrError(f"the request was cancelled at stage {stage!r}")

    def _check_frames(self, frame: int, first: int, stop: int) -> None:
        if not first <= frame < stop:
            raise VsrError(f"frame {frame} is outside the frames {first} to {stop - 1}")
