"""PTX that Triton compiled, with inputs and a check of the results. test/sim/record.py stores it."""

import json
import lzma
from collections.abc import Callable
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
from ttgir.cases import CASES

from support import pairs
from tilewright import sim

STORE = pairs.DATA / "sim" / "triton_ptx.json.xz"
PAIRS = {pair["id"]: pair for pair in pairs.PAIRS}
_ELEMENT_BYTES = {"i1": 1, "i8": 1, "i16": 2, "f16": 2, "bf16": 2, "i32": 4, "f32": 4, "i64": 8, "f64": 8}


class Job(NamedTuple):
    ptx: str
    grid: tuple[int, int, int]
    args: list
    num_warps: int
    shared_bytes: int
    check: Callable[[], None]

    def simulate(self, **options):
        return sim.run(*self[:5], **options)


@cache
def stored():
    """The PTX, the warps and the shared bytes of each kernel, by name."""
    return json.loads(lzma.decompress(STORE.read_bytes()))


def pair_job(pair, ptx, num_warps, shared_bytes, more_args=()):
    size = prod(pair["shape"]) * _ELEMENT_BYTES.get(pair["dtype"], 1)
    source = np.random.default_rng(0).integers(2 if pair["dtype"] == "i1" else 256, size=size, dtype=np.uint8)
    copy = np.zeros_like(source)
    args = [source, copy, *more_args]
    return Job(
        ptx, (1, 1, 1), args, num_warps, shared_bytes, lambda: np.testing.assert_array_equal(copy, source)
    )


def case_job(name, ptx, num_warps, shared_bytes, more_args=()):
    case = CASES[name]()

    def check():
        for index, expected in case.expected.items():
            np.testing.assert_allclose(case.args[index], expected, case.rtol, case.atol)

    return Job(ptx, case.grid, [*case.args, *more_args], num_warps, shared_bytes, check)


def job(name):
    """A pair's copy kernel, or one of the kernels in data/ttgir."""
    # Triton's kernels end in two pointers to scratch memory.
    if name in PAIRS:
        return pair_job(PAIRS[name], *stored()[name], (None, None))
    return case_job(name, *stored()[name], (None, None))
