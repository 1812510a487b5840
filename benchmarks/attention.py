"""Times attention beside cuDNN and FlashAttention-2, both through torch, in bfloat16 on random data.

Every case has 16,384 tokens and a hidden size of 2048. It counts 4 x batch x heads x length^2 x dim
operations, and half as many when causal.

    python benchmarks/attention.py [--dims 64 128] [--lengths 4096]
"""

import argparse
import itertools
from collections.abc import Callable
from dataclasses import replace

import torch
from timing import card, geomean, gpu_seconds, print_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import tilewright as tw
from tilewright.ops._attention.attention import run
from tilewright.ops._attention.config import Config, choose

TOKENS, HIDDEN = 16384, 2048


def inputs(dim: int, length: int) -> list[torch.Tensor]:
    shape = TOKENS // length, HIDDEN // dim, length, dim
    return [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for _ in "qkv"]


def peer(backend: SDPBackend, qkv: list[torch.Tensor], causal: bool) -> Callable[[], torch.Tensor]:
    def call() -> torch.Tensor:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(*qkv, is_causal=causal)

    return call


def configured(config: Config, qkv: list[torch.Tensor], causal: bool) -> Callable[[], torch.Tensor]:
    def call() -> torch.Tensor:
        out = torch.empty_like(qkv[0])
        run(config, *qkv, out, None, config.dim**-0.5, 0 if causal else None, None)
        return out

    return call


def teraflops(
    contenders: dict[str, Callable[[], torch.Tensor]], length: int, causal: bool
) -> dict[str, float]:
    """Checks every contender against cuDNN, and times them in turns."""
    expected = contenders["cuDNN"]()
    for name, call in contenders.items():
        torch.testing.assert_close(call(), expected, atol=2e-2, rtol=2e-2, msg=f"{name} gave a wrong result")
    operations = 4 * TOKENS * HIDDEN * length / (2 if causal else 1)
    seconds = gpu_seconds(contenders, rounds=25, calls=max(2, 32768 // length))
    return {name: operations / time / 1e12 for name, time in seconds.items()}


def measure(dim: int, length: int, causal: bool) -> dict[str, float]:
    qkv, config = inputs(dim, length), choose(dim, causal, length)
    contenders = {
        "ours": lambda: tw.ops.attention(*qkv, causal=causal),
        "other": configured(replace(config, turns=not config.turns), qkv, causal),
        "cuDNN": peer(SDPBackend.CUDNN_ATTENTION, qkv, causal),
        "FlashAttention-2": peer(SDPBackend.FLASH_ATTENTION, qkv, causal),
    }
    rates = teraflops(contenders, length, causal)
    on, off = ("ours", "other") if config.turns else ("other", "ours")
    return rates | {"turns on": rates[on], "turns off": rates[off]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dims", type=int, nargs="+", default=[64, 128, 256])
    parser.add_argument("--lengths", type=int, nargs="+", default=[4096, 16384])
    options = parser.parse_args()

    print(f"{card()}, cuDNN {torch.backends.cudnn.version()}; TFLOP/s")
    columns = ["ours", "turns on", "turns off", "cuDNN", "FlashAttention-2"]
    table, ratios = [], []
    for case in itertools.product(options.dims, options.lengths, (False, True)):
        rates = measure(*case)
        ratios.append(rates["ours"] / rates["cuDNN"])
        table.append([*case, *(round(rates[name]) for name in columns), ratios[-1]])
    print_table(["dim", "length", "causal", *columns, "over cuDNN"], table)
    print(f"Over cuDNN: geometric mean {geomean(ratios):.3f}, least {min(ratios):.3f}")


if __name__ == "__main__":
    main()
