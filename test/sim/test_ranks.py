"""Several GPUs that share memory."""

import numpy as np
import pytest

from support.ptx import kernel, only
from tilewright import sim

SEEDS = range(5)
PARAMS = ("out", "index", "values", "flags", "abort")
ME = "cvt.u32.u64 r9, index;"


def barrier(count, epoch, release="release.sys", acquire="acquire.sys", timeout=None):
    """Thread t signals rank t and polls for it. A timeout or an abort leaves 1 or 2 in `out`."""
    late = f"mov.u64 x4, %globaltimer; setp.gt.u64 p1, x4, {timeout}; @p1 st.global.b32 [mine], 1; @p1 ret;"
    exchange = f"""mad.lo.u32 r0, tid, 8, r9; mad.wide.u32 x0, r0, 4, flags; st.{release}.b32 [x0], {epoch};
        mad.lo.u32 r0, r9, 8, tid; mad.wide.u32 x0, r0, 4, flags;
        spin: ld.{acquire}.b32 r1, [x0]; setp.ge.u32 p0, r1, {epoch}; @p0 bra done; {late if timeout else ""}
        ld.volatile.b32 r2, [abort]; setp.ne.u32 p1, r2, 0; @p1 st.global.b32 [mine], 2; @p1 ret;
        nanosleep.u32 100; bra spin; done:"""
    return f"bar.sync 0; {only(f'lt tid, {count}', exchange)} bar.sync 0;"


def launch(body, count, starts=(), absent=(), abort=None, flags=None, **options):
    outs, values = np.zeros((count, 64), np.int32), np.zeros((count, 64), np.int32)
    shared = [
        values,
        np.zeros(64, np.int32) if flags is None else flags,
        np.zeros(1, np.int32) if abort is None else abort,
    ]
    ptx = kernel(ME + body, PARAMS)
    ranks = [
        sim.Rank(ptx, 1, [outs[i], i, *shared], 2, start_ns=dict(starts).get(i, 0)) for i in range(count)
    ]
    sim.run_ranks([rank for i, rank in enumerate(ranks) if i not in absent], **options)
    return outs


def ring(count, **orders):
    """Twice, each rank writes its row and then reads the next rank's."""
    body = f"""mad.lo.u32 r3, r9, 64, tid; mad.wide.u32 x1, r3, 4, values; add.u32 r4, r9, 1;
        rem.u32 r4, r4, {count};
        mad.lo.u32 r4, r4, 64, tid; xor.b32 r4, r4, 32; mad.wide.u32 x2, r4, 4, values;"""
    for turn in (0, 1):
        body += f"""add.u32 r5, r9, {10 * turn}; st.global.b32 [x1], r5;
        {barrier(count, 2 * turn + 1, **orders)}
            ld.global.b32 r6, [x2]; st.global.b32 [mine], r6; {barrier(count, 2 * turn + 2, **orders)}"""
    return body


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("count", [1, 2, 3, 8])
def test_release_and_acquire_hand_data_over(count, seed):
    outs = launch(ring(count), count, starts={0: 10**7} if seed % 2 else {}, seed=seed)
    assert (10 + (np.arange(count) + 1) % count == outs.T).all()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "orders",
    [
        {"release": "relaxed.sys"},
        {"acquire": "relaxed.sys"},
        {"release": "release.gpu"},
        {"acquire": "acquire.gpu"},
    ],
)
def test_weaker_orders_and_scopes_race(orders, seed):
    with pytest.raises(sim.RaceError, match=r"(?s)of rank 1.*\.sys scope"):
        launch(ring(2, **orders), 2, seed=seed)


def test_dead_rank_is_a_deadlock_that_names_its_flag():
    with pytest.raises(
        sim.DeadlockError, match=r"(?s)of rank 0.*lane 2.*polling byte 8 of argument 3.*holds 0"
    ):
        launch(barrier(3, 1), 3, absent=[2])


@pytest.mark.parametrize(("start", "timed_out"), [(10**8, 0), (10**11, 1)])
def test_timeout_passes_in_simulated_time(start, timed_out):
    outs = launch(barrier(2, 1, timeout=5 * 10**9), 2, starts={1: start})
    assert outs[0, :2].tolist() == [0, timed_out]


def test_host_can_set_an_abort_flag():
    abort = np.zeros(1, np.int32)
    outs = launch(barrier(2, 1), 2, absent=[1], abort=abort, host=[(10**9, lambda: abort.fill(1))])
    assert outs[0, :2].tolist() == [0, 2]


def all_reduce(
    count, seed, fence="fence.proxy.alias;", release="release", multicast_load="multimem.ld_reduce.add.f32"
):
    """Each rank writes its values, meets the others at a multimem counter, and sums all values."""
    meet = f"""multimem.red.{release}.sys.global.add.u32 [counters], 1;
        spin: ld.acquire.sys.b32 r1, [counter]; setp.lt.u32 p0, r1, {count}; @p0 bra spin;"""
    body = f"""{ME} add.u32 r0, r9, tid; cvt.rn.f32.u32 r0, r0; mad.wide.u32 x0, tid, 4, value;
        st.global.b32 [x0], r0;
        bar.sync 0; {only("eq tid, 0", meet + fence)} bar.sync 0;
        mad.wide.u32 x0, tid, 4, values; {multicast_load} r0, [x0]; st.global.b32 [mine], r0;"""
    ptx = kernel(body, ("out", "index", "value", "values", "counter", "counters"))
    outs, values, counters = (
        np.zeros((count, 64), np.float32),
        np.zeros((count, 64), np.float32),
        np.zeros((count, 1), np.uint32),
    )
    both = sim.Multicast(values), sim.Multicast(counters)
    sim.run_ranks(
        [sim.Rank(ptx, 1, [outs[i], i, values[i], both[0], counters[i], both[1]], 2) for i in range(count)],
        seed=seed,
    )
    return outs


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("count", [1, 4])
def test_multimem_sums_all_copies(count, seed):
    assert (all_reduce(count, seed) == count * np.arange(64) + sum(range(count))).all()


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ({"fence": ""}, sim.RaceError, "fence.proxy.alias"),
        ({"release": "relaxed"}, sim.RaceError, "release and an acquire"),
        ({"multicast_load": "ld.global.b32"}, sim.AccessError, "only `multimem` may use"),
    ],
)
def test_multimem_faults(fault, error, message):
    with pytest.raises(error, match=message):
        all_reduce(2, 0, **fault)


def test_multimem_store_reaches_every_copy_through_a_table():
    copies = np.zeros((3, 128), np.int32)
    multicast = sim.Multicast(copies)
    body = "ld.global.b64 x0, [table]; mad.wide.u32 x0, tid, 4, x0; multimem.st.global.b32 [x0], tid;"
    sim.run(kernel(body, ["table"]), 1, [np.array([sim.address(multicast)])])
    assert (copies == np.arange(128)).all()
    with pytest.raises(sim.AccessError, match="needs a multicast address"):
        sim.run(kernel(body, ["table"]), 1, [np.array([sim.address(copies)])])
