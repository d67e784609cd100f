"""Choose the frames and the region of the source that a comparison shows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import vapoursynth as vs
from numpy.lib.stride_tricks import sliding_window_view

from vs_vsr.decoders import Input
from vs_vsr.media.timeline import Timeline
from vs_vsr.render.job import Job
from vs_vsr.render.positions import select_frame_range
from vs_vsr.utils.errors import VsrError

CLIP_SECONDS = 2
REGION_SIZE = 160, 120  # in source pixels
SEARCH_FRAME_COUNT = 7


class Rectangle(NamedTuple):
    width: int
    height: int
    left: int
    top: int

    def to_source_arguments(self) -> dict[str, Any]:
        return {f"src_{name}": value for name, value in self._asdict().items()}

    def clamp_to(self, clip: vs.VideoNode) -> "Rectangle":
        width, height = min(self.width, clip.width), min(self.height, clip.height)
        left, top = min(self.left, clip.width - width), min(self.top, clip.height - height)
        return Rectangle(width, height, max(left, 0), max(top, 0))


@dataclass(frozen=True)
class RegionRequest:
    """With neither field set, the region with the most detail is searched for."""

    is_full_frame: bool = False
    centre: tuple[int, int] | None = None  # in source pixels


def find_detailed_region(frame: vs.VideoFrame, width: int, height: int) -> tuple[float, Rectangle]:
    """The detail score and the position of the most detailed region of an RGBS frame."""
    green = np.pad(np.nan_to_num(np.asarray(frame[1])), [(0, 2), (0, 2)], "edge")
    vertical, horizontal = green[2:, :-2] - green[:-2, :-2], green[:-2, 2:] - green[:-2, :-2]
    # Detail has gradients on both axes, unlike the edge of a black bar. Clipping gives grain no
    # weight, and the hard edges of a subtitle no more weight than texture.
    scores = np.minimum(abs(vertical), abs(horizontal)).clip(0.02, 0.1) - 0.02
    stride = max(1, min(width, height) // 8)
    for axis, (window, extent) in enumerate(((height, frame.height), (width, frame.width))):
        means = np.moveaxis(sliding_window_view(scores, window, axis), axis, 0)[::stride].mean(-1)
        # The subject is more often near the centre than at an edge.
        offsets = (np.arange(len(means)) * stride + (window - extent) / 2) / extent
        scores = np.moveaxis((means + 1e-6) * (1 - 2 * offsets[:, None] ** 2), 0, axis)
    row, column = divmod(int(scores.argmax()), scores.shape[1])
    return float(scores.max()), Rectangle(width, height, column * stride, row * stride)


def select_region(
    clip: vs.VideoNode, timeline: Timeline, source: Input, job: Job, request: RegionRequest
) -> tuple[Rectangle, range]:
    """The region of an RGBS `clip` and the frames to show."""
    frames, has_range = select_frame_range(job, timeline, source), job.start or job.end
    middle, region = len(timeline) // 2, Rectangle(*REGION_SIZE, 0, 0).clamp_to(clip)
    first = frames.start if has_range else middle
    if request.is_full_frame:
        region = Rectangle(clip.width, clip.height, 0, 0)
    elif request.centre:
        x, y = request.centre
        if x >= clip.width or y >= clip.height:
            raise VsrError(f"--at {x},{y} is outside the {clip.width}×{clip.height} source")
        region = region._replace(left=x - region.width // 2, top=y - region.height // 2)
        region = region.clamp_to(clip)
    else:
        # Titles and credits are at the ends, so only the middle half is searched.
        positions = np.linspace(0.25, 0.75, SEARCH_FRAME_COUNT) * len(timeline)
        indexes = [first] if has_range else np.unique(positions.astype(int)).tolist()
        results = {n: find_detailed_region(clip.get_frame(n), *region[:2]) for n in indexes}
        first = max(results, key=lambda n: (results[n][0], -abs(n - middle)))
        region = results[first][1]
    if not job.end:
        frame_count = round(CLIP_SECONDS * timeline.rate) + 1 if job.container else 1
        frames = range(first, min(first + frame_count, frames.stop))
    return region, frames
