"""Copy or transcode an audio track."""

import sys
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, cast

import av
import numpy as np
import vapoursynth as vs
from av.container import OutputContainer

from vs_vsr.decoders.timestamps import SYNC_TOLERANCE
from vs_vsr.media.time_range import TimeRange
from vs_vsr.media.track import Track

MICROSECOND = Fraction(1, 1000000)
MXF_SAMPLE_RATE = 48000  # It is also used where an encoder lacks the source's rate.
PREROLL = 0.05  # seconds before the start that prime the decoder
# The layouts that have an AAC channel configuration. Apple's players reject any other.
AAC_LAYOUTS = ("mono", "stereo", "3.0", "4.0", "5.0", "5.1", "7.1")


class AudioCopier:
    def __init__(
        self, stream: Any, track: Track, output: OutputContainer, time_range: TimeRange
    ) -> None:
        self.target = output.add_stream_from_template(stream, opaque=True)
        self._sample_rate = stream.codec_context.sample_rate
        starts = track.timestamps - time_range.start
        ends = track.timestamps + track.durations - time_range.start
        self._is_kept = ends + np.minimum(track.durations, PREROLL) >= 0
        if time_range.end is not None:
            self._is_kept &= track.timestamps < time_range.end
        # A packet that overlaps earlier audio is dropped.
        tolerance = np.maximum(track.durations[:-1] / 2, SYNC_TOLERANCE)
        self._is_kept[1:] &= starts[1:] >= np.maximum.accumulate(ends)[:-1] - tolerance
        self._timestamps = np.round(starts * self._sample_rate).astype(np.int64)
        self._durations = np.round(track.durations * self._sample_rate).astype(np.int64)
        if output.format.name == "matroska":
            self._timestamps = np.maximum.accumulate(self._timestamps)
        else:  # Timestamps must increase strictly.
            kept, steps = self._timestamps[self._is_kept], np.arange(self._is_kept.sum())
            self._timestamps[self._is_kept] = np.maximum.accumulate(kept - steps) + steps
        # The source's initial_padding may count dropped packets, and would then hide audio.
        padding = -self._timestamps[self._is_kept][:1].sum()
        self.target.codec_context.initial_padding = max(0, int(padding))

    def process_packet(self, n: int, packet: Any) -> Iterator[Any]:
        if self._is_kept[n]:
            packet.stream, packet.time_base = self.target, Fraction(1, self._sample_rate)
            packet.pts = packet.dts = int(self._timestamps[n])
            packet.duration = int(self._durations[n])
            yield packet

    def flush(self) -> Iterator[Any]:
        return iter(())


def _resolve_layout(layout: av.AudioLayout) -> av.AudioLayout:
    """Replace an unspecified channel order with the default one for that channel count."""
    try:
        is_unspecified = layout.name.endswith("channels")
        return av.AudioLayout(f"{layout.nb_channels}c") if is_unspecified else layout
    except ValueError:
        return layout


def _select_aac_layout(layout: av.AudioLayout) -> av.AudioLayout:
    """The smallest of AAC_LAYOUTS that has every channel of `layout`."""

    def get_positions(layout: av.AudioLayout) -> set[str]:
        return {{"SL": "BL", "SR": "BR"}.get(each.name, each.name) for each in layout.channels}

    for candidate in map(av.AudioLayout, AAC_LAYOUTS):
        has_positions = get_positions(layout) <= get_positions(candidate)
        if has_positions and candidate.nb_channels >= layout.nb_channels:
            return candidate
    return av.AudioLayout("stereo" if layout.nb_channels < 3 else "7.1")


class AudioEncoder:
    """Encodes frames of any layout and sample rate into a stream without gaps.

    The stream is padded with silence until `end` (in input seconds), or to `time_range.end`.
    """

    def __init__(
        self,
        output: OutputContainer,
        codec: str,
        layout: av.AudioLayout,
        sample_rate: int,
        end: float,
        time_range: TimeRange,
    ) -> None:
        is_supported = sample_rate in (av.Codec(codec, "w").audio_rates or [sample_rate])
        rate = sample_rate if is_supported and output.format.name != "mxf" else MXF_SAMPLE_RATE
        self._sample_rate, self._layout = rate, _resolve_layout(layout)
        if codec == "aac":
            self._layout = _select_aac_layout(self._layout)
        self.target = cast(Any, output.add_stream(codec, rate, layout=self._layout))
        if codec == "aac":
            self.target.codec_context.bit_rate = min(96000, 4 * rate) * layout.nb_channels
        elif codec == "flac":
            self.target.codec_context.format = "s32"
        self._max_samples = sys.maxsize
        if time_range.end is not None:
            self._max_samples = round((time_range.end - time_range.start) * rate)
        self._min_samples, self._sample_count = round((end - time_range.start) * rate), 0
        self._resampler: av.AudioResampler | None = None
        self._source_format: tuple[str, str, int] | None = None

    def _encode_samples(self, samples: Any) -> Iterator[Any]:
        samples = np.ascontiguousarray(samples[:, : max(0, self._max_samples - self._sample_count)])
        if samples.shape[1]:
            frame = av.AudioFrame.from_ndarray(samples, "fltp", self._layout)
            frame.sample_rate, frame.time_base = self._sample_rate, Fraction(1, self._sample_rate)
            frame.pts = self._sample_count
            self._sample_count += samples.shape[1]
            yield from self.target.encode(frame)

    def _encode_silence(self, end_sample: int) -> Iterator[Any]:
        # A second at a time: aresample would hold a whole gap in memory, and one can last an hour.
        end_sample = min(end_sample, self._max_samples)
        while (count := min(self._sample_rate, end_sample - self._sample_count)) > 0:
            yield from self._encode_samples(np.zeros((self._layout.nb_channels, count), np.float32))

    def _resample_frame(self, source: av.AudioFrame | None) -> Iterator[Any]:
        for frame in self._resampler.resample(source) if self._resampler else ():
            samples, position = frame.to_ndarray(), self._sample_count
            start = position if frame.time is None else round(frame.time * self._sample_rate)
            # Samples play back to back, so a gap needs silence and an overlap needs a trim.
            if not position or abs(start - position) > SYNC_TOLERANCE * self._sample_rate:
                yield from self._encode_silence(start)
                samples = samples[:, max(0, self._sample_count - start) :]
            yield from self._encode_samples(samples)

    def encode_frame(self, frame: av.AudioFrame) -> Iterator[Any]:
        """`frame.time` is in output seconds."""
        source_format = frame.format.name, frame.layout.name, frame.sample_rate
        if source_format != self._source_format:
            yield from self._resample_frame(None)
            self._source_format = source_format
            self._resampler = av.AudioResampler("fltp", self._layout, self._sample_rate)
        yield from self._resample_frame(frame)

    def flush(self) -> Iterator[Any]:
        yield from self._resample_frame(None)
        yield from self._encode_silence(self._min_samples)
        yield from self.target.encode(None)


class AudioTranscoder:
    def __init__(
        self, stream: Any, track: Track, codec: str, output: OutputContainer, time_range: TimeRange
    ) -> None:
        self._decoders = {
            i: stream.container.streams[i].codec_context for i in track.stream_indexes
        }
        self._timestamps = track.timestamps - time_range.start
        layouts = [
            (av.AudioLayout(name), rate) for name, rate in track.layouts if "channels" not in name
        ]
        for decoder in self._decoders.values():
            decoder.pkt_timebase = MICROSECOND
            layouts.append((decoder.layout, decoder.sample_rate))
        layout = max((layout for layout, _ in layouts), key=lambda layout: layout.nb_channels)
        sample_rate = max(rate for _, rate in layouts)
        self._duration = (time_range.end or track.end) - time_range.start
        self._encoder = AudioEncoder(output, codec, layout, sample_rate, track.end, time_range)
        self.target = self._encoder.target

    def _decode_packet(self, decoder: Any, packet: Any) -> Iterator[Any]:
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError:  # A damaged packet becomes silence.
            return
        for frame in frames:
            frame.time_base = MICROSECOND
            yield from self._encoder.encode_frame(frame)

    def process_packet(self, n: int, packet: Any) -> Iterator[Any]:
        if -2 < self._timestamps[n] < self._duration + 1:
            packet.pts = packet.dts = round(self._timestamps[n] / MICROSECOND)
            packet.time_base, packet.duration = MICROSECOND, 0
            yield from self._decode_packet(self._decoders[packet.stream_index], packet)

    def flush(self) -> Iterator[Any]:
        for decoder in self._decoders.values():
            yield from self._decode_packet(decoder, None)
        yield from self._encoder.flush()


def encode_script_audio(
    node: vs.AudioNode, codec: str, output: OutputContainer, time_range: TimeRange
) -> Iterator[Any]:
    """Add the stream to `output` at once, and produce its packets lazily."""
    layout, rate = av.AudioLayout(hex(node.channel_layout)), node.sample_rate
    end = node.num_samples / rate
    duration = min(end, time_range.end or end) - time_range.start
    encoder = AudioEncoder(output, codec, layout, rate, end, time_range)
    sample_format = "fltp" if node.sample_type == vs.FLOAT else f"s{8 * node.bytes_per_sample}p"

    def generate_packets() -> Iterator[Any]:
        position, start = 0, max(0, round(time_range.start * rate))
        stop = start + round(duration * rate) + 1
        for source in node[start:stop].frames() if duration > 0 else ():
            samples = np.array([np.asarray(source[i]) for i in range(node.num_channels)])
            # VapourSynth exposes signed samples as unsigned.
            signed = samples.view(samples.dtype.str.replace("u", "i"))
            frame = av.AudioFrame.from_ndarray(signed, sample_format, layout)
            frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), position
            position += frame.samples
            yield from encoder.encode_frame(frame)
        yield from encoder.flush()

    return generate_packets()
