"""The results of jobs that were done in parts, and the kernel that merges them."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops._attention.decode.teams import Part
from tilewright.ops._attention.softmax import ROWS, normalise

COLUMNS = 128  # Those that a warp merges at once.
PAIRS = 64  # The parts times the rows that a block reads at once.
_RECORD = 8  # The words of one record.


@dataclass
class Results:
    """Where the results go, and the sinks that join them on the way."""

    out: tw.Tensor
    lse: tw.dynamic[tw.Tensor] | None
    sinks: tw.dynamic[tw.Tensor] | None
    group: tw.Divisor

    def place(self, key_head: Any, rows: tw.Tile) -> tuple[tw.Tile, tw.Tile]:
        """The heads and the queries of packed rows."""
        queries, heads = divmod(rows, self.group)
        return key_head * self.group.value + heads, queries

    def normalise(self, batch: Any, place: Any, largest: tw.Tile, sums: tw.Tile, mask: Any = None) -> tw.Tile:
        """Stores the log-sum-exp, and returns the factor of each row's weighted values."""
        inverse, lse = normalise(largest, sums, None if self.sinks is None else self.sinks[place[0]])
        if self.lse is not None:
            self.lse.at[batch, *place].store(lse, mask)
        return inverse

    def store(self, batch: Any, place: Any, column: Any, result: tw.Tile, layout: Any) -> None:
        """`layout` is the one in which the threads store."""
        heads, queries = place
        columns = column + tw.arange(result.shape[1], layout=tw.SliceLayout(0, layout))
        result = tw.convert_layout(result.to(self.out.dtype), layout)
        self.out.at[batch, heads[:, None], queries[:, None], columns[None, :]].store(result)


@dataclass
class Scratch:
    """One float32 array that serves one call. It need not be cleared.

    A team has at most one part that continues a job, and one that starts a job and leaves it unfinished. So
    each block has two slots, for a tile's weighted values and for each row's largest power and sum. The block
    that starts a job writes a record of it. There is one for each job or, if that is fewer, for each team.
    """

    memory: tw.pointer(tw.float32)  # type: ignore[valid-type]
    rows: Any  # Those of a tile that exist.
    records: Any  # For each member.
    teams: Any

    @staticmethod
    def size(rows: int, members: int, teams: int, width: int) -> int:
        """On the host, in words. `width` is that of the values."""
        return teams * members * (2 * rows * (width + 2) + _RECORD)

    def views(self, member: Any, members: Any, width: int) -> tuple[tw.Tensor, tw.Tensor, tw.Tensor]:
        """A member's values, as [slot, row, column]; powers and sums, as [slot, row, 2]; and records."""
        slots, member, members = 2 * self.teams, member.to(tw.int32), members.to(tw.int32)
        totals = tw.Tensor(self.memory, (members, slots, self.rows, width))
        pairs = tw.Tensor(self.memory + members * slots * self.rows * width, (members, slots, self.rows, 2))
        records = pairs.ptr + members * slots * self.rows * 2
        return totals[member], pairs[member], tw.Tensor(records, (members, self.records, _RECORD))[member]

    def own(self, width: int) -> tuple[tw.Tensor, tw.Tensor, tw.Tensor]:
        return self.views(tw.program_id(0), tw.num_programs(0), width)

    def slot(self, part: Part) -> Any:
        return 2 * tw.program_id(1).to(tw.int32) + part.is_first.to(tw.int32)

    def clear_record(self, width: int, jobs: Any) -> None:
        """For a team that starts no job."""
        if jobs > self.teams:
            self.own(width)[2].store((tw.program_id(1), 0), tw.zeros((_RECORD,), tw.float32))

    def record(self, part: Part, width: int, jobs: Any) -> None:
        """Only the last job that a team starts can be unfinished, and its record replaces the others'."""
        team, fields = tw.program_id(1).to(tw.int32), tw.arange(_RECORD)
        words = tw.zeros((_RECORD,), tw.int32)
        for field, value in enumerate((part.parts, team, part.batch, part.key_head, part.row)):
            words = tw.where(fields == field, value, words)
        self.own(width)[2].store((tw.where(jobs > self.teams, team, part.job), 0), words.bitcast(tw.float32))


@functools.cache
def merger_for(width: int, rows: int) -> tw.KernelFunction:
    """Its grid is (any, members, records). A block takes `rows` rows of `COLUMNS` columns at a time."""
    together, across = PAIRS // rows, -(-width // COLUMNS)
    layout = tw.BlockedLayout((1, 1, 4), (1, 1, 32), (4 // min(rows, 4), min(rows, 4), 1))

    @tw.kernel(dependent_launch=True)
    def merge_parts(results: Results, scratch: Scratch) -> None:
        tw.dependency_trigger()
        totals, pairs, records = scratch.views(tw.program_id(1), tw.num_programs(1), width)
        pieces = tw.cdiv(scratch.rows, rows) * across
        tw.dependency_wait()
        parts, team, batch, key_head, first_row = (
            records[tw.program_id(2), field].bitcast(tw.int32) for field in tw.static_range(5)
        )
        if parts < 2:
            return
        for piece in range(tw.program_id(0).to(tw.int32), pieces, tw.num_programs(0).to(tw.int32)):
            row, column = piece // across * rows, piece % across * COLUMNS
            largest, sums = tw.full(rows, tw.float32.min, tw.float32), tw.zeros(rows, tw.float32)
            total = tw.zeros((rows, COLUMNS), tw.float32)
            for done in range(0, parts, together):
                index = done + tw.arange(together)
                slots = tw.where(index < parts, 2 * (team + index) + (index == 0).to(tw.int32), -1)
                values = totals.load((slots, row, column), (together, rows, COLUMNS), layout=layout)
                powers = pairs[:, :, 0].load((slots, row), (together, rows), other=-math.inf)
                own_sums = pairs[:, :, 1].load((slots, row), (together, rows))
                before, largest = largest, tw.maximum(largest, tw.max(powers, 0))
                shrink, weights = (tw.exp2(x - largest, approx=True) for x in (before, powers))
                sums = sums * shrink + tw.sum(own_sums * weights, 0)
                total = total * shrink[:, None] + tw.sum(values * weights[:, :, None], 0)
            own = row + tw.arange(rows)
            place = results.place(key_head, first_row + own)
            inverse = results.normalise(batch, place, largest, sums, column == 0)
            results.store(batch, place, column, total * inverse[:, None], tw.SliceLayout(0, layout))

    assert ROWS % rows == 0
    return merge_parts
