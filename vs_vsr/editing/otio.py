"""OpenTimelineIO files. Clips address their media by timecode, so only references are relinked."""

import math
from pathlib import Path
from typing import Any

import opentimelineio as otio
from opentimelineio.opentime import RationalTime, TimeRange

from vs_vsr.utils.errors import VsrError, summarize_error

from .model import Document, Event, Excerpt, Media, MediaReference, cover_interval
from .urls import convert_url_to_path


def _is_visible(clip: Any) -> bool:
    item = clip
    while item is not None:
        if not getattr(item, "enabled", True) or getattr(item, "kind", "") == "Audio":
            return False
        item = item.parent() if isinstance(item, otio.core.Composable) else None
    return True


def _get_reference(clip: Any) -> MediaReference:
    reference = clip.media_reference
    if isinstance(reference, otio.schema.ImageSequenceReference):
        return MediaReference(reference.abstract_target_url("#"))
    names = tuple(filter(None, (reference.name, clip.name)))
    reel = clip.metadata.get("cmx_3600", {}).get("reel", "")
    return MediaReference(getattr(reference, "target_url", ""), names, reel)


def _has_valid_times(clip: Any) -> bool:
    ranges = (r for r in (clip.source_range, clip.media_reference.available_range) if r is not None)
    times = (time for each in ranges for time in (each.start_time, each.duration))
    has_finite_speed = all(math.isfinite(getattr(e, "time_scalar", 1)) for e in clip.effects)
    return has_finite_speed and all(math.isfinite(t.value) and 0 < t.rate < math.inf for t in times)


class OtioEvent(Event):
    def __init__(self, clip: Any) -> None:
        self._clip, self.label = clip, f"clip {clip.name!r}"
        if not _has_valid_times(clip):
            raise VsrError(f"{self.label} has an invalid time, rate or speed; export it again")
        self.reference, self.is_visible = _get_reference(clip), _is_visible(clip)

    def _get_origin(self, media: Media) -> RationalTime:
        """The time that the clip gives to the file's first frame, at the rate that it plays."""
        if (available := self._clip.media_reference.available_range) is not None:
            rate = media.get_effective_rate(available.duration.rate, available.duration.value)
            return available.start_time.rescaled_to(rate)
        start = media.timecode.count_frames(media.rate) if media.timecode else 0
        origin, used = RationalTime(start, float(media.rate)), self._clip.source_range
        is_absolute = used is not None and used.start_time >= origin
        return origin if is_absolute else RationalTime(0, origin.rate)

    def get_frame_range(self, media: Media) -> range:
        clip, origin = self._clip, self._get_origin(media)
        effects = [effect for effect in clip.effects if isinstance(effect, otio.schema.TimeEffect)]
        is_linear = all(isinstance(effect, otio.schema.LinearTimeWarp) for effect in effects)
        if clip.source_range is None or not is_linear:  # A speed curve's data is private.
            return range(media.frame_count)
        speed = math.prod(effect.time_scalar for effect in effects)
        start, duration, head, tail = (
            0 if time is None else time.value_rescaled_to(origin.rate)
            for time in (
                clip.source_range.start_time - origin,
                clip.source_range.duration,
                *(clip.parent().handles_of_child(clip) if clip.parent() else (None, None)),
            )
        )
        frames = cover_interval(start, start + duration * (speed == 1))
        if speed >= 0:
            return media.extend_range(
                frames, start - head * speed, start + (duration + tail) * speed
            )
        # Editors disagree on whether a reversed clip starts at its earliest or its latest frame.
        distance = -speed * (duration + max(head, tail))
        return media.extend_range(frames, start - distance, start + 1 + distance)

    def relink(self, excerpt: Excerpt) -> None:
        clip, origin = self._clip, self._get_origin(excerpt.source)
        metadata = clip.media_reference.metadata
        start, duration = (
            RationalTime(count, origin.rate)
            for count in (origin.value + excerpt.frames.start, len(excerpt.frames))
        )
        reference = otio.schema.ExternalReference(
            excerpt.path.as_uri(), TimeRange(start, duration), metadata
        )
        reference.name = excerpt.path.name
        reference.available_image_bounds = clip.media_reference.available_image_bounds
        clip.media_reference = reference


class OtioDocument(Document):
    def __init__(self, path: Path) -> None:
        try:
            text = path.read_text("utf-8-sig")
            self._root = otio.adapters.read_from_string(text, "otio_json")
        except (ValueError, KeyError, TypeError, otio.exceptions.OTIOError) as error:
            raise VsrError(f"it is not valid OpenTimelineIO ({summarize_error(error)})") from None
        clips = list(self._root.find_clips()) if hasattr(self._root, "find_clips") else []
        self.events = [
            OtioEvent(clip)
            for clip in clips
            if not isinstance(clip.media_reference, otio.schema.GeneratorReference)
        ]
        # The timeline is written to another directory, where a relative URL would break.
        for reference in (clip.media_reference for clip in clips):
            name = "target_url" if hasattr(reference, "target_url") else "target_url_base"
            if url := getattr(reference, name, ""):
                target = convert_url_to_path(url)
                if not target.is_absolute() and (path.parent / target).exists():
                    setattr(reference, name, (path.parent / target).resolve().as_uri())

    def serialize(self) -> bytes:
        return otio.adapters.write_to_string(self._root, "otio_json").encode()
