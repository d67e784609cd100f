"""Add the mapped streams and the metadata to an output container, and produce their packets."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from fractions import Fraction
from mmap import mmap
from pathlib import Path
from typing import Any

from av.container import InputContainer, OutputContainer
from av.stream import Discard, Disposition

from vs_vsr.decoders.input import Input
from vs_vsr.decoders.packets import iter_packets
from vs_vsr.media.boxes import find_boxes, map_file
from vs_vsr.media.time_range import TimeRange
from vs_vsr.media.timecode import offset_timecode

from .audio import AudioCopier, AudioTranscoder, encode_script_audio
from .mapping import StreamMapping, select_audio_encoder
from .metadata import add_cover_art, filter_metadata, find_tag, get_chapters, has_camera_tags
from .subtitles import SubtitleCopier, SubtitleTranscoder, set_default_canvas

StreamWriter = AudioCopier | AudioTranscoder | SubtitleCopier | SubtitleTranscoder
TRACK_ENABLED_FLAG = 1
SUBTITLE_HANDLERS = (b"sbtl", b"subp", b"text")
QUICKTIME_FORMATS = ("mp4", "mov")


def _disable_subtitle_tracks(data: mmap) -> None:
    for track in find_boxes(data, b"moov/trak"):
        header, handler = (next(find_boxes(data, p, track)) for p in (b"tkhd", b"mdia/hdlr"))
        if data[handler.payload + 8 : handler.payload + 12] in SUBTITLE_HANDLERS:
            data[header.payload + 3] &= ~TRACK_ENABLED_FLAG


@dataclass(frozen=True)
class TrackMuxer:
    """Writes all but the video. Without `copy_metadata`, no tag, chapter or timecode is copied."""

    source: Input
    mappings: list[StreamMapping]
    time_range: TimeRange
    copy_metadata: bool = True
    default_tags: dict[str, str] = field(default_factory=dict)  # timecode and reel_name

    def get_container_options(self, container: str) -> dict[str, str]:
        if container not in QUICKTIME_FORMATS:
            return {}
        flags = "+faststart+write_colr"
        if self.source.is_video and self.copy_metadata:
            with self.source.open_container() as demuxer:
                flags += "+use_metadata_tags" * has_camera_tags(demuxer)
        return {"movflags": flags}

    @contextmanager
    def add_streams(
        self, output: OutputContainer, first_frame: int, frame_rate: Fraction
    ) -> Iterator[list[Iterator[Any]]]:
        """Yield packet iterators, each in time order. The video must be stream 0 of `output`.

        `first_frame` is the number of the first written frame, counted at `frame_rate`.
        """
        with self.source.open_container() if self.source.is_video else nullcontext() as demuxer:
            iterators = self._add_mapped_streams(demuxer, output) if demuxer else []
            if demuxer and self.copy_metadata:
                self._copy_container_metadata(demuxer, output, first_frame, frame_rate)
            for node in self.source.audio_nodes:
                encoder = select_audio_encoder(output.format.name, node.num_channels)
                iterators.append(encode_script_audio(node, encoder, output, self.time_range))
            yield iterators

    def finalize(self, path: Path) -> None:
        """Call this after the output is closed.

        FFmpeg's QuickTime muxer enables the first subtitle track if none is the default.
        """
        if not (subtitles := [m for m in self.mappings if m.type == "subtitle"]):
            return
        with self.source.open_container() as demuxer:
            if any(demuxer.streams[m.index].disposition & Disposition.default for m in subtitles):
                return
        with map_file(path, writable=True) as data:
            if data[4:8] == b"ftyp":
                _disable_subtitle_tracks(data)

    def _create_writer(
        self, mapping: StreamMapping, stream: Any, output: OutputContainer
    ) -> StreamWriter:
        assert mapping.track
        if mapping.encoder:
            transcoder = AudioTranscoder if mapping.type == "audio" else SubtitleTranscoder
            return transcoder(stream, mapping.track, mapping.encoder, output, self.time_range)
        copier = AudioCopier if mapping.type == "audio" else SubtitleCopier
        return copier(stream, mapping.track, output, self.time_range)

    def _add_mapped_streams(
        self, demuxer: InputContainer, output: OutputContainer
    ) -> list[Iterator[Any]]:
        writers, cover_packets = {}, []
        for mapping in sorted(self.mappings, key=lambda mapping: mapping.track is None):
            stream = demuxer.streams[mapping.index]
            if mapping.track:
                writer = writers[mapping.index] = self._create_writer(mapping, stream, output)
                writer.target.disposition = stream.disposition
                if mapping.type == "subtitle":
                    set_default_canvas(
                        writer.target, self.source.clip.width, self.source.clip.height
                    )
                if self.copy_metadata:
                    writer.target.metadata.update(filter_metadata(stream.metadata))
            elif mapping.type == "cover":
                cover_packets += add_cover_art(stream, output)
            else:
                output.add_stream_from_template(stream)
        return [iter(cover_packets), self._iter_track_packets(demuxer, writers)]

    def _get_tag(self, demuxer: InputContainer, name: str) -> str:
        return find_tag(demuxer, name) or self.default_tags.get(name, "")

    def _copy_container_metadata(
        self, demuxer: InputContainer, output: OutputContainer, first_frame: int, rate: Fraction
    ) -> None:
        video = demuxer.streams[self.source.video_indexes[0]]
        output.metadata.update(filter_metadata(demuxer.metadata))
        output.streams[0].metadata.update(filter_metadata(video.metadata))
        if reel_name := self._get_tag(demuxer, "reel_name"):
            # QuickTime's timecode track takes it from the video stream, and MXF from the container.
            owner = output if output.format.name == "mxf" else output.streams[0]
            owner.metadata.update(filter_metadata({"reel_name": reel_name}))
        source_timecode = self._get_tag(demuxer, "timecode")
        if timecode := offset_timecode(
            source_timecode, first_frame, self.source.timeline.rate, rate
        ):
            output.metadata["timecode"] = timecode
        output.set_chapters(get_chapters(demuxer, self.time_range))

    def _iter_track_packets(
        self, demuxer: InputContainer, writers: dict[int, StreamWriter]
    ) -> Iterator[Any]:
        if not writers:
            return
        tracks = {key: self.source.tracks[key] for key in writers}
        keys = {index: key for key, track in tracks.items() for index in track.stream_indexes}
        for stream in demuxer.streams:  # A demuxer with an index then skips their bytes.
            if stream.index not in keys and not self.source.probe_size:
                stream.discard = Discard.all
        # Demuxing stops after the last packet that can be in the time range.
        end, counts = self.time_range.end, Counter[int]()
        required = {
            key: len(track.timestamps) if end is None else int((track.timestamps < end + 1).sum())
            for key, track in tracks.items()
        }
        for packet in iter_packets(demuxer, *(demuxer.streams[index] for index in keys)):
            key = keys[packet.stream_index]
            if counts[key] < len(tracks[key].timestamps):
                yield from writers[key].process_packet(counts[key], packet)
            counts[key] += 1
            if all(counts[key] >= count for key, count in required.items()):
                break
        for writer in writers.values():
            yield from writer.flush()
