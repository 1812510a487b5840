"""How the blocks share out the keys evenly, from lengths that only the device knows.

A tile is `ROWS` packed rows of one key head: row r is head `r % group` of query `r // group`. Blocks form
teams, whose members go through the same keys together, each for another tile. So they read whole pages
between them, and L2 serves the tiles that share a head. A job is a team's pass over one sequence, which may
need several. All jobs lie end to end on one line, measured in blocks of keys, and each team takes an equal
stretch of it. A job that crosses from one stretch into the next is done in parts, which are merged later.

The grid is (members, teams). Every role walks by itself, and nothing is counted in memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.ops._attention.decode.config import Config
from tilewright.ops._attention.masks import Mask
from tilewright.ops._attention.problem import quotient
from tilewright.ops._attention.softmax import ROWS

_SCANNED = 128  # The sequences whose lengths are read at once.
_BUSY = 0.96  # The least share of the GPU that the teams must fill.


class Part(NamedTuple):
    """One block's share of a job."""

    batch: Any
    key_head: Any
    row: Any  # The tile's first.
    mask: Mask
    begin: Any  # Of its keys.
    end: Any
    blocks: Any  # Of keys; at least 1, even if there are none.
    job: Any
    is_first: Any
    parts: Any  # Of the job, from this one on.


@dataclass
class Teams:
    """What follows from the shapes.

    Attributes:
        count: The teams.
        group: The heads of q for each key head.
        tiles: Those of one key head.
        jobs: Those of one sequence.
        reach: The most queries that a tile touches.
    """

    count: tw.Divisor
    group: tw.Divisor
    tiles: tw.Divisor
    jobs: tw.Divisor
    reach: Any

    @classmethod
    def of(cls, shape: tuple[int, ...], key_heads: int, blocks: int, room: int) -> tuple["Teams", int]:
        """On the host, for q of that shape, at most `blocks` of keys, and `room` for that many in the grid.

        Returns the members of a team too.
        """
        batches, heads, queries, _ = shape
        group = heads // key_heads
        tiles = -(-group * queries // ROWS)
        members = max(
            n for n in range(1, room + 1) if key_heads * tiles % n == 0 and room // n * n >= _BUSY * room
        )
        jobs = key_heads * tiles // members
        if batches * jobs * (blocks + 2) >= 2**30:
            raise ValueError(f"q is {tuple(shape)}, which is too much for so many keys; pass it in pieces")
        most, all_jobs = min(room // members, batches * jobs * blocks), batches * jobs
        # With these, sequences of one length are cut alike or not at all, which leaves less to merge.
        fitting = most // all_jobs * all_jobs or -(-all_jobs // -(-all_jobs // most))
        count = fitting if fitting * members >= _BUSY * room else most
        reach = np.int32(min(queries, (ROWS - 1) // group + 2))
        return cls(tw.Divisor(count), tw.Divisor(group), tw.Divisor(tiles), tw.Divisor(jobs), reach), members

    def walk(
        self, mask_of: Any, batches: Any, config: Config, is_even: bool, is_split: bool
    ) -> Iterator[Part]:
        """Yields this block's parts.

        Args:
            mask_of: Gives the mask of a sequence, or of a tile of them.
            batches: The number of sequences.
            config: The kernel's.
            is_even: Whether all sequences have one length.
            is_split: False gives whole jobs alone, which needs `is_even`.
        """
        team, members = tw.program_id(1).to(tw.int32), tw.num_programs(0).to(tw.int32)
        jobs, batches, keys, change = self.jobs.value, batches.to(tw.int32), config.keys, config.change

        def length_of(batch: Any) -> Any:
            """Of a job on the line. The cost of changing jobs comes after its blocks."""
            return self._blocks(mask_of(batch), keys) + change

        is_even = is_even or batches == 1
        total = jobs * (batches * length_of(0) if is_even else _sum(length_of, batches))
        if is_split:
            share = (total - change - 1) // self.count + 1
        else:
            share = ((batches * jobs - 1) // self.count + 1) * length_of(0)
        start = team * share
        stop = tw.minimum(start + share, total - change)

        # A stretch that starts at a change of jobs starts with the next job.
        batch, place = 0, 0
        if not is_even:
            batch, place = _find(lambda b: jobs * length_of(b), batches, start + change)
        job = batch * jobs
        if (is_even and batches > 1) or jobs > 1:
            passed = quotient(start + change - place, length_of(batch))
            job, place = job + passed, place + passed * length_of(batch)
        while place < stop and start < stop:
            batch, turn = divmod(job, self.jobs)
            # Long and short tiles of a causal mask alternate, since the line counts all as long.
            turn = tw.where(turn & 1 == 0, turn >> 1, jobs - 1 - (turn >> 1))
            key_head, tile = divmod(turn * members + tw.program_id(0).to(tw.int32), self.tiles)
            mask = mask_of(batch)
            seen, blocks = self.keys_seen(mask, tile * ROWS), self._blocks(mask, keys)
            begin = seen.begin + tw.maximum(start - place, 0) * keys
            end = tw.minimum(seen.begin + tw.minimum(stop - place, blocks) * keys, seen.end)
            own = _blocks_of(end - begin, keys)
            parts = quotient(place + blocks - 1 - start, share) + 1 if is_split else 1
            yield Part(batch, key_head, tile * ROWS, mask, begin, end, own, job, place >= start, parts)
            job, place = job + 1, place + blocks + change

    def keys_seen(self, mask: Mask, row: Any) -> Any:
        """By the tile that starts at `row`."""
        first = row // self.group
        return mask.keys_seen(first, (row + ROWS - 1) // self.group + 1 - first)

    def _blocks(self, mask: Mask, keys: int) -> Any:
        """The most blocks of keys that a tile of the sequence needs."""
        seen = mask.keys_seen(0, mask.queries)
        most = seen.end - seen.begin
        if mask.low is not None and mask.high is not None:
            most = tw.minimum(most, mask.high - mask.low + self.reach - 1)
        return _blocks_of(most, keys)


def _blocks_of(count: Any, keys: int) -> Any:
    return tw.maximum(count + (keys - 1), keys) // keys


def _scanned(size_of: Any, first: Any, count: Any) -> tw.Tile:
    """The sizes from the `first` on. Each warp holds them all, so that sums need no shared memory."""
    lanes = [(4 << bit,) for bit in tw.static_range(5)]
    layout = tw.LinearLayout([(1,), (2,)], lanes, [(0,)] * (tw.num_warps().bit_length() - 1))
    index = first + tw.arange(_SCANNED, layout=layout)
    return tw.where(index < count, size_of(index), 0)


def _sum(size_of: Any, count: Any) -> Any:
    total = tw.cast(0, tw.int32)
    for first in range(0, count, _SCANNED):
        total += tw.sum(_scanned(size_of, first, count))
    return total


def _find(size_of: Any, count: Any, place: Any) -> tuple[Any, Any]:
    """Of things that lie end to end, the one that covers `place`, and where it starts."""
    index = start = first = tw.cast(0, tw.int32)
    while index == first and first < count:
        sizes = _scanned(size_of, first, count)
        is_passed = (start + tw.cumsum(sizes, 0) <= place) & (sizes > 0)
        index += tw.sum(is_passed.to(tw.int32))
        start += tw.sum(tw.where(is_passed, sizes, 0))
        first += _SCANNED
    return index, start
