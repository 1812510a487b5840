"""Floating-point arithmetic."""

import operator
from collections.abc import Callable

import numpy as np

from ._program import Modifiers
from ._pure import Form, form, moved
from ._rounding import MODES, canonical, exactly, flush, fma64, narrow, odd_sum, sqrt64, widen
from ._types import DTYPES, FLOATS, PAIRS, Array, unsigned

Compute = Callable[..., Array]


def is_floating(modifiers: Modifiers) -> bool:
    return any(word in FLOATS for word in modifiers.words)


def saturate(x: Array) -> Array:
    """Clamps to [0, 1]; NaN and -0 give 0."""
    zero, one = x.dtype.type(0), x.dtype.type(1)
    return np.where(x > zero, np.minimum(x, one), zero)


def relu(x: Array) -> Array:
    zero = x.dtype.type(0)
    return np.where(x <= zero, zero, x)


def _finished(modifiers: Modifiers, type_: str, arity: int, compute: Compute) -> Form:
    """Wraps `compute` in what .ftz, .sat and .relu ask for, and makes NaNs canonical."""
    element = PAIRS.get(type_, type_)
    ftz, clamp = modifiers.take("ftz"), modifiers.take("sat", "relu")

    def plain(*values: Array) -> Array:
        return canonical(compute(*values), element)

    def modified(*values: Array) -> Array:
        result = flush(compute(*(flush(v, element) for v in values)), element) if ftz else compute(*values)
        if clamp:
            result = saturate(result) if clamp == "sat" else relu(result)
        return canonical(result, element)

    return Form(modified if ftz or clamp else plain, (type_,), (type_,) * arity)


def _typed(modifiers: Modifiers) -> tuple[str, str]:
    type_ = modifiers.need(*FLOATS)
    return type_, PAIRS.get(type_, type_)


def add(element: str, mode: str = "rn") -> Compute:
    if mode == "rn" and element in ("f32", "f64"):
        return np.add
    if element == "f64":
        return lambda a, b: exactly(operator.add, -(-a - b) if mode == "rm" else a + b, (a, b), mode)
    return lambda a, b: narrow(odd_sum(widen(a), widen(b), mode), element, mode)


def sum_form(modifiers: Modifiers) -> Form:
    type_, element = _typed(modifiers)
    plus = add(element, modifiers.take(*MODES, default="rn"))
    minus: Compute = np.subtract if plus is np.add else lambda a, b: plus(a, -b)
    return _finished(modifiers, type_, 2, plus if modifiers.name == "add" else minus)


def _product_or_quotient(modifiers: Modifiers, operation: Compute, element: str, mode: str) -> Compute:
    flushes = "ftz" in modifiers.words and element != "f64"
    if mode == "rn" and element in ("f32", "f64") and not flushes:
        return operation
    if element == "f64":
        return lambda a, b: exactly(operation, operation(a, b), (a, b), mode)  # type: ignore[arg-type]
    # In float64 a narrower product is exact, and an inexact quotient is never close enough to a tie.
    return lambda a, b: narrow(operation(widen(a), widen(b)), element, mode, flushes)


def product_form(modifiers: Modifiers) -> Form:
    type_, element = _typed(modifiers)
    mode = modifiers.take(*MODES, default="rn")
    return _finished(modifiers, type_, 2, _product_or_quotient(modifiers, operator.mul, element, mode))


@form("fma")
def fma_form(modifiers: Modifiers) -> Form:
    type_, element = _typed(modifiers)
    mode, flushes = modifiers.take(*MODES, default="rn"), "ftz" in modifiers.words

    def fused(a: Array, b: Array, c: Array) -> Array:
        if element == "f64":
            return fma64(a, b, c, mode)
        return narrow(odd_sum(widen(a) * widen(b), widen(c), mode), element, mode, flushes)

    return _finished(modifiers, type_, 3, fused)


def quotient_form(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("f32", "f64")
    mode = modifiers.need(*MODES, "approx", "full")

    def approximate(a: Array, b: Array) -> Array:
        # It multiplies by a reciprocal, which is flushed when it is subnormal.
        return np.where(np.abs(b) > 2.0**126, a * np.copysign(np.float32(0), b), a / b)

    divide = _product_or_quotient(modifiers, operator.truediv, type_, mode if mode in MODES else "rn")
    return _finished(modifiers, type_, 2, approximate if mode == "approx" else divide)


@form("rcp")
def _reciprocal(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("f32", "f64")
    mode = modifiers.need(*MODES, "approx")
    if (type_, mode) == ("f64", "approx"):
        return _finished(modifiers, type_, 1, _on_high_word(np.reciprocal))
    divide = _product_or_quotient(modifiers, operator.truediv, type_, "rn" if mode == "approx" else mode)
    return _finished(modifiers, type_, 1, lambda a: divide(np.ones_like(a), a))


def _on_high_word(function: Compute) -> Compute:
    """The coarse float64 approximations read and give only the upper 32 bits."""

    def upper(x: Array) -> Array:
        return (x.view(np.int64) >> 32 << 32).view(np.float64)

    return lambda a: upper(function(upper(a)))


@form("sqrt")
def _square_root(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("f32", "f64")
    mode = modifiers.need(*MODES, "approx").replace("approx", "rn")
    if type_ == "f64":
        return _finished(modifiers, type_, 1, lambda a: sqrt64(a, mode))
    return _finished(modifiers, type_, 1, lambda a: narrow(np.sqrt(widen(a)), type_, mode))


_APPROXIMATE: dict[str, Compute] = {
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


@form(*_APPROXIMATE)
def _approximation(modifiers: Modifiers) -> Form:
    """The correctly rounded value, which lies within the error that the specification allows."""
    modifiers.need("approx")
    type_, element = _typed(modifiers)
    function = _APPROXIMATE[modifiers.name]
    if type_ == "f64" and "ftz" in modifiers.words:
        return _finished(modifiers, type_, 1, _on_high_word(function))
    return _finished(modifiers, type_, 1, lambda a: narrow(function(widen(a)), element))


def _sign_bit(element: str) -> np.unsignedinteger:
    dtype = DTYPES[unsigned(element)]
    return dtype.type(1 << 8 * dtype.itemsize - 1)


def sign_form(modifiers: Modifiers) -> Form:
    type_, _ = _typed(modifiers)
    return _finished(modifiers, type_, 1, np.abs if modifiers.name == "abs" else np.negative)


def extremum(name: str, a: Array, b: Array) -> Array:
    """min or max. A NaN loses against a number, and -0 is less than +0."""
    first = (a < b) | ((a == b) & np.signbit(a)) if name == "min" else (a > b) | ((a == b) & np.signbit(b))
    return np.where(first | (b != b), a, b)


def extremum_form(modifiers: Modifiers) -> Form:
    type_, _ = _typed(modifiers)
    name, keeps_nan, xorsign = modifiers.name, modifiers.take("NaN"), modifiers.take("xorsign")
    if xorsign:
        modifiers.need("abs")

    def compute(a: Array, b: Array) -> Array:
        if xorsign:
            size = extremum(name, np.abs(a), np.abs(b))
            result = np.where(np.signbit(a) != np.signbit(b), -size, size)
        else:
            result = extremum(name, a, b)
        return np.where((a != a) | (b != b), a.dtype.type(np.nan), result) if keeps_nan else result

    return _finished(modifiers, type_, 2, compute)


@form("copysign")
def _copysign(modifiers: Modifiers) -> Form:
    type_ = unsigned(modifiers.need("f32", "f64"))
    sign, real = _sign_bit(type_), f"f{type_[1:]}"

    def compute(a: Array, b: Array) -> Array:
        return (a.view(DTYPES[type_]) & sign | b.view(DTYPES[type_]) & ~sign).view(DTYPES[real])

    return Form(compute, (real,), (real, real), moved(0, 1))


@form("testp")
def _classify(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("f32", "f64")
    least = np.finfo(DTYPES[type_]).smallest_normal
    tests: dict[str, Compute] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: a == a,
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ((np.abs(a) >= least) | (a == 0)),
        "subnormal": lambda a: (np.abs(a) < least) & (a != 0),
    }
    return Form(tests[modifiers.need(*tests)], ("pred",), (type_,))
