"""What the matrix product's kernel is built from: its order of tiles, its operands and its output."""

import itertools
import math
from typing import Any

import tilewright as tw
from tilewright.ops._products.config import CHUNK, ROW_BYTES, STAGING_SLOTS, Config

Index = Any  # A Python or a run-time integer.


def is_contiguous(tensor: tw.Tensor, axis: int) -> bool:
    stride = tensor.strides[axis]
    return isinstance(stride, int) and stride == 1


def batch_of(tensor: tw.Tensor) -> Index:
    """The number of matrices in a tensor of rank 2 or 3."""
    return tensor.shape[0] if tensor.ndim == 3 else 1


class TileOrder:
    """Deals the output's tiles to the clusters, so that those in flight form a square that L2 can hold.

    The tiles go down a band of rows, then along it, and back along the next band.

    Attributes:
        first, count, stride: This cluster's tiles, as the bounds of a range.
        same_rows, same_columns: The groups of the cluster's blocks that share a tile of A, and one of B.
    """

    def __init__(self, out: tw.Tensor, config: Config) -> None:
        down, across = config.cluster
        batches, m, n = (tw.cast(extent, tw.int32) for extent in (batch_of(out), *out.shape[-2:]))
        self._config, self._is_batched = config, out.ndim == 3
        self._rows = tw.cdiv(m, down * config.tile_rows)
        self._columns = tw.cdiv(n, across * config.columns)
        self.first = tw.cast(tw.program_id(), tw.int32) // config.cluster_size
        self.stride = tw.cast(tw.num_programs(), tw.int32) // config.cluster_size
        self.count = batches * self._rows * self._columns
        self.own_count = tw.cdiv(self.count - self.first, self.stride)
        self.same_rows = [[i + down * j for j in range(across)] for i in range(down)]
        self.same_columns = [[i + down * j for i in range(down)] for j in range(across)]

    def locate(self, tile: Any) -> tuple[Index, ...]:
        """The batch, row and column at which this block's part of a cluster's tile starts."""
        config, (down, across) = self._config, self._config.cluster
        rows, columns, number = (tw.cast(x, tw.uint32) for x in (self._rows, self._columns, tile))
        batch, number = divmod(number, rows * columns) if self._is_batched else (0, number)
        band, number = divmod(number, config.band * columns)
        column, row = divmod(number, tw.minimum(rows - band * config.band, config.band))
        row += band * config.band
        column = tw.where(band % 2 == 0, column, columns - 1 - column)
        rank = tw.cast(tw.program_id(), tw.uint32) % config.cluster_size
        row, column = row * down + rank % down, column * across + rank // down
        at = batch, row * config.tile_rows, column * config.columns
        return tuple(tw.cast(position, tw.int32) for position in at)


class Operand:
    """A, or the transpose of B, and the way that tiles of `rows` of its rows reach shared memory.

    TMA is slow when all blocks fill in zeros. So of a matrix with at most `loaded` rows it loads no more.
    The rest of the buffer keeps whatever it held.
    """

    def __init__(
        self,
        tensor: tw.Tensor,
        rows: int,
        step_bytes: int,
        sharers: list[list[int]],
        loaded: int | None = None,
    ) -> None:
        self._tensor, self._sharers, self._loaded = tensor, sharers, loaded
        self.depth = step_bytes // tensor.dtype.itemsize
        # Only 16-bit operands may keep an order in which K is not contiguous.
        self._is_flipped = is_contiguous(tensor, -2) and tensor.dtype.itemsize == 2
        self.by_tma = tensor.alignment == 16 and (self._is_flipped or is_contiguous(tensor, -1))
        shape = rows, self.depth
        layout = tw.MmaSharedLayout.widest(shape, tensor.dtype, transposed=self._is_flipped)
        self.buffer = shape, tensor.dtype, layout

    def load(self, batch: Index, row: Index, step: Index, buffer: tw.SharedBuffer) -> None:
        source, at = self._tensor, (row, step * self.depth)
        # One matrix may serve the whole batch.
        matrix = (min(batch, source.shape[0] - 1),) if source.ndim == 3 else ()
        if self.by_tma:
            if self._loaded and not self._is_flipped:
                buffer = buffer[: self._loaded]
            tw.tma_load(source, (*matrix, *at), buffer, multicast=self._sharers)
            return
        if self._is_flipped:
            source, at, buffer = source.T, at[::-1], buffer.T
        # In strips, so that the pointers fit in the producer's registers.
        rows, columns = buffer.shape
        strip = min(rows, max(2048 // columns, 8))
        for first in tw.range(0, rows, strip):
            part = buffer.slice((first, 0), (strip, columns))
            tw.async_load(source, (*matrix, at[0] + first, at[1]), part, cache="global")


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
