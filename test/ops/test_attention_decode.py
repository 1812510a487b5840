"""`tw.ops.attention` with few queries, whose keys are split among the blocks."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support.attention import (
    DTYPES,
    arrays,
    assert_as_good,
    assert_close,
    by_torch,
    compiled_instead,
    reference,
    visible,
)
from tilewright.ops import _arrays
from tilewright.ops._attention.decode.config import Config
from tilewright.ops._attention.decode.teams import Teams
from tilewright.ops._attention.masks import Window
from tilewright.ops._attention.sequences import Sequences


@pytest.fixture(autouse=True)
def wider_simulator(monkeypatch):
    """Enough blocks for several teams, and for jobs in many parts."""
    monkeypatch.setattr(_arrays, "_SIMULATED_MULTIPROCESSORS", 12)
    _arrays.multiprocessors_of.cache_clear()
    yield
    _arrays.multiprocessors_of.cache_clear()


def check(device, q, k, v, sinks=None, **options):
    seen = visible(q, k, **options)
    hidden = ~visible(q, k, **{name: options.get(name) for name in ("key_lengths", "first_keys")})[:, :, :1]
    k, v = (np.where(hidden.swapaxes(2, 3), np.array(np.nan, x.dtype), x) for x in (k, v))
    out, lse = device.call(tw.ops.attention, q, k, v, sinks=sinks, return_lse=True, **options)
    expected, expected_lse = reference(q, k, v, seen, sinks=sinks)
    assert_close(out, expected)
    np.testing.assert_allclose(lse, expected_lse, atol=1e-3)
    return out, expected, seen


@pytest.mark.parametrize(
    "shape", [(1, 8, 2, 1, 1500), (5, 8, 2, 1, 700), (12, 8, 2, 1, 130), (150, 8, 2, 5, 70), (2, 4, 2, 3, 1)]
)
def test_is_as_exact_as_torch(device, shape):
    q, k, v = arrays(0, ml_dtypes.bfloat16, *shape, 128)
    out, expected, _ = check(device, q, k, v)
    assert_as_good(out, by_torch(device, q, k, v), expected)


def random_case(random, most_keys):
    batch, key_heads, group = random.integers(1, 7), random.choice([1, 2, 3]), random.choice([1, 3, 8])
    queries, keys = random.choice([1, 2, 9, 40]), random.integers(1, most_keys)
    options = {
        "key_lengths": (random.random(batch) ** 2 * (keys + 1)).astype(np.int32),
        "first_keys": (random.random(batch) ** 4 * keys).astype(np.int32),
        "window": (int(random.choice([0, 50, 300, 10**6])), int(random.choice([0, 5, 10**6]))),
        "bottom_right": True,
        "sinks": random.standard_normal(key_heads * group).astype(np.float32) * 3,
    }
    return (batch, key_heads * group, key_heads, queries, keys), options


@pytest.mark.parametrize("seed", range(10))
def test_lengths_padding_windows_and_sinks_together(device, seed):
    shape, options = random_case(np.random.default_rng(seed), 9000 if device.is_gpu else 900)
    check(device, *arrays(seed, np.float16, *shape, 64), **options)


@pytest.mark.parametrize("dims", [(8, 8), (72, 200), (192, 128), (256, 256)])
def test_head_dimensions(device, dims):
    check(device, *arrays(1, DTYPES[dims[0] > 100], 1, 4, 2, 2, 500, *dims), causal=True, bottom_right=True)


def test_a_causal_mask_from_the_top_left(device):
    check(device, *arrays(2, np.float16, 2, 6, 1, 33, 700, 64), causal=True)


def test_more_sequences_than_are_scanned_at_once(device):
    lengths = np.random.default_rng(3).integers(0, 4, 270).astype(np.int32)
    lengths[[127, 128, 260]] = 900
    check(device, *arrays(3, np.float16, 270, 2, 1, 1, 900, 16), key_lengths=lengths)


@dataclasses.dataclass
class Alibi:
    """It uses the head as only a scalar can be used."""

    slopes: np.ndarray

    def __call__(self, scores, batch, head, queries, keys):
        if head == 1:
            scores = 5 * tw.tanh(scores / 5)
        return scores - self.slopes[batch][head] * abs(queries - keys)


@dataclasses.dataclass
class CappedWithGaps:
    flags: np.ndarray

    def __call__(self, scores, batch, head, queries, keys):
        return tw.where(self.flags[batch][keys] > 0, 30 * tw.tanh(scores / 30), -np.inf)


def test_a_score_function_spills_nothing(monkeypatch):
    kernels, (q, k, v) = compiled_instead(monkeypatch), arrays(4, np.float16, 2, 6, 2, 25, 600, 64)
    tw.ops.attention(q, k, v, score=CappedWithGaps(np.ones((2, 600), np.int32)))
    assert kernels and not any(kernel.spill_bytes for kernel in kernels)


def test_a_score_function_sees_one_head_at_a_time(device):
    q, k, v = arrays(4, np.float16, 2, 6, 2, 25, 600, 64)
    slopes = np.random.default_rng(4).random((2, 6), np.float32) / 100

    def change(scores):
        scores[:, 1] = 5 * np.tanh(scores[:, 1] / 5)
        return scores - slopes[:, :, None, None] * abs(np.arange(25)[:, None] - np.arange(600))

    out = device.call(
        lambda *qkv, slopes: tw.ops.attention(*qkv, score=Alibi(slopes)), q, k, v, slopes=slopes
    )
    assert_close(out, reference(q, k, v, change=change)[0])


@pytest.mark.parametrize("scale", [1e12, 0.0, -0.5])
def test_parts_are_weighed_rightly_at_any_scale(device, scale):
    q, k, v = arrays(5, ml_dtypes.bfloat16, 1, 8, 2, 1, 1000, 128)
    k[:, :, :700] = 9 * q[:, :1]  # They tie, and some parts have more of them than others.
    scores = q.astype(np.float64) @ np.repeat(k, 4, 1).astype(np.float64).swapaxes(2, 3) * scale
    weights = np.exp(scores - scores.max(3, keepdims=True))
    expected = weights / weights.sum(3, keepdims=True) @ np.repeat(v, 4, 1).astype(np.float64)
    out, _ = device.call(tw.ops.attention, q, k, v, scale=scale, return_lse=True)
    assert_close(out, expected)


@tw.kernel(num_warps=1)
def count_blocks(teams, sequences, counts, keys):
    def mask_of(batch):
        return Window().over(sequences.at(batch, 1, keys))

    total = 0
    for part in teams.walk(
        mask_of, sequences.key_lengths.shape[0], Config(128, 128, False, 64, 2), is_even=False, is_split=True
    ):
        total += part.blocks
    counts[tw.program_id(1), tw.program_id(0)] = total


@pytest.mark.parametrize("lengths", [[64000] + [64] * 40, [6400] * 7, [0, 0, 32000, 1, 64000]])
def test_every_block_gets_an_equal_share(lengths):
    teams, members = Teams.of((len(lengths), 32, 1, 128), 8, 1000, 132)
    counts = np.zeros((teams.count.value, members), np.int32)
    count_blocks.simulate[members, len(counts)](teams, Sequences(np.int32(lengths)), counts, 64000)
    assert counts.size >= 128 and counts.sum() == 8 * sum(max(-(-n // 64), 1) for n in lengths)
    assert counts.max() <= (counts.sum() + 8 * len(lengths)) / counts.size + 1
