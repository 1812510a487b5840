"""Turns the switch on and off."""

from contextlib import ExitStack
from typing import Any

from tilewright.runtime._modes import simulating
from tilewright.triton._settings import Settings


class Switch:
    """The result of `use`. Leaving its `with` block, or `close()`, undoes all that it did."""

    def __init__(self, settings: Settings, patches: ExitStack) -> None:
        self._settings, self._patches = settings, patches
        switches.append(self)

    def __enter__(self) -> "Switch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends this switch, and any that was turned on after it."""
        while self in switches:
            switches.pop()._patches.close()


switches: list[Switch] = []  # Those that are on. The last one decides.


def use(
    mode: str | None,
    *,
    compiler: str | None = None,
    strict: bool = False,
    races: str = "error",
    budget: int | None = None,
    **options: Any,
) -> Any:
    """Sends every launch of a Triton or Gluon kernel to Tilewright, from now on or for a `with` block.

    Args:
        mode: "sim" runs kernels in the simulator; where torch has no GPU, it also stands in for one. "gpu"
            runs our compilation of them on the GPU. None ends every switch that is on.
        compiler: For "sim": "triton", the default, runs Triton's own PTX, and "tilewright" runs ours.
        strict: On the GPU, a kernel that we refuse raises `tw.CompileError`. By default it runs on Triton,
            with one warning. In the simulator it always raises.
        races: "error" raises `tw.sim.RaceError` after a launch that has a race, and warns of those that are
            known to be harmless. "warn" warns of all, with a `RaceWarning`, and "ignore" of none.
        budget: The simulator's steps, over all launches of a test, past which it raises `unittest.SkipTest`.
            Outside pytest, the steps add up for as long as the switch is on.
        options: For the simulator, as `tw.simulating` takes them.

    Returns:
        A context manager, which also has `close()`.

    Raises:
        ValueError: An argument is none of its choices.
        RuntimeError: The mode is "gpu", and there is none.
    """
    _check_choice("mode", mode, ("sim", "gpu", None))
    _check_choice("compiler", compiler, (None, "tilewright", *(() if mode == "gpu" else ("triton",))))
    _check_choice("races", races, ("error", "warn", "ignore"))
    if budget is not None and (type(budget) is not int or budget < 1):
        raise ValueError(f"budget is {budget!r}; pass a positive integer of steps, or None for no limit")
    if mode is None:
        for switch in switches[:1]:
            switch.close()
        return ExitStack()
    if mode == "gpu" and options:
        raise TypeError(f'tw.triton.use("gpu") has no option {next(iter(options))!r}; leave it out')
    settings = Settings(mode == "gpu" or compiler == "tilewright", bool(strict), races, budget, options)
    with ExitStack() as patches:
        _install(mode, settings, patches)
        return Switch(settings, patches.pop_all())


def _check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; choose from {', '.join(map(repr, choices))}")


def _install(mode: str, settings: Settings, patches: ExitStack) -> None:
    import torch

    from tilewright.triton import _autotuning, _cuda, _driver, _gpu, _hooks, _simulated

    has_gpu = torch.cuda.is_available() and _cuda.standing_in() is None
    if mode == "gpu":
        if not has_gpu:
            raise RuntimeError('tw.triton.use("gpu") needs a GPU, and torch finds none; use "sim"')
        _hooks.install(patches, lambda compiled: _gpu.Launcher(compiled, settings))
    else:
        patches.enter_context(simulating(**settings.options))
        if not has_gpu and _cuda.standing_in() is None:
            _cuda.install(patches)
            _driver.install(patches)
        _hooks.install(patches, lambda compiled: _simulated.Launcher(compiled, settings))
    _autotuning.install(patches, is_timed=mode == "gpu")
