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

# In the order of the engine's `Space`. An address in "cluster" can name any block's shared memory.
SPACES = ("shared", "local", "const", "param", "global", "cluster", "generic")
SCOPES = ("cta", "cluster", "gpu", "sys")
# The top 16 bits of a generic address say which argument, or which state space, it points into.
TAG_SHIFT = 48
GENERIC_BASES = {space: 0x7FF0 + i << TAG_SHIFT for i, space in enumerate(SPACES[:4])}
# A shared address is (the block's rank in its cluster << 24) + offset; the first KiB is reserved.
RANK_SHIFT = 24
FIRST_SHARED = 0x400
MAX_SHARED_BYTES = 232448


def unsigned(type_: str) -> str:
    """The unsigned type that holds the bits of `type_`."""
    return type_ if type_ == "pred" else f"u{8 * SIZES[type_]}"


def members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def warps_of(bits: int) -> list[int]:
    return [w for w in range(-(-bits.bit_length() // WARP)) if bits >> WARP * w & FULL_WARP]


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
