"""Arrays in global memory that know their bounds."""

import copy
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from tilewright.language._core import dtypes as types
from tilewright.language._core import ods
from tilewright.language._core.dtypes import DType
from tilewright.language._core.trace import KernelError
from tilewright.language._tiles import memory as _memory
from tilewright.language._tiles.arithmetic import below, is_never_negative, maximum, minimum, where
from tilewright.language._tiles.convert import (
    as_constant,
    as_integer,
    as_shape,
    as_tile,
    broadcast_to,
    cast,
    describe,
    make,
    operand,
)
from tilewright.language._tiles.elements import TensorElements
from tilewright.language._tiles.layouts import LayoutLike
from tilewright.language._tiles.shapes import along, arange, as_order, spell_out
from tilewright.language._tiles.subscripts import Subscripted, has_tiles, positions_of
from tilewright.language._tiles.tile import Index, Operand, Shape, Tile, swap_last

Position = Index | Sequence[Index]


class Root(NamedTuple):
    """The whole array that a tensor views."""

    pointer: Tile
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]
    # Known for an argument of the kernel: its name, and the bytes that divide its address and those of its
    # strides that are not the constant 1.
    parameter: str | None = None
    alignment: int = 1
    multiples: tuple[int, ...] = ()  # Likewise: a number that divides each extent.


class Tensor:
    """An array in global memory, or a view of one. A kernel receives each array argument as one.

    Positions outside its shape, negative ones included, are never read or written. A subscript of integers
    and slices gives a view with bounds of its own; an index outside the shape gives one with no elements.

    `Tensor(pointer, shape, strides)` makes one from a raw pointer. Strides count elements, and are
    row-major by default.

    Attributes:
        shape: The extents, as run-time integers.
    """

    __module__ = "tilewright"

    def __init__(self, pointer: Tile, shape: Position, strides: Position | None = None) -> None:
        if not isinstance(pointer, Tile) or pointer.shape or not pointer.dtype.element:
            raise KernelError(f"a tensor starts at one pointer, but got {describe(pointer)}; use x.ptr")
        extents = tuple(maximum(_signed(n, "an extent"), 0) for n in _sequence(shape))
        if strides is None:
            later = [[_wide(n) for n in extents[axis + 1 :]] for axis in range(len(extents))]
            strides = [functools.reduce(operator.mul, factors, 1) for factors in later]
        steps = tuple(_signed(stride, "a stride") for stride in _sequence(strides))
        if len(steps) != len(extents):
            raise KernelError(f"the shape has {len(extents)} extents, but there are {len(steps)} strides")
        self._view_all(Root(pointer, extents, steps))

    def _view_all(self, root: Root) -> "Tensor":
        self._root = root
        self._origin: tuple[Index, ...] = (0,) * len(root.shape)  # Where the view starts in the root.
        self._axes = tuple(range(len(root.shape)))  # The root's dimension for each of the view's.
        # The lowest valid position: a slice may start before its parent.
        self._first: tuple[Index, ...] = self._origin
        self._valid: Tile | bool = True  # False if an index was out of range.
        self._is_sliced = False
        self.shape = root.shape
        return self

    def __repr__(self) -> str:
        return f"a tensor of {self.dtype} with {self.ndim} dimension{'s' * (self.ndim != 1)}"

    @property
    def _remedy(self) -> str:
        how = "a tile of it with .load(at, shape)" if self.ndim else "its element with .load()"
        return f"read {how}, or use its pointer .ptr"

    @property
    def dtype(self) -> DType:
        """The type of each element."""
        assert self._root.pointer.dtype.element
        return self._root.pointer.dtype.element

    @property
    def ndim(self) -> int:
        return len(self._axes)

    @property
    def strides(self) -> tuple[Index, ...]:
        """In elements. An argument's stride of 1 is the Python integer 1."""
        return tuple(self._root.strides[axis] for axis in self._axes)

    @property
    def alignment(self) -> int:
        """The bytes, up to 16, known to divide the argument's address and its strides other than 1."""
        return self._root.alignment

    @property
    def ptr(self) -> Tile:
        """The raw pointer to position 0, through which nothing is checked."""
        return _advance(self._root.pointer, self._origin, self._root.strides)

    @property
    def T(self) -> "Tensor":
        """The view with the last two dimensions swapped."""
        return self.permute(swap_last(self.ndim))

    def permute(self, *order: Any) -> "Tensor":
        """The view whose dimension `i` is dimension `order[i]` of this tensor."""
        return self._keep(as_order(order[0] if len(order) == 1 else order, self.ndim))

    def _keep(self, dims: Sequence[int]) -> "Tensor":
        view = copy.copy(self)
        for name in ("_axes", "_first", "shape"):
            setattr(view, name, tuple(getattr(self, name)[dim] for dim in dims))
        return view

    @property
    def at(self) -> Subscripted[TensorElements]:
        """`x.at[i, j]` picks elements by tiles of positions, to `load`, `store` or update atomically."""
        return Subscripted(self._elements)

    def _elements(self, key: Any) -> TensorElements:
        positions, shape = positions_of(key, self.ndim, self, self._span)
        pointers, inside = self.ptr, self._valid
        # The fewer elements a term has, the earlier it is added, so that few sums have the full shape.
        for dim, given in sorted(enumerate(positions), key=lambda each: getattr(each[1], "size", 0)):
            position = _as_position(given) if isinstance(given, Tile) else _subscript(given)
            pointers = _advance(pointers, [position], [self.strides[dim]])
            inside = _both(inside, self._contains(dim, self._for_sums(dim, position)))
        return TensorElements(self, broadcast_to(pointers, shape), broadcast_to(inside, shape))

    def _span(self, dim: int, part: slice) -> tuple[int, int]:
        """The start and the length of a slice beside tiles of positions. It may reach outside."""
        start = 0 if part.start is None else _subscript(part.start)
        stop = self.shape[dim] if part.stop is None else _subscript(part.stop)
        if not isinstance(start, int) or not isinstance(stop, int) or part.step is not None:
            raise KernelError(
                f"a tile's shape is fixed, so dimension {dim} needs a slice with constant bounds and no "
                "step, as in x[rows, :64], or positions, as in x[rows[:, None], start + tw.arange(64)]"
            )
        if stop <= start:
            raise KernelError(f"the slice {start}:{stop} is empty; a tile has at least one element")
        return start, stop - start

    def __getitem__(self, key: Any) -> Any:
        """A view; or, as in numpy, the elements at tiles of positions or at an index for every dimension.

        Elements outside are 0.
        """
        if has_tiles(key):
            return self._elements(key).load()
        view = self._view(key)
        return view if view.ndim else view.load()

    def _view(self, key: Any) -> "Tensor":
        parts = spell_out(key, self.ndim, self)
        if any(part is None for part in parts):
            raise KernelError("a view of a tensor cannot add a dimension; load a tile, and add it there")
        view, origin, shape = copy.copy(self), [*self._origin], [*self.shape]
        first: list[Index] = [*self._first]
        for dim, part in enumerate(parts):
            if not isinstance(part, slice):
                start = self._for_sums(dim, _subscript(part))
                view._valid = _both(view._valid, self._contains(dim, start))
            elif part.step is not None:
                raise KernelError("a slice of a tensor cannot have a step; make a tw.Tensor with that stride")
            else:
                start = 0 if part.start is None else self._for_sums(dim, _subscript(part.start))
                view._is_sliced |= part.stop is not None or not _is(start, 0)
                if part.stop is not None:
                    shape[dim] = maximum(minimum(shape[dim], _subscript(part.stop)), 0)
                if not _is(start, 0):
                    if not _is(first[dim], 0):  # So that an empty view stays empty if the differences wrap.
                        first[dim] = minimum(first[dim], shape[dim])
                    shape[dim] = maximum(shape[dim] - start, 0)
                    if not (_is(first[dim], 0) and is_never_negative(start)):
                        first[dim] = maximum(first[dim] - start, 0)
            origin[self._axes[dim]] = _plus(origin[self._axes[dim]], start)
        view._origin, view._first, view.shape = tuple(origin), tuple(first), tuple(shape)
        return view._keep([dim for dim, part in enumerate(parts) if isinstance(part, slice)])

    def __setitem__(self, key: Any, value: Operand) -> None:
        """`x[i, j] = scalar` and `x[i] = tile` store at the start of the view, within its bounds.

        With tiles of positions, it scatters.
        """
        if has_tiles(key):
            self._elements(key).store(value)
            return
        view, value = self._view(key), operand(value)
        if view.ndim != len(getattr(value, "shape", ())):
            raise KernelError(
                f"cannot assign {describe(value)} to {view}; give a tile of that rank, as tw.full makes"
            )
        view.store((0,) * view.ndim, value)

    def _for_sums(self, dim: int, position: Index) -> Index:
        """Widens a position if the dimension may pass 2^31. In a shorter one, a sum that wraps is outside."""
        extent = self._root.shape[self._axes[dim]]
        is_long = extent >= 2**31 if isinstance(extent, int) else extent.dtype == types.int64
        return _wide(position) if is_long else position

    def _contains(self, dim: int, position: Index) -> Tile | bool:
        first, end = self._first[dim], self.shape[dim]
        if all(isinstance(n, int) for n in (first, end, position)):
            return bool(first <= position < end)
        if _is(first, 0):
            return below(as_tile(position), end)
        return below(as_tile(position - first), maximum(end - first, 0))

    def pointers(self, at: Position = (), shape: Shape = ()) -> tuple[Tile, Tile]:
        """The pointers to the elements that `load(at, shape)` reads, and the mask of those inside."""
        starts, extents = list(_sequence(at)), as_shape(shape)
        if len(starts) != self.ndim or len(extents) > self.ndim:
            raise KernelError(
                f"this is {self}, but the position has {len(starts)} and the tile has {len(extents)}; give a "
                "position for each dimension, as in x.load((row, column), (rows, columns))"
            )
        lead = self.ndim - len(extents)
        picked = [dim >= lead and isinstance(s, Tile) and bool(s.shape) for dim, s in enumerate(starts)]
        if not extents and any(getattr(start, "shape", ()) and isinstance(start, Tile) for start in starts):
            raise KernelError(
                "a tile of positions needs the result's shape too, as in x.load(rows, rows.shape)"
            )
        scalars = [0 if pick else _signed(s, "a position") for s, pick in zip(starts, picked, strict=True)]
        pointers, mask = _advance(self.ptr, scalars, self.strides), self._valid
        for dim in range(lead):
            mask = _both(mask, self._contains(dim, scalars[dim]))
        for dim, extent in enumerate(extents, lead):
            steps = along(
                _indices(starts[dim], extent) if picked[dim] else arange(extent), dim - lead, len(extents)
            )
            stride = self.strides[dim]
            pointers = pointers + (steps if _is(stride, 1) else _wide(steps) * stride)
            mask = _both(mask, self._contains(dim, _plus(scalars[dim], self._for_sums(dim, steps))))
        inside, is_rectangle = broadcast_to(mask, extents), len(extents) > 1 and not any(picked)
        pointers = self._promised(pointers, inside, scalars if is_rectangle and self._is_whole else None)
        if is_rectangle and len(extents) == 2 and not self._is_whole:
            pointers = self._promised_rows(pointers, inside, scalars)
        return pointers, inside

    @property
    def _is_whole(self) -> bool:
        """Whether the view has the bounds of its root."""
        return self._is_sliced is False and all(map(self._is_whole_along, range(self.ndim)))

    def _is_whole_along(self, dim: int) -> bool:
        axis = self._axes[dim]
        has_end = self.shape[dim] is self._root.shape[axis]
        return has_end and _is(self._first[dim], 0) and _is(self._origin[axis], 0)

    def _in_root(self, starts: Sequence[Index]) -> tuple[tuple[int, ...], list[Index]]:
        """The root's dimensions, with the view's last and in its order; and a position along them."""
        axes = (*(axis for axis in range(len(self._origin)) if axis not in self._axes), *self._axes)
        moved = dict(zip(self._axes, starts, strict=True))
        return axes, [_plus(self._origin[axis], moved.get(axis, 0)) for axis in axes]

    def _promised(self, pointers: Tile, mask: Tile, corner: Sequence[Index] | None) -> Tile:
        """Tells the scheduler which array the pointers lie in and, of a rectangle, where it starts."""
        root = self._root
        axes, at = self._in_root(corner or [0] * self.ndim)
        shape, strides = ([as_tile(part[axis]) for axis in axes] for part in (root.shape, root.strides))
        operands = [pointers, mask, root.pointer, shape, strides, [*map(as_tile, at if corner else ())]]
        return make(ods.tile.in_array, operands, pointers.dtype, pointers.shape)

    def _promised_rows(self, pointers: Tile, mask: Tile, corner: Sequence[Index]) -> Tile:
        """Adds that they are a rectangle of a smaller matrix, if the view has whole rows of its root."""
        lead = self.ndim - 2
        dense = [dim for dim in (lead, lead + 1) if _is(self.strides[dim], 1)]
        if len(dense) != 1 or not self._is_whole_along(dense[0]):
            return pointers
        rows = 2 * lead + 1 - dense[0]
        first, valid = self._first[rows], self._valid
        for dim in range(lead):
            valid = _both(valid, self._contains(dim, corner[dim]))
        shape, at = [*self.shape], [*corner]
        shape[rows], at[rows] = where(valid, maximum(shape[rows] - first, 0), 0), at[rows] - first
        base = _advance(self.ptr, [*corner[:lead], first], [*self.strides[:lead], self.strides[rows]])
        parts = ([*map(as_tile, part[lead:])] for part in (shape, self.strides, at))
        return make(ods.tile.in_array, [pointers, mask, base, *parts], pointers.dtype, pointers.shape)

    def load(
        self,
        at: Position = (),
        shape: Shape = (),
        other: Operand = 0,
        *,
        layout: LayoutLike | None = None,
        cache: str | None = None,
        evict: str | None = None,
        volatile: bool = False,
    ) -> Tile:
        """Reads a tile, or with no shape one element. The keywords are those of `tw.load`.

        Args:
            at: The position of the tile's first element, with an integer for each dimension. In place of
                an integer, a one-dimensional tile lists the positions to gather along that dimension.
            shape: The tile's extents. If there are fewer than dimensions, they are the last ones.
            other: The value of elements outside the tensor.
        """
        pointers, mask = self.pointers(at, shape)
        return _memory.load(pointers, mask, other, layout=layout, cache=cache, evict=evict, volatile=volatile)

    def store(
        self, at: Position, value: Operand, *, cache: str | None = None, evict: str | None = None
    ) -> None:
        """Writes a tile or a scalar at a position, converted to the tensor's type; see `load`."""
        value = operand(value)
        pointers, mask = self.pointers(at, getattr(value, "shape", ()) or _scattered_shape(at))
        _memory.store(pointers, value, mask, cache=cache, evict=evict)

    def _refuse(self, *_: Any) -> NoReturn:
        raise KernelError(f"this is {self} in memory, not a value; {self._remedy}")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __matmul__ = __neg__ = __abs__ = __pow__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __iter__ = __index__ = _refuse
    __eq__ = __ne__ = _refuse
    __hash__ = object.__hash__


def _sequence(value: Any) -> Sequence[Any]:
    return value if isinstance(value, tuple | list) else (value,)


def _scattered_shape(at: Position) -> tuple[int, ...]:
    """The shape that a scalar fills if tiles are among the positions."""
    shapes = [start.shape if isinstance(start, Tile) else () for start in _sequence(at)]
    return tuple(math.prod(shape) for shape in itertools.dropwhile(operator.not_, shapes))


def _is(value: Index, number: int) -> bool:
    return isinstance(value, int) and value == number


def _plus(a: Index, b: Index) -> Index:
    return b if _is(a, 0) else a if _is(b, 0) else a + b


def _both(a: Tile | bool, b: Tile | bool) -> Tile | bool:
    return b if a is True else a if b is True else a & b


def _wide(value: Index) -> Index:
    return value if isinstance(value, int) else cast(value, types.int64)


def _as_position(tile: Tile) -> Tile:
    narrow = tile.dtype.bits < 32 or tile.dtype == types.int32
    return cast(tile, types.int32 if narrow else types.int64)


def _signed(value: Any, what: str) -> Index:
    number = as_integer(value, what)
    return as_constant(number, what) if isinstance(number, int) else _as_position(number)


def _subscript(value: Any) -> Index:
    number = _signed(value, "an index")
    if isinstance(number, int) and number < 0:
        raise KernelError(f"positions in a tensor do not count from the end; write x.shape[0] - {-number}")
    return number


def _indices(tile: Any, extent: int) -> Tile:
    if tile.shape != (extent,) or not tile.dtype._is_integer:
        raise KernelError(
            f"the positions along an extent of {extent} must be {extent} integers, but are {tile}; give a "
            "tile of one dimension, or index as in x[rows, columns]"
        )
    return _as_position(tile)


def _advance(pointer: Tile, position: Sequence[Index], strides: Sequence[Index]) -> Tile:
    """Products with strides are taken in 64 bits, so no tensor is too large."""
    for start, stride in zip(position, strides, strict=True):
        if not _is(start, 0):
            pointer = pointer + (start if _is(stride, 1) else _wide(start) * _wide(stride))
    return pointer
