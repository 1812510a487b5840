"""Times histograms of rows and rows of random numbers, beside Triton, torch and plain memory traffic.

Ours and Triton's are each tried in the same configurations, and the best of each is then timed in turn with
the others. Triton draws with `randint4x`, `rand4x` and `randn4x`, which use all four words of Philox.

    python benchmarks/counts_and_draws.py [--sweep] [--compile-only]
"""

import argparse
import itertools
import warnings
from typing import NamedTuple

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from row_cases import Call, Case, Config, fastest
from timing import card, geomean, gpu_seconds, in_processes, print_table
from triton.backends.compiler import GPUTarget

import tilewright as tw

BYTES = 256 << 20
WIDTHS = (256, 1024, 8192)
SEED = 0x1234_5678_9ABC_DEF1
DTYPES = {
    "uint8": (np.uint8, "u8"),
    "int32": (np.int32, "i32"),
    "float32": (np.float32, "fp32"),
    "bfloat16": (ml_dtypes.bfloat16, "bf16"),
}
BINS = {"uint8": 256, "int32": 64}
DRAWS = {"bits": tw.random_bits, "uniform": tw.random_uniform, "normal": tw.random_normal}
KINDS = [("histogram", "uint8"), ("histogram", "int32"), ("bits", "int32")]
KINDS += itertools.product(("uniform", "normal"), ("float32", "bfloat16"))


@tw.kernel
def count(x, out, BINS: tw.constexpr, N: tw.constexpr, ROWS: tw.constexpr):
    at = tw.program_id() * ROWS, 0
    out.store(at, tw.histogram(x.load(at, (ROWS, N)), BINS, axis=1))


@tw.kernel
def draw(out, seed, DRAW: tw.constexpr, N: tw.constexpr, ROWS: tw.constexpr):
    row = tw.program_id() * ROWS
    out.store((row, 0), DRAW(seed, (row + tw.arange(ROWS)[:, None]) * N + tw.arange(N)))


@triton.jit
def triton_count(x, out, BINS: tl.constexpr, N: tl.constexpr, ROWS: tl.constexpr):
    for each in tl.static_range(ROWS):  # `tl.histogram` takes one dimension.
        row = tl.program_id(0) * ROWS + each
        counts = tl.histogram(tl.load(x + row * N + tl.arange(0, N)).to(tl.int32), BINS)
        tl.store(out + row * BINS + tl.arange(0, BINS), counts)


@triton.jit
def triton_draw(out, seed, OP: tl.constexpr, N: tl.constexpr, ROWS: tl.constexpr):
    counters = tl.program_id(0) * (ROWS * N // 4) + tl.arange(0, ROWS * N // 4)
    if OP == "bits":
        a, b, c, d = tl.randint4x(seed, counters)
    elif OP == "uniform":
        a, b, c, d = tl.rand4x(seed, counters)
    else:
        a, b, c, d = tl.randn4x(seed, counters)
    numbers = tl.interleave(tl.interleave(a, c), tl.interleave(b, d))
    tl.store(out + tl.program_id(0) * (ROWS * N) + tl.arange(0, ROWS * N), numbers)


def configs(case: Case) -> list[Config]:
    """Rows in a block and warps, such that a thread has from 8 to 64 elements."""
    every = itertools.starmap(Config, itertools.product((1, 2, 4, 8), (1, 4, 16)))
    return [config for config in every if 8 <= config.rows * case.width / (32 * config.warps) <= 64]


def compile_triton(case: Case, config: Config):
    pointer, constants = f"*{DTYPES[case.dtype][1]}", {"N": case.width, "ROWS": config.rows}
    if case.op == "histogram":
        function, given = triton_count, {"x": pointer, "out": "*i32"}
        constants = {"BINS": BINS[case.dtype], **constants}
    else:
        function, given, constants = (
            triton_draw,
            {"out": pointer, "seed": "i64"},
            {"OP": case.op, **constants},
        )
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(given.values()) if "*" in kind}
    signature = {**given, **dict.fromkeys(constants, "constexpr")}
    source = triton.compiler.ASTSource(function, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": config.warps}), constants.values()


def compile_both(job: tuple[Case, Config]) -> tw.Kernel:
    """Returns our kernel, and leaves Triton's in its cache."""
    case, config = job
    compile_triton(case, config)
    x, shape = np.empty((2, case.width), DTYPES[case.dtype][0]), (case.width, config.rows)
    if case.op == "histogram":
        bins = BINS[case.dtype]
        kernel = count.compile(x, np.empty((2, bins), np.int32), bins, *shape, num_warps=config.warps)
    else:
        kernel = draw.compile(x, SEED, DRAWS[case.op], *shape, num_warps=config.warps)
    with warnings.catch_warnings(action="ignore"):  # A configuration that spills just loses.
        assert kernel.registers
    return kernel


class Problem(NamedTuple):
    arguments: tuple
    out: object
    torch: object
    traffic: object  # Moves as many bytes, and computes nothing.
    nbytes: int
    is_right: object


def counting(case: Case, rows: int) -> Problem:
    import torch

    bins = BINS[case.dtype]
    x = torch.randint(bins, (rows, case.width), dtype=getattr(torch, case.dtype), device="cuda")
    out = torch.empty(rows, bins, dtype=torch.int32, device="cuda")
    # torch has no histogram by rows. Its scatter needs int64 positions, which it gets for free here.
    positions, ones = x.long(), out.new_ones(1, 1).expand(x.shape)
    expected = torch.zeros_like(out).scatter_add_(1, positions, ones)
    halves = torch.empty(2, (x.nbytes + out.nbytes) // 2, dtype=torch.uint8, device="cuda")
    return Problem(
        (x, out),
        out,
        lambda: out.zero_().scatter_add_(1, positions, ones),
        lambda: halves[0].copy_(halves[1]),
        x.nbytes + out.nbytes,
        lambda: torch.equal(out, expected),
    )


def drawing(case: Case, rows: int) -> Problem:
    import torch

    out = torch.empty(rows, case.width, dtype=getattr(torch, case.dtype), device="cuda")
    fill = {"bits": out.random_, "uniform": out.uniform_, "normal": out.normal_}[case.op]
    mean, deviation = {"bits": (0, 2**32 / 12**0.5), "uniform": (0.5, 1 / 12**0.5), "normal": (0, 1)}[case.op]
    first = []

    def is_right() -> bool:
        sample = out.view(-1)[-(1 << 20) :].double()
        if case.op == "bits":  # Triton's and ours are the same numbers.
            first.append(first[0] if first else sample)
        is_spread = abs(sample.mean() - mean) < deviation / 100 and abs(sample.std() / deviation - 1) < 0.01
        return bool(is_spread) and (not first or torch.equal(sample, first[0]))

    return Problem((out, SEED), out, fill, lambda: out.fill_(1), out.nbytes, is_right)


def measure(case: Case, kernels: dict[tuple[Case, Config], tw.Kernel], sweep: bool) -> list:
    rows = BYTES // (case.width * np.dtype(DTYPES[case.dtype][0]).itemsize)
    problem = (counting if case.op == "histogram" else drawing)(case, rows)

    def ours(config: Config):
        return kernels[case, config].bind(rows // config.rows, *problem.arguments)

    def theirs(config: Config):
        kernel, constants = compile_triton(case, config)
        launch = kernel[rows // config.rows, 1, 1]
        return lambda: launch(*problem.arguments, *constants)

    def is_right(call: Call) -> bool:
        problem.out.fill_(-1)
        call()
        return problem.is_right()

    makers = {"ours": ours, "Triton": theirs}
    best, contenders = fastest(case, makers, configs(case), is_right, sweep, rounds=1, calls=3)
    contenders |= {"torch": problem.torch, "traffic": problem.traffic}
    times = gpu_seconds(contenders, rounds=5, calls=5)
    speed = {name: problem.nbytes / time / 1e9 for name, time in times.items()}
    ratios = speed["ours"] / max(speed["Triton"], speed["torch"]), speed["ours"] / speed["traffic"]
    return [*case, *best.values(), *map(round, speed.values()), *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sweep", action="store_true", help="print the microseconds of each configuration")
    parser.add_argument("--compile-only", action="store_true", help="compile one configuration of each case")
    options = parser.parse_args()
    cases = [Case(*kind, width) for kind in KINDS for width in WIDTHS]
    jobs = [
        (case, config) for case in cases for config in configs(case)[: 1 if options.compile_only else None]
    ]
    kernels = dict(zip(jobs, in_processes(compile_both, jobs), strict=True))
    if options.compile_only:
        return print_table(
            ["op", "dtype", "row", "registers"], [[*c, k.registers] for (c, _), k in kernels.items()]
        )
    print(card())
    rows = []
    for case in cases:
        try:
            rows.append(measure(case, kernels, options.sweep))
        except AssertionError as error:
            print(error)
    header = [
        "op",
        "dtype",
        "row",
        "our rows x warps",
        "Triton's",
        "ours, GB/s",
        "Triton",
        "torch",
        "traffic",
    ]
    print_table([*header, "over the faster peer", "over the traffic"], rows)
    for name, column in (("the faster peer", -2), ("the traffic", -1)):
        ratios = [row[column] for row in rows]
        print(f"Over {name}: geometric mean {geomean(ratios):.3f}, least {min(ratios):.3f}")
    if len(rows) < len(cases):
        raise SystemExit("Some results were wrong.")


if __name__ == "__main__":
    main()
