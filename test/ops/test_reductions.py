"""An epilogue's sums and maxima against float64. All values are small integers, so the sums are exact."""

import random

import numpy as np
import pytest

import tilewright as tw
from support.epilogues import GUARD, bf16, guarded, integers, problem, run
from tilewright.ops import _arrays
from tilewright.ops import epilogue as ep
from tilewright.ops._products import gemm as _gemm
from tilewright.ops._products.config import Config
from tilewright.ops._products.plan import Plan
from tilewright.testing import Device

REDUCTIONS = [
    (store, axis, meaning)
    for store, meaning in ((ep.store_sum, np.sum), (ep.store_max, np.max))
    for axis in (-1, -2)
]


def check_all_four(device, m, n, k, batch=(), is_paired=False):
    """The bias is negative, so what lies past an edge would change a sum, and a zero there a maximum."""
    a, b, product = problem(m, n * (1 + is_paired), k, batch)
    bias = integers(b.shape[1]) - 1000
    x = np.subtract(*np.split(product + bias, 2, -1)) - 1000 if is_paired else product + bias
    outs = [guarded((*batch, 1, m if axis == -1 else n), np.float32, 1) for _, axis, _ in REDUCTIONS]

    def build(*outs):
        gate, up = ep.pair(ep.acc)
        x = gate - up - 1000 if is_paired else ep.acc
        for (store, axis, _), out in zip(REDUCTIONS, outs, strict=True):
            x = store(x, out, axis)
        return x

    np.testing.assert_array_equal(
        run(device, a, b.copy("F"), build, *(out[..., 0, :] for out, _ in outs), bias=bias), x
    )
    for (_, axis, meaning), (_, contents) in zip(REDUCTIONS, outs, strict=True):
        np.testing.assert_array_equal(contents()[..., 0, :], meaning(x, axis))


@pytest.mark.parametrize("seed", range(2))
def test_random_shapes(device, seed):
    check_random_shape(device, seed)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(2, 6))
def test_more_random_shapes(seed):
    check_random_shape(Device(is_gpu=True), seed)


def check_random_shape(device, seed):
    chance, limit = random.Random(seed), 4800 if device.is_gpu else 200
    m, n = (chance.choice([1, 8, 8]) * chance.randint(1, limit // 8) for _ in range(2))
    check_all_four(
        device, m, n, chance.choice([8, 2048 if device.is_gpu else 72]), [(), (2,)][seed % 2], seed % 3 == 2
    )


@pytest.mark.parametrize(
    "config, parts, is_paired",
    [
        (Config(128, 128, ping_pong=True, cluster=(1, 2)), 1, False),
        (Config(64, 88, consumers=1), 2, False),
        (Config(64, 40, swap=True), 1, False),
        (Config(64, 160), 1, True),
        (Config(64, 48, swap=True), 1, True),
    ],
    ids=["tall", "unequal chunks, split", "transposed", "paired", "paired and transposed"],
)
def test_every_shape_of_tile(device, monkeypatch, config, parts, is_paired):
    monkeypatch.setattr(_gemm, "choose", lambda problem: Plan.of(problem, config, parts))
    check_all_four(device, 53, 152, 136, is_paired=is_paired)


def test_nan_wins_and_a_second_root_leaves_the_result(device):
    a, b, product = problem(20, 24)
    noise, most, total = integers(20, 24), np.zeros(20, bf16), np.zeros(24, np.float64)
    noise[3, 5] = np.nan

    def build(noise, most, total):
        return ep.acc, ep.store_max(ep.matrix(noise), most, 1), ep.store_sum(ep.acc * ep.acc, total, 0)

    np.testing.assert_array_equal(run(device, a, b, build, noise, most, total), product)
    np.testing.assert_array_equal(most.astype(float), noise.max(1))
    np.testing.assert_array_equal(total, (product**2).sum(0))


def test_no_elements(device):
    a, b, _ = problem(5, 0)
    most, total = np.ones(5, np.float32), np.ones(5, np.float32)
    run(device, a, b, lambda most, total: ep.store_sum(ep.store_max(ep.acc, most, 1), total, 1), most, total)
    assert most.tolist() == [-np.inf] * 5 and total.tolist() == [0] * 5


def test_rows_of_groups(device):
    a, b, ends = integers(90, 32, dtype=bf16), integers(3, 32, 72, dtype=bf16), np.array([7, 7, 80], np.int32)
    total = np.full(90, GUARD, np.float32)

    def call(a, b, ends, total):
        return tw.ops.grouped_gemm(a, b, ends, epilogue=ep.store_sum(ep.acc, total, -1))

    device.call(call, a, b, ends, total)
    a, b = a.astype(float), b.astype(float)
    np.testing.assert_array_equal(total, [*(a[:7] @ b[0]).sum(1), *(a[7:80] @ b[2]).sum(1), *[GUARD] * 10])
    with pytest.raises(ValueError, match="no sum down the columns"):
        tw.ops.grouped_gemm(
            a.astype(bf16), b.astype(bf16), ends, epilogue=ep.store_sum(ep.acc, total[:72], 0)
        )


@pytest.mark.gpu
def test_row_sums_are_batch_invariant():
    device, random = Device(is_gpu=True), np.random.default_rng(0)
    a, b = (random.normal(size=shape).astype(bf16) for shape in ((2100, 512), (512, 2760)))
    sums = [np.zeros(m, np.float32) for m in (1, 40, 300, 2100)]
    for total in sums:
        run(
            device, a[: len(total)], b, lambda out: ep.store_sum(ep.acc, out, -1), total, batch_invariant=True
        )
    for total in sums:
        np.testing.assert_array_equal(total, sums[-1][: len(total)])


@pytest.mark.parametrize("axis", [-1, -2])
def test_a_large_product_does_not_spill(monkeypatch, axis):
    kernels = []
    monkeypatch.setattr(_arrays, "launch", lambda kernel, grid, *args: kernels.append(kernel.compile(*args)))
    x, outs = np.empty((4096, 4096), bf16), np.empty((2, 4096), np.float32)
    tw.ops.gemm(x, x.T, epilogue=ep.store_sum(ep.store_max(ep.acc, outs[0], axis), outs[1], axis))
    assert [kernel.spill_bytes for kernel in kernels] == [0, 0, 0]


def test_bad_reductions():
    a, b, _ = problem(16, 24)
    rows = np.zeros(16, np.float32)
    for kind, pattern, left, build in [
        (ValueError, "axis is 2; pass -1", a, lambda: ep.store_sum(ep.acc, rows, 2)),
        (ValueError, r"axis 0 has the shape \(16,\).*\(24,\)", a, lambda: ep.store_max(ep.acc, rows, 0)),
        (ValueError, r"must be \(2, 16\)", np.stack([a, a]), lambda: ep.store_max(ep.acc, rows, -1)),
        (ValueError, "count from the end", np.stack([a, a]), lambda: ep.store_max(ep.acc, rows, 1)),
        (TypeError, "make it float32", a, lambda: ep.store_sum(ep.acc, rows.view(np.int32), 1)),
        (ValueError, "overlaps a column", a, lambda: ep.store_sum(ep.column(rows), rows, 1)),
        (ValueError, "before a pair", a, lambda: ep.swiglu(ep.store_sum(ep.acc, rows, 1))),
    ]:
        with pytest.raises(kind, match=pattern):
            tw.ops.gemm(left, b, epilogue=build())
