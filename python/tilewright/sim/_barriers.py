"""Named barriers and warp barriers."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ._decoder import Decoder
from ._errors import DeadlockError, SimulationError
from ._program import AWAY, Flow, Malformed, Modifiers, Op, Run, instruction
from ._types import FULL_WARP, WARP, Array, name_threads, warp_bits, warps_of

if TYPE_CHECKING:
    from ._block import Block, Wait
    from ._lanes import Lanes

_BARRIERS = 16


@dataclass
class _Generation:
    """The arrivals that will complete a barrier once."""

    expected: int | None  # threads; None for all that have not exited
    vector: Array
    opened_by: Op
    warps: int = 0  # a warp may arrive twice, and then counts twice
    arrived: int = 0
    assembling: int = 0  # threads whose warp has not arrived in full
    arrivals: list[tuple[Array, int]] = field(default_factory=list)  # a thread of each warp, and the tick
    waits: list[Wait] = field(default_factory=list)
    waiting: int = 0
    votes: list[Array] = field(default_factory=list)
    reductions: list[tuple[Lanes, str, int]] = field(default_factory=list)


def _describe_warp_barrier(needed: int) -> str:
    return f"all of {name_threads(needed)} to reach a warp barrier"


class NamedBarriers:
    """The barriers of one block."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self.open: dict[int, _Generation] = {}
        self._completed: dict[int, _Generation] = {}
        self._warp_waits: list[tuple[int, Wait]] = []  # the threads needed, and those waiting for them
        self.departed = block.cluster.clocks.empty()  # what the exited threads did

    def arrive(self, x: Lanes, number: int, expected: int | None, waits: bool) -> _Generation:
        block = self._block
        if number >= _BARRIERS:
            raise x.error(
                SimulationError, f"there is no barrier {number}: the ids run from 0 to {_BARRIERS - 1}"
            )
        if expected is not None and (expected == 0 or expected % WARP):
            raise x.error(
                SimulationError, f"a barrier's count must be a positive multiple of 32, not {expected}"
            )
        self._check_follows_last(x, number)
        if number not in self.open:
            self.open[number] = _Generation(expected, x.cluster.clocks.empty(), block.op)
        barrier = self.open[number]
        if (expected or block.threads) != (barrier.expected or block.threads):
            raise x.error(
                DeadlockError,
                f"barrier {number} is told to expect {expected or block.threads} threads, while the arrivals "
                f"at {barrier.opened_by} expect {barrier.expected or block.threads}. Use one count, "
                "or two ids",
            )
        tick = x.machine.next_tick()
        np.maximum(barrier.vector, x.cluster.clocks.release(x), out=barrier.vector)
        firsts = x.agents[::WARP] if not x.partial_bits else np.array([w.agents[0] for w in x.by_warp()])
        barrier.arrivals.append((firsts, tick))
        barrier.arrived |= x.bits
        barrier.assembling |= x.bits
        block.note(x.bits, "wait" if waits else "arrive", block.op, number)
        if waits:
            barrier.waiting |= x.bits
            barrier.waits.append(block.park(x.bits, lambda: self._describe(number, barrier)))
        return barrier

    def _check_follows_last(self, x: Lanes, number: int) -> None:
        """An arrival that is not ordered after the last completion could have been counted in it."""
        last = self._completed.get(number)
        if last is None or not (strangers := x.bits & ~last.waiting):
            return
        for warp in x.block.lanes(strangers).by_warp():
            vector = x.cluster.clocks.release(warp)
            if any((vector[threads] < tick).any() for threads, tick in last.arrivals):
                raise warp.error(
                    DeadlockError,
                    f"more threads can reach barrier {number} than its count of {WARP * last.warps}: nothing "
                    f"keeps this arrival from being counted with those of {name_threads(last.arrived)} at "
                    f"{last.opened_by}, which would leave a warp behind. Raise the count, or use two ids",
                )

    def _needed(self, barrier: _Generation) -> int:
        return barrier.expected // WARP if barrier.expected else len(warps_of(self._block.alive))

    def _describe(self, number: int, barrier: _Generation) -> str:
        text = (
            f"barrier {number}: {WARP * barrier.warps} of {WARP * self._needed(barrier)} threads have arrived"
        )
        return f"{text} ({name_threads(barrier.arrived)})"

    def settle(self, number: int) -> None:
        """Counts the warps that have arrived in full, and completes the barrier if they are enough."""
        block, barrier = self._block, self.open[number]
        for warp in warps_of(barrier.assembling):
            if not block.alive & warp_bits(warp) & ~barrier.assembling:
                barrier.assembling &= ~warp_bits(warp)
                barrier.warps += 1
        if barrier.warps < self._needed(barrier):
            return
        if barrier.expected and (barrier.warps * WARP > barrier.expected or barrier.assembling):
            raise block.lanes(barrier.arrived).error(
                DeadlockError,
                f"barrier {number} expects {barrier.expected} threads, but "
                f"{barrier.arrived.bit_count()} reach "
                f"it together ({name_threads(barrier.arrived)}). Give it the number of threads that reach it",
            )
        self._completed[number] = self.open.pop(number)
        block.launch.report.lines[barrier.opened_by.line].barriers += 1
        if barrier.expected is None:
            np.maximum(barrier.vector, self.departed, out=barrier.vector)
        if waiting := barrier.waiting:
            block.cluster.clocks.meet(block.lanes(waiting), barrier.vector)
        if waiting == block.alive and len(block.cluster.blocks) == 1 and block.shared.shadow:
            fenced = (
                barrier.vector[block.cluster.clocks.fenced] if block.launch.program.has_bulk_loads else None
            )
            block.shared.shadow.forget(block.cluster.serial, barrier.vector, fenced)
        for x, operation, dest in barrier.reductions:
            votes = np.concatenate(barrier.votes)
            result = {"popc": int(votes.sum()), "and": int(votes.all()), "or": int(votes.any())}[operation]
            x.put("u64", dest, result)
        for wait in barrier.waits:
            block.note(wait.bits, "pass", wait.op, number)
            block.wake(wait)
        barrier.waits.clear()

    def sync_warps(self, x: Lanes, masks: Array) -> Flow:
        if not x.partial_bits and not np.count_nonzero(masks != FULL_WARP):
            for warp in x.by_warp():
                x.cluster.clocks.meet(warp, x.cluster.clocks.release(warp))
            return None
        for warp in x.by_warp():
            for mask, group in warp.by_value(masks[x.ids // WARP == warp.warps[0]]):
                needed = mask << WARP * warp.warps[0]
                if group.bits & ~needed:
                    raise group.error(
                        SimulationError, f"the member mask {mask:#x} leaves out a lane that runs it"
                    )
                wait = self._block.park(group.bits, partial(_describe_warp_barrier, needed))
                self._warp_waits.append((needed, wait))
        self._settle_warps()
        return x.bits, AWAY

    def _settle_warps(self) -> None:
        block = self._block
        for needed in {needed for needed, _ in self._warp_waits}:
            waits = [wait for mask, wait in self._warp_waits if mask == needed]
            present = block.lanes(sum(wait.bits for wait in waits))
            if not needed & block.alive & present.others:
                block.cluster.clocks.meet(present, block.cluster.clocks.release(present))
                self._warp_waits = [entry for entry in self._warp_waits if entry[0] != needed]
                for wait in waits:
                    block.wake(wait)

    def leave(self, x: Lanes) -> None:
        """Exited threads are waited for no longer."""
        np.maximum(self.departed, x.cluster.clocks.release(x), out=self.departed)
        if self._block.alive:
            for number in list(self.open):
                self.settle(number)
            self._settle_warps()


@instruction("bar", "barrier")
def _named_barrier(decoder: Decoder, modifiers: Modifiers) -> Run:
    modifiers.take("cta")
    modifiers.take("aligned")
    action = modifiers.need("sync", "arrive", "red")
    operation, dest, vote = "", 0, 0
    if action == "red":
        operation = modifiers.need("popc", "and", "or")
        modifiers.need("u32" if operation == "popc" else "pred")
        result, *operands, predicate = decoder.take(3, 4)
        dest, vote = decoder.dest(result), decoder.source(predicate, "pred")
    else:
        operands = decoder.take(1, 2)
    if action == "arrive" and len(operands) < 2:
        raise Malformed("an arrival needs the barrier's thread count")
    number, *count = (decoder.source(operand, "u32") for operand in operands)

    def run(x: Lanes) -> Flow:
        barriers = x.block.barriers
        for barrier_id, group in x.by_value(x.known("u32", number, "a barrier's id")):
            by_count = (
                group.by_value(group.known("u32", count[0], "a barrier's count"))
                if count
                else [(None, group)]
            )
            for expected, part in by_count:
                barrier = barriers.arrive(part, barrier_id, expected, action != "arrive")
                if operation:
                    barrier.votes.append(part.known("pred", vote, "a barrier's vote").copy())
                    barrier.reductions.append((part, operation, dest))
                barriers.settle(barrier_id)
        return None if action == "arrive" else (x.bits, AWAY)

    return run


@instruction("bar.warp.sync")
def _warp_barrier(decoder: Decoder, modifiers: Modifiers) -> Run:
    mask = decoder.source(decoder.take(1)[0], "u32")
    return lambda x: x.block.barriers.sync_warps(x, x.known("u32", mask, "a member mask"))
