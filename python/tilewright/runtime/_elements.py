"""Element types by their names in the IR, and the array types that hold them."""

from typing import NamedTuple


class Element(NamedTuple):
    """An element type in memory."""

    size: int  # In bytes.
    # The dtypes that may hold it, the natural one first. numpy, ml_dtypes and torch agree on these names.
    # Integers in the IR have no sign, and an unsigned array is taken as the raw bits of any type.
    dtypes: tuple[str, ...]


ELEMENTS = {
    "i1": Element(1, ("bool", "int8", "uint8")),
    "i8": Element(1, ("int8", "uint8", "bool")),
    **{f"i{bits}": Element(bits // 8, (f"int{bits}", f"uint{bits}")) for bits in (16, 32, 64)},
    **{f"u{bits}": Element(bits // 8, (f"uint{bits}",)) for bits in (8, 16, 32, 64)},
    "f8E4M3FN": Element(1, ("float8_e4m3fn", "uint8")),
    "f8E5M2": Element(1, ("float8_e5m2", "uint8")),
    "bf16": Element(2, ("bfloat16", "uint16")),
    **{f"f{bits}": Element(bits // 8, (f"float{bits}", f"uint{bits}")) for bits in (16, 32, 64)},
    "ptr": Element(8, ("uint64", "int64")),
}


def is_integer(name: str) -> bool:
    return name[0] in "iu"


def integer_range(name: str) -> range:
    """The Python integers that an integer type takes."""
    bits = int(name[1:])
    return range(1 << bits) if name[0] == "u" or bits == 1 else range(-(1 << bits - 1), 1 << bits - 1)
