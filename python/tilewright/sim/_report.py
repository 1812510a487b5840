"""What a simulation that found no fault tells about the kernel."""

from collections import defaultdict
from dataclasses import astuple, dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ._errors import Line
from ._types import WARP, Array

_SECTOR_BYTES = 32
_BANK_ROW_BYTES = 128


@dataclass
class Counts:
    """The costs of one source line, summed over the grid."""

    bank_conflicts: int = 0
    shared_passes: int = 0
    global_sectors: int = 0
    barriers: int = 0


class Event(NamedTuple):
    """One entry of a timeline.

    `kind` is "arrive" (at a named barrier, with no wait), "wait" (arrives and waits), "pass" (the wait
    ends), "wgmma", "wgmma_commit" or "wgmma_wait". `step` counts the instructions run so far: it gives
    the order of events, and is no estimate of time.
    """

    step: int
    block: tuple[int, int, int]
    warp: int
    kind: str
    barrier: int | None
    line: Line


@dataclass
class Report:
    """Costs by source line, with their totals. `print(report)` gives a table.

    Attributes:
        lines: The costs of each line that has any.
        output: What the kernel printed.
        timeline: Named-barrier and wgmma events in order, if `timeline=True` was passed.
        unbalanced_barriers: The (block, barrier id) of arrivals that no completion took up by the end.
        steps: Instructions run; one that several converged warps run together counts once.
    """

    lines: dict[Line, Counts] = field(default_factory=lambda: defaultdict(Counts), repr=False)
    output: str = field(default="", repr=False)
    timeline: list[Event] = field(default_factory=list, repr=False)
    unbalanced_barriers: list[tuple[tuple[int, int, int], int]] = field(default_factory=list)
    steps: int = 0

    @property
    def bank_conflicts(self) -> int:
        """Shared-memory passes beyond the least possible."""
        return sum(counts.bank_conflicts for counts in self.lines.values())

    @property
    def shared_passes(self) -> int:
        """All passes through the shared-memory banks that loads and stores took."""
        return sum(counts.shared_passes for counts in self.lines.values())

    @property
    def global_sectors(self) -> int:
        """32-byte sectors of global memory, counted once for each warp's instruction that touches them."""
        return sum(counts.global_sectors for counts in self.lines.values())

    @property
    def barriers(self) -> int:
        """Named and cluster barriers completed."""
        return sum(counts.barriers for counts in self.lines.values())

    def __str__(self) -> str:
        rows: list[tuple[str, ...]] = [
            ("line", "bank conflicts", "shared passes", "global sectors", "barriers")
        ]
        rows += [(str(line), *map(str, astuple(counts))) for line, counts in sorted(self.lines.items())]
        totals = self.bank_conflicts, self.shared_passes, self.global_sectors, self.barriers
        rows.append(("total", *map(str, totals)))
        width = max(len(row[0]) for row in rows)
        return "\n".join(row[0].ljust(width) + "".join(cell.rjust(16) for cell in row[1:]) for row in rows)


def _by_lane(threads: Array, values: Array) -> Array:
    """Values at their threads' places in whole warps, and -1 at the other places."""
    first = threads[0] // WARP * WARP
    spread = np.full((threads[-1] // WARP + 1) * WARP - first, -1, np.int64)
    spread[threads - first] = values
    return spread


def _distinct(rows: Array) -> Array:
    """Sorts each row in place, and marks the first of each value but -1."""
    rows.sort(axis=1)
    first = rows >= 0
    first[:, 1:] &= rows[:, 1:] != rows[:, :-1]
    return first


def sectors(threads: Array, addresses: Array) -> int:
    return int(np.count_nonzero(_distinct(_by_lane(threads, addresses // _SECTOR_BYTES).reshape(-1, WARP))))


def bank_passes(threads: Array, offsets: Array, size: int, is_load: bool = False) -> tuple[int, int]:
    """The passes that a shared-memory access of `size` bytes a thread takes, and how many are conflicts.

    Lanes are served in groups that could fill the 32 banks once. A group takes as many passes as it
    has distinct words in one bank. A wide load serves two groups as one if its lanes read in pairs.

    >>> bank_passes(np.arange(32), 8 * np.arange(32), 4)
    (2, 1)
    """
    unit = max(size, 4)
    return _bank_passes(_by_lane(threads, offsets // unit).tobytes(), _BANK_ROW_BYTES // unit, is_load)


@lru_cache(maxsize=512)
def _bank_passes(raw: bytes, group: int, is_load: bool) -> tuple[int, int]:
    units = np.frombuffer(raw, np.int64).reshape(-1, WARP)
    passes = _passes_by_warp(units, group, group)
    least = (units.reshape(len(units), -1, group) >= 0).any(axis=2).sum(axis=1)
    if is_load and group < WARP:
        partners = [units[:, np.arange(WARP) ^ distance] for distance in (1, 2)]
        paired = [((units == other) | (units < 0) | (other < 0)).all(axis=1) for other in partners]
        passes = np.where(paired[0] | paired[1], _passes_by_warp(units, 2 * group, group), passes)
    return int(passes.sum()), int(np.maximum(passes - least, 0).sum())


def _passes_by_warp(units: Array, group: int, banks: int) -> Array:
    rows = units.reshape(-1, group).copy()
    first = _distinct(rows)
    slots = rows % banks + banks * np.arange(len(rows))[:, None]
    return (
        np.bincount(slots[first], minlength=len(rows) * banks)
        .reshape(len(units), -1, banks)
        .max(axis=2)
        .sum(axis=1)
    )
