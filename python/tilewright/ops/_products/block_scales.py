"""Scales that change along K, as a consumer reads them."""

from typing import NamedTuple

import tilewright as tw
from tilewright.ops._products.config import CHUNK
from tilewright.ops._products.tensors import Index

BLOCK = 128  # The elements along K, and the columns of B, that share a scale.
_STEPS = 4  # Four lanes hold each row of an accumulator, and each reads the scale of another step.
_LAYOUT = tw.LinearLayout([[8, 0]], [[0, 1], [0, 2], [1, 0], [2, 0], [4, 0]], [[16, 0], [32, 0]])


class BlockScales(NamedTuple):
    """The kernel's argument: scales of [M, K / 128] and [K / 128, N / 128], each with a batch or not."""

    a: tw.dynamic = None
    b: tw.dynamic = None

    @property
    def has_any(self) -> bool:
        return self.a is not None or self.b is not None


class Factors:
    """The products of both scales, for some chunks of rows and runs of columns, read a few steps ahead.

    They go from global memory straight to registers. So any strides will do, and the stages need no room.

    Args:
        scales: At least one.
        depth: The elements along K in a step.
        batch: Which matrix.
        rows, columns: Where each chunk and each run starts.
        first: The first step. The others follow in order.
    """

    def __init__(
        self,
        scales: BlockScales,
        depth: int,
        batch: Index,
        rows: list[Index],
        columns: list[Index],
        first: Index,
    ) -> None:
        self._a, self._b = [
            x[min(batch, x.shape[0] - 1)] if x is not None and x.ndim == 3 else x for x in scales
        ]
        self._depth, self._rows, self._columns, self._first = depth, rows, columns, first
        self._ahead = self._read(first)
        self._held = [[no_factors() for _ in columns] for _ in rows]

    def _read(self, step: Index) -> tuple[list[tw.Tile], list[tw.Tile]]:
        blocks = (step + tw.arange(_STEPS)[None, :]) // (BLOCK // self._depth)

        def read(scales: tw.Tensor | None, lines: tw.Tile) -> tw.Tile:
            return tw.cast(1, tw.float32) if scales is None else scales.at[lines, blocks].load(layout=_LAYOUT)

        b = None if self._b is None else self._b.T
        return (
            [read(self._a, row + tw.arange(CHUNK)[:, None]) for row in self._rows],
            [read(b, tw.full((CHUNK, 1), column // BLOCK, tw.int32)) for column in self._columns],
        )

    def advance(self, step: Index) -> None:
        """Call it once in each step, before `of`."""
        if (step - self._first) % _STEPS == 0:
            self._held = [[a * b for b in self._ahead[1]] for a in self._ahead[0]]
            self._ahead = self._read(step + _STEPS)

    def of(self, step: Index, chunk: int, run: int) -> tw.Tile:
        """Gives all four lanes of a row the step's factor."""
        held, lane = self._held[chunk][run], (step - self._first) % _STEPS
        return tw.inline_ptx("shfl.sync.idx.b32 $0, $1, $2, 0x1c1f, -1;", held, lane, dtype=tw.float32)


def no_factors() -> tw.Tile:
    """Zeros, in the form that `Factors.of` gives."""
    return tw.zeros((CHUNK, _STEPS), layout=_LAYOUT)


def add_scaled(total: tw.Tile, product: tw.Tile, factors: tw.Tile) -> tw.Tile:
    """`total + product * factors`. Each lane holds two columns of every eight, and uses its own factor."""
    total, product = [x.reshape(CHUNK, -1, _STEPS, 2) for x in (total, product)]
    return tw.fma(product, factors[:, None, :, None], total).reshape(CHUNK, -1)
