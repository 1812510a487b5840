"""Logic, shifts, bit fields and byte permutations."""

from collections.abc import Callable

import numpy as np

from ._program import Modifiers
from ._pure import Form, bitwise, form, moved
from ._types import BITS, DTYPES, INTEGERS, SIZES, Array

_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert}
_ALL = ~np.uint64(0)


def _low_bits(count: Array) -> Array:
    """Masks of `count` bits, as uint64. numpy's shifts by the width or more give 0, as PTX's do."""
    return ~(_ALL << count.astype(np.uint64))


def _bit_length(x: Array) -> Array:
    high, low = np.frexp((x >> 32).astype(np.float64))[1], np.frexp(x.astype(np.uint32).astype(np.float64))[1]
    return np.where(high > 0, high + 32, low).astype(np.uint32)


@form(*_LOGIC)
def _logic(modifiers: Modifiers) -> Form:
    type_, operation = modifiers.need("pred", *BITS), _LOGIC[modifiers.name]
    return Form(operation, (type_,), (type_,) * operation.nin, bitwise)


@form("cnot")
def _logical_not(modifiers: Modifiers) -> Form:
    type_ = modifiers.need(*BITS)
    return Form(lambda a: a == 0, (type_,), (type_,))


def _lookup(a: Array, b: Array, c: Array, table: Array) -> Array:
    result = np.zeros_like(a)
    for row in range(8):
        if table[0] >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


@form("lop3")
def _three_input_logic(modifiers: Modifiers) -> Form:
    modifiers.need("b32")
    return Form(_lookup, ("b32",), ("b32",) * 4, bitwise)


@form("shl", "shr")
def _shift(modifiers: Modifiers) -> Form:
    type_ = modifiers.need(*BITS, *INTEGERS)
    operation, dtype = np.left_shift if modifiers.name == "shl" else np.right_shift, DTYPES[type_]
    compute: Callable[[Array, Array], Array] = operation
    if dtype not in (np.uint32, np.uint64):
        compute = lambda a, n: operation(a, np.minimum(n, 64).astype(dtype))  # noqa: E731
    return Form(compute, (type_,), (type_, "u32"), moved(0))


@form("shf")
def _funnel_shift(modifiers: Modifiers) -> Form:
    left, clamps = modifiers.need("l", "r") == "l", modifiers.need("clamp", "wrap") == "clamp"

    def compute(low: Array, high: Array, n: Array) -> Array:
        both, n = high.astype(np.uint64) << 32 | low, np.minimum(n, 32) if clamps else n & 31
        return (both << n >> 32 if left else both >> n).astype(np.uint32)

    return Form(compute, (modifiers.need("b32"),), ("b32",) * 3, moved(0, 1))


@form("popc", "clz")
def _count(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("b32", "b64")
    if modifiers.name == "popc":
        return Form(np.bitwise_count, ("u32",), (type_,))
    return Form(lambda a: 8 * SIZES[type_] - _bit_length(a.astype(np.uint64)), ("u32",), (type_,))


@form("bfind")
def _find_top_bit(modifiers: Modifiers) -> Form:
    type_, as_shift = modifiers.need("u32", "s32", "u64", "s64"), modifiers.take("shiftamt")

    def compute(a: Array) -> Array:
        length = _bit_length(np.where(a < 0, ~a, a).astype(np.uint64))
        return np.where(
            length == 0, np.uint32(0xFFFFFFFF), 8 * SIZES[type_] - length if as_shift else length - 1
        )

    return Form(compute, ("u32",), (type_,))


@form("brev")
def _reverse(modifiers: Modifiers) -> Form:
    def compute(a: Array) -> Array:
        return np.packbits(np.unpackbits(a.byteswap().view(np.uint8)), bitorder="little").view(a.dtype)

    type_ = modifiers.need("b32", "b64")
    return Form(compute, (type_,), (type_,), moved(0))


@form("bfe")
def _extract(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("u32", "s32", "u64", "s64")
    width = 8 * SIZES[type_]

    def compute(a: Array, start: Array, length: Array) -> Array:
        if width == 32:
            start, length = start & 0xFF, length & 0xFF
        start, length = np.minimum(start, width), np.minimum(length, width)
        shifted, mask = a >> start.astype(a.dtype), _low_bits(length).astype(a.dtype)
        if type_[0] == "u":
            return shifted & mask
        negative = (length > 0) & (shifted >> (length - 1).astype(a.dtype) & 1 != 0)
        return np.where(negative, shifted | ~mask, shifted & mask)

    return Form(compute, (type_,), (type_, "u32", "u32"), moved(0))


@form("bfi")
def _insert(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("b32", "b64")

    def compute(field: Array, base: Array, start: Array, length: Array) -> Array:
        if type_ == "b32":
            start, length = start & 0xFF, length & 0xFF
        mask = (_low_bits(length) << start).astype(base.dtype)
        return base & ~mask | field << start & mask

    return Form(compute, (type_,), (type_, type_, "u32", "u32"), moved(0, 1))


@form("bmsk")
def _mask(modifiers: Modifiers) -> Form:
    wraps = modifiers.need("clamp", "wrap") == "wrap"

    def compute(start: Array, length: Array) -> Array:
        return (_low_bits(length & 31) << (start & 31) if wraps else _low_bits(length) << start).astype(
            np.uint32
        )

    return Form(compute, (modifiers.need("b32"),), ("u32", "u32"))


@form("szext")
def _extend(modifiers: Modifiers) -> Form:
    type_, wraps = modifiers.need("u32", "s32"), modifiers.need("clamp", "wrap") == "wrap"

    def compute(a: Array, length: Array) -> Array:
        spare = (32 - (length & 31 if wraps else np.minimum(length, 32))).astype(a.dtype)
        return a << spare >> spare

    return Form(compute, (type_,), (type_, "u32"), moved(0))


# The four selectors that each named mode of prmt stands for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}
_NIBBLES = np.arange(0, 16, 4, dtype=np.uint32)


@form("prmt")
def _permute(modifiers: Modifiers) -> Form:
    mode = modifiers.take(*_PERMUTATIONS)

    def compute(a: Array, b: Array, selector: Array) -> Array:
        if mode:
            selector = np.array(_PERMUTATIONS[mode], np.uint32)[selector & 3]
        nibbles = selector[:, None] >> _NIBBLES
        chosen = ((b.astype(np.uint64) << 32 | a)[:, None] >> (nibbles << 3 & 56)).astype(np.int8)
        return np.where(nibbles & 8, chosen >> 7, chosen).view(np.uint32)[:, 0]

    return Form(compute, (modifiers.need("b32"),), ("b32",) * 3, moved(0, 1))
