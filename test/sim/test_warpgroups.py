"""wgmma, register budgets and the timeline."""

import numpy as np
import pytest

from support.ptx import only, run
from support.ptx_gemm import gemm, gemm_ptx
from tilewright import sim

RANDOM = np.random.default_rng(0)
A, B = (RANDOM.integers(-3, 4, (rows, 488)).astype(np.float16) for rows in (256, 24))

# Ones in 2 KiB of shared memory, a descriptor of them in x0, and a fragment of ones in r8..r11.
SETUP = """mov.b32 r8, 0x3c003c00; mov.b32 r9, r8; mov.b32 r10, r8; mov.b32 r11, r8;
        mad.lo.u32 r12, tid, 16, s;
    st.shared.v4.b32 [r12], {r8, r8, r8, r8}; fence.proxy.async; bar.sync 0;
    bfe.u32 r13, s, 4, 14; cvt.u64.u32 x0, r13; or.b64 x0, x0, 0x1000080000; wgmma.fence.sync.aligned;"""
PRODUCT = (
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {r0, r1, r2, r3}, {r8, r9, r10, r11}, x0, 0, 1, 1, 0;"
)
COMMIT, WAIT = "wgmma.commit_group.sync.aligned;", "wgmma.wait_group.sync.aligned 0;"
OUTPUT = "cvt.rzi.s32.f32 r4, r0; st.global.b32 [mine], r4;"


@pytest.mark.parametrize("seed", range(4))
def test_warp_specialised_gemm(seed):
    out, _ = gemm(gemm_ptx(24), A, B, seed=seed)
    np.testing.assert_array_equal(out, A.astype(np.float32) @ B.T.astype(np.float32))


@pytest.mark.parametrize(
    ("right", "wrong", "error", "message"),
    [
        (
            "wait_group.sync.aligned 1",
            "wait_group.sync.aligned 2",
            sim.RaceError,
            "wgmma may still be reading",
        ),
        ("wait_group.sync.aligned 0", "wait_group.sync.aligned 1", sim.RaceError, "register d[01] is read"),
        ("[bar+8], 2", "[bar+8], 1", sim.RaceError, "overrun|wgmma may still"),
        ("xor.b32 phase, phase, 1;", "", sim.DeadlockError, "phase 0: 0 of 2 arrivals"),
        ("u32 232", "u32 240", sim.DeadlockError, r"hold 240 \+ 168 \+ 40 of 3 x 168, which leaves 56"),
        ("u32 40", "u32 200", sim.SimulationError, "cannot go from 168 registers to 200"),
        ("wgmma.fence.sync.aligned;", "", sim.RaceError, "must follow a `wgmma.fence`"),
    ],
)
def test_faults_in_the_gemm(right, wrong, error, message):
    with pytest.raises(error, match=message):
        gemm(gemm_ptx(24).replace(right, wrong), A, B)


@pytest.mark.parametrize(
    ("early", "message"),
    [
        ("add.f32 r5, r1, r1;", "r1 is read, while it is the accumulator"),
        ("mov.b32 r5, r1; add.f32 r5, r5, r5;", "r5 is read"),
        ("mov.b32 r1, 0;", "r1 is overwritten, while it is the accumulator"),
        ("add.u32 r9, tid, 1;", "r9 is overwritten, while it is an operand"),
        ("mov.b32 r9, 0;", "r9 is overwritten, while it is an operand"),
        ("mov.b32 r9, tid;", "r9 is overwritten, while it is an operand"),
        ("mov.b32 r9, r8; add.u32 r9, tid, 1;", "r9 is overwritten, while it is an operand"),
        ("bar.sync 0; st.shared.b32 [r12], 0;", "wgmma may still be reading"),
    ],
)
def test_use_before_the_wait(early, message):
    with pytest.raises(sim.RaceError, match=message):
        run(f"{SETUP} {PRODUCT} {COMMIT} {early} {WAIT}")
    assert (run(f"{SETUP} {PRODUCT} {COMMIT} {WAIT} {early} {OUTPUT}")[0] == 16).all()


def test_wait_covers_only_what_was_committed():
    with pytest.raises(sim.RaceError, match="commit_group"):
        run(f"{SETUP} {PRODUCT} {WAIT} {OUTPUT}")


def test_moves_of_registers_in_flight_are_allowed():
    moves = "mov.b32 r20, r0; mov.b32 r0, r20; mov.b32 r9, r8; mov.b32 r10, 0x3c003c00;"
    out, _ = run(f"{SETUP} {PRODUCT} {COMMIT} {moves} {WAIT} {OUTPUT}")
    assert (out == 16).all()


@pytest.mark.parametrize(
    ("right", "wrong", "error", "message"),
    [
        ("fence.proxy.async;", "", sim.RaceError, "proxy fence is missing"),
        ("bar.sync 0;", "bar.warp.sync -1;", sim.RaceError, "shared memory"),
        ("st.shared.v4", "@!first st.shared.v4", sim.AccessError, "never-written.*byte 0 of smem"),
        ("x0, 0, 1", "x0, 1, 1", sim.AccessError, "never-written.*register r0"),
        ("0x1000080000", "0x1000083000", sim.AccessError, "out of bounds"),
        (
            "bfe.u32 r13, s, 4, 14;",
            "add.u32 r13, warp, 64;",
            sim.SimulationError,
            "different matrix descriptors",
        ),
    ],
)
def test_faulty_operands(right, wrong, error, message):
    with pytest.raises(error, match=message):
        run(f"{SETUP} {PRODUCT} {COMMIT} {WAIT} {OUTPUT}".replace(right, wrong))


def test_product_needs_a_whole_warpgroup():
    with pytest.raises(sim.SimulationError, match="all 128 threads"):
        run(SETUP + only("eq warp, 3", "ret;") + PRODUCT)


@pytest.mark.parametrize("seed", range(4))
def test_timeline_shows_warpgroups_taking_turns(seed):
    body = f"""{SETUP} shr.u32 r20, tid, 7; add.u32 r21, r20, 1; sub.u32 r22, 2, r20; mov.u32 r23, 0;
        {only("eq r20, 1", "bar.arrive 1, 256;")}
        turn: bar.sync r21, 256; {PRODUCT} {COMMIT} bar.arrive r22, 256; {WAIT}
        add.u32 r23, r23, 1; setp.lt.u32 p0, r23, 3; @p0 bra turn; {only("eq r20, 0", "bar.sync 1, 256;")}"""
    _, report = run(body, num_warps=8, seed=seed, timeline=True)
    assert [event.warp for event in report.timeline if event.kind == "wgmma" and event.warp % 4 == 0] == [
        0,
        4,
    ] * 3
    one_turn = [
        ("wait", 1),
        ("pass", 1),
        ("wgmma", None),
        ("wgmma_commit", None),
        ("arrive", 2),
        ("wgmma_wait", None),
    ]
    assert [(event.kind, event.barrier) for event in report.timeline if event.warp == 2][2:8] == one_turn
    assert [event.step for event in report.timeline] == sorted(event.step for event in report.timeline)
    assert not report.unbalanced_barriers
