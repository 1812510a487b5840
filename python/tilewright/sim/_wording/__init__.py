"""Puts what the engine found into words. A fault comes as a name, its details, and the thread to blame."""

from typing import Any

from .._base.errors import SimulationError
from . import fabric, faults, races, waits  # noqa: F401  Importing them registers their faults.
from .scene import Scene


def error(scene: Scene, fault: Any, delay: Any) -> SimulationError:
    """`delay` tells the warp that the schedule held back, unless the fault came without one."""
    found = scene.error(*fault)
    if delay is not None:
        launch, cluster, warp, op = delay
        rank, warp = divmod(warp, scene.launches[launch].threads // 32)
        found.args = (
            f"{found}\nThis happens only in some schedules: here, warp {warp} of "
            f"{scene.block((launch, cluster, rank))} is slow to run {scene.ops[op]}",
        )
    return found
