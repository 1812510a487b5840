"""Misuse of fabric operations."""

from .._base.errors import AccessError, DeadlockError, SimulationError
from .scene import Barrier, Block, Scene, fault


def _at(scene: Scene, op: int, error: SimulationError) -> SimulationError:
    error.line = scene.ops[op].line
    return error


@fault(DeadlockError)
def fabric_unsubmitted(scene: Scene, block: Block, op: int) -> SimulationError:
    text = (
        f"the fabric operation of {scene.block(block)} at {scene.ops[op]} was never submitted, so it may "
        "never complete. Let its thread run `fabric.submit` before the arrival at its mbarrier"
    )
    return _at(scene, op, DeadlockError(text))


@fault(AccessError)
def fabric_unflushed(scene: Scene, barrier: Barrier, op: int) -> SimulationError:
    text = (
        f"the fabric operation of {scene.block(barrier[0])} at {scene.ops[op]} was never flushed, and can "
        f"still signal {scene.mbarrier(barrier)}. Expect its units of 16 bytes there, arrive, and wait for "
        "that phase before `mbarrier.inval` and before the end"
    )
    return _at(scene, op, AccessError(text))


@fault(AccessError)
def mbarrier_layout(scene: Scene, barrier: Barrier) -> str:
    return f"a fabric operation cannot report to {scene.mbarrier(barrier)}. Initialise it with .layout::v1"


@fault(AccessError)
def endpoint_kind(scene: Scene, endpoint: int, wants_multicast: int) -> str:
    if wants_multicast:
        return f"`.multimem` needs a multicast endpoint, and endpoint {endpoint} is a unicast one"
    return f"endpoint {endpoint} is a multicast one, which only an operation with `.multimem` may use"
