"""Integer arithmetic. Opcodes that also have floating-point forms are passed on from here."""

from collections.abc import Callable

import numpy as np

from . import _floating
from ._program import Malformed, Modifiers
from ._pure import Form, form, upward, whole
from ._types import DTYPES, INTEGERS, SIGNED, SIZES, Array, unsigned

_PAIRS = ("u16x2", "s16x2")


def _doubled(type_: str) -> str:
    if SIZES[type_] == 8:
        raise Malformed("there is no wide form for 64 bits")
    return f"{type_[0]}{16 * SIZES[type_]}"


def _clamp32(x: Array) -> Array:
    return np.clip(x, -(2**31), 2**31 - 1).astype(np.int32)


def high_half(a: Array, b: Array) -> Array:
    """The upper half of the full product."""
    if a.itemsize < 8:
        wide = np.dtype(f"{a.dtype.kind}8")
        return (a.astype(wide) * b.astype(wide) >> 8 * a.itemsize).astype(a.dtype)
    x, y, low = a.view(np.uint64), b.view(np.uint64), np.uint64(0xFFFFFFFF)
    middle = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32)
    other = (x & low) * (y >> 32) + (middle & low)
    high = ((x >> 32) * (y >> 32) + (middle >> 32) + (other >> 32)).view(a.dtype)
    return high - np.where(a < 0, b, 0) - np.where(b < 0, a, 0)


def _with_carry(
    modifiers: Modifiers, type_: str, terms: Callable[..., tuple[Array, Array]], arity: int
) -> Form:
    """add.cc, addc and their kin. `terms` gives the two values to add or subtract."""
    carry_in, carry_out = modifiers.name.endswith("c"), bool(modifiers.take("cc"))
    subtracts, bits = modifiers.name.startswith("sub"), DTYPES[unsigned(type_)]

    def compute(*values: Array) -> Array | tuple[Array, Array]:
        a, b = (term.view(bits) for term in terms(*values[:arity]))
        carry = values[arity].astype(bits) if carry_in else bits.type(0)
        if subtracts:
            total, out = a - b - carry, (a < b) | (a - b < carry)
        else:
            total, out = a + b + carry, (a + b < a) | (a + b + carry < carry)
        return (total.view(DTYPES[type_]), out) if carry_out else total.view(DTYPES[type_])

    results, sources = (type_,) + ("pred",) * carry_out, (type_,) * arity + ("pred",) * carry_in
    return Form(compute, results, sources, carry_in=carry_in, carry_out=carry_out)


@form("add", "sub", "addc", "subc")
def _sum(modifiers: Modifiers) -> Form:
    if modifiers.name in ("add", "sub") and _floating.is_floating(modifiers):
        return _floating.sum_form(modifiers)
    type_ = modifiers.need(*INTEGERS, *_PAIRS)
    if modifiers.name.endswith("c") or "cc" in modifiers.words:
        return _with_carry(modifiers, type_, lambda a, b: (a, b), 2)
    operation = np.add if modifiers.name == "add" else np.subtract
    if type_ == "s32" and modifiers.take("sat"):
        return Form(lambda a, b: _clamp32(operation(a.astype(np.int64), b)), (type_,), (type_, type_))
    return Form(operation, (type_,), (type_, type_), upward)


@form("mul", "mad", "madc")
def _product(modifiers: Modifiers) -> Form:
    if modifiers.name != "madc" and _floating.is_floating(modifiers):
        return (_floating.product_form if modifiers.name == "mul" else _floating.fma_form)(modifiers)
    type_, part = modifiers.need(*INTEGERS), modifiers.need("lo", "hi", "wide")
    result = _doubled(type_) if part == "wide" else type_
    dtype = DTYPES[result]
    products: dict[str, Callable[[Array, Array], Array]] = {
        "lo": np.multiply,
        "hi": high_half,
        "wide": lambda a, b: np.multiply(a, b, dtype=dtype),
    }
    product = products[part]
    rule = whole if part == "hi" else upward
    if modifiers.name == "mul":
        return Form(product, (result,), (type_, type_), rule)
    if modifiers.name == "madc" or "cc" in modifiers.words:
        return _with_carry(modifiers, type_, lambda a, b, c: (product(a, b), c), 3)
    if (type_, part) == ("s32", "hi") and modifiers.take("sat"):
        return Form(lambda a, b, c: _clamp32(product(a, b).astype(np.int64) + c), (type_,), (type_,) * 3)
    return Form(lambda a, b, c: product(a, b) + c, (result,), (type_, type_, result), rule)


@form("mul24", "mad24")
def _product24(modifiers: Modifiers) -> Form:
    type_, shift = modifiers.need("u32", "s32"), 16 * (modifiers.need("lo", "hi") == "hi")

    def compute(a: Array, b: Array, c: Array | int = 0) -> Array:
        return ((a << 8 >> 8).astype(np.int64) * (b << 8 >> 8) >> shift).astype(a.dtype) + c

    return Form(compute, (type_,), (type_,) * (2 if modifiers.name == "mul24" else 3))


@form("div", "rem")
def _quotient(modifiers: Modifiers) -> Form:
    if modifiers.name == "div" and _floating.is_floating(modifiers):
        return _floating.quotient_form(modifiers)
    type_, wants_rest = modifiers.need(*INTEGERS), modifiers.name == "rem"

    def compute(a: Array, b: Array) -> Array:
        # PTX leaves a division by zero open; the H100 sets every bit.
        rest = np.fmod(a, b)
        return np.where(b == 0, ~np.zeros_like(a), rest if wants_rest else (a - rest) // b)

    return Form(compute, (type_,), (type_, type_))


@form("abs", "neg")
def _sign(modifiers: Modifiers) -> Form:
    if _floating.is_floating(modifiers):
        return _floating.sign_form(modifiers)
    type_ = modifiers.need(*SIGNED)
    return Form(np.abs if modifiers.name == "abs" else np.negative, (type_,), (type_,))


@form("min", "max")
def _extremum(modifiers: Modifiers) -> Form:
    if _floating.is_floating(modifiers):
        return _floating.extremum_form(modifiers)
    type_ = modifiers.need(*INTEGERS, *_PAIRS)
    choose = np.minimum if modifiers.name == "min" else np.maximum
    if modifiers.take("relu"):
        return Form(lambda a, b: np.maximum(choose(a, b), 0), (type_,), (type_, type_))
    return Form(choose, (type_,), (type_, type_))


@form("sad")
def _absolute_difference(modifiers: Modifiers) -> Form:
    type_ = modifiers.need(*INTEGERS)
    return Form(lambda a, b, c: c + np.where(a < b, b - a, a - b), (type_,), (type_,) * 3)


@form("dp4a", "dp2a")
def _dot(modifiers: Modifiers) -> Form:
    half = modifiers.need("lo", "hi") if modifiers.name == "dp2a" else ""
    a_type, b_type = modifiers.need("u32", "s32"), modifiers.need("u32", "s32")
    a_part, b_part = DTYPES[f"{a_type[0]}{16 if half else 8}"], DTYPES[f"{b_type[0]}8"]
    chosen = {"": slice(0, 4), "lo": slice(0, 2), "hi": slice(2, 4)}[half]

    def compute(a: Array, b: Array, c: Array) -> Array:
        left = a.copy().view(a_part).reshape(len(a), -1).astype(np.int64)
        return (left * b.copy().view(b_part).reshape(-1, 4)[:, chosen]).sum(1).astype(np.uint32) + c

    return Form(compute, ("u32",), ("u32",) * 3)
