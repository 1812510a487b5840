"""`a_scale` and `b_scale` of tw.ops.gemm against float64, with NaNs around the scales."""

import numpy as np
import pytest

import tilewright as tw
from support.products import (
    BF16,
    E4M3,
    E5M2,
    among_nans,
    assert_close,
    assert_guarded,
    guarded,
    scale_for,
    swiglu,
)
from tilewright.ops import epilogue as ep
from tilewright.ops._products import gemm as _gemm
from tilewright.ops._products.config import Config
from tilewright.ops._products.plan import Plan

FORMS = [None, "one", "lines", "blocks"]


def check(
    device, random, m, n, k, forms, *, dtype=E4M3, batches=((), ()), gate=False, bias=False, **keywords
):
    a = among_nans(random, (*batches[0], m, k), dtype)
    b = among_nans(random, (*batches[1], k, n), dtype, transposed=True)
    a_scale, a_values = scale_for(random, a, forms[0], is_a=True)
    b_scale, b_values = scale_for(random, b, forms[1], is_a=False)
    biases = random.standard_normal(n).astype(np.float32) if bias else None
    sums = keywords.get("alpha", 1) * (a_values @ b_values) + (biases if bias else 0)
    expected = swiglu(sums) if gate else sums
    whole, out = guarded(expected.shape, BF16)
    keywords |= {
        "a_scale": a_scale,
        "b_scale": b_scale,
        "bias": biases,
        "epilogue": ep.swiglu if gate else None,
    }
    device.call(tw.ops.gemm, a, b, out=out, **keywords)
    assert_close(out, expected, k, dtype, gain=1 + gate * 2 * abs(sums).max())
    assert_guarded(whole, out)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("b_form", FORMS[1:])
@pytest.mark.parametrize("a_form", FORMS[1:])
def test_every_pair_of_forms(device, random, a_form, b_form):
    check(device, random, 20, 136, 272, (a_form, b_form), alpha=0.5, bias=True)


@pytest.mark.parametrize(
    ("config", "parts", "gate"),
    [
        (Config(128, 128, cluster=(1, 2)), 1, False),
        (Config(64, 256, cluster=(2, 1)), 1, True),
        (Config(64, 192), 2, False),
        (Config(64, 128), 3, True),
    ],
    ids=["tall", "wide and gated", "across blocks and split", "gated and split"],
)
def test_block_scales_in_each_schedule(device, random, monkeypatch, config, parts, gate):
    monkeypatch.setattr(_gemm, "choose", lambda problem: Plan.of(problem, config, parts))
    check(
        device, random, 200 if parts == 1 else 70, 512 if gate else 400, 1168, ("blocks", "blocks"), gate=gate
    )


@pytest.mark.parametrize("seed", range(5))
def test_random_products(device, seed):
    random = np.random.default_rng(seed)
    m, n, k = (int(2 ** random.uniform(0, 12 if device.is_gpu else 8.5)) for _ in range(3))
    forms, gate = random.choice(FORMS, 2), random.random() < 0.3
    check(
        *(device, random, m, n + -n % (256 if forms[1] == "blocks" else 2) * gate, k, forms),
        dtype=[E4M3, E5M2, BF16][random.integers(3)],
        batches=[[(), (), (1,), (2,)][i] for i in random.integers(0, 4, 2)],
        gate=gate,
    )


def test_blocks_of_16_bit_operands_with_a_batch(device, random):
    check(device, random, 20, 136, 600, ("blocks", "blocks"), dtype=BF16, batches=((2,), (1,)))


def test_blocks_of_columns_where_k_has_one(device, random):
    check(device, random, 20, 272, 100, ("blocks", "blocks"))


def test_vectors_and_single_numbers(device, random):
    a, b = among_nans(random, (24, 32), E4M3), among_nans(random, (32, 24), E4M3, transposed=True)
    rows, columns = random.random((2, 24), np.float32)
    product = a.astype(float) @ b.astype(float)
    out = device.call(tw.ops.gemm, a, b, a_scale=rows, b_scale=columns)
    assert_close(out, product * rows[:, None] * columns, 32, E4M3)
    out = device.call(tw.ops.gemm, a, b, a_scale=rows[0, ...], b_scale=columns[:1])
    assert_close(out, product * rows[0] * columns[0], 32, E4M3)


def test_one_row_takes_its_scales_in_the_order_of_many(random):
    """A scale of [1, 1] is a scalar, and one of [M, 1] a column."""
    a, b = among_nans(random, (8, 32), E4M3), among_nans(random, (32, 16), E4M3, transposed=True)
    rows = random.random((8, 1), np.float32)
    options = {"b_scale": np.array(0.7, np.float32), "alpha": 0.3, "out_dtype": np.float32}
    whole = tw.ops.gemm(a, b, a_scale=rows, batch_invariant=True, **options)
    for i in range(8):
        row = tw.ops.gemm(a[i : i + 1], b, a_scale=rows[i : i + 1], batch_invariant=True, **options)
        assert row.tobytes() == whole[i].tobytes()


def test_no_output_may_overlap_a_scale():
    a, shared = np.zeros((8, 256), E4M3), np.zeros((8, 8), np.float32)
    for name, keywords in {
        "out": {"out": shared},
        "epilogue": {"epilogue": ep.store(ep.acc, shared)},
    }.items():
        with pytest.raises(ValueError, match=f"{name} overlaps a_scale"):
            tw.ops.gemm(a, a.T, a_scale=shared[:, :2], **keywords)


def test_no_k_gives_zeros(device):
    a, b = np.zeros((8, 0), E4M3), np.zeros((0, 256), E4M3)
    scales = {"a_scale": np.ones((8, 0), np.float32), "b_scale": np.ones((0, 2), np.float32)}
    assert not device.call(tw.ops.gemm, a, b, **scales).any()


SHARED = np.ones((8, 384), np.float32)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"a_scale": 2.0}, TypeError, "a_scale is a float; pass a float32 array, or .* alpha"),
        ({"b_scale": np.ones(1)}, TypeError, "b_scale has the dtype float64; make it float32"),
        (
            {"a_scale": SHARED[:, :3]},
            ValueError,
            r"\(8, 3\), .* 8 x 256; .* \(8, 1\) for .* \(8, 2\) for blocks",
        ),
        (
            {"b_scale": SHARED[:3, :2]},
            ValueError,
            r"\(3, 2\), .* 256 x 384; .* \(1, 384\) for .* \(2, 3\) for",
        ),
        ({"b_scale": SHARED[None, :2, :3]}, ValueError, r"has the shape \(1, 2, 3\)"),
        ({"b_scale": SHARED[:2, :3], "epilogue": ep.swiglu}, ValueError, "192 columns each; pad them"),
        ({"a_scale": SHARED[:, 0], "alpha": "2"}, TypeError, "alpha is a str"),
        ({"a_scale": SHARED[:, 0], "alpha": SHARED[0, :3]}, ValueError, r"has the shape \(3,\)"),
        ({"a_scale": SHARED[:, :2], "out": SHARED}, ValueError, "out overlaps a_scale"),
    ],
)
def test_mistakes(keywords, error, message):
    with pytest.raises(error, match=message):
        tw.ops.gemm(np.zeros((8, 256), E4M3), np.zeros((256, 384), E4M3), **keywords)
