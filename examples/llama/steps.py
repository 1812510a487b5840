"""The three steps of a layer, each with its backward pass. They keep as little for it as they can."""

import fused
import torch
from torch.autograd import Function
from torch.autograd.function import once_differentiable

import tilewright as tw
from tilewright.ops import epilogue as ep


class AddAndNormalise(Function):
    """Gives x + residual, and its RMS norm. Both are [tokens, width]."""

    @staticmethod
    def forward(context, x, residual, weight, epsilon):
        total, out = torch.empty_like(x), torch.empty_like(x)
        fused.add_and_normalise[len(x)](x, residual, weight, total, out, epsilon, len(weight))
        context.save_for_backward(total, weight)
        context.epsilon = epsilon
        return total, out

    @staticmethod
    @once_differentiable
    def backward(context, for_total, for_out):
        total, weight = context.saved_tensors
        for_x, parts = (
            torch.empty_like(total),
            weight.new_empty(min(len(total), 1024), len(weight), dtype=torch.float32),
        )
        fused.normalise_backward[len(parts)](
            for_total, for_out, total, weight, for_x, parts, context.epsilon, len(weight)
        )
        return for_x, for_x if context.needs_input_grad[1] else None, parts.sum(0), None


class Attend(Function):
    """Rotary embedding and causal attention. It overwrites qkv, which is [batch, length, all heads, dim]."""

    @staticmethod
    def forward(context, qkv, angles, heads, cache):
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
    def backward(context, gradient):
        qkv, angles, out, lse = context.saved_tensors
        for_qkv, heads = torch.empty_like(qkv), out.shape[2]
        given = gradient.transpose(1, 2), *_split(qkv, heads), out.transpose(1, 2), lse
        tw.ops.attention_backward(*given, causal=True, into=_split(for_qkv, heads))
        _rotate(for_qkv, angles, -1.0, None, heads)
        return for_qkv, None, None, None


def _split(qkv, heads):
    key_heads = (qkv.shape[2] - heads) // 2
    return qkv.transpose(1, 2).split([heads, key_heads, key_heads], 1)


def _rotate(qkv, angles, sign, cache, heads):
    batch, length, all_heads, dim = qkv.shape
    fused.rotate[length, batch](qkv, angles, sign, cache, heads, (all_heads - heads) // 2, dim)


class FeedForward(Function):
    """(silu(gate) * up) @ down, with weights of [K, N]. The backward pass makes the product again."""

    @staticmethod
    def forward(context, x, gate_and_up, down):
        both = x.new_empty(len(x), gate_and_up.shape[1]) if any(context.needs_input_grad) else None
        context.save_for_backward(x, gate_and_up, down, both)
        return tw.ops.gemm(tw.ops.gemm(x, gate_and_up, epilogue=ep.swiglu(ep.store(ep.acc, both))), down)

    @staticmethod
    @once_differentiable
    def backward(context, gradient):
        x, gate_and_up, down, both = context.saved_tensors
        hidden, for_both, (tokens, inner) = (
            tw.ops.gemm(gradient, down.T),
            torch.empty_like(both),
            (len(x), len(down)),
        )
        halves = both.view(tokens, 2, inner), hidden, for_both.view(tokens, 2, inner)
        fused.gate_backward[tokens, tw.cdiv(inner, 2048)](*halves)
        return (
            tw.ops.gemm(for_both, gate_and_up.T),
            tw.ops.gemm(for_both.T, x).T,
            tw.ops.gemm(gradient.T, hidden).T,
        )
