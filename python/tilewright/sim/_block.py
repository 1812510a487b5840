"""A thread block: its registers, and the scheduler that runs its threads.

Threads at the same instruction run it together, whatever their warps: one numpy operation serves all.
Diverged threads are run lowest instruction first, which makes them meet again.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ._barriers import NamedBarriers
from ._copies import Copies
from ._errors import AccessError
from ._lanes import ALL_BITS, Lanes
from ._mbarriers import MBarriers
from ._memory import FIRST_SHARED, RANK_SHIFT, Memory, Window
from ._program import AWAY, Op
from ._report import Counts, Event
from ._types import (
    DTYPES,
    FULL_WARP,
    PAIRS,
    WARP,
    WARPGROUP,
    Array,
    name_threads,
    pack,
    warp_bits,
    warps_of,
)
from ._wgmma import Warpgroups

if TYPE_CHECKING:
    from ._cluster import Cluster

_LANES_KEPT = 512


@dataclass(eq=False)
class Wait:
    """Threads that stand at `op` until someone wakes them."""

    bits: int
    op: Op
    describe: Callable[[], str]


class Block:
    op: Op  # the instruction being run

    def __init__(self, cluster: Cluster, rank: int) -> None:
        launch = self.launch = cluster.launch
        self.cluster, self.rank = cluster, rank
        self.index = launch.block_index(cluster.index, rank)
        self.threads = launch.agents.per_block
        self.first_agent = rank * self.threads
        self.alive = self.everyone = (1 << launch.thread_count) - 1
        self.steps = self._deadline = 0

        self._registers = np.zeros((len(launch.program.register_names), self.threads), np.uint64)
        self.file = {type_: self._view(type_) for type_ in DTYPES}
        self.unknown = [self.everyone] * len(self._registers)  # the threads in which each has unknown bits
        self.shadows: dict[int, Array] = {}  # which bits those are; all, for a register not in here
        self.origins: dict[int, str] = {}
        for register, value in launch.presets(cluster.index, rank):
            self._registers[register] = value
            self.unknown[register] = 0

        owner = str(self) if launch.cluster_blocks > 1 else ""
        self.shared = Memory.blank("shared", launch.shared_end, launch.shared_place, owner)
        self.shared.set_rank(rank)
        base = rank << RANK_SHIFT
        local = Memory.blank("local", launch.local_bytes * self.threads, launch.local_place)
        self.windows = {
            "shared": Window(
                self.shared, base, base + FIRST_SHARED, base + launch.shared_end, "shared memory"
            ),
            "local": Window(local, 0, 0, launch.program.sizes["local"], "local memory"),
            **launch.windows,
        }

        # The threads at each instruction that can run, that gave way until the next round, and that
        # wait for the rest of their warp.
        self.ready = {0: self.alive}
        self.yielded: dict[int, int] = {}
        self._gathering: dict[int, int] = {}
        self._waits: dict[Wait, None] = {}
        self._lanes: dict[int, Lanes] = {}
        self._polls: dict[tuple[int, int], bytes] = {}
        self._spins: dict[int, Wait] = {}
        self._is_idle = False
        self.visitors: dict[int, dict[Op, int]] = {}  # the ticks of accesses by other blocks' threads
        self.barriers, self.mbarriers = NamedBarriers(self), MBarriers(self)
        self.copies, self.warpgroups = Copies(self), Warpgroups(self)

    def __str__(self) -> str:
        several = len(self.launch.machine.launches) > 1
        return f"block {self.index}" + (f" of rank {self.launch.rank}" if several else "")

    def _view(self, type_: str) -> Array:
        dtype = DTYPES[type_]
        parts = self._registers.view(dtype).reshape(*self._registers.shape, 8 // dtype.itemsize)
        return parts[:, :, :2] if type_ in PAIRS else parts[:, :, 0]

    def lanes(self, bits: int) -> Lanes:
        if (found := self._lanes.get(bits)) is None:
            if len(self._lanes) > _LANES_KEPT:
                self._lanes.clear()
            found = self._lanes[bits] = Lanes(self, bits)
        return found

    def counts(self) -> Counts:
        return self.launch.report.lines[self.op.line]

    def note(self, bits: int, kind: str, op: Op, barrier: int | None = None) -> None:
        """Adds an event for each warp to the timeline."""
        if self.launch.machine.keeps_timeline:
            step = self.launch.report.steps + sum(block.steps for block in self.cluster.blocks)
            self.launch.report.timeline += [
                Event(step, self.index, w, kind, barrier, op.line) for w in warps_of(bits)
            ]

    # Waiting

    def park(self, bits: int, describe: Callable[[], str]) -> Wait:
        wait = Wait(bits, self.op, describe)
        self._waits[wait] = None
        return wait

    def wake(self, wait: Wait, retry: bool = False) -> None:
        del self._waits[wait]
        _add(self.ready, wait.op.pc + (not retry), wait.bits)

    def polled(self, x: Lanes, outcome: bytes, describe: Callable[[], str], is_global: bool = False) -> None:
        """Notes a look at something that others change. Threads that see the same twice give way."""
        key = self.op.pc, x.bits
        before, self._polls[key] = self._polls.get(key), outcome
        if before == outcome:
            self._is_idle = self.cluster.spins = True
            self.cluster.waits_outside |= is_global
            self._spins[self.op.pc] = Wait(x.bits, self.op, describe)
        elif before is not None:
            x.machine.progress += 1

    def visited(self, x: Lanes) -> None:
        """Threads of another block of the cluster reach into this one."""
        if not self.alive:
            text = (
                f"access to the shared memory of {self}, which has exited. End the kernel with a cluster "
                "barrier"
            )
            raise x.error(AccessError, text)
        for agent in x.agents.tolist():
            self.visitors.setdefault(agent, {})[x.block.op] = x.machine.next_tick()

    def forget_visit(self, x: Lanes) -> None:
        """For a copy or a relaxed arrival: no clock will show that this block waited for it."""
        for agent in x.agents.tolist():
            self.visitors.get(agent, {}).pop(x.block.op, None)

    def exit(self, x: Lanes) -> None:
        self.alive &= x.others
        for pc in list(self._gathering):
            _add(self.ready, pc, self._gathering.pop(pc))
        self.barriers.leave(x)
        self.cluster.leave(x)

    def describe(self) -> list[str]:
        """What each thread is waiting for, or where it is running."""
        ops = self.launch.program.ops
        lines = [f"{name_threads(w.bits)} at {w.op}\n      waits for {w.describe()}" for w in self._waits]
        for pc, bits in self._gathering.items():
            unit = "warp" if ops[pc].gathers == WARP else "warpgroup"
            lines.append(
                f"{name_threads(bits)} at {ops[pc]}\n      waits for the rest of its {unit} to get there"
            )
        lines += [
            f"{name_threads(w.bits)} at {w.op}\n      keeps polling {w.describe()}"
            for w in self._spins.values()
        ]
        lines += [f"{name_threads(bits)}: in the loop at {ops[pc]}" for pc, bits in self.yielded.items()]
        if gone := self.everyone & ~self.alive:
            lines.append(f"{name_threads(gone)} exited")
        return [f"  {self}:"] + [f"    {line}" for line in lines]

    def fingerprint(self) -> tuple[object, ...]:
        """Equal fingerprints mean that the block has not changed."""
        arrays = self._registers, self.shared.data, self.windows["local"].memory.data
        waits = frozenset((wait.op.pc, wait.bits) for wait in self._waits)
        return (
            *(zlib.crc32(array.data) for array in arrays if array.size),
            frozenset(self.yielded.items()),
            waits,
        )

    def discard(self) -> None:
        """Breaks the reference cycles, so that an ended block's memory is freed at once."""
        self.launch.report.steps += self.steps
        self.file.clear()
        self.__dict__.clear()

    # Running

    def start_round(self, steps: int) -> None:
        self._deadline = self.steps + steps
        self._spins.clear()
        self.ready, self.yielded = self.ready | self.yielded, {}

    def _pick(self) -> tuple[int, int]:
        machine, ready = self.launch.machine, self.ready
        if not machine.seed:
            pc = min(ready)
            return pc, ready.pop(pc)
        warps = self.lanes(ready[machine.random.choice(list(ready))]).warps
        if machine.random.random() < 0.2:
            first = machine.random.choice(warps)
            warps = [first] if machine.random.random() < 0.5 else [w for w in warps if w // 4 == first // 4]
        else:
            warps = warps_of(ready[min(pc for pc, bits in ready.items() if bits & warp_bits(warps[0]))])
        chosen = sum(map(warp_bits, warps))
        pc = min(pc for pc, bits in ready.items() if bits & chosen)
        bits = ready.pop(pc)
        _add(ready, pc, bits & ~chosen)
        return pc, bits & chosen

    def run_strand(self) -> None:
        """Runs one set of ready threads until it waits, diverges, gives way or could meet another."""
        pc, bits = self._pick()
        ops, ready, strand, warpgroups = (
            self.launch.program.ops,
            self.ready,
            self.lanes(bits),
            self.warpgroups,
        )
        threads_of, first_agent = self.cluster.updates.threads_of, self.first_agent
        while True:
            op = self.op = ops[pc]
            self.steps += 1
            x = strand if op.guard is None else self._guarded(strand, op, op.guard)
            if op.gathers and x is not None and (x.partial_bits or op.gathers == WARPGROUP):
                complete = self._gather(x, op)
                if not (bits := bits & x.others | complete):
                    return
                strand, x = self.lanes(bits), self.lanes(complete) if complete else None
            if warpgroups.are_busy and x is not None:
                warpgroups.check(x, op)
            flow = None if x is None else op.run(x)
            if not op.is_pure and x is not None:
                threads_of[pc] = threads_of.get(pc, 0) | x.bits << first_agent
            if flow is None:
                pc += 1
            else:
                moved, target = flow
                if target == AWAY or moved != bits or self._gives_way(target):
                    _add(ready, pc + 1, bits & ~moved)
                    if target != AWAY:
                        self.jump(moved, target)
                    return
                pc = target
            if ready and ops[pc].is_target and min(ready) <= pc:
                _add(ready, pc, bits)
                return

    def _gives_way(self, target: int) -> bool:
        return target <= self.op.pc and (self._is_idle or self.steps > self._deadline)

    def jump(self, bits: int, target: int) -> None:
        if self._gives_way(target):
            self._is_idle = False
            _add(self.yielded, target, bits)
        else:
            _add(self.ready, target, bits)

    def _guarded(self, strand: Lanes, op: Op, guard: int) -> Lanes | None:
        holds = pack(self.file["pred"][guard])
        bits = strand.bits & (~holds if op.negated else holds)
        if unsure := self.unknown[guard] & strand.bits:
            x = self.lanes(unsure)
            if not op.is_pure:
                x.require(guard, "a branch", x.shadow(guard))
            for register in op.writes:
                x.set_shadow(register, np.full(x.count, ALL_BITS), x.origin(guard))
            bits &= ~unsure
        return self.lanes(bits) if bits else None

    def _gather(self, x: Lanes, op: Op) -> int:
        """Of the threads that have reached `op`, those whose partners all have; the others stay."""
        present = self.lanes(x.bits | self._gathering.pop(op.pc, 0))
        absent, complete = self.alive & present.others, 0
        for group in present.by_warp() if op.gathers == WARP else present.by_warpgroup():
            first = int(group.ids[0]) // op.gathers * op.gathers
            if op.members is None:
                complete |= 0 if absent >> first & (1 << op.gathers) - 1 else group.bits
            else:
                masks = group.known("u32", op.members, "a member mask")
                complete |= group.bits_where(masks & (absent >> first & FULL_WARP) == 0)
        _add(self._gathering, op.pc, present.bits & ~complete)
        return complete


def _add(places: dict[int, int], pc: int, bits: int) -> None:
    if bits:
        places[pc] = places.get(pc, 0) | bits
