"""Find the inputs of a batch, and name each one's output."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from vs_vsr.decoders import MediaType, detect_media_type
from vs_vsr.decoders.images import is_animated
from vs_vsr.media.extensions import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS
from vs_vsr.utils.errors import VsrError


@dataclass
class DirectoryListing:
    """Every entry of a directory is in exactly one of these."""

    videos: list[Path] = field(default_factory=list)
    images: list[Path] = field(default_factory=list)  # They form one sequence.
    skipped: dict[Path, str] = field(default_factory=dict)  # with the reason


def _get_name_pattern(path: Path) -> str:
    return re.sub(r"\d+", "#", path.stem.lower())


def _is_sequence(images: list[Path], videos: list[Path]) -> bool:
    """Beside videos, images may be posters, thumbnails, or a camera's photos."""
    video_patterns = {_get_name_pattern(video) for video in videos}
    counts = Counter(map(_get_name_pattern, images))
    return not videos or any(
        count > 1 and "#" in pattern and not pattern.startswith(tuple(video_patterns))
        for pattern, count in counts.items()
    )


def list_directory(directory: Path) -> DirectoryListing:
    listing = DirectoryListing()
    for path in sorted(directory.iterdir()):
        extension = path.suffix.lower()
        if path.name.startswith("."):
            listing.skipped[path] = "hidden"
        elif path.is_dir():
            listing.skipped[path] = "subdirectories are not searched"
        elif not path.is_file():
            listing.skipped[path] = "not a regular file"
        elif extension in IMAGE_EXTENSIONS:
            listing.images.append(path)
        elif (media_type := detect_media_type(path)) == MediaType.SCRIPT:
            listing.skipped[path] = "a script runs only if it is named as an input"
        # A file that is named like a video but cannot be read must fail, not be skipped.
        elif media_type == MediaType.VIDEO or extension in VIDEO_EXTENSIONS:
            listing.videos.append(path)
        else:
            listing.skipped[path] = "no video stream"
    animations = {path for path in listing.images if is_animated(path)}
    listing.videos = sorted([*listing.videos, *animations])
    listing.images = [path for path in listing.images if path not in animations]
    if not _is_sequence(listing.images, listing.videos):
        listing.skipped |= dict.fromkeys(listing.images, "still images beside videos")
        listing.images = []
    return listing


def expand_inputs(paths: list[Path]) -> tuple[list[Path], dict[Path, str]]:
    """Replace directories by their videos and image sequence. Also returns what is skipped."""
    inputs, skipped = [], dict[Path, str]()
    for path in paths:
        if not path.is_dir():
            inputs.append(path)
            continue
        listing = list_directory(path)
        if not (listing.videos or listing.images):
            raise VsrError(f"{path} holds no videos or images; its subdirectories are not searched")
        inputs += [path, *listing.videos] if listing.images else listing.videos
        skipped |= listing.skipped
    unique = dict.fromkeys(inputs)
    return list(unique), {path: reason for path, reason in skipped.items() if path not in unique}


def _list_output_stems(path: Path) -> list[str]:
    """In order of preference. The later ones distinguish more inputs."""
    return [path.name if path.is_dir() else path.stem, path.name, f"{path.parent.name}-{path.name}"]


def assign_outputs(inputs: list[Path], directory: Path, extension: str) -> dict[Path, Path]:
    if directory.exists() and not directory.is_dir():
        raise VsrError(
            f"{directory} is a file; end several inputs with a directory for the outputs"
        )
    # The next run would take the outputs for inputs.
    if any(path.parent.resolve() == directory.resolve() for path in inputs):
        raise VsrError(f"{directory} holds inputs; choose another directory for the outputs")
    stems = {path: list(enumerate(_list_output_stems(path))) for path in inputs}
    counts = Counter((rank, stem.lower()) for pairs in stems.values() for rank, stem in pairs)
    outputs: dict[Path, Path] = {}
    for path, pairs in stems.items():
        stem = next((stem for rank, stem in pairs if counts[rank, stem.lower()] == 1), None)
        if stem is None or (output := directory / (stem + extension)) in outputs.values():
            raise VsrError(f"{path} would share its output's name with another input; rename one")
        outputs[path] = output
    return outputs
