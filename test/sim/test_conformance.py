"""Each instruction form gives what a GPU gave (test/data/sim, from record.py), and what one gives now."""

import json

import numpy as np
import pytest

from support.conformance import banks, suite
from support.conformance.driver import Gpu
from support.pairs import DATA
from tilewright import sim

DIGESTS = json.loads((DATA / "sim/exact.json").read_text())["digests"]
PASSES = json.loads((DATA / "sim/banks.json").read_text())["passes"]


# No GPU's answer is recorded for these. test_copies.py checks their instructions against numpy.
UNRECORDED = ("TMA load through a map built on the device", "st.async between blocks")


def simulated(family):
    return {name: result for case in suite.cases(family) for name, result in case.simulate().items()}


def agrees(result, wanted):
    if result.is_exact:
        return np.array_equal(result.values, wanted)
    return np.isclose(result.values, wanted, result.relative, result.absolute, equal_nan=True).all()


@pytest.mark.parametrize("family", suite.FAMILIES)
def test_recorded_answers(family):
    results = {name: result for name, result in simulated(family).items() if name not in UNRECORDED}
    assert {name: result.digest() for name, result in results.items() if result.is_exact} == DIGESTS[family]
    with np.load(DATA / "sim/approximate.npz") as answers:
        assert not [name for name, r in results.items() if not r.is_exact and not agrees(r, answers[name])]


@pytest.mark.gpu
@pytest.mark.parametrize("family", suite.FAMILIES)
def test_answers_of_this_gpu(family):
    results, gpu = simulated(family), Gpu()
    answers = {
        name: result.values for case in suite.cases(family) for name, result in case.run_on(gpu).items()
    }
    assert not [name for name, result in results.items() if not agrees(result, answers[name])]


def test_bank_model_counts_the_passes_that_the_gpu_counted():
    passes = {}
    for name, case in banks.cases(repeats=1):
        passes[name] = sim.run(case.ptx, 1, case.args, shared_bytes=case.shared_bytes).shared_passes
    assert passes == {name: round(count) for name, count in PASSES.items()}
