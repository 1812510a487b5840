"""Numbers that are narrower than a byte."""

from tilewright.language._core import dtypes as types
from tilewright.language._core import ods
from tilewright.language._core.dtypes import DType
from tilewright.language._core.trace import KernelError, choice
from tilewright.language._tiles.convert import bitcast, describe, make
from tilewright.language._tiles.tile import Tile


def unpack(x: Tile, format: str, dtype: DType) -> Tile:
    """The 4-bit numbers in a tile of integers, as floats, starting from the lowest bits of each element.

    The last extent grows 2 times for bytes, and 8 times for 32-bit words. Every value is exact.

    Args:
        x: A tile of any integer type.
        format: "uint4", "int4" (two's complement) or "fp4" (e2m1, as in MXFP4 and NVFP4).
        dtype: `tw.float16` or `tw.bfloat16`.
    """
    number = choice("format", str(format), ods.PackedFormat)
    dtype = types.as_dtype(dtype)
    if not isinstance(x, Tile) or not x.shape or not x.dtype._is_integer:
        remedy = getattr(x, "_remedy", "use x.bitcast(tw.uint8) for floats, and x[None] for a scalar")
        raise KernelError(f"unpack takes a tile of integers, but got {describe(x)}; {remedy}")
    if dtype not in (types.float16, types.bfloat16):
        raise KernelError(f"unpack gives float16 or bfloat16, not {dtype}; convert its result with .to(...)")
    x = bitcast(x, types.uint8)
    return make(ods.tile.unpack, [x], dtype, (*x.shape[:-1], 2 * x.shape[-1]), format=number)
