"""The pipeline over each kind of copy, in one scope and across roles."""

import re

import numpy as np
import pytest

import tilewright as tw
from support.copies import numbers, row_major

ROWS, COLUMNS = 16, 64


def load_tile(how, x, trip, buffer, **options):
    if how == "tma":
        tw.tma_load(x, (trip * ROWS, 0), buffer, **options)
    elif how == "cp.async":
        tw.async_load(x, (trip * ROWS, 0), buffer)
    elif how == "bulk":
        tw.bulk_load(x[trip * ROWS].ptr, buffer, **options)
    else:
        buffer.store(x.load((trip * ROWS, 0), buffer.shape))


def tile_of(how):
    return (ROWS, COLUMNS), tw.float32, row_major(2) if how == "bulk" else None


def sum_of_tiles(x):
    return x.reshape(-1, ROWS, COLUMNS).sum(0)


@tw.kernel
def streamed_sum(x, out, how: tw.constexpr, stages: tw.constexpr):
    ring = tw.Pipeline(stages, tile=tile_of(how))
    total = tw.zeros((ROWS, COLUMNS), tw.float32)
    for _, stage in ring.stream(tw.cdiv(x.shape[0], ROWS), lambda i, stage: load_tile(how, x, i, stage.tile)):
        total += stage.tile.load()
    out.store((0, 0), total)


@pytest.mark.parametrize("how", ["tma", "cp.async", "bulk", "plain"])
@pytest.mark.parametrize("stages", [1, 3])
def test_any_number_of_trips(device, how, stages):
    for trips in (0, 1, 2, 3, 8):
        x, out = numbers((trips * ROWS, COLUMNS)), np.ones((ROWS, COLUMNS), np.float32)
        device.run(streamed_sum, 1, x, out, how, stages)
        np.testing.assert_array_equal(out, sum_of_tiles(x))


@pytest.mark.parametrize("how", ["tma", "cp.async", "bulk", "plain"])
def test_no_barrier_in_the_steady_state(how):
    out = np.zeros((ROWS, COLUMNS), np.float32)
    few, many = (streamed_sum.simulate[1](numbers((n * ROWS, COLUMNS)), out, how, 3) for n in (2, 9))
    assert few.barriers == many.barriers


@pytest.mark.parametrize(("how", "fences"), [("tma", 1), ("bulk", 1), ("cp.async", 0), ("plain", 0)])
def test_ordinary_reads_are_fenced_before_tma_may_overwrite_them(how, fences):
    x = numbers((ROWS, COLUMNS))
    ptx = streamed_sum.compile(x, x, how, 3).asm["ptx"]
    release = ptx[ptx.rindex("ld.shared") : ptx.rindex("mbarrier.arrive")]
    assert release.count("fence.proxy.async") == fences


def test_the_fence_of_a_store_serves_the_release_too(device):
    @tw.kernel
    def double(x, out):
        ring, staging = tw.Pipeline(2, tile=tile_of("tma")), tw.shared((ROWS, COLUMNS), x.dtype)
        for trip, stage in ring.stream(x.shape[0] // ROWS, lambda i, s: load_tile("tma", x, i, s.tile)):
            tw.store_wait()
            staging.store(2 * stage.tile.load())
            tw.tma_store(out, (trip * ROWS, 0), staging)

    x, out = numbers((3 * ROWS, COLUMNS)), np.zeros((3 * ROWS, COLUMNS), np.float32)
    device.run(double, 1, x, out)
    np.testing.assert_array_equal(out, 2 * x)
    ptx = double.compile(x, out).asm["ptx"]
    assert ptx[ptx.rindex("ld.shared") :].count("fence.proxy.async") == 1


@pytest.mark.parametrize("reads_between", [False, True])
def test_one_fence_serves_two_releases_unless_a_read_parts_them(device, reads_between):
    @tw.kernel
    def add(x, out, is_last):
        first, second = tw.Pipeline(1, tile=tile_of("tma")), tw.Pipeline(1, tile=tile_of("tma"))
        for trip, ring in enumerate((first, second)):
            with ring.produce() as stage:
                load_tile("tma", x, trip, stage.tile)
        left, right = first.wait().tile, second.wait().tile
        total = left.load() + (0 if reads_between else right.load())
        first.release()
        if reads_between:
            total += right.load()
        if not is_last:
            second.release()
        out.store((0, 0), total)

    x, out = numbers((2 * ROWS, COLUMNS)), np.zeros((ROWS, COLUMNS), np.float32)
    device.run(add, 1, x, out, False)
    np.testing.assert_array_equal(out, sum_of_tiles(x))
    ptx = add.compile(x, out, False).asm["ptx"]
    assert ptx[ptx.index("ld.shared") :].count("fence.proxy.async") == 1 + reads_between


def test_one_fence_serves_a_release_after_the_wait_for_a_product(device):
    @tw.kernel
    def square(x, out):
        ring, copy = tw.Pipeline(1, x=((64, 64), x.dtype)), tw.shared((64, 64), x.dtype)
        with ring.produce() as stage:
            tw.tma_load(x, (0, 0), stage.x)
        with ring.consume() as stage:
            product = tw.wgmma(stage.x, stage.x)
            copy.store(stage.x.load())
            tw.tma_store(x, (64, 0), copy)
            product = tw.wgmma_wait(product)
        out.store((0, 0), product)

    x, out = np.tri(128, 64, dtype=np.float16), np.zeros((64, 64), np.float32)
    device.run(square, 1, x, out)
    np.testing.assert_array_equal(out, x[:64] @ x[64:])
    ptx = square.compile(x, out).asm["ptx"]
    assert ptx[ptx.index("wgmma.mma_async") :].count("fence.proxy.async") == 1


@pytest.mark.parametrize("reads_it", [False, True])
def test_a_product_starts_before_the_fence_of_a_store_unless_it_reads_that(device, reads_it):
    @tw.kernel
    def square(x, out, reads_it: tw.constexpr):
        ring, copy = tw.Pipeline(1, x=((64, 64), x.dtype)), tw.shared((64, 64), x.dtype)
        with ring.produce() as stage:
            tw.tma_load(x, (0, 0), stage.x)
        tile = x.load((0, 0), (64, 64))
        with ring.consume() as stage:
            copy.store(tile)
            product = tw.wgmma(copy if reads_it else stage.x, stage.x)
            product = tw.wgmma_wait(product)
        out.store((0, 0), tw.wgmma_wait(tw.wgmma(copy, copy, product)))

    x, out = np.tri(64, dtype=np.float16), np.zeros((64, 64), np.float32)
    device.run(square, 1, x, out, reads_it)
    np.testing.assert_array_equal(out, 2 * x @ x)
    ptx = square.compile(x, out, reads_it).asm["ptx"]
    assert ("fence.proxy.async" in ptx[ptx.index("ld.global") : ptx.index("wgmma.mma_async")]) == reads_it


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64])
def test_unsigned_trips(device, dtype):
    @tw.kernel
    def count(out, trips):
        ring = tw.Pipeline(stages=3, number=tw.int32)

        def fill(trip, stage):
            stage.number = trip + 1

        for trip, stage in ring.stream(trips, fill):
            out[trip] = stage.number

    out = np.zeros(5, np.int32)
    device.run(count, 1, out, dtype(4))
    assert out.tolist() == [1, 2, 3, 4, 0]


@pytest.mark.parametrize("doubles", [False, True])
def test_stages_filled_before_roles_that_a_branch_chooses(device, doubles):
    @tw.kernel(num_warps=8)
    def either(x, out, doubles):
        ring = tw.Pipeline(2, tile=tile_of("tma"))

        def fill(first, end):
            for trip in range(first, end):
                with ring.produce() as stage:
                    load_tile("tma", x, trip, stage.tile)

        def drain(factor):
            for trip in range(3):
                with ring.consume() as stage:
                    out.store((trip * ROWS, 0), factor * stage.tile.load())

        fill(0, 1)
        if doubles:
            tw.roles(tw.Role(drain, 2), tw.Role(fill, 1, 3))
        else:
            tw.roles(tw.Role(drain, 1), tw.Role(fill, 1, 3))

    x, out = numbers((3 * ROWS, COLUMNS)), np.zeros((3 * ROWS, COLUMNS), np.float32)
    device.run(either, 1, x, out, doubles)
    np.testing.assert_array_equal(out, x * (1 + doubles))


@tw.kernel
def role_sum(x, out, how: tw.constexpr, producers: tw.constexpr, consumers: tw.constexpr):
    ring = tw.Pipeline(2, tile=tile_of(how), weight=tw.int32)
    trips = x.shape[0] // ROWS

    def producer():
        for trip in range(trips):
            with ring.produce() as stage:
                load_tile(how, x, trip, stage.tile)
                stage.weight = trip + 1

    def consumer():
        total = tw.zeros((ROWS, COLUMNS), tw.float32)
        for _ in range(trips):
            with ring.consume() as stage:
                tile, weight = stage.tile.load(), stage.weight
            total += tile * weight
        out[tw.role_index()].store((0, 0), total)

    tw.roles(tw.Role(consumer, copies=consumers), tw.Role(producer, warps=producers))


@pytest.mark.parametrize(
    ("how", "producers", "consumers"),
    [("tma", 1, 1), ("tma", 4, 2), ("bulk", 1, 3), ("cp.async", 4, 2), ("plain", 2, 1)],
)
def test_roles_with_scalars_in_the_stages(device, how, producers, consumers):
    for trips in (0, 1, 5):
        x, out = numbers((trips * ROWS, COLUMNS)), np.ones((consumers, ROWS, COLUMNS), np.float32)
        device.run(role_sum, 1, x, out, how, producers, consumers, num_warps=4 * consumers + 4)
        weights = np.repeat(np.arange(1, trips + 1, dtype=np.float32), ROWS)[:, None]
        np.testing.assert_array_equal(out, np.broadcast_to(sum_of_tiles(x * weights), out.shape))


@pytest.mark.parametrize("how", ["tma", "cp.async"])
def test_each_copy_of_a_role_has_its_own_pipeline(device, how):
    @tw.kernel(num_warps=8)
    def both(x, out):
        tw.roles(tw.Role(lambda: streamed_sum(x[tw.role_index()], out[tw.role_index()], how, 2), copies=2))

    x, out = numbers((2, 5 * ROWS, COLUMNS)), np.ones((2, ROWS, COLUMNS), np.float32)
    device.run(both, 1, x, out)
    np.testing.assert_array_equal(out, [sum_of_tiles(half) for half in x])


@tw.kernel(num_warps=12)
def matmul(a, b, out, cluster_size: tw.constexpr):
    """Persistent, with a late release. The blocks of a cluster share their tiles of `b`."""
    ring = tw.Pipeline(3, a=((128, 64), a.dtype), b=((64, 128), b.dtype), multicast=cluster_size > 1)
    steps = tw.cdiv(a.shape[1], 64)

    def tiles():
        across = tw.cdiv(b.shape[1], 128)
        count = across * tw.cdiv(a.shape[0], 128 * cluster_size)
        for tile in range(tw.program_id() // cluster_size, count, tw.num_programs() // cluster_size):
            yield (tile // across * cluster_size + tw.cluster_rank()) * 128, tile % across * 128

    def producer():
        for m, n in tiles():
            for k in range(steps):
                with ring.produce() as stage:
                    tw.tma_load(a, (m, 64 * k), stage.a)
                    tw.tma_load(b, (64 * k, n), stage.b, multicast=True)

    def consumer():
        row, staging = 64 * tw.role_index(), tw.shared((64, 128), out.dtype)
        for m, n in tiles():
            total = tw.zeros((64, 128), tw.float32)
            for k in range(steps):
                stage = ring.wait()
                total = tw.wgmma(stage.a.slice((row, 0), (64, 64)), stage.b, total)
                total = tw.wgmma_wait(total, pending=1)
                if k > 0:
                    ring.release()
            total = tw.wgmma_wait(total)
            if steps > 0:
                ring.release()
            tw.store_wait()
            staging.store(total)
            tw.tma_store(out, (m + row, n), staging)

    tw.roles(tw.Role(consumer, copies=2, registers=232), tw.Role(producer, registers=40))


@pytest.mark.parametrize("cluster_size", [1, 2])
@pytest.mark.parametrize("depth", [0, 72, 264])
def test_persistent_matmul(device, cluster_size, depth):
    a, b = numbers((200, depth), np.float16), numbers((depth, 136), np.float16)
    out = np.ones((200, 136), np.float16)
    device.run(matmul, cluster_size, a, b, out, cluster_size)
    np.testing.assert_array_equal(out, a.astype(np.float32) @ b.astype(np.float32))


def test_matmul_has_no_barrier_or_fence_in_its_main_loops():
    def run(depth):
        a, b = numbers((128, depth), np.float16), numbers((depth, 128), np.float16)
        return matmul.simulate[2](a, b, np.ones((128, 128), np.float16), 2), matmul.compile(a, b, b, 2)

    (short, _), (long, kernel) = run(64), run(320)
    assert short.barriers == long.barriers
    assert kernel.asm["ptx"].count("fence.proxy.async") == 2  # After the set-up, and before the store.
    assert kernel.shared_bytes == 3 * 2 * 16384 + 2 * 16384 + 6 * 8


@tw.kernel
def multicast_sum(x, out, how: tw.constexpr, groups: tw.constexpr, starts: tw.constexpr):
    """Block `i` sums the rows from `starts[i]` on, as do the others of its group."""
    ring = tw.Pipeline(2, tile=tile_of(how), multicast=True)
    rank, total = tw.cluster_rank(), tw.zeros((ROWS, COLUMNS), tw.float32)
    first = sum(tw.where(rank == block, start, 0) for block, start in enumerate(starts))
    for _, stage in ring.stream(
        5, lambda i, stage: load_tile(how, x, first + i, stage.tile, multicast=groups)
    ):
        total += stage.tile.load()
    out[rank].store((0, 0), total)


@pytest.mark.parametrize(
    ("how", "groups", "starts"),
    [
        ("tma", True, (0, 0)),
        ("tma", True, (1, 1, 1)),  # No dimension of the tile divides by three.
        ("tma", ((0, 2), (1, 3)), (0, 2, 0, 2)),
        ("tma", True, (0,) * 8),
        ("bulk", ((0, 1), (2, 3)), (1, 1, 0, 0)),
    ],
)
def test_multicast(device, how, groups, starts):
    x, out = numbers((7 * ROWS, COLUMNS)), np.ones((len(starts), ROWS, COLUMNS), np.float32)
    device.run(multicast_sum, len(starts), x, out, how, groups, starts, cluster_size=len(starts))
    np.testing.assert_array_equal(out, [sum_of_tiles(x[start * ROWS :][: 5 * ROWS]) for start in starts])


@tw.kernel(num_warps=12)
def sums_in_turns(x, out):
    """Each consumer takes every other run of three stages."""
    ring, turns = tw.Pipeline(2, tile=tile_of("tma"), consumers=1), tw.Turns()

    def producer():
        for trip in range(x.shape[0] // ROWS):
            with ring.produce() as stage:
                load_tile("tma", x, trip, stage.tile)

    def consumer():
        ring.skip(3 * tw.role_index())
        for run in range(tw.role_index(), out.shape[0], 2):
            total = tw.zeros((ROWS, COLUMNS), tw.float32)
            with turns:
                for _ in range(3):
                    with ring.consume() as stage:
                        total += stage.tile.load()
            ring.skip(3)
            out[run].store((0, 0), total)

    tw.roles(tw.Role(consumer, copies=2), tw.Role(producer, warps=1))


def test_consumers_that_take_stages_in_turns(device):
    x, out = numbers((12 * ROWS, COLUMNS)), np.ones((4, ROWS, COLUMNS), np.float32)
    device.run(sums_in_turns, 1, x, out)
    np.testing.assert_array_equal(out, x.reshape(4, 3, ROWS, COLUMNS).sum(1))


@tw.kernel
def ragged_dot(a, b, out, stages: tw.constexpr):
    ring = tw.Pipeline(stages, a=((32, 32), a.dtype), b=((32, 32), b.dtype))

    def fill(k, stage):
        tw.async_load(a, (0, 32 * k), stage.a)
        tw.async_load(b, (32 * k, 0), stage.b)

    total = tw.zeros((32, 32), tw.float32)
    for _, stage in ring.stream(tw.cdiv(a.shape[1], 32), fill):
        total = tw.dot(stage.a.load(), stage.b.load(), total)
    out.store((0, 0), total)


@pytest.mark.parametrize("depth", [0, 8, 77, 200])
@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_a_depth_that_is_ragged_or_shorter_than_the_pipeline(device, depth, target):
    a, b = numbers((32, depth), np.float16), numbers((depth, 32), np.float16)
    out = np.ones((32, 32), np.float32)
    device.run(ragged_dot, 1, a, b, out, 4, target=target)
    np.testing.assert_array_equal(out, a.astype(np.float32) @ b.astype(np.float32))


@tw.kernel
def small_slots(x, y, out):
    ring = tw.Pipeline(3, odd=((12,), x.dtype), swizzled=((8, 64), y.dtype))

    def fill(i, stage):
        tw.tma_load(x, 12 * i, stage.odd)
        tw.tma_load(y, (8 * i, 0), stage.swizzled)

    for i, stage in ring.stream(4, fill):
        out[i] = tw.sum(stage.odd.load()) + tw.sum(stage.swizzled.load().to(tw.float32) * tw.arange(64))


def test_every_slot_is_aligned_as_its_swizzle_needs(device):
    x, y, out = numbers(48), numbers((32, 64), np.float16), np.zeros(4, np.float32)
    device.run(small_slots, 1, x, y, out)
    np.testing.assert_array_equal(out, x.reshape(4, -1).sum(1) + (y * np.arange(64)).reshape(4, -1).sum(1))


@pytest.mark.parametrize(("how", "counts"), [("plain", (32, 128)), ("tma", (1, 4))])
def test_each_thread_arrives_where_threads_store_and_load(device, how, counts):
    """compute-sanitizer reports a race if one lane arrives for its warp's accesses."""

    @tw.kernel(num_warps=8)
    def relay(x, out):
        ring = tw.Pipeline(2, tile=tile_of(how))

        def producer():
            for trip in range(3):
                with ring.produce() as stage:
                    load_tile(how, x, trip, stage.tile)

        def consumer():
            for trip in range(3):
                with ring.consume() as stage:
                    out.store((trip * ROWS, 0), stage.tile.load())

        tw.roles(tw.Role(consumer), tw.Role(producer, warps=1))

    x, out = numbers((3 * ROWS, COLUMNS)), np.zeros((3 * ROWS, COLUMNS), np.float32)
    device.run(relay, 1, x, out)
    np.testing.assert_array_equal(out, x)
    text = relay.compile(x, out).asm["ptx"]
    assert tuple(map(int, re.findall(r"mov.b32\s+%r\d+, (\d+);[^;]*?mbarrier.init", text))) == counts
