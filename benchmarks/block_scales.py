"""tw.ops.gemm in fp8, with scales for blocks of 1 x 128 and 128 x 128, beside torch._scaled_mm.

    python benchmarks/block_scales.py

The weights rotate, so that L2 cannot keep them. Each result is checked first, and the contenders take turns.
quack has no such product for Hopper.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from timing import card, gpu_seconds, print_contest

import tilewright as tw

# Two squares, and layers of DeepSeek-V3 and of Llama 3 8B.
SHAPES = [
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (4096, 7168, 2048),
    (4096, 24576, 1536),
    (4096, 7168, 16384),
    (8192, 14336, 4096),
]
ROTATED_BYTES = 200 * 2**20


def contenders_for(m: int, n: int, k: int) -> dict[str, Callable[[], Any]]:
    """Each takes the scales in the order that it asks for, or in our case in the usual one."""
    a, b = (torch.randn(rows, k, device="cuda").to(torch.float8_e4m3fn) for rows in (m, n))
    a_scale, b_scale = torch.rand(m, k // 128, device="cuda"), torch.rand(k // 128, n // 128, device="cuda")
    weights = itertools.cycle([b.clone().T for _ in range(-(-ROTATED_BYTES // b.numel()))])
    by_columns = [scale.T.contiguous().T for scale in (a_scale, b_scale)]
    contenders = {
        "Tilewright": lambda: tw.ops.gemm(a, next(weights), a_scale=a_scale, b_scale=b_scale),
        "_scaled_mm": lambda: torch._scaled_mm(a, next(weights), *by_columns, out_dtype=torch.bfloat16),
    }
    left = a.view(torch.int8)[::67].view(a.dtype).double() * a_scale[::67].repeat_interleave(128, 1)
    expected = left @ (b.T.double() * b_scale.repeat_interleave(128, 0).repeat_interleave(128, 1))
    for name, contender in contenders.items():
        error = float((contender()[::67] - expected).norm() / expected.norm())
        if not error < 1e-2:
            raise SystemExit(f"{name} is wrong on {m} x {n} x {k}: its error is {error}")
    return contenders


def main() -> None:
    print(card(), "\n")
    rates = {}
    for m, n, k in SHAPES:
        times = gpu_seconds(contenders_for(m, n, k))
        rates[f"{m} x {n} x {k}"] = {name: 2 * m * n * k / seconds / 1e12 for name, seconds in times.items()}
    print_contest("fp8 with block scales", rates)


if __name__ == "__main__":
    main()
