"""Which frames go through which pass with which state. Knows neither VapourSynth nor a runtime."""

from .protocol import Capacity, FrameProcessor, SourceFrame, TemporalConfig
from .scheduler import Scheduler

__all__ = ["Capacity", "FrameProcessor", "Scheduler", "SourceFrame", "TemporalConfig"]
