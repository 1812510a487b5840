"""Judges updates in place: several warps load one element of global memory, and one thread then stores it.

The other warps may see either value. That does no harm if they only hold copies, which they drop. It is a
race if one of them goes on to write something that depends on its load.
"""

from __future__ import annotations

from collections.abc import Callable

from ._errors import RaceError
from ._program import Op, Program
from ._types import warp_bits

_WRITERS = ("st", "stmatrix", "atom", "red", "cp", "multimem")


class Updates:
    """What one cluster needs to remember for that."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.threads_of: dict[int, int] = {}  # For each impure instruction, who has run it so far.
        self._suspects: dict[tuple[Op, int], Callable[[], RaceError]] = {}

    def suspect(self, load: Op, warp: int, race: Callable[[], RaceError]) -> None:
        """Notes that a warp's load was not ordered against the store."""
        self._suspects.setdefault((load, warp), race)

    def check(self) -> None:
        """Call this when the cluster has ended."""
        known = self._program.dependent_writes
        for (load, warp), race in self._suspects.items():
            if load not in known:
                known[load] = _dependent_writes(self._program.ops, load)
            if any(self.threads_of.get(pc, 0) & warp_bits(warp) for pc in known[load]):
                raise race()


def _dependent_writes(ops: list[Op], load: Op) -> list[int]:
    """The writes to shared and global memory that a load's result may reach, by data or by a branch."""
    registers, reached, is_in_local = set(load.writes), set[int](), False
    count = -1
    while count < len(reached):  # Again, for what loops carry back.
        count, skipped_to = len(reached), 0
        for op in ops:
            reloads = is_in_local and op.opcode.startswith("ld.local")
            if op.pc in reached or op.pc < skipped_to or reloads or not registers.isdisjoint(op.reads):
                reached.add(op.pc)
                registers.update(op.writes)
                is_in_local |= op.opcode.startswith("st.local")
                if op.target is not None and not registers.isdisjoint(op.reads):
                    skipped_to = max(skipped_to, op.target.pc)
                    reached.update(range(op.target.pc, op.pc))
    return [pc for pc in reached if _is_visible_write(ops[pc])]


def _is_visible_write(op: Op) -> bool:
    name, *words = op.opcode.split(".")
    return name in _WRITERS and {"local", "param", "commit_group", "wait_group"}.isdisjoint(words)
