"""The asynchronous matrix product of warpgroups."""

from typing import Any

from tilewright.language._core import dtypes as types
from tilewright.language._core import ods
from tilewright.language._core.dtypes import DType
from tilewright.language._core.trace import KernelError, op
from tilewright.language._tiles.convert import as_constant, as_mask, describe, make
from tilewright.language._tiles.shared import SharedBuffer
from tilewright.language._tiles.tile import Tile


def wgmma(
    a: SharedBuffer | Tile,
    b: SharedBuffer,
    acc: Tile | None = None,
    *,
    accumulate: Tile | bool = True,
    dtype: DType | None = None,
) -> Tile:
    """Starts `acc + a @ b` on the tensor cores, and returns the sum while it is still in flight.

    Only another `wgmma` may take that result, until `tw.wgmma_wait` has returned it. The buffers must not
    change before then.

    Args:
        a: An M x K buffer or tile, with M a multiple of 64 and K one of 32 bytes.
        b: A K x N buffer, with N a multiple of 8. Both are float16, bfloat16, float32 (cut to tf32), fp8 or
            8-bit integers. Unless they are 16 bits wide, buffers must be contiguous along K: pass `b.T`.
        acc: The sum so far; none means zeros.
        accumulate: Where false, at compile time or at run time, `acc` counts as zeros.
        dtype: The type of the sum if there is no `acc`: by default float32, or int32 for integers.
    """
    if not isinstance(b, SharedBuffer):
        raise KernelError(f"wgmma reads B from shared memory, but got {describe(b)}; store it in a tw.shared")
    if not isinstance(a, SharedBuffer | Tile):
        raise KernelError(f"wgmma takes a buffer or a tile as A, but got {describe(a)}; load it first")
    if len(a.shape) != 2 or len(b.shape) != 2 or a.shape[1] != b.shape[0]:
        raise KernelError(f"cannot multiply {a} by {b}; the operands must be M x K and K x N")
    shape = a.shape[0], b.shape[1]
    if acc is None:
        dtype = types.as_dtype(dtype or (types.int32 if b.dtype._is_integer else types.float32))
    elif not isinstance(acc, Tile) or acc.shape != shape or dtype not in (None, acc.dtype):
        raise KernelError(
            f"the accumulator is {describe(acc)}; start from tw.zeros({shape}, {dtype or 'tw.float32'})"
        )
    else:
        dtype = acc.dtype
    flag = None if acc is None or accumulate is True else as_mask(accumulate, (), "accumulate")
    operands = [a._one() if isinstance(a, SharedBuffer) else a, b._one(), acc, flag]
    return make(
        ods.hopper.wgmma,
        operands,
        dtype,
        shape,
        a_unsigned=a.dtype == types.uint8,
        b_unsigned=b.dtype == types.uint8,
    )


def wgmma_wait(*accumulators: Tile, pending: int = 0) -> Any:
    """Waits until at most the newest `pending` products are in flight.

    Args:
        accumulators: The results of products that this wait completes.
        pending: From 0 to 7. Each call of `tw.wgmma` counts as one.

    Returns:
        The accumulators, now safe to read: None, one, or a tuple.
    """
    for tile in accumulators:
        if not isinstance(tile, Tile) or not tile.shape:
            raise KernelError(
                f"wgmma_wait takes accumulators, but got {describe(tile)}; give the count as pending=..."
            )
    kinds = [tile._type for tile in accumulators]
    wait = op(ods.hopper.wgmma_wait, accumulators, kinds, pending=as_constant(pending, "pending"))
    done = tuple(tile._rebound(handle) for tile, handle in zip(accumulators, wait.results, strict=True))
    return done[0] if len(done) == 1 else done or None
