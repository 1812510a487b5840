"""How the operands of a matrix product reach shared memory."""

import math
from typing import NamedTuple

import tilewright as tw
from tilewright.ops._products.config import least_cut, strip_rows
from tilewright.ops._products.tensors import Index, is_contiguous


class _GatheredRows(NamedTuple):
    first: Index
    end: Index
    pointers: tw.Tile  # To the elements of the first step.
    are_inside: tw.Tile


class Operand:
    """A, or the transpose of B, and the way that tiles of `rows` of its rows reach shared memory.

    With `gathered`, row i of the operand is row `gathered[i]` of the tensor, or zeros if there is none.

    For a gated pair, `paired` is the rows that one accumulator takes. Half of them come from each half of the
    matrix; see `Config.paired`.
    """

    def __init__(
        self,
        tensor: tw.Tensor,
        rows: int,
        step_bytes: int,
        sharers: list[list[int]],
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
        self._strip = strip_rows(rows, self._is_flipped) if self.by_tma and not paired else 0

    def loaded_from(self, row: Index) -> Index:
        """How many of a tile's rows, from this row of the matrix on, are sure to be loaded."""
        return tw.cast(self._tensor.shape[-2], tw.int32) - row if self._strip else self.buffer[0][0]

    def is_cut(self, row: Index) -> Index:
        """Whether so much of the tile at a row lies past the edge that `load_cut` leaves some out."""
        rows = self.buffer[0][0]
        return self._strip > 0 and self.loaded_from(row) <= rows - least_cut(rows, self._strip)

    def load_cut(self, batch: Index, row: Index, step: Index, buffer: tw.SharedBuffer) -> None:
        """TMA is slow to fill in zeros, so this loads strips as far as there are rows, and no more."""
        if self.is_cut(row):
            for first in range(0, self.loaded_from(row), self._strip):
                self.load(batch, row + first, step, buffer.slice((first, 0), (self._strip, self.depth)))
        else:
            self.load(batch, row, step, buffer)

    def rows_from(self, row: Index, end: Index) -> Index:
        """What `load` takes for the tile at a row. Those from `end` on are not needed."""
        if self._gathered is None:
            return row
        # Each thread keeps its pointers for the whole tile, and most steps need no mask: rows past the end
        # may be any. A step then costs little but the copies.
        shape, run = self.buffer[0], 16 // self._tensor.dtype.itemsize
        lanes = min(self.depth // run, 32)
        layout = tw.BlockedLayout([1, run], [32 // lanes, lanes], [tw.num_warps(), 1])
        numbers = self._gathered.load(row, shape[0], layout=tw.SliceLayout(1, layout))
        pointers = tw.pin(self._tensor.pointers((numbers, 0), shape)[0], layout)
        return _GatheredRows(row, end, pointers, tw.min((numbers >= 0) & (numbers < self._tensor.shape[0])))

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
        if self._is_flipped:  # An empty matrix counts as flipped, so no copy can align its right half.
            half = tw.where(self._tensor.shape[-1] > 0, half, 0)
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
            if row.are_inside and at[1] + self.depth <= source.shape[1]:
                tw.async_copy(row.pointers + at[1], buffer, cache="global")
            else:
                self._gather_with_masks(row, at[1], buffer)
            return
        # One matrix may serve the whole batch.
        matrix = (min(batch, source.shape[0] - 1),) if source.ndim == 3 else ()
        if self.by_tma:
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

    def _gather_with_masks(self, rows: _GatheredRows, column: Index, buffer: tw.SharedBuffer) -> None:
        assert self._gathered is not None
        strip = math.gcd(buffer.shape[0], 32)
        for first in tw.range(0, buffer.shape[0], strip):
            numbers = self._gathered[: rows.end].load(rows.first + first, strip, other=-1)
            part = buffer.slice((first, 0), (strip, self.depth))
            tw.async_load(self._tensor, (numbers, column), part, cache="global")
