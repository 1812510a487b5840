"""Deadlocks, and what each warp waits for."""

from collections.abc import Callable
from typing import Any

from .._base.errors import DeadlockError, OverBudget, StepLimitError
from .._base.types import WARP, name_threads
from .scene import Barrier, Block, Place, Scene, fault

_PLACES_SHOWN = 8


def _barrier(scene: Scene, number: int, arrived: int, needed: int, threads: int) -> str:
    return f"barrier {number}: {arrived} of {needed} threads have arrived ({name_threads(threads)})"


def _cluster_barrier(scene: Scene, missing: Any) -> str:
    lacks = [f"{name_threads(threads)} of {scene.block(block)}" for block, threads in missing if threads]
    return f"the cluster barrier, which lacks {'; '.join(lacks)}"


def _mbarrier(
    scene: Scene, barrier: Barrier, phase: int, arrived: int, count: int, sources: Any, sizes: Any
) -> str:
    text = f"{scene.mbarrier(barrier)} to finish phase {phase}: {arrived} of {count} arrivals"
    for block, op, threads in sources:
        text += f"\n        from {name_threads(threads)} of {scene.block(block)} at {scene.ops[op]}"
    if sizes:
        text += f"\n        and it expects {sizes[0]} bytes; its copies bring {sizes[1]}"
    return text


def _registers(scene: Scene, wanted: int, own: int, held: tuple[int, ...], entry: int, spare: int) -> str:
    return (
        f"{wanted - own} more registers a thread, to have {wanted}: the warpgroups hold "
        f"{' + '.join(map(str, held))} of {len(held)} x {entry}, which leaves {spare}"
    )


def _memory(scene: Scene, seen: tuple[tuple[Place, int], ...]) -> str:
    listed = [f"{scene.place(place)}, which holds {value % 2**64}" for place, value in seen[:_PLACES_SHOWN]]
    return "; ".join(listed) + "; ..." * (len(seen) > _PLACES_SHOWN)


_AWAITED: dict[str, Callable[..., str]] = {
    "barrier": _barrier,
    "warp_barrier": lambda scene, needed: f"all of {name_threads(needed)} to reach a warp barrier",
    "cluster_barrier": _cluster_barrier,
    "mbarrier": _mbarrier,
    "partners": lambda scene, width: (
        f"the rest of its {'warp' if width == WARP else 'warpgroup'} to get there"
    ),
    "registers": _registers,
    "memory": _memory,
    "sleep": lambda scene: "nothing, asleep",
    "clock": lambda scene: "the clock",
}


def _describe(scene: Scene, blocks: Any) -> list[str]:
    """What each thread of a cluster is waiting for, or where it is running."""
    lines = []
    for block, states, exited in blocks:
        scene.culprit = block
        lines.append(f"  {scene.block(block)}:")
        for state, threads, pc, what in states:
            who, op = name_threads(threads), scene.launch.program.ops[pc]
            if state == "loops":
                lines.append(f"    {who}: in the loop at {op}")
            else:
                verb = "waits for" if state == "waits" else "keeps polling"
                lines.append(f"    {who} at {op}\n      {verb} {_AWAITED[what[0]](scene, *what[1:])}")
        if exited:
            lines.append(f"    {name_threads(exited)} exited")
    return lines


@fault(DeadlockError)
def all_wait(scene: Scene, blocks: Any) -> str:
    return "\n".join(["deadlock: every thread is waiting", *_describe(scene, blocks)])


@fault(StepLimitError)
def step_limit(scene: Scene, block: Block, limit: int, blocks: Any) -> str:
    heading = f"{scene.block(block)} has run more than {limit} steps, and may never end"
    return "\n".join([f"{heading}. If it would, raise `step_limit`", *_describe(scene, blocks)])


@fault(OverBudget)
def over_budget(scene: Scene, steps: int, started: int, clusters: int) -> str:
    size = scene.launches[0].cluster_blocks
    return f"took {steps:,} steps for {started * size:,} of its {clusters * size:,} blocks"


@fault(DeadlockError)
def all_poll(scene: Scene, clusters: Any, more: int, ranks: Any) -> str:
    lines = ["deadlock: every thread is waiting, or polls for a change that nobody will make"]
    lines += [line for blocks in clusters for line in _describe(scene, blocks)]
    if more:
        lines.append(f"  and {more} more")
    for launch, (waiting, resident) in zip(scene.launches, ranks, strict=True):
        if waiting:
            lines.append(
                f"  {waiting * launch.cluster_blocks} blocks cannot start: an H100 holds only "
                f"{launch.capacity * launch.cluster_blocks} of them at a time"
            )
        elif not resident:
            lines.append(f"  rank {launch.rank} has ended")
    return "\n".join(lines)
