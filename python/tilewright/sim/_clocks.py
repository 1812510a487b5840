"""Happens-before: what each thread knows to have been done.

Every access takes the next *tick* of one counter. An *agent* is whoever makes accesses: a thread, a
warp (ldmatrix), a warpgroup's tensor cores, a thread's bulk copies, or the copies that complete on an
mbarrier. A *vector* holds a tick for each agent of a cluster: all of that agent's accesses up to that
tick are ordered before the holder's next one. A warp's lanes share one vector until they differ.

Barriers pass vectors on directly. Release and acquire on memory, which can cross clusters and ranks,
are only recorded; `Clocks.learned` follows those records when a vector alone does not order a pair.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ._types import WARP, WARPGROUP, Array

if TYPE_CHECKING:
    from ._lanes import Lanes

IN_FLIGHT = (1 << 27) - 1  # the tick of a copy that has not landed: nobody knows it
SCOPES = ("cta", "cluster", "gpu", "sys")
CTA = SCOPES.index("cta")
MBARRIERS_PER_BLOCK = 512
_FENCES_KEPT = 64


class Agents:
    """Numbers the agents of a cluster. Thread t of block b is agent b * threads + t."""

    def __init__(self, blocks: int, threads: int, has_bulk_groups: bool, has_mbarriers: bool) -> None:
        self.blocks, self.per_block = blocks, threads
        self.threads = self.first_warp = blocks * threads
        self.first_warpgroup = self.first_warp + self.threads // WARP
        self.first_bulk_reader = self.first_warpgroup + self.threads // WARP
        self.first_bulk_writer = self.first_bulk_reader + self.threads * has_bulk_groups
        self.first_mbarrier = self.first_bulk_writer + self.threads * has_bulk_groups
        self.count = self.first_mbarrier + blocks * MBARRIERS_PER_BLOCK * has_mbarriers

    def warpgroup(self, thread: int) -> int:
        return self.first_warpgroup + (thread - thread % self.per_block % WARPGROUP) // WARP

    def thread_of(self, agent: int) -> int:
        """The first thread of a thread or of a warp."""
        return agent if agent < self.threads else (agent - self.first_warp) * WARP


class Release(NamedTuple):
    """What one warp knew when it released, or fenced."""

    history: History
    vector: Array
    tick: int
    scope: int
    thread: int


class Acquire(NamedTuple):
    """`thread` saw the first `seen` of a location's releases."""

    tick: int
    thread: int
    releases: list[Release]
    seen: int
    scope: int


@dataclass(eq=False)
class History:
    """The part of a cluster's synchronisation that other clusters may ask about, even after it ends."""

    serial: int
    rank: int
    threads_per_block: int
    acquires: list[Acquire] = field(default_factory=list)
    proxy_fences: dict[str, deque[Release]] = field(default_factory=dict)
    has_released: bool = False

    def distance(self, thread: int, release: Release) -> int:
        """The narrowest scope that holds both `thread` and the releasing thread."""
        if release.history is not self:
            return SCOPES.index("gpu" if release.history.rank == self.rank else "sys")
        return int(thread // self.threads_per_block != release.thread // self.threads_per_block)


Knowledge = dict[int, tuple[History, Array]]  # by the cluster's serial number


class Clocks:
    """The vectors of one cluster's threads.

    A vector has further ticks for each agent. Up to the one in `fenced`, its accesses have passed a proxy
    fence for shared memory. Up to the one in `narrow`, its accesses to its own block's shared memory are
    ordered: that is all that an mbarrier at .cta scope passes between blocks.
    """

    def __init__(self, agents: Agents, history: History) -> None:
        self.agents, self.history = agents, history
        self._warps = self._rows_used = agents.threads // WARP
        count, is_alone = agents.count, agents.blocks == 1
        self.fenced = slice(count, 2 * count)
        self.narrow = slice(0, count) if is_alone else slice(2 * count, 3 * count)
        self.table = np.zeros((self._warps, (2 if is_alone else 3) * count), np.int32)
        self.row = np.arange(agents.threads) // WARP
        self._own_row = np.zeros(agents.threads, np.int64)
        self._split = 0  # the threads that use their own row
        self._acquirers = np.zeros(agents.threads, np.bool_)
        self._acquires_own = False  # whether a thread has acquired what this cluster released
        self._seen: dict[tuple[int, int], int] = {}
        self._learned: dict[bytes, tuple[int, Knowledge]] = {}

    def empty(self) -> Array:
        return np.zeros(self.table.shape[1], np.int32)

    def _rows(self, x: Lanes) -> Array:
        return np.unique(self.row[x.agents]) if self._split >> x.block.first_agent & x.bits else x.rows

    def _rows_of_their_own(self, x: Lanes) -> Array:
        """Rows that no thread outside `x` uses."""
        fresh = x.partial_bits & ~(self._split >> x.block.first_agent)
        if fresh:
            threads = x.block.lanes(fresh).agents
            rowless = threads[self._own_row[threads] == 0]
            self._own_row[rowless] = self._rows_used + np.arange(len(rowless))
            self._rows_used += len(rowless)
            if self._rows_used > len(self.table):
                self.table = np.concatenate(
                    [self.table, np.zeros((self._rows_used, self.table.shape[1]), np.int32)]
                )
            self.table[self._own_row[threads]] = self.table[self.row[threads]]
            self.row[threads] = self._own_row[threads]
            self._split |= fresh << x.block.first_agent
        return self._rows(x)

    def release(self, x: Lanes) -> Array:
        """All that any of the threads has done or knows."""
        vector = self.table[self._rows(x)].max(axis=0)
        vector[x.agents] = x.machine.tick
        return vector

    def common(self, x: Lanes) -> Array:
        """What each of the threads knows."""
        vector = self.table[self._rows(x)].min(axis=0)
        if x.count == 1:
            vector[x.agents] = x.machine.tick
        return vector

    def acquire(self, x: Lanes, vector: Array) -> None:
        rows = self._rows_of_their_own(x)
        self.table[rows] = np.maximum(self.table[rows], vector)

    def meet(self, x: Lanes, vector: Array) -> None:
        """Acquires a vector to which all of `x` have contributed, so whole warps are as one again."""
        rejoined = self._split >> x.block.first_agent & x.bits & ~x.partial_bits
        if rejoined:
            threads = x.block.lanes(rejoined).agents
            self.row[threads] = threads // WARP
            self._split &= ~(rejoined << x.block.first_agent)
        self.acquire(x, vector)

    def observe(self, x: Lanes, agent: int, tick: int) -> None:
        """The threads have waited for what `agent` did up to `tick`."""
        rows = self._rows_of_their_own(x)
        self.table[rows, agent] = np.maximum(self.table[rows, agent], tick)

    def fence_shared_proxy(self, x: Lanes) -> None:
        rows, fenced = self._rows_of_their_own(x), self.fenced
        self.table[rows, fenced] = np.maximum(self.table[rows, fenced], self.in_shared(self.table[rows]))
        for warp in x.by_warp():
            rows = self._rows(warp)
            self.table[rows[:, None], fenced.start + warp.agents] = x.machine.tick
            if self._acquires_own and (own := self.learned(self.release(warp), 0).get(self.history.serial)):
                self.table[rows, fenced] = np.maximum(self.table[rows, fenced], self.in_shared(own[1]))

    def in_shared(self, vectors: Array) -> Array:
        """The tick up to which each agent's accesses to its own block's shared memory are known."""
        return np.maximum(vectors[..., : self.agents.count], vectors[..., self.narrow])

    def narrowed(self, vector: Array) -> Array:
        """What is left of `vector` when it passes to another block at .cta scope."""
        result = self.empty()
        result[self.fenced], result[self.narrow] = vector[self.fenced], self.in_shared(vector)
        return result

    # Release and acquire on memory

    def snapshot(self, warp: Lanes, scope: int) -> Release:
        tick = warp.machine.next_tick()
        return Release(self.history, self.release(warp), tick, scope, int(warp.agents[0]))

    def fence_global_proxy(self, x: Lanes, kind: str) -> None:
        fences = self.history.proxy_fences.setdefault(kind, deque(maxlen=_FENCES_KEPT))
        fences.extend(self.snapshot(warp, 0) for warp in x.by_warp())

    def record(self, acquire: Acquire) -> None:
        key = acquire.thread, id(acquire.releases)
        # A poll that sees nothing new adds nothing.
        if self._seen.get(key) != (state := acquire.seen * len(SCOPES) + acquire.scope):
            self._seen[key] = state
            self.history.acquires.append(acquire)
            self._acquirers[acquire.thread] = True
            self._acquires_own |= acquire.releases[acquire.seen - 1].history is self.history
            self._learned.clear()

    def views(self, threads: Array) -> Array:
        """A number for each thread; threads with equal numbers have learned the same."""
        return np.where(self._acquirers[threads], -1 - threads, self.row[threads])

    def vector_of(self, thread: int) -> Array:
        vector = self.table[self.row[thread]].copy()
        vector[thread] = IN_FLIGHT - 1
        return vector

    def learned(self, vector: Array, since: int) -> Knowledge:
        """What the holder of `vector` knows through acquires, of accesses from the tick `since` on."""
        key = vector[: self.agents.threads][self._acquirers].tobytes()
        if key not in self._learned or self._learned[key][0] > since:
            if len(self._learned) > 64:
                self._learned.clear()
            self._learned[key] = since, follow(self.history, vector, since)
        return self._learned[key][1]


def follow(history: History, vector: Array, since: int) -> Knowledge:
    """Joins, cluster by cluster, the releases that `vector` reaches through chains of acquires."""
    known: Knowledge = {}
    taken: dict[tuple[int, ...], int] = {}
    work = {history: vector}
    while work:
        holder, held = work.popitem()
        for acquire in reversed(holder.acquires):
            if acquire.tick < since:
                break
            if held[acquire.thread] < acquire.tick:
                continue
            # Acquires that would admit the same releases need to look at each only once.
            narrow = acquire.scope < SCOPES.index("gpu")
            key = id(acquire.releases), acquire.scope, holder.rank, holder.serial * narrow
            start, taken[key] = taken.get(key, 0), max(taken.get(key, 0), acquire.seen)
            for index in range(acquire.seen - 1, start - 1, -1):
                release = acquire.releases[index]
                if release.tick < since:
                    break
                if holder.distance(acquire.thread, release) <= min(acquire.scope, release.scope):
                    _, before = known.get(release.history.serial, (None, release.vector))
                    joined = work[release.history] = np.maximum(before, release.vector)
                    known[release.history.serial] = release.history, joined
                    if release.history is history:
                        work[history] = np.maximum(joined, vector)
    return known
