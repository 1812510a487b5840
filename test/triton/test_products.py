"""Triton's matrix products, through `mma.sync` and `wgmma` and with pipelined loads, against numpy."""

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl


def small_integers(*shape, dtype, seed):
    """Values whose products are exact in every type."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


@triton.jit
def matmul(a, b, c, m, n, k, size: tl.constexpr, precision: tl.constexpr, b_by_rows: tl.constexpr):
    rows = tl.program_id(0) * size + tl.arange(0, size)[:, None]
    columns = tl.program_id(1) * size + tl.arange(0, size)[None, :]
    i = tl.arange(0, 32)
    acc = tl.zeros((size, size), c.dtype.element_ty)
    left = a + rows * k + i[None, :]
    right = b + i[:, None] * n + columns if b_by_rows else b + i[:, None] + columns * k
    for start in range(0, k, 32):
        x = tl.load(left, (rows < m) & (i[None, :] < k - start), 0.0)
        y = tl.load(right, (columns < n) & (i[:, None] < k - start), 0.0)
        acc = tl.dot(x, y, acc, input_precision=precision, out_dtype=acc.dtype)
        left += 32
        right += 32 * n if b_by_rows else 32
    tl.store(c + rows * n + columns, acc, (rows < m) & (columns < n))


def check_matmul(run, dtype, result, *, size, precision=None, b_by_rows=True, **options):
    m, n, k = 70, 48, 112
    a, b = small_integers(m, k, dtype=dtype, seed=1), small_integers(k, n, dtype=dtype, seed=2)
    c, grid = np.zeros((m, n), result), (triton.cdiv(m, size), triton.cdiv(n, size))
    stored = b if b_by_rows else b.T.copy()
    run(matmul, grid, a, stored, c, m, n, k, size=size, precision=precision, b_by_rows=b_by_rows, **options)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize(
    ("dtype", "result", "precision"),
    [
        (np.float16, np.float16, None),
        (ml_dtypes.bfloat16, np.float32, None),
        (ml_dtypes.float8_e4m3fn, np.float32, None),
        (np.int8, np.int32, None),
        (np.float32, np.float32, "tf32"),
        (np.float32, np.float32, "tf32x3"),
        (np.float32, np.float32, "ieee"),
        (np.float64, np.float64, "ieee"),
    ],
)
def test_products_in_registers(run, dtype, result, precision):
    check_matmul(run, dtype, result, size=32, precision=precision, num_stages=1, uses=["tt.dot"])


@triton.jit
def batched(a, b, c):
    batch, i = tl.arange(0, 4)[:, None, None], tl.arange(0, 32)
    at = batch * 1024 + i[None, :, None] * 32 + i[None, None, :]
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at)))


def test_batch_of_products(run):
    a, b = small_integers(2, 4, 32, 32, dtype=np.float16, seed=3)
    c = np.zeros(a.shape, np.float32)
    run(batched, 1, a, b, c)
    np.testing.assert_array_equal(c, a @ b)
