"""What a thread's launches do other than just run on the GPU: they are simulated, skipped or recorded."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeVar

_T = TypeVar("_T")
_OPTIONS = ("seed", "step_limit", "models", "global_races", "timeline")


class Launched(NamedTuple):
    """A launch on the GPU, and how to make it again."""

    device: int
    arrays: Sequence[Any]  # The tensors among its values.
    rebind: Callable[[list[int]], Callable[[], None]]  # Binds it to other addresses for those, unchecked.
    is_current: Callable[[], bool]  # Whether all that the kernel's Python reads is unchanged.


# An entry for each mode that any thread is in. Every launch tests this, so it is a plain list.
entered: list[None] = []
simulation: ContextVar[Mapping[str, Any] | None] = ContextVar("simulation", default=None)
rehearsal: ContextVar[bool] = ContextVar("rehearsal", default=False)
record: ContextVar[list[Launched] | None] = ContextVar("record", default=None)


@contextlib.contextmanager
def _enter(mode: ContextVar[_T], value: _T) -> Iterator[_T]:
    token = mode.set(value)
    entered.append(None)
    try:
        yield value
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


def rehearsing() -> contextlib.AbstractContextManager[bool]:
    """Turns launches off, while torch runs a function on fake tensors to learn its shapes."""
    return _enter(rehearsal, True)


def recording() -> contextlib.AbstractContextManager[Any]:
    """Gives a list, to which each `@tw.kernel` that is launched in the block adds a `Launched`."""
    return _enter(record, [])


def stand_in(simulate: Callable[..., Any], grid: Any) -> Callable[..., Any] | None:
    """What `kernel[grid]` gives in this thread's mode, or None for an ordinary launch."""
    if rehearsal.get():
        return skip
    return partial(simulate, grid) if is_simulating() or record.get() is not None else None


def skip(*args: Any, **keywords: Any) -> None:
    """Stands in for a launch."""
