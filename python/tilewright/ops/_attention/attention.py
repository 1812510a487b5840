"""`tw.ops.attention`: checks the arguments, and launches the kernel."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._annotations import signature_of
from tilewright.ops import _arrays
from tilewright.ops._attention.config import HEAD_DIMENSIONS, Config, choose
from tilewright.ops._attention.kernel import Factor, Problem, kernel_for

_LARGEST_EXTENT = 2**30 - 1  # Positions are int32, and a tile may overshoot.
_LARGEST_SCALE = 2.0**127  # The kernel multiplies it by log2(e) in float32.


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    bottom_right: bool = False,
    score: Callable[..., Any] | None = None,
    return_lse: bool = False,
) -> Any:
    """Returns `softmax(scale * q @ k.T) @ v` for each head; see docs/attention.md.

    CUDA tensors run on the GPU. Numpy arrays run in the simulator, as CPU tensors do in `tw.simulating`. A
    query that sees no key gives zeros.

    Args:
        q: [batch, heads, queries, dim], in float16 or bfloat16. dim is 64, 96, 128, 192 or 256.
        k: [batch, key heads, keys, dim], of the same type. Each key head serves a run of query heads.
        v: Like `k`.
        causal: Whether query i sees only the keys up to i.
        scale: By default 1 / sqrt(dim).
        bottom_right: With `causal`, aligns the last query with the last key, as a cached prefix needs.
        score: `score(scores, batch, head, queries, keys)` is fused in, and returns the scaled scores changed.
            It gets a float32 tile, two scalars, and the positions as a column and a row. -inf hides a key.
        return_lse: Also returns the logarithm of each query's sum of exponentials, in float32.

    Raises:
        TypeError: An argument is no such array, or has another type.
        ValueError: The shapes do not agree, or the head dimension is another one.
    """
    _arrays.check_places(q=q, k=k, v=v)
    kind = _check(q, k, v)
    if bottom_right and not causal:
        raise ValueError("bottom_right aligns the causal mask, but there is none; pass causal=True too")
    if score is not None and not callable(score):
        raise TypeError(f"score is a {type(score).__name__}; pass a function of the scores and their place")
    if isinstance(causal, Sequence) or callable(causal) or math.prod(getattr(causal, "shape", ())) != 1:
        raise TypeError(
            f"causal is a {type(causal).__name__}; pass True or False, and apply any other mask in a score "
            "function"
        )
    scale = q.shape[3] ** -0.5 if scale is None else _checked_scale(scale)
    if not 1e-30 <= scale <= 1e30 and score is None:
        score = _unchanged  # The kernel otherwise scales after the maximum, which needs a `Factor`.
    elif score is not None:
        score = _CheckedScore(score)

    out = _arrays.empty(tuple(q.shape), kind, q)
    lse = _arrays.empty(tuple(q.shape[:3]), "float32", q) if return_lse else None
    if k.shape[2] == 0:
        out[...] = 0
        if lse is not None:
            lse[...] = -math.inf
    elif 0 not in q.shape:
        diagonal = (k.shape[2] - q.shape[2] if bottom_right else 0) if causal else None
        # The tiles for long sequences leave no registers for a score function.
        config = choose(q.shape[3], bool(causal), min(q.shape[2], k.shape[2]) if score is None else 0)
        run(config, q, k, v, out, lse, scale, diagonal, score)
    return (out, lse) if return_lse else out


def launch_arguments(
    config: Config, q: Any, k: Any, v: Any, out: Any, lse: Any, scale: float, diagonal: Any, score: Any
) -> tuple[int, Problem]:
    """The grid and the argument of the kernel."""
    heads, depth = q.shape[0] * q.shape[1], -(-q.shape[2] // config.tile_rows)
    blocks = min(heads * depth, _arrays.multiprocessors(q))
    # A section of about two waves lets causal tiles pair up, long with short. Others need no pairing.
    section = 1 if diagonal is None else min(heads, 1 << math.ceil(math.log2(max(1.9 * blocks / depth, 1))))
    diagonal = None if diagonal is None else np.int32(diagonal)
    q, k, v = map(_for_tma, (q, k, v))
    factor = Factor.of(scale) if score is None else None
    problem = Problem(q, k, v, out, lse, scale, factor, diagonal, np.int32(section), score)
    return blocks, problem


def run(config: Config, q: Any, *others: Any) -> None:
    """Takes the arguments of `launch_arguments`."""
    grid, problem = launch_arguments(config, q, *others)
    kernel = kernel_for(config)
    (kernel.simulate if isinstance(q, np.ndarray) else kernel)[grid](problem)


def _checked_scale(scale: Any) -> float:
    try:
        number = float(scale)
    except (TypeError, ValueError):
        raise TypeError(f"scale is a {type(scale).__name__}; pass one number") from None
    if not abs(number) <= _LARGEST_SCALE:
        raise ValueError(f"scale is {scale}; pass a finite number that float32 holds")
    return number


@dataclass(frozen=True)
class _CheckedScore:
    """A user's function of the scores, whose result is checked as the kernel is compiled."""

    function: Any

    def __call__(self, scores: tw.Tile, *place: Any) -> Any:
        _check_parameters(self.function)
        with tw.elementwise("the score function", "a block of the scores", *place):
            result = self.function(scores, *place)
        assert isinstance(result, tw.Tile | int | float), "the score function must return the new scores"
        assert not isinstance(result, tw.Tile) or result.dtype != tw.bool_, (
            "the score function returns a mask; return tw.where(mask, scores, -math.inf)"
        )
        return result


def _check_parameters(score: Any) -> None:
    try:
        signature_of(score).bind(*[None] * 5)
    except ValueError:
        pass  # It has no signature.
    except TypeError:
        name = getattr(score, "__name__", type(score).__name__)
        raise tw.KernelError(
            f"the score function {name} cannot take five arguments; give it the parameters (scores, batch, "
            "head, queries, keys)"
        ) from None


def _unchanged(scores: Any, *place: Any) -> Any:
    return scores


def _check(q: Any, k: Any, v: Any) -> str:
    """Returns the name of the arrays' type."""
    kinds = [_arrays.dtype_name(x.dtype) for x in (q, k, v)]
    if len(set(kinds)) > 1 or kinds[0] not in ("float16", "bfloat16"):
        raise TypeError(f"q, k and v are {', '.join(kinds)}; make all of them float16, or all bfloat16")
    shapes = f"q is {tuple(q.shape)}, k {tuple(k.shape)} and v {tuple(v.shape)}"
    if {q.ndim, k.ndim, v.ndim} != {4}:
        raise ValueError(f"{shapes}; pass each as [batch, heads, length, dim]")
    if k.shape != v.shape or (q.shape[0], q.shape[3]) != (k.shape[0], k.shape[3]):
        raise ValueError(f"{shapes}; give k and v one shape, with the batch and the dim of q")
    if q.shape[1] and (not k.shape[1] or q.shape[1] % k.shape[1]):
        raise ValueError(f"{shapes}; make the heads of q a multiple of those of k and v")
    if q.shape[3] not in HEAD_DIMENSIONS:
        raise ValueError(
            f"the head dimension is {q.shape[3]}; pad it with zeros to one of {HEAD_DIMENSIONS}, and "
            "pass the scale"
        )
    if max(math.prod(q.shape[:2]) * -(-q.shape[2] // 64), q.shape[2], k.shape[2]) > _LARGEST_EXTENT:
        raise ValueError(f"{shapes}, which is too large for 32-bit positions; pass it in pieces")
    return kinds[0]


def _for_tma(array: Any) -> Any:
    """The array itself if TMA can read it, and otherwise a copy that it can."""
    *outer, inner = _arrays.strides_of(array)
    steps = [step for step, extent in zip(outer, array.shape, strict=False) if extent > 1]
    if inner == 1 and _arrays.address_of(array) % 16 == 0 and all(s > 0 and s % 8 == 0 for s in steps):
        return array
    copy = _arrays.empty(tuple(array.shape), _arrays.dtype_name(array.dtype), array)
    copy[...] = array
    return copy
