"""Open a media file as an input, showing what a player shows."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
import vapoursynth as vs

from vs_vsr.clip_tools.borders import NO_BORDERS, Borders
from vs_vsr.clip_tools.geometry import check_clip
from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.progress import ProgressFactory

from .background import run_in_background, wait_for_result
from .bestsource import open_bestsource
from .dolby_vision import check_dolby_vision_config
from .field_pictures import get_field_picture_order, weave_field_pictures
from .frame_format import (
    list_differences,
    normalize_formats,
    select_dominant_format,
)
from .frame_index import FrameIndex, index_frames
from .heif import find_alpha_track_id
from .index_cache import get_index_directory
from .input import Input
from .packet_index import PacketIndex, index_packets
from .packets import get_codec_name, is_cover_art, open_media
from .stream_selection import StreamSelection, select_streams
from .timing import compute_timing, describe_damage, summarize_stream
from .video_stream import VideoStream, attach_alpha, join_streams, open_stream


def _check_selection(path: Path, container: Any, selection: StreamSelection | None) -> list[Any]:
    """The selected video streams. This runs before they are decoded, which can take minutes."""
    if not selection:
        if not (videos := [s for s in container.streams.video if not is_cover_art(s)]):
            raise VsrError(f"{path} has no video track; give a video")
        if not any(stream.codec_context for stream in videos):
            raise VsrError(f"FFmpeg has no decoder for the video in {path}; convert it first")
        raise VsrError(f"no frame of {path} can be read; check that it is a complete video")
    streams = [container.streams[index] for index in selection.video]
    for stream in streams:
        size = max(1, stream.codec_context.width), max(1, stream.codec_context.height)
        check_clip(vs.core.std.BlankClip(None, *size))
        check_dolby_vision_config(stream)
    return streams


def _index_video(
    path: Path, packets: PacketIndex, indexes: list[int], progress: ProgressFactory
) -> tuple[dict[int, FrameIndex], vs.VideoNode | None]:
    """The frame index of each stream that has frames, and BestSource's clip of the first stream."""
    indexing = run_in_background(
        lambda: open_bestsource(path, indexes[0], get_index_directory(path))
    )
    try:
        frames = {index: index_frames(path, packets, index, progress) for index in indexes}
    except Exception:
        wait_for_result(indexing)  # The core must not be freed while BestSource runs.
        raise
    return {k: index for k, index in frames.items() if len(index.rows)}, wait_for_result(indexing)


def _find_alpha_indexes(path: Path, container: Any, video: Any) -> list[int]:
    """The stream that holds the alpha of an animated AVIF or HEIF file, if there is one."""
    others = [s for s in container.streams.video if s is not video and s.frames == video.frames]
    if "mov" not in container.format.name or not others:
        return []
    return [stream.index for stream in others if stream.id == find_alpha_track_id(path)][-1:]


def _get_container_crop(stream: Any, clip: vs.VideoNode) -> Borders:
    """Matroska's PixelCrop or QuickTime's clean aperture. Players ignore one that is invalid."""
    side_data = stream.codec_context.coded_side_data.get("frame_cropping", bytes(16))
    top, bottom, left, right = struct.unpack_from("<4I", side_data)
    is_valid = left + right < clip.width and top + bottom < clip.height
    return Borders(left, top, right, bottom) if is_valid else NO_BORDERS


def open_video(path: Path, progress: ProgressFactory, error_tolerant: bool) -> Input:
    packets = index_packets(path, progress)
    with open_media(path, packets.metadata.probe_size) as container:
        selection = select_streams(container, packets)
        streams = _check_selection(path, container, selection)
        assert selection
        alpha_indexes = _find_alpha_indexes(path, container, streams[0])
        frames, indexed = _index_video(path, packets, [*selection.video, *alpha_indexes], progress)
        if not (streams := [stream for stream in streams if stream.index in frames]):
            raise VsrError(f"no frame of {path} can be decoded; check that it is a complete video")

        def open_indexed_stream(index: int) -> VideoStream:
            clip = indexed if index == selection.video[0] else None
            opened = open_stream(path, packets, frames[index], index, clip, error_tolerant)
            is_hevc = get_codec_name(container.streams[index]) == "hevc"
            return weave_field_pictures(opened) if is_hevc else opened

        video = join_streams([open_indexed_stream(stream.index) for stream in streams], packets)
        for index in frames.keys() & alpha_indexes:
            video = attach_alpha(video, open_indexed_stream(index))
        main_stream = max(streams, key=lambda stream: len(frames[stream.index].rows))
        metadata, codec = frames[main_stream.index].metadata, get_codec_name(main_stream)
        timing = compute_timing(main_stream, video.rows, packets, selection)
        error_count = sum(index.metadata.error_count for index in frames.values())
        damage = describe_damage(main_stream, packets, timing, error_count)
        target = select_dominant_format(video.formats, np.diff(timing.timeline.to_seconds()))
        clip = normalize_formats(video.formats, target, video.get_run)

        warnings = [damage] if damage else []
        if count := timing.discontinuity_count:
            warnings.append(
                f"The timestamps are discontinuous ({count}×); joining all tracks there."
            )
        if changes := ", ".join(list_differences(video.formats, target)):
            warnings.append(
                f"The input changes its {changes}; converting to the most common format."
            )
        warnings += [f"the video's {name} will be left out" for name in sorted(metadata.side_data)]
        return Input(
            clip,
            timing.timeline,
            [path],
            warnings,
            video_indexes=selection.video,
            codec=codec,
            streams={s.index: summarize_stream(s, packets) for s in container.streams},
            tracks=timing.tracks,
            alpha_indexes=set(alpha_indexes),
            other_program_indexes=selection.other_program_indexes,
            probe_size=packets.metadata.probe_size,
            display_matrix=metadata.display_matrix,
            crop=_get_container_crop(main_stream, clip),
            ambient_environment=bytes.fromhex(metadata.ambient_environment_hex),
            is_converted=metadata.uses_container_tags
            or bool(alpha_indexes or metadata.icc_profile_hex)
            or target not in metadata.formats,
            field_picture_order=get_field_picture_order(video) if codec == "hevc" else None,
            has_pulldown=bool((video.rows["repeated_fields"] == 1).any()),
            cache_directory=get_index_directory(path),
        )
