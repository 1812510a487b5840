"""Warp roles, named barriers and turns."""

import re

import numpy as np
import pytest

import tilewright as tw


def transposing(x, out, first):
    """Converts through shared memory twice, and owns a buffer: each copy needs its own of both."""
    side, warps = 32, tw.num_warps()
    rows = tw.BlockedLayout((1, 1), (1, 32), (warps, 1))
    columns = tw.BlockedLayout((1, 1), (32, 1), (1, warps), order=(0, 1))
    own = tw.shared((side, side), x.dtype)
    index = first + tw.role_index()
    for _ in range(2):
        own.store(tw.convert_layout(x[index].load((0, 0), (side, side), layout=rows), columns) + 1)
        out[index].store((0, 0), own.T.load(layout=columns))


@tw.kernel
def split(x, out, plan: tw.constexpr):
    starts = np.cumsum([0] + [copies for _, copies, _ in plan]).tolist()
    tw.roles(
        *[
            tw.Role(transposing, x, out, first, warps=warps, copies=copies, registers=registers)
            for first, (warps, copies, registers) in zip(starts, plan, strict=False)
        ]
    )


def run_split(run, plan, warps):
    x = np.arange(sum(copies for _, copies, _ in plan) * 1024, dtype=np.int32).reshape(-1, 32, 32)
    out = np.zeros_like(x)
    run(x, out, plan, num_warps=warps)
    np.testing.assert_array_equal(out, x.transpose(0, 2, 1) + 1)


@pytest.mark.parametrize(
    ("plan", "warps"),
    [
        (((4, 2, 208), (1, 1, 88)), 12),
        (((1, 1, None), (8, 1, None), (2, 3, None)), 19),
        (((1, 1, 96), (2, 1, 96), (4, 3, 136)), 16),
        (((4, 1, 232),), 12),
    ],
)
def test_each_role_and_copy_works_on_its_own(device, plan, warps):
    run_split(lambda *args, **options: device.run(split, 1, *args, **options), plan, warps)


@pytest.mark.parametrize(
    ("plan", "warps", "message"),
    [
        (((4, 2, 240), (4, 1, 40)), 12, r"128 x \(240 \+ 240 \+ 40\) = 66560 registers.* 384 x 168 = 64512"),
        (((4, 2, 232), (1, 1, 40)), 9, "whole warpgroups, but the block has 9 warps; give it 12"),
        (((1, 1, 40), (1, 1, 48)), 4, "share a warpgroup"),
        (((4, 1, 100),), 4, "multiple of 8 from 24 to 256"),
        (((4, 3, None),), 8, "need 12 warps, but the block has 8"),
        (((3, 1, None),), 4, "3 warps; use 1, 2, 4"),
        (((2, 16, None),), 32, "needs 17 named barriers"),
    ],
)
def test_impossible_roles(plan, warps, message):
    with pytest.raises(tw.CompileError, match=message):
        run_split(split.compile, plan, warps)


def test_ptxas_keeps_the_budgets():
    x = np.zeros((3, 32, 32), np.int32)
    sass = split.compile(x, x, ((4, 2, 208), (4, 1, 88)), num_warps=12).asm["sass"]
    assert "USETMAXREG.TRY_ALLOC.CTAPOOL UP0, 0xd0" in sass
    assert "USETMAXREG.DEALLOC.CTAPOOL 0x58" in sass


def test_a_warpgroup_meets_between_two_changes_of_its_budget():
    @tw.kernel(num_warps=8)
    def and_back(x):
        tw.roles(tw.Role(lambda: None, registers=40), tw.Role(lambda: None, registers=256))
        x[0] = 1

    steps = re.findall(r"setmaxnreg\.\w+|barrier\.sync", and_back.compile(np.zeros(1, np.int32)).asm["ptx"])
    text = " ".join(steps)
    assert "setmaxnreg.inc barrier.sync setmaxnreg.dec" in text
    assert "setmaxnreg.dec barrier.sync setmaxnreg.inc" in text


@pytest.mark.parametrize("make", [tw.Turns, tw.NamedBarrier])
def test_barriers_outside_a_kernel(make):
    with pytest.raises(RuntimeError, match="only in a kernel"):
        make()


def test_code_before_and_after_the_roles(device):
    @tw.kernel(num_warps=8)
    def sandwich(x, out):
        buffer = tw.shared((2, 256), x.dtype)
        buffer.store(x.load((0, 0), (2, 256)))
        outer = tw.warp_id()

        def scale(row, factor):
            view = buffer[row : row + 1]
            view.store(view.load() * factor + (tw.warp_id() > 3))

        for _ in range(x.shape[0]):
            tw.roles(tw.Role(scale, 0, 2, registers=40), tw.Role(scale, 1, 3, registers=256))
        out.store((0, 0), buffer.load() + (outer > 7))

    x = np.arange(512, dtype=np.int32).reshape(2, 256)
    out = np.zeros_like(x)
    device.run(sandwich, 1, x, out)
    np.testing.assert_array_equal(out, x * [[4], [9]])


@tw.kernel(num_warps=9)
def relay(x, out, threads: tw.constexpr = None, stray: tw.constexpr = False):
    """A producer passes rows to two consumers through one buffer."""
    buffer = tw.shared((128,), x.dtype)
    full, free = tw.NamedBarrier("full", threads=threads), tw.NamedBarrier("free")

    def produce():
        for row in range(x.shape[0]):
            buffer.store(x.load((row, 0), (128,)))
            full.arrive()
            free.sync()

    def consume():
        for row in range(x.shape[0] - stray * tw.role_index()):
            full.sync()
            out.store((tw.role_index(), row, 0), buffer.load())
            free.arrive()

    tw.roles(tw.Role(consume, copies=2), tw.Role(produce, warps=1))


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_a_producer_and_consumers_finish(device, trips):
    x = np.arange(trips * 128, dtype=np.int32).reshape(trips, 128)
    out = np.zeros((2, trips, 128), np.int32)
    device.run(relay, 1, x, out)
    np.testing.assert_array_equal(out, [x, x])


def test_a_wrong_count_is_refused_or_reported():
    x, out = np.zeros((2, 128), np.int32), np.zeros((2, 2, 128), np.int32)
    with pytest.raises(tw.CompileError, match='"full" counts 256 threads, but 288 reach it'):
        relay.compile(x, out, 256)
    with pytest.raises(tw.sim.DeadlockError, match="160 of 288 threads"):
        relay.simulate[1](x, out, stray=True)
    relay.simulate[1](x, out, 288)


@tw.kernel
def in_turns(log, counter, turns_each, members: tw.constexpr, enabled: tw.constexpr = True):
    """Each turn draws a ticket. `members` lists the copies of each role."""
    turns = tw.Turns(enabled)

    def member(first):
        for turn in range(turns_each):
            with turns:
                log[first + tw.role_index(), turn] = tw.atomic("add", counter.ptr, 1)

    starts = np.cumsum([0, *members]).tolist()
    tw.roles(*[tw.Role(member, first, copies=copies) for first, copies in zip(starts, members, strict=False)])


@pytest.mark.parametrize("turns_each", [0, 1, 4])
@pytest.mark.parametrize("members", [(2,), (3,), (1, 1), (1, 2)])
def test_warpgroups_take_turns_in_order(device, members, turns_each):
    count = sum(members)
    log, counter = np.full((count, 4), -1, np.int32), np.zeros(1, np.int32)
    report = device.run(in_turns, 1, log, counter, turns_each, members, num_warps=4 * count)
    np.testing.assert_array_equal(log[:, :turns_each].T.ravel(), np.arange(count * turns_each))
    assert report is None or not report.unbalanced_barriers


def test_a_disabled_ring_emits_nothing():
    log, counter = np.zeros((4, 4), np.int32), np.zeros(1, np.int32)
    assert "bar.arrive" in in_turns.compile(log, counter, 1, (2,), num_warps=8).asm["ptx"]
    assert "bar.arrive" not in in_turns.compile(log, counter, 1, (4,), False, num_warps=16).asm["ptx"]


@pytest.mark.parametrize("count", [1, 4])
def test_other_numbers_of_warpgroups_are_refused(count):
    log, counter = np.zeros((4, 4), np.int32), np.zeros(1, np.int32)
    with pytest.raises(tw.CompileError, match=f"2 or 3 warpgroups can take turns, but this ring has {count}"):
        in_turns.compile(log, counter, 1, (count,), num_warps=16)


def test_a_tile_cannot_enter_a_role():
    @tw.kernel(num_warps=8)
    def smuggle(x):
        tile = x.load(0, 256)
        tw.roles(tw.Role(lambda: x.store(0, tile + 1)))

    with pytest.raises(tw.CompileError, match="pass it through a shared buffer"):
        smuggle.compile(np.zeros(256, np.int32))


def test_a_role_keeps_its_changes_to_an_object_that_only_roles_hold(device):
    def count(state, out, index):
        state[0] += 1
        out[index] = state[0]

    def members(out):
        state = [0]
        return [tw.Role(count, state, out, index, warps=1) for index in range(2)]

    @tw.kernel
    def kernel(out):
        tw.roles(*members(out))

    out = np.zeros(2, np.int32)
    device.run(kernel, 1, out)
    assert out.tolist() == [1, 1]
