"""Conversions of edge values for random programs, and their answers by exact arithmetic."""

import math
from fractions import Fraction
from typing import NamedTuple

import ml_dtypes
import numpy as np

import tilewright as tw

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"]
TO_WHOLE = {"nearest_even": round, "toward_zero": math.trunc, "down": math.floor, "up": math.ceil}
COUNT, PIECES = 4, 4  # Values in one conversion, and the 16-bit pieces in which each result is stored.
LENGTH = COUNT * PIECES

_POWERS = [2**n + d for n in (7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64) for d in (-1, 0, 1)]
_WHOLE = [0, 1, 448, 465, 57344, 65504, 65519, 65520, *_POWERS]
_REAL = [0.0, 0.5, 0.75, 1.5, 2.5, 127.5, 255.5, 2.0**-10, 2.0**-25, 6e-8, 1e-40, 5e-324, 1e30, 3.4e38, 1e300]


def numpy_type(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def rounded(number, name, rounding="nearest_even"):
    """A number in a float type, as a Python float."""
    info = ml_dtypes.finfo(numpy_type(name))
    largest, saturates = float(info.max), info.bits == 8
    if number == 0 or math.isnan(number):
        return float(number)
    if math.isinf(number):
        return math.copysign(largest, number) if saturates else number
    unit = Fraction(2) ** (max(math.frexp(number)[1] - 1, int(info.minexp)) - int(info.nmant))
    size = abs(TO_WHOLE[rounding](Fraction(number) / unit) * unit)
    if size > largest:
        is_inward = rounding in ("toward_zero", "down" if number > 0 else "up")
        size = largest if saturates or is_inward else math.inf
    return math.copysign(size, number)


class Conversion(NamedTuple):
    """Some values of one type, the type that they become, and how much of that the compiler can see."""

    source: str
    target: str
    values: tuple
    form: str  # A Python "number", a "constant" scalar, a run-time "scalar", a "splat" or a run-time "tile".
    rounding: str | None

    @classmethod
    def random(cls, rng):
        source = rng.choice(INTEGERS + FLOATS + FLOATS[2:] * 2)
        target = rng.choice([*INTEGERS, *INTEGERS, *FLOATS, "bool"])
        forms, roundings = ["constant", "splat", "scalar", "tile"], [None]
        if source in INTEGERS:
            info = np.iinfo(source)
            edges = [s * n for n in _WHOLE for s in (1, -1) if info.min <= s * n <= info.max]
            edges += [int(info.min), int(info.max)] * 3
        else:
            sizes = [*_WHOLE, *_REAL, *[math.inf] * 5]
            edges = [rounded(s * n, source) for n in sizes for s in (1, -1)] + [math.nan] * 12
            forms.append("number")
            if target in INTEGERS or (source in FLOATS[4:] and target in FLOATS[2:]):
                roundings += [None, None, *TO_WHOLE]
        return cls(
            source, target, tuple(rng.choices(edges, k=COUNT)), rng.choice(forms), rng.choice(roundings)
        )

    def answer(self, value):
        if self.target == "bool":
            return value != 0
        if self.target in FLOATS:
            if self.source in INTEGERS and self.target in FLOATS[:4]:  # Through float32, as in torch.
                value = rounded(value, "float32")
            return rounded(value, self.target, self.rounding or "nearest_even")
        low, high = int(np.iinfo(self.target).min), int(np.iinfo(self.target).max)
        if self.source in INTEGERS:
            return (value - low) % (high - low + 1) + low
        if math.isnan(value):
            return 0
        return min(
            max(value if math.isinf(value) else TO_WHOLE[self.rounding or "toward_zero"](value), low), high
        )

    def expected(self):
        """What `store` writes."""
        answers = [self.answer(value) for value in self.values]
        patterns = [1 if answer != answer else bits_of(answer, self.target) for answer in answers]
        return [pattern >> 16 * piece & 0xFFFF for piece in range(PIECES) for pattern in patterns]

    def store(self, out, zero):
        """In a kernel, converts the values and stores the results' bits. `zero` is a run-time 0."""
        unsigned = f"uint{8 * numpy_type(self.source).itemsize}"
        if self.form in ("scalar", "tile"):
            hidden = [tw.cast(bits_of(v, self.source), unsigned) ^ zero.to(unsigned) for v in self.values]
            sources = [bits.bitcast(self.source) for bits in hidden]
        else:
            sources = [v if self.form == "number" else tw.cast(v, self.source) for v in self.values]
        if self.form == "tile":
            whole = tw.concatenate([tw.broadcast_to(source, (1,)) for source in sources], 0)
            self._store_one(out + tw.arange(COUNT), whole)
            return
        for i, source in enumerate(sources):
            if self.form == "splat":
                self._store_one(out + i + tw.arange(1), tw.broadcast_to(source, (1,)))
            else:
                self._store_one(out + i, source)

    def _store_one(self, out, source):
        result = tw.cast(source, self.target, rounding=self.rounding)
        bits = (result if self.target == "bool" else result.bitcast(f"uint{result.dtype.bits}")).to(tw.uint64)
        if self.target in FLOATS:
            bits = tw.where(result != result, 1, bits)  # Any NaN will do.
        for piece in tw.static_range(PIECES):
            tw.store(out + piece * COUNT, (bits >> 16 * piece & 0xFFFF).to(tw.float32))


def bits_of(value, name):
    return int.from_bytes(np.array(value, numpy_type(name)).tobytes(), "little")
