"""`tw.ops.pack_4bit`, and the layout that it makes.

A *block* is 128 along K, and a *unit* 16 columns: 16 rows of the tensor cores' operand A, which the weights
become. Every array is [matrices, blocks, units, x], with the same number of elements in x for each column.
A column's block has 16 words. Word `4c + j` has the codes at `32j + 8i + 2c + e`, which are what one thread
needs, as four pairs `i` of two neighbours `e`.
"""

import dataclasses
import functools
import math
import sys
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.ops import _arrays
from tilewright.ops._products.arguments import LARGEST_EXTENT

BLOCK, UNIT, WORDS = 128, 16, 16
GROUPS = (32, 64, 128)
_FORMATS = ("uint4", "mxfp4")
_MXFP4_GROUP = 32
_SCALE_BITS = 8  # Scales are brought to just below 2**8, so that float16 holds every weight.
_E8M0_NAN = 255

# Where the four bits of pair i's first code lie in its word; the second code's lie 16 further, modulo 32.
# An fp4 number needs only a shift and a mask to be a bfloat16 of 2**-126 times its value, with its lowest
# bit at 6 and its sign at 15. Three such shapes fit in 16 bits, and the fourth takes the bits that are left.
_BITS = {
    "uint4": [range(4 * i, 4 * i + 4) for i in range(4)],
    "mxfp4": [(6, 7, 8, 15), (0, 1, 2, 9), (12, 13, 14, 21), (10, 3, 4, 11)],
}


class Weights(NamedTuple):
    """Packed weights as a kernel takes them.

    Attributes:
        codes: Words of int32.
        scales: One for each group of each column. For MXFP4 they are uint8: the exponents of bfloat16
            numbers that have a factor of 2**126 in them.
        zeros: Likewise, as int8. None stands for 8.
        factor: A power of two by which every sum is still to be multiplied.
        groups: Those in a block.
    """

    codes: Any
    scales: Any
    zeros: Any
    factor: float
    groups: tw.constexpr[int]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PackedWeights:
    """What `tw.ops.pack_4bit` returns. It never changes, and only its `shape` is public."""

    shape: tuple[int, ...]
    _codes: Any
    _scales: Any
    _zeros: Any
    _exponent: int

    def __repr__(self) -> str:
        return f"4-bit weights of the shape {self.shape}"


def pack_4bit(codes: Any, scales: Any, zeros: Any = None, *, format: str = "uint4") -> PackedWeights:
    """Packs 4-bit weights, to be passed as `b` to `gemm` or `grouped_gemm`; see docs/fourbit.md.

    A weight is `(code - zero) * scale`. The layout is private, so store the codes, and pack them when you
    load them. All arrays are numpy's, or torch's on one device, where the result then lies. This waits for
    the GPU.

    Args:
        codes: [K, N] integers from 0 to 15. For experts or a batch, all arrays have one more axis in front.
        scales: [K / group, N] floats, for groups of 32, 64 or 128 along K, or of all of K.
        zeros: Integers from -128 to 127, of the same shape as the scales. By default they are 8.
        format: With "mxfp4", a code is the bits of an e2m1 number, and a weight is that times its scale.
            Groups are of 32, with no zeros. The scales are float8_e8m0fnu, or its bytes as uint8.

    Raises:
        TypeError: An argument is no such array, has another type, or lies elsewhere than the codes.
        ValueError: The shapes make no such groups, or a code, a zero or a scale of MXFP4 is out of range.
    """
    if format not in _FORMATS:
        raise ValueError(f"pack_4bit has no format {format!r}; choose from {', '.join(map(repr, _FORMATS))}")
    codes, scales, zeros = map(_arrays.known, (codes, scales, zeros))
    _check_types(codes, scales, zeros, format)
    group = _group_of(tuple(codes.shape), tuple(scales.shape), format)
    if zeros is not None and zeros.shape != scales.shape:
        raise ValueError(
            f"zeros has the shape {tuple(zeros.shape)}, but scales has {tuple(scales.shape)}; give a zero "
            "point for each scale"
        )
    words = _words(codes, format)
    scales, exponent = _exponents(scales) if format == "mxfp4" else _normalised(scales)
    scales = _by_block(scales, group, words)
    if zeros is not None:
        zeros = _by_block(_converted(_within(zeros, "zeros", -128, 127), "int8"), group, words)
    if getattr(words, "is_cuda", False):  # The kernels read weights without waiting for earlier kernels.
        sys.modules["torch"].cuda.current_stream(words.device).synchronize()
    return PackedWeights(tuple(codes.shape), words, scales, zeros, exponent)


def weights_of(packed: PackedWeights) -> Weights:
    groups = packed._scales.shape[-1] // UNIT
    return Weights(packed._codes, packed._scales, packed._zeros, 2.0**packed._exponent, groups)


def in_aligned_halves(weights: Weights, columns: int) -> Weights:
    """A copy in which the right half of the columns starts a unit."""
    half = columns // 2
    units = -(-half // UNIT)

    def moved(array: Any) -> Any:
        *front, _, size = array.shape
        source = array.reshape(*front, array.shape[-2] * UNIT, size // UNIT)
        target = _zeros((*front, 2 * units * UNIT, size // UNIT), array)
        target[:, :, :half] = source[:, :, :half]
        target[:, :, units * UNIT : units * UNIT + half] = source[:, :, half:columns]
        return target.reshape(*front, 2 * units, size)

    codes, scales, zeros = (None if array is None else moved(array) for array in weights[:3])
    return weights._replace(codes=codes, scales=scales, zeros=zeros)


def _check_types(codes: Any, scales: Any, zeros: Any, format: str) -> None:
    if format == "mxfp4" and zeros is not None:
        raise TypeError("MXFP4 has no zero points; leave zeros out")
    arrays = {"codes": codes, "scales": scales} | ({} if zeros is None else {"zeros": zeros})
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) and not hasattr(array, "is_cuda"):
            raise TypeError(f"{name} is a {type(array).__name__}; pass a numpy array or a torch tensor")
        dtype = _arrays.dtype_name(array.dtype)
        if name != "scales":
            if not dtype.startswith(("int", "uint")):
                raise TypeError(f"{name} has the dtype {dtype}; pass integers, one for each number")
        elif format == "mxfp4":
            if dtype not in ("uint8", "float8_e8m0fnu"):
                raise TypeError(
                    f"the scales of MXFP4 have the dtype {dtype}; pass float8_e8m0fnu, or uint8 in which "
                    "127 + e stands for 2**e"
                )
        elif not dtype.startswith(("float", "bfloat")):
            raise TypeError(f'scales has the dtype {dtype}; pass floats, or for MXFP4 add format="mxfp4"')
    places = {name: "numpy" if isinstance(x, np.ndarray) else str(x.device) for name, x in arrays.items()}
    if len(set(places.values())) > 1:
        raise TypeError(f"the arrays lie in {places}; pass numpy arrays, or tensors on one device")


def _group_of(codes: tuple[int, ...], scales: tuple[int, ...], format: str) -> int | None:
    """None stands for all of K."""
    if len(codes) not in (2, 3):
        raise ValueError(f"codes has the shape {codes}; pass [K, N], or [groups, K, N] for experts")
    if max(codes) > LARGEST_EXTENT:
        raise ValueError(f"pack_4bit takes extents below 2**30, but codes is {codes}; pack it in pieces")
    *front, k, n = codes
    shapes: dict[tuple[int, ...], int | None] = {} if format == "mxfp4" else {(*front, 1, n): None}
    groups = [_MXFP4_GROUP] if format == "mxfp4" else GROUPS
    shapes |= {(*front, k // group, n): group for group in groups if k % group == 0}
    if not shapes:
        raise ValueError(
            f"codes has the shape {codes}, but MXFP4 has groups of 32; pad K to a multiple of 32"
        )
    if scales not in shapes:
        ways = [f"{shape} for groups of {group or 'all of K'}" for shape, group in shapes.items()]
        raise ValueError(
            f"scales has the shape {scales}, which does not suit codes of {codes}; pass {', or '.join(ways)}"
        )
    return shapes[scales]


def _words(codes: Any, format: str) -> Any:
    *front, k, n = codes.shape
    matrices, blocks, units = math.prod(front), max(-(-k // BLOCK), 1), -(-n // UNIT)
    words = _zeros((matrices, blocks, units * UNIT, 4, 4), codes, "int32")
    tables = _tables(format)
    if not isinstance(codes, np.ndarray):
        tables = words.new_tensor(tables)
    for matrix, target in zip(codes.reshape(matrices, k, n), words, strict=True):
        # An eighth of the codes at a time, since indices take 8 bytes each.
        for i, e in np.ndindex(4, 2):
            bits = _zeros((blocks * 4, 4, n), words)
            for c in range(4):
                some = _within(matrix[8 * i + 2 * c + e :: 32], "codes", 0, 15)
                bits[: len(some), c] = tables[i, e][some]
            target[:, :n] |= bits.reshape(blocks, 4, 4, n).swapaxes(1, 3)
    return words.reshape(matrices, blocks, units, UNIT * WORDS)


@functools.cache
def _tables(format: str) -> Any:
    """By `i`, `e` and a code, its bits in a word."""
    places = (np.array(_BITS[format])[:, None, None, :] + 16 * np.arange(2)[:, None, None]) % 32
    bits = np.arange(16)[:, None] >> np.arange(4) & 1
    return (bits << places).sum(-1).astype(np.uint32).view(np.int32)


def _within(integers: Any, name: str, least: int, most: int) -> Any:
    """Checks their range, and returns them as int64."""
    wide = _converted(integers, "int64")
    is_outside = (wide < (0 if _arrays.dtype_name(integers.dtype) == "uint64" else least)) | (wide > most)
    if is_outside.any():
        remedy = "pass one in each element, and add 8 to signed ones" if name == "codes" else "shift them"
        raise ValueError(
            f"{name} run from {least} to {most}, but one is {int(wide[is_outside][0])}; {remedy}"
        )
    return wide


def _normalised(scales: Any) -> tuple[Any, int]:
    """Divides them by a power of two, and returns its exponent too. 16-bit scales keep their type."""
    dtype = _arrays.dtype_name(scales.dtype)
    wide = _converted(scales, "float64")
    sizes = abs(wide[abs(wide) < math.inf])
    exponent = math.frexp(float(sizes.max()))[1] - _SCALE_BITS if len(sizes) else 0
    exponent = min(max(exponent, -126), 127)
    if dtype == "float16" and exponent > 0:  # The smallest would lose bits.
        dtype = "float32"
    return _converted(wide * 2.0**-exponent, dtype if dtype.endswith("float16") else "float32"), exponent


def _exponents(scales: Any) -> tuple[Any, int]:
    """The same for MXFP4. The largest scale becomes 2, which is the most that leaves room for 2**126."""
    uint8 = np.uint8 if isinstance(scales, np.ndarray) else sys.modules["torch"].uint8
    biased = _converted(scales.view(uint8), "int32")
    largest = int(biased.max()) if math.prod(biased.shape) else 0
    if largest == _E8M0_NAN:
        raise ValueError("a scale of MXFP4 has the bits 255, which stand for NaN; pass 0 to 254")
    return _converted(biased + (254 - largest), "uint8"), largest - 128


def _by_block(values: Any, group: int | None, words: Any) -> Any:
    """Lays out a value for each group and column. Groups of all of K are kept as groups of a block."""
    (matrices, blocks, units, _), (rows, n) = words.shape, values.shape[-2:]
    count = BLOCK // (group or BLOCK)
    padded = _zeros((matrices, blocks * count, units * UNIT), values)
    padded[:, : rows if group else blocks, :n] = values.reshape(matrices, rows, n)
    result = _zeros((matrices, blocks, units * UNIT, count), values)
    result[...] = padded.reshape(matrices, blocks, count, units * UNIT).swapaxes(2, 3)
    return result.reshape(matrices, blocks, units, UNIT * count)


def _zeros(shape: tuple[int, ...], like: Any, dtype: str | None = None) -> Any:
    array = _arrays.empty(shape, dtype or _arrays.dtype_name(like.dtype), like)
    array[...] = 0
    return array


def _converted(array: Any, dtype: str) -> Any:
    result = _arrays.empty(tuple(array.shape), dtype, array)
    result[...] = array if isinstance(array, np.ndarray) else array.detach()
    return result
