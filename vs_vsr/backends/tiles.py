"""Run any back end in tiles.

States stay whole, in host memory, and each stage slices its padded tiles from them. So a
tile's padding always holds its neighbours' true states, detail follows a pan from tile to tile,
and the device holds one tile at a time. Motion is estimated on the whole frame, and the host
converts the frames.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from torch import Tensor

from vs_vsr.architectures import SCALE

from .runner import Runner


class TileExtent(NamedTuple):
    read: slice
    start: int  # of the part that is kept
    stop: int

    def get_tile_slice(self, scale: int) -> slice:
        return slice((self.start - self.read.start) * scale, (self.stop - self.read.start) * scale)

    def get_frame_slice(self, scale: int) -> slice:
        return slice(self.start * scale, self.stop * scale)


def compute_tile_extents(size: int, tile: int, pad: int) -> list[TileExtent]:
    """Even tiles of at most `tile`, all read at one size, so that none is tiny."""
    tile = -(-size // -(-size // tile))
    read = min(size, tile + 2 * pad)
    if read == size:
        return [TileExtent(slice(0, size), 0, size)]
    read_starts = {start: min(max(start - pad, 0), size - read) for start in range(0, size, tile)}
    return [
        TileExtent(slice(f, f + read), start, min(start + tile, size))
        for start, f in read_starts.items()
    ]


class TiledRunner(Runner):
    def __init__(self, inner: Runner, tile: tuple[int, int], pad: int) -> None:
        super().__init__(inner.channels, inner.conversion_spec, inner.dtype)
        self._inner, self.lock = inner, inner.lock
        self._columns, self._rows = (
            compute_tile_extents(*pair, pad) for pair in zip(self.size, tile, strict=True)
        )

    def upload(self, tensor: Tensor) -> Tensor:
        return tensor

    def download(self, value: Tensor) -> Tensor:
        return value

    def _run_on_device(self, stage: str, inputs: list[Tensor]) -> Tensor:
        return self._inner.download(self._inner.run(stage, *map(self._inner.upload, inputs)))

    def _run_tiles(
        self, stage: str, inputs: tuple[Tensor, ...], scale: int
    ) -> Iterator[tuple[Tensor, slice, slice]]:
        for row in self._rows:
            for column in self._columns:
                tile_inputs = [x[..., row.read, column.read] if x.dim() == 4 else x for x in inputs]
                output = self._run_on_device(stage, tile_inputs)
                kept = output[0, :, row.get_tile_slice(scale), column.get_tile_slice(scale)]
                yield kept, row.get_frame_slice(scale), column.get_frame_slice(scale)

    def run(self, stage: str, *inputs: Tensor) -> Tensor:
        if stage == "motion":
            return self._run_on_device(stage, list(inputs))
        state = self.create_zero_state()
        for output, rows, columns in self._run_tiles(stage, inputs, 1):
            state[0, :, rows, columns] = output
        return state

    def run_output_stage(self, *inputs: Tensor) -> Callable[[range], Tensor]:
        width, height = self.size
        image = inputs[0].new_empty(1, 3, SCALE * height, SCALE * width)
        for output, rows, columns in self._run_tiles("picture", inputs, SCALE):
            image[0, :, rows, columns] = output
        return lambda rows: image[:, :, rows.start : rows.stop]
