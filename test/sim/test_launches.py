"""What the simulator sees only in compiled kernels: dependent launches, and undefined results."""

import numpy as np
import pytest

import tilewright as tw
from support.ptx import run
from tilewright import sim

N = 256


@tw.kernel
def copy(x, out, TRIGGERS: tw.constexpr = "never"):
    if TRIGGERS == "first":
        tw.dependency_trigger()
    tile = x.load(0, N)
    if TRIGGERS == "between":
        tw.barrier()
        tw.dependency_trigger()
    out.store(0, tile)


@tw.kernel(dependent_launch=True)
def follow(x, out, WAITS: tw.constexpr, TRIGGERS_FIRST: tw.constexpr = False):
    if TRIGGERS_FIRST:
        tw.dependency_trigger()
    if WAITS == "first":
        tw.dependency_wait()
    tile = x.load(0, N)
    if WAITS == "between":
        tw.dependency_wait()
    out.store(0, tile)
    if WAITS == "last":
        tw.dependency_wait()


def arrays(count):
    return [np.arange(N, dtype=np.int32) * (not i) for i in range(count)]


@pytest.mark.parametrize("triggers", ["never", "first"])
def test_read_before_the_wait_races_with_the_launch_before(triggers):
    a, b, c = arrays(3)
    with tw.simulating():
        copy[1](a, b, triggers)
        follow[1](b, c, "first")
        assert (c == a).all()
        copy[1](a, b, triggers)
        with pytest.raises(
            sim.RaceError, match=r"(?s)argument `x`.*launch of `copy`.*tw\.dependency_wait"
        ) as caught:
            follow[1](b, c, "between")
    assert [access.kind for access in caught.value.accesses] == ["write", "read"]


def test_what_the_launch_before_did_not_write_may_be_read_early():
    a, b, c = arrays(3)
    with tw.simulating():
        copy[1](a, b, "first")
        follow[1](a, b, "between")
        follow[1](a, c, "last")
    assert (b == a).all() and (c == a).all()


def test_early_write_races_only_with_reads_after_the_trigger():
    a, b, c = arrays(3)
    with tw.simulating():
        copy[1](a, b, "between")
        follow[1](c, a, "last")
        copy[1](a, b, "first")
        with pytest.raises(sim.RaceError, match=r"read by .* of the earlier launch"):
            follow[1](c, a, "last")


def test_launch_that_triggers_before_it_waits_lets_the_next_overlap_the_one_before():
    a, b, c, d = arrays(4)
    with tw.simulating():
        for triggers_first in (False, True):
            copy[1](a, b)
            follow[1](a, c, "first", triggers_first)
            if triggers_first:
                with pytest.raises(sim.RaceError, match="launch of `copy`"):
                    follow[1](b, d, "between")
            else:
                follow[1](b, d, "between")


def test_launches_overlap_only_if_dependent_and_in_one_block():
    a, b, c = arrays(3)
    with tw.simulating():
        copy[1](a, b, "first")
        copy[1](b, c)
    with tw.simulating():
        assert follow[1](c, b, "between").all_schedules


@tw.kernel
def combine(x, y, out, OP: tw.constexpr, TRANSPOSES: tw.constexpr = False):
    a, b = x.load((0, 0), (32, 32)), y.load((0, 0), (32, 32))
    result = a // b if OP == "//" else a % b if OP == "%" else a << b if OP == "<<" else a >> b
    out.store((0, 0), result.T if TRANSPOSES else result)


@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
@pytest.mark.parametrize("op", ["//", "%", "<<", ">>"])
def test_undefined_result_must_not_reach_memory(op, dtype, transposes):
    # The tile is larger than the arrays, so its padding is divided by zero, and dropped.
    x, y, out = np.full((20, 20), 100, dtype), np.full((20, 20), 3, dtype), np.zeros((20, 20), dtype)
    combine.simulate[1](x, y, out, op, transposes)
    assert (out == {"//": 33, "%": 1, "<<": 800, ">>": 12}[op]).all()
    y[7, 9], cause = (
        (0, "division by zero") if op in ("//", "%") else (8 * y.itemsize, "shift by the type's width")
    )
    with pytest.raises(
        sim.AccessError, match=f"undefined value reaches an output.*{cause}.*test_launches.py"
    ):
        combine.simulate[1](x, y, out, op, transposes)


def test_ptx_defines_both():
    body = "shl.b32 r0, 1, tid; div.u32 r0, r0, lane; st.global.b32 [mine], r0;"
    assert run(body)[0][[0, 33]].tolist() == [-1, 0]

    @tw.kernel
    def shift(x):
        x.store(0, tw.inline_ptx("shl.b32 $0, 1, $1;", x.load(0, N), dtype=tw.int32))

    (x,) = arrays(1)
    shift.simulate[1](x)
    assert x[[3, 40]].tolist() == [8, 0]
