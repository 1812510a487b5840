"""Divergence, barriers, hangs, calls and schedules."""

import numpy as np
import pytest

from support.ptx import only, run
from tilewright import sim

THREADS = np.arange(128)


@pytest.mark.parametrize("seed", range(3))
def test_divergent_loops_meet_again_at_a_shuffle(seed):
    body = """mov.u32 r0, 0; mov.u32 r1, 0; rem.u32 r2, tid, 7;
        loop: setp.ge.u32 p0, r1, r2; @p0 bra done; and.b32 r3, r1, 1; setp.eq.u32 p1, r3, 0; @p1 bra far;
        back: add.u32 r1, r1, 1; bra loop;
        done: shfl.sync.bfly.b32 r0, r0, 1, 31, -1; st.global.b32 [mine], r0; ret;
        far: add.u32 r0, r0, 10; bra back;"""
    assert (run(body, seed=seed)[0] == 10 * (((THREADS ^ 1) % 7 + 1) // 2)).all()


def test_converged_warps_run_as_one():
    body = only("eq tid, 3", "mov.u32 r0, 1;") + "mov.u32 r1, 0;" * 50
    assert run(body, num_warps=8)[1].steps == run(body, num_warps=1)[1].steps


def test_indexed_branch():
    body = """table: .branchtargets a, b; and.b32 r0, tid, 1; brx.idx r0, table;
        a: st.global.b32 [mine], 5; ret; b: st.global.b32 [mine], 6;"""
    assert (run(body)[0] == 5 + THREADS % 2).all()


def test_lanes_take_turns_at_a_spin_lock():
    body = """@first st.shared.v2.b32 [s], {0, 0}; bar.sync 0;
        spin: atom.acquire.cta.shared.cas.b32 r0, [s], 0, 1; setp.ne.u32 p0, r0, 0; @p0 bra spin;
        ld.shared.b32 r1, [s+4]; st.global.b32 [mine], r1; add.u32 r1, r1, 1; st.shared.b32 [s+4], r1;
        st.release.cta.shared.b32 [s], 0;"""
    assert sorted(run(body, num_warps=2)[0]) == list(range(64))


def test_seed_picks_the_schedule_and_repeats_it():
    def tickets(seed):
        body = "atom.global.add.u32 r0, [count], 1; st.global.b32 [mine], r0;"
        return tuple(run(body, args={"count": np.zeros(1, np.int32)}, seed=seed)[0])

    assert sorted(tickets(1)) == list(THREADS)
    assert tickets(1) == tickets(1) != tickets(2)


def test_exited_threads_are_not_waited_for():
    out, report = run(only("ge tid, 40", "ret;") + "bar.sync 0; st.global.b32 [mine], 1;")
    assert (out.sum(), report.barriers) == (40, 1)


def test_deadlock_says_what_each_warp_waits_for():
    body = only("lt warp, 2", "bar.sync 1, 96;") + only("eq warp, 2", "bar.sync 2, COUNT;")
    with pytest.raises(sim.DeadlockError) as caught:
        run(body.replace("COUNT", "64"))
    message = str(caught.value)
    assert "barrier 1: 64 of 96 threads have arrived (warps 0-1)" in message
    assert "barrier 2: 32 of 64 threads have arrived (warp 2)" in message
    assert "warp 3 exited" in message
    run(body.replace("2, COUNT", "1, 96"))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("count", [64, 96, 160])
def test_barrier_count_that_is_not_the_number_of_threads(count, seed):
    with pytest.raises(sim.DeadlockError, match="barrier 3"):
        run(f"bar.sync 3, {count};", seed=seed)


def test_barrier_with_two_counts():
    with pytest.raises(sim.DeadlockError, match="told to expect"):
        run(only("eq warp, 0", "bar.sync 1, 64;") + only("eq warp, 1", "bar.sync 1, 96;"))


@pytest.mark.parametrize(("operands", "message"), [("16", "no barrier 16"), ("1, 48", "multiple of 32")])
def test_barrier_that_the_hardware_lacks(operands, message):
    with pytest.raises(sim.SimulationError, match=message):
        run(f"bar.sync {operands};")


def test_shuffle_whose_lanes_wait_elsewhere():
    body = only("lt lane, 16", "shfl.sync.bfly.b32 r0, tid, 1, 31, MASK;") + "bar.sync 0;"
    with pytest.raises(sim.DeadlockError, match=r"lanes 0-15.*\n.*the rest of its warp"):
        run(body.replace("MASK", "-1"))
    run(body.replace("MASK", "0xffff"))


def test_spin_on_a_flag_that_nobody_sets():
    with pytest.raises(sim.DeadlockError, match="polling byte 0 of argument `out`, which holds 0") as caught:
        run(
            "spin: ld.volatile.global.b32 r0, [out]; nanosleep.u32 20; setp.eq.u32 p0, r0, 0; @p0 bra spin;",
            grid=2,
        )
    assert not isinstance(caught.value, sim.StepLimitError)


def test_first_block_can_wait_for_the_last():
    wait = (
        "spin: ld.acquire.gpu.b32 r0, [out]; setp.eq.u32 p0, r0, 0; @p0 bra spin; st.global.b32 [out+4], r0;"
    )
    body = only("eq block, 0", wait) + only("eq block, 6", "st.release.gpu.b32 [out], 9;")
    assert run(body, grid=7)[0][1] == 9


def test_step_limit_ends_a_loop_and_can_be_raised():
    body = (
        "mov.u32 r0, 0; loop: add.u32 r0, r0, 1; setp.lt.u32 p0, r0, 1000; @p0 bra loop; st.global.b32 "
        "[mine], r0;"
    )
    with pytest.raises(sim.StepLimitError, match=r"(?s)raise `step_limit`.*add\.u32 r0"):
        run(body, step_limit=500)
    assert run(body, step_limit=5000)[0][0] == 1000


def test_calls_local_memory_and_initialised_variables():
    before = """.const .align 4 .b32 squares[4] = {0, 1, 4, 9};
        .global .align 1 .b8 bias[2] = {100};
        .func (.param .b32 result) lookup(.param .b32 index) {
            .local .align 4 .b8 depot[8]; .reg .b32 a; .reg .b64 p; .reg .pred odd;
            ld.param.b32 a, [index]; and.b32 a, a, 3; mov.u64 p, squares; mad.wide.u32 p, a, 4, p;
            ld.const.b32 a, [p]; mov.u64 p, depot; cvta.local.u64 p, p; st.b32 [p+4], a;
            ld.local.b32 a, [depot+4]; st.param.b32 [result], a; setp.eq.u32 odd, a, 9; @!odd ret;
            st.param.b32 [result], -9; ret; }"""
    body = """{ .param .b32 in; .param .b32 got; st.param.b32 [in], tid; call.uni (got), lookup, (in);
        ld.param.b32 r0, [got]; } ld.global.u8 r1, [bias]; add.u32 r0, r0, r1; st.global.b32 [mine], r0;"""
    assert (run(body, before=before)[0] == np.tile([100, 101, 104, 91], 32)).all()


def _text(name, text):
    return f".global .b8 {name}[{len(text) + 1}] = {{{', '.join(map(str, text.encode()))}}};"


def test_printf(capsys):
    before = ".extern .func (.param .b32 n) vprintf(.param .b64 f, .param .b64 a);"
    before += _text("format", "%d%% %5.2f %#llx %s %u\n") + _text("word", "ok")
    call = """.local .align 8 .b8 values[40]; .param .b64 f; .param .b64 a; .param .b32 n;
        neg.s32 r0, tid; st.local.b32 [values], r0; st.local.f64 [values+8], 1.5;
        st.local.b64 [values+16], 0x1234567890;
        cvta.global.u64 x0, word; st.local.b64 [values+24], x0; st.local.b32 [values+32], r0;
        cvta.global.u64 x0, format; st.param.b64 [f], x0; cvta.local.u64 x0, values; st.param.b64 [a], x0;
        call.uni (n), vprintf, (f, a);"""
    _, report = run(only("lt tid, 2", call), before=before)
    assert report.output == "0%  1.50 0x1234567890 ok 0\n-1%  1.50 0x1234567890 ok 4294967295\n"
    assert capsys.readouterr().out == report.output


def test_assertion_and_trap():
    call = """.param .b64 m, f, g, z; .param .b32 l; st.param.b64 [m], message; st.param.b64 [f], file;
        st.param.b64 [g], file; st.param.b32 [l], 12; st.param.b64 [z], 1;
        call.uni __assertfail, (m, f, l, g, z);"""
    with pytest.raises(sim.TrapError, match=r"k.py:12: assertion failed: n > 0\n  in warp 1 lane 2 "):
        run(only("eq tid, 34", call), before=_text("message", "n > 0") + _text("file", "k.py"))
    with pytest.raises(sim.TrapError, match="trapped"):
        run("@first trap;")


def test_model_stands_for_an_instruction_that_is_lacking():
    body = "fns.b32 r0, tid, 0, 1; twice.f32 {r1, r2}, 1.5; cvt.rzi.s32.f32 r1, r1; add.u32 r0, r0, r1;"
    models = {
        "fns": lambda a, base, offset: a * 2 + offset,
        "twice.f32": lambda a: (a.view(np.float32) * 2, 0),
    }
    assert (run(body + "st.global.b32 [mine], r0;", models=models)[0] == 2 * THREADS + 4).all()
    with pytest.raises(sim.SimulationError, match="gave float64 for a register of 32 bits"):
        run("half.b32 r0, tid;", models={"half": lambda a: a / 2})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("tex.1d.v4.s32.s32 {r0, r1, r2, r3}, [x0, {r4}];", "`tex.1d.v4.s32.s32` at PTX line 12.*unknown"),
        ("add.fast.s32 r0, r1, r2;", r"not simulated with \.fast"),
        ("add.s32 r0, r1;", "takes 1 result and 2 source"),
        ("add.s32 r0, r1, nobody;", "`nobody` is neither declared"),
        ("bra nowhere;", "no label `nowhere`"),
        ("call.uni malloc, ();", "`malloc` has no body"),
        ("ld.global.v2.b32 {r0}, [out];", "must list 2 registers"),
        ("{", "a `}` is missing"),
        pytest.param("{" * 5000 + "}" * 5000, "too deeply", id="deep"),
        ("# 1", "line 12: cannot read `# 1`"),
    ],
)
def test_ptx_outside_the_subset_is_named(body, message):
    with pytest.raises(sim.UnsupportedError, match=message):
        run(body)


@pytest.mark.parametrize("space", ["global", "const", "shared", "local"])
def test_variable_that_no_memory_holds(space):
    with pytest.raises(sim.UnsupportedError, match=f"`vast` needs .* of {space} memory, and the limit is"):
        run("mov.u32 r0, 0;", before=f".{space} .b8 vast[{2**63 - 1}];")
