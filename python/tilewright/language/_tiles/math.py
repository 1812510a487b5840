"""Elementwise mathematics. Integers become float32, and narrow floats are computed in float32."""

import re
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from tilewright.language._core import dtypes as types
from tilewright.language._core import ods
from tilewright.language._core.dtypes import DType
from tilewright.language._core.trace import KernelError
from tilewright.language._tiles.arithmetic import divide_up
from tilewright.language._tiles.convert import (
    as_integer,
    as_tile,
    broadcast_to,
    cast,
    common_shape,
    common_type,
    conform,
    make,
    operand,
)
from tilewright.language._tiles.tile import Index, Operand, Tile

_LOG2_E = 1.4426950408889634


def _widened(*values: Operand) -> tuple[list[Tile], DType]:
    """The operands as they are computed, and the type of the result."""
    operands = [operand(value) for value in values]
    dtype = common_type(*operands)
    if dtype.kind != "float" or dtype.bits == 8:
        dtype = types.promote(dtype, types.float32)
    wide = types.promote(dtype, types.float32)
    return [conform(value, wide, common_shape(*operands)) for value in operands], dtype


def _apply(name: str, *values: Operand, approx: bool = False) -> Tile:
    tiles, dtype = _widened(*values)
    wide, shape = tiles[0].dtype, tiles[0].shape
    if not approx:
        return cast(make(getattr(ods.math, name), tiles, wide, shape), dtype)
    if wide != types.float32:
        raise KernelError(f"the hardware approximates float32 only, not {wide}; leave approx=True out")
    return cast(make(ods.tile.approx, tiles, wide, shape, function=ods.ApproxFunction[name]), dtype)


def exp(x: Operand, *, approx: bool = False) -> Tile:
    """e to the power `x`. With `approx`, a multiplication and the approximate `exp2`."""
    if not approx:
        return _apply("exp", x)
    (wide,), dtype = _widened(x)
    return cast(exp2(wide * _LOG2_E, approx=True), dtype)


def exp2(x: Operand, *, approx: bool = False) -> Tile:
    """2 to the power `x`. With `approx`, one instruction that is good to 22 bits and flushes subnormals."""
    return _apply("exp2", x, approx=approx)


def log(x: Operand) -> Tile:
    """The natural logarithm."""
    return _apply("log", x)


def log2(x: Operand, *, approx: bool = False) -> Tile:
    """The logarithm to base 2. For `approx`, see `exp2`."""
    return _apply("log2", x, approx=approx)


def sqrt(x: Operand, *, approx: bool = False) -> Tile:
    """The square root. For `approx`, see `exp2`."""
    return _apply("sqrt", x, approx=approx)


def rsqrt(x: Operand, *, approx: bool = False) -> Tile:
    """1 over the square root. For `approx`, see `exp2`."""
    return _apply("rsqrt", x, approx=approx)


def reciprocal(x: Operand, *, approx: bool = False) -> Tile:
    """1 over `x`. For `approx`, see `exp2`."""
    return _apply("reciprocal", x, approx=True) if approx else 1 / as_tile(x)


def tanh(x: Operand, *, approx: bool = False) -> Tile:
    """The hyperbolic tangent. With `approx`, one instruction that is good to 11 bits."""
    return _apply("tanh", x, approx=approx)


def sin(x: Operand, *, approx: bool = False) -> Tile:
    """The sine. With `approx`, one instruction, whose error grows with the angle."""
    return _apply("sin", x, approx=approx)


def cos(x: Operand, *, approx: bool = False) -> Tile:
    """The cosine. With `approx`, one instruction, whose error grows with the angle."""
    return _apply("cos", x, approx=approx)


def erf(x: Operand) -> Tile:
    """The error function."""
    return _apply("erf", x)


def floor(x: Operand) -> Tile:
    """Rounds down to a whole float."""
    return _apply("floor", x)


def ceil(x: Operand) -> Tile:
    """Rounds up to a whole float."""
    return _apply("ceil", x)


def fma(a: Operand, b: Operand, c: Operand) -> Tile:
    """`a * b + c`, with no rounding of the product."""
    dtypes = {x.dtype if isinstance(x, Tile) else None for x in (a, b, c)}
    if dtypes in ({types.float16}, {types.bfloat16}):  # One instruction does two of these.
        tiles = [broadcast_to(x, common_shape(a, b, c)) for x in (a, b, c)]
        return make(ods.math.fma, tiles, tiles[0].dtype, tiles[0].shape)
    return _apply("fma", a, b, c)


def libdevice(name: str, *args: Operand, dtype: DType | None = None) -> Tile:
    """Calls any function of NVIDIA's libdevice on each element.

    `libdevice("log1p", x)` picks the float32 or float64 form by the arguments. A full name, as in
    `libdevice("__nv_popc", x, dtype=tw.int32)`, takes the arguments as they are, and returns `dtype`, by
    default the type of the first one.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name) or not args:
        raise KernelError('libdevice takes a name and its arguments, as in tw.libdevice("log1p", x)')
    if name.startswith("__nv_"):
        tiles = [broadcast_to(x, common_shape(*args)) for x in args]
        return make(
            ods.tile.libdevice, tiles, types.as_dtype(dtype or tiles[0].dtype), tiles[0].shape, callee=name
        )
    tiles, result = _widened(*args)
    suffix = "f" if tiles[0].dtype == types.float32 else ""
    return cast(libdevice(f"__nv_{name}{suffix}", *tiles), dtype or result)


@overload
def cdiv(a: int, b: int) -> int: ...  # type: ignore[overload-overlap]
@overload
def cdiv(a: Index, b: Index) -> Tile: ...
def cdiv(a: Any, b: Any) -> Any:
    """`a / b` rounded up, for a positive `b`, with no overflow. It works on the host too, to size a grid."""
    if isinstance(a, Tile) or isinstance(b, Tile):
        return divide_up(a, b)
    if isinstance(a, (np.integer, np.ndarray)) or isinstance(b, (np.integer, np.ndarray)):
        return a // b + (a % b != 0)
    return (a + (b - 1)) // b


@dataclass(frozen=True, init=False)
class Divisor:
    """An integer from 1 to 2^31 - 1, prepared so that dividing by it takes a multiplication and a few shifts.

    Make one on the host and pass it as an argument, or in the kernel ahead of a loop. Then use `//`, `%` and
    `divmod` on int32 values. The quotient rounds down, as in Python.
    """

    __module__ = "tilewright"

    value: Any
    _multiplier: Any
    _shift: Any

    def __init__(self, value: Index) -> None:
        if isinstance(value, Tile):
            value = cast(as_integer(value, "a divisor"), types.int32)
            shift: Any = cast(32 - libdevice("__nv_clz", value - 1), types.uint32)
            wide = cast(value, types.uint64)
            excess = (cast(1, types.uint64) << shift) - wide
            multiplier: Any = cast((excess << 32) // wide + 1, types.uint32)
        elif isinstance(value, int | np.integer) and 1 <= value < 2**31:
            value, bits = int(value), (int(value) - 1).bit_length()
            multiplier, shift = np.uint32((2**bits - value << 32) // value + 1), np.uint32(bits)
            value = np.int32(value)  # type: ignore[assignment]
        else:
            raise ValueError(f"a divisor is an integer from 1 to 2^31 - 1, not {value!r}")
        vars(self).update(value=value, _multiplier=multiplier, _shift=shift)

    def __rfloordiv__(self, x: Index) -> Tile:
        tile = as_tile(x)
        if types.promote(tile.dtype, types.int32) != types.int32:
            raise KernelError(f"a Divisor divides int32 values, not {tile}; convert it, or divide by .value")
        # For a negative x, x // d is ~(~x // d), and ~x is not negative.
        sign = cast(tile, types.int32) >> 31
        folded = cast(tile ^ sign, types.uint32)
        high = cast(cast(folded, types.uint64) * self._multiplier >> 32, types.uint32)
        return cast(high + folded >> self._shift, types.int32) ^ sign

    def __rmod__(self, x: Index) -> Tile:
        return x - x // self * self.value

    def __rdivmod__(self, x: Index) -> tuple[Tile, Tile]:
        return x // self, x % self
