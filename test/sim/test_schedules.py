"""`report.all_schedules`, and the schedules that the simulator tries when a phase can be missed.

Set TILEWRIGHT_SEEDS to compare more random protocols with the exhaustive search.
"""

import collections
import os
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from benchmarks.kernels.plain import matmul
from support import protocols
from support.ptx import kernel, only, run, wait
from tilewright import sim

COUNT = max(int(os.environ.get("TILEWRIGHT_SEEDS", 0)), 2000)
PARTS = 4
EXAMPLES = Path(__file__).parents[2] / "examples"
SYNC, ARRIVE = "bar.sync 0;", "@p1 mbarrier.arrive.shared.b64 _, [bar];"
START = f"setp.eq.u32 p1, lane, 0; @first mbarrier.init.shared.b64 [bar], 1; {SYNC}"
TICKET = "atom.global.add.u32 r0, [count], 1;"


@pytest.mark.parametrize("part", range(PARTS))
def test_verdict_against_a_search_of_all_schedules(part, record_property):
    outcomes = collections.Counter()
    for seed in range(part, COUNT, PARTS):
        protocol = protocols.draw(seed)
        fault = protocols.fault(protocol)
        try:
            verdict = str(protocols.simulate(protocol, seed // PARTS % 4).all_schedules)
        except sim.SimulationError as error:
            verdict = "error on trial" if "only in some schedules" in str(error) else "error"
        assert not (fault and verdict == "True"), f"seed {seed} has a {fault}: {protocol}"
        outcomes["faulty" if fault else "sound", verdict] += 1
    record_property("outcomes", dict(outcomes))
    # The sample must hold both proofs, and faults that the first schedule did not meet.
    assert outcomes["sound", "True"] > outcomes.total() / 8
    assert outcomes["faulty", "error on trial"] > outcomes.total() / 100


def counted(body, **options):
    return run(body, args={"count": np.zeros(1, np.int32)}, **options)[1]


@pytest.mark.parametrize(
    "body",
    [
        f"st.shared.b32 [own], 1; {SYNC} ld.shared.b32 r0, [s]; st.global.b32 [mine], r0;",
        "red.global.add.u32 [count], 1;",
        f"{TICKET} st.global.b32 [mine], r0;",
        START + only("eq warp, 0", ARRIVE) + wait() + SYNC + only("eq warp, 1", ARRIVE) + wait(parity=1),
    ],
)
def test_one_run_covers_all(body):
    report = counted(body)
    assert (report.all_schedules, report.timing_line, report.timing_reason) == (True, None, "")


@pytest.mark.parametrize(
    ("body", "blamed", "reason"),
    [
        (f"{TICKET}\nmad.wide.u32 x0, r0, 4, out; st.global.b32 [x0], 1;", 0, "can decide what.*st.global"),
        (f"{TICKET}\n" + only("eq r0, 5", "mov.u32 r1, 0;"), 0, "can decide what.*bra"),
        (f"{TICKET}\nst.shared.b32 [own], r0; ld.shared.b32 r1, [own];" + only("eq r1, 5", ""), 0, "bra"),
        (
            f"red.global.max.u32 [count], tid; {SYNC}\nld.global.b32 r0, [count];" + only("eq r0, 5", ""),
            1,
            "bra",
        ),
        ("\nmov.u32 r0, %clock;" + only("eq r0, 5", ""), 1, "%clock.*depends on timing"),
        ("\ncvt.u64.u32 x0, %smid; setp.eq.u64 p0, x0, 1; @p0 exit;", 1, "%smid.*depends on timing"),
        ("\nmov.u32 r0, %warpid;" + only("eq r0, 5", ""), 1, "%warpid.*depends on timing"),
        (
            START + only("eq warp, 0", ARRIVE) + "setp.eq.u32 p0, 0, 0;\n"
            "again: @p0 mbarrier.test_wait.parity.shared.b64 p0, [bar], 0; @!p0 bra again;",
            1,
            "ended or not",
        ),
        ("\nld.global.b32 r0, [count];\n@first st.global.b32 [count], r0;", 1, "from before the store"),
        (f"{START}\nmbarrier.test_wait.parity.shared.b64 p0, [bar], 0;", 1, "ended or not"),
    ],
)
def test_report_names_the_line_that_depends_on_timing(body, blamed, reason):
    report = counted(body)
    assert not report.all_schedules
    assert report.timing_line == ("<ptx>", 12 + blamed)
    assert str(report).endswith(report.timing_reason)
    assert re.search(reason, report.timing_reason)


def test_warpgroup_that_takes_its_registers_back_must_wait_for_the_other():
    """Otherwise it can do so before the other has had them."""
    budget = "setmaxnreg.{}.sync.aligned.u32 {};".format
    borrower = budget("inc", 232) + "bar.arrive 1, 256;" + budget("dec", 128)
    body = only("lt warp, 4", borrower) + only("ge warp, 4", budget("dec", 24) + "FIX" + budget("inc", 128))
    options = {"num_warps": 8, "directives": ".maxnreg 128"}
    assert run(body.replace("FIX", "bar.sync 1, 256;"), **options)[1].all_schedules
    # A barrier of its own only happens to let the other go first.
    _, report = run(body.replace("FIX", "bar.sync 2, 128;"), **options)
    assert "may take the registers" in report.timing_reason


def test_nothing_is_shown_without_the_check_of_global_memory():
    assert not counted("", global_races=False).all_schedules


def test_nothing_is_shown_when_the_host_acts():
    flag = np.zeros(1, np.int32)
    rank = sim.Rank(kernel("ld.global.b32 r0, [out];" + only("eq r0, 1", "trap;")), 1, [flag])
    (report,) = sim.run_ranks([rank], host=[(10**6, lambda: flag.fill(1))])
    assert not report.all_schedules and "host" in report.timing_reason


def test_sender_must_outlive_its_copy_into_a_peer():
    meet = "barrier.cluster.arrive{}; barrier.cluster.wait;".format
    send = """mapa.shared::cluster.u32 r0, s, 1; mapa.shared::cluster.u32 r1, bar, 1;
        @first cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [r0], [s], 16, [r1];"""
    receive = "@first mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16;" + wait()
    body = f"""{START} st.shared.b32 [own], 1; fence.proxy.async; {meet("")}
        {only("eq rank, 0", send)} {only("eq rank, 1", receive)}"""
    options = {"grid": 2, "cluster_size": 2}
    assert run(body + meet(""), **options)[1].all_schedules
    assert "may exit while the copy" in run(body + meet(".relaxed"), **options)[1].timing_reason
    with pytest.raises(sim.AccessError, match=r"block \(0, 0, 0\) has exited while the copy"):
        run(body, **options)


# In the first schedule, warp 0 sees phase 0 end before warp 1 ends phase 1.
OVERTAKEN = f"""{START} st.global.b32 [mine], 7;
    {only("eq warp, 0", ARRIVE + wait() + "FIX")} {only("eq warp, 1", wait() + "FIX" + ARRIVE)}"""


def test_waiter_that_can_be_overtaken_hangs():
    with pytest.raises(
        sim.DeadlockError, match=r"(?s)finish phase 2.*only in some schedules: here, warp 0 of"
    ):
        run(OVERTAKEN.replace("FIX", ""))
    assert run(OVERTAKEN.replace("FIX", "bar.sync 1, 64;"))[1].all_schedules


def test_wait_that_can_pass_two_phases_early_races():
    producer = f"{ARRIVE} st.shared.b32 [own], 1; bar.warp.sync -1; {ARRIVE}"
    body = (
        START + only("eq warp, 0", producer) + only("eq warp, 1", wait(parity=1) + "ld.shared.b32 r0, [s];")
    )
    with pytest.raises(sim.RaceError, match="only in some schedules"):
        run(body)


def test_wait_of_diverged_lanes_is_covered_once_the_warp_meets():
    """Lane 0 goes on from the wait by itself, and the phase after needs only that lane."""
    apart = only("eq lane, 0", wait()) + only("ne lane, 0", wait())
    body = START + only("eq warp, 0", f"{ARRIVE} {apart} FIX {ARRIVE}")
    assert run(body.replace("FIX", "elect.sync _|p2, -1;"))[1].all_schedules
    with pytest.raises(sim.DeadlockError, match=r"(?s)lanes 1-31.*only in some schedules"):
        run(body.replace("FIX", ""))


def test_tried_schedule_leaves_no_trace():
    """The wait may pass before either phase, which is harmless here."""
    body = START + only("eq warp, 0", ARRIVE * 2) + only("eq warp, 1", wait(parity=1))
    increment = "ld.global.b32 r0, [mine]; add.u32 r0, r0, 1; st.global.b32 [mine], r0;"
    out, report = run(body + increment)
    assert "two phases early" in report.timing_reason
    assert (out == 1).all()


def test_at_most_four_schedules_are_tried():
    """Each of eight waits may pass early, and a model counts the runs."""
    starts = []
    body = "@first started.b32 r0, tid;" + START
    for at in range(8, 72, 8):
        body += f"@first mbarrier.init.shared.b64 [bar+{at}], 1; {SYNC}"
        body += only("eq warp, 0", ARRIVE.replace("bar]", f"bar+{at}]") * 2)
        body += only("eq warp, 1", wait(f"bar+{at}", 1))
    run(body, models={"started": lambda bits: starts.append(1) or bits})
    assert len(starts) == 1 + 4


@pytest.fixture
def reports(monkeypatch):
    seen = []
    monkeypatch.setattr("tilewright.sim._run.watchers", [lambda reports: seen.extend(reports or ())])
    return seen


def test_our_gemm_and_attention_are_covered(reports):
    x = np.random.default_rng(0).standard_normal((1024, 512)).astype(np.float16)
    tw.ops.gemm(x, x[:512])
    tw.ops.attention(*[x.reshape(1, -1, 1024, 128)[:, :1]] * 3, causal=True)
    assert len(reports) >= 2
    assert [report.timing_reason for report in reports if not report.all_schedules] == []


def test_scheduled_plain_loop_is_covered():
    a, b, out = (np.ones(shape, np.float16) for shape in ((256, 1024), (1024, 128), (256, 128)))
    tiles = {"BM": 128, "BN": 128, "BK": 64}
    assert "mbarrier.try_wait" in matmul.compile(a, b, out, **tiles).asm["ptx"]
    assert matmul.simulate[2](a, b, out, **tiles).all_schedules
    assert (out == 1024).all()


@pytest.mark.parametrize("lesson", ["08_async_copy", "09_tma_pipeline", "10_multicast", "13_turns"])
def test_pipeline_lesson_is_covered(lesson, reports, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [lesson])
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr("running.has_gpu", lambda: False)
    runpy.run_path(str(EXAMPLES / f"{lesson}.py"), run_name="__main__")
    assert reports
    assert [report.timing_reason for report in reports if not report.all_schedules] == []
