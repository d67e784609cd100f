"""Translate frame props into FFmpeg's colour tags and the encoders' HDR parameters."""

from typing import Any

import av
import vapoursynth as vs
from av.video.reformatter import ColorRange

from vs_vsr.clip_tools.colour import UNSPECIFIED
from vs_vsr.clip_tools.geometry import get_pixel_aspect

PROGRESSIVE_FIELD_ORDER = 1  # AV_FIELD_PROGRESSIVE
# ProRes defines few H.273 codes and writes 0 for any other, which reads back as RGB.
# Each table maps a code to its ProRes equivalent.
PRORES_TAGS: dict[str, dict[int, int]] = {
    "colorspace": {
        vs.MATRIX_BT709: vs.MATRIX_BT709,
        vs.MATRIX_BT470_BG: vs.MATRIX_ST170_M,
        vs.MATRIX_ST170_M: vs.MATRIX_ST170_M,
        vs.MATRIX_BT2020_NCL: vs.MATRIX_BT2020_NCL,
    },
    "color_primaries": {
        vs.PRIMARIES_BT709: vs.PRIMARIES_BT709,
        vs.PRIMARIES_BT470_BG: vs.PRIMARIES_BT470_BG,
        vs.PRIMARIES_ST170_M: vs.PRIMARIES_ST170_M,
        vs.PRIMARIES_ST240_M: vs.PRIMARIES_ST170_M,
        vs.PRIMARIES_BT2020: vs.PRIMARIES_BT2020,
        vs.PRIMARIES_ST431_2: vs.PRIMARIES_ST431_2,
        vs.PRIMARIES_ST432_1: vs.PRIMARIES_ST432_1,
    },
    "color_trc": {
        vs.TRANSFER_BT709: vs.TRANSFER_BT709,
        vs.TRANSFER_BT601: vs.TRANSFER_BT709,
        vs.TRANSFER_BT2020_10: vs.TRANSFER_BT709,
        vs.TRANSFER_BT2020_12: vs.TRANSFER_BT709,
        vs.TRANSFER_ST2084: vs.TRANSFER_ST2084,
        vs.TRANSFER_ARIB_B67: vs.TRANSFER_ARIB_B67,
    },
}


def get_colour_tags(frame: vs.VideoFrame, codec: str) -> dict[str, int]:
    """The frame's colour props, keyed by the names of FFmpeg's fields."""
    props: Any = frame.props
    tags = {
        "colorspace": props.get("_Matrix", UNSPECIFIED),
        "color_primaries": props.get("_Primaries", UNSPECIFIED),
        "color_trc": props.get("_Transfer", UNSPECIFIED),
        "color_range": ColorRange.JPEG if props.get("_Range") else ColorRange.MPEG,
    }
    if codec.startswith("prores"):
        tags |= {name: codes.get(tags[name], UNSPECIFIED) for name, codes in PRORES_TAGS.items()}
    return {name: int(value) for name, value in tags.items()}


def tag_stream(stream: av.VideoStream, frame: vs.VideoFrame) -> None:
    """Copy the colour tags, chroma location and pixel aspect of `frame` to `stream`."""
    context: Any = stream.codec_context
    for name, value in get_colour_tags(frame, context.name).items():
        setattr(context, name, value)
    if frame.format.subsampling_w:
        context.chroma_sample_location = 1 + int(frame.props.get("_ChromaLocation", 0))
    context.field_order = PROGRESSIVE_FIELD_ORDER
    context.sample_aspect_ratio = get_pixel_aspect(frame).limit_denominator(4096)


def get_hdr_parameters(frame: vs.VideoFrame, encoder: str) -> list[str]:
    """The mastering display and content light levels, in the syntax of x264 or x265."""
    props: Any = frame.props
    display_key, light_key = (
        ("mastering-display", "cll") if encoder == "libx264" else ("master-display", "max-cll")
    )
    parameters = []
    if "MasteringDisplayPrimariesX" in props and "MasteringDisplayMaxLuminance" in props:
        xs, ys = (
            [*props[f"MasteringDisplayPrimaries{axis}"], props[f"MasteringDisplayWhitePoint{axis}"]]
            for axis in "XY"
        )
        red, green, blue, white = (
            f"({round(x * 50000)},{round(y * 50000)})" for x, y in zip(xs, ys, strict=True)
        )
        max_luminance, min_luminance = (
            round(props[f"MasteringDisplay{limit}Luminance"] * 10000) for limit in ("Max", "Min")
        )
        parameters.append(
            f"{display_key}=G{green}B{blue}R{red}WP{white}L({max_luminance},{min_luminance})"
        )
    if "ContentLightLevelMax" in props:
        average = props.get("ContentLightLevelAverage", 0)
        parameters.append(f"{light_key}={props['ContentLightLevelMax']},{average}")
    return parameters
