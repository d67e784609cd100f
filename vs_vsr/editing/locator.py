"""Find the file of each event: by its URL, or by its name or reel in the media directories."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from vs_vsr.encoders.presets import get_container
from vs_vsr.encoders.record_tag import read_record_text
from vs_vsr.media.extensions import VIDEO_EXTENSIONS
from vs_vsr.utils.errors import VsrError

from .model import Event, Media
from .probe import probe_media
from .urls import convert_url_to_path

TRUNCATED_REEL_LENGTH = 8  # CMX 3600's limit
END_TOLERANCE = 2  # frames by which editors and FFmpeg may disagree on a file's length


def _normalize_name(name: str) -> str:
    """macOS decomposes accents, and editors replace the spaces of a reel with underscores."""
    return unicodedata.normalize("NFC", name).casefold().replace(" ", "_")


def _is_rendered_output(path: Path) -> bool:
    container = get_container(path)
    return bool(container and read_record_text(path, container))


def _count_common_parents(first: Path, second: Path) -> int:
    pairs = zip(reversed(first.parent.parts), reversed(second.parent.parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0].casefold() == pair[1].casefold(), pairs)))


def describe_range_mismatch(event: Event, media: Media) -> str | None:
    frames = event.get_frame_range(media)
    if 0 <= frames.start < media.frame_count >= frames.stop - END_TOLERANCE:
        return None
    timecode = media.timecode and media.timecode.format_offset(0, media.rate)
    start = f"starts at {timecode}" if timecode else "has no timecode"
    return (
        f"it needs frames {frames.start} to {frames.stop - 1} of {media.path}, which has "
        f"{media.frame_count} frames and {start}"
    )


class MediaLocator:
    def __init__(self, timeline_directory: Path, media_directories: list[Path]) -> None:
        self._timeline_directory, self._directories = timeline_directory, media_directories
        self._probe = cache(probe_media)

    @cached_property
    def _paths_by_name(self) -> dict[str, list[Path]]:
        paths = defaultdict[str, list[Path]](list)
        for directory in self._directories:
            for parent, subdirectories, names in directory.walk():
                subdirectories[:] = sorted(name for name in subdirectories if name[0] != ".")
                for path in (parent / name for name in sorted(names) if name[0] != "."):
                    paths[_normalize_name(path.name)].append(path)
                    if path.suffix.lower() in VIDEO_EXTENSIONS:
                        paths[_normalize_name(path.stem)].append(path)
        return dict(paths)

    @cached_property
    def _original_media(self) -> list[Media]:
        """An excerpt has its source's reel and timecode, and must not be taken for it."""
        paths = {path for paths in self._paths_by_name.values() for path in paths}
        videos = self._probe_all(p for p in sorted(paths) if p.suffix.lower() in VIDEO_EXTENSIONS)
        return [media for media in videos if not _is_rendered_output(media.path)]

    def _probe_all(self, paths: Iterable[Path]) -> list[Media]:
        unique = dict.fromkeys(path.resolve() for path in paths if path.is_file())
        return [media for path in unique if (media := self._probe(path))]

    def _iter_candidate_groups(self, event: Event) -> Iterator[list[Media]]:
        """From the most to the least specific evidence."""
        reference, path = event.reference, convert_url_to_path(event.reference.url)
        # Some editors leave a URL unescaped, and some escape a relative path.
        paths = [path, Path(reference.url.removeprefix("file://")), Path(unquote(str(path)))]
        for candidate in paths if reference.url else ():
            with suppress(OSError, ValueError):  # This system may not allow such a path.
                yield self._probe_all([self._timeline_directory / candidate])
        names = [*(candidate.name for candidate in paths), *reference.names]
        for name in (*names, *(Path(name).stem for name in names if _has_video_extension(name))):
            yield self._probe_all(self._paths_by_name.get(_normalize_name(name), []))
        if not (reel := _normalize_name(reference.reel)):
            return
        labelled = [
            (media, _normalize_name(name))
            for media in self._original_media
            for name in (media.reel, media.path.stem, media.path.name, media.path.parent.name)
        ]
        yield list(dict.fromkeys(media for media, name in labelled if name == reel))
        if len(reel) >= TRUNCATED_REEL_LENGTH:
            yield list(dict.fromkeys(media for media, name in labelled if name.startswith(reel)))

    def locate(self, event: Event) -> Media:
        """Raises an error unless exactly one file has the event's frames."""
        mismatch, url_path = None, convert_url_to_path(event.reference.url)
        reel = _normalize_name(event.reference.reel)
        for group in self._iter_candidate_groups(event):
            ranks = {
                media: (
                    _count_common_parents(media.path, url_path),
                    bool(reel) and _normalize_name(media.reel) == reel,
                )
                for media in group
                if not describe_range_mismatch(event, media)
            }
            best = [media for media, rank in ranks.items() if rank == max(ranks.values())]
            if best[1:]:
                raise VsrError(f"it could be {' or '.join(str(media.path) for media in best)}")
            if best:
                return best[0]
            if group and not mismatch:
                mismatch = describe_range_mismatch(event, group[0])
        raise VsrError(mismatch or "no readable video was found")


def _has_video_extension(name: str) -> bool:
    return Path(name).suffix.lower() in VIDEO_EXTENSIONS
