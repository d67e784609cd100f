"""The frames that go into a runner and come out of it, as plain data."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

# The luma coefficients of red and blue, by the matrix numbers of H.273.
LUMA_COEFFICIENTS = {
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    6: (0.299, 0.114),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
YCGCO = 8
MATRICES = {*LUMA_COEFFICIENTS, YCGCO}  # The rest need the transfer or the primaries too.
# The (x, y) of a chroma sample, from its first luma sample (0) to its last (1).
CHROMA_OFFSETS = {0: (0, 0.5), 1: (0.5, 0.5), 2: (0, 0), 3: (0.5, 0), 4: (0, 1), 5: (0.5, 1)}

type Affine = NDArray[np.float64]  # a row for each output: a factor for each input, then an offset


class Region(NamedTuple):
    """A part of an image, in pixels. The first pixel spans 0 to 1."""

    left: float
    top: float
    width: float
    height: float


@dataclass(frozen=True)
class PlaneLayout:
    """A frame's planes, which lie one after another in a flat array of samples."""

    size: tuple[int, int]
    family: Literal["gray", "rgb", "yuv"] = "rgb"
    sample: str = "float32"  # or "float16", "uint8" or "uint16"
    bits: int = 32
    subsampling: tuple[int, int] = (
        1,
        1,
    )  # luma samples for each chroma sample, horizontally and vertically
    matrix: int = 0
    full: bool = True
    chroma_location: int = 0

    @property
    def is_float(self) -> bool:
        return self.sample.startswith("float")

    @property
    def shapes(self) -> list[tuple[int, int]]:
        (width, height), (horizontal, vertical) = self.size, self.subsampling
        chroma = height // vertical, width // horizontal
        return [(height, width)] + [chroma] * (0 if self.family == "gray" else 2)

    @property
    def samples(self) -> int:
        return sum(height * width for height, width in self.shapes)

    @property
    def nbytes(self) -> int:
        return self.samples * np.dtype(self.sample).itemsize

    @property
    def chroma_shift(self) -> tuple[float, float]:
        """How far chroma samples lie from the middle of their luma samples, in luma pixels."""
        sites = CHROMA_OFFSETS.get(self.chroma_location, CHROMA_OFFSETS[0])
        horizontal, vertical = (
            (s - 0.5) * (n - 1) for s, n in zip(sites, self.subsampling, strict=True)
        )
        return horizontal, vertical

    def split(self, flat: Any) -> list[Any]:
        """The planes of a flat array or tensor, as views."""
        planes, start = [], 0
        for height, width in self.shapes:
            planes.append(flat[start : start + height * width].reshape(height, width))
            start += height * width
        return planes

    def _get_matrix(self) -> NDArray[np.float64]:
        if self.family == "rgb":
            return np.eye(3)
        if self.matrix == YCGCO:
            return np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) / 4
        red, blue = LUMA_COEFFICIENTS[self.matrix]
        luma = np.array([red, 1 - red - blue, blue])
        return np.array(
            [luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)]
        )

    def from_rgb(self) -> Affine:
        """From R, G and B in 0..1 to each plane's samples."""
        is_chroma = np.array([0, 1, 1]) * (self.family != "rgb")
        gains, offsets = np.ones(3), np.zeros(3)
        if not self.is_float:
            unit = 2 ** (self.bits - 8)
            limited = np.where(is_chroma * (self.matrix != YCGCO), 224, 219) * unit
            gains = gains * (2**self.bits - 1 if self.full else limited)
            offsets = np.where(is_chroma, 128, 0 if self.full else 16) * unit
        return np.column_stack([self._get_matrix() * gains[:, None], offsets])[: len(self.shapes)]

    def to_rgb(self) -> Affine:
        forward = self.from_rgb()
        if self.family == "gray":
            return np.array([[1, -forward[0, 3]]] * 3) / forward[0, :3].sum()
        return np.linalg.inv(np.vstack([forward, [0, 0, 0, 1]]))[:3].round(15)


@dataclass(frozen=True)
class ConversionSpec:
    """A runner's input and output."""

    source: PlaneLayout
    output: PlaneLayout
    region: Region  # the part of the network's 4× image that fills the output
    dither: bool = False
    # The network applies `output.from_rgb()` itself, except for the offsets.
    is_matrix_folded: bool = False
    image_size: tuple[int, int] | None = None  # of the network's output, if it is not 4×

    def get_image_size(self) -> tuple[int, int]:
        return self.image_size or (4 * self.source.size[0], 4 * self.source.size[1])
