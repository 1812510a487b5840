"""Takes over the loading and launching of Triton's compiled kernels.

Every way to launch one ends in `CompiledKernel.run`. Only the class is changed, and never a kernel, so
Triton's caches hold nothing of ours when the switch ends.
"""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NoReturn, Protocol
from unittest.mock import patch

from triton import knobs
from triton.compiler import CompiledKernel
from triton.runtime.interpreter import GridExecutor

_load, _describe = CompiledKernel._init_handles, CompiledKernel.launch_metadata
_RESOURCES = ("n_regs", "n_spills", "n_max_threads")


class Launcher(Protocol):
    """Stands for one compiled kernel. Making it compiles and loads what will run."""

    @property
    def run(self) -> Callable[..., None]:
        """Takes what Triton's launcher does: the grid, six values about the launch, and the arguments."""

    def resources(self) -> tuple[int, int, int]:
        """A thread's registers and spilled words, and the most threads in a block."""


def install(patches: ExitStack, make: Callable[[Any], Launcher]) -> None:
    launchers: dict[str, Launcher] = {}
    runtime = knobs.runtime

    def launcher(compiled: Any) -> Launcher:
        if compiled.hash not in launchers:
            about = None, None, compiled.name, compiled.metadata_group, compiled.hash
            _tell(runtime.kernel_load_start_hook, *about)
            launchers[compiled.hash] = make(compiled)
            _tell(runtime.kernel_load_end_hook, *about)
        return launchers[compiled.hash]

    def load(compiled: Any) -> None:
        launcher(compiled)

    def describe(compiled: Any, *args: Any) -> Any:
        enter, leave = runtime.launch_enter_hook, runtime.launch_exit_hook  # Chains, functions or None.
        is_watched = getattr(enter, "calls", enter) or getattr(leave, "calls", leave)
        return _describe(compiled, *args) if is_watched else None

    def resource(compiled: Any, name: str) -> int:
        if name not in _RESOURCES:
            raise AttributeError(f"'CompiledKernel' object has no attribute {name!r}")
        return launcher(compiled).resources()[_RESOURCES.index(name)]

    replacements: dict[str, Any] = {
        "run": property(lambda compiled: (launchers.get(compiled.hash) or launcher(compiled)).run),
        "_init_handles": load,
        "launch_metadata": describe,
        "__getattr__": resource,
    }
    patches.enter_context(patch.multiple(CompiledKernel, create=True, **replacements))
    patches.enter_context(patch.object(GridExecutor, "__call__", _refuse_to_interpret))


def _refuse_to_interpret(executor: Any, *args: Any, **keywords: Any) -> NoReturn:
    raise RuntimeError(
        f"{executor.fn.__name__} was defined with TRITON_INTERPRET=1, so it would run in Triton's "
        "interpreter and not in Tilewright; unset that variable before the kernel is defined"
    )


def _tell(hook: Any, *news: Any) -> None:
    if hook is not None:
        hook(*news)


def announced(description: Any, enter: Any, leave: Any, launch: Callable[[], None]) -> None:
    """Launches between the hooks of a profiler. `description` is None if nobody listens."""
    if description is None:
        return launch()
    _tell(enter, description)
    launch()
    _tell(leave, description)


def tritons_launcher(compiled: Any) -> Callable[..., None]:
    """Loads Triton's own cubin, and returns a `run` for it."""
    _load(compiled)
    return functools.partial(_run_as_loaded, compiled)


def _run_as_loaded(compiled: Any, x: int, y: int, z: int, stream: int, function: Any, *rest: Any) -> None:
    compiled._run(x, y, z, stream, compiled.function, *rest)
