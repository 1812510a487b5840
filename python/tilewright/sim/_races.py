"""Decides whether remembered accesses are ordered before a new one, and words the report if not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ._clocks import IN_FLIGHT, Knowledge, follow
from ._errors import Access, RaceError
from ._program import Op
from ._stamps import AGENT, ALIAS, ASYNC, CP_ASYNC, PROXY, SITE, SITE_SHIFT, STRONG, TICK_SHIFT, WRITE, Touch
from ._types import WARP, Array

if TYPE_CHECKING:
    from ._lanes import Lanes

GLOBAL = "global memory"
Stamped = tuple[int, int]  # a stamp, and the serial number of its cluster


def unordered(touch: Touch, stamps: Array, owners: Array | None) -> Array | None:
    """Which stamps the vectors alone do not put before `touch`; None if there is none."""
    agents, ticks, clocks = stamps & AGENT, stamps >> TICK_SHIFT, touch.x.cluster.clocks
    foreign = None if owners is None else (owners != touch.x.cluster.serial) & (owners != 0)
    if foreign is not None and np.count_nonzero(foreign):
        agents = np.where(foreign, 0, agents)
    if touch.vector is not None:
        late = touch.vector[agents] < ticks
    else:
        late = clocks.table[clocks.row[touch.threads], agents] < ticks
        if np.count_nonzero(late):
            late &= (agents != touch.threads) | (ticks == IN_FLIGHT)
    if foreign is not None:
        late |= foreign
    return late if np.count_nonzero(late) else None


def _by_view(touch: Touch, chosen: Array) -> Iterator[tuple[Array, Array]]:
    """Groups the chosen places by what their threads know: yields a vector and its places."""
    index, clocks = np.flatnonzero(chosen), touch.x.cluster.clocks
    if not len(index):
        return
    if touch.vector is not None:
        yield touch.vector, index
    elif touch.threads is not None:
        views = clocks.views(touch.threads[index])
        for view in np.unique(views):
            group = index[views == view]
            yield clocks.vector_of(touch.threads[group[0]]), group


def still_unordered(touch: Touch, stamps: Array, owners: Array | None, late: Array) -> Array:
    """Clears those of `late` that a chain of releases and acquires orders."""
    cluster = touch.x.cluster
    if not cluster.clocks.history.acquires or not np.count_nonzero(late):
        return late
    for vector, index in _by_view(touch, late):
        known = cluster.clocks.learned(vector, int(stamps[index].min() >> TICK_SHIFT))
        for serial in np.unique(owners[index]) if owners is not None else [cluster.serial]:
            if serial in known:
                theirs = index if owners is None else index[owners[index] == serial]
                late[theirs] = known[serial][1][stamps[theirs] & AGENT] < stamps[theirs] >> TICK_SHIFT
    return late


def narrowly_ordered(touch: Touch, stamps: Array, late: Array, rank: int) -> Array:
    """Which of `late`, in the shared memory of the block `rank`, an mbarrier at .cta scope orders."""
    clocks, ordered = touch.x.cluster.clocks, np.zeros_like(late)
    agents, ticks, layout = stamps & AGENT, stamps >> TICK_SHIFT, clocks.agents
    is_visitor = (agents < layout.threads) & (agents // layout.per_block != rank)
    for vector, index in _by_view(touch, late & ~is_visitor):
        ordered[index] = vector[clocks.narrow][agents[index]] >= ticks[index]
    return ordered


def first_unfenced(touch: Touch, stamps: Array, owners: Array | None, needs: Array) -> int:
    """The first of the accesses in `needs` with no proxy fence between it and `touch`; -1 if none."""
    x = touch.x
    needs = needs & (stamps & touch.stamp & STRONG == 0)
    if x.block.op.opcode.startswith("wgmma"):
        # PTX asks for a fence here too, but Triton's pipelines feed wgmma from cp.async without one.
        needs &= stamps & PROXY != CP_ASYNC
    if not np.count_nonzero(needs):
        return -1
    agents, ticks, clocks = stamps & AGENT, stamps >> TICK_SHIFT, x.cluster.clocks
    kind = "async" if touch.stamp & PROXY == ASYNC else "alias"
    # For a read of global memory, a fence for shared memory will do, and another cluster's needs none.
    by_vector = needs if owners is None else needs & (stamps & WRITE == 0)
    if owners is not None:
        needs &= ~by_vector | (owners == x.cluster.serial)
    for vector, index in _by_view(touch, needs & by_vector):
        needs[index] = vector[clocks.fenced][agents[index]] < ticks[index]
        if needs[index].any() and (own := clocks.learned(vector, 0).get(x.cluster.serial)):
            needs[index] &= own[1][clocks.fenced][agents[index]] < ticks[index]
    if owners is None:
        return int(needs.argmax()) if np.count_nonzero(needs) else -1
    for vector, index in _by_view(touch, needs):
        since = int(ticks[index].min())
        for fenced in _fenced(x, vector, since, kind):
            for serial, (_, covered) in fenced.items():
                theirs = index[owners[index] == serial]
                needs[theirs] &= covered[agents[theirs]] < ticks[theirs]
            if not np.count_nonzero(needs[index]):
                break
    return int(needs.argmax()) if np.count_nonzero(needs) else -1


def _fenced(x: Lanes, vector: Array, since: int, kind: str) -> Iterator[Knowledge]:
    """For each proxy fence that the holder of `vector` knows of, what was known at that fence."""
    clocks = x.cluster.clocks
    for history, held in [(clocks.history, vector), *clocks.learned(vector, since).values()]:
        for fence in reversed(history.proxy_fences.get(kind, ())):
            first = fence.thread // WARP * WARP
            fencers = fence.vector[first : first + WARP] == fence.tick
            if fence.tick >= since and (held[first : first + WARP][fencers] >= fence.tick).any():
                yield {history.serial: (history, fence.vector)}
                yield follow(history, fence.vector, since)


def between(
    touch: Touch,
    count: int,
    index: int,
    stamps: Array,
    owners: Array | None,
    memory: str,
    where: tuple[str, int],
    lacks_fence: bool = False,
) -> RaceError:
    """The race between place `index` of `touch` and the stamp remembered there."""
    serial = touch.x.cluster.serial
    first = int(stamps[index]), serial if owners is None else abs(int(owners[index]))
    second = int(touch.stamps(count)[index]), serial
    return race(
        touch.x, memory, where, first, second, _fence_remedy(first[0], second[0]) if lacks_fence else ""
    )


def race(
    x: Lanes, memory: str, where: tuple[str, int], first: Stamped, second: Stamped, remedy: str = ""
) -> RaceError:
    (earlier, earlier_op), (later, later_op) = _access(x, *first), _access(x, *second)
    remedy = remedy or _remedy(earlier, later, first, second, memory)
    error = RaceError(
        f"race in {memory}, at byte {where[1]} of {where[0]}:\n"
        f"  {_words(x, earlier)} at {earlier_op}\n  {_words(x, later)} at {later_op}\n{remedy}"
    )
    error.accesses, error.line = (earlier, later), later.line
    error.buffer, error.offset = where
    return error


def _access(x: Lanes, stamp: int, serial: int) -> tuple[Access, Op]:
    op, issuer = x.machine.sites[(stamp & SITE) >> SITE_SHIFT]
    launch, cluster = x.machine.cluster_of(serial)
    agent = stamp & AGENT
    thread = launch.agents.thread_of(agent) if issuer is None else issuer
    block, thread = divmod(thread, launch.agents.per_block)
    lane = thread % WARP if agent < launch.agents.threads and issuer is None else None
    kind = ("atomic " if stamp & STRONG else "") + ("write" if stamp & WRITE else "read")
    return Access(
        kind, op.line, op.opcode, launch.rank, launch.block_index(cluster, block), thread // WARP, lane
    ), op


def _words(x: Lanes, access: Access) -> str:
    lane = "" if access.lane is None else f" lane {access.lane}"
    rank = f" of rank {access.rank}" if len(x.machine.launches) > 1 else ""
    return f"{access.kind} by warp {access.warp}{lane} of block {access.block}{rank}"


def _fence_remedy(first: int, second: int) -> str:
    if ALIAS in (first & PROXY, second & PROXY):
        return (
            "One goes through a multicast address and the other does not: put `fence.proxy.alias` "
            "between them."
        )
    threads = "writers" if first & WRITE else "readers"
    return (
        f"The later access goes through the async proxy, and a proxy fence is missing: let the {threads} run "
        "`fence.proxy.async`, then synchronise, then issue it."
    )


def _remedy(earlier: Access, later: Access, first: Stamped, second: Stamped, memory: str) -> str:
    opcode, writes = earlier.instruction, first[0] & WRITE
    if first[1] != second[1]:
        scope = "gpu" if earlier.rank == later.rank else "sys"
        return (
            f"Nothing orders the two blocks. Hand the data over with a release and an acquire at .{scope} "
            "scope (relaxed is not enough), or use atomics on both sides."
        )
    if opcode.startswith("wgmma"):
        return (
            "The wgmma may still be reading its operand. Overwrite it only after `wgmma.wait_group`, "
            "and a barrier or mbarrier if another warp waited."
        )
    if "bulk_group" in opcode:
        wait = "cp.async.bulk.wait_group" + ("" if writes else ".read")
        return (
            f"The bulk copy may still be in flight. Its thread must run `{wait}` first, and others a "
            "barrier after that."
        )
    if ".bulk" in opcode or opcode.startswith("st.async"):
        return (
            "The copy may still be in flight. Wait for its mbarrier first, and check the phase of that "
            "wait and the number of bytes expected."
        )
    if first[0] >> TICK_SHIFT == IN_FLIGHT:
        return (
            "The cp.async may still be in flight. Its thread must first wait with `cp.async.wait_group` "
            "(others need a barrier after that), or the reader must wait for its mbarrier."
        )
    if first[0] >> TICK_SHIFT == second[0] >> TICK_SHIFT:
        return (
            "One instruction writes different values to one place. Give each thread its own place, or "
            "use an atomic."
        )
    if earlier.block != later.block:
        return (
            "Nothing orders the two blocks. Put a cluster barrier between them, or a remote mbarrier arrival "
            "and its wait, both with the scope .cluster. At the default scope, which tw.Mbarrier has, an "
            "arrival releases only its own block's shared memory."
        )
    if second[0] & PROXY == ASYNC and memory != GLOBAL and not writes:
        return (
            "The slot is overwritten while it may be in use. Let the copy's thread wait for the readers "
            "first, at a barrier or an mbarrier."
        )
    if earlier.warp == later.warp:
        return "Lanes of a warp need not run in step. Put `bar.warp.sync` or a barrier between the two."
    return "Nothing orders the two warps. Put a barrier (`bar.sync`) or an mbarrier between the two."
