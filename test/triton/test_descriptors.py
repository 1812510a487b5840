"""Tensor descriptors in kernels with no product: from the host and from the device, in both forms of IR."""

import math

import numpy as np
import pytest
import triton
import triton.language as tl


def counting(*shape, dtype=np.float32):
    return (np.arange(math.prod(shape)) % 101).reshape(shape).astype(dtype)


@triton.jit
def pad(given, x, out, rows, columns, padding: tl.constexpr):
    made = tl.make_tensor_descriptor(x, [rows, columns], [24, 1], [8, 32], padding)
    at = out + tl.arange(0, 8)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(at, given.load([-1, -4]))
    tl.store(at + 256, made.load([2, 4]))


@pytest.mark.parametrize(("padding", "columns"), [("zero", 21), ("nan", 20)])
def test_padding(run, padding, columns):
    x, out = counting(5, 24), np.ones((2, 8, 32), np.float32)
    options = {"types": {"given": "tensordesc<fp32[8, 32]>"}, "nan_padded": [0] * (padding == "nan")}
    run(pad, 1, x[:, :columns], x, out, 5, columns, padding=padding, **options)
    padded = np.pad(x[:, :columns], [(1, 8), (4, 32)], constant_values=math.nan if padding == "nan" else 0)
    np.testing.assert_array_equal(out, [padded[:8, :32], padded[3:11, 8:40]])


@triton.jit
def copy_block(source, target, at):
    target.store(at, source.load(at))


@triton.jit
def ranks(x, out):
    for i in tl.static_range(2):
        line = tl.make_tensor_descriptor(out if i else x, [80], [1], [64])
        cube = tl.make_tensor_descriptor((out if i else x) + 96, [5, 1, 48], [48, 48, 1], [4, 1, 16])
        five = tl.make_tensor_descriptor(
            (out if i else x) + 336, [2, 3, 2, 3, 32], [576, 192, 96, 32, 1], [1, 2, 2, 4, 16]
        )
        if i == 0:
            sources = line, cube, five
    copy_block(sources[0], line, (32,))
    copy_block(sources[1], cube, (2, 0, 32))
    copy_block(sources[2], five, (1, 2, 0, 0, 16))


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.int64])
def test_ranks_and_types(run, dtype):
    x, out, copied = counting(1488, dtype=dtype), np.zeros(1488, dtype), np.zeros(1488, bool)
    run(ranks, 1, x, out)
    copied[32:80] = copied[96:336].reshape(5, 48)[2:, 32:] = True
    copied[336:].reshape(2, 3, 2, 3, 32)[1, 2:, ..., 16:] = True
    np.testing.assert_array_equal(out, x * copied)


@triton.jit(noinline=True)
def first_block(descriptor):
    return tl.sum(descriptor.load([0, 0]))


@triton.jit
def carried(x, y, out, n):
    current = tl.make_tensor_descriptor(x, [8, 16], [16, 1], [8, 16])
    total = 0.0
    for step in range(n):
        total += tl.sum(current.load([0, 0]))
        if step % 2 == 0:
            current = tl.make_tensor_descriptor(y + 16 * step, [step + 1, 16], [16, 1], [8, 16])
    tl.store(out, total + first_block(current))


def test_loops_branches_and_calls_carry_descriptors(run):
    x, y, out = counting(8, 16), counting(8, 16)[::-1].copy(), np.zeros(1, np.float32)
    run(carried, 1, x, y, out, 4)
    assert out[0] == x.sum() + 2 * y[0].sum() + 2 * y[2:5].sum()


@triton.jit
def combine(x, out, is_integer: tl.constexpr):
    target = tl.make_tensor_descriptor(out, [47, 16], [16, 1], [8, 16])
    value = tl.load(x + tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16)[None, :])
    if is_integer:
        target.atomic_min([0, 0], value)
        target.atomic_max([8, 0], value)
        target.atomic_and([16, 0], value)
        target.atomic_or([24, 0], value)
        target.atomic_xor([32, 0], value)
    target.atomic_add([40, 0], value)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.float16])
def test_reductions(run, dtype):
    x, out = (counting(8, 16, dtype=int) - 50).astype(dtype), np.full((6, 8, 16), 21, dtype)
    run(combine, 1, x, out, is_integer=dtype != np.float16)
    kinds = np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor
    others = [0 * x + 21 if dtype == np.float16 else kind(x, 21) for kind in kinds]
    x_inside = np.where(np.arange(8)[:, None] < 7, x, 0)
    np.testing.assert_array_equal(out, [*others, x_inside + 21])


@triton.jit
def move_rows(x, out, rows):
    chosen = tl.load(rows + tl.arange(0, 8))
    values = tl.make_tensor_descriptor(x, [10, 16], [16, 1], [1, 8]).gather(chosen, 8)
    tl.make_tensor_descriptor(out, [12, 8], [8, 1], [1, 8]).scatter(values, 11 - chosen, 0)


@pytest.mark.parametrize("form", ["ttir"])
def test_gather_and_scatter(run):
    x, out, rows = (
        counting(10, 16),
        np.ones((12, 8), np.float32),
        np.array([3, 0, 10, 9, 1, 12, 5, 7], np.int32),
    )
    run(move_rows, 1, x, out, rows, capability=100)
    expected = np.ones((13, 8))
    expected[11 - rows] = np.pad(x, [(0, 3), (0, 0)])[rows, 8:]
    np.testing.assert_array_equal(out, expected[:12])
