"""Kernels as Triton 3.6 compiled them give the results that were confirmed on a GPU."""

import numpy as np
import pytest
from ttgir.cases import CASES

import tilewright as tw


@pytest.mark.parametrize("name", sorted(CASES))
def test_kernel_gives_the_expected_results(name, data, device):
    case = CASES[name]()
    device.run(tw.compile(data / "ttgir" / f"{name}.ttgir", assemble=False), case.grid, *case.args)
    for index, expected in case.expected.items():
        np.testing.assert_allclose(case.args[index], expected, rtol=case.rtol, atol=case.atol)
