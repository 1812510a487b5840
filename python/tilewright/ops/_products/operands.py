"""How the operands of a matrix product reach shared memory."""

import tilewright as tw
from tilewright.ops._products.tensors import Index, is_contiguous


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
