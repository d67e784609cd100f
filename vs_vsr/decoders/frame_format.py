"""Convert frames that differ in size, pixel format, colour tags or aspect to one format."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import groupby
from typing import Any

import numpy as np
import vapoursynth as vs
from av.video.reformatter import ColorRange, ColorTrc
from numpy.typing import NDArray

from vs_vsr.clip_tools.alpha import extract_alpha, resize_alpha
from vs_vsr.clip_tools.colour import BT709, RGB, UNSPECIFIED, get_default_matrix
from vs_vsr.clip_tools.shaping import (
    apply_rotation,
    convert_colour,
    fit_size,
    pad_or_crop,
    set_pixel_aspect,
    swaps_dimensions,
)

from .icc import convert_clip_to_srgb
from .input import DisplayMatrix

RESERVED_CODE_POINTS = (0, 3)  # of H.273. A matrix of 0 is RGB, which is equally invalid for YUV.


def _get_code_point(value: int, default: int = UNSPECIFIED) -> int:
    return default if value in (*RESERVED_CODE_POINTS, UNSPECIFIED) else int(value)


@dataclass(frozen=True)
class FrameFormat:
    """All that must be constant in a clip. Missing colour tags get the players' defaults."""

    width: int
    height: int
    format_id: int  # VapourSynth's
    has_alpha: bool
    matrix: int
    is_full_range: bool
    primaries: int
    transfer: int
    chroma_location: int
    aspect: Fraction = Fraction(1)
    display_matrix: DisplayMatrix | None = None  # for images, each of which has its own
    is_upsampled: bool = False  # to 4:4:4, as VapourSynth cannot subsample an odd size
    icc_profile: bytes = b""  # If set, this defines the colours instead of the tags.

    @classmethod
    def from_av_frame(cls, frame: Any) -> "FrameFormat":
        source, size = frame.format, (frame.width, frame.height)
        has_alpha = any(component.is_alpha for component in source.components)
        if source.has_palette:
            has_alpha = min(bytes(frame.planes[1])[3::4]) < 255
        family, shift_w, shift_h = vs.YUV, 0, 0
        if source.is_rgb or source.has_palette or source.name.startswith(("ya", "xyz")):
            family = vs.RGB
        elif len(source.components) == 1:
            family = vs.GRAY
        else:
            shift_w = (64 // source.chroma_width(64)).bit_length() - 1
            shift_h = (64 // source.chroma_height(64)).bit_length() - 1
        is_upsampled = bool(frame.width % (1 << shift_w) or frame.height % (1 << shift_h))
        bits, sample_type = max(8, source.components[0].bits), vs.INTEGER
        if "f32" in source.name or "f16" in source.name:
            bits, sample_type = 32, vs.FLOAT
        subsampling = (0, 0) if is_upsampled else (shift_w, shift_h)
        is_full_range = frame.color_range == ColorRange.JPEG or source.name.startswith("yuvj")
        matrix = _get_code_point(frame.colorspace, get_default_matrix(*size))
        return cls(
            *size,
            vs.core.query_video_format(family, sample_type, bits, *subsampling).id,
            has_alpha,
            RGB if family == vs.RGB else matrix,
            family == vs.RGB or is_full_range,
            _get_code_point(frame.color_primaries),
            _get_code_point(frame.color_trc),
            max(0, frame.chroma_location - 1) if any(subsampling) else 0,
            is_upsampled=is_upsampled,
        )

    @property
    def tags(self) -> dict[str, int]:
        return {
            "_Matrix": self.matrix,
            "_Range": int(self.is_full_range),
            "_Primaries": self.primaries,
            "_Transfer": self.transfer,
            "_ChromaLocation": self.chroma_location,
        }

    def to_srgb(self) -> "FrameFormat":
        """The format after converting an ICC profile or scene-linear float, if there is either."""
        format = vs.core.get_video_format(self.format_id)
        is_linear = format.sample_type == vs.FLOAT and self.transfer == ColorTrc.LINEAR
        if not (self.icc_profile or is_linear):
            return self
        return replace(
            self,
            format_id=vs.RGB24 if format.bits_per_sample == 8 else vs.RGB48,
            matrix=RGB,
            is_full_range=True,
            primaries=BT709,
            transfer=ColorTrc.IEC61966_2_1,
            chroma_location=0,
            icc_profile=b"",
        )

    def apply_rotation(self) -> "FrameFormat":
        rotated = replace(self, display_matrix=None)
        if not swaps_dimensions(self.display_matrix):
            return rotated
        return replace(rotated, width=self.height, height=self.width, aspect=1 / self.aspect)


def get_display_matrix(frame: Any) -> DisplayMatrix | None:
    side_data = frame.side_data.get("DISPLAYMATRIX")
    return tuple(np.frombuffer(bytes(side_data), np.int32).tolist()) if side_data else None


def select_dominant_format(
    formats: Sequence[FrameFormat], durations: NDArray[np.float64]
) -> FrameFormat:
    """The format with the longest total duration, with alpha if any format has it."""
    totals: dict[FrameFormat, float] = defaultdict(float)
    for run, format in split_runs(formats):
        totals[format] += float(np.sum(durations[run.start : run.stop]))
    dominant = max(totals, key=lambda format: round(totals[format], 6)).apply_rotation().to_srgb()
    return replace(dominant, has_alpha=any(format.has_alpha for format in totals))


def list_differences(formats: Sequence[FrameFormat], target: FrameFormat) -> list[str]:
    properties: dict[str, Callable[[FrameFormat], object]] = {
        "size": lambda f: (f.width, f.height),
        "pixel format": lambda f: f.format_id,
        "colour tags": lambda f: (f.matrix, f.is_full_range, f.primaries, f.transfer),
        "aspect": lambda f: f.aspect,
    }
    distinct = {format.apply_rotation().to_srgb() for format in set(formats)}
    return [name for name, get in properties.items() if {*map(get, distinct)} - {get(target)}]


def split_runs[T](values: Sequence[T]) -> list[tuple[range, T]]:
    """The index range and the value of each run of equal values."""
    runs, start = [], 0
    for value, group in groupby(values):
        runs.append((range(start, start := start + sum(1 for _ in group)), value))
    return runs


def _convert_to_srgb(clip: vs.VideoNode, source: FrameFormat) -> vs.VideoNode:
    target = source.to_srgb()
    # Unspecified primaries leave the values for the profile. OpenEXR's default ones are BT.709's.
    primaries = UNSPECIFIED if source.icc_profile else _get_code_point(source.primaries, BT709)
    format, size = vs.core.get_video_format(target.format_id), (clip.width, clip.height)
    rgb = convert_colour(clip, source.tags | {"_Primaries": primaries}, target.tags, format, size)
    return convert_clip_to_srgb(rgb, source.icc_profile) if source.icc_profile else rgb


def _convert_format(clip: vs.VideoNode, source: FrameFormat, target: FrameFormat) -> vs.VideoNode:
    """Frames of another display aspect keep it, and are padded with black."""
    rotated, format = source.apply_rotation(), vs.core.get_video_format(target.format_id)
    ratio = rotated.width * rotated.aspect / rotated.height / target.aspect
    frame_size = target.width, target.height
    # A multiple of four rows keeps the fields of interlaced 4:2:0 separate.
    size = fit_size(ratio, frame_size, (max(2, 1 << format.subsampling_w), 4))
    colour = clip.std.RemoveFrameProps("_Alpha").std.SetFrameProps(**source.tags)
    if source.to_srgb() != source:
        colour, source = _convert_to_srgb(colour, source), source.to_srgb()
    colour = apply_rotation(colour, source.display_matrix)
    if ((colour.width, colour.height), colour.format, source.tags) != (size, format, target.tags):
        colour = convert_colour(colour, source.tags, target.tags, format, size)
    colour = set_pixel_aspect(pad_or_crop(colour, *frame_size, target.is_full_range), target.aspect)
    if not target.has_alpha:
        return colour
    if source.has_alpha:
        alpha = apply_rotation(extract_alpha(clip), source.display_matrix)
    else:
        alpha = clip.std.BlankClip(*size, vs.GRAY8, color=255, keep=True)
        alpha = alpha.std.SetFrameProps(_Range=1)
    alpha = resize_alpha(alpha, size, format)
    return colour.std.ClipToProp(pad_or_crop(alpha, *frame_size, True), "_Alpha")


def normalize_formats(
    formats: Sequence[FrameFormat],
    target: FrameFormat,
    get_run: Callable[[range, FrameFormat], vs.VideoNode],
) -> vs.VideoNode:
    """One clip in the format `target`. `get_run` returns consecutive frames of one format."""
    runs = split_runs(formats)
    return vs.core.std.Splice(
        [_convert_format(get_run(frames, format), format, target) for frames, format in runs]
    )
