"""The race checker: remembers the accesses to one memory, and checks each new one against them.

Memory is cut into cells as wide as the narrowest access so far. A cell holds the stamp of its last
plain write. Reads, strong writes and the extra writers of an equal value go to a log for their
cluster, until a write or a barrier makes them irrelevant. So every access that a later one could
race with is still known. When a cluster ends, its log shrinks to one read and one write a cell.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from . import _races
from ._clocks import IN_FLIGHT
from ._errors import RaceError
from ._lanes import Lanes
from ._stamps import AGENT, ALIAS, ASYNC, CP_ASYNC, GENERIC, PROXY, SITE, STRONG, TICK_SHIFT, WRITE, Touch
from ._types import Array

# Marks say what kinds of entries the logs may hold for a cell.
_PLAIN_READ, _STRONG_READ, _PLAIN_WRITE, _STRONG_WRITE = 1, 2, 4, 8
_MARKS = {0: _PLAIN_READ, STRONG: _STRONG_READ, WRITE: _PLAIN_WRITE, STRONG | WRITE: _STRONG_WRITE}
_ANY_READ, _ANY_WRITE = _PLAIN_READ | _STRONG_READ, _PLAIN_WRITE | _STRONG_WRITE
_CONFLICTS = {
    0: _ANY_WRITE,
    STRONG: _PLAIN_WRITE,
    WRITE: _ANY_READ | _ANY_WRITE,
    STRONG | WRITE: _PLAIN_READ | _PLAIN_WRITE,
}
_ARRAYS = {
    "wrote": np.int64,
    "marks": np.uint8,
    "slots": np.int32,
    "old_reads": np.int64,
    "old_writes": np.int64,
}
# The proxies of writes that a read through each proxy cannot see without a fence.
_NEEDS_FENCE = {GENERIC: (ALIAS,), CP_ASYNC: (ALIAS,), ASYNC: (GENERIC, CP_ASYNC), ALIAS: (GENERIC, CP_ASYNC)}
_LOG_SLACK = 1 << 17

# For each place written, whether it held the new value already.
Unchanged = Callable[[], Array]


def _is_ordinary(stamps: Array) -> Array:
    """Which accesses went through the generic proxy: an asynchronous write needs a fence after them."""
    return (stamps & PROXY <= CP_ASYNC) & (stamps != 0)


class _Log:
    def __init__(self) -> None:
        self._parts: list[tuple[Array, Array]] = []
        self.size = 0
        self._limit = _LOG_SLACK

    def add(self, cells: Array, stamps: Array) -> None:
        self._parts.append((cells, stamps))
        self.size += len(cells)
        if self.size > self._limit:
            # Only an agent's latest access of each kind matters.
            cells, stamps = self.entries()
            keys = cells << 17 | stamps & (AGENT | STRONG | WRITE)
            latest = np.sort(len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1])
            self.replace(cells[latest], stamps[latest])
            self._limit = 2 * self.size + _LOG_SLACK

    def entries(self) -> tuple[Array, Array]:
        if len(self._parts) > 1:
            self._parts = [
                (np.concatenate([p[0] for p in self._parts]), np.concatenate([p[1] for p in self._parts]))
            ]
        return self._parts[0]

    def replace(self, cells: Array, stamps: Array) -> None:
        self._parts, self.size = [(cells, stamps)], len(cells)


class Shadow:
    """`title` names the memory, and `place` a byte offset: it gives the buffer and the offset in that."""

    def __init__(self, size: int, title: str, place: Callable[[int], tuple[str, int]]) -> None:
        self._size, self._title, self._place = size, title, place
        self.is_global = title == _races.GLOBAL
        self.rank = 0  # of the block in its cluster, for shared memory
        self._shift = 4
        self._arrays: dict[str, Array] = {}
        self._logs: dict[int, _Log] = {}
        self._proxies: set[int] = set()

    def _array(self, name: str) -> Array:
        """An array over the cells. NAME_by holds the cluster of each stamp in NAME, for global memory."""
        if name not in self._arrays:
            self._arrays[name] = np.zeros(self._size >> self._shift, _ARRAYS.get(name, np.int32))
        return self._arrays[name]

    def _cells(self, touch: Touch, offsets: Array, size: int) -> tuple[Touch, Array]:
        if (finer := self._shift - (size.bit_length() - 1)) > 0:
            self._shift -= finer
            self._arrays = {name: np.repeat(array, 1 << finer) for name, array in self._arrays.items()}
            for log in self._logs.values():
                cells, stamps = log.entries()
                log.replace(
                    ((cells << finer)[:, None] + np.arange(1 << finer)).ravel(), stamps.repeat(1 << finer)
                )
        cells, count = offsets >> self._shift, size >> self._shift
        if count == 1:
            return touch, cells
        if touch.threads is not None:
            touch = touch.select(np.arange(len(cells)).repeat(count))
        return touch, (cells[:, None] + np.arange(count)).ravel()

    def _log(self, serial: int, cells: Array, stamps: Array, flags: int) -> None:
        self._array("marks")[cells] |= _MARKS[flags & (STRONG | WRITE)]
        if serial not in self._logs:
            self._logs[serial] = _Log()
        self._logs[serial].add(cells, stamps)

    def read(self, touch: Touch, offsets: Array, size: int, remember: bool = True) -> None:
        """Checks a read, or a strong access of any kind."""
        touch, cells = self._cells(touch, offsets, size)
        if self._proxies:
            self._check_cells(touch, cells, "wrote", None)
        if self._proxies or touch.stamp & WRITE:
            self._check_logs(touch, cells, None)
        if touch.stamp & WRITE:
            self._proxies.add(touch.stamp & PROXY)
        if remember:
            self._log(touch.x.cluster.serial, cells, touch.stamps(len(cells)), touch.stamp)

    def write(self, touch: Touch, offsets: Array, size: int, unchanged: Unchanged) -> bool:
        """Checks a plain write. Returns whether several agents write one place."""
        touch, cells = self._cells(touch, offsets, size)

        def by_cell() -> Array:
            return unchanged().repeat(len(cells) // len(offsets))

        if self._proxies:
            self._check_cells(touch, cells, "wrote", by_cell)
        self._check_logs(touch, cells, by_cell)
        self._proxies.add(touch.stamp & PROXY)
        return self._stamp(touch, cells)

    def land(self, touch: Touch, offsets: Array, size: int, issued: int) -> None:
        """Completes the part in this memory of a copy that was checked at the tick `issued`."""
        touch, cells = self._cells(touch, offsets, size)
        old = self._arrays["wrote"][cells] if "wrote" in self._arrays else np.zeros_like(cells)
        since = old >> TICK_SHIFT > issued
        if touch.stamp & WRITE:
            if np.count_nonzero(copies := since & (old >> TICK_SHIFT != IN_FLIGHT)):
                self._log(touch.x.cluster.serial, cells[copies], old[copies], WRITE)
            self._stamp(touch, cells)
            return
        if np.count_nonzero(since):
            i = int(since.argmax())
            owner = int(self._array("wrote_by")[cells[i]]) if self.is_global else touch.x.cluster.serial
            first = int(touch.in_flight().stamps(len(cells))[i]), touch.x.cluster.serial
            raise _races.race(touch.x, self._title, self.where(cells[i]), first, (int(old[i]), owner))
        self._log(touch.x.cluster.serial, cells, touch.stamps(len(cells)), touch.stamp)

    def last_write(self, offset: int) -> int:
        return int(self._array("wrote")[offset >> self._shift])

    def where(self, cell: int) -> tuple[str, int]:
        return self._place(int(cell) << self._shift)

    def _stamp(self, touch: Touch, cells: Array) -> bool:
        wrote, stamps = self._array("wrote"), touch.stamps(len(cells))
        wrote[cells] = stamps
        if self.is_global:
            self._array("wrote_by")[cells] = touch.x.cluster.serial
        if touch.threads is None or not np.count_nonzero(extra := wrote[cells] != stamps):
            return False
        if touch.tick != IN_FLIGHT:
            self._log(touch.x.cluster.serial, cells[extra], stamps[extra], WRITE)
        return True

    def _check_cells(self, touch: Touch, cells: Array, name: str, unchanged: Unchanged | None) -> None:
        """Checks against the one stamp a cell that the array `name` holds."""
        if name not in self._arrays:
            return
        stamps = self._arrays[name][cells]
        owners = self._arrays[name + "_by"][cells] if self.is_global else None
        kept = self._check(touch, cells, stamps, owners, unchanged)
        if kept is not None and name == "wrote" and touch.stamp & WRITE:
            kept &= stamps >> TICK_SHIFT != IN_FLIGHT
            for owner in np.unique(owners[kept]) if owners is not None else [touch.x.cluster.serial]:
                if owner in touch.x.machine.resident:
                    chosen = kept if owners is None else kept & (owners == owner)
                    self._log(int(owner), cells[chosen], stamps[chosen], WRITE)

    def _check_logs(self, touch: Touch, cells: Array, unchanged: Unchanged | None) -> None:
        kind = touch.stamp & (STRONG | WRITE)
        if "marks" not in self._arrays or not np.count_nonzero(
            self._arrays["marks"][cells] & _CONFLICTS[kind]
        ):
            return
        self._check_cells(touch, cells, "old_writes", unchanged)
        if kind & WRITE:
            self._check_cells(touch, cells, "old_reads", unchanged)
        any_kept = False
        for serial, log in self._logs.items():
            if log.size:
                any_kept |= self._check_log(touch, cells, serial, log, unchanged)
        if kind == WRITE and not any_kept:
            self._arrays["marks"][cells] = 0
            for name in {"old_reads", "old_writes"} & self._arrays.keys():
                self._arrays[name][cells] = self._arrays[name + "_by"][cells] = 0

    def _check_log(
        self, touch: Touch, cells: Array, serial: int, log: _Log, unchanged: Unchanged | None
    ) -> bool:
        """A plain write also drops the entries that it is ordered after. Returns whether any stay."""
        logged, stamps = log.entries()
        slots = self._array("slots")
        slots[cells] = 1
        hits = np.flatnonzero(slots[logged])
        slots[cells] = 0
        if not len(hits):
            return False
        hit_cells, stays = logged[hits], np.zeros(len(hits), np.bool_)
        slots[hit_cells] = 1
        waiting = np.flatnonzero(slots[cells])
        slots[hit_cells] = 0
        # Where several threads touch one cell, each takes its turn against that cell's entries.
        while len(waiting):
            slots[cells[waiting]] = waiting + 1
            partners, served = slots[hit_cells] - 1, slots[cells[waiting]] == waiting + 1
            slots[cells[waiting]] = 0
            waiting, paired = waiting[~served], np.flatnonzero(partners >= 0)
            index = partners[paired]
            owners = np.full(len(index), serial) if self.is_global else None
            same = (lambda index=index: unchanged()[index]) if unchanged else None
            kept = self._check(touch.select(index), cells[index], stamps[hits[paired]], owners, same)
            if kept is not None:
                stays[paired] |= kept
        if unchanged is not None:
            keep = np.ones(len(logged), np.bool_)
            keep[hits] = stays
            log.replace(logged[keep], stamps[keep])
        return bool(stays.any())

    def _check(
        self, touch: Touch, cells: Array, stamps: Array, owners: Array | None, unchanged: Unchanged | None
    ) -> Array | None:
        """Raises RaceError unless each stamp is ordered before `touch`, or does not conflict with it.

        Returns which stamps are unordered but harmless, if any.
        """
        kind = touch.stamp & (STRONG | WRITE)
        earlier = _NEEDS_FENCE[touch.stamp & PROXY]
        if touch.stamp & (PROXY | WRITE) == ASYNC | WRITE:
            fenced = _is_ordinary(stamps)
        elif not kind & WRITE and self._proxies.intersection(earlier):
            kinds = stamps & (PROXY | WRITE)
            first, *others = (kinds == proxy | WRITE for proxy in earlier)
            fenced = first | others[0] if others else first
        else:
            fenced = None
        harmless = _races.unordered(touch, stamps, owners)
        if harmless is not None:
            late = harmless & (stamps & kind & STRONG == 0) & ((stamps | kind) & WRITE != 0)
            if not self.is_global and len(touch.x.cluster.blocks) > 1:
                ordered = _races.narrowly_ordered(touch, stamps, late, self.rank)
                late, harmless = late & ~ordered, harmless & ~ordered
            late = _races.still_unordered(touch, stamps, owners, late)
            if unchanged is not None and np.count_nonzero(late):
                late &= ~self._are_copies(touch, len(cells), stamps, owners, unchanged())
            is_plain = touch.threads is not None and not kind & STRONG
            if owners is not None and is_plain and np.count_nonzero(late):
                ours = owners == touch.x.cluster.serial
                report = partial(self._race_within, touch.x, self._shift)
                late &= ~touch.x.cluster.updates.set_aside(touch, cells, stamps, ours, late, report)
            if np.count_nonzero(late):
                i = int(late.argmax())
                raise _races.between(touch, len(cells), i, stamps, owners, self._title, self.where(cells[i]))
        if (
            fenced is not None
            and fenced.any()
            and (i := _races.first_unfenced(touch, stamps, owners, fenced)) >= 0
        ):
            where = self.where(cells[i])
            raise _races.between(touch, len(cells), i, stamps, owners, self._title, where, lacks_fence=True)
        return harmless

    @staticmethod
    def _are_copies(touch: Touch, count: int, stamps: Array, owners: Array | None, unchanged: Array) -> Array:
        """Which pairs are one instruction's writes of one value, from the threads that hold an element."""
        others = np.zeros(count, np.bool_) if owners is None else owners != touch.x.cluster.serial
        differs = stamps ^ touch.stamps(count)
        return (differs & (SITE | WRITE) == 0) & ((differs & AGENT != 0) | others) & unchanged

    def _race_within(self, x: Lanes, cell_shift: int, cell: int, first: int, second: int) -> RaceError:
        """The race between two stamps of one cluster. Cells may have become finer since."""
        where, serial = self._place(cell << cell_shift), x.cluster.serial
        return _races.race(x, self._title, where, (first, serial), (second, serial))

    def forget(self, serial: int, vector: Array, fenced: Array | None) -> None:
        """Drops logged accesses that all who can reach this memory know of.

        Where a bulk copy may follow, `fenced` says which have passed a proxy fence, and the others stay.
        """
        if (log := self._logs.get(serial)) is not None and log.size:
            cells, stamps = log.entries()
            unknown = vector[stamps & AGENT] < stamps >> TICK_SHIFT
            if fenced is not None:
                unknown |= _is_ordinary(stamps) & (fenced[stamps & AGENT] < stamps >> TICK_SHIFT)
            self._arrays["marks"][cells] = 0
            self._arrays["marks"][cells[unknown]] = _ANY_READ
            self._arrays["marks"][cells[unknown & (stamps & WRITE != 0)]] |= _ANY_WRITE
            log.replace(cells[unknown], stamps[unknown])

    def retire(self, serial: int, has_released: bool) -> None:
        """Folds an ended cluster's log into the cells.

        A cluster that released nothing can never be ordered before anyone. Its stamps are kept in
        preference, under its negated serial number.
        """
        if (log := self._logs.pop(serial, None)) is None:
            return
        cells, stamps = log.entries()
        for name, chosen in (("old_reads", stamps & WRITE == 0), ("old_writes", stamps & WRITE != 0)):
            if np.count_nonzero(chosen):
                owners = self._array(name + "_by")
                chosen &= owners[cells] >= 0
                self._array(name)[cells[chosen]] = stamps[chosen]
                owners[cells[chosen]] = serial if has_released else -serial
