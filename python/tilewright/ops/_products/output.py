"""How a matrix product's finished tiles pass through the epilogue and reach global memory."""

import itertools
import math
from typing import Any

import tilewright as tw
from tilewright.ops._products.config import CHUNK, ROW_BYTES, STAGING_SLOTS, Config
from tilewright.ops._products.tensors import Index, is_contiguous


class Stager:
    """Writes a warpgroup's tiles to global memory: through shared memory and TMA, if the strides allow."""

    def __init__(self, config: Config) -> None:
        self._evict = config.evict
        self._column_step = math.gcd(config.columns, CHUNK)  # All tiles start and end at its multiples.
        self._buffers = tw.shared((CHUNK, ROW_BYTES), tw.uint8, slots=STAGING_SLOTS)
        self._next = tw.cast(0, tw.int32)

    def store(self, tensor: tw.Tensor, at: tuple[Index, Index, Index], tile: tw.Tile) -> None:
        step = self._column_step
        if is_contiguous(tensor, -2) and not is_contiguous(tensor, -1):
            tensor, at, tile, step = tensor.T, (at[0], at[2], at[1]), tile.T, CHUNK
        (batch, row, column), (rows, columns) = at, tile.shape
        if tensor.alignment < 16 or not is_contiguous(tensor, -1) or step * tensor.dtype.itemsize % 16:
            tensor.store(at[-tensor.ndim :], tile)
            return
        width = min(columns, ROW_BYTES // tensor.dtype.itemsize)
        for first in tw.static_range(0, columns, width):
            buffer = self._buffers[self._next].reinterpret((rows, width), tensor.dtype)
            self._next = (self._next + 1) & (self._buffers.slots - 1)
            tw.store_wait(pending=self._buffers.slots - 1)
            buffer.store(tile[:, first : first + width])
            tw.tma_store(tensor, (batch, row, column + first)[-tensor.ndim :], buffer, evict=self._evict)


class Output:
    """One consumer's epilogue and stores.

    With `config.defer`, a finished tile waits in registers, already rounded, and leaves a chunk at a time
    while the next tile is being multiplied.
    """

    def __init__(self, out: tw.Tensor, epilogue: Any, config: Config) -> None:
        self._out, self._config = out, config
        columns = list(zip(itertools.accumulate(config.widths, initial=0), config.widths, strict=False))
        self._chunks = [(down, *column) for down in range(0, config.rows, CHUNK) for column in columns]
        self._epilogue = epilogue.begin()
        self._stager = Stager(config)
        if config.defer:
            self._held = [tw.zeros((CHUNK, width), out.dtype) for *_, width in self._chunks]
            self._stored: Index = len(self._held)
            self._at: tuple[Index, Index, Index] = 0, 0, 0

    def start_tile(self, batch: Index, row: Index, column: Index) -> None:
        self._epilogue.start_tile(batch, [(row + i, column + j, (CHUNK, n)) for i, j, n in self._chunks])

    def finish_tile(self, acc: tw.Tile, batch: Index, row: Index, column: Index) -> None:
        if self._config.loaded_rows:  # The other rows are never stored, but the epilogue sees them.
            acc = tw.where(row + tw.arange(acc.shape[0])[:, None] < self._config.loaded_rows, acc, 0.0)
        for index, (down, across, width) in enumerate(self._chunks):
            chunk, at = acc[down : down + CHUNK, across : across + width], (row + down, column + across)
            value = self._epilogue.apply(chunk, self._stager.store).to(self._out.dtype)
            if self._config.defer:
                self._held[index] = value
            else:
                self._stager.store(self._out, (batch, *at), value)
        if self._config.defer:
            self._stored, self._at = 0, (batch, row, column)

    def store_held(self, most: int | None = None) -> None:
        """Stores what is left of the previous tile, or at most so many chunks of it."""
        if not self._config.defer:
            return
        (batch, row, column), widths = self._at, self._config.widths
        stop = len(self._held) if most is None else min(self._stored + most, len(self._held))
        for index in range(self._stored, stop):
            down, across = divmod(index, len(widths))
            at = batch, row + down * CHUNK, column + across * widths[0]
            self._stager.store(self._out, at, self._held[0])
            # Registers cannot be indexed at run time, so the chunks move up.
            self._held = [*self._held[1:], self._held[-1]]
        self._stored = stop
