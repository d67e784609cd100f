"""Tell videos from images and from other files by their content."""

from contextlib import suppress
from enum import StrEnum
from itertools import islice
from pathlib import Path

import av
from av.container import InputContainer

from vs_vsr.media.boxes import map_file
from vs_vsr.media.extensions import IMAGE_EXTENSIONS, SCRIPT_EXTENSION

from .heif import is_heif
from .packets import is_cover_art, iter_packets

# FFmpeg renders text files as video, and follows playlists to other files.
NON_MEDIA_DEMUXERS = {"tty", "bin", "xbin", "adf", "idf", "svg_pipe", "concat", "hls", "dash"}


class MediaType(StrEnum):
    VIDEO = "video"
    IMAGE = "image"
    SCRIPT = "script"


def _classify_container(container: InputContainer, path: Path) -> MediaType | None:
    streams = [stream for stream in container.streams.video if not is_cover_art(stream)]
    demuxer = container.format.name
    if not streams or demuxer in NON_MEDIA_DEMUXERS:
        return None
    if demuxer == "image2" or demuxer.endswith("_pipe"):
        if not (streams[0].codec_context and streams[0].codec_context.width):
            return None
        # Concatenated images are a video, but a JPEG may be followed by its gain map.
        has_image_extension = path.suffix.lower() in IMAGE_EXTENSIONS
        if has_image_extension or len(list(islice(iter_packets(container), 3))) < 3:
            return MediaType.IMAGE
    elif "mov" in demuxer and all(stream.frames == 1 for stream in streams):
        with map_file(path) as data:
            return MediaType.IMAGE if is_heif(data) else MediaType.VIDEO
    return MediaType.VIDEO


def detect_media_type(path: Path) -> MediaType | None:
    """None for a file that has no video stream, or that FFmpeg cannot open."""
    if path.suffix.lower() == SCRIPT_EXTENSION:
        return MediaType.SCRIPT
    options = {"pattern_type": "none"}
    with suppress(av.FFmpegError), av.open(path.absolute(), options=options) as container:
        return _classify_container(container, path)
    return None
