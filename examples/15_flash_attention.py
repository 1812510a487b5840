"""Lesson 15: flash attention as a plain loop.

Each block keeps a tile of queries, and goes through the keys and values once. It never holds all the scores:
it keeps each row's largest score so far, and shrinks the sums whenever that grows.

Nothing here names a buffer, a barrier or a role. `explain()` shows what the compiler chose: the queries are
loaded once, the keys and the values each stream through a ring, and the product with the values runs one
iteration late, so that the tensor cores work while the softmax is computed.

    python examples/15_flash_attention.py
"""

import math

import numpy as np
from running import run

import tilewright as tw

QUERIES, KEYS, DIM = 128, 128, 128


@tw.kernel(num_warps=8)
def attention(q: tw.Tensor, k: tw.Tensor, v: tw.Tensor, out: tw.Tensor, scale: float) -> None:
    """Tensors are [heads, length, DIM]. The grid is (tiles of queries, heads)."""
    row, head = tw.program_id(0) * QUERIES, tw.program_id(1)
    queries, factor = q.load((head, row, 0), (QUERIES, DIM)), scale * math.log2(math.e)
    largest, weight = tw.full(QUERIES, -math.inf, tw.float32), tw.zeros(QUERIES, tw.float32)
    total = tw.zeros((QUERIES, DIM), tw.float32)
    for column in range(0, k.shape[1], KEYS):
        scores = queries @ k.load((head, column, 0), (KEYS, DIM)).T
        if column + KEYS > k.shape[1]:  # Only the last tile of keys pays for a mask.
            scores = tw.where(column + tw.arange(KEYS) < k.shape[1], scores, -math.inf)
        before, largest = largest, tw.maximum(largest, tw.max(scores, 1) * factor)
        weights = tw.exp2(scores * factor - largest[:, None], approx=True)
        shrink = tw.exp2(before - largest, approx=True)
        weight = weight * shrink + tw.sum(weights, 1)
        total = tw.dot(weights.to(v.dtype), v.load((head, column, 0), (KEYS, DIM)), total * shrink[:, None])
    out.store((head, row, 0), total * (1 / weight)[:, None])


def main() -> None:
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 200, DIM)).astype(np.float16)
    out, scale = np.zeros_like(q), DIM**-0.5
    run(attention, (tw.cdiv(200, QUERIES), 1), q, k, v, out, scale)
    weights = np.exp(q.astype(np.float64) @ k.swapaxes(1, 2) * scale)
    np.testing.assert_allclose(out, weights / weights.sum(2, keepdims=True) @ v, atol=2e-3)
    print(attention.compile(q, k, v, out, scale).explain())
    print("The result is numpy's.")


if __name__ == "__main__":
    main()
