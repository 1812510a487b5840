"""A cluster of blocks: the unit that becomes resident, and the reach of one set of clocks."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from ._block import Block, Wait
from ._clocks import Clocks, History
from ._decoder import Decoder
from ._errors import AccessError, DeadlockError, Line, RaceError, SimulationError, StepLimitError
from ._lanes import Lanes
from ._ordering import Fences
from ._program import AWAY, Flow, Modifiers, Run, instruction
from ._types import WARP, name_threads
from ._updates import Updates

if TYPE_CHECKING:
    from ._launch import Launch

_ROUND_STEPS = 20_000


class Cluster:
    def __init__(self, launch: Launch, index: int, serial: int) -> None:
        self.launch, self.index, self.serial = launch, index, serial
        self.clocks = Clocks(launch.agents, History(serial, launch.rank, launch.agents.per_block))
        self.fences, self.updates = Fences(), Updates(launch.dependence)
        # By thread and mask: what each block has asked for, until the others have too.
        self.multicasts: dict[tuple[int, int], dict[int, deque[list[int]]]] = {}
        self.blocks = [Block(self, rank) for rank in range(launch.cluster_blocks)]
        self.spins = False  # in this round, a thread polled and saw no change
        self.waits_outside = False  # and what it polled is in global memory
        self.rounds_waited = 0
        self.blind_reads: set[tuple[Line, str]] = set()  # the instructions that read never-written bytes
        self._suspicion: AccessError | None = None

        # The cluster barrier. A relaxed arrival orders no memory, so it adds nothing to the vector.
        self._arrived = [0] * len(self.blocks)
        self._arrival_ticks = np.zeros(launch.agents.threads, np.int64)
        self._vector, self._released = self.clocks.empty(), self.clocks.empty()
        self._waits: list[tuple[Block, Wait]] = []

    @property
    def has_ended(self) -> bool:
        return not any(block.alive for block in self.blocks)

    def suspect(self, error: AccessError) -> None:
        """Reports a never-written value, unless this round shows that its read raced with a write to come."""
        if not self.blind_reads:
            raise error
        self._suspicion = self._suspicion or error

    def run_round(self) -> None:
        """Runs until every thread has exited, waits, or has given way to the other clusters."""
        try:
            self._run_round()
        except SimulationError as error:
            accesses = error.accesses if isinstance(error, RaceError) else ()
            if self._suspicion is None or any(
                (a.line, a.instruction) in self.blind_reads for a in accesses[:1]
            ):
                raise
        if self._suspicion is not None:
            raise self._suspicion

    def _run_round(self) -> None:
        machine = self.launch.machine
        self.spins = self.waits_outside = False
        for block in self.blocks:
            block.start_round(min(_ROUND_STEPS, machine.step_limit - block.steps))
        while True:
            if runnable := [block for block in self.blocks if block.ready]:
                machine.choose(runnable).run_strand()
            elif awaited := [m for block in self.blocks for m in block.mbarriers.live.values() if m.can_land]:
                machine.choose(awaited).land()
            else:
                break
        if self.has_ended:
            self.updates.check()
        self.rounds_waited = self.rounds_waited + 1 if self.waits_outside else 0
        if not self.has_ended and not any(block.yielded for block in self.blocks):
            raise DeadlockError("\n".join(["deadlock: every thread is waiting", *self.describe()]))
        for block in self.blocks:
            if block.yielded and block.steps > machine.step_limit:
                heading = (
                    f"{block} has run more than {machine.step_limit} steps, and may never end. "
                    "If it would, raise `step_limit`"
                )
                raise StepLimitError("\n".join([heading, *self.describe()]))

    def describe(self) -> list[str]:
        return [line for block in self.blocks for line in block.describe()]

    def arrive(self, x: Lanes, releases: bool) -> None:
        if self._arrived[x.block.rank] & x.bits:
            raise x.error(
                SimulationError, "a thread arrives at the cluster barrier twice with no wait between"
            )
        self._arrived[x.block.rank] |= x.bits
        self._arrival_ticks[x.agents] = x.machine.next_tick()
        for vector in [self.clocks.release(x)] if releases else [f.vector for f in self.fences.before(x)]:
            np.maximum(self._vector, vector, out=self._vector)
        self._settle(x.block)

    def wait(self, x: Lanes) -> Flow:
        if early := x.bits & self._arrived[x.block.rank]:
            self._waits.append((x.block, x.block.park(early, self._describe_barrier)))
        if late := x.bits & ~early:
            if not self._arrival_ticks[x.block.lanes(late).agents].all():
                raise x.error(
                    DeadlockError, "a thread waits at the cluster barrier, at which it has not arrived"
                )
            self.clocks.acquire(x.block.lanes(late), self._released)
        return (early, AWAY) if early else None

    def _describe_barrier(self) -> str:
        missing = [(block, block.alive & ~self._arrived[block.rank]) for block in self.blocks]
        return "the cluster barrier, which lacks " + "; ".join(
            f"{name_threads(m)} of {b}" for b, m in missing if m
        )

    def _settle(self, current: Block) -> None:
        if not any(self._arrived) or any(block.alive & ~self._arrived[block.rank] for block in self.blocks):
            return
        current.counts().barriers += 1
        self._arrived = [0] * len(self.blocks)
        self._released = self._vector.copy()
        for block in self.blocks:
            for barrier in block.mbarriers.live.values():
                barrier.is_published = barrier.is_fenced
            # A block that is still alive here outlives what its visitors did before they arrived.
            for agent, visits in block.visitors.items():
                block.visitors[agent] = {
                    op: tick for op, tick in visits.items() if tick > self._arrival_ticks[agent]
                }
        for block, wait in self._waits:
            block.wake(wait, retry=True)
        self._waits = []

    def leave(self, x: Lanes) -> None:
        if not x.block.alive:
            self._check_end(x)
        self._settle(x.block)

    def _check_end(self, x: Lanes) -> None:
        """Nothing may be able to reach a block's shared memory after it has exited."""
        block = x.block
        self.launch.report.unbalanced_barriers += [(block.index, number) for number in block.barriers.open]
        block.mbarriers.check_end(x)
        block.copies.check_end(x)
        awaited = self.clocks.in_shared(block.barriers.departed)
        for agent, visits in block.visitors.items():
            for op in (op for op, tick in visits.items() if tick > awaited[agent]):
                rank, thread = divmod(agent, block.threads)
                raise x.error(
                    AccessError,
                    f"{block} may have exited before warp {thread // WARP} of {self.blocks[rank]} "
                    "reaches its "
                    f"shared memory at {op}. End the kernel with a cluster barrier",
                )


@instruction("barrier.cluster")
def _cluster_barrier(decoder: Decoder, modifiers: Modifiers) -> Run:
    decoder.take(0)
    modifiers.take("aligned")
    if modifiers.need("arrive", "wait") == "wait":
        modifiers.take("acquire")
        return lambda x: x.cluster.wait(x)
    releases = modifiers.take("release", "relaxed") != "relaxed"
    return lambda x: x.cluster.arrive(x, releases)
