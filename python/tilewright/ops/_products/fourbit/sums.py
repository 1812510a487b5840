"""The two ways in which a consumer multiplies a tile by 4-bit weights."""

from typing import Any

import tilewright as tw
from tilewright.ops._products.config import CHUNK
from tilewright.ops._products.fourbit.operand import FOLD, PackedOperand
from tilewright.ops._products.fourbit.packing import BLOCK, UNIT
from tilewright.ops._products.fourbit.slabs import Slab
from tilewright.ops._products.fourbit.tiling import WARPS, Tiling
from tilewright.ops._products.output import Output
from tilewright.ops._products.tensors import Index

_At = tuple[Any, ...]  # A tile's position, as `Output` takes it.
_WARP_SUMS = tw.MmaLayout((WARPS, 1, 1))


class WideSums:
    """By wgmma. The next piece of the weights is unpacked while the tensor cores multiply by the last."""

    def __init__(self, ring: tw.Pipeline, weights: PackedOperand, tiling: Tiling, dtype: tw.DType) -> None:
        self._ring, self._weights, self._tiling, self._dtype = ring, weights, tiling, dtype

    def make(self, index: Index, output: Output, at: _At, factor: tw.Tile) -> None:
        """Multiplies the next tile, and passes it to the epilogue."""
        tiling, ring, depth = self._tiling, self._ring, self._tiling.step_bytes // 2
        output.start_tile(*at)
        acc = tw.zeros((tiling.own_columns, tiling.rows), tw.float32)
        for step in range(self._weights.steps):
            with self._weights.ring.consume() as packed:
                own = (0, index * tiling.units), (1, tiling.units)
                slabs = [self._weights.read(packed, side, *own) for side in tw.static_range(tiling.sides)]
            weights = tw.concatenate([slab.weights(self._dtype).reshape(-1, BLOCK) for slab in slabs], 0)
            for k in tw.static_range(0, BLOCK, tiling.piece):
                if k % depth == 0:
                    stage = ring.wait()
                rows = stage.a[:, k % depth : k % depth + tiling.piece]
                acc = tw.wgmma(weights[:, k : k + tiling.piece], rows.T, acc)
                tw.wgmma_wait(pending=1)
                if k % depth == 0 and (k > 0 or step > 0):
                    ring.release()
        acc = tw.wgmma_wait(acc) * factor
        ring.release()
        output.finish_tile(acc if tiling.swap else _transposed(acc), *at)


def _transposed(acc: tw.Tile) -> tw.Tile:
    """A chunk at a time, so that it needs little shared memory."""
    layout, (rows, columns) = tw.MmaLayout((WARPS, 1), 3, (16, CHUNK, 16)), acc.shape
    lines = [
        [
            tw.convert_layout(acc[i : i + CHUNK, j : j + CHUNK].T, layout)
            for i in tw.static_range(0, rows, CHUNK)
        ]
        for j in tw.static_range(0, columns, CHUNK)
    ]
    return tw.concatenate([tw.concatenate(line, 1) for line in lines], 0)


class ThinSums:
    """By `mma.sync`, with K divided among the warps.

    A tile can then be as narrow as one unit, so even a small layer occupies every multiprocessor, with no
    sums passed between them. At the end, each warp writes its sums over the last codes that it has read.
    """

    def __init__(self, ring: tw.Pipeline, weights: PackedOperand, tiling: Tiling, dtype: tw.DType) -> None:
        self._ring, self._weights, self._tiling, self._dtype = ring, weights, tiling, dtype
        self._height = max(tiling.rows, 8)  # The least that `mma.sync` takes.
        self._written = tw.NamedBarrier("sums") if tiling.depth > 1 else None

    def make(self, index: Index, output: Output, at: _At, factor: tw.Tile) -> None:
        """Multiplies the next tile, and passes it to the epilogue."""
        tiling, weights = self._tiling, self._weights
        block, first = index % tiling.depth * WARPS, index // tiling.depth * tiling.units
        units = [
            (side, first + i) for side in tw.static_range(tiling.sides) for i in tw.static_range(tiling.units)
        ]
        output.start_tile(*at)
        sums = [tw.zeros((WARPS, UNIT, self._height), tw.float32, layout=_WARP_SUMS) for _ in units]
        packed = weights.ring.wait()
        for step in range(weights.steps):
            goes_on = step < weights.steps - 1
            with self._ring.consume() as stage:
                rows = self._rows(stage.a, block)
                slabs = [weights.read(packed, side, (block, unit), (WARPS, 1)) for side, unit in units]
            if goes_on:
                weights.ring.release()
            sums = [self._add(slab, rows, acc) for slab, acc in zip(slabs, sums, strict=True)]
            if goes_on:
                packed = weights.ring.wait()
        rooms = [weights.scratch(packed, side) for side in tw.static_range(tiling.sides)]
        for (side, unit), acc in zip(units, sums, strict=True):
            rooms[side].slice((block, unit * UNIT, 0), acc.shape).store(acc)
        if self._written is not None:
            self._written.sync()
        total = tw.concatenate([self._total(room, index) for room in rooms], 1) * factor
        weights.ring.release()
        if self._height < UNIT:
            total = tw.concatenate([total, tw.zeros(total.shape, tw.float32)], 0)
        output.finish_tile(total, *at)

    def _rows(self, buffer: tw.SharedBuffer, block: Any) -> tw.Tile:
        """Each warp's block of `a.T`. A single row stands for all eight."""
        folds, rows = BLOCK // FOLD, self._tiling.rows
        tile = buffer.slice((block * folds, 0, 0), (WARPS * folds, rows, FOLD)).load()
        tile = tile.reshape(WARPS, folds, rows, FOLD).permute(0, 1, 3, 2).reshape(WARPS, BLOCK, rows)
        return tw.broadcast_to(tile, (WARPS, BLOCK, self._height))

    def _total(self, room: tw.SharedBuffer, index: Index) -> tw.Tile:
        """Adds up the warps' sums for this consumer's columns, always in the same order."""
        tiling = self._tiling
        columns = tiling.own_columns // tiling.sides
        own = room.slice((0, index * columns, 0), (tiling.blocks, columns, self._height))
        layout = tw.BlockedLayout([1, 1, 1], [1, 32 // self._height, self._height], [1, WARPS, 1])
        return tw.sum(own.load(layout=layout), 0).T

    def _add(self, slab: Slab, rows: tw.Tile, acc: tw.Tile) -> tw.Tile:
        if not slab.scales_sums(self._dtype):
            return tw.dot(slab.weights(self._dtype), rows, acc)
        # There are fewer sums to scale than weights.
        part = tw.dot(slab.integers(self._dtype), rows, tw.zeros(acc.shape, tw.float32, layout=_WARP_SUMS))
        return acc + part * slab.column_scales().to(tw.float32)
