"""Triton's own PTX gives the right results and no false alarm."""

import numpy as np
import pytest
from ttgir.cases import CASES

from support import triton_ptx
from support.pairs import DATA
from tilewright import sim


@pytest.mark.parametrize("name", triton_ptx.PAIRS)
def test_conversion_copies_exactly(name):
    job = triton_ptx.job(name)
    report = job.simulate()
    job.check()
    assert report.barriers == triton_ptx.PAIRS[name]["triton"]["barriers"]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", CASES)
def test_kernel_gives_numpys_result(name, seed):
    job = triton_ptx.job(name)
    job.simulate(seed=seed)
    job.check()


@pytest.mark.parametrize("path", sorted(DATA.glob("ttgir/*.ptx")), ids=lambda path: path.stem)
def test_ptx_file_gives_numpys_result(path):
    ptx = path.read_text()
    settings = dict(word.split("=") for word in ptx.partition("\n")[0].split()[1:])
    job = triton_ptx.case_job(
        path.stem, ptx, int(settings["num_warps"]), int(settings["shared_bytes"]), [None] * 2
    )
    job.simulate()
    job.check()


def test_tma_load_store_and_reduction():
    x = np.random.default_rng(0).standard_normal((100, 64)).astype(np.float16)
    doubled, total = np.zeros_like(x), np.zeros((64, 64), np.float16)
    args = [
        n for a in (x, doubled, total) for n in (sim.TensorMap(a, (64, 64), swizzle=128), *a.shape, 64, 1)
    ]
    ptx, num_warps, shared_bytes = triton_ptx.stored()["tma_copy"]
    sim.run(ptx, 2, [*args, None, None], num_warps, shared_bytes)
    np.testing.assert_array_equal(doubled, 2 * x)
    np.testing.assert_array_equal(total, x[:64] + np.pad(x[64:], ((0, 28), (0, 0))))
