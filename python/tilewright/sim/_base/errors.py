"""What a simulation can report, and the source positions that the reports carry."""

from typing import NamedTuple


class Line(NamedTuple):
    """A line of the kernel's source; of the PTX itself (file `<ptx>`) where that has no `.loc`."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Access(NamedTuple):
    """One side of a race. `lane` is None for the work of a whole warp or of an asynchronous unit."""

    kind: str
    line: Line
    instruction: str
    rank: int
    block: tuple[int, int, int]
    warp: int
    lane: int | None


class SimulationError(Exception):
    """The kernel is faulty, or cannot be simulated. `line` is where, if one line is to blame."""

    line: Line | None = None


class RaceError(SimulationError):
    """Two accesses conflict and nothing orders them.

    For a race on memory, `accesses` holds the earlier and the later one, and `offset` counts bytes
    from the start of `buffer`.
    """

    accesses: tuple[Access, ...] = ()
    buffer: str | None = None
    offset: int | None = None
    # For a race that was tolerated: its memory space, what lies between the two accesses (see
    # `_wording.races.distance`), and whether both write the same value.
    _space = _distance = ""
    _is_same_value = False


class DeadlockError(SimulationError):
    """No thread can go on. The message says what each warp waits for, and what has arrived."""


class StepLimitError(DeadlockError):
    """A block ran more instructions than `step_limit` allows."""


class AccessError(SimulationError):
    """An access is out of bounds or misaligned, or a never-written value decides something."""


class TrapError(SimulationError):
    """The kernel ran `trap`, or an assertion failed on the device."""


class UnsupportedError(SimulationError):
    """The PTX is malformed, or lies outside the subset that the simulator runs."""


class OverBudget(SimulationError):
    """The launch was given up as too large. Only a private option sets a budget."""


class LaunchError(SimulationError, ValueError):
    """The arguments or the launch configuration do not fit the kernel."""
