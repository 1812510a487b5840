"""What the benchmarks of kernels on rows vary, and how they find each compiler's best block."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from timing import gpu_seconds

Call = Callable[[], object]


class Case(NamedTuple):
    op: str
    dtype: str
    width: int


class Config(NamedTuple):
    """The rows and the warps of a block."""

    rows: int
    warps: int

    def __str__(self) -> str:
        return f"{self.rows} x {self.warps}"


def fastest(
    case: Case,
    makers: Mapping[str, Callable[[Config], Call]],
    configs: Collection[Config],
    is_right: Callable[[Call], bool],
    sweep: bool,
    **timing: int,
) -> tuple[dict[str, Config], dict[str, Call]]:
    """Checks and times each compiler in each configuration. Gives the best of each, and its launch."""
    best, contenders = {}, {}
    for name, make in makers.items():
        calls = {config: make(config) for config in configs}
        for config, call in calls.items():
            assert is_right(call), f"{name} is wrong: {case}, {config}"
        seconds = gpu_seconds(calls, **timing)
        best[name] = min(seconds, key=seconds.__getitem__)
        contenders[name] = calls[best[name]]
        if sweep:
            print(*case, name, ", ".join(f"{config}: {1e6 * time:.0f}" for config, time in seconds.items()))
    return best, contenders
