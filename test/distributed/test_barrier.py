"""The barrier's promises, in the simulator and with ranks that are resident together on one GPU."""

import threading

import numpy as np
import pytest

import tilewright as tw
from support.teams import STATUS, Relay, make_team, to_host
from tilewright.distributed import Barrier, Failure, LocalTeam, SimulatedTeam, TeamError

GROUPS = ["block", "role", "warp", "thread"]
TRANSPORTS = pytest.mark.parametrize("multicast", [False, True], ids=["unicast", "multimem"])


@TRANSPORTS
@pytest.mark.parametrize("size", range(1, 9))
def test_every_size_through_the_wrap_under_many_schedules(size, multicast):
    team = SimulatedTeam(size, barriers=2, multicast=multicast)
    team.reset(epoch=2**32 - 3)
    relay = Relay(team)
    for team.seed in range(4):
        team.delays = {team.seed % size: 1e-4 * team.seed}
        relay.run(2)
    relay.expect(8)
    assert team.failures() == []


@TRANSPORTS
@pytest.mark.parametrize("epoch", [2**31 - 2, 2**32 - 7, 2**32 - 1])
def test_a_fast_rank_enters_the_next_barrier_before_a_slow_one_has_left(epoch, multicast):
    team = SimulatedTeam(3, barriers=2, multicast=multicast)
    relay = Relay(team, blocks=2)
    for team.seed in range(1, 5):
        team.reset(epoch=epoch)
        relay.run(3, split=True)
    relay.expect(12)


@tw.kernel(num_warps=1)
def dawdle(team, out):
    """Rank 0 looks at barrier 0 only when the others have arrived there a second time."""
    with team.barrier(0) as main, team.barrier(1) as side:
        main.arrive()
        if team.rank == 0:
            side.sync()
            main.wait()
            main.sync()
        else:
            main.wait()
            main.arrive()
            side.sync()
            main.wait()
    out.local[0] = 10 + main.status + side.status


@TRANSPORTS
def test_a_peer_one_epoch_ahead_across_the_wrap(multicast):
    team = SimulatedTeam(3, barriers=2, multicast=multicast)
    out = team.zeros(1, np.int32)
    for epoch in (0, 2**32 - 2, 2**32 - 4):
        team.reset(epoch=epoch)
        team.launch(dawdle, 1, out)
        assert [out[rank][0] for rank in team.ranks] == [10] * 3


@pytest.mark.parametrize("group", GROUPS)
def test_groups(device, group):
    team = make_team(device, 3)
    team.reset(epoch=2**32 - 2)
    relay, steps = Relay(team, blocks=2 if device.is_gpu else 1), 1000 if device.is_gpu else 2
    relay.run(steps, group=group)
    relay.run(steps, group=group)
    relay.expect(2 * steps)


@pytest.mark.parametrize("group", GROUPS[1:3])
def test_groups_with_multimem(group):
    relay = Relay(SimulatedTeam(2, multicast=True, seed=5))
    relay.run(3, group=group)
    relay.expect(3)


@tw.kernel(num_warps=2)
def meet(team, dead: tw.int32, group):
    if team.rank != dead and (group != "thread" or tw.warp_id() + tw.lane_id() == 0):
        with team.barrier(1, group=group) as barrier:
            barrier.sync()
            barrier.sync()


@TRANSPORTS
def test_one_thread_of_a_block_as_the_group(multicast):
    team = SimulatedTeam(4, multicast=multicast, timeout=1e-3, seed=2)
    team.launch(meet, 1, -1, "thread")
    team.check()
    team.launch(meet, 1, 3, "thread")
    assert team.failures() == [Failure(r, 1, "timeout", None if multicast else (3,)) for r in range(3)]


def test_more_peers_than_lanes():
    team = SimulatedTeam(35, barriers=2, timeout=1e-4)
    team.launch(meet, 1, -1, "block")
    team.check()
    team.launch(meet, 1, 34, "block")
    assert team.failures() == [Failure(rank, 1, "timeout", (34,)) for rank in range(34)]


def test_each_transport_keeps_its_own_epoch():
    relay = Relay(SimulatedTeam(3, multicast=True, seed=1, delays={1: 1e-4}))
    for steps, transport in [(1, "unicast"), (2, "multimem"), (2, "unicast"), (1, "auto")]:
        relay.run(steps, transport=transport)
    relay.expect(6)


@TRANSPORTS
@pytest.mark.parametrize("order", ["relaxed", "release", "acquire"])
def test_data_handed_over_without_both_halves_is_a_race(order, multicast):
    relay = Relay(SimulatedTeam(2, multicast=multicast))
    with pytest.raises(tw.sim.RaceError, match=r"(?s)of rank 0.*release and an acquire at \.sys"):
        relay.run(1, order=order)


def test_a_team_can_go_on_after_a_race():
    relay = Relay(SimulatedTeam(3))
    with pytest.raises(tw.sim.RaceError):
        relay.run(2, order="relaxed")
    relay.run(3)
    relay.expect(3)


def test_two_groups_with_one_index_are_a_race():
    with pytest.raises(tw.sim.RaceError, match="_signals"):
        SimulatedTeam(2).launch(meet, 2, -1, "block")


@pytest.mark.parametrize("group", GROUPS)
def test_a_dead_rank_is_named_and_a_reset_recovers(device, group):
    team = make_team(device, 3)
    relay = Relay(team)
    relay.run(1, group=group, timeout=5.0)
    relay.run(3, dead=1, group=group, timeout=0.01)
    relay.expect(1, Barrier.TIMED_OUT, ranks=[0, 2])
    barriers = range({"block": 1, "role": 2, "warp": 4, "thread": 128}[group])
    assert team.failures() == [Failure(r, index, "timeout", (1,)) for r in (0, 2) for index in barriers]
    with pytest.raises(TeamError, match="barrier 0 timed out on rank 0, waiting for rank 1"):
        relay.run(1)
    relay.restart()
    relay.run(2, group=group, timeout=5.0)
    relay.expect(2)


@TRANSPORTS
@pytest.mark.parametrize("seed", range(3))
def test_a_rank_later_than_the_timeout(seed, multicast):
    team = SimulatedTeam(3, multicast=multicast, timeout=0.01, seed=seed, delays={seed: 0.1})
    relay, others = Relay(team), [rank for rank in range(3) if rank != seed]
    relay.run(3)
    relay.expect(0, Barrier.TIMED_OUT, ranks=others)
    # The late rank finds the first arrivals, and no more: a failed barrier stops signalling.
    relay.expect(1, Barrier.TIMED_OUT, ranks=[seed])
    missing = [tuple(others) if rank == seed else (seed,) for rank in range(3)]
    assert [failure.missing for failure in team.failures()] == ([None] * 3 if multicast else missing)


@TRANSPORTS
@pytest.mark.parametrize("seed", range(3))
def test_abort_in_the_simulator(seed, multicast):
    team = SimulatedTeam(3, multicast=multicast, seed=seed)
    relay = Relay(team)
    team.abort(after=0.002)
    relay.run(3, dead=2)
    relay.expect(0, Barrier.ABORTED, ranks=[0, 1])
    assert team.failures() == [Failure(rank, 0, "abort", None if multicast else (2,)) for rank in (0, 1)]
    relay.restart()
    team.delays = {0: 0.001}
    relay.run(3)
    relay.expect(3)


@tw.kernel(num_warps=1)
def reopen(team, out, index):
    if team.rank == 0:
        with team.barrier(index) as barrier:
            barrier.sync(timeout=1e-4)
        with team.barrier(index) as barrier:
            out.local[0] = barrier.status
            out.local[1] = barrier.sync()


@pytest.mark.parametrize(
    ("index", "status", "failure"),
    [
        (3, Barrier.TIMED_OUT, Failure(0, 3, "timeout", (1,))),
        (4, Barrier.NO_SUCH_INDEX, Failure(0, 4, "index", None)),
        (-1, Barrier.NO_SUCH_INDEX, Failure(0, -1, "index", None)),
        (2**32, Barrier.NO_SUCH_INDEX, Failure(0, 2**31 - 1, "index", None)),
    ],
)
def test_a_failure_outlives_the_close(device, index, status, failure):
    team = make_team(device, 2, barriers=4)
    out = team.zeros(2, "int32")
    team.launch(reopen, 1, out, index)
    assert to_host(out[0]).tolist() == [status, status]
    assert team.failures() == [failure]


@pytest.mark.gpu
@pytest.mark.parametrize("size", [2, 4, 8])
def test_a_million_barriers(size):
    team = LocalTeam(size, timeout=2)
    team.reset(epoch=2**32 - 500_000)
    relay = Relay(team)
    relay.run(1_000_000)
    relay.expect(1_000_000)


@pytest.mark.gpu
@pytest.mark.parametrize("size", [2, 4, 8])
def test_graph_replay(size):
    import torch

    relay = Relay(LocalTeam(size, timeout=2), blocks=2)
    relay.run(3)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        relay.run(3)
    for _ in range(500):
        graph.replay()
    relay.expect(3 * 501)
    relay.restart()
    graph.replay()
    relay.expect(3)


@pytest.mark.gpu
def test_abort_from_another_thread():
    team = LocalTeam(4, timeout=3)
    relay = Relay(team)
    relay.run(1)
    relay.run(1000, dead=2)
    timer = threading.Timer(0.05, team.abort)
    timer.start()
    assert relay.row(STATUS, 0) == {Barrier.ABORTED}
    timer.join()
    relay.expect(1, Barrier.ABORTED, ranks=[0, 1, 3])
    assert team.failures() == [Failure(rank, 0, "abort", (2,)) for rank in (0, 1, 3)]
    relay.restart()
    relay.run(5)
    relay.expect(5)
