"""Moves, conversions, comparisons and selections."""

from .._base.types import BITS, FLOATS, INTEGERS, PAIRS, SIZES, unsigned
from .._ptx.decoder import Decoder, instruction
from .._ptx.program import Action, Malformed, Modifiers
from .floats import MODES
from .forms import Form, Rule, build, form

_WHOLE_NUMBERS = ("u8", "s8", *INTEGERS)
_CONVERTIBLE = (*_WHOLE_NUMBERS, *FLOATS, "tf32", "e4m3x2", "e5m2x2")
_TO_WHOLE = tuple(mode + "i" for mode in MODES)
_CLOCKS = {
    "%clock": 0,
    "%clock64": 0,
    "%clock_hi": 32,
    "%globaltimer": 0,
    "%globaltimer_lo": 0,
    "%globaltimer_hi": 32,
}
# A bit for each outcome that passes: less, equal, greater and unordered.
_ORDERED = {"eq": 2, "ne": 5, "lt": 1, "le": 3, "gt": 4, "ge": 6, "num": 7}
_FLOAT_TESTS = _ORDERED | {"equ": 10, "neu": 13, "ltu": 9, "leu": 11, "gtu": 12, "geu": 14, "nan": 8}
_INTEGER_TESTS = _ORDERED | {"lo": 1, "ls": 3, "hi": 4, "hs": 6}


@instruction("mov")
def _move(decoder: Decoder, modifiers: Modifiers) -> Action:
    result, source = decoder.take(2)
    if source in _CLOCKS:
        decoder.op.is_unsteady = True
        return (
            "read_clock",
            decoder.dest(result),
            _CLOCKS[source],
            8 * SIZES[modifiers.need(*BITS, *INTEGERS)],
        )
    action = build(_move_form, decoder, modifiers)
    decoder.op.is_move = decoder.op.reads[-1] not in decoder.program.constants
    return action


def _move_form(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("pred", "b8", "u8", "s8", *BITS, *INTEGERS, *FLOATS)
    outputs, inputs = modifiers.shape
    if outputs == inputs == 1:
        type_ = type_ if type_ in ("f32", "f64") else unsigned(type_)
        return Form("mov", (type_,), (type_,), Rule.MOVED, 1)
    count, full = max(outputs, inputs), unsigned(type_)
    width = 8 * SIZES[type_] // count
    if min(outputs, inputs) > 1 or count not in (2, 4) or width < 8:
        raise Malformed("it can pack or unpack two or four registers")
    parts = (f"u{width}",) * count
    if outputs > 1:
        return Form("mov", parts, (full,), Rule.MOVED, 1)
    return Form("mov", (full,), parts, Rule.MOVED, count)


@form("cvt")
def _convert(modifiers: Modifiers) -> Form:
    to, from_ = modifiers.need(*_CONVERTIBLE), modifiers.need(*_CONVERTIBLE)
    if from_ in PAIRS if to not in PAIRS else from_ != "f32" and from_ not in PAIRS:
        raise Malformed("it has no form with these types")
    take = modifiers.take
    if from_ in _WHOLE_NUMBERS and to in _WHOLE_NUMBERS:
        if take("sat"):
            return Form("cvt", (to,), (from_,), words=("sat",))
        return Form("cvt", (to,), (from_,), Rule.MOVED, 1)
    if from_ in _WHOLE_NUMBERS or to in _WHOLE_NUMBERS:
        mode = take(*MODES) if from_ in _WHOLE_NUMBERS else modifiers.need(*_TO_WHOLE)
        return Form("cvt", (to,), (from_,), words=(mode, take("ftz"), take("sat")))
    mode = take(*MODES, *["rna"] * (to == "tf32"), *_TO_WHOLE)
    words = mode, take("ftz"), take("satfinite"), take("sat", "relu")
    if to in PAIRS and from_ not in PAIRS:
        return Form("cvt", (to,), (from_, from_), Rule.PACKED, words=words)
    return Form("cvt", (to,), (from_,), words=words)


@form("cvt.pack")
def _pack_saturated(modifiers: Modifiers) -> Form:
    modifiers.need("sat")
    to = modifiers.need("u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2")
    modifiers.need("s32")
    width = int(to[1:])
    sources = ("s32", "s32", *([modifiers.need("b32")] if width < 16 else []))
    return Form("cvt.pack", ("u32",), sources, words=(to[0],), number=width)


def _comparison(modifiers: Modifiers, results: tuple[str, ...], type_: str) -> Form:
    tests = _FLOAT_TESTS if type_ in FLOATS else _INTEGER_TESTS
    passing, ftz = tests[modifiers.need(*tests)], modifiers.take("ftz") if type_ in FLOATS else ""
    combine = modifiers.take("and", "or", "xor")
    sources = (type_, type_) + ("pred",) * bool(combine)
    return Form(modifiers.name, results, sources, words=(ftz, combine), number=passing)


@form("setp")
def _set_predicate(modifiers: Modifiers) -> Form:
    type_ = modifiers.need(*BITS, *INTEGERS, *FLOATS)
    return _comparison(modifiers, ("pred",) * min(modifiers.shape[0], 2), type_)


@form("set")
def _set(modifiers: Modifiers) -> Form:
    to, type_ = modifiers.need(*INTEGERS, *FLOATS), modifiers.need(*BITS, *INTEGERS, *FLOATS)
    return _comparison(modifiers, ("u16x2" if type_ in PAIRS and to in INTEGERS else to,), type_)


@form("selp")
def _select(modifiers: Modifiers) -> Form:
    type_ = modifiers.need(*BITS, *INTEGERS, "f32", "f64")
    return Form("selp", (type_,), (type_, type_, "pred"), Rule.MOVED, 2)


@form("slct")
def _select_by_sign(modifiers: Modifiers) -> Form:
    type_, tested = modifiers.need(*BITS, *INTEGERS, "f32", "f64"), modifiers.need("s32", "f32")
    return Form("slct", (type_,), (type_, type_, tested), Rule.MOVED, 2, (modifiers.take("ftz"),))
