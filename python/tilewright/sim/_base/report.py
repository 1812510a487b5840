"""What a simulation that found no fault tells about the kernel."""

from dataclasses import astuple, dataclass, field
from typing import NamedTuple

from .errors import Line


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
        all_schedules: Whether this run shows that, for these inputs, no schedule has a race or a hang.
        timing_line: If it does not, the line that depends on timing.
        timing_reason: And how it does.
    """

    lines: dict[Line, Counts] = field(default_factory=dict, repr=False)
    output: str = field(default="", repr=False)
    timeline: list[Event] = field(default_factory=list, repr=False)
    unbalanced_barriers: list[tuple[tuple[int, int, int], int]] = field(default_factory=list)
    steps: int = 0
    all_schedules: bool = False
    timing_line: Line | None = field(default=None, repr=False)
    timing_reason: str = field(default="", repr=False)
    _has_atomics: bool = field(default=False, repr=False, compare=False)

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
        table = [row[0].ljust(width) + "".join(cell.rjust(16) for cell in row[1:]) for row in rows]
        caveat = [f"Other schedules may differ: {self.timing_reason}"] if self.timing_reason else []
        return "\n".join(table + caveat)
