"""What a scheduled kernel needs beyond its caller's arguments, and what it assumes about them.

The scheduler adds TMA descriptors and, to a persistent kernel, the grid. It may also assume that some arrays
do not overlap. A launch for which any of this fails runs the unscheduled kernel instead.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.runtime._arrays import allocation_of
from tilewright.runtime._checks import Grid
from tilewright.runtime._descriptors import Extents
from tilewright.runtime._elements import is_integer
from tilewright.runtime._scratch import ScratchFunction, split_scratch
from tilewright.runtime._signature import Argument, Extent, read_argument, require, typed
from tilewright.runtime._triton import Function

_MOST_CACHED = 1024


class Strided(NamedTuple):
    """An array in terms of the kernel's arguments. An `Extent` with both of its parts is their product."""

    base: int
    shape: tuple[Extent, ...]
    strides: tuple[Extent, ...]
    size: int  # The bytes of an element.

    @classmethod
    def read(cls, entry: Any, arguments: Sequence[Argument]) -> "Strided":
        def index(source: Any, fits: Callable[[str], bool]) -> int:
            at = typed(typed(source, dict, "a part of an array").get("argument"), int, "an argument's number")
            require(0 <= at < len(arguments) and fits(arguments[at].type), "an array names no such argument")
            return at

        def extent(source: Any) -> Extent:
            if type(source) is int:
                return Extent(source, None)
            at = index(source, is_integer)
            return Extent(typed(source.get("factor", 1), int, "a factor"), at)

        typed(entry, dict, "an array")
        shape, strides = (typed(entry.get(part), list, f"an array's {part}") for part in ("shape", "strides"))
        require(len(shape) == len(strides), "an array has two ranks")
        size = typed(entry.get("size"), int, "an element's size")
        require(size > 0, f"an array has elements of {size} bytes")
        base = index(entry.get("base"), "ptr".__eq__)
        return cls(base, tuple(map(extent, shape)), tuple(map(extent, strides)), size)

    @property
    def arguments(self) -> list[int]:
        return [self.base, *(e.argument for e in (*self.shape, *self.strides) if e.argument is not None)]

    def resolve(self, numbers: Mapping[int, int]) -> tuple[int, Extents, Extents]:
        """The address, the shape and the strides, from the values of the arguments."""
        shape, strides = (
            tuple((e.fixed or 0) * (1 if e.argument is None else numbers[e.argument]) for e in extents)
            for extents in (self.shape, self.strides)
        )
        return numbers[self.base], tuple(max(extent, 0) for extent in shape), strides

    def span(self, numbers: Mapping[int, int]) -> range:
        """The addresses from its first byte to its last."""
        address, shape, strides = self.resolve(numbers)
        reaches = [(extent - 1) * stride * self.size for extent, stride in zip(shape, strides, strict=True)]
        if 0 in shape:
            return range(0)
        below, above = (sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        return range(address + below, address + above + self.size)


class Derived:
    """The derived arguments of one kernel, which follow all others.

    Args:
        entries: The compiler's descriptions of them.
        disjoint: The pairs of arrays that must not overlap.
        given: The arguments that come from the caller.

    Attributes:
        described: The descriptors, each with its array. They come first.
        is_persistent: Whether the grid's three extents follow. Any number of blocks then does its work.
        inputs: The caller's arguments on which all this depends.
        separate: Pairs of arguments whose whole allocations must not overlap, because the kernel may reach
            any part of one. `check` leaves these to whoever has the arrays.
    """

    def __init__(
        self, entries: Sequence[Mapping[str, Any]], disjoint: Sequence[Any], given: Sequence[Argument]
    ) -> None:
        self.arguments = tuple(map(read_argument, entries))
        self.described = [
            (argument.descriptor, Strided.read(argument.details["derived"], given))
            for argument in self.arguments
            if argument.descriptor
        ]
        require(
            all(type(pair) is list and len(pair) == 2 for pair in disjoint), "disjoint arrays are no pair"
        )
        rest = [(a.type, a.details["derived"]) for a in self.arguments[len(self.described) :]]
        self.is_persistent = bool(rest)
        require(not rest or rest == [("i32", {"grid": axis}) for axis in range(3)], "it derives no grid")
        self._pairs: list[tuple[Strided, Strided]] = []
        self.separate: set[tuple[int, int]] = set()
        for pair in disjoint:
            one, other = (Strided.read(entry, given) for entry in pair)
            if any("open" in entry for entry in pair):
                self.separate.add((min(one.base, other.base), max(one.base, other.base)))
            else:
                self._pairs.append((one, other))
        arrays = [*(array for _, array in self.described), *(array for pair in self._pairs for array in pair)]
        self.inputs = sorted({index for array in arrays for index in array.arguments})

    def check(self, numbers: Mapping[int, int]) -> None:
        """Raises ValueError if the schedule does not hold for these values of the `inputs`."""
        for one, other in self._pairs:
            if _overlap(one.span(numbers), other.span(numbers)):
                raise ValueError("two of its arrays overlap")
        for descriptor, array in self.described:
            address, shape, strides = array.resolve(numbers)
            if not address:
                raise ValueError("one of its arrays is null")
            descriptor.geometry(address, shape, strides)

    def are_separate(self, values: Sequence[Any]) -> bool:
        """Whether all pairs in `separate` are, among these results of `check_values`."""
        return not any(_overlap(*(allocation_of(values[index]) for index in pair)) for pair in self.separate)


def _overlap(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)


class ScheduledFunction:
    """Launches like a `Function` of the caller's arguments alone.

    Args:
        function: Takes the derived arguments too.
        derived: Says what those are.
        device: Where it is loaded.
        resident: How many blocks fit on that device at once.
        fallback: Gives the unscheduled kernel.
    """

    def __init__(
        self,
        function: Function | ScratchFunction,
        derived: Derived,
        device: int,
        resident: int,
        fallback: Callable[[], Any],
    ) -> None:
        self._function, self._fallback = function, fallback
        self._resident = resident if derived.is_persistent else 0
        encoders = [(descriptor.encoder(device), array) for descriptor, array in derived.described]

        @functools.lru_cache(maxsize=_MOST_CACHED)
        def descriptors(picked: tuple[int, ...]) -> tuple[Any, ...] | None:
            numbers = dict(zip(derived.inputs, picked, strict=True))
            try:
                derived.check(numbers)
            except ValueError:
                return None
            return tuple(encode(*array.resolve(numbers)) for encode, array in encoders)

        self._descriptors = descriptors
        self._pick = operator.itemgetter(*derived.inputs) if len(derived.inputs) > 1 else self._pick_few
        self._inputs = derived.inputs

    def _pick_few(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        return tuple(arguments[index] for index in self._inputs)

    def _prepare(self, grid: Grid, arguments: Sequence[Any]) -> tuple[Any, Grid, Sequence[Any]]:
        descriptors = self._descriptors(self._pick(arguments))
        if descriptors is None or math.prod(grid) >= 2**31:  # A persistent loop counts in 32 bits.
            return self._fallback(), grid, arguments
        if not self._resident:
            return self._function, grid, (*arguments, *descriptors)
        blocks = persistent_blocks(math.prod(grid), self._resident)
        return self._function, (blocks, 1, 1), (*arguments, *descriptors, *grid)

    def launch(self, x: int, y: int, z: int, *arguments: Any) -> None:
        function, grid, passed = self._prepare((x, y, z), arguments)
        function.launch(*grid, *passed)

    def bind(self, grid: Grid, arguments: Sequence[Any]) -> Callable[[], None]:
        function, grid, passed = self._prepare(grid, arguments)
        bound: Callable[[], None] = function.bind(grid, passed)
        return bound


def persistent_blocks(total: int, resident: int) -> int:
    """The fewest blocks that need no more rounds than all that fit would."""
    return total and -(-total // -(-total // resident))


def split_arguments(entries: Sequence[Mapping[str, Any]]) -> tuple[list[Any], list[Any]]:
    """The descriptions of the caller's arguments, and of the derived ones but for scratch memory."""
    entries = split_scratch(entries)[0]
    given = [entry for entry in entries if "derived" not in entry]
    require(given == list(entries[: len(given)]), "a derived argument comes before a given one")
    return given, list(entries[len(given) :])
