"""An asynchronous write needs a proxy fence after ordinary accesses, anywhere on the path between them."""

import pytest

from support.ptx import only, wait
from support.ptx_copies import COPY, DATA, FENCE, OUTPUT, SOURCE, STORE, SYNC, init, load, simulate, twins
from tilewright import sim

ROW = "and.b32 r8, tid, 31; mad.lo.u32 r8, r8, 16, s;"
READS = {
    "ld": "ld.shared.b32 r1, [own];",
    "ldmatrix": f"{ROW} ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{r1, r2, r3, r4}}, [r8];",
}
WRITES = {
    "st": "st.shared.b32 [own], tid;",
    "atom": "atom.shared.add.u32 r1, [own], 1;",
    "cp.async": f"{SOURCE} {COPY} cp.async.wait_all;",
}
ACCESSES = READS | WRITES
FIRST_FILL = f"{init(1)} {init(128, 'bar+8')} {SYNC} {load()} {wait()}"
ARRIVE = "mbarrier.arrive.shared.b64 _, [bar+8];"


@pytest.mark.parametrize("access", ACCESSES)
def test_refill_after_a_barrier(access):
    body = f"{FIRST_FILL} {ACCESSES[access]} HOLE {load(4)} {wait(parity=1)} {OUTPUT}"
    message = f"let the {'readers' if access in READS else 'writers'} run `fence.proxy.async`"
    for wrong, right in [
        (SYNC, FENCE + SYNC),
        (SYNC * 2, f"{SYNC} @first {FENCE}"),
        (f"@first {FENCE} {SYNC}", f"fence.proxy.async; {SYNC}"),
        (f"fence.proxy.async.global; {SYNC}", f"{SYNC} {only('eq warp, 2', FENCE)} {SYNC}"),
    ]:
        out, _ = twins(body, wrong, right, sim.RaceError, message)
        assert (out == DATA[128:256]).all()


@pytest.mark.parametrize("read", READS)
def test_pipeline_fences_in_the_consumers_or_in_the_producer(read):
    body = f"{FIRST_FILL} {READS[read]} HOLE {load(4)} {wait(parity=1)} {OUTPUT}"
    freed = only("eq tid, 0", wait("bar+8"))
    for wrong, right in [
        (ARRIVE + freed, FENCE + ARRIVE + freed),
        (ARRIVE + FENCE + freed, f"{ARRIVE} {freed} @first {FENCE}"),
    ]:
        twins(body, wrong, right, sim.RaceError, "let the readers run")


def test_fence_on_a_path_through_a_flag():
    """Warp 1 reads, and hands the slot to thread 0 with a release and an acquire."""
    release = "bar.warp.sync -1; st.release.cta.shared.b32 [s+1024], 1;"
    acquire = "poll: ld.acquire.cta.shared.b32 r2, [s+1024]; setp.eq.u32 p0, r2, 0; @p0 bra poll;"

    def handover(before, after):
        reader = only("eq warp, 1", f"{READS['ld']} {before} {release}")
        return reader + only("eq tid, 0", f"{acquire} {after} {load(4)} {wait(parity=1)}")

    body = f"@first st.shared.b32 [s+1024], 0; {FIRST_FILL} {SYNC} HOLE"
    for right in (handover(FENCE, ""), handover("", FENCE)):
        twins(body, handover("", ""), right, sim.RaceError, "let the readers run")


def test_fence_before_the_read_does_not_count():
    body = f"{FIRST_FILL} HOLE {SYNC} {load(4)} {wait(parity=1)}"
    twins(body, FENCE + READS["ld"], READS["ld"] + FENCE, sim.RaceError, "let the readers run")


def test_refill_after_an_asynchronous_read_needs_no_fence():
    body = f"{FIRST_FILL} {STORE} cp.async.bulk.wait_group 0; {SYNC} {load(4)} {wait(parity=1)} {OUTPUT}"
    assert (simulate(body)[0] == DATA[128:256]).all()


def test_store_of_what_cp_async_completed_on_an_mbarrier():
    landed = f"""{SOURCE} cp.async.ca.shared.global [own], [x0+512], 4;
        cp.async.mbarrier.arrive.noinc.shared.b64 [bar];"""
    body = f"{init(128)} {SYNC} {landed} HOLE {STORE} cp.async.bulk.wait_group 0;"
    _, data = twins(body, FENCE + wait(), wait() + FENCE, sim.RaceError, "let the writers run")
    assert (data[:128] == DATA[128:256]).all()


def test_store_over_global_memory_that_was_read():
    body = f"""st.shared.b32 [own], tid; {FENCE} {SOURCE} ld.global.b32 r1, [x0]; HOLE {SYNC}
        {STORE} cp.async.bulk.wait_group 0;"""
    for right in ("fence.proxy.async.global;", FENCE):
        twins(body, "", right, sim.RaceError, "global memory(.|\n)*let the readers run")
