"""Gated pairs, reductions and the backward pass of a feed-forward layer, beside torch and quack.

    python benchmarks/gates.py [--tables gate sums training] [--rounds 9]

The weights rotate, and are more than L2 holds. Only the products' operations are counted.
"""

import argparse
import importlib
import importlib.util
import itertools
from collections.abc import Callable
from typing import Any

import torch
from timing import card, geomean, gpu_seconds, print_table
from torch.nn import functional

import tilewright as tw
from tilewright.ops import epilogue as ep

# Tokens, the width and the inner width.
LAYERS = [(16384, 2048, 8192), (4096, 4096, 14336), (512, 4096, 11008), (16, 4096, 14336)]
Contenders = dict[str, Callable[[Any], Any]]  # Each takes the weights of the gate and the up projection.


def swiglu(x: Any) -> Any:
    gate, up = x.chunk(2, -1)
    return functional.silu(gate) * up


def gate(x: Any, inner: int) -> tuple[Contenders, int]:
    contenders = {
        "torch": lambda w: swiglu(x @ w.T),
        "Tilewright": lambda w: tw.ops.gemm(x, w.T, epilogue=ep.swiglu),
        "our plain product": lambda w: tw.ops.gemm(x, w.T),
    }
    if importlib.util.find_spec("quack"):
        quack = importlib.import_module("quack.gemm_interface")
        options = {"activation": "swiglu", "store_preact": False, "tuned": False, "concat_layout": ("B",)}
        contenders["quack"] = lambda w: quack.gemm_act(x, w.T, **options)[1]
    return contenders, 1


def sums(x: Any, inner: int) -> tuple[Contenders, int]:
    def ours(w: Any, axis: int) -> Any:
        total = x.new_empty((len(w), len(x))[axis], dtype=torch.float32)
        tw.ops.gemm(x, w.T, epilogue=ep.store_sum(ep.acc, total, axis))
        return total

    return {
        "torch": lambda w: (x @ w.T).sum(1, dtype=torch.float32),
        "Tilewright": lambda w: ours(w, 1),
        "our column sums": lambda w: ours(w, 0),
        "our plain product": lambda w: tw.ops.gemm(x, w.T),
    }, 1


def training(x: Any, inner: int) -> tuple[Contenders, int]:
    gradient, x = x.new_empty((len(x), inner)).normal_(), x.detach().requires_grad_()

    def step(layer: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda w: torch.autograd.grad(layer(w), (x, w), gradient)[1]

    return {
        "torch": step(lambda w: swiglu(x @ w.T)),
        "Tilewright": step(lambda w: tw.ops.gemm(x, w.T, epilogue=ep.swiglu)),
    }, 3


TABLES = {
    "gate": ("SwiGLU", gate),
    "sums": ("A product and the sum of each row", sums),
    "training": ("SwiGLU, forward and backward", training),
}


def teraflops(table: str, tokens: int, width: int, inner: int, rounds: int) -> dict[str, float]:
    x = torch.randn(tokens, width, dtype=torch.bfloat16, device="cuda")
    weights = [x.new_empty((2 * inner, width)).normal_(std=width**-0.5) for _ in range(2)]
    contenders, products = TABLES[table][1](x, inner)
    expected = contenders["torch"](weights[0].requires_grad_(table == "training")).float()
    weights[1].requires_grad_(table == "training")
    timed = {}
    for name, call in contenders.items():
        result = call(weights[0])
        if not name.startswith("our") and not (result - expected).norm() < 0.02 * expected.norm():
            raise SystemExit(f"{name} is wrong on {tokens} tokens of width {width}")
        turns = itertools.cycle(weights)
        timed[name] = lambda call=call, turns=turns: call(next(turns))
    seconds = gpu_seconds(timed, rounds=rounds, calls=4)
    return {name: products * 4 * tokens * width * inner / time / 1e12 for name, time in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    print(card(), "\n")
    if not importlib.util.find_spec("quack"):
        print("quack is not installed, and is left out.\n")
    for table in options.tables:
        rates = [teraflops(table, *layer, options.rounds) for layer in LAYERS]
        rows = [
            [" x ".join(map(str, layer)), *map(round, own.values())]
            for layer, own in zip(LAYERS, rates, strict=True)
        ]
        rows.append(
            ["over torch", *(geomean([own[name] / own["torch"] for own in rates]) for name in rates[0])]
        )
        print(f"{TABLES[table][0]}, in TFLOP/s:\n")
        print_table(["tokens, width and inner width", *rates[0]], rows)


if __name__ == "__main__":
    main()
