"""From Python numbers to tiles, and between types and shapes."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.language._core import dtypes as types
from tilewright.language._core import ir, ods
from tilewright.language._core.dtypes import DType
from tilewright.language._core.trace import KernelError, Value, choice, op
from tilewright.language._tiles.tile import Operand, Shape, Tile
from tilewright.runtime._arrays import numpy_dtype

_TO_WHOLE = {"nearest_even": ods.math.roundeven, "down": ods.math.floor, "up": ods.math.ceil}


def make(name: ir.Name, operands: Sequence[Any], dtype: DType, shape: tuple[int, ...], **fields: Any) -> Tile:
    """Adds an op whose result is one tile; see `op`."""
    return Tile(op(name, operands, [dtype._ir(shape)], **fields).result, dtype, shape)


def describe(value: Any) -> str:
    """Names a value in a message."""
    if isinstance(value, Value) or hasattr(value, "_remedy"):
        return repr(value)
    if value is None or isinstance(value, int | float | str | DType):
        return f"{value!r:.60}"
    count = f" of {len(value)}" if isinstance(value, tuple | list) else ""
    name = "numpy array" if isinstance(value, np.ndarray) else type(value).__name__
    return f"{'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}{count}"


def operand(value: Any) -> Operand:
    """Checks that a value is a tile or a number. A numpy scalar keeps its type, unless that is float64."""
    if isinstance(value, Tile | bool):
        return value
    if isinstance(value, int | float):
        return float(value) if isinstance(value, float) else int(value)
    if isinstance(value, np.generic):
        return constant(value.item(), types.as_dtype(value.dtype))
    remedy = getattr(value, "_remedy", "pass a tile or a number")
    if isinstance(value, np.ndarray) or hasattr(value, "data_ptr"):
        remedy = "pass the array to the kernel as an argument, and read it with .load(at, shape)"
    raise KernelError(f"{describe(value)} is no tile or number; {remedy}")


def as_tile(value: Any) -> Tile:
    """A Python number becomes a bool, an int32 (wider if need be) or a float32."""
    value = operand(value)
    return value if isinstance(value, Tile) else constant(value, types.of_number(value))


def as_integer(value: Any, what: str) -> Tile | int:
    """Checks that a value is one integer."""
    if isinstance(value, int | np.integer):
        return int(value)
    if not isinstance(value, Tile) or value.shape or not value.dtype._is_integer:
        raise KernelError(f"{what} must be one integer, but is {describe(value)}")
    return value


def as_constant(value: Any, what: str) -> int:
    """Checks that a value is an integer that is known at compile time."""
    if isinstance(value, Tile):
        raise KernelError(
            f"{what} must be known at compile time, but is a run-time {value}; annotate the parameter with "
            "tw.constexpr, pass a tensor's extent as such a parameter, or loop with tw.static_range"
        )
    if not isinstance(value, int | np.integer):
        raise KernelError(f"{what} must be an integer, but is {describe(value)}")
    if not -(2**63) <= value < 2**63:
        raise KernelError(f"{what} is {value}, which does not fit in int64; choose a smaller number")
    return operator.index(value)


def as_shape(shape: Shape) -> tuple[int, ...]:
    extents = tuple(
        as_constant(extent, "a tile's extent")
        for extent in (shape if isinstance(shape, tuple | list) else (shape,))
    )
    if not all(0 < extent < 2**31 for extent in extents):
        raise KernelError(f"{list(extents)} is no shape of a tile; give positive extents below 2**31")
    return extents


def as_axis(axis: Any, rank: int) -> int:
    axis = as_constant(axis, "an axis")
    if not -rank <= axis < rank:
        remedy = f"choose 0 to {rank - 1}" if rank else "pass a tile, not a scalar"
        raise KernelError(f"there is no axis {axis} in {rank} dimensions; {remedy}")
    return axis % rank


def _float_attribute(number: float, dtype: DType) -> ir.Attribute:
    """The parser rounds a decimal to the type, but takes infinities and NaNs only as bits."""
    if math.isfinite(number):
        return ir.Attribute(f"{number:.17e} : {dtype._ir()}")
    bits = np.array(number).astype(numpy_dtype(dtype.name)).view(f"uint{dtype.bits}")
    return ir.Attribute(f"0x{int(bits):X} : {dtype._ir()}")


def constant(number: int | float, dtype: DType) -> Tile:
    if dtype.element:
        return make(ods.tile.int_to_ptr, [constant(number, types.uint64)], dtype, ())
    if dtype.kind == "float":
        if isinstance(number, int) and abs(number) > types.float64.max:
            raise KernelError("this integer is too large for any float; use math.inf")
        if dtype.bits == 8 and not math.isnan(number):
            number = min(max(number, dtype.min), dtype.max)
        return make(ods.arith.constant, [], dtype, (), value=_float_attribute(float(number), dtype))
    if dtype.kind == "bool":
        return make(ods.arith.constant, [], dtype, (), value=ir.Attribute("true" if number else "false"))
    if not dtype.min <= number <= dtype.max:
        raise KernelError(f"{number} does not fit in {dtype}, which holds {dtype.min} to {dtype.max}")
    half = 1 << dtype.bits - 1
    signed = (int(number) + half) % (2 * half) - half
    return make(ods.arith.constant, [], dtype, (), value=ir.Attribute(f"{signed} : {dtype._ir()}"))


def cast(x: Operand, dtype: DType | str, *, rounding: str | None = None) -> Tile:
    """Converts a tile or a number to another type, as `x.to(dtype)` does.

    Integers wrap. Floats become integers by truncation, and saturate; NaN becomes 0. Conversions to fp8
    saturate too.

    Args:
        x: What to convert.
        dtype: The new type, or its name.
        rounding: For a float `x`: "nearest_even" (the default between floats), "toward_zero", "down" or "up".
    """
    dtype, x = types.as_dtype(dtype), operand(x)
    mode = choice("rounding", rounding, ods.Rounding)
    if not isinstance(x, Tile):
        if rounding is None and isinstance(x, float) and dtype._is_integer:
            return constant(0 if math.isnan(x) else min(max(x, dtype.min), dtype.max), dtype)
        if rounding is None:
            return constant(x, dtype)
        x = constant(x, types.float64)
    source = x.dtype
    if rounding and source.kind != "float":
        raise KernelError(f"rounding applies to conversions from floats, but this is {x}; leave it out")
    if source == dtype:
        return x
    if source.element or dtype.element:
        return _cast_pointer(x, dtype)
    if source.kind == dtype.kind == "float":
        return make(ods.tile.cast, [x], dtype, x.shape, rounding=mode)
    if dtype.kind == "bool":
        return x != 0
    if source.kind == "float":
        return _float_to_integer(x, dtype, rounding)
    signed = source.kind == "int"
    if dtype.kind == "float":
        wide = dtype if dtype.bits >= 32 else types.float32
        return cast(make(ods.arith.sitofp if signed else ods.arith.uitofp, [x], wide, x.shape), dtype)
    if source.bits == dtype.bits:
        return Tile(x._ir, dtype, x.shape)
    widen = ods.arith.extsi if signed else ods.arith.extui
    return make(widen if source.bits < dtype.bits else ods.arith.trunci, [x], dtype, x.shape)


def _float_to_integer(x: Tile, dtype: DType, rounding: str | None) -> Tile:
    x = cast(x, types.promote(x.dtype, types.float32))
    if rounding in _TO_WHOLE:
        x = make(_TO_WHOLE[rounding], [x], x.dtype, x.shape)
    wide = dtype if dtype.bits >= 32 else types.int32
    whole = make(ods.arith.fptosi if wide.kind == "int" else ods.arith.fptoui, [x], wide, x.shape)
    if 64 in (x.dtype.bits, wide.bits):  # These instructions give NaN a value with only the top bit set.
        whole = make(ods.arith.select, [x == x, whole, conform(0, wide, x.shape)], wide, x.shape)
    if wide != dtype:
        for name, limit in ((ods.arith.maxsi, dtype.min), (ods.arith.minsi, dtype.max)):
            whole = make(name, [whole, conform(limit, wide, x.shape)], wide, x.shape)
    return cast(whole, dtype)


def _cast_pointer(x: Tile, dtype: DType) -> Tile:
    if x.dtype.element and dtype.element:
        return Tile(x._ir, dtype, x.shape)
    if dtype.kind == "bool":
        return cast(x, types.uint64) != 0
    if (dtype if x.dtype.element else x.dtype) not in (types.int64, types.uint64):
        raise KernelError(
            f"cannot convert {x.dtype} to {dtype}: an address is an int64 or uint64; to read what a pointer "
            "points to, use tw.load"
        )
    return make(ods.tile.int_to_ptr if dtype.element else ods.tile.ptr_to_int, [x], dtype, x.shape)


def bitcast(x: Tile, dtype: DType) -> Tile:
    dtype = types.as_dtype(dtype)
    if dtype.bits != x.dtype.bits:
        return _change_width(x, dtype)
    if x.dtype == dtype or "float" not in (x.dtype.kind, dtype.kind) or x.dtype.element or dtype.element:
        return cast(x, dtype)
    return make(ods.arith.bitcast, [x], dtype, x.shape)


def _change_width(x: Tile, dtype: DType) -> Tile:
    for side in (x.dtype, dtype):
        if side.kind in ("bool", "pointer"):
            raise KernelError(
                f"cannot bitcast {x.dtype} to {dtype}, as {side} has no parts of another width; go through "
                f"{'uint64' if side.element else 'uint8'} with .to(...)"
            )
    if not x.shape:
        raise KernelError(
            f"{x.dtype} has {x.dtype.bits} bits and {dtype} has {dtype.bits}, but a scalar has no last "
            "extent to change; make it a tile with x[None], or convert the value with .to(...)"
        )
    extent, rest = divmod(x.shape[-1] * x.dtype.bits, dtype.bits)
    if rest:
        raise KernelError(
            f"a row of {x} makes no whole number of {dtype}; make the last extent a multiple of "
            f"{dtype.bits // x.dtype.bits}, or convert the values with .to(...)"
        )
    return make(ods.tile.bitcast, [x], dtype, (*x.shape[:-1], extent))


def broadcast_to(x: Operand, shape: Shape) -> Tile:
    """Repeats a number or a tile to fill `shape`, by numpy's rules."""
    x, shape = as_tile(x), as_shape(shape)
    if x.shape == shape:
        return x
    if x.ndim > len(shape) or any(a not in (1, b) for a, b in zip(x.shape[::-1], shape[::-1], strict=False)):
        raise KernelError(
            f"{x} does not broadcast to the shape {list(shape)}; make the shapes agree, or add a dimension "
            "as in x[:, None]"
        )
    if not x.shape:
        return make(ods.tile.splat, [x], x.dtype, shape)
    while x.ndim < len(shape):
        x = make(ods.tile.expand_dims, [x], x.dtype, (1, *x.shape), axis=0)
    return x if x.shape == shape else make(ods.tile.broadcast, [x], x.dtype, shape)


def conform(x: Operand, dtype: DType, shape: tuple[int, ...]) -> Tile:
    return broadcast_to(cast(x, dtype), shape)


def common_shape(*values: Any) -> tuple[int, ...]:
    tiles = [value for value in values if isinstance(value, Tile)]
    try:
        return np.broadcast_shapes(*(tile.shape for tile in tiles))
    except ValueError:
        raise KernelError(
            f"the shapes of {' and '.join(repr(tile) for tile in tiles if tile.shape)} do not broadcast; "
            "make them agree, or add a dimension as in x[:, None]"
        ) from None


def _has_type(value: Any) -> bool:
    return isinstance(value, Tile | np.generic) and not isinstance(value, float)


def common_type(*values: Any) -> DType:
    dtype = None
    for value in sorted(values, key=lambda value: not _has_type(value)):
        if dtype is not None and dtype.element and type(value) is int and value == 0:
            continue  # The null pointer.
        own = types.as_dtype(value.dtype) if _has_type(value) else types.of_number(value, dtype)
        dtype = own if dtype is None else types.promote(dtype, own)
    assert dtype is not None
    return dtype


def as_mask(value: Any, shape: tuple[int, ...], what: str = "a mask") -> Tile:
    mask = as_tile(value)
    if mask.dtype != types.bool_:
        raise KernelError(f"{what} must be bool, but is {mask}; compare it, as in x != 0")
    return broadcast_to(mask, shape)
