"""tw.ops.gemm beside cuBLAS, a persistent Triton matmul and, in fp8, torch._scaled_mm.

    python benchmarks/gemm.py [--peers cublas triton fp8] [--transposed] [--irregular] [--json OUT]

The data is random, each result is checked first, and the contenders take turns.
"""

import argparse
import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from timing import card, geomean, gpu_seconds, print_table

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


def irregular_shapes() -> list[tuple[int, int, int]]:
    """Any M from 8 to 8192, with N and K from 512 to 16384 in steps of 64, all uniform in the logarithm."""
    uniform = random.Random(0).uniform
    draws = [[int(2 ** uniform(3, top)) for top in (13, 8, 8)] for _ in range(40)]
    return sorted((m, 64 * n, 64 * k) for m, n, k in draws)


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


def teraflops(a: Any, b: Any, contenders: Contenders) -> dict[str, float]:
    """Checks some rows of each contender's result against float64, and then times them all."""
    rows = torch.linspace(0, a.shape[0] - 1, 64, device="cuda").long()
    expected = a.double()[rows] @ b.double()
    for name, contender in contenders.items():
        error = float((contender()[rows] - expected).norm() / expected.norm())
        if not error < 1e-2:
            raise SystemExit(f"{name} is wrong on {tuple(a.shape)} x {tuple(b.shape)}: its error is {error}")
    operations = 2 * a.shape[0] * a.shape[1] * b.shape[1]
    return {name: operations / seconds / 1e12 for name, seconds in gpu_seconds(contenders).items()}


def report(title: str, rates: dict[str, dict[str, float]]) -> None:
    ours, *peers = next(iter(rates.values()))
    rows = [
        [shape, *(f"{rate:.0f}" for rate in row.values()), *(row[ours] / row[peer] for peer in peers)]
        for shape, row in rates.items()
    ]
    means = [geomean(row[ours] / row[peer] for row in rates.values()) for peer in peers]
    print(f"{title}, TFLOP/s\n")
    print_table(
        ["M x N x K", ours, *peers, *(f"over {peer}" for peer in peers)],
        [*rows, ["geometric mean", "", *("" for _ in peers), *means]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", nargs="+", default=["cublas", "triton", "fp8"])
    parser.add_argument("--transposed", action="store_true", help="store B as [N, K], like a layer's weights")
    parser.add_argument("--irregular", action="store_true", help="take 40 random shapes")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    print(card(), "\n")
    tables: dict[str, dict[str, dict[str, float]]] = {}
    shapes = irregular_shapes() if options.irregular else SHAPES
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
        report(title, table)
    if options.json:
        options.json.write_text(json.dumps(tables, indent=1))


if __name__ == "__main__":
    main()
