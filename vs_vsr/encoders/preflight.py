"""Encode and mux a few blank frames, so that FFmpeg rejects a bad output before the render."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import repeat
from pathlib import Path

import av

from vs_vsr.decoders.packets import is_cover_art
from vs_vsr.utils.errors import VsrError, summarize_error

from .muxer import mux_output
from .segments import Segment
from .spec import OutputSpec
from .tracks.metadata import filter_metadata

FRAME_COUNT = 2
MAX_LOG_LINES = 3
TRACK_SECONDS = 2  # of the other tracks
# libx264, libx265 and libsvtav1 only warn of a bad entry in their `-params` option.
BAD_PARAMETER = re.compile("Error parsing option|Unknown option|Invalid value for")
NVENC_REMEDY = "it needs an NVIDIA GPU whose encoder supports that, and driver 570 or later"


def _format_log(log: list[tuple[int, str, str]]) -> str:
    lines = (line.strip(" .") for _, _, text in log for line in text.splitlines())
    return "; ".join(list(dict.fromkeys(filter(None, lines)))[-MAX_LOG_LINES:])


@contextmanager
def _explain_ffmpeg_error(problem: str, remedy: str) -> Iterator[list[tuple[int, str, str]]]:
    """FFmpeg's exceptions say only "Invalid argument", so the cause is taken from its log."""
    av.logging.set_level(av.logging.WARNING)  # NVENC logs its limits as warnings.
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture(local=False) as log:
            yield log
    except VsrError:
        raise
    except (av.FFmpegError, ValueError) as error:
        raise VsrError(
            f"{problem} ({_format_log(log) or summarize_error(error)}); {remedy}"
        ) from None
    finally:
        av.logging.set_level(None)


def _shorten_spec(spec: OutputSpec) -> OutputSpec:
    """The same output with `FRAME_COUNT` frames, the last held while the other tracks play."""
    frame_range = spec.frame_range[:FRAME_COUNT]
    timestamps = spec.timeline.timestamps[: len(frame_range) + 1]
    if spec.container != "mxf":
        timestamps = [
            *timestamps[:-1],
            timestamps[-1] + int(TRACK_SECONDS / spec.timeline.time_base),
        ]
    timeline = replace(spec.timeline, timestamps=timestamps)
    return replace(spec, frame_range=frame_range, timeline=timeline, is_end_trimmed=True)


def _list_lost_metadata(spec: OutputSpec, path: Path) -> list[str]:
    with spec.source.open_container() as source, av.open(path) as output:
        kept_tags = {key.lower() for owner in (output, *output.streams) for key in owner.metadata}
        lost_tags = [
            key for key in filter_metadata(source.metadata) if key.lower() not in kept_tags
        ]
        has_attachments = output.streams.attachments or any(map(is_cover_art, output.streams))
    subjects = [f"the tags {', '.join(lost_tags)} are"] if lost_tags else []
    if not has_attachments:
        subjects += [f"{mapping.label} is" for mapping in spec.mappings if mapping.type == "cover"]
    return [f"{subject} left out; a .mkv would keep that" for subject in subjects]


def _find_rejected_track(spec: OutputSpec, segment: Segment, path: Path) -> None:
    """Mux each track alone, and raise an error that names the first one to fail."""
    suffix, rate = spec.path.suffix, f"{float(spec.encoder.rate):.5g} fps"
    alternative = "write a .mov or .mp4" if spec.container == "matroska" else "write a .mkv"
    remedy = (
        "give --fps 24, 25 or 29.97, or write a .mov" if spec.container == "mxf" else alternative
    )
    with _explain_ffmpeg_error(f"{suffix} cannot hold this video at {rate}", remedy):
        mux_output(replace(spec, mappings=[]), [segment], segment.path, path)
    for mapping in spec.mappings:
        problem = f"{suffix} cannot hold {mapping.label}"
        with _explain_ffmpeg_error(problem, f"{alternative}, or remove that track"):
            mux_output(replace(spec, mappings=[mapping]), [segment], segment.path, path)


def _encode_blank_segment(spec: OutputSpec, segment: Segment) -> None:
    name, remedy = spec.encoder.preset_name, "try another --preset, size or --encoder-option"
    if "nvenc" in name:
        remedy = f"{NVENC_REMEDY}; else use --preset {name.split('-')[0]}"
    with _explain_ffmpeg_error(f"{name} cannot encode this", remedy) as log:
        segment.write_frames(spec.encoder, repeat(spec.encoder.template_frame), lambda _: None)
    if rejected := [entry for entry in log if BAD_PARAMETER.search(entry[2])]:
        raise VsrError(
            f"{spec.encoder.preset.encoder} rejects a parameter ({_format_log(rejected)}); "
            "correct it in --encoder-option"
        )


def run_preflight(spec: OutputSpec, directory: Path) -> tuple[Path, list[str]]:
    """Returns a segment in `directory` that has the render's stream headers, and warnings."""
    spec, path = _shorten_spec(spec), directory / "muxed"
    segment = Segment(spec.frame_range, directory / "blank.segment")
    _encode_blank_segment(spec, segment)
    if not spec.container:
        return segment.path, []
    try:
        problem = f"{spec.path.suffix} cannot hold these tracks together"
        with _explain_ffmpeg_error(problem, "try another container"):
            mux_output(spec, [segment], segment.path, path)
    except VsrError:
        _find_rejected_track(spec, segment, path)
        raise
    return segment.path, _list_lost_metadata(
        spec, path
    ) if spec.source.is_video and spec.copy_metadata else []
