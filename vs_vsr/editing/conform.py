"""Plan a conform: which files to render for a timeline, and which events to relink to them."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from vs_vsr.clip_tools.shaping import Size, fit_size, round_to_multiple
from vs_vsr.filters.settings import Settings
from vs_vsr.media.extensions import IMAGE_EXTENSIONS
from vs_vsr.render.job import Fit, Job
from vs_vsr.render.source import prepare_source
from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.files import atomic_write

from .locator import MediaLocator, describe_range_mismatch
from .model import Document, Event, Excerpt, Media
from .ranges import contains_range, get_clamped_range, select_ranges
from .urls import convert_url_to_path

if TYPE_CHECKING:
    from vs_vsr.render.pipeline import Renderer

DEFAULT_FRAME_SIZE = 1920, 1080
MIN_SCALE = 1.05  # A clip that is this close to the target size is left alone.
GRAPHIC_EXTENSIONS = IMAGE_EXTENSIONS | {".ai", ".dpx", ".exr", ".mogrt", ".psd", ".svg", ".tga"}


@dataclass
class Inventory:
    """A timeline's events, by the media that they use."""

    events: dict[Media, list[Event]] = field(default_factory=lambda: defaultdict(list))
    graphics: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ExcerptPlan:
    job: Job
    excerpt: Excerpt
    events: list[Event]
    warnings: list[str]


def _is_graphic(event: Event) -> bool:
    path = convert_url_to_path(str(event.reference))
    return path.suffix.lower() in GRAPHIC_EXTENSIONS


def locate_media(document: Document, locator: MediaLocator) -> Inventory:
    """Audio and disabled clips need no media, since they can stay linked as they are."""
    inventory, missing = Inventory(), defaultdict[tuple[str, str], list[str]](list)
    for event in document.events:
        if _is_graphic(event):
            inventory.graphics.append(str(event.reference))
            continue
        try:
            media = locator.locate(event)
        except VsrError as error:
            if event.is_visible:
                missing[str(event.reference), str(error)].append(event.label)
        else:
            inventory.events[media].append(event)
    for (reference, cause), labels in missing.items():
        others = f" and {len(labels) - 1} more" if labels[1:] else ""
        inventory.problems.append(f"{reference} ({labels[0]}{others}): {cause}")
    return inventory


def compute_target_size(media: Media, settings: Settings, frame_size: Size | None) -> Size | None:
    """The size in square pixels, with no padding. None if the media is large enough."""
    aspect = media.size[0] * media.pixel_aspect / media.size[1]
    width, height = settings.width, settings.height
    if settings.scale:
        height = round_to_multiple(media.size[1] * Fraction(settings.scale), 2)
    elif not (width or height):
        width, height = frame_size or DEFAULT_FRAME_SIZE
    if width and height:
        size = fit_size(aspect, (width, height), (2, 2))
    elif width:
        size = width, round_to_multiple(width / aspect, 2)
    else:
        size = round_to_multiple((height or 0) * aspect, 2), height or 0
    return size if size[1] >= MIN_SCALE * media.size[1] else None


def assign_name_prefixes(paths: list[Path]) -> dict[Path, str]:
    """Cameras reuse file names, so a repeated one gets a digest of its directory."""
    # A control character in a name would break a line of an EDL, and is invalid in XML.
    stems = {path: "".join(c if c.isprintable() else "_" for c in path.stem) for path in paths}
    counts = Counter(map(str.casefold, stems.values()))
    return {
        path: stem
        + f"_{hashlib.sha256(bytes(path)).hexdigest()[:6]}" * (counts[stem.casefold()] > 1)
        for path, stem in stems.items()
    }


@dataclass(frozen=True)
class ExcerptPlanner:
    renderer: "Renderer"
    template: Job  # Its output gives the directory and the extension.
    handle_count: int
    frame_size: Size | None

    def _analyze_media(self, media: Media, job: Job) -> Media:
        """Replace the estimates from the headers with the values that a render will use."""
        analysis, _ = self.renderer.analyze(job)
        rate = analysis.input.timeline.rate.limit_denominator(60000)
        source = prepare_source(replace(job, fps=rate), analysis, rotate=True)
        return replace(
            media,
            size=(source.clip.width, source.clip.height),
            pixel_aspect=source.pixel_aspect,
            rate=rate,
            frame_count=len(source.timeline),
        )

    def plan_source(self, media: Media, events: list[Event], prefix: str) -> Iterator[ExcerptPlan]:
        job = replace(self.template, input=media.path, same_rate=True, is_in_batch=True)
        media, settings = self._analyze_media(media, job), job.filter.settings
        if not (size := compute_target_size(media, settings, self.frame_size)):
            return
        visible = [event for event in events if event.is_visible]
        for event in visible:
            if mismatch := describe_range_mismatch(event, media):
                raise VsrError(f"{event.label}: {mismatch}; check that the file is complete")
        origin = media.timecode or visible[0].get_default_timecode(media)
        job = replace(
            job,
            filter=job.filter.override(scale=None, width=size[0], height=size[1]),
            fit=Fit.STRETCH,
            fps=media.rate,  # Removing a pulldown would otherwise change it.
            # The handles are the network's warm-up, as far as they reach.
            context_frames=max(0, settings.warmup - self.handle_count),
        )
        remaining = {event: get_clamped_range(event, media) for event in events}
        for frames in select_ranges(visible, media, self.handle_count):
            covered = [event for event, used in remaining.items() if contains_range(frames, used)]
            shifts = {event: event.count_shifted_frames(media, frames) for event in covered}
            linked = [event for event in covered if event.is_visible or not shifts[event]]
            remaining = {event: used for event, used in remaining.items() if event not in linked}
            if not any(event.is_visible for event in linked):
                continue  # An earlier excerpt was extended over this one.
            name = f"{prefix}_{frames.start:06}-{frames.stop - 1:06}{job.output.suffix}"
            path = job.output.parent / name
            label = origin.format_offset(frames.start, media.rate)
            reel = next((event.reference.reel for event in linked if event.reference.reel), "")
            yield ExcerptPlan(
                replace(
                    job,
                    output=path,
                    start=str(frames.start),
                    end=str(frames.stop - 1),
                    default_tags={
                        "timecode": origin.format_offset(0, media.rate),
                        "reel_name": reel,
                    },
                ),
                Excerpt(path, media, frames, size, label),
                linked,
                [
                    f"{shifts[event]} frames of {event.label} will be one source frame off, "
                    "since its speed falls between frames; try other --handles"
                    for event in linked
                    if shifts[event]
                ],
            )


def write_relinked_timeline(
    document: Document, plans: list[ExcerptPlan], path: Path, overwrite: bool
) -> Path:
    """Without `overwrite`, a different file at `path` is kept, and the new one is numbered."""
    for plan in plans:
        for event in plan.events:
            event.relink(plan.excerpt)
    data = document.serialize()
    names = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    target = next(p for p in names if overwrite or not p.exists() or p.read_bytes() == data)
    with atomic_write(target) as temporary_path:
        temporary_path.write_bytes(data)
    return target
