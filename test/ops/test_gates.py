"""Gated pairs against float64. Operands are small integers, so that the product is exact."""

import math
import random

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support.epilogues import bf16, guarded, integers, pack, problem, run
from tilewright.ops import _arrays
from tilewright.ops import epilogue as ep
from tilewright.ops._products import gemm as _gemm
from tilewright.ops._products.choice import candidates
from tilewright.ops._products.config import Config
from tilewright.ops._products.plan import Loading, Plan, Problem
from tilewright.testing import Device

GATES = [
    (ep.swiglu, lambda x: x * (1 + np.tanh(x / 2)) / 2),
    (ep.geglu, lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2),
    (
        lambda x: ep.geglu(x, "tanh"),
        lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    ),
]


@pytest.mark.parametrize("seed", range(3))
def test_random_shapes(device, seed):
    check_random_shape(device, seed)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(3, 9))
def test_more_random_shapes(seed):
    check_random_shape(Device(is_gpu=True), seed)


def check_random_shape(device, seed):
    chance, limit = random.Random(seed), 1600 if device.is_gpu else 160
    m, half = (chance.choice([1, 4, 8, 8]) * chance.randint(1, limit // 8) for _ in range(2))
    k, batch = chance.choice([8, 72, 2048 if device.is_gpu else 200]), chance.choice([(), (2,)])
    a, b, product = problem(m, 2 * half, k, batch)
    b, bias = chance.choice([b, np.asfortranarray(b)]), integers(2 * half)
    gate, meaning = GATES[seed % len(GATES)]
    out, contents = guarded((*batch, m, half), np.float32)
    run(device, a, b, lambda: gate, alpha=1 / 16, bias=bias, out=out)
    left, right = np.split(product / 16 + bias, 2, -1)
    np.testing.assert_allclose(contents(), meaning(left) * right, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "config, parts, order",
    [
        (Config(64, 256, cluster=(2, 1), defer=True), 1, "C"),
        (Config(128, 128, ping_pong=True), 1, "F"),
        (Config(64, 176, consumers=1, cluster=(2, 1)), 1, "F"),
        (Config(64, 72, swap=True), 1, "F"),
        (Config(128, 40, consumers=1, swap=True), 1, "C"),
        (Config(64, 64, consumers=1), 3, "C"),
    ],
    ids=["wide", "tall", "unequal chunks", "transposed", "transposed and tall", "split"],
)
def test_every_shape_of_tile(device, monkeypatch, config, parts, order):
    monkeypatch.setattr(_gemm, "choose", lambda problem: Plan.of(problem, config, parts))
    a, b, product = problem(72, 272, 136)
    c, bias, column, after = integers(72, 272, dtype=bf16), integers(272), integers(72), integers(136, seed=1)
    (before, before_contents), (out, contents) = (
        guarded((72, 272), np.float16),
        guarded((72, 136), np.float32),
    )

    def build(before, column, after):
        gate, up = ep.pair(ep.store(ep.acc, before) * ep.column(column))
        return ep.relu(gate) * up + ep.row(after)

    run(device, a, b.copy(order), build, before, column, after, c=c, beta=1.0, bias=bias, out=out)
    x = product + c.astype(float) + bias
    gate, up = np.split(x * column[:, None], 2, -1)
    np.testing.assert_array_equal(contents(), np.maximum(gate, 0) * up + after)
    np.testing.assert_array_equal(before_contents(), x)


@pytest.mark.parametrize("half, dtype", [(20, bf16), (7, bf16), (48, ml_dtypes.float8_e4m3fn)])
def test_one_half_with_a_mask_and_a_second_root(device, half, dtype):
    a, b, product = problem(40, 2 * half)
    (before, contents), bits = guarded((40, 2 * half), np.float32), np.zeros((40, -(-half // 8)), np.uint8)

    def build(before, bits):
        return ep.relu(ep.pair(ep.acc)[1], mask=bits), ep.store(ep.acc, before)

    out = run(device, a.astype(dtype), b.astype(dtype), build, before, bits)
    np.testing.assert_array_equal(out, np.maximum(product[:, half:], 0))
    np.testing.assert_array_equal(bits, pack(product[:, half:] >= 0))
    np.testing.assert_array_equal(contents(), product)


@pytest.mark.parametrize("keeps_input", [False, True])
def test_a_large_gate_is_one_kernel_that_does_not_spill(monkeypatch, keeps_input):
    kernels = []
    monkeypatch.setattr(_arrays, "launch", lambda kernel, grid, *args: kernels.append(kernel.compile(*args)))
    x = np.empty((4096, 4096), bf16)
    tw.ops.gemm(x, x.T, bias=x[0], epilogue=ep.swiglu(ep.store(ep.acc, x.copy() if keeps_input else None)))
    assert [kernel.spill_bytes for kernel in kernels] == [0]


def test_the_largest_tiles_for_a_row_major_b_do_not_spill(monkeypatch):
    """Each half then takes whole swizzles, which widens a tile."""
    kernels, x = [], np.empty((256, 256), bf16)
    monkeypatch.setattr(_arrays, "launch", lambda kernel, grid, *args: kernels.append(kernel.compile(*args)))
    case = Problem(1, 256, 256, 256, 2, 2, Loading(), Loading(is_flipped=True), False, 132, is_paired=True)
    for consumers in (2, 3):
        configs = [config for config in candidates(case) if config.consumers == consumers]
        plan = Plan.of(case, max(configs, key=lambda config: config.rows * config.columns))
        monkeypatch.setattr(_gemm, "choose", lambda problem, plan=plan: plan)
        tw.ops.gemm(x, x, epilogue=ep.swiglu)
    assert [kernel.spill_bytes for kernel in kernels] == [0, 0]


def test_no_k_with_halves_that_are_off_16_bytes():
    a, b, bias = np.zeros((4, 0), bf16), np.zeros((0, 36), bf16), integers(36)
    options = {"bias": bias, "epilogue": ep.swiglu, "out_dtype": np.float32}
    expected = np.tile(GATES[0][1](bias[:18]) * bias[18:], (4, 1))
    np.testing.assert_allclose(tw.ops.gemm(a, b, **options), expected, 1e-5)
    np.testing.assert_allclose(tw.ops.grouped_gemm(a, b[None], np.int32([4]), **options), expected, 1e-5)


def test_bad_pairs():
    a, b, _ = problem(16, 24)
    for pattern, keywords in [
        ("12 columns, but it also uses ep.acc, which has 24", {"epilogue": ep.swiglu(ep.acc) + ep.acc}),
        ("only once", {"epilogue": ep.swiglu(ep.swiglu(ep.acc))}),
        ("before a pair", {"epilogue": ep.swiglu(ep.mask(np.zeros((16, 3), np.uint8)))}),
        (r"bias has the shape \(12,\).*\(24,\)", {"epilogue": ep.swiglu, "bias": integers(12)}),
        (r"result of 16 x 12 it must be \(12,\)", {"epilogue": ep.swiglu(ep.acc) + ep.row(integers(24))}),
        (r"out has the shape \(16, 24\).*\(16, 12\)", {"epilogue": ep.geglu, "out": integers(16, 24)}),
    ]:
        with pytest.raises(ValueError, match=pattern):
            tw.ops.gemm(a, b, **keywords)
    with pytest.raises(ValueError, match="in two, but there are 23"):
        tw.ops.gemm(a, b[:, 1:], epilogue=ep.swiglu)
