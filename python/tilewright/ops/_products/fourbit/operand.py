"""How packed weights, and the rows of a thin tile, reach shared memory."""

from typing import Any

import tilewright as tw
from tilewright.ops._products.fourbit.packing import BLOCK, UNIT, WORDS, Weights
from tilewright.ops._products.fourbit.slabs import Slab
from tilewright.ops._products.fourbit.tiling import Tiling
from tilewright.ops._products.tensors import Index

FOLD = 64  # The elements in a row of the widest swizzle.


class FoldedRows:
    """An `Operand` for `a` as [K / 64, M, 64], with a batch or not.

    A thin tile's stage is long, and TMA would otherwise take an instruction for every 64 along K.
    """

    by_tma = True

    def __init__(self, tensor: tw.Tensor, tiling: Tiling) -> None:
        self._tensor, self.depth = tensor, tiling.blocks * BLOCK
        self.buffer = (self.depth // FOLD, tiling.rows, FOLD), tensor.dtype

    def rows_from(self, row: Index, end: Index) -> Index:
        return row

    def load(self, batch: Index, row: Index, step: Index, buffer: tw.SharedBuffer) -> None:
        matrix = (min(batch, self._tensor.shape[0] - 1),) if self._tensor.ndim == 4 else ()
        tw.tma_load(self._tensor, (*matrix, step * buffer.shape[0], row, 0), buffer)


class PackedOperand:
    """The weights' pipeline. It is apart from that of `a`, so that it can fill during the previous kernel.

    Args:
        weights: The kernel's argument.
        tiling: Its tiles.
        width: The columns of the result. The right half of a gated pair starts at the next unit.
    """

    def __init__(self, weights: Weights, tiling: Tiling, width: Index) -> None:
        self._tiling, self._half = tiling, tw.cdiv(tw.cast(width, tw.int32), UNIT)
        self._arrays = {
            name: getattr(weights, name) for name in Slab._fields[: 2 + (weights.zeros is not None)]
        }
        self.steps = tw.cdiv(tw.cast(weights.codes.shape[1], tw.int32), tiling.blocks)
        buffers: dict[str, Any] = {}
        for name, array in self._arrays.items():
            size = UNIT * (WORDS if name == "codes" else weights.groups)
            buffer = (
                (tiling.blocks, tiling.tile_units, size),
                array.dtype,
                tw.MmaSharedLayout(0, array.dtype.bits),
            )
            buffers |= {f"{name}{side}": buffer for side in tw.static_range(tiling.sides)}
        self.ring = tw.Pipeline(tiling.stages[0], **buffers)

    def load(self, matrix: Index, column: Index, step: Index) -> None:
        """Fills the next stage. With a gated pair, `column` counts both halves."""
        tiling = self._tiling
        matrix = min(matrix, self._arrays["codes"].shape[0] - 1)  # One may serve the whole batch.
        with self.ring.produce() as stage:
            for side in tw.static_range(tiling.sides):
                at = matrix, step * tiling.blocks, column // (UNIT * tiling.sides) + side * self._half, 0
                for name, array in self._arrays.items():
                    # A thin product reads each code once. Scales share their lines with other tiles'.
                    evict = "first" if tiling.is_thin and name == "codes" else None
                    tw.tma_load(array, at, getattr(stage, f"{name}{side}"), evict=evict)

    def read(self, stage: tw.Stage, side: int, at: tuple[Index, Index], shape: tuple[int, int]) -> Slab:
        """`at` and `shape` count blocks and units."""
        buffers = [getattr(stage, f"{name}{side}") for name in self._arrays]
        return Slab(*[buffer.slice((*at, 0), (*shape, buffer.shape[-1])).load() for buffer in buffers])

    def scratch(self, stage: tw.Stage, side: int) -> tw.SharedBuffer:
        """A stage's codes as room for sums: 16 of them for each block and column."""
        shape = self._tiling.blocks, self._tiling.tile_units * UNIT, WORDS
        return getattr(stage, f"codes{side}").reinterpret(shape, tw.float32, layout=tw.MmaSharedLayout(0, 32))
