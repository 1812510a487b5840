"""cp.async against numpy."""

import re

import numpy as np
import pytest

import tilewright as tw
from support.copies import distinct, numbers, row_major, window
from tilewright.runtime._ptxas import disassemble
from tilewright.runtime._triton import tool


@tw.kernel
def load(x, at, out, shape: tw.constexpr, layout=None, bits: tw.constexpr = None, cache=None, evict=None):
    buffer = tw.shared(shape, x.dtype, layout=layout)
    tw.async_load(x, at, buffer, bits=bits, cache=cache, evict=evict)
    tw.async_wait()
    out.store((0,) * len(shape), buffer.load())


def check(device, x, at, shape, **options):
    """Returns the kinds of cp.async in the kernel, as (modifiers, bytes)."""
    out = np.ones(shape, x.dtype)
    device.run(load, 1, x, at, out, shape, **options)
    np.testing.assert_array_equal(out, window(x, at, shape))
    ptx = load.compile(x, at, out, shape, **options).asm["ptx"]
    return set(re.findall(r"cp\.async\.(c[ag])\.shared\.global\S*\s+\[.*?\],\s*\[.*?\],\s*(\d+)", ptx))


@pytest.mark.parametrize("bits", [32, 64, 128])
def test_bits_a_copy(device, bits):
    x = distinct((40, 80), np.float16)
    assert check(device, x, (20, 32), (32, 64), bits=bits) == {("ca", str(bits // 8))}


@pytest.mark.parametrize(
    ("dtype", "pitch", "width", "size"),
    [
        (np.float16, 80, 77, 16),  # The last copy of a row is part zeros.
        (np.int8, 80, 77, 16),
        (np.float16, 76, 76, 8),
        (np.float32, 77, 77, 4),
        (np.float64, 77, 77, 8),
        (np.float16, 77, 77, None),  # Too narrow for cp.async.
        (np.int8, 78, 77, None),
    ],
)
def test_the_width_follows_from_the_alignment(device, dtype, pitch, width, size):
    x = distinct((40, pitch), dtype)[:, :width]
    for at in [(20, 32), (-3, -16)]:
        assert check(device, x, at, (32, 64)) == ({("ca", str(size))} if size else set())


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((24, 48), None),
        ((4, 8), row_major(2)),  # Fewer copies than threads.
        ((32, 32), tw.SwizzledLayout(2, 1, 8, (1, 0))),
        ((32, 32), tw.SwizzledLayout(1, 1, 1, (0, 1))),
    ],
)
def test_any_shared_layout(device, shape, layout):
    assert check(device, distinct((30, 40), np.float32), (0, 16), shape, layout=layout)


@pytest.mark.parametrize(
    ("options", "level", "policy"),
    [
        ({"cache": "always"}, "ca", None),
        ({"cache": "global"}, "cg", None),
        ({"cache": "streaming"}, "cg", "first"),
        ({"cache": "last_use"}, "cg", "first"),
        ({"cache": "none"}, "cg", "unchanged"),
        ({"evict": "last"}, "ca", "last"),
    ],
)
def test_cache_modes(device, options, level, policy):
    x = distinct((20, 32), np.float32)
    assert check(device, x, (0, 0), (32, 32), **options) == {(level, "16")}
    ptx = load.compile(x, (0, 0), x, (32, 32), **options).asm["ptx"]
    assert set(re.findall(r"L2::evict_(\w+)", ptx)) == ({policy} - {None})


@pytest.mark.parametrize("shape", [(32, 32), (1, 4), (64, 96)])
def test_ptxas_gets_no_uniform_address_beside_a_cache_hint(shape, monkeypatch):
    """It would make an illegal instruction of them."""
    monkeypatch.setenv("TRITON_PTXAS_PATH", str(tool("ptxas")))
    x = np.zeros((20, 32), np.float32)
    sass = disassemble(load.compile(x, (0, 0), x, shape, evict="last").asm["cubin"])
    addresses = re.findall(r"LDGSTS\S* \[(.*?)\]", sass)
    assert addresses and not any("UR" in address for address in addresses)


def test_paged_memory_with_a_mask(device):
    @tw.kernel
    def gather(pool, pages, out):
        page = pages.load(0, (16,))[:, None]
        buffer = tw.shared((16, 64), pool.dtype)
        tw.async_copy(pool.ptr + page * 64 + tw.arange(64), buffer, page >= 0, bits=128)
        tw.async_wait()
        out.store((0, 0), buffer.load())

    pool, pages = distinct((5, 64), np.float16), numbers(16, np.int32)
    out = np.ones((16, 64), np.float16)
    device.run(gather, 1, pool, pages, out)
    np.testing.assert_array_equal(out, pool[pages] * (pages >= 0)[:, None])


@pytest.mark.parametrize("trips", [0, 1, 6])
def test_groups_by_hand(device, trips):
    @tw.kernel
    def column_sums(x, out):
        slots, total = tw.shared((16, 32), x.dtype, slots=3), tw.zeros((32,), x.dtype)
        for early in tw.static_range(2):
            tw.async_load(x, (16 * early, 0), slots[early])
            tw.async_commit()
        for i in range(tw.cdiv(x.shape[0], 16)):
            tw.async_wait(1)
            tw.async_load(x, (16 * (i + 2), 0), slots[(i + 2) % 3])
            tw.async_commit()
            total += tw.sum(slots[i % 3].load(), 0)
        out.store(0, total)

    x, out = numbers((max(16 * trips - 3, 0), 32)), np.ones(32, np.float32)
    device.run(column_sums, 1, x, out)
    np.testing.assert_array_equal(out, x.sum(0))


@pytest.mark.parametrize(("by", "arrivals"), [("scope", 1), ("warp", 4), ("thread", 128)])
def test_completion_on_an_mbarrier(device, by, arrivals):
    @tw.kernel
    def transpose(x, out):
        buffer, landed = tw.shared((32, 32), x.dtype), tw.Mbarrier(arrivals)
        tw.async_load(x, (0, 0), buffer)
        landed.arrive(by=by, after_copies=True)
        landed.wait(0)
        out.store((0, 0), buffer.T.load())

    x, out = distinct((32, 32), np.float32), np.zeros((32, 32), np.float32)
    device.run(transpose, 1, x, out)
    np.testing.assert_array_equal(out, x.T)


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_a_tma_store_reads_what_cp_async_wrote(device, in_pipeline):
    @tw.kernel
    def copy(x, out):
        if in_pipeline:
            ring = tw.Pipeline(2, tile=((32, 32), x.dtype))
            with ring.produce() as stage:
                tw.async_load(x, (0, 0), stage.tile)
            buffer = ring.wait().tile
        else:
            buffer = tw.shared((32, 32), x.dtype)
            tw.async_load(x, (0, 0), buffer)
            tw.async_wait()
        tw.tma_store(out, (0, 0), buffer)

    x, out = distinct((32, 32), np.float32), np.zeros((32, 32), np.float32)
    device.run(copy, 1, x, out)
    np.testing.assert_array_equal(out, x)


@pytest.mark.parametrize("waits", [False, True])
def test_memory_is_not_reused_while_a_copy_is_in_flight(device, waits):
    @tw.kernel
    def epilogue(x, out):
        tw.async_load(x, (0, 0), tw.shared((32, 32), x.dtype))
        if waits:
            tw.async_wait()
        staging = tw.shared((32, 32), x.dtype)
        staging.store(x.load((0, 0), (32, 32)) + 1)
        out.store((0, 0), staging.T.load())

    x, out = distinct((32, 32), np.float32), np.zeros((32, 32), np.float32)
    device.run(epilogue, 1, x, out)
    np.testing.assert_array_equal(out, x.T + 1)
    assert epilogue.compile(x, out).shared_bytes == x.nbytes * (1 if waits else 2)
