"""Attention's gradients from torch's autograd: in float64, and from torch's own kernel as the yardstick."""

import math

import ml_dtypes
import numpy as np
import torch
from torch.nn import functional

from support.attention import visible

_MASK = ("causal", "window", "bottom_right", "key_lengths", "first_keys")


def _leaves(arrays, place, dtype):
    """What no query sees may hold NaN."""
    tensors = (torch.from_numpy(np.nan_to_num(x.astype(np.float64))) for x in arrays)
    return [x.to(place, dtype).requires_grad_() for x in tensors]


def _seen(q, k, options, place):
    seen = visible(q, k, **{name: options[name] for name in _MASK if name in options})
    return torch.from_numpy(np.broadcast_to(seen, (len(q), 1, q.shape[2], k.shape[2])).copy()).to(place)


def exact(device, gradient, q, k, v, change=None, lse_gradient=None, sinks=None, **options):
    """Returns `out`, `lse`, and the gradients of q, k, v and any sinks. `change` takes the scaled scores."""
    place = "cuda" if device.is_gpu else "cpu"
    seen, scale = _seen(q, k, options, place), options.get("scale", q.shape[3] ** -0.5)
    leaves = _leaves([q, k, v, *([] if sinks is None else [sinks])], place, torch.float64)
    keys, values = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in leaves[1:3])
    scores = leaves[0] @ keys.mT * scale
    scores = torch.where(seen, scores if change is None else change(scores), -math.inf)
    # A logit far below all others keeps a row with no key free of NaN.
    extra = scores.new_full((), -1e300) if sinks is None else leaves[3][:, None, None]
    logits = torch.cat([scores, extra.expand(*scores.shape[:3], 1)], 3)
    out, lse = logits.softmax(3)[..., :-1] @ values, logits.logsumexp(3)
    loss = (out * _leaves([gradient], place, torch.float64)[0]).sum()
    if lse_gradient is not None:
        loss = loss + (lse * _leaves([lse_gradient], place, torch.float64)[0]).sum()
    results = out, torch.where(lse > -1e299, lse, -math.inf), *torch.autograd.grad(loss, leaves)
    return [x.detach().cpu().numpy() for x in results]


def by_torch(device, gradient, q, k, v, **options):
    """dq, dk and dv. Rows are padded to one width, which the fused kernels need."""
    place, width = "cuda" if device.is_gpu else "cpu", max(q.shape[3], v.shape[3])
    *leaves, gradient = _leaves([q, k, v, gradient], place, getattr(torch, q.dtype.name))
    padded = [functional.pad(x, (0, width - x.shape[3])) for x in leaves]
    padded[1:] = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in padded[1:])
    seen = _seen(q, k, options, place)
    has_keys = seen.any(3, keepdim=True)
    mask = None if seen.all() else seen | ~has_keys
    out = functional.scaled_dot_product_attention(*padded, mask, scale=q.shape[3] ** -0.5)
    gradients = torch.autograd.grad(out[..., : v.shape[3]], leaves, gradient * has_keys)
    return [x.double().cpu().numpy() for x in gradients]


def assert_near(gradients, expected, eps=None):
    """Each is within a few roundings of its largest element, and of its norm."""
    assert len(gradients) == len(expected)
    for ours, right in zip(gradients, expected, strict=True):
        step, error = eps or float(ml_dtypes.finfo(ours.dtype).eps), ours.astype(np.float64) - right
        assert ours.shape == right.shape
        assert abs(error).max(initial=0) <= 3 * step * max(abs(right).max(initial=0), 0.1)
        assert np.linalg.norm(error) <= 1.5 * step * max(np.linalg.norm(right), 0.1 * right.size**0.5)
