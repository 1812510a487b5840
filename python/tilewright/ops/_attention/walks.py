"""How the blocks of a persistent kernel share out the tiles of a batch.

A tile is a run of positions in one head of one sequence. `down` numbers a head's tiles from the one that is
likely to cost most: for a causal mask, the last tile of queries or the first of keys.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.ops import _arrays
from tilewright.ops._attention.sequences import Sequences

_WAVES = 1.9  # The tiles of a section, in those of the whole GPU. Two let long tiles pair up with short ones.
_CHUNKS = (32, 256, 1024)  # The sequences that are sorted together.


class Turn(NamedTuple):
    """One tile. All are int32."""

    sequence: Any
    head: Any
    down: Any
    depth: Any  # The tiles of this head.


@dataclass
class EvenWalk:
    """For sequences of one length. It is arithmetic alone, so every role may walk by itself.

    Tiles are numbered section by section, so that the keys in use fit in L2. Within a section they fall in
    cost, in the next they rise, and the last falls. Blocks take them back and forth, so that each gets as
    many long ones as short ones.
    """

    section: Any  # The heads that are worked on together.

    @classmethod
    def of(cls, heads: int, depth: int, blocks: int, is_sloped: bool) -> "EvenWalk":
        """On the host. `heads` counts those of all sequences. Tiles of equal cost need no pairing."""
        section = 1 << math.ceil(math.log2(max(_WAVES * blocks / depth, 1))) if is_sloped else 1
        return cls(np.int32(min(heads, section)))

    def tiles(self, sequences: Any, heads: Any, depth: Any) -> Iterator[Turn]:
        """Yields this block's tiles."""
        sequences, heads, depth, section, block, blocks = (
            tw.cast(x, tw.uint32)
            for x in (sequences, heads, depth, self.section, tw.program_id(), tw.num_programs())
        )
        width = sequences * heads
        waves, left = divmod(depth * width, blocks)
        place = tw.where(waves % 2 == 0, block, blocks - 1 - block)
        for wave in tw.range((waves + (place < left).to(tw.uint32)).to(tw.int32)):
            turn = wave.to(tw.uint32)
            tile = turn * blocks + tw.where(turn % 2 == 0, block, blocks - 1 - block)
            number, tile = divmod(tile, section * depth)
            down, across = divmod(tile, tw.minimum(width - number * section, section))
            down = tw.where(((width - 1) // section - number) % 2 == 0, down, depth - 1 - down)
            sequence, head = divmod(number * section + across, heads)
            yield Turn(*(x.to(tw.int32) for x in (sequence, head, down, depth)))


@dataclass
class PlannedWalk:
    """For uneven work. Blocks draw tickets for the tiles, and those of the costliest sequences come first.

    One warp of a block walks, and passes the work on. A plan serves one launch, which must call
    `tw.dependency_wait` first.
    """

    # A row for each sequence, in order: the tiles of one head up to its end, and its index. The row before
    # them has a zero, and the count of the tickets that were drawn.
    plan: tw.dynamic[tw.Tensor]

    @classmethod
    def of(cls, sequences: Sequences, q: Any, keys: int, size: int, over_keys: bool = False) -> "PlannedWalk":
        """On the host, for tiles of `size` queries or keys. It launches the planning kernel."""
        count = sequences.count(q.shape[0])
        plan = _arrays.empty((count + 1, 2), "int32", q)
        chunk = next((chunk for chunk in _CHUNKS if count <= chunk), _CHUNKS[-1])
        _arrays.launch(_planner(chunk, size, over_keys), 1, plan, sequences, q.shape[2], keys)
        return cls(plan)

    def tiles(self, heads: Any) -> Iterator[Turn]:
        """Yields this block's tiles. Each ticket is drawn as late as can be, when the last tile is done."""
        plan, blocks = self.plan, tw.num_programs()
        ticket, row = tw.program_id(), tw.cast(0, tw.int32)
        while ticket < plan[plan.shape[0] - 1, 0] * heads:
            passed = tw.cast(32, tw.int32)
            while passed == 32:
                ends = plan[:, 0].load(row + 1, 32, other=tw.int32.max // heads)
                passed = tw.sum((ends * heads <= ticket).to(tw.int32))
                row += passed
            before = plan[row, 0]
            depth = plan[row + 1, 0] - before
            head, down = _in_sections(ticket - before * heads, heads, depth, blocks)
            yield Turn(plan[row + 1, 1], head, down, depth)
            ticket = blocks + tw.atomic("add", plan[0, 1:].ptr, 1)


def _in_sections(tile: Any, heads: Any, depth: Any, blocks: Any) -> tuple[Any, Any]:
    """The head and `down`. Each section falls in cost, and a narrower one comes first."""
    tile, heads, depth, blocks = (tw.cast(x, tw.uint32) for x in (tile, heads, depth, blocks))
    section = tw.minimum(2 * blocks // depth + 1, heads)
    number, back = divmod(heads * depth - 1 - tile, section * depth)
    up, across = divmod(back, tw.minimum(heads - number * section, section))
    return (heads - 1 - number * section - across).to(tw.int32), (depth - 1 - up).to(tw.int32)


@functools.cache
def _planner(chunk: int, size: int, over_keys: bool) -> tw.KernelFunction:
    @tw.kernel(num_warps=min(chunk // 32, 8), dependent_launch=True)
    def plan_tiles(
        plan: tw.dynamic[tw.Tensor], sequences: Sequences, queries: tw.dynamic[int], keys: tw.dynamic[int]
    ) -> None:
        tw.dependency_wait()
        tw.dependency_trigger()
        count, tiles = plan.shape[0] - 1, tw.cast(0, tw.int32)
        plan.store((0, 0), tw.zeros((2,), tw.int32))
        for start in range(0, count, chunk):
            index = start + tw.arange(chunk)
            sequence = sequences.at(index, queries, keys)
            walked, cost = sequence.queries, sequence.keys - sequence.first_key
            if over_keys:
                walked, cost = sequence.keys if sequences.is_packed else keys, sequence.queries
            order = tw.argsort(tw.where(index < count, cost, -1), descending=True)
            depths = tw.gather(tw.where(index < count, tw.cdiv(walked, size), 0), order, 0)
            plan[:, 0].store(start + 1, tiles + tw.cumsum(depths, 0))
            plan[:, 1].store(start + 1, start + order)
            tiles += tw.sum(depths)

    return plan_tiles
