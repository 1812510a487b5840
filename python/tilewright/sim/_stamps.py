"""An access as the race checker remembers it: a stamp of 63 bits.

From the lowest bit: the agent, whether the access is strong (atomic, volatile or ordered), whether it
writes, its proxy, its site (an index into `Machine.sites`), and its tick.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ._clocks import IN_FLIGHT
from ._program import Op
from ._types import Array

if TYPE_CHECKING:
    from ._lanes import Lanes

AGENT = (1 << 15) - 1
READ = 0
STRONG = 1 << 15
WRITE = 1 << 16
PROXY = 3 << 17
GENERIC, CP_ASYNC, ASYNC, ALIAS = (proxy << 17 for proxy in range(4))
SITE_SHIFT = 19
SITE = (1 << 17) - 1 << SITE_SHIFT
TICK_SHIFT = 36


class Site(NamedTuple):
    """An instruction, and the thread that issued it where the agent does not tell."""

    op: Op
    issuer: int | None


@dataclass(slots=True)
class Touch:
    """An access that is being checked, to one or many places.

    Either each place has a thread whose knowledge counts (`threads`), or one `vector` holds for all.
    """

    x: Lanes
    stamp: int  # all but the agent
    agents: Array | int
    threads: Array | None = None
    vector: Array | None = None

    @staticmethod
    def by_threads(x: Lanes, flags: int) -> Touch:
        return Touch(x, x.machine.stamp(x.block.op, flags, None), x.agents, x.agents)

    @staticmethod
    def by_unit(x: Lanes, flags: int, agent: int, vector: Array) -> Touch:
        """An access by an asynchronous unit, ordered after what its issuers knew."""
        return Touch(x, x.machine.stamp(x.block.op, flags, int(x.agents[0])), agent, None, vector)

    @property
    def tick(self) -> int:
        return self.stamp >> TICK_SHIFT

    def at(self, tick: int, agents: Array | int | None = None) -> Touch:
        """The same access, as made at another tick and perhaps by other agents."""
        stamp = self.stamp & (1 << TICK_SHIFT) - 1 | tick << TICK_SHIFT
        return Touch(self.x, stamp, self.agents if agents is None else agents, self.threads, self.vector)

    def in_flight(self) -> Touch:
        return self.at(IN_FLIGHT)

    def select(self, index: Array) -> Touch:
        agents = self.agents[index] if isinstance(self.agents, np.ndarray) else self.agents
        return Touch(
            self.x, self.stamp, agents, None if self.threads is None else self.threads[index], self.vector
        )

    def stamps(self, count: int) -> Array:
        if isinstance(self.agents, np.ndarray):
            return self.agents | self.stamp
        return np.full(count, self.stamp | self.agents)
