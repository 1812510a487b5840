"""Where Triton's compiler breaks PTX's rules in ways that a GPU forgives, and that its user cannot mend.

Each rewrite keeps the PTX's line numbers.
"""

import re

from tilewright import sim


def with_low_parities(ptx: str) -> str:
    """`warp_specialize=True` passes -1 for the parity 1, and the GPU reads only the lowest bit."""
    wait = r"(waitLoop:[^;]*\.parity[^;]*, )(%r\d+);"
    return re.sub(wait, r".reg .b32 parity; and.b32 parity, \2, 1; \1parity;", ptx)


def is_register_race(error: sim.SimulationError) -> bool:
    return isinstance(error, sim.RaceError) and "of the wgmma in flight" in str(error)


def with_awaited_products(ptx: str) -> str:
    """No register of a product that is awaited at once can be used too early."""
    waits = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    return re.sub(r"wgmma\.mma_async[^;]*;", rf"\g<0> {waits}", ptx)


def is_stray_barrier(error: sim.SimulationError) -> bool:
    """Before Triton 3.8, `warp_specialize=True` initialises mbarriers that it never uses, over other data."""
    return isinstance(error, sim.AccessError) and "mbarrier at byte" in str(error)
