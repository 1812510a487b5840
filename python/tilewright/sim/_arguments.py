"""numpy arrays as global memory, and Python values as the bytes of kernel parameters."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._base.errors import LaunchError
from ._base.types import DTYPES, GENERIC_BASES, TAG_SHIFT, Array
from ._ptx.syntax import Variable

_ALIGNMENT = 256

# The arrays whose host addresses were handed out, for as long as their memory lives.
_addressed: dict[tuple[int, int, bool], weakref.ref[Array]] = {}
_multicasts: weakref.WeakSet[Multicast] = weakref.WeakSet()


class Interior(np.ndarray[Any, Any]):
    """A view through which a kernel may reach all the bytes of `whole`, and no others."""

    whole: Array
    is_tagged = (
        True  # If not, its pointer is the host's address, and reaches every array that the kernel can.
    )


def owner_of(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def span(array: Array, overhang: int = 0) -> tuple[int, int]:
    """The host addresses that an array spans, and up to `overhang` more bytes of what it is a view of."""
    if isinstance(array, Interior):
        return span(array.whole)
    if not array.size:
        return array.ctypes.data, array.ctypes.data
    low, high = np.lib.array_utils.byte_bounds(array)
    return low, max(high, min(high + overhang, np.lib.array_utils.byte_bounds(owner_of(array))[1]))


def expose(array: Array, overhang: int = 0) -> None:
    key = (*span(array, overhang), bool(array.flags.writeable))
    _addressed[key] = weakref.ref(owner_of(array), lambda _: _addressed.pop(key, None))


def address(array: Array | Multicast) -> int:
    """A pointer to the array's first element, to store in a table that a kernel reads.

    Simulated kernels can reach the array through it for as long as you keep the array alive.
    """
    if isinstance(array, Multicast):
        return array._stand_in.ctypes.data
    if not isinstance(array, np.ndarray):
        raise TypeError(f"address() takes a numpy array or a Multicast, not {type(array).__name__}")
    expose(array)
    return array.ctypes.data


class Multicast:
    """A multicast address, for `multimem`: it stands for the same offset in each of `arrays`."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.arrays = tuple(arrays)
        if not all(isinstance(a, np.ndarray) and a.flags.c_contiguous for a in self.arrays):
            raise LaunchError("a Multicast is made of contiguous numpy arrays")
        if len({array.nbytes for array in self.arrays}) != 1:
            raise LaunchError("a Multicast needs one or more arrays, all of one size")
        # It only reserves addresses that nothing else has.
        self._stand_in = aligned(self.arrays[0].nbytes)
        _multicasts.add(self)


def aligned(size: int) -> Array:
    """Zeroed bytes, aligned as the GPU's allocations are."""
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size]


@dataclass
class _Buffer:
    start: int
    end: int
    writable: bool
    name: str
    keep_alive: object


class GlobalMemory:
    """All arrays that kernels can reach. Arrays that overlap share one memory, and so alias."""

    def __init__(self, checks_races: bool) -> None:
        self._checks_races = checks_races
        self._buffers: list[_Buffer] = []
        self._multicasts: dict[int, Multicast] = {}
        self._memories: list[tuple[int, list[_Buffer]]] = []  # the address of offset 0, and the arrays

    def add(self, array: Array | Multicast, name: str, overhang: int = 0) -> int:
        """Returns the tagged address of the array's first element."""
        if isinstance(array, Multicast):
            self._multicasts[len(self._buffers)] = array
            array = array._stand_in
        if array.dtype.hasobject:
            raise LaunchError(f"{name} holds Python objects; a kernel needs an array of numbers")
        self._buffers.append(_Buffer(*span(array, overhang), array.flags.writeable, name, array))
        if len(self._buffers) << TAG_SHIFT >= min(GENERIC_BASES.values()):
            raise LaunchError("there are too many arrays to simulate")
        is_tagged = not isinstance(array, Interior) or array.is_tagged
        return (len(self._buffers) * is_tagged << TAG_SHIFT) + array.ctypes.data

    def seal(self) -> tuple[Any, ...]:
        """Describes the memory to the engine, once every argument has been added."""
        for multicast in set(_multicasts) - set(self._multicasts.values()):
            self.add(multicast, "a multicast buffer")
        replicas = {
            index: [
                self.add(array, f"copy {i} of {self._buffers[index].name}")
                for i, array in enumerate(m.arrays)
            ]
            for index, m in self._multicasts.items()
        }
        for (start, end, writable), owner in list(_addressed.items()):
            if (alive := owner()) is not None:
                self._buffers.append(_Buffer(start, end, writable, f"the array at {start:#x}", alive))
        memories, memory_of = list[tuple[int, int, int, bool]](), dict[int, int]()
        for indexes in self._overlapping():
            group = [self._buffers[i] for i in sorted(indexes)]
            start, end = min(b.start for b in group), max(b.end for b in group)
            base = start - start % _ALIGNMENT
            memory_of.update(dict.fromkeys(indexes, len(memories)))
            memories.append((base, start, end, self._checks_races and any(b.writable for b in group)))
            self._memories.append((base, group))
        windows = [
            (memory_of[i], b.start, b.end, b.writable, [(p >> TAG_SHIFT) - 1 for p in replicas.get(i, ())])
            for i, b in enumerate(self._buffers)
        ]
        # A pointer with no tag gets the widest writable array that holds it.
        order = sorted(range(len(windows)), key=lambda i: (not windows[i][3], windows[i][1] - windows[i][2]))
        return memories, windows, order

    def _overlapping(self) -> list[list[int]]:
        groups: list[list[int]] = []
        end = -1
        for index in sorted(range(len(self._buffers)), key=lambda i: self._buffers[i].start):
            if self._buffers[index].start >= end:
                groups.append([])
            groups[-1].append(index)
            end = max(end, self._buffers[index].end)
        return groups

    def name(self, buffer: int) -> str:
        return self._buffers[buffer].name

    def place(self, memory: int, offset: int) -> tuple[str, int]:
        """The array at an offset in a memory, and the offset within it."""
        base, buffers = self._memories[memory]
        buffer = next((b for b in buffers if b.start <= base + offset < b.end), buffers[0])
        return buffer.name, base + offset - buffer.start


def scalar_bytes(value: object, param: Variable, name: str) -> bytes:
    """A number, or raw bytes, as the parameter `param`."""
    size, is_float = param.size, param.type[0] == "f"
    wanted = f"{name} is {size} bytes" if param.is_array else f"{name} is a .{param.type}"
    if isinstance(value, bytes) and len(value) == size:
        return value
    if isinstance(value, np.generic):
        if value.itemsize == size and not (is_float and value.dtype.kind in "biu"):
            return value.tobytes()
        value = value.item()
    if isinstance(value, int) and not is_float and size <= 8:
        if not -(1 << 8 * size - 1) <= value < 1 << 8 * size:
            raise LaunchError(f"{wanted}, and {value} does not fit in one")
        return (value & (1 << 8 * size) - 1).to_bytes(size, "little")
    if isinstance(value, int | float) and (is_float or (param.type[0] == "b" and size in (4, 8))):
        return np.array(value, DTYPES[f"f{8 * size}"]).tobytes()
    if isinstance(value, float):
        raise LaunchError(f"{wanted}: to pass the bits of {value}, give a numpy scalar of that size")
    raise LaunchError(f"{wanted}, and cannot take a {type(value).__name__}")
