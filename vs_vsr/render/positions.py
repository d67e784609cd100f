"""Resolve `--start` and `--end`, which are frame numbers, times or SMPTE timecodes."""

import re

from vs_vsr.decoders import Input
from vs_vsr.encoders.tracks.metadata import find_tag
from vs_vsr.media.timecode import Timecode, get_nominal_rate
from vs_vsr.media.timeline import Timeline, parse_position
from vs_vsr.utils.errors import VsrError

from .job import Job

DAY = Timecode(24 * 3600, 0, False)


def _parse_timecode(text: str | None) -> Timecode | None:
    """On the command line, "1:02:03.5" is a time, so a timecode needs ":" or ";"."""
    return Timecode.parse(text) if text and re.fullmatch(r"[\d:;]+", text) else None


def validate_positions(job: Job) -> None:
    for option, text in (("--start", job.start), ("--end", job.end)):
        if text and not _parse_timecode(text):
            parse_position(option, text)


def _read_start_timecode(source: Input) -> Timecode | None:
    if not source.is_video:
        return None
    with source.open_container() as container:
        return Timecode.parse(find_tag(container, "timecode"))


def _convert_timecode(option: str, text: str | None, source: Input) -> str | None:
    """A timecode as seconds from the first frame. Any other position is returned as it is."""
    if not (timecode := _parse_timecode(text)):
        return text
    rate = source.timeline.rate
    start = _read_start_timecode(source) or Timecode(0, 0, timecode.is_drop_frame)
    timecode = timecode._replace(is_drop_frame=start.is_drop_frame)  # Editors omit the ";".
    day_length = DAY._replace(is_drop_frame=start.is_drop_frame).count_frames(rate)
    frame_count = (timecode.count_frames(rate) - start.count_frames(rate)) % day_length
    length = round((source.timeline.get_time(len(source.timeline)) - source.timeline.origin) * rate)
    if frame_count > length or timecode.frame >= get_nominal_rate(rate):
        raise VsrError(
            f"{option} {text} is not a timecode of the input, which runs from "
            f"{start.format_offset(0, rate)} to {start.format_offset(length, rate)}"
        )
    # Slightly early, so that rounding cannot skip the frame.
    return f"{max(0, frame_count - 0.125) / float(rate):.6f}s"


def select_frame_range(job: Job, timeline: Timeline, source: Input) -> range:
    """The frames of the output's `timeline`. Timecodes are those of `source`."""
    start = _convert_timecode("--start", job.start, source)
    return timeline.select_range(start, _convert_timecode("--end", job.end, source))
