"""What a thread's launches do in place of running on the GPU: they are simulated, or skipped."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

_T = TypeVar("_T")
_OPTIONS = ("seed", "step_limit", "models", "global_races", "timeline")

# An entry for each mode that any thread is in. Every launch tests this, so it is a plain list.
entered: list[None] = []
simulation: ContextVar[Mapping[str, Any] | None] = ContextVar("simulation", default=None)
rehearsal: ContextVar[bool] = ContextVar("rehearsal", default=False)


@contextlib.contextmanager
def _enter(mode: ContextVar[_T], value: _T) -> Iterator[None]:
    token = mode.set(value)
    entered.append(None)
    try:
        yield
    finally:
        entered.pop()
        mode.reset(token)


@contextlib.contextmanager
def simulating(**options: Any) -> Iterator[None]:
    """In this `with` block, `kernel[grid](...)` simulates, and `tw.ops` take CPU tensors.

    A launch on host arrays returns the simulator's report. One on CUDA tensors still runs on the GPU. The
    block holds for the thread that enters it, as `torch.no_grad` does.

    Args:
        options: Those of `tw.sim.run` that a kernel leaves open: `seed`, `step_limit`, `models`,
            `global_races` and `timeline`. An inner block keeps the outer one's, unless it sets its own.
    """
    for name in options.keys() - _OPTIONS:
        raise TypeError(f"tw.simulating has no option '{name}'; choose from {', '.join(_OPTIONS)}")
    # The simulator keeps the launches that a dependent one may overlap in `_stream`.
    with _enter(simulation, {"_stream": [], **(simulation.get() or {}), **options}):
        yield


def is_simulating() -> bool:
    return bool(entered) and simulation.get() is not None


def rehearsing() -> contextlib.AbstractContextManager[None]:
    """Turns launches off, while torch runs a function on fake tensors to learn its shapes."""
    return _enter(rehearsal, True)


def stand_in(simulate: Callable[..., Any], grid: Any) -> Callable[..., Any] | None:
    """What `kernel[grid]` gives in this thread's mode, or None for an ordinary launch."""
    if rehearsal.get():
        return skip
    return partial(simulate, grid) if is_simulating() else None


def skip(*args: Any, **keywords: Any) -> None:
    """Stands in for a launch."""
