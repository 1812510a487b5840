"""Real libraries' functions against torch, forward and backward. TILEWRIGHT_REAL=all tries them all."""

import os

import pytest
import torch
from kernels.real import CASES, SMALL, outcome

FEW = ["liger rms_norm", "liger cross_entropy", "fla retention"]


@pytest.mark.parametrize("name", CASES if os.environ.get("TILEWRIGHT_REAL") == "all" else FEW)
def test_results_and_gradients(name, switched):
    case = CASES[name]
    arguments = case.arguments(SMALL)
    expected = outcome(case.reference, arguments, torch.float64)
    for got, wanted in zip(outcome(case.call, arguments), expected, strict=True):
        assert (got.double() - wanted).norm() < 0.02 * wanted.norm()
