"""Keeps Triton's autotuner from timing the simulator, and from keeping choices that were made for us."""

import math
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
    is_settled: dict[Any, bool] = {}  # For each tuner, whether its latest search has found a configuration.
    caches = patches.enter_context(ExitStack())

    def prune(tuner: Any, keywords: dict[str, Any]) -> Any:
        """Every search starts here."""
        if tuner not in is_settled:
            caches.enter_context(patch.dict(tuner.cache))
        is_settled[tuner] = False
        return _prune(tuner, keywords)

    def rank(tuner: Any, *args: Any, config: Any, **keywords: Any) -> list[float]:
        """The first that compiles wins. If none does, the launch of the first raises its error."""
        if is_settled.get(tuner) or not _compiles(tuner, config, args, keywords):
            return [math.inf] * 3
        is_settled[tuner] = True
        return [0.0] * 3

    def skip_disk(tuner: Any, key: Any, configs: Any, tune: Callable[[], None]) -> bool:
        tune()
        return False

    time = _time if is_timed else rank
    patches.enter_context(
        patch.multiple(Autotuner, prune_configs=prune, check_disk_cache=skip_disk, _bench=time)
    )


def _compiles(tuner: Any, config: Any, args: Sequence[Any], keywords: dict[str, Any]) -> bool:
    if conflicts := sorted(keywords.keys() & config.kwargs.keys()):
        raise ValueError(f"Conflicting meta-parameters: the autotuner sets {conflicts}; do not pass them too")
    keywords = {**keywords, **config.all_kwargs(), "warmup": True}
    if config.pre_hook is not None:  # It may set a descriptor's block.
        config.pre_hook({**tuner.nargs, **keywords})
    try:
        tuner.fn.run(*args, **keywords)._init_handles()
    except (OutOfResources, CompileTimeAssertionFailure, PTXASError, CompileError):
        return False
    return True
