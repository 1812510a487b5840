"""Attention's gradients against float64, with torch's own error in the same type as the yardstick."""

import dataclasses
import itertools
import math
import random

import numpy as np
import pytest

import tilewright as tw
from support.attention import DTYPES, arrays, assert_as_good, compiled_instead, starts_of, unpacked

torch = pytest.importorskip("torch")
from support.attention_gradients import assert_near, by_torch, exact  # noqa: E402


def problem(seed, dtype, *shape, **more):
    """The gradient of the output, q, k and v."""
    q, k, v = arrays(seed, dtype, *shape, **more)
    return np.random.default_rng(seed + 1).standard_normal((*q.shape[:3], v.shape[3])).astype(dtype), q, k, v


def differentiate(device, inputs, change=None, **options):
    """Our gradients and the exact ones. The forward results are the exact ones, rounded."""
    own = ("score", "deterministic", "return_sinks_gradient")
    out, lse, *expected = exact(device, *inputs, change, **{k: x for k, x in options.items() if k not in own})
    results = out.astype(inputs[0].dtype), lse.astype(np.float32)
    return device.call(tw.ops.attention_backward, *inputs, *results, **options), expected


def random_options(rng, batch, keys):
    options = {"causal": rng.random() < 0.5}
    if rng.random() < 0.4:
        options["window"] = rng.choice([-1, rng.randint(8, keys)]), rng.choice([-1, rng.randint(0, keys)])
    if options["causal"] or "window" in options:
        options["bottom_right"] = rng.random() < 0.5
    if rng.random() < 0.4:
        options["key_lengths"] = np.int32([rng.randint(keys // 2, keys) for _ in range(batch)])
    if rng.random() < 0.3:
        options["first_keys"] = np.int32([rng.randint(0, keys // 3) for _ in range(batch)])
    return options


WIDTHS = [(64, 64), (128, 128), (96, 96), (192, 128), (256, 256), (40, 8), (72, 160), (128, 64)]


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(("dim", "value_dim"), WIDTHS)
def test_error_is_at_most_twice_torchs(dim, value_dim, deterministic, device):
    seed = dim + value_dim + deterministic
    rng, (batch, longest) = random.Random(seed), (3, 1500) if device.is_gpu else (1, 200)
    key_heads, queries, keys = rng.choice([1, 2]), rng.randint(70, longest), rng.randint(70, longest)
    shape = batch, key_heads * rng.choice([1, 2]), key_heads, queries, keys, dim, value_dim
    inputs, options = problem(seed, rng.choice(DTYPES), *shape), random_options(rng, batch, keys)

    def both_passes(gradient, q, k, v, **options):
        out, lse = tw.ops.attention(q, k, v, return_lse=True, **options)
        return tw.ops.attention_backward(gradient, q, k, v, out, lse, deterministic=deterministic, **options)

    ours = device.call(both_passes, *inputs, **options)
    expected = exact(device, *inputs, **options)[2:]
    for each in zip(ours, by_torch(device, *inputs, **options), expected, strict=True):
        assert_as_good(*each)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 257), (193, 2), (5, 0), (0, 5)])
def test_shortest_lengths(queries, keys, device):
    inputs = problem(0, np.float16, 2, 1, 1, queries, keys, 64)
    assert_near(*differentiate(device, inputs, causal=True, bottom_right=True))


@pytest.mark.parametrize("deterministic", [False, True])
def test_nothing_outside_a_sequence_reaches_its_gradients(deterministic, device):
    _, _, k, v = inputs = problem(1, np.float16, 4, 1, 1, 70, 300, 64)
    firsts, lengths = np.int32([0, 141, 20, 200]), np.int32([131, 300, 0, 190])
    is_padding = (np.arange(300) < firsts[:, None]) | (np.arange(300) >= lengths[:, None])
    k[:, 0][is_padding] = v[:, 0][is_padding] = math.nan
    options = {"key_lengths": lengths, "first_keys": firsts, "deterministic": deterministic}
    gradients, expected = differentiate(device, inputs, **options)
    assert_near(gradients, expected)
    assert not gradients[1][:, 0][is_padding].any() and not gradients[2][:, 0][is_padding].any()


@pytest.mark.parametrize(
    ("dim", "options"),
    [
        (64, {"causal": True, "bottom_right": True}),
        (128, {"window": (40, 9)}),
        (64, {"deterministic": True, "causal": True}),
    ],
)
def test_packed_sequences(dim, options, device):
    """Some are empty, one is all NaN, and some tokens belong to none."""
    factor = 9 if device.is_gpu else 1
    lengths = factor * np.int32([[70, 0, 130, 5, 3, 0, 64], [150, 9, 130, 0, 7, 0, 1]])
    query_starts, key_starts = starts_of(lengths[0]) + 3, starts_of(lengths[1]) + 2
    shape = 1, 2, 1, query_starts[-1] + 70, key_starts[-1] + 5, dim
    gradient, q, k, v = inputs = [x[0].swapaxes(0, 1).copy() for x in problem(2, np.float16, *shape)]
    is_clean = np.arange(7) != 4
    for array, starts in zip(inputs, [query_starts] * 2 + [key_starts] * 2, strict=True):
        array[starts[4] : starts[5]] = array[: starts[0]] = array[starts[-1] :] = math.nan
    mask = {name: value for name, value in options.items() if name != "deterministic"}

    def both_passes(gradient, q, k, v, query_starts, key_starts):
        starts = {"query_starts": query_starts, "key_starts": key_starts}
        out, lse = tw.ops.attention_varlen(q, k, v, return_lse=True, **starts, **mask)
        return tw.ops.attention_backward(gradient, q, k, v, out, lse, **starts, **options)

    dq, dk, dv = device.call(both_passes, *inputs, query_starts, key_starts)
    sequences = zip(unpacked(query_starts, gradient, q, dq), unpacked(key_starts, k, v, dk, dv), strict=True)
    for (*own, own_dq), (*others, own_dk, own_dv) in itertools.compress(sequences, is_clean):
        assert_near([own_dq, own_dk, own_dv], exact(device, *own, *others, **mask)[2:])
    for array, starts in ((dq, query_starts), (dk, key_starts), (dv, key_starts)):
        assert not array[: starts[0]].any() and not array[starts[-1] :].any()


@pytest.mark.parametrize("keys", [90, 0])
def test_sinks_and_the_gradient_of_lse(keys, device):
    inputs, rng = problem(3, np.float16, 2, 2, 1, 150, keys, 64), np.random.default_rng(3)
    options = {"sinks": np.float32([2.5, -1]), "lse_gradient": rng.standard_normal((2, 2, 150), np.float32)}
    mask = {"causal": True, "bottom_right": True}
    gradients, expected = differentiate(device, inputs, return_sinks_gradient=True, **options, **mask)
    assert gradients[3].dtype == np.float32
    assert_near(gradients, expected, eps=2.0**-10)


def test_tokens_of_no_sequence_do_not_reach_the_gradient_of_sinks(device):
    inputs, sinks = problem(3, np.float16, 1, 2, 1, 150, 150, 64), np.float32([2.5, -1])
    expected = exact(device, *(x[:, :, 3:80] for x in inputs), sinks=sinks)[-1]
    packed = np.full((4, 150, 2, 64), math.nan, np.float16)
    packed[:, 3:80] = [np.broadcast_to(x[0, :, 3:80].swapaxes(0, 1), (77, 2, 64)) for x in inputs]

    def both_passes(gradient, q, k, v, starts, sinks):
        options = {"query_starts": starts, "key_starts": starts, "sinks": sinks}
        results = tw.ops.attention_varlen(q, k, v, return_lse=True, **options)
        return tw.ops.attention_backward(gradient, q, k, v, *results, return_sinks_gradient=True, **options)

    assert_near(device.call(both_passes, *packed, np.int32([3, 80]), sinks)[3:], [expected], eps=2.0**-10)


@dataclasses.dataclass
class Biased:
    """A soft cap, ALiBi, and a mask that leaves some queries no key. Past the ends it gives NaN."""

    slopes: tw.Tensor

    def __call__(self, scores, batch, head, queries, keys):
        scores = 3 * tw.tanh(scores / 3) + self.slopes[head] * (keys - queries)
        scores = tw.where(queries - keys < 30, scores, -math.inf)
        return tw.where((queries < 200) & (keys < 140), scores, math.nan)


@pytest.mark.parametrize(("dim", "deterministic"), [(64, False), (128, True), (256, False)])
def test_gradients_pass_through_a_score_function(dim, deterministic, device):
    inputs, slopes = problem(4, np.float16, 1, 2, 1, 200, 140, dim, size=1.5), np.float32([0.25, 0.01])

    def change(scores):
        distance = (torch.arange(140) - torch.arange(200)[:, None]).to(scores)
        scores = 3 * (scores / 3).tanh() + torch.from_numpy(slopes).to(scores)[:, None, None] * distance
        return torch.where(distance > -30, scores, -math.inf)

    def backward(slopes, *arguments):
        return tw.ops.attention_backward(*arguments, score=Biased(slopes), deterministic=deterministic)

    out, lse, *expected = exact(device, *inputs, change)
    assert_near(
        device.call(backward, slopes, *inputs, out.astype(np.float16), lse.astype(np.float32)), expected
    )


@pytest.mark.parametrize("dim", [64, 128, 256])
@pytest.mark.parametrize("score", [None, lambda scores, *_: 30 * tw.tanh(scores / 30)], ids=["plain", "cap"])
@pytest.mark.parametrize("padding", [{}, {"first_keys": np.int32([3]), "key_lengths": np.int32([190])}])
def test_a_window_spills_nothing(dim, score, padding, monkeypatch):
    kernels, inputs = compiled_instead(monkeypatch), problem(4, np.float16, 1, 2, 2, 200, 200, dim)
    options = {"window": (9, 9), "bottom_right": True, "score": score, **padding}
    tw.ops.attention_backward(*inputs, inputs[0], np.zeros((1, 2, 200), np.float32), **options)
    assert kernels and not any(kernel.spill_bytes for kernel in kernels)


@pytest.mark.parametrize("scale", [-0.3, 0.0])
def test_any_scale(scale, device):
    assert_near(*differentiate(device, problem(5, np.float16, 1, 1, 1, 70, 150, 64), scale=scale))


def test_a_whole_group_of_heads_in_one_tile(device):
    """With tiles enough for the GPU, no group is split."""
    batch = 64 if device.is_gpu else 2
    assert_near(*differentiate(device, problem(6, np.float16, batch, 6, 2, 130, 130, 64), causal=True))


def test_views_in_and_out(device):
    """q, k and v are columns of one array, and so are their gradients. TMA can use neither odd view."""
    inputs = problem(7, np.float16, 2, 2, 2, 70, 70, 64)
    out, lse, *expected = exact(device, *inputs)
    packed = np.stack(inputs[1:], 1).transpose(0, 3, 1, 2, 4).copy()
    room, odd = np.zeros_like(packed), np.zeros((2, 2, 2, 70, 129), np.float16)
    q, k, v, dq, dk, _ = (x[:, :, part].swapaxes(1, 2) for x in (packed, room) for part in range(3))
    gradient, dv = odd[0, ..., 1:65], odd[1, ..., 1::2]
    gradient[...] = inputs[0]
    results = np.asfortranarray(out, np.float16), np.asfortranarray(lse, np.float32)
    device.call(tw.ops.attention_backward, gradient, q, k, v, *results, into=(dq, dk, dv))
    assert_near([dq, dk, dv], expected)
    assert not room[:, :, 2].any() and not odd[1, ..., ::2].any()


@pytest.mark.parametrize("deterministic", [False, True])
def test_no_schedule_races_and_only_dq_depends_on_it(deterministic, device):
    length, heads = (2000, 16) if device.is_gpu else (260, 2)
    inputs = problem(8, DTYPES[1], 1, heads, heads // 2, length, length, 64)
    out, lse, *expected = exact(device, *inputs, causal=True)
    arguments = *inputs, out.astype(DTYPES[1]), lse.astype(np.float32)
    runs = []
    for seed in range(3):
        with tw.simulating(seed=seed):
            runs.append(
                device.call(tw.ops.attention_backward, *arguments, causal=True, deterministic=deterministic)
            )
        assert_near(runs[-1], expected)
        for first, latest in list(zip(runs[0], runs[-1], strict=True))[0 if deterministic else 1 :]:
            assert first.tobytes() == latest.tobytes()


HALVES, STARTS = np.zeros((1, 1, 8, 64), np.float16), np.int32([0, 8])


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"gradient": HALVES.astype(np.float32)}, TypeError, "gradient is float32, but .* needs float16"),
        ({"out": HALVES[:, :, :7]}, ValueError, r"out has the shape \(1, 1, 7, 64\)"),
        ({"lse": None}, TypeError, "lse is a NoneType"),
        ({"lse": HALVES[..., 0]}, TypeError, "lse is float16"),
        ({"lse_gradient": np.zeros(8, np.float32)}, ValueError, "lse_gradient has the shape"),
        ({"return_sinks_gradient": True}, ValueError, "there are no sinks"),
        ({"query_starts": STARTS}, ValueError, "both query_starts and key_starts"),
        ({"query_starts": STARTS, "key_starts": STARTS}, ValueError, r"\[tokens, heads, dim\]"),
        ({"key_lengths": np.int32([9])}, tw.sim.LaunchError, "k has 8 keys"),
        ({"into": HALVES.copy()}, TypeError, "pass three arrays"),
        ({"into": [HALVES.copy()] * 3}, ValueError, "dk overlaps dq"),
        ({"into": [HALVES.copy(), HALVES.copy(), HALVES]}, ValueError, "dv overlaps gradient"),
        (
            {"score": lambda s, *_: tw.libdevice("lgamma", s)},
            tw.CompileError,
            "'lgamma' .* no known derivative",
        ),
    ],
)
def test_bad_arguments(changes, error, words):
    arguments = dict.fromkeys(["gradient", "q", "k", "v", "out"], HALVES)
    with pytest.raises(error, match=words):
        tw.ops.attention_backward(**arguments | {"lse": np.zeros((1, 1, 8), np.float32)} | changes)
