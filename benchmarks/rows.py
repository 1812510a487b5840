"""Times softmax, layer norm and cumulative sum over 512 MB, beside Triton, torch and a plain copy.

Our kernels are those of the lessons. They and Triton's are each tried in the same configurations, and the
best of each is then timed in turn with the others.

    python benchmarks/rows.py [--sweep] [--compile-only]
"""

import argparse
import itertools
import runpy
import sys
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from row_cases import Call, Case, Config, fastest
from timing import card, geomean, gpu_seconds, in_processes, print_table
from triton.backends.compiler import GPUTarget

import tilewright as tw

BYTES = 512 << 20
WIDTHS = (768, 1536, 4096, 5120)
DTYPES = {"float32": (np.float32, "fp32"), "bfloat16": (ml_dtypes.bfloat16, "bf16")}
EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.append(str(EXAMPLES))
OURS = {
    name: runpy.run_path(str(next(EXAMPLES.glob(f"*_{name}.py"))))[name]
    for name in ("softmax", "layer_norm", "cumulative_sum")
}


@triton.jit
def triton_rows(
    x, weight, bias, out, rows, OP: tl.constexpr, N: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr
):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, PADDED)[None, :]
    mask = (row < rows) & (column < N)
    other = -float("inf") if OP == "softmax" else 0.0
    tile = tl.load(x + row * N + column, mask, other).to(tl.float32)
    if OP == "softmax":
        powers = tl.exp(tile - tl.max(tile, 1, keep_dims=True))
        result = powers * (1 / tl.sum(powers, 1, keep_dims=True))
    elif OP == "layer_norm":
        centred = tl.where(column < N, tile - tl.sum(tile, 1, keep_dims=True) / N, 0.0)
        scale = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / N + 1e-5)
        result = centred * scale * tl.load(weight + column, column < N) + tl.load(bias + column, column < N)
    else:
        result = tl.cumsum(tile, 1)
    tl.store(out + row * N + column, result, mask)


def configs(case: Case) -> list[Config]:
    """Rows in a block and warps, such that a thread has from 3 to 80 elements."""
    every = itertools.starmap(Config, itertools.product((1, 2, 4, 8), (1, 2, 4, 8, 16, 32)))
    return [config for config in every if 3 <= config.rows * case.width / (32 * config.warps) <= 80]


def our_arguments(case: Case, x, weight, bias, out) -> tuple:
    return (x, weight, bias, out, 1e-5) if case.op == "layer_norm" else (x, out)


def compile_triton(case: Case, config: Config):
    pointers = dict.fromkeys(("x", "weight", "bias", "out"), f"*{DTYPES[case.dtype][1]}")
    constants = {
        "OP": case.op,
        "N": case.width,
        "PADDED": triton.next_power_of_2(case.width),
        "ROWS": config.rows,
    }
    signature = {**pointers, "rows": "i32", **dict.fromkeys(constants, "constexpr")}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(pointers))}
    source = triton.compiler.ASTSource(triton_rows, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": config.warps}), constants.values()


def compile_both(job: tuple[Case, Config]) -> tw.Kernel:
    """Returns our kernel, and leaves Triton's in its cache."""
    case, config = job
    compile_triton(case, config)
    x = np.empty((2, case.width), DTYPES[case.dtype][0])
    arguments = our_arguments(case, x, x[0], x[0], x)
    kernel = OURS[case.op].compile(*arguments, N=case.width, ROWS=config.rows, num_warps=config.warps)
    with warnings.catch_warnings(action="ignore"):  # A configuration that spills just loses.
        assert kernel.registers
    return kernel


def measure(case: Case, kernels: dict[tuple[Case, Config], tw.Kernel], sweep: bool) -> list:
    import torch

    dtype = getattr(torch, case.dtype)
    rows = BYTES // (case.width * dtype.itemsize)
    x = torch.randn(rows, case.width, dtype=dtype, device="cuda")
    weight, bias = torch.randn(2, case.width, dtype=dtype, device="cuda")
    out = torch.empty_like(x)
    reference = {
        "softmax": lambda x, weight, bias: torch.softmax(x, 1),
        "layer_norm": lambda x, weight, bias: torch.layer_norm(x, (case.width,), weight, bias),
        "cumulative_sum": lambda x, weight, bias: torch.cumsum(x, 1),
    }[case.op]

    def ours(config: Config):
        return kernels[case, config].bind(
            tw.cdiv(rows, config.rows), *our_arguments(case, x, weight, bias, out)
        )

    def theirs(config: Config):
        kernel, constants = compile_triton(case, config)
        launch = kernel[tw.cdiv(rows, config.rows), 1, 1]
        return lambda: launch(x, weight, bias, out, rows, *constants)

    sample = torch.cat([torch.arange(0, rows, 97), torch.arange(rows - 9, rows)]).cuda()
    expected = reference(x[sample].double(), weight.double(), bias.double())

    def is_right(call: Call) -> bool:
        out.fill_(torch.nan)
        call()
        error = (out[sample] - expected).norm() / expected.norm()
        return bool(error < (1e-5 if dtype == torch.float32 else 4e-3))

    makers = {"ours": ours, "Triton": theirs}
    best, contenders = fastest(case, makers, configs(case), is_right, sweep, rounds=3, calls=3)
    contenders |= {"torch": lambda: reference(x, weight, bias), "copy": lambda: out.copy_(x)}
    speed = {name: 2 * x.nbytes / time / 1e9 for name, time in gpu_seconds(contenders).items()}
    ratios = speed["ours"] / max(speed["Triton"], speed["torch"]), speed["ours"] / speed["copy"]
    return [*case, *best.values(), *map(round, speed.values()), *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sweep", action="store_true", help="print the microseconds of each configuration")
    parser.add_argument("--compile-only", action="store_true", help="compile one configuration of each case")
    options = parser.parse_args()
    cases = list(itertools.starmap(Case, itertools.product(OURS, DTYPES, WIDTHS)))
    jobs = [
        (case, config) for case in cases for config in configs(case)[: 1 if options.compile_only else None]
    ]
    kernels = dict(zip(jobs, in_processes(compile_both, jobs), strict=True))
    if options.compile_only:
        return print_table(
            ["op", "dtype", "row", "registers"], [[*c, k.registers] for (c, _), k in kernels.items()]
        )
    print(card())
    rows = [measure(case, kernels, options.sweep) for case in cases]
    header = ["op", "dtype", "row", "our rows x warps", "Triton's", "ours, GB/s", "Triton", "torch", "copy"]
    print_table([*header, "over the faster peer", "over the copy"], rows)
    for name, column in (("the faster peer", -2), ("the copy", -1)):
        ratios = [row[column] for row in rows]
        print(f"Over {name}: geometric mean {geomean(ratios):.3f}, least {min(ratios):.3f}")


if __name__ == "__main__":
    main()
