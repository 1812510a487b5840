"""Tensor arguments: bounds, views, strides, specialisation, raw pointers and atomics."""

import dataclasses
import itertools
import re

import numpy as np
import pytest

import tilewright as tw


@tw.kernel
def read(x, out, view, at, SHAPE: tw.constexpr):
    out.store((0,) * out.ndim, view(x).load(at, SHAPE, other=-1))


@tw.kernel
def write(x, view, at, SHAPE: tw.constexpr):
    view(x).store(at, tw.full(SHAPE, -1))


def window(x, at, shape):
    """What a tile at this position holds, with -1 outside."""
    out = np.full(shape, -1, x.dtype)
    for index in np.ndindex(shape):
        position = np.add(at, (0,) * (x.ndim - len(shape)) + index)
        if (position >= 0).all() and (position < x.shape).all():
            out[index] = x[tuple(position)]
    return out


def whole(x):
    return x


@pytest.mark.parametrize("at", [(0, 0), (16, 32), (-3, -5), (17, 1), (-100, 0), (0, 2**31 - 9), (2**40, 0)])
@pytest.mark.parametrize(
    "cut",
    [lambda x: x, lambda x: x[2:22, 1:38], lambda x: x.T, lambda x: x[::2, ::3]],
    ids=["all", "part", "T", "step"],
)
def test_tiles_at_the_edges(device, at, cut):
    base = np.arange(24 * 40, dtype=np.float32).reshape(24, 40)
    x, out = cut(base), np.zeros((8, 24), np.float32)
    expected = window(x, at, out.shape)
    device.run(read, 1, x, out, whole, at, out.shape)
    np.testing.assert_array_equal(out, expected)
    after = np.where(np.isin(base, expected), -1, base)
    device.run(write, 1, x, whole, at, out.shape)
    np.testing.assert_array_equal(base, after)


@pytest.mark.parametrize("shape", [(0, 8), (8, 0), (1, 1), (1, 9), (9, 1)])
def test_small_tensors(device, shape):
    x, out = (
        np.arange(100, dtype=np.int32).reshape(10, 10)[: shape[0], : shape[1]],
        np.zeros((16, 16), np.int32),
    )
    device.run(read, 1, x, out, whole, (0, 0), out.shape)
    np.testing.assert_array_equal(out, window(x, (0, 0), out.shape))


def test_negative_and_zero_strides():
    x = np.arange(60, dtype=np.int32).reshape(6, 10)
    for view in (x[::-1, ::-2], np.broadcast_to(x[1], (5, 10))):
        out = np.zeros((8, 16), np.int32)
        read.simulate[1](view, out, whole, (0, 0), out.shape)
        np.testing.assert_array_equal(out, window(view, (0, 0), out.shape))


def test_views(device):
    x = np.arange(3 * 10 * 12, dtype=np.int32).reshape(3, 10, 12)
    for view in (lambda t: t[1], lambda t: t[:, 4], lambda t: t[2, 3:7, 2:][1:], lambda t: t[..., 5].T[4:50]):
        out = np.zeros((8, 16), np.int32)
        device.run(read, 1, x, out, view, (-1, -1), out.shape)
        np.testing.assert_array_equal(out, window(view(x), (-1, -1), out.shape))


def test_a_run_time_slice_has_its_own_bounds(device):
    @tw.kernel
    def slices(x, bounds, out, lengths):
        i = tw.program_id()
        part = x[bounds.load((i, 0)) : bounds.load((i, 1))][bounds.load((i, 2)) :]
        out[i], lengths[i] = part.load(-2, 16, other=-1), part.shape[0]

    x = np.arange(10, dtype=np.int32)
    bounds = np.array(list(itertools.product([-3, 0, 4, 12], [-1, 2, 7, 20], [-1, 0, 2])), np.int32)
    out, lengths = np.zeros((len(bounds), 16), np.int32), np.zeros(len(bounds), np.int32)
    device.run(slices, len(bounds), x, bounds, out, lengths)
    for (start, stop, skip), row, length in zip(bounds, out, lengths, strict=True):
        inside = range(max(start, start + skip, 0), min(stop, 10))
        assert row.tolist() == [n if n in inside else -1 for n in range(start + skip - 2, start + skip + 14)]
        assert length == max(max(max(min(stop, 10), 0) - start, 0) - skip, 0)


def test_an_index_outside_gives_nothing(device):
    @tw.kernel
    def rows(x, out):
        i = tw.program_id() - 1
        out[tw.program_id()] = x[i].load(0, 4, other=-1) + x.load((i, 0), 4, other=-1)
        x[i + 5, 0] = 99

    x, out = np.ones((2, 4), np.int32), np.zeros((4, 4), np.int32)
    device.run(rows, 4, x, out)
    assert out[:, 0].tolist() == [-2, 2, 2, -2] and (x == 1).all()


def test_gather_and_scatter_by_position(device):
    @tw.kernel
    def move(x, rows, out):
        picked = rows.load(0, 8, other=-1)
        out.store((7 - picked, 0), x.load((picked, 0), (8, 16)))

    x, out = np.arange(1, 61, dtype=np.float32).reshape(5, 12), np.zeros((8, 12), np.float32)
    device.run(move, 1, x, np.array([3, 0, 100, 4]), out)
    expected = np.zeros_like(out)
    expected[[4, 7, 3]] = x[[3, 0, 4]]
    np.testing.assert_array_equal(out, expected)


def test_a_scalar_is_scattered(device):
    @tw.kernel
    def mark(rows, out):
        out.store((rows.load(0, 4), 1), 5.0)
        out.store((3, rows.load(0, 4)), 7.0)

    out = np.zeros((5, 4), np.float32)
    device.run(mark, 1, np.array([2, 0, 100, 4]), out)
    assert out.tolist() == [[0, 5, 0, 0], [0] * 4, [0, 5, 0, 0], [7, 0, 7, 0], [0, 5, 0, 0]]


@tw.kernel
def decay(x, weights, out, keeps, SHAPE: tw.constexpr):
    half = weights.load(0, SHAPE[1]) * 0.5
    if keeps:
        weights[:] = half
    out[:] = x.load((0, 0), SHAPE) * half


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(1, 16), (4, 96), (32, 64), (32, 256)])
def test_an_update_in_place_needs_no_barrier(device, shape, order):
    """The product gives several threads a copy of each weight."""
    x, weights = np.ones(shape, np.float32, order), np.ones(shape[1], np.float32)
    out = np.zeros(shape, np.float32)
    device.run(decay, 1, x, weights, out, True, shape)
    assert (weights == 0.5).all() and (out == 0.5).all()


@pytest.mark.parametrize(("length", "waits", "barriers"), [(512, False, 0), (32, False, 1), (32, True, 1)])
def test_an_update_gets_a_barrier_only_if_it_lacks_one_that_it_needs(length, waits, barriers):
    @tw.kernel
    def double(x):
        tile = x.load(0, length)
        if waits:
            tw.barrier()
        x[:] = 2 * tile

    assert (
        len(re.findall(r"bar(?:rier)?\.sync", double.compile(np.ones(length, np.float32)).asm["ptx"]))
        == barriers
    )


def widest_load(kernel):
    loads = re.findall(r"ld\.global\S*?(?:\.v(\d))?\.[bfsu](\d+)", kernel.asm["ptx"])
    return max(int(count or 1) * int(bits) // 8 for count, bits in loads)


@pytest.mark.parametrize(
    "cut, size",
    [
        (lambda x: x, 16),
        (lambda x: x[3:], 16),
        (lambda x: x.T, 16),
        (lambda x: x[:1, :], 16),
        (lambda x: x[:, :60], 8),
        (lambda x: x[:, 2:34], 4),
        (lambda x: x.reshape(-1)[: 63 * 40].reshape(40, 63)[:, :32], 2),
        (lambda x: x[:, ::2], 2),
    ],
)
def test_accesses_are_as_wide_as_the_argument_allows(cut, size):
    @tw.kernel
    def copy(x, out):
        out.store((0, 0), x.load((0, 0), (64, 64)))

    x = np.zeros((64, 64), np.float16)
    assert widest_load(copy.compile(cut(x), x)) == size


def test_multiple_of_widens_loaded_offsets():
    @tw.kernel
    def copy(x, starts, out, DIVISOR: tw.constexpr):
        start, stop = (tw.multiple_of(starts.load(i), DIVISOR) for i in (0, 1))
        out.store(0, x[start:stop].load(0, 1024))

    x, starts = np.zeros(4096, np.float32), np.zeros(2, np.int32)
    assert [widest_load(copy.compile(x, starts, x, divisor)) for divisor in (1, 6, 8)] == [4, 8, 16]


@tw.kernel
def mark_last(x):
    x.store(
        [extent - 16 if axis == x.ndim - 1 else extent - 1 for axis, extent in enumerate(x.shape)],
        tw.arange(64),
    )


def test_large_strides_and_extents_take_64_bits():
    huge = np.broadcast_to(np.int8(7), (2**33,))

    @tw.kernel
    def last(x, out):
        out[tw.program_id()] = x.load(tw.program_id() * 2**30 * 4 + 2**32 - 1)

    out = np.zeros(3, np.int8)
    last.simulate[3](huge, out)
    assert out.tolist() == [7, 7, 0]


@pytest.mark.parametrize(
    "view, at",
    [
        (whole, 2**31 - 8),
        (lambda x: x[tw.cast(2**31 - 1, tw.int32) :][tw.cast(2**31 - 1, tw.int32) :], 0),
        (lambda x: tw.Tensor(x.ptr, 2**33, 0), 2**31 - 8),
    ],
)
def test_int32_positions_reach_past_two_to_the_31(view, at):
    @tw.kernel
    def across(x, out, start):
        out[0], out[1] = view(x).load(start, 32, other=-1), view(x).load(at, 32, other=-1)

    out = np.zeros((2, 32), np.int8)
    across.simulate[1](np.broadcast_to(np.int8(7), (2**33,)), out, at)
    assert (out == 7).all()


def test_the_starts_of_nested_slices_add_up_without_wrapping(device):
    @tw.kernel
    def nested(x, out, a, b):
        long = tw.Tensor(x.ptr, 2**33)
        out[0] = long[a:][a:].ptr - x.ptr
        out[1] = x[-a:][b:].load(0, other=-1)

    out = np.zeros(2, np.int64)
    device.run(nested, 1, np.ones(10, np.int8), out, 2**31 - 5, -100)
    assert out.tolist() == [2**32 - 10, -1]


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(2**31 + 4096,), (2**16 + 1, 2**15), (2, 2**31 + 16)])
def test_tensors_past_two_to_the_31(shape):
    import torch

    x = torch.zeros(shape, dtype=torch.int8, device="cuda")
    mark_last[1](x)
    assert x.view(-1)[-16:].tolist() == list(range(16)) and not x.view(-1)[:-16].max()


def test_raw_pointers(device):
    @tw.kernel
    def strided(x: tw.pointer(tw.float32), bias: tw.pointer(tw.float32), out, n):
        offsets = tw.arange(32)
        tile = tw.load(x + 2 * offsets, offsets < n, other=5, cache="global", evict="first")
        if bias:
            tile += tw.load(bias)
        tw.store(out.ptr + offsets, tile + ((x + 3) - x))
        tw.Tensor(out.ptr + 32, (2, n)).store((0, 0), tw.Tensor(x, (2, n), (1, 2)).load((0, 0), (4, 32)))

    x = np.arange(40, dtype=np.float32)
    for bias in (None, np.full(1, 100, np.float32)):
        out = np.zeros(80, np.float32)
        device.run(strided, 1, x, bias, out, 20)
        first = np.pad(x[::2], (0, 12), constant_values=5) + 3 + (0 if bias is None else 100)
        np.testing.assert_array_equal(out, np.concatenate([first, x[::2], x[1::2], np.zeros(8)]))


def test_atomics(device):
    @tw.kernel
    def histogram(x, counts, largest, tickets):
        values = x.load(tw.program_id() * 64, 64, other=-1)
        pointers, mask = counts.pointers(values, 64)
        tw.atomic("add", pointers, 1, mask)
        tw.atomic("max", largest.ptr, tw.min(values).to(tw.uint32), order="release", scope="sys")
        tw.atomic_cas(tickets.ptr + 1 + tw.atomic("add", tickets.ptr, 1), 0, 7)

    x = np.random.default_rng(0).integers(0, 12, 300, np.int32)
    counts, largest, tickets = np.zeros(10, np.float32), np.ones(1, np.uint32), np.zeros(6, np.int32)
    device.run(histogram, 5, x, counts, largest, tickets)
    np.testing.assert_array_equal(counts, np.bincount(x)[:10])
    assert largest[0] == 2**32 - 1 and tickets.tolist() == [5, 7, 7, 7, 7, 7]


@dataclasses.dataclass
class Affine:
    scale: float
    repeats: tw.constexpr[int]

    def __call__(self, tile):
        for _ in tw.static_range(self.repeats):
            tile *= self.scale
        return tile


def test_structured_and_typed_arguments(device):
    @tw.kernel
    def combine(tensors, step, flag, big, byte, exact: tw.float64, label="sum", missing=None):
        x, out = tensors
        assert label == "sum" and missing is None
        assert (flag.dtype, big.dtype, byte.dtype) == (tw.bool_, tw.int64, tw.uint8)
        out.store(0, step(x.load(0, 8)) + flag + big + byte + exact)

    x, out = np.arange(8.0), np.zeros(8)
    device.run(combine, 1, (x, out), Affine(0.5, 3), True, 2**40, np.uint8(200), 0.1)
    np.testing.assert_array_equal(out, x / 8 + 1 + 2**40 + 200 + 0.1)


@pytest.mark.parametrize(("width", "size"), [(1024, 512), (128, 512), (96, 512), (2, 256)])
def test_flat_positions_divided_into_rows(device, width, size):
    """Where a tile lies within one row, its pointers share one division."""

    @tw.kernel(num_warps=1)
    def flatten(x, out, count, WIDTH: tw.constexpr, SIZE: tw.constexpr):
        at = (tw.program_id() * SIZE + tw.arange(SIZE)).to(tw.uint32)
        row = tw.load(x.ptr + (at // WIDTH * x.strides[0] + at % WIDTH), at < count)
        out.store(tw.program_id() * SIZE, row)

    x = np.arange(3072 // width * (width + 3), dtype=np.int32).reshape(-1, width + 3)[:, :width]
    out = np.zeros(3001, np.int32)
    device.run(flatten, 3072 // size, x, out, 3001, width, size)
    assert (out == x.flatten()[:3001]).all()
