"""Lesson 1: adding two vectors.

A kernel is a Python function that every block of a grid runs. It works on tiles: small arrays of a fixed
shape, held in the registers of the block's threads. Array arguments arrive as tensors that know their
bounds, so the last block, whose tile hangs over the end, needs no mask.

    python examples/01_vector_add.py
"""

import numpy as np
from running import run

import tilewright as tw


@tw.kernel
def vector_add(x: tw.Tensor, y: tw.Tensor, out: tw.Tensor, BLOCK: tw.constexpr[int] = 1024) -> None:
    start = tw.program_id() * BLOCK  # A run-time scalar. BLOCK is a Python integer.
    out.store(start, x.load(start, BLOCK) + y.load(start, BLOCK))


@tw.kernel
def vector_add_by_pointers(
    x: tw.Tensor, y: tw.Tensor, out: tw.Tensor, BLOCK: tw.constexpr[int] = 1024
) -> None:
    """The same as one writes it in Triton. Here the mask is yours to get right."""
    offsets = tw.program_id() * BLOCK + tw.arange(BLOCK)
    inside = offsets < out.shape[0]
    tw.store(out.ptr + offsets, tw.load(x.ptr + offsets, inside) + tw.load(y.ptr + offsets, inside), inside)


def main() -> None:
    x, y = np.random.default_rng(0).standard_normal((2, 5000), np.float32)
    for kernel in (vector_add, vector_add_by_pointers):
        out = np.zeros_like(x)
        run(kernel, tw.cdiv(x.size, 1024), x, y, out)
        np.testing.assert_array_equal(out, x + y)

    # A kernel is compiled for the alignment of its arguments, so these loads take 16 bytes each.
    assert "ld.global.v4" in vector_add.compile(x, y, out).asm["ptx"]
    print("The sums are numpy's.")


if __name__ == "__main__":
    main()
