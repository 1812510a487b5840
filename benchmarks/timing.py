"""How every benchmark measures and reports.

Contenders take turns within each round, so that drift in clocks and temperature reaches all alike, and
the median over the rounds is reported. Times are in seconds.
"""

import multiprocessing
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

_K = TypeVar("_K")
_T = TypeVar("_T")
_R = TypeVar("_R")
geomean = statistics.geometric_mean
_LONGEST_LEAD = 1_600_000


def card() -> str:
    """Names the GPU and the peers' versions. Ends the program if there is no GPU."""
    import torch
    import triton

    if not torch.cuda.is_available():
        sys.exit("This benchmark needs an NVIDIA GPU, and a build of torch that uses it.")
    return f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}"


def interleave(measures: Mapping[_K, Callable[[], float]], rounds: int) -> dict[_K, float]:
    """The median of each measure. The first round only warms up.

    The order is shuffled, because a card at its power limit runs faster after a contender that drew less.
    """
    keys, shuffle = list(measures), random.Random(0).shuffle
    samples: dict[_K, list[float]] = {key: [] for key in measures}
    for _ in range(rounds + 1):
        shuffle(keys)
        for key in keys:
            samples[key].append(measures[key]())
    return {key: statistics.median(values[1:]) for key, values in samples.items()}


def gpu_seconds(
    contenders: Mapping[_K, Callable[[], object]], *, rounds: int = 9, calls: int = 10
) -> dict[_K, float]:
    """The GPU's time for one call of each contender, from `calls` in a row between two events.

    The GPU is kept busy while the host queues them, so the host's time is not counted. The cache is not
    flushed: use data larger than it, or rotate the inputs.
    """
    import torch

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    lead = 100_000  # Cycles of waiting for each call: about 50 microseconds. A slow host doubles it.

    def measure(call: Callable[[], object]) -> float:
        nonlocal lead
        torch.cuda._sleep(lead * (calls + 1))
        start.record()
        for _ in range(calls):
            call()
        end.record()
        if start.query():  # The GPU did not wait for the host. The median drops these few samples.
            lead = min(2 * lead, _LONGEST_LEAD)
        end.synchronize()
        return start.elapsed_time(end) * 1e-3 / calls

    return interleave({key: lambda call=call: measure(call) for key, call in contenders.items()}, rounds)


def host_seconds(
    contenders: Mapping[_K, Callable[[], object]], *, rounds: int = 31, calls: int = 500
) -> dict[_K, float]:
    """The host's time to queue one call of each contender. `calls` must fit the driver's queue."""
    import torch

    def measure(call: Callable[[], object]) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - start) / calls

    return interleave({key: lambda call=call: measure(call) for key, call in contenders.items()}, rounds)


def in_processes(function: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
    """Maps on every core, for compiling. It forks, so call it before using CUDA. Kernels can be returned."""
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("fork")) as pool:
        return list(pool.map(function, items))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Prints a Markdown table. Floats get three decimals; format them first for any other look."""
    cells = [[f"{c:.3f}" if isinstance(c, float) else str(c) for c in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in (cells[0], ["-" * width for width in widths], *cells[1:]):
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|")
    print()


def print_contest(
    title: str, cases: Mapping[str, Mapping[str, float]], label: str = "M x N x K", *, is_time: bool = False
) -> None:
    """Prints each contender's TFLOP/s, or microseconds, and the speed of the first over the others'."""
    ours, *peers = next(iter(cases.values()))
    power, unit, look = (-1, "microseconds", ".1f") if is_time else (1, "TFLOP/s", ".0f")
    speeds = {case: [(row[ours] / row[peer]) ** power for peer in peers] for case, row in cases.items()}
    rows = [[case, *(format(x, look) for x in row.values()), *speeds[case]] for case, row in cases.items()]
    means = map(geomean, zip(*speeds.values(), strict=True))
    print(f"{title}, {unit}\n")
    print_table(
        [label, ours, *peers, *(f"over {peer}" for peer in peers)],
        [*rows, ["geometric mean", "", *("" for _ in peers), *means]],
    )
