"""The forward pass's units of work: a tile of queries, and the blocks of keys that it sees."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._attention.forward.config import Config
from tilewright.ops._attention.masks import Mask
from tilewright.ops._attention.problem import Problem, key_head, quotient
from tilewright.ops._attention.sequences import Sequence
from tilewright.ops._attention.softmax import ROWS
from tilewright.ops._attention.walks import EvenWalk, PlannedWalk


class Work(NamedTuple):
    """A block's tile of queries."""

    sequence: Sequence
    mask: Mask
    head: Any
    row: Any  # It may be negative.
    column: Any  # Of the first block of keys, which starts at the first key that is seen.
    end: Any  # Of the keys that are seen.
    blocks: Any  # At least 1, even if all of it is masked.

    def own_row(self, consumer: Any) -> Any:
        """A consumer with no queries gets rows past the end."""
        row = self.row + ROWS * consumer
        return row if self.mask.high is None else tw.where(row < 0, self.sequence.queries, row)


class Tiles:
    """The producer walks through a block's work, and tells the consumers what `at` needs."""

    def __init__(self, problem: Problem, pages: Any, config: Config) -> None:
        self.problem, self.config, k = problem, config, problem.k
        self.key_heads, self.keys = k.shape[1:3] if pages is None else (k.shape[2], pages.capacity)

    def sequence(self, index: Any) -> Sequence:
        return self.problem.sequences.at(index, self.problem.q.shape[2], self.keys)

    def key_head(self, head: Any) -> Any:
        return key_head(head, self.problem.q.shape[1], self.key_heads)

    def each(self, walk: EvenWalk | PlannedWalk) -> Iterator[Work]:
        (batches, heads, queries, _), size = self.problem.q.shape, self.config.tile_rows
        if isinstance(walk, PlannedWalk):
            turns = walk.tiles(heads)
        else:
            turns = walk.tiles(batches, heads, tw.cdiv(tw.cast(queries, tw.uint32), size))
        for turn in turns:
            sequence, end = self.sequence(turn.sequence), turn.depth * size
            if self.problem.window.right is not None:
                # The tile that is not full should be the first, which sees the fewest keys.
                end = (sequence.queries + ROWS - 1) & -ROWS
            yield self.at(sequence, turn.head, end - (turn.down + 1) * size)

    def at(self, sequence: Sequence, head: Any, row: Any) -> Work:
        mask = self.problem.window.over(sequence)
        start = row if mask.high is None else tw.maximum(row, 0)
        seen = mask.keys_seen(start, row - start + self.config.tile_rows)
        return Work(sequence, mask, head, row, seen.begin, seen.end, self.blocks_for(seen.end - seen.begin))

    def blocks_for(self, keys: Any) -> Any:
        return quotient(tw.maximum(keys, 1) - 1, self.config.keys) + 1
