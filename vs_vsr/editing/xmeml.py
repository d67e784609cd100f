"""Final Cut Pro 7 XML. Clips count frames from their file's start, so relinking shifts them."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from vs_vsr.clip_tools.shaping import Size
from vs_vsr.media.timecode import Timecode
from vs_vsr.utils.errors import VsrError

from .model import EPSILON, Document, Event, Excerpt, Media, MediaReference, cover_interval
from .time_map import Positions, TimeMap
from .timecode import MIDNIGHT
from .xml_elements import (
    find_parameter,
    read_number,
    read_rate,
    read_text,
    write_rate,
    write_value,
)
from .xml_motion import compensate_motion

HEADER = b'<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE xmeml>\n'
PREMIERE_TICKS_PER_SECOND = 254_016_000_000


def _read_frame_size(sequence: Element) -> Size | None:
    path = "media/video/format/samplecharacteristics"
    width, height = (int(read_number(sequence, f"{path}/{tag}")) for tag in ("width", "height"))
    if read_text(sequence, f"{path}/pixelaspectratio").startswith("HD-"):  # such as 1440×1080
        width = height * 16 // 9
    return (width, height) if width > 0 and height > 0 else None


def _is_enabled(element: Element) -> bool:
    return read_text(element, "enabled").upper() != "FALSE"


def _read_time_map(item: Element) -> tuple[TimeMap, bool]:
    """Also returns whether positions count backward from the media's end."""
    speed, reverse, graph = (
        Element("absent") if (found := find_parameter(item, "timeremap", name)) is None else found
        for name in ("speed", "reverse", "graphdict")
    )
    percent = read_number(speed, "value", 100)
    points = sorted(
        (read_number(k, "when"), read_number(k, "value")) for k in graph.iter("keyframe")
    )
    if not points[1:]:
        start = read_number(item, "in")
        points = [] if percent else [(start, start), (read_number(item, "out"), start)]
    is_reversed = percent < 0 or read_text(reverse, "value").upper() == "TRUE"
    is_graph_reversed = bool(points) and points[-1][1] <= points[0][1]
    return TimeMap(abs(percent) / 100, tuple(points)), is_reversed and not is_graph_reversed


class XmlEvent(Event):
    def __init__(
        self, item: Element, file: Element, sequence: Element, is_audio: bool, is_enabled: bool
    ) -> None:
        self._item, self._file, self._sequence_size = item, file, _read_frame_size(sequence)
        self._is_audio, self.is_visible = is_audio, is_enabled and not is_audio
        self._rate = read_rate(item) or read_rate(sequence)
        self._time_map, self._is_mirrored = _read_time_map(item)
        self.label = f"clip {read_text(item, 'name')!r}"
        if self._rate <= 0:
            raise VsrError(f"{self.label} has no <rate>, and neither has its sequence")
        self._in = max(0, read_number(item, "in"))
        self._out = max(self._in + 1, read_number(item, "out"))
        self.reference = MediaReference(
            read_text(file, "pathurl"),
            tuple(filter(None, (read_text(file, "name"), read_text(item, "name")))),
            read_text(file, "timecode/reel/name"),
        )

    def get_default_timecode(self, media: Media) -> Timecode:
        return Timecode.parse(read_text(self._file, "timecode/string")) or MIDNIGHT

    def _get_media_rate(self, media: Media) -> float:
        return media.get_effective_rate(read_rate(self._file), read_number(self._file, "duration"))

    def _get_origin(self, media: Media) -> tuple[float, float]:
        """The source frame at position 0, and the source frames per unit of position."""
        step = self._get_media_rate(media) / self._rate
        if self._is_mirrored:
            return media.frame_count - step * read_number(
                self._item, "subclipinfo/endoffset"
            ), -step
        return step * read_number(self._item, "subclipinfo/startoffset"), step

    def _get_source_frames(self, media: Media, shift: float = 0) -> Positions:
        """The fractional source frame at the start of each of its frames, and at its end."""
        origin, step = self._get_origin(media)
        times = np.arange(self._in, self._out + 1) + shift
        return origin + step * self._time_map.get_positions(times)

    def _get_position_bounds(self, media: Media, frames: range) -> tuple[float, float]:
        origin, step = self._get_origin(media)
        low, high = sorted((edge - origin) / step for edge in (frames.start, frames.stop))
        return low, high

    def get_frame_range(self, media: Media) -> range:
        frames = self._get_source_frames(media)
        low, high = float(frames.min()), float(frames.max())
        if self._time_map == TimeMap():
            return cover_interval(low, high)
        # A retimed clip's ends are rounded, and frame blending reads one frame more.
        middle = min((low + high) / 2, high - 1) if high > media.frame_count else (low + high) / 2
        return media.extend_range(cover_interval(middle, middle), low, high + 1)

    def count_shifted_frames(self, media: Media, frames: range) -> int:
        """`<in>` is a whole number of the clip's frames, which may not be one of the file's."""
        start, _ = self._time_map.find_window(self._in, *self._get_position_bounds(media, frames))
        if abs(error := start - round(start)) < EPSILON:
            return 0
        if self._is_audio:
            return int(self._out - self._in)
        sign = -1 if self._is_mirrored else 1
        before, after = (
            np.floor(sign * self._get_source_frames(media, shift)[:-1] + EPSILON)
            for shift in (0, error)
        )
        return int(np.count_nonzero(before != after))

    def relink(self, excerpt: Excerpt) -> None:
        item = self._item
        low, high = self._get_position_bounds(excerpt.source, excerpt.frames)
        start, end = self._time_map.find_window(self._in, low, high)
        shift = round(start)
        self._crop_speed_graph(shift, end, low)
        for owner in (item, *item.iterfind("marker")):
            for tag in ("in", "out"):
                if (time := read_number(owner, tag, -1)) >= 0:
                    write_value(owner, tag, time - shift)
        for keyframe in item.iterfind("filter/effect/parameter/keyframe"):
            write_value(keyframe, "when", read_number(keyframe, "when") - shift)
        for ticks in (*item.iterfind("pproTicksIn"), *item.iterfind("pproTicksOut")):
            tick_shift = start / self._rate * PREMIERE_TICKS_PER_SECOND
            ticks.text = str(max(0, round(read_number(ticks, ".") - tick_shift)))
        write_value(item, "duration", round(end - start))
        if (master_id := item.find("masterclipid")) is not None:  # A master clip has one file.
            master_id.text = f"masterclip-{excerpt.path.name}"
        for subclip in item.findall("subclipinfo"):
            item.remove(subclip)
        if not self._is_audio:
            compensate_motion(item, excerpt, self._sequence_size)
        file = self._describe_excerpt(excerpt)
        item[:] = [file if child.tag == "file" else child for child in item]
        _mark_square_pixels(item)

    def _crop_speed_graph(self, start: float, end: float, origin: float) -> None:
        """Keep the part from time `start` to `end`, with positions counted from `origin`."""
        if (graph := find_parameter(self._item, "timeremap", "graphdict")) is None:
            return
        keyframes = sorted(graph.findall("keyframe"), key=lambda k: read_number(k, "when"))
        for index, keyframe in enumerate(keyframes):
            time = read_number(keyframe, "when")
            if not start <= time <= end and 0 < index < len(keyframes) - 1:
                graph.remove(keyframe)
                continue
            time = min(max(time, start), end)
            position = float(self._time_map.get_positions(np.array([time]))[0])
            write_value(keyframe, "when", time)
            write_value(keyframe, "value", position - origin)
        if keyframes and graph.find("valuemax") is not None:
            values = (read_number(keyframe, "value") for keyframe in graph.iter("keyframe"))
            write_value(graph, "valuemax", np.ceil(max(values)))

    def _describe_excerpt(self, excerpt: Excerpt) -> Element:
        file, timecode = deepcopy(self._file), Timecode.parse(excerpt.timecode) or MIDNIGHT
        file.set("id", f"file-{excerpt.path.name}")
        write_rate(file, self._get_media_rate(excerpt.source))
        values: dict[str, str | float] = {
            "name": excerpt.path.name,
            "pathurl": excerpt.path.as_uri().replace("file:///", "file://localhost/", 1),
            "duration": len(excerpt.frames),
            "timecode/string": excerpt.timecode,
            "timecode/frame": timecode.count_frames(excerpt.source.rate),
            "timecode/displayformat": "DF" if timecode.is_drop_frame else "NDF",
        }
        sides = dict(zip(("width", "height"), excerpt.size, strict=True))
        values |= {f"media/video/samplecharacteristics/{tag}": n for tag, n in sides.items()}
        optional = sides | {"media/video/duration": len(excerpt.frames)}
        values |= {path: n for path, n in optional.items() if file.find(path) is not None}
        for path, value in values.items():
            write_value(file, path, value)
        for owner in file.iterfind("timecode"):
            write_rate(owner, excerpt.source.rate)
        return file


def _mark_square_pixels(item: Element) -> None:
    values = {"pixelaspectratio": "square", "anamorphic": "FALSE", "fielddominance": "none"}
    for tag, value in values.items():
        for element in item.iter(tag):
            element.text = value


class XmlDocument(Document):
    def __init__(self, path: Path) -> None:
        try:
            self._root = ElementTree.parse(path).getroot()
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise VsrError(f"it is not valid XML ({error})") from None
        if self._root.tag != "xmeml":
            raise VsrError(
                f"its root is <{self._root.tag}>, not <xmeml>; export Final Cut Pro 7 XML or OTIO"
            )
        self._files = self._collect_file_definitions()
        self.events = list(self._iter_events())
        sizes = map(_read_frame_size, self._root.iter("sequence"))
        self.frame_size = next(filter(None, sizes), None)

    def _collect_file_definitions(self) -> dict[str | None, Element]:
        """A file is described where it first occurs, and has only its id elsewhere."""
        files = [file for file in self._root.iter("file") if len(file) and file.get("id")]
        return {file.get("id"): deepcopy(file) for file in reversed(files)}

    def _iter_events(self) -> Iterator[XmlEvent]:
        for sequence in self._root.iter("sequence"):
            for media_type in ("video", "audio"):
                for track in sequence.iterfind(f"media/{media_type}/track"):
                    for item in track.iterfind("clipitem[file]"):
                        file = item.findall("file")[0]
                        file = file if len(file) else self._files.get(file.get("id"), file)
                        is_enabled = _is_enabled(track) and _is_enabled(item)
                        if file.find("mediaSource") is None:  # That is a Premiere generator.
                            yield XmlEvent(item, file, sequence, media_type == "audio", is_enabled)

    def serialize(self) -> bytes:
        definitions = self._files | self._collect_file_definitions()
        for file in [file for file in self._root.iter("file") if file.get("id")]:
            definition = definitions.pop(file.get("id"), Element("file"))
            file[:], file.text = list(definition), definition.text
        return HEADER + ElementTree.tostring(self._root, "utf-8", xml_declaration=False) + b"\n"
