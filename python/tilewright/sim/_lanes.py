"""A set of threads that run an instruction together, and their view of the block's registers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ._errors import AccessError, SimulationError
from ._types import DTYPES, WARP, WARPGROUP, Array, name_threads, pack, unpack, warp_bits, warps_of

if TYPE_CHECKING:
    from ._block import Block

_E = TypeVar("_E", bound=SimulationError)
ALL_BITS = ~np.uint64(0)
_WARPGROUP_BITS = (1 << WARPGROUP) - 1


class Lanes:
    """A set of one block's threads. Its arrays hold one entry for each thread of the set, in order."""

    __slots__ = (
        "agents", "at", "bits", "block", "cluster", "count", "file", "ids", "machine", "others",
        "partial_bits", "rows", "unknown", "warps",
    )  # fmt: skip

    def __init__(self, block: Block, bits: int) -> None:
        self.block, self.cluster, self.machine = block, block.cluster, block.launch.machine
        self.file, self.unknown = block.file, block.unknown
        self.bits, self.others = bits, ~bits
        self.ids = np.flatnonzero(unpack(bits, block.threads))
        self.count = len(self.ids)
        first, end = int(self.ids[0]), int(self.ids[-1]) + 1
        self.at: slice | Array = slice(first, end) if end - first == self.count else self.ids
        self.agents = self.ids + block.first_agent
        self.warps = warps_of(bits)
        self.rows = np.array(self.warps) + block.first_agent // WARP
        # The threads whose warps are not wholly in the set.
        self.partial_bits = sum(bits & warp_bits(w) for w in self.warps if ~bits & warp_bits(w))

    def get(self, type_: str, register: int) -> Array:
        return self.file[type_][register, self.at]

    def put(self, type_: str, register: int, values: Array | np.generic | int) -> None:
        self.file[type_][register, self.at] = values
        self.unknown[register] &= self.others

    def _grid(self, registers: list[int]) -> tuple[Array | list[int], Array | slice]:
        return (registers, self.at) if isinstance(self.at, slice) else (np.array(registers)[:, None], self.at)

    def get_many(self, type_: str, registers: list[int]) -> Array:
        """A row for each register."""
        return self.file[type_][self._grid(registers)]

    def put_many(self, type_: str, registers: list[int], values: Array) -> None:
        self.file[type_][self._grid(registers)] = values
        for register in registers:
            self.unknown[register] &= self.others

    def known(self, type_: str, register: int, role: str) -> Array:
        """A register's values, none of which may be never-written; `role` is what they decide."""
        if self.unknown[register] & self.bits:
            self.require(register, role, self.shadow(register) << np.uint64(64 - 8 * DTYPES[type_].itemsize))
        return self.file[type_][register, self.at]

    def require(self, register: int, role: str, shadow: Array) -> None:
        if np.count_nonzero(shadow):
            text = f"a never-written value reaches {role}. It comes from {self.origin(register)}"
            if role == "a branch":
                text += ". If that is padding, fill it first: functions such as log branch on their argument"
            self.cluster.suspect(self.error(AccessError, text, int((shadow != 0).argmax())))

    def first_unknown(self, registers: Iterable[int]) -> int | None:
        return next((r for r in registers if self.unknown[r] & self.bits), None)

    def shadow(self, register: int) -> Array:
        """For each thread, the bits of the register that derive from something never written."""
        if not self.unknown[register] & self.bits:
            return np.zeros(self.count, np.uint64)
        affected = unpack(self.unknown[register], self.block.threads)[self.at]
        detail = self.block.shadows.get(register)
        return np.where(affected, ALL_BITS if detail is None else detail[self.at], np.uint64(0))

    def set_shadow(self, register: int, shadow: Array, origin: str) -> None:
        self.unknown[register] &= self.others
        if np.count_nonzero(shadow):
            if register not in self.block.shadows:
                self.block.shadows[register] = np.full(self.block.threads, ALL_BITS)
            self.block.shadows[register][self.at] = shadow
            self.block.origins[register] = origin
            self.unknown[register] |= self.bits_where(shadow != 0)

    def origin(self, register: int) -> str:
        name = self.block.launch.program.register_names[register]
        return self.block.origins.get(register) or f"the register {name}, which was never set"

    def bits_where(self, mask: Array) -> int:
        if isinstance(self.at, slice):
            return pack(mask) << self.at.start
        spread = np.zeros(self.block.threads, np.bool_)
        spread[self.ids] = mask
        return pack(spread)

    def subset(self, mask: Array) -> Lanes:
        return self.block.lanes(self.bits_where(mask))

    def by_warp(self) -> list[Lanes]:
        return [self.block.lanes(self.bits & warp_bits(warp)) for warp in self.warps]

    def by_warpgroup(self) -> list[Lanes]:
        groups = dict.fromkeys(warp * WARP // WARPGROUP for warp in self.warps)
        return [self.block.lanes(self.bits & _WARPGROUP_BITS << WARPGROUP * group) for group in groups]

    def by_thread(self) -> list[Lanes]:
        return [self.block.lanes(1 << thread) for thread in self.ids.tolist()]

    def by_value(self, values: Array) -> list[tuple[int, Lanes]]:
        if not np.count_nonzero(values != values[0]):
            return [(int(values[0]), self)]
        return [(int(value), self.subset(values == value)) for value in np.unique(values)]

    def need_whole(self, width: int) -> None:
        """Checks that whole warps, or whole warpgroups, run the current instruction."""
        if self.partial_bits or (width > WARP and self.count != width * len(self.by_warpgroup())):
            unit = "warp" if width == WARP else "warpgroup"
            text = (
                f"all {width} threads of a {unit} must run this instruction, and only "
                f"{name_threads(self.bits)} do"
            )
            raise self.error(SimulationError, text)

    def error(self, kind: type[_E], text: str, at: int = 0) -> _E:
        """An error that blames the current instruction, as run by the thread at index `at`."""
        warp, lane = divmod(int(self.ids[at]), WARP)
        error = kind(f"{text}\n  in warp {warp} lane {lane} of {self.block} at {self.block.op}")
        error.line = self.block.op.line
        return error
