"""`attention_paged` as a torch custom op. `torch.compile` traces the function of that name here."""

from typing import Any

import torch
from torch import Tensor

from tilewright.ops import _arrays
from tilewright.ops._attention import paged as _paged
from tilewright.ops._torch.library import functional, refuse_backward
from tilewright.ops._torch.recipes import Parts, assemble, fixed


def attention_paged(
    q: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    page_table: Tensor,
    key_lengths: Tensor,
    *,
    out: Tensor | None = None,
    return_lse: bool = False,
    **options: Any,
) -> Any:
    parts, return_lse = Parts(), fixed(return_lse)
    recipe = parts.recipe(list(options.items()))
    dtype = _arrays.autocast_type(torch, q)
    if out is None and dtype is not None:  # The cache is too large to cast, so q follows it.
        q = q.to(dtype if k_pages.dtype.itemsize == 1 else k_pages.dtype)
    result, lse = _paged_op(
        q, k_pages, v_pages, page_table, key_lengths, return_lse, recipe, parts.reads, parts.floats, parts.integers
    )
    if out is not None:
        if out.dtype != result.dtype:
            raise TypeError(f"out is {out.dtype}, but the result is {result.dtype}; make them equal")
        if out.shape != result.shape:
            raise ValueError(
                f"out has the shape {tuple(out.shape)}, but the result has {tuple(result.shape)}; make them "
                "equal"
            )
        result = out.copy_(result)
    return (result, lse) if return_lse else result


def _fake(
    q: Tensor, k_pages: Tensor, v_pages: Tensor, table: Tensor, lengths: Tensor, return_lse: bool, *others: Any
) -> tuple[Tensor, Tensor]:
    rows = q.shape[:3]
    return q.new_empty((*rows, v_pages.shape[-1])), q.new_empty(rows if return_lse else 0, dtype=torch.float32)


@functional("attention_paged", _fake)
def _paged_op(
    q: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    page_table: Tensor,
    key_lengths: Tensor,
    return_lse: bool,
    recipe: str,
    reads: list[Tensor],
    floats: list[float],
    integers: list[int],
) -> tuple[Tensor, Tensor]:
    options = dict(assemble(recipe, reads, (), floats, integers))
    result = _paged.attention_paged(q, k_pages, v_pages, page_table, key_lengths, return_lse=return_lse, **options)
    return result if return_lse else (result, q.new_empty(0, dtype=torch.float32))


refuse_backward(_paged_op, "attention_paged")
