"""Judges updates in place: several warps load one element of global memory, and one thread then stores it.

The other warps may see either value. That does no harm if they only hold copies, which they drop. It is a
race if one of them writes something that depends on its load, or is kept from a write by the new value.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ._dependence import Dependence
from ._errors import RaceError
from ._program import Op
from ._stamps import AGENT, PROXY, SITE, SITE_SHIFT, STRONG, TICK_SHIFT, WRITE, Touch
from ._types import WARP, Array, unpack, warp_bits

# Words the race at a cell, between an earlier and a later stamp.
Report = Callable[[int, int, int], RaceError]


class Updates:
    """The updates of one cluster."""

    def __init__(self, dependence: Dependence) -> None:
        self._dependence = dependence
        self.threads_of: dict[int, int] = {}  # For each impure instruction, who has run it so far.
        self._suspects: dict[tuple[Op, int], Callable[[], RaceError]] = {}  # By load and warp.

    def set_aside(
        self, touch: Touch, cells: Array, stamps: Array, ours: Array, late: Array, report: Report
    ) -> Array:
        """Which of the unordered pairs, `late`, are updates. `ours` tells the stamps of this cluster."""
        assert touch.threads is not None
        sites, agents, later = touch.x.machine.sites, stamps & AGENT, touch.stamps(len(cells))
        if touch.stamp & WRITE:
            # The instruction that loaded the copies loaded the writer's too. Its own warp did so with it.
            keys = cells << TICK_SHIFT | stamps & (SITE | WRITE)
            own = ours & (agents == touch.threads) & (stamps & WRITE == 0)
            updates, loads = late & ours & np.isin(keys, keys[own]), stamps
            doubtful = np.flatnonzero(updates & (agents // WARP != touch.threads // WARP))
        else:
            updates, loads = self._overtaken(touch, stamps, late & ours), later
            doubtful = np.flatnonzero(updates)
        kinds = loads[doubtful] & SITE | (loads[doubtful] & AGENT) // WARP
        for i in doubtful[np.unique(kinds, return_index=True)[1]].tolist():
            load, warp = sites[(loads[i] & SITE) >> SITE_SHIFT].op, int(loads[i] & AGENT) // WARP
            self._suspects.setdefault(
                (load, warp), partial(report, *(int(x[i]) for x in (cells, stamps, later)))
            )
        return updates

    def _overtaken(self, touch: Touch, stamps: Array, late: Array) -> Array:
        """Which writes are by a thread that ran this load, and then a plain store further on."""
        load = touch.x.block.op
        ahead = unpack(self.threads_of.get(load.pc, 0), AGENT + 1)
        found = late & ahead[stamps & AGENT] & ((stamps | touch.stamp) & (PROXY | STRONG) == 0)
        for site in np.unique(stamps[found] & SITE).tolist():
            if (
                touch.x.machine.sites[site >> SITE_SHIFT].op.pc < load.pc
                or self._dependence.of(load).is_steering
            ):
                found &= stamps & SITE != site
        return found

    def check(self) -> None:
        """Call this when the cluster has ended."""
        for (load, warp), race in self._suspects.items():
            if any(self.threads_of.get(pc, 0) & warp_bits(warp) for pc in self._dependence.of(load).writes):
                raise race()
