"""Convert the source to the output's colour space.

This happens before the network, where it costs a sixteenth of what it would afterwards.
"""

import vapoursynth as vs

from vs_vsr.clip_tools.colour import (
    BT601,
    BT709,
    UNSPECIFIED,
    Colour,
    from_rgb,
    get_default_matrix,
    to_rgb,
)
from vs_vsr.clip_tools.shaping import TELEVISION_TRANSFERS, Size, convert_colour
from vs_vsr.utils.errors import VsrError

SD_MATRICES = {vs.MATRIX_BT470_BG, vs.MATRIX_ST170_M}
SD_PRIMARIES = {
    vs.PRIMARIES_BT470_M,
    vs.PRIMARIES_BT470_BG,
    vs.PRIMARIES_ST170_M,
    vs.PRIMARIES_ST240_M,
}
SDR_TRANSFERS = TELEVISION_TRANSFERS | {UNSPECIFIED, vs.TRANSFER_IEC_61966_2_1}
HD_TAGS = {
    "_Matrix": BT709,
    "_Primaries": BT709,
    "_Transfer": BT709,
    "_Range": 0,
    "_ChromaLocation": 0,
}


def _read_tags(clip: vs.VideoNode) -> dict[str, int]:
    frame = clip.get_frame(0)
    tags = {"_ChromaLocation": 0} | Colour.from_frame(frame).get_tags()
    return tags | {
        key: int(frame.props.get(key, UNSPECIFIED)) for key in ("_Primaries", "_Transfer")
    }


def needs_hd_conversion(clip: vs.VideoNode, format: vs.VideoFormat, frame_size: Size) -> bool:
    """Whether `clip` is standard-gamut SD, and the output is HD that players take for BT.709."""
    tags = _read_tags(clip)
    is_sd = get_default_matrix(clip.width, clip.height) == BT601 or tags["_Matrix"] in SD_MATRICES
    is_standard_gamut = (
        tags["_Primaries"] in SD_PRIMARIES | {BT709, UNSPECIFIED}
        and tags["_Matrix"] <= vs.MATRIX_ST240_M
        and tags["_Transfer"] in SDR_TRANSFERS
    )
    is_hd_output = format.color_family == vs.YUV and get_default_matrix(*frame_size) == BT709
    return is_sd and is_standard_gamut and is_hd_output and tags != HD_TAGS


def convert_to_hd(clip: vs.VideoNode) -> vs.VideoNode:
    # Displays show sRGB and BT.709 code values alike, so the transfer is only retagged.
    source_tags = _read_tags(clip) | {"_Transfer": BT709}
    format = vs.core.get_video_format(vs.YUV444P16)
    return convert_colour(clip, source_tags, HD_TAGS, format, (clip.width, clip.height))


def convert_to_limited_range(clip: vs.VideoNode) -> vs.VideoNode:
    colour = Colour.from_frame(clip.get_frame(0))
    if not colour.full or colour.family == vs.RGB:
        return clip
    format = clip.format.replace(sample_type=vs.INTEGER, bits_per_sample=16)
    return clip.resize.Point(format=format.id, range_s="limited")


def convert_to_bt709_matrix(clip: vs.VideoNode) -> vs.VideoNode:
    """Primaries and transfer are kept."""
    colour = Colour.from_frame(clip.get_frame(0))
    if colour.family == vs.GRAY:
        return clip.std.SetFrameProps(_Matrix=BT709)
    if colour.working_matrix != colour.matrix:
        raise VsrError(f"this codec cannot signal colour matrix {colour.matrix}; use h265 or ffv1")
    target = Colour(vs.YUV, BT709, False, colour.chroma_location)
    converted = from_rgb(to_rgb(clip, colour), target, vs.core.get_video_format(vs.YUV444P16))
    return converted.std.CopyFrameProps(clip).std.SetFrameProps(**target.get_tags())
