"""How packed weights reach shared memory, and become floats in registers."""

from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._products.fourbit.packing import BLOCK, UNIT, WORDS, Weights
from tilewright.ops._products.fourbit.tiling import Tiling
from tilewright.ops._products.tensors import Index

_FP4_BITS = 0x81C081C0  # Of two bfloat16: the sign, and the three around the lowest bit of the exponent.


class Slab(NamedTuple):
    """Some units' weights in registers, still packed. Each tile is [blocks, units, x], as in `Weights`."""

    codes: tw.Tile
    scales: tw.Tile
    zeros: tw.Tile | None = None

    @property
    def has_one_scale(self) -> bool:
        """For each column's block."""
        return self.scales.shape[-1] == UNIT

    def column_scales(self) -> tw.Tile:
        """As [blocks, columns, scales]."""
        return _by_column(self.scales)

    def integers(self, dtype: tw.DType) -> tw.Tile:
        """`code - zero`, as [blocks, columns, 128]."""
        numbers = tw.unpack(self.codes, "uint4", dtype).reshape(-1, 4, 4, 2, 4).permute(0, 2, 4, 1, 3)
        numbers = numbers.reshape(self.codes.shape[0], -1, BLOCK)
        return numbers - (8 if self.zeros is None else _spread(_by_column(self.zeros).to(dtype)))

    def weights(self, dtype: tw.DType) -> tw.Tile:
        """Likewise, with their scales."""
        if self.scales.dtype != tw.uint8:
            return self.integers(dtype) * _spread(self.column_scales().to(dtype))
        words = self.codes.bitcast(tw.uint32)
        pairs = [x & _FP4_BITS for x in (words, words << 6, words >> 6 | words << 26)]
        bits = tw.stack([*pairs, words << 4 & 0x81808180 | words >> 4 & 0x00400040], -1)
        scales = (self.column_scales().to(tw.uint32) << 23).bitcast(tw.float32)
        if dtype == tw.float16:  # Its exponent ends three bits further up, and has a bias of 15.
            bits, scales = bits * 9 & 0x8E008E00, (scales * 2.0**-112).to(dtype)
        else:
            scales = (self.column_scales().to(tw.uint16) << 7).bitcast(dtype)
        numbers = bits.bitcast(dtype).reshape(-1, 4, 4, 4, 2).permute(0, 2, 3, 1, 4)
        return numbers.reshape(self.codes.shape[0], -1, BLOCK) * _spread(scales)


def _by_column(values: tw.Tile) -> tw.Tile:
    return values.reshape(values.shape[0], -1, values.shape[-1] // UNIT)


def _spread(values: tw.Tile) -> tw.Tile:
    """From one for each group to one for each weight."""
    spread = tw.broadcast_to(values[..., None], (*values.shape, BLOCK // values.shape[-1]))
    return spread.reshape(*values.shape[:-1], BLOCK)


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
