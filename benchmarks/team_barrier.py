"""Times a barrier between two ranks that are resident on one GPU, beside a bare exchange of flags.

    python benchmarks/team_barrier.py

The bare exchange is one thread on each rank, with one release store and one acquire poll at system scope.
Latency depends on where a flag lies in L2, so every contender goes through the same number of places.
"""

import functools
from collections.abc import Callable
from typing import Any

import tilewright as tw
from tilewright.distributed import LocalTeam, Member, Peers
from timing import card, gpu_seconds, print_table

PLACES, STEPS = 16, 250
MOST_POLLS = 5_000_000  # Of a whole launch, so that the bare exchange cannot hang.


@tw.kernel(num_warps=1)
def bare(team: Member, flags: Peers) -> None:
    """A row of `flags` is a cache line. It holds the flag, then the epoch and the polls that were in vain."""
    if tw.lane_id() == 0:
        polls = 0
        for place in range(PLACES):
            own, theirs, epoch = (
                flags.local[place].ptr,
                flags[1 - team.rank][place].ptr,
                flags.local[place, 1],
            )
            for _ in range(STEPS):
                epoch += 1
                tw.inline_ptx("st.release.sys.global.u32 [$0], $1;", theirs, epoch)
                poll = "ld.acquire.sys.global.u32 $0, [$1];"
                while (tw.inline_ptx(poll, own, dtype=tw.int32, pure=False) < epoch) & (polls < MOST_POLLS):
                    polls += 1
            flags.local[place, 1] = epoch
        flags.local[0, 2] = polls


@tw.kernel
def barriers(team: Member, group: str, order: str) -> None:
    if group != "thread" or tw.lane_id() == 0:
        for place in range(PLACES):
            with team.barrier(place, group=group) as barrier:
                for _ in range(STEPS):
                    barrier.sync(order)


def captured(launch: Callable[[], Any]) -> Callable[[], None]:
    import torch

    launch()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch()
    return graph.replay


def main() -> None:
    print(card())
    teams = {size: LocalTeam(size, timeout=2) for size in (2, 4, 8)}
    flags = teams[2].zeros((PLACES, 32), tw.int32)
    launches = {(2, "bare exchange", 1, "acq_rel"): functools.partial(teams[2].launch, bare, 1, flags)}
    cases = [
        (2, "thread", 1),
        (2, "warp", 1),
        (2, "block", 4),
        (2, "block", 16),
        (4, "block", 4),
        (8, "block", 4),
    ]
    for size, group, warps, order in [*((*case, "acq_rel") for case in cases), (2, "block", 4, "relaxed")]:
        launch = functools.partial(teams[size].launch, barriers, 1, group, order, num_warps=warps)
        launches[size, group, warps, order] = launch
    seconds = gpu_seconds({case: captured(launch) for case, launch in launches.items()}, calls=2)
    for team in teams.values():
        team.check()
    assert all(flags[rank][0, 2] < MOST_POLLS for rank in range(2)), "the two ranks did not run together"
    least = next(iter(seconds.values()))
    print_table(
        ["Ranks", "Group", "Warps", "Order", "Microseconds", "Over the bare exchange"],
        [[*case, time / (PLACES * STEPS) * 1e6, time / least] for case, time in seconds.items()],
    )


if __name__ == "__main__":
    main()
