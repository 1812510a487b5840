"""Keeps Triton's autotuner from timing the simulator, and from keeping choices that were made for us."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from tilewright._errors import CompileError

_prune, _time = Autotuner.prune_configs, Autotuner._bench


def install(patches: ExitStack, is_timed: bool) -> None:
    tuners: set[Any] = set()
    caches = patches.enter_context(ExitStack())

    def prune(tuner: Any, keywords: dict[str, Any]) -> Sequence[Any]:
        if tuner not in tuners:
            tuners.add(tuner)
            caches.enter_context(patch.dict(tuner.cache))
        configs = _prune(tuner, keywords)
        if is_timed:
            return list(configs)
        # If none compiles, the launch of the first raises its error.
        return [next((config for config in configs if _compiles(tuner, config, keywords)), configs[0])]

    def skip_disk(tuner: Any, key: Any, configs: Any, tune: Callable[[], None]) -> bool:
        tune()
        return False

    time = _time if is_timed else lambda *args, **keywords: [0.0] * 3
    patches.enter_context(
        patch.multiple(Autotuner, prune_configs=prune, check_disk_cache=skip_disk, _bench=time)
    )


def _compiles(tuner: Any, config: Any, keywords: dict[str, Any]) -> bool:
    keywords = {**keywords, **config.all_kwargs(), "warmup": True}
    if config.pre_hook is not None:  # It may set a descriptor's block.
        config.pre_hook({**tuner.nargs, **keywords})
    try:
        tuner.fn.run(*tuner.nargs.values(), **keywords)._init_handles()
    except (OutOfResources, CompileTimeAssertionFailure, PTXASError, CompileError):
        return False
    return True
