"""Times Triton's own pipelined TTGIR through Tilewright, beside Triton's cubin of the same IR.

The kernels are the ordinary ones, with pointers: Triton makes them cp.async rings that feed wgmma.
Neither compiler puts a proxy fence between the two. One column shows what that would cost, and a second
table looks for a product that read a stage too early.

    python benchmarks/ttgir.py
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from timing import card, geomean, gpu_seconds, in_processes, print_table
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import tilewright as tw

SIZE, HEADS, BAND = 4096, 64, tl.constexpr(8)
ATTENTION_TILES = [(128, 128, 8), (128, 64, 8), (64, 128, 4), (64, 64, 4), (128, 64, 4)]  # With their warps.


@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    down, across = tl.cdiv(m, ROWS), tl.cdiv(n, COLUMNS)
    top, within = tl.program_id(0) // (BAND * across) * BAND, tl.program_id(0) % (BAND * across)
    height = min(down - top, BAND)
    rows = (top + within % height) * ROWS + tl.arange(0, ROWS)
    columns = within // height * COLUMNS + tl.arange(0, COLUMNS)
    steps = tl.arange(0, DEPTH)
    left = a + (rows % m)[:, None] * k + steps[None, :]
    right = b + steps[:, None] * n + (columns % n)[None, :]
    acc = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(tl.cdiv(k, DEPTH)):
        inside = steps < k - step * DEPTH
        acc = tl.dot(tl.load(left, inside[None, :], 0.0), tl.load(right, inside[:, None], 0.0), acc)
        left += DEPTH
        right += DEPTH * n
    inside = (rows < m)[:, None] & (columns < n)[None, :]
    tl.store(out + rows[:, None] * n + columns[None, :], acc.to(tl.bfloat16), inside)


@triton.jit
def attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    CAUSAL: tl.constexpr,
) -> None:
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    head = tl.program_id(1) * length * DEPTH + tl.arange(0, DEPTH)[None, :]
    queries = tl.load(q + head + rows[:, None] * DEPTH)
    top, total = tl.full((ROWS,), -1e30, tl.float32), tl.zeros((ROWS,), tl.float32)
    acc = tl.zeros((ROWS, DEPTH), tl.float32)
    scale: tl.constexpr = 1.44269504 / DEPTH**0.5
    for start in range(0, (tl.program_id(0) + 1) * ROWS if CAUSAL else length, COLUMNS):
        at = head + (start + columns)[:, None] * DEPTH
        scores = tl.dot(queries, tl.load(k + at).T)
        if CAUSAL:
            scores = tl.where(rows[:, None] >= start + columns[None, :], scores, -1e30)
        new_top = tl.maximum(top, tl.max(scores, 1) * scale)
        weights, shrink = tl.exp2(scores * scale - new_top[:, None]), tl.exp2(top - new_top)
        acc = tl.dot(weights.to(tl.bfloat16), tl.load(v + at), acc * shrink[:, None])
        top, total = new_top, total * shrink + tl.sum(weights, 1)
    tl.store(out + head + rows[:, None] * DEPTH, (acc / total[:, None]).to(tl.bfloat16))


class Case(NamedTuple):
    kind: str
    rows: int
    columns: int
    depth: int  # A matmul's step along K, or a head's dimension.
    warps: int
    stages: int

    @property
    def tile(self) -> str:
        return f"{self.rows} x {self.columns} x {self.depth}"


CASES = [
    Case("matmul", 128, 256, 64, 8, 3),
    Case("matmul", 128, 256, 64, 8, 4),
    Case("matmul", 256, 128, 64, 8, 3),
    Case("matmul", 128, 128, 64, 8, 3),
    Case("matmul", 128, 128, 64, 4, 4),
    Case("matmul", 128, 128, 32, 4, 4),
    Case("attention", 128, 128, 128, 8, 3),
    Case("attention", 128, 64, 128, 8, 3),
    Case("attention", 128, 64, 64, 8, 3),
    Case("attention", 64, 64, 64, 4, 3),
    Case("causal attention", 128, 128, 128, 8, 3),
    Case("causal attention", 128, 64, 64, 8, 3),
]
# With two stages and small tiles, each product starts just after its operands have landed.
HURRIED = [Case("matmul", 64, 64, 32, 4, 2), Case("matmul", 128, 128, 64, 4, 2), CASES[0]]
FENCED = r"""\g<0>
    %fence = tt.elementwise_inline_asm "fence.proxy.async.shared::cta;"
        {constraints = "=r", packed_element = 1 : i32, pure = false} -> i32"""
TOO_EARLY = r"\g<1>8\g<2>"


def by_triton(case: Case) -> Any:
    """Triton's kernel, specialised as a launch would do it. This needs no GPU."""
    function = matmul if case.kind == "matmul" else attention
    known = {"ROWS": case.rows, "COLUMNS": case.columns, "DEPTH": case.depth, "CAUSAL": "causal" in case.kind}
    constants = {name: known[name] for name in function.arg_names if name in known}
    types = ["*bf16"] * 3 + ["i32"] * 3 if function is matmul else ["*bf16"] * 4 + ["i32"]
    signature = dict(zip(function.arg_names, types + ["constexpr"] * len(constants), strict=True))
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(types))}
    source = ASTSource(function, signature, constants, aligned)
    return triton.compile(
        source, GPUTarget("cuda", 90, 32), {"num_warps": case.warps, "num_stages": case.stages}
    )


def by_tilewright(case: Case, wait: str = r"\g<0>") -> tw.Kernel:
    """Our kernel from Triton's IR, in which `wait` replaces the loop's wait for its copies."""
    ttgir, count = re.subn(r"(%\w+ = ttg.async_wait %.*num = )\d+(.*)", wait, by_triton(case).asm["ttgir"])
    assert count == 1 and "warp_group_dot" in ttgir
    return tw.compile(ttgir)


def with_and_without_fence(case: Case) -> list[tw.Kernel]:
    return [by_tilewright(case), by_tilewright(case, FENCED)]


def with_and_without_wait(case: Case) -> list[tw.Kernel]:
    return [by_tilewright(case), by_tilewright(case, TOO_EARLY)]


class Problem(NamedTuple):
    grid: tuple[int, int, int]
    arguments: tuple[Any, ...]
    out: torch.Tensor
    expected: torch.Tensor
    flops: float

    def checked(self, launch: Callable[[], object]) -> Callable[[], object]:
        self.out.fill_(torch.nan)
        launch()
        torch.testing.assert_close(self.out, self.expected, rtol=0.02, atol=0.02)
        return launch


def problem_of(case: Case) -> Problem:
    random = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    if case.kind == "matmul":
        a, b, out = random(3, SIZE, SIZE) / 8
        grid = (SIZE // case.rows * (SIZE // case.columns), 1, 1)
        return Problem(grid, (a, b, out, SIZE, SIZE, SIZE), out, a @ b, 2 * SIZE**3)
    q, k, v, out = random(4, 1, HEADS, SIZE, case.depth)
    causal = "causal" in case.kind
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
    flops = (2 if causal else 4) * HEADS * SIZE**2 * case.depth
    return Problem((SIZE // case.rows, HEADS, 1), (q, k, v, out, SIZE), out, expected, flops)


def triton_launch(case: Case, problem: Problem) -> Callable[[], object]:
    kernel = by_triton(case)
    return partial(kernel[problem.grid], *problem.arguments, *kernel.src.constants.values())


def time_cases(kernels: list[list[tw.Kernel]]) -> None:
    rows, ratios = [], []
    for case, pair in zip(CASES, kernels, strict=True):
        problem = problem_of(case)
        launches = [kernel.bind(problem.grid, *problem.arguments) for kernel in pair]
        launches.append(triton_launch(case, problem))
        ours, fenced, theirs = gpu_seconds(dict(enumerate(map(problem.checked, launches)))).values()
        ratios.append((theirs / ours, theirs / fenced))
        rates = [round(problem.flops / seconds / 1e12) for seconds in (ours, theirs)]
        rows.append([case.kind, case.tile, case.warps, case.stages, *rates, *ratios[-1]])
    rows.append(["Geometric mean", *[""] * 5, *map(geomean, zip(*ratios, strict=True))])
    print_table(
        ["Kernel", "Tile", "Warps", "Stages", "Ours", "Triton", "Over Triton's", "With a fence"], rows
    )


def wrong_launches(case: Case, kernel: tw.Kernel, launches: int) -> str:
    """The sums are exact, and two pairs of operands take turns, so any stale element shows."""
    operands = torch.randint(-1, 2, (2, 2, SIZE, SIZE), device="cuda").bfloat16()
    expected = [(a.float() @ b.float()).bfloat16() for a, b in operands]
    out, wrong = torch.empty_like(expected[0]), torch.zeros((), device="cuda", dtype=torch.int32)
    for launch in range(launches):
        kernel[SIZE // case.rows * (SIZE // case.columns)](*operands[launch % 2], out, SIZE, SIZE, SIZE)
        wrong += (out != expected[launch % 2]).any()
    return f"{wrong.item()} of {launches}"


def main() -> None:
    timed, hurried = in_processes(with_and_without_fence, CASES), in_processes(with_and_without_wait, HURRIED)
    print(card(), "\n")
    time_cases(timed)
    rows = [
        [case.tile, case.stages, wrong_launches(case, kernel, 2000), wrong_launches(case, early, 20)]
        for case, (kernel, early) in zip(HURRIED, hurried, strict=True)
    ]
    print_table(["Tile", "Stages", "Wrong launches, with no fence", "With no wait either"], rows)


if __name__ == "__main__":
    main()
