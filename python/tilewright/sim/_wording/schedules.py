"""Whether one run speaks for every schedule, and if not, why."""

from typing import Any

from .._ptx.dependence import first_steered
from .._ptx.program import Op
from .scene import Scene

_READS = ("ld", "atom", "multimem.ld")
_ATOMICS = (*_READS, "st.", "red", "multimem", "cp.reduce")
# By the engine's name for each doubt. `other` is a second instruction, where there is one.
_REASONS = {
    "acquire": "{op} is ordered only through an acquire on memory, which may see another value",
    "barrier": "when the barrier at {op} completes depends on when other threads arrive or exit",
    "cluster_barrier": "a thread that arrives at {op} does not wait for the cluster barrier",
    "copies": "threads store the same value at {op}, at different times and with nothing to order them",
    "early_arrival": "{op} may count in the phase before, since nothing puts it after {other}",
    "early_end": "{op} may end the mbarrier before {other} is done with it",
    "early_exit": "the block may exit while the copy at {op} still reads its shared memory",
    "early_use": "{op} may come before the mbarrier is initialised at {other}",
    "early_wait": "the wait at {op} may pass two phases early, since nothing puts it after {other}",
    "late_expectation": "the mbarrier's phase may end before {op} makes it expect more",
    "overtaken": "the wait at {op} may miss its phase, since the next one can end without it",
    "registers": "{op} may take the registers that {other} waits for",
    "relaxed_visit": "nothing shows that the other block is still there for the relaxed arrival at {op}",
    "several_initialise": "several threads run {op} on one mbarrier",
    "stray_copy": "the copy at {op} may be counted in another phase of its mbarrier",
    "test": "{op} goes on whether the mbarrier's phase has ended or not",
    "trigger": "{op} overwrites what the launch before reads, perhaps after it has let this one start",
    "two_ways": "the copies before {op} are awaited both in a group and through its mbarrier",
    "update": "{op} may load the value from before the store at {other}, or the one from after it",
}


def verdict(scene: Scene, doubts: Any, sites: Any, checks_races: bool, has_host: bool) -> dict[str, Any]:
    """The fields of the report. `sites` are the accesses that were strong, read atomics, or had copies."""
    ops = scene.ops
    has_atomics = any(
        is_strong and ops[op].opcode.startswith(_ATOMICS) and not ops[op].uses_mbarrier
        for op, is_strong, *_ in sites
    )
    blamed: Op | None = None
    reason = "what a load sees can depend on when the host acts" if has_host else ""
    if not checks_races:
        reason = "races in global memory were not looked for"
    if steered := _first_steered(scene, sites):
        blamed, reason = (
            steered[0],
            f"what {steered[0]} reads depends on timing, and can decide what {steered[1]} does",
        )
    elif doubts:
        name, op, other = doubts[0]
        blamed, reason = ops[op], _REASONS[name].format(op=ops[op], other=ops[other])
    return {
        "all_schedules": not reason,
        "timing_line": blamed and blamed.line,
        "timing_reason": reason,
        "_has_atomics": has_atomics,
    }


def _first_steered(scene: Scene, sites: Any) -> tuple[Op, Op] | None:
    ops = scene.ops
    copiers = {ops[op] for op, *_, has_copies in sites if has_copies}
    unsteady = {
        ops[op]
        for op, is_strong, reads_atomics, _ in sites
        if (ops[op].opcode.startswith(_READS) if is_strong else reads_atomics)
    }
    for program in scene.first_ops:
        sources = [op for op in program.ops if op.is_unsteady or op in unsteady]
        if sources and (found := first_steered(program.ops, sources, copiers)):
            return found
    return None
