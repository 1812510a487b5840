"""The kernels that benchmarks/plain.py times give numpy's result on ragged shapes, and get their schedule."""

import ml_dtypes
import numpy as np
import pytest

from benchmarks.kernels import more_plain as more
from benchmarks.kernels import plain
from support.decisions import decisions

TILES = {"BM": 128, "BN": 64, "BK": 64, "num_warps": 8}


def normal(seed, *shape, dtype=np.float16):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def wide(x):
    return x.astype(np.float64)


def check(device, kernel, grid, inputs, expected, *rest, tolerance=4e-3, **options):
    """Runs a kernel whose result follows its inputs. Returns it, compiled."""
    out = np.full(expected.shape, np.nan, np.float16)
    device.run(kernel, grid, *inputs, out, *rest, **options)
    assert np.abs(out - expected).max() < tolerance * np.abs(expected).max()
    compiled = kernel.compile(*inputs, out, *rest, **options)
    assert not decisions(compiled, "schedule")
    assert all(text.startswith("wgmma") for text in decisions(compiled, "product"))
    assert "wgmma.mma_async" in compiled.asm["ptx"]
    return compiled


def routes(compiled):
    return sorted(text.split()[0] for text in decisions(compiled, "load"))


X, W, U = normal(0, 136, 200), normal(1, 72, 200), normal(2, 72, 200)
LEFT, RIGHT = wide(X) @ W.T, wide(X) @ U.T


def test_matmul(device):
    compiled = check(device, plain.matmul, 4, (X, np.ascontiguousarray(W.T)), LEFT, **TILES)
    assert routes(compiled) == ["TMA", "TMA"]
    assert decisions(compiled, "store") == ["TMA, through shared memory"]
    assert decisions(compiled, "loop") == ["its products stay in flight into the next iteration"]


def test_gated(device):
    compiled = check(device, plain.gated, 4, (X, W, U), LEFT / (1 + np.exp(-LEFT)) * RIGHT, **TILES)
    assert routes(compiled) == ["TMA"] * 3


def test_gathered(device):
    tokens = np.random.default_rng(0).integers(0, 136, 130, np.int32)
    compiled = check(device, plain.gathered, 4, (X, tokens, W), LEFT[tokens], **TILES)
    assert routes(compiled) == ["TMA", "cp.async"]


def test_block_scaled(device):
    a, b = (normal(rows, rows, 384, dtype=ml_dtypes.float8_e4m3fn) for rows in (72, 256))
    a_scales, b_scales = (abs(normal(rows, rows, 3, dtype=np.float32)) for rows in (72, 2))
    expected = (wide(a) * a_scales.repeat(128, 1)) @ (wide(b) * np.kron(b_scales, np.ones((128, 128)))).T
    check(device, plain.block_scaled, 4, (a, a_scales, b, b_scales), expected, BM=64, fp8_wgmma=True)


@pytest.mark.parametrize("causal", [False, True])
def test_attention(device, causal):
    q, k, v = normal(0, 3, 1, 2, 200, 64)
    weights = np.exp(wide(q) @ k.swapaxes(2, 3) / 8) * (np.tri(200) if causal else 1)
    expected = weights / weights.sum(3, keepdims=True) @ v
    options = {"CAUSAL": causal, "D": 64, "BM": 128, "BN": 64, "num_warps": 8}
    compiled = check(device, plain.attention, (2, 2), (q, k, v), expected, 0.125, **options)
    assert routes(compiled) == ["TMA"] * 3
    assert "one iteration late" in decisions(compiled, "loop")[0]
    assert not [r for r in compiled.explain().data["remarks"] if r.get("route") == "shared memory"]


def test_linear(device):
    bias = normal(3, 72)
    check(device, more.linear, 3, (X, W, bias), np.maximum(LEFT + bias, 0), **TILES)


def test_experts(device):
    starts, expected = np.array([0, 5, 5, 136], np.int32), np.concatenate([LEFT[:5], RIGHT[5:]])
    check(device, more.experts, (2, 2, 3), (X, starts, np.stack([W, W, U])), expected, **TILES)


def test_dequantised(device):
    x, scales = normal(0, 136, 208), normal(1, 72)
    weights = np.random.default_rng(0).integers(-128, 128, (72, 208), np.int8)
    options = {**TILES, "BM": 64, "BN": 128}
    compiled = check(
        device, more.dequantised, 3, (x, weights, scales), wide(x) @ weights.T * scales, **options
    )
    assert "transposed" in decisions(compiled, "product")[0]


def test_block_sparse(device):
    columns = np.array([[3, 0, -1, 1], [-1, 2, 0, 0]], np.int32)
    kept = np.outer(np.arange(136) < 128, np.isin(np.arange(200) // 64, [0, 3]))
    inputs = X, np.ascontiguousarray(W.T), columns
    assert routes(check(device, more.block_sparse, 4, inputs, wide(X) * kept @ W.T, **TILES)) == ["TMA"] * 2


def test_key_gradients(device):
    q, k, v, do = normal(0, 4, 1, 128, 64)
    weights = np.exp(wide(q[0]) @ k[0].T / 8)
    lse, weights = np.log(weights.sum(1)), weights / weights.sum(1, keepdims=True)
    delta = (weights @ v[0] * do[0]).sum(1)
    expected = (weights * (wide(do[0]) @ v[0].T - delta[:, None])).T @ q[0] / 8
    inputs, dv = (q, k, v, do, lse[None].astype(np.float32), delta[None].astype(np.float32)), np.zeros_like(v)
    check(device, more.key_gradients, (2, 1), inputs, expected[None], dv, 0.125, D=64, BM=32, BN=64)
    np.testing.assert_allclose(dv[0], weights.T @ do[0], atol=4e-3)


def test_delta_rule(device):
    q, k, v = normal(0, 3, 1, 128, 64) / 8
    g, beta = -abs(normal(1, 1, 128, dtype=np.float32)) / 16, abs(normal(2, 1, 128, dtype=np.float32)) / 4
    memory, expected = np.zeros((64, 64)), np.zeros((1, 128, 64))
    for t in range(128):
        memory *= np.exp(g[0, t])
        memory += np.outer(k[0, t], beta[0, t] * (v[0, t] - k[0, t] @ memory))
        expected[0, t] = q[0, t] @ memory
    state = np.zeros((1, 64, 64), np.float32)
    check(device, more.delta_rule, (1, 1), (q, k, v, g, beta), expected, state, D=64, BV=64)
    np.testing.assert_allclose(state[0], memory, atol=1e-3)
