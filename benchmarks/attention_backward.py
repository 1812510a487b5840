"""Times attention's backward pass beside FlashAttention-4 and cuDNN, in bfloat16 on random data.

Every case has 16,384 tokens and a hidden size of 2048, and each contender gets the layout that it documents.
A case counts 10 x heads x dim operations for each key that a query sees, and a time covers all of a call's
kernels. FlashAttention-4 is the package flash-attn-4.

    python benchmarks/attention_backward.py [--dims 64 128] [--lengths 4096] [--kinds dense packed window]
"""

import argparse
import importlib.util
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from timing import card, geomean, gpu_seconds, in_processes, print_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import tilewright as tw

TOKENS, HIDDEN, WINDOW = 16384, 2048, 1024
MIXED = (371, 2905, 64, 1210, 5003, 777, 18, 1536, 249, 3110, 1141)
HAS_FLASH = importlib.util.find_spec("flash_attn") is not None
Call = Callable[[], Sequence[torch.Tensor]]


class Case(NamedTuple):
    kind: str
    dim: int
    length: int  # For packed sequences, the longest.
    causal: bool

    @property
    def operations(self) -> float:
        lengths = MIXED if self.kind == "packed" else [self.length] * (TOKENS // self.length)
        if self.kind == "window":
            return 10 * HIDDEN * sum(n * WINDOW - WINDOW**2 / 2 for n in lengths)
        return 10 * HIDDEN * sum(n * n for n in lengths) / (2 if self.causal else 1)


def contenders(case: Case, names: Sequence[str]) -> dict[str, Call]:
    """Each returns its gradients in our layout."""
    heads, is_packed = HIDDEN // case.dim, case.kind == "packed"
    shape = (TOKENS, heads) if is_packed else (TOKENS // case.length, heads, case.length)
    gradient, q, k, v = (torch.randn(*shape, case.dim, dtype=torch.bfloat16, device="cuda") for _ in range(4))
    options: dict[str, Any] = {"causal": case.causal}
    for_flash: dict[str, Any] = {"causal": case.causal, "softmax_scale": case.dim**-0.5}
    if case.kind == "window":
        options["window"] = WINDOW - 1, 0
        for_flash |= {"causal": False, "window_size_left": WINDOW - 1, "window_size_right": 0}
    if is_packed:
        starts = torch.tensor([0, *itertools.accumulate(MIXED)], dtype=torch.int32, device="cuda")
        options |= {"query_starts": starts, "key_starts": starts}
        for side in "qk":
            for_flash |= {f"cu_seqlens_{side}": starts, f"max_seqlen_{side}": case.length}
    out, lse = (tw.ops.attention_varlen if is_packed else tw.ops.attention)(
        q, k, v, return_lse=True, **options
    )

    def ours(deterministic: bool) -> Call:
        return lambda: tw.ops.attention_backward(
            gradient, q, k, v, out, lse, deterministic=deterministic, **options
        )

    def flash() -> Call:
        from flash_attn.cute.interface import (
            _flash_attn_bwd,
        )  # The public function would compile a forward pass.

        def swap(x: torch.Tensor) -> torch.Tensor:
            return x if is_packed else x.transpose(1, 2)

        tensors = [swap(x).contiguous() for x in (q, k, v, out, gradient)]
        return lambda: [swap(x) for x in _flash_attn_bwd(*tensors, lse, **for_flash)[:3]]

    def cudnn() -> Call:
        leaves = [x.detach().requires_grad_() for x in (q, k, v)]
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            result = scaled_dot_product_attention(*leaves, is_causal=case.causal)
        return lambda: torch.autograd.grad(result, leaves, gradient, retain_graph=True)

    makers = {
        "ours": lambda: ours(False),
        "deterministic": lambda: ours(True),
        "FlashAttention-4": flash,
        "cuDNN": cudnn,
    }
    return {name: makers[name]() for name in names}


def names_for(case: Case) -> list[str]:
    return ["ours", "deterministic", *["FlashAttention-4"] * HAS_FLASH, *["cuDNN"] * (case.kind == "dense")]


def compile_once(job: tuple[Case, Sequence[str]]) -> None:
    """Fills the caches on disk."""
    for call in contenders(*job).values():
        call()


def measure(case: Case, rounds: int) -> dict[str, float]:
    """Checks every contender against the last, and gives their TFLOP/s."""
    calls = contenders(case, names_for(case))
    expected = [*calls.values()][-1]()
    for name, call in calls.items():
        for got, right in zip(call(), expected, strict=True):
            assert (got - right).float().norm() < 0.01 * right.float().norm(), f"{name} gave a wrong result"
    seconds = gpu_seconds(calls, rounds=rounds, calls=max(1, round(5e12 / case.operations)))
    return {name: case.operations / time / 1e12 for name, time in seconds.items()}


def cases_of(kind: str, dims: Sequence[int], lengths: Sequence[int]) -> list[Case]:
    if kind != "dense":
        dims = [dim for dim in dims if dim <= 128]
    lengths, masks = (
        [max(MIXED)] if kind == "packed" else lengths,
        [True] if kind == "window" else [False, True],
    )
    return [Case(kind, *rest) for rest in itertools.product(dims, lengths, masks)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dims", type=int, nargs="+", default=[64, 128, 256])
    parser.add_argument("--lengths", type=int, nargs="+", default=[4096, 16384])
    parser.add_argument(
        "--kinds", nargs="+", choices=["dense", "packed", "window"], default=["dense", "packed", "window"]
    )
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()

    os.environ.setdefault("FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED", "1")
    groups = {kind: cases_of(kind, options.dims, options.lengths) for kind in options.kinds}
    distinct = {(case.kind, case.dim, case.causal): case for cases in groups.values() for case in cases}
    in_processes(
        compile_once, [(case, [n for n in names_for(case) if n != "cuDNN"]) for case in distinct.values()]
    )
    print(f"{card()}, cuDNN {torch.backends.cudnn.version()}; TFLOP/s")
    if not HAS_FLASH:
        print("FlashAttention-4 is not installed, and is left out.")
    for kind, cases in groups.items():
        table, ratios = [], []
        for case in cases:
            rates = measure(case, options.rounds)
            if peers := [*rates.values()][2:]:
                ratios.append(rates["ours"] / max(peers))
            table.append([*case, *map(round, rates.values()), ratios[-1] if peers else ""])
        if table:
            print_table([*Case._fields, *names_for(cases[0]), "over the faster peer"], table)
        if ratios:
            print(f"{kind}: geometric mean {geomean(ratios):.3f}, least {min(ratios):.3f}\n")


if __name__ == "__main__":
    main()
