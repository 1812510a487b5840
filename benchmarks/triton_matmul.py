"""The peer in Triton: a persistent matmul through TMA, with the best of several configurations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from timing import gpu_seconds
from triton.tools.tensor_descriptor import TensorDescriptor

# Rows, columns, depth, warps and stages.
CONFIGS = [(128, 256, 64, 8, 3), (128, 256, 64, 8, 4), (256, 128, 64, 8, 4), (128, 64, 128, 4, 4)]
BAND = tl.constexpr(8)


@triton.jit(do_not_specialize=["m", "n", "k"])
def persistent_matmul(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    down, across = tl.cdiv(m, ROWS), tl.cdiv(n, COLUMNS)
    for tile in tl.range(tl.program_id(0), down * across, BLOCKS, flatten=True):
        top, within = tile // (BAND * across) * BAND, tile % (BAND * across)
        height = min(down - top, BAND)
        row, column = (top + within % height) * ROWS, within // height * COLUMNS
        acc = tl.zeros((ROWS, COLUMNS), tl.float32)
        for step in range(tl.cdiv(k, DEPTH)):
            right = b.load([column, step * DEPTH]).T if TRANSPOSED else b.load([step * DEPTH, column])
            acc = tl.dot(a.load([row, step * DEPTH]), right, acc)
        # Storing in halves leaves room for another stage.
        first, second = acc.reshape(ROWS, 2, COLUMNS // 2).permute(0, 2, 1).split()
        out.store([row, column], first.to(out.dtype))
        out.store([row, column + COLUMNS // 2], second.to(out.dtype))


def best_matmul(a: Any, b: Any) -> Callable[[], Any]:
    """A function that returns `a @ b`, in the configuration that is fastest on these operands."""
    (m, k), n, transposed = a.shape, b.shape[1], b.stride(1) != 1
    out = a.new_empty(m, n)
    blocks = torch.cuda.get_device_properties(a.device).multi_processor_count

    def multiply(rows: int, columns: int, depth: int, warps: int, stages: int) -> Any:
        parts = [
            (a, [rows, depth]),
            (b.T, [columns, depth]) if transposed else (b, [depth, columns]),
            (out, [rows, columns // 2]),
        ]
        descriptors = [TensorDescriptor.from_tensor(*part) for part in parts]
        sizes = m, n, k, rows, columns, depth, transposed, blocks
        persistent_matmul[(blocks,)](*descriptors, *sizes, num_warps=warps, num_stages=stages)
        return out

    seconds = gpu_seconds({config: partial(multiply, *config) for config in CONFIGS}, rounds=2)
    return partial(multiply, *min(seconds, key=seconds.__getitem__))
