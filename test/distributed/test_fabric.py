"""Barriers and puts through the fabric: simulated, and assembled for sm_100a. No GPU runs them."""

import re

import numpy as np
import pytest

import tilewright as tw
from support.teams import Relay
from tilewright.distributed import (
    Barrier,
    Endpoints,
    Failure,
    LocalTeam,
    SimulatedTeam,
    TeamError,
    _simulated,
    all_reduce,
    simulate_all_reduce,
)
from tilewright.runtime import _assemblers

N = 128
TRANSPORTS = ["fabric", "fabric_multimem"]
ROW_MAJOR = tw.SwizzledLayout(1, 1, 1, (1, 0))


def make(size, **options):
    return SimulatedTeam(size, fabric=True, multicast=True, **options)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(
    ("size", "group"), [(1, "block"), (2, "block"), (8, "block"), (3, "warp"), (3, "thread"), (2, "role")]
)
def test_the_barrier_hands_ordinary_data_over_across_the_wrap(transport, size, group):
    team = make(size, seed=size)
    team.reset(epoch=2**32 - 2)
    relay = Relay(team)
    relay.run(2, group=group, transport=transport)
    relay.run(1, group=group, transport=transport)
    relay.expect(3)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_relaxed_barrier_hands_nothing_over(transport):
    with pytest.raises(tw.sim.RaceError):
        Relay(make(2)).run(1, transport=transport, order="relaxed")


def test_each_transport_keeps_its_own_epoch():
    relay = Relay(make(3, seed=1), blocks=2)
    for steps, transport in [(3, "fabric"), (1, "unicast"), (2, "fabric_multimem"), (1, "multimem")] * 2:
        relay.run(steps, transport=transport, split=True)
    relay.expect(14)


@pytest.mark.parametrize(("transport", "missing"), [("fabric", (2,)), ("fabric_multimem", None)])
def test_a_dead_rank(transport, missing):
    relay = Relay(make(3))
    relay.run(2, dead=2, transport=transport)
    relay.expect(0, Barrier.TIMED_OUT, ranks=[0, 1])
    assert relay.team.failures() == [Failure(rank, 0, "timeout", missing) for rank in (0, 1)]


@pytest.mark.parametrize("group", ["block", "warp"])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_failed_signal_reaches_the_group_and_the_host(transport, group):
    relay = Relay(make(3, unreachable={2}))
    relay.run(2, transport=transport, group=group)
    relay.expect(0, Barrier.FABRIC_FAILED, ranks=[0, 1])
    assert Failure(1, 0, "fabric", None) in relay.team.failures()
    with pytest.raises(TeamError, match="a fabric operation of barrier 0 failed on rank 0"):
        relay.team.check()
    relay.team.unreachable = set()
    relay.restart()
    relay.run(2, transport=transport, group=group)
    relay.expect(2)


@tw.kernel
def gather(team, box, out, steps: tw.int32, transport, producer="fabric", consumer="fabric"):
    """Each step, every rank puts a row at all the others, over what they read in the step before."""
    total = tw.zeros((team.size, N), tw.int32)
    with team.barrier(0, transport=transport) as barrier:
        for step in range(steps):
            row = tw.arange(N) * (team.rank + 1) + step
            for rank in ["all"] if transport == "fabric_multimem" else tw.static_range(team.size):
                barrier.put(row, box, rank, team.rank * N)
            barrier.arrive(producer=producer)
            barrier.wait(producer=producer)
            total += box.local.load((0, 0), (team.size, N))
            barrier.sync(consumer=consumer)
    out.local.store((0, 0), total)


def run_gather(size, transport, seed=0, **proxies):
    team = make(size, seed=seed)
    box, out = team.zeros((size, N), tw.int32), team.zeros((size, N), tw.int32)
    team.launch(gather, 1, box, out, 3, transport, **proxies)
    team.check()
    for rank in team.ranks:
        np.testing.assert_array_equal(out[rank], 3 * np.outer(np.arange(size) + 1, np.arange(N)) + 3)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("size", [1, 3, 4])
def test_puts_are_ordered_by_the_barrier(size, transport):
    for seed in range(3):
        run_gather(size, transport, seed)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("side", ["producer", "consumer"])
def test_a_missing_proxy_is_a_race_that_names_it(side, transport):
    with pytest.raises(tw.sim.RaceError, match=f'pass {side}="fabric" to both'):
        run_gather(3, transport, **{side: "generic"})


FLUSH = r"\{ \.reg \.pred over; \.reg \.b64 state;[^}]*\|(%p\d+)[^}]*\}"


@pytest.mark.parametrize(
    ("pattern", "replacement", "error", "text"),
    [
        (r"fence\.proxy\.generic::fabric\.alias\.release\.sys;", "", tw.sim.RaceError, "fence is missing"),
        (r"fence\.proxy\.generic::fabric\.alias\.acquire\.sys;", "", tw.sim.RaceError, "fence is missing"),
        (r"fence\.proxy\.fabric::generic\.alias\.release\.sys;", "", tw.sim.RaceError, "fence is missing"),
        (r"fence\.proxy\.fabric::generic\.alias\.acquire\.sys;", "", tw.sim.RaceError, "fence is missing"),
        (r"fence\.proxy\.async\.shared::cta;", "", tw.sim.RaceError, "async proxy"),
        (r"fabric\.submit;(?!\s*//[^;]*fabric\.wait)", "", tw.sim.DeadlockError, "never submitted"),
        (r"fabric\.wait\.sync_restrict::reads;", "", tw.sim.RaceError, "still be reading its source"),
        (FLUSH, r"setp.ne.u32 \1, 0, 0;", tw.sim.RaceError, "may still be"),
        (r"\.layout::v1", "", tw.sim.AccessError, "with .layout::v1"),
        (r"try_put\.async", "try_put.async.multimem", tw.sim.AccessError, "needs a multicast endpoint"),
    ],
)
def test_the_simulator_misses_no_step_that_is_left_out(monkeypatch, pattern, replacement, error, text):
    prepare = _simulated.prepare_simulation

    def damaged(*arguments):
        ptx, *rest = prepare(*arguments)
        ptx, count = re.subn(pattern, replacement, ptx)
        assert count
        return ptx, *rest

    monkeypatch.setattr(_simulated, "prepare_simulation", damaged)
    with pytest.raises(error, match=text):
        run_gather(3, "fabric")


@tw.kernel
def send(team, x, source, status, to: tw.int32, at: tw.int64, syncs: tw.constexpr = True):
    staged = tw.shared((3, 16), x.local.dtype, layout=ROW_MAJOR)
    staged.store(source.load((0, 0), (3, 16)))
    with team.barrier(0, transport="fabric") as barrier:
        if team.rank == 0:
            barrier.put(staged, x, to, at)
        if syncs:
            barrier.sync(producer="fabric")
    status.local[0] = barrier.status


def run_send(to, at, dtype=np.float32, syncs=True, **options):
    team = make(2, **options)
    x, status = team.zeros((7, 11), dtype), team.zeros(1, tw.int32)
    team.launch(send, 1, x, np.arange(1, 49).astype(dtype).reshape(3, 16), status, to, at, syncs)
    return team, [x[rank].ravel() for rank in team.ranks], status


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_a_put_is_clipped_to_the_array_and_the_team(dtype):
    for to, at in [(1, 0), (0, 16), (1, 64), (1, 80), (1, 2**62), (2, 0), (-1, 0)]:
        team, copies, _ = run_send(to, at, dtype)
        team.check()
        for rank, copy in enumerate(copies):
            expected = np.zeros(200, dtype)
            if rank == to and at < 100:
                expected[at : at + 48] = np.arange(1, 49)
            np.testing.assert_array_equal(copy, expected[:77])


@pytest.mark.parametrize(("at", "unreachable"), [(2, ()), (-4, ()), (0, {1})])
@pytest.mark.parametrize("syncs", [True, False])
def test_a_failed_put_fails_the_barrier_and_signals_nothing(at, unreachable, syncs):
    team, copies, status = run_send(1, at, syncs=syncs, unreachable=unreachable)
    assert not np.any(copies)
    assert team.failures() == [Failure(0, 0, "fabric", None), *[Failure(1, 0, "timeout", (0,))] * syncs]
    assert not syncs or (status[0][0], status[1][0]) == (Barrier.FABRIC_FAILED, Barrier.TIMED_OUT)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("algorithm", ["one_shot", "two_shot"])
def test_all_reduce(algorithm, transport):
    terms = list(np.random.default_rng(0).integers(-99, 99, (3, 1001), np.int32))
    for total in simulate_all_reduce(terms, algorithm=algorithm, transport=transport, seed=1):
        np.testing.assert_array_equal(total, sum(terms))


def test_all_reduce_signals_through_the_transport_that_it_is_given():
    with pytest.raises(TeamError, match="a fabric operation"):
        all_reduce([np.ones(4)] * 2, make(2, unreachable={1}), transport="fabric")
    with pytest.raises(ValueError, match=r"choose from 'auto', 'unicast'$"):
        all_reduce([np.ones(4)] * 2, SimulatedTeam(2), transport="fabric")


@tw.kernel
def use(team, x, action, transport="fabric", group=None):
    index = {"warp": tw.warp_id(), "thread": tw.warp_id() * 32 + tw.lane_id()}.get(group, 0)
    with team.barrier(index, transport=transport, group=group) as barrier:
        action(barrier, x)


def every_form(barrier, x):
    barrier.put(tw.arange(N), x, tw.program_id())
    barrier.put(tw.arange(N), x, "all")
    every_wait(barrier, x)


def every_wait(barrier, x):
    barrier.sync(producer="fabric", consumer="fabric", timeout_cycles=1000, may_retry=True)
    barrier.retry(producer="fabric", consumer="fabric", timeout=float("inf"))


def compile_use(action, size=8, **options):
    team = make(size)
    return use.compile(
        team._member(0), team.zeros(N, tw.int32)._peers(0), action, target="sm_100a", **options
    )


@pytest.mark.parametrize(
    ("action", "transport", "group", "size"),
    [
        (every_form, "fabric", None, 8),
        (every_form, "fabric_multimem", None, 8),
        (every_wait, "fabric", "warp", 72),
        (every_wait, "fabric_multimem", "thread", 2),
        (every_wait, "unicast", None, 2),
    ],
)
def test_every_form_assembles(action, transport, group, size):
    if _assemblers.choose("sm_100a").release < (13, 4):
        pytest.skip("the fabric needs ptxas 13.4")
    kernel = compile_use(action, size, transport=transport, group=group)
    assert ".version 9.3" in kernel.asm["ptx"]
    assert kernel.asm["cubin"].startswith(b"\x7fELF")


def test_other_kernels_ask_for_no_newer_ptx():
    assert ".version 8.7" in compile_use(lambda b, x: b.sync(), transport="unicast").asm["ptx"]


def test_an_older_ptxas_is_named(monkeypatch):
    monkeypatch.setattr(_assemblers, "choose", lambda _: _assemblers.Assembler("ptxas", (12, 9, 0)))
    with pytest.raises(tw.CompileError, match=r"ptxas 12\.9 lacks; use ptxas 13\.4"):
        compile_use(lambda b, x: b.sync(), size=5).asm["cubin"]


@pytest.mark.parametrize(
    ("action", "options", "text"),
    [
        (lambda b, x: b.put(tw.arange(2), x, 0), {}, "send a multiple of 4 elements"),
        (lambda b, x: b.put(tw.arange(4), x, 0, 2), {}, "choose a multiple of 4, from 0"),
        (lambda b, x: b.put(tw.arange(4), x, 2), {}, "there is no rank 2"),
        (lambda b, x: b.put(tw.arange(4), x, "any"), {}, "give a number, or 'all'"),
        (lambda b, x: b.put(tw.arange(4), x, "all"), {}, "has no multicast endpoint"),
        (lambda b, x: b.put(tw.arange(4), x[0], 0), {}, "goes to a symmetric array"),
        (lambda b, x: b.put(1, x, 0), {}, "sends a tile or a buffer"),
        (lambda b, x: b.put(tw.shared((4,), tw.float32), x, 0), {}, "give both one dtype"),
        (lambda b, x: b.put(tw.shared((8, 32), tw.int32), x, 0), {}, "is not row-major"),
        (lambda b, x: (b.close(), b.put(tw.arange(4), x, 0)), {}, "put comes after the barrier was closed"),
        (lambda b, x: b.put(tw.arange(4), x, tw.warp_id()), {}, "one thread does this for all"),
        (lambda b, x: b.put(tw.arange(4), x, 0), {"transport": "unicast"}, "open it with fabric"),
        (lambda b, x: b.put(tw.arange(4), x, 0), {"group": "warp"}, "open it for the block or the role"),
        (lambda b, x: None, {"transport": "fabric_multimem"}, "needs a multicast endpoint"),
        (lambda b, x: None, {"target": "sm_90a"}, "the fabric transport needs sm_100a"),
    ],
)
def test_mistakes_in_a_kernel(action, options, text):
    team = SimulatedTeam(2, fabric=True)
    with pytest.raises(tw.CompileError, match=rf"(?s)test_fabric.py:\d+.*{text}"):
        team.launch(use, 1, team.zeros(N, tw.int32), action, **options)


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ((3,), "give a list"),
        (([0, -1],), "from 0 to 2"),
        (([0, 1], 8), "multiple of 16"),
        (([0, 1], 0, 2**32), "from 0 to 2"),
        (([0, 1], 0, 2, -16), "multiple of 16"),
    ],
)
def test_mistakes_in_endpoints(fields, text):
    with pytest.raises((TypeError, ValueError), match=text):
        Endpoints(*fields)


def test_a_real_team_takes_its_endpoints_from_the_caller(device):
    if not device.is_gpu:
        pytest.skip("a real team needs a GPU")
    sizes = []

    def bind(copies):
        sizes.append([copy.numel() for copy in copies])
        return Endpoints([7, 9], 4096 * len(sizes))

    team = LocalTeam(2, endpoints=bind)
    team.zeros(5, tw.int32)
    assert (team.has_fabric, team.has_fabric_multicast, sizes[1:]) == (True, False, [[32, 32]])
    relay = Relay(team)
    relay.run(2, transport="unicast")
    relay.expect(2)
    with pytest.raises(ValueError, match="give one for each of the 3 ranks"):
        LocalTeam(3, endpoints=bind)


def put_rows(team, x, first):
    """A role's copy sends the lower half of a slot of its own."""
    index = first + tw.role_index()
    slots = tw.shared((4, 32), tw.int32, layout=ROW_MAJOR, slots=2)
    with team.barrier(index, transport="fabric") as barrier:
        slots[team.rank].store(tw.arange(N).reshape(4, 32) + 1000 * index)
        barrier.put(slots[team.rank][2:], x, 1 - team.rank, 64 * index)


@tw.kernel
def put_in_roles(team, x):
    tw.roles(tw.Role(put_rows, team, x, 2 * tw.program_id(), warps=2, copies=2))


def test_roles_put_slices_and_the_close_flushes_them():
    team = make(2, seed=2)
    x = team.zeros((4, 64), tw.int32)
    team.launch(put_in_roles, 2, x)
    team.check()
    for rank in team.ranks:
        np.testing.assert_array_equal(x[rank], np.arange(64, N) + 1000 * np.arange(4)[:, None])
