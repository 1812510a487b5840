"""Each kind of op that an ordinary Triton kernel gives, against numpy."""

import math

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from triton.language.extra import libdevice

import tilewright as tw
from support.philox import bits as philox_bits

RELEASE = tuple(map(int, triton.__version__.split(".")[:2]))


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@triton.jit
def rearrange(x, halves, joined, flipped, turned):
    i = tl.arange(0, 512)
    v = tl.load(x + i)
    even, odd = tl.split(tl.reshape(v, (16, 16, 2)))
    tl.store(halves + tl.arange(0, 256), tl.reshape(even - odd, (256,)))
    tl.store(joined + i, tl.reshape(tl.join(odd, even), (512,)))
    tl.store(flipped + i, tl.flip(v, 0))
    tl.store(turned + i, tl.reshape(tl.permute(tl.reshape(v, (4, 8, 16)), (2, 0, 1)), (512,)))


def test_reshape_split_join_and_permute(run):
    x, halves = normal(512), np.zeros(256, np.float32)
    joined, flipped, turned = np.zeros((3, 512), np.float32)
    run(rearrange, 1, x, halves, joined, flipped, turned, uses=["tt.split", "tt.join", "tt.trans"])
    np.testing.assert_array_equal(halves, x[::2] - x[1::2])
    np.testing.assert_array_equal(joined, x.reshape(-1, 2)[:, ::-1].ravel())
    np.testing.assert_array_equal(flipped, x[::-1])
    np.testing.assert_array_equal(turned, x.reshape(4, 8, 16).transpose(2, 0, 1).ravel())


@triton.jit
def order(x, ordered, both, single):
    i = tl.arange(0, 64)
    v = tl.load(x + i)
    tl.store(ordered + i, tl.sort(v))
    tl.store(both + tl.arange(0, 128), tl.cat(v, -v, can_reorder=True))
    tl.store(single, tl.load(x + 5 + tl.arange(0, 1)).item())


def test_sort_cat_and_item(run):
    x, ordered, both, single = normal(64), *(np.zeros(n, np.float32) for n in (64, 128, 1))
    run(order, 1, x, ordered, both, single, uses=["tt.cat", "tt.unsplat"])
    np.testing.assert_array_equal(ordered, np.sort(x))
    np.testing.assert_array_equal(np.sort(both), np.sort([*x, *-x]))
    assert single[0] == x[5]


@triton.jit
def pick(x, indices, out, axis: tl.constexpr):
    at = tl.arange(0, 16)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(out + at, tl.gather(tl.load(x + at), tl.load(indices + at), axis))


@pytest.mark.parametrize("axis", [0, 1])
def test_gather(run, axis):
    x, out = normal(16, 32), np.zeros((16, 32), np.float32)
    indices = np.random.default_rng(1).integers(0, x.shape[axis], x.shape, np.int32)
    run(pick, 1, x, indices, out, axis=axis, uses=["tt.gather"])
    np.testing.assert_array_equal(out, np.take_along_axis(x, indices, axis))


@triton.jit
def affine(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@triton.jit
def recur(a, b, out, reverse: tl.constexpr):
    at = tl.arange(0, 4)[:, None] * 128 + tl.arange(0, 128)[None, :]
    _, states = tl.associative_scan((tl.load(a + at), tl.load(b + at)), 1, affine, reverse=reverse)
    tl.store(out + at, states)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_that_does_not_commute(run, reverse):
    a, b = np.random.default_rng(2).integers(-9, 9, (2, 4, 128), np.int32) | 1
    out, expected, state = np.zeros_like(a), np.zeros_like(a), np.zeros(4, np.int32)
    run(recur, 1, a, b, out, reverse=reverse)
    for j in range(128)[:: -1 if reverse else 1]:
        expected[:, j] = state = state * a[:, j] + b[:, j]
    np.testing.assert_array_equal(out, expected)


@triton.jit
def functions(x, y, out):
    i = tl.arange(0, 128)
    a, b = tl.load(x + i), tl.load(y + i)
    tl.store(out + i, tl.div_rn(a, b))
    tl.store(out + 128 + i, tl.sqrt_rn(tl.abs(b)))
    tl.store(out + 256 + i, tl.clamp(a, -0.5, b * b))
    tl.store(out + 384 + i, tl.clamp(a, -0.5, 0.5, tl.PropagateNan.ALL))
    tl.store(out + 512 + i, libdevice.atan2(a, b))
    tl.store(out + 640 + i, libdevice.ldexp(b, i % 5) + libdevice.isnan(a))
    tl.store(out + 768 + i, tl.fma(tl.sin(b), tl.cos(b), tl.ceil(b)) + b % 0.75)


def test_float_functions(run):
    x, y, out = normal(128), normal(128, seed=1), np.zeros((7, 128), np.float32)
    x[3] = math.nan
    run(functions, 1, x, y, out, uses=["precise_divf", "precise_sqrt", "clampf", "extern_elementwise"])
    exact = [x / y, np.sqrt(abs(y)), np.fmin(np.fmax(x, -0.5), y * y), np.clip(x, -0.5, 0.5)]
    np.testing.assert_array_equal(out[:4], exact)
    close = [
        np.arctan2(x, y),
        np.ldexp(y, np.arange(128) % 5) + np.isnan(x),
        np.sin(y) * np.cos(y) + np.ceil(y) + np.fmod(y, 0.75),
    ]
    np.testing.assert_allclose(out[4:], close, rtol=1e-5, atol=1e-6)


@triton.jit
def high_products(x, y, out):
    i = tl.arange(0, 64)
    a, b = tl.load(x + i), tl.load(y + i)
    tl.store(out + i, tl.umulhi(a, b) ^ (a // (b >> 9)) ^ (a % 1000))


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_unsigned_arithmetic(run, dtype):
    x, y = np.random.default_rng(3).integers(1 << 10, np.iinfo(dtype).max, (2, 64), dtype)
    out, bits = np.zeros_like(x), 8 * x.itemsize
    run(high_products, 1, x, y, out, uses=["tt.mulhiui"])
    pairs = zip(x.tolist(), y.tolist(), strict=True)
    assert out.tolist() == [(a * b >> bits) ^ (a // (b >> 9)) ^ (a % 1000) for a, b in pairs]


@triton.jit
def philox(out, seed):
    i = tl.arange(0, 128)
    tl.store(out + i, tl.randint(seed, i))


def test_random_numbers(run):
    out = np.zeros(128, np.uint32)
    run(philox, 1, out, 0)
    assert out[0] == 0x6627E8D5, "the first word of Philox 4x32-10 for a zero counter and key"
    assert len(set(out.tolist())) == 128


@triton.jit
def narrow(x, toward_zero, small, flags, back):
    i = tl.arange(0, 256)
    v = tl.load(x + i)
    tl.store(toward_zero + i, v.to(tl.float16, fp_downcast_rounding="rtz"))
    tl.store(small + i, v.to(tl.float8e5))
    tl.store(flags + i, v > 0)
    tl.debug_barrier()
    tl.store(back + i, tl.where(tl.load(flags + 255 - i), v.to(tl.bfloat16), 0.0))


def test_narrow_types_and_a_barrier(run):
    x, toward_zero, small = normal(256), np.zeros(256, np.float16), np.zeros(256, ml_dtypes.float8_e5m2)
    flags, back = np.zeros(256, bool), np.zeros(256, ml_dtypes.bfloat16)
    run(narrow, 1, x, toward_zero, small, flags, back, uses=["rounding = rtz", "barrier"])
    nearest = x.astype(np.float16)
    expected = np.where(abs(nearest) > abs(x), np.nextafter(nearest, np.float16(0)), nearest)
    np.testing.assert_array_equal(toward_zero, expected)
    assert small.tobytes() == x.astype(small.dtype).tobytes()
    np.testing.assert_array_equal(flags, x > 0)
    assert back.tobytes() == np.where(flags[::-1], x, 0).astype(back.dtype).tobytes()


@triton.jit
def addresses(x, starts, out, n):
    tl.assume(n > 0)
    row = tl.program_id(0) + tl.num_programs(0) * tl.program_id(1)
    i = tl.multiple_of(tl.load(starts + row), 4) + tl.arange(0, 512)
    i = tl.max_contiguous(tl.multiple_of(i % n, 4), 4)
    moved = ((x + i).to(tl.int64) + 16).to(tl.pointer_type(tl.float32))
    v = tl.load(moved, eviction_policy="evict_first") + tl.load(x + i, cache_modifier=".cg")
    tl.store(out + row * 512 + tl.arange(0, 512), v + tl.load(x, volatile=True), cache_modifier=".cs")


def test_hints_and_pointer_casts(run):
    x, out = normal(604), np.zeros((4, 512), np.float32)
    starts = np.array([0, 4, 100, 596], np.int32)
    run(addresses, (2, 2), x, starts, out, 600, uses=["llvm.intr.assume", "tt.contiguity"])
    i = (starts[:, None] + np.arange(512)) % 600
    np.testing.assert_array_equal(out, x[i + 4] + x[i] + x[0])


def test_hints_widen_accesses(ttgir):
    x = normal(4)
    ptx = tw.compile(ttgir(addresses, x, np.zeros(4, np.int32), x, 600), assemble=False).asm["ptx"]
    assert "ld.global.cg.v4" in ptx


@triton.jit
def update(x, totals, extremes, bits, lock, winners):
    i = tl.arange(0, 64)
    v = tl.load(x + tl.program_id(0) * 64 + i)
    tl.atomic_add(totals + i % 8, v, mask=i < 60)
    tl.atomic_max(extremes + i, v, sem="relaxed")
    tl.atomic_xor(bits + i, v.to(tl.int32, bitcast=True), scope="sys")
    if tl.atomic_cas(lock, 0, tl.program_id(0) + 1) == 0:
        tl.atomic_add(winners, 1)


def test_atomics(run):
    x = np.round(normal(3, 64) * 8)
    totals, extremes = np.zeros(8, np.float32), np.full(64, -np.inf, np.float32)
    bits, lock, winners = np.zeros(64, np.int32), np.zeros(1, np.int32), np.zeros(1, np.int32)
    run(update, 3, x, totals, extremes, bits, lock, winners, uses=["tt.atomic_cas", "fadd", "umin"])
    np.testing.assert_array_equal(totals, np.bincount(np.arange(60) % 8, x[:, :60].sum(0)))
    np.testing.assert_array_equal(extremes, x.max(0))
    np.testing.assert_array_equal(bits, np.bitwise_xor.reduce(x.view(np.int32)))
    assert lock[0] in (1, 2, 3)
    assert winners[0] == 1


@triton.jit
def assembly(x, y, larger, low, high):
    i = tl.arange(0, 512)
    a, b = tl.load(x + i), tl.load(y + i)
    most = tl.inline_asm_elementwise("max.f16x2 $0, $1, $2;", "=r,r,r", [a, b], tl.float16, True, 2)
    tl.store(larger + i, most)
    text: tl.constexpr = "and.b32 $0, $2, 15; shr.u32 $1, $2, 4;"
    first, second = tl.inline_asm_elementwise(text, "=r,=r,r", [i], (tl.int32, tl.int32), True, 1)
    tl.store(low + i, first)
    tl.store(high + i, second)


def test_inline_assembly(run):
    x, y = normal(2, 512, dtype=np.float16)
    larger, (low, high) = np.zeros_like(x), np.zeros((2, 512), np.int32)
    run(assembly, 1, x, y, larger, low, high)
    np.testing.assert_array_equal(larger, np.maximum(x, y))
    np.testing.assert_array_equal([high, low], np.divmod(np.arange(512), 16))


@triton.jit(noinline=True)
def sign_of(value):
    if value < 0:
        return -1
    return 1


@triton.jit
def leave_early(x, out, n):
    row = tl.program_id(0)
    if row >= n:
        return
    i = tl.arange(0, 128)
    v = tl.load(x + row * 128 + i)
    if row % 2 == 1:
        if tl.sum(v) > 0:
            return
        v = v * 2
    tl.store(out + row * 128 + i, v * sign_of(row - 2))


def test_early_returns_and_calls(run):
    x, out = abs(normal(6, 128)), np.zeros((6, 128), np.float32)
    x[3] *= -1
    run(leave_early, 6, x, out, 5, uses=["cf.cond_br", "tt.call"])
    np.testing.assert_array_equal(out, x * np.float32([-1, 0, 1, 2, 1, 0])[:, None])


@triton.jit
def nested(x, out, rows, columns):
    i = tl.arange(0, 64)
    for row in tl.range(0, rows, flatten=True):
        total = tl.zeros((64,), tl.float32)
        for column in range(columns):
            total += tl.load(x + (row * columns + column) * 64 + i)
        tl.store(out + row * 64 + i, total)


def test_flattened_loops(run):
    x, out = np.round(normal(3, 5, 64) * 8), np.zeros((3, 64), np.float32)
    run(nested, 1, x, out, 3, 5)
    np.testing.assert_array_equal(out, x.sum(1))


@triton.jit
def block_copy(x, out, height, width):
    source = tl.make_block_ptr(x, (height, width), (width, 1), (0, 0), (32, 64), (1, 0))
    target = tl.make_block_ptr(out, (width, height), (height, 1), (0, 0), (64, 32), (1, 0))
    for _ in range(0, height, 32):
        tl.store(target, tl.load(source, boundary_check=(0, 1)).T, boundary_check=(0, 1))
        source, target = tl.advance(source, (32, 0)), tl.advance(target, (0, 32))


@pytest.mark.skipif(RELEASE >= (3, 9), reason="Triton 3.9 has no block pointers")
def test_block_pointers(run):
    x, out = normal(70, 48), np.zeros((48, 70), np.float32)
    run(block_copy, 1, x, out, 70, 48)
    np.testing.assert_array_equal(out, x.T)


@triton.jit
def inspect(x, limit):
    v = tl.load(x + tl.arange(0, 2))
    tl.device_print("v {}", v)
    tl.device_assert(v < limit, "too large")


def test_print_and_assert(ttgir):
    x = np.array([7, 4_000_000_000], np.uint32)
    kernel = tw.compile(ttgir(inspect, x, 9, debug=True), assemble=False)
    with pytest.raises(tw.sim.SimulationError, match="too large"):
        kernel.simulate[1](x, 9)
    lines = kernel.simulate[1](x, -1).output.splitlines()
    assert sorted(line.partition("v {}: ")[2] for line in lines) == ["4000000000", "7"]


@triton.jit
def count(x, out, n, MASKED: tl.constexpr):
    i = tl.arange(0, 512)
    tl.store(out + tl.arange(0, 32), tl.histogram(tl.load(x + i), 32, i < n if MASKED else None))


@pytest.mark.parametrize("n", [512, 300])
def test_histogram(n, run):
    x, out = np.random.default_rng(0).integers(-3, 40, 512, np.int32), np.zeros(32, np.int32)
    run(count, 1, x, out, n, MASKED=n < 512, uses=["tt.histogram"])
    np.testing.assert_array_equal(out, np.bincount(x[:n] + 3)[3:35])


@triton.jit
def four_words(out, seed):
    counter = tl.arange(0, 64)
    words = tl.randint4x(seed, counter)
    for word in tl.static_range(4):
        tl.store(out + 4 * counter + word, words[word])


def test_philox_gives_the_bits_of_our_language(run):
    out = np.zeros(256, np.uint32)
    run(four_words, 1, out, 12345)
    np.testing.assert_array_equal(out, philox_bits(12345, np.arange(256)))


@triton.jit
def steered(x, out, n):
    i = tl.arange(0, 128)
    total = tl.zeros((128,), tl.float32)
    for k in tl.range(0, n, 128, num_stages=3, disable_licm=True):
        total += tl.load(x + k + i, k + i < n, other=1.0, eviction_policy="evict_last")
    for k in tl.range(n.to(tl.int64), 0, -100, loop_unroll_factor=2):
        total += k
    for k in range(tl.full((), 1, tl.uint32), n.to(tl.uint32), 300):
        total -= k
    where = out + i
    while tl.max(total) > 100:
        total /= 2
        where += 128
    tl.store(where, total)


def test_loops_of_every_kind(run):
    x, out = np.round(normal(400) * 8), np.zeros((8, 128), np.float32)
    run(steered, 1, x, out, 400, uses=["async_copy_global_to_local", "scf.while"])
    total = np.pad(x, (0, 112), constant_values=1).reshape(4, 128).sum(0) + 1000 - 302
    expected = np.zeros_like(out)
    expected[3] = total / 8
    np.testing.assert_array_equal(out, expected)


@triton.jit
def scaled(a, a_scale, b, out, IS_LEFT: tl.constexpr):
    rows, columns = tl.arange(0, 32)[:, None], tl.arange(0, 64)[None, :]
    codes = tl.load(a + rows * 32 + tl.arange(0, 32)[None, :])
    scales = tl.load(a_scale + rows * 2 + tl.arange(0, 2)[None, :])
    dense = tl.load(b + rows * 64 + columns)
    if IS_LEFT:
        product = tl.dot_scaled(codes, scales, "e2m1", dense.T, None, "bf16")
    else:
        product = tl.dot_scaled(dense, None, "bf16", codes.T, scales, "e2m1").T
    tl.store(out + rows * 32 + tl.arange(0, 32)[None, :], product)


@pytest.mark.parametrize("is_left", [True, False])
def test_a_product_with_mxfp4(run, is_left):
    random = np.random.default_rng(0)
    a, scales = (
        random.integers(256, size=(32, 32), dtype=np.uint8),
        random.integers(126, 129, (32, 2), np.uint8),
    )
    b, out = random.integers(-3, 4, (32, 64)).astype(ml_dtypes.bfloat16), np.zeros((32, 32), np.float32)
    run(scaled, 1, a, scales, b, out, IS_LEFT=is_left, uses=["ttg.fp4_to_fp"])
    codes = np.stack([a & 15, a >> 4], -1).reshape(32, 64).view(ml_dtypes.float4_e2m1fn).astype(float)
    np.testing.assert_array_equal(out, codes * 2.0 ** (scales.repeat(32, 1) - 127.0) @ b.astype(float).T)
