"""Attention's windows, lengths, left padding and sinks, alone and together."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from support.attention import DTYPES, arrays, assert_as_good, assert_close, by_torch, reference, visible
from tilewright.ops._attention import checks
from tilewright.ops._attention.forward import launch as forward
from tilewright.ops._attention.forward.kernel import kernel_for
from tilewright.ops._attention.masks import Window
from tilewright.ops._attention.sequences import Sequences


def with_nan_for_padding(q, k, v, key_lengths=None, first_keys=None, **_):
    is_key = visible(q, k, key_lengths=key_lengths, first_keys=first_keys)[:, :, 0, :, None]
    return [np.where(is_key, x, x.dtype.type("nan")) for x in (k, v)]


def random_mask(rng, batch, keys):
    sides = [rng.choice([-1, 0, rng.randint(1, 70), rng.randint(1, keys)]) for _ in "lr"]
    mask = {"causal": rng.random() < 0.5, "window": tuple(sides) if rng.random() < 0.6 else None}
    mask["bottom_right"] = any(mask.values()) and rng.random() < 0.5
    for name, most in (("key_lengths", keys), ("first_keys", keys // 2)):
        if rng.random() < 0.5:
            mask[name] = np.int32([rng.choice([most, *[rng.randint(0, most)] * 3]) for _ in range(batch)])
    return mask


@pytest.mark.parametrize("seed", range(8))
def test_random_options(seed, device):
    rng, longest = random.Random(seed), 1400 if device.is_gpu else 400
    batch, queries, keys = 5 if device.is_gpu else 2, rng.randint(130, longest), rng.randint(130, longest)
    q, k, v = arrays(
        seed, DTYPES[seed % 2], batch, 2, rng.choice([1, 2]), queries, keys, [64, 128, 256][seed % 3]
    )
    mask = random_mask(rng, batch, keys)
    out, lse = device.call(
        tw.ops.attention, q, *with_nan_for_padding(q, k, v, **mask), return_lse=True, **mask
    )
    seen = visible(q, k, **mask)
    expected, expected_lse = reference(q, k, v, seen)
    assert_as_good(out, by_torch(device, q, k, v, seen), expected)
    np.testing.assert_allclose(lse, expected_lse, rtol=1e-5, atol=1e-4)


def test_every_length_around_a_blocks_edge(device):
    pairs = [
        (0, 0),
        (0, 1),
        (5, 5),
        (9, 3),
        (0, 127),
        (1, 129),
        (127, 256),
        (128, 257),
        (259, 260),
        (260, 260),
    ]
    first_keys, key_lengths = np.int32(pairs).T
    q, k, v = arrays(1, np.float16, len(pairs), 1, 1, 140, 260, 64)
    mask = {"causal": True, "bottom_right": True, "key_lengths": key_lengths, "first_keys": first_keys}
    out = device.call(tw.ops.attention, q, *with_nan_for_padding(q, k, v, **mask), **mask)
    assert_close(out, reference(q, k, v, visible(q, k, **mask))[0])


@pytest.mark.parametrize(("dim", "dtype"), [(64, np.float32), (128, DTYPES[1])])
def test_sinks(dim, dtype, device):
    """The first 60 queries see no key, and only their sink."""
    q, k, v = arrays(2, np.float16, 1, 4, 2, 200, 140, dim)
    sinks, mask = np.array([-np.inf, 0, 3, 200], dtype), {"causal": True, "bottom_right": True}
    out, lse = device.call(tw.ops.attention, q, k, v, sinks=sinks, return_lse=True, **mask)
    expected, expected_lse = reference(q, k, v, visible(q, k, **mask), sinks=sinks)
    assert_close(out, expected)
    np.testing.assert_allclose(lse, expected_lse, rtol=1e-5, atol=1e-4)
    _, lse = device.call(tw.ops.attention, q, k[:, :, :0], v[:, :, :0], sinks=sinks, return_lse=True)
    assert (lse == sinks[:, None]).all()


def products_made(q, k, v, **options):
    problem, out = checks.dense(q, k, v, **options), np.empty_like(q)
    config = forward.config_for(problem, out)
    grid, arguments = forward.launch_arguments(config, problem, out, None)
    report = kernel_for(config).simulate(timeline=True)[grid](*arguments)
    return sum(event.kind == "wgmma_commit" and event.warp == 4 for event in report.timeline)


@pytest.mark.parametrize(
    "mask",
    [{"window": (64, 64)}, {"key_lengths": np.int32([200])}, {"first_keys": np.int32([1848])}],
    ids=str,
)
def test_hidden_blocks_are_skipped(mask):
    """Of 16 blocks, the second consumer sees 2. Each takes two products, and the last turn one more."""
    assert products_made(*arrays(3, np.float16, 1, 1, 1, 128, 2048, 128), **mask) == 2 * 2 + 1


def test_lengths_out_of_range_stay_inside_the_arrays(device):
    """The simulator would report them, so they go in behind its check. It still checks every address."""
    q, k, v = arrays(4, np.float16, 4, 1, 1, 140, 200, 64)
    lengths, firsts = np.int32([2**31 - 1, -(2**31), 201, 100]), np.int32([-(2**31), 5, -1, 2**31 - 1])

    def attend(q, k, v, lengths, firsts, out):
        forward.attend(replace(checks.dense(q, k, v), sequences=Sequences(lengths, firsts)), out, None)

    device.call(attend, q, k, v, lengths, firsts, out := np.empty_like(q))
    assert_close(out, reference(q, k, v, visible(q, k, key_lengths=lengths, first_keys=firsts))[0])


@tw.kernel
def spans(out, sequences, window, queries, keys, size):
    mask, start = window.over(sequences.at(0, queries, keys)), tw.program_id()
    for at, number in enumerate((*mask.keys_seen(start, size), *mask.queries_seeing(start, size))):
        out[start, at] = number


@pytest.mark.parametrize("window", [(None, None), (None, 0), (3, None), (4, 2)])
def test_spans_are_exact_from_both_sides(window):
    out, first, end = np.zeros((12, 8), np.int32), np.int32([2]), np.int32([10])
    bounds = [None if side is None else np.int32(side) for side in window]
    for queries, size in itertools.product((7, 12), (1, 3)):
        spans.simulate[12](out, Sequences(end, first), Window(*bounds, True), queries, 12, size)
        sides = [-1 if side is None else side for side in window]
        seen = visible(np.empty((1, 1, queries, 1)), np.empty((1, 1, 16, 1)), False, sides, True, end, first)[
            0, 0
        ]
        for table, found in ((seen, out[:queries, :4]), (seen.T, out[:, 4:])):
            for start, (begin, stop, whole_begin, whole_end) in enumerate(found):
                tile = table[start : start + size]
                assert [*np.flatnonzero(tile.any(axis=0))] == [*range(begin, stop)] and begin <= stop
                assert [*np.flatnonzero(tile.all(axis=0))] == [*range(whole_begin, whole_end)]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"window": 5}, TypeError, r"as \(left, right\)"),
        ({"window": (1.5, 0)}, TypeError, "pass two integers"),
        ({"window": (-2, 0)}, ValueError, "or -1 for no bound"),
        ({"key_lengths": [3, 3]}, TypeError, "key_lengths is a list"),
        ({"key_lengths": np.int64([3, 3])}, TypeError, "key_lengths is int64; make it int32"),
        ({"first_keys": np.int32([3])}, ValueError, r"make it \[batch\], which is \(2,\)"),
        ({"key_lengths": np.int32([3, 9])}, tw.sim.LaunchError, r"key_lengths\[1\] is 9, but k has 8 keys"),
        ({"first_keys": np.int32([-1, 0])}, tw.sim.LaunchError, r"first_keys\[0\] is -1"),
        ({"sinks": np.zeros(2, np.float32)}, ValueError, r"one for each head of q, as \(1,\)"),
        ({"sinks": np.zeros(1)}, TypeError, "sinks is float64"),
    ],
)
def test_bad_options(options, error, words):
    with pytest.raises(error, match=words):
        tw.ops.attention(*arrays(0, np.float16, 2, 1, 1, 8, 8, 64), **options)
