"""Attention in float64, and torch's own kernel as the yardstick for the error."""

import itertools

import ml_dtypes
import numpy as np

import tilewright as tw

DTYPES = [np.float16, ml_dtypes.bfloat16]


def arrays(seed, dtype, batch, heads, key_heads, queries, keys, dim, value_dim=None, size=1.0):
    """Random q, k and v, as [batch, heads, length, dim]."""
    normal = np.random.default_rng(seed).standard_normal
    q, k = (size * normal((batch, h, n, dim)) for h, n in ((heads, queries), (key_heads, keys)))
    return q.astype(dtype), k.astype(dtype), normal((*k.shape[:3], value_dim or dim)).astype(dtype)


def visible(q, k, causal=False, window=None, bottom_right=False, key_lengths=None, first_keys=None):
    """Which keys each query sees, as [batch, 1, queries, keys]."""
    (batch, _, queries, _), keys = q.shape, k.shape[2]
    ends, firsts = (
        np.broadcast_to(usual if given is None else given, batch).reshape(batch, 1, 1, 1)
        for given, usual in ((key_lengths, keys), (first_keys, 0))
    )
    key, position = np.arange(keys), np.arange(queries)[:, None] + (ends - queries) * bottom_right
    left, right = window or (-1, -1)
    right = 0 if causal else right
    in_window = ((key >= position - left) | (left < 0)) & ((key <= position + right) | (right < 0))
    return (key >= firsts) & (key < ends) & in_window


def reference(q, k, v, seen=True, scale=None, change=lambda scores: scores, sinks=None):
    """The output and the log-sum-exp. Keys that no query sees may hold anything."""
    is_used = np.broadcast_to(seen, (*q.shape[:3], k.shape[2])).any(axis=2)[..., None]
    group = q.shape[1] // max(k.shape[1], 1)
    k, v = (np.where(is_used, np.repeat(x.astype(np.float64), group, axis=1), 0) for x in (k, v))
    scores = q.astype(np.float64) @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    scores = np.where(seen, change(scores), -np.inf)
    lse = np.logaddexp.reduce(scores, axis=3)
    if sinks is not None:
        lse = np.logaddexp(lse, sinks.astype(np.float64)[:, None])
    return np.exp(scores - np.where(np.isinf(lse), 0, lse)[..., None]) @ v, lse


def compiled_instead(monkeypatch):
    """From now on, simulated launches only compile their kernels, which go into the list returned."""
    kernels = []
    monkeypatch.setattr(
        tw.KernelFunction,
        "_simulate",
        lambda kernel, grid, options, args, _: kernels.append(kernel.compile(*args)),
    )
    return kernels


def starts_of(lengths):
    return np.int32([0, *itertools.accumulate(lengths)])


def unpacked(starts, *packed):
    """For each sequence, the views of [tokens, heads, dim] arrays as [1, heads, length, dim]."""
    return [[x[start:end].swapaxes(0, 1)[None] for x in packed] for start, end in itertools.pairwise(starts)]


def by_torch(device, q, k, v, seen=True):
    import torch

    place, dtype = "cuda" if device.is_gpu else "cpu", getattr(torch, q.dtype.name)
    k, v = (np.repeat(x, q.shape[1] // k.shape[1], axis=1) for x in (k, v))
    tensors = (torch.from_numpy(np.nan_to_num(x.astype(np.float32))).to(place, dtype) for x in (q, k, v))
    mask = None if np.all(seen) else torch.from_numpy(np.ascontiguousarray(seen)).to(place)
    result = torch.nn.functional.scaled_dot_product_attention(*tensors, attn_mask=mask)
    return np.where(np.any(np.atleast_1d(seen), axis=-1, keepdims=True), result.double().cpu().numpy(), 0)


def assert_close(out, expected):
    tolerance = 4 * float(ml_dtypes.finfo(out.dtype).eps)
    assert not np.isnan(expected).any()
    np.testing.assert_allclose(out.astype(np.float64), expected, rtol=tolerance, atol=tolerance)


def assert_as_good(ours, theirs, expected):
    """The largest error and the mean error are each at most twice theirs."""
    own, other = (abs(x.astype(np.float64) - expected) for x in (ours, theirs))
    assert own.max() <= 2 * other.max() and own.mean() <= 2 * other.mean()
