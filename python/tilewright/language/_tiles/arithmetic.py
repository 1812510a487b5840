"""Python's operators on tiles, and the elementwise functions that also work on Python numbers."""

import builtins
import math
from typing import Any, TypeVar, overload

from tilewright.language._core import dtypes as types
from tilewright.language._core import ir, ods
from tilewright.language._core.dtypes import DType
from tilewright.language._core.trace import KernelError
from tilewright.language._tiles.convert import (
    as_mask,
    broadcast_to,
    cast,
    common_shape,
    common_type,
    conform,
    make,
    operand,
)
from tilewright.language._tiles.tile import Number, Operand, Tile

_T = TypeVar("_T", bound=Number)
# The ops for signed integers, unsigned integers and floats.
_OPS: dict[str, tuple[ir.Name | None, ...]] = {
    "+": (ods.arith.addi, ods.arith.addi, ods.arith.addf),
    "-": (ods.arith.subi, ods.arith.subi, ods.arith.subf),
    "*": (ods.arith.muli, ods.arith.muli, ods.arith.mulf),
    "/": (None, None, ods.arith.divf),
    "//": (ods.arith.divsi, ods.arith.divui, None),
    "%": (ods.arith.remsi, ods.arith.remui, ods.arith.remf),
    "&": (ods.arith.andi, ods.arith.andi, None),
    "|": (ods.arith.ori, ods.arith.ori, None),
    "^": (ods.arith.xori, ods.arith.xori, None),
    "<<": (ods.arith.shli, ods.arith.shli, None),
    ">>": (ods.arith.shrsi, ods.arith.shrui, None),
    "maximum": (ods.arith.maxsi, ods.arith.maxui, ods.arith.maximumf),
    "minimum": (ods.arith.minsi, ods.arith.minui, ods.arith.minimumf),
}
# Likewise arith's predicates. Only != holds for a NaN.
_PREDICATES = {
    "==": ("eq", "eq", "oeq"),
    "!=": ("ne", "ne", "une"),
    "<": ("slt", "ult", "olt"),
    "<=": ("sle", "ule", "ole"),
    ">": ("sgt", "ugt", "ogt"),
    ">=": ("sge", "uge", "oge"),
}
_COLUMNS = {"int": 0, "uint": 1, "bool": 1, "float": 2}
_ON_BOOLS = ("&", "|", "^", "maximum", "minimum", *_PREDICATES)
_LARGEST_POWER = 64  # Of those that become multiplications.
_ARITHMETIC = ("+", "-", "*", "/", "//", "%", "**")
_LEAST_NORMAL_HALF = 2.0**-14


def binary(symbol: str, a: Any, b: Any) -> Tile:
    a, b = operand(a), operand(b)
    shape = common_shape(a, b)
    if _is_pointer(a) or _is_pointer(b):
        return _on_pointers(symbol, a, b, shape)
    dtype = _computed_in(common_type(a, b), symbol)
    if dtype == types.float16 and symbol in _ARITHMETIC and (_is_beyond_half(a) or _is_beyond_half(b)):
        return cast(binary(symbol, cast(a, types.float32), cast(b, types.float32)), dtype)
    if symbol in ("<<", ">>") and isinstance(a, Tile) and a.dtype._is_integer and dtype._is_integer:
        dtype = a.dtype
    elif symbol in ("<<", ">>") and dtype._is_integer and dtype.bits < 32:
        dtype = types.int32  # A narrow count says nothing about the size of the number that it shifts.
    if symbol in ("<<", ">>") and isinstance(b, int) and not 0 <= b < dtype.bits:
        raise KernelError(f"cannot shift {dtype} by {b} bits; widen it first with .to(tw.int64)")
    if symbol == "**":
        return _power(cast(a, dtype), b, shape)
    if symbol in ("//", "%"):
        return _divide(symbol, a, b, dtype, shape)
    return _plain(symbol, conform(a, dtype, shape), conform(b, dtype, shape))


def _is_beyond_half(value: Operand) -> bool:
    """Whether this is one number that float16 might turn into inf, or rob of its digits."""
    if isinstance(value, Tile):
        return not value.shape and value.dtype.max > types.float16.max
    return types.float16.max < abs(value) < math.inf or 0 < abs(value) < _LEAST_NORMAL_HALF


def _computed_in(dtype: DType, symbol: str) -> DType:
    if (dtype.kind == "float" and dtype.bits == 8) or (symbol == "/" and dtype.kind != "float"):
        return types.float32
    return types.int32 if dtype.kind == "bool" and symbol not in _ON_BOOLS else dtype


def _plain(symbol: str, a: Tile, b: Tile) -> Tile:
    column = _COLUMNS[a.dtype.kind]
    if symbol in _PREDICATES:
        is_float = a.dtype.kind == "float"
        predicate = (ods.CmpFPredicate if is_float else ods.CmpIPredicate)[_PREDICATES[symbol][column]]
        return make(
            ods.arith.cmpf if is_float else ods.arith.cmpi, [a, b], types.bool_, a.shape, predicate=predicate
        )
    if (name := _OPS[symbol][column]) is None:
        raise KernelError(
            f"{symbol} takes integers or bools, not {a.dtype}; put comparisons in parentheses, as in "
            "(a < b) & (c < d), or use .bitcast(...)"
        )
    return make(name, [a, b], a.dtype, a.shape)


def _divide(symbol: str, a: Operand, b: Operand, dtype: DType, shape: tuple[int, ...]) -> Tile:
    """Rounds down, as Python does; the instructions round toward zero."""
    if dtype._is_integer and isinstance(b, int):
        if b == 0:
            raise KernelError("this divides by zero; check the divisor")
        if b > 0 and b.bit_count() == 1:
            x = cast(a, dtype)
            return x >> b.bit_length() - 1 if symbol == "//" else x & b - 1
    wide = types.promote(dtype, types.float32) if dtype.kind == "float" else dtype
    x, y = (conform(cast(value, dtype), wide, shape) for value in (a, b))
    if dtype.kind == "uint":
        return _plain(symbol, x, y)
    rest = _plain("%", x, y)
    wrong_sign = rest < 0 if not isinstance(b, Tile) and b > 0 else (rest != 0) & ((rest < 0) != (y < 0))
    if dtype.kind != "float":
        return where(wrong_sign, rest + y, rest) if symbol == "%" else _plain(symbol, x, y) - wrong_sign
    if symbol == "%":
        size = abs(where(wrong_sign, rest + y, rest))
        return cast(where(y < 0, -size, size), dtype)  # A zero has the divisor's sign too.
    # A quotient by zero, and the sign of a quotient of zero, are those of x / y.
    multiple = where(y == 0, x, where(x == rest, x * 0, x - rest))
    return cast(make(ods.math.roundeven, [multiple / y], wide, shape) - wrong_sign, dtype)


def divide_up(a: Any, b: Any) -> Tile:
    """Rounds up. It corrects the quotient, because the usual `a + b - 1` can overflow."""
    a, b = operand(a), operand(b)
    dtype, shape = _computed_in(common_type(a, b), "//"), common_shape(a, b)
    if not dtype._is_integer:
        return -binary("//", -1 * a, b)
    if dtype.kind == "uint" or (isinstance(b, int) and b >= 0 and b.bit_count() <= 1):
        return binary("//", a, b) + minimum(binary("%", a, b), 1)
    x, y = conform(a, dtype, shape), conform(b, dtype, shape)
    rest = _plain("%", x, y)
    was_lowered = rest > 0 if isinstance(b, int) and b > 0 else (rest != 0) & (rest ^ y >= 0)
    return _plain("//", x, y) + was_lowered


def _power(base: Tile, exponent: Operand, shape: tuple[int, ...]) -> Tile:
    is_float = base.dtype.kind == "float"
    if isinstance(exponent, int) and exponent >= 0 and (exponent <= _LARGEST_POWER or not is_float):
        if exponent < 2:
            return base if exponent else conform(1, base.dtype, shape)
        half = _power(base, exponent // 2, shape)
        return half * half * base if exponent % 2 else half * half
    if not is_float:
        raise KernelError("a power of an integer needs a constant exponent from 0; use << or a float base")
    wide = types.promote(base.dtype, types.float32)
    return cast(
        make(ods.math.powf, [conform(x, wide, shape) for x in (base, exponent)], wide, shape), base.dtype
    )


def _is_pointer(value: Operand) -> bool:
    return isinstance(value, Tile) and value.dtype.kind == "pointer"


def _on_pointers(symbol: str, a: Any, b: Any, shape: tuple[int, ...]) -> Tile:
    if symbol == "+" and _is_pointer(b):
        a, b = b, a
    if symbol in ("+", "-") and _is_pointer(a) and not _is_pointer(b):
        dtype = types.promote(common_type(b), types.int32) if common_type(b) != types.uint64 else types.int64
        if not dtype._is_integer:
            raise KernelError(f"a pointer moves by whole elements, not by {dtype}; use // or .to(tw.int32)")
        offset = conform(b, dtype, shape)
        operands = [broadcast_to(a, shape), offset if symbol == "+" else -offset]
        return make(ods.tile.addptr, operands, a.dtype, shape, element=a.dtype.element._ir())
    if symbol in _PREDICATES or (symbol == "-" and _is_pointer(a) and a.dtype == b.dtype):
        result = binary(symbol, *(cast(x, types.int64) if _is_pointer(x) else x for x in (a, b)))
        return result // a.dtype.element.itemsize if symbol == "-" else result
    raise KernelError(f"{symbol} does not apply to these pointers; to read their values, use tw.load")


def negative(x: Tile) -> Tile:
    if x.dtype.kind != "float":
        return 0 - x
    x = cast(x, _computed_in(x.dtype, "-"))
    return make(ods.arith.negf, [x], x.dtype, x.shape)


def invert(x: Tile) -> Tile:
    return x ^ (True if x.dtype.kind == "bool" else x.dtype.max if x.dtype.kind == "uint" else -1)


def absolute(x: Tile) -> Tile:
    if x.dtype.kind != "float":
        return maximum(x, -x) if x.dtype.kind == "int" else x
    x = cast(x, _computed_in(x.dtype, "-"))
    return make(ods.math.absf, [x], x.dtype, x.shape)


def where(condition: Operand, x: Operand, y: Operand) -> Tile:
    """`x` where `condition` holds and `y` elsewhere. Both are computed."""
    condition, x, y = operand(condition), operand(x), operand(y)
    dtype, shape = common_type(x, y), common_shape(condition, x, y)
    operands = [
        as_mask(condition, shape, "the condition"),
        conform(x, dtype, shape),
        conform(y, dtype, shape),
    ]
    return make(ods.arith.select, operands, dtype, shape)


def _are_numbers(*values: Any) -> bool:
    return all(isinstance(value, int | float) for value in values)


@overload
def maximum(a: _T, b: _T) -> _T: ...  # type: ignore[overload-overlap]
@overload
def maximum(a: Operand, b: Operand) -> Tile: ...
def maximum(a: Any, b: Any) -> Any:
    """The larger of each pair of elements; NaN if either is."""
    return builtins.max(a, b) if _are_numbers(a, b) and b == b else binary("maximum", a, b)


@overload
def minimum(a: _T, b: _T) -> _T: ...  # type: ignore[overload-overlap]
@overload
def minimum(a: Operand, b: Operand) -> Tile: ...
def minimum(a: Any, b: Any) -> Any:
    """The smaller of each pair of elements; NaN if either is."""
    return builtins.min(a, b) if _are_numbers(a, b) and b == b else binary("minimum", a, b)


def clamp(x: Operand, low: Operand, high: Operand) -> Tile:
    """Limits each element to the range from `low` to `high`. NaN stays NaN."""
    return binary("minimum", binary("maximum", x, low), high)


def is_never_negative(number: Tile | int) -> bool:
    """Whether the last few ops that made a signed integer show it, as `maximum(x, 0)` does."""
    return _has_no_sign(number._ir, 4) if isinstance(number, Tile) else number >= 0


def _has_no_sign(value: ir.Value, depth: int) -> bool:
    if value.owner is None or not depth:
        return False
    name, operands = value.owner.name, (_has_no_sign(x, depth - 1) for x in value.owner.operands)
    if name == ods.arith.constant:
        return value.owner.attributes["value"][0].isdigit()
    if name in (ods.arith.maxsi, ods.arith.extsi):
        return any(operands)
    return name == ods.arith.extui or (name == ods.arith.minsi and all(operands))


def below(position: Tile, count: Tile | int) -> Tile:
    """`0 <= position < count` in one comparison, for signed integers and a count that is not negative."""
    dtype = common_type(position, count)
    operands = [cast(position, dtype), conform(count, dtype, position.shape)]
    return make(ods.arith.cmpi, operands, types.bool_, position.shape, predicate=ods.CmpIPredicate["ult"])
