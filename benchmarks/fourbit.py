"""tw.ops.gemm with 4-bit weights beside cuBLAS on the same weights in bfloat16, and beside quack.

    python benchmarks/fourbit.py [--tables few many between small] [--formats uint4 mxfp4] [--no-quack]

uint4 has groups of 128. Each contender rotates through more copies of its weights than L2 holds. The data is
random, each result is checked first, and the contenders take turns.
"""

import argparse
import copy
import functools
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from timing import card, gpu_seconds, print_contest

import tilewright as tw

ROTATED_BYTES = 150 * 2**20
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
# N x K, of Llama 3 with 8 and 70 billion weights, and with 1 billion.
LAYERS = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (10240, 8192), (8192, 28672)]
SMALL_LAYERS = [(2048, 2048), (3072, 2048), (16384, 2048), (2048, 8192)]
TABLES = {
    "few": ("M up to 16", (1, 8, 16), LAYERS),
    "many": ("M of 2048", (2048,), LAYERS),
    "between": ("M in between", (32, 128, 512), LAYERS[1:4]),
    "small": ("Small layers", (1, 32), SMALL_LAYERS),
}


def rotated(weights: Any, size: int) -> Iterator[Any]:
    return itertools.cycle([copy.deepcopy(weights) for _ in range(ROTATED_BYTES // size + 2)])


def contenders_for(n: int, k: int, format_: str, quack: Any) -> dict[str, Callable[[Any], Any]]:
    """Functions of the activations."""
    codes = torch.randint(0, 16, (n, k), dtype=torch.uint8, device="cuda")
    if format_ == "mxfp4":
        scales = torch.randint(118, 122, (n, k // 32), dtype=torch.uint8, device="cuda")
        values = torch.tensor([*E2M1, *(-x for x in E2M1)], device="cuda")[codes.int()]
        dense = (values * torch.exp2(scales - 127.0).repeat_interleave(32, 1)).bfloat16()
    else:
        scales = (0.01 + torch.rand(n, k // 128, device="cuda") / 50).bfloat16()
        dense = (codes.bfloat16() - 8) * scales.repeat_interleave(128, 1)
    ours = rotated(tw.ops.pack_4bit(codes.T, scales.T, format=format_), n * k // 2)
    wide = rotated(dense, 2 * n * k)
    contenders = {"Tilewright": lambda x: tw.ops.gemm(x, next(ours)), "cuBLAS": lambda x: x @ next(wide).T}
    if quack:
        name = {"uint4": "int4"}.get(format_, format_)
        theirs = rotated(
            quack.prepare_w4_weight(codes[:, ::2] | codes[:, 1::2] << 4, scales, name), n * k // 2
        )
        contenders["quack"] = lambda x: quack.gemm_w4a16(x, *next(theirs), wformat=name)
    return contenders


def microseconds(m: int, k: int, contenders: dict[str, Callable[[Any], Any]]) -> dict[str, float]:
    x = torch.randn(m, k, dtype=torch.bfloat16, device="cuda")
    expected = contenders["cuBLAS"](x).float()
    for name, function in contenders.items():
        error = float((function(x) - expected).norm() / expected.norm())
        assert error < 1e-2, f"{name} is off by {error:.1e} for an M of {m} and a K of {k}"
    calls = {name: functools.partial(function, x) for name, function in contenders.items()}
    return {name: 1e6 * t for name, t in gpu_seconds(calls, rounds=5, calls=20 if m <= 128 else 6).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--formats", nargs="+", choices=["uint4", "mxfp4"], default=["uint4", "mxfp4"])
    parser.add_argument("--no-quack", action="store_true")
    options = parser.parse_args()
    print(card(), "\n")
    torch.manual_seed(0)
    quack = None
    if not options.no_quack and importlib.util.find_spec("quack"):
        quack = importlib.import_module("quack.gemm_w4")
    else:
        print("quack is left out.\n")
    for format_, table in itertools.product(options.formats, options.tables):
        title, heights, layers = TABLES[table]
        times: dict[str, dict[str, float]] = {}
        for n, k in layers:
            contenders = contenders_for(n, k, format_, quack)
            times |= {f"{m} x {n} x {k}": microseconds(m, k, contenders) for m in heights}
        print_contest(f"{title}, {format_}", times, is_time=True)


if __name__ == "__main__":
    main()
