"""Times the way from IR text to a cubin beside Triton's, with no cache. Needs no GPU.

Both compilers are warm: each has compiled one kernel before the clock starts. Both run the same ptxas.
Times are the processor's, ptxas included, so that other work on the machine does not count.

    python benchmarks/compile_time.py [--every N] [--growth] [--scheduling]
"""

import argparse
import functools
import os
import resource
import statistics
import tempfile
from collections.abc import Callable

import numpy as np
from kernels import more_plain, plain
from pairs import PAIRS, copy_kernel, kernel_text, repeated_kernel, triton_compile
from timing import in_processes, print_table

import tilewright as tw
from tilewright.runtime import _triton

os.environ.setdefault("TRITON_PTXAS_PATH", str(_triton.tool("ptxas")))  # Both compilers honour it.


def processor_seconds() -> float:
    usage = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(part.ru_utime + part.ru_stime for part in usage)


def seconds(compile_text: Callable[[str], object], text: str) -> float:
    start = processor_seconds()
    compile_text(text)
    return processor_seconds() - start


def branching_kernel(times: int) -> str:
    """Branches that many times in a row, each time on another condition."""
    lines = ["tile.kernel @branches(%p: !llvm.ptr, %n: i32) attributes {num_warps = 1} {"]
    for i in range(times):
        lines += [f"%k{i} = arith.constant {i} : i32", f"%v{i} = tile.load %p : i32"]
        lines += [f"%c{i} = arith.cmpi sgt, %v{i}, %n : i32", f"scf.if %c{i} {{"]
        lines += [f"tile.store %p, %k{i} : i32", "}"]
    return "\n".join([*lines, "tile.return", "}\n"])


def cost(text: str) -> list[object]:
    """A row on one kernel. Run it in a new process."""
    before = resource.getrusage(resource.RUSAGE_SELF)
    kernel = tw.compile(text, assemble=False)
    after = resource.getrusage(resource.RUSAGE_SELF)
    kernel.asm["cubin"]
    ptxas = resource.getrusage(resource.RUSAGE_CHILDREN)
    times_taken = [after.ru_utime - before.ru_utime, ptxas.ru_utime]
    return [text.count("\n"), *times_taken, after.ru_maxrss >> 10, ptxas.ru_maxrss >> 10]


def growth() -> None:
    tw.compile(repeated_kernel(PAIRS[0], 1))
    for title, text_of, counts in (
        ("conversions", functools.partial(repeated_kernel, PAIRS[0]), (1, 3, 10, 30, 100)),
        ("branches", branching_kernel, (10, 100, 1000)),
    ):
        rows = [[times, *in_processes(cost, [text_of(times)])[0]] for times in counts]
        print_table([title, "lines", "to PTX, s", "ptxas, s", "peak MiB", "ptxas, peak MiB"], rows)


def scheduling() -> None:
    """Times the way to PTX with the scheduler and without, on the same tiles."""
    matrix, heads = np.zeros((256, 256), np.float16), np.zeros((1, 1, 256, 128), np.float16)
    tiles = {"BM": 128, "BN": 128, "num_warps": 8}
    sequence, gates = heads[0], np.zeros((1, 256), np.float32)
    texts = {
        "matmul": plain.matmul.source(*[matrix] * 3, BK=64, **tiles),
        "gated": plain.gated.source(*[matrix] * 4, BK=64, **tiles),
        "gathered": plain.gathered.source(matrix, np.zeros(256, np.int32), matrix, matrix, BK=64, **tiles),
        "causal attention": plain.attention.source(*[heads] * 4, 0.1, True, 128, **tiles),
        "delta_rule": more_plain.delta_rule.source(
            *[sequence] * 3, gates, gates, sequence, sequence, 128, 64
        ),
    }
    table = []
    for name, text in texts.items():
        on, off = (
            min(seconds(functools.partial(tw.compile, assemble=False, schedule=on), text) for _ in range(3))
            for on in (True, False)
        )
        table.append([name, f"{1e3 * on:.0f}", f"{1e3 * off:.0f}", on / off])
    print_table(["kernel", "scheduled ms", "schedule=False ms", "ratio"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="time only every N-th pair")
    parser.add_argument("--growth", action="store_true", help="show how the cost grows with a kernel's size")
    parser.add_argument("--scheduling", action="store_true", help="show what the scheduler adds")
    options = parser.parse_args()
    if options.scheduling:
        return scheduling()
    if options.growth:
        return growth()
    pairs = PAIRS[:: options.every]

    compilers = {
        "ours": tw.compile,
        "ours, to PTX": lambda text: tw.compile(text, assemble=False),
        "Triton": triton_compile,
    }
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TRITON_CACHE_DIR=cache, TRITON_ALWAYS_COMPILE="1")
        _warm_up, *samples = (
            {name: seconds(compiler, kernel_text(copy_kernel, pair)) for name, compiler in compilers.items()}
            for pair in (pairs[-1], *pairs)
        )

    table = []
    classic = [sample for sample, pair in zip(samples, pairs, strict=True) if pair["group"] == "classic"]
    for title, group in (("classic", classic), ("all", samples)):
        medians = [f"{1e3 * statistics.median(sample[name] for sample in group):.0f}" for name in compilers]
        ratios = [sample["ours"] / sample["Triton"] for sample in group]
        table.append([title, len(group), *medians, statistics.median(ratios), max(ratios)])
    print_table(["pairs", "count", *(f"{name} ms" for name in compilers), "ours over Triton", "worst"], table)


if __name__ == "__main__":
    main()
