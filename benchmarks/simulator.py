"""Times the simulator, with all its checks on. Needs no GPU.

It compares simulating each classic conversion kernel (reading the PTX included) with Triton's time to
compile it, and measures how time and memory grow with the grid.

    python benchmarks/simulator.py [--every N]
"""

import argparse
import os
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

import tilewright as tw
from pairs import PAIRS, copy_kernel, kernel_text, triton_compile
from timing import print_table

_T = TypeVar("_T")
CLASSIC = [pair for pair in PAIRS if pair["group"] == "classic"]


def timed(function: Callable[[], _T]) -> tuple[_T, float]:
    """The result, and the processor time of this process and of its children (ptxas is one)."""
    start = time.process_time() + sum(os.times()[2:4])
    result = function()
    return result, time.process_time() + sum(os.times()[2:4]) - start


def tiles(blocks: int) -> tuple[Any, Any]:
    source = np.random.default_rng(0).standard_normal((blocks, 128, 128)).astype(np.float16)
    return source, np.zeros_like(source)


def seconds_to_copy(ptx: str, shared_bytes: int, blocks: int, *more: None) -> float:
    source, copy = tiles(blocks)
    _, seconds = timed(lambda: tw.sim.run(ptx, blocks, [source, copy, *more], shared_bytes=shared_bytes))
    np.testing.assert_array_equal(copy, source)
    return seconds


def against_triton(pairs: list[dict[str, Any]]) -> None:
    compiling, simulating = [], {"Triton's PTX": [], "our PTX": []}
    for pair in pairs:
        text = kernel_text(copy_kernel, pair)
        theirs, seconds = timed(partial(triton_compile, text))
        ours = tw.compile(text, assemble=False)
        compiling.append(seconds)
        # Each text is new to the simulator, so it is parsed and decoded.
        simulating["Triton's PTX"].append(
            seconds_to_copy(theirs.asm["ptx"], theirs.metadata.shared, 1, None, None)
        )
        simulating["our PTX"].append(seconds_to_copy(ours.asm["ptx"], ours.shared_bytes, 1))
    rows = []
    for name, times in simulating.items():
        ratios = [simulated / compiled for simulated, compiled in zip(times, compiling, strict=True)]
        medians = (f"{1e3 * statistics.median(seconds):.0f}" for seconds in (times, compiling))
        rows.append([name, len(pairs), *medians, statistics.median(ratios), max(ratios)])
    print_table(["simulated", "kernels", "simulate ms", "Triton compiles ms", "ratio", "worst"], rows)


def peak_megabytes(kernel: tw.Kernel, blocks: int, **options: Any) -> float:
    """The most that the simulation allocates at one time, beyond its arguments."""
    source, copy = tiles(blocks)
    tracemalloc.start()
    kernel.simulate(**options)[blocks](source, copy)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def with_the_grid() -> None:
    kernel = tw.compile(kernel_text(copy_kernel, CLASSIC[0]), assemble=False)
    seconds_to_copy(kernel.asm["ptx"], kernel.shared_bytes, 1)
    rows = []
    for blocks in (10, 100, 1000):
        seconds = seconds_to_copy(kernel.asm["ptx"], kernel.shared_bytes, blocks)
        # With no check of global memory, the arguments have no shadow.
        rest, peak = peak_megabytes(kernel, blocks, global_races=False), peak_megabytes(kernel, blocks)
        arguments = sum(array.nbytes for array in tiles(blocks)) / 1e6
        rows.append([blocks, *(f"{n:.1f}" for n in (1e3 * seconds / blocks, arguments, peak - rest, rest))])
    print_table(["blocks", "ms a block", "arguments MB", "their shadow MB", "all else MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="time only every N-th pair")
    pairs = CLASSIC[:: parser.parse_args().every]
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TRITON_CACHE_DIR=cache, TRITON_ALWAYS_COMPILE="1")
        # Both sides import their modules before the clock starts.
        triton_compile(kernel_text(copy_kernel, PAIRS[-1]))
        tw.sim.run(".entry nothing() { ret; }", 1, [])
        against_triton(pairs)
    print()
    with_the_grid()


if __name__ == "__main__":
    main()
