"""A render as plain data, from which any process can build the same clip."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import vapoursynth as vs

from vs_vsr import api
from vs_vsr.clip_tools.borders import Borders
from vs_vsr.deinterlace import FieldMode
from vs_vsr.encoders.presets import STDOUT_NAME, PresetName, get_container
from vs_vsr.filters.settings import Settings
from vs_vsr.media.extensions import SCRIPT_EXTENSION
from vs_vsr.utils.errors import VsrError


class Fit(StrEnum):
    """How an image is fitted to a frame with another aspect ratio."""

    PAD = "pad"
    CROP = "crop"
    STRETCH = "stretch"
    ANAMORPHIC = "anamorphic"  # It fills the frame, and the pixel aspect keeps the proportions.


@dataclass(frozen=True)
class FilterSpec:
    """`core.vsr.OVSR`, `TDAN` or `Model`, with validated settings."""

    name: str = "OVSR"
    settings: Settings = field(default_factory=Settings)

    def get_arguments(self) -> dict[str, Any]:
        """The settings that were given explicitly, as keyword arguments."""
        return self.settings.model_dump(exclude_unset=True)

    def override(self, **arguments: Any) -> "FilterSpec":
        """A copy with `arguments` set. None restores a default."""
        return replace(self, settings=Settings.from_arguments(self.get_arguments() | arguments))

    def apply(self, clip: vs.VideoNode, size: tuple[int, int], **arguments: Any) -> vs.VideoNode:
        """Upscale `clip` to `size`, whatever scale or size the settings hold."""
        resolved = self.override(scale=None, width=size[0], height=size[1], **arguments)
        try:
            return getattr(api, self.name)(clip, **resolved.get_arguments())
        except vs.Error as error:  # The pipeline takes a vs.Error for a failed frame request.
            raise VsrError(str(error)) from None


@dataclass(frozen=True)
class Job:
    """Paths are absolute. Sizes and borders refer to the image after any rotation."""

    input: Path
    output: Path
    filter: FilterSpec = field(default_factory=FilterSpec)
    fields: FieldMode = FieldMode.AUTO
    same_rate: bool = False  # Deinterlace two fields to one frame.
    crop: Borders | Literal["auto"] | None = None
    fit: Fit | None = None
    keep_colour: bool = False
    fps: Fraction | None = None
    start: str | None = None
    end: str | None = None
    # If set, the network gets only this many frames outside the range, and no block's warm-up.
    context_frames: int | None = None
    default_tags: dict[str, str] = field(default_factory=dict)  # for a source that lacks them
    tracks_from: Path | None = None
    preset: PresetName | None = None
    crf: float | None = None
    bits: int | None = None
    encoder_options: dict[str, str] = field(default_factory=dict)
    keep_frame_numbers: bool = True  # Number output images like the input's, not from 0.
    check_source: bool = True  # Compare the finished output with the source.
    is_in_batch: bool = False  # The output's name comes from the input's, and is never a pattern.
    is_comparison: bool = False  # It is made to be shared, so it gets only the source's audio.
    error_tolerant: bool = False  # Use the decoder for damaged inputs.

    @property
    def container(self) -> str | None:
        return get_container(self.output)

    @property
    def is_script(self) -> bool:
        return self.input.suffix.lower() == SCRIPT_EXTENSION

    @property
    def writes_stdout(self) -> bool:
        return self.output.name == STDOUT_NAME
