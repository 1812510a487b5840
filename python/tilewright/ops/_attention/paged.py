"""`tw.ops.attention_paged`: checks the arguments, and launches the kernel that suits them."""

import functools
import math
import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops import _arrays
from tilewright.ops._attention import checks
from tilewright.ops._attention.checks import Form
from tilewright.ops._attention.decode import launch as decode
from tilewright.ops._attention.forward.launch import attend
from tilewright.ops._attention.masks import Window
from tilewright.ops._attention.pages import Pages
from tilewright.ops._attention.problem import Problem
from tilewright.ops._attention.sequences import Sequences

_ARRAYS = "q", "k_pages", "v_pages", "page_table", "key_lengths"
_LATENT = 576, 512
_FP8 = "float8_e4m3fn", "float8_e5m2"


def attention_paged(
    q: Any,
    k_pages: Any,
    v_pages: Any,
    page_table: Any,
    key_lengths: Any,
    *,
    causal: bool = False,
    window: tuple[int, int] | None = None,
    bottom_right: bool = False,
    scale: float | None = None,
    score: Callable[..., Any] | None = None,
    sinks: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    out: Any = None,
    return_lse: bool = False,
) -> Any:
    """`attention` over keys and values that lie in the pages of a cache; see docs/decoding.md.

    The table and the lengths are read on the device alone. The options not listed here are `attention`'s. For
    new queries at the end of their sequences, pass `causal=True, bottom_right=True`.

    Args:
        q: [batch, heads, queries, dim], in float16 or bfloat16.
        k_pages: [pages, page size, key heads, dim], of the type of q or in fp8. It is never copied.
        v_pages: The same, perhaps with another dim. For latent attention, the keys have 576 columns and this
            is `k_pages[..., :512]`.
        page_table: int32 [batch, pages of a sequence]. Key j of sequence b lies in the page
            `page_table[b, j // page size]`. Entries that no key in use needs may hold anything.
        key_lengths: int32 [batch].
        k_scale: What the cached keys are multiplied by: a number, or a float32 array with one element or with
            one for each key head.
        v_scale: The same for the values.

    Raises:
        TypeError: An argument is no such array, or has another type.
        ValueError: The shapes do not agree.
        tw.sim.LaunchError: In the simulator, a length or a page number is out of range.
    """
    arrays = dict(zip(_ARRAYS, (q, k_pages, v_pages, page_table, key_lengths), strict=True))
    checks.check_places(arrays, sinks=sinks)
    page_size = _check_forms(*map(Form.of, arrays.values()))
    k_scale, v_scale = (
        _checked_scale("k_scale", k_scale, k_pages),
        _checked_scale("v_scale", v_scale, k_pages),
    )
    problem = Problem(
        q,
        k_pages,
        v_pages,
        Sequences(key_lengths),
        checks.window_of(causal, window, bottom_right),
        checks.scoring_of(q.shape[3], scale, score),
        checks.sinks_of(sinks, q.shape[1]),
    )
    if not getattr(q, "is_cuda", False):
        _check_values(q, k_pages, page_table, key_lengths, problem.window)

    out = checks.output(out, (*q.shape[:3], v_pages.shape[3]), q, **arrays, sinks=sinks)
    lse = _arrays.empty(tuple(q.shape[:3]), "float32", q) if return_lse else None
    pages = Pages(page_table, page_size, k_scale, v_scale)
    if decode.suits(q, page_table.shape[1] * k_pages.shape[1]):
        decode.run(problem, out, lse, pages)
    else:
        attend(replace(problem, q=checks.for_tma(q)), out, lse, pages)
    return (out, lse) if return_lse else out


@functools.lru_cache(maxsize=4096)
def _check_forms(q: Form, k: Form, v: Form, table: Form, lengths: Form) -> tw.Divisor:
    """Returns the size of a page."""
    if q.kind not in ("float16", "bfloat16"):
        raise TypeError(f"q is {q.kind}; make it float16 or bfloat16")
    if k.kind != v.kind or k.kind not in (q.kind, *_FP8):
        raise TypeError(
            f"k_pages is {k.kind} and v_pages {v.kind}; make both {q.kind}, as q is, or both {_FP8[0]} or "
            f"{_FP8[1]}"
        )
    shapes = f"q is {tuple(q.shape)}, k_pages {tuple(k.shape)} and v_pages {tuple(v.shape)}"
    if {len(x.shape) for x in (q, k, v)} != {4}:
        raise ValueError(
            f"{shapes}; pass q as [batch, heads, length, dim], and pages as [pages, page size, heads, dim]"
        )
    if k.shape[:3] != v.shape[:3] or q.shape[3] != k.shape[3]:
        raise ValueError(f"{shapes}; give the pages one shape but for v's dim, and k_pages the dim of q")
    if not k.shape[1]:
        raise ValueError(f"{shapes}; give a page room for at least one key")
    checks.check_heads(q.shape[1], k.shape[2], shapes)
    if (q.shape[3], v.shape[3]) != _LATENT:
        if max(q.shape[3], v.shape[3]) > checks.LARGEST_DIM:
            raise ValueError(
                f"{shapes}; use head dimensions up to {checks.LARGEST_DIM}, or for latent attention keys of "
                f"{_LATENT[0]} and v_pages=k_pages[..., :{_LATENT[1]}]"
            )
        checks.check_dim("the head dimension", q.shape[3])
        checks.check_dim("v's head dimension", v.shape[3])
    if len(table.shape) != 2:
        raise ValueError(f"page_table is {tuple(table.shape)}; make it [batch, pages of a sequence]")
    checks.check_integers("page_table", table, (q.shape[0], table.shape[1]), "[batch, pages of a sequence]")
    checks.check_integers("key_lengths", lengths, (q.shape[0],), "[batch]")
    if max(math.prod(q.shape[:3]), k.shape[0], max(table.shape[1], 1) * k.shape[1]) > checks.LARGEST_EXTENT:
        raise ValueError(
            f"{shapes}, with {table.shape[1]} pages for a sequence, which is too large for 32-bit positions; "
            "pass it in pieces"
        )
    return tw.Divisor(k.shape[1])


def _checked_scale(name: str, scale: Any, pages: Any) -> Any:
    if scale is None:
        return None
    if isinstance(scale, numbers.Real):
        if not abs(float(scale)) <= tw.float32.max:
            raise ValueError(f"{name} is {scale}; pass a finite number that float32 holds")
        return float(scale)
    if not hasattr(scale, "dtype"):
        raise TypeError(f"{name} is a {type(scale).__name__}; pass a number, or a float32 array")
    _arrays.check_places(k_pages=pages, **{name: scale})
    if (kind := _arrays.dtype_name(scale.dtype)) != "float32":
        raise TypeError(f"{name} is {kind}; make it float32")
    if tuple(scale.shape) not in ((), (1,), (pages.shape[2],)):
        raise ValueError(
            f"{name} is {tuple(scale.shape)}; give one for the cache, or one for each of its heads, as "
            f"({pages.shape[2]},)"
        )
    return scale if scale.ndim else scale[None]


def _check_values(q: Any, pages: Any, table: Any, key_lengths: Any, window: Window) -> None:
    """In the simulator, reports a length that a GPU would clamp, or a page for which it would read zeros."""
    (count, size), width, queries = pages.shape[:2], table.shape[1], q.shape[2]
    because = f"page_table has room for {width} pages of {size} keys"
    checks.check_range("key_lengths", key_lengths, 0, width * size, because)
    end = np.asarray(key_lengths, np.int64)[:, None]
    shift = end - queries if window.bottom_right else 0
    begin = 0 if window.left is None else shift - int(window.left)
    if window.right is not None:
        end = np.minimum(end, shift + queries + int(window.right))
    starts = size * np.arange(width)
    used = np.maximum(starts, begin) < np.minimum(starts + size, end)
    checks.check_range("page_table", table, 0, count - 1, f"the cache has {count} pages", used)
