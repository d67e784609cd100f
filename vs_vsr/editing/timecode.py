"""Timecode labels in a timeline, whose rate is known only once their media is found."""

from fractions import Fraction

from vs_vsr.media.timecode import Timecode

MIDNIGHT = Timecode(0, 0, False)
SECONDS_PER_DAY = 24 * 3600


def count_frames_between(origin: Timecode, label: Timecode, rate: Fraction) -> int:
    """Both are counted as `origin` is. A `label` over 12 hours earlier is on the next day."""
    day = Timecode(SECONDS_PER_DAY, 0, origin.is_drop_frame).count_frames(rate)
    label = label._replace(is_drop_frame=origin.is_drop_frame)
    difference = label.count_frames(rate) - origin.count_frames(rate)
    return difference + day if difference < -day // 2 else difference
