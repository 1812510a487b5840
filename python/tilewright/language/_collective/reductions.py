"""Reductions, scans and matrix products."""

import math
from collections.abc import Callable, Sequence
from typing import Any, overload

from tilewright.language._control.calls import callee
from tilewright.language._core import dtypes as types
from tilewright.language._core import ir, ods
from tilewright.language._core.dtypes import DType
from tilewright.language._core.state import Snapshot
from tilewright.language._core.trace import KernelError, inside, new_scope, op
from tilewright.language._tiles.arithmetic import maximum, minimum, where
from tilewright.language._tiles.convert import (
    as_axis,
    as_tile,
    broadcast_to,
    cast,
    common_shape,
    common_type,
    describe,
    make,
    operand,
)
from tilewright.language._tiles.shapes import along, arange, expand_dims, zeros
from tilewright.language._tiles.shared import SharedBuffer
from tilewright.language._tiles.tile import Tile

Axes = int | Sequence[int] | None
_Combiner = Callable[[Any, Any], Any]


def _sources(x: Any) -> list[Tile]:
    tiles = [as_tile(tile) for tile in (x if isinstance(x, tuple | list) else [x])]
    if not tiles:
        raise KernelError("there is nothing to combine; pass a tile, or a tuple of tiles")
    return [broadcast_to(tile, common_shape(*tiles)) for tile in tiles]


def _combined(
    name: ir.Name,
    tiles: list[Tile],
    shape: tuple[int, ...],
    combine: _Combiner,
    is_tuple: bool,
    **fields: Any,
) -> list[Tile]:
    if not callable(combine):
        raise KernelError(f"the combiner is {describe(combine)}; give a function, such as lambda a, b: a + b")
    dtypes = [tile.dtype for tile in tiles]
    owner = op(name, tiles, [dtype._ir(shape) for dtype in dtypes], **fields)
    before = None if getattr(combine, "__module__", "").startswith("tilewright.language") else Snapshot()
    with inside(new_scope(owner, 0, [dtype._ir() for dtype in dtypes] * 2, "the combiner")) as arguments:
        values = tuple(map(Tile, arguments, dtypes * 2))
        a, b = values[: len(tiles)], values[len(tiles) :]
        result = callee(combine)(a, b) if is_tuple else [callee(combine)(*a, *b)]
        if not isinstance(result, tuple | list) or len(result) != len(tiles):
            raise KernelError(f"the combiner returns {describe(result)}; return a tuple of {len(tiles)}")
        for value, dtype in zip(result, dtypes, strict=True):
            if (
                getattr(operand(value), "shape", ())
                or common_type(Tile(arguments[0], dtype), operand(value)) != dtype
            ):
                raise KernelError(
                    f"the combiner takes {dtype} but returns {describe(value)}; convert it back"
                )
        op(ods.tile.yield_, list(map(cast, result, dtypes)))
    for slot in before.changes() if before else ():
        raise KernelError(
            f"the combiner changes '{before and before.name(slot)}'; it may only return a value"
        )
    return [Tile(handle, dtype, shape) for handle, dtype in zip(owner.results, dtypes, strict=True)]


@overload
def reduce(x: Tile, axis: Axes, combine: _Combiner, *, keepdims: bool = False) -> Tile: ...
@overload
def reduce(
    x: Sequence[Tile], axis: Axes, combine: _Combiner, *, keepdims: bool = False
) -> tuple[Tile, ...]: ...
def reduce(x: Any, axis: Axes, combine: _Combiner, *, keepdims: bool = False) -> Any:
    """Combines the elements along an axis, several axes, or with None all of them.

    Args:
        x: A tile, or a tuple of tiles that are reduced together.
        axis: What to reduce.
        combine: Takes two scalars, or two tuples of them, and returns one. It must be associative and
            commutative.
        keepdims: Leaves an extent of 1 in place of each axis, so that the result broadcasts against `x`.
    """
    tiles, is_tuple = _sources(x), isinstance(x, tuple | list)
    rank = tiles[0].ndim
    if isinstance(axis, float) or (isinstance(axis, Tile) and (axis.shape or not axis.dtype._is_integer)):
        raise KernelError(
            f"a reduction takes an axis second, but got {describe(axis)}; to compare two values, use "
            "tw.maximum or tw.minimum"
        )
    given = range(rank) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    axes = sorted({as_axis(one, rank) for one in given})
    for one in reversed(axes):
        shape = tiles[0].shape[:one] + tiles[0].shape[one + 1 :]
        tiles = _combined(ods.tile.reduce, tiles, shape, combine, is_tuple, axis=one)
    for one in axes if keepdims else ():
        tiles = [expand_dims(tile, one) for tile in tiles]
    return tuple(tiles) if is_tuple else tiles[0]


@overload
def scan(x: Tile, axis: int, combine: _Combiner, *, reverse: bool = False) -> Tile: ...
@overload
def scan(x: Sequence[Tile], axis: int, combine: _Combiner, *, reverse: bool = False) -> tuple[Tile, ...]: ...
def scan(x: Any, axis: int, combine: _Combiner, *, reverse: bool = False) -> Any:
    """Combines each element with all before it along an axis, or with `reverse` all after it.

    `combine(earlier, later)` is as in `tw.reduce`, but need not be commutative.
    """
    tiles, is_tuple = _sources(x), isinstance(x, tuple | list)
    fields = {"axis": as_axis(axis, tiles[0].ndim), "reverse": bool(reverse)}
    tiles = _combined(ods.tile.scan, tiles, tiles[0].shape, combine, is_tuple, **fields)
    return tuple(tiles) if is_tuple else tiles[0]


def _summed(x: Tile, dtype: DType | None) -> Tile:
    x = as_tile(x)
    wide = {"float": types.float32, "uint": types.uint32}.get(x.dtype.kind, types.int32)
    return cast(x, dtype or (wide if x.dtype.bits < 32 else x.dtype))


def _add(a: Tile, b: Tile) -> Tile:
    return cast(a + b, a.dtype)


def _ordered(x: Tile) -> Tile:
    x = as_tile(x)
    return cast(x, types.float32) if x.dtype.kind == "float" and x.dtype.bits == 8 else x


def sum(x: Tile, axis: Axes = None, *, keepdims: bool = False, dtype: DType | None = None) -> Tile:
    """Adds up elements. Narrow types are widened to 32 bits, unless `dtype` says otherwise."""
    return reduce(_summed(x, dtype), axis, _add, keepdims=keepdims)


def cumsum(x: Tile, axis: int = -1, *, reverse: bool = False, dtype: DType | None = None) -> Tile:
    """The running sums along an axis, in the type that `tw.sum` gives."""
    return scan(_summed(x, dtype), axis, _add, reverse=reverse)


def max(x: Tile, axis: Axes = None, *, keepdims: bool = False) -> Tile:
    """The largest element; NaN if any is. For bools, whether any is true."""
    return reduce(_ordered(x), axis, maximum, keepdims=keepdims)


def min(x: Tile, axis: Axes = None, *, keepdims: bool = False) -> Tile:
    """The smallest element; NaN if any is. For bools, whether all are true."""
    return reduce(_ordered(x), axis, minimum, keepdims=keepdims)


def _position_of(x: Tile, axis: int | None, keepdims: bool, beats: Callable[[Tile, Tile], Tile]) -> Tile:
    def combine(a: tuple[Tile, Tile], b: tuple[Tile, Tile]) -> tuple[Tile, Tile]:
        wins, ties = beats(a[0], b[0]), a[0] == b[0]
        if x.dtype.kind == "float":
            a_nan, b_nan = a[0] != a[0], b[0] != b[0]
            wins, ties = wins | (a_nan & ~b_nan), ties | (a_nan & b_nan)
        first = wins | (ties & (a[1] < b[1]))
        return where(first, a[0], b[0]), where(first, a[1], b[1])

    x = _ordered(x)
    if axis is None:
        positions = arange(math.prod(x.shape)).reshape(x.shape) if x.ndim else zeros((), types.int32)
        return reduce((x, positions), None, combine, keepdims=keepdims)[1]
    axis = as_axis(axis, x.ndim)
    return reduce((x, along(arange(x.shape[axis]), axis, x.ndim)), axis, combine, keepdims=keepdims)[1]


def argmax(x: Tile, axis: int | None = None, *, keepdims: bool = False) -> Tile:
    """The int32 position of the first largest element along an axis, or of the first NaN.

    With no axis, positions count through the whole tile in row-major order, as in numpy.
    """
    return _position_of(x, axis, keepdims, lambda a, b: a > b)


def argmin(x: Tile, axis: int | None = None, *, keepdims: bool = False) -> Tile:
    """The int32 position of the first smallest element along an axis, or of the first NaN.

    With no axis, positions count through the whole tile in row-major order, as in numpy.
    """
    return _position_of(x, axis, keepdims, lambda a, b: a < b)


def dot(
    a: Tile | SharedBuffer, b: Tile | SharedBuffer, acc: Tile | None = None, *, tf32: bool = False
) -> Tile:
    """The matrix product of MxK and KxN tiles or buffers, plus `acc`. A batch dimension may come first.

    float16, bfloat16, fp8 and 8-bit integers run on tensor cores, and give float32 or int32. float32 and
    float64 use exact multiply-adds, unless `tf32` lets tensor cores drop 13 bits of each float32 operand.
    """
    a, b = (x._as_operand() if isinstance(x, SharedBuffer) else as_tile(x) for x in (a, b))
    if a.ndim not in (2, 3) or (a.ndim, a.shape[:-2], a.shape[-1]) != (b.ndim, b.shape[:-2], *b.shape[-2:-1]):
        raise KernelError(f"cannot multiply {a} by {b}; the shapes must be [M, K] and [K, N]")
    both_bytes = a.dtype.bits == b.dtype.bits == 8 and a.dtype._is_integer == b.dtype._is_integer
    if not both_bytes and (a.dtype != b.dtype or a.dtype.kind != "float"):
        raise KernelError(
            f"cannot multiply {a.dtype} by {b.dtype}; convert both to one float type, or to 8-bit integers"
        )
    dtype = types.int32 if a.dtype._is_integer else types.promote(a.dtype, types.float32)
    shape = (*a.shape[:-1], b.shape[-1])
    acc = zeros(shape, dtype) if acc is None else acc
    acc = broadcast_to(acc if isinstance(acc, Tile) else cast(acc, dtype), shape)
    if acc.dtype != dtype and not acc.dtype == a.dtype == types.float16:
        raise KernelError(f"a product of {a.dtype} accumulates in {dtype}, but acc is {acc}; convert it")
    flags = {"a_unsigned": a.dtype.kind == "uint", "b_unsigned": b.dtype.kind == "uint"}
    return make(ods.tile.dot, [a, b, acc], acc.dtype, shape, tf32=tf32 and a.dtype == types.float32, **flags)
