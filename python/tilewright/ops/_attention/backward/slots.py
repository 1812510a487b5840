"""The pass's working memory, which has a slot for each block of each head's queries."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.ops._attention.problem import Problem
from tilewright.ops._attention.sequences import Sequence

ROWS = 64  # Of one accumulator.
LINE = 256  # The floats in a line of the sums of dq, which is as long as TMA allows.


class Slot(NamedTuple):
    sequence: Sequence
    head: Any
    number: Any  # Among those of the head.
    row: Any  # Its first query. A slot between two packed sequences lies past the end of the first.


@dataclass
class Slots:
    """Numbers the blocks of `rows` queries.

    Each packed sequence starts a block. It gets one more slot than its start alone would leave it, so its
    first slot follows from its own start and index. The tokens before all sequences come first.
    """

    rows: tw.constexpr[int]
    count: Any  # For each head.

    @classmethod
    def of(cls, problem: Problem, rows: int) -> "Slots":
        """On the host."""
        queries, starts = problem.q.shape[2], problem.sequences.query_starts
        count = -(-queries // rows) if starts is None else queries // rows + starts.shape[0] + 1
        return cls(rows, np.int32(count))

    def grid(self, problem: Problem) -> int:
        """On the host: a block for each slot."""
        return int(problem.q.shape[0] * problem.q.shape[1] * int(self.count))

    def first(self, problem: Problem, sequence: Sequence) -> Any:
        return sequence.query_start // self.rows + sequence.index + 1 if problem.sequences.is_packed else 0

    def own(self, problem: Problem) -> Slot:
        """This block's slot. The last come first: they are in L2, and a causal mask leaves them most work."""
        block, count, heads = (
            tw.cast(x, tw.uint32)
            for x in (tw.num_programs() - 1 - tw.program_id(), self.count, problem.q.shape[1])
        )
        rest, number = divmod(block, count)
        batch, head, number = (x.to(tw.int32) for x in (*divmod(rest, heads), number))
        if (starts := problem.sequences.query_starts) is None:
            return Slot(problem.sequence(batch), head, number, number * self.rows)
        size = tw.cast(starts.shape[0], tw.int32)
        # Sequence `low` starts at this slot or before it, and `high` after it.
        low, high = tw.cast(-1, tw.int32), size
        while high - low > 1:
            middle = (low + high) // 2
            if starts[middle] // self.rows + middle < number:
                low = middle
            else:
                high = middle
        sequence = problem.sequence(tw.where(low < 0, size, low))
        return Slot(
            sequence, head, number, (number - sequence.query_start // self.rows - low - 1) * self.rows
        )


def as_lines(sums: tw.Tile) -> tw.Tile:
    """Orders an accumulator as its threads hold it, so that each writes 16 bytes beside its neighbour's."""
    digits = sums.reshape((-1, 4, 2, 8, sums.shape[1] // 8, 4, 2))
    return digits.permute(0, 4, 1, 3, 5, 2, 6).reshape((-1, LINE))


def from_lines(lines: tw.Tile) -> tw.Tile:
    width = 4 * lines.shape[0]
    return lines.reshape((width // 8, 4, 8, 4, 2, 2)).permute(1, 4, 2, 0, 3, 5).reshape((ROWS, width))
