"""Waits that never run out, that count cycles, and that are tried again."""

import math
import time

import pytest

import tilewright as tw
from support.teams import make_team, to_host
from tilewright.distributed import Barrier, Failure, SimulatedTeam


@tw.kernel
def alone(team, status, action, values=()):
    """Only rank 0 comes."""
    if team.rank == 0:
        with team.barrier(0) as barrier:
            action(barrier, *values)
        status.local[0] = barrier.status


def run_alone(team, action, *values):
    status = team.zeros(1, tw.int32)
    team.launch(alone, 1, status, action, values)
    return status


@pytest.mark.parametrize(
    ("action", "timeout"),
    [
        (lambda b, _: b.sync(timeout=math.inf), 1e-3),
        (lambda b, seconds: b.sync(timeout=seconds), 1e-3),
        (lambda b, _: b.sync(timeout_cycles=math.inf), 1e-3),
        (lambda b, cycles: b.sync(timeout_cycles=cycles), 1e-3),
        (lambda b, _: b.sync(), math.inf),
    ],
    ids=["constant", "run-time", "cycles", "run-time cycles", "team"],
)
def test_an_endless_wait_ends_only_by_an_abort(device, action, timeout):
    team = make_team(device, 2, timeout=timeout)
    if not device.is_gpu:
        team.abort(after=60)
    status = run_alone(team, action, math.inf)
    if device.is_gpu:
        time.sleep(0.05)
        team.abort()
    assert to_host(status[0])[0] == Barrier.ABORTED
    assert team.failures() == [Failure(0, 0, "abort", (1,))]


def test_infinity_is_the_timeout_that_no_time_exceeds():
    team = SimulatedTeam(2)
    arguments = team._member(0), team.zeros(1, tw.int32)._peers(0)
    ptx = alone.compile(*arguments, lambda b: b.sync(timeout=math.inf)).asm["ptx"]
    assert str(10**18) not in ptx
    assert str(10**18) in alone.compile(*arguments, lambda b: b.sync(timeout=1e9)).asm["ptx"]


@pytest.mark.parametrize(
    "action", [lambda b, _: b.sync(timeout_cycles=5e4), lambda b, n: b.sync(timeout_cycles=n)]
)
@pytest.mark.parametrize("cycles", [50_000, 5e4])
def test_a_timeout_in_cycles(device, action, cycles):
    team = make_team(device, 2)
    assert to_host(run_alone(team, action, cycles)[0])[0] == Barrier.TIMED_OUT
    assert team.failures() == [Failure(0, 0, "timeout", (1,))]


@tw.kernel
def persist(team, box, out, transport, cycles: tw.int64, tries: tw.int32):
    with team.barrier(0, transport=transport) as barrier:
        box.local[0] = team.rank + 10
        barrier.sync(timeout_cycles=cycles, may_retry=True)
        made = 0
        while barrier.status == Barrier.PENDING and made < tries:
            barrier.retry(timeout_cycles=cycles, may_retry=True)
            made += 1
        if barrier.status == Barrier.PASSED:
            out.local[0] = box[1 - team.rank][0]
            barrier.retry()  # Nothing is pending, so this must not take an epoch.
            barrier.sync()
    out.local[1] = made


def run_persist(team, transport, cycles, tries):
    out = team.zeros(2, tw.int32)
    team.launch(persist, 1, team.zeros(1, tw.int32), out, transport, cycles, tries)
    return [to_host(out[rank]).tolist() for rank in team.ranks]


@pytest.mark.parametrize("transport", ["unicast", "multimem", "fabric", "fabric_multimem"])
def test_a_retry_passes_once_the_late_rank_has_come(transport):
    team = SimulatedTeam(2, multicast=True, fabric="fabric" in transport, delays={1: 0.01}, seed=1)
    for _ in range(2):
        (first, tries), (second, _) = run_persist(team, transport, 10**6, 1000)
        assert (first, second, team.failures()) == (11, 10, [])
        assert 0 < tries < 1000


def test_retries_with_no_patience(device):
    team = make_team(device, 2)
    assert [row[0] for row in run_persist(team, "unicast", 0, 2**31 - 1)] == [11, 10]
    team.check()


def test_a_wait_that_stays_pending_times_out_at_the_close():
    team = SimulatedTeam(2, delays={1: 1.0})
    assert run_persist(team, "unicast", 1000, 3)[0] == [0, 3]
    assert team.failures()[0] == Failure(0, 0, "timeout", (1,))


@pytest.mark.parametrize(
    "then",
    [lambda b: b.sync(), lambda b: b.retry(timeout=0), lambda b: (b.retry(timeout=0), b.retry())],
    ids=["sync", "retry", "retry after a failure"],
)
def test_what_follows_a_pending_wait_can_time_out(device, then):
    team = make_team(device, 2)
    status = run_alone(team, lambda b: (b.sync(timeout=0, may_retry=True), then(b)))
    assert to_host(status[0])[0] == Barrier.TIMED_OUT
    assert team.failures() == [Failure(0, 0, "timeout", (1,))]


def test_an_abort_is_final_even_with_may_retry(device):
    team = make_team(device, 2)
    team.abort()
    status = run_alone(team, lambda b: (b.sync(may_retry=True), b.retry()))
    assert to_host(status[0])[0] == Barrier.ABORTED
    assert team.failures() == [Failure(0, 0, "abort", (1,))]
