"""CMX 3600 edit decision lists. Excerpts keep their timecode, so only comments are relinked."""

import re
from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import groupby, pairwise
from pathlib import Path

from vs_vsr.media.text import decode_text, detect_charset
from vs_vsr.media.timecode import Timecode
from vs_vsr.utils.errors import VsrError

from .model import Document, Event, Excerpt, Media, MediaReference
from .timecode import count_frames_between

TIMECODE_PATTERN = r"\d\d?[:;]\d\d[:;]\d\d[:;.]\d{2,3}"
EVENT_LINE = re.compile(
    r"(?P<number>\d+)\s+(?P<reel>\S.*?)\s+(?P<channels>\S+)\s+"
    r"(?P<edit>C|D|W\d+|K(?:\s*[BO])?)(?:\s*\(F\))?(?:\s+(?P<length>\d+))?"
    rf"(?P<times>(?:\s+{TIMECODE_PATTERN}){{4}})",
    re.IGNORECASE,
)
SPEED_LINE = re.compile(
    rf"M2\s+(?P<reel>.*?)\s+(?P<speed>[-+]?\d+(?:[.,]\d*)?)\s+(?P<entry>{TIMECODE_PATTERN})",
    re.IGNORECASE,
)
MEDIA_COMMENT = re.compile(
    r"\s*\*?\s*(?P<side>FROM|TO|KEY|SOURCE) (?P<key>CLIP NAME|CLIP|FILE)\s*:[ \t]*"
    r"(?P<value>.*?)(?: FF)?\s*",  # Avid appends FF to the name of a freeze frame.
    re.IGNORECASE,
)
GENERATOR_REELS = {"BL", "BLK", "BLACK", "BARS", "GEN"}
PLACEHOLDER_REELS = {"AX", "AUX"}
RECORD_RATES = (24, 25, 30, 48, 50, 60)


@dataclass(eq=False)
class Line:
    number: int
    text: str
    appended: list[str] = field(default_factory=list)


@dataclass(eq=False)
class EdlEvent(Event):
    """One event line. A dissolve, wipe or key has two, with one event number."""

    label: str
    is_visible: bool
    reel: str
    source: tuple[Timecode, Timecode]
    record: tuple[Timecode, Timecode]
    is_drop_frame: bool
    transition_length: int  # record frames of the transition into it
    last_line: Line
    side: str = "FROM"
    overlap: int = 0  # record frames for which it continues under the next transition
    speed: float | None = None  # source frames a second
    entry: Timecode | None = None  # where a speed change starts
    record_rates: tuple[int, ...] = RECORD_RATES
    comments: list[tuple[Line, re.Match[str]]] = field(default_factory=list)
    reference: MediaReference = field(default_factory=MediaReference)

    def get_default_timecode(self, media: Media) -> Timecode:
        return Timecode(0, 0, self.is_drop_frame)

    def has_equal_durations(self, rate: Fraction) -> bool:
        return count_frames_between(*self.source, rate) == count_frames_between(*self.record, rate)

    def get_frame_range(self, media: Media) -> range:
        nominal_rate, origin = round(media.rate), media.timecode or self.get_default_timecode(media)
        record_rate = nominal_rate if nominal_rate in self.record_rates else self.record_rates[0]
        start, end = (count_frames_between(origin, label, media.rate) for label in self.source)
        record_length = count_frames_between(*self.record, Fraction(record_rate))
        step = (nominal_rate if self.speed is None else self.speed) / record_rate
        if self.entry is None:
            frames = range(start, max(end, start + 1))
            stop = end + self.overlap * step
            if nominal_rate == 2 * record_rate and self.source[1].frame < record_rate:
                stop += self.source[1].frame  # Some editors count such a source in frame pairs.
            return media.extend_range(frames, start, stop)
        # Resolve writes the source range as if the speed were normal, so only M2 gives the length.
        entry = count_frames_between(origin, self.entry, media.rate)
        distance = abs(step) * (record_length + self.overlap)
        if step >= 0:
            return media.extend_range(range(start, start + 1), entry, entry + distance)
        # Editors disagree on whether a reversed event enters at its earliest or its latest frame.
        stop = entry + 1 + distance * (entry == start)
        return media.extend_range(range(start, start + 1), entry - distance, stop)

    def relink(self, excerpt: Excerpt) -> None:
        for line, match in self.comments:
            value = str(excerpt.path) if _is_path_comment(match) else excerpt.path.name
            line.text = line.text[: match.start("value")] + value + line.text[match.end("value") :]
        if not any(match["key"].upper() == "CLIP NAME" for _, match in self.comments):
            self.last_line.appended.append(f"* {self.side} CLIP NAME: {excerpt.path.name}")


def _is_path_comment(match: re.Match[str]) -> bool:
    is_file_name = match["side"].upper() == "SOURCE" and not re.search(r"[/\\]", match["value"])
    return match["key"].upper() != "CLIP NAME" and not is_file_name


def _parse_timecode(text: str) -> Timecode:
    """Some editors write every separator of a drop-frame label as a semicolon."""
    timecode = Timecode.parse(text[:-3].replace(";", ":", 2) + text[-3:])
    assert timecode
    return timecode


def _parse_event(line: Line, is_drop_frame: bool) -> tuple[int, EdlEvent]:
    if not (match := EVENT_LINE.fullmatch(line.text.strip())):
        raise VsrError(
            f"line {line.number} is not a CMX 3600 event: {line.text.strip()!r}; it needs a "
            "number, a reel, a track, an edit type and four timecodes like 01:00:00:00"
        )
    times = [_parse_timecode(text) for text in match["times"].split()]
    return int(match["number"]), EdlEvent(
        f"event {match['number']}",
        bool(re.search("V|^B$", match["channels"].upper())),
        match["reel"],
        (times[0], times[1]),
        (times[2], times[3]),
        is_drop_frame or times[0].is_drop_frame,
        int(match["length"] or 0) if match["edit"][0].upper() in "DW" else 0,
        line,
    )


def _apply_speed_line(events: list[EdlEvent], line: Line) -> None:
    if not (match := SPEED_LINE.match(line.text.strip())):
        raise VsrError(
            f"line {line.number} is not an M2 speed change: {line.text.strip()!r}; it needs a "
            "reel, frames a second and a timecode"
        )
    entry = _parse_timecode(match["entry"])

    def rank_event(event: EdlEvent) -> tuple[bool, ...]:
        is_at_entry = event.source[0][:2] == entry[:2]
        has_length = event.record[0] != event.record[1]
        return event.reel == match["reel"], event.speed is None, is_at_entry, has_length

    event = max(events, key=rank_event)
    event.speed, event.entry = float(match["speed"].replace(",", ".")), entry


def _apply_notes(events: list[EdlEvent], lines: list[Line]) -> None:
    """Assign the lines that follow one event number to its outgoing and incoming sides."""
    matches = [(line, match) for line in lines if (match := MEDIA_COMMENT.fullmatch(line.text))]
    outgoing, incoming = events[0], events[-1]
    has_incoming_name = any(match["side"].upper() in ("TO", "KEY") for _, match in matches)
    if outgoing.reel.upper() in GENERATOR_REELS and not has_incoming_name:
        outgoing = incoming
    current = outgoing
    for line, match in matches:
        sides = {"FROM": outgoing, "TO": incoming, "KEY": incoming}
        current = sides.get(match["side"].upper(), current)
        current.comments.append((line, match))
    for line in lines:
        if line.text.lstrip().upper().startswith("M2"):
            _apply_speed_line(events, line)
    for previous, event in pairwise(events):
        previous.overlap, event.side = event.transition_length, "TO"
    for event in events:
        event.last_line = lines[-1] if lines else incoming.last_line
        values = [(_is_path_comment(m), m["value"]) for _, m in event.comments if m["value"]]
        event.reference = MediaReference(
            next((value for is_path, value in values if is_path), ""),
            tuple(value for is_path, value in values if not is_path),
            "" if event.reel.upper() in PLACEHOLDER_REELS else event.reel,
        )


def _parse_events(lines: list[Line]) -> list[EdlEvent]:
    entries: list[tuple[int, EdlEvent, list[Line]]] = []
    is_drop_frame = False
    for line in lines:
        text = line.text.strip().upper()
        if text.startswith("FCM"):
            is_drop_frame = "NON" not in text
        elif text[:1].isdecimal():
            entries.append((*_parse_event(line, is_drop_frame), []))
        elif text and entries:
            entries[-1][2].append(line)
    for _, group in groupby(entries, lambda entry: entry[0]):
        _, events, notes = zip(*group, strict=True)
        _apply_notes(list(events), [line for note_lines in notes for line in note_lines])
    return [event for _, event, _ in entries]


def _continue_outgoing_events(events: list[EdlEvent]) -> None:
    """The outgoing side of a transition may leave its name and speed to the event before."""
    for is_visible in (True, False):
        for previous, event in pairwise(e for e in events if e.is_visible == is_visible):
            is_adjacent = (previous.reel, previous.record[1]) == (event.reel, event.record[0])
            if event.overlap and is_adjacent and previous.source[1] == event.source[0]:
                if not event.comments:
                    event.reference = previous.reference
                if event.speed is None and previous.speed is not None:
                    event.speed, event.entry = previous.speed, event.source[0]
                    previous.overlap = event.overlap


def _infer_record_rates(events: list[EdlEvent]) -> tuple[int, ...]:
    """An EDL states no rate. These are the rates at which most events keep their duration."""
    max_frame = max((time.frame for event in events for time in event.record), default=0)
    scores = Counter(
        {
            rate: sum(e.has_equal_durations(Fraction(rate)) for e in events if not e.entry)
            for rate in RECORD_RATES
            if rate > max_frame
        }
    )
    best = tuple(rate for rate, score in scores.items() if score == max(scores.values()))
    return best or (max_frame + 1,)


class EdlDocument(Document):
    def __init__(self, path: Path) -> None:
        data = path.read_bytes()
        text = decode_text(data, detect_charset([data]) or "utf-8").removeprefix("\ufeff")
        self._newline = next(iter(re.findall(r"\r\n|\r|\n", text)), "\n")
        self._lines = [Line(*pair) for pair in enumerate(re.split(r"\r\n|\r|\n", text), 1)]
        events = _parse_events(self._lines)
        _continue_outgoing_events(events)
        record_rates = _infer_record_rates(events)
        for event in events:
            event.record_rates = record_rates
        self.events = [event for event in events if event.reel.upper() not in GENERATOR_REELS]

    def serialize(self) -> bytes:
        texts = (text for line in self._lines for text in (line.text, *line.appended))
        return self._newline.join(texts).encode(errors="surrogateescape")
