"""Frames into a back end: what the temporal code calls."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import vapoursynth as vs

from vs_vsr.backends import FrameFuture, Runner
from vs_vsr.clip_tools.colour import check_frame
from vs_vsr.temporal import SourceFrame
from vs_vsr.temporal.protocol import Controls, Deferred, Value
from vs_vsr.utils.progress import stage_listener

from . import cuts, estimation
from .settings import Settings
from .workers import BackgroundQueue

# An estimate takes longer than a fast GPU does for a frame, and most of it runs without the GIL.
ESTIMATION_THREADS = 3
# A crop may carry its uncropped frame, which then decides the cuts and the automatic controls.
FULL_FRAME_PROP = "VsrFullFrame"
# For `vsr.Stabilize`, each source frame carries its upscaled frame.
UPSCALED_FRAME_PROP = "VsrUpscaledFrame"
CONTROL_PROPS = ("VsrSharpen", "VsrDenoise", "VsrAliased", "VsrDamage")


class OutputFrame(NamedTuple):
    future: FrameFuture
    props: dict[str, float]


class RunnerFrameProcessor:
    def __init__(
        self,
        runner: Runner,
        settings: Settings,
        required_tags: dict[str, int],
        estimates_controls: bool,
    ) -> None:
        self._runner, self._settings, self._required_tags = runner, settings, required_tags
        self._estimates_controls = estimates_controls
        self._to_rgb = runner.conversion_spec.source.to_rgb()
        self._upload_row = lru_cache(512)(runner.upload_controls)
        self._report_stage, self.create_zero_state = stage_listener.get(), runner.create_zero_state
        # Separate queues, since a cut is needed at once and an estimate only later.
        self._cut_queue = BackgroundQueue(1 * runner.is_gpu)
        self._estimation_queue = BackgroundQueue(ESTIMATION_THREADS * runner.is_gpu)

    def read(self, n: int, frame: vs.VideoFrame) -> SourceFrame:
        check_frame(n, frame, self._required_tags)
        full_frame: Any = frame.props.get(FULL_FRAME_PROP, frame)
        thumbnail = estimate = None
        if self._settings.sc:
            thumbnail = self._cut_queue.submit(cuts.Thumbnail.from_frame, full_frame, self._to_rgb)
        if self._estimates_controls:
            estimate = self._estimation_queue.submit(estimation.estimate_frame, full_frame)
        upscaled: Any = frame.props.get(UPSCALED_FRAME_PROP, ())
        value = self._runner.read([np.asarray(plane) for plane in (*frame, *upscaled)])
        return SourceFrame(value, thumbnail, estimate)

    def detect_cut(self, thumbnails: list[Deferred[cuts.Thumbnail]]) -> Deferred[bool]:
        threshold = self._settings.sc_threshold
        return self._cut_queue.submit(lambda: cuts.is_cut([get() for get in thumbnails], threshold))

    def run(self, step: str, *inputs: Value) -> Value:
        output = self._runner.run(step, *inputs)
        self._report_stage(step)
        return output

    def select_controls(self, estimates: list[Deferred[Any]]) -> Controls:
        known = [estimate for get in estimates if (estimate := get()) is not None]
        return estimation.select_controls(self._settings.sharpen, self._settings.denoise, known)

    def upload_controls(self, controls: Controls) -> Value:
        return self._upload_row(controls[:3])

    def finish(self, inputs: list[Value], controls: Controls | None) -> OutputFrame:
        future = self._runner.finish(*inputs)
        self._report_stage("picture")
        values = zip(CONTROL_PROPS, controls or (), strict=False)
        return OutputFrame(future, {name: float(v) for name, v in values if v is not None})
