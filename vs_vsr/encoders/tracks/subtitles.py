"""Copy or transcode a subtitle track."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple, cast

import av
import numpy as np
from av.container import OutputContainer
from av.subtitles.subtitle import SubtitleSet

from vs_vsr.decoders.packets import get_codec_name
from vs_vsr.media.text import decode_text
from vs_vsr.media.time_range import TimeRange
from vs_vsr.media.track import Track

from .bitmap_subtitles import BITMAP_CODECS, BitmapHistory

MILLISECOND = Fraction(1, 1000)


def _create_packet(data: bytes) -> Any:
    packet = av.Packet(data)
    packet.is_keyframe = True
    return packet


def _convert_to_utf8(packet: Any, charset: str | None) -> Any:
    if not charset or (data := decode_text(bytes(packet), charset).encode()) == bytes(packet):
        return packet
    converted = _create_packet(data)
    converted.pts, converted.time_base = packet.pts, packet.time_base
    return converted


def _convert_header(context: Any, charset: str | None) -> None:
    """The header of an ASS track has the style and font names."""
    if charset and context.extradata:
        context.extradata = decode_text(context.extradata, charset).encode()


def set_default_canvas(target: Any, width: int, height: int) -> None:
    """DVD subtitles that state no canvas are positioned on one of the source video's size."""
    extradata = target.codec_context.extradata or b""
    if get_codec_name(target) == "dvd_subtitle" and b"size:" not in extradata:
        target.codec_context.extradata = b"size: %dx%d\n" % (width, height) + extradata


def _set_timing(packet: Any, target: Any, start: int, end: int) -> Any:
    packet.stream, packet.time_base = target, MILLISECOND
    packet.pts, packet.dts, packet.duration = start, start, end - start
    return packet


class SubtitleCopier:
    def __init__(
        self, stream: Any, track: Track, output: OutputContainer, time_range: TimeRange
    ) -> None:
        self.target = output.add_stream_from_template(stream, opaque=True)
        self._track, self._time_range, self._min_start = track, time_range, 0
        # MP4 needs distinct timestamps, and hides a last packet of zero duration.
        self._min_duration = int(output.format.name != "matroska")
        self._history = BitmapHistory(stream) if get_codec_name(stream) in BITMAP_CODECS else None
        # The number of packets before the first that starts in the range.
        self._history_length = np.argmax([*(track.timestamps >= time_range.start), True])
        _convert_header(self.target.codec_context, track.charset)

    def _emit_packet(self, packet: Any, times: tuple[float, float], has_end: bool) -> Any:
        start = max(round(times[0] * 1000), self._min_start)
        self._min_start = start + self._min_duration
        end = max(self._min_start, round(times[1] * 1000) if has_end else 0)
        return _set_timing(packet, self.target, start, end)

    def process_packet(self, n: int, packet: Any) -> Iterator[Any]:
        # Bitmap subtitles often have no duration, because a later packet clears them.
        time, duration = self._track.timestamps[n], self._track.durations[n]
        start = self._time_range.start
        if self._history and n < self._history_length:
            self._history.add_packet(time, packet)
            times = self._time_range.intersect(time, duration) if duration else (0, 0)
            if times and n == self._history_length - 1:
                for data in self._history.get_visible_packets(start):
                    yield self._emit_packet(_create_packet(data), times, bool(duration))
        elif times := self._time_range.intersect(time, duration or 1e-4):
            converted = _convert_to_utf8(packet, self._track.charset)
            yield self._emit_packet(converted, times, bool(duration))

    def flush(self) -> Iterator[Any]:
        return iter(())


class Cue(NamedTuple):
    end: int
    event: bytes  # ASS: eight fields, then the text


class SubtitleTranscoder:
    """QuickTime shows one cue at a time, so overlapping cues are split and their text stacked."""

    def __init__(
        self, stream: Any, track: Track, codec: str, output: OutputContainer, time_range: TimeRange
    ) -> None:
        self._decoder = stream.codec_context
        _convert_header(self._decoder, track.charset)
        self._decoder.open()
        self.target = cast(Any, output.add_stream(codec))
        self.target.codec_context.subtitle_header = self._decoder.subtitle_header
        self.target.codec_context.time_base = self.target.time_base = MILLISECOND
        self._track, self._time_range, self._position = track, time_range, 0
        self._active_cues: list[Cue] = []

    def _encode_until(self, time: int) -> Iterator[Any]:
        while self._active_cues and self._position < time:
            end = min(time, *(cue.end for cue in self._active_cues))
            first, *others = (cue.event for cue in self._active_cues)
            event = rb"{\r}\N".join([first, *(event.split(b",", 8)[-1] for event in others)])
            subtitle = SubtitleSet.create(event, 0, end - self._position)
            packet = self.target.codec_context.encode_subtitle(subtitle)
            yield _set_timing(packet, self.target, self._position, end)
            self._position = end
            self._active_cues = [cue for cue in self._active_cues if cue.end > end]
        self._position = max(self._position, time)

    def process_packet(self, n: int, packet: Any) -> Iterator[Any]:
        times = self._time_range.intersect(self._track.timestamps[n], self._track.durations[n])
        if not times:
            return
        try:
            events = self._decoder.decode2(_convert_to_utf8(packet, self._track.charset)) or ()
        except av.FFmpegError:  # One damaged cue must not fail the render.
            return
        start, end = (round(time * 1000) for time in times)
        yield from self._encode_until(start)
        self._active_cues += [Cue(end, event.ass) for event in events if end > self._position]

    def flush(self) -> Iterator[Any]:
        return self._encode_until(max((cue.end for cue in self._active_cues), default=0))
