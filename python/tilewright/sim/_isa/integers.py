"""Integer arithmetic, logic and bit fields. Opcodes that also have floating-point forms are passed on."""

from .._base.types import BITS, INTEGERS, SIGNED, SIZES
from .._ptx.program import Malformed, Modifiers
from . import floats
from .forms import Form, Rule, form

_PAIRS = ("u16x2", "s16x2")
# The four selectors that each named mode of prmt stands for, the first in the lowest bits.
_PERMUTATIONS = {
    "f4e": 0x6543_5432_4321_3210,
    "b4e": 0x0123_7012_6701_5670,
    "rc8": 0x3333_2222_1111_0000,
    "ecl": 0x3333_3222_3211_3210,
    "ecr": 0x3210_2210_1110_0000,
    "rc16": 0x3232_1010_3232_1010,
}


def _with_carry(modifiers: Modifiers, type_: str, arity: int, word: str) -> Form:
    """add.cc, addc and their kin."""
    carry_in, carry_out = modifiers.name.endswith("c"), bool(modifiers.take("cc"))
    if type_ in _PAIRS or word == "wide":
        raise Malformed("it has no form with a carry")
    results, sources = (type_,) + ("pred",) * carry_out, (type_,) * arity + ("pred",) * carry_in
    return Form("carry", results, sources, words=(word,), carry_in=carry_in, carry_out=carry_out)


@form("add", "sub", "addc", "subc")
def _sum(modifiers: Modifiers) -> Form:
    if modifiers.name in ("add", "sub") and floats.is_floating(modifiers):
        return floats.rounded(modifiers, modifiers.name, 2)
    type_ = modifiers.need(*INTEGERS, *_PAIRS)
    if modifiers.name.endswith("c") or "cc" in modifiers.words:
        return _with_carry(modifiers, type_, 2, modifiers.name[:3])
    if type_ == "s32" and modifiers.take("sat"):
        return Form(modifiers.name, (type_,), (type_, type_), words=("sat",))
    return Form(modifiers.name, (type_,), (type_, type_), Rule.UPWARD)


@form("mul", "mad", "madc")
def _product(modifiers: Modifiers) -> Form:
    if modifiers.name != "madc" and floats.is_floating(modifiers):
        return floats.rounded(modifiers, "mul", 2) if modifiers.name == "mul" else floats.fma(modifiers)
    type_, part = modifiers.need(*INTEGERS), modifiers.need("lo", "hi", "wide")
    if part == "wide" and SIZES[type_] == 8:
        raise Malformed("there is no wide form for 64 bits")
    result = f"{type_[0]}{16 * SIZES[type_]}" if part == "wide" else type_
    rule = Rule.WHOLE if part == "hi" else Rule.UPWARD
    if modifiers.name == "mul":
        return Form("mul", (result,), (type_, type_), rule, words=(part,))
    if modifiers.name == "madc" or "cc" in modifiers.words:
        return _with_carry(modifiers, type_, 3, part)
    clamp = modifiers.take("sat") if (type_, part) == ("s32", "hi") else ""
    return Form("mad", (result,), (type_, type_, result), rule, words=(part, clamp))


@form("mul24", "mad24")
def _product24(modifiers: Modifiers) -> Form:
    type_, arity = modifiers.need("u32", "s32"), 2 if modifiers.name == "mul24" else 3
    return Form("mul24", (type_,), (type_,) * arity, words=(modifiers.need("lo", "hi"),))


@form("div", "rem")
def _quotient(modifiers: Modifiers) -> Form:
    if modifiers.name == "div" and floats.is_floating(modifiers):
        return floats.quotient(modifiers)
    type_ = modifiers.need(*INTEGERS)
    return Form(modifiers.name, (type_,), (type_, type_))


@form("abs", "neg")
def _sign(modifiers: Modifiers) -> Form:
    if floats.is_floating(modifiers):
        return floats.sign(modifiers)
    type_ = modifiers.need(*SIGNED)
    return Form(modifiers.name, (type_,), (type_,))


@form("min", "max")
def _extremum(modifiers: Modifiers) -> Form:
    if floats.is_floating(modifiers):
        return floats.extremum(modifiers)
    type_ = modifiers.need(*INTEGERS, *_PAIRS)
    return Form(modifiers.name, (type_,), (type_, type_), words=(modifiers.take("relu"),))


@form("sad")
def _absolute_difference(modifiers: Modifiers) -> Form:
    type_ = modifiers.need(*INTEGERS)
    return Form("sad", (type_,), (type_,) * 3)


@form("dp4a", "dp2a")
def _dot(modifiers: Modifiers) -> Form:
    half = modifiers.need("lo", "hi") if modifiers.name == "dp2a" else ""
    a_type, b_type = modifiers.need("u32", "s32"), modifiers.need("u32", "s32")
    parts = f"{a_type[0]}{16 if half else 8}", f"{b_type[0]}8"
    return Form("dot", ("u32",), ("u32",) * 3, words=(*parts, half))


@form("and", "or", "xor", "not")
def _logic(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("pred", *BITS)
    return Form(modifiers.name, (type_,), (type_,) * (1 if modifiers.name == "not" else 2), Rule.BITWISE)


@form("cnot")
def _logical_not(modifiers: Modifiers) -> Form:
    type_ = modifiers.need(*BITS)
    return Form("cnot", (type_,), (type_,))


@form("lop3")
def _three_input_logic(modifiers: Modifiers) -> Form:
    return Form("lop3", (modifiers.need("b32"),), ("b32",) * 4, Rule.BITWISE)


@form("shl", "shr")
def _shift(modifiers: Modifiers) -> Form:
    type_ = modifiers.need(*BITS, *INTEGERS)
    return Form(modifiers.name, (type_,), (type_, "u32"), Rule.MOVED, 1)


@form("shf")
def _funnel_shift(modifiers: Modifiers) -> Form:
    words = modifiers.need("l", "r"), modifiers.need("clamp", "wrap")
    return Form("shf", (modifiers.need("b32"),), ("b32",) * 3, Rule.MOVED, 2, words)


@form("popc", "clz")
def _count(modifiers: Modifiers) -> Form:
    return Form(modifiers.name, ("u32",), (modifiers.need("b32", "b64"),))


@form("bfind")
def _find_top_bit(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("u32", "s32", "u64", "s64")
    return Form("bfind", ("u32",), (type_,), words=(modifiers.take("shiftamt"),))


@form("brev")
def _reverse(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("b32", "b64")
    return Form("brev", (type_,), (type_,), Rule.MOVED, 1)


@form("bfe")
def _extract(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("u32", "s32", "u64", "s64")
    return Form("bfe", (type_,), (type_, "u32", "u32"), Rule.MOVED, 1)


@form("bfi")
def _insert(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("b32", "b64")
    return Form("bfi", (type_,), (type_, type_, "u32", "u32"), Rule.MOVED, 2)


@form("bmsk")
def _mask(modifiers: Modifiers) -> Form:
    words = (modifiers.need("clamp", "wrap"),)
    return Form("bmsk", (modifiers.need("b32"),), ("u32", "u32"), words=words)


@form("szext")
def _extend(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("u32", "s32")
    return Form("szext", (type_,), (type_, "u32"), Rule.MOVED, 1, (modifiers.need("clamp", "wrap"),))


@form("prmt")
def _permute(modifiers: Modifiers) -> Form:
    selectors = _PERMUTATIONS.get(modifiers.take(*_PERMUTATIONS), 0)
    return Form("prmt", (modifiers.need("b32"),), ("b32",) * 3, Rule.MOVED, 2, number=selectors)
