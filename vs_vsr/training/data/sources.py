"""The user's image and video files."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
from PIL import Image

from vs_vsr.media.extensions import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS
from vs_vsr.utils.errors import VsrError

SEGMENT_LENGTH = 40  # frames


@dataclass(frozen=True)
class SourceFiles:
    images: tuple[Path, ...]
    videos: tuple[Path, ...]

    @classmethod
    def find_files(cls, paths: list[Path]) -> "SourceFiles":
        """Every image and video in `paths`, which may be files or directories."""
        files: list[Path] = []
        for path in paths:
            if not path.exists():
                raise VsrError(f"{str(path)!r} does not exist; give images, videos or directories")
            files += sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
        images = tuple(f for f in files if f.suffix.lower() in IMAGE_EXTENSIONS)
        videos = tuple(f for f in files if f.suffix.lower() in VIDEO_EXTENSIONS)
        if not images + videos:
            raise VsrError(f"found no images or videos in {', '.join(map(str, paths))}")
        return cls(images, videos)

    def split_validation(
        self, validation: "SourceFiles | None"
    ) -> tuple["SourceFiles", "SourceFiles | None"]:
        """The training and the validation files, with no file in both."""
        if validation is None:
            validation = SourceFiles(self.images[4::20], self.videos[4::20])
        excluded = {path.resolve() for path in validation.images + validation.videos}
        images, videos = (
            tuple(path for path in paths if path.resolve() not in excluded)
            for paths in (self.images, self.videos)
        )
        if not images + videos:
            raise VsrError(
                "all of the data is held out for validation; give other files to train on"
            )
        return SourceFiles(images, videos), validation if excluded else None


def read_image(path: Path) -> Image.Image:
    with Image.open(path) as file:
        is_16_bit = file.mode.startswith("I;16")  # Pillow would clip these, not scale them.
        return (file.point(lambda value: value / 257) if is_16_bit else file).convert("RGB")


def read_segment(path: Path, index: int) -> list[Image.Image]:
    with av.open(str(path.resolve())) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        duration = SEGMENT_LENGTH / (stream.average_rate or 25) * av.time_base
        container.seek(int(index * duration) + (container.start_time or 0))
        frames = [*islice(container.decode(stream), SEGMENT_LENGTH)]
        if not frames:  # Some containers can seek past their last keyframe.
            container.seek(0)
            frames = [*islice(container.decode(stream), SEGMENT_LENGTH)]
    return [frame.to_image(width=frames[0].width, height=frames[0].height) for frame in frames]


def count_segments(path: Path) -> int:
    with av.open(str(path.resolve())) as container:
        frame_rate = container.streams.video[0].average_rate or 25
        return max(1, int((container.duration or 0) / av.time_base * frame_rate / SEGMENT_LENGTH))
