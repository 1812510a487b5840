"""Lesson 3: softmax over rows, with reductions and the autotuner.

Each block holds whole rows in its registers, so the matrix is read once and written once.

    python examples/03_softmax.py
"""

import math

import numpy as np
from running import run

import tilewright as tw


@tw.kernel
def softmax(x: tw.Tensor, out: tw.Tensor, N: tw.constexpr[int], ROWS: tw.constexpr[int] = 1) -> None:
    """N is the tile's width, which is at least that of `x`."""
    first = tw.program_id() * ROWS
    # Elements outside the tensor read as minus infinity, which changes neither the maximum nor the sum.
    rows = x.load((first, 0), (ROWS, N), other=-math.inf).to(tw.float32)
    powers = tw.exp(rows - tw.max(rows, axis=1, keepdims=True), approx=True)
    out.store((first, 0), powers * (1 / tw.sum(powers, axis=1, keepdims=True)))


# On a GPU, the first launch for each shape times these, and the cache keeps the choice.
tuned_softmax = tw.autotune([{"ROWS": rows, "num_warps": warps} for rows in (1, 4) for warps in (2, 4)])(
    softmax
)


def main() -> None:
    x = 10 * np.random.default_rng(0).standard_normal((37, 1000), np.float32)
    out = np.zeros_like(x)
    # A grid that depends on a tuned value is a function of the arguments.
    run(tuned_softmax, lambda args: tw.cdiv(len(x), args["ROWS"]), x, out, N=1024)

    powers = np.exp(x - x.max(axis=1, keepdims=True), dtype=np.float64)
    np.testing.assert_allclose(out, powers / powers.sum(axis=1, keepdims=True), rtol=1e-4, atol=1e-30)
    print("The softmax is numpy's, with", tuned_softmax.best_config)


if __name__ == "__main__":
    main()
