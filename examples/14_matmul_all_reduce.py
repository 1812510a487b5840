"""Lesson 14: a matrix product fused with its reduction across GPUs.

In a tensor-parallel layer each rank holds a slice of K, so its product is one term of the result. Here a
block sends its tile of that term straight from registers to every rank, and adds up what it receives. The
tiles of other blocks are being multiplied meanwhile, and the host takes no part.

    python examples/14_matmul_all_reduce.py    # four ranks: on one GPU, or in the simulator
    torchrun --standalone --nproc-per-node=gpu examples/14_matmul_all_reduce.py
"""

import os
from typing import Any

import numpy as np
from running import has_gpu

import tilewright as tw
from tilewright.distributed import LocalTeam, Member, Peers, PerRank, SimulatedTeam, Team, TorchTeam

BLOCK_M, BLOCK_N, BLOCK_K = 64, 64, 32


@tw.kernel
def matmul_all_reduce(team: Member, a: tw.Tensor, b: tw.Tensor, out: tw.Tensor, inboxes: Peers) -> None:
    """`inboxes` has a tile for each block and each sender."""
    block, across = tw.program_id(), tw.cdiv(out.shape[1], BLOCK_N)
    # A block meets only the same block of the other ranks, so each has a barrier of its own.
    with team.barrier(block) as barrier:
        for tile in range(block, tw.cdiv(out.shape[0], BLOCK_M) * across, tw.num_programs()):
            m, n = tile // across * BLOCK_M, tile % across * BLOCK_N
            barrier.arrive()  # "My inbox is free." The news travels while the tensor cores work.
            term = tw.zeros((BLOCK_M, BLOCK_N), tw.float32)
            for k in range(0, a.shape[1], BLOCK_K):
                term = tw.dot(a.load((m, k), (BLOCK_M, BLOCK_K)), b.load((k, n), (BLOCK_K, BLOCK_N)), term)
            if barrier.wait() != barrier.PASSED:
                break  # A rank is missing. The host learns which from team.check().

            for inbox in inboxes:
                inbox.store((block, team.rank, 0, 0), term)
            if barrier.sync() != barrier.PASSED:  # Try sync("relaxed"): the simulator reports the race.
                break
            # All ranks add in the same order, and so get the same bits.
            total = tw.zeros((BLOCK_M, BLOCK_N), tw.float32)
            for sender in tw.static_range(team.size):
                total += inboxes.local.load((block, sender, 0, 0), (BLOCK_M, BLOCK_N))
            out.store((m, n), total)


def check(team: Team) -> None:
    def place(x: np.ndarray) -> Any:
        if isinstance(team, SimulatedTeam):
            return x
        import torch

        return torch.from_numpy(x).cuda()

    random = np.random.default_rng(0)
    a = random.standard_normal((team.size, 100, 48)).astype(np.float16)
    b = random.standard_normal((team.size, 48, 88)).astype(np.float16)
    blocks = 2  # Blocks wait for each other, so launch no more than the GPU holds at once.
    inboxes = team.zeros((blocks, team.size, BLOCK_M, BLOCK_N), tw.float32)
    outs = [place(np.zeros((100, 88), np.float32)) for _ in team.ranks]

    slices = (PerRank(place(x[rank]) for rank in team.ranks) for x in (a, b))
    team.launch(matmul_all_reduce, blocks, *slices, PerRank(outs), inboxes)

    results = [np.array(out.tolist()) for out in outs]  # On a GPU, this waits for the kernel.
    team.check()
    np.testing.assert_allclose(results[0], (a.astype(np.float64) @ b).sum(0), atol=1e-3)
    assert all((result == results[0]).all() for result in results)
    print(f"{team}: the product is numpy's on ranks {list(team.ranks)}.")


def main() -> None:
    if "LOCAL_RANK" not in os.environ:
        check(LocalTeam(4) if has_gpu() else SimulatedTeam(4))
        return
    import torch

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    check(TorchTeam())
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
