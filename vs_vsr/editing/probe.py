"""Describe a media file from its headers, without indexing it."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
from av.container import InputContainer
from av.video import VideoStream

from vs_vsr.decoders import MediaType, detect_media_type
from vs_vsr.decoders.packets import is_cover_art, to_fraction
from vs_vsr.encoders.tracks.metadata import find_tag
from vs_vsr.media.timecode import Timecode

from .model import Media

UNKNOWN_FRAME_COUNT = 1 << 31


def _is_rotated_sideways(container: InputContainer, stream: VideoStream) -> bool:
    with suppress(av.FFmpegError, StopIteration):
        return next(container.decode(stream)).rotation % 180 == 90
    return False


def probe_media(path: Path) -> Media | None:
    """None unless it is a video. The rate and the frame count are estimates."""
    if detect_media_type(path) != MediaType.VIDEO:
        return None
    with suppress(av.FFmpegError), av.open(path) as container:
        stream = next(s for s in container.streams.video if not is_cover_art(s))
        if not (stream.codec_context and stream.codec_context.width):
            return None
        rate = to_fraction(stream.guessed_rate or stream.average_rate) or Fraction(25)
        if stream.average_rate and rate > 1.5 * to_fraction(stream.average_rate):
            rate /= 2  # FFmpeg guesses the field rate of some interlaced streams.
        frame_count = round((container.duration or 0) / av.time_base * rate) or UNKNOWN_FRAME_COUNT
        size = stream.codec_context.width, stream.codec_context.height
        pixel_aspect = to_fraction(stream.sample_aspect_ratio) or Fraction(1)
        if _is_rotated_sideways(container, stream):
            size, pixel_aspect = size[::-1], 1 / pixel_aspect
        return Media(
            path,
            size,
            pixel_aspect,
            rate,
            frame_count,
            Timecode.parse(find_tag(container, "timecode")),
            find_tag(container, "reel_name").strip(),
        )
    return None
