"""A transformer block on Tilewright's GEMM and attention, checked against torch and timed beside it.

The biases, the GELU and both residual sums are epilogues of the four products. The layer norm is the kernel
of lesson 4, made a torch op with one call. It needs a GPU.

    python examples/transformer_block.py
"""

import importlib
import statistics
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

import tilewright as tw
from tilewright.ops import epilogue as ep

norm_kernel = importlib.import_module("04_layer_norm").layer_norm


@tw.ops.custom_op("example::layer_norm")
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    out = torch.empty_like(x)
    norm_kernel[x.shape[0]](x, weight, bias, out, 1e-5, N=x.shape[1], num_warps=4)
    return out


class Block(nn.Module):
    """A causal pre-norm block, in plain torch. It takes [batch, length, width]."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def split_heads(self, qkv: Tensor, batch: int, length: int) -> tuple[Tensor, ...]:
        """Three views of [batch, heads, length, dim]."""
        return qkv.view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4).unbind()

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.split_heads(self.qkv(self.norm1(x)), *x.shape[:2])
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norm2(x)), approximate="tanh"))


def linear(layer: nn.Linear, x: Tensor, residual: Tensor | None = None, epilogue: object = None) -> Tensor:
    return tw.ops.gemm(x, layer.weight.T, bias=layer.bias, c=residual, beta=1.0, epilogue=epilogue)


def ours(block: Block, x: Tensor) -> Tensor:
    """What `block(x)` gives."""
    rows = x.flatten(0, 1)
    qkv = linear(block.qkv, layer_norm(rows, block.norm1.weight, block.norm1.bias))
    attended = tw.ops.attention(*block.split_heads(qkv, *x.shape[:2]), causal=True)
    rows = linear(block.mix, attended.transpose(1, 2).reshape(rows.shape), residual=rows)
    normed = layer_norm(rows, block.norm2.weight, block.norm2.bias)
    hidden = linear(block.up, normed, epilogue=ep.gelu(ep.acc, approximate="tanh"))
    return linear(block.down, hidden, residual=rows).view(x.shape)


def milliseconds(contenders: dict[str, Callable[[], Tensor]]) -> dict[str, float]:
    """The median time of each, over rounds in which they take turns."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(15):
        for name, run in contenders.items():
            run()  # Keeps the GPU busy while the next calls are queued.
            start.record()
            for _ in range(5):
                run()
            end.record()
            end.synchronize()
            samples[name].append(start.elapsed_time(end) / 5)
    return {name: statistics.median(times) for name, times in samples.items()}


@torch.no_grad()
def main(batch: int = 4, length: int = 4096, width: int = 2048, heads: int = 16) -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This example needs a GPU. test/pytorch runs its model in the simulator.")
    torch.manual_seed(0)
    block = Block(width, heads).to("cuda", torch.bfloat16)
    x = torch.randn(batch, length, width, dtype=torch.bfloat16, device="cuda")
    ours_compiled, torch_compiled = (torch.compile(f, fullgraph=True) for f in (ours, block))
    contenders = {
        "torch": lambda: block(x),
        "torch.compile": lambda: torch_compiled(x),
        "Tilewright": lambda: ours(block, x),
        "Tilewright under torch.compile": lambda: ours_compiled(block, x),
    }
    expected = block.float()(x[:1].float())
    block.bfloat16()
    errors = {
        name: ((run()[:1] - expected).norm() / expected.norm()).item() for name, run in contenders.items()
    }
    assert all(error <= 1.5 * errors["torch"] for error in errors.values()), errors

    print(f"{torch.cuda.get_device_name()}: {batch} x {length} tokens of width {width}, {heads} heads, bf16")
    for name, time in milliseconds(contenders).items():
        print(f"{name:32}{time:8.3f} ms    relative error {errors[name]:.1e}")


if __name__ == "__main__":
    main()
