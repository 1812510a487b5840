"""mbarriers, and the completion of the copies that signal them.

A copy moves its data at once, but stays in flight for the race checker, and leaves its barrier's
phase open, until a thread waits for it and nothing else in the cluster can run.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from . import _races
from ._clocks import CTA, MBARRIERS_PER_BLOCK, SCOPES
from ._decoder import Decoder
from ._errors import AccessError, RaceError, SimulationError, UnsupportedError
from ._loads import Address, take_space
from ._memory import MBARRIER_BYTES, locate_range
from ._program import AWAY, Flow, Modifiers, Op, Run, instruction
from ._stamps import AGENT, SITE, SITE_SHIFT, STRONG, TICK_SHIFT, WRITE, Touch
from ._types import Array, name_threads

if TYPE_CHECKING:
    from ._block import Block, Wait
    from ._lanes import Lanes

_LIMIT = (1 << 20) - 1  # of arrivals, and of bytes


@dataclass
class Signal:
    """A copy in flight. When it lands it brings `arrivals` arrivals and `bytes` bytes."""

    x: Lanes
    op: Op
    arrivals: int
    bytes: int
    land: Callable[[int, int], None]  # takes the tick, and the barrier's agent


class MBarrier:
    def __init__(self, block: Block, offset: int, count: int, agent: int) -> None:
        self.block, self.offset, self.count, self.agent = block, offset, count, agent
        self.phase, self.pending = 0, count
        self.expected = self.delivered = 0  # bytes, in this phase
        self.signals: list[Signal] = []
        self.waits: list[Wait] = []
        self.is_polled = False
        self._arrivals: dict[tuple[int, Op], int] = {}  # in this phase: the threads, by block and place
        clocks = block.cluster.clocks
        self.vector, self.released = clocks.empty(), clocks.empty()
        # What other blocks release at .cluster scope. Only a wait at that scope acquires all of it.
        self._wide = self.released_wide = self.released
        self.created = block.shared.last_write(offset)
        self.is_fenced = self.is_published = False  # by fence.mbarrier_init, and then by a cluster barrier
        self.checked = 0  # the cluster's threads that are known to follow its initialisation
        self.uses = np.zeros(block.threads, np.int64)  # the stamp of each thread's last

    def __str__(self) -> str:
        owner = f" of {self.block}" if len(self.block.cluster.blocks) > 1 else ""
        return f"the mbarrier at {self.block.shared.name(self.offset)}{owner}"

    def describe(self) -> str:
        text = f"{self} to finish phase {self.phase}: {self.count - self.pending} of {self.count} arrivals"
        blocks = self.block.cluster.blocks
        for (rank, op), bits in self._arrivals.items():
            text += f"\n        from {name_threads(bits)} of {blocks[rank]} at {op}"
        if self.expected or self.delivered or self.signals:
            coming = self.delivered + sum(signal.bytes for signal in self.signals)
            text += f"\n        and it expects {self.expected} bytes; its copies bring {coming}"
        return text

    def expect(self, x: Lanes, size: int) -> None:
        self.expected += size
        if abs(self.expected - self.delivered) > _LIMIT:
            raise x.error(SimulationError, f"{self} can expect {_LIMIT} bytes at most, not {self.expected}")

    def arrive(self, x: Lanes, op: Op, count: int) -> None:
        if count > self.pending:
            raise x.error(
                RaceError,
                f"{count} more arrivals, at {op}, overrun {self}: its count is {self.count}, and phase "
                f"{self.phase} lacks {self.pending}. Initialise it with the number of threads that arrive, "
                "and wait for a phase before arriving at the next",
            )
        self.pending -= count
        key = x.block.rank, op
        self._arrivals[key] = self._arrivals.get(key, 0) | x.bits

    def release(self, x: Lanes, vector: Array, scope: int) -> None:
        if x.block is not self.block:
            if scope > CTA:
                self._wide = np.maximum(self._wide, vector)
            vector = x.cluster.clocks.narrowed(vector)
        np.maximum(self.vector, vector, out=self.vector)

    def settle(self) -> None:
        if self.pending or self.expected != self.delivered:
            return
        self.phase, self.pending, self.expected, self.delivered = self.phase + 1, self.count, 0, 0
        self.released, self.released_wide, self._arrivals = self.vector.copy(), self._wide, {}
        for wait in self.waits:
            self.block.wake(wait, retry=True)
        self.waits = []

    @property
    def can_land(self) -> bool:
        """Whether someone is held up by copies alone."""
        if not self.signals or not (self.waits or self.is_polled):
            return False
        return sum(signal.arrivals for signal in self.signals) >= self.pending

    def land(self) -> None:
        signals, self.signals, self.is_polled = self.signals, [], False
        machine = self.block.launch.machine
        tick = self.vector[self.agent] = machine.next_tick()
        machine.progress += 1
        for signal in signals:
            signal.land(tick, self.agent)
            self.delivered += signal.bytes
            if signal.arrivals:
                self.arrive(signal.x, signal.op, signal.arrivals)
        if self.delivered > self.expected:
            copies = "".join(f"\n  {s.bytes} bytes from {s.op}" for s in signals if s.bytes)
            error = RaceError(
                f"wrong byte count: {self} expects {self.expected} bytes in phase {self.phase}, but "
                "its copies "
                f"bring {self.delivered}. The phase may end before they land, or never. "
                f"Expect {self.delivered} bytes{copies}"
            )
            error.line = signals[-1].op.line
            raise error
        self.settle()


class MBarriers:
    """The mbarriers in one block's shared memory, by offset."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self.live: dict[int, MBarrier] = {}
        self._agents: dict[int, int] = {}

    def create(self, x: Lanes, offset: int, count: int) -> None:
        if not 1 <= count <= _LIMIT:
            raise x.error(SimulationError, f"an mbarrier's count must be from 1 to {_LIMIT}, not {count}")
        if (old := self.live.get(offset)) is not None:
            origin = x.machine.sites[(old.created & SITE) >> SITE_SHIFT].op
            raise x.error(
                AccessError,
                f"{old} is initialised again, and has been live since {origin}. Let one thread initialise "
                "it, and end it with `mbarrier.inval` before the next `mbarrier.init`",
            )
        self._overwrite(Touch.by_threads(x, WRITE), offset, count)
        self._block.shared.reserve(offset, True)
        if offset not in self._agents:
            if len(self._agents) == MBARRIERS_PER_BLOCK:
                raise x.error(
                    UnsupportedError, f"at most {MBARRIERS_PER_BLOCK} mbarriers a block are simulated"
                )
            first = x.cluster.clocks.agents.first_mbarrier + MBARRIERS_PER_BLOCK * self._block.rank
            self._agents[offset] = first + len(self._agents)
        self.live[offset] = MBarrier(self._block, offset, count, self._agents[offset])

    def destroy(self, x: Lanes, offset: int) -> None:
        """Ends a barrier, which must follow every use of it."""
        shared, touch = self._block.shared, Touch.by_threads(x, WRITE)
        if (barrier := self.live.pop(offset, None)) is None:
            text = f"no mbarrier is live at {shared.name(offset)}"
            raise x.error(AccessError, f"{text}. Run `mbarrier.inval` once for each `mbarrier.init`")
        if barrier.signals:
            text = f"{barrier} is destroyed while the copy at {barrier.signals[0].op} can still signal it"
            raise x.error(RaceError, f"{text}. Wait for that phase first")
        first = touch.select(np.zeros(len(barrier.uses), np.int64))
        late = _races.unordered(first, barrier.uses, None)
        if late is not None and (late := _races.still_unordered(first, barrier.uses, None, late)).any():
            where = shared.place(offset)
            raise _races.between(
                first, len(late), int(late.argmax()), barrier.uses, None, shared.title, where
            )
        shared.reserve(offset, False)
        self._overwrite(touch, offset, 0)

    def _overwrite(self, touch: Touch, offset: int, contents: int) -> None:
        count = touch.x.count
        self._block.shared.write(touch, np.full(count, offset), np.full((count, 1), contents, np.uint64))

    def check_end(self, x: Lanes) -> None:
        for barrier in self.live.values():
            for signal in barrier.signals:
                if signal.bytes:
                    raise x.error(
                        AccessError,
                        f"{self._block} has exited while the copy at {signal.op} can still write its shared "
                        f"memory. Wait for {barrier} before the end",
                    )


def _place(x: Lanes, space: str, address: int) -> tuple[Block, int]:
    memory, offset = locate_range(x, space, address, MBARRIER_BYTES, MBARRIER_BYTES, writes=True)
    if memory.space != "shared":
        raise x.error(AccessError, f"an mbarrier must lie in shared memory, not at {memory.name(offset)}")
    return x.cluster.blocks[memory.rank], offset


def barrier_at(x: Lanes, space: str, address: int) -> MBarrier:
    """The barrier at an address, after checking that the threads may use it."""
    block, offset = _place(x, space, address)
    barrier = block.mbarriers.live.get(offset)
    if barrier is None:
        raise x.error(
            AccessError,
            f"no mbarrier is initialised at {block.shared.name(offset)} of {block}. Run `mbarrier.init`, and "
            "then a barrier (a cluster barrier, for another block's), before any use"
            + ("" if block is x.block else ". A tw.Mbarrier does so with cluster=True"),
        )
    touch = Touch.by_threads(x, STRONG)
    if x.bits << x.block.first_agent & ~barrier.checked and not barrier.is_published:
        assert block.shared.shadow is not None
        block.shared.shadow.read(touch, np.full(x.count, offset), MBARRIER_BYTES, remember=False)
        barrier.checked |= x.bits << x.block.first_agent
    if block is x.block:
        barrier.uses[x.at] = touch.stamps(x.count)
    return barrier


def barriers_at(x: Lanes, address: Address) -> list[tuple[MBarrier, Lanes]]:
    return [(barrier_at(group, address.space, value), group) for value, group in x.by_value(address.of(x))]


def barrier_operand(decoder: Decoder, modifiers: Modifiers, text: str) -> Address:
    decoder.program.has_mbarriers = True
    modifiers.need("b64")
    return Address(decoder, text, take_space(modifiers))


def _take_scope(modifiers: Modifiers) -> int:
    return SCOPES.index(modifiers.take("cta", "cluster", default="cta"))


@instruction("mbarrier.init")
def _initialise(decoder: Decoder, modifiers: Modifiers) -> Run:
    place, operand = decoder.take(2)
    address, count = barrier_operand(decoder, modifiers, place), decoder.source(operand, "u32")

    def run(x: Lanes) -> None:
        for value, group in x.by_value(address.of(x)):
            block, offset = _place(group, address.space, value)
            block.mbarriers.create(group, offset, int(group.known("u32", count, "an mbarrier's count")[0]))

    return run


@instruction("mbarrier.inval")
def _invalidate(decoder: Decoder, modifiers: Modifiers) -> Run:
    address = barrier_operand(decoder, modifiers, decoder.take(1)[0])

    def run(x: Lanes) -> None:
        for value, group in x.by_value(address.of(x)):
            block, offset = _place(group, address.space, value)
            block.mbarriers.destroy(group, offset)

    return run


@instruction("fence.mbarrier_init")
def _initialisation_fence(decoder: Decoder, modifiers: Modifiers) -> Run:
    modifiers.need("release")
    modifiers.need("cluster")

    def run(x: Lanes) -> None:
        known = x.cluster.clocks.release(x)
        for barrier in x.block.mbarriers.live.values():
            barrier.is_fenced |= bool(known[barrier.created & AGENT] >= barrier.created >> TICK_SHIFT)

    return run


@instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def _transaction(decoder: Decoder, modifiers: Modifiers) -> Run:
    modifiers.take("relaxed")
    _take_scope(modifiers)
    place, operand = decoder.take(2)
    address, size = barrier_operand(decoder, modifiers, place), decoder.source(operand, "u32")
    expects = modifiers.name.endswith("expect_tx")

    def run(x: Lanes) -> None:
        for barrier, group in barriers_at(x, address):
            total = int(group.known("u32", size, "a byte count").sum())
            barrier.expect(group, total if expects else -total)
            barrier.settle()

    return run


@instruction("mbarrier.arrive", "mbarrier.arrive_drop")
def _arrive(decoder: Decoder, modifiers: Modifiers) -> Run:
    expects, drops = modifiers.take("expect_tx"), modifiers.name.endswith("drop")
    releases, scope = modifiers.take("release", "relaxed") != "relaxed", _take_scope(modifiers)
    modifiers.take("noComplete")
    result, place, *rest = decoder.take(3) if expects else decoder.take(2, 3)
    address, op = barrier_operand(decoder, modifiers, place), decoder.op
    amount, state = decoder.source(rest[0] if rest else "1", "u32"), decoder.dest(result)

    def run(x: Lanes) -> None:
        for barrier, group in barriers_at(x, address):
            if barrier.block is not x.block and result != "_":
                raise group.error(
                    SimulationError, "an arrival at another block's mbarrier has no result: use `_`"
                )
            total = int(group.known("u32", amount, "an mbarrier").sum())
            if expects:
                barrier.expect(group, total)
            barrier.arrive(group, op, group.count if expects else total)
            barrier.count -= (group.count if expects else total) * drops
            if releases:
                barrier.release(group, x.cluster.clocks.release(group), scope)
            else:
                for fence in x.cluster.fences.before(group):
                    barrier.release(group, fence.vector, min(scope, fence.scope))
                barrier.block.forget_visit(group)
            group.put("u64", state, barrier.phase)
            barrier.settle()

    return run


def _only_retries(ops: list[Op], wait: Op) -> bool:
    """Whether a wait that fails leads straight back to itself."""
    pc = wait.pc + 1
    for _ in range(3):
        op = ops[pc]
        if not (op.jumps and op.opcode.startswith("bra")) or op.guard not in (None, wait.writes[0]):
            break
        pc = op.jumps[0].pc if op.guard is None or op.negated else pc + 1
    return pc == wait.pc


@instruction("mbarrier.try_wait", "mbarrier.test_wait")
def _wait(decoder: Decoder, modifiers: Modifiers) -> Run:
    has_parity, acquires = modifiers.take("parity"), modifiers.take("acquire", "relaxed") != "relaxed"
    scope = _take_scope(modifiers)
    result, place, operand, *_ = decoder.take(3, 4)
    address, op, ops = barrier_operand(decoder, modifiers, place), decoder.op, decoder.program.ops
    dest, awaited = decoder.dest(result), decoder.source(operand, "u32")

    def run(x: Lanes) -> Flow:
        parked = 0
        for barrier, threads in barriers_at(x, address):
            if barrier.block is not x.block:
                raise threads.error(AccessError, f"a thread can wait only in its own block, not at {barrier}")
            for phase, group in threads.by_value(threads.known("u32", awaited, "an mbarrier's phase")):
                if has_parity and phase > 1:
                    raise group.error(SimulationError, f"a phase's parity is 0 or 1, not {phase}")
                is_over = (phase ^ barrier.phase) & 1
                group.put("pred", dest, is_over)
                if is_over and acquires:
                    x.cluster.clocks.acquire(group, barrier.released)
                    if scope > CTA:
                        x.cluster.clocks.acquire(group, barrier.released_wide)
                elif is_over:
                    x.cluster.fences.defer(group, barrier.released, CTA)
                    if scope > CTA:
                        x.cluster.fences.defer(group, barrier.released_wide, scope)
                elif _only_retries(ops, op):
                    barrier.waits.append(x.block.park(group.bits, barrier.describe))
                    parked |= group.bits
                else:
                    barrier.is_polled = True
                    x.block.polled(group, repr((barrier.offset, barrier.phase)).encode(), barrier.describe)
        return (parked, AWAY) if parked else None

    return run
