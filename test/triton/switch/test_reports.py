"""What the simulator says of a faulty Triton kernel, and of one that is too large."""

import inspect
import unittest
import warnings

import pytest
import torch
import triton
import triton.language as tl

import tilewright as tw


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return first + next(index for index, line in enumerate(lines) if text in line)


@triton.jit
def count(total, last):
    seen = tl.load(total)
    tl.store(total, seen + 1)
    tl.store(last, tl.program_id(0))


@triton.jit
def flag(done):
    tl.store(done + tl.program_id(0) % 2, 1)
    tl.store(done + 1 - tl.program_id(0) % 2, 1)


def test_an_overrun_names_the_line_and_the_argument(compiler):
    @triton.jit
    def overrun(out, sources):
        i = tl.arange(0, 128)
        values = tl.load(sources[1] + 64 + i)
        tl.store(out + i, values + tl.load(sources[0] + i))

    with tw.triton.use("sim", compiler=compiler), pytest.raises(tw.sim.AccessError) as caught:
        out, *sources = (torch.zeros(128, device="cuda") for _ in range(3))
        overrun[(1,)](out, tuple(sources))
    assert caught.value.line == (__file__, line_of(overrun, "+ 64"))
    assert "argument `sources[1]`" in str(caught.value)


def test_races_are_grouped_by_line_and_kind(compiler):
    with tw.triton.use("sim", compiler=compiler), pytest.raises(tw.sim.RaceError) as caught:
        count[(50,)](*torch.zeros(2, dtype=torch.int32, device="cuda"))
    entries = [line for line in str(caught.value).splitlines() if " race, " in line]
    assert 2 <= len(entries) <= 4 and sum("between programs" in entry for entry in entries) >= 2
    assert f"{__file__}:{line_of(count, 'tl.store(last')}: tl.store(last" in str(caught.value)


def test_a_race_can_be_a_warning_or_ignored(compiler):
    for races in ("warn", "ignore"):
        with (
            tw.triton.use("sim", compiler=compiler, races=races),
            warnings.catch_warnings(record=True) as seen,
        ):
            warnings.simplefilter("always")
            total, last = (torch.zeros(1, dtype=torch.int32, device="cuda") for _ in range(2))
            count[(50,)](total, last)
            assert (total.item(), last.item()) == (50, 49)
        texts = [str(w.message) for w in seen if w.category is tw.triton.RaceWarning]
        assert (
            (2 <= len(texts) <= 4 and "argument `last`" in "".join(texts)) if races == "warn" else not texts
        )


def test_writes_of_one_value_only_warn(compiler):
    with (
        tw.triton.use("sim", compiler=compiler),
        pytest.warns(tw.triton.RaceWarning, match="same value") as seen,
    ):
        flag[(9,)](done := torch.zeros(2, dtype=torch.int32, device="cuda"))
        assert done.tolist() == [1, 1]
    assert [w.filename for w in seen] == [__file__] and seen[0].lineno - line_of(flag, "tl.store") in (0, 1)


def test_a_missing_barrier_within_a_program(compiler):
    @triton.jit
    def reverse(x, out, BARRIER: tl.constexpr):
        i = tl.arange(0, 128)
        tl.store(x + i, i)
        if BARRIER:
            tl.debug_barrier()
        tl.store(out + i, tl.load(x + 127 - i))

    with tw.triton.use("sim", compiler=compiler):
        x, out = (torch.zeros(128, dtype=torch.int32, device="cuda") for _ in range(2))
        reverse[(1,)](x, out, True)
        assert out.tolist() == list(range(127, -1, -1))
        with pytest.raises(tw.sim.RaceError, match=r"(?s)the warps of one program.*tl\.debug_barrier"):
            reverse[(1,)](x, out, False)


def test_tritons_race_on_a_products_registers_only_warns():
    @triton.jit
    def square(x, out, runs):
        tl.atomic_add(runs, 1)
        i = tl.arange(0, 64)
        a = tl.load(x + i[:, None] * 64 + i)
        tl.store(out + i[:, None] * 64 + i, tl.dot(a, a.T, max_num_imprecise_acc=32))

    with tw.triton.use("sim"), pytest.warns(tw.triton.RaceWarning, match="a product's registers"):
        x, out = torch.ones(64, 64, device="cuda"), torch.zeros(64, 64, device="cuda")
        square[(1,)](x.to(torch.float8_e4m3fn), out, runs := torch.zeros(1, device="cuda"))
        assert (out == 64).all() and runs.item() == 1


def test_tritons_own_warp_specialisation():
    @triton.jit
    def product(x, y, out, k):
        rows = tl.make_tensor_descriptor(x, [128, k], [k, 1], [128, 64])
        columns = tl.make_tensor_descriptor(y, [128, k], [k, 1], [128, 64])
        target = tl.make_tensor_descriptor(out, [128, 128], [128, 1], [128, 128])
        i, j = tl.program_id(0) * 128, tl.program_id(1) * 128
        total = tl.zeros((128, 128), tl.float32)
        for step in tl.range(k // 64, warp_specialize=True):
            total = tl.dot(rows.load([i, step * 64]), columns.load([j, step * 64]).T, total)
        target.store([i, j], total.to(tl.float16))

    with tw.triton.use("sim"):
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
        x, out = torch.ones(128, 320, device="cuda").half(), torch.zeros(128, 128, device="cuda").half()
        try:
            compiled = product[(1,)](x, x, out, 320)
        except unittest.SkipTest as reason:
            assert "misuses an mbarrier" in str(reason) and triton.__version__.startswith(
                ("3.5", "3.6", "3.7")
            )
        else:
            assert (out == 320).all() and "ttg.warp_specialize" in compiled.asm["ttgir"]


def test_a_hang_is_reported_whatever_the_budget(compiler):
    @triton.jit
    def wait(lock):
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass

    with tw.triton.use("sim", compiler=compiler, budget=10), pytest.raises(tw.sim.DeadlockError):
        wait[(1,)](torch.ones(1, dtype=torch.int32, device="cuda"))


def test_the_budget_skips_with_a_reason(compiler):
    with tw.triton.use("sim", compiler=compiler, races="ignore", budget=1000):
        done = torch.zeros(2, dtype=torch.int32, device="cuda")
        flag[(2,)](done)
        with pytest.raises(
            unittest.SkipTest, match=r"flag took .* of its 1,000,000 blocks.*budget is 1,000\."
        ):
            flag[(10**6,)](done)


@triton.jit
def spin(x, n, IS_BOUNDED: tl.constexpr):
    if IS_BOUNDED:
        for i in range(n):
            tl.store(x, i)
    else:
        while n != 0:
            n += 2
            tl.store(x, n)


def test_a_long_loop_is_skipped_unless_it_may_be_endless(monkeypatch):
    monkeypatch.setattr(
        "tilewright.triton._simulated._STEP_LIMIT", 1
    )  # The least limit, which takes seconds.
    with tw.triton.use("sim", budget=5000):
        x = torch.zeros(1, dtype=torch.int32, device="cuda")
        with pytest.raises(unittest.SkipTest, match="spin took too many steps in one program"):
            spin[(1,)](x, 10**9, True)
        with pytest.raises(tw.sim.StepLimitError, match="--tw-triton-budget"):
            spin[(1,)](x, 3, False)


def test_a_failed_assertion_is_the_error_that_torch_raises(compiler):
    @triton.jit(debug=True)
    def check(x):
        tl.device_assert(tl.load(x) > 0, "is positive")

    with tw.triton.use("sim", compiler=compiler), pytest.raises(RuntimeError) as caught:
        check[(1,)](torch.zeros(1, device="cuda"))
    assert caught.match("device-side assert.*is positive") and isinstance(caught.value, tw.sim.TrapError)
    assert caught.value.line == (__file__, line_of(check, "device_assert"))


def test_bad_launches(compiler):
    with tw.triton.use("sim", compiler=compiler):
        with pytest.raises(TypeError, match=r"argument `done` is a pointer, and cannot take 1\.5"):
            flag.warmup(torch.int32, grid=(1,))[1, 1, 1](1.5)
        with pytest.raises(triton.OutOfResources, match="threads"):
            flag[(1,)](torch.zeros(2, dtype=torch.int32, device="cuda"), num_warps=64)


def test_a_kernel_too_large_for_the_card_fails_as_on_one():
    @triton.jit
    def square(x, steps):
        at, total = x + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64), tl.zeros([64, 64], tl.float32)
        for step in range(steps):
            total = tl.dot(tl.load(at + step * 4096), tl.load(at + (step + 1) * 4096), total)
        tl.store(at, total.to(tl.float16))

    with tw.triton.use("sim"), pytest.raises(triton.OutOfResources, match="shared memory"):
        square[(1,)](torch.zeros(3, 64, 64, dtype=torch.float16, device="cuda"), 2, num_stages=20)
