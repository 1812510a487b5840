"""The life of an mbarrier, and what its scope orders between blocks."""

import pytest

from support.ptx import only, wait
from support.ptx_copies import CLUSTER_SYNC, COPY, DATA, FENCE, LOAD, OUTPUT, SOURCE, SYNC, init, load, twins
from tilewright import sim

INVAL = "@first mbarrier.inval.shared.b64 [bar];"
PAIR = {"grid": 2, "cluster_size": 2}


@pytest.mark.parametrize("use", ["", f"{load()} {wait()} {SYNC}"], ids=["unused", "used"])
def test_second_init_needs_an_inval(use):
    body = f"{init(1)} {SYNC} {use} HOLE {init(1)} {SYNC} {load(4)} {wait()} {OUTPUT}"
    out, _ = twins(body, "", INVAL, sim.AccessError, "initialised again.*mbarrier.inval")
    assert (out == DATA[128:256]).all()


def test_inval_needs_a_live_barrier():
    for wrong in ("", init(1) + INVAL):
        twins(f"HOLE {INVAL}", wrong, init(1), sim.AccessError, "no mbarrier is live")


@pytest.mark.parametrize(
    ("access", "verb"),
    [
        ("st.shared.b8 [own+7], 0;", "overwritten"),
        ("st.shared.v4.b32 [own], {0, 0, 0, 0};", "overwritten"),
        ("ld.shared.b32 r0, [own+4];", "read"),
        ("red.shared.add.u32 [own], 1;", "overwritten"),
        (f"{SOURCE} {COPY} cp.async.wait_all;", "overwritten"),
        (f"{init(1)} {FENCE} {load()} {wait()}", "overwritten"),
    ],
    ids=["byte", "vector", "load", "atomic", "cp.async", "tma"],
)
def test_bytes_of_a_live_barrier_serve_nothing_else(access, verb):
    body = only("eq tid, 0", f"{init(1, 's')} HOLE {access}")
    twins(body, "", INVAL.replace("[bar]", "[s]"), sim.AccessError, f"mbarrier at byte 0 of smem is {verb}")


def handover(before, after):
    """Block 0 runs `before`, and block 1 `after`. In block 0, r9 is block 1's barrier and r8 its `own`."""
    peer = "mapa.shared::cluster.u32 r9, bar, 1; mapa.shared::cluster.u32 r8, own, 1;"
    sides = only("eq rank, 0", peer + before) + only("eq rank, 1", after)
    return f"{init(128)} {CLUSTER_SYNC} {sides} barrier.cluster.arrive.relaxed; barrier.cluster.wait;"


def arrive(order):
    return f"mbarrier.arrive{order}.shared::cluster.b64 _, [r9];"


def wait_with(order):
    return wait().replace(".parity", f".parity{order}")


WIDE = arrive(".release.cluster"), wait_with(".acquire.cluster")
FENCED = (
    "fence.acq_rel.cluster;" + arrive(".relaxed.cluster"),
    wait_with(".relaxed.cluster") + "fence.acq_rel.cluster;",
)
NARROW = [
    (arrive(""), wait()),
    (WIDE[0], wait()),
    (arrive(".release.cta"), WIDE[1]),
    ("fence.acq_rel.cta;" + arrive(".relaxed.cluster"), WIDE[1]),
    ("fence.acq_rel.cluster;" + arrive(".relaxed.cta"), WIDE[1]),
    (WIDE[0], wait_with(".relaxed.cluster") + "fence.acq_rel.cta;"),
]


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (f"{SOURCE} st.global.b32 [x0], tid;", f"{SOURCE} ld.global.b32 r0, [x0];"),
        ("st.shared::cluster.b32 [r8], tid;", "ld.shared.b32 r0, [own];"),
    ],
    ids=["global", "peer"],
)
@pytest.mark.parametrize("narrow", NARROW, ids=range(len(NARROW)))
def test_data_for_another_block_needs_cluster_scope_on_both_sides(write, read, narrow):
    wrong, *right = (
        handover(write + release, f"{acquire} {read} st.global.b32 [mine], r0;")
        for release, acquire in (narrow, WIDE, FENCED)
    )
    for body in right:
        out, _ = twins("HOLE", wrong, body, sim.RaceError, "both with the scope .cluster", **PAIR)
        assert out.tolist() == list(range(128))


def test_default_scope_frees_a_slot_for_a_multicast():
    def fill(row):
        issue = only("eq rank, 1", f"@first {LOAD}.multicast::cluster [s], [map, {{0, {row}}}], [bar+8], 3;")
        return f"@first mbarrier.arrive.expect_tx.shared.b64 _, [bar+8], 512; {issue}"

    free = f"mapa.shared::cluster.u32 r9, bar, 1; {arrive('')} {only('eq rank, 1', wait())}"
    body = f"""{init(256)} {init(1, "bar+8")} {CLUSTER_SYNC} {fill(0)} {wait("bar+8")}
        ld.shared.b32 r1, [own]; HOLE {SYNC} {fill(4)} {wait("bar+8", 1)} {only("eq rank, 0", OUTPUT)}
        {CLUSTER_SYNC}"""
    for right in (FENCE + free, free + FENCE):
        out, _ = twins(body, free, right, sim.RaceError, "let the readers run", **PAIR)
        assert (out == DATA[128:256]).all()
