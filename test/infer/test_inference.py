"""Inference leaves whole kernels only the conversions that they need."""

import re

import numpy as np
import pytest

import tilewright as tw
from tilewright.dialects import ir, passmanager


@tw.kernel
def gemm(a, b, bias, out):
    i, j = tw.program_id(0) * 128, tw.program_id(1) * 128
    acc = tw.zeros((128, 128), tw.float32)
    for k in range(0, a.shape[1], 32):
        acc = tw.dot(a.load((i, k), (128, 32)), b.load((k, j), (32, 128)), acc)
    out.store((i, j), tw.cast(tw.maximum(acc + bias.load((j,), (128,))[None, :], 0.0), tw.float16))


@tw.kernel
def attention(q, k, v, out):
    i = tw.program_id(0) * 128
    queries = q.load((i, 0), (128, 64))
    acc = tw.zeros((128, 64), tw.float32)
    top, total = tw.full((128,), -1e30, tw.float32), tw.zeros((128,), tw.float32)
    for j in range(0, k.shape[0], 64):
        scores = tw.dot(queries, k.load((j, 0), (64, 64)).T)
        scores = tw.where((i + tw.arange(128))[:, None] >= (j + tw.arange(64))[None, :], scores, -1e30)
        new_top = tw.maximum(top, tw.max(scores, 1))
        weights, scale = tw.exp2(scores - new_top[:, None]), tw.exp2(top - new_top)
        total = total * scale + tw.sum(weights, 1)
        acc = tw.dot(tw.cast(weights, tw.float16), v.load((j, 0), (64, 64)), acc * scale[:, None])
        top = new_top
    out.store((i, 0), tw.cast(acc / total[:, None], tw.float16))


@tw.kernel
def rms_norm(x, gain, out, rows: tw.constexpr, width: tw.constexpr):
    i = tw.program_id(0) * rows
    v = tw.cast(x.load((i, 0), (rows, width)), tw.float32)
    scaled = v * tw.rsqrt(tw.sum(v * v, 1) / width)[:, None] * gain.load((0,), (width,))[None, :]
    out.store((i, 0), tw.cast(scaled, tw.float16))


@tw.kernel
def long_chain(x, out, links: tw.constexpr):
    v = x.load((0, 0), (64, 64))
    for _ in tw.static_range(links):
        v = tw.maximum(v * 0.5, 1.0)
    out.store((0, 0), v.T)


def halves(*shape):
    return np.zeros(shape, np.float16)


def inferred(kernel, *arguments, **options):
    """The kernel's IR after inference, with every layout spelled out in place."""
    source = kernel.source(*arguments, **options)
    with ir.Context() as context:
        tw.register(context)
        module = ir.Module.parse(source)
        passmanager.PassManager.parse("builtin.module(tile-infer-layouts)").run(module.operation)
        return module.operation.get_asm(use_local_scope=True)


def conversions(text):
    """Each conversion's shape and element, and the kinds of its two layouts."""
    return re.findall(
        r"tile\.convert_layout .* : tensor<(\w+), #tile\.(\w+)<.* to tensor<\w+, #tile\.(\w+)<", text
    )


def test_gemm_converts_only_operands_and_result():
    text = inferred(gemm, halves(256, 256), halves(256, 256), np.zeros(256, np.float32), halves(256, 256))
    assert conversions(text) == [
        ("128x32xf16", "blocked", "dot_operand"),
        ("32x128xf16", "blocked", "dot_operand"),
        ("128x128xf16", "mma", "blocked"),
    ]
    assert re.search(r"tile\.load .* tensor<128xf32, #tile\.slice<dim = 0, parent = #tile\.mma", text)


@pytest.mark.parametrize("warps", [4, 8])
def test_attention_keeps_scores_in_registers(warps):
    text = inferred(attention, *[halves(256, 64)] * 4, num_warps=warps)
    assert conversions(text) == [
        ("128x64xf16", "blocked", "dot_operand"),
        ("64x64xf16", "blocked", "dot_operand"),
        ("64x64xf16", "blocked", "dot_operand"),
        ("128x64xf16", "mma", "blocked"),
    ]
    assert set(re.findall(r"#tile\.mma<version = 2, warpsPerCTA = (\[.*?\])", text)) == {f"[{warps}, 1]"}
    assert text.index("tile.convert_layout") < text.index("scf.for"), "the queries are converted once"


@pytest.mark.parametrize(("rows", "width"), [(1, 768), (4, 768), (1, 4096), (8, 96), (1, 5120)])
def test_norm_needs_no_conversion(rows, width):
    x = halves(64, width)
    assert conversions(inferred(rms_norm, x, np.zeros(width, np.float32), x, rows, width)) == []


def test_long_chain_has_one_conversion_and_the_same_result_each_time():
    arguments = halves(64, 64), halves(64, 64), 500
    text = inferred(long_chain, *arguments)
    assert len(conversions(text)) == 1
    assert text == inferred(long_chain, *arguments)
