"""SMPTE timecode arithmetic."""

import re
from fractions import Fraction
from typing import NamedTuple

TIMECODE_PATTERN = re.compile(r"(\d+):(\d+):(\d+)([:;.])(\d+)")


class Timecode(NamedTuple):
    seconds: int  # as the label counts them, which is not real time at NTSC rates
    frame: int
    is_drop_frame: bool

    @classmethod
    def parse(cls, text: str) -> "Timecode | None":
        if not (match := TIMECODE_PATTERN.fullmatch(text)):
            return None
        seconds = (int(match[1]) * 60 + int(match[2])) * 60 + int(match[3])
        return cls(seconds, int(match[5]), match[4] != ":")

    def _get_counting(self, rate: Fraction) -> tuple[int, int]:
        """The frame numbers per second, and how many drop-frame skips in nine minutes of ten."""
        nominal = get_nominal_rate(rate)
        return nominal, nominal // 15 if self.is_drop_frame and nominal % 30 == 0 else 0

    def count_frames(self, rate: Fraction) -> int:
        """The frames from 00:00:00:00 to this label."""
        (nominal, dropped), minutes = self._get_counting(rate), self.seconds // 60
        return self.seconds * nominal + self.frame - dropped * (minutes - minutes // 10)

    def format_offset(self, frame_count: int, rate: Fraction) -> str:
        """The label `frame_count` frames after this one."""
        count, (nominal, dropped) = self.count_frames(rate) + frame_count, self._get_counting(rate)
        tens, remainder = divmod(count, nominal * 600 - 9 * dropped)
        count += dropped * (9 * tens + max(0, remainder - dropped) // (nominal * 60 - dropped))
        seconds, frame = divmod(count, nominal)
        clock = f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return f"{clock}{';' if dropped else ':'}{frame:02}"


def get_nominal_rate(rate: Fraction) -> int:
    return max(1, round(rate))


def offset_timecode(
    timecode: str, frame_count: int, source_rate: Fraction, target_rate: Fraction
) -> str | None:
    """Convert `timecode` from `source_rate` to `target_rate`, and add `frame_count` frames.

    The conversion keeps the label's hours, minutes and seconds.
    """
    if not (start := Timecode.parse(timecode)):
        return None
    frame = round(start.frame * get_nominal_rate(target_rate) / get_nominal_rate(source_rate))
    may_drop = target_rate.denominator == 1001 or target_rate == source_rate
    converted = Timecode(start.seconds, frame, start.is_drop_frame and may_drop)
    return converted.format_offset(frame_count, target_rate)
