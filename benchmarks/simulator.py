"""Times the simulator, with all its checks on, in processor time. Needs no GPU.

It compares the simulator with Triton's interpreter, and with its own state at another commit if one is
given. Then it measures how time and memory grow with the grid.

    python benchmarks/simulator.py [--beside COMMIT]
"""

import argparse
import ctypes
import importlib
import inspect
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import simulator_kernels
from timing import geomean, print_table

import tilewright as tw

Work = Callable[[], object]


class Cost(NamedTuple):
    """The seconds spent in `sim.run`: the first time, which reads the PTX too, and the least after that."""

    first: float
    later: float


@tw.kernel
def softmax(x: tw.Tensor, out: tw.Tensor, N: tw.constexpr[int]) -> None:
    row = x.load((tw.program_id(), 0), (1, N))
    powers = tw.exp(row - tw.max(row, axis=1, keepdims=True), approx=True)
    out.store((tw.program_id(), 0), powers * (1 / tw.sum(powers, axis=1, keepdims=True)))


@tw.kernel
def transpose(x: tw.Tensor, out: tw.Tensor) -> None:
    row, column = tw.program_id(0) * 64, tw.program_id(1) * 64
    out.store((column, row), x.load((row, column), (64, 64)).T)


def normal(*shape: int, dtype: type = np.float16) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype, copy=False)


def rows_of_softmax(rows: int, width: int) -> Work:
    x = normal(rows, width, dtype=np.float32)
    return partial(softmax.simulate[rows], x, x.copy(), N=width)


def tritons(case: simulator_kernels.Case) -> Work:
    compiled, arrays = case.compile(), case.arrays()
    arguments, shared_bytes = [*arrays, case.size, None, None], compiled.metadata.shared

    def work() -> None:
        arrays[-1].fill(0)
        tw.sim.run(compiled.asm["ptx"], case.grid, arguments, shared_bytes=shared_bytes)
        case.check(arrays)

    return work


WORKLOADS: dict[str, Callable[[], Work]] = {
    "Our softmax, 1024 rows of 1024": partial(rows_of_softmax, 1024, 1024),
    "Our transpose, 2048^2": lambda: partial(
        transpose.simulate[32, 32], normal(2048, 2048), normal(2048, 2048)
    ),
    "Our gemm, 1024^3": lambda: partial(tw.ops.gemm, normal(1024, 1024), normal(1024, 1024)),
    "Our attention, 4 heads of 1024 x 128": lambda: partial(tw.ops.attention, *normal(3, 1, 4, 1024, 128)),
    **{name: partial(tritons, case) for name, case in simulator_kernels.CASES.items()},
}


def simulator_at(commit: str, folder: str) -> ModuleType:
    """The package `sim` of another commit. Nothing is built, so it must be one with the numpy engine."""
    root = Path(__file__).parents[1]
    command = ["git", "-C", root, "archive", "--prefix=other_sim/", f"{commit}:python/tilewright/sim"]
    subprocess.run(["tar", "-x", "-C", folder], input=subprocess.check_output(command), check=True)
    sys.path.append(folder)
    return importlib.import_module("other_sim")


def cost(work: Work, simulator: ModuleType, repeats: int) -> Cost:
    run, times = simulator.run, []
    known = inspect.signature(run).parameters

    def timed_run(ptx: str, *args: Any, **options: Any) -> Any:
        ptx = ptx.replace("pmevent 0;", "")  # It does nothing, and earlier simulators refuse it.
        start = time.process_time()
        report = run(ptx, *args, **{name: value for name, value in options.items() if name in known})
        times[-1] += time.process_time() - start
        return report

    with mock.patch.multiple(tw.sim, run=timed_run, TensorMap=simulator.TensorMap):
        for _ in range(1 + repeats):
            times.append(0.0)
            work()
    return Cost(times[0], min(times[1:]))


def compare(workloads: dict[str, Callable[[], Work]], other: ModuleType | None) -> None:
    command, environment = (
        [sys.executable, simulator_kernels.__file__],
        os.environ | {"TRITON_INTERPRET": "1"},
    )
    interpreter = json.loads(subprocess.check_output(command, env=environment))
    rows, gains = [], []
    for name, prepare in workloads.items():
        work = prepare()
        ours = cost(work, tw.sim, 3)
        row = [name, f"{1e3 * ours.first:.0f}", f"{1e3 * ours.later:.0f}"]
        row.append(f"{interpreter[name] / ours.later:.1f}" if name in interpreter else "")
        if other:
            theirs = cost(work, other, 1)
            gains.append((theirs.first / ours.first, theirs.later / ours.later))
            row += [f"{1e3 * theirs.later:.0f}", *(f"{gain:.0f}" for gain in gains[-1])]
        rows.append(row)
    header = ["kernel", "first run ms", "later ms", "times the interpreter"]
    if other:
        header += ["the other's ms", "times its first run", "times its later"]
        rows.append(
            ["geometric mean", *[""] * 4, *(f"{geomean(column):.0f}" for column in zip(*gains, strict=True))]
        )
    print_table(header, rows)


def status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def footprint(work: Work) -> tuple[float, int, int]:
    """The seconds of one simulation, the bytes of its arguments, and the most that it takes beside them."""
    with mock.patch.object(tw.sim, "run") as recorder:
        recorder.side_effect = InterruptedError
        try:
            work()
        except InterruptedError:
            (ptx, grid, arguments), options = recorder.call_args
    arrays = [getattr(argument, "array", argument) for argument in arguments]
    size = sum(
        {array.ctypes.data: array.nbytes for array in arrays if isinstance(array, np.ndarray)}.values()
    )
    tw.sim.run(ptx, 0, arguments, **options)  # Reads the PTX.
    for array in arrays:
        if isinstance(array, np.ndarray) and array.flags.writeable:
            array[...] = array.copy()  # An untouched array has no pages yet.
    # Memory that was freed earlier must not hide what the run needs.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = status_bytes("VmRSS"), time.process_time()
    tw.sim.run(ptx, grid, arguments, **options)
    return time.process_time() - start, size, status_bytes("VmHWM") - before


def memory(workloads: dict[str, Callable[[], Work]]) -> None:
    rows = []
    for name, prepare in workloads.items():
        _, size, taken = footprint(prepare())
        rows.append([name, f"{size / 1e6:.1f}", f"{taken / 1e6:.1f}", f"{taken / size:.1f}"])
    print_table(["kernel", "arguments MB", "simulator MB", "ratio"], rows)


def with_the_grid() -> None:
    rows = []
    for blocks in (1000, 10_000, 100_000):
        seconds, size, taken = footprint(rows_of_softmax(blocks, 256))
        rows.append([blocks, f"{1e6 * seconds / blocks:.0f}", f"{size / 1e6:.1f}", f"{taken / 1e6:.1f}"])
    print_table(["blocks of softmax", "us a block", "arguments MB", "simulator MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--beside", metavar="COMMIT", help="also time the simulator of this commit")
    commit = parser.parse_args().beside
    with tempfile.TemporaryDirectory() as folder:
        compare(WORKLOADS, simulator_at(commit, folder) if commit else None)
    print()
    memory(WORKLOADS)
    print()
    with_the_grid()


if __name__ == "__main__":
    main()
