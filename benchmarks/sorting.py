"""Times sort, argsort and top-k along rows, beside Triton and torch.

Our kernel and Triton's are each tried in the same configurations, and the best of each is then timed in turn
with torch. Triton has no argsort, and its top-k gives no indices, so for those it sorts integers that hold
both the value and the position. torch always makes indices, of 64 bits.

    python benchmarks/sorting.py [--ops OP ...] [--dtypes DTYPE ...] [--widths N ...] [--elements N ...]
                                 [--sweep] [--count]
"""

import argparse
import itertools
import re
import subprocess
import tempfile
import warnings

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from row_cases import Call, Case, Config, fastest
from timing import card, geomean, gpu_seconds, in_processes, print_table
from triton.backends.compiler import GPUTarget

import tilewright as tw

ELEMENTS = 1 << 25
K = 32
OPS = ("sort", "argsort", "topk", "topk_values")
PER_THREAD = (8, 16, 32, 64)
WIDTHS = (256, 1024, 4096, 8192)
DTYPES = {"float32": (np.float32, "fp32"), "bfloat16": (ml_dtypes.bfloat16, "bf16")}


@tw.kernel
def our_sort(x, values, indices, OP: tw.constexpr, N: tw.constexpr, KEPT: tw.constexpr, ROWS: tw.constexpr):
    at = tw.program_id() * ROWS, 0
    first, places = tw.topk(x.load(at, (ROWS, N)), KEPT, descending=OP.startswith("topk"))
    if OP != "argsort":
        values.store(at, first)
    if OP in ("argsort", "topk"):
        indices.store(at, places)


@triton.jit
def triton_sort(
    x, values, indices, OP: tl.constexpr, N: tl.constexpr, KEPT: tl.constexpr, ROWS: tl.constexpr
):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, N)[None, :]
    tile = tl.load(x + row * N + column)
    out = row * KEPT + tl.arange(0, KEPT)[None, :]
    if OP == "sort":
        tl.store(values + out, tl.sort(tile))
    elif OP == "topk_values":
        tl.store(values + out, tl.topk(tile, KEPT))
    else:
        BITS: tl.constexpr = tile.dtype.primitive_bitwidth
        NARROW: tl.constexpr = tl.int32 if BITS == 32 else tl.int16
        WIDE: tl.constexpr = tl.int64 if BITS == 32 else tl.int32
        MAGNITUDE: tl.constexpr = (1 << BITS - 1) - 1
        bits = tile.to(NARROW, bitcast=True)
        keys = (bits ^ (bits >> BITS - 1) & MAGNITUDE).to(WIDE) << BITS
        if OP == "argsort":
            tl.store(indices + out, tl.sort(keys | column) & N - 1)
        else:
            best = tl.topk(keys | N - 1 - column, KEPT)
            high = (best >> BITS).to(NARROW)
            tl.store(values + out, (high ^ (high >> BITS - 1) & MAGNITUDE).to(tile.dtype, bitcast=True))
            tl.store(indices + out, N - 1 - (best & N - 1))


def kept_by(case: Case) -> int:
    return K if case.op.startswith("topk") else case.width


def config_for(case: Case, per_thread: int) -> Config:
    """The smallest block in which a thread has that many elements."""
    return Config(max(32 * per_thread // case.width, 1), max(case.width // (32 * per_thread), 1))


def constants(case: Case, config: Config) -> dict:
    return {"OP": case.op, "N": case.width, "KEPT": kept_by(case), "ROWS": config.rows}


def compile_triton(case: Case, config: Config):
    pointers = dict.fromkeys(("x", "values"), f"*{DTYPES[case.dtype][1]}") | {"indices": "*i32"}
    signature = pointers | dict.fromkeys(constants(case, config), "constexpr")
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(pointers))}
    source = triton.compiler.ASTSource(triton_sort, signature, constants(case, config), aligned)
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": config.warps})


def compile_both(job: tuple[Case, Config]) -> tw.Kernel:
    """Returns our kernel, and leaves Triton's in its cache."""
    case, config = job
    compile_triton(case, config)
    x, indices = (np.empty((16, case.width), dtype) for dtype in (DTYPES[case.dtype][0], np.int32))
    with warnings.catch_warnings(action="ignore"):  # A configuration that spills just loses.
        kernel = our_sort.compile(x, x, indices, **constants(case, config), num_warps=config.warps)
        assert kernel.registers
    return kernel


def instructions(cubin: bytes) -> int:
    """Both kernels are straight-line code, so this is also how many a thread runs."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-sass", file.name]
        sass = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return len(re.findall(r"^\s+/\*[0-9a-f]{4,}\*/\s+(?!NOP)\S", sass, re.MULTILINE))


def count(case: Case, kernels: dict[Config, tw.Kernel]) -> list:
    def fewest(cubin_of) -> float:
        return min(
            instructions(cubin_of(config)) * 32 * config.warps / (config.rows * case.width)
            for config in kernels
        )

    ours = fewest(lambda config: kernels[config].asm["cubin"])
    theirs = fewest(lambda config: compile_triton(case, config).asm["cubin"])
    return [*case, round(ours), round(theirs), theirs / ours]


def measure(case: Case, kernels: dict[Config, tw.Kernel], sweep: bool) -> list:
    import torch

    rows = ELEMENTS // case.width
    x = torch.randn(rows, case.width, dtype=getattr(torch, case.dtype), device="cuda")
    values = x.new_empty(rows, kept_by(case))
    indices = torch.empty_like(values, dtype=torch.int32)

    def ours(config: Config):
        return kernels[config].bind(rows // config.rows, x, values, indices)

    def theirs(config: Config):
        launch = compile_triton(case, config)[rows // config.rows, 1, 1]
        arguments = (x, values, indices, *constants(case, config).values())
        return lambda: launch(*arguments)

    expected = [part[:, : kept_by(case)] for part in x[::97].sort(descending=kept_by(case) == K, stable=True)]

    def is_right(call: Call) -> bool:
        values.fill_(torch.nan)
        indices.fill_(-1)
        call()
        has_values = case.op == "argsort" or torch.equal(values[::97], expected[0])
        return has_values and (
            case.op in ("sort", "topk_values") or bool((indices[::97] == expected[1]).all())
        )

    makers = {"ours": ours, "Triton": theirs}
    best, contenders = fastest(case, makers, kernels, is_right, sweep, rounds=2, calls=2)
    contenders["torch"] = lambda: x.topk(K) if kept_by(case) == K else x.sort(stable=case.op == "argsort")
    speed = {name: ELEMENTS / time / 1e9 for name, time in gpu_seconds(contenders, rounds=5, calls=3).items()}
    ratio = speed["ours"] / max(speed["Triton"], speed["torch"])
    return [*case, *best.values(), *(f"{each:.1f}" for each in speed.values()), ratio]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ops", nargs="+", choices=OPS, default=OPS)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--widths", nargs="+", type=int, choices=[256 << i for i in range(6)], default=WIDTHS)
    parser.add_argument(
        "--elements", nargs="+", type=int, choices=PER_THREAD, default=PER_THREAD, help="in a thread"
    )
    parser.add_argument("--sweep", action="store_true", help="print the microseconds of each configuration")
    parser.add_argument("--count", action="store_true", help="count SASS instructions; needs no GPU")
    options = parser.parse_args()
    cases = list(itertools.starmap(Case, itertools.product(options.ops, options.dtypes, options.widths)))
    jobs = [(case, config_for(case, n)) for n in sorted(options.elements, reverse=True) for case in cases]
    kernels: dict[Case, dict[Config, tw.Kernel]] = {case: {} for case in cases}
    for (case, config), kernel in zip(jobs, in_processes(compile_both, jobs), strict=True):
        kernels[case][config] = kernel
    if options.count:
        header = ["op", "dtype", "row", "our instructions an element", "Triton's", "ratio"]
        return print_table(header, [count(case, kernels[case]) for case in cases])
    print(card())
    rows, failures = [], []
    for case in cases:
        try:
            rows.append(measure(case, kernels[case], options.sweep))
        except AssertionError as error:
            failures.append(str(error))
    header = ["op", "dtype", "row", "our rows x warps", "Triton's", "ours, G elements/s", "Triton", "torch"]
    print_table([*header, "over the faster peer"], rows)
    if failures:
        raise SystemExit("\n".join(failures))
    ratios = [row[-1] for row in rows]
    print(f"Over the faster peer: geometric mean {geomean(ratios):.3f}, least {min(ratios):.3f}")


if __name__ == "__main__":
    main()
