"""Deletes barriers from correct PTX, and compares the simulator's verdicts with two other judges'.

Set TILEWRIGHT_ALL_MUTANTS=1 to delete every barrier of every kernel, in place of a sample.
"""

import json
import os

import pytest
from ttgir.cases import CASES

import tilewright as tw
from conversions.kernels import copy_kernel
from support import hazards, triton_ptx
from support.pairs import DATA
from tilewright import sim

EVERYTHING = bool(os.environ.get("TILEWRIGHT_ALL_MUTANTS"))
WITH_ASYNC_COPIES = ("matmul_pipelined", "chained_dots")  # The judge does not know them.
WITHOUT_BARRIERS = ("vector_add", "gelu", "cast")
KERNELS = [name for name in CASES if name not in WITH_ASYNC_COPIES + WITHOUT_BARRIERS]
PAIRS = list(triton_ptx.PAIRS) if EVERYTHING else ["p003", "p007", "p059", "p099", "p100", "p120", "p141"]
RACECHECK = json.loads((DATA / "sim/racecheck.json").read_text())["races"]


def races(job):
    try:
        job.simulate()
    except sim.RaceError:
        return True
    return False


def check_every_deletion(make_job, record_property):
    job = make_job()
    positions = hazards.barriers(job.ptx)[: None if EVERYTHING else 4]
    if EVERYTHING and not positions:
        pytest.skip("this conversion has no barrier to delete")
    judge = hazards.Judge(job)
    assert not judge.has_hazard()
    expected = [judge.has_hazard(position) for position in positions]
    assert EVERYTHING or any(expected), "each kernel of the sample must have a barrier that it needs"
    found = [races(make_job()._replace(ptx=hazards.without(job.ptx, position))) for position in positions]
    assert found == expected
    record_property("deletions", len(expected))
    record_property("hazards", sum(expected))


@pytest.mark.parametrize("name", KERNELS + PAIRS)
def test_tritons_ptx(name, record_property):
    check_every_deletion(lambda: triton_ptx.job(name), record_property)


@pytest.mark.parametrize("name", KERNELS + PAIRS)
def test_our_ptx(name, record_property):
    if pair := triton_ptx.PAIRS.get(name):
        source = copy_kernel(*(pair[key] for key in ("shape", "dtype", "num_warps", "src", "dst")))
    else:
        source = DATA / f"ttgir/{name}.ttgir"
    kernel = tw.compile(source, assemble=False)
    compiled = kernel.asm["ptx"], kernel.num_warps, kernel.shared_bytes
    job = (
        (lambda: triton_ptx.pair_job(pair, *compiled))
        if pair
        else lambda: triton_ptx.case_job(name, *compiled)
    )
    check_every_deletion(job, record_property)


def test_the_judge_tells_needed_barriers_from_spare_ones():
    job = triton_ptx.job("transpose")
    (position,) = hazards.barriers(job.ptx)
    assert hazards.Judge(job).has_hazard(position)
    doubled = job._replace(ptx=job.ptx[:position] + "bar.sync 0;" + job.ptx[position:])
    assert not hazards.Judge(doubled).has_hazard(position)
    assert not races(doubled._replace(ptx=hazards.without(doubled.ptx, position)))


@pytest.mark.parametrize("mutant", RACECHECK)
def test_racecheck_agrees(mutant):
    name, _, deleted = mutant.rpartition("_")
    job = triton_ptx.job(name)
    if deleted != "all":
        job = job._replace(ptx=hazards.without(job.ptx, hazards.barriers(job.ptx)[int(deleted)]))
    if name == "p099" and deleted != "all":
        # racecheck takes stmatrix and ldmatrix to order a warp's lanes, which PTX does not promise.
        assert not RACECHECK[mutant]
        assert races(job) == (int(deleted) % 2 == 0)
    else:
        assert races(job) == RACECHECK[mutant]
