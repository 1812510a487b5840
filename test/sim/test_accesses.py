"""Arguments, bounds, alignment, never-written values, and the report."""

import doctest
import importlib
import io
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from support import triton_ptx
from support.ptx import kernel, only, run
from tilewright import sim

OUTPUT = "st.global.b32 [mine], r0;"
UNKNOWN = "ld.shared.b32 r1, [own];"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "ld.global.b32 r0, [mine+4];",
            "4 bytes at byte 512 of argument `out`, which has 512 bytes\n  in warp 3 lane 31",
        ),
        ("st.global.b32 [mine+-4], 0;", "at byte -4 of argument `out`"),
        ("ld.global.b32 r0, [out+2];", "misaligned access at byte 2 of argument `out`"),
        ("ld.shared.v4.b32 {r0, r1, r2, r3}, [own];", "multiple of 16, and is 4 past"),
        ("ld.shared.b32 r0, [bar+256];", "Is `shared_bytes` right"),
        ("ld.shared.b32 r0, [s+-4];", r"at byte -4 of shared memory, which has \d+ bytes\n"),
        ("ld.global.b32 r0, [null+8];", "0x8 is null"),
        ("st.global.b32 [fixed], 1;", "argument `fixed`, which is read-only"),
        (".local .b32 word; st.local.b32 [word+4], 0;", "byte 4 of local memory"),
        ("mapa.shared::cluster.u32 r0, s, 1; st.shared::cluster.b32 [r0], 0;", "block 1 of a cluster of 1"),
    ],
)
def test_bad_address(body, message):
    with pytest.raises(sim.AccessError, match=message):
        run(body, args={"null": None, "fixed": np.frombuffer(bytes(8), np.int32)})


def test_access_that_runs_into_the_next_array_is_out_of_bounds():
    whole = np.zeros(256, np.int32)
    with pytest.raises(sim.AccessError, match="of argument `out`"):
        run("st.global.b32 [mine+512], 1;", args={"out": whole[:128], "next": whole[128:]})
    assert not whole.any()


def test_views_alias_and_keep_their_alignment():
    whole = np.arange(400, dtype=np.int32)
    body = (
        "@first st.global.b32 [out+8], 77; bar.sync 0; ld.global.b32 r0, [back+-4]; @first st.global.b32 "
        "[out], r0;"
    )
    run(body, args={"out": whole[1::3], "back": whole[4::-1]})
    assert whole[1] == whole[3] == 77
    with pytest.raises(sim.AccessError, match="misaligned"):
        run("ld.global.b64 x0, [out];", args={"out": whole[1:]})


def test_pointers_in_a_table_and_generic_addresses():
    pages = [np.full(1, 5, np.int32), np.full(1, 6, np.int32)]
    body = """and.b32 r0, tid, 1; mad.wide.u32 x0, r0, 8, table; ld.global.b64 x1, [x0];
        st.shared.b32 [own], 7; cvt.u64.u32 x2, own; cvta.shared.u64 x2, x2;
        setp.lt.u32 p0, tid, 2; selp.b64 x1, x1, x2, p0; ld.b32 r0, [x1];"""
    out, _ = run(body + OUTPUT, args={"table": np.array([sim.address(page) for page in pages])})
    assert out[:4].tolist() == [5, 6, 7, 7]


@pytest.mark.parametrize(
    ("use", "role"),
    [
        (f"add.f32 r0, r1, 1.0; {OUTPUT}", "an output"),
        ("add.u32 r0, own, r1; ld.shared.b32 r0, [r0];", "an address"),
        ("setp.eq.u32 p0, r1, 0; @p0 bra end; end:", "a branch"),
        (f"setp.eq.u32 p0, r1, 0; mov.u32 r0, 0; @p0 mov.u32 r0, 1; {OUTPUT}", "an output"),
        (f"st.shared.b32 [own+512], r1; ld.shared.b32 r0, [own+512]; {OUTPUT}", "an output"),
        (f"prmt.b32 r0, tid, r1, 0x4210; {OUTPUT}", "an output"),
        (f"and.b32 r0, r1, 0x100; {OUTPUT}", "an output"),
        (f"selp.b32 r0, r1, 0, first; redux.sync.add.u32 r0, r0, -1; @!first {OUTPUT}", "an output"),
        (f"selp.b32 r0, r1, 0, first; shfl.sync.idx.b32 r0, r0, 0, 31, -1; @!first {OUTPUT}", "an output"),
        ("red.global.add.u32 [out], r1;", "an output"),
    ],
)
def test_never_written_value_decides_something(use, role):
    with pytest.raises(
        sim.AccessError, match=f"never-written value reaches {role}. It comes from byte .* of smem"
    ):
        run(UNKNOWN + use)
    run("st.shared.b32 [own], 0;" + UNKNOWN + use)


@pytest.mark.parametrize(
    "use",
    [
        "add.f32 r2, r1, r1; st.shared.b32 [own], r2; mov.u32 r0, 0;",
        "setp.lt.u32 p0, tid, 999; selp.b32 r0, tid, r1, p0;",
        "prmt.b32 r0, tid, r1, 0x3210;",
        "shl.b32 r2, r1, 16; add.u32 r2, r2, tid; and.b32 r0, r2, 0xffff;",
        "bfi.b32 r2, tid, r1, 8, 8; bfe.u32 r0, r2, 8, 8;",
        "or.b32 r0, r1, -1;",
        "mov.b64 x0, {r1, tid}; mov.b64 {_, r0}, x0;",
        "shl.b32 r2, r1, 16; add.f16x2 r2, r2, r2; cvt.u32.u16 r0, r2;",
        "cvt.rn.f16x2.f32 r2, 1.0, r1; shr.u32 r0, r2, 16;",
        "setp.eq.u32 p0, lane, 0; selp.b32 r2, 5, r1, p0; shfl.sync.idx.b32 r0, r2, 0, 31, -1;",
        "setp.eq.u32 p0, r1, 0; setp.eq.u32 p1, tid, 999; and.pred p0, p0, p1; @p0 trap; mov.u32 r0, 0;",
        "st.shared.u8 [own+1], 3; ld.shared.b32 r2, [own]; bfe.u32 r0, r2, 8, 8;",
    ],
)
def test_never_written_bits_that_are_dropped_are_harmless(use):
    run(UNKNOWN + use + OUTPUT)


def test_never_set_register():
    with pytest.raises(sim.AccessError, match="the register r0, which was never set\n  in warp 0 lane 1"):
        run(f"@first mov.u32 r0, 1; {OUTPUT}")


def test_matrix_product_spoils_only_the_rows_that_are_unknown():
    body = """mov.u32 r2, 0;
        mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {r4, r5, r6, r7}, {r2, r1}, {r2},
        {r2, r2, r2, r2}; st.global.b32 [mine], RESULT;"""
    run(UNKNOWN + body.replace("RESULT", "r5"))
    with pytest.raises(sim.AccessError, match="never-written"):
        run(UNKNOWN + body.replace("RESULT", "r6"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"args": []}, "takes 2 arguments, not 0"),
        ({"args": [None, 2**32]}, "4294967296 does not fit"),
        ({"args": [None, 1.5]}, "give a numpy scalar"),
        ({"args": [None, np.zeros(1)]}, "argument 1 is not a pointer"),
        ({"args": ["text", 1]}, "cannot take a str"),
        ({"grid": (1, -1)}, "the grid must be"),
        ({"grid": (1, 70000)}, "exceeds"),
        ({"grid": 3, "cluster_size": 2}, "multiple of the cluster"),
        ({"num_warps": 4}, "requires 2"),
        ({"shared_bytes": 300000}, "232448"),
        ({"entry": "other"}, "has the entries k"),
        ({"ptx": b""}, "must be the text"),
    ],
)
def test_launch_that_does_not_fit(changes, message):
    good = {
        "ptx": ".entry k(.param .u64 p, .param .u32 n) .reqntid 64 { ret; }",
        "grid": 1,
        "args": [None, 1],
    }
    sim.run(**good)
    with pytest.raises(sim.LaunchError, match=message):
        sim.run(**good | changes)


def test_grid_of_three_axes_and_an_empty_one():
    body = """mov.u32 r1, %ctaid.y; mov.u32 r2, %ctaid.z; mad.lo.u32 r0, r2, 3, r1;
        mad.lo.u32 r0, r0, 2, block;
        mad.wide.u32 x0, r0, 4, out; add.u32 r0, r0, 1; @first st.global.b32 [x0], r0;"""
    assert run(body, grid=(2, 3, 4), seed=1)[0][:25].tolist() == [*range(1, 25), 0]
    assert run(body, grid=(2, 0))[1].steps == 0


def test_report_counts_by_line():
    body = """
        .loc 1 1 0
        st.shared.b32 [own], 0;
        .loc 1 2 0
        bar.sync 0;
        .loc 1 3 0
        mad.lo.u32 r0, tid, 16, s; ld.shared.b32 r1, [r0]; ld.shared.v4.b32 {r1, r2, r3, r4}, [r0];
        .loc 1 4 0
        ld.global.b32 r0, [mine]; ld.global.b32 r0, [out];"""
    out = np.zeros(200, np.int32)
    _, report = run(body, grid=2, before='.file 1 "k.py"', args={"out": out[-out.ctypes.data % 32 // 4 :]})
    assert report.lines == {
        ("k.py", 1): sim.Counts(shared_passes=8),
        ("k.py", 2): sim.Counts(barriers=2),
        ("k.py", 3): sim.Counts(shared_passes=64, bank_conflicts=24),
        ("k.py", 4): sim.Counts(global_sectors=40),
    }
    assert str(report).splitlines()[-1].split() == ["total", "24", "72", "40", "2"]


def test_inline_assembly_has_one_line():
    body = """
        .loc 1 7 0
        // begin inline asm
        .loc 1 8 0
        bar.sync 0;
        // end inline asm
        bar.sync 0;"""
    assert run(body, before='.file 1 "k.py"')[1].lines == {("k.py", 7): sim.Counts(barriers=2)}


def test_arrival_that_nothing_takes_up_is_listed():
    assert run(only("eq warp, 0", "bar.arrive 5, 64;"))[1].unbalanced_barriers == [((0, 0, 0), 5)]


def test_memory_does_not_grow_with_the_grid():
    body = "st.shared.b32 [own], 0; bar.sync 0; ld.global.b32 r0, [mine];"
    script = f"""import numpy, tilewright as tw
for grid in (10, 5000):
    tw.sim.run({kernel(body)!r}, grid, [numpy.zeros(128)], shared_bytes=2**15)
    print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])"""
    # The checked build would hold freed memory back.
    environment = os.environ | {"ASAN_OPTIONS": "quarantine_size_mb=0"}
    small, large = map(int, subprocess.check_output([sys.executable, "-c", script], env=environment).split())
    assert large < 1.5 * small


def test_ctrl_c_stops_a_run():
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            run("forever: bra forever;", step_limit=2**60)
    finally:
        signal.signal(signal.SIGVTALRM, before)


def test_exception_of_a_model_passes_through():
    with pytest.raises(ZeroDivisionError):
        run("own.b32 r0, tid;", models={"own": lambda bits: 1 // 0})


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_bar_shows_only_on_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("tilewright.sim._machine._PROGRESS_DELAY_S", 0)
    triton_ptx.job("vector_add").simulate()
    assert ("simulating vector_add" in stream.getvalue()) == is_terminal


def test_simulator_imports_nothing_of_the_compiler():
    script = f"""import sys, numpy, tilewright as tw
tw.sim.run({kernel("")!r}, 1, [numpy.zeros(128)])
print(*sys.modules)"""
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not [
        name for name in modules if name.startswith(("mlir", "torch", "triton", "tilewright.compiler"))
    ]


@pytest.mark.parametrize("name", ["_run", "_base.types"])
def test_examples_in_docstrings(name):
    result = doctest.testmod(importlib.import_module(f"tilewright.sim.{name}"))
    assert result.attempted and not result.failed
