"""TMA loads, stores and reductions, and bulk copies, against numpy."""

import random
import re

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support.copies import distinct, fetch, numbers, row_major, window

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
EVICT_FIRST = 0x12F0000000000000  # What createpolicy gives for evict_first.


@tw.kernel
def load(x, at, out, shape: tw.constexpr, layout=None, fill="zero", evict=None, group: tw.constexpr = None):
    buffer = tw.shared(shape, x.dtype, layout=layout)
    fetch(x, at, buffer, fill=fill, evict=evict, cta_group=group)
    out.store((0,) * len(shape), buffer.load())


@tw.kernel
def store(x, at, out, shape: tw.constexpr, layout=None, kind=None, evict=None):
    buffer = tw.shared(shape, x.dtype, layout=layout)
    buffer.store(x.load((0,) * len(shape), shape))
    if kind:
        tw.tma_reduce(out, at, buffer, kind, evict=evict)
    else:
        tw.tma_store(out, at, buffer, evict=evict)


@tw.kernel
def through_a_slice(x, out, seen, at, whole: tw.constexpr, shape: tw.constexpr, layout):
    buffer = tw.shared(whole, x.dtype, layout=layout)
    buffer.store(1)
    part = buffer.slice(at, shape)
    fetch(x, (0, 0), part)
    tw.tma_store(out, (0, 0), part)
    seen.store((0, 0), buffer.load())


def stored(target, at, tile, combine=lambda old, new: new):
    """A copy of `target` after a store, which drops what falls outside."""
    result, lead = target.copy(), target.ndim - tile.ndim
    region = result[(*at[:lead], *(slice(s, s + n) for s, n in zip(at[lead:], tile.shape, strict=True)))]
    region[...] = combine(region, tile[tuple(map(slice, region.shape))])
    return result


# The tensor's shape, a position that makes the tile ragged, the tile's shape, its type and its layout.
CASES = {
    "rank 1": ((1000,), (768,), (256,), np.float32, None),
    "rank 1, split": ((1000,), (256,), (1024,), np.int16, None),
    "no swizzle": ((40, 48), (30, 32), (16, 24), np.float16, row_major(2)),
    "swizzle 32": ((40, 48), (30, 32), (16, 32), np.float16, tw.MmaSharedLayout(32, 16)),
    "swizzle 64": ((40, 48), (30, 32), (16, 32), np.float32, tw.MmaSharedLayout(64, 32)),
    "swizzle 128": ((40, 160), (30, 64), (16, 128), FP8, tw.MmaSharedLayout(128, 8)),
    "by its vector": ((40, 80), (30, 32), (16, 64), BF16, tw.SwizzledLayout(8, 1, 8, (1, 0))),
    "odd extents": ((30, 200), (7, 16), (24, 192), np.float16, None),
    "over 256 rows": ((400, 16), (30, 0), (384, 16), np.int8, None),
    "64 bits": ((12, 20), (5, 6), (8, 16), np.float64, None),
    "rank 3": ((3, 20, 40), (2, 10, 16), (16, 32), np.float32, None),
    "rank 3 tile": ((5, 12, 40), (2, 6, 16), (4, 8, 32), np.int32, None),
    "rank 4": ((2, 3, 12, 40), (1, 2, 6, 16), (2, 8, 32), np.float16, None),
    "rank 5": ((3, 2, 3, 5, 24), (2, 1, 2, 2, 16), (2, 2, 2, 4, 16), np.uint16, row_major(5)),
}


@pytest.mark.parametrize("case", CASES)
def test_load(device, case):
    extents, at, shape, dtype, layout = CASES[case]
    x, out = distinct(extents, dtype), np.ones(shape, dtype)
    for start in (at, (*(0,) * (len(at) - 2), *(-3, -16)[-len(at) :])):
        device.run(load, 1, x, start, out, shape, layout)
        np.testing.assert_array_equal(out, window(x, start, shape))


@pytest.mark.parametrize("case", CASES)
def test_store(device, case):
    extents, at, shape, dtype, layout = CASES[case]
    x, out = distinct(shape, dtype), np.zeros(extents, dtype)
    expected = stored(out, at, x)
    device.run(store, 1, x, at, out, shape, layout)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_slice_of_a_random_buffer(device, seed):
    rng = random.Random(seed)
    dtype, swizzle = rng.choice([np.int8, np.float16, np.float32]), rng.choice([0, 32, 64, 128])
    size, transposed = np.dtype(dtype).itemsize, bool(swizzle) and rng.random() < 0.5
    row = (swizzle or 128) // size
    whole = [rng.choice([16, 48, 176]), row * rng.choice([1, 2, 3])]
    shape = [rng.choice([8, 16, whole[0]]), rng.choice([row, whole[1]]) if swizzle else whole[1]]
    at = [rng.randrange(0, n - part + 1, part) for n, part in zip(whole, shape, strict=True)]
    x, wide = distinct((shape[0] - 1, 512), dtype)[:, : shape[1] - 3], np.zeros((shape[0], 512), dtype)
    out, seen = wide[:-2, : shape[1] - 5], np.zeros(whole, dtype)
    expected = np.ones(whole, dtype)
    expected[at[0] :, at[1] :][: shape[0], : shape[1]] = window(x, (0, 0), shape)
    copied = window(x[:-1, :-2], (0, 0), wide.shape)
    if transposed:
        whole, shape, at, x, out, seen = whole[::-1], shape[::-1], at[::-1], x.T, out.T, seen.T
    layout = tw.MmaSharedLayout(swizzle, 8 * size, transposed)
    device.run(through_a_slice, 1, x, out, seen, tuple(at), tuple(whole), tuple(shape), layout)
    np.testing.assert_array_equal(seen.T if transposed else seen, expected)
    np.testing.assert_array_equal(wide, copied)


@pytest.mark.parametrize("at", [(2**32, 0), (0, 2**32), (-(2**32), 0)])
def test_a_position_beyond_int32_does_not_wrap_into_the_tensor(device, at):
    x, out = distinct((8, 32), np.float32), np.ones((8, 32), np.float32)
    device.run(load, 1, x, at, out, x.shape)
    assert not out.any()
    device.run(load, 1, x, (np.int64(-1), np.int64(4)), out, x.shape)
    np.testing.assert_array_equal(out, window(x, (-1, 4), x.shape))


def test_a_transposed_view_fills_a_transposed_buffer(device):
    x, out = distinct((80, 24), np.float16).T, np.ones((64, 16), np.float16)
    device.run(load, 1, x, (8, 70), out, (64, 16), tw.MmaSharedLayout(128, 16, transposed=True))
    np.testing.assert_array_equal(out, window(x, (8, 70), (64, 16)))


def test_views_of_the_host_and_of_the_kernel(device):
    @tw.kernel
    def head(x, h, out):
        buffer = tw.shared((16, 32), x.dtype)
        fetch(x[1, :, h], (4, 0), buffer)
        out.store((0, 0), buffer.load())

    x, out = distinct((2, 20, 6, 48), np.float16)[:, 2:, ::2, 8:36], np.ones((16, 32), np.float16)
    device.run(head, 1, x, 2, out)
    np.testing.assert_array_equal(out, window(x[1, :, 2], (4, 0), (16, 32)))


@pytest.mark.parametrize("fill", ["zero", "nan"])
@pytest.mark.parametrize("extents", [(5, 8), (0, 8), (1, 3)])
def test_fill(device, fill, extents):
    x, out = distinct(extents, np.float32), np.ones((8, 16), np.float32)
    device.run(load, 1, x, (0, 0), out, (8, 16), fill=fill)
    np.testing.assert_array_equal(out, window(x, (0, 0), (8, 16), np.nan if fill == "nan" else 0))


@pytest.mark.parametrize("evict", ["normal", "first", "last", EVICT_FIRST])
def test_cache_policies(device, evict):
    x, middle, out = distinct((8, 32), np.int32), np.zeros((8, 32), np.int32), np.ones((8, 32), np.int32)
    launches = [
        (load, (x, (0, 0), middle, x.shape), {"group": 1}),
        (store, (middle, (0, 0), out, x.shape), {}),
        (store, (middle, (0, 0), out, x.shape), {"kind": "add"}),
    ]
    for kernel, args, options in launches:
        device.run(kernel, 1, *args, evict=evict, **options)
        assert ".L2::cache_hint" in kernel.compile(*args, evict=evict, **options).asm["ptx"]
    np.testing.assert_array_equal(out, 2 * x)


@pytest.mark.parametrize(("width", "dtype"), [(466, np.int8), (7, np.int8), (467, BF16), (477, np.float32)])
def test_a_ragged_store_leaves_its_neighbours_alone(device, width, dtype):
    x, wide = distinct((16, 128), dtype), np.full((20, 512), -1, dtype)
    for column in {0, width // 128 * 128}:
        expected = wide.copy()
        expected[:, :width] = stored(wide[:, :width], (8, column), x)
        device.run(store, 1, x, (8, column), wide[:, :width], x.shape)
        np.testing.assert_array_equal(wide, expected)


INTEGERS = [np.uint32, np.int32, np.uint64, np.int64]
REDUCTIONS = {
    "add": (np.add, [np.uint32, np.int32, np.uint64, np.float16, BF16, np.float32]),
    "min": (np.minimum, [*INTEGERS, np.float16, BF16]),
    "max": (np.maximum, [*INTEGERS, np.float16, BF16]),
    "inc": (lambda old, x: np.where(old >= x, 0, old + 1), [np.uint32]),
    "dec": (lambda old, x: np.where((old == 0) | (old > x), x, old - 1), [np.uint32]),
    "and": (np.bitwise_and, INTEGERS),
    "or": (np.bitwise_or, INTEGERS),
    "xor": (np.bitwise_xor, INTEGERS),
}


@pytest.mark.parametrize(
    ("kind", "dtype"), [(kind, dtype) for kind, (_, dtypes) in REDUCTIONS.items() for dtype in dtypes]
)
def test_reduce_with_a_ragged_edge(device, kind, dtype):
    # As unsigned, the negative values are huge, which tells a signed comparison from an unsigned one.
    x, wide = (numbers(shape, np.int64, len(shape) + shape[1]).astype(dtype) for shape in [(8, 32), (10, 48)])
    expected = wide.copy()
    expected[:, :43] = stored(wide[:, :43], (4, 16), x, REDUCTIONS[kind][0])
    device.run(store, 1, x, (4, 16), wide[:, :43], x.shape, kind=kind)
    np.testing.assert_array_equal(wide, expected)


def test_many_blocks_reduce_into_one_tile(device):
    x, out = numbers((8, 32), np.float16), np.zeros((8, 32), np.float16)
    device.run(store, 5, x, (0, 0), out[:, :27], x.shape, kind="add")
    np.testing.assert_array_equal(out, 5 * x * (np.arange(32) < 27))


def test_descriptors_by_pointer(device):
    @tw.kernel
    def gather(sources, targets):
        buffer, i = tw.shared((16, 32), tw.float32), tw.program_id()
        source, target = (tw.Descriptor(table[i].ptr, buffer) for table in (sources, targets))
        source.prefetch()
        fetch(source, (0, 0), buffer)
        tw.tma_store(target, (0, 0), buffer)
        tw.store_wait(written=True)
        tw.tma_reduce(target, (0, 0), buffer)

    def launch(xs, outs):
        tables = tw.descriptors(xs, (16, 32), load_only=True), tw.descriptors(outs, (16, 32))
        (gather if device.is_gpu else gather.simulate)[len(xs)](*tables)

    xs = [distinct((rows, 32), np.float32)[:, :width] for rows, width in [(16, 32), (5, 9), (0, 4)]]
    outs = [np.ones((12, 32), np.float32) for _ in xs]
    device.call(launch, xs, outs)
    for x, out in zip(xs, outs, strict=True):
        np.testing.assert_array_equal(out, 2 * window(x, (0, 0), out.shape))


@tw.kernel(cluster_size=4)
def broadcast(x, out, mask, is_bulk: tw.constexpr):
    """Block 0 loads for the blocks in `mask`, which it learns are ready by remote arrivals."""
    buffer = tw.shared((8, 32), x.dtype, layout=row_major(2))
    landed, ready, rank = tw.Mbarrier(cluster=True), tw.Mbarrier(4, cluster=True), tw.cluster_rank()
    is_reached = (mask >> rank) & 1 == 1
    if is_reached:
        landed.arrive(expect=buffer.nbytes)
    ready.arrive(block=0)
    if rank == 0:
        ready.wait(0)
        if is_bulk:
            tw.bulk_load(x.ptr, buffer, landed, multicast=mask, evict="last")
        else:
            tw.tma_load(x, (0, 0), buffer, landed, multicast=mask, evict="last")
    if is_reached:
        landed.wait(0)
        out[rank].store((0, 0), buffer.load())


@pytest.mark.parametrize("is_bulk", [False, True])
@pytest.mark.parametrize("mask", [0b1111, 0b1010])
def test_multicast_by_mask(device, mask, is_bulk):
    x, out = distinct((8, 32), np.float32), np.zeros((4, 8, 32), np.float32)
    device.run(broadcast, 4, x, out, mask, is_bulk)
    np.testing.assert_array_equal(out, [x * (mask >> rank & 1) for rank in range(4)])


@pytest.mark.parametrize("evict", [None, "first", EVICT_FIRST])
def test_bulk_copies_with_a_short_last_piece(device, evict):
    @tw.kernel
    def copy(x, out, evict):
        ring, start = tw.Pipeline(1, piece=((256,), x.dtype)), 256 * tw.program_id()
        with ring.produce() as stage:
            tw.bulk_load(x.ptr + start, stage.piece, count=x.shape[0] - start, evict=evict)
        with ring.consume() as stage:
            tw.bulk_store(out.ptr + start, stage.piece, count=x.shape[0] - start, evict=evict)

    x, out = distinct(600, np.float32), np.zeros(700, np.float32)
    device.run(copy, 4, x, out, evict)
    np.testing.assert_array_equal(out, window(x, (0,), out.shape))


def test_stores_in_groups_from_slices_of_a_buffer(device):
    @tw.kernel
    def halves(x, out):
        buffer = tw.shared((16, 128), x.dtype)
        for row in range(0, x.shape[0], 16):
            tw.store_wait()
            buffer.store(x.load((row, 0), buffer.shape))
            for column in (0, 64):
                tw.tma_store(out, (row, column), buffer[:, column : column + 64], commit=False)
            tw.store_commit()

    x, out = distinct((40, 128), np.float16), np.zeros((40, 128), np.float16)
    device.run(halves, 1, x, out[:, :99])
    np.testing.assert_array_equal(out, x * (np.arange(128) < 99))


@pytest.mark.parametrize("wait", ["never", "first", "between", "last", "for all but one"])
def test_a_buffer_made_in_a_loop_is_not_the_one_still_being_stored(device, wait):
    @tw.kernel
    def copy(x, out):
        for row in range(0, x.shape[0], 8):
            buffer = tw.shared((8, 32), x.dtype)
            if wait == "first":
                tw.store_wait()
            buffer.store(x.load((row, 0), buffer.shape))
            if wait == "between":
                tw.store_wait()
            tw.tma_store(out, (row, 0), buffer)
            if wait in ("last", "for all but one"):
                tw.store_wait(int(wait != "last"))

    x, out = distinct((24, 32), np.float32), np.zeros((24, 32), np.float32)
    device.run(copy, 1, x, out)
    np.testing.assert_array_equal(out, x)


def test_a_fence_orders_ordinary_stores_before_a_load(device):
    @tw.kernel
    def through_global(x, middle, out):
        middle.store((0, 0), x.load((0, 0), (8, 32)) + 1)
        tw.proxy_fence()
        tw.barrier()
        buffer = tw.shared((8, 32), x.dtype)
        fetch(middle, (0, 0), buffer)
        out.store((0, 0), buffer.load())

    x = distinct((8, 32), np.float32)
    out = np.zeros_like(x)
    device.run(through_global, 1, x, np.zeros_like(x), out)
    np.testing.assert_array_equal(out, x + 1)


@pytest.mark.parametrize("group", [1, 2])
@pytest.mark.parametrize("multicast", [None, 3])
def test_cta_groups_assemble_for_sm_100a(group, multicast):
    @tw.kernel(cluster_size=2, target="sm_100a")
    def paired(x, out):
        buffer = tw.shared((16, 64), x.dtype)
        fetch(x, (0, 0), buffer, multicast=multicast, cta_group=group, evict="first")
        tw.tma_reduce(out, (0, 0), buffer, "max")

    x = np.zeros((16, 64), np.float16)
    kernel = paired.compile(x, x[:, :61])
    assert f".cta_group::{group}" in kernel.asm["ptx"]
    assert bool(re.search(r"UTMALDG\S*2CTA", kernel.asm["sass"])) == (group == 2)


def test_descriptors_survive_saving(device, tmp_path):
    x, out = distinct((20, 64), np.float16), np.zeros((16, 64), np.float16)
    load.compile(x, (1, 0), out, (16, 64)).save(tmp_path / "load.kernel")
    device.run(tw.Kernel.load(tmp_path / "load.kernel"), 1, x, 9, 16, out)
    np.testing.assert_array_equal(out, window(x, (9, 16), (16, 64)))


@pytest.mark.gpu
def test_repeated_launches_follow_their_tensors():
    import torch

    xs = [torch.rand(rows, 64, device="cuda") for rows in (16, 16, 9, 16)]
    out = torch.empty(16, 64, device="cuda")

    @tw.kernel
    def direct(x, out):
        load(x, (0, 0), out, (16, 64))

    compiled = direct.compile(xs[0], out)
    for launch in (direct[1], compiled[1], lambda *args: compiled.bind(1, *args)()):
        for x in 2 * xs:
            launch(x, out)
            assert torch.equal(out[: len(x)], x) and not out[len(x) :].any()
    with pytest.raises(ValueError, match="is 65, but the kernel was compiled for a multiple of 4"):
        compiled[1](torch.rand(16, 65, device="cuda")[:, :64], out)


def test_a_descriptor_chosen_at_run_time():
    @tw.kernel
    def choose(table, second, out):
        buffer = tw.shared((8, 32), tw.float32)
        first, other = (tw.Descriptor(table[i].ptr, buffer) for i in (0, 1))
        fetch(other if second else first, (0, 0), buffer)
        out.store((0, 0), buffer.load())

    xs, out = [numbers((8, 32), seed=seed) for seed in (0, 1)], np.zeros((8, 32), np.float32)
    for second in (False, True):
        choose.simulate[1](tw.descriptors(xs, (8, 32)), second, out)
        np.testing.assert_array_equal(out, xs[second])
