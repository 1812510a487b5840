"""Which keys a query sees, from the side of the queries and from that of the keys."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._attention.sequences import Sequence


class Span(NamedTuple):
    """The positions on one side that a tile of the other side meets. The ends are exclusive.

    Those from `begin` to `end` meet some of the tile, and `begin <= end`. Those from `whole_begin` to
    `whole_end` meet all of it, and need no mask; that range may be empty or reversed.
    """

    begin: Any
    end: Any
    whole_begin: Any
    whole_end: Any

    def is_whole(self, start: Any, size: int) -> Any:
        return (start >= self.whole_begin) & (start + size <= self.whole_end)


@dataclass
class Window:
    """A query sees from `left` keys before its position to `right` after it. None is no bound."""

    left: Any = None
    right: Any = None
    bottom_right: tw.constexpr[bool] = False

    def over(self, sequence: Sequence) -> "Mask":
        shift = sequence.keys - sequence.queries if self.bottom_right else 0
        low = None if self.left is None else shift - self.left
        high = None if self.right is None else shift + self.right + 1
        return Mask(sequence.queries, sequence.first_key, sequence.keys, low, high)


class Mask(NamedTuple):
    """Query i sees those of the keys from `first_key` up to `keys` that lie from i + low up to i + high."""

    queries: Any
    first_key: Any
    keys: Any
    low: Any  # None is no bound.
    high: Any

    def first_seen(self, row: Any) -> Any:
        return self.first_key if self.low is None else tw.maximum(row + self.low, self.first_key)

    def end_seen(self, row: Any) -> Any:
        """The key after the last that a query sees. If it sees none, that may lie before `first_seen`."""
        return self.keys if self.high is None else tw.minimum(row + self.high, self.keys)

    def keys_seen(self, row: Any, rows: Any) -> Span:
        """By the `rows` queries from `row` on. Queries past the sequence's end add no keys."""
        begin, last = self.first_seen(row), tw.minimum(row + rows, self.queries) - 1
        return Span(begin, tw.maximum(self.end_seen(last), begin), self.first_seen(last), self.end_seen(row))

    def queries_seeing(self, column: Any, columns: Any) -> Span:
        """The `columns` keys from `column` on. If some lie outside the sequence, no query sees them all."""
        first, last = tw.maximum(column, self.first_key), tw.minimum(column + columns, self.keys) - 1
        begin = self._first_seeing(first)
        end = tw.where(first <= last, tw.maximum(self._end_seeing(last), begin), begin)
        whole_end = tw.where(last - first == columns - 1, self._end_seeing(first), 0)
        return Span(begin, end, self._first_seeing(last), whole_end)

    def _first_seeing(self, column: Any) -> Any:
        return 0 if self.high is None else tw.maximum(column - self.high + 1, 0)

    def _end_seeing(self, column: Any) -> Any:
        return self.queries if self.low is None else tw.minimum(column - self.low + 1, self.queries)

    def hide(self, scores: tw.Tile, rows: Any, column: Any, steps: tw.Tile, before: bool = True) -> tw.Tile:
        """Gives minus infinity to the scores that are not seen, whatever they hold.

        Args:
            scores: With queries along either axis.
            rows: The queries' positions, shaped to broadcast against the scores.
            column: The first key's position.
            steps: `tw.arange` along the keys' axis. They stay constants in each comparison.
            before: False promises that no key lies before the first that its query sees.
        """
        is_seen = steps < self.end_seen(rows) - column
        if before and not (self.low is None and isinstance(self.first_key, int)):
            is_seen &= steps >= self.first_seen(rows) - column
        return tw.where(is_seen, scores, -math.inf)

    def hide_by_keys(self, scores: tw.Tile, columns: Any, row: Any, steps: tw.Tile) -> tw.Tile:
        """`hide` with the sides swapped, for a thread that holds few keys and many queries.

        `steps` runs along the queries. Those past the sequence's end may be left as they are.
        """
        exists = (columns >= self.first_key) & (columns < self.keys)
        is_seen = steps >= tw.where(exists, self._first_seeing(columns) - row, tw.int32.max)
        if self.low is not None:
            is_seen &= steps < self._end_seeing(columns) - row
        return tw.where(is_seen, scores, -math.inf)
