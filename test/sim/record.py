"""Records the fixtures in test/data/sim. Run it with test/ and test/data on PYTHONPATH.

python test/sim/record.py triton             Triton's PTX; needs no GPU
python test/sim/record.py answers [FOLDER]   the GPU's results for each instruction form
python test/sim/record.py banks [FOLDER]     the GPU's shared-memory passes, counted by ncu
python test/sim/record.py racecheck [FOLDER] compute-sanitizer's verdicts on kernels that lack a barrier
"""

import csv
import json
import lzma
import multiprocessing
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from conversions.kernels import copy_kernel
from support import hazards, pairs, triton_ptx
from support.conformance import banks, suite
from support.conformance.driver import Gpu, assemble
from tilewright._files import write_atomically

_RACECHECKED = ("softmax", "cumsum", "transpose", "matmul_small", "argmax", "layernorm", "sum3d", "histogram")
_RACECHECKED += ("p003", "p007", "p059", "p069", "p099")
_PASSES = "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum"


def _write_json(path, value):
    write_atomically(path, json.dumps(value, indent=0).encode() + b"\n")


def record_triton(folder):
    import triton
    from triton.backends.compiler import GPUTarget

    texts = {path.stem: path.read_text() for path in sorted(pairs.DATA.glob("**/*.ttgir"))}
    texts = {name: text for name, text in texts.items() if name in (*triton_ptx.CASES, "tma_copy")}
    for name, pair in triton_ptx.PAIRS.items():
        texts[name] = copy_kernel(*(pair[key] for key in ("shape", "dtype", "num_warps", "src", "dst")))
    kernels = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in texts.items():
            source = Path(scratch, f"{name}.ttgir")
            source.write_text(text)
            kernel = triton.compile(str(source), target=GPUTarget("cuda", 90, 32))
            # Comments and debug sections would only carry the scratch folder's name.
            ptx = re.sub(r'\s*//.*|(?<=")[^"\n]*/', "", kernel.asm["ptx"].partition(".section")[0])
            kernels[name] = ptx, kernel.metadata.num_warps, kernel.metadata.shared
    write_atomically(folder / triton_ptx.STORE.name, lzma.compress(json.dumps(kernels).encode(), preset=9))


def _answers(family):
    cases = list(suite.cases(family))
    with ThreadPoolExecutor() as pool:
        list(pool.map(assemble, [case.ptx for case in cases]))
    gpu = Gpu()
    return gpu.name, {name: result for case in cases for name, result in case.run_on(gpu).items()}


def record_answers(folder):
    """An exact result is kept as a digest, an approximate one in full."""
    with multiprocessing.get_context("spawn").Pool(maxtasksperchild=1) as pool:
        cards, results = zip(*pool.map(_answers, suite.FAMILIES, chunksize=1), strict=True)
    digests = {
        family: {name: result.digest() for name, result in answers.items() if result.is_exact}
        for family, answers in zip(suite.FAMILIES, results, strict=True)
    }
    _write_json(folder / "exact.json", {"card": cards[0], "digests": digests})
    rough = {
        name: result.values for answers in results for name, result in answers.items() if not result.is_exact
    }
    np.savez_compressed(folder / "approximate.npz", **rough)


def _run_banks():
    cases, gpu = [case for _, case in banks.cases()], Gpu()
    for case in cases:
        case.run_on(gpu)


def record_banks(folder):
    command = ["ncu", "--csv", "--clock-control", "none", "--cache-control", "none", "--metrics", _PASSES]
    output = subprocess.run(
        [*command, sys.executable, __file__, "_run_banks"], check=True, stdout=subprocess.PIPE, text=True
    )
    counts = [
        int(row[-1].replace(",", "")) for row in csv.reader(output.stdout.splitlines()) if _PASSES in row
    ]
    passes = {name: count / banks.REPEATS for (name, _), count in zip(banks.cases(), counts, strict=True)}
    _write_json(folder / "banks.json", {"card": Gpu().name, "passes": passes})


def _mutants():
    """Each kernel as it is (NAME_all), and without each of its first barriers (NAME_0, ...)."""
    for name in _RACECHECKED:
        ptx = triton_ptx.job(name).ptx
        variants = {index: hazards.without(ptx, at) for index, at in enumerate(hazards.barriers(ptx)[:8])}
        for label, text in {"all": ptx, **variants}.items():
            text = re.sub(r"\.entry \w+", f".entry {name}_{label}", text)
            yield f"{name}_{label}", triton_ptx.job(name)._replace(ptx=text)


def _run_mutants():
    jobs, gpu = [job for _, job in _mutants()], Gpu()
    with ThreadPoolExecutor() as pool:
        list(pool.map(assemble, [job.ptx for job in jobs]))
    for job in jobs:
        gpu.run(*job[:5])
    print("all ran")


def record_racecheck(folder):
    command = ["compute-sanitizer", "--tool", "racecheck", "--print-limit", "0", sys.executable, __file__]
    output = subprocess.run([*command, "_run_mutants"], check=True, stdout=subprocess.PIPE, text=True).stdout
    print(output)
    if "all ran" not in output:
        raise RuntimeError("racecheck did not run every kernel")
    verdicts = {name: bool(re.search(rf"access at {name}\b", output)) for name, _ in _mutants()}
    _write_json(folder / "racecheck.json", {"card": Gpu().name, "races": verdicts})


if __name__ == "__main__":
    recorders = {
        "triton": record_triton,
        "answers": record_answers,
        "banks": record_banks,
        "racecheck": record_racecheck,
    }
    children = {"_run_banks": _run_banks, "_run_mutants": _run_mutants}
    what, *rest = sys.argv[1:] or [""]
    if what in children:
        children[what]()
    elif what in recorders:
        recorders[what](Path(rest[0]) if rest else triton_ptx.STORE.parent)
    else:
        sys.exit(__doc__)
