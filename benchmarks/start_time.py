"""Times a new process until it has a kernel, with an empty and with a full disk cache. Needs no GPU.

The kernel is a pipelined product with TMA and wgmma. Times are the processor's, and leave ptxas out.

    python benchmarks/start_time.py
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tilewright as tw

ROUNDS = 5


def product(a: tw.Tensor, b: tw.Tensor, out: tw.Tensor) -> None:
    row, column = tw.program_id(0) * 128, tw.program_id(1) * 128
    pipeline = tw.Pipeline(4, a=((128, 64), a.dtype), b=((64, 128), b.dtype))

    def fill(step: tw.Tile, stage: tw.Stage) -> None:
        tw.tma_load(a, (row, 64 * step), stage.a)
        tw.tma_load(b, (64 * step, column), stage.b)

    total = tw.zeros((128, 128), tw.float32)
    for _, stage in pipeline.stream(tw.cdiv(a.shape[1], 64), fill):
        total = tw.wgmma_wait(tw.wgmma(stage.a, stage.b, total))
    out.store((row, column), total)


def start() -> None:
    arrays = [np.zeros((256, 256), np.float16)] * 3
    tw.kernel(product).compile(*arrays)
    seconds, kilobytes = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(seconds, kilobytes >> 10, int("libLLVM" in Path("/proc/self/maps").read_text()))


def main() -> None:
    runs: dict[str, list[list[float]]] = {"empty": [], "full": []}
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"TILEWRIGHT_CACHE_DIR": folder, "OMP_NUM_THREADS": "1"}
            for figures in runs.values():
                words = subprocess.check_output([sys.executable, __file__, "start"], env=environment).split()
                figures.append([float(word) for word in words])
    for cache, figures in runs.items():
        seconds, megabytes, has_llvm = map(statistics.median, zip(*figures, strict=True))
        llvm = "with" if has_llvm else "without"
        print(f"{cache:5} cache: {1000 * seconds:4.0f} ms, {megabytes:.0f} MiB, {llvm} LLVM")


if __name__ == "__main__":
    start() if sys.argv[1:] == ["start"] else main()
