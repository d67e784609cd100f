"""Reject Dolby Vision whose base layer is IPT, which has wrong colours in any standard matrix."""

from typing import Any

from av.video.reformatter import ColorRange

from vs_vsr.clip_tools.colour import UNSPECIFIED
from vs_vsr.utils.errors import VsrError

IPT_PROFILES = (5, 10, 20)  # if the base layer's compatibility ID is 0
IPT_MATRIX = 15


def _create_error(stream: Any, profile: int) -> VsrError:
    return VsrError(
        f"{stream.container.name} is Dolby Vision profile {profile}, whose IPT colours need a "
        "Dolby Vision decoder; convert it to HDR10 or SDR first, with ffmpeg's libplacebo filter"
    )


def check_dolby_vision_config(stream: Any) -> None:
    if config := stream.codec_context.coded_side_data.get("dovi_conf"):
        profile, compatibility_id = config[2], config[7]  # of AVDOVIDecoderConfigurationRecord
        if profile in IPT_PROFILES and not compatibility_id:
            raise _create_error(stream, profile)


def check_dolby_vision_frame(frame: Any, stream: Any) -> None:
    """For a stream that has lost its configuration record, such as raw HEVC."""
    has_rpu = any(key.name.startswith("DOVI") for key in frame.side_data)
    is_untagged = frame.color_trc == UNSPECIFIED and frame.color_range == ColorRange.JPEG
    if frame.colorspace == IPT_MATRIX or (has_rpu and is_untagged):
        raise _create_error(stream, 5)
