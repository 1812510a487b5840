"""Attention against a float64 reference, with torch's own error in the same type as the yardstick."""

import dataclasses
import math
import random

import numpy as np
import pytest

import tilewright as tw
from support.attention import DTYPES, arrays, assert_as_good, assert_close, by_torch, reference, visible
from tilewright.ops._attention import checks
from tilewright.ops._attention.forward.config import _LARGER, HEAD_DIMENSIONS, Config
from tilewright.ops._attention.forward.kernel import kernel_for
from tilewright.ops._attention.forward.launch import launch_arguments


@pytest.mark.parametrize("seed", range(10))
def test_error_is_at_most_twice_torchs(seed, device):
    rng, causal, longest = random.Random(seed), seed >= 5, 1500 if device.is_gpu else 200
    key_heads, bottom_right = rng.choice([1, 2]), causal and seed % 2 == 1
    lengths = rng.randint(20, longest), rng.randint(20, longest)
    shape = rng.choice([1, 3]) if device.is_gpu else 1, key_heads * rng.choice([1, 2]), key_heads, *lengths
    q, k, v = arrays(seed, DTYPES[seed % 2], *shape, HEAD_DIMENSIONS[seed % 5], size=[1, 1, 8][seed % 3])
    seen = visible(q, k, causal, bottom_right=bottom_right)
    out, lse = device.call(
        tw.ops.attention, q, k, v, causal=causal, bottom_right=bottom_right, return_lse=True
    )

    expected, expected_lse = reference(q, k, v, seen)
    assert_as_good(out, by_torch(device, q, k, v, seen), expected)
    np.testing.assert_allclose(lse, expected_lse, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 257), (193, 1), (128, 128), (5, 0), (0, 5)])
def test_shortest_lengths(queries, keys, device):
    q, k, v = arrays(0, np.float16, 2, 1, 1, queries, keys, 64)
    out = device.call(tw.ops.attention, q, k, v, causal=True, bottom_right=True)
    assert out.shape == q.shape
    assert_close(out, reference(q, k, v, visible(q, k, True, bottom_right=True))[0])


@pytest.mark.parametrize(
    ("dim", "causal", "least"),
    [(*key, least) for key, sizes in _LARGER.items() for least in sizes if least > 1],
)
def test_the_tiles_for_long_sequences(dim, causal, least, device, monkeypatch):
    monkeypatch.setitem(_LARGER, (dim, causal), {0: _LARGER[dim, causal][least]})
    q, k, v = arrays(2, np.float16, 1, 2, 1, *((3000, 3333) if device.is_gpu else (200, 333)), dim)
    out = device.call(tw.ops.attention, q, k, v, causal=causal)
    assert_close(out, reference(q, k, v, visible(q, k, causal))[0])


def test_a_query_that_sees_no_key_gives_zeros(device):
    q, k, v = arrays(1, np.float16, 1, 1, 1, 450, 40, 64)
    out, lse = device.call(tw.ops.attention, q, k, v, causal=True, bottom_right=True, return_lse=True)
    assert not out[:, :, :410].any() and (lse[:, :, :410] == -np.inf).all()
    assert_close(out, reference(q, k, v, visible(q, k, True, bottom_right=True))[0])


@pytest.mark.parametrize("scale", [-0.3, 0.0])
def test_any_scale(scale, device):
    q, k, v = arrays(2, np.float16, 1, 1, 1, 70, 150, 64)
    assert_close(device.call(tw.ops.attention, q, k, v, scale=scale), reference(q, k, v, scale=scale)[0])


@pytest.mark.parametrize(("dim", "value_dim"), [(8, 8), (80, 80), (192, 128), (40, 200), (248, 72)])
def test_any_head_dimensions(dim, value_dim, device):
    q, k, v = arrays(9, DTYPES[dim // 8 % 2], 2, 2, 1, 150, 210, dim, value_dim)
    out = device.call(tw.ops.attention, q, k, v, causal=True)
    seen = visible(q, k, True)
    assert out.flags.c_contiguous
    assert_as_good(out, by_torch(device, q, k, v, seen), reference(q, k, v, seen)[0])


@pytest.mark.parametrize("columns", [slice(8, 48), slice(1, 41), slice(0, 80, 2)], ids=["tma", "odd", "step"])
def test_out_may_have_any_strides(columns, device):
    q, k, v = arrays(10, np.float16, 2, 2, 1, 150, 70, 40)
    whole = np.full((2, 152, 2, 80), 7, np.float16)
    out = whole[:, 1:-1, :, columns].swapaxes(1, 2)
    assert device.call(lambda *x: tw.ops.attention(*x[:3], out=x[3]) is x[3], q, k, v, out)
    assert_close(out, reference(q, k, v)[0])
    out[...] = 7
    assert (whole == 7).all()


def test_out_is_checked():
    q, k, v = arrays(10, np.float16, 1, 2, 2, 8, 8, 64)
    for out, error, words in [
        (k, ValueError, "out overlaps k"),
        (q[:, :1].copy(), ValueError, r"the result has \(1, 2, 8, 64\)"),
        (q.astype(np.float32), TypeError, "out is float32, but the result is float16"),
        (np.broadcast_to(q[:, :1].copy(), q.shape), ValueError, "let its elements overlap"),
        ([], TypeError, "out is a list"),
    ]:
        with pytest.raises(error, match=words):
            tw.ops.attention(q, k, v, out=out)


def test_strided_views(device):
    packed = np.random.default_rng(3).standard_normal((2, 90, 3, 2, 64)).astype(np.float16)
    q, k, v = (packed[:, :, part].swapaxes(1, 2) for part in range(3))
    assert_close(device.call(tw.ops.attention, q, k, v), reference(q, k, v)[0])
    odd = np.random.default_rng(4).standard_normal((2, 2, 90, 129)).astype(np.float16)
    k, v = odd[..., 1:65], odd[..., 1::2]  # TMA can read neither.
    assert_close(device.call(tw.ops.attention, q, k, v), reference(q, k, v)[0])


@dataclasses.dataclass
class Biased:
    """ALiBi, a soft cap and a sliding window."""

    slopes: tw.Tensor
    window: int

    def __call__(self, scores, batch, head, queries, keys):
        scores = 3 * tw.tanh(scores / 3) + self.slopes[head] * (keys - queries)
        return tw.where(queries - keys < self.window, scores, -math.inf)


def test_a_users_function_of_the_scores(device):
    q, k, v = arrays(5, np.float16, 1, 2, 1, 330, 280, 128, size=2)
    slopes, distance = np.float32([0.25, 0.01]), np.arange(280) - np.arange(330)[:, None]
    out = device.call(
        lambda q, k, v, slopes: tw.ops.attention(q, k, v, causal=True, score=Biased(slopes, 30)),
        q,
        k,
        v,
        slopes,
    )
    expected, _ = reference(
        q,
        k,
        v,
        (distance <= 0) & (distance > -30),
        change=lambda scores: 3 * np.tanh(scores / 3) + slopes[:, None, None] * distance,
    )
    assert not out[:, :, 309:].any()
    assert_close(out, expected)


@pytest.mark.parametrize("hidden", [-1e9, -1e30])
def test_a_large_finite_score_hides_a_key(hidden, device):
    def mask(scores, batch, head, queries, keys):
        return tw.where(keys <= queries, scores, hidden)

    q, k, v = arrays(6, np.float16, 1, 1, 1, 70, 300, 64)
    out = device.call(tw.ops.attention, q, k, v, score=mask)
    assert_close(out, reference(q, k, v, visible(q, k, True))[0])


@pytest.mark.parametrize(
    ("dtype", "largest", "scale"), [(np.float16, 12, 1.0), (np.float16, 4, 1e5), (DTYPES[1], 56, 0.1)]
)
@pytest.mark.parametrize(("dim", "score"), [(128, None), (64, None), (64, lambda scores, *_: scores)])
def test_huge_scores(dtype, largest, scale, dim, score, device):
    """Rows run from small scores to huge ones of either sign. Each score is exact in float32."""
    rng = np.random.default_rng(8)
    q, k, v = arrays(8, dtype, 1, 1, 1, 128, 300, dim, size=0.0)
    sizes = 2.0 ** rng.integers(0, largest, 128) * rng.choice([-1, 1], 128)
    sizes[:8] = 0
    q[0, 0, :, :4] = (sizes * rng.integers(8, 16, 128))[:, None]
    k[0, 0, :, :4] = 2.0**largest * rng.integers(1, 16, (300, 1))  # With ties, in several blocks.
    out, lse = device.call(tw.ops.attention, q, k, v, scale=scale, score=score, return_lse=True)
    scores = scale * q.astype(np.float64) @ k.astype(np.float64).swapaxes(2, 3)
    top = scores.max(axis=3, keepdims=True)
    weights = np.exp(scores - top)
    assert abs(top).max() > 5e9
    limit = math.log(2) * 2 ** (28 if dtype == np.float16 else 31) if (dim, score) == (64, None) else math.inf
    kept = abs(top[..., 0]) < limit
    assert kept.any() and np.isnan(out[~kept].astype(np.float32)).all() and np.isnan(lse[~kept]).all()
    assert_close(out[kept], (weights / weights.sum(axis=3, keepdims=True) @ v.astype(np.float64))[kept])
    np.testing.assert_allclose(lse[kept], (top[..., 0] + np.log(weights.sum(axis=3)))[kept], rtol=1e-6)


@pytest.mark.parametrize("dim", [96, 256])
def test_scores_that_keep_rising(dim, device):
    """Blocks come last first. Some rows outgrow their maximum at once, and others only block by block."""
    q, k, v = arrays(9, np.float16, 1, 1, 1, 128, 1500, dim, size=0.1)
    q[0, 0, :, 0], k[0, 0, :, 0] = np.geomspace(0.01, 400, 128), np.linspace(1, 0, 1500)
    out, lse = device.call(tw.ops.attention, q, k, v, scale=1.0, return_lse=True)
    expected, expected_lse = reference(q, k, v, scale=1.0)
    assert_close(out, expected)
    np.testing.assert_allclose(lse, expected_lse, rtol=1e-5, atol=1e-4)


def test_a_score_function_may_reduce_the_positions():
    def mask(scores, batch, head, queries, keys):
        if tw.max(keys) > tw.min(queries):
            scores = tw.where(keys <= queries, scores, -math.inf)
        return scores

    q, k, v = arrays(7, np.float16, 1, 1, 1, 200, 200, 64)
    assert_close(tw.ops.attention(q, k, v, score=mask), reference(q, k, v, visible(q, k, True))[0])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("consumers", "turns"), [(2, True), (3, True), (2, False)])
def test_order_of_turns(consumers, turns, seed):
    """Six tiles or more go to four blocks, and the first tiles' queries see no key at all."""
    config = Config(64, 64, 64, consumers, turns)
    q, k, v = arrays(seed, np.float16, 1, 3, 3, 330, 130, 64)
    out = np.empty_like(q)
    problem = checks.dense(q, k, v, causal=True, bottom_right=True)
    grid, arguments = launch_arguments(config, problem, out, None)
    report = kernel_for(config).simulate(seed=seed, timeline=True)[grid](*arguments)
    assert_close(out, reference(q, k, v, visible(q, k, True, bottom_right=True))[0])
    assert not report.unbalanced_barriers

    for block in range(grid):
        events = [event for event in report.timeline if event.block[0] == block]
        commits = [
            event.warp // 4 for event in events if event.kind == "wgmma_commit" and event.warp % 4 == 0
        ]
        steps = len(commits) // consumers // 2
        in_turns = [group for group in range(consumers) for _ in range(2)] * steps + [*range(consumers)]
        assert steps >= 1 and (commits == in_turns if turns else sorted(commits) == sorted(in_turns))
        assert any(event.kind == "arrive" for event in events) == turns


@pytest.mark.parametrize("seed", range(3))
def test_consumers_skip_the_blocks_that_they_do_not_see(seed):
    """The three consumers of a tile end on different blocks, and one has no queries at all."""
    q, k, v = arrays(seed, np.float16, 1, 3, 3, 320, 320, 64)
    out, config = np.empty_like(q), Config(64, 64, 64, consumers=3, skips=True)
    grid, arguments = launch_arguments(config, checks.dense(q, k, v, causal=True), out, None)
    report = kernel_for(config).simulate(seed=seed, timeline=True)[grid](*arguments)
    assert_close(out, reference(q, k, v, visible(q, k, True))[0])
    commits = sum(event.kind == "wgmma_commit" and event.warp % 4 == 0 for event in report.timeline)
    assert commits == 2 * 3 * (1 + 1 + 2 + 3 + 4 + 5) + 3 * grid and not report.unbalanced_barriers


@pytest.mark.parametrize(
    ("shapes", "dtype", "options", "error", "words"),
    [
        ([(1, 1, 8, 64)] * 3, np.float32, {}, TypeError, "make all of them float16"),
        ([(1, 8, 64)] * 3, np.float16, {}, ValueError, r"\[batch, heads, length, dim\]"),
        ([(1, 1, 8, 84)] * 3, np.float16, {}, ValueError, "dimension is 84; pad it"),
        ([(1, 1, 8, 264)] * 3, np.float16, {}, ValueError, "dimension is 264; use a multiple of 8"),
        ([*[(1, 1, 8, 64)] * 2, (1, 1, 8, 4)], np.float16, {}, ValueError, "v's head dimension is 4"),
        ([(1, 3, 8, 64), *[(1, 2, 8, 64)] * 2], np.float16, {}, ValueError, "a multiple of those of k"),
        ([*[(1, 1, 8, 64)] * 2, (1, 1, 9, 64)], np.float16, {}, ValueError, "give k and v one shape"),
        ([(1, 1, 8, 64)] * 3, np.float16, {"bottom_right": True}, ValueError, "pass causal=True"),
        ([(1, 1, 8, 64)] * 3, np.float16, {"scale": math.nan}, ValueError, "pass a finite number"),
        ([(1, 1, 8, 64)] * 3, np.float16, {"scale": 1e39}, ValueError, "that float32 holds"),
        ([(1, 1, 8, 64)] * 3, np.float16, {"scale": np.ones(2)}, TypeError, "pass one number"),
        ([(1, 1, 8, 64)] * 3, np.float16, {"causal": np.eye(8)}, TypeError, "in a score function"),
        ([(1, 1, 8, 64)] * 3, np.float16, {"causal": [[True] * 8] * 8}, TypeError, "in a score function"),
        (
            [(1, 1, 8, 64)] * 3,
            np.float16,
            {"score": lambda s, *_: s - tw.max(s)},
            tw.CompileError,
            "elementwise",
        ),
        ([(1, 1, 8, 64)] * 3, np.float16, {"score": lambda *_: None}, tw.CompileError, "the new scores"),
        ([(1, 1, 8, 64)] * 3, np.float16, {"score": lambda s, *_: s > 0}, tw.CompileError, "returns a mask"),
        ([(1, 1, 8, 64)] * 3, np.float16, {"score": lambda s: s}, tw.CompileError, "scores, batch, head"),
    ],
)
def test_bad_arguments(shapes, dtype, options, error, words):
    with pytest.raises(error, match=words):
        tw.ops.attention(*(np.zeros(shape, dtype) for shape in shapes), **options)
