"""cp.async, and the groups in which threads wait for their own asynchronous copies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from ._decoder import Decoder
from ._errors import AccessError, SimulationError
from ._loads import Address, take_hints
from ._mbarriers import Signal, barrier_operand, barriers_at
from ._memory import Memory, locate, misaligned
from ._program import Malformed, Modifiers, Op, Run, instruction
from ._stamps import CP_ASYNC, PROXY, READ, WRITE, Touch
from ._types import DTYPES, Array, unpack

if TYPE_CHECKING:
    from ._block import Block
    from ._lanes import Lanes


@dataclass
class Transfer:
    """The reads, or the writes, that a copy in flight makes in one memory."""

    memory: Memory
    touch: Touch
    offsets: Array
    size: int

    def select(self, chosen: Array) -> Transfer:
        return replace(self, touch=self.touch.select(chosen), offsets=self.offsets[chosen])

    def land(self, touch: Touch) -> None:
        if self.memory.shadow is not None:
            self.memory.shadow.land(touch, self.offsets, self.size, self.touch.tick)


@dataclass
class _Pending:
    """Part of a cp.async, with the thread and the group of each place."""

    transfer: Transfer
    op: Op
    threads: Array
    groups: Array

    def select(self, chosen: Array) -> _Pending:
        return _Pending(self.transfer.select(chosen), self.op, self.threads[chosen], self.groups[chosen])


@dataclass
class _BulkGroups:
    """One thread's bulk copies out of shared memory, by their ticks."""

    op: Op
    issued: int
    read: int = 0
    committed: list[int] = field(default_factory=list)


class Copies:
    """The copies of one block that complete in groups."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._pending: list[_Pending] = []
        self._committed = np.zeros(block.threads, np.int64)
        self._waited = np.zeros(block.threads, np.int32)  # the tick of each thread's last wait
        self._signalled: dict[tuple[int, int], int] = {}  # by threads and mbarrier: the last tick of landing
        self._bulk: dict[int, _BulkGroups] = {}

    def add(self, transfer: Transfer, threads: Array) -> None:
        if transfer.memory.shadow is not None:
            self._pending.append(_Pending(transfer, self._block.op, threads, self._committed[threads]))

    def commit(self, x: Lanes) -> None:
        self._committed[x.at] += 1

    def _take(self, is_due: Callable[[_Pending], Array]) -> list[_Pending]:
        due, rest = [], []
        for pending in self._pending:
            chosen = is_due(pending)
            if (count := np.count_nonzero(chosen)) > 0:
                due.append(pending if count == len(chosen) else pending.select(chosen))
            if count < len(chosen):
                rest.append(pending.select(~chosen) if count else pending)
        self._pending = rest
        return due

    def wait(self, x: Lanes, newest: int) -> None:
        """Lands all but the `newest` groups. Each copy then counts as an access by its own thread."""
        limits = np.zeros_like(self._committed)
        limits[x.at] = self._committed[x.at] - newest
        tick = self._waited[x.at] = x.machine.next_tick()
        for pending in self._take(lambda p: p.groups < limits[p.threads]):
            pending.transfer.land(pending.transfer.touch.at(tick))
        for (bits, agent), landed in self._signalled.items() if newest == 0 else ():
            if bits & x.bits:
                x.cluster.clocks.observe(self._block.lanes(bits & x.bits), agent, landed)

    def signal(self, x: Lanes, vector: Array) -> Signal:
        """An arrival for each thread once its earlier copies have landed. `vector` is the mbarrier's."""
        issued, ours, machine = x.machine.next_tick(), unpack(x.bits, self._block.threads), x.machine

        def land(tick: int, agent: int) -> None:
            for pending in self._take(lambda p: ours[p.threads] & (p.transfer.touch.tick < issued)):
                flags = pending.transfer.touch.stamp & (WRITE | PROXY)
                touch = Touch(x, machine.stamp(pending.op, flags, int(x.agents[0])), agent)
                pending.transfer.land(touch.at(tick))
            vector[x.agents] = np.maximum(vector[x.agents], self._waited[x.at])
            self._signalled[x.bits, agent] = tick

        return Signal(x, self._block.op, x.count, 0, land)

    def add_bulk(self, thread: Lanes) -> None:
        groups = self._bulk.setdefault(int(thread.ids[0]), _BulkGroups(self._block.op, 0))
        groups.op, groups.issued = self._block.op, thread.machine.tick

    def commit_bulk(self, x: Lanes) -> None:
        for thread, groups in self._bulk.items():
            if x.bits >> thread & 1:
                groups.committed.append(groups.issued)

    def wait_bulk(self, x: Lanes, newest: int, only_reads: bool) -> None:
        clocks = x.cluster.clocks
        for thread, groups in self._bulk.items():
            if x.bits >> thread & 1 and len(groups.committed) > newest:
                tick, one = groups.committed[-1 - newest], self._block.lanes(1 << thread)
                groups.read = max(groups.read, tick)
                clocks.observe(one, clocks.agents.first_bulk_reader + int(one.agents[0]), tick)
                if not only_reads:
                    clocks.observe(one, clocks.agents.first_bulk_writer + int(one.agents[0]), tick)

    def check_end(self, x: Lanes) -> None:
        for groups in self._bulk.values():
            if groups.read < groups.issued:
                raise x.error(
                    AccessError,
                    f"{self._block} has exited while the copy at {groups.op} may still read its "
                    "shared memory. "
                    "Let that thread run `cp.async.bulk.commit_group` and `wait_group.read 0` before the end",
                )


def _fetch(x: Lanes, source: Address, lengths: Array, size: int) -> Array:
    """Reads `lengths` bytes for each thread, and pads them with zeros to `size`."""
    data = np.zeros((x.count, size), np.uint8)
    for length, group in x.by_value(lengths):
        if length > size:
            raise group.error(SimulationError, f"cp.async is to read {length} bytes for a copy of {size}")
        if length == 0:
            continue
        rows, unit = np.flatnonzero(lengths == length), length & -length
        addresses = source.of(group)
        for start in range(0, length, unit):
            for memory, part, offsets, chosen in locate(
                group, "global", addresses + start, unit, writes=False
            ):
                if start == 0 and np.count_nonzero(off := offsets % size):
                    raise misaligned(part, memory, int(offsets[off.argmax()]), size, int(off.argmax()))
                touch = Touch.by_threads(part, READ | CP_ASYNC)
                data[rows[chosen], start : start + unit], _ = memory.read(
                    touch, offsets, DTYPES["u8"], unit, False
                )
                x.block.copies.add(Transfer(memory, touch, offsets, unit), part.ids)
                if start == 0:
                    memory.count(part, offsets, unit)
    return data


@instruction("cp.async.ca", "cp.async.cg")
def _copy(decoder: Decoder, modifiers: Modifiers) -> Run:
    modifiers.need("shared", "shared::cta")
    modifiers.need("global")
    hints = take_hints(modifiers)
    operands = decoder.take(3 + hints, 4 + hints)
    to, from_, amount, *optional = operands[: len(operands) - hints]
    dest, source, size = (
        Address(decoder, to, "shared"),
        Address(decoder, from_, "global"),
        decoder.immediate(amount),
    )
    if size not in ((16,) if modifiers.name.endswith("cg") else (4, 8, 16)):
        raise Malformed(f"it cannot copy {size} bytes: .ca copies 4, 8 or 16, and .cg only 16")
    limit = decoder.source(optional[0] if optional else amount, "u32")
    ignores = decoder.register_types[limit] == "pred"

    def run(x: Lanes) -> None:
        lengths = x.known("pred" if ignores else "u32", limit, "the size of a copy")
        data = _fetch(x, source, np.where(lengths, 0, size) if ignores else lengths, size)
        ((memory, _, offsets, _),) = dest.locate(x, size, writes=True)
        touch = Touch.by_threads(x, WRITE | CP_ASYNC)
        memory.write(touch.in_flight(), offsets, data.view(np.uint32))
        memory.count(x, offsets, size)
        x.block.copies.add(Transfer(memory, touch, offsets, size), x.ids)

    return run


@instruction("cp.async.commit_group")
def _commit(decoder: Decoder, modifiers: Modifiers) -> Run:
    return lambda x: x.block.copies.commit(x)


@instruction("cp.async.wait_group")
def _wait(decoder: Decoder, modifiers: Modifiers) -> Run:
    newest = decoder.immediate(decoder.take(1)[0])
    return lambda x: x.block.copies.wait(x, newest)


@instruction("cp.async.wait_all")
def _wait_all(decoder: Decoder, modifiers: Modifiers) -> Run:
    def run(x: Lanes) -> None:
        x.block.copies.commit(x)
        x.block.copies.wait(x, 0)

    return run


@instruction("cp.async.mbarrier.arrive")
def _arrive_when_landed(decoder: Decoder, modifiers: Modifiers) -> Run:
    is_counted = modifiers.take("noinc")
    address = barrier_operand(decoder, modifiers, decoder.take(1)[0])

    def run(x: Lanes) -> None:
        for barrier, group in barriers_at(x, address):
            barrier.pending += 0 if is_counted else group.count
            barrier.signals.append(x.block.copies.signal(group, barrier.vector))

    return run


@instruction("cp.async.bulk.commit_group")
def _commit_bulk(decoder: Decoder, modifiers: Modifiers) -> Run:
    return lambda x: x.block.copies.commit_bulk(x)


@instruction("cp.async.bulk.wait_group")
def _wait_bulk(decoder: Decoder, modifiers: Modifiers) -> Run:
    newest, only_reads = decoder.immediate(decoder.take(1)[0]), bool(modifiers.take("read"))
    return lambda x: x.block.copies.wait_bulk(x, newest, only_reads)
