"""Buffers in shared memory, and their views."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from tilewright.language._core import answers, ir, ods
from tilewright.language._core import dtypes as types
from tilewright.language._core.dtypes import DType
from tilewright.language._core.trace import KernelError, Value, current, op
from tilewright.language._tiles.convert import as_constant, as_integer, as_shape, cast, conform, make
from tilewright.language._tiles.elements import BufferElements
from tilewright.language._tiles.expectations import expect
from tilewright.language._tiles.layouts import (
    LayoutLike,
    MmaSharedLayout,
    SharedLinearLayout,
    SwizzledLayout,
    pin,
    resolve,
)
from tilewright.language._tiles.shapes import as_order, constant_range, resolve_shape, spell_out
from tilewright.language._tiles.subscripts import Subscripted, has_tiles, positions_of
from tilewright.language._tiles.tile import Index, Operand, Shape, Tile, swap_last

_Extents = tuple[int, ...]
_KEEP_SWIZZLE = (ods.tile.shared_index, ods.tile.shared_slice, ods.tile.shared_transpose)
_NARROWEST_SWIZZLE = 32


class SharedBuffer(Value):
    """A buffer in shared memory, an array of them, or a view of one. `tw.shared` makes one.

    The compiler places buffers, and inserts the barriers that loads and stores need.

    Attributes:
        shape: The extents of one buffer.
        dtype: The type of each element.
        layout: The layout of the whole buffer, of which this may be a slice.
        slots: The number of buffers in an array; 0 for one buffer.
    """

    __module__ = "tilewright"
    _remedy = "read it with .load()"

    def __init__(
        self,
        handle: ir.Value,
        shape: _Extents,
        dtype: DType,
        layout: LayoutLike,
        slots: int = 0,
        whole: _Extents | None = None,
    ) -> None:
        """Private."""
        super().__init__(handle)
        self.shape, self.dtype, self.layout, self.slots = shape, dtype, layout, slots
        self._whole = whole or shape

    def __repr__(self) -> str:
        return f"shared {self.dtype}{list(self.shape)}" + (f" x {self.slots}" if self.slots else "")

    def _like(self, other: Value) -> bool:
        return isinstance(other, SharedBuffer) and super()._like(other) and self.dtype == other.dtype

    @property
    def nbytes(self) -> int:
        """The bytes of the elements of one buffer."""
        return math.prod(self.shape) * self.dtype.itemsize

    def _one(self, whole: bool = False) -> "SharedBuffer":
        if self.slots:
            raise KernelError(f"this is an array of {self.slots} buffers; pick one, as in buffers[i]")
        if whole and self._whole != self.shape:
            raise KernelError("this works on whole buffers only; take the slice afterwards")
        return self

    def load(self, *, layout: LayoutLike | None = None) -> Tile:
        """Reads the buffer into a tile."""
        tile = make(ods.tile.shared_load, [self._one()], self.dtype, self.shape)
        return tile if layout is None else pin(tile, layout)

    def _as_operand(self) -> Tile:
        """The tile for `tw.dot`, which the scheduler need not read into registers."""
        marks: dict[str, Any] = {"tile.buffer_operand": True}
        return make(ods.tile.shared_load, [self._one()], self.dtype, self.shape, **marks)

    def store(self, value: Operand) -> None:
        """Writes the whole buffer. The value is converted and broadcast to fit."""
        op(ods.tile.shared_store, [conform(value, self.dtype, self.shape), self._one()])

    @property
    def at(self) -> Subscripted[BufferElements]:
        """`buffer.at[i, j]` picks elements by tiles of positions, to `load`, `store` or update atomically."""
        return Subscripted(self._one()._elements)

    def _elements(self, key: Any) -> BufferElements:
        def span(dim: int, part: slice) -> tuple[int, int]:
            return constant_range(part, self.shape[dim])

        positions, shape = positions_of(key, len(self.shape), self, span)
        for dim, position in enumerate(positions):
            if isinstance(position, int):
                positions[dim] = constant_range(position, self.shape[dim])[0]
        return BufferElements(self, self.dtype, self.shape, positions, shape)

    def _picks_elements(self, key: Any) -> bool:
        if self.slots:
            return False
        parts = spell_out(key, len(self.shape), self)
        return has_tiles(key) or not any(part is None or isinstance(part, slice) for part in parts)

    def __getitem__(self, key: Any) -> Any:
        """Of an array, the slot with a constant or run-time index. Of a buffer, a constant slice.

        With a tile of positions, or an index for every dimension, it reads those elements as numpy does.
        """
        return self._elements(key).load() if self._picks_elements(key) else self._part(key)

    def _part(self, key: Any) -> "SharedBuffer":
        if self.slots:
            slot = as_integer(key, "the index of a slot")
            slot = constant_range(slot, self.slots)[0] if isinstance(slot, int) else slot
            index = cast(slot, types.int32)
            if isinstance(slot, Tile):
                expect("slot", index, 1, self.slots - 1)
            return self._slot(index)
        parts = spell_out(key, len(self.shape), self)
        if not all(isinstance(p, slice) and Tile not in (type(p.start), type(p.stop)) for p in parts):
            raise KernelError(
                "a buffer takes constant slices, as in buffer[:64]; use .slice(at, shape) for a run-time "
                "position, .at[i, :].load() to read a row, or slots= for an array of buffers"
            )
        at, shape = zip(*map(constant_range, parts, self.shape), strict=True)
        return self.slice(at, shape)

    def _slot(self, index: Tile) -> "SharedBuffer":
        """For an index that the language has computed itself, which needs no check."""
        return _view(ods.tile.shared_index, [self, index], self.shape, self.dtype, self.layout)

    def __setitem__(self, key: Any, value: Operand) -> None:
        (self._elements(key) if self._picks_elements(key) else self._part(key)).store(value)

    def __iter__(self) -> NoReturn:
        raise KernelError("a buffer is no sequence; index it, or read it with .load()")

    def slice(self, at: Index | tuple[Index, ...], shape: Shape) -> "SharedBuffer":
        """The rectangle of this shape that starts at `at`, which may be known only at run time.

        A position must be a multiple of the largest power of two that divides both extents along it, and
        the rectangle must lie inside the buffer. Only the simulator checks a run-time position.
        """
        starts, extents = at if isinstance(at, tuple | list) else (at,), as_shape(shape)
        if not len(starts) == len(extents) == len(self.shape):
            raise KernelError(f"{self} needs a position and an extent for each of its dimensions")
        offsets = [cast(as_integer(start, "a position"), types.int32) for start in starts]
        try:
            view = self._slice(offsets, extents)
        except KernelError:
            self._ask_for_narrower_swizzle(extents)
            raise
        for dim, start in enumerate(starts):
            if isinstance(start, Tile):
                both = extents[dim] | self._whole[dim]
                expect("slice", offsets[dim], both & -both, max(self.shape[dim] - extents[dim], 0))
        return view

    def _ask_for_narrower_swizzle(self, extents: _Extents) -> None:
        """If the slice cuts through the rows of a default layout, has the kernel traced again."""
        trace, view = current(), self._ir
        while view.owner and view.owner.name in _KEEP_SWIZZLE:
            view = view.owner.operands[0]
        if view in trace.default_layouts and isinstance(self.layout, MmaSharedLayout):
            width = extents[0 if self.layout.transposed else -1] * self.dtype.itemsize
            if _NARROWEST_SWIZZLE <= (fitting := width & -width) < self.layout.swizzle_bytes:
                trace.swizzles[trace.default_layouts[view]] = fitting

    def _slice(self, at: Sequence[Index], shape: _Extents) -> "SharedBuffer":
        """For a position that the language has computed itself, which needs no check."""
        offsets = [cast(start, types.int32) for start in at]
        return _view(
            ods.tile.shared_slice, [self._one(), *offsets], shape, self.dtype, self.layout, whole=self._whole
        )

    @property
    def T(self) -> "SharedBuffer":
        """The buffer with its last two dimensions swapped. No data moves."""
        return self.permute(swap_last(len(self.shape)))

    def permute(self, *order: Any) -> "SharedBuffer":
        """Dimension `i` of the result is dimension `order[i]` of this buffer. No data moves."""
        axes = as_order(order[0] if len(order) == 1 else order, len(self.shape))
        shape, whole = (tuple(extents[axis] for axis in axes) for extents in (self.shape, self._whole))
        layout: LayoutLike = SharedLinearLayout([[b[axis] for axis in axes] for b, _ in self._digits()])
        if isinstance(self.layout, MmaSharedLayout):  # It keeps its name where it can.
            named = MmaSharedLayout(
                self.layout.swizzle_bytes, self.layout.element_bits, not self.layout.transposed
            )
            layout = named if _are_equal(named, layout, whole) else layout
        return _view(
            ods.tile.shared_transpose, [self._one()], shape, self.dtype, layout, whole=whole, order=axes
        )

    def reshape(self, *shape: Any) -> "SharedBuffer":
        """The elements in row-major order under another shape. No data moves."""
        extents = resolve_shape(shape[0] if len(shape) == 1 else shape, math.prod(self.shape))
        layout: LayoutLike = _row_major(len(extents))
        if not _are_equal(self._one(whole=True).layout, _row_major(len(self.shape)), self.shape):
            numbers = [_number(basis, self.shape) for basis, _ in self._digits()]
            layout = SharedLinearLayout([_coordinates(number, extents) for number in numbers])
            if not _are_equal(layout, layout, extents):
                layout = self.layout  # An odd factor moves. The op checks that no element does.
                if isinstance(layout, SwizzledLayout):
                    layout = replace(layout, order=_row_major(len(extents)).order)
            if not _are_equal(layout, layout, extents):
                raise KernelError(
                    f"reshaping {self} to {list(extents)} moves an odd factor, which this layout does not "
                    "allow; give the buffer an unswizzled row-major one, or load it and reshape the tile"
                )
        return _view(ods.tile.shared_reshape, [self], extents, self.dtype, layout)

    def reinterpret(
        self, shape: Shape, dtype: DType, *, layout: LayoutLike | None = None, slots: int = 0
    ) -> "SharedBuffer":
        """The same bytes as any buffer that fits in them; the arguments are those of `tw.shared`."""
        if isinstance(shape, DType):
            raise KernelError(f"the shape comes first, as in buffer.reinterpret({self.shape}, tw.{shape})")
        if self._whole != self.shape:
            raise KernelError(
                f"{self} is a slice, whose bytes need not be consecutive; reinterpret the whole buffer or a "
                "slot, and slice the result"
            )
        view = _whole_buffer(ods.tile.shared_reinterpret, [self], shape, dtype, layout, slots)
        if not self.slots and (needed := view.nbytes * (view.slots or 1)) > self.nbytes:
            raise KernelError(
                f"{view} needs {needed} bytes, but {self} has {self.nbytes}; give a smaller shape, or "
                "allocate a larger buffer"
            )
        return view

    def _digits(self) -> list[tuple[list[int], int]]:
        """The coordinates and the radix of each digit of the offset, fastest first."""
        bases = resolve(self.layout, self._whole, shared=True).bases
        digits = [(basis, 2) for basis in bases["offset"]]
        for odd in sorted(bases.get("repeat", ()), key=lambda entry: entry["stride"]):
            strides = [math.prod(radix for _, radix in digits[:i]) for i in range(len(digits) + 1)]
            digits.insert(strides.index(odd["stride"]), (odd["basis"], odd["count"]))
        return digits


def _row_major(rank: int) -> SwizzledLayout:
    return SwizzledLayout(1, 1, 1, tuple(reversed(range(rank))))


def _are_equal(a: LayoutLike, b: LayoutLike, shape: _Extents) -> bool:
    """Whether both layouts fit the shape, and place its elements alike."""
    try:
        return resolve(a, shape, shared=True) == resolve(b, shape, shared=True)
    except KernelError:
        return False


def _number(coordinates: list[int], shape: _Extents) -> int:
    return sum(c * math.prod(shape[axis + 1 :]) for axis, c in enumerate(coordinates))


def _coordinates(number: int, shape: _Extents) -> list[int]:
    return [number // math.prod(shape[axis + 1 :]) % extent for axis, extent in enumerate(shape)]


def shared_type(
    shape: _Extents, dtype: DType, layout: LayoutLike, slots: int = 0, whole: _Extents | None = None
) -> ir.Type:
    whole = whole or shape
    text = f"{'x'.join(map(str, shape))}x{dtype._ir()}, {resolve(layout, whole, shared=True).attribute}"
    text += f", slots = {slots}" if slots else ""
    text += f", within = {'x'.join(map(str, whole))}" if whole != shape else ""
    return answers.checked_type(f"!tile.shared<{text}>")


def _view(
    name: ir.Name,
    operands: list[Any],
    shape: _Extents,
    dtype: DType,
    layout: LayoutLike,
    slots: int = 0,
    whole: _Extents | None = None,
    **fields: Any,
) -> SharedBuffer:
    handle = op(name, operands, [shared_type(shape, dtype, layout, slots, whole)], **fields).result
    return SharedBuffer(handle, shape, dtype, layout, slots, whole)


def _whole_buffer(
    name: ir.Name, operands: list[Any], shape: Shape, dtype: DType, layout: LayoutLike | None, slots: int
) -> SharedBuffer:
    extents, dtype = as_shape(shape), types.as_dtype(dtype)
    if not extents:
        raise KernelError("a buffer has at least one dimension; give it the shape (1,)")
    slots = as_constant(slots, "the number of slots")
    if layout is not None:
        return _view(name, operands, extents, dtype, layout, slots)
    trace, widest = current(), MmaSharedLayout.widest(extents, dtype)
    key = tuple(trace.places()), extents, dtype
    layout = replace(widest, swizzle_bytes=trace.swizzles.get(key, widest.swizzle_bytes))
    buffer = _view(name, operands, extents, dtype, layout, slots)
    trace.default_layouts[buffer._ir] = key
    return buffer


def shared(shape: Shape, dtype: DType, *, layout: LayoutLike | None = None, slots: int = 0) -> SharedBuffer:
    """A new buffer in shared memory, whose contents are undefined. It lives until its last use.

    Args:
        shape: The extents of one buffer.
        dtype: The type of each element.
        layout: By default `tw.MmaSharedLayout.widest(shape, dtype)`, or a narrower one if a slice needs it.
        slots: Makes an array of this many buffers.
    """
    return _whole_buffer(ods.tile.shared_alloc, [], shape, dtype, layout, slots)
