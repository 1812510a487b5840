"""The forward pass on packed sequences, and the walk that balances them."""

import random
from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from support.attention import DTYPES, arrays, assert_close, reference, starts_of, unpacked, visible
from tilewright.ops._attention import checks
from tilewright.ops._attention.forward import launch as forward
from tilewright.ops._attention.sequences import Sequences
from tilewright.ops._attention.walks import PlannedWalk


def packed(seed, dtype, heads, key_heads, tokens, key_tokens, *dims):
    drawn = arrays(seed, dtype, 1, heads, key_heads, tokens, key_tokens, *dims)
    return [np.ascontiguousarray(x[0].swapaxes(0, 1)) for x in drawn]


def assert_right(out, lse, q, k, v, query_starts, key_starts, sinks=None, **mask):
    """Each sequence against the reference on its own tokens alone."""
    by_queries, by_keys = unpacked(query_starts, q, out, lse.T), unpacked(key_starts, k, v)
    for (own_q, own_out, own_lse), (own_k, own_v) in zip(by_queries, by_keys, strict=True):
        expected, expected_lse = reference(own_q, own_k, own_v, visible(own_q, own_k, **mask), sinks=sinks)
        assert_close(own_out, expected)
        np.testing.assert_allclose(own_lse, expected_lse, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("dims", "options"),
    [
        ((64,), {}),
        ((128,), {"causal": True}),
        ((192, 128), {"causal": True, "bottom_right": True, "sinks": np.float32([0, 2])}),
        ((256,), {"window": (100, 30), "bottom_right": True}),
    ],
    ids=["plain", "causal", "sinks", "window"],
)
def test_mixed_lengths(dims, options, device):
    rng, more = random.Random(dims[0]), 30 if device.is_gpu else 0
    lengths = [(0, 0), (1, 1), (290, 300), (0, 40), (70, 0), (128, 128), (65, 200), (0, 0)]
    lengths += [(rng.randint(0, 900), rng.randint(0, 900)) for _ in range(more)]
    starts = [starts_of(column) for column in zip(*lengths, strict=True)]
    q, k, v = packed(0, DTYPES[dims[0] // 64 % 2], 2, 1, starts[0][-1], starts[1][-1], *dims)
    k[301:341] = v[301:341] = np.nan  # No query's own.
    out, lse = device.call(tw.ops.attention_varlen, q, k, v, *starts, return_lse=True, **options)
    assert out.flags.c_contiguous
    assert_right(out, lse, q, k, v, *starts, **options)


def test_long_sequences_take_larger_tiles(device):
    starts = starts_of([3000, 70, 2100] if device.is_gpu else [900, 200])
    q, k, v = packed(1, np.float16, 1, 1, starts[-1], starts[-1], 64)
    results = device.call(tw.ops.attention_varlen, q, k, v, starts, starts, return_lse=True)
    assert_right(*results, q, k, v, starts, starts)


@pytest.mark.parametrize("starts", [[3, 80, 150], [90]], ids=["two", "none"])
def test_tokens_of_no_sequence_give_zeros(starts, device):
    starts, (q, k, v) = np.int32(starts), packed(2, np.float16, 2, 1, 300, 300, 64)
    is_stray = (np.arange(300) < starts[0]) | (np.arange(300) >= starts[-1])
    q[is_stray] = k[is_stray] = v[is_stray] = np.nan
    whole = np.full((302, 2, 72), 7, np.float16)
    out, lse = device.call(
        tw.ops.attention_varlen, q, k, v, starts, starts, return_lse=True, out=whole[1:-1, :, :64]
    )
    assert_right(out, lse, q, k, v, starts, starts)
    assert not out[is_stray].any() and (lse[:, is_stray] == -np.inf).all()
    assert (whole[[0, -1]] == 7).all() and (whole[..., 64:] == 7).all()


def test_a_score_function_sees_each_sequences_own_positions(device):
    def pick(scores, sequence, head, queries, keys):
        return tw.where(keys == queries + sequence + head, scores, -np.inf)

    query_starts, key_starts = starts_of([70, 140]), starts_of([75, 150])
    q, k, v = packed(3, np.float16, 2, 1, 210, 225, 64)
    out = device.call(tw.ops.attention_varlen, q, k, v, query_starts, key_starts, score=pick)
    for head in range(2):
        assert (out[:70, head] == v[head : 70 + head, 0]).all()
        assert (out[70:, head] == v[76 + head : 216 + head, 0]).all()


def test_bad_starts_stay_inside_the_arrays(device):
    """They go in behind the simulator's report. Only the first sequence has queries, so no stores race."""
    q, k, v = packed(4, np.float16, 1, 1, 150, 100, 64)
    bad = np.int32([-(2**31), 2**31 - 1, 151, 150]), np.int32([-5, 2**31 - 1, -(2**31), 50])
    whole = np.full((152, 1, 64), 7, np.float16)

    def attend(q, k, v, out, good, *bad):
        problem = replace(checks.packed(q, k, v, good, good), sequences=Sequences(None, None, *bad))
        forward.attend(problem, checks.as_batch(out), None)

    device.call(attend, q, k, v, whole[1:-1], np.int32([0]), *bad)
    assert_close(checks.as_batch(whole[1:-1]), reference(*map(checks.as_batch, (q, k, v)))[0])
    assert (whole[[0, -1]] == 7).all()


@tw.kernel(num_warps=1, dependent_launch=True)
def list_tiles(log, count, walk, heads):
    tw.dependency_wait()
    for turn in walk.tiles(heads):
        at = tw.atomic("add", count.ptr, 1)
        for column, number in enumerate(turn):
            log[at, column] = number


@pytest.mark.parametrize("sequences", [9, 100, 1500])
def test_the_plan_has_every_tile_once_and_the_costliest_first(sequences, device):
    lengths = np.random.default_rng(sequences).geometric(sequences / 2000, sequences) - 1
    starts, depths, heads = starts_of(lengths), -(-lengths // 16), 3
    log = np.zeros((depths.sum() * heads, 4), np.int32)

    def walk(log, count, starts, q, blocks):
        plan = PlannedWalk.of(Sequences(None, None, starts, starts), q, q.shape[2], 16)
        (list_tiles.simulate if isinstance(log, np.ndarray) else list_tiles)[blocks](log, count, plan, heads)

    expected = [
        [s, h, d, depth] for s, depth in enumerate(depths) for h in range(heads) for d in range(depth)
    ]
    for blocks in (4, 1):
        count = np.zeros(1, np.int32)
        device.call(walk, log, count, starts, np.zeros((1, 1, starts[-1], 1), np.int8), blocks)
        assert count == len(log) and sorted(log.tolist()) == expected
    assert (np.diff(lengths[log[log[:, 0] < 1024, 0]]) <= 0).all()


def test_a_graph_replays_with_other_lengths(device):
    if not device.is_gpu:
        pytest.skip("the simulator has no graphs")
    import torch

    drawn = packed(5, np.float16, 4, 2, 2000, 2000, 128)
    q, k, v = (torch.from_numpy(x).cuda() for x in drawn)
    starts, graph = torch.zeros(5, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    tw.ops.attention_varlen(q, k, v, starts, starts, causal=True, return_lse=True)
    with torch.cuda.graph(graph):
        results = tw.ops.attention_varlen(q, k, v, starts, starts, causal=True, return_lse=True)
    for lengths in ([500] * 4, [0, 1900, 1, 50], [3, 0, 0, 700]):
        starts.copy_(torch.from_numpy(own := starts_of(lengths)))
        graph.replay()
        assert_right(*(x.cpu().numpy() for x in results), *drawn, own, own, causal=True)


@pytest.mark.parametrize(
    ("query_starts", "key_starts", "error", "words"),
    [
        (
            np.int32([0, 6, 4]),
            np.int32([0, 4, 8]),
            tw.sim.LaunchError,
            "query_starts falls from 6 to 4 at index 2",
        ),
        (
            np.int32([0, 8]),
            np.int32([0, 9]),
            tw.sim.LaunchError,
            r"key_starts\[1\] is 9, but there are 8 tokens",
        ),
        (
            np.int32([0, 8]),
            np.int32([0, 4, 8]),
            ValueError,
            r"key_starts is \(3,\); make it \[sequences \+ 1\]",
        ),
        (np.int32([]), np.int32([]), ValueError, r"query_starts is \(0,\)"),
        (np.int64([0, 8]), np.int32([0, 8]), TypeError, "query_starts is int64; make it int32"),
        (None, np.int32([0, 8]), TypeError, "query_starts is a NoneType"),
    ],
)
def test_bad_starts(query_starts, key_starts, error, words):
    with pytest.raises(error, match=words):
        tw.ops.attention_varlen(*packed(0, np.float16, 1, 1, 8, 8, 64), query_starts, key_starts)
