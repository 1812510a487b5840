"""Times plain kernels, as the scheduler compiles them, beside their peers and beside `schedule=False`.

    python benchmarks/plain.py [--only matmul attention] [--size 4096] [--dim 128] [--all-tiles]

Inputs are random, and every contender is checked against the first peer before it is timed.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from kernels import more_plain as more
from kernels import plain
from timing import card, gpu_seconds, print_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import normalize, scaled_dot_product_attention, silu
from triton_matmul import best_matmul

import tilewright as tw

Options = dict[str, Any]


@dataclass
class Case:
    """One kernel on one set of inputs. `tiles` lists options to try, the best known first."""

    name: str
    operations: float
    kernel: tw.KernelFunction
    arguments: tuple[Any, ...]
    out: torch.Tensor
    grid: Callable[[Options], Any]
    tiles: list[Options]
    peers: dict[str, Callable[[], torch.Tensor]]
    unscheduled: Options = field(default_factory=lambda: tiles(128, 128, 64))


def tiles(rows: int, columns: int, depth: int | None = None, **options: Any) -> Options:
    return {"BM": rows, "BN": columns, **({"BK": depth} if depth else {}), "num_warps": 8, **options}


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, device="cuda").to(dtype)


def products(n: int) -> Iterator[Case]:
    a, b, c, out = normal(4, n, n)
    wide = [tiles(128, 256, 64), tiles(128, 256, 64, num_stages=4), tiles(256, 128, 64), tiles(128, 128, 64)]

    def case(name: str, work: float, kernel: Any, *inputs: Any, options: Any = wide, **peers: Any) -> Case:
        def grid(o: Options) -> int:
            return tw.cdiv(n, o["BM"]) * tw.cdiv(n, o["BN"])

        return Case(name, work * n**3, kernel, (*inputs, out), out, grid, options, peers)

    peers = {"cuBLAS": lambda: a @ b, "Triton": best_matmul(a, b), "ops.gemm": lambda: tw.ops.gemm(a, b)}
    yield case("matmul", 2, plain.matmul, a, b, **peers)
    small = a * n**-0.5
    options = [tiles(128, 128, 64), tiles(128, 128, 64, num_stages=3)]
    gated = case("gated", 4, plain.gated, small, b, c, options=options)
    gated.peers, gated.unscheduled = {"torch": lambda: silu(small @ b.T) * (small @ c.T)}, tiles(128, 64, 64)
    yield gated
    tokens = torch.randperm(n, device="cuda").int()
    yield case("gathered", 2, plain.gathered, a, tokens, b, torch=lambda: a[tokens] @ b.T)

    a8, b8 = normal(2, n, n, dtype=torch.float8_e4m3fn)
    a_scales, b_scales = torch.rand(n, n // 128, device="cuda"), torch.rand(n // 128, n // 128, device="cuda")
    by_column = a_scales.T.contiguous().T
    options = [tiles(128, 128, fp8_wgmma=True), tiles(128, 128, fp8_wgmma=True, num_stages=4)]
    scaled = case("block_scaled", 2, plain.block_scaled, a8, a_scales, b8, b_scales, options=options)
    scaled.peers = {
        "_scaled_mm": lambda: torch._scaled_mm(a8, b8.T, by_column, b_scales.T, None, None, a.dtype)
    }
    scaled.unscheduled = tiles(128, 128)
    yield scaled

    bias = normal(n)
    linear = case("linear", 2, more.linear, a, b, bias, torch=lambda: torch._addmm_activation(bias, a, b.T))
    linear.grid = lambda _: torch.cuda.get_device_properties(0).multi_processor_count
    yield linear
    whole, scales = torch.randint(-128, 128, (n, n), device="cuda", dtype=torch.int8), normal(n)
    options = [tiles(256, 128, 64), tiles(128, 128, 128), tiles(128, 256, 64)]
    peer = {"torch": lambda: a @ (whole * scales[:, None]).T}
    yield case("dequantised", 2, more.dequantised, a, whole, scales, options=options, **peer)
    columns = torch.rand(n // 128, n // 64, device="cuda").argsort(1).int()
    columns[:, n // 128 :] = -1
    kept = torch.zeros(n // 128, n // 64, device="cuda", dtype=a.dtype)
    kept.scatter_(1, columns[:, : n // 128].long(), 1)
    sparse = a * kept.repeat_interleave(128, 0).repeat_interleave(64, 1)
    peer = {"dense cuBLAS": lambda: sparse @ b}
    yield case("block_sparse", 1, more.block_sparse, a, b, columns, options=wide[:2], **peer)


def experts(n: int) -> Iterator[Case]:
    counts = [n // 4 + 24 * (2 * expert - 7) for expert in range(8)]
    starts = torch.tensor([0, *counts], device="cuda").cumsum(0).int()
    (x, out), weights, ends = normal(2, 2 * n, n), normal(8, n, n), starts[1:].clone()
    yield Case(
        "experts",
        4 * n**3,
        more.experts,
        (x, starts, weights, out),
        out,
        lambda o: (tw.cdiv(max(counts), o["BM"]), tw.cdiv(n, o["BN"]), 8),
        [tiles(128, 256, 64), tiles(128, 256, 64, num_stages=4)],
        {"_grouped_mm": lambda: torch._grouped_mm(x, weights.mT, offs=ends)},
    )


def cudnn(*qkv: torch.Tensor, causal: bool = False) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return scaled_dot_product_attention(*qkv, is_causal=causal)


def attentions(n: int, dim: int) -> Iterator[Case]:
    batch, heads = max(16384 // n, 1), 2048 // dim
    q, k, v, out = normal(4, batch, heads, n, dim)
    shapes = {
        64: [tiles(64, 128, num_warps=4), tiles(128, 128), tiles(128, 256), tiles(256, 128)],
        128: [tiles(128, 128), tiles(128, 128, num_stages=3), tiles(128, 64)],
        256: [tiles(128, 64), tiles(128, 80)],
    }[dim]
    for causal in (False, True):
        yield Case(
            "causal attention" if causal else "attention",
            4 * q.numel() * n / (1 + causal),
            plain.attention,
            (q, k, v, out, dim**-0.5, causal, dim),
            out,
            lambda o: (tw.cdiv(n, o["BM"]), heads, batch),
            shapes,
            {
                "cuDNN": partial(cudnn, q, k, v, causal=causal),
                "ops.attention": partial(tw.ops.attention, q, k, v, causal=causal),
            },
            tiles(128, 64 if dim < 256 else 32),
        )


def gradients(n: int, dim: int) -> Iterator[Case]:
    """The peer also computes the queries' gradient: five products, which are counted as our four."""
    q, k, v, do, dk, dv = (normal(32, n, dim) for _ in range(6))
    leaves = [x[None].detach().requires_grad_() for x in (q, k, v)]
    result = cudnn(*leaves)
    lse = tw.ops.attention(q[None], k[None], v[None], return_lse=True)[1][0]
    delta = (result[0].detach().float() * do).sum(-1)
    yield Case(
        "key_gradients",
        8 * q.numel() * n,
        more.key_gradients,
        (q, k, v, do, lse, delta, dk, dv, dim**-0.5, dim),
        dk,
        lambda o: (tw.cdiv(n, o["BN"]), len(q)),
        [tiles(64, 128), tiles(32, 128)],
        {"cuDNN, with dQ": lambda: torch.autograd.grad(result, leaves, do[None], retain_graph=True)[1][0]},
        tiles(32, 128),
    )


def delta_rules(n: int) -> Iterator[Case]:
    """It has no peer in torch, so it is checked against the unscheduled kernel."""
    q, k = normalize(normal(2, 64, n, 128).float(), dim=-1).bfloat16()
    (v, out), (g, beta) = normal(2, 64, n, 128), normal(2, 64, n, dtype=torch.float32)
    state = q.new_empty(64, 128, 128, dtype=torch.float32)
    yield Case(
        "delta_rule",
        2 * 64 * n * (10 * 64 * 64 + 2 * 64 * 128 + 2 * 64 * 128 + 3 * 128 * 128),
        more.delta_rule,
        (q, k, v, torch.nn.functional.logsigmoid(g) / 16, beta.sigmoid(), out, state, 128),
        out,
        lambda o: (128 // o["BV"], 64),
        [{"BV": 64, "num_warps": 4}, {"BV": 32, "num_warps": 4}, {"BV": 32, "num_warps": 8}],
        {},
        {"BV": 32, "num_warps": 8},
    )


def measure(case: Case, all_tiles: bool) -> list[list[Any]]:
    def ours(options: Options) -> Callable[[], torch.Tensor]:
        launch = case.kernel.bind(case.grid(options), *case.arguments, **options)
        return lambda: (launch(), case.out)[1]

    tried = {" ".join(f"{k}={v}" for k, v in o.items()): o for o in case.tiles[: None if all_tiles else 1]}
    variants = {"unscheduled": {**case.unscheduled, "schedule": False}, **tried}
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor() as pool:  # Unscheduled kernels spill.
        contenders = {**case.peers, **dict(zip(variants, pool.map(ours, variants.values()), strict=True))}
    expected = next(iter(contenders.values()))().float().clone()
    for name, call in contenders.items():
        case.out.fill_(torch.nan)
        error = (call().float() - expected).norm() / expected.norm()
        assert error < 1e-2, f"{case.name}: {name} is off by {error:.3g}"
    seconds = gpu_seconds(contenders, rounds=21, calls=6)
    rate = {name: f"{case.operations / time / 1e12:.0f}" for name, time in seconds.items()}
    return [
        [
            case.name,
            name,
            rate[name],
            rate["unscheduled"],
            "; ".join(f"{peer} {rate[peer]} ({seconds[peer] / seconds[name]:.2f}x)" for peer in case.peers),
        ]
        for name in tried
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", help="names of kernels")
    parser.add_argument("--size", type=int, default=4096)
    parser.add_argument("--dim", type=int, default=128, choices=(64, 128, 256), help="of attention's heads")
    parser.add_argument("--all-tiles", action="store_true", help="also time the other tile sizes")
    options = parser.parse_args()
    print(card())
    n, dim, rows = options.size, options.dim, []
    for cases in (products(n), experts(n), attentions(n, dim), gradients(n, 128), delta_rules(n)):
        for case in cases:
            if not options.only or case.name in options.only:
                rows += measure(case, options.all_tiles)
    print_table(["Kernel", "Options", "TFLOP/s", "schedule=False", "Peers (our speed over theirs)"], rows)


if __name__ == "__main__":
    main()
