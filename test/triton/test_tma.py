"""Triton's TMA and mbarrier ops. One array fills a descriptor, and the extents and strides after it."""

import numpy as np
import pytest
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier

import tilewright as tw

# Later releases renamed these.
async_load = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared
reinterpret = (
    getattr(gl.shared_memory_descriptor, "reinterpret", None) or gl.shared_memory_descriptor._reinterpret
)


def small_integers(*shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def test_load_store_and_reduce_at_ragged_edges(data, device):
    x = small_integers(150, 56, dtype=np.float16)
    out, total = np.zeros_like(x), np.ones((64, 64), np.float16)
    device.run(tw.compile(data / "tma_copy.ttgir", assemble=False), 3, x, out, total)
    np.testing.assert_array_equal(out, 2 * x)
    np.testing.assert_array_equal(total, 1 + np.pad(x, ((0, 42), (0, 8))).reshape(3, 64, 64).sum(0))


@triton.jit
def matmul(a, b, c, k):
    row = tl.program_id(0) * 64
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 64):
        acc = tl.dot(a.load([row, start]), b.load([0, start]).T, acc)
    c.store([row, 0], acc)


@pytest.mark.parametrize("k", [40, 328])
def test_pipelined_matmul(run, k):
    a, b = small_integers(100, k, dtype=np.float16), small_integers(56, k, dtype=np.float16, seed=1)
    c = np.zeros((100, 56), np.float32)
    half, single = "tensordesc<fp16[64,64]>", "tensordesc<fp32[64,64]>"
    types = {"a": half, "b": half, "c": single, "k": "i32"}
    run(matmul, 2, a, b, c, k, types=types, num_stages=3, uses=["ttng.wait_barrier", "ttng.warp_group_dot"])
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.T)


@triton.jit
def least_of_planes(x, least):
    least.atomic_min([0, 0], x.load([tl.program_id(0), 0, 0]).reshape(16, 32))


@pytest.mark.parametrize(("dtype", "name"), [(np.int32, "i32"), (np.uint32, "u32")])
def test_reduction_knows_the_sign(run, dtype, name):
    x = small_integers(4, 16, 32, dtype=np.int32).view(dtype)
    least = np.full((16, 32), 2, dtype)
    types = {"x": f"tensordesc<{name}[1,16,32]>", "least": f"tensordesc<{name}[16,32]>"}
    run(least_of_planes, 4, x, least, types=types, uses=["ttng.async_tma_reduce min"])
    np.testing.assert_array_equal(least, np.minimum(x.min(0), 2))


@triton.jit
def double_planes(x):
    plane = x.load([tl.program_id(0), 1, 0, 0]).reshape(16, 32)
    x.store([tl.program_id(0), 0, 0, 0], (2 * plane).reshape(1, 1, 16, 32))


def test_one_descriptor_serves_buffers_of_two_ranks(run):
    x = small_integers(3, 2, 12, 32, dtype=np.float16)
    expected = np.stack([2 * x[:, 1], x[:, 1]], 1)
    types = {"x": "tensordesc<fp16[1,1,16,32]>"}
    run(double_planes, 3, x, types=types, uses=["memdesc<16x32xf16", "memdesc<1x1x16x32xf16"])
    np.testing.assert_array_equal(x, expected)


@gluon.jit
def swap_halves(x, out):
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
    rows, columns = gl.arange(0, 64, gl.SliceLayout(1, layout)), gl.arange(0, 32, gl.SliceLayout(0, layout))
    buffer = gl.allocate_shared_memory(gl.float32, [64, 32], gl.SwizzledSharedLayout(4, 1, 8, [1, 0]))
    landed = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(landed, count=1)
    async_load(buffer, x + rows[:, None] * 32 + columns[None, :])
    async_copy.mbarrier_arrive(landed)
    mbarrier.arrive(landed, count=1)
    mbarrier.wait(landed, 0)
    mbarrier.invalidate(landed)
    at = gl.arange(0, 32, gl.SliceLayout(1, layout))[:, None] * 32 + columns[None, :]
    gl.store(out + at, buffer.slice(32, 32).load(layout))
    gl.store(out + 1024 + at, buffer.slice(0, 32).permute([1, 0]).load(layout))


@pytest.mark.skipif(triton.__version__.startswith("3.5."), reason="Triton 3.5 crashes on this kernel")
def test_gluon_views_and_barriers(run):
    x, out = np.arange(2048, dtype=np.float32).reshape(64, 32), np.zeros((64, 32), np.float32)
    run(swap_halves, 1, x, out, uses=["memdesc_subslice", "async_copy_mbarrier_arrive", "arrive_barrier"])
    np.testing.assert_array_equal(out, np.concatenate([x[32:], x[:32].T]))


@gluon.jit
def as_stored(x, out, layout: gl.constexpr):
    held: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
    at = (
        gl.arange(0, 64, gl.SliceLayout(1, held))[:, None] * 64
        + gl.arange(0, 64, gl.SliceLayout(0, held))[None, :]
    )
    ring = gl.allocate_shared_memory(x.dtype.element_ty, [2, 64, 64], layout)
    buffer = ring.index(1)
    buffer.store(gl.load(x + at))
    gl.store(out + at, buffer.permute([1, 0]).load(held))
    plain = reinterpret(buffer, x.dtype.element_ty, [64, 64], gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
    gl.store(out + 4096 + at, plain.load(held))


@pytest.mark.parametrize(
    ("dtype", "swizzle", "bits", "transposed"),
    [
        (np.int32, 64, 16, False),
        (np.int16, 128, 32, True),
        (np.int64, 32, 8, False),
        (np.int16, 64, 64, False),
    ],
)
def test_a_swizzle_for_elements_of_another_width(run, dtype, swizzle, bits, transposed):
    x, out = np.arange(4096, dtype=dtype).reshape(64, 64), np.zeros((2, 4096), dtype)
    run(as_stored, 1, x, out, layout=gl.NVMMASharedLayout(swizzle, bits, 2, transposed))
    np.testing.assert_array_equal(out[0], x.T.ravel())
    # The elements lie where those of the layout's width would.
    strips = np.hsplit(x.T if transposed else x, 64 * bits // (8 * swizzle))
    byte = np.arange(4096) * bits // 8
    byte ^= (byte >> 7) % (swizzle // 16) << 4
    np.testing.assert_array_equal(out[1], np.ravel(strips)[byte * 8 // bits])
