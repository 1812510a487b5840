"""Lesson 7: a plain matrix product on tensor cores, with a function of your own fused in.

The loop only loads and multiplies. The compiler adds what an expert would: TMA loads into a ring of stages, a
producer warp, wgmma, and a TMA store. `explain()` prints each of those decisions at its line. Tiles that hang
over any edge read as zeros, so M, N and K can be anything, and a tensor's strides may be too.

    python examples/07_matmul.py
"""

from collections.abc import Callable

import numpy as np
from running import run

import tilewright as tw

BLOCK_M, BLOCK_N, BLOCK_K = 128, 256, 64


@tw.kernel(num_warps=8)  # Two warpgroups, with 64 rows each. The producer comes on top of these.
def matmul(
    a: tw.Tensor, b: tw.Tensor, out: tw.Tensor, activation: Callable[[tw.Tile], tw.Tile] | None = None
) -> None:
    m, n = tw.program_id(0) * BLOCK_M, tw.program_id(1) * BLOCK_N
    total = tw.zeros((BLOCK_M, BLOCK_N), tw.float32)
    for k in range(0, a.shape[1], BLOCK_K):
        total = tw.dot(a.load((m, k), (BLOCK_M, BLOCK_K)), b.load((k, n), (BLOCK_K, BLOCK_N)), total)
    if activation is not None:  # Functions and None are compiled in, so this is decided at compile time.
        total = activation(total)
    out.store((m, n), total)


def main() -> None:
    random = np.random.default_rng(0)
    a = random.standard_normal((100, 72)).astype(np.float16)
    b = random.standard_normal((72, 88)).astype(np.float16)
    out = np.zeros((100, 88), np.float32)
    grid = tw.cdiv(100, BLOCK_M), tw.cdiv(88, BLOCK_N)
    expected = a.astype(np.float64) @ b.astype(np.float64)

    run(matmul, grid, a, b, out)
    np.testing.assert_allclose(out, expected, atol=1e-4)
    run(matmul, grid, a, b, out, lambda x: tw.where(x > 0, x, 0.1 * x))
    np.testing.assert_allclose(out, np.where(expected > 0, expected, 0.1 * expected), atol=1e-4)
    print(matmul.compile(a, b, out).explain())
    print("The products are numpy's.")


if __name__ == "__main__":
    main()
