"""Moves, conversions, comparisons and selections."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ._decoder import Decoder
from ._floating import Compute, relu, saturate
from ._program import Malformed, Modifiers, Run, instruction
from ._pure import Form, build, form, moved, packed, whole
from ._rounding import (
    MODES,
    TO_INTEGER,
    canonical,
    flush,
    largest,
    narrow,
    odd_sum,
    step_towards,
    two_sum,
    widen,
)
from ._types import BITS, DTYPES, FLOATS, INTEGERS, PAIRS, SIZES, Array, unsigned

if TYPE_CHECKING:
    from ._lanes import Lanes

_WHOLE_NUMBERS = ("u8", "s8", *INTEGERS)
_CONVERTIBLE = (*_WHOLE_NUMBERS, *FLOATS, "tf32", "e4m3x2", "e5m2x2")
_CLOCKS = {
    "%clock": 0,
    "%clock64": 0,
    "%clock_hi": 32,
    "%globaltimer": 0,
    "%globaltimer_lo": 0,
    "%globaltimer_hi": 32,
}


@instruction("mov")
def _move(decoder: Decoder, modifiers: Modifiers) -> Run:
    result, source = decoder.take(2)
    if source in _CLOCKS:
        type_, dest = unsigned(modifiers.need(*BITS, *INTEGERS)), decoder.dest(result)

        def read_clock(x: Lanes) -> None:
            x.put(type_, dest, np.uint64(x.machine.read_clock() >> _CLOCKS[source]).astype(DTYPES[type_]))
            x.block.polled(x, b"", lambda: "the clock")

        return read_clock
    run = build(decoder, modifiers, _move_form)
    decoder.op.is_move = decoder.op.reads[-1] not in decoder.program.constants
    return run


def _move_form(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("pred", "b8", "u8", "s8", *BITS, *INTEGERS, *FLOATS)
    outputs, inputs = modifiers.shape
    if outputs == inputs == 1:
        type_ = type_ if type_ in ("f32", "f64") else unsigned(type_)
        return Form(lambda a: a, (type_,), (type_,), moved(0))
    count, full = max(outputs, inputs), unsigned(type_)
    width = 8 * SIZES[type_] // count
    if min(outputs, inputs) > 1 or count not in (2, 4) or width < 8:
        raise Malformed("it can pack or unpack two or four registers")
    part = f"u{width}"

    def split(a: Array) -> tuple[Array, ...]:
        return tuple(a.copy().view(DTYPES[part]).reshape(-1, count).T)

    def join(*parts: Array) -> Array:
        joined = np.empty((len(parts[0]), count), DTYPES[part])
        for i, values in enumerate(parts):
            joined[:, i] = values
        return joined.view(DTYPES[full])[:, 0]

    if outputs > 1:
        return Form(split, (part,) * count, (full,), moved(0))
    return Form(join, (full,), (part,) * count, moved(*range(count)))


@form("cvt")
def _convert(modifiers: Modifiers) -> Form:
    to, from_ = modifiers.need(*_CONVERTIBLE), modifiers.need(*_CONVERTIBLE)
    if from_ in PAIRS if to not in PAIRS else from_ != "f32" and from_ not in PAIRS:
        raise Malformed("it has no form with these types")
    if from_ not in _WHOLE_NUMBERS:
        return (_float_to_integer if to in _WHOLE_NUMBERS else _float_to_float)(modifiers, to, from_)
    if to not in _WHOLE_NUMBERS:
        return _integer_to_float(modifiers, to, from_)
    dtype = DTYPES[to]
    if not modifiers.take("sat"):
        return Form(lambda a: a.astype(dtype), (to,), (from_,), moved(0))
    ranges = np.iinfo(dtype), np.iinfo(DTYPES[from_])
    low, high = max(r.min for r in ranges), min(r.max for r in ranges)
    return Form(lambda a: np.clip(a, low, high).astype(dtype), (to,), (from_,))


@form("cvt.pack")
def _pack_saturated(modifiers: Modifiers) -> Form:
    modifiers.need("sat")
    to = modifiers.need("u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2")
    modifiers.need("s32")
    width = int(to[1:])
    low = -(1 << width - 1) if to[0] == "s" else 0

    def compute(a: Array, b: Array, rest: Array | int = 0) -> Array:
        a, b = (np.clip(v, low, low + (1 << width) - 1).view(np.uint32) & (1 << width) - 1 for v in (a, b))
        return rest << 2 * width | a << width | b

    return Form(compute, ("u32",), ("s32", "s32", *([modifiers.need("b32")] if width < 16 else [])))


def _integer_to_float(modifiers: Modifiers, to: str, from_: str) -> Form:
    mode, clamps = modifiers.take(*MODES, default="rn"), modifiers.take("sat")
    modifiers.take("ftz")

    def compute(a: Array) -> Array:
        if a.itemsize < 8:
            result = widen(a) if to == "f64" else narrow(widen(a), to, mode)
        else:
            high, low = widen(a >> 32 << 32), widen(a & 0xFFFFFFFF)
            result = (
                step_towards(*two_sum(high, low), mode)
                if to == "f64"
                else narrow(odd_sum(high, low), to, mode)
            )
        return saturate(result) if clamps else result

    return Form(compute, (to,), (from_,))


def _float_to_integer(modifiers: Modifiers, to: str, from_: str) -> Form:
    to_integer = TO_INTEGER[modifiers.need(*(mode + "i" for mode in MODES))[:2]]
    ftz, dtype = modifiers.take("ftz"), DTYPES[to]
    modifiers.take("sat")
    limits = np.iinfo(dtype)
    # NaN gives 0, except where either type has 64 bits: then only the top bit is set.
    for_nan = np.array(1 << limits.bits - 1 if 8 in (SIZES[to], SIZES[from_]) else 0, np.uint64).astype(dtype)

    def compute(a: Array) -> Array:
        x = to_integer(widen(flush(a, from_) if ftz else a))
        inside = np.maximum(x, float(limits.min)).astype(dtype)
        return np.where(x != x, for_nan, np.where(x >= float(limits.max), dtype.type(limits.max), inside))

    return Form(compute, (to,), (from_,))


def _float_to_float(modifiers: Modifiers, to: str, from_: str) -> Form:
    mode = modifiers.take(*MODES, *["rna"] * (to == "tf32"), *(mode + "i" for mode in MODES), default="rn")
    ftz, finite = modifiers.take("ftz"), modifiers.take("satfinite")
    clamp = {"sat": saturate, "relu": relu, "": None}[modifiers.take("sat", "relu")]
    element, source = PAIRS.get(to, to), PAIRS.get(from_, from_)

    def one(a: Array) -> Array:
        if ftz and source == "f32" and element != "f16":
            a = flush(a, source)
        x = a if source == "f32" else widen(a)
        if finite:
            x = np.clip(x, -largest(element), largest(element))
        if mode.endswith("i"):
            result = TO_INTEGER[mode[:2]](x).astype(DTYPES[element])
        else:
            result = narrow(x, element, mode, bool(ftz) and element == "f32")
        if clamp:
            result = clamp(result)
        return result if source == "f64" and element == "f32" else canonical(result, element)

    def two(high: Array, low: Array) -> Array:
        both = np.empty((len(low), 2), low.dtype)
        both[:, 0], both[:, 1] = low, high
        return one(both)

    def ties_away(a: Array) -> Array:
        # The GPU does this in integers, so a NaN loses the low bits of its payload.
        bits = (a + np.where(np.isfinite(a.view(np.float32)), 0x1000, 0).astype(np.uint32)) & 0xFFFFE000
        return np.where(np.isfinite(bits.view(np.float32)), bits, bits - 0x2000) if finite else bits

    if mode == "rna":
        return Form(ties_away, ("u32",), ("u32",))
    if from_ == to and mode == "rn" and not ftz and not clamp:
        return Form(lambda a: a, (to,), (to,))
    if (from_, to) == ("bf16", "f32") and not ftz and not clamp:
        return Form(lambda a: a.astype(np.uint32) << 16, ("u32",), ("u16",))
    if to in PAIRS and from_ not in PAIRS:
        return Form(two, (to,), (from_, from_), packed)
    return Form(one, (to,), (from_,))


_ORDERED: dict[str, Compute] = {
    "eq": operator.eq,
    "ne": lambda a, b: (a < b) | (a > b),
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "num": lambda a, b: (a == a) & (b == b),
}
_OPPOSITES = {"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "nan": "num"}
_UNSIGNED_NAMES = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_COMBINE: dict[str, Compute] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def _comparison(modifiers: Modifiers, type_: str) -> Callable[[Array, Array], Array]:
    name = modifiers.need(*_ORDERED, *(_OPPOSITES if type_ in FLOATS else _UNSIGNED_NAMES))
    if type_ not in FLOATS:
        return operator.ne if name == "ne" else _ORDERED[_UNSIGNED_NAMES.get(name, name)]
    ftz, element, test = modifiers.take("ftz"), PAIRS.get(type_, type_), _ORDERED[_OPPOSITES.get(name, name)]

    def compare(a: Array, b: Array) -> Array:
        outcome = test(flush(a, element), flush(b, element)) if ftz else test(a, b)
        return ~outcome if name in _OPPOSITES else outcome

    return compare


@form("setp")
def _set_predicate(modifiers: Modifiers) -> Form:
    type_ = modifiers.need(*BITS, *INTEGERS, *FLOATS)
    compare, combine = _comparison(modifiers, type_), _COMBINE.get(modifiers.take(*_COMBINE))
    count = modifiers.shape[0]
    if count == 1 and combine is None and type_ not in PAIRS:
        return Form(compare, ("pred",), (type_, type_))

    def compute(a: Array, b: Array, c: Array | None = None) -> Array | tuple[Array, ...]:
        outcome = compare(a, b)
        both = tuple(outcome.T) if type_ in PAIRS else (outcome, ~outcome)
        both = tuple(combine(one, c) for one in both) if combine else both
        return both if count == 2 else both[0]

    return Form(compute, ("pred",) * min(count, 2), (type_, type_) + ("pred",) * bool(combine))


@form("set")
def _set(modifiers: Modifiers) -> Form:
    to, type_ = modifiers.need(*INTEGERS, *FLOATS), modifiers.need(*BITS, *INTEGERS, *FLOATS)
    compare, combine = _comparison(modifiers, type_), _COMBINE.get(modifiers.take(*_COMBINE))
    to = "u16x2" if type_ in PAIRS and to in INTEGERS else to

    def compute(a: Array, b: Array, c: Array | None = None) -> Array:
        outcome = combine(compare(a, b).T, c).T if combine else compare(a, b)
        return outcome.astype(DTYPES[to]) if to in FLOATS else -outcome.astype(DTYPES[to])

    return Form(compute, (to,), (type_, type_) + ("pred",) * bool(combine), whole)


@form("selp")
def _select(modifiers: Modifiers) -> Form:
    type_ = modifiers.need(*BITS, *INTEGERS, "f32", "f64")
    return Form(lambda a, b, p: np.where(p, a, b), (type_,), (type_, type_, "pred"), moved(0, 1))


@form("slct")
def _select_by_sign(modifiers: Modifiers) -> Form:
    type_, tested = modifiers.need(*BITS, *INTEGERS, "f32", "f64"), modifiers.need("s32", "f32")
    ftz = modifiers.take("ftz")

    def compute(a: Array, b: Array, c: Array) -> Array:
        return np.where((flush(c, "f32") if ftz else c) >= 0, a, b)

    return Form(compute, (type_,), (type_, type_, tested), moved(0, 1))
