"""cp.async, mbarriers, TMA and clusters. For each report there is a faulty kernel and its corrected twin."""

import numpy as np
import pytest

from support.ptx import only, run, wait
from support.ptx_copies import (
    CLUSTER_SYNC,
    COMMIT,
    COPY,
    DATA,
    FENCE,
    FILL,
    LOAD,
    NEIGHBOUR,
    OUTPUT,
    SOURCE,
    STORE,
    SYNC,
    init,
    load,
    simulate,
    twins,
)
from tilewright import sim


def test_cp_async_read_before_the_wait():
    body = f"{SOURCE} {COPY} {COMMIT} HOLE {OUTPUT}"
    for wrong in ("", SYNC, "cp.async.wait_group 1;"):
        out, _ = twins(
            body, wrong, "cp.async.wait_group 0;", sim.RaceError, "cp.async may still be in flight"
        )
    assert (out == DATA[:128]).all()


def test_cp_async_groups_complete_in_order_and_only_when_committed():
    second = "cp.async.ca.shared.global [own+512], [x0], 4;"
    body = f"{SOURCE} {COPY} {COMMIT} {second} HOLE cp.async.wait_group 1; {OUTPUT}"
    twins(body, "", COMMIT, sim.RaceError, "in flight")


def test_cp_async_of_another_thread_needs_a_barrier_after_the_wait():
    body = f"{SOURCE} {COPY} HOLE {NEIGHBOUR}"
    twins(body, f"{SYNC} cp.async.wait_all;", f"cp.async.wait_all; {SYNC}", sim.RaceError, "shared memory")


def test_buffer_reused_while_a_cp_async_into_it_is_in_flight():
    twins(
        f"{SOURCE} {COPY} HOLE st.shared.b32 [own], 0;",
        SYNC,
        "cp.async.wait_all;",
        sim.RaceError,
        "in flight",
    )


def test_cp_async_source_overwritten_in_flight():
    body = f"{SOURCE} {COPY} HOLE st.global.b32 [x0], 0; cp.async.wait_all;"
    twins(body, "", "cp.async.wait_all;", sim.RaceError, "global memory")


def test_cp_async_of_no_bytes_reads_nothing():
    body = f"{SOURCE} cp.async.ca.shared.global [own], [x0+4096], 4, HOLE; cp.async.wait_all; {OUTPUT}"
    out, _ = twins(body, "4", "0", sim.AccessError, "out of bounds")
    assert not out.any()


@pytest.mark.parametrize(("count", "arrive"), [(128, ".noinc.shared.b64 [bar];"), (1, ".shared.b64 [bar];")])
def test_cp_async_completes_on_an_mbarrier(count, arrive):
    release = f"{SYNC} @first mbarrier.arrive.shared.b64 _, [bar];" * (count == 1)
    body = f"{init(count)} {SYNC} {SOURCE} {COPY} cp.async.mbarrier.arrive{arrive} {release} HOLE {NEIGHBOUR}"
    out, _ = twins(body, SYNC, wait(), sim.RaceError, "in flight")
    assert (out == DATA[np.arange(128) ^ 32]).all()


def test_tma_read_before_the_wait_or_after_the_wrong_phase():
    body = f"{init(1)} {SYNC} {load(4)} HOLE {SYNC} {OUTPUT} {wait()}"
    for wrong in ("", wait(parity=1)):
        out, _ = twins(body, wrong, wait(), sim.RaceError, "Wait for its mbarrier")
    assert (out == DATA[128:256]).all()


def test_slot_overwritten_while_in_use():
    body = f"{init(1)} {SYNC} {load()} {wait()} {OUTPUT} {FENCE} HOLE {load(4)} @!first ret; {wait(parity=1)}"
    twins(
        body,
        "",
        SYNC,
        (sim.RaceError, sim.DeadlockError),
        "overwritten while it may be in use|may still|phase 2",
    )


@pytest.mark.parametrize(
    ("expected", "error", "message"),
    [
        (1024, sim.DeadlockError, "1 of 1 arrivals(.|\n)*expects 1024 bytes; its copies bring 512"),
        (256, sim.RaceError, "wrong byte count.*expects 256 bytes.*bring 512"),
    ],
)
def test_wrong_byte_count(expected, error, message):
    twins(f"{init(1)} {SYNC} {load(0, 'HOLE')} {wait()} {OUTPUT}", str(expected), "512", error, message)


def test_missing_proxy_fence():
    body = f"st.shared.b32 [own], tid; HOLE {STORE} cp.async.bulk.wait_group 0;"
    for wrong in (SYNC, f"@first {FENCE} {SYNC}", f"fence.proxy.async.global; {SYNC}"):
        for right in (FENCE + SYNC, f"{SYNC} @first {FENCE}"):
            _, data = twins(body, wrong, right, sim.RaceError, "fence.proxy.async")
    assert (data[:128] == np.arange(128)).all()


def test_missing_proxy_fence_in_global_memory():
    body = f"{init(1)} {SOURCE} st.global.b32 [x0], tid; HOLE {SYNC} {load()} {wait()} {OUTPUT}"
    out, _ = twins(body, "", "fence.proxy.async.global;", sim.RaceError, "fence.proxy.async")
    assert (out == np.arange(128)).all()


def test_source_of_a_store_overwritten_before_it_is_read():
    body = (
        f"{FILL} {STORE} cp.async.bulk.wait_group.read HOLE; {SYNC} st.shared.b32 [own], 0; "
        "cp.async.bulk.wait_group 0;"
    )
    twins(body, "1", "0", sim.RaceError, "wait_group.read")


def test_stored_data_is_visible_only_after_the_full_wait():
    body = f"{FILL} {STORE} cp.async.bulk.wait_groupHOLE 0; @first ld.global.b32 r0, [data];"
    twins(body, ".read", "", sim.RaceError, "global memory")


def test_store_of_never_written_bytes():
    body = f"HOLE st.shared.b32 [own], tid; fence.proxy.async; {SYNC} {STORE} cp.async.bulk.wait_group 0;"
    twins(body, "@!first", "", sim.AccessError, "never-written value reaches an output.*byte 0 of smem")


def test_block_exits_with_a_copy_in_flight():
    twins(f"{FILL} {STORE} HOLE", "", "cp.async.bulk.wait_group.read 0;", sim.AccessError, "may still read")
    twins(f"{init(1)} {load()} HOLE", "", only("eq tid, 0", wait()), sim.AccessError, "can still write")


def test_mbarrier_used_before_it_is_initialised_for_all():
    body = f"{init(128)} HOLE mbarrier.arrive.shared.b64 _, [bar]; {wait()}"
    twins(body, "", SYNC, (sim.RaceError, sim.AccessError), "two warps|Lanes|no mbarrier is initialised")


def test_mbarrier_with_too_few_or_too_many_arrivals():
    body = f"{init('HOLE')} {SYNC} {only('lt warp, 2', 'mbarrier.arrive.shared.b64 _, [bar];')} {wait()}"
    twins(body, "96", "64", sim.DeadlockError, "phase 0: 64 of 96 arrivals\n +from warps 0-1")
    twins(body, "20", "64", sim.RaceError, "overrun")
    twins(body, "0", "64", sim.SimulationError, "count must be from 1")


def test_mbarrier_overwritten_or_destroyed_in_use():
    start = f"{init(1)} {SYNC} @first mbarrier.arrive.shared.b64 _, [bar];"
    twins(
        f"{start} @first st.shared.b32 [bar+HOLE], 0; {SYNC} {wait()}",
        "4",
        "8",
        sim.AccessError,
        "overwritten at",
    )
    body = f"{start} {wait()} HOLE @first mbarrier.inval.shared.b64 [bar];"
    twins(body, "", SYNC, (sim.RaceError, sim.AccessError), "mbarrier.inval|no mbarrier")


def test_one_lane_can_release_only_what_it_knows_of():
    body = f"""{init(4)} {SYNC} st.shared.b32 [own], tid; HOLE
        {only("eq lane, 0", "mbarrier.arrive.shared.b64 _, [bar];")} {wait()} {NEIGHBOUR}"""
    twins(body, "", "bar.warp.sync -1;", sim.RaceError, "shared memory")


def test_wait_that_does_other_work_between_tries():
    poll = """mov.u32 r5, 0; again: mbarrier.test_wait.parity.shared.b64 p0, [bar], 0;
        selp.b32 r5, 1, 0, p0; setp.eq.u32 p0, r5, 0; @p0 bra again;"""
    twins(
        f"{init(1)} {SYNC} {load(0, 'HOLE')} {poll} {OUTPUT}",
        "528",
        "512",
        sim.DeadlockError,
        "keeps polling the mbarrier",
    )


def test_multicast_into_a_slot_that_a_peer_still_reads():
    def multicast(row):
        issue = only("eq rank, 0", f"@first {LOAD}.multicast::cluster [s], [map, {{0, {row}}}], [bar], 3;")
        return f"@first mbarrier.arrive.expect_tx.shared.b64 _, [bar], 512; {issue}"

    body = f"""{init(1)} fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;
        barrier.cluster.wait;
        {multicast(0)} {wait()} ld.shared.b32 r1, [own]; {FENCE} HOLE {multicast(4)} {wait(parity=1)}
        {only("eq rank, 1", OUTPUT)}"""
    out, _ = twins(body, SYNC, CLUSTER_SYNC, sim.RaceError, r"block \(1, 0, 0\)", grid=2, cluster_size=2)
    assert (out == DATA[128:256]).all()


@pytest.mark.parametrize("visitor", [0, 1])
def test_access_to_a_block_that_has_exited_or_may_have(visitor):
    arrive = (
        f"mapa.shared::cluster.u32 r0, bar, {1 - visitor}; @first mbarrier.arrive.shared::cluster.b64 _, "
        "[r0];"
    )
    body = f"{init(1)} {CLUSTER_SYNC} {only(f'eq rank, {visitor}', arrive)} HOLE"
    relaxed = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
    for right in (CLUSTER_SYNC, relaxed, only(f"ne rank, {visitor}", wait())):
        twins(body, "", right, sim.AccessError, "exited", grid=4, cluster_size=2)


def test_shared_memory_of_a_peer_needs_a_barrier_that_releases():
    body = f"""{CLUSTER_SYNC} xor.b32 r0, rank, 1; mapa.shared::cluster.u32 r0, own, r0;
        add.u32 r1, rank, 5; st.shared::cluster.b32 [r0], r1; barrier.cluster.arriveHOLE;
        barrier.cluster.wait;
        {only("eq rank, 0", OUTPUT)}"""
    out, _ = twins(body, ".relaxed", "", sim.RaceError, "cluster barrier", grid=2, cluster_size=2)
    assert (out == 6).all()


def test_cluster_barrier_that_a_block_never_reaches():
    body = f"{init(1)} {SYNC} {only('eq rank, 1', wait(parity='HOLE'))} {CLUSTER_SYNC}"
    twins(body, "0", "1", sim.DeadlockError, r"lacks warps 0-3 of block \(1, 0, 0\)", grid=2, cluster_size=2)


@pytest.mark.parametrize(
    ("operands", "message"),
    [
        ("[s+64], [map, {0, 0}], [bar]", "multiple of 128"),
        ("[s], [map, {2, 0}], [bar]", "innermost coordinate 2 is 8 bytes"),
        ("[bar], [map, {0, 0}], [bar]", "out of bounds"),
        ("[s], [x0, {0, 0}], [bar]", "no valid tensor map at"),
    ],
)
def test_tma_operand_that_the_hardware_refuses(operands, message):
    with pytest.raises(sim.AccessError, match=message):
        simulate(f"{init(1)} add.u64 x0, data, 63; and.b64 x0, x0, -64; @first {LOAD} {operands};")


def test_tma_store_that_the_hardware_refuses():
    with pytest.raises(sim.AccessError, match="negative coordinates"):
        simulate(FILL + STORE.replace("{0, 0}", "{0, -1}"))
    reduce = STORE.replace("cp.async", "cp.reduce.async", 1).replace(".bulk_group", ".inc.bulk_group")
    with pytest.raises(sim.SimulationError, match="takes u32; the map has s32"):
        simulate(FILL + reduce)
    wide = sim.TensorMap(np.zeros((16, 16), np.int64), (4, 16))
    with pytest.raises(sim.SimulationError, match="takes u32, s32, u64; the map has s64"):
        run(FILL + reduce.replace(".inc", ".xor"), args={"data": DATA.copy(), "map": wide})


def test_tma_store_clips_in_units_of_16_bytes_through_a_map_in_memory():
    whole = np.full((4, 32), -1, np.int32)
    descriptor = sim.TensorMap(whole[:3, :9], (4, 32)).to_array()
    fence = "fence.proxy.tensormap::generic.acquire.gpu [table], 128;"
    run(
        f"{FILL} {fence} {STORE.replace('map,', 'table,')} cp.async.bulk.wait_group 0;",
        args={"table": descriptor},
    )
    expected = np.full((4, 32), -1)
    expected[:3, :12] = np.arange(128).reshape(4, 32)[:3, :12]
    assert (whole == expected).all()


@pytest.mark.parametrize(
    ("array", "box", "options", "message"),
    [
        (np.zeros((4, 511), np.float16), (4, 8), {}, r"multiples of 16 bytes.*\(1022,\)"),
        (np.zeros((4, 64), np.float16)[:, 1:], (4, 8), {}, "is 2 past one"),
        (np.zeros((64, 64), np.float16).T, (4, 8), {}, "contiguous"),
        (np.zeros((4, 64), np.float16), (4, 4), {}, "multiple of 16 bytes, and is 8"),
        (np.zeros((4, 64), np.float16), (257, 8), {}, "from 1 to 256"),
        (np.zeros((4, 64), np.float16), (4, 64), {"swizzle": 64}, "more than the swizzle"),
        (np.zeros((4, 64), np.int32), (4, 8), {"fill": "nan"}, "only floats"),
        (np.zeros((4, 64), np.int32), (8,), {}, "one rank"),
    ],
)
def test_tensor_map_that_the_hardware_refuses(array, box, options, message):
    with pytest.raises(sim.LaunchError, match=message):
        sim.TensorMap(array, box, **options)


def test_st_async_completes_on_the_peers_mbarrier():
    body = f"""{init(1)} @first mbarrier.arrive.expect_tx.shared.b64 _, [bar], 512; {CLUSTER_SYNC}
        xor.b32 r0, rank, 1; mapa.shared::cluster.u32 r1, own, r0; mapa.shared::cluster.u32 r2, bar, r0;
        mad.lo.u32 r3, rank, 1000, tid;
        st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [r1], r3, [r2];
        HOLE {only("eq rank, 0", OUTPUT)} {wait()}"""
    out, _ = twins(body, CLUSTER_SYNC, wait(), sim.RaceError, "its mbarrier", grid=2, cluster_size=2)
    assert (out == 1000 + np.arange(128)).all()


def test_kernel_changes_a_tensor_map():
    data = DATA.copy()
    table = sim.TensorMap(data.reshape(16, 32), (4, 32)).to_array()
    publish = """mad.wide.u32 x0, tid, 4, table; ld.global.b32 r0, [x0]; st.shared.b32 [own+1024], r0;
        bar.warp.sync -1; add.u64 x1, data, 256;
        @first tensormap.replace.tile.global_address.shared::cta.b1024.b64 [s+1024], x1;
        @first tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [s+1024], 1, ROWS;
        tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
        [table], [s+1024], 128; fence.proxy.tensormap::generic.acquire.gpu [table], 128;"""
    body = f"{init(1)} {only('eq warp, 0', publish)} {SYNC} {load().replace('map,', 'table,')} {wait()}"
    out, _ = run(body.replace("ROWS", "3") + OUTPUT, args={"data": data, "table": table})
    assert out.tolist() == [*DATA[64:160], *[0] * 32]
    with pytest.raises(sim.AccessError, match="each extent must be from 1"):
        run(body.replace("ROWS", "0"), args={"data": data, "table": table})
