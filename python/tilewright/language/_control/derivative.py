"""The derivative of an elementwise function, in forward mode.

The function is traced as usual. Each op whose result depends on the variable is then followed by those that
compute its slope, and loops and branches carry the slopes beside the values.
"""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilewright.language._control.calls import callee
from tilewright.language._core import dtypes as types
from tilewright.language._core import ir, ods
from tilewright.language._core.trace import KernelError, Scope, current, inside, op
from tilewright.language._tiles.arithmetic import where
from tilewright.language._tiles.convert import as_tile, cast, conform, describe
from tilewright.language._tiles.math import cos, exp, libdevice, log, reciprocal, rsqrt, sin
from tilewright.language._tiles.tile import Operand, Tile

_TYPE = re.compile(r"(?:tensor<((?:\d+x)+))?(\w+)>?")
_DTYPES = {str(dtype._ir()): dtype for dtype in types.BY_NAME.values() if dtype.kind in ("float", "bool")}
_CONTROL = (ods.scf.if_, ods.scf.for_, ods.scf.while_)
_TERMINATORS = (ods.scf.yield_, ods.scf.condition)
_MOVES = (ods.tile.splat, ods.tile.broadcast, ods.tile.expand_dims, ods.tile.reshape)
_APPROXIMATIONS = {number: name for name, number in ods.ApproxFunction.items()}

# What is flat wherever it is continuous, or has no result.
_FLAT = {"cmpf", "fptosi", "fptoui", "floor", "ceil", "roundeven", "round", "rint", "trunc"}
_FLAT |= {"isnan", "isinf", "finite", "signbit", "print", "assert"}

# From the result and the operands, the partial derivative in each operand.
_PARTIALS: dict[str, Callable[..., Sequence[Operand]]] = {
    "cast": lambda y, x: [1.0],
    "pin": lambda y, x: [1.0],
    "convert_layout": lambda y, x: [1.0],
    "negf": lambda y, x: [-1.0],
    "addf": lambda y, a, b: [1.0, 1.0],
    "subf": lambda y, a, b: [1.0, -1.0],
    "mulf": lambda y, a, b: [b, a],
    "divf": lambda y, a, b: [1 / b, -y / b],
    "remf": lambda y, a, b: [1.0, (y - a) / b],
    "fma": lambda y, a, b, c: [b, a, 1.0],
    "powf": lambda y, a, b: [where(b == 0, 0, b * a ** (b - 1)), where(y == 0, 0, y * log(a))],
    "absf": lambda y, x: [where(x < 0, -1.0, cast(x > 0, x.dtype))],
    "exp": lambda y, x: [y],
    "exp2": lambda y, x: [y * math.log(2)],
    "exp10": lambda y, x: [y * math.log(10)],
    "expm1": lambda y, x: [y + 1],
    "log": lambda y, x: [reciprocal(x)],
    "log2": lambda y, x: [math.log2(math.e) / x],
    "log10": lambda y, x: [math.log10(math.e) / x],
    "log1p": lambda y, x: [reciprocal(x + 1)],
    "sqrt": lambda y, x: [0.5 / y],
    "rsqrt": lambda y, x: [-0.5 * y * y * y],
    "cbrt": lambda y, x: [reciprocal(3 * y * y)],
    "reciprocal": lambda y, x: [-y * y],
    "sin": lambda y, x: [cos(x)],
    "cos": lambda y, x: [-sin(x)],
    "tan": lambda y, x: [1 + y * y],
    "asin": lambda y, x: [rsqrt(1 - x * x)],
    "acos": lambda y, x: [-rsqrt(1 - x * x)],
    "atan": lambda y, x: [reciprocal(1 + x * x)],
    "sinh": lambda y, x: [libdevice("cosh", x)],
    "cosh": lambda y, x: [libdevice("sinh", x)],
    "tanh": lambda y, x: [1 - y * y],
    "asinh": lambda y, x: [rsqrt(x * x + 1)],
    "acosh": lambda y, x: [rsqrt(x * x - 1)],
    "atanh": lambda y, x: [reciprocal(1 - x * x)],
    "erf": lambda y, x: [2 / math.sqrt(math.pi) * exp(-x * x)],
    "erfc": lambda y, x: [-2 / math.sqrt(math.pi) * exp(-x * x)],
}
# Where the result is the last operand but one, and not the last. The other's slope may be NaN.
_CHOICES: dict[str, Callable[..., Tile]] = {
    "select": lambda condition, a, b: condition,
    "maximumf": lambda a, b: a >= b,
    "minimumf": lambda a, b: a <= b,
}
_IN_LIBDEVICE = {"pow": "powf", "fabs": "absf", "fmod": "remf", "fmax": "maximumf", "fmin": "minimumf"}


def derivative(function: Callable[[Tile], Operand], x: Operand) -> tuple[Tile, Tile]:
    """Returns `function(x)` and its derivative in `x`, element by element.

    The function may use arithmetic, `where`, the mathematical functions, and run-time branches and loops.
    Whatever it does not compute from its argument is a constant. An operation on the argument that has no
    known derivative, such as a reduction, a bitcast, a store or inline PTX, is an error.

    Args:
        function: Takes `x`, and returns floats.
        x: A tile or a scalar of floats.

    Returns:
        The result, and the derivative in float32, or in float64 if the result has that type.
    """
    x = as_tile(x)
    if not callable(function) or x.dtype.kind != "float":
        raise KernelError(
            f"derivative takes a function and floats, but got {describe(function)} and {describe(x)}; "
            "write tw.derivative(f, x.to(tw.float32))"
        )
    variable = x * 1.0  # A value of its own, as the function may also know `x` as a constant.
    operations = current().scope.operations
    start = len(operations)
    result = callee(function)(variable)
    result = as_tile(result) if isinstance(result, float) else result
    if not isinstance(result, Tile) or result.dtype.kind != "float":
        raise KernelError(f"the function returns {describe(result)}, which has no derivative; return floats")
    traced, operations[start:] = operations[start:], []
    slopes = _Slopes(variable._ir, traced)
    slopes.follow(traced)
    return result, slopes.tile_of(result._ir)


def _kind(operation: ir.Operation) -> str:
    """The function that an op computes, as the tables name it."""
    if operation.name == ods.tile.approx:
        return _APPROXIMATIONS[int(operation.attributes["function"].partition(" ")[0])]
    if operation.name == ods.tile.libdevice:
        name = operation.attributes["callee"].strip('"').removeprefix("__nv_").removeprefix("fast_")
        name = name[:-1] if operation.operands[0].type.rstrip(">").endswith("f32") else name
        return _IN_LIBDEVICE.get(name, name)
    return operation.name.partition(".")[2]


def _as_tile(value: ir.Value) -> Tile:
    """Narrow floats are widened."""
    found = _TYPE.fullmatch(value.type)
    assert found is not None
    tile = Tile(value, _DTYPES[found[2]], tuple(map(int, (found[1] or "").split("x")[:-1])))
    return tile if tile.dtype == types.bool_ else cast(tile, types.promote(tile.dtype, types.float32))


def _blocks(operation: ir.Operation) -> list[ir.Block]:
    return [block for block in operation.regions if block is not None]


def _used_by(operation: ir.Operation) -> Iterator[ir.Value]:
    yield from operation.operands
    for block in _blocks(operation):
        for inner in block.operations:
            yield from () if inner.is_erased else _used_by(inner)


def _carried(control: ir.Operation) -> list[list[ir.Value]]:
    """For each result of a loop or a branch, the values that flow into it and those that stand for it."""
    blocks, count = _blocks(control), len(control.results)
    rows = [control.results, *(block.operations[-1].operands for block in blocks)]
    if control.name != ods.scf.if_:
        rows += [control.operands, *(block.arguments for block in blocks)]
    return [[row[index - count] for row in rows] for index in range(count)]


class _Slopes:
    """The derivatives of the values that depend on a variable. A constant one is a Python number."""

    def __init__(self, variable: ir.Value, operations: list[ir.Operation]) -> None:
        self._slopes: dict[ir.Value, Operand] = {variable: 1.0}
        self._varying, known = {variable}, 0
        while known < len(self._varying):
            known = len(self._varying)
            self._spread(operations)

    def tile_of(self, value: ir.Value) -> Tile:
        like = _as_tile(value)
        return conform(self._slopes.get(value, 0.0), like.dtype, like.shape)

    def follow(self, operations: list[ir.Operation]) -> None:
        """Adds the ops to the open block, each with its slope."""
        for operation in operations:
            if operation.name in _CONTROL and not operation.is_erased:
                self._follow_control(operation)
                continue
            current().scope.operations.append(operation)
            if self._varies(operation):
                slope = self._slope(operation)
                self._slopes[operation.result] = slope

    def _varies(self, operation: ir.Operation) -> bool:
        if operation.is_erased or operation.name in _TERMINATORS or _kind(operation) in _FLAT:
            return False
        return not self._varying.isdisjoint(_used_by(operation))

    def _spread(self, operations: list[ir.Operation]) -> None:
        for operation in operations:
            if operation.name in _CONTROL and not operation.is_erased:
                for index, values in enumerate(_carried(operation)):
                    if not self._varying.isdisjoint(values):
                        heads = [block.arguments for block in _blocks(operation) if block.arguments]
                        count = len(operation.results)
                        self._varying.update(row[index - count] for row in (operation.results, *heads))
                for block in _blocks(operation):
                    self._spread(block.operations)
            elif self._varies(operation):
                if not _has_rule(operation):
                    raise _refusal(operation)
                self._varying.update(operation.results)

    def _follow_control(self, control: ir.Operation) -> None:
        count, outer = len(control.results), current().scope
        places = [index - count for index, result in enumerate(control.results) if result in self._varying]

        def pass_on(operands: list[ir.Value]) -> None:
            operands += [self.tile_of(operands[place])._ir for place in places]

        def receive(values: list[ir.Value], owner: ir.Operation | None) -> None:
            for value in [values[place] for place in places]:
                like = _as_tile(value)
                values.append(ir.Value(like._type, owner))
                self._slopes[value] = like._rebound(values[-1])

        if control.name != ods.scf.if_:
            pass_on(control.operands)
        outer.operations.append(control)
        for block in _blocks(control):
            *body, last = block.operations
            block.operations = []
            with inside(Scope(block, outer.what, outer.num_warps)):
                if control.name != ods.scf.if_:
                    receive(block.arguments, None)
                self.follow(body)
                pass_on(last.operands)
            block.operations.append(last)
        receive(control.results, control)

    def _slope(self, operation: ir.Operation) -> Operand:
        kind, result = _kind(operation), _as_tile(operation.result)
        slopes = [self._slopes.get(operand) for operand in operation.operands]
        if operation.name in _MOVES:
            if isinstance(slopes[0], float):
                return slopes[0]
            moved = op(operation.name, [self.tile_of(operation.operands[0])], [result._type])
            moved.attributes.update(operation.attributes)
            return result._rebound(moved.result)
        operands = [_as_tile(operand) for operand in operation.operands]
        if kind in _CHOICES:
            return where(_CHOICES[kind](*operands), *map(self.tile_of, operation.operands[-2:]))
        partials = zip(_PARTIALS[kind](result, *operands), slopes, strict=True)
        first, *others = [_times(partial, slope) for partial, slope in partials if slope is not None]
        return sum(others, first)


def _times(a: Any, b: Any) -> Any:
    return b if isinstance(a, float) and a == 1 else a if isinstance(b, float) and b == 1 else a * b


def _has_rule(operation: ir.Operation) -> bool:
    return operation.name in _MOVES or _kind(operation) in _PARTIALS or _kind(operation) in _CHOICES


def _refusal(operation: ir.Operation) -> KernelError:
    file, line, _ = operation.location[0]
    return KernelError(
        f"the '{_kind(operation)}' at {os.path.basename(file)}:{line} has no known derivative; compute the "
        "result with arithmetic, tw.where and functions such as tw.tanh"
    )
