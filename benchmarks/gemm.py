"""tw.ops.gemm beside cuBLAS, a persistent Triton matmul and, in fp8, torch._scaled_mm.

    python benchmarks/gemm.py [--peers cublas triton fp8] [--transposed] [--json OUT]
    python benchmarks/gemm.py --irregular [--count 200] [--seed 0] [--peers cublas quack invariant]

`--irregular` takes random shapes in all four orders of operands, with more of them in rotation than L2 holds.
Its peer `invariant` is our own product with `batch_invariant`. The data is random, each result is checked
first, and the contenders take turns.
"""

import argparse
import functools
import importlib.util
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from products import Operands, Shape, random_shapes
from timing import card, geomean, gpu_seconds, in_processes, print_contest, print_table

import tilewright as tw

SHAPES = [
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (8192, 14336, 4096),
    (8192, 4096, 14336),
    (16384, 4096, 1024),
    (4000, 4104, 4168),
    (128, 8192, 8192),
]

Contenders = dict[str, Callable[[], Any]]


def operands(m: int, n: int, k: int, transposed: bool, dtype: torch.dtype) -> tuple[Any, Any]:
    a = torch.randn(m, k, device="cuda").to(dtype)
    b = torch.randn((n, k) if transposed else (k, n), device="cuda").to(dtype)
    return a, b.T if transposed else b


def in_bf16(a: Any, b: Any, with_triton: bool) -> Contenders:
    contenders = {"Tilewright": lambda: tw.ops.gemm(a, b), "cuBLAS": lambda: a @ b}
    if with_triton:
        from triton_matmul import best_matmul

        contenders["Triton"] = best_matmul(a, b)
    return contenders


def in_fp8(a: Any, b: Any, fast: bool) -> Contenders:
    one = torch.ones((), device="cuda")
    return {
        "Tilewright": lambda: tw.ops.gemm(a, b, fast_accumulation=fast),
        "_scaled_mm": lambda: torch._scaled_mm(a, b, one, one, out_dtype=torch.bfloat16, use_fast_accum=fast),
    }


def check(a: Any, b: Any, contenders: Contenders) -> None:
    """Compares some rows of each contender's result with float64."""
    rows = torch.linspace(0, a.shape[0] - 1, 64, device="cuda").long()
    expected = a.float()[rows].double() @ b.double()
    for name, contender in contenders.items():
        error = float((contender()[rows] - expected).norm() / expected.norm())
        if not error < 1e-2:
            raise SystemExit(f"{name} is wrong on {tuple(a.shape)} x {tuple(b.shape)}: its error is {error}")


def teraflops(a: Any, b: Any, contenders: Contenders) -> dict[str, float]:
    check(a, b, contenders)
    operations = 2 * a.shape[0] * a.shape[1] * b.shape[1]
    return {name: operations / seconds / 1e12 for name, seconds in gpu_seconds(contenders).items()}


def microseconds(
    shape: Shape, pool: Operands, products: dict[str, Callable[..., Any]], rounds: int
) -> dict[str, float]:
    pairs = pool.rotation(shape)
    check(*pairs[0], {name: lambda product=product: product(*pairs[0]) for name, product in products.items()})
    turns = itertools.cycle(pairs)
    contenders = {name: lambda product=product: product(*next(turns)) for name, product in products.items()}
    return {name: 1e6 * seconds for name, seconds in gpu_seconds(contenders, rounds=rounds).items()}


def products_for(peers: list[str]) -> dict[str, Callable[..., Any]]:
    products: dict[str, Callable[..., Any]] = {"Tilewright": tw.ops.gemm, "cuBLAS": torch.mm}
    if "quack" in peers and importlib.util.find_spec("quack"):
        quack = importlib.import_module("quack.gemm_interface")
        products["quack"] = lambda a, b: quack.gemm(a, b, tuned=False)
    if "invariant" in peers:
        products["batch_invariant"] = lambda a, b: tw.ops.gemm(a, b, batch_invariant=True)
    return products


def fill_caches(peers: list[str], shapes: list[Shape]) -> None:
    pool, products = Operands(), products_for(peers)
    for shape, product in itertools.product(shapes, products.values()):
        product(*pool.rotation(shape)[0])


def irregular(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    """Prints the speed over each peer by order of operands and by M, and the shapes that are slowest."""
    shapes = list(itertools.islice(random_shapes(options.seed), options.count))
    alike = [sorted(shapes[order::4]) for order in range(4)]  # Neighbours share their kernels.
    parts = [half for own in alike for half in (own[: len(own) // 2], own[len(own) // 2 :])]
    in_processes(functools.partial(fill_caches, options.peers), parts if torch.cuda.device_count() else [])
    print(card(), "\n")
    pool, products = Operands(), products_for(options.peers)
    if "quack" in options.peers and "quack" not in products:
        print("quack is not installed, so it is left out.\n")
    times = {shape: microseconds(shape, pool, products, options.rounds) for shape in shapes}
    groups: dict[str, list[Shape]] = {}
    for shape in sorted(times, key=lambda shape: shape.order):
        groups.setdefault(shape.order, []).append(shape)
    for low, high in itertools.pairwise((0, 64, 256, 1024, 8192)):
        groups[f"M from {low + 1} to {high}"] = [shape for shape in times if low < shape.m <= high]
    for peer in list(products)[1:]:
        speeds, rows = {shape: row[peer] / row["Tilewright"] for shape, row in times.items()}, []
        for name, members in (*groups.items(), ("All", list(times))):
            if ratios := [speeds[shape] for shape in members]:
                rows.append(
                    [
                        name,
                        len(ratios),
                        geomean(ratios),
                        min(ratios),
                        max(ratios),
                        sum(x < 0.92 for x in ratios),
                    ]
                )
        print_table([f"Speed over {peer}", "Shapes", "Geometric mean", "Least", "Most", "Under 0.92"], rows)
        print_table(
            ["Slowest: M", "N", "K", "Order", "Tilewright, us", f"{peer}, us"],
            [
                [*x[:3], x.order, times[x]["Tilewright"], times[x][peer]]
                for x in sorted(times, key=speeds.__getitem__)[:8]
            ],
        )
    return {"{} x {} x {}, ".format(*shape) + shape.order: row for shape, row in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", nargs="+", default=["cublas", "triton", "fp8", "quack"])
    parser.add_argument("--transposed", action="store_true", help="store B as [N, K], like a layer's weights")
    parser.add_argument("--irregular", action="store_true", help="take random shapes")
    parser.add_argument("--count", type=int, default=200, help="how many")
    parser.add_argument("--seed", type=int, default=0, help="which")
    parser.add_argument("--rounds", type=int, default=9, help="for each of them")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    if not options.irregular:
        print(card(), "\n")
    tables: dict[str, dict[str, dict[str, float]]] = {}
    shapes = [] if options.irregular else SHAPES
    for m, n, k in shapes if {"cublas", "triton"} & {*options.peers} else []:
        a, b = operands(m, n, k, options.transposed, torch.bfloat16)
        rates = teraflops(a, b, in_bf16(a, b, "triton" in options.peers))
        tables.setdefault("bf16", {})[f"{m} x {n} x {k}"] = rates
    for m, n, k in shapes if "fp8" in options.peers else []:
        n, k = n - n % 16, k - k % 16  # torch._scaled_mm takes only multiples of 16.
        a, b = operands(m, n, k, True, torch.float8_e4m3fn)
        for title, fast in (("fp8", False), ("fp8 with fast accumulation", True)):
            tables.setdefault(title, {})[f"{m} x {n} x {k}"] = teraflops(a, b, in_fp8(a, b, fast))
    for title, table in tables.items():
        print_contest(title, table)
    if options.irregular:
        tables["microseconds"] = irregular(options)
    if options.json:
        options.json.write_text(json.dumps(tables, indent=1))


if __name__ == "__main__":
    main()
