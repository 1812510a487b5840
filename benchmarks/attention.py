"""Times attention's forward pass beside FlashAttention-4 and cuDNN, in bfloat16 on random data.

Every case has 16,384 tokens and a hidden size of 2048. It counts 4 x dim operations for each pair of a query
and a key that it sees. Each contender gets its own usual order of dimensions.

    python benchmarks/attention.py [--only dense packed window] [--dims 64 128] [--lengths 4096]
"""

import argparse
import importlib.util
import itertools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from timing import card, geomean, gpu_seconds, in_processes, print_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import tilewright as tw

TOKENS, HIDDEN, WINDOW = 16384, 2048, 1024
OURS, FLASH, CUDNN = "ours", "FlashAttention-4", "cuDNN"
HAS_FLASH = all(map(importlib.util.find_spec, ("flash_attn", "flash_attn.cute")))
os.environ["FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED"] = (
    "1"  # So that other processes can compile for this one.
)


class Case(NamedTuple):
    kind: str
    dim: int
    length: int  # Of packed sequences, the mean.
    causal: bool

    def lengths(self) -> np.ndarray[Any, Any]:
        """Packed lengths come from cutting the tokens at random places."""
        count = TOKENS // self.length
        if self.kind != "packed":
            return np.full(count, self.length)
        return np.diff([0, *sorted(np.random.default_rng(0).integers(TOKENS, size=count - 1)), TOKENS])

    def operations(self) -> float:
        if self.kind == "window":
            return 4.0 * HIDDEN * sum(np.minimum(np.arange(n) + 1, WINDOW).sum() for n in self.lengths())
        return float(4 * HIDDEN * (self.lengths() ** 2).sum() / (2 if self.causal else 1))


def dense(case: Case, *tokens: torch.Tensor) -> dict[str, Callable[[], torch.Tensor]]:
    """Each contender's result is [batch, length, heads, dim]."""
    by_tokens = [x.unflatten(0, (-1, case.length)) for x in tokens]
    by_heads = [x.transpose(1, 2).contiguous() for x in by_tokens]
    window = (WINDOW - 1, 0) if case.kind == "window" else None

    def cudnn() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return scaled_dot_product_attention(*by_heads, is_causal=case.causal).transpose(1, 2)

    def flash() -> torch.Tensor:
        from flash_attn.cute import flash_attn_func

        return flash_attn_func(*by_tokens, causal=case.causal, window_size=window or (None, None))[0]

    def ours() -> torch.Tensor:
        return tw.ops.attention(*by_heads, causal=case.causal, window=window).transpose(1, 2)

    return {OURS: ours} | ({FLASH: flash} if HAS_FLASH else {}) | ({} if window else {CUDNN: cudnn})


def packed(
    case: Case, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor
) -> dict[str, Callable[[], torch.Tensor]]:
    starts = torch.tensor([0, *case.lengths().cumsum()], dtype=torch.int32, device="cuda")
    longest = int(case.lengths().max())

    def flash() -> torch.Tensor:
        from flash_attn.cute import flash_attn_varlen_func

        sizes = {"max_seqlen_q": longest, "max_seqlen_k": longest}
        return flash_attn_varlen_func(
            q, k, v, cu_seqlens_q=starts, cu_seqlens_k=starts, causal=case.causal, **sizes
        )[0]

    def ours() -> torch.Tensor:
        return tw.ops.attention_varlen(q, k, v, starts, starts, causal=case.causal)

    return {OURS: ours} | ({FLASH: flash} if HAS_FLASH else {})


def inputs(case: Case) -> list[torch.Tensor]:
    return [
        torch.randn(TOKENS, HIDDEN // case.dim, case.dim, dtype=torch.bfloat16, device="cuda") for _ in "qkv"
    ]


def contenders(case: Case, qkv: list[torch.Tensor]) -> dict[str, Callable[[], torch.Tensor]]:
    return packed(case, *qkv) if case.kind == "packed" else dense(case, *qkv)


def fill_caches(cases: list[Case]) -> None:
    for case in cases:
        for name, call in contenders(case, inputs(case)).items():
            if name != CUDNN:
                call()


def expected(case: Case, qkv: list[torch.Tensor]) -> torch.Tensor:
    """The first head's last 1024 tokens, in float32."""
    q, k, v = (x[:, 0].float() for x in qkv)
    sequence = torch.from_numpy(np.repeat(np.arange(TOKENS // case.length), case.lengths())).cuda()
    behind = torch.arange(TOKENS - 1024, TOKENS, device="cuda")[:, None] - torch.arange(TOKENS, device="cuda")
    seen = (sequence[-1024:, None] == sequence) & ((behind >= 0) | (not case.causal))
    seen &= (behind < WINDOW) | (case.kind != "window")
    return (q[-1024:] @ k.T * case.dim**-0.5).masked_fill(~seen, -torch.inf).softmax(1) @ v


def teraflops(case: Case, rounds: int) -> dict[str, float]:
    """Checks every contender, and times them in turns."""
    qkv = inputs(case)
    calls, right = contenders(case, qkv), expected(case, qkv)
    for name, call in calls.items():
        result = call()[..., 0, :].flatten(0, -2)[-1024:].float()
        torch.testing.assert_close(result, right, atol=2e-2, rtol=2e-2, msg=f"{name} gave a wrong result")
    seconds = gpu_seconds(calls, rounds=rounds, calls=min(max(2, round(2e12 / case.operations())), 12))
    return {name: case.operations() / time / 1e12 for name, time in seconds.items()}


def report(kind: str, cases: list[Case], rounds: int) -> None:
    rates = [teraflops(case, rounds) for case in cases]
    ratios = {peer: [own[OURS] / own[peer] for own in rates] for peer in rates[0] if peer != OURS}
    print_table(
        [f"{kind}: dim", "length", "causal", *rates[0], *(f"over {peer}" for peer in ratios)],
        [
            [*case[1:], *map(round, own.values()), *over]
            for case, own, *over in zip(cases, rates, *ratios.values(), strict=True)
        ],
    )
    for peer, over in ratios.items():
        print(f"Over {peer}: geometric mean {geomean(over):.3f}, least {min(over):.3f}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    lengths = {"dense": [1024, 4096, 16384], "packed": [256, 2048], "window": [4096, 16384]}
    parser.add_argument("--only", nargs="+", choices=lengths, default=[*lengths])
    parser.add_argument("--dims", type=int, nargs="+", default=[64, 128, 256])
    parser.add_argument("--lengths", type=int, nargs="+", help="each must divide 16384")
    parser.add_argument("--rounds", type=int, default=25)
    options = parser.parse_args()

    tables = {
        kind: [
            Case(kind, *case)
            for case in itertools.product(
                options.dims, options.lengths or lengths[kind], [True] if kind == "window" else [False, True]
            )
        ]
        for kind in options.only
    }
    by_kernel: dict[Case, list[Case]] = {}
    for case in itertools.chain(*tables.values()):
        by_kernel.setdefault(case._replace(length=0), []).append(case)
    if torch.cuda.device_count():
        in_processes(fill_caches, by_kernel.values())
    print(f"{card()}, cuDNN {torch.backends.cudnn.version()}; TFLOP/s")
    if not HAS_FLASH:
        print("FlashAttention-4 is not installed, and is left out. It is flash-attn-4 on PyPI.")
    for kind, cases in tables.items():
        report(kind, cases, options.rounds)


if __name__ == "__main__":
    main()
