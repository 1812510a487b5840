"""The checks of arguments that attention's functions share.

Those that take a `Form` and no array depend on nothing else, so a caller may cache them.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.ops import _arrays
from tilewright.ops._attention.masks import Window
from tilewright.ops._attention.problem import Problem
from tilewright.ops._attention.scores import Scoring
from tilewright.ops._attention.sequences import STRAYS, Sequences
from tilewright.ops._products.regions import Region

LARGEST_DIM = 256
LARGEST_EXTENT = 2**30 - 2**12  # Positions are int32; a window is added to one, and a tile may overshoot.
_LARGEST_SCALE = 2.0**127  # The kernel multiplies it by log2(e) in float32.
_HALVES = ("float16", "bfloat16")


class Form(NamedTuple):
    """All that the checks and the choice of a kernel need to know of an array."""

    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_aligned: bool  # To 16 bytes.

    @classmethod
    def of(cls, array: Any) -> "Form":
        strides, address = _arrays.strides_of(array), _arrays.address_of(array)
        return tuple.__new__(cls, (array.dtype, array.shape, strides, address % 16 == 0))

    @property
    def kind(self) -> str:
        """The name of its type."""
        return _arrays.dtype_name(self.dtype)

    @property
    def suits_tma(self) -> bool:
        *outer, inner = self.strides
        steps = [s * self.dtype.itemsize for s, n in zip(outer, self.shape, strict=False) if n > 1]
        return inner == 1 and self.is_aligned and all(step > 0 and step % 16 == 0 for step in steps)


def dense(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: Any = False,
    window: Any = None,
    bottom_right: Any = False,
    scale: Any = None,
    score: Any = None,
    sinks: Any = None,
    key_lengths: Any = None,
    first_keys: Any = None,
) -> Problem:
    """Checks the inputs of `attention`. Those that TMA cannot read are copied."""
    check_places({"q": q, "k": k, "v": v}, sinks=sinks, key_lengths=key_lengths, first_keys=first_keys)
    q, k, v = _operands(q, k, v, is_packed=False)
    for name, vector in (("key_lengths", key_lengths), ("first_keys", first_keys)):
        if vector is not None:
            check_integers(name, vector, (q.shape[0],), "[batch]")
            check_range(name, vector, 0, k.shape[2], f"k has {k.shape[2]} keys")
    sequences, mask = Sequences(key_lengths, first_keys), window_of(causal, window, bottom_right)
    return Problem(
        q, k, v, sequences, mask, scoring_of(q.shape[3], scale, score), sinks_of(sinks, q.shape[1])
    )


def packed(
    q: Any,
    k: Any,
    v: Any,
    query_starts: Any,
    key_starts: Any,
    *,
    causal: Any = False,
    window: Any = None,
    bottom_right: Any = False,
    scale: Any = None,
    score: Any = None,
    sinks: Any = None,
) -> Problem:
    """The same for `attention_varlen`. The problem sees each tensor as `as_batch` does."""
    arrays = {"q": q, "k": k, "v": v, "query_starts": query_starts, "key_starts": key_starts}
    check_places(arrays, sinks=sinks)
    q, k, v = map(as_batch, _operands(q, k, v, is_packed=True))
    count = max(math.prod(query_starts.shape), 1)
    for name, starts, rows in (("query_starts", query_starts, q), ("key_starts", key_starts, k)):
        check_integers(name, starts, (count,), "[sequences + 1]")
        check_range(name, starts, 0, rows.shape[2], f"there are {rows.shape[2]} tokens")
        _check_rising(name, starts)
    if (max(q.shape[2], k.shape[2]) // 64 + count + STRAYS) * q.shape[1] > LARGEST_EXTENT:
        raise ValueError(f"{count - 1} sequences of {q.shape[1]} heads are too many; pass them in pieces")
    sequences, mask = Sequences(None, None, query_starts, key_starts), window_of(causal, window, bottom_right)
    return Problem(
        q, k, v, sequences, mask, scoring_of(q.shape[3], scale, score), sinks_of(sinks, q.shape[1])
    )


def as_batch(array: Any) -> Any:
    """Sees [tokens, heads, dim] as [1, heads, tokens, dim]."""
    return array.swapaxes(0, 1)[None]


def check_places(needed: dict[str, Any], **optional: Any) -> None:
    """All arrays must lie where the op can run, in one place. An optional one may be None."""
    _arrays.check_places(**needed, **{name: x for name, x in optional.items() if x is not None})


def _operands(q: Any, k: Any, v: Any, is_packed: bool) -> tuple[Any, ...]:
    copies = _check_operands(Form.of(q), Form.of(k), Form.of(v), is_packed)
    if not any(copies):
        return q, k, v
    return tuple(copied(x) if copy else x for x, copy in zip((q, k, v), copies, strict=True))


@functools.lru_cache(maxsize=4096)
def _check_operands(q: Form, k: Form, v: Form, is_packed: bool) -> tuple[bool, ...]:
    """Returns which of them TMA cannot read."""
    kinds = [x.kind for x in (q, k, v)]
    if len(set(kinds)) > 1 or kinds[0] not in _HALVES:
        raise TypeError(f"q, k and v are {', '.join(kinds)}; make all of them float16, or all bfloat16")
    shapes = f"q is {tuple(q.shape)}, k {tuple(k.shape)} and v {tuple(v.shape)}"
    if {len(x.shape) for x in (q, k, v)} != {3 if is_packed else 4}:
        axes = "[tokens, heads, dim]" if is_packed else "[batch, heads, length, dim]"
        raise ValueError(f"{shapes}; pass each as {axes}")
    if k.shape[:-1] != v.shape[:-1] or q.shape[-1] != k.shape[-1] or q.shape[:-3] != k.shape[:-3]:
        shared = "dim" if is_packed else "batch and the dim"
        raise ValueError(f"{shapes}; give k and v one shape but for v's dim, and k the {shared} of q")
    check_heads(q.shape[1], k.shape[1], shapes)
    check_dim("the head dimension", q.shape[-1])
    check_dim("v's head dimension", v.shape[-1])
    length = max(x.shape[0 if is_packed else 2] for x in (q, k))
    heads = q.shape[1] * (1 if is_packed else q.shape[0])
    if max(heads * -(-length // 64), length) > LARGEST_EXTENT:
        raise ValueError(f"{shapes}, which is too large for 32-bit positions; pass it in pieces")
    return tuple(not x.suits_tma for x in (q, k, v))


def check_heads(heads: int, key_heads: int, shapes: str) -> None:
    if heads and (not key_heads or heads % key_heads):
        raise ValueError(f"{shapes}; make the heads of q a multiple of those of k and v")


def check_dim(what: str, dim: int) -> None:
    if not 0 < dim <= LARGEST_DIM:
        raise ValueError(f"{what} is {dim}; use a multiple of 8 from 8 to {LARGEST_DIM}")
    if dim % 8:
        raise ValueError(f"{what} is {dim}; pad it with zeros to a multiple of 8, and pass the scale")


def copied(array: Any) -> Any:
    """A row-major copy."""
    copy = _arrays.empty(tuple(array.shape), _arrays.dtype_name(array.dtype), array)
    copy[...] = array
    return copy


def for_tma(array: Any) -> Any:
    """The array itself if TMA can read it, and otherwise a copy that it can."""
    return array if Form.of(array).suits_tma else copied(array)


def window_of(causal: Any, window: Any, bottom_right: Any) -> Window:
    if type(causal) is not bool and not _is_flag(causal):
        raise TypeError(
            f"causal is a {type(causal).__name__}; pass True or False, and apply any other mask in a score "
            "function"
        )
    if bottom_right and not causal and window is None:
        raise ValueError("bottom_right aligns the mask, but there is none; pass causal=True or a window too")
    left, right = (None, None) if window is None else _bounds(window)
    right = np.int32(0) if causal else right
    return Window(left, right, bool(bottom_right) and not (left is None and right is None))


def _is_flag(value: Any) -> bool:
    return not (isinstance(value, Sequence) or callable(value) or math.prod(getattr(value, "shape", ())) != 1)


def _bounds(window: Any) -> list[Any]:
    try:
        left, right = map(operator.index, window)
    except (TypeError, ValueError):
        raise TypeError(f"window is {window!r}; pass two integers, as (left, right)") from None
    if min(left, right) < -1:
        raise ValueError(f"window is {(left, right)}; give each side as 0 or more keys, or -1 for no bound")
    return [np.int32(bound) if 0 <= bound < LARGEST_EXTENT else None for bound in (left, right)]


def scoring_of(dim: int, scale: Any, score: Any) -> Scoring:
    if score is not None and not callable(score):
        raise TypeError(f"score is a {type(score).__name__}; pass a function of the scores and their place")
    try:
        number = dim**-0.5 if scale is None else float(scale)
    except (TypeError, ValueError):
        raise TypeError(f"scale is a {type(scale).__name__}; pass one number") from None
    if not abs(number) <= _LARGEST_SCALE:
        raise ValueError(f"scale is {scale}; pass a finite number that float32 holds")
    return Scoring.of(number, score)


def sinks_of(sinks: Any, heads: int) -> Any:
    if sinks is None:
        return None
    if (kind := _arrays.dtype_name(sinks.dtype)) not in ("float32", *_HALVES):
        raise TypeError(f"sinks is {kind}; make it float32, float16 or bfloat16")
    if tuple(sinks.shape) != (heads,):
        raise ValueError(f"sinks is {tuple(sinks.shape)}; give one for each head of q, as ({heads},)")
    return sinks


def check_integers(name: str, array: Any, shape: tuple[int, ...], axes: str) -> None:
    """`axes` names the dimensions of `shape`, as in "[batch]"."""
    if (kind := _arrays.dtype_name(array.dtype)) != "int32":
        raise TypeError(f"{name} is {kind}; make it int32")
    if tuple(array.shape) != shape:
        raise ValueError(f"{name} is {tuple(array.shape)}; make it {axes}, which is {shape}")


def simulated_values(array: Any) -> np.ndarray[Any, Any] | None:
    """None on a GPU, where reading them would wait for it."""
    return array if isinstance(array, np.ndarray) else None if array.is_cuda else array.numpy()


def check_range(name: str, array: Any, least: int, most: int, because: str, used: Any = True) -> None:
    """In the simulator, reports a value that a GPU would clamp. `used` masks the elements that count."""
    values = simulated_values(array)
    if values is not None and (wrong := np.argwhere(((values < least) | (values > most)) & used)).size:
        at = wrong[0].tolist()
        raise tw.sim.LaunchError(
            f"{name}{at} is {values[tuple(at)]}, but {because}; keep it from {least} to {most}"
        )


def _check_rising(name: str, starts: Any) -> None:
    values = simulated_values(starts)
    if values is not None and (falls := np.flatnonzero(values[1:] < values[:-1])).size:
        at = falls[0]
        raise tw.sim.LaunchError(
            f"{name} falls from {values[at]} to {values[at + 1]} at index {at + 1}; pass the running totals "
            "of the lengths, after a 0"
        )


def output(out: Any, shape: tuple[int, ...], like: Any, name: str = "out", /, **inputs: Any) -> Any:
    """`out` once it is checked, or a new array. It has the type of `like`, and must not overlap `inputs`."""
    if out is None:
        return np.empty(shape, like.dtype) if isinstance(like, np.ndarray) else like.new_empty(shape)
    _arrays.check_places(q=like, **{name: out})
    if out.dtype != like.dtype:
        kinds = [_arrays.dtype_name(x.dtype) for x in (out, like)]
        raise TypeError(f"{name} is {kinds[0]}, but the result is {kinds[1]}; make them equal")
    if tuple(out.shape) != shape:
        raise ValueError(
            f"{name} has the shape {tuple(out.shape)}, but the result has {shape}; make them equal"
        )
    if 0 not in shape:
        own = _region(name, Form.of(out))
        own.check_output()
        for other, array in inputs.items():
            if array is not None and 0 not in array.shape:
                gap = _arrays.address_of(array) - _arrays.address_of(out)
                own.check_apart(_region(other, Form.of(array)), gap)
    return out


_region = functools.lru_cache(maxsize=4096)(Region)
