"""Races between warps, lanes and blocks. Each faulty kernel has a corrected twin."""

import contextlib

import numpy as np
import pytest

from support.ptx import only, run
from tilewright import sim

SEEDS = range(4)
WRITE = "st.shared.b32 [own], tid;"
SYNC, WARP_SYNC = "bar.sync 0;", "bar.warp.sync -1;"


def read(distance):
    """Reads the word of the thread tid ^ distance into the output."""
    return f"xor.b32 r0, own, {4 * distance}; ld.shared.b32 r1, [r0]; st.global.b32 [mine], r1;"


def twins(body, fix, message, **options):
    """Checks that the kernel races with nothing for FIX, and not with `fix`. Returns the output."""
    for seed in SEEDS:
        with pytest.raises(sim.RaceError, match=message):
            run(body.replace("FIX", ""), seed=seed, **options)
        out, _ = run(body.replace("FIX", fix), seed=seed, **options)
    return out


def test_read_after_write_between_warps():
    assert (twins(f"{WRITE} FIX {read(32)}", SYNC, "bar.sync") == np.arange(128) ^ 32).all()


def test_read_after_write_between_lanes():
    assert (twins(f"{WRITE} FIX {read(1)}", WARP_SYNC, "bar.warp.sync") == np.arange(128) ^ 1).all()


@pytest.mark.parametrize(("distance", "fix"), [(1, WARP_SYNC), (64, SYNC)])
def test_write_after_read_though_the_result_is_right(distance, fix):
    twins(f"{WRITE} {SYNC} {read(distance)} FIX st.shared.b32 [own], 0;", fix, "read by warp")


@pytest.mark.parametrize("use", ["st.global.b32 [mine], r1;", "setp.eq.u32 p0, r1, 5; @p0 trap;"])
def test_read_that_runs_ahead_of_its_write_is_a_race_and_no_never_written_value(use):
    reader = only("eq warp, 0", f"FIX ld.shared.b32 r1, [own+128]; {use}")
    twins(reader + only("eq warp, 1", f"{WRITE} FIX"), "bar.sync 1, 64;", "two warps")


def test_write_after_write():
    twins(f"{WRITE} FIX xor.b32 r0, own, 128; st.shared.b32 [r0], tid;", SYNC, "write by warp")


@pytest.mark.parametrize("weak", [WARP_SYNC, "membar.cta;", "bar.arrive 1, 128;"])
def test_these_do_not_order_warps(weak):
    twins(f"{WRITE} {weak} FIX {read(32)}", SYNC, "two warps")


def test_a_shuffle_does_not_order_lanes():
    twins(f"{WRITE} shfl.sync.bfly.b32 r2, tid, 1, 31, -1; FIX {read(1)}", WARP_SYNC, "Lanes")


def test_warp_barrier_orders_only_its_members():
    halves = "setp.lt.u32 p0, lane, 16; selp.b32 r5, 0xffff, 0xffff0000, p0; bar.warp.sync r5;"
    run(f"{WRITE} {halves} {read(8)}")
    twins(f"{WRITE} {halves} FIX {read(16)}", WARP_SYNC, "Lanes")


def test_warp_barriers_at_two_places_meet():
    body = only("lt lane, 5", f"{WRITE} {WARP_SYNC}") + only("ge lane, 5", f"{WRITE} {WARP_SYNC}") + read(16)
    assert (run(body)[0] == np.arange(128) ^ 16).all()


def test_every_earlier_reader_counts():
    """The writer follows the last reader, but not the first."""
    body = f"""{only("eq tid, 0", "st.shared.b32 [s], 1;")} {SYNC}
        {only("eq warp, 1", "ld.shared.b32 r0, [s];")}
        {only("eq warp, 2", "ld.shared.b32 r0, [s]; bar.arrive 1, 64;")}
        FIX {only("eq warp, 3", "bar.sync 1, 64; st.shared.b32 [s], 2;")}"""
    twins(body, SYNC, "by warp 1")


def test_order_passes_along_a_chain_of_barriers():
    body = f"""{only("eq warp, 0", WRITE + "bar.arrive 1, 64;")}
        {only("eq warp, 1", "bar.sync 1, 64; bar.arrive 2, 64;")}
        {only("eq warp, 2", "bar.sync 2, 64;" + read(64))}"""
    for seed in SEEDS:
        assert (run(body, seed=seed)[0][64:96] == np.arange(32)).all()


def test_neighbouring_bytes_do_not_race_but_a_wide_access_over_them_does():
    body = "add.u32 r0, s, tid; st.shared.u8 [r0], tid; FIX ld.shared.v4.b32 {r1, r2, r3, r4}, [s+32];"
    twins(body, SYNC, "at byte 3[23] of smem")


def test_equal_values_from_one_instruction_are_no_race():
    body = f"mad.lo.u32 r0, lane, 4, s; st.shared.b32 [r0], VALUE; {SYNC} ld.shared.b32 r1, [r0];"
    for seed in SEEDS:
        run(body.replace("VALUE", "lane"), seed=seed)
        with pytest.raises(sim.RaceError):
            run(body.replace("VALUE", "tid"), seed=seed)


def test_equal_values_from_two_instructions_race():
    twins(
        only("eq tid, 0", "st.shared.b32 [s], 1;") + "FIX" + only("eq tid, 32", "st.shared.b32 [s], 1;"),
        SYNC,
        "write",
    )


def test_a_later_access_must_follow_every_writer_of_a_copy():
    twins(f"st.shared.b32 [s], 1; FIX {only('eq tid, 127', 'ld.shared.b32 r0, [s];')}", SYNC, "write by")


def test_atomics_race_with_plain_accesses_only():
    body = f"@first st.shared.b32 [s], 0; {SYNC} red.shared.add.u32 [s], 1; FIX ld.shared.b32 r0, [s];"
    assert (twins(body + "st.global.b32 [mine], r0;", SYNC, "atomic write") == 128).all()
    twins("@first st.shared.b32 [s], 0; FIX red.shared.add.u32 [s], 1;", SYNC, "atomic write")


def test_flag_in_shared_memory_needs_release_and_acquire():
    def body(store, load):
        poll = f"spin: ld.{load}.cta.shared.b32 r2, [bar]; setp.eq.u32 p0, r2, 0; @p0 bra spin;"
        return f"""@first st.shared.b32 [bar], 0; {SYNC} {only("eq tid, 0", poll + read(32))}
            {only("eq tid, 32", f"{WRITE} st.{store}.cta.shared.b32 [bar], 1;")}"""

    for seed in SEEDS:
        assert run(body("release", "acquire"), seed=seed)[0][0] == 32
        for orders in (("relaxed", "acquire"), ("release", "relaxed")):
            with pytest.raises(sim.RaceError):
                run(body(*orders), seed=seed)


def test_error_gives_both_accesses():
    body = f"""
        .loc 1 10 0
        {WRITE}
        .loc 1 30 0
        .loc 1 21 4, function_name $L__info0, inlined_at 1 30 0
        {only("eq tid, 70", read(64))}"""
    with pytest.raises(sim.RaceError) as caught:
        run(body, before='.file 1 "kernel.py"', shared_buffers=[("scores", 16, 64)])
    error = caught.value
    assert (error.buffer, error.offset, error.line) == ("scores", 8, ("kernel.py", 21))
    assert [(a.kind, a.line.line, a.warp, a.lane) for a in error.accesses] == [
        ("write", 10, 0, 6),
        ("read", 21, 2, 6),
    ]
    assert "byte 8 of scores" in str(error)
    assert "kernel.py:21, called from kernel.py:30" in str(error)


def test_global_memory_between_warps():
    body = (
        "st.global.b32 [mine], tid; FIX xor.b32 r0, tid, 32; mad.wide.u32 x0, r0, 4, out; ld.global.b32 "
        "r1, [x0];"
    )
    twins(body, SYNC, "global memory.*argument `out`")
    run(body.replace("FIX", ""), global_races=False)


def test_update_in_place_of_a_replicated_element_is_no_race():
    for seed in range(100):  # Only a few schedules let the store overtake a warp's load.
        out, _ = run("ld.global.b32 r0, [out]; add.u32 r0, r0, 5; @first st.global.b32 [out], r0;", seed=seed)
        assert out[0] == 5


@pytest.mark.parametrize(
    "use",
    [
        "st.global.b32 [mine], r0;",
        "mad.wide.u32 x0, r0, 4, out; st.global.b32 [x0], 1;",
        only("eq r0, 0", "st.global.b32 [mine], 1;"),
        "setp.eq.u32 p0, r0, 0; @p0 red.global.add.u32 [mine], 1;",
        "setp.eq.u32 p0, r0, 0; @p0 bra yes; bra done; yes: st.global.b32 [mine], 1; done:",
        "setp.ne.u32 p0, r0, 0; @p0 ret; st.global.b32 [mine], 1;",
    ],
    ids=["value", "address", "branch", "guard", "two branches", "return"],
)
@pytest.mark.parametrize("order", ["{use} FIX {update}", "FIX {update} {use}"])
def test_update_in_place_races_if_another_warp_uses_its_load(use, order):
    body = order.format(use=use, update="add.u32 r1, r0, 1; @first st.global.b32 [count], r1;")
    for seed in range(100):
        for fix in ("", SYNC):
            count = np.zeros(1, np.int32)
            with contextlib.nullcontext() if fix else pytest.raises(sim.RaceError, match="two warps"):
                run(
                    f"ld.global.b32 r0, [count]; {body.replace('FIX', fix)}", args={"count": count}, seed=seed
                )
        assert count[0] == 1


@pytest.mark.parametrize("other", ["st.global.b32 [mine], block;", "ld.global.b32 r0, [mine];"])
@pytest.mark.parametrize("writer", [0, 1])
def test_blocks_race_even_after_one_has_ended(other, writer):
    with pytest.raises(sim.RaceError, match="two blocks"):
        run(
            only(f"eq block, {writer}", "st.global.b32 [mine], 7;") + only(f"ne block, {writer}", other),
            grid=2,
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_lock_orders_blocks_unless_it_is_relaxed(seed):
    def locked(take, give):
        acquire = f"spin: atom.{take}.gpu.cas.b32 r0, [lock], 0, 1; setp.ne.u32 p0, r0, 0; @p0 bra spin;"
        body = f"""{only("eq tid, 0", acquire)} {SYNC}
            ld.global.b32 r1, [mine]; add.u32 r1, r1, 1; st.global.b32 [mine], r1;
            {SYNC} @first atom.{give}.gpu.exch.b32 r0, [lock], 0;"""
        return run(body, grid=9, args={"lock": np.zeros(1, np.int32)}, seed=seed)[0]

    assert (locked("acquire", "release") == 9).all()
    with pytest.raises(sim.RaceError, match="release and an acquire"):
        locked("relaxed", "release")


@pytest.mark.parametrize("seed", SEEDS)
def test_grid_barrier_of_fences_and_relaxed_atomics(seed):
    meet = """FIX red.relaxed.gpu.add.u32 [count], 1;
        spin: ld.relaxed.gpu.b32 r0, [count]; setp.lt.u32 p0, r0, 5; @p0 bra spin; fence.acq_rel.gpu;"""
    body = f"""mad.wide.u32 x0, block, 4, out; add.u32 r1, block, 1; @first st.global.b32 [x0], r1;
        {SYNC} {only("eq tid, 0", meet)} {SYNC}
        rem.u32 r1, r1, 5; mad.wide.u32 x1, r1, 4, out; ld.global.b32 r2, [x1];
        @first st.global.b32 [x0+20], r2;"""

    def simulate(fence):
        return run(body.replace("FIX", fence), grid=5, args={"count": np.zeros(1, np.int32)}, seed=seed)[0]

    assert simulate("membar.gl;")[5:10].tolist() == [2, 3, 4, 5, 1]
    for weak in ("", "membar.cta;"):
        with pytest.raises(sim.RaceError):
            simulate(weak)


def test_long_loop_of_reads_is_still_remembered():
    loop = "mov.u32 r5, 0; more: ld.shared.v4.b32 {r0, r1, r2, r3}, [s]; add.u32 r5, r5, 1;"
    loop += "setp.lt.u32 p0, r5, 300; @p0 bra more;"
    body = f"@first st.shared.u8 [s+100], 0; {only('eq tid, 0', 'ld.shared.b32 r0, [s+64];')} {loop}"
    with pytest.raises(sim.RaceError, match="byte 64"):
        run(body + only("eq tid, 99", "st.shared.b32 [s+64], 0;"))
