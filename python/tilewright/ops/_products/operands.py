"""How the operands of a matrix product reach shared memory."""

import math

import tilewright as tw
from tilewright.ops._products.tensors import Index, is_contiguous

_PREFETCH = "{ .reg .pred some; setp.ne.u32 some, $1, 0; @some cp.async.bulk.prefetch.L2.global [$0], $1; }"


class Operand:
    """A, or the transpose of B, and the way that tiles of `rows` of its rows reach shared memory.

    TMA is slow to fill in zeros. So with `trim`, a tile that crosses the last row is loaded in strips, as far as
    there are rows. The rest of the buffer keeps whatever it held.

    With `gathered`, row i of the operand is row `gathered[i]` of the tensor, or zeros if there is no such row.

    For a gated pair, `paired` is the rows that one accumulator takes. Half of them come from each half of the
    matrix; see `Config.paired`.
    """

    def __init__(
        self,
        tensor: tw.Tensor,
        rows: int,
        step_bytes: int,
        sharers: list[list[int]],
        trim: bool = False,
        gathered: tw.Tensor | None = None,
        paired: int = 0,
    ) -> None:
        self._run = paired // 2
        self._tensor, self._sharers, self._gathered = tensor, sharers, gathered
        self.depth = step_bytes // tensor.dtype.itemsize
        # Only 16-bit operands may keep an order in which K is not contiguous.
        self._is_flipped = is_contiguous(tensor, -2) and tensor.dtype.itemsize == 2 and gathered is None
        is_aligned = tensor.alignment == 16 and (self._is_flipped or is_contiguous(tensor, -1))
        self.by_tma = is_aligned and gathered is None
        shape = rows, self.depth
        layout = tw.MmaSharedLayout.widest(
            (self._run or rows, self.depth), tensor.dtype, transposed=self._is_flipped
        )
        self.buffer = shape, tensor.dtype, layout
        strip = math.gcd(rows, 64 if self._is_flipped else 8 if rows <= 64 and len(sharers[0]) == 1 else 16)
        self._strip = strip if trim and self.by_tma and not paired and strip < rows else 0

    def loaded_from(self, row: Index) -> Index:
        """How many of a tile's rows, from this row of the matrix on, are sure to be loaded."""
        return tw.cast(self._tensor.shape[-2], tw.int32) - row if self._strip else self.buffer[0][0]

    def rows_from(self, row: Index, end: Index) -> Index:
        """What `load` takes for the tile at a row. Those from `end` on are not needed."""
        if self._gathered is None:
            return row
        return self._gathered[:end].load(row, self.buffer[0][0], other=-1)

    def load(
        self,
        batch: Index,
        row: Index,
        step: Index,
        buffer: tw.SharedBuffer,
        within: tuple[Index, Index] | None = None,
    ) -> None:
        """`within` has the bounds along K between which the steps go. By default they are the tensor's."""
        if not self._run:
            self._load_rows(batch, row, step, buffer, within)
            return
        run, half = self._run, self._tensor.shape[-2] // 2
        for piece in tw.static_range(buffer.shape[0] // run):
            first = piece % 2 * half + row // 2 + piece // 2 * run
            self._load_rows(batch, first, step, buffer[piece * run : (piece + 1) * run], within)

    def _load_rows(
        self,
        batch: Index,
        row: Index,
        step: Index,
        buffer: tw.SharedBuffer,
        within: tuple[Index, Index] | None,
    ) -> None:
        source, at = self._tensor, (row, step * self.depth)
        if within is not None:
            source = source[..., within[0] : within[1]]
        if self._gathered is not None:
            tw.async_load(source, at, buffer, cache="global")
            return
        # One matrix may serve the whole batch.
        matrix = (min(batch, source.shape[0] - 1),) if source.ndim == 3 else ()
        if self.by_tma:
            if self._strip and self.loaded_from(row) <= buffer.shape[0] - self._strip:
                for first in range(0, self.loaded_from(row), self._strip):
                    part = buffer.slice((first, 0), (self._strip, self.depth))
                    tw.tma_load(source, (*matrix, row + first, at[1]), part, multicast=self._sharers)
            else:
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

    def prefetch(self, batch: Index, row: Index, step: Index, size: Index) -> None:
        """Has L2 fetch a tile's next `size` bytes along K. It reads nothing, so the data may still change."""
        source, (rows, _), itemsize = self._tensor, self.buffer[0], self._tensor.dtype.itemsize
        if source.ndim == 3:
            source = source[min(batch, source.shape[0] - 1)]
        at, extents = (row, step * self.depth), (rows, size // itemsize)
        if self._is_flipped:
            source, at, extents = source.T, at[::-1], extents[::-1]
        lines, width = [
            tw.minimum(n, whole - i) for n, whole, i in zip(extents, source.shape, at, strict=True)
        ]
        run = tw.cast(width * itemsize // 16 * 16, tw.int32)
        if run > 0:
            for first in range(0, lines, 128):
                line = first + tw.arange(128)
                start = source.ptr + (at[0] + line).to(tw.int64) * source.strides[0] + at[1]
                tw.inline_ptx(_PREFETCH, start, tw.where(line < lines, run, 0))
