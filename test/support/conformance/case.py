"""A kernel with its inputs, and the two ways to run it."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilewright import sim

HEADER = ".version 8.7\n.target sm_90a\n.address_size 64\n.extern .shared .align 1024 .b8 smem[];\n"


class Result(NamedTuple):
    """Exact unless it has a tolerance: |got - wanted| <= absolute + relative * |wanted|."""

    values: np.ndarray
    relative: float = 0.0
    absolute: float = 0.0

    @property
    def is_exact(self):
        return not self.relative and not self.absolute

    def digest(self):
        return hashlib.sha256(self.values.tobytes()).hexdigest()[:16]


class Case(NamedTuple):
    ptx: str
    grid: int
    args: list
    read: Callable[[], dict[str, Result]]  # after the run: the results, by instruction form
    num_warps: int = 4
    shared_bytes: int = 0
    cluster_size: int = 1

    def simulate(self):
        sim.run(
            self.ptx, self.grid, self.args, self.num_warps, self.shared_bytes, cluster_size=self.cluster_size
        )
        return self.read()

    def run_on(self, gpu):
        gpu.run(self.ptx, self.grid, self.args, self.num_warps, self.shared_bytes, self.cluster_size)
        return self.read()
