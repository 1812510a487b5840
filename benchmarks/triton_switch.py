"""Times unchanged Triton kernels under `tw.triton.use("gpu")`, beside Triton's own cubins.

The kernels are all that public functions of Liger-Kernel and flash-linear-attention launch, forward and
backward, and a matmul and a flash attention of our own. Each compiler gets its best of a kernel's
configurations. Each function is then run whole with those, and the two compilers' results must agree.
The times of all configurations are printed on the way.

    python benchmarks/triton_switch.py [--only WORD ...] [--jobs N]
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import Any
from unittest.mock import patch

import torch
import triton
import ttgir
from kernels.real import CASES, LARGE, outcome
from timing import card, geomean, gpu_seconds, print_table
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner

import tilewright as tw
from tilewright.triton import _gpu, _hooks
from tilewright.triton._settings import Settings

Launch = tuple[Any, tuple[Any, ...]]  # Triton's compiled kernel, and what its launcher is given.
UNFIT = triton.OutOfResources, CompileTimeAssertionFailure
OWN = {
    "matmul": 64,
    "attention 64": 64,
    "attention 128": 128,
    "causal attention 64": 64,
    "causal attention 128": 128,
}


def own_kernel(name: str) -> Callable[[], list[torch.Tensor]]:
    size, depth = ttgir.SIZE, OWN[name]
    tiles = [(128, 256, 8), (128, 128, 4)] if name == "matmul" else ttgir.ATTENTION_TILES
    configs = [
        triton.Config({"ROWS": rows, "COLUMNS": columns}, num_warps=warps, num_stages=stages)
        for rows, columns, warps in tiles
        for stages in ((3, 4) if name == "matmul" else (2, 3, 4))
    ]
    tuned = triton.autotune(configs, key=[])(ttgir.matmul if name == "matmul" else ttgir.attention)
    shape = (2, size, size) if name == "matmul" else (3, ttgir.HEADS, size, depth)
    operands = torch.randn(shape, dtype=torch.bfloat16, device="cuda")

    def call() -> list[torch.Tensor]:
        out = torch.empty_like(operands[0])
        if name == "matmul":
            tuned[lambda x: (size * size // x["ROWS"] // x["COLUMNS"],)](
                *operands, out, *[size] * 3, DEPTH=depth
            )
        else:
            tuned[lambda x: (size // x["ROWS"], ttgir.HEADS)](
                *operands, out, size, DEPTH=depth, CAUSAL="causal" in name
            )
        return [out]

    return call


def with_each_configuration(call: Callable[[], Any], rank: Callable[[Any, Callable[[], Any]], float]) -> Any:
    """Runs `call` with the autotuner's timing replaced by `rank(compiled kernel, launch)`."""

    def bench(tuner: Any, *args: Any, config: Any, **keywords: Any) -> list[float]:
        caches.enter_context(patch.dict(tuner.cache))
        launch = functools.partial(tuner.fn.run, *args, **keywords, **config.all_kwargs())
        try:
            return [rank(launch(warmup=True), launch)]
        except UNFIT:
            return [float("inf")]

    with contextlib.ExitStack() as caches, patch.object(Autotuner, "_bench", bench):
        return call()


def record(call: Callable[[], Any]) -> dict[str, list[Launch]]:
    """The configurations of each kernel's first launch."""
    seen: list[Launch] = []
    groups: dict[str, list[Launch]] = {}

    class Recorder:
        def __init__(self, compiled: Any) -> None:
            self.compiled, self.tritons = compiled, _hooks.tritons_launcher(compiled)

        def run(self, *values: Any) -> None:
            seen.append((self.compiled, values))
            groups.setdefault(self.compiled.name, candidates.get(self.compiled.name, seen[-1:]))
            self.tritons(*values)

    def note(compiled: Any, launch: Callable[[], Any]) -> float:
        with patch.object(Recorder, "run", lambda self, *values: seen.append((self.compiled, values))):
            launch()
        if compiled.name not in groups:
            candidates.setdefault(compiled.name, []).append(seen[-1])
        return 0

    candidates: dict[str, list[Launch]] = {}
    with contextlib.ExitStack() as patches:
        _hooks.install(patches, Recorder)
        patches.enter_context(patch.object(Autotuner, "check_disk_cache", lambda *args: args[-1]()))
        with_each_configuration(call, note)
    return groups


def settings_of(compiled: Any, configurations: list[Any]) -> str:
    """Its warps and stages, and the constants that differ among a kernel's configurations."""
    constants = [
        f"{compiled.src.fn.arg_names[path[0]]}={value}"
        for path, value in compiled.src.constants.items()
        if any(other.src.constants.get(path) != value for other in configurations)
    ]
    return " ".join(
        [*constants, f"warps={compiled.metadata.num_warps} stages={compiled.metadata.num_stages}"]
    )


def measure(name: str, turn: Any) -> list[list[Any]]:
    os.environ["FLA_CACHE_RESULTS"] = "0"
    call = (
        own_kernel(name)
        if name in OWN
        else functools.partial(outcome, CASES[name].call, CASES[name].arguments(LARGE))
    )
    makers = {
        "Triton": _hooks.tritons_launcher,
        "ours": lambda compiled: _gpu.Launcher(compiled, Settings(True, True, "error", None)).run,
    }
    recorded = record(call)
    runs = {
        kernel: {
            who: {c.hash: functools.partial(make(c), *values) for c, values in launches}
            for who, make in makers.items()
        }
        for kernel, launches in recorded.items()
    }
    rows, chosen = [], set()
    with turn:
        for kernel, contenders in runs.items():
            tried = {who: gpu_seconds(each, rounds=2, calls=2) for who, each in contenders.items()}
            best = {who: min(each, key=each.__getitem__) for who, each in tried.items()}
            forms = {compiled.hash: compiled for compiled, _ in recorded[kernel]}
            for key in forms:
                both = ", ".join(f"{who} {1e6 * each[key]:.1f} us" for who, each in tried.items())
                print(f"  {name}, {kernel}, {settings_of(forms[key], [*forms.values()])}: {both}", flush=True)
            chosen.add(best["ours"])
            seconds = gpu_seconds({who: contenders[who][best[who]] for who in best}, rounds=5, calls=3)
            times = (f"{1e6 * seconds[who]:.1f}" for who in ("ours", "Triton"))
            rows.append([name, kernel, len(contenders["ours"]), *times, seconds["Triton"] / seconds["ours"]])
    expected = with_each_configuration(call, lambda compiled, launch: compiled._init_handles() or 0)
    with tw.triton.use("gpu", strict=True):
        results = with_each_configuration(call, lambda compiled, launch: compiled.hash not in chosen)
    for got, wanted in zip(results, expected, strict=True):
        assert (got.float() - wanted.float()).norm() < 0.02 * wanted.float().norm(), (
            f"{name} gave a wrong result"
        )
    torch.cuda.empty_cache()
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""], help="functions with one of these in their names")
    parser.add_argument(
        "--jobs", type=int, default=8, help="processes, which compile together and time in turn"
    )
    options = parser.parse_args()
    print(card())
    names = [name for name in (*OWN, *CASES) if any(word in name for word in options.only)]
    context, rows = multiprocessing.get_context("spawn"), []
    with context.Manager() as manager, ProcessPoolExecutor(options.jobs, context) as pool:
        turn = manager.Lock()
        futures = {pool.submit(measure, name, turn): name for name in names}
        for future in as_completed(futures):
            rows += [] if future.exception() else future.result()
            print(futures[future], repr(future.exception() or future.result()), flush=True)
    print_table(
        ["function", "kernel", "configurations", "ours, us", "Triton's", "over Triton's"], sorted(rows)
    )
    for title, ratios in (("All", rows), ("Attention", [row for row in rows if "attention" in row[0]])):
        if ratios := [row[-1] for row in ratios]:
            print(f"{title}: {len(ratios)} kernels, geomean {geomean(ratios):.3f}, least {min(ratios):.3f}")
    raise SystemExit(any(future.exception() for future in futures))


if __name__ == "__main__":
    main()
