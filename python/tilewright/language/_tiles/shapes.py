"""Making tiles, and rearranging their elements."""

import math
from collections.abc import Sequence
from typing import Any

from tilewright.language._core import dtypes as types
from tilewright.language._core import ods
from tilewright.language._core.dtypes import DType
from tilewright.language._core.trace import KernelError, inside, new_scope, op
from tilewright.language._tiles.convert import (
    as_axis,
    as_constant,
    as_shape,
    as_tile,
    broadcast_to,
    cast,
    common_type,
    describe,
    make,
    operand,
)
from tilewright.language._tiles.layouts import LayoutLike, pin
from tilewright.language._tiles.tile import Operand, Shape, Tile


def arange(start: int, stop: int | None = None, *, layout: LayoutLike | None = None) -> Tile:
    """The int32 values from `start` up to `stop`, or from 0 up to `start`. Any count from 1 will do."""
    first, end = (
        as_constant(x, "a bound of arange") for x in ((0, start) if stop is None else (start, stop))
    )
    if not -(2**31) <= first < end <= 2**31:
        raise KernelError(
            f"arange({first}, {end}) is empty or exceeds int32; a tile has at least one element"
        )
    tile = make(ods.tile.range, [], types.int32, as_shape(end - first), start=first)
    return tile if layout is None else pin(tile, layout)


def full(
    shape: Shape, value: Operand, dtype: DType | None = None, *, layout: LayoutLike | None = None
) -> Tile:
    """A tile whose elements all equal `value`, which may be a run-time scalar."""
    tile = broadcast_to(value if dtype is None else cast(value, dtype), shape)
    return tile if layout is None else pin(tile, layout)


def zeros(shape: Shape, dtype: DType = types.float32, *, layout: LayoutLike | None = None) -> Tile:
    """A tile of zeros."""
    return full(shape, 0, dtype, layout=layout)


def expand_dims(x: Tile, axis: int) -> Tile:
    if not x.shape:
        return broadcast_to(x, 1)
    return make(ods.tile.expand_dims, [x], x.dtype, (*x.shape[:axis], 1, *x.shape[axis:]), axis=axis)


def along(x: Tile, axis: int, rank: int) -> Tile:
    """Gives a tile of one dimension the rank `rank`, with its elements along `axis`."""
    for dim in range(rank):
        x = x if dim == axis else expand_dims(x, dim)
    return x


def as_order(order: Any, rank: int) -> tuple[int, ...]:
    axes = tuple(as_axis(axis, rank) for axis in (order if isinstance(order, tuple | list) else (order,)))
    if sorted(axes) != list(range(rank)):
        raise KernelError(f"{list(axes)} is no order of {rank} dimensions; name each of them once")
    return axes


def transpose(x: Tile, order: Any) -> Tile:
    axes = as_order(order, x.ndim)
    if axes == tuple(range(x.ndim)):
        return x
    return make(ods.tile.transpose, [x], x.dtype, tuple(x.shape[axis] for axis in axes), order=axes)


def resolve_shape(shape: Any, count: int) -> tuple[int, ...]:
    """Fills in an extent of -1 so that the shape has `count` elements."""
    given = [as_constant(n, "an extent") for n in (shape if isinstance(shape, tuple | list) else (shape,))]
    known = math.prod(as_shape([n for n in given if n != -1]))
    extents = tuple(count // known if n == -1 else n for n in given)
    if math.prod(extents) != count or given.count(-1) > 1:
        raise KernelError(f"cannot reshape {count} elements to {given}; keep their number")
    return extents


def reshape(x: Tile, shape: Any) -> Tile:
    extents = resolve_shape(shape, x.size)
    if extents == x.shape or not x.shape:
        return broadcast_to(x, extents)
    return make(ods.tile.reshape, [x], x.dtype, extents) if extents else _only_element(x)


def _only_element(x: Tile) -> Tile:
    """A tile of one element as a scalar. Only a reduction gives every thread that element."""
    while x.shape:
        reduction = op(ods.tile.reduce, [x], [x.dtype._ir(x.shape[:-1])], axis=x.ndim - 1)
        with inside(new_scope(reduction, 0, [x.dtype._ir()] * 2, "the combiner")) as arguments:
            op(ods.tile.yield_, arguments[:1])
        x = Tile(reduction.result, x.dtype, x.shape[:-1])
    return x


def spell_out(key: Any, rank: int, what: Any) -> list[Any]:
    """The parts of a subscript, with a slice for each dimension that it leaves out."""
    parts = list(key) if isinstance(key, tuple) else [key]
    dots = [i for i, part in enumerate(parts) if part is Ellipsis]
    used = sum(part is not None and part is not Ellipsis for part in parts)
    if used > rank or len(dots) > 1:
        raise KernelError(f"{what} has {rank} dimensions, but the subscript has {used + len(dots)} indices")
    at = dots[0] if dots else len(parts)
    parts[at : at + 1] = [slice(None)] * (rank - used)
    return parts


def constant_range(part: Any, extent: int) -> tuple[int, int]:
    """The start and the length that a constant index or slice picks. Negative ones count from the end."""
    if not isinstance(part, slice):
        if not -extent <= as_constant(part, "an index") < extent:
            raise KernelError(f"index {part} is outside an extent of {extent}")
        return part % extent, 1
    bounds = [
        n if n is None else as_constant(n, "a slice's bound") for n in (part.start, part.stop, part.step)
    ]
    start, stop, step = slice(*bounds).indices(extent)
    if step != 1:
        raise KernelError("a slice cannot have a step; reshape first, as in x.reshape(-1, 2)[:, 0]")
    if stop <= start or any(abs(bound or 0) > extent for bound in bounds[:2]):
        raise KernelError(f"the slice {part.start}:{part.stop} is empty or outside an extent of {extent}")
    return start, stop - start


def index(x: Tile, key: Any) -> Tile:
    if x.dtype.element and not x.shape and isinstance(key, Tile | int):
        raise KernelError("a pointer takes no subscript; write tw.load(pointer + offset)")
    parts = spell_out(key, x.ndim, x)
    picks = [part for part in parts if part is not None]
    if any(isinstance(part, Tile) for part in picks):
        raise KernelError("a tile takes only constant indices; use tw.gather, or loop with tw.static_range")
    ranges = [constant_range(part, extent) for part, extent in zip(picks, x.shape, strict=True)]
    if (shape := tuple(length for _, length in ranges)) != x.shape:
        x = make(ods.tile.extract, [x], x.dtype, shape, offsets=[start for start, _ in ranges])
    x = reshape(x, [n for n, part in zip(shape, picks, strict=True) if isinstance(part, slice)])
    for axis, part in enumerate(part for part in parts if part is None or isinstance(part, slice)):
        x = expand_dims(x, axis) if part is None else x
    return x


def concatenate(tiles: Sequence[Tile], axis: int = 0) -> Tile:
    """Joins tiles along an axis. Their other extents must agree."""
    if not isinstance(tiles, tuple | list) or not tiles:
        raise KernelError(f"concatenate takes a list of tiles, but got {describe(tiles)}")
    parts = [as_tile(tile) for tile in tiles]
    axis, dtype = as_axis(axis, parts[0].ndim), common_type(*parts)
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise KernelError(f"cannot join {parts} along axis {axis}; make their other extents agree")
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return make(ods.tile.concat, [cast(part, dtype) for part in parts], dtype, tuple(shape), axis=axis)


def stack(tiles: Sequence[Operand], axis: int = 0) -> Tile:
    """Joins tiles of one shape, or scalars, along a new axis. No data moves if that lies within threads."""
    if not isinstance(tiles, tuple | list) or not tiles:
        raise KernelError(f"stack takes a list of tiles, but got {describe(tiles)}")
    dtype = common_type(*map(operand, tiles))
    parts = [cast(tile, dtype) for tile in tiles]
    shape = parts[0].shape
    for part in parts:
        if part.shape != shape:
            raise KernelError(f"cannot stack {parts[0]} and {part}; give them one shape with tw.broadcast_to")
    axis = as_axis(axis, len(shape) + 1)
    # Unlike expand_dims, a reshape passes any layout on in both directions.
    return concatenate([reshape(part, (*shape[:axis], 1, *shape[axis:])) for part in parts], axis)


def unstack(x: Tile, axis: int = 0) -> tuple[Tile, ...]:
    """The tiles at each position along an axis, without that axis: the inverse of `stack`."""
    x = as_tile(x)
    axis = as_axis(axis, x.ndim)
    return tuple(index(x, (*[slice(None)] * axis, i)) for i in range(x.shape[axis]))
