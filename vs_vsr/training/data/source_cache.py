"""Decoded ground truth, kept in host memory within a budget."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from vs_vsr.clip_tools.arrays import Pixels

from .drawing import draw_graphic
from .sources import SEGMENT_LENGTH, SourceFiles, count_segments, read_image, read_segment
from .workers import CAN_FORK, map_in_workers

SourceType = Literal["image", "video", "drawing"]
SourceKey = tuple[SourceType, int, int]  # the type, the file's or drawing's index, the segment's
MAX_CACHE_BYTES = 5 << 30
CELL_SIZE = 16  # pixels on a side of one cell of the detail map
MAX_SEGMENT_COUNT = 200  # of one video
DRAWING_COUNT, DRAWING_SIZE = 900, 384
MAX_IMAGE_HEIGHT = 1100  # A camera's full resolution is mostly noise and blur.
MAX_VIDEO_HEIGHT = 600  # A larger video is halved, to hide its own compression.


class DecodedSource(NamedTuple):
    pixels: Pixels
    detail_map: NDArray[np.float32]


class Crop(NamedTuple):
    pixels: Pixels
    top: int
    left: int
    side: int

    def read_frames(self) -> Tensor:
        square = self.pixels[:, self.top : self.top + self.side, self.left : self.left + self.side]
        return torch.from_numpy(square).permute(0, 3, 1, 2) / 255


def _downscale_image(image: Image.Image, factor: float) -> Image.Image:
    size = round(image.width / factor), round(image.height / factor)
    return image.resize(size, Image.Resampling.LANCZOS)


def _count_bytes(source: DecodedSource) -> int:
    return source.pixels.nbytes


class SourceCache:
    def __init__(self, files: SourceFiles) -> None:
        self.files = files
        counts = map(count_segments, files.videos)
        self._segments = [range(0, count, -(-count // MAX_SEGMENT_COUNT)) for count in counts]
        self._decoded: LRUCache[SourceKey, DecodedSource] = LRUCache(MAX_CACHE_BYTES, _count_bytes)

    def preload_sources(self, worker_count: int) -> None:
        """Fill the cache, so that workers forked later share it."""
        if not (worker_count and CAN_FORK) or self._decoded:
            return
        keys: list[SourceKey] = [
            ("drawing", i, 0) for i in range(DRAWING_COUNT) if self.files.images
        ]
        keys += [("image", i, 0) for i in range(len(self.files.images))]
        keys += [("video", i, j) for i, segments in enumerate(self._segments) for j in segments]
        for key, source in zip(keys, map_in_workers(self._decode, keys, worker_count), strict=True):
            if self._decoded.currsize + _count_bytes(source) > MAX_CACHE_BYTES:
                break
            self._decoded[key] = source

    def _read_image(self, index: int) -> Image.Image:
        image = read_image(self.files.images[index])
        return _downscale_image(image, max(1, min(image.size) / MAX_IMAGE_HEIGHT))

    def _decode(self, key: SourceKey) -> DecodedSource:
        source_type, index, segment = key
        if source_type == "video":
            images = read_segment(self.files.videos[index], segment)
            factor = 2 if min(images[0].size) > MAX_VIDEO_HEIGHT else 1
            pixels = np.array([_downscale_image(image, factor) for image in images])
            pixels = np.pad(pixels, [(0, SEGMENT_LENGTH - len(pixels)), *[(0, 0)] * 3], "symmetric")
        elif source_type == "image":
            pixels = np.array(self._read_image(index))[None]
        else:
            photo = self._read_image(index * 7919 % len(self.files.images))
            pixels = np.array(draw_graphic(DRAWING_SIZE, photo, np.random.default_rng(index)))[None]
        green = pixels[len(pixels) // 2, ..., 1].astype(np.float32)
        vertical = np.abs(np.diff(green, axis=0, append=green[-1:]))
        edges = vertical + np.abs(np.diff(green, axis=1, append=green[:, -1:]))
        return DecodedSource(pixels, np.asarray(Image.fromarray(edges).reduce(CELL_SIZE)))

    def _sample_source(self, source_type: SourceType, rng: Generator) -> DecodedSource:
        counts = {"image": len(self.files.images), "video": len(self._segments)}
        index = int(rng.integers(counts.get(source_type, DRAWING_COUNT)))
        key = (
            source_type,
            index,
            int(rng.choice(self._segments[index])) if source_type == "video" else 0,
        )
        if key not in self._decoded:
            self._decoded[key] = self._decode(key)
        return self._decoded[key]

    def sample_crop(self, source_type: SourceType, max_side: float, rng: Generator) -> Crop:
        """The most detailed of a few random squares, since flat ones teach little."""
        candidates = []
        for _ in range(rng.choice([1, 2, 4], p=[0.35, 0.4, 0.25])):
            pixels, detail_map = self._sample_source(source_type, rng)
            side = min(int(max_side), *pixels.shape[1:3])
            top, left = (int(rng.integers(size - side + 1)) for size in pixels.shape[1:3])
            cell_count = side // CELL_SIZE + 1
            cells = detail_map[top // CELL_SIZE :, left // CELL_SIZE :][:cell_count, :cell_count]
            # The cap keeps gravel and noise from displacing everything else.
            candidates.append((np.minimum(cells, 22).mean(), Crop(pixels, top, left, side)))
        return max(candidates, key=lambda candidate: candidate[0])[1]
