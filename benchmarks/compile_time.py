"""Times the way from IR text to a cubin beside Triton's, with no cache. Needs no GPU.

Both compilers are warm: each has compiled one kernel before the clock starts. Both run the same ptxas.

    python benchmarks/compile_time.py [--every N]
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable

import tilewright as tw
from pairs import PAIRS, copy_kernel, kernel_text, triton_compile
from timing import print_table


def seconds(compile_text: Callable[[str], object], text: str) -> float:
    start = time.perf_counter()
    compile_text(text)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="time only every N-th pair")
    pairs = PAIRS[:: parser.parse_args().every]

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
