"""PTX's types as numpy sees them, and sets of threads as Python integers (bit i is thread i)."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

WARP = 32
WARPGROUP = 128
FULL_WARP = 0xFFFFFFFF

BITS = ("b16", "b32", "b64")
UNSIGNED = ("u16", "u32", "u64")
SIGNED = ("s16", "s32", "s64")
INTEGERS = UNSIGNED + SIGNED
HALVES = ("f16", "bf16", "f16x2", "bf16x2")
FLOATS = ("f32", "f64", *HALVES)

DTYPES: dict[str, np.dtype[Any]] = {
    "pred": np.dtype(np.bool_),
    **{f"{kind}{8 * size}": np.dtype(f"u{size}") for kind in "bu" for size in (1, 2, 4, 8)},
    **{f"s{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "tf32": np.dtype(np.float32),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
# A packed pair is read as an array with a last axis of 2, low half first.
PAIRS = {f"{name}x2": name for name in ("f16", "bf16", "e4m3", "e5m2", "u16", "s16")}
DTYPES.update({pair: DTYPES[element] for pair, element in PAIRS.items()})
SIZES = {name: dtype.itemsize * (2 if name in PAIRS else 1) for name, dtype in DTYPES.items()}

# How atomics and reductions across a warp combine integers.
COMBINERS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def unsigned(type_: str) -> str:
    """The unsigned type that holds the bits of `type_`."""
    return type_ if type_ == "pred" else f"u{8 * SIZES[type_]}"


def all_ones(type_: str) -> np.uint64:
    return np.uint64(1 if type_ == "pred" else (1 << 8 * SIZES[type_]) - 1)


def to_bits(values: Array, type_: str) -> Array:
    """The bit patterns of values of `type_`, one uint64 a thread."""
    values = np.ascontiguousarray(values, DTYPES[type_])
    return values.view(DTYPES[unsigned(type_)]).reshape(-1).astype(np.uint64)


def from_bits(bits: Array, type_: str) -> Array:
    """The inverse of `to_bits`; bits beyond the type's width are dropped."""
    values = bits.astype(DTYPES[unsigned(type_)]).view(DTYPES[type_])
    return values.reshape(-1, 2) if type_ in PAIRS else values


def pack(mask: Array) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def unpack(bits: int, threads: int) -> Array:
    raw = np.frombuffer(bits.to_bytes(threads // 8, "little"), np.uint8)
    return np.unpackbits(raw, bitorder="little").view(np.bool_)


def members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def warps_of(bits: int) -> list[int]:
    return [w for w in range(-(-bits.bit_length() // WARP)) if bits >> WARP * w & FULL_WARP]


def warp_bits(warp: int) -> int:
    return FULL_WARP << WARP * warp


def spans(numbers: list[int]) -> str:
    """Sorted numbers in short form.

    >>> spans([0, 1, 2, 5])
    '0-2, 5'
    """
    runs: list[list[int]] = []
    for n in numbers:
        if runs and runs[-1][1] == n - 1:
            runs[-1][1] = n
        else:
            runs.append([n, n])
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in runs)


def name_threads(bits: int) -> str:
    """A set of threads in words.

    >>> name_threads(2**64 - 1 + 2**64)
    'warps 0-1 and warp 2 (lane 0)'
    """
    by_lanes: dict[int, list[int]] = {}
    for warp in warps_of(bits):
        by_lanes.setdefault(bits >> WARP * warp & FULL_WARP, []).append(warp)
    parts = []
    for lanes, warps in by_lanes.items():
        text = f"warp{'s' * (len(warps) > 1)} {spans(warps)}"
        if lanes != FULL_WARP:
            text += f" (lane{'s' * (lanes.bit_count() > 1)} {spans(list(members(lanes)))})"
        parts.append(text)
    return " and ".join(parts) or "no thread"
