"""Sums a matrix product step by step in float32, with scales that change along K."""

import math
from typing import NamedTuple

import tilewright as tw
from tilewright.ops._products.config import CHUNK, Config
from tilewright.ops._products.tensors import Index

BLOCK = 128  # The elements along K, and the columns of B, that share a scale.
_STEPS = 4  # Four lanes hold each row of an accumulator, and each reads the scale of another step.
_SCALES = tw.LinearLayout([[8, 0]], [[0, 1], [0, 2], [1, 0], [2, 0], [4, 0]], [[16, 0], [32, 0]])
_SUM_REGISTERS = 192  # For the sums and one product.


class BlockScales(NamedTuple):
    """The kernel's argument: scales of [M, K / 128] and [K / 128, N / 128], each with a batch or not."""

    a: tw.Tensor | None = None
    b: tw.Tensor | None = None

    @property
    def has_any(self) -> bool:
        return self.a is not None or self.b is not None


class _Factors:
    """The scales of one consumer's tile, read some steps ahead, for chunks of its rows and blocks of columns.

    They go from global memory straight to registers. So any strides will do, and the stages need no room.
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
        self._a, self._b = (
            x[min(batch, x.shape[0] - 1)] if x is not None and x.ndim == 3 else x for x in scales
        )
        self._depth, self._rows, self._columns, self._first = depth, rows, columns, first
        self._ahead = self._read(first)
        self._held = [[tw.zeros((CHUNK, _STEPS), layout=_SCALES) for _ in columns] for _ in rows]

    def _read(self, step: Index) -> tuple[list[tw.Tile], list[tw.Tile]]:
        blocks = (step + tw.arange(_STEPS)[None, :]) // (BLOCK // self._depth)
        down = tw.arange(CHUNK)[:, None]

        def read(scales: tw.Tensor | None, rows: tw.Tile) -> tw.Tile:
            return tw.cast(1, tw.float32) if scales is None else scales.at[rows, blocks].load(layout=_SCALES)

        b = None if self._b is None else self._b.T
        return (
            [read(self._a, row + down) for row in self._rows],
            [read(b, tw.full((CHUNK, 1), column // BLOCK, tw.int32)) for column in self._columns],
        )

    def advance(self, step: Index) -> None:
        if (step - self._first) % _STEPS == 0:
            self._held = [[a * b for b in self._ahead[1]] for a in self._ahead[0]]
            self._ahead = self._read(step + _STEPS)

    def of(self, step: Index, chunk: int, block: int) -> tw.Tile:
        """Gives each of a row's four lanes the step's factor."""
        held, lane = self._held[chunk][block], (step - self._first) % _STEPS
        return tw.inline_ptx("shfl.sync.idx.b32 $0, $1, $2, 0x1c1f, -1;", held, lane, dtype=tw.float32)


def _times(product: tw.Tile, factors: tw.Tile | None) -> tw.Tile:
    """Each lane holds two columns of every eight, and multiplies them by its own factor."""
    if factors is None:
        return product
    return (product.reshape(CHUNK, -1, _STEPS, 2) * factors[:, None, :, None]).reshape(product.shape)


def promoted_sum(
    ring: tw.Pipeline,
    config: Config,
    depth: int,
    own_rows: Index,
    steps: tuple[Index, Index],
    scales: BlockScales,
    at: tuple[Index, Index, Index],
    columns: Index,
) -> tw.Tile:
    """Multiplies the next stages, and adds up their scaled products. While one consumer adds, another multiplies.

    Args:
        ring: Its stages hold `a` and `b`. All that this takes, it releases.
        config: The shape of the sum.
        depth: The elements along K in a stage.
        own_rows: Where this consumer's rows start in a stage.
        steps: The bounds of the range of steps along K.
        scales: Those that change along K, if any.
        at: The batch, row and column at which the sum starts.
        columns: Those of B.
    """
    batch, row, column = at
    # A product needs registers of its own, so a wide sum takes two.
    width = config.columns // (1 if config.columns <= _SUM_REGISTERS else 2)
    side = config.columns // config.pairing[1]
    # The columns that are sure to have one scale of B.
    run = width if scales.b is None else math.gcd(width, side, BLOCK)
    downs, acrosses = (
        list(tw.static_range(0, config.rows, CHUNK)),
        list(tw.static_range(0, config.columns, run)),
    )
    sums = [[tw.zeros((CHUNK, run), tw.float32) for _ in acrosses] for _ in downs]
    is_scaled = scales.has_any
    if is_scaled:
        starts = [column // config.pairing[1] + j % side + j // side * (columns // 2) for j in acrosses]
        factors = _Factors(scales, depth, batch, [row + i for i in downs], starts, steps[0])
    pieces = [
        (i, left) for i in tw.static_range(len(downs)) for left in tw.static_range(0, config.columns, width)
    ]
    product, never = tw.zeros((CHUNK, width), tw.float32), tw.num_programs(1) > 1
    for step in range(*steps):
        stage = ring.wait()
        for chunk, left in pieces:
            a = stage.a.slice((own_rows + downs[chunk], 0), (CHUNK, depth))
            product = tw.wgmma(a, stage.b[left : left + width].T, product, accumulate=never)
            blocks = list(tw.static_range(left // run, (left + width) // run))
            if is_scaled and (chunk, left) == pieces[0]:
                factors.advance(step)
            weights = [factors.of(step, chunk, block) if is_scaled else None for block in blocks]
            if getattr(config, "mode", 0):
                tw.inline_ptx("pmevent 0;")
            product = tw.wgmma_wait(product)
            if (chunk, left) == pieces[-1]:
                ring.release()
                if getattr(config, "mode", 0) > 1:
                    tw.inline_ptx("pmevent 0;")
            for block, weight in zip(blocks, weights, strict=True):
                sums[chunk][block] += _times(
                    product[:, block * run - left : (block + 1) * run - left], weight
                )
    return tw.concatenate([tw.concatenate(chunks, 1) for chunks in sums])
