"""Times all_reduce beside NCCL's, in place on bfloat16, with one process for each GPU of a machine.

    torchrun --standalone --nproc-per-node=gpu benchmarks/all_reduce.py

A time is that of the slowest rank's GPU. The host's time to queue the calls is left out for both.
"""

import argparse
import functools
import os

import torch
import torch.distributed as dist
from timing import card, gpu_seconds, print_table

from tilewright.distributed import TorchTeam, all_reduce

ALGORITHMS = ("one_shot", "two_shot", "auto")


def measure(team: TorchTeam, size: int) -> list[float]:
    """Microseconds for NCCL and for each of our algorithms, on `size` bytes."""
    # Sums of small integers are exact in any order, so the results must equal NCCL's.
    x = torch.randint(-2, 3, (size // 2,), device="cuda").bfloat16()
    expected = x.clone()
    dist.all_reduce(expected)
    contenders = {"nccl": functools.partial(dist.all_reduce, x)}
    for algorithm in ALGORITHMS:
        assert torch.equal(all_reduce(x, team, algorithm=algorithm), expected), (
            f"{algorithm} differs from NCCL"
        )
        contenders[algorithm] = functools.partial(all_reduce, x, team, out=x, algorithm=algorithm)
    times = torch.tensor(list(gpu_seconds(contenders, calls=20).values()), device="cuda")
    dist.all_reduce(times, dist.ReduceOp.MAX)
    team.check()
    return (times * 1e6).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--init-method", default="env://", help="how the processes find each other")
    options = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with torchrun; see --help")
    hardware, rank, size = card(), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl", options.init_method, world_size=size, rank=rank)
    team = TorchTeam(timeout=60)
    times = {1 << power: measure(team, 1 << power) for power in range(10, 29, 2)}
    if rank == 0:
        print(f"{size} x {hardware}; barriers by {'multimem' if team.has_multicast else 'unicast'}")
        header = [
            "KiB",
            *(f"{name}, microseconds" for name in ("NCCL", *ALGORITHMS)),
            "NCCL's time over auto's",
        ]
        print_table(header, [[count >> 10, *row, row[0] / row[-1]] for count, row in times.items()])
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
