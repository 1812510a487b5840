"""Lesson 4: layer norm on rows of 768, with no padding.

A tile's extents need not be powers of two. A row of 768 is 3 x 256: each thread holds three times as many
elements, and no thread or register is spent on padding to 1024. So the variance needs no mask either.

    python examples/04_layer_norm.py
"""

import numpy as np
from running import run

import tilewright as tw


def mean(rows: tw.Tile) -> tw.Tile:
    """Any Python function can be a helper. A tile's shape is known at compile time."""
    return tw.sum(rows, axis=1, keepdims=True) * (1 / rows.shape[1])


@tw.kernel(num_warps=2)
def layer_norm(
    x: tw.Tensor,
    weight: tw.Tensor,
    bias: tw.Tensor,
    out: tw.Tensor,
    epsilon: tw.Tile,
    N: tw.constexpr[int],
    ROWS: tw.constexpr[int] = 1,
) -> None:
    """N is the width of `x`."""
    first = tw.program_id() * ROWS
    rows = x.load((first, 0), (ROWS, N)).to(tw.float32)
    centred = rows - mean(rows)
    normalised = centred * tw.rsqrt(mean(centred * centred) + epsilon)
    # The vectors broadcast over the rows, as in numpy. The store converts to the type of `out`.
    out.store((first, 0), normalised * weight.load(0, N) + bias.load(0, N))


def main() -> None:
    random = np.random.default_rng(0)
    x = (3 + random.standard_normal((21, 768))).astype(np.float16)
    weight, bias = random.standard_normal((2, 768)).astype(np.float16)
    out = np.zeros_like(x)
    run(layer_norm, tw.cdiv(len(x), 2), x, weight, bias, out, 1e-5, N=768, ROWS=2)

    wide = x.astype(np.float64)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(out, expected * weight + bias, rtol=1e-3, atol=1e-4)
    print("The layer norm is numpy's.")


if __name__ == "__main__":
    main()
