"""The barriers, fences and invalidations that PTX requires and that a kernel does not write."""

import numpy as np
import pytest

import tilewright as tw


def numbered(*shape, dtype=np.float32):
    return (np.arange(np.prod(shape)) % 251).astype(dtype).reshape(shape)


@pytest.mark.parametrize(("size", "dtype"), [(31, np.float32), (32, np.float32), (31, np.float16)])
def test_ldmatrix_reads_what_other_lanes_copied(device, size, dtype):
    @tw.kernel
    def copy(x, out):
        buffer = tw.shared((32, 32), x.dtype)
        tw.async_load(x, (0, 0), buffer)
        tw.async_wait()
        out.store((0, 0), buffer.load())

    x, out = numbered(size, size, dtype=dtype), np.zeros((size, size), dtype)
    device.run(copy, 1, x, out)
    np.testing.assert_array_equal(out, x)


def test_tma_refills_a_buffer_that_was_read(device):
    @tw.kernel
    def refill(x, out):
        buffer, landed = tw.shared((32, 64), x.dtype), tw.Mbarrier()
        total = tw.zeros((32, 64), x.dtype)
        for i in range(x.shape[0] // 32):
            landed.arrive(expect=buffer.nbytes)
            tw.tma_load(x, (32 * i, 0), buffer, landed)
            landed.wait(i)
            total += buffer.load()
        out.store((0, 0), total)

    x, out = numbered(128, 64), np.zeros((32, 64), np.float32)
    device.run(refill, 1, x, out)
    np.testing.assert_array_equal(out, x.reshape(4, 32, 64).sum(0))


def copy_rows(x, out):
    for i in range(x.shape[0] // 32):
        buffer, landed = tw.shared((32, 64), x.dtype), tw.Mbarrier()
        landed.arrive(expect=buffer.nbytes)
        tw.tma_load(x, (32 * i, 0), buffer, landed)
        landed.wait(0)
        out.store((32 * i, 0), buffer.load())


def copy_rows_in_a_role(x, out):
    for half in range(x.shape[0] // 64):
        tw.roles(tw.Role(lambda half=half: copy_one(x, out, 2 * half)))
        copy_one(x, out, 2 * half + 1)


def copy_one(x, out, i):
    ring = tw.Pipeline(1, rows=((32, 64), x.dtype))
    with ring.produce() as stage:
        tw.tma_load(x, (32 * i, 0), stage.rows)
    with ring.consume() as stage:
        out.store((32 * i, 0), stage.rows.load())


@pytest.mark.parametrize("function", [copy_rows, copy_rows_in_a_role])
def test_a_loop_makes_barriers_anew(device, function):
    x, out = numbered(128, 64), np.zeros((128, 64), np.float32)
    device.run(tw.kernel(function), 1, x, out)
    np.testing.assert_array_equal(out, x)


@pytest.mark.parametrize("size", [64, 63])
def test_wgmma_reads_copies_with_a_fence_only_if_they_are_ordinary_stores(device, size):
    @tw.kernel
    def square(x, out):
        buffer = tw.shared((64, 64), x.dtype)
        tw.async_load(x, (0, 0), buffer)
        tw.async_wait()
        out.store((0, 0), tw.wgmma_wait(tw.wgmma(buffer, buffer)))

    x, out = numbered(size, size, dtype=np.float16) % 5, np.zeros((size, size), np.float32)
    device.run(square, 1, x, out)
    np.testing.assert_array_equal(out, x.astype(np.float32) @ x)
    # Rows of 63 halves are not aligned to the 4 bytes that cp.async needs.
    ptx = square.compile(x, out).asm["ptx"]
    assert ("fence.proxy.async" in ptx) == ("cp.async.ca" not in ptx) == (size == 63)


def test_tma_reads_copies_after_a_fence(device):
    @tw.kernel
    def copy(x, out):
        buffer = tw.shared((32, 64), x.dtype)
        tw.async_load(x, (0, 0), buffer)
        tw.async_wait()
        tw.tma_store(out, (0, 0), buffer)

    x, out = numbered(32, 64), np.zeros((32, 64), np.float32)
    device.run(copy, 1, x, out)
    np.testing.assert_array_equal(out, x)
    assert "fence.proxy.async" in copy.compile(x, out).asm["ptx"]
