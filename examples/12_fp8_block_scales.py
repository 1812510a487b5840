"""Lesson 12: an fp8 matrix product with a scale for each block of 128, from roles, a pipeline and wgmma.

fp8 has too little range for a whole matrix, so A has a scale for each 128 elements of a row, and B one for
each block of 128 x 128. One warp loads with TMA. Two warpgroups each multiply 64 rows, and add every step's
product, scaled, to a float32 sum. While one of them adds, the other has the tensor cores.

    python examples/12_fp8_block_scales.py
"""

import ml_dtypes
import numpy as np
from running import run

import tilewright as tw

BLOCK = 128
ROWS = 64  # Of each consumer.
LARGEST_FP8 = 448


@tw.kernel(num_warps=12)
def scaled_matmul(
    a: tw.Tensor, a_scales: tw.Tensor, b: tw.Tensor, b_scales: tw.Tensor, out: tw.Tensor
) -> None:
    """`a` is [M, K] and `b` is [N, K], because the tensor cores read fp8 only along K."""
    row, column = tw.program_id(0) * BLOCK, tw.program_id(1) * BLOCK
    steps = tw.cdiv(a.shape[1], BLOCK)
    ring = tw.Pipeline(5, a=((BLOCK, BLOCK), a.dtype), b=((BLOCK, BLOCK), b.dtype))

    def produce() -> None:
        for step in range(steps):
            with ring.produce() as stage:
                tw.tma_load(a, (row, step * BLOCK), stage.a)
                tw.tma_load(b, (column, step * BLOCK), stage.b)

    def consume() -> None:
        own = tw.role_index() * ROWS
        acc = tw.zeros((ROWS, BLOCK), tw.float32)
        for step in range(steps):
            with ring.consume() as stage:
                product = tw.wgmma(stage.a.slice((own, 0), (ROWS, BLOCK)), stage.b.T)
                # The scales are fetched while the product is in flight.
                scales = a_scales.load((row + own, step), (ROWS, 1)) * b_scales.load((column // BLOCK, step))
                product = tw.wgmma_wait(product)
            acc += product * scales
        staging = tw.shared((ROWS, BLOCK), out.dtype)  # Each copy of the role has its own.
        staging.store(acc)
        tw.tma_store(out, (row + own, column), staging)

    tw.roles(tw.Role(consume, copies=2, registers=232), tw.Role(produce, warps=1, registers=40))


def quantise(x: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns `x` in fp8, a scale for each block of `rows` x 128, and the values that those stand for."""
    blocks = x.reshape(-1, rows, x.shape[1] // BLOCK, BLOCK)
    scales = (abs(blocks).max(axis=(1, 3), keepdims=True) / LARGEST_FP8).astype(np.float32)
    narrow = (blocks / scales).astype(ml_dtypes.float8_e4m3fn)
    return (
        narrow.reshape(x.shape),
        scales[:, 0, :, 0].copy(),
        (narrow.astype(float) * scales).reshape(x.shape),
    )


def main() -> None:
    random = np.random.default_rng(0)
    m, n, k = 200, 256, 384
    # The magnitudes differ by more than one scale could span.
    magnitudes = np.repeat([1e-3, 1.0, 1e3], BLOCK)
    a, a_scales, a_values = quantise(random.standard_normal((m, k)) * magnitudes, rows=1)
    b, b_scales, b_values = quantise(random.standard_normal((n, k)) / magnitudes, rows=BLOCK)
    out = np.zeros((m, n), ml_dtypes.bfloat16)
    run(scaled_matmul, (tw.cdiv(m, BLOCK), tw.cdiv(n, BLOCK)), a, a_scales, b, b_scales, out)
    np.testing.assert_allclose(out.astype(float), a_values @ b_values.T, rtol=2**-7, atol=0.05)
    print("The product is numpy's.")


if __name__ == "__main__":
    main()
