"""tw.ops.grouped_gemm and its weights' gradient against float64, with guard bands around every array."""

from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from support.products import (
    BF16,
    E4M3,
    E5M2,
    GUARD,
    among_nans,
    assert_close,
    assert_guarded,
    guarded,
    scale_for,
    swiglu,
)
from tilewright.ops import epilogue as ep
from tilewright.ops._products import grouped, grouped_choice
from tilewright.ops._products.config import Config


def groups_of(ends, total):
    """Each row's group, by the rule for wild ends. Rows past the last end get the number of groups."""
    return np.searchsorted(np.maximum.accumulate(np.clip(ends, 0, total)), np.arange(total), side="right")


def gathered(x, rows):
    if rows is None:
        return x
    inside = (rows >= 0) & (rows < len(x))
    return np.where(inside[:, None], x[np.where(inside, rows, 0)], 0)


def product(a, b, ends):
    """With zeros in the rows that no group has, and a mask of the others."""
    group, result = groups_of(ends, len(a)), np.zeros((len(a), b.shape[-1]))
    for g in np.unique(group[group < len(b)]):
        result[group == g] = a[group == g].astype(np.float64) @ b[g].astype(np.float64)
    return result, group < len(b)


def check(
    device,
    random,
    ends,
    k,
    n,
    *,
    total=None,
    dtype=BF16,
    out_dtype=BF16,
    rows=None,
    out_rows=None,
    scales=(None, None),
    gate=False,
    bias=False,
    flips=(False, True, False),
    paddings=(None, None, None),
):
    ends, total = np.array(ends, np.int32), int(ends[-1]) if total is None else total
    tokens = total if rows is None else 50
    a = among_nans(random, (tokens, k), dtype, transposed=flips[0], padding=paddings[0])
    b = among_nans(random, (len(ends), k, n), dtype, transposed=flips[1], padding=paddings[1])
    a_scale, a_values = scale_for(random, a, scales[0], is_a=True)
    b_scale, b_values = scale_for(random, b, scales[1], is_a=False)
    biases = among_nans(random, (len(ends), n), np.float32) if bias else None
    sums, is_written = product(gathered(a_values, rows), b_values, ends)
    if bias:
        sums += biases[np.minimum(groups_of(ends, total), len(ends) - 1)]
    result = swiglu(sums) if gate else sums
    shape = total if out_rows is None else total + 3, result.shape[1]
    whole, out = guarded(shape, out_dtype, transposed=flips[2], padding=paddings[2])
    targets = np.arange(total) if out_rows is None else out_rows
    is_written &= (targets >= 0) & (targets < len(out))
    expected = np.full(shape, GUARD)
    expected[targets[is_written]] = result[is_written]
    device.call(
        tw.ops.grouped_gemm,
        *(a, b, ends),
        rows=rows,
        out_rows=out_rows,
        a_scale=a_scale,
        b_scale=b_scale,
        bias=biases,
        epilogue=ep.swiglu if gate else None,
        out=out,
    )
    assert_close(out, expected, k, dtype, gain=1 + gate * 2 * abs(sums).max(initial=0))
    assert_guarded(whole, out)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def force(monkeypatch):
    def force(config, draws=False):
        monkeypatch.setattr(grouped_choice, "_WORK_FOR_TICKETS", 0 if draws else 2**99)
        monkeypatch.setattr(grouped_choice, "_tile", lambda problem: config)
        monkeypatch.setattr(grouped, "choose_grouped", grouped_choice.choose_grouped.__wrapped__)

    return force


TILES = {
    "wide": Config(64, 256, defer=True),
    "two down": Config(64, 256, cluster=(2, 1), defer=True),
    "two across": Config(64, 128, cluster=(1, 2)),
    "small": Config(64, 64, consumers=1),
}


@pytest.mark.parametrize("tile", TILES)
def test_uneven_and_empty_groups(device, random, force, tile):
    force(TILES[tile], draws=True)
    check(device, random, np.cumsum([0, 1, 270, 0, 0, 64, 140, 0]), 72, 264, total=480)


@pytest.mark.parametrize("tile", ["two down", "small"])
def test_gathered_gated_and_scattered(device, random, force, tile):
    force(replace(TILES[tile], defer=False), draws=True)
    rows, out_rows = random.integers(0, 50, 210), random.permutation(213)[:210].astype(np.int32)
    check(device, random, [3, 3, 210], 136, 272, rows=rows, out_rows=out_rows, gate=True, bias=True)


def test_more_tickets_than_slots(device, random, force):
    force(TILES["two across"], draws=True)
    check(device, random, np.arange(1, 1200 if device.is_gpu else 40), 8, 136)


def test_groups_of_several_bands(device, random, force, monkeypatch):
    force(TILES["small"])
    monkeypatch.setattr(grouped_choice, "BAND_ROWS", 128)
    check(device, random, [10, 340], 16, 136)


@pytest.mark.parametrize("groups", [32, 33, 100])
def test_more_groups_than_lanes(device, random, groups):
    sizes = random.integers(1, 9, groups) * (random.random(groups) < 0.2)
    sizes[32:64], sizes[[31, -1]] = 0, 5
    check(device, random, sizes.cumsum(), 16, 24, bias=True)


WILD_ENDS = [[-5, 30, 10, 70], [2**31 - 1, 5, -(2**31), 9], [40, 1000, 2000, 50], [-1, -1, -1, -1]]


@pytest.mark.parametrize("ends", WILD_ENDS)
def test_ends_out_of_range_or_order(device, random, force, ends):
    force(TILES["two down"])
    check(device, random, ends, 16, 24, total=90)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("flip_a", [False, True])
def test_row_numbers_out_of_range(device, random, index_type, flip_a):
    limits = np.iinfo(index_type)
    wild = [-1, limits.min, limits.max, limits.max // 2 + 2, limits.max // 2**31 + 54]
    rows, out_rows = (np.array([*wild, *random.permutation(35)], index_type) for _ in range(2))
    rows[5], out_rows[5] = 50, 43
    keywords = {"rows": rows, "out_rows": out_rows[::-1].copy(), "flips": (flip_a, True, False)}
    check(
        device,
        random,
        [15, 40],
        144,
        24,
        dtype=E4M3 if not flip_a else BF16,
        scales=("blocks", None),
        **keywords,
    )


def random_case(random, largest):
    groups, k, n = (int(2 ** random.uniform(0, top)) for top in largest)
    sizes = (2 ** random.uniform(0, largest[1] + 1, groups) * (random.random(groups) < 0.8)).astype(int)
    total = int(sizes.sum() + random.integers(0, 9))
    scales = [random.choice([None, None, "one", "lines", "blocks"]) for _ in range(2)]
    gate = random.random() < 0.3
    return {
        "ends": sizes.cumsum(),
        "total": total,
        "k": k,
        "n": n + -n % (256 if scales[1] == "blocks" else 2) * gate,
        "dtype": [BF16, np.float16, E4M3, E5M2][random.integers(4)],
        "out_dtype": [BF16, np.float32][random.integers(2)],
        "rows": random.integers(0, 50, total) if random.random() < 0.4 else None,
        "out_rows": random.permutation(total) if random.random() < 0.4 else None,
        "scales": scales,
        "gate": gate,
        "bias": random.random() < 0.5,
        "flips": random.random(3) < (0.2, 0.7, 0.2),
        "paddings": [random.choice([None, None, None, 0, 1]) for _ in range(3)],
    }


@pytest.mark.parametrize("seed", range(8))
def test_random_products(device, seed):
    random = np.random.default_rng(seed)
    check(device, random, **random_case(random, (4.5, 10, 11.5) if device.is_gpu else (2.5, 8.3, 8)))


def test_an_epilogue_with_every_kind_of_array(device, random, force):
    force(Config(64, 128))
    ends, total, k, n = np.array([70, 70, 75, 200], np.int32), 205, 24, 72
    a, b = (random.integers(-2, 3, shape).astype(BF16) for shape in ((total, k), (4, k, n)))
    c, extra = (among_nans(random, (total, n), np.float32) for _ in range(2))
    alpha, weights, shifts = (random.standard_normal(s).astype(np.float32) for s in (4, total, (4, n)))
    (whole, before), (all_bits, bits) = guarded((total, n), np.float32), guarded((total, n // 8), np.uint8)

    def layer(a, b, ends, c, alpha, weights, shifts, extra, before, bits):
        tree = ep.relu(ep.store(ep.acc + ep.row(shifts), before), mask=bits) * ep.column(weights) + ep.matrix(
            extra
        )
        return tw.ops.grouped_gemm(
            a, b, ends, c=c, beta=2.0, alpha=alpha, epilogue=tree, out_dtype=tw.float32
        )

    out = device.call(layer, a, b, ends, c, alpha, weights, shifts, extra, before, bits)
    group = groups_of(ends, 200)
    sums = alpha[group, None] * product(a, b, ends)[0][:200] + 2 * c[:200] + shifts[group]
    np.testing.assert_allclose(before[:200], sums, atol=1e-4)
    np.testing.assert_allclose(out[:200], np.maximum(sums, 0) * weights[:200, None] + extra[:200], atol=1e-4)
    assert (bits[:200] == np.packbits(before[:200] >= 0, axis=-1, bitorder="little")).all()
    assert_guarded(whole, before[:200])
    assert_guarded(all_bits, bits[:200])


def test_scales_as_torch_takes_them(device, random):
    a, b = among_nans(random, (40, 32), E4M3), among_nans(random, (2, 32, 24), E4M3, transposed=True)
    ends, a_scale = np.array([10, 40], np.int32), random.random(40, np.float32)
    for b_scale in (random.random((2, 24), np.float32), random.random(2, np.float32)):
        out = device.call(tw.ops.grouped_gemm, a, b, ends, a_scale=a_scale, b_scale=b_scale)
        expected, _ = product(a.astype(float) * a_scale[:, None], b * b_scale.reshape(2, 1, -1), ends)
        assert_close(out, expected, 32, E4M3)


@pytest.mark.parametrize(("ends", "k", "n"), [([0, 0], 16, 8), ([3, 9], 0, 8), ([3, 9], 16, 0), ([], 16, 8)])
def test_empty_extents(device, random, ends, k, n):
    a, b = np.ones((max(ends, default=4), k), BF16), np.ones((len(ends), k, n), BF16)
    out = np.ones((len(a), n), BF16)
    device.call(tw.ops.grouped_gemm, a, b, np.array(ends, np.int32), out=out)
    assert (out == (not ends)).all()


@pytest.mark.parametrize(
    ("tile", "ends", "is_indexed", "is_transposed"),
    [
        ("two down", [0, 1, 140, 140, 204], False, False),
        ("two across", [70, 135], True, True),
        ("small", WILD_ENDS[0], False, True),
    ],
)
def test_the_gradient_of_the_weights(device, random, force, tile, ends, is_indexed, is_transposed):
    force(TILES[tile], draws=not is_indexed)
    check_gradient(device, random, ends, 210, 136, 72, is_indexed, is_transposed)


@pytest.mark.parametrize("seed", range(4))
def test_random_gradients(device, seed):
    random = np.random.default_rng(seed)
    case = random_case(random, (4.5, 10, 11.5) if device.is_gpu else (2.5, 7, 7))
    check_gradient(
        device, random, *(case[name] for name in ("ends", "total", "k", "n")), *random.random(2) < 0.4
    )


def check_gradient(device, random, ends, total, k, n, is_indexed, is_transposed):
    ends, paddings = np.array(ends, np.int32), random.choice([None, None, 0, 1], 2)
    a = among_nans(random, (total, k), BF16, transposed=random.random() < 0.2, padding=paddings[0])
    gradient = among_nans(random, (total, n), BF16, padding=paddings[1])
    rows, out_rows = (random.integers(-3, total + 3, total) if is_indexed else None for _ in range(2))
    if not is_indexed:
        a[ends.max() :] = gradient[ends.max() :] = np.nan
    whole, out = guarded((len(ends), k, n), BF16, transposed=is_transposed)
    device.call(grouped.grouped_weight_gradient, a, gradient, ends, rows=rows, out_rows=out_rows, out=out)
    left, right, group = (
        gathered(a.astype(float), rows),
        gathered(gradient.astype(float), out_rows),
        groups_of(ends, total),
    )
    assert_close(
        out, np.stack([left[group == g].T @ right[group == g] for g in range(len(ends))]), total, BF16
    )
    assert_guarded(whole, out)


@pytest.mark.parametrize("dtype", [BF16, E4M3])
def test_a_row_has_the_same_bits_in_every_tile(device, random, force, dtype):
    a, b = among_nans(random, (140, 272), dtype), among_nans(random, (2, 272, 72), dtype, transposed=True)
    results = []
    for tile, first in (("two down", 0), ("small", 131)):
        force(replace(TILES[tile], defer=False))
        ends = np.array([135, 140], np.int32) - first
        results.append(device.call(tw.ops.grouped_gemm, a[first:], b, ends, out_dtype=tw.float32)[-9:])
    assert (results[0] == results[1]).all()


def test_4_bit_weights_keep_a_rows_bits_on_request(device, random):
    a, codes = among_nans(random, (150, 512), BF16), random.integers(0, 16, (2, 512, 24))

    def last_rows(a, codes, scales, ends):
        b = tw.ops.pack_4bit(codes, scales)
        return tw.ops.grouped_gemm(a, b, ends, out_dtype=tw.float32, batch_invariant=True)[-3:]

    scales = random.random((2, 4, 24), np.float32)
    many, few = (device.call(last_rows, a[-m:], codes, scales, np.array([1, m], np.int32)) for m in (150, 4))
    assert (many == few).all()


def test_views_with_no_rows_or_no_stride(device, random):
    a, b = (
        among_nans(random, (12, 16), BF16),
        np.broadcast_to(among_nans(random, (16, 24), BF16), (3, 16, 24)),
    )
    ends, rows = np.array([2, -1, 9, -1, 12], np.int32)[::2], np.arange(24)[::2]
    assert_close(device.call(tw.ops.grouped_gemm, a, b, ends), product(a, b, ends)[0], 16, BF16)
    assert not device.call(tw.ops.grouped_gemm, a[:0], b, ends, rows=rows).any()
    whole, out = guarded((0, 24), BF16)
    device.call(tw.ops.grouped_gemm, a, b, ends, out_rows=rows, out=out)
    assert_guarded(whole, out)


def test_every_choice_fits_its_problem():
    """Whatever the shapes, the grid is of whole clusters, and a pair's halves are whole swizzles."""
    random, loading = np.random.default_rng(0), grouped_choice.Loading
    for _ in range(300):
        groups, m, n, k = (int(2 ** random.uniform(0, top)) for top in (9, 18, 15, 15))
        flipped, paired, promote, gathers = map(bool, random.integers(0, 2, 4))
        problem = grouped_choice.GroupedProblem(groups, m, n, k, 2, loading(), loading(True, flipped), 132)
        problem = problem._replace(is_paired=paired, promote=promote, is_gathered=gathers)
        config, grid, _ = grouped_choice.choose_grouped(problem)
        assert 0 < grid <= 132 and grid % config.cluster_size == 0 and config.stages >= 3
        assert config.columns >= 128 or not paired
        assert config == replace(config, paired=paired, promote=promote)


@pytest.mark.gpu
def test_a_graph_replays_with_other_sizes_and_nothing_waits():
    import torch

    a, b = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in ((300, 64), (5, 64, 128)))
    ends, rows = (
        torch.zeros(5, dtype=torch.int32, device="cuda"),
        torch.zeros(900, dtype=torch.int64, device="cuda"),
    )
    tw.ops.grouped_gemm(a, b, ends, rows=rows)
    torch.cuda.set_sync_debug_mode("error")
    try:
        tw.ops.grouped_gemm(a, b, ends, rows=rows)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = tw.ops.grouped_gemm(a, b, ends, rows=rows)
    for totals in ([0, 0, 900, 900, 900], [1, 300, 301, 650, 900], [5, 10, 15, 20, 25]):
        ends.copy_(torch.tensor(totals))
        rows.random_(300)
        graph.replay()
        expected, is_written = product(
            a[rows].double().cpu().numpy(), b.double().cpu().numpy(), np.array(totals)
        )
        assert_close(out.float().cpu().numpy()[is_written].astype(BF16), expected[is_written], 64, BF16)


A, B, ENDS = np.zeros((8, 16), BF16), np.zeros((2, 16, 16), BF16), np.array([3, 8], np.int32)
ORDER, SHARED = np.arange(8), np.zeros((8, 16), np.float32)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"b": B[0]}, ValueError, r"\(8, 16\) by \(16, 16\); pass \[tokens, K\] and \[groups, K, N\]"),
        ({"b": B[:, :8]}, ValueError, r"\(8, 16\) by \(2, 8, 16\)"),
        ({"b": B.astype(np.float16)}, TypeError, "bfloat16 by float16"),
        ({"ends": [3, 8]}, TypeError, "ends is a list"),
        ({"ends": ENDS.astype(np.int64)}, TypeError, "ends has the dtype int64; make it int32"),
        (
            {"ends": np.array([0, 3, 8], np.int32)},
            ValueError,
            r"\(3,\), but there are 2 groups; .* no 0 in front",
        ),
        ({"rows": ORDER.astype(np.float32)}, TypeError, "rows has the dtype float32; make it int32 or int64"),
        ({"rows": ORDER[None]}, ValueError, r"rows has the shape \(1, 8\); pass a vector"),
        ({"out_rows": ORDER[:5]}, ValueError, "out_rows has 5 row numbers, but the result has 8 rows"),
        ({"out": np.zeros((9, 16), BF16)}, ValueError, r"\(9, 16\), but the result has \(8, 16\)"),
        ({"out": A}, ValueError, "out overlaps a"),
        ({"out": SHARED, "ends": SHARED.view(np.int32)[0, :2]}, ValueError, "out overlaps ends"),
        ({"out": SHARED, "c": SHARED, "beta": 1.0, "out_rows": ORDER}, ValueError, "the result overlaps c"),
        (
            {"rows": SHARED.view(np.int32)[:, 0], "epilogue": ep.store(ep.acc, SHARED)},
            ValueError,
            "an output of the epilogue overlaps rows",
        ),
        ({"a": A[:2], "out": SHARED[:2], "bias": SHARED[:2]}, ValueError, "the result overlaps a row"),
        ({"bias": np.zeros((3, 16))}, ValueError, r"must be \(16,\) or \(2, 16\)"),
        ({"c": np.zeros((2, 8, 16)), "beta": 1.0}, ValueError, r"must be \(8, 16\)$"),
        ({"epilogue": ep.relu(ep.acc, mask=np.zeros((1, 16), np.uint8))}, ValueError, r"must be \(8, 2\)"),
        ({"b_scale": np.ones((3, 1, 1), np.float32)}, ValueError, r"\(2, 1, 16\) for one for each column"),
    ],
)
def test_mistakes(changes, error, message):
    with pytest.raises(error, match=message):
        tw.ops.grouped_gemm(**{"a": A, "b": B, "ends": ENDS} | changes)
