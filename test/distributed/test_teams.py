"""A team's arguments, the code that it compiles to, and what it refuses."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
from support.teams import make_team, to_host
from tilewright.distributed import Failure, PerRank, SimulatedTeam, TeamError


@tw.kernel
def shift(team, x, value):
    x[team.rank + 1].store(0, tw.full(4, value, tw.float16))


def test_a_run_time_rank_outside_the_team_has_no_elements(device):
    team = make_team(device, 3)
    x = team.zeros(3, np.float16)
    team.launch(shift, 1, x, value=PerRank([1.5, 2.5, 3.5]))
    assert [to_host(x[rank]).tolist() for rank in range(3)] == [[0] * 3, [1.5] * 3, [2.5] * 3]


@tw.kernel
def shift_by_tma(team, x):
    staged = tw.shared(16, tw.int32)
    staged.store(team.rank + 1)
    tw.tma_store(x[team.rank + 1], 0, staged)


def test_tma_takes_a_run_time_rank(device):
    team = make_team(device, 3)
    x = team.zeros(16, np.int32)
    team.launch(shift_by_tma, 1, x)
    assert [to_host(x[rank]).tolist() for rank in range(3)] == [[rank] * 16 for rank in range(3)]


@tw.kernel
def use(team, action, group=None, transport="auto"):
    with team.barrier(tw.program_id(), group=group, transport=transport) as barrier:
        action(barrier)


@pytest.mark.parametrize(
    ("target", "transport", "has_multimem"),
    [
        ("sm_80", "auto", False),
        ("sm_90a", "auto", True),
        ("sm_90a", "unicast", False),
        ("sm_100a", "multimem", True),
    ],
)
def test_the_choice_of_transport_assembles(target, transport, has_multimem):
    proxy = "alias" if has_multimem else "generic"
    member = SimulatedTeam(8, multicast=True)._member(0)
    kernel = use.compile(member, lambda b: b.sync(producer=proxy), transport=transport, target=target)
    assert ("multimem.red.release.sys" in kernel.asm["ptx"]) == has_multimem
    assert kernel.asm["cubin"].startswith(b"\x7fELF")
    assert "team barrier" in str(kernel.explain())


@pytest.mark.parametrize(
    ("action", "options", "text"),
    [
        (lambda b: b.wait(), {}, "wait has no arrival before it"),
        (lambda b: (b.arrive(), b.sync()), {}, "sync follows an arrival that has had no wait"),
        (lambda b: b.arrive(), {}, "close follows an arrival that has had no wait"),
        (lambda b: (b.close(), b.sync()), {}, "sync comes after the barrier was closed"),
        (lambda b: b.sync("seq_cst"), {}, "the order is 'seq_cst'; choose from"),
        (lambda b: (b.arrive("acquire"), b.wait()), {}, "cannot acquire"),
        (lambda b: (b.arrive(), b.wait("release")), {}, "cannot release"),
        (lambda b: b.sync(producer="fabric"), {}, "the fabric proxy needs sm_100a, but the target is sm_90a"),
        (lambda b: b.sync("relaxed", consumer="fabric"), {}, "its fence would order nothing"),
        (lambda b: b.sync(timeout=1, timeout_cycles=1), {}, "both timeout and timeout_cycles"),
        (lambda b: b.sync(timeout_cycles=-1), {}, "give a number of cycles"),
        (lambda b: b.sync(may_retry=tw.program_id() > 0), {}, "give True or False, at compile time"),
        (lambda b: (b.arrive(), b.retry()), {}, "retry follows an arrival that has had no wait"),
        (lambda b: None, {"transport": "fabric"}, "needs logical endpoints, which this team lacks"),
        (lambda b: b.sync(consumer="async"), {"target": "sm_80"}, "the async proxy needs sm_90a"),
        (lambda b: b.sync(timeout=-1), {}, "give one number of seconds"),
        (lambda b: tw.roles(tw.Role(b.sync)), {}, "opened outside this role"),
        (lambda b: b.sync() if tw.warp_id() == 0 else 0, {}, "all threads of the barrier's group must"),
        (lambda b: b.sync(), {"group": "warp"}, "every warp here opens the barrier of the same index"),
        (lambda b: b.sync(), {"group": "thread"}, "every thread here opens"),
        (lambda b: None, {"group": "role"}, "a block runs this code"),
        (lambda b: None, {"transport": "multimem"}, "needs multicast addresses, which this team lacks"),
    ],
)
def test_mistakes_in_a_kernel(action, options, text):
    with pytest.raises(tw.CompileError, match=rf"(?s)test_teams.py:\d+.*{text}"):
        SimulatedTeam(2).launch(use, 1, action, **options)


@tw.kernel
def apply(team, x, action):
    action(team, x)


def open_twice(team, x):
    with team.barrier(tw.program_id()) as outer:
        with team.barrier(tw.program_id()) as inner:
            inner.sync()
        outer.sync()


@pytest.mark.parametrize(
    ("action", "text"),
    [
        (lambda team, x: team.barrier(4), "there is no barrier 4: the team has 0 to 3"),
        (lambda team, x: team.barrier(0).sync(), "never closed"),
        (lambda team, x: x[2], "there is no rank 2"),
        (lambda team, x: x.multicast, "no multicast address"),
        (lambda team, x: x.store(0, 1), r"a symmetric array has no attribute 'store'.*x\.local"),
        (open_twice, "this barrier is open already"),
    ],
)
def test_what_a_team_lacks(action, text):
    team = SimulatedTeam(2, barriers=4)
    with pytest.raises(tw.CompileError, match=text):
        team.launch(apply, 1, team.zeros(4, tw.int8), action)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda team: SimulatedTeam(0), ValueError, "size is 0; choose from 1 to 256"),
        (lambda team: SimulatedTeam(2, barriers=1.5), TypeError, "barriers must be an integer"),
        (lambda team: SimulatedTeam(2, timeout=float("nan")), ValueError, "the timeout is nan"),
        (lambda team: team.reset(epoch=2**32), ValueError, "the epoch is 4294967296"),
        (lambda team: team.zeros((2, -1), "int8"), ValueError, "negative extent"),
        (lambda team: team.zeros(2.5, "int8"), TypeError, "the shape is 2.5"),
        (lambda team: team.zeros(np.array([2, 3]), "int8")[2], IndexError, "there is no rank 2"),
        (lambda team: SimulatedTeam(2, delays=[0, 1]), TypeError, "map ranks to seconds"),
        (lambda team: team.zeros(2, np.complex64), TypeError, "no dtype complex64"),
        (lambda team: team.launch(print, 1), TypeError, "marked @tw.kernel"),
        (lambda team: team.launch(shift, 1, team, 1), TypeError, "leave the team out"),
        (lambda team: team.launch(shift, 1, PerRank([1]), 1), ValueError, "has 1 values"),
        (
            lambda team: team.launch(shift, 1, SimulatedTeam(2).zeros(1, "int8"), 1),
            ValueError,
            "another team",
        ),
    ],
)
def test_mistakes_on_the_host(call, error, text):
    with pytest.raises(error, match=text):
        call(SimulatedTeam(2))


def test_an_error_crosses_processes():
    error = pickle.loads(pickle.dumps(TeamError([Failure(0, 7, "abort", (1, 3))])))
    assert str(error).startswith("barrier 7 was aborted on rank 0, waiting for ranks 1, 3\n")


def test_simulating_needs_no_torch():
    program = (
        "import sys; sys.modules['torch'] = None; import numpy as np, tilewright as tw;"
        "print(tw.distributed.simulate_all_reduce([np.ones(2), np.ones(2)])[1])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], env=os.environ, text=True) == "[2. 2.]\n"


@pytest.mark.gpu
def test_a_team_from_inference_mode_works_outside_it():
    import torch

    terms = [torch.ones(100, device="cuda") for _ in range(2)]
    with torch.inference_mode():
        team = tw.distributed.LocalTeam(2)
        array = team.zeros(4, tw.float32)
        tw.distributed.all_reduce(terms, team)
    team.reset()
    array[0].fill_(1)
    assert all((total == 2).all() for total in tw.distributed.all_reduce(terms, team))
