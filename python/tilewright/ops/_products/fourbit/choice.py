"""Chooses how a product with 4-bit weights divides its work, with no search on the GPU."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tilewright.ops._products.config import (
    CHUNK,
    L2_BYTES,
    MOST_STAGES,
    ROW_BYTES,
    SHARED_BYTES,
    STAGING_SLOTS,
)
from tilewright.ops._products.fourbit.packing import BLOCK, UNIT
from tilewright.ops._products.fourbit.tiling import Tiling

_RESERVED_BYTES = 3072  # In each block, for the driver, the barriers and alignment.
_MANY_REGISTERS = 32  # For an epilogue's inputs.
# The units, consumers and depth of thin tiles. More consumers hide more latency, with fewer registers each.
_THIN = ((1, 2, 2), (2, 2, 2), (1, 2, 1), (2, 2, 1))
_CROWDED_THIN = ((2, 4, 2), (1, 3, 1), (1, 4, 1), (1, 5, 1), (2, 3, 1), (2, 4, 1))


class Problem(NamedTuple):
    """All that the choice depends on.

    Attributes:
        groups: Those that divide the `m` rows, or 0.
        block_bytes: Of one unit's block, with its scales and zeros.
    """

    batch: int
    m: int
    n: int
    k: int
    multiprocessors: int
    block_bytes: int = 1056
    output_bytes: int = 2
    groups: int = 0
    epilogue_registers: int = 0
    may_swap: bool = True
    has_masks: bool = False
    is_paired: bool = False
    is_fresh: bool = False
    batch_invariant: bool = False

    def tiles(self, tiling: Tiling) -> int:
        """The clusters' tiles. Of groups, about how many: the last tile of each is half empty."""
        if not self.groups:
            return tiling.order.cluster_tiles(self.batch, self.m, self.n)
        groups = min(self.groups, self.m)
        return tiling.order.cluster_tiles(max(self.m // tiling.rows + groups // 2, groups), 1, self.n)


@functools.lru_cache(maxsize=4096)
def choose(problem: Problem) -> tuple[Tiling, int]:
    """The tiling, and the size of the grid."""
    return planned(problem, min(candidates(problem), key=functools.partial(cycles, problem)))


def planned(problem: Problem, tiling: Tiling) -> tuple[Tiling, int]:
    """Completes a candidate."""
    tiling = replace(
        tiling,
        is_fresh=problem.is_fresh,
        evict="first" if problem.batch * problem.m * problem.n * problem.output_bytes > L2_BYTES else None,
    )
    blocks = problem.multiprocessors
    if problem.groups:  # No other kernel can start beside this one, since it may write `ends`.
        blocks *= tiling.resident
    elif tiling.resident == 1:
        blocks = min(blocks, problem.tiles(tiling))
    return _with_stages(problem, tiling), blocks


def candidates(problem: Problem) -> Iterator[Tiling]:
    """Thin tiles add in another order than the rest, which all give the same bits."""
    paired, registers = problem.is_paired, problem.epilogue_registers
    size = problem.m // max(problem.groups, 1)
    if size <= 4 * UNIT and not (problem.batch_invariant or problem.has_masks):
        rows = 1 if problem.m == 1 else 8 if problem.m <= 8 else UNIT
        is_small = registers < _MANY_REGISTERS
        for units, consumers, depth in _CROWDED_THIN * (is_small and not problem.groups) + _THIN:
            if units * (1 + paired) <= (2 if consumers <= 4 else 1):  # All that the registers hold.
                resident = 2 if is_small and consumers == 2 else 1
                yield Tiling(rows, units, consumers, depth, resident=resident, paired=paired)
    swap = problem.may_swap and not problem.groups
    is_light = registers < (_MANY_REGISTERS if swap or paired else _MANY_REGISTERS // 2)
    most = (256 if is_light else 128) // (1 + paired)
    for rows, consumers in itertools.product((32, 64, 128, 192, 256), (1, 2)):
        if rows <= most and (swap or rows >= CHUNK):
            yield Tiling(rows, consumers=consumers, swap=swap, paired=paired)


def cycles(problem: Problem, tiling: Tiling) -> float:
    """An estimate of the kernel's time."""
    waves = -(-problem.tiles(tiling) // problem.multiprocessors)
    blocks = tiling.blocks * -(-problem.k // (BLOCK * tiling.blocks))
    units = tiling.tile_units * tiling.sides
    loading = (units * problem.block_bytes + tiling.rows * 2 * BLOCK) / 40
    if tiling.is_thin:
        # Each warp's steps along K cost about the same for one unit as for two.
        each = 30 + tiling.rows / 2 + 6 / (tiling.units * tiling.sides)
        return waves * (blocks * max(units * each + 16 / tiling.consumers, loading) + 600)
    unpacking = units * (45 if tiling.consumers > 1 else 70)
    multiplying = units * tiling.rows * (1.0 if tiling.consumers > 1 else 1.15) + 4 * units
    return waves * (blocks * max(unpacking, multiplying, loading) + 800 + units * tiling.rows)


def _with_stages(problem: Problem, tiling: Tiling) -> Tiling:
    """Gives the pipelines all the shared memory that the consumers leave."""
    weights = tiling.blocks * tiling.tile_units * tiling.sides * problem.block_bytes + 512
    rows = tiling.rows * tiling.step_bytes
    if tiling.rows <= UNIT:
        own = tiling.own_columns * UNIT * 4
    else:
        own = STAGING_SLOTS * CHUNK * ROW_BYTES + (0 if tiling.swap else CHUNK * CHUNK * 2)
    left = SHARED_BYTES // tiling.resident - _RESERVED_BYTES - tiling.consumers * own
    if tiling.rows > CHUNK:  # A stage of weights lasts for two of `a`.
        return replace(tiling, stages=(3, min((left - 3 * weights) // rows, MOST_STAGES)))
    if problem.groups or not tiling.is_thin:
        count = max(min(left // (weights + rows), MOST_STAGES), 1)
        return replace(tiling, stages=(max(min((left - count * rows) // weights, MOST_STAGES), 1), count))
    count = max(min(left // (rows + weights), 4), 2 if left >= 2 * rows + 3 * weights else 1)
    return replace(tiling, stages=(min((left - count * rows) // weights, MOST_STAGES), count))
