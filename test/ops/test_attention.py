"""Attention against a float64 reference, with torch's own error in the same type as the yardstick."""

import dataclasses
import math
import random

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.ops._attention.attention import launch_arguments
from tilewright.ops._attention.config import _LARGER, HEAD_DIMENSIONS, Config
from tilewright.ops._attention.kernel import kernel_for

DTYPES = [np.float16, ml_dtypes.bfloat16]


def arrays(seed, dtype, batch, heads, key_heads, queries, keys, dim, size=1.0):
    normal = np.random.default_rng(seed).standard_normal
    q, k = (size * normal((batch, h, n, dim)) for h, n in ((heads, queries), (key_heads, keys)))
    return q.astype(dtype), k.astype(dtype), normal(k.shape).astype(dtype)


def causal_mask(q, k, diagonal):
    return np.arange(k.shape[2]) <= np.arange(q.shape[2])[:, None] + diagonal


def reference(q, k, v, visible=True, scale=None, change=lambda scores: scores):
    """The output and the log-sum-exp."""
    k, v = (np.repeat(x.astype(np.float64), q.shape[1] // k.shape[1], axis=1) for x in (k, v))
    scores = q.astype(np.float64) @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    scores = np.where(visible, change(scores), -np.inf)
    lse = np.logaddexp.reduce(scores, axis=3)
    return np.exp(scores - np.where(np.isinf(lse), 0, lse)[..., None]) @ v, lse


def by_torch(device, q, k, v, visible):
    import torch

    place, dtype = "cuda" if device.is_gpu else "cpu", getattr(torch, q.dtype.name)
    k, v = (np.repeat(x, q.shape[1] // k.shape[1], axis=1) for x in (k, v))
    tensors = (torch.from_numpy(x.astype(np.float32)).to(place, dtype) for x in (q, k, v))
    mask = None if visible is True else torch.from_numpy(visible).to(place)
    result = torch.nn.functional.scaled_dot_product_attention(*tensors, attn_mask=mask)
    return result.nan_to_num().double().cpu().numpy()


def assert_close(out, expected):
    tolerance = 4 * float(ml_dtypes.finfo(out.dtype).eps)
    np.testing.assert_allclose(out.astype(np.float64), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("seed", range(10))
def test_error_is_at_most_twice_torchs(seed, device):
    rng, causal, longest = random.Random(seed), seed >= 5, 1500 if device.is_gpu else 200
    key_heads, bottom_right = rng.choice([1, 2]), causal and seed % 2 == 1
    lengths = rng.randint(20, longest), rng.randint(20, longest)
    shape = rng.choice([1, 3]) if device.is_gpu else 1, key_heads * rng.choice([1, 2]), key_heads, *lengths
    q, k, v = arrays(seed, DTYPES[seed % 2], *shape, HEAD_DIMENSIONS[seed % 5], size=[1, 1, 8][seed % 3])
    visible = causal_mask(q, k, lengths[1] - lengths[0] if bottom_right else 0) if causal else True
    out, lse = device.call(
        tw.ops.attention, q, k, v, causal=causal, bottom_right=bottom_right, return_lse=True
    )

    expected, expected_lse = reference(q, k, v, visible)
    ours, theirs = (abs(x.astype(np.float64) - expected) for x in (out, by_torch(device, q, k, v, visible)))
    assert ours.max() <= 2 * theirs.max() and ours.mean() <= 2 * theirs.mean()
    np.testing.assert_allclose(lse, expected_lse, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 257), (193, 1), (128, 128), (5, 0), (0, 5)])
def test_shortest_lengths(queries, keys, device):
    q, k, v = arrays(0, np.float16, 2, 1, 1, queries, keys, 64)
    out = device.call(tw.ops.attention, q, k, v, causal=True, bottom_right=True)
    assert out.shape == q.shape
    assert_close(out, reference(q, k, v, causal_mask(q, k, keys - queries))[0])


@pytest.mark.parametrize(("dim", "causal"), _LARGER)
def test_the_tiles_for_long_sequences(dim, causal, device, monkeypatch):
    monkeypatch.setitem(_LARGER, (dim, causal), (0, _LARGER[dim, causal][1]))
    q, k, v = arrays(2, np.float16, 1, 2, 1, *((3000, 3333) if device.is_gpu else (200, 333)), dim)
    out = device.call(tw.ops.attention, q, k, v, causal=causal)
    assert_close(out, reference(q, k, v, causal_mask(q, k, 0) if causal else True)[0])


def test_a_query_that_sees_no_key_gives_zeros(device):
    q, k, v = arrays(1, np.float16, 1, 1, 1, 450, 40, 64)
    out, lse = device.call(tw.ops.attention, q, k, v, causal=True, bottom_right=True, return_lse=True)
    assert not out[:, :, :410].any() and (lse[:, :, :410] == -np.inf).all()
    assert_close(out, reference(q, k, v, causal_mask(q, k, -410))[0])


@pytest.mark.parametrize("scale", [-0.3, 0.0])
def test_any_scale(scale, device):
    q, k, v = arrays(2, np.float16, 1, 1, 1, 70, 150, 64)
    assert_close(device.call(tw.ops.attention, q, k, v, scale=scale), reference(q, k, v, scale=scale)[0])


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
    assert_close(out, reference(q, k, v, causal_mask(q, k, 0))[0])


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


def test_a_score_function_may_reduce_the_positions():
    def mask(scores, batch, head, queries, keys):
        if tw.max(keys) > tw.min(queries):
            scores = tw.where(keys <= queries, scores, -math.inf)
        return scores

    q, k, v = arrays(7, np.float16, 1, 1, 1, 200, 200, 64)
    assert_close(tw.ops.attention(q, k, v, score=mask), reference(q, k, v, causal_mask(q, k, 0))[0])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("consumers", "turns"), [(2, True), (3, True), (2, False)])
def test_order_of_turns(consumers, turns, seed):
    """Six tiles or more go to four blocks, and the first tiles' queries see no key at all."""
    config = Config(64, 64, consumers, turns)
    q, k, v = arrays(seed, np.float16, 1, 3, 3, 330, 130, 64)
    out = np.empty_like(q)
    grid, problem = launch_arguments(config, q, k, v, out, None, 0.125, -200, None)
    report = kernel_for(config).simulate(seed=seed, timeline=True)[grid](problem)
    assert_close(out, reference(q, k, v, causal_mask(q, k, -200))[0])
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


@pytest.mark.parametrize(
    ("shapes", "dtype", "options", "error", "words"),
    [
        ([(1, 1, 8, 64)] * 3, np.float32, {}, TypeError, "make all of them float16"),
        ([(1, 8, 64)] * 3, np.float16, {}, ValueError, r"\[batch, heads, length, dim\]"),
        ([(1, 1, 8, 80)] * 3, np.float16, {}, ValueError, "dimension is 80; pad it"),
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
