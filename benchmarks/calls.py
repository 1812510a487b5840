"""Times the host's work for one call of an op, beside the torch calls that it replaces.

The arrays are small, so the GPU keeps up and only the host is timed. The weights rotate, as a model's do.

    python benchmarks/calls.py [--rounds 31]
"""

import argparse
import itertools
from collections.abc import Callable
from typing import Any

import torch
from timing import card, host_seconds, print_table
from torch.nn import functional

import tilewright as tw
from tilewright.ops import epilogue as ep

SIZE, LAYERS = 128, 32
Call = Callable[[Any], Any]  # Takes the weights.


def randn(*shape: int) -> Any:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def pairs() -> dict[str, tuple[Call, Call]]:
    """Ours and torch's."""
    x, residual, bias, q = randn(SIZE, SIZE), randn(SIZE, SIZE), randn(SIZE), randn(1, 2, SIZE, 64)
    token, cache, needy = randn(1, 2, 1, 64), randn(1, 2, 512, 64), x.clone().requires_grad_()
    k, v, out = randn(*q.shape), randn(*q.shape), randn(SIZE, SIZE)
    attend = functional.scaled_dot_product_attention

    def our_layer(w: Any) -> Any:
        bits = x.new_empty((SIZE, SIZE // 8), dtype=torch.uint8)
        return tw.ops.gemm(x, w, c=residual, beta=1.0, bias=bias, epilogue=ep.relu(ep.acc, mask=bits))

    def torch_layer(w: Any) -> Any:
        before = torch.addmm(residual, x, w) + bias
        return (torch.relu(before), before >= 0)[0]

    def torch_swiglu(w: Any) -> Any:
        gate, up = torch.mm(x, w).chunk(2, -1)
        return functional.silu(gate) * up

    return {
        "gemm": (lambda w: tw.ops.gemm(x, w), lambda w: torch.mm(x, w)),
        "gemm with out": (lambda w: tw.ops.gemm(x, w, out=out), lambda w: torch.mm(x, w, out=out)),
        "gemm with a bias": (lambda w: tw.ops.gemm(x, w, bias=bias), lambda w: torch.addmm(bias, x, w)),
        "linear": (lambda w: tw.ops.linear(x, w, bias), lambda w: functional.linear(x, w, bias)),
        "bias and GELU": (
            lambda w: tw.ops.gemm(x, w, bias=bias, epilogue=ep.gelu),
            lambda w: functional.gelu(torch.addmm(bias, x, w)),
        ),
        "SwiGLU": (lambda w: tw.ops.gemm(x, w, epilogue=ep.swiglu), torch_swiglu),
        "residual, bias, ReLU and mask": (our_layer, torch_layer),
        "attention": (
            lambda w: tw.ops.attention(q, k, v, causal=True),
            lambda w: attend(q, k, v, is_causal=True),
        ),
        "attention of one query": (
            lambda w: tw.ops.attention(token, cache, cache),
            lambda w: attend(token, cache, cache),
        ),
        "linear under autograd": (
            lambda w: tw.ops.linear(needy, w, bias),
            lambda w: functional.linear(needy, w, bias),
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=31)
    rounds = parser.parse_args().rounds
    print(card())
    weights, calls = [randn(SIZE, SIZE) for _ in range(LAYERS)], pairs()
    contenders: dict[tuple[str, int], Callable[[], Any]] = {}
    for name, (ours, torchs) in calls.items():
        for w in weights:
            result = ours(w).float()
            expected = torchs(w).float()
            assert (result - expected).norm() < 0.02 * expected.norm(), f"{name} gave a wrong result"
        for side, call in enumerate((ours, torchs)):
            contenders[name, side] = lambda call=call, turns=itertools.cycle(weights): call(next(turns))  # noqa: B008
    seconds = host_seconds(contenders, rounds=rounds, calls=200)
    rows = [
        [name, *(f"{1e6 * seconds[name, side]:.1f}" for side in (0, 1)), seconds[name, 0] / seconds[name, 1]]
        for name in calls
    ]
    print_table(["call", "our microseconds", "torch's", "over torch's"], rows)


if __name__ == "__main__":
    main()
