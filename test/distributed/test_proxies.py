"""Data that goes through TMA or a multicast address needs the fences that naming its proxy gives."""

import numpy as np
import pytest

import tilewright as tw
from support.teams import make_team, to_host
from tilewright.distributed import SimulatedTeam

N = 128


def mine(team):
    return tw.arange(N) + 1000 * (team.rank + 1)


@tw.kernel
def tma_writes(team, box, out, proxy):
    staged = tw.shared((N,), tw.int32)
    staged.store(mine(team))
    with team.barrier(0) as barrier:
        tw.bulk_store(box[1 - team.rank].ptr, staged)
        barrier.sync(producer=proxy)
    out.local.store(0, box.local.load(0, N))


@tw.kernel
def tma_reads(team, box, out, proxy):
    staged, landed = tw.shared((N,), tw.int32), tw.Mbarrier()
    with team.barrier(0) as barrier:
        box[1 - team.rank].store(0, mine(team))
        barrier.sync(consumer=proxy)
    landed.arrive(expect=staged.nbytes)
    tw.bulk_load(box.local.ptr, staged, landed)
    landed.wait(0)
    out.local.store(0, staged.load())


@tw.kernel
def multicast_writes(team, box, out, proxy):
    with team.barrier(0) as barrier:
        tw.inline_ptx(
            "multimem.red.relaxed.sys.global.add.s32 [$0], $1;", box.multicast + tw.arange(N), mine(team)
        )
        barrier.sync(producer=proxy)
    out.local.store(0, box.local.load(0, N) - mine(team))


@tw.kernel
def multicast_reads(team, box, out, proxy):
    with team.barrier(0) as barrier:
        box.local.store(0, mine(team))
        barrier.sync(consumer=proxy)
    text = "multimem.ld_reduce.relaxed.sys.global.add.s32 $0, [$1];"
    total = tw.inline_ptx(text, box.multicast + tw.arange(N), dtype=tw.int32, pure=False)
    out.local.store(0, total - mine(team))


def swap(team, kernel, proxy):
    """Each of two ranks must get the other's numbers."""
    out = team.zeros(N, np.int32)
    team.launch(kernel, 1, team.zeros(N, np.int32), out, proxy)
    for rank in range(2):
        np.testing.assert_array_equal(to_host(out[rank]), np.arange(N) + 1000 * (2 - rank))


@pytest.mark.parametrize("kernel", [tma_writes, tma_reads], ids=lambda kernel: kernel.__name__)
def test_async(device, kernel):
    swap(make_team(device, 2), kernel, "async")


@pytest.mark.parametrize("kernel", [multicast_writes, multicast_reads], ids=lambda kernel: kernel.__name__)
def test_alias(kernel):
    swap(SimulatedTeam(2, multicast=True, seed=1), kernel, "alias")


@pytest.mark.parametrize(
    "kernel", [tma_writes, tma_reads, multicast_writes, multicast_reads], ids=lambda kernel: kernel.__name__
)
def test_the_generic_proxy_alone_is_a_race(kernel):
    with pytest.raises(tw.sim.RaceError):
        swap(SimulatedTeam(2, multicast=True), kernel, "generic")
