"""Runs PTX on the CPU and checks it for races, hangs and bad accesses. See docs/simulator.md.

The package knows PTX and numpy and nothing of the compiler, which makes it an independent judge. It decodes
the PTX, binds the arguments and words the reports; the extension `_engine` runs the threads.
"""

from ._arguments import Multicast, address
from ._base.errors import (
    Access,
    AccessError,
    DeadlockError,
    LaunchError,
    Line,
    RaceError,
    SimulationError,
    StepLimitError,
    TrapError,
    UnsupportedError,
)
from ._base.report import Counts, Event, Report
from ._launch import Rank
from ._run import run, run_ranks
from ._tensor_map import TensorMap

__all__ = [
    "Access",
    "AccessError",
    "Counts",
    "DeadlockError",
    "Event",
    "LaunchError",
    "Line",
    "Multicast",
    "RaceError",
    "Rank",
    "Report",
    "SimulationError",
    "StepLimitError",
    "TensorMap",
    "TrapError",
    "UnsupportedError",
    "address",
    "run",
    "run_ranks",
]
