"""Lesson 11: a TMA reduction, which adds a whole tile into global memory atomically.

A product with a small result and a long inner dimension gives too few tiles to fill the GPU. So each block
takes a part of that dimension, and adds its partial result to the output. One instruction does for a tile
what would take an atomic for every few elements, and the block need not wait for it.

    python examples/11_tma_reduce.py
"""

import numpy as np
from running import run

import tilewright as tw

TILE, PART = 32, 128


@tw.kernel
def gram_matrix(x: tw.Tensor, out: tw.Tensor, peaks: tw.Tensor) -> None:
    """Adds `x.T @ x` to `out`, and raises `peaks` to the largest value in each column."""
    part = x.load((tw.program_id() * PART, 0), (PART, TILE))

    product = tw.shared((TILE, TILE), out.dtype)
    product.store(tw.dot(part.T, part))
    tw.tma_reduce(out, (0, 0), product)  # The compiler puts a proxy fence and a barrier before it.

    largest = tw.shared((TILE,), peaks.dtype)
    largest.store(tw.max(part, 0))
    tw.tma_reduce(peaks, 0, largest, "max")


def main() -> None:
    x = np.random.default_rng(0).standard_normal((1000, 28)).astype(np.float16)
    out, peaks = np.zeros((28, 28), np.float32), np.zeros(28, np.float16)
    run(gram_matrix, tw.cdiv(len(x), PART), x, out, peaks)
    np.testing.assert_allclose(out, x.T.astype(np.float32) @ x.astype(np.float32), atol=1e-2)
    np.testing.assert_array_equal(peaks, x.max(0))

    # Each reduction works on some types only: the hardware has no maximum of float32.
    try:
        gram_matrix.compile(x, out, peaks.astype(np.float32))
    except tw.CompileError as error:
        print(error)


if __name__ == "__main__":
    main()
