"""Times a barrier between two ranks that are resident on one GPU, beside a bare exchange of flags.

    python benchmarks/team_barrier.py

The bare exchange is one thread on each rank, with one release store and one acquire poll at system scope.
Latency depends on where a flag lies in L2, so every contender goes through the same number of places.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from timing import card, interleave, print_table

import tilewright as tw
from tilewright.distributed import LocalTeam, Member, Peers

_K = TypeVar("_K")
PLACES, STEPS = 16, 250
CASES = [  # The group, the block's warps, and the order.
    ("thread", 1, "acq_rel"),
    ("warp", 1, "acq_rel"),
    ("block", 4, "acq_rel"),
    ("block", 16, "acq_rel"),
    ("block", 4, "relaxed"),
]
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


def seconds_of(launch: Callable[[], Any]) -> float:
    import torch

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(10_000_000)  # About 5 ms, in which the host queues every rank.
    start.record()
    launch()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e-3


def microseconds(team: LocalTeam, launches: Mapping[_K, Callable[[], Any]]) -> dict[_K, float]:
    """The time of one step of each contender."""
    seconds = interleave({case: functools.partial(seconds_of, one) for case, one in launches.items()}, 9)
    team.check()
    return {case: time / (PLACES * STEPS) * 1e6 for case, time in seconds.items()}


def ours(team: LocalTeam, group: str, warps: int, order: str) -> Callable[[], Any]:
    return functools.partial(team.launch, barriers, 1, group, order, num_warps=warps)


def main() -> None:
    print(card())
    pair = LocalTeam(2, timeout=2)
    flags = pair.zeros((PLACES, 32), tw.int32)
    launches = {("bare exchange", 1, "acq_rel"): functools.partial(pair.launch, bare, 1, flags)}
    times = microseconds(pair, launches | {case: ours(pair, *case) for case in CASES})
    assert all(flags[rank][0, 2] < MOST_POLLS for rank in pair.ranks), "the two ranks did not run together"
    least = next(iter(times.values()))
    header = ["Group, on 2 ranks", "Warps", "Order", "Microseconds", "Over the bare exchange"]
    print_table(header, [[*case, time, time / least] for case, time in times.items()])

    rows = {}
    for team in (LocalTeam(size, timeout=2) for size in (4, 8)):
        rows |= microseconds(team, {team.size: ours(team, "block", 4, "acq_rel")})
    print_table(["Ranks, in blocks of 4 warps", "Microseconds"], rows.items())


if __name__ == "__main__":
    main()
