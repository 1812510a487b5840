"""The functions and options of `triton.language` that test_ops.py leaves out. Many share each kernel."""

import math

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from triton.language.extra import cuda, libdevice

import tilewright as tw

RELEASE = tuple(map(int, triton.__version__.split(".")[:2]))


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int32, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


@triton.jit
def put(out, values):
    """Stores tiles of 64 elements, in any shape and type, in consecutive rows."""
    for row in tl.static_range(len(values)):
        tl.store(out + 64 * row + tl.arange(0, 64), tl.reshape(values[row], (64,)).to(out.dtype.element_ty))


@triton.jit
def integer_operators(x, y, out):
    a, b = tl.load(x + tl.arange(0, 64)), tl.load(y + tl.arange(0, 64))
    shift = b & 7
    put(out, (a + b, a - b, a * b, a // b, a % b, a & b, a | b, a ^ b, ~a, a << shift, a >> shift))
    put(
        out + 64 * 11,
        (a < b, a >= b, a == b, tl.minimum(a, b), tl.maximum(a, b), tl.abs(a), tl.where(a > b, a, 3)),
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint32, np.int64, np.uint64])
def test_integer_operators(run, dtype):
    a, b, out = (
        integers(-100, 100, 64, dtype=dtype),
        integers(1, 99, 64, dtype=dtype, seed=1),
        np.zeros((18, 64), dtype),
    )
    run(integer_operators, 1, a, b, out)
    rest = np.fmod(a, b)
    expected = [
        a + b,
        a - b,
        a * b,
        (a - rest) // b,
        rest,
        a & b,
        a | b,
        a ^ b,
        ~a,
        a << (b & 7),
        a >> (b & 7),
    ]
    expected += [a < b, a >= b, a == b, np.minimum(a, b), np.maximum(a, b), abs(a), np.where(a > b, a, 3)]
    np.testing.assert_array_equal(out, np.array(expected, dtype))


@triton.jit
def float_operators(x, y, out):
    a, b = tl.load(x + tl.arange(0, 64)), tl.load(y + tl.arange(0, 64))
    put(
        out,
        (a + b, a - b, a * b, a / b, a % b, -a, tl.abs(a), a != b, a <= b, tl.minimum(a, b), tl.fma(a, b, b)),
    )
    put(
        out + 64 * 11,
        (tl.maximum(a, b, tl.PropagateNan.ALL), tl.clamp(b, 1.25, 1.5), b.to(tl.int8), b.to(tl.int1)),
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_float_operators(run, dtype):
    x, y, out = normal(64, dtype=dtype), (1 + abs(normal(64, seed=1))).astype(dtype), np.zeros((15, 64))
    x[5] = math.nan
    run(float_operators, 1, x, y, out)
    a, b = x.astype(float), y.astype(float)
    expected = [
        a + b,
        a - b,
        a * b,
        a / b,
        np.fmod(a, b),
        -a,
        abs(a),
        a != b,
        a <= b,
        np.fmin(a, b),
        a * b + b,
    ]
    expected += [np.maximum(a, b), np.clip(b, 1.25, 1.5), np.trunc(b), b != 0]
    error = 4 * float(ml_dtypes.finfo(dtype).eps)
    np.testing.assert_allclose(out, expected, rtol=error, atol=error)


@triton.jit
def mathematics(x, out):
    a = tl.load(x + tl.arange(0, 64))
    b = tl.abs(a) + 0.5
    put(
        out,
        (
            tl.exp(a),
            tl.exp2(a),
            tl.log(b),
            tl.log2(b),
            tl.sin(a),
            tl.cos(a),
            tl.sqrt(b),
            tl.rsqrt(b),
            tl.erf(a),
        ),
    )
    put(
        out + 64 * 9,
        (tl.floor(a), tl.ceil(a), tl.sigmoid(a), tl.softmax(a), tl.fdiv(a, b), libdevice.tanh(a)),
    )
    put(out + 64 * 15, (libdevice.pow(b, a), libdevice.rint(a), libdevice.signbit(a), tl.exp(-95 - b)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_mathematics(run, dtype):
    x, out = normal(64, dtype=dtype), np.zeros((19, 64))
    run(mathematics, 1, x, out)
    a = x.astype(float)
    b, power = abs(a) + 0.5, np.exp(a)
    expected = [
        power,
        2**a,
        np.log(b),
        np.log2(b),
        np.sin(a),
        np.cos(a),
        b**0.5,
        b**-0.5,
        [*map(math.erf, a)],
    ]
    expected += [np.floor(a), np.ceil(a), power / (1 + power), power / power.sum(), a / b, np.tanh(a)]
    expected += [b**a, np.rint(a), a < 0]
    error = 16 * np.finfo(dtype).eps
    np.testing.assert_allclose(out[:18], expected, rtol=error, atol=error)
    np.testing.assert_allclose(out[18], np.exp(-95 - b), rtol=0.02)  # These are subnormal in float32.


@triton.jit
def multiply_and_add(x, out):
    a = tl.load(x + tl.arange(0, 64))
    put(out, (a * a - 1,))


@pytest.mark.parametrize("fuses", [False, True])
def test_enable_fp_fusion(run, fuses):
    x, out = np.full(64, 1 + 2**-13, np.float32), np.zeros(64, np.float32)
    run(multiply_and_add, 1, x, out, enable_fp_fusion=fuses)
    assert set(out) == {2**-12 + 2**-26 * fuses}


@triton.jit
def shapes(x, out):
    v = tl.load(x + tl.arange(0, 64))
    m, half = tl.reshape(v, (8, 8)), tl.load(x + tl.arange(0, 32))
    column, row = tl.broadcast(tl.expand_dims(tl.arange(0, 8), 1), tl.arange(0, 8)[None, :])
    i, j = tl.swizzle2d(column, row, 8, 8, 4)
    put(out, (m.T, tl.ravel(m), tl.flip(m, 0), tl.interleave(half, -half), tl.zeros_like(m), i * 8 + j))
    put(
        out + 64 * 6,
        (
            tl.full((4, 16), 7, tl.int8),
            tl.sort(m, descending=True),
            tl.reshape(v, (2, 1, 4, 8)).permute(3, 1, 0, 2),
        ),
    )
    first, second = tl.split(tl.load(x + tl.arange(0, 2)))
    tl.store(out + 64 * 9 + tl.arange(0, 2), tl.join(second, first))
    tl.store(out + 64 * 9 + 2 + tl.arange(0, 8), tl.topk(v, 8))
    tl.store(out + 64 * 9 + 10, tl.sum(tl.reshape(m, (64,), can_reorder=True)))


def test_shapes(run):
    x, out = np.random.default_rng(0).permutation(64).astype(np.int32), np.zeros((10, 64), np.int32)
    run(shapes, 1, x, out)
    m, at = x.reshape(8, 8), np.arange(64)
    expected = [
        m.T,
        x,
        m[::-1],
        np.stack([x[:32], -x[:32]], 1),
        0 * x,
        (at // 32 * 4 + at % 4) * 8 + at % 32 // 4,
    ]
    expected += [0 * x + 7, np.sort(m)[:, ::-1], x.reshape(2, 1, 4, 8).transpose(3, 1, 0, 2)]
    np.testing.assert_array_equal(out[:9], [each.ravel() for each in expected])
    assert out[9, :11].tolist() == [x[1], x[0], *range(63, 55, -1), x.sum()]


@triton.jit
def reductions(x, out, axis: tl.constexpr):
    m = tl.reshape(tl.load(x + tl.arange(0, 64)), (2, 8, 4))
    zero = tl.zeros_like(m)
    top, where = tl.max(m, axis, return_indices=True, keep_dims=True)
    put(
        out,
        (
            zero + top,
            zero + where,
            zero + tl.argmin(m, axis, keep_dims=True),
            zero + tl.min(m, axis, keep_dims=True),
        ),
    )
    put(out + 64 * 4, (zero + tl.sum(m, axis, keep_dims=True), zero + tl.xor_sum(m, axis, keep_dims=True)))
    put(out + 64 * 6, (zero + tl.reduce_or(m, axis, keep_dims=True), zero + tl.max(m), zero + tl.sum(m > 0)))
    put(out + 64 * 9, (tl.cumsum(m, axis), tl.cumsum(m, axis, reverse=True), tl.cumprod(m, axis)))
    put(out + 64 * 12, (tl.histogram(tl.ravel(m).to(tl.int32) + 4, 64, tl.ravel(m) != 0),))


@pytest.mark.parametrize(("dtype", "axis"), [(np.int8, 0), (np.int32, 1), (np.int64, 2)])
def test_reductions_and_scans(run, dtype, axis):
    m, out = integers(-4, 5, 2, 8, 4, dtype=dtype), np.zeros((13, 2, 8, 4), np.int64)
    run(reductions, 1, m, out, axis=axis)
    kinds = [np.max, np.argmax, np.argmin, np.min, np.sum, np.bitwise_xor.reduce, np.bitwise_or.reduce]
    expected = [*(kind(m, axis, keepdims=True) for kind in kinds), m.max(), (m > 0).sum()]
    expected += [m.cumsum(axis), np.flip(np.flip(m, axis).cumsum(axis), axis), m.cumprod(axis)]
    expected.append(np.bincount(m[m != 0] + 4, minlength=64).reshape(m.shape))
    np.testing.assert_array_equal(out, np.broadcast_arrays(*expected))


@triton.jit
def collatz_steps(n):
    if n < 1:
        return -1
    steps = 0
    while n > 1:
        n = tl.where(n % 2 == 0, n // 2, 3 * n + 1)
        steps += 1
    return steps


@triton.jit
def divide_pairs(a, next_a, b, next_b):
    return a // b, next_a // next_b, (a % b).to(tl.float32), (next_a % next_b).to(tl.float32)


@triton.jit
def maps(x, out):
    a = tl.reshape(tl.load(x + tl.arange(0, 512)), (16, 32))
    quotients, rests = tl.map_elementwise(divide_pairs, a, tl.full(a.shape, 7, tl.int32), pack=2)
    at = out + tl.reshape(tl.arange(0, 512), (16, 32))
    tl.store(at, tl.map_elementwise(collatz_steps, a))
    tl.store(at + 512, quotients)
    tl.store(at + 1024, rests.to(tl.int32))


def test_map_elementwise(run):
    def steps(n):
        return -1 if n < 1 else 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    x, out = integers(0, 20, 512), np.zeros((3, 512), np.int32)
    run(maps, 1, x, out, uses=["tt.map_elementwise"])
    np.testing.assert_array_equal(out, [[*map(steps, x.tolist())], x // 7, x % 7])


@triton.jit(noinline=True)
def apart(x, n):
    if n > 3:
        return tl.load(x), n
    return tl.load(x + 1), -n


@triton.jit
def control(x, out, n):
    if tl.program_id(1) + 1 == tl.num_programs(1):
        return
    tl.assume(n > 0)
    total, pointers = tl.zeros((64,), tl.int32), x + tl.arange(0, 64)
    for i in tl.range(n, 0, -2, num_stages=3, loop_unroll_factor=2):
        total += i * tl.load(pointers)
        pointers += 1
    for i in tl.range(n.to(tl.int64), flatten=True, disable_licm=True):
        for j in range(i):
            total += (i * j).to(tl.int32)
    value, sign = apart(x, n)
    put(
        out,
        (total, tl.load(pointers if n > 4 else x + tl.arange(0, 64)), tl.full((64,), value * sign, tl.int32)),
    )


def test_control_flow(run):
    x, out = integers(-9, 9, 80), np.zeros((3, 64), np.int32)
    run(control, (1, 2), x, out, 5)
    total = 5 * x[:64] + 3 * x[1:65] + x[2:66] + sum(i * j for i in range(5) for j in range(i))
    np.testing.assert_array_equal(out, [total, x[3:67], [5 * x[0]] * 64])


@triton.jit
def through_memory(x, scratch, out):
    """Triton gives each store and the load after it one layout. We may not."""
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    a = tl.load(x + at, cache_modifier=".cg")
    tl.store(scratch + at, tl.dot(a, a), eviction_policy="evict_last")
    tl.store(out + tl.arange(0, 32), tl.sum(tl.load(scratch + at, eviction_policy="evict_first"), 0))
    tl.store(out + 32, 1.0)
    tl.store(out + 32, tl.load(out + 32, volatile=True) + tl.load(out + 1))


@pytest.mark.parametrize("form", ["ttir"])
def test_accesses_to_one_array_keep_their_order(run):
    x, scratch, out = (
        integers(-3, 4, 32, 32, dtype=np.float16),
        np.zeros((32, 32), np.float32),
        np.zeros(33, np.float32),
    )
    run(through_memory, 1, x, scratch, out)
    sums = (x.astype(float) @ x).sum(0)
    np.testing.assert_array_equal(out, [*sums, 1 + sums[1]])


@triton.jit
def block_pointers(x, out, rows, columns):
    source = tl.make_block_ptr(x, (rows, columns), (columns, 1), (-2, 0), (8, 16), (1, 0))
    target = tl.make_block_ptr(out, (8, 30), (32, 1), (0, 0), (8, 16), (1, 0))
    for _ in range(2):
        tl.store(target, tl.load(source, boundary_check=(0, 1), padding_option="nan"), boundary_check=(1,))
        source, target = tl.advance(source, (0, 16)), target.advance((0, 16))


@pytest.mark.skipif(
    RELEASE >= (3, 8), reason="later releases spell block pointers out in Python, or lack them"
)
def test_block_pointers(run):
    x, out, expected = normal(5, 21), np.zeros((8, 32), np.float32), np.zeros((8, 32))
    run(block_pointers, 1, x, out, 5, 21)
    expected[:, :30] = math.nan
    expected[2:7, :21] = x
    np.testing.assert_array_equal(out, expected)


@triton.jit
def atomics(x, cells, old):
    i = tl.arange(0, 64)
    v = tl.load(x + i)
    tl.atomic_add(cells + i % 4, v, sem="relaxed")
    tl.atomic_max(cells + 4 + i % 4, v, i < 32, sem="release", scope="cta")
    tl.atomic_min(cells + 8, tl.min(v), sem="acquire", scope="sys")
    tl.store(old + i, tl.atomic_xchg(cells + 16 + i, v))
    tl.store(old + 64 + i, tl.atomic_cas(cells + 80 + i, tl.where(i % 2 == 0, 1, 2).to(v.dtype), v))


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.int64, np.float64])
def test_atomics(run, dtype):
    x, cells, old = integers(-50, 50, 64, dtype=dtype), np.ones(144, dtype), np.zeros(128, dtype)
    run(atomics, 1, x, cells, old)
    expected = [
        *(1 + x.reshape(16, 4).sum(0)),
        *np.maximum(x[:32].reshape(8, 4).max(0), 1),
        x.min(),
        *[1] * 7,
        *x,
    ]
    np.testing.assert_array_equal(cells, [*expected, *np.where(np.arange(64) % 2, 1, x)])
    assert set(old) == {1}


@triton.jit
def hand_over(data, flag, out):
    i = tl.arange(0, 64)
    if tl.program_id(0) == 1:
        tl.store(data + i, i)
        tl.atomic_store(flag, 7, sem="release")
    else:
        tl.atomic_poll(flag, 7, sem="acquire")
        late = tl.atomic_poll(flag, 8, sem="relaxed", timeout_ns=0)
        tl.store(out + i, tl.load(data + i) + tl.atomic_load(flag, sem="acquire") + late)


@pytest.mark.skipif(RELEASE < (3, 9), reason="new in Triton 3.9")
def test_atomic_loads_stores_and_polls(run):
    data, flag, out = np.zeros(64, np.int32), np.zeros(1, np.int32), np.zeros(64, np.int32)
    run(hand_over, 2, data, flag, out)
    np.testing.assert_array_equal(out, np.arange(64) + 7)


@triton.jit
def draws(out, seed):
    i = tl.arange(0, 1024)
    tl.store(out + i, tl.rand(seed, i))
    tl.store(out + 1024 + i, tl.randn(seed, i.to(tl.int64)))


def test_random_numbers(run):
    out = np.zeros((2, 1024), np.float32)
    run(draws, 1, out, 5)
    np.testing.assert_allclose([*out.mean(1), *out.std(1)], [0.5, 0, 12**-0.5, 1], atol=0.08)


@triton.jit
def dependent(x, out):
    cuda.gdc_wait()
    put(out, (tl.load(x + tl.arange(0, 64)) + cuda.num_threads(),))
    cuda.gdc_launch_dependents()


def test_options_of_the_launch(ours, device):
    x, out = integers(0, 9, 64), np.zeros(64, np.int32)
    kernel = ours(dependent, x, out, num_warps=2, maxnreg=40, launch_pdl=True, launch_cooperative_grid=True)
    device.run(kernel, 1, x, out)
    np.testing.assert_array_equal(out, x + 64)
    assert kernel.num_warps == 2 and kernel._dependent_launch and kernel._info["cooperative"]
    assert ".maxnreg 40" in kernel.asm["ptx"] and "griddepcontrol.launch_dependents;" in kernel.asm["ptx"]


@triton.jit
def threads(out):
    i = tl.arange(0, 512)
    own = tl.inline_asm_elementwise("mov.u32 $0, %tid.x;", "=r,r", [i], tl.int32, True, 1)
    tl.store(out + i, own)


@pytest.mark.parametrize("form", ["both"])
def test_assembly_that_sees_threads_keeps_tritons_layouts(run):
    out = np.zeros(512, np.int32)
    run(threads, 1, out)
    np.testing.assert_array_equal(out, np.arange(512) // 4)


@triton.jit
def foreign(x):
    tl.store(x, tl.inline_asm_elementwise("mov.u32 $0, $7;", "=r,r", [tl.load(x)], tl.int32, True, 1))


@pytest.mark.parametrize("form", ["both"])
def test_a_refusal_names_the_python_line(ours):
    with pytest.raises(
        tw.CompileError, match=rf"^\S*test_language.py:{foreign.fn.__code__.co_firstlineno + 2}:"
    ):
        ours(foreign, np.zeros(1, np.int32))
