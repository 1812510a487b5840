"""Products from TTIR: their precisions and scales, and what the scheduler makes of their accesses."""

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl

RELEASE = tuple(map(int, triton.__version__.split(".")[:2]))


@pytest.fixture
def form():
    return "ttir"


def small(*shape, dtype=np.float16, seed=0):
    """Integers, so that every sum is exact."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def travel(kernel):
    """How each load and store that the scheduler has looked at travels, in the order of their lines."""
    remarks = sorted(kernel._remarks, key=lambda remark: remark["line"])
    return [r["decision"].split()[0].rstrip(",") for r in remarks if r["kind"] in ("load", "store")]


@triton.jit
def block(x, rows: tl.constexpr, columns: tl.constexpr):
    return x + tl.arange(0, rows)[:, None] * columns + tl.arange(0, columns)[None, :]


@triton.jit
def product(a, b, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, precision: tl.constexpr):
    start = tl.load(block(out, M, N))
    x, y = tl.load(block(a, M, K)), tl.load(block(b, N, K))
    tl.store(block(out, M, N), tl.dot(x, y.T, start, precision, out_dtype=start.dtype))


@pytest.mark.parametrize(
    ("precision", "bits"), [("tf32", 10), ("tf32x3", 20), ("bf16x3", 14), ("bf16x6", 20), ("ieee", 20)]
)
def test_input_precisions(run, precision, bits):
    if precision.startswith("bf16") and RELEASE < (3, 6):
        pytest.skip("new in Triton 3.6")
    a, b, out = np.random.default_rng(0).uniform(1, 2, (3, 64, 64)).astype(np.float32)
    a[0, 0] = np.inf
    expected = a.astype(float) @ b.T + out
    run(product, 1, a, b, out, M=64, N=64, K=64, precision=precision)
    np.testing.assert_allclose(out, expected, rtol=2.0**-bits * 2)


@pytest.mark.parametrize(
    ("operands", "sums", "shape"),
    [
        (np.int8, np.int32, (64, 16, 32)),
        (np.float16, np.float16, (64, 32, 16)),
        (ml_dtypes.bfloat16, np.float32, (2, 4, 16)),
        (ml_dtypes.float8_e4m3fn, np.float16, (64, 16, 32)),
        (ml_dtypes.float8_e5m2, np.float32, (128, 16, 64)),
        (np.float64, np.float64, (16, 16, 16)),
    ],
)
def test_types_of_products(run, operands, sums, shape):
    m, n, k = shape
    a, b, out = small(m, k, dtype=operands), small(n, k, dtype=operands, seed=1), small(m, n, dtype=sums)
    expected = a.astype(float) @ b.astype(float).T + out
    run(product, 1, a, b, out, M=m, N=n, K=k, precision=None)
    np.testing.assert_array_equal(out, expected)


@triton.jit
def scaled(a, a_scales, b, b_scales, out, left: tl.constexpr, right: tl.constexpr, along_k: tl.constexpr):
    x = tl.load(block(a, 64, 32 if left == "e2m1" else 64))
    y = tl.load(block(b, 64, 16) if not along_k else block(b, 32 if right == "e2m1" else 64, 32))
    x_scales = tl.load(block(a_scales, 64, 2))
    if right == "e2m1":
        total = tl.dot_scaled(
            x, x_scales, left, y, tl.load(block(b_scales, 32, 2)), right, rhs_k_pack=along_k
        )
    else:
        total = tl.dot_scaled(x, x_scales, left, y, None, right)
    tl.store(block(out, 64, 32), total)


def with_format(name, shape, axis, seed):
    """An operand's values, and the array that holds them."""
    if name != "e2m1":
        values = small(*shape, dtype={"e4m3": ml_dtypes.float8_e4m3fn, "fp16": np.float16}[name], seed=seed)
        return values.astype(float), values
    codes = np.random.default_rng(seed).integers(0, 16, shape).astype(np.uint8)
    low, high = (np.take(codes, range(first, shape[axis], 2), axis) for first in (0, 1))
    return np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7] * np.where(codes & 8, -1, 1), low | high << 4


@pytest.mark.parametrize(
    ("left", "right", "along_k", "form"),
    [
        ("e2m1", "e2m1", True, "ttir"),
        ("e4m3", "e2m1", False, "ttir"),
        ("e2m1", "fp16", True, "ttir"),
        ("e2m1", "e2m1", True, "ttgir"),
    ],
)
def test_dot_scaled(run, left, right, along_k):
    (x, a), (y, b) = with_format(left, (64, 64), 1, 0), with_format(right, (64, 32), int(not along_k), 1)
    a_scales, b_scales = (127 + small(rows, 2, dtype=int, seed=rows) for rows in (64, 32))
    x = x * 2.0 ** (a_scales.repeat(32, 1) - 127)
    y = y * 2.0 ** (b_scales.repeat(32, 1).T - 127) if right == "e2m1" else y
    a_scales[3, 1], x[3] = 255, np.nan
    out = np.zeros((64, 32), np.float32)
    scales = a_scales.astype(np.uint8), b_scales.astype(np.uint8)
    run(scaled, 1, a, scales[0], b, scales[1], out, left=left, right=right, along_k=along_k)
    np.testing.assert_allclose(out, x @ y, rtol=1e-6)


@triton.jit
def by_pointers(a, b, out, m, n, k, a_stride, BM: tl.constexpr = 64):
    rows, steps = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, 64)
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)
    left = a + rows[:, None] * (2 * a_stride) + steps[None, :]
    right = b + steps[:, None] + columns[None, :] * k
    total = tl.zeros((BM, 64), tl.float32)
    for done in range(0, k, 64):
        x = tl.load(left, (rows < m)[:, None] & (steps < k - done)[None, :], 0.0)
        y = tl.load(right, (k > done + steps)[:, None] & (columns <= n - 1)[None, :], 0.0)
        total += tl.dot(x, y)
        left += 64
        right += 64
    tl.store(out + rows[:, None] * n + columns[None, :], total, (rows < m)[:, None] & (columns < n)[None, :])


def test_rectangles_of_pointers_go_by_tma(ours, device):
    a, b, out = small(100, 192), small(80, 144, seed=1), np.zeros((100, 80), np.float32)
    arguments = a, b, out, 100, 80, 144, 96
    kernel = ours(by_pointers, *arguments, BM=64)
    device.run(kernel, (2, 2), *arguments)
    np.testing.assert_array_equal(out, a[:, :144].astype(float) @ b.T)
    assert travel(kernel) == ["TMA"] * 3


@triton.jit
def wrapped(a, b, bias, out, m, n, k, how: tl.constexpr):
    rows, columns = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 64 + tl.arange(0, 64)
    i = tl.max_contiguous(tl.where(rows < m, rows, 0), 16) if how == "where" else rows % m
    j, steps = columns % n, tl.arange(0, 64)
    left, right = a + i[:, None] * k + steps[None, :], b + steps[:, None] * n + j[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for _ in range(0, k, 64):
        total += tl.dot(tl.load(left), tl.load(right))
        left += 64
        right += 64 * n
    total += tl.load(bias + j)[None, :]
    if how == "summed":
        total += tl.sum(total, 0)[None, :]
    if how == "turned":
        total = tl.trans(total)
    if how == "multiplied":
        total = tl.dot(tl.full((64, 64), 1, tl.float32), total, input_precision="ieee")
    kept = (rows < (128 if how == "kept" else m))[:, None] & (columns[None, :] < n)
    tl.store(out + rows[:, None] * n + columns[None, :], total, kept)


@pytest.mark.parametrize("how", ["dropped", "where", "kept", "summed", "turned", "multiplied"])
def test_wrapped_rows_go_by_tma_if_no_result_shows_them(ours, device, how):
    a, b, bias = small(112, 128), small(128, 80, seed=1), small(80, dtype=np.float32)
    arguments = a, b, bias, (out := np.zeros((128, 80), np.float32)), 112, 80, 128
    kernel = ours(wrapped, *arguments, how=how)
    device.run(kernel, (2, 2), *arguments)
    tiles = (a.astype(float) @ b + bias)[np.arange(128) % 112][:, np.arange(128) % 80].reshape(2, 64, 2, 64)
    sums = tiles.sum(1, keepdims=True)
    changed = {"summed": tiles + sums, "turned": tiles.swapaxes(1, 3), "multiplied": 0 * tiles + sums}
    rows = 128 if how == "kept" else 112
    np.testing.assert_array_equal(out[:rows], changed.get(how, tiles).reshape(128, 128)[:rows, :80])
    assert not out[rows:].any() and (travel(kernel)[0] == "TMA") == (how in ("dropped", "where"))


@pytest.mark.parametrize("form", ["ttir", "both"])
def test_one_array_as_two_arguments(run):
    a, b = small(64, 64), small(64, 64, seed=1)
    expected = a.astype(float) @ b.T
    run(by_pointers, (1, 1), a, b, a, 64, 64, 64, 32, BM=64)
    np.testing.assert_array_equal(a, expected)


def test_a_cooperative_grid_gets_no_more_warps_or_blocks(ours):
    a = small(64, 64)
    kernel = ours(by_pointers, a, a, a, 64, 64, 64, 32, BM=64, launch_cooperative_grid=True)
    assert kernel.num_warps == 4 and kernel._derived is None


def test_num_ctas_is_a_hint(ours, device):
    a, b, out = small(512, 64), small(64, 64, seed=1), np.zeros((512, 64), np.float32)
    arguments = a, b, out, 512, 64, 64, 32
    kernel = ours(by_pointers, *arguments, BM=512, num_ctas=2)
    device.run(kernel, (1, 1), *arguments)
    np.testing.assert_array_equal(out, a.astype(float) @ b.T)
    assert kernel.cluster_size == 1 and kernel.num_warps > 8


@triton.jit
def by_block_pointers(a, b, out, m, k, first):
    left = tl.make_block_ptr(a, (m, k), (k, 1), (first, 0), (64, 32), (1, 0))
    right = tl.make_block_ptr(b, (k, 64), (64, 1), (0, 0), (32, 64), (1, 0))
    total = tl.zeros((64, 64), tl.float32)
    for _ in range(0, k, 32):
        x = tl.load(left, boundary_check=(0, 1), padding_option="zero")
        total = tl.dot(x, tl.load(right, boundary_check=(0,), padding_option="zero"), total)
        left, right = tl.advance(left, (0, 32)), tl.advance(right, (32, 0))
    tl.store(block(out, 64, 64), total)


@pytest.mark.skipif(
    RELEASE >= (3, 8), reason="later releases spell block pointers out in Python, or lack them"
)
@pytest.mark.parametrize("first", [-5, 7])
def test_block_pointers_go_by_tma(ours, device, first):
    a, b, out = small(40, 80), small(80, 64, seed=1), np.zeros((64, 64), np.float32)
    kernel = ours(by_block_pointers, a, b, out, 40, 80, first)
    device.run(kernel, 1, a, b, out, 40, 80, first)
    np.testing.assert_array_equal(out, np.pad(a, [(8, 64), (0, 0)])[8 + first :][:64].astype(float) @ b)
    assert travel(kernel) == ["TMA"] * 3


@triton.jit
def by_descriptors(a, b, out, n, k):
    batch = tl.program_id(0)
    right = tl.make_tensor_descriptor(b + batch * k * n, [k, n], [n, 1], [64, 64])
    total = tl.zeros((128, 64), tl.float32)
    for done in range(0, k, 64):
        x = a.load([batch, 0, done]).reshape(128, 64)
        total = tl.dot(x, right.load([done, 0]), total)
    out.store([batch, 0, 0], total.to(tl.float16).reshape(1, 128, 64))


@pytest.mark.parametrize(("form", "columns"), [("ttir", 48), ("ttir", 45), ("ttgir", 48)])
def test_descriptors_go_by_tma(ours, device, form, columns):
    a, b, out = small(2, 100, 144), small(2, 144, 48, seed=1), np.zeros((2, 100, 48), np.float16)
    arguments = a, b, out[..., :columns], 48, 144
    types = dict.fromkeys(["a", "out"], "tensordesc<fp16[1, 128, 64]>")
    kernel = ours(by_descriptors, *arguments, types=types)
    device.run(kernel, 2, *arguments)
    np.testing.assert_array_equal(out, (a.astype(float) @ b) * (np.arange(48) < columns))
    assert travel(kernel) == ["TMA"] * 3 * (form == "ttir")


@triton.jit
def specialized(a, b, out, m, k):
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [128, 64])
    right = tl.make_tensor_descriptor(b, [128, k], [k, 1], [128, 64])
    target = tl.make_tensor_descriptor(out, [m, 128], [128, 1], [128, 128])
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 128
    total = tl.zeros((128, 128), tl.float32)
    for step in tl.range(tl.cdiv(k, 64), warp_specialize=True):
        total = tl.dot(left.load([row, step * 64]), right.load([column, step * 64]).T, total)
    target.store([row, column], total.to(tl.float16))


@pytest.mark.parametrize("form", ["ttir", "ttgir"])
def test_warp_specialize(run):
    a, b, out = small(200, 208), small(128, 208, seed=1), np.zeros((200, 128), np.float16)
    run(specialized, 2, a, b, out, 200, 208, uses=["ttg.warp_specialize"])
    np.testing.assert_array_equal(out, a.astype(float) @ b.T)


@triton.jit
def attention(q, k, v, out, length, D: tl.constexpr):
    rows, head = tl.program_id(0) * 128 + tl.arange(0, 128), tl.program_id(1) * length * D
    at = head + rows[:, None] * D + tl.arange(0, D)[None, :]
    queries = tl.load(q + at, rows[:, None] < length, 0.0)
    top, weight, total = (
        tl.full((128,), -1e30, tl.float32),
        tl.zeros((128,), tl.float32),
        tl.zeros((128, D), tl.float32),
    )
    for start in range(0, tl.minimum(tl.program_id(0) * 128 + 128, length), 64):
        columns = start + tl.arange(0, 64)
        there = head + columns[:, None] * D + tl.arange(0, D)[None, :]
        scores = tl.dot(queries, tl.load(k + there, columns[:, None] < length, 0.0).T) / 8
        scores = tl.where(rows[:, None] >= columns[None, :], scores, -1e30)
        before, top = top, tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - top[:, None]), tl.exp(before - top)
        weight = weight * shrink + tl.sum(weights, 1)
        values = tl.load(v + there, columns[:, None] < length, 0.0)
        total = tl.dot(weights.to(tl.float16), values, total * shrink[:, None])
    tl.store(out + at, total / weight[:, None], rows[:, None] < length)


@pytest.mark.parametrize("form", ["both"])
def test_attention(ours, device):
    q, k, v, out = np.random.default_rng(0).standard_normal((4, 2, 150, 64)).astype(np.float16)
    kernel = ours(attention, q, k, v, out, 150, D=64)
    device.run(kernel, (2, 2), q, k, v, out, 150)
    weights = np.tril(np.exp(q.astype(float) @ k.mT / 8))
    np.testing.assert_allclose(out, weights @ v / weights.sum(2, keepdims=True), atol=4e-3)
    assert travel(kernel) == ["TMA"] * 4


@triton.jit
def chain(x, n):
    """Each iteration reads a part of `x` and writes another."""
    for step in range(n):
        a = tl.load(block(x + step * 4096, 64, 64))
        tl.store(block(x + (n + step) * 4096, 64, 64), tl.dot(a, a))


@pytest.mark.parametrize("form", ["both"])
def test_tritons_pipeline_serves_where_ours_would_wait(ours, device):
    x = small(2, 3, 64, 64)
    kernel = ours(chain, x, 3)
    device.run(kernel, 1, x, 3)
    np.testing.assert_array_equal(x[1], x[0].astype(float) @ x[0])
    assert "cp.async.cg" in kernel.asm["ptx"] and not travel(kernel)
