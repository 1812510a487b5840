"""tw.ops.grouped_gemm beside torch._grouped_mm and quack, on layers of experts with uneven groups.

    python benchmarks/experts.py [--tables plain gated backward decode] [--quack default|tuned|none]

Each layer's weights are many times the size of L2. The data is random, each result is checked first, and the
contenders take turns.
"""

import argparse
import functools
import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from timing import card, gpu_seconds, print_contest

import tilewright as tw
from tilewright.ops import epilogue as ep
from tilewright.ops._products.grouped import grouped_weight_gradient

Contenders = dict[str, Callable[[], Any]]


class Quack(NamedTuple):
    gemm: Callable[..., Any]
    gemm_act: Callable[..., Any]


class Layer(NamedTuple):
    """Each of the tokens goes to `top` of the experts."""

    experts: int
    n: int
    k: int
    tokens: int
    top: int


# Those of Mixtral 8x7B and Qwen3-30B-A3B. A gated layer's N counts the gate and the up projection.
PLAIN = [Layer(8, 14336, 4096, 4096, 2), Layer(128, 1536, 2048, 8192, 8), Layer(128, 2048, 768, 8192, 8)]
GATED = [Layer(8, 28672, 4096, 4096, 2), Layer(128, 1536, 2048, 8192, 8)]
DECODING = [layer._replace(tokens=64) for layer in PLAIN]


def routed(layer: Layer) -> tuple[Any, Any, Any, Any]:
    """The tokens, the weights, and the ends and row numbers from a router that prefers some experts."""
    torch.manual_seed(0)
    scores = torch.randn(layer.tokens, layer.experts) + 0.3 * torch.randn(layer.experts)
    chosen = scores.topk(layer.top).indices.flatten()
    ends, rows = chosen.bincount(minlength=layer.experts).cumsum(0), chosen.argsort(stable=True) // layer.top
    x = torch.randn(layer.tokens, layer.k, device="cuda", dtype=torch.bfloat16)
    weights = torch.randn(layer.experts, layer.n, layer.k, device="cuda", dtype=torch.bfloat16)
    return x, weights.mul_(layer.k**-0.5).mT, ends.int().cuda(), rows.int().cuda()


def last_rows(a: Any, b: Any, ends: Any) -> tuple[list[int], Any]:
    """The last row of each group that has one, and its product in float64."""
    totals = ends.tolist()
    picks = {
        end - 1: g for g, (start, end) in enumerate(zip([0, *totals], totals, strict=False)) if end > start
    }
    return list(picks), torch.stack([a[row].double() @ b[g].double() for row, g in picks.items()])


def swiglu(x: Any) -> Any:
    gate, up = x.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def plain(layer: Layer, quack: Quack | None) -> tuple[Contenders, Any, Any]:
    """The contenders, an index into their results, and what is expected there."""
    x, b, ends, rows = routed(layer)
    a, bounds = x[rows], torch.nn.functional.pad(ends, (1, 0))
    contenders = {
        "Tilewright": lambda: tw.ops.grouped_gemm(a, b, ends),
        "torch": lambda: torch._grouped_mm(a, b, offs=ends),
    }
    if quack:
        contenders["quack"] = lambda: quack.gemm(a, b, cu_seqlens_m=bounds)
    return contenders, *last_rows(a, b, ends)


def gated(layer: Layer, quack: Quack | None) -> tuple[Contenders, Any, Any]:
    x, b, ends, rows = routed(layer)
    contenders = {
        "Tilewright": lambda: tw.ops.grouped_gemm(x, b, ends, rows=rows, epilogue=ep.swiglu),
        "torch": lambda: swiglu(torch._grouped_mm(x[rows], b, offs=ends)),
    }
    if quack:  # It wants the gate's and the up projection's columns in turn.
        mixed = torch.stack(b.mT.chunk(2, 1), 2).flatten(1, 2).mT
        options = {
            "cu_seqlens_m": torch.nn.functional.pad(ends, (1, 0)),
            "A_idx": rows,
            "store_preact": False,
        }
        contenders["quack"] = lambda: quack.gemm_act(x, mixed, activation="swiglu", **options)[1]
    picks, products = last_rows(x[rows], b, ends)
    return contenders, picks, swiglu(products)


def backward(layer: Layer, quack: Quack | None) -> tuple[Contenders, Any, Any]:
    x, _, ends, rows = routed(layer)
    a, gradient = x[rows], torch.randn(len(rows), layer.n, device="cuda", dtype=torch.bfloat16)
    contenders = {
        "Tilewright": lambda: grouped_weight_gradient(a, gradient, ends),
        "torch": lambda: torch._grouped_mm(a.T, gradient, offs=ends),
    }
    if quack:
        bounds = torch.nn.functional.pad(ends, (1, 0))
        contenders["quack"] = lambda: quack.gemm(a.T, gradient, cu_seqlens_k=bounds)
    last = slice(int(ends[-2]), None)
    return contenders, -1, a[last].double().T @ gradient[last].double()


TABLES = {
    "plain": ("Experts", plain, PLAIN),
    "gated": ("With gather and SwiGLU", gated, GATED),
    "backward": ("The gradient of the weights", backward, PLAIN),
    "decode": ("Experts, for 64 tokens", plain, DECODING),
}


def teraflops(layer: Layer, contenders: Contenders, index: Any, expected: Any) -> dict[str, float]:
    for name, contender in contenders.items():
        error = float((contender()[index] - expected).norm() / expected.norm())
        if not error < 1e-2:
            raise SystemExit(f"{name} is wrong on {layer}: its error is {error}")
    operations = 2 * layer.tokens * layer.top * layer.n * layer.k
    return {name: operations / seconds / 1e12 for name, seconds in gpu_seconds(contenders).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--quack", choices=["default", "tuned", "none"], default="default")
    options = parser.parse_args()
    print(card(), "\n")
    quack = None
    if options.quack != "none" and importlib.util.find_spec("quack"):
        from quack.gemm_interface import gemm, gemm_act

        quack = Quack(*(functools.partial(f, tuned=options.quack == "tuned") for f in (gemm, gemm_act)))
    else:
        print("quack is left out.\n")
    for title, contest, layers in map(TABLES.__getitem__, options.tables):
        rates = {"{} of {} x {}".format(*layer): teraflops(layer, *contest(layer, quack)) for layer in layers}
        print_contest(title, rates, "Experts of N x K")


if __name__ == "__main__":
    main()
