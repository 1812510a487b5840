"""The three steps of a layer, each with its backward pass. They keep as little for it as they can."""

from typing import Any

import fused
import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

import tilewright as tw
from tilewright.ops import epilogue as ep

Cache = tuple[Tensor, Tensor, Tensor]  # A layer's pages, their table, and the sequences' lengths.
Results = tuple[Tensor | None, ...]


class AddAndNormalise(Function):
    """Gives x + residual, and its RMS norm. Both are [tokens, width]."""

    @staticmethod
    def forward(context: Any, x: Tensor, residual: Tensor | None, weight: Tensor, epsilon: float) -> Results:
        total, out = torch.empty_like(x), torch.empty_like(x)
        fused.add_and_normalise[len(x)](x, residual, weight, total, out, epsilon, len(weight))
        context.save_for_backward(total, weight)
        context.epsilon = epsilon
        return total, out

    @staticmethod
    @once_differentiable
    def backward(context: Any, for_total: Tensor, for_out: Tensor) -> Results:
        total, weight = context.saved_tensors
        for_x = torch.empty_like(total)
        parts = weight.new_empty(min(len(total), 1024), len(weight), dtype=torch.float32)
        fused.normalise_backward[len(parts)](
            for_total, for_out, total, weight, for_x, parts, context.epsilon, len(weight)
        )
        return for_x, for_x if context.needs_input_grad[1] else None, parts.sum(0), None


class Attend(Function):
    """Rotary embedding and causal attention. It overwrites qkv, which is [batch, length, all heads, dim]."""

    @staticmethod
    def forward(context: Any, qkv: Tensor, angles: Tensor, heads: int, cache: Cache | None) -> Tensor:
        _rotate(qkv, angles, 1.0, cache, heads)
        q, k, v = _split(qkv, heads)
        out = qkv.new_empty(*qkv.shape[:2], heads, qkv.shape[3])
        if cache is not None:
            pages, table, lengths = cache
            tw.ops.attention_paged(
                q, *pages, table, lengths, causal=True, bottom_right=True, out=out.transpose(1, 2)
            )
            return out
        _, lse = tw.ops.attention(q, k, v, causal=True, return_lse=True, out=out.transpose(1, 2))
        context.save_for_backward(qkv, angles, out, lse)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> Results:
        qkv, angles, out, lse = context.saved_tensors
        for_qkv, heads = torch.empty_like(qkv), out.shape[2]
        given = gradient.transpose(1, 2), *_split(qkv, heads), out.transpose(1, 2), lse
        tw.ops.attention_backward(*given, causal=True, into=_split(for_qkv, heads))
        _rotate(for_qkv, angles, -1.0, None, heads)
        return for_qkv, None, None, None


def _split(qkv: Tensor, heads: int) -> tuple[Tensor, ...]:
    key_heads = (qkv.shape[2] - heads) // 2
    return qkv.transpose(1, 2).split([heads, key_heads, key_heads], 1)


def _rotate(qkv: Tensor, angles: Tensor, sign: float, cache: Cache | None, heads: int) -> None:
    batch, length, all_heads, dim = qkv.shape
    fused.rotate[length, batch](qkv, angles, sign, cache, heads, (all_heads - heads) // 2, dim)


class FeedForward(Function):
    """(silu(gate) * up) @ down, with weights of [K, N]. The backward pass makes the product again."""

    @staticmethod
    def forward(context: Any, x: Tensor, gate_and_up: Tensor, down: Tensor) -> Tensor:
        both = x.new_empty(len(x), gate_and_up.shape[1]) if any(context.needs_input_grad) else None
        context.save_for_backward(x, gate_and_up, down, both)
        return tw.ops.gemm(tw.ops.gemm(x, gate_and_up, epilogue=ep.swiglu(ep.store(ep.acc, both))), down)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> Results:
        x, gate_and_up, down, both = context.saved_tensors
        tokens, inner = len(x), len(down)
        hidden = tw.ops.gemm(gradient, down.T)
        for_both = torch.empty_like(both)
        halves = both.view(tokens, 2, inner), hidden, for_both.view(tokens, 2, inner)
        fused.gate_backward[tokens, tw.cdiv(inner, 2048)](*halves)
        for_x = tw.ops.gemm(for_both, gate_and_up.T)
        return for_x, tw.ops.gemm(for_both.T, x).T, tw.ops.gemm(gradient.T, hidden).T
