"""Random plain loops give numpy's result, scheduled or not. Run this file for a long search."""

import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tilewright as tw
from tilewright import sim

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))

from support import search
from support.random_loops import Program

SPILLS = ".*(spills|serial|odd factor)"


def in_one_block(run):
    """The simulator gives a persistent kernel its whole grid. With one block, that runs its loop."""

    def shrunk(ptx, grid, arguments, **options):
        return run(ptx, (1, 1, 1) if "grid.x" in options["names"] else grid, arguments, **options)

    return mock.patch.object(sim, "run", shrunk)


def check(seed, devices, folder):
    program = Program(seed)
    kernel = program.kernel(folder)

    def compare(device, **options):
        *arrays, trips = program.arguments(allows_reversed=not device.is_gpu)
        device.run(kernel, program.blocks, *arrays, trips, **options)
        for got, expected in zip(arrays, program.expected(not device.is_gpu), strict=True):
            np.testing.assert_array_equal(
                got.astype(np.float64), expected.astype(np.float64), f"{options}\n{program.source}"
            )

    for device in devices:
        try:
            compare(device, schedule=False)
        except tw.CompileError as error:
            if "bytes of shared memory" in str(error):  # The small budget can be too small for any code.
                return
            raise
        compare(device)
        if not device.is_gpu:
            with in_one_block(sim.run):
                compare(replace(device, seed=device.seed + 1))


@pytest.mark.filterwarnings(f"ignore:{SPILLS}")
@pytest.mark.parametrize("seed", range(24))
def test_a_random_loop(device, seed, tmp_path):
    check(seed, [device], tmp_path)


if __name__ == "__main__":
    sys.exit(search.main(check, SPILLS))
