"""The description of an output, from which the muxer, preflight and verification work."""

from dataclasses import dataclass
from pathlib import Path

from vs_vsr.decoders.input import DisplayMatrix, Input
from vs_vsr.media.time_range import TimeRange
from vs_vsr.media.timeline import Timeline

from .encode import EncoderConfig
from .presets import get_container
from .tracks import StreamMapping


@dataclass(frozen=True)
class OutputSpec:
    path: Path  # as requested; for an image sequence it may be a pattern
    files: list[Path]  # the one video file, or one image for each frame
    frame_range: range  # indexes into the full output clip
    timeline: Timeline  # of the frames in `frame_range`
    encoder: EncoderConfig
    display_matrix: DisplayMatrix | None
    source: Input  # supplies the other tracks and the metadata
    mappings: list[StreamMapping]
    lead_in: float  # seconds of other tracks before the first frame
    is_end_trimmed: bool  # If true, the other tracks end with the last frame.
    copy_metadata: bool
    default_tags: dict[str, str]  # the timecode and reel name, if the source has none
    record: str = ""  # text that is stored in the file

    @property
    def container(self) -> str | None:
        return get_container(self.path)

    @property
    def is_trimmed(self) -> bool:
        return bool(self.frame_range.start) or self.is_end_trimmed

    @property
    def time_range(self) -> TimeRange:
        end = float(self.timeline.get_time(len(self.timeline))) if self.is_end_trimmed else None
        return TimeRange(float(self.timeline.origin) - self.lead_in, end)
