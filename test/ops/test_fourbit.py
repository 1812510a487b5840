"""Products with 4-bit weights against float64, with guard bands around the output."""

import ml_dtypes
import numpy as np
import pytest
from support.products import BF16, GUARD, among_nans, assert_guarded, guarded, swiglu

import tilewright as tw
from tilewright.ops import epilogue as ep
from tilewright.ops._products.fourbit import choice, launch
from tilewright.ops._products.fourbit.tiling import Tiling

KINDS = ["128", "64 zeros", "32", "all zeros", "mxfp4"]


def weights(random, shape, kind, scale_type=BF16, exact=False):
    """The arguments of pack_4bit, and the weights in float64. `exact` scales are powers of two."""
    *front, k, n = shape
    codes = random.integers(0, 16, shape)
    group = {"all": k, "mxfp4": 32}.get(kind.split()[0]) or int(kind.split()[0])
    exponents = random.integers(-5, -1, (*front, k // group, n))
    if kind == "mxfp4":
        values = codes.astype(np.uint8).view(ml_dtypes.float4_e2m1fn).astype(float)
        arguments = {"codes": codes, "scales": (127 + exponents).astype(np.uint8), "format": "mxfp4"}
        return arguments, values * 2.0 ** exponents.repeat(32, -2)
    scales = 2.0**exponents * random.choice([-1, 1], exponents.shape)
    scales = (scales if exact else scales * random.uniform(0.5, 1, scales.shape)).astype(scale_type)
    zeros = random.integers(-1, 17, scales.shape) if "zeros" in kind else None
    values = codes - (8 if zeros is None else zeros.repeat(group, -2))
    return {"codes": codes, "scales": scales, "zeros": zeros}, values * scales.astype(float).repeat(group, -2)


def multiply(device, packing, a, *others, function=None, **keywords):
    def call(a, codes, scales, zeros, *others, **keywords):
        b = tw.ops.pack_4bit(codes, scales, zeros, format=packing.get("format", "uint4"))
        return (tw.ops.grouped_gemm if others else tw.ops.gemm)(a, b, *others, **keywords)

    arrays = packing["codes"], packing["scales"], packing.get("zeros")
    return device.call(call, a, *arrays, *others, **keywords)


def assert_close(out, expected, a, b, gain=1.0):
    """Allows for rounding each weight and its scale to the type of `a`, and the result to its own."""
    spread = np.sqrt(np.max(np.nan_to_num(a.astype(float)) ** 2 @ np.max(b.reshape(-1, *b.shape[-2:]) ** 2, 0)))
    slack = 2 * gain * spread * float(ml_dtypes.finfo(a.dtype).eps)
    np.testing.assert_allclose(out.astype(float), expected, float(ml_dtypes.finfo(out.dtype).eps), slack)


def force(monkeypatch, tiling):
    monkeypatch.setattr(launch, "choose", lambda problem: choice.planned(problem, tiling))


def check(device, random, shape, kind, dtype=BF16, scale_type=BF16, is_gated=False, **layout):
    (m, n, k), (packing, b) = shape, weights(random, shape[:0:-1], kind, scale_type)
    a, bias = among_nans(random, (m, k), dtype, **layout), random.standard_normal(n).astype(np.float32)
    expected, (whole, out) = a.astype(float) @ b + bias, guarded((m, n // (1 + is_gated)), dtype, **layout)
    multiply(device, packing, a, out=out, bias=bias, epilogue=ep.swiglu if is_gated else None)
    gain = 2 * np.abs(expected).max() if is_gated else 1
    assert_close(out, swiglu(expected) if is_gated else expected, a, b, gain)
    assert_guarded(whole, out)


@pytest.mark.parametrize(
    ("tiling", "shape", "kind"),
    [
        (Tiling(8, 1, divides_k=True, resident=2), (1, 88, 1152), "128"),
        (Tiling(16, 3, divides_k=True), (21, 100, 2112), "64 zeros"),
        (Tiling(16, 2, resident=2), (16, 328, 544), "mxfp4"),
        (Tiling(8, 1, divides_k=True, paired=True, resident=2), (3, 96, 256), "32"),
        (Tiling(16, 2, paired=True, resident=2), (9, 200, 700), "all zeros"),
        (Tiling(32, consumers=1, swap=True), (40, 200, 1152), "128"),
        (Tiling(256, cluster=2, swap=True), (264, 392, 160), "mxfp4"),
        (Tiling(128, swap=True, paired=True), (130, 320, 256), "64 zeros"),
        (Tiling(192), (200, 136, 96), "32"),
        (Tiling(64, consumers=1, paired=True), (70, 138, 128), "128"),
    ],
    ids=[
        *("one unit", "three units", "side by side", "thin gate", "thin gate within a unit"),
        *("one consumer", "cluster", "gate", "turned back", "gate turned back"),
    ],
)
def test_each_tiling(device, monkeypatch, tiling, shape, kind):
    force(monkeypatch, tiling)
    check(device, np.random.default_rng(0), shape, kind, is_gated=tiling.paired)
