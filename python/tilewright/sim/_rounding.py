"""Correctly rounded floating-point results in PTX's rounding modes.

Narrow results are computed in float64, rounded to odd there, and then rounded once more: that
equals a single rounding. Float64 results with no such wider format use exact fractions.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import ml_dtypes
import numpy as np

from ._types import DTYPES, Array, unsigned

MODES = ("rn", "rz", "rm", "rp")
TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
}
# Fraction bits, least normal exponent and largest finite value.
_FORMATS = {
    name: (int(info.nmant), int(info.minexp), float(info.max))
    for name in ("f64", "f32", "f16", "bf16", "e4m3", "e5m2")
    for info in [ml_dtypes.finfo(DTYPES[name])]
}
_FORMATS["tf32"] = (10, -126, (2 - 2.0**-10) * 2.0**127)


def widen(x: Array) -> Array:
    return x.astype(np.float64)


def largest(type_: str) -> float:
    return _FORMATS[type_][2]


def narrow(x: Array, type_: str, mode: str = "rn", flushes: bool = False) -> Array:
    """Rounds float32 or float64 values once, to `type_`."""
    if flushes:
        # The GPU judges a result tiny after rounding it to full precision, which doubling provides.
        tiny = np.abs(widen(narrow(2 * x, type_, mode))) < 2.0 ** (_FORMATS[type_][1] + 1)
        return narrow(np.where(tiny, x * 0, x), type_, mode)
    if mode == "rn" and (type_ in ("f64", "f32", "f16") or (type_ == "bf16" and x.dtype == np.float32)):
        return x.astype(DTYPES[type_])
    x = widen(x)
    fraction_bits, least_exponent, limit = _FORMATS[type_]
    scale = np.maximum(np.frexp(x)[1] - 1, least_exponent) - fraction_bits
    rounded = np.ldexp(TO_INTEGER[mode](np.ldexp(x, -scale)), scale)
    low = -limit if mode in ("rz", "rp") else -np.inf
    high = limit if mode in ("rz", "rm") else np.inf
    return np.where(np.isinf(x), x, np.clip(rounded, low, high)).astype(DTYPES[type_])


def canonical(x: Array, type_: str) -> Array:
    """Replaces every NaN by the one that the GPU's arithmetic gives: all bits set but the sign."""
    is_nan = x != x
    if type_ != "f64" and np.count_nonzero(is_nan):
        x = x.copy()
        x.view(DTYPES[unsigned(type_)])[is_nan] = (
            0x7FFFE000 if type_ == "tf32" else (1 << 8 * x.itemsize - 1) - 1
        )
    return x


def flush(x: Array, type_: str) -> Array:
    """Subnormals become zeros of the same sign."""
    tiny = np.abs(x) < x.dtype.type(2.0 ** _FORMATS[type_][1])
    return np.where(tiny, x * x.dtype.type(0), x)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and its exact error (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def odd_sum(a: Array, b: Array, mode: str = "rn") -> Array:
    """a + b in float64, rounded to odd. `mode` only decides the sign of a zero."""
    total, error = two_sum(a, b)
    if mode == "rm":
        total = np.where(total == 0, -(-a - b), total)
    if not np.count_nonzero(error):
        return total
    inexact = np.abs(error) > 0
    bits = total.view(np.int64) - (inexact & ((error < 0) != (total < 0)))
    return (bits | inexact).view(np.float64)


def step_towards(nearest: Array, error: Array, mode: str) -> Array:
    """From a float64 rounded to nearest, and the sign of what it lacks, to the result in `mode`."""
    up = (error > 0) & ((mode == "rp") | ((mode == "rz") & (nearest < 0)))
    down = (error < 0) & ((mode == "rm") | ((mode == "rz") & (nearest > 0)))
    return np.where(
        up, np.nextafter(nearest, np.inf), np.where(down, np.nextafter(nearest, -np.inf), nearest)
    )


def exactly(exact: Callable[..., Fraction], estimate: Array, operands: tuple[Array, ...], mode: str) -> Array:
    """Float64 results from exact fractions. `estimate` supplies infinities, NaNs and zeros' signs."""
    nearest, error = estimate.copy(), np.zeros_like(estimate)
    for i in np.flatnonzero(np.all(np.isfinite(operands), axis=0)):
        try:
            value = exact(*(Fraction(operand[i]) for operand in operands))
        except ZeroDivisionError:
            continue
        if value == 0:
            continue
        try:
            nearest[i] = float(value)
            error[i] = (value > nearest[i].item()) - (value < nearest[i].item())
        except OverflowError:
            nearest[i], error[i] = (math.inf, -1) if value > 0 else (-math.inf, 1)
    return step_towards(nearest, error, mode)


def fma64(a: Array, b: Array, c: Array, mode: str) -> Array:
    """a * b + c in float64 with one rounding."""
    product = a * b
    # A finite product that overflows must not cancel an infinite c.
    product = np.where(np.isinf(c) & np.isfinite(a) & np.isfinite(b), 0.0, product)
    result = -(-product - c) if mode == "rm" else product + c
    hard = np.ones(len(a), np.bool_)
    if mode == "rn":
        # Boldo and Melquiond's emulation, sound where no step overflows or underflows.
        sizes = np.abs([a, b, np.where(c == 0, 1.0, c)])
        easy = np.all((sizes > 2.0**-400) & (sizes < 2.0**400), axis=0)
        (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
        lost = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
        high, low = two_sum(c, product)
        result = np.where(easy, high + odd_sum(low, lost), result)
        hard = ~easy & (a != 0) & (b != 0)
    result[hard] = exactly(lambda x, y, z: x * y + z, result[hard], (a[hard], b[hard], c[hard]), mode)
    return result


def sqrt64(a: Array, mode: str) -> Array:
    root = np.sqrt(a)
    if mode == "rn":
        return root
    error = np.zeros_like(root)
    for i in np.flatnonzero(np.isfinite(root)):
        rest = Fraction(a[i]) - Fraction(root[i]) ** 2
        error[i] = (rest > 0) - (rest < 0)
    return step_towards(root, error, mode)


def _split(x: Array) -> tuple[Array, Array]:
    """Two halves of 26 bits each (Veltkamp)."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high
