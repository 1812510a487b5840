"""`tw.ops.attention_backward`: checks the arguments, and launches the kernels."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.ops import _arrays
from tilewright.ops._attention import checks
from tilewright.ops._attention.backward.launch import Given, Wanted, differentiate
from tilewright.ops._attention.checks import Form


def attention_backward(
    gradient: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    bottom_right: bool = False,
    window: tuple[int, int] | None = None,
    key_lengths: Any = None,
    first_keys: Any = None,
    query_starts: Any = None,
    key_starts: Any = None,
    sinks: Any = None,
    score: Callable[..., Any] | None = None,
    lse_gradient: Any = None,
    deterministic: bool = False,
    return_sinks_gradient: bool = False,
    into: Sequence[Any] | None = None,
) -> tuple[Any, ...]:
    """Returns dq, dk and dv for a call of `attention` or `attention_varlen`; see docs/training.md.

    Pass the arrays and the options of that call. Padding gets zeros, whatever it holds.

    Args:
        gradient: That of `out`, with its shape and type.
        out: The result of the call.
        lse: Its log-sum-exp, from `return_lse=True`.
        query_starts: With `key_starts`, says that the call was one of `attention_varlen`.
        score: It is differentiated in the scores, as `tw.derivative` does.
        lse_gradient: That of `lse`, if the loss depends on it.
        deterministic: Gives the same bits on every run, which takes longer. For torch's tensors,
            `torch.use_deterministic_algorithms(True)` selects it too.
        return_sinks_gradient: Also returns the gradient of `sinks`, in their type.
        into: Three arrays for dq, dk and dv, with any strides, in place of new contiguous ones.

    Raises:
        TypeError: An argument is no such array, or has another type.
        ValueError: As for the forward call. Also if a shape is not that of its result.
        CompileError: The score function has no known derivative.
    """
    options = {
        "causal": causal,
        "window": window,
        "bottom_right": bottom_right,
        "scale": scale,
        "score": score,
    }
    is_packed = query_starts is not None or key_starts is not None
    if not is_packed:
        problem = checks.dense(
            q, k, v, sinks=sinks, key_lengths=key_lengths, first_keys=first_keys, **options
        )
    elif query_starts is None or key_starts is None or key_lengths is not None or first_keys is not None:
        raise ValueError(
            "packed sequences need both query_starts and key_starts, and take no key_lengths or first_keys; "
            "pass the arguments of the forward call"
        )
    else:
        problem = checks.packed(q, k, v, query_starts, key_starts, sinks=sinks, **options)
    learned = sinks_to_differentiate(sinks, return_sinks_gradient)

    inputs = {"gradient": gradient, "q": q, "k": k, "v": v, "out": out, "lse": lse}
    checks.check_places(inputs, lse_gradient=lse_gradient)
    rows = (q.shape[1], q.shape[0]) if is_packed else tuple(q.shape[:3])
    for name, array in (("gradient", gradient), ("out", out)):
        check_result(name, array, (*q.shape[:-1], v.shape[-1]), q.dtype)
    for name, array in (("lse", lse), ("lse_gradient", lse_gradient)):
        if array is not None:
            check_result(name, array, rows, "float32")

    results = _results(into, inputs | {"lse_gradient": lse_gradient, "sinks": sinks})
    targets = [x if into is None or Form.of(x).suits_tma else _new(x) for x in results]
    sinks_gradient = None if learned is None else _new(learned)
    tensors, vectors = [checks.for_tma(gradient), out, *targets], [lse, lse_gradient]
    if is_packed:
        tensors, vectors = [*map(checks.as_batch, tensors)], [x if x is None else x[None] for x in vectors]
    if not isinstance(q, np.ndarray):
        deterministic = deterministic or sys.modules["torch"].are_deterministic_algorithms_enabled()
    given, wanted = Given._make([*tensors[:2], *vectors]), Wanted._make([*tensors[2:], sinks_gradient])
    differentiate(problem, given, wanted, bool(deterministic))
    for result, target in zip(results, targets, strict=True):
        if target is not result:
            result[...] = target
    return (*results, sinks_gradient) if return_sinks_gradient else tuple(results)


def _new(like: Any) -> Any:
    return checks.output(None, tuple(like.shape), like)


def check_result(name: str, array: Any, shape: tuple[int, ...], dtype: Any) -> None:
    if array.dtype != dtype and (own := _arrays.dtype_name(array.dtype)) != (
        kind := _arrays.dtype_name(dtype)
    ):
        raise TypeError(f"{name} is {own}, but the forward call needs {kind}; make it that")
    if tuple(array.shape) != shape:
        raise ValueError(
            f"{name} has the shape {tuple(array.shape)}, but the forward call needs {shape}; make it that"
        )


def sinks_to_differentiate(sinks: Any, is_wanted: bool) -> Any:
    if is_wanted and sinks is None:
        raise ValueError(
            "return_sinks_gradient is set, but there are no sinks; pass those of the forward call"
        )
    return sinks if is_wanted else None


def check_three(into: Any) -> None:
    if not isinstance(into, (tuple, list)) or len(into) != 3 or any(array is None for array in into):
        raise TypeError(f"into is a {type(into).__name__}; pass three arrays, as (dq, dk, dv)")


def _results(into: Any, inputs: dict[str, Any]) -> list[Any]:
    """The arrays for dq, dk and dv."""
    if into is None:
        return [_new(inputs[name]) for name in "qkv"]
    check_three(into)
    apart = dict(inputs)
    for name, array in zip("qkv", map(_arrays.known, into), strict=True):
        like = inputs[name]
        apart[f"d{name}"] = checks.output(array, tuple(like.shape), like, f"d{name}", **apart)
    return [apart[f"d{name}"] for name in "qkv"]
