"""What a clip's tags mean, and conversions on the host. Transfer and primaries never change."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import vapoursynth as vs

from vs_vsr.utils.errors import VsrError

from .layout import MATRICES, PlaneLayout

RGB, BT709, UNSPECIFIED, BT601, BT2020 = 0, 1, 2, 6, 9
TAGS = ("_Matrix", "_Range", "_ChromaLocation")


def get_default_matrix(width: int, height: int) -> int:
    """What players assume of untagged YUV."""
    return BT709 if width >= 1280 or height > 576 else BT601


def _read_tags(frame: vs.VideoFrame) -> dict[str, int]:
    tags = {name: int(v) for name in TAGS if isinstance(v := frame.props.get(name), int)}
    if tags.get("_Matrix") in (RGB, UNSPECIFIED) or frame.format.color_family == vs.RGB:
        tags.pop("_Matrix", None)
    return tags


@dataclass(frozen=True)
class Colour:
    """How a clip's samples encode colours."""

    family: vs.ColorFamily
    matrix: int
    full: bool
    chroma_location: int

    @classmethod
    def from_frame(cls, frame: vs.VideoFrame) -> "Colour":
        tags, family = _read_tags(frame), frame.format.color_family
        default_matrix = RGB if family == vs.RGB else get_default_matrix(frame.width, frame.height)
        full = bool(tags.get("_Range", family == vs.RGB))
        return cls(
            family, tags.get("_Matrix", default_matrix), full, tags.get("_ChromaLocation", 0)
        )

    def for_output(
        self, source: vs.VideoFrame, format: vs.VideoFormat, size: tuple[int, int]
    ) -> "Colour":
        family = format.color_family
        if family == vs.RGB != self.family:
            if self.family == vs.YUV and self.matrix not in MATRICES:
                raise VsrError(
                    f"format cannot turn matrix {self.matrix} into RGB; use core.resize afterwards"
                )
            return Colour(family, RGB, True, 0)
        if self.family == vs.RGB != family:
            is_wide_gamut = source.props.get("_Primaries") == BT2020
            return Colour(family, BT2020 if is_wide_gamut else get_default_matrix(*size), False, 0)
        # Float has no range of its own, and its tag is often left over from some conversion.
        leaves_float = source.format.sample_type == vs.FLOAT != format.sample_type
        full = family == vs.RGB if leaves_float else self.full
        return Colour(family, self.matrix, full, self.chroma_location)

    def get_tags(self) -> dict[str, int]:
        tags = {"_Matrix": self.matrix, "_Range": int(self.full)}
        return tags | ({"_ChromaLocation": self.chroma_location} if self.family == vs.YUV else {})

    @property
    def working_matrix(self) -> int:
        """A clip that comes back in its own matrix loses nothing by being read as a similar one."""
        return self.matrix if self.matrix in MATRICES | {RGB} else BT2020

    def get_layout(self, format: vs.VideoFormat, size: tuple[int, int]) -> PlaneLayout:
        format = get_resizable_format(format)
        sample_type = "float" if format.sample_type == vs.FLOAT else "uint"
        family: Any = format.color_family.name.lower()
        return PlaneLayout(
            size,
            family,
            f"{sample_type}{8 * format.bytes_per_sample}",
            format.bits_per_sample,
            (1 << format.subsampling_w, 1 << format.subsampling_h),
            self.working_matrix,
            self.full,
            self.chroma_location,
        )


def get_resizable_format(format: vs.VideoFormat) -> vs.VideoFormat:
    """The resizer and the runners take integers of at most 16 bits."""
    is_too_deep = format.sample_type == vs.INTEGER and format.bits_per_sample > 16
    return format.replace(bits_per_sample=16) if is_too_deep else format


def convert_bit_depth(clip: vs.VideoNode, format: vs.VideoFormat) -> vs.VideoNode:
    gain = 2.0 ** (format.bits_per_sample - clip.format.bits_per_sample)
    if gain == 1:
        return clip

    def convert(n: int, f: list[vs.VideoFrame]) -> vs.VideoFrame:
        frame = f[0].copy()
        for plane in range(format.num_planes):
            np.asarray(frame[plane])[:] = np.asarray(f[1][plane]) * gain
        return frame

    blank = clip.std.BlankClip(format=format.id).std.CopyFrameProps(clip)
    return blank.std.ModifyFrame([blank, clip], convert)


def to_rgb(clip: vs.VideoNode, colour: Colour) -> vs.VideoNode:
    tagged = clip.std.SetFrameProps(**colour.get_tags() | {"_Matrix": colour.working_matrix})
    # The resizer would otherwise act on these, or refuse values that it does not know.
    stripped = tagged.std.RemoveFrameProps(["_Transfer", "_Primaries", "_FieldBased", "_Field"])
    resizable = convert_bit_depth(stripped, get_resizable_format(clip.format))
    return resizable.resize.Bicubic(format=vs.RGBS, filter_param_a=0, filter_param_b=0.5)


def drops_bits(source: vs.VideoFormat, target: vs.VideoFormat) -> bool:
    return target.bits_per_sample < source.bits_per_sample and target.sample_type == vs.INTEGER


def select_dither_type(source: vs.VideoFormat, target: vs.VideoFormat) -> str:
    """Ordered dither is constant in time, and keeps exact values."""
    return "ordered" if drops_bits(source, target) else "none"


def from_rgb(
    rgb: vs.VideoNode, colour: Colour, format: vs.VideoFormat, **resize: Any
) -> vs.VideoNode:
    resized = rgb.resize.Bicubic(
        format=get_resizable_format(format).id,
        matrix=colour.working_matrix,
        range_s="full" if colour.full else "limited",
        chromaloc=colour.chroma_location,
        filter_param_a=0,
        filter_param_b=0.5,
        **resize,
    )
    return convert_bit_depth(resized, format)


def check_frame(n: int, frame: vs.VideoFrame, required_tags: dict[str, int]) -> None:
    if frame.props.get("_FieldBased") in (1, 2):
        raise VsrError(
            f"frame {n} is field-based, and its combing would be enlarged; deinterlace the clip "
            "(core.bwdif.Bwdif), or if it is progressive, mark it so: clip.std.SetFieldBased(0)"
        )
    for name, expected in required_tags.items():
        value = frame.props.get(name, expected)
        if value != expected and not (name == "_Matrix" and value in (RGB, UNSPECIFIED)):
            raise VsrError(
                f"frame {n} has {name}={value!r} where frame 0 has {expected}; "
                "convert the parts alike with core.resize, or upscale them apart"
            )
