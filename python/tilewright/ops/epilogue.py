"""Expression trees that `tw.ops.gemm` computes on its accumulator; see docs/epilogues.md.

    from tilewright.ops import epilogue as ep

    y = tw.ops.gemm(x, w, epilogue=ep.relu(ep.acc + ep.row(bias), mask=bits))

Building a tree computes nothing. A kernel is compiled for its form and types, not for its numbers or arrays.
"""

import numbers
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias, TypedDict, Unpack

from tilewright.ops._arrays import type_name

__all__ = [
    "Expression",
    "acc",
    "apply",
    "clamp",
    "column",
    "drelu",
    "geglu",
    "gelu",
    "leaky_relu",
    "mask",
    "matrix",
    "multiply_add",
    "pair",
    "relu",
    "row",
    "scalar",
    "silu",
    "source",
    "store",
    "store_max",
    "store_sum",
    "swiglu",
]

_Input: TypeAlias = "Expression | float"

_ROUNDINGS = ("nearest_even", "toward_zero", "down", "up")
_MOST_NODES = 256
_WRITES = ("store", "store_mask", "store_reduced")  # The steps whose first argument is an output.


class _Types(TypedDict, total=False):
    compute: Any
    dtype: Any
    rounding: str | None


def _operator(name: str, reflected: bool = False) -> Callable[["Expression", _Input], "Expression"]:
    return lambda self, other: _node(name, (other, self) if reflected else (self, other))


class Expression:
    """A value for each element of the product. `+`, `-`, `*` and `/` combine them in float32."""

    __slots__ = ("_arguments", "_step")
    __array_ufunc__ = None  # So that numpy leaves operators to this class.

    def __init__(self, step: str, *arguments: Any) -> None:
        """Private. `step` names a method of `_epilogue_steps.Chunk`, and the arguments are that method's."""
        self._step, self._arguments = step, arguments

    def to(self, dtype: Any, *, rounding: str | None = None) -> "Expression":
        """Rounds to another type: "nearest_even" (the default), "toward_zero", "down" or "up"."""
        if rounding is not None and rounding not in _ROUNDINGS:
            raise ValueError(f"rounding is {rounding!r}; choose from {', '.join(map(repr, _ROUNDINGS))}")
        return Expression("convert", self, type_name(dtype, "dtype"), rounding)

    def __mul__(self, other: _Input) -> "Expression":
        return _node("mul", _factors(self, other))

    def __neg__(self) -> "Expression":
        return _node("neg", (self,))

    def __bool__(self) -> NoReturn:
        raise TypeError("an epilogue has no truth value; choose elementwise with ep.apply and tw.where")

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError(
            "expressions do not compare; do that in a function: ep.apply(lambda x: x > 0, ep.acc)"
        )

    __lt__ = __le__ = __gt__ = __ge__ = __eq__
    __hash__ = object.__hash__
    __rmul__ = __mul__
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", True)


acc = Expression("acc")
"""What `gemm` would store with no epilogue: the float32 accumulator, after any `alpha`, `beta` and `bias`."""

source = Expression("source")
"""The matrix `c` of `gemm`, or zeros without one. In `beta * source`, it is not read where beta is 0."""


def _has_step(epilogue: Any, step: str) -> bool:
    """Whether a tree, or a sequence of them, has such a node. `torch.compile` traces this."""
    pending = list(epilogue) if isinstance(epilogue, (tuple, list)) else [epilogue]
    seen: list[Expression] = []
    while pending and len(seen) <= 2 * _MOST_NODES:
        node = pending.pop()
        if isinstance(node, Expression) and not any(node is other for other in seen):
            if node._step == step:
                return True
            seen.append(node)
            pending.extend(node._arguments)
    return False


def _outputs(epilogue: Any) -> list[Any]:
    """The arrays that a tree, or a sequence of them, writes."""
    pending = list(epilogue) if isinstance(epilogue, (tuple, list)) else [epilogue]
    outputs: list[Any] = []
    seen = set()
    for node in pending:
        if isinstance(node, Expression) and id(node) not in seen:
            seen.add(id(node))
            pending += node._arguments
            outputs += node._arguments[: node._step in _WRITES]
    return outputs


def _input(value: Any) -> Expression:
    if isinstance(value, Expression):
        return value
    if isinstance(value, (int, float, numbers.Real)):  # torch.compile cannot trace a union.
        return Expression("number", float(value))
    raise TypeError(
        f"an epilogue takes expressions and numbers, but got a {type(value).__name__}; wrap an array in "
        "ep.scalar, ep.row, ep.column or ep.matrix"
    )


def _factors(a: Any, b: Any) -> tuple[Expression, Expression]:
    """Beside a scalar, the source matrix is read only if that is not 0."""
    a, b = map(_input, (b, a) if a is source else (a, b))
    return a, Expression("source", a) if b is source and a._step in ("number", "scalar") else b


def _node(
    function: Any,
    inputs: tuple[Any, ...],
    compute: Any = None,
    dtype: Any = None,
    rounding: str | None = None,
    **unknown: Any,
) -> Expression:
    for name in unknown:
        raise TypeError(f"a node has no option '{name}'; it takes compute, dtype and rounding")
    compute = "float32" if compute is None else type_name(compute, "compute")
    return _rounded(Expression("call", function, compute, *map(_input, inputs)), dtype, rounding)


def _rounded(value: Expression, dtype: Any, rounding: str | None) -> Expression:
    if dtype is None and rounding is not None:
        raise ValueError("a rounding mode needs the type to round to; pass dtype= too")
    return value if dtype is None else value.to(dtype, rounding=rounding)


def scalar(value: Any) -> Expression:
    """A number; or an array with one element, or one for each of the batch, that the kernel reads."""
    # torch.compile finds a tensor's methods only in its class.
    is_array = hasattr(type(value), "__dlpack__") or (
        not isinstance(value, (int, float)) and hasattr(value, "__dlpack__")
    )
    return Expression("scalar", value) if is_array else _input(value)


def row(values: Any) -> Expression:
    """A row vector, [N] or [batch, N], repeated down the rows."""
    return Expression("row", values)


def column(values: Any) -> Expression:
    """A column vector, [M] or [batch, M], repeated across the columns."""
    return Expression("column", values)


def matrix(values: Any) -> Expression:
    """An auxiliary input, [M, N] or [batch, M, N]."""
    return Expression("matrix", values)


def mask(bits: Any, default: bool = True) -> Expression:
    """The bits that `relu` or `clamp` stored, as 1 and 0. If `bits` is None, `default` everywhere."""
    return Expression("number", float(bool(default))) if bits is None else Expression("mask", bits)


def apply(function: Callable[..., Any], *inputs: _Input, **types: Unpack[_Types]) -> Expression:
    """Any elementwise function in the kernel language.

    Args:
        function: Takes a tile for each input, and returns one. Scalars arrive with the shape (), so `if`
            works on them. What it closes over is compiled in.
        inputs: Expressions and numbers. Numbers are run-time parameters.
        types: `compute`, to which the inputs are converted (float32 by default); and `dtype` and `rounding`,
            as in `Expression.to`, for the result. Every ready-made node takes these too.
    """
    if not callable(function):
        raise TypeError(f"ep.apply takes a function first, but got a {type(function).__name__}")
    return _node(function, inputs, **types)


def _masked(name: str, inputs: tuple[Any, ...], bits: Any, types: _Types) -> Expression:
    if bits is None:
        return _node(name, inputs, **types)
    x = _input(inputs[0])
    rest: dict[str, Any] = {**types}
    dtype, rounding = rest.pop("dtype", None), rest.pop("rounding", None)
    value = _node(name, (x, *inputs[1:]), **rest)
    return _rounded(Expression("store_mask", bits, value, x), dtype, rounding)


def relu(x: _Input, *, mask: Any = None, **types: Unpack[_Types]) -> Expression:
    """`max(x, 0)`; NaN stays NaN.

    `mask`, a uint8 array, gets a bit for each element: 1 where the output equals the input. It is
    `numpy.packbits(output == input, axis, bitorder="little")`. Its shape, which may start with a batch, tells
    the axis: [M, ceil(N / 8)] is packed along N, and [ceil(M / 8), N] along M.
    """
    return _masked("relu", (x,), mask, types)


def clamp(x: _Input, low: _Input, high: _Input, *, mask: Any = None, **types: Unpack[_Types]) -> Expression:
    """`min(max(x, low), high)`; NaN stays NaN. For `mask`, see `relu`."""
    return _masked("clamp", (x, low, high), mask, types)


def drelu(gradient: _Input, bits: Any, **types: Unpack[_Types]) -> Expression:
    """The gradient where a bit is 1, and exactly 0 elsewhere. `bits` is what `mask` takes, or its result."""
    return _node("drelu", (gradient, bits if isinstance(bits, Expression) else mask(bits)), **types)


def leaky_relu(x: _Input, slope: _Input = 0.01, **types: Unpack[_Types]) -> Expression:
    """`x` where it is positive, and `slope * x` elsewhere."""
    return _node("leaky_relu", (x, slope), **types)


def gelu(x: _Input, approximate: str = "none", **types: Unpack[_Types]) -> Expression:
    """GELU as in torch: by the error function, or with `approximate="tanh"` by the cheaper formula."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is {approximate!r}; choose 'none' or 'tanh'")
    return _node("gelu" if approximate == "none" else "gelu_tanh", (x,), **types)


def silu(x: _Input, **types: Unpack[_Types]) -> Expression:
    """`x * sigmoid(x)`."""
    return _node("silu", (x,), **types)


def pair(x: _Input) -> tuple[Expression, Expression]:
    """The left and the right half of the columns of `x`, as `x.chunk(2, -1)` in torch.

    All that follows, the product's result included, is [M, N / 2].
    """
    x = _input(x)
    return Expression("half", "left", x), Expression("half", "right", x)


def swiglu(x: _Input) -> Expression:
    """`silu(gate) * up`, where `gate, up = pair(x)`."""
    gate, up = pair(x)
    return silu(gate) * up


def geglu(x: _Input, approximate: str = "none") -> Expression:
    """`gelu(gate, approximate) * up`, where `gate, up = pair(x)`."""
    gate, up = pair(x)
    return gelu(gate, approximate) * up


def multiply_add(a: _Input, b: _Input, c: _Input, **types: Unpack[_Types]) -> Expression:
    """`a * b + c` with one rounding. With a scalar and `source`, that is not read where the scalar is 0."""
    return _node("multiply_add", (*_factors(a, b), c), **types)


def store(x: _Input, out: Any) -> Expression:
    """`x` itself, which is also written to `out`: [M, N] or [batch, M, N]. None stores nothing."""
    return _input(x) if out is None else Expression("store", out, _input(x))


def store_sum(x: _Input, out: Any, axis: int) -> Expression:
    """`x` itself, whose sums along an axis are also written to `out`. None stores nothing.

    With `axis=-1`, `out` gets the sum of each row, as [M] or [batch, M]. With `axis=-2` it gets that of each
    column. If there is no batch, 1 and 0 mean the same. The sums are made in float32.
    """
    return _reduced(x, out, "sum", axis)


def store_max(x: _Input, out: Any, axis: int) -> Expression:
    """As `store_sum`, for the largest element. That is NaN if any is, and -inf if there is none."""
    return _reduced(x, out, "max", axis)


def _reduced(x: _Input, out: Any, kind: str, axis: int) -> Expression:
    if type(axis) is not int or not -2 <= axis <= 1:
        raise ValueError(f"axis is {axis!r}; pass -1 for a {kind} of each row, or -2 for one of each column")
    return _input(x) if out is None else Expression("store_reduced", out, _input(x), kind, str(axis))


# The trees of the functions that may be given as a whole epilogue, so that no call has to build them.
_READY_MADE = {id(function): function(acc) for function in (relu, leaky_relu, gelu, silu, swiglu, geglu)}
