"""Each mistake that the simulator reports, beside the same kernel with it corrected."""

import linecache

import numpy as np
import pytest

import tilewright as tw
from support.copies import distinct, row_major
from tilewright.runtime._simulation import prepare_simulation

SHAPE = 8, 32


def staging():
    return tw.shared(SHAPE, tw.float32, layout=row_major(2))


@tw.kernel
def read_before_the_tma_wait(x, out, faulty):
    buffer, landed = staging(), tw.Mbarrier()
    landed.arrive(expect=buffer.nbytes)
    tw.tma_load(x, (0, 0), buffer, landed)
    if not faulty:
        landed.wait(0)
    out.store((0, 0), buffer.load())
    landed.wait(0)


@tw.kernel
def read_before_the_group_wait(x, out, faulty):
    buffer = staging()
    tw.async_load(x, (0, 0), buffer)
    tw.async_commit()
    if faulty:
        tw.async_wait(1)
    else:
        tw.async_wait()
    out.store((0, 0), buffer.load())


@tw.kernel
def reuse_under_a_copy_in_flight(x, out, faulty):
    buffer = staging()
    tw.async_load(out, (0, 0), buffer)
    if not faulty:
        tw.async_wait()
    buffer.store(x.load((0, 0), SHAPE))
    tw.barrier()
    out.store((0, 0), buffer.load())


@tw.kernel
def overwrite_what_a_store_reads(x, out, faulty):
    buffer = staging()
    buffer.store(x.load((0, 0), SHAPE))
    tw.tma_store(out, (0, 0), buffer)
    if not faulty:
        tw.store_wait()
    buffer.store(0)


@tw.kernel
def reduce_into_unfenced_zeros(x, out, faulty):
    buffer = staging()
    buffer.store(x.load((0, 0), SHAPE))
    out.store((0, 0), tw.zeros(SHAPE))
    if not faulty:
        tw.proxy_fence()
    tw.barrier()
    tw.tma_reduce(out, (0, 0), buffer)


@tw.kernel(cluster_size=2)
def multicast_of_different_tiles(x, out, faulty):
    ring = tw.Pipeline(1, multicast=True, tile=(SHAPE, x.dtype))
    with ring.produce() as stage:
        tw.tma_load(x, (tw.program_id() * faulty, 0), stage.tile, multicast=True)
    with ring.consume() as stage:
        out.store((0, 0), stage.tile.load())


@tw.kernel(cluster_size=2)
def multicast_from_two_branches(x, out, faulty):
    ring = tw.Pipeline(1, multicast=True, tile=(SHAPE, x.dtype))

    def fetch(row):
        with ring.produce() as stage:
            tw.tma_load(x, (row, 0), stage.tile, multicast=True)
        with ring.consume() as stage:
            return stage.tile.load()

    for trip in range(2):  # The blocks reach each branch on different trips.
        if trip == tw.cluster_rank():
            tile = fetch(1 - trip)
            if trip == 1:
                out.store((0, 0), tile)
        else:
            fetch(1 - trip + faulty)


@tw.kernel(cluster_size=2)
def multicast_of_different_bytes(x, out, faulty):
    ring = tw.Pipeline(1, multicast=True, tile=(SHAPE, x.dtype, row_major(2)))
    with ring.produce() as stage:
        tw.bulk_load(x.ptr + tw.program_id() * faulty * 4, stage.tile, multicast=True)
    with ring.consume() as stage:
        out.store((0, 0), stage.tile.load())


@tw.kernel(num_warps=8)
def release_before_the_read(x, out, faulty):
    ring = tw.Pipeline(1, tile=(SHAPE, x.dtype))

    def producer():
        for _ in range(2):
            with ring.produce() as stage:
                tw.tma_load(x, (0, 0), stage.tile)

    def consumer():
        for _ in range(2):
            stage = ring.wait()
            if faulty:
                ring.release()
            out.store((0, 0), stage.tile.load())
            if not faulty:
                ring.release()

    tw.roles(tw.Role(consumer), tw.Role(producer, warps=1))


def expect_and_copy(x, out, surplus):
    buffer, landed = staging(), tw.Mbarrier()
    landed.arrive(expect=buffer.nbytes + surplus)
    tw.tma_load(x, (0, 0), buffer, landed)
    landed.wait(0)
    out.store((0, 0), buffer.load())


@tw.kernel
def too_few_bytes_expected(x, out, faulty):
    expect_and_copy(x, out, tw.where(faulty, -16, 0))


@tw.kernel
def too_many_bytes_expected(x, out, faulty):
    expect_and_copy(x, out, tw.where(faulty, 16, 0))


@tw.kernel
def exit_with_a_load_in_flight(x, out, faulty):
    buffer, landed = staging(), tw.Mbarrier()
    landed.arrive(expect=buffer.nbytes)
    tw.tma_load(x, (0, 0), buffer, landed)
    out.store((0, 0), x.load((0, 0), SHAPE))
    if not faulty:
        landed.wait(0)


@tw.kernel(cluster_size=2)
def signal_a_block_that_exits(x, out, faulty):
    done = tw.Mbarrier()
    tw.cluster_barrier()
    if tw.cluster_rank() == 0:
        out.store((0, 0), x.load((0, 0), SHAPE))
        done.arrive(block=1)
    if not faulty:
        tw.cluster_barrier()


@tw.kernel(cluster_size=2)
def multicast_into_a_slot_in_use(x, out, faulty):
    buffer, landed = staging(), tw.Mbarrier(cluster=True)
    for trip in range(2):
        landed.arrive(expect=buffer.nbytes)
        tw.cluster_barrier() if trip == 0 or not faulty else tw.barrier()
        if tw.cluster_rank() == 0:
            tw.tma_load(x, (0, 0), buffer, landed, multicast=0b11)
        landed.wait(trip)
        if tw.cluster_rank() == 1:
            out.store((0, 0), buffer.load())


@tw.kernel
def load_off_16_bytes(x, out, faulty):
    buffer, landed = staging(), tw.Mbarrier()
    landed.arrive(expect=buffer.nbytes)
    tw.tma_load(x, (0, tw.where(faulty, 1, 0)), buffer, landed)
    landed.wait(0)
    out.store((0, 0), buffer.load())


@tw.kernel
def store_before_the_tensor(x, out, faulty):
    buffer = staging()
    buffer.store(x.load((0, 0), SHAPE))
    tw.tma_store(out, (tw.where(faulty, -1, 0), 0), buffer)


@tw.kernel
def bulk_size_off_16_bytes(x, out, faulty):
    buffer = staging()
    buffer.store(x.load((0, 0), SHAPE))
    tw.bulk_store(out.ptr, buffer, count=tw.where(faulty, 255, 256))


@tw.kernel
def bulk_copy_past_the_array(x, out, faulty):
    buffer = staging()
    buffer.store(x.load((0, 0), SHAPE))
    tw.bulk_store(out.ptr + tw.where(faulty, 4, 0), buffer)


@tw.kernel
def a_stage_that_is_never_filled(x, out, faulty):
    ring = tw.Pipeline(2, tile=(SHAPE, x.dtype))
    if not faulty:
        with ring.produce() as stage:
            tw.tma_load(x, (0, 0), stage.tile)
    out.store((0, 0), ring.wait().tile.load())


@tw.kernel
def a_stage_that_is_never_released(x, out, faulty):
    ring = tw.Pipeline(1, tile=(SHAPE, x.dtype))
    for _ in range(2):
        with ring.produce() as stage:
            tw.tma_load(x, (0, 0), stage.tile)
        out.store((0, 0), ring.wait().tile.load())
        if not faulty:
            ring.release()


@tw.kernel
def a_slot_past_the_last(x, out, faulty):
    buffer = tw.shared(SHAPE, x.dtype, slots=2)[tw.where(faulty, 2, 1)]
    buffer.store(x.load((0, 0), SHAPE))
    out.store((0, 0), buffer.load())


@pytest.mark.parametrize(
    ("kernel", "error", "words"),
    [
        (read_before_the_tma_wait, tw.sim.RaceError, "in flight"),
        (read_before_the_group_wait, tw.sim.RaceError, "in flight"),
        (reuse_under_a_copy_in_flight, tw.sim.RaceError, "in flight"),
        (overwrite_what_a_store_reads, tw.sim.RaceError, "in flight"),
        (release_before_the_read, tw.sim.RaceError, "cp.async.bulk.tensor"),
        (too_few_bytes_expected, tw.sim.RaceError, "wrong byte count"),
        (too_many_bytes_expected, tw.sim.DeadlockError, "expects 1040 bytes; its copies bring 1024"),
        (exit_with_a_load_in_flight, tw.sim.AccessError, "has exited while the copy"),
        (signal_a_block_that_exits, tw.sim.AccessError, "exited"),
        (multicast_into_a_slot_in_use, tw.sim.RaceError, "multicast"),
        (reduce_into_unfenced_zeros, tw.sim.RaceError, "proxy fence is missing"),
        (multicast_of_different_tiles, tw.sim.AccessError, r"ask for \[0, 0\] and \[1, 0\]"),
        (multicast_from_two_branches, tw.sim.AccessError, r"ask for \[1, 0\] and \[2, 0\]"),
        (multicast_of_different_bytes, tw.sim.AccessError, "ask for different addresses"),
        (load_off_16_bytes, tw.sim.AccessError, "multiple of 16 bytes"),
        (store_before_the_tensor, tw.sim.AccessError, "negative coordinates"),
        (bulk_size_off_16_bytes, tw.sim.AccessError, "multiple of 16, not 1020"),
        (bulk_copy_past_the_array, tw.sim.AccessError, "out of bounds"),
        (a_stage_that_is_never_filled, tw.sim.DeadlockError, r"barriers for produce\(\).* 0 of 1 arrivals"),
        (
            a_stage_that_is_never_released,
            tw.sim.DeadlockError,
            r"byte 0 of the pipeline's barriers for release",
        ),
        (a_slot_past_the_last, tw.sim.AccessError, "takes slot 2 of a buffer"),
    ],
    ids=lambda value: value.__name__ if isinstance(value, tw.KernelFunction) else "",
)
def test_the_fault_is_reported_and_its_twin_runs(device, kernel, error, words):
    x, out = distinct(SHAPE, np.float32), np.zeros(SHAPE, np.float32)
    blocks = kernel.compile(x, out, False).cluster_size
    with pytest.raises(error, match=words) as caught:
        kernel.simulate(seed=device.seed)[blocks](x, out.copy(), True)
    assert "test_faults.py" in str(caught.value)
    device.run(kernel, blocks, x, out, False)
    np.testing.assert_array_equal(out, x)


def test_a_barrier_that_its_cluster_does_not_know():
    @tw.kernel(cluster_size=2)
    def signal(cluster: tw.constexpr):
        for barrier in tw.Mbarrier(slots=2, cluster=cluster):
            barrier.arrive(block=1 - tw.cluster_rank())
            barrier.wait(0)

    with pytest.raises(tw.sim.AccessError, match="cluster=True"):
        signal.simulate[2](False)
    signal.simulate[2](True)


def test_a_missing_proxy_fence():
    """The compiler never omits it, so the faulty twin is its PTX with the fence taken out."""
    x, out = distinct(SHAPE, np.float32), np.zeros(SHAPE, np.float32)
    kernel = overwrite_what_a_store_reads.compile(x, out, False)

    def run(ptx, **options):
        _, arguments, own = prepare_simulation(kernel, (1, 1, 1), (x, out, False))
        tw.sim.run(ptx, 1, arguments, **own | options)

    faulty = kernel.asm["ptx"].replace("fence.proxy.async.shared::cta;", "")
    with pytest.raises(tw.sim.RaceError, match=r"run `tw\.proxy_fence\(\)`"):
        run(faulty)
    with pytest.raises(tw.sim.RaceError, match=r"run `fence\.proxy\.async`"):
        run(faulty, source="ptx")
    run(kernel.asm["ptx"])
    np.testing.assert_array_equal(out, x)


@pytest.mark.parametrize(
    ("dtype", "shape", "layout", "found"),
    [
        (np.int32, SHAPE, row_major(2), r"s32 boxes of \[8, 32\] with no swizzle"),
        (np.float32, (16, 16), row_major(2), r"f32 boxes of \[16, 16\] with no swizzle"),
        (np.float32, SHAPE, None, r"f32 boxes of \[8, 32\] with a swizzle of 128 bytes"),
    ],
)
def test_a_table_that_was_made_for_another_buffer(dtype, shape, layout, found):
    @tw.kernel
    def copy(table, out):
        buffer, landed = staging(), tw.Mbarrier()
        landed.arrive(expect=buffer.nbytes)
        tw.tma_load(tw.Descriptor(table[0].ptr, buffer), (0, 0), buffer, landed)
        landed.wait(0)
        out.store((0, 0), buffer.load())

    x = np.ones((32, 32), dtype)
    with pytest.raises(
        tw.sim.AccessError, match=rf"{found}, but the buffer needs f32 boxes of \[8, 32\] with no"
    ):
        copy.simulate[1](tw.descriptors([x], shape, layout=layout), np.zeros(SHAPE, np.float32))


@pytest.mark.parametrize(
    ("slot", "row", "fault"),
    [
        (1, 24, None),
        (1, 4, "position 4 of a buffer; choose a multiple of 8 from 0 to 24"),
        (0, 32, "position 32"),
        (0, -8, "position -8"),
        (2, 0, "slot 2 of a buffer; choose one from 0 to 1"),
    ],
)
def test_run_time_positions_in_a_buffer(slot, row, fault):
    @tw.kernel
    def pick(x, out, slot, row):
        buffers = tw.shared((32, 32), x.dtype, slots=2)
        buffers[0] = buffers[1] = x.load((0, 0), (32, 32))
        out[:] = buffers[slot].slice((row, 0), SHAPE).load()

    x, out = np.arange(1024, dtype=np.float32).reshape(32, 32), np.zeros(SHAPE, np.float32)
    if fault is None:
        pick.simulate[1](x, out, slot, row)
        assert (out == x[row:]).all()
        return
    with pytest.raises(tw.sim.AccessError, match=fault) as caught:
        pick.simulate[1](x, out, slot, row)
    assert "buffers[slot].slice" in linecache.getline(*caught.value.line)
