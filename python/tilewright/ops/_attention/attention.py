"""`tw.ops.attention` and `tw.ops.attention_varlen`: they check the arguments, and launch the kernel."""

from collections.abc import Callable
from typing import Any

from tilewright.ops import _arrays
from tilewright.ops._attention import checks
from tilewright.ops._attention.decode import launch as decode
from tilewright.ops._attention.forward.launch import attend


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    bottom_right: bool = False,
    window: tuple[int, int] | None = None,
    key_lengths: Any = None,
    first_keys: Any = None,
    sinks: Any = None,
    score: Callable[..., Any] | None = None,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """Returns `softmax(scale * q @ k.T) @ v` for each head; see docs/attention.md.

    CUDA tensors run on the GPU. Numpy arrays run in the simulator, as CPU tensors do in `tw.simulating`. A
    query that sees no key gives zeros.

    Args:
        q: [batch, heads, queries, dim], in float16 or bfloat16. dim is a multiple of 8 up to 256.
        k: [batch, key heads, keys, dim], of the same type. Each key head serves a run of query heads.
        v: Like `k`, but its dim may differ. The result has that one.
        causal: Whether query i sees only the keys up to i.
        scale: By default 1 / sqrt(dim).
        bottom_right: With `causal` or a window, aligns the last query with the last key, as a cached prefix
            needs.
        window: (left, right): query i sees the keys from i - left to i + right. -1 is no bound.
        key_lengths: int32 [batch]. Each sequence's keys end there, and `bottom_right` counts from there.
        first_keys: int32 [batch]. The keys before it are padding.
        sinks: [heads]. One more logit for each head, which is not scaled and has no value.
        score: `score(scores, batch, head, queries, keys)` is fused in, and returns the scaled scores changed.
            It gets a float32 tile, two scalars, and the positions as a column and a row. -inf hides a key.
        return_lse: Also returns the logarithm of each query's sum of exponentials, in float32.
        out: Where to put the result, with any strides, in place of a new contiguous array.

    Raises:
        TypeError: An argument is no such array, or has another type.
        ValueError: The shapes do not agree, an option is out of range, or `out` overlaps an input.
    """
    problem = checks.dense(
        q,
        k,
        v,
        causal=causal,
        window=window,
        bottom_right=bottom_right,
        scale=scale,
        score=score,
        sinks=sinks,
        key_lengths=key_lengths,
        first_keys=first_keys,
    )
    rows = tuple(q.shape[:3])
    out = checks.output(out, (*rows, v.shape[3]), q, q=q, k=k, v=v, sinks=sinks, **vars(problem.sequences))
    lse = _arrays.empty(rows, "float32", q) if return_lse else None
    (decode.run if decode.suits(q, k.shape[2]) else attend)(problem, out, lse)
    return (out, lse) if return_lse else out


def attention_varlen(
    q: Any,
    k: Any,
    v: Any,
    query_starts: Any,
    key_starts: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    bottom_right: bool = False,
    window: tuple[int, int] | None = None,
    sinks: Any = None,
    score: Callable[..., Any] | None = None,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """`attention` on sequences that are packed end to end; see docs/attention.md.

    Positions count from each sequence's own start. Tokens that belong to no sequence give zeros. The options
    are those of `attention`, and the log-sum-exp is [heads, tokens].

    Args:
        q: [tokens, heads, dim].
        k: [key tokens, key heads, dim].
        v: Like `k`, but its dim may differ.
        query_starts: int32 [sequences + 1]. The row of `q` at which each starts, and the end of the last.
        key_starts: The same for `k` and `v`.

    Raises:
        TypeError: An argument is no such array, or has another type.
        ValueError: As for `attention`. In the simulator, also if the starts fall or lie outside the tokens.
    """
    problem = checks.packed(
        q,
        k,
        v,
        query_starts,
        key_starts,
        causal=causal,
        window=window,
        bottom_right=bottom_right,
        scale=scale,
        score=score,
        sinks=sinks,
    )
    tokens, heads, _ = q.shape
    out = checks.output(
        out, (tokens, heads, v.shape[2]), q, q=q, k=k, v=v, sinks=sinks, **vars(problem.sequences)
    )
    lse = _arrays.empty((heads, tokens), "float32", q) if return_lse else None
    attend(problem, checks.as_batch(out), None if lse is None else lse[None])
    return (out, lse) if return_lse else out
