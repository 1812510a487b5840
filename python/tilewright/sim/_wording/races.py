"""Races on memory, and what would order their two accesses."""

from typing import Any, NamedTuple

from .._base.errors import Access, RaceError, SimulationError
from .._base.types import SPACES, WARP
from .scene import Block, Memory, Scene, fault


class _Side(NamedTuple):
    """An access, as the engine describes it."""

    launch: int
    cluster: int
    thread: int  # in the cluster
    is_thread: int  # and not a warp or an asynchronous unit
    op: int
    writes: int
    is_strong: int
    proxy: str
    tick: int | None  # None while it is in flight

    def block(self, scene: Scene) -> Block:
        return self.launch, self.cluster, self.thread // scene.launches[self.launch].threads

    def access(self, scene: Scene) -> Access:
        op, index = scene.ops[self.op], scene.block_index(self.block(scene))
        warp, lane = divmod(self.thread % scene.launches[self.launch].threads, WARP)
        kind = "atomic " * self.is_strong + ("write" if self.writes else "read")
        return Access(kind, op.line, op.opcode, self.launch, index, warp, lane if self.is_thread else None)

    def words(self, scene: Scene, more: str = "") -> str:
        access = self.access(scene)
        lane = "" if access.lane is None else f" lane {access.lane}"
        block = scene.block(self.block(scene))
        return f"{access.kind} by warp {access.warp}{lane} of {block}{more} at {scene.ops[self.op]}"


def _error(
    title: str, where: tuple[str, int], lines: list[str], accesses: tuple[Access, Access]
) -> RaceError:
    error = RaceError(
        f"race in {title}, at byte {where[1]} of {where[0]}:\n  {lines[0]}\n  {lines[1]}\n{lines[2]}"
    )
    error.accesses, error.line = accesses, accesses[1].line
    error.buffer, error.offset = where
    return error


@fault(RaceError)
def race(scene: Scene, memory: Memory, offset: int, earlier: Any, later: Any, lacks_fence: int) -> RaceError:
    first, second = _Side(*earlier), _Side(*later)
    scene.culprit = second.block(scene)
    space = SPACES[memory[0]]
    title = f"{space} memory"
    if space == "shared" and scene.launch.cluster_blocks > 1:
        title = f"the shared memory of {scene.block((second.launch, second.cluster, memory[1]))}"
    remedy = _fence_remedy(scene, first, second) if lacks_fence else _remedy(scene, first, second, space)
    lines = [first.words(scene), second.words(scene), remedy]
    error = _error(title, scene.locate((memory, offset)), lines, (first.access(scene), second.access(scene)))
    error._space, error._distance = space, "fence" if lacks_fence else distance(scene, first, second)
    return error


def distance(scene: Scene, first: _Side, second: _Side) -> str:
    """Who makes the two accesses."""
    if first.block(scene) != second.block(scene):
        return "blocks"
    if first.tick is None or first.proxy != "generic" or second.proxy != "generic":
        return "copy"
    if first.tick == second.tick:
        return "instruction"
    return "lanes" if first.thread // WARP == second.thread // WARP else "warps"


@fault(RaceError)
def overlap(scene: Scene, memory: Memory, offset: int, age: int, earlier: Any, later: Any) -> RaceError:
    first, second, before = _Side(*earlier), _Side(*later), scene.earlier[age]
    scene.culprit = second.block(scene)
    lines = [
        first.words(before, f" of the earlier launch of `{before.launches[0].program.name}`"),
        second.words(scene),
        "This is a dependent launch, which can start while the earlier one is running. Run "
        f"{scene.term('griddepcontrol.wait')} before the access.",
    ]
    accesses = first.access(before), second.access(scene)
    return _error("global memory", scene.locate((memory, offset)), lines, accesses)


@fault(SimulationError)
def suspected(scene: Scene, suspicion: Any, later: Any, blind_reads: tuple[int, ...]) -> SimulationError:
    """A never-written value is reported, unless its read turned out to race with a write to come."""
    error = scene.error(*later) if later else None
    blind = {(scene.ops[op].line, scene.ops[op].opcode) for op in blind_reads}
    if isinstance(error, RaceError) and any((a.line, a.instruction) in blind for a in error.accesses[:1]):
        return error
    return scene.error(*suspicion)


def _fence_remedy(scene: Scene, first: _Side, second: _Side) -> str:
    if "fabric" in (first.proxy, second.proxy):
        side, pair = (
            ("producer", "generic::fabric") if first.proxy == "fabric" else ("consumer", "fabric::generic")
        )
        remedy = (
            f'pass {side}="fabric" to both the arrival and the wait of the barrier between them'
            if scene.is_python
            else f"run `fence.proxy.{pair}.alias.release.sys` after the first, then synchronise, then run "
            "its `.acquire` form before the second"
        )
        return f"Only one goes through the fabric proxy, and a proxy fence is missing: {remedy}."
    if "alias" in (first.proxy, second.proxy):
        return (
            "One goes through a multicast address and the other does not: put `fence.proxy.alias` "
            "between them."
        )
    threads = "writers" if first.writes else "readers"
    return (
        f"The later access goes through the async proxy, and a proxy fence is missing: let the {threads} run "
        f"{scene.term('fence.proxy.async')}, then synchronise, then issue it."
    )


def _remedy(scene: Scene, first: _Side, second: _Side, space: str) -> str:
    opcode, term = scene.ops[first.op].opcode, scene.term
    if opcode.startswith("fabric") and not first.writes:
        return (
            "The fabric operation may still be reading its source. Its thread must run `fabric.submit` and "
            "`fabric.wait` first, and others a barrier after that."
        )
    if opcode.startswith("fabric"):
        return (
            "The put may still be in flight. Read it only after the next sync of its barrier, with a release "
            "and an acquire."
            if scene.is_python
            else "The fabric operation may still be in flight. Its thread must submit it and flush it, by a "
            "wait for its mbarrier, and only then hand the data over with a release and an acquire."
        )
    if first[:2] != second[:2]:
        scope = "gpu" if first.launch == second.launch else "sys"
        return (
            f"Nothing orders the two blocks. Hand the data over with a release and an acquire at .{scope} "
            "scope (relaxed is not enough), or use atomics on both sides."
        )
    if opcode.startswith("wgmma"):
        return (
            "The wgmma may still be reading its operand. Overwrite it only after "
            f"{term('wgmma.wait_group')}, and a barrier or mbarrier if another warp waited."
        )
    if "bulk_group" in opcode:
        wait = term("cp.async.bulk.wait_group" + ("" if first.writes else ".read"))
        return (
            f"The bulk copy may still be in flight. Its thread must run {wait} first, and others a "
            "barrier after that."
        )
    if ".bulk" in opcode or opcode.startswith("st.async"):
        return (
            "The copy may still be in flight. Wait for its mbarrier first, and check the phase of that "
            "wait and the number of bytes expected."
        )
    if first.tick is None:
        return (
            "The cp.async may still be in flight. Its thread must first wait with "
            f"{term('cp.async.wait_group')} (others need a barrier after that), or the reader must wait for "
            "its mbarrier."
        )
    if first.tick == second.tick:
        return (
            "One instruction writes different values to one place. Give each thread its own place, or "
            "use an atomic."
        )
    if first.block(scene) != second.block(scene):
        return (
            f"Nothing orders the two blocks. Put {scene.cluster_barrier} between them, or a remote mbarrier "
            "arrival and its wait, both with the scope .cluster. At the default scope, which tw.Mbarrier "
            "has, an arrival releases only its own block's shared memory."
        )
    if second.proxy == "async" and space != "global" and not first.writes:
        return (
            "The slot is overwritten while it may be in use. Let the copy's thread wait for the readers "
            "first, at a barrier or an mbarrier."
        )
    if first.thread // WARP == second.thread // WARP:
        return (
            f"Lanes of a warp need not run in step. Put {term('bar.warp.sync')} or a barrier between the two."
        )
    return f"Nothing orders the two warps. Put a barrier ({term('bar.sync')}) or an mbarrier between the two."
