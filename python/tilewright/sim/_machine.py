"""The whole simulation: runs the resident clusters of every rank in rounds, and keeps the time.

A rank starts with one resident cluster. It gets more only while the resident ones wait for global
memory to change, so memory does not grow with the grid.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ._arguments import GlobalMemory
from ._clocks import IN_FLIGHT
from ._cluster import Cluster
from ._errors import DeadlockError, UnsupportedError
from ._launch import Launch, Rank
from ._program import Op, Program
from ._stamps import SITE, SITE_SHIFT, TICK_SHIFT, Site

_T = TypeVar("_T")
HostAction = tuple[int, Callable[[], object]]

_ROUND_NS = 1000
_LONGEST_ROUND_NS = 1 << 28
_PATIENCE = 3  # rounds that a cluster waits before another is let in, while others make progress
_BLOCKS_DESCRIBED = 8
_PROGRESS_DELAY_S = 2


class Machine:
    def __init__(
        self,
        ranks: Sequence[tuple[Rank, Program]],
        seed: int,
        step_limit: int,
        global_races: bool,
        timeline: bool,
        host: Sequence[HostAction],
    ) -> None:
        self.seed, self.random = seed, random.Random(seed)
        self.step_limit, self.keeps_timeline, self.has_ranks = step_limit, timeline, len(ranks) > 1
        self.tick = 0
        self.nanoseconds = 0
        self.progress = 0  # grows whenever something happens that a polling thread might be waiting for
        self.sites: list[Site] = []
        self._site_stamps: dict[tuple[Op, int | None], int] = {}
        self.resident: set[int] = set()
        self._host = sorted(host, key=lambda action: action[0])
        self._clock_was_read = False
        self.memory = GlobalMemory(global_races)
        self.launches = [Launch(self, index, *rank) for index, rank in enumerate(ranks)]
        self.memory.seal()

    def next_tick(self) -> int:
        self.tick += 1
        if self.tick >= IN_FLIGHT - 1:
            raise UnsupportedError(f"a simulation can make {IN_FLIGHT} accesses at most: use a smaller grid")
        return self.tick

    def stamp(self, op: Op, flags: int, issuer: int | None) -> int:
        if (site := self._site_stamps.get((op, issuer))) is None:
            site = self._site_stamps[op, issuer] = len(self.sites) << SITE_SHIFT
            self.sites.append(Site(op, issuer))
            if site > SITE:
                raise UnsupportedError(f"a kernel can have {SITE >> SITE_SHIFT} memory instructions at most")
        return self.next_tick() << TICK_SHIFT | site | flags

    def choose(self, options: list[_T]) -> _T:
        return self.random.choice(options) if self.seed else options[0]

    def read_clock(self) -> int:
        self._clock_was_read = True
        self.nanoseconds += 1
        return self.nanoseconds

    def cluster_of(self, serial: int) -> tuple[Launch, int]:
        index, rank = divmod(serial - 1, len(self.launches))
        return self.launches[rank], index

    def run(self) -> None:
        total = sum(launch.cluster_count * launch.cluster_blocks for launch in self.launches)
        bar = None
        if sys.stderr is not None and sys.stderr.isatty():
            from tqdm import tqdm

            name = self.launches[0].program.name
            bar = tqdm(
                total=total,
                desc=f"simulating {name}",
                unit="block",
                delay=_PROGRESS_DELAY_S,
                leave=False,
                miniters=0,
            )
        try:
            with np.errstate(all="ignore"):
                self._run_rounds(bar.update if bar is not None else lambda blocks: None)
        finally:
            # The machine's reference cycles would keep the shadows until the next full collection.
            for memory in self.memory.memories:
                memory.shadow = None
            if bar is not None:
                bar.close()

    def _run_rounds(self, advance: Callable[[int], object]) -> None:
        idle_rounds, idle_since = 0, 0
        fingerprints: set[object] = set()
        while any(launch.waiting or launch.resident for launch in self.launches):
            before, self._clock_was_read = self.progress, False
            while self._host and self._host[0][0] <= self.nanoseconds:
                self._host.pop(0)[1]()
                self.progress += 1
            started = [launch for launch in self.launches if launch.given.start_ns <= self.nanoseconds]
            if self.seed and not idle_rounds and len(started) > 1:
                started = self.random.sample(started, self.random.randint(1, len(started)))
            for launch in started:
                advance(self._run_launch(launch))
            for launch in started:
                patience = 1 if self.progress == before else _PATIENCE
                if launch.resident and all(cluster.rounds_waited >= patience for cluster in launch.resident):
                    self._admit(launch)
            clusters = [cluster for launch in self.launches for cluster in launch.resident]
            if self.progress != before or any(
                not cluster.spins for cluster in clusters if cluster.launch in started
            ):
                idle_rounds, idle_since = 0, self.nanoseconds
            else:
                idle_rounds += 1
            due = [launch.given.start_ns for launch in self.launches] + [time for time, _ in self._host]
            due = [time for time in due if time > self.nanoseconds]
            # While all wait, time speeds up, so that a timeout of seconds takes few rounds.
            step = min(max(_ROUND_NS, (self.nanoseconds - idle_since) // 4), _LONGEST_ROUND_NS)
            self.nanoseconds = min([self.nanoseconds + step, *due])
            # Comparing states is costly: do it for four rounds from each power of two on.
            if idle_rounds < 8 or idle_rounds - (1 << idle_rounds.bit_length() - 1) > 3:
                fingerprints.clear()
            elif not due and not self._clock_was_read:
                state = tuple(block.fingerprint() for cluster in clusters for block in cluster.blocks)
                if state in fingerprints:
                    raise self._deadlock(clusters)
                fingerprints.add(state)

    def _run_launch(self, launch: Launch) -> int:
        """Gives each resident cluster a round. Returns how many blocks ended."""
        if not launch.resident:
            self._admit(launch)
        ended = 0
        for cluster in list(launch.resident):
            cluster.run_round()
            if cluster.has_ended:
                ended += len(cluster.blocks)
                self._retire(cluster)
        return ended

    def _admit(self, launch: Launch) -> None:
        if launch.waiting and len(launch.resident) < max(launch.capacity, 1):
            index = launch.next_cluster()
            serial = 1 + index * len(self.launches) + launch.rank
            launch.resident.append(Cluster(launch, index, serial))
            self.resident.add(serial)
            self.progress += 1

    def _retire(self, cluster: Cluster) -> None:
        cluster.launch.resident.remove(cluster)
        self.resident.remove(cluster.serial)
        self.progress += 1
        for memory in self.memory.memories:
            if memory.shadow is not None:
                memory.shadow.retire(cluster.serial, cluster.clocks.history.has_released)
        for block in cluster.blocks:
            block.discard()
        cluster.__dict__.clear()

    def _deadlock(self, clusters: list[Cluster]) -> DeadlockError:
        lines = ["deadlock: every thread is waiting, or polls for a change that nobody will make"]
        lines += [line for cluster in clusters[:_BLOCKS_DESCRIBED] for line in cluster.describe()]
        if len(clusters) > _BLOCKS_DESCRIBED:
            lines.append(f"  and {len(clusters) - _BLOCKS_DESCRIBED} more")
        for launch in self.launches:
            if launch.waiting:
                lines.append(
                    f"  {launch.waiting * launch.cluster_blocks} blocks cannot start: an H100 holds only "
                    f"{launch.capacity * launch.cluster_blocks} of them at a time"
                )
            elif not launch.resident:
                lines.append(f"  rank {launch.rank} has ended")
        return DeadlockError("\n".join(lines))
