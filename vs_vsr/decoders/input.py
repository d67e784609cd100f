"""The result of opening any type of input."""

from dataclasses import dataclass, field
from pathlib import Path

import vapoursynth as vs
from av.container import InputContainer

from vs_vsr.clip_tools.borders import NO_BORDERS, Borders
from vs_vsr.media.timeline import Timeline
from vs_vsr.media.track import StreamSummary, Track

from .packets import open_media

DisplayMatrix = tuple[int, ...]


@dataclass(frozen=True)
class Input:
    clip: vs.VideoNode
    timeline: Timeline
    files: list[Path]
    warnings: list[str] = field(default_factory=list)

    # Videos only
    video_indexes: tuple[int, ...] = ()  # the streams that `clip` is decoded from
    codec: str | None = None
    streams: dict[int, StreamSummary] = field(default_factory=dict)
    tracks: dict[int, Track] = field(default_factory=dict)  # by the index of their first stream
    alpha_indexes: set[int] = field(default_factory=set)  # streams that became `clip`'s alpha
    other_program_indexes: set[int] = field(default_factory=set)
    probe_size: int | None = None
    display_matrix: DisplayMatrix | None = None
    crop: Borders = NO_BORDERS  # the container's, to be applied after deinterlacing
    ambient_environment: bytes = b""  # FFmpeg's side data, as in HDR video from phones
    is_converted: bool = False  # `clip` differs from FFmpeg's frames in geometry or colour.
    field_picture_order: str | None = None  # tff or bff, if every coded picture is one field
    has_pulldown: bool = False
    cache_directory: Path | None = None

    # Images only
    frame_numbers: list[int] | None = None
    icc_profile: bytes = b""  # It applies to `clip`, so the output must embed it.

    # Scripts only
    audio_nodes: list[vs.AudioNode] = field(default_factory=list)
    is_upscaled: bool = False
    is_timed: bool = True  # If False, `timeline` is the nominal rate, and frames may differ.

    @property
    def is_video(self) -> bool:
        return bool(self.video_indexes)

    def open_container(self) -> InputContainer:
        """Open the video so that the container has every stream in `streams`."""
        return open_media(self.files[0], self.probe_size)
