"""What each process runs under torchrun, for test/distributed/test_torchrun.py.

Arguments: a folder for the group's store, and the backend.
"""

import datetime
import functools
import os
import sys

import torch
import torch.distributed as dist

from support.teams import Relay
from tilewright.distributed import Barrier, Failure, TorchTeam, all_reduce, default_team


def check_barriers(team, steps):
    relay, done = Relay(team, blocks=2), 0
    team.reset(epoch=2**32 - 5)
    for transport in ["unicast", "multimem"][: 1 + team.has_multicast]:
        relay.run(steps, transport=transport)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            relay.run(1, transport=transport)
        for _ in range(5):
            graph.replay()
        done += steps + 5
        relay.expect(done)
    if team.size == 1:
        return
    for cause, status in (("timeout", Barrier.TIMED_OUT), ("abort", Barrier.ABORTED)):
        relay.restart()
        if cause == "abort":
            team.abort()
        relay.run(2, dead=0, transport="unicast", timeout=0.2)
        if team.rank == 1:
            relay.expect(0, status)
            found = [(*failure[:3], failure.missing[:1]) for failure in team.failures()]
            assert found == [Failure(1, index, cause, (0,)) for index in range(2)], found
    team.reset()


def check_default_team():
    ones = torch.ones(100, device="cuda")
    with torch.inference_mode():  # This call makes the team and its workspace.
        all_reduce(ones)
    team = default_team()
    assert team._workspace is not None
    team.reset()
    assert (all_reduce(ones) == team.size).all()
    team.check()


def check_all_reduce(team, backend):
    for length in (1000, 1 << 20):
        generator = torch.Generator().manual_seed(length)
        terms = torch.randn(team.size, length, generator=generator).bfloat16().cuda()
        expected = functools.reduce(torch.add, terms.float())
        for chosen in (team, None):
            assert torch.equal(all_reduce(terms[team.rank], chosen), expected.bfloat16())
        if backend == "nccl":
            theirs = terms[team.rank].float()
            dist.all_reduce(theirs)
            torch.testing.assert_close(all_reduce(terms[team.rank].float(), team), theirs)
    team.check()


def main(folder, backend):
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store, patience = f"file://{folder}/group", datetime.timedelta(seconds=60)
    torch.cuda.set_device(rank if backend == "nccl" else 0)
    dist.init_process_group(backend, store, patience, world_size=size, rank=rank)
    team = TorchTeam(timeout=20)
    # Processes that share a GPU take turns on it, so each of their barriers takes milliseconds.
    check_barriers(team, 10_000 if backend == "nccl" else 20)
    check_default_team()
    check_all_reduce(team, backend)
    print(f"rank {rank} of {size} passed; multicast: {team.has_multicast}", flush=True)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
