"""A fused layer (product, residual, bias, ReLU and its mask) beside torch and torch.compile.

    python benchmarks/epilogue.py [--no-compile] [--parts]

torch keeps its mask as a bool for each element, and we keep a bit. Only the product's operations are counted.
"""

import argparse
from collections.abc import Callable
from typing import Any

import torch
from gemm import SHAPES, operands
from timing import card, gpu_seconds, host_seconds, print_contest

import tilewright as tw
from tilewright.ops import epilogue as ep


def torch_layer(a: Any, b: Any, residual: Any, bias: Any) -> tuple[Any, Any]:
    x = torch.addmm(residual, a, b) + bias
    return torch.relu(x), x >= 0


def our_layer(a: Any, b: Any, residual: Any, bias: Any) -> tuple[Any, Any]:
    bits = a.new_empty((len(a), tw.cdiv(len(bias), 8)), dtype=torch.uint8)
    return tw.ops.gemm(a, b, c=residual, beta=1.0, bias=bias, epilogue=ep.relu(ep.acc, mask=bits)), bits


def check(name: str, out: Any, mask: Any, rows: Any, expected: Any) -> None:
    mask = mask[rows]
    if mask.dtype == torch.uint8:
        mask = (mask[:, :, None] >> torch.arange(8, device="cuda") & 1).flatten(1)[:, : out.shape[1]] == 1
    error = float((out[rows] - expected.relu()).norm() / expected.relu().norm())
    if not error < 1e-2 or ((mask != (expected >= 0)) & (expected.abs() > 0.1)).any():
        raise SystemExit(f"{name} is wrong on a result of {tuple(out.shape)}: its error is {error}")


def teraflops(m: int, n: int, k: int, with_compile: bool, with_parts: bool) -> dict[str, float]:
    a, b = operands(m, n, k, False, torch.bfloat16)
    residual, bias = a.new_empty(m, n).normal_(), a.new_empty(n).normal_()
    layers = {"Tilewright": our_layer, "torch": torch_layer}
    if with_compile:
        layers["torch.compile"] = torch.compile(torch_layer, dynamic=False)
    rows = torch.linspace(0, m - 1, 64, device="cuda").long()
    expected = a[rows].double() @ b.double() + residual[rows] + bias
    contenders: dict[str, Callable[[], Any]] = {}
    for name, layer in layers.items():
        check(name, *layer(a, b, residual, bias), rows, expected)
        contenders[name] = lambda layer=layer: layer(a, b, residual, bias)
    contenders["our plain product"] = lambda: tw.ops.gemm(a, b)
    if with_parts:
        bits = our_layer(a, b, residual, bias)[1]
        contenders["residual"] = lambda: tw.ops.gemm(a, b, c=residual, beta=1.0)
        contenders["bias"] = lambda: tw.ops.gemm(a, b, bias=bias)
        contenders["mask"] = lambda: tw.ops.gemm(a, b, epilogue=ep.relu(ep.acc, mask=bits))
    for contender in contenders.values():
        contender()
    if (m, n, k) == SHAPES[0]:
        times = host_seconds(contenders, rounds=5, calls=50)
        print("The host's microseconds a call:", {name: round(1e6 * time) for name, time in times.items()})
    seconds = gpu_seconds(contenders)
    return {name: 2 * m * n * k / time / 1e12 for name, time in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile, which starts slowly"
    )
    parser.add_argument("--parts", action="store_true", help="also time each part of the epilogue alone")
    options = parser.parse_args()
    print(card(), "\n")
    rates = {
        f"{m} x {n} x {k}": teraflops(m, n, k, not options.no_compile, options.parts) for m, n, k in SHAPES
    }
    print_contest("The fused layer in bf16", rates)


if __name__ == "__main__":
    main()
