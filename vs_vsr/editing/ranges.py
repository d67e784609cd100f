"""Choose the ranges of one source to render."""

from collections.abc import Iterable, Sequence
from itertools import chain

from .model import Event, Media

MAX_ALIGNMENT_FRAMES = 1001  # Any two standard frame rates are in phase again within this many.


def merge_ranges(ranges: Iterable[range]) -> list[range]:
    """Join the ranges that overlap or touch."""
    merged: list[range] = []
    for frames in sorted(ranges, key=lambda frames: frames.start):
        if merged and frames.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, frames.stop))
        else:
            merged.append(frames)
    return merged


def get_clamped_range(event: Event, media: Media, handle_count: int = 0) -> range:
    frames = event.get_frame_range(media)
    stop = min(frames.stop + handle_count, media.frame_count)
    return range(max(frames.start - handle_count, 0), stop)


def contains_range(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


def _select_best_range(candidates: Iterable[range], events: list[Event], media: Media) -> range:
    """The first of `candidates` that shifts the fewest frames of `events`."""
    counts = {}
    for frames in candidates:
        counts[frames] = sum(event.count_shifted_frames(media, frames) for event in events)
        if not counts[frames]:
            break
    return min(counts, key=counts.__getitem__)


def _align_range(frames: range, events: list[Event], media: Media) -> range:
    """Extend `frames` until clips at another rate or speed keep their cadence in it."""
    starts = range(frames.start, -1, -1)[:MAX_ALIGNMENT_FRAMES]
    frames = _select_best_range((range(start, frames.stop) for start in starts), events, media)
    # A reversed clip counts from the end.
    stops = range(frames.stop + 1, media.frame_count + 1)[:MAX_ALIGNMENT_FRAMES]
    extended = (range(frames.start, stop) for stop in stops)
    return _select_best_range(chain([frames], extended), events, media)


def select_ranges(events: Sequence[Event], media: Media, handle_count: int) -> list[range]:
    padded = {event: get_clamped_range(event, media, handle_count) for event in events}
    return [
        _align_range(frames, [e for e in events if contains_range(frames, padded[e])], media)
        for frames in merge_ranges(padded.values())
    ]
