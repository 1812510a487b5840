"""The native engine, built from simulator/. simulator/Simulation.h describes it."""

from typing import Any

def load(description: tuple[Any, ...], /) -> object: ...
def run(
    description: tuple[Any, ...],
    programs: tuple[object, ...],
    earlier: tuple[object, ...],
    host: object,
    tries_delays: bool,
    /,
) -> tuple[Any, Any, object]: ...
