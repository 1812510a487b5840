"""How a matrix product's finished tiles pass through the epilogue and reach global memory."""

import itertools
import math
from dataclasses import replace
from typing import Any

import tilewright as tw
from tilewright.ops._products.config import CHUNK, ROW_BYTES, STAGING_SLOTS, Config
from tilewright.ops._products.tensors import Index, is_contiguous


class Stager:
    """Writes a warpgroup's tiles to global memory: through shared memory and TMA, if the strides allow."""

    def __init__(self, config: Config, is_grouped: bool = False) -> None:
        self._evict, self._is_staged = config.evict, config.staged
        # All tiles start and end at multiples of these.
        self._row_step, self._column_step = math.gcd(config.rows, CHUNK), math.gcd(config.columns, CHUNK)
        if is_grouped:
            self._row_step = 1
        self._buffers = tw.shared((CHUNK, ROW_BYTES), tw.uint8, slots=STAGING_SLOTS)
        self._next = tw.cast(0, tw.int32)

    def store(
        self, tensor: tw.Tensor, at: tuple[Index, Index, Index], tile: tw.Tile, end: Index = None
    ) -> None:
        """`end` is that of a group's rows."""
        step, whole, tensor = self._column_step, tensor, tensor if end is None else tensor[:end]
        if is_contiguous(tensor, -2) and not is_contiguous(tensor, -1):
            tensor, at, tile, step = tensor.T, (at[0], at[2], at[1]), tile.T, self._row_step
        (batch, row, column), (rows, columns) = at, tile.shape
        is_aligned = tensor.alignment == 16 and step * tensor.dtype.itemsize % 16 == 0
        if not (self._is_staged and is_aligned and is_contiguous(tensor, -1)):
            tensor.store(at[-tensor.ndim :], tile)
            return
        width = min(columns, ROW_BYTES // tensor.dtype.itemsize)
        for first in tw.static_range(0, columns, width):
            buffer = self._free_buffer((rows, width), tensor.dtype)
            self._next = (self._next + 1) & (self._buffers.slots - 1)
            buffer.store(tile[:, first : first + width])
            corner = (batch, row, column + first)[-tensor.ndim :]
            if end is not None and row + rows <= end:  # This spares the arithmetic of a slice.
                tw.tma_store(whole, corner, buffer, evict=self._evict)
            else:
                tw.tma_store(tensor, corner, buffer, evict=self._evict)

    def scatter(self, tensor: tw.Tensor, rows: tw.Tensor, at: tuple[Index, Index], tile: tw.Tile) -> None:
        """Row i goes to row `rows[i]` of the tensor. Shared memory turns it into runs of 16 bytes."""
        (row, column), (height, columns), size = at, tile.shape, tensor.dtype.itemsize
        if not self._is_staged:
            tensor.store((rows.load(row, height, other=-1), column), tile)
            return
        width = min(columns, ROW_BYTES // size)
        lanes = max(width * size // 16, 1)
        layout = tw.BlockedLayout([1, width // lanes], [32 // lanes, lanes], [4, 1])
        targets = rows.load(row, height, other=-1, layout=tw.SliceLayout(1, layout))
        for first in tw.static_range(0, columns, width):
            buffer = self._free_buffer((height, width), tensor.dtype)
            self._next = (self._next + 1) & (self._buffers.slots - 1)
            tw.store_commit()  # An empty group, so that each use of a buffer counts as one.
            buffer.store(tile[:, first : first + width])
            start = tw.multiple_of(column, self._column_step) + first
            tensor.store((targets, start), buffer.load(layout=layout), evict=self._evict)

    def halves(self, chunk: tw.Tile) -> tuple[tw.Tile, tw.Tile]:
        """The upper and the lower rows of a chunk, which different warps hold, both in the same threads."""
        rows, columns = chunk.shape
        width = min(columns, ROW_BYTES // chunk.dtype.itemsize)
        layout, upper, lower = tw.MmaLayout((4, 1), 3, (16, width, 16)), [], []
        for first in tw.static_range(0, columns, width):
            buffer = self._free_buffer((rows, width), chunk.dtype)
            buffer.store(chunk[:, first : first + width])
            upper.append(buffer[: rows // 2].load(layout=layout))
            lower.append(buffer[rows // 2 :].load(layout=layout))
        return tw.concatenate(upper, 1), tw.concatenate(lower, 1)

    def _free_buffer(self, shape: tuple[int, int], dtype: tw.DType) -> tw.SharedBuffer:
        tw.store_wait(pending=self._buffers.slots - 1)
        return self._buffers[self._next].reinterpret(shape, dtype)


class Output:
    """One consumer's epilogue and stores.

    With `config.defer`, a finished tile waits in registers, already rounded, and leaves a chunk at a time
    while the next tile is being multiplied.

    With `config.paired`, positions are those of `TileOrder`, and so count both halves. The first half of the
    accumulator's columns, or with `config.swap` of its rows, is the left of the pair.

    Where groups divide the rows, `is_grouped` is set, the batch is the group, and each tile comes with the
    `end` of its rows. `out_rows` then may say to which row of `out` each row of the result goes.
    """

    def __init__(
        self,
        out: tw.Tensor,
        epilogue: Any,
        config: Config,
        is_grouped: bool = False,
        out_rows: tw.Tensor | None = None,
    ) -> None:
        assert config.paired == epilogue.is_paired, "a gated pair needs a kernel that loads both halves"
        self._down, self._across = config.pairing
        config = replace(config, rows=config.rows // self._down, columns=config.columns // self._across)
        self._out, self._config, self._height = out, config, min(config.rows, CHUNK)
        columns = list(zip(itertools.accumulate(config.widths, initial=0), config.widths, strict=False))
        self._chunks = [(down, *column) for down in range(0, config.rows, CHUNK) for column in columns]
        self._epilogue = epilogue.begin()
        self._stager, self._out_rows = Stager(config, is_grouped), out_rows
        if config.defer:
            self._held = [tw.zeros((self._height, width), out.dtype) for *_, width in self._chunks]
            self._stored: Index = len(self._held)
            self._at: tuple[Index, Index, Index] = 0, 0, 0
            self._end = 0 if is_grouped else None

    def start_tile(self, batch: Index, row: Index, column: Index, end: Index = None) -> None:
        row, column = self._in_result(row, column)
        across = len(self._config.widths)
        slot = column // self._config.columns * across
        places = [
            (row + i, column + j, (self._height, n), slot + index % across)
            for index, (i, j, n) in enumerate(self._chunks)
        ]
        self._epilogue.start_tile(batch, places, end)

    def finish_tile(self, acc: tw.Tile, batch: Index, row: Index, column: Index, end: Index = None) -> None:
        row, column = self._in_result(row, column)
        for index, (down, across, width) in enumerate(self._chunks):
            chunks, at = self._chunks_of(acc, down, across, width), (row + down, column + across)
            value = self._epilogue.apply(chunks, self._stager.store).to(self._out.dtype)
            if self._config.defer:
                self._held[index] = value
            else:
                self._store((batch, *at), end, value)
        if self._config.defer:
            self._stored, self._at, self._end = 0, (batch, row, column), end

    def _store(self, at: tuple[Index, Index, Index], end: Index, value: tw.Tile) -> None:
        if self._out_rows is not None:
            self._stager.scatter(self._out, self._out_rows[:end], at[1:], value)
        else:
            self._stager.store(self._out, at, value, end)

    def _in_result(self, row: Index, column: Index) -> tuple[Index, Index]:
        return row // 2 if self._down > 1 else row, column // 2 if self._across > 1 else column

    def _chunks_of(self, acc: tw.Tile, down: int, across: int, width: int) -> dict[str, tw.Tile]:
        """What one chunk of the result is made of, under the names that the epilogue's steps use."""
        config, height = self._config, min(acc.shape[0], CHUNK)
        chunk = acc[down : down + height, across : across + width]
        if not config.paired:
            return {"acc": chunk}
        if config.swap and self._height < CHUNK:
            return dict(zip(("left", "right"), self._stager.halves(chunk), strict=True))
        down, across = (down + config.rows, across) if config.swap else (down, across + config.columns)
        return {"left": chunk, "right": acc[down : down + height, across : across + width]}

    def store_held(self, most: int | None = None) -> None:
        """Stores what is left of the previous tile, or at most so many chunks of it."""
        if not self._config.defer:
            return
        (batch, row, column), widths = self._at, self._config.widths
        stop = len(self._held) if most is None else min(self._stored + most, len(self._held))
        for index in range(self._stored, stop):
            down, across = divmod(index, len(widths))
            at = batch, row + down * CHUNK, column + across * widths[0]
            self._store(at, self._end, self._held[0])
            # Registers cannot be indexed at run time, so the chunks move up.
            self._held = [*self._held[1:], self._held[-1]]
        self._stored = stop
