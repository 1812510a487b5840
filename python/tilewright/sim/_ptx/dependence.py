"""What the result of a load can decide, as far as the code alone tells."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Iterable
from typing import NamedTuple

from .program import Op

_WRITERS = ("st", "stmatrix", "atom", "red", "cp", "multimem", "fabric")
_NOT_WRITES = frozenset(["local", "param", "commit_group", "wait_group", "submit", "wait"])


class Dependents(NamedTuple):
    """The writes to shared and global memory that depend on a load."""

    writes: list[int]
    is_steering: bool  # Whether the load can decide if one of them, or a call, runs at all.


class Dependence:
    """Answers for one program. A run of instructions with one way in and out is known by its first pc."""

    def __init__(self, ops: list[Op]) -> None:
        self._ops, self._known = ops, dict[Op, Dependents]()

    def of(self, load: Op) -> Dependents:
        if load not in self._known:
            self._known[load] = self._find(load)
        return self._known[load]

    def _find(self, load: Op) -> Dependents:
        first = max(start for start in self._runs if start <= load.pc)
        entering: dict[int, set[int]] = {first: set()}  # The dependent registers at the start of each run.
        steered, reached, guarded, pending = set[int](), set[Op](), set[Op](), {first}
        while pending:
            pending.remove(start := min(pending))
            registers = set(entering.setdefault(start, set()))
            for op in self._runs[start]:
                if start in steered or op.guard in registers:
                    guarded.add(op)
                if op is load or start in steered or not registers.isdisjoint(op.reads):
                    if op.jumps is not None and op not in reached and start not in steered:
                        pending |= (more := self._steered_by(start) - steered)
                        steered |= more
                    reached.add(op)
                    registers.update(op.writes)
                elif op.guard is None:
                    registers.difference_update(op.writes)
            for pc in self._following(start):
                if pc in self._runs and not registers <= entering.setdefault(pc, set()):
                    entering[pc] |= registers
                    pending.add(pc)
        is_steering = any(_is_write(op) or op.opcode.startswith("call") for op in guarded)
        return Dependents([op.pc for op in reached if _is_write(op)], is_steering)

    def _steered_by(self, start: int) -> set[int]:
        """The runs between the branch that ends a run and the place where its paths meet again."""
        joins = self._inevitable[start] & ~(1 << start)
        found, pending = set(), self._following(start)
        for pc in pending:
            if pc not in found and pc in self._runs and not joins >> pc & 1:
                found.add(pc)
                pending += self._following(pc)
        return found

    @functools.cached_property
    def _runs(self) -> dict[int, list[Op]]:
        runs: dict[int, list[Op]] = {}
        for op in self._ops:
            if not op.pc or op.is_target or self._ops[op.pc - 1].jumps is not None:
                run = runs[op.pc] = []
            run.append(op)
        return runs

    def _following(self, start: int) -> list[int]:
        """The runs that can come next. The pc past the last instruction stands for the end."""
        last = self._runs[start][-1]
        if last.jumps is None:
            return [last.pc + 1]
        taken = [target.pc for target in last.jumps] or [len(self._ops)] * (last.opcode != "trap")
        return taken + [last.pc + 1] * (last.guard is not None)

    @functools.cached_property
    def _inevitable(self) -> dict[int, int]:
        """For each run, a bit for each that all paths from it to the end go through."""
        after = dict.fromkeys(self._runs, -1) | {len(self._ops): 0}
        while True:
            before = dict(after)
            for start in reversed(self._runs):
                common = functools.reduce(operator.and_, (after[pc] for pc in self._following(start)), -1)
                after[start] = common | 1 << start
            if after == before:
                return after


def _is_write(op: Op) -> bool:
    name, *words = op.opcode.split(".")
    return name in _WRITERS and _NOT_WRITES.isdisjoint(words)


def first_steered(ops: list[Op], sources: Iterable[Op], copiers: Collection[Op]) -> tuple[Op, Op] | None:
    """One of `sources` and an instruction whose conduct its result may decide, if there are such.

    Conduct is all but the values that an instruction computes or stores. For `copiers`, whose threads store
    to one place, the values count too. The answer errs on the side of yes: it ignores the order of
    instructions, and takes all memory for one register.
    """
    memory = -1
    readers: dict[int, list[Op]] = {}
    for op in ops:
        for register in [*op.reads, *[memory] * _reads_memory(op)]:
            readers.setdefault(register, []).append(op)
    seen: set[int] = set()
    for source in sources:
        pending = list(source.writes or [memory])
        for register in pending:
            for op in readers.get(register, ()) if register not in seen else ():
                if register == memory:
                    is_data = ".tensor" not in op.opcode  # Its map may lie in memory.
                else:
                    is_data = op.is_pure or op.reads.count(register) == op.data.count(register)
                if not is_data or op in copiers:
                    return source, op
                pending += [*op.writes, *[memory] * op.opcode.startswith(_WRITERS)]
            seen.add(register)
    return None


def _reads_memory(op: Op) -> bool:
    is_read = op.opcode.startswith(("ld", "atom", "multimem.ld", "cp.", "wgmma.mma"))
    return is_read and not op.reads_constants
