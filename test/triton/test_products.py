"""Triton's matrix products, through `mma.sync` and `wgmma` and with pipelined loads, against numpy."""

import re

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl

import tilewright as tw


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


@pytest.mark.parametrize("stages", [2, 4, 6])
def test_pipelined_loads_with_a_ragged_and_short_k(run, stages):
    options = {"capability": 80, "num_stages": stages, "uses": ["async_copy_global_to_local", "tt.dot"]}
    check_matmul(run, np.float16, np.float32, size=64, **options)


@pytest.mark.parametrize(
    ("dtype", "result", "precision", "b_by_rows", "stages", "warps"),
    [
        (np.float16, np.float32, None, True, 1, 4),
        (np.float16, np.float16, None, False, 3, 8),
        (ml_dtypes.bfloat16, np.float32, None, True, 4, 4),
        (ml_dtypes.float8_e5m2, np.float32, None, False, 3, 4),
        (np.int8, np.int32, None, False, 2, 4),
        (np.float32, np.float32, "tf32", True, 3, 4),
    ],
)
def test_warpgroup_products(run, dtype, result, precision, b_by_rows, stages, warps):
    options = {"num_stages": stages, "num_warps": warps, "uses": ["ttng.warp_group_dot"]}
    check_matmul(run, dtype, result, size=64, precision=precision, b_by_rows=b_by_rows, **options)


@triton.jit
def promoted(a, b, c):
    i, k = tl.arange(0, 64), tl.arange(0, 128)
    x, y = tl.load(a + i[:, None] * 128 + k[None, :]), tl.load(b + k[:, None] + i[None, :] * 128)
    tl.store(c + i[:, None] * 64 + i[None, :], tl.dot(x, y, max_num_imprecise_acc=32))


def test_fp8_sums_are_promoted_as_often_as_asked(run):
    # In one sum of the tensor cores, the small products would vanish beside the large one.
    a, b = np.full((2, 64, 128), 0.125, ml_dtypes.float8_e4m3fn)
    a[:, :32], b[:, :32] = 0, 0
    a[:, 0] = b[:, 0] = 256
    c = np.zeros((64, 64), np.float32)
    run(promoted, 1, a, b, c, uses=["maxNumImpreciseAcc = 32"])
    np.testing.assert_array_equal(c, 256 * 256 + 96 / 64)


@triton.jit
def attend(q, k, v, out, length):
    rows, i = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64)
    queries = tl.load(q + rows[:, None] * 64 + i[None, :])
    top, total = tl.full((64,), -1e30, tl.float32), tl.zeros((64,), tl.float32)
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(0, length, 64):
        at = (start + i)[:, None] * 64 + i[None, :]
        scores = tl.where(rows[:, None] >= start + i[None, :], tl.dot(queries, tl.load(k + at).T) / 8, -1e30)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, scale = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        acc = tl.dot(weights.to(tl.float16), tl.load(v + at), acc * scale[:, None])
        top, total = new_top, total * scale + tl.sum(weights, 1)
    tl.store(out + rows[:, None] * 64 + i[None, :], acc / total[:, None])


@pytest.mark.parametrize("capability", [80, 90])
def test_attention(run, capability):
    q, k, v = np.random.default_rng(4).standard_normal((3, 192, 64)).astype(np.float16)
    out = np.zeros((192, 64), np.float32)
    run(attend, 3, q, k, v, out, 192, capability=capability)
    weights = np.tril(np.exp(q.astype(np.float64) @ k.T / 8))
    np.testing.assert_allclose(out, weights @ v / weights.sum(1, keepdims=True), atol=2e-3)


@triton.jit
def persistent(a, b, c, tiles, k, rows: tl.constexpr, columns: tl.constexpr):
    i, j, kk = tl.arange(0, rows), tl.arange(0, columns), tl.arange(0, 32)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
        acc = tl.zeros((rows, columns), tl.float32)
        for start in range(0, k, 32):
            x = tl.load(a + (tile * rows + i[:, None]) * k + start + kk[None, :])
            acc = tl.dot(x + 1, tl.load(b + (start + kk[:, None]) * columns + j[None, :]), acc)
        tl.store(c + (tile * rows + i[:, None]) * columns + j[None, :], acc)


@pytest.mark.parametrize(("rows", "columns", "warps"), [(64, 128, 8), (256, 16, 4)])
def test_persistent_loop_with_an_operand_in_registers(run, rows, columns, warps):
    a = small_integers(3 * rows, 96, dtype=np.float16, seed=5)
    b, c = small_integers(96, columns, dtype=np.float16, seed=6), np.zeros((3 * rows, columns), np.float32)
    run(persistent, 2, a, b, c, 3, 96, rows=rows, columns=columns, num_warps=warps, uses=["warp_group_dot"])
    np.testing.assert_array_equal(c, (a + 1).astype(np.float32) @ b)


@triton.jit
def widened(a, b, c, k):
    i, j = tl.arange(0, 64), tl.arange(0, 32)
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 32):
        left = tl.load(a + i[:, None] * k + start + j[None, :]).to(tl.float16)
        acc = tl.dot(left, tl.load(b + (start + j[:, None]) * 64 + i[None, :]), acc)
    tl.store(c + i[:, None] * 64 + i[None, :], acc)


def test_halves_of_a_register_operand_outlive_their_products(run):
    a, b = small_integers(64, 96, dtype=np.int8, seed=1), small_integers(96, 64, dtype=np.float16, seed=2)
    c = np.zeros((64, 64), np.float32)
    run(widened, 1, a, b, c, 96, num_stages=3, uses=["tt.split", "pendings = 1"])
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b)


@triton.jit
def with_row_sums(a, b, c, k, restart: tl.constexpr):
    i, j = tl.arange(0, 64), tl.arange(0, 32)
    acc, sums = tl.zeros((64, 64), tl.float32), tl.zeros((64,), tl.float32)
    for start in range(0, k, 32):
        left = tl.load(a + i[:, None] * k + start + j[None, :])
        right = tl.load(b + (start + j[:, None]) * 64 + i[None, :])
        if restart:
            acc = tl.dot(left, right)
        else:
            acc = tl.dot(left, right, acc)
            sums += tl.sum(left.to(tl.float32), 1)
    tl.store(c + i[:, None] * 64 + i[None, :], acc + sums[:, None])


@pytest.mark.parametrize(("restart", "stages"), [(False, 2), (False, 3), (True, 3)])
def test_a_product_ends_before_its_slot_or_its_registers_are_reused(run, restart, stages):
    a, b = (
        small_integers(64, 128, dtype=np.float16, seed=1),
        small_integers(128, 64, dtype=np.float16, seed=2),
    )
    c = np.zeros((64, 64), np.float32)
    run(with_row_sums, 1, a, b, c, 128, restart=restart, num_stages=stages, uses=["pendings = 1"])
    np.testing.assert_array_equal(c, a[:, 96:] @ b[96:] if restart else a @ b + a.sum(1)[:, None])


def test_an_ordinary_pipeline_keeps_a_product_in_flight(ttgir):
    a, c = np.zeros((64, 64), np.float16), np.zeros((64, 64), np.float32)
    text = ttgir(matmul, a, a, c, 64, 64, 64, size=64, precision=None, b_by_rows=True, num_stages=3)
    assert "wgmma.wait_group.sync.aligned 1" in tw.compile(text, assemble=False).asm["ptx"]


def test_an_ordinary_pipeline_copies_past_l1_by_predicate_and_with_no_fence(ttgir):
    a, c = np.zeros((64, 64), np.float16), np.zeros((64, 64), np.float32)
    text = ttgir(matmul, a, a, c, 64, 64, 64, size=64, precision=None, b_by_rows=True, num_stages=3)
    ptx = tw.compile(text, assemble=False).asm["ptx"]
    assert set(re.findall(r"cp\.async\.(c.)\..*, (\S+);", ptx)) == {("cg", "ignore")}
    assert "fence.proxy" not in ptx


@triton.jit
def backwards(a, b, c, k, step):
    i, j = tl.arange(0, 64), tl.arange(0, 32)
    left, right = a + i[:, None] * k + (k - 32) + j[None, :], b + (k - 32 + j[:, None]) * 64 + i[None, :]
    acc = tl.zeros((64, 64), tl.float32)
    for _ in range(k // 32):
        acc = tl.dot(tl.load(left), tl.load(right), acc)
        left -= 32
        right += step
    tl.store(c + i[:, None] * 64 + i[None, :], acc)


@pytest.mark.parametrize("capability", [80, 90])
def test_copied_pointers_step_in_place_and_backwards(ttgir, device, capability):
    a, b = (
        small_integers(64, 160, dtype=np.float16, seed=1),
        small_integers(160, 64, dtype=np.float16, seed=2),
    )
    c = np.zeros((64, 64), np.float32)
    kernel = tw.compile(ttgir(backwards, a, b, c, 160, -2048, capability=capability), assemble=False)
    assert kernel.asm["ptx"].count("%lanemask_gt") == 2  # One hidden step for each operand.
    device.run(kernel, 1, a, b, c, 160, -2048)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b)


@triton.jit
def gated(a, b, c, tiles, k):
    i, j = tl.arange(0, 64), tl.arange(0, 32)
    for tile in tl.range(tiles, flatten=True):
        plain, scaled = tl.zeros((64, 64), tl.float32), tl.zeros((64, 64), tl.float32)
        for start in range(0, k, 32):
            at = i[:, None] * k + start + j[None, :]
            left, right = tl.load(a + tile * 64 * k + at), tl.load(b + at).T
            plain = tl.dot(left, right, plain)
            scaled += tl.dot(tl.load(a + at), right) * 2
        tl.store(c + (tile * 64 + i[:, None]) * 64 + i[None, :], plain + scaled)


def test_a_sum_that_triton_reads_with_no_wait(run):
    a, b = small_integers(128, 96, dtype=np.float16, seed=1), small_integers(64, 96, dtype=np.float16, seed=2)
    c = np.zeros((128, 64), np.float32)
    run(gated, 1, a, b, c, 2, 96, num_stages=3, uses=["isAsync = true"])
    np.testing.assert_array_equal(c, (a + 2 * np.tile(a[:64], (2, 1))) @ b.T)
