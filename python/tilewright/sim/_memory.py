"""Memories, the address windows through which threads reach them, and checked reads and writes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _races
from ._clocks import Release
from ._errors import AccessError
from ._report import bank_passes, sectors
from ._shadow import Shadow
from ._stamps import STRONG, WRITE, Touch
from ._types import Array

if TYPE_CHECKING:
    from ._lanes import Lanes

# The top 16 bits of a generic address say which argument, or which state space, it points into. So
# an access that runs off one argument cannot land in the next.
TAG_SHIFT = 48
GENERIC_BASES = {
    space: 0x7FF0 + i << TAG_SHIFT for i, space in enumerate(("shared", "local", "const", "param"))
}
_SPACES_BY_TAG = {base >> TAG_SHIFT: space for space, base in GENERIC_BASES.items()}
# A shared address is (the block's rank in its cluster << 24) + offset; the first KiB is reserved.
RANK_SHIFT = 24
FIRST_SHARED = 0x400
MAX_SHARED_BYTES = 232448
PADDING = 256
MBARRIER_BYTES = 8


class Memory:
    """Bytes, with the bits among them that were never written and the accesses that could race."""

    def __init__(
        self, space: str, data: Array, place: Callable[[int], tuple[str, int]], checked: bool, owner: str = ""
    ) -> None:
        self.space, self.data, self.place = space, data, place
        self.unknown = np.full(len(data), 0xFF, np.uint8) if space in ("shared", "local") else None
        self.title = f"the {space} memory of {owner}" if owner else f"{space} memory"
        self.shadow = Shadow(len(data), self.title, place) if checked else None
        self.releases: dict[int, list[Release]] = {}  # what an acquire of each offset would learn
        self.rank = 0  # of the block in its cluster, for shared memory
        self._reserved: set[int] = set()  # the offsets of live mbarriers
        self._reserved_rows: dict[int, Array] = {}  # by the size of an access, the rows that overlap one

    @staticmethod
    def blank(space: str, size: int, place: Callable[[int], tuple[str, int]], owner: str = "") -> Memory:
        return Memory(
            space, np.zeros(-(-size // PADDING) * PADDING, np.uint8), place, space == "shared", owner
        )

    def set_rank(self, rank: int) -> None:
        assert self.shadow is not None
        self.rank = self.shadow.rank = rank

    def reserve(self, offset: int, is_live: bool) -> None:
        """Marks the start, or the end, of an mbarrier's life."""
        (self._reserved.add if is_live else self._reserved.remove)(offset)
        self._reserved_rows.clear()

    def _check_reserved(self, touch: Touch, index: Array, size: int) -> None:
        if size not in self._reserved_rows:
            taken = np.zeros(len(self.data), np.bool_)
            taken.reshape(-1, MBARRIER_BYTES)[np.array([*self._reserved]) // MBARRIER_BYTES] = True
            self._reserved_rows[size] = taken.reshape(-1, size).any(axis=1)
        if np.count_nonzero(hits := self._reserved_rows[size].take(index)):
            at = int(hits.argmax())
            offset = min(o for o in self._reserved if o + MBARRIER_BYTES > index[at] * size)
            raise touch.x.error(
                AccessError,
                f"the mbarrier at {self.name(offset)} is {'overwritten' if touch.stamp & WRITE else 'read'} "
                f"at {touch.x.block.op}. Give it bytes of its own, or end it with `mbarrier.inval` first",
                at if touch.threads is not None and len(index) == touch.x.count else 0,
            )

    def read(
        self, touch: Touch, offsets: Array, dtype: np.dtype[Any], count: int, remember: bool = True
    ) -> tuple[Array, Array | None]:
        """`count` unsigned words at each aligned offset, and their unknown bits if there are any."""
        size = dtype.itemsize * count
        if self.shadow is not None:
            self.shadow.read(touch, offsets, size, remember)
        index = offsets >> size.bit_length() - 1
        if self._reserved:
            self._check_reserved(touch, index, size)
        values = self.data.view(dtype).reshape(-1, count).take(index, axis=0)
        if self.unknown is None:
            return values, None
        unknown = self.unknown.view(dtype).reshape(-1, count).take(index, axis=0)
        if not np.count_nonzero(unknown):
            return values, None
        if self.space == "shared":
            touch.x.cluster.blind_reads.add((touch.x.block.op.line, touch.x.block.op.opcode))
        return values, unknown

    def write(self, touch: Touch, offsets: Array, values: Array, unknown: Array | None = None) -> None:
        """Writes a row of unsigned words at each aligned offset."""
        size = values.itemsize * values.shape[1]
        index = offsets >> size.bit_length() - 1
        rows = self.data.view(values.dtype).reshape(-1, values.shape[1])
        if self._reserved:
            self._check_reserved(touch, index, size)

        def unchanged() -> Array:
            same = (rows[index] == values).all(axis=1)
            return same if unknown is None else same | unknown.any(axis=1)

        overlaps = False
        if self.shadow is not None and touch.stamp & STRONG:
            self.shadow.read(touch, offsets, size)
        elif self.shadow is not None:
            overlaps = self.shadow.write(touch, offsets, size, unchanged)
        if self.space == "global" and not (touch.stamp & STRONG and unchanged().all()):
            touch.x.machine.progress += 1
        rows[index] = values
        if self.unknown is not None:
            self.unknown.view(values.dtype).reshape(rows.shape)[index] = 0 if unknown is None else unknown
        if overlaps and not (same := unchanged()).all():
            loser = int(same.argmin())
            winner = int(np.flatnonzero(offsets == offsets[loser])[-1])
            first, second = (
                (int(touch.stamps(len(offsets))[i]), touch.x.cluster.serial) for i in (loser, winner)
            )
            raise _races.race(touch.x, self.title, self.place(int(offsets[loser])), first, second)

    def count(self, x: Lanes, offsets: Array, size: int, is_load: bool = False) -> None:
        """Adds an access with one offset a thread to the report."""
        if self.space == "global":
            x.block.counts().global_sectors += sectors(x.ids, offsets)
        elif self.space == "shared":
            passes, conflicts = bank_passes(x.ids, offsets, size, is_load)
            counts = x.block.counts()
            counts.shared_passes += passes
            counts.bank_conflicts += conflicts

    def last_write(self, offset: int) -> int:
        """The stamp of the last plain write at an offset."""
        return self.shadow.last_write(offset) if self.shadow is not None else 0

    def name(self, offset: int) -> str:
        buffer, within = self.place(int(offset))
        return f"byte {within} of {buffer}"


class Window(NamedTuple):
    """The addresses from `start` to before `end`, at which `memory` lies from the address `base` on."""

    memory: Memory
    base: int
    start: int
    end: int
    name: str
    writable: bool = True
    replicas: tuple[Window, ...] = ()  # what a multicast address stands for

    def moved(self, by: int) -> Window:
        return self._replace(base=self.base + by, start=self.start + by, end=self.end + by)


def window_at(x: Lanes, space: str, address: int) -> Window | None:
    """The window that `address` belongs to, though it may lie outside that window's bounds."""
    if space == "generic" and (named := _SPACES_BY_TAG.get(address >> TAG_SHIFT)):
        base = GENERIC_BASES[named]
        window = window_at(x, "cluster" if named == "shared" else named, address - base)
        return window.moved(base) if window else None
    if space in ("generic", "global"):
        return x.machine.memory.window_at(address)
    if space == "cluster":
        rank, blocks = address >> RANK_SHIFT, x.cluster.blocks
        return blocks[rank].windows["shared"] if 0 <= rank < len(blocks) else None
    return x.block.windows[space]


class Part(NamedTuple):
    """The threads of an access that reach one memory. `chosen` picks them from all that take part."""

    memory: Memory
    x: Lanes
    offsets: Array
    chosen: Array | slice


def locate(x: Lanes, space: str, addresses: Array, size: int, writes: bool) -> list[Part]:
    """Checks bounds and alignment of one address a thread, and groups the threads by memory."""
    low, high = int(addresses.min()), int(addresses.max())
    window = window_at(x, space, low)
    if window is not None and window.start <= low and high + size <= window.end:
        return [_part(x, window, addresses, size, writes, slice(None))]
    parts, waiting = [], np.ones(len(addresses), np.bool_)
    while waiting.any():
        first = int(waiting.argmax())
        window = reach(x, space, int(addresses[first]), size, first)
        inside = waiting & (addresses >= window.start) & (addresses + size <= window.end)
        parts.append(_part(x.subset(inside), window, addresses[inside], size, writes, np.flatnonzero(inside)))
        waiting &= ~inside
    return parts


def _part(x: Lanes, window: Window, addresses: Array, size: int, writes: bool, index: Array | slice) -> Part:
    offsets = addresses - window.base
    if np.count_nonzero(off := offsets & size - 1):
        i = int((off != 0).argmax())
        raise misaligned(x, window.memory, int(offsets[i]), size, i)
    admit(x, window, writes)
    if window.memory.space == "local":
        offsets += x.ids * x.block.launch.local_bytes
    return Part(window.memory, x, offsets, index)


def misaligned(x: Lanes, memory: Memory, offset: int, alignment: int, at: int = 0) -> AccessError:
    return x.error(
        AccessError,
        f"misaligned access at {memory.name(offset)}: the address must be a multiple of {alignment}, "
        f"and is {offset % alignment} past one",
        at,
    )


def admit(x: Lanes, window: Window, writes: bool) -> None:
    """Checks that the threads may use a window at all."""
    if writes and not window.writable:
        raise x.error(AccessError, f"write to {window.name}, which is read-only")
    if window.replicas:
        raise x.error(AccessError, f"{window.name} is a multicast address, which only `multimem` may use")
    if window.memory.space == "shared" and window.memory.rank != x.block.rank:
        x.cluster.blocks[window.memory.rank].visited(x)


def reach(x: Lanes, space: str, address: int, size: int, at: int = 0) -> Window:
    """The window that holds `size` bytes from `address`. Raises AccessError if there is none."""
    window = window_at(x, space, address)
    if window is None:
        if space == "cluster":
            problem = f"names block {address >> RANK_SHIFT} of a cluster of {len(x.cluster.blocks)}"
        elif 0 <= address < 1 << 32:
            problem = "is null, or an offset from a null pointer"
        else:
            problem = "points into no argument. For a pointer kept in memory, use `tw.sim.address(array)`"
        raise x.error(AccessError, f"out of bounds: the address {address & (1 << 64) - 1:#x} {problem}", at)
    if not window.start <= address <= window.end - size:
        hint = _shared_hint(x, window, address) if window.memory.space == "shared" else ""
        raise x.error(
            AccessError,
            f"out of bounds: {size} bytes at byte {address - window.start} of {window.name}, which has "
            f"{window.end - window.start} bytes{hint}",
            at,
        )
    return window


def _shared_hint(x: Lanes, window: Window, address: int) -> str:
    """The likely cause of an access outside shared memory."""
    if x.block.launch.given.shared_buffers:  # Whoever placed the buffers knew their size.
        return ". Check the index of the slot or mbarrier, or the position of the slice"
    if 0 < abs((address >> RANK_SHIFT) - (window.start >> RANK_SHIFT)) < len(x.cluster.blocks):
        return ". Another block's memory needs .shared::cluster"
    return ". Is `shared_bytes` right?" if 0 <= address - window.start < MAX_SHARED_BYTES else ""


def locate_range(
    x: Lanes, space: str, address: int, size: int, alignment: int, writes: bool
) -> tuple[Memory, int]:
    """Checks one stretch of bytes; gives its memory and offset."""
    window = reach(x, space, address, size)
    if (address - window.base) % alignment:
        raise misaligned(x, window.memory, address - window.base, alignment)
    admit(x, window, writes)
    return window.memory, address - window.base
