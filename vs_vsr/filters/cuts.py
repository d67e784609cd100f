"""Cut detection, from thumbnails of the two frames on either side."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import vapoursynth as vs
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from vs_vsr.backends.conversion import MAX_FLOAT_SAMPLE
from vs_vsr.clip_tools.layout import Affine

ROWS, COLUMNS, CELL, SEARCH_RADIUS = 24, 40, 8, 3
CONTRAST_FLOOR = 0.03  # contrast below this counts for little, so that noise in the dark is no cut


def _downsample_plane(plane: NDArray[Any]) -> NDArray[np.float32]:
    stride = max(1, min(plane.shape[0] // (4 * ROWS), plane.shape[1] // (4 * COLUMNS)))
    sparse = torch.from_numpy(plane[::stride, ::stride].astype(np.float32))
    if plane.dtype.kind == "f":
        sparse.nan_to_num_(0, 1, 0).clamp_(-MAX_FLOAT_SAMPLE, MAX_FLOAT_SAMPLE)
    return F.adaptive_avg_pool2d(sparse[None], (ROWS, COLUMNS))[0].numpy()


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """Cut detection's view of a frame. The host makes it, so every device finds the same cuts."""

    rgb: NDArray[np.float32]
    starts_shot: object  # the clip's own scene change props, or None
    ends_shot: object

    @classmethod
    def from_frame(cls, frame: vs.VideoFrame, to_rgb: Affine) -> "Thumbnail":
        planes = np.array([_downsample_plane(np.asarray(plane)) for plane in frame])
        rgb = np.einsum("ij,jyx->iyx", to_rgb[:, :-1], planes) + to_rgb[:, -1, None, None]
        flags = frame.props.get("_SceneChangePrev"), frame.props.get("_SceneChangeNext")
        return cls(rgb.astype(np.float32), *flags)

    @cached_property
    def normalized(self) -> NDArray[np.float32]:
        """With the brightness and contrast taken out, which is all that a fade changes."""
        centred = self.rgb - self.rgb.mean()
        return centred / (np.abs(centred).mean() + CONTRAST_FLOOR)


def measure_change(first: Thumbnail, second: Thumbnail) -> float:
    """How much differs once each cell of the image has been allowed to move; 0 to about 1."""
    padded = np.pad(
        second.normalized,
        [(0, 0), (SEARCH_RADIUS, SEARCH_RADIUS), (SEARCH_RADIUS, SEARCH_RADIUS)],
        "edge",
    )
    shifted = sliding_window_view(padded, (ROWS, COLUMNS), (1, 2))
    error = np.abs(shifted - first.normalized[:, None, None]).sum(0)
    cells = error.reshape(-1, ROWS // CELL, CELL, COLUMNS // CELL, CELL).sum(2).sum(3)
    return float(cells.min(0).sum()) / first.normalized.size


def is_cut(thumbnails: list[Thumbnail], threshold: float) -> bool:
    """A cut changes the image far more than the frame pairs on either side of it do."""
    earlier, before, after, later = thumbnails
    flags = [flag for flag in (before.ends_shot, after.starts_shot) if flag is not None]
    if flags:
        return any(flags)
    if np.abs(before.normalized - after.normalized).mean() <= threshold:
        return False
    difference = max(measure_change(before, after), measure_change(after, before))
    if difference <= threshold:
        return False
    # The lesser change is the reference: the other may be a second cut, after a one-frame shot.
    adjacent_changes = [
        measure_change(a, b) for a, b in ((earlier, before), (after, later)) if a is not b
    ]
    return min(difference, 1) - min(adjacent_changes, default=0) > threshold
