"""No PTX may crash the process: every mutant of a working kernel runs, or raises a SimulationError.

The checked build gives this its teeth. Set TILEWRIGHT_SEEDS for more mutants.
"""

import os
import random
import re

import numpy as np
import pytest

from support import triton_ptx
from support.conformance import suite
from support.ptx_gemm import STAGES, gemm_ptx
from tilewright import sim

COUNT = int(os.environ.get("TILEWRIGHT_SEEDS", 12))
NUMBERS = [
    0,
    1,
    2,
    3,
    7,
    8,
    16,
    31,
    32,
    33,
    64,
    128,
    255,
    256,
    1024,
    2**15,
    2**24,
    2**31,
    2**32 - 1,
    2**63,
    -1,
    -16,
]
KINDS = [
    r"(?<![\w%$.])-?(?:0x[0-9a-fA-F]+|\d+)\b",  # numbers
    r"(?<![\w%$.])%?[a-z]{1,2}\d+\b",  # registers
    r"\.(?:[bsuf]\d+|bf16|tf32|pred|e\dm\d)(?:x2)?\b",  # types
    r"\.(?:global|shared(?:::\w+)?|local|param|const)\b",
    r"(?<=\w)\.[\w:]+",  # any modifier
    r"(?<=[;\n])[^;{}\n]+;",  # instructions
]


def mutant(rng, ptx):
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(KINDS)
        found = list(re.finditer(kind, ptx))
        if found:
            start, end = rng.choice(found).span()
            new = str(rng.choice(NUMBERS)) if kind == KINDS[0] else rng.choice(found)[0]
            ptx = ptx[:start] + rng.choice([new, new, new, "", ptx[start:end] + new]) + ptx[end:]
    return ptx


def kernels(family):
    """Each with its grid, arguments, warps, shared bytes and cluster size."""
    if family == "triton":
        jobs = map(triton_ptx.job, ["softmax", "histogram", "collatz", "matmul_small", "matmul_pipelined"])
        return [(*job[:5], 1) for job in jobs]
    if family == "pipeline":
        a, b, out = (
            np.ones((128, 256), np.float16),
            np.ones((24, 256), np.float16),
            np.zeros((128, 24), np.float32),
        )
        maps = [sim.TensorMap(a, (128, 64), swizzle=128), sim.TensorMap(b, (24, 64), swizzle=128)]
        return [(gemm_ptx(24), 1, [*maps, out, 4], None, STAGES * (152 * 128 + 16), 1)]
    return [
        (c.ptx, c.cluster_size, c.args, c.num_warps, c.shared_bytes, c.cluster_size)
        for c in suite.cases(family)
    ]


@pytest.mark.parametrize("family", ["triton", "pipeline", *suite.FAMILIES])
def test_mutant_runs_or_is_refused(family):
    originals, refused = kernels(family), 0
    for seed in range(COUNT):
        rng = random.Random(seed)
        ptx, *launch, cluster_size = rng.choice(originals)
        try:
            sim.run(mutant(rng, ptx), *launch, cluster_size=cluster_size, seed=seed % 2, step_limit=20_000)
        except sim.SimulationError:
            refused += 1
    assert refused
