"""The backward pass of `gemm` and `grouped_gemm`. Every step is a torch op, so that torch can trace it."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright.ops import _arrays
from tilewright.ops._products import backward as _kernels
from tilewright.ops._products import grouped as _grouped
from tilewright.ops._torch.forms import Form, Term
from tilewright.ops._torch.library import functional, refuse_backward
from tilewright.ops._torch.replays import with_replays

_SECOND_DERIVATIVE = (
    "tw.ops.gemm has no second derivative through an activation, and tw.ops.grouped_gemm has none. Leave "
    "create_graph out, or apply torch's activation to a plain product"
)


class Saved(NamedTuple):
    """The tensors that the backward pass reads. An operand is None unless the other one needs a gradient."""

    a: Any
    b: Any
    before: Any  # The activation's input, or for ReLU its result.
    ends: Any
    rows: Any
    out_rows: Any


class Operand(NamedTuple):
    """How an operand's gradient must look. One that lies in memory as its operand does needs no copy."""

    shape: tuple[int, ...]
    is_transposed: bool


def save(context: Any, form: Form, a: Tensor, b: Tensor, before: Tensor, options: Mapping[str, Any]) -> None:
    """Keeps what `differentiate` needs."""
    context.form, context.dtype = form, a.dtype
    context.operands = [
        Operand(tuple(x.shape), x.stride(-1) > x.stride(-2)) if x.requires_grad else None for x in (a, b)
    ]
    context.save_for_backward(
        a if b.requires_grad else None,
        b if a.requires_grad else None,
        before if form.activation else None,
        *[options.get(name) for name in Saved._fields[3:]],
    )


def differentiate(
    context: Any, gradient: Tensor, needs: Sequence[bool], gemm: Callable[..., Tensor]
) -> list[Tensor | None]:
    """The gradients of a, of b, and of those of the form's arrays for which `needs` is set."""
    form, saved = context.form, Saved(*context.saved_tensors)
    if form.activation and torch.is_grad_enabled() and not saved.before.requires_grad:
        raise NotImplementedError(_SECOND_DERIVATIVE)  # Later, nothing would notice.
    if saved.out_rows is not None:
        gradient = _gathered_rows(gradient, saved.out_rows)
    inside = (
        _activation_gradient(gradient, saved.before, form.activation, form.numbers)
        if form.activation
        else None
    )
    parts: list[Any] = [gradient, inside]
    a, b = context.operands
    results: list[Tensor | None] = [None, None]
    if form.products and (a or b):
        total, alpha = parts[form.products[0].is_inside], form.products[0].weight
        if len(form.products) > 1:
            terms = [_weighted(parts[term.is_inside], term.weight) for term in form.products]
            total, alpha = functools.reduce(operator.add, terms), 1.0
        total = total if total.dtype == context.dtype else total.to(context.dtype)
        if saved.ends is None:
            results = _of_product(total, saved, a, b, alpha, form.batch_invariant, gemm)
        else:
            results = _of_groups(total, saved, a, b, float(alpha))
    for term, is_needed in zip(form.arrays, needs, strict=True):
        results.append(_of_array(parts[term.is_inside], term, saved.ends) if is_needed else None)
    return results


def _weighted(x: Tensor, weight: float) -> Tensor:
    return x if weight == 1 else torch.zeros_like(x) if weight == 0 else x * weight


def _of_product(
    gradient: Tensor,
    saved: Saved,
    a: Operand | None,
    b: Operand | None,
    alpha: float,
    batch_invariant: bool,
    gemm: Callable[..., Tensor],
) -> list[Tensor | None]:
    def product(left: Tensor, right: Tensor, like: Operand, **options: Any) -> Tensor:
        if gradient.ndim == 3 and gradient.shape[0] != (like.shape[0] if len(like.shape) == 3 else 1):
            # The operand serves the whole batch, so the sum runs over that too.
            left, right = left.transpose(0, 1).flatten(1), right.flatten(0, 1)
        if like.is_transposed:
            result = gemm(right.mT, left.mT, alpha=alpha, **options).mT
        else:
            result = gemm(left, right, alpha=alpha, **options)
        return result if result.ndim == len(like.shape) else result.reshape(like.shape)

    options = {"batch_invariant": True} if batch_invariant else {}
    return [
        None if a is None else product(gradient, saved.b.mT, a, **options),
        None if b is None else product(saved.a.mT, gradient, b),
    ]


def _of_groups(
    gradient: Tensor, saved: Saved, a: Operand | None, b: Operand | None, alpha: float
) -> list[Tensor | None]:
    for_a = for_b = None
    if a is not None:
        for_a = _grouped_input_gradient(gradient, saved.b, saved.ends, saved.rows, a.shape[0], alpha)
    if b is not None:
        for_b = _weighted(
            _grouped_weight_gradient(saved.a, gradient, saved.ends, saved.rows, b.is_transposed), alpha
        )
    return [for_a, for_b]


def _of_array(gradient: Tensor, term: Term, ends: Tensor | None) -> Tensor:
    """Autograd rounds the result to the array's type."""
    if ends is not None and term.step in ("row", "scalar"):
        gradient = _group_sums(gradient, ends)[:, None]
    elif ends is not None:
        is_grouped = (
            torch.arange(gradient.shape[0], device=ends.device) < _starts(ends, gradient.shape[0])[-1]
        )
        gradient = torch.where(is_grouped[:, None], gradient, 0)
    if term.step != "matrix":
        is_final = gradient.ndim == 2 and gradient.dtype == term.dtype and term.weight == 1
        axes = {"row": -2, "column": -1, "scalar": (-2, -1)}[term.step]
        gradient = gradient.sum(axes, dtype=None if is_final else torch.float32)
    if tuple(gradient.shape) != term.shape:
        gradient = (
            gradient[None] if gradient.ndim < len(term.shape) else gradient.float().sum_to_size(term.shape)
        )
    return _weighted(gradient, term.weight)


def _starts(ends: Tensor, total: int) -> Tensor:
    """Where each group starts, and where the last one ends, as the kernels read `ends`."""
    return torch.cat([ends.new_zeros(1), ends]).cummax(0).values.clamp(max=total)


_through_activation = with_replays(_kernels.activation_gradient)
_gathered, _grouped_gemm = with_replays(_grouped._gathered), with_replays(_grouped.grouped_gemm)
_weight_gradient = with_replays(_grouped.grouped_weight_gradient)


@functional("activation_gradient", lambda gradient, before, *others: gradient.new_empty(before.shape))
def _activation_gradient(gradient: Tensor, before: Tensor, activation: str, numbers: list[float]) -> Tensor:
    _arrays.check_places(gradient=gradient, before=before)
    return _through_activation(gradient, before, activation, tuple(numbers))


@functional("gathered_rows", lambda x, rows: x.new_empty((rows.shape[0], x.shape[1])))
def _gathered_rows(x: Tensor, rows: Tensor) -> Tensor:
    return _gathered(x, rows, 1)


@functional("group_sums", lambda x, ends: x.new_empty((ends.shape[0], x.shape[1]), dtype=torch.float32))
def _group_sums(x: Tensor, ends: Tensor) -> Tensor:
    return _kernels.sum_runs(x, _starts(ends, x.shape[0]), "float32")


def _new_input_gradient(
    gradient: Tensor, b: Tensor, ends: Tensor, rows: Any, tokens: int, alpha: float
) -> Tensor:
    return gradient.new_empty((tokens, b.shape[1]))


@functional("grouped_input_gradient", _new_input_gradient)
def _grouped_input_gradient(
    gradient: Tensor, b: Tensor, ends: Tensor, rows: Tensor | None, tokens: int, alpha: float
) -> Tensor:
    products = _grouped_gemm(gradient, b.mT, ends, alpha=alpha)
    if rows is None:
        _kernels.clear_rest(products, ends)
        return products
    # Sorting finds the uses of each row of a, so that they need no atomic additions.
    is_grouped = torch.arange(len(rows), device=rows.device) < _starts(ends, len(rows))[-1]
    uses, order = torch.where(is_grouped, rows, -1).sort(stable=True)
    starts = torch.searchsorted(
        uses, torch.arange(tokens + 1, dtype=rows.dtype, device=rows.device), out_int32=True
    )
    return _kernels.sum_runs(products, starts, _arrays.dtype_name(products.dtype), order)


def _new_weight_gradient(a: Tensor, gradient: Tensor, ends: Tensor, rows: Any, is_transposed: bool) -> Tensor:
    groups, k, n = ends.shape[0], a.shape[1], gradient.shape[1]
    return a.new_empty((groups, n, k)).mT if is_transposed else a.new_empty((groups, k, n))


@functional("grouped_weight_gradient", _new_weight_gradient)
def _grouped_weight_gradient(
    a: Tensor, gradient: Tensor, ends: Tensor, rows: Tensor | None, is_transposed: bool
) -> Tensor:
    return _weight_gradient(
        a, gradient, ends, rows=rows, out=_new_weight_gradient(a, gradient, ends, rows, is_transposed)
    )


for _op in (
    _activation_gradient,
    _gathered_rows,
    _group_sums,
    _grouped_input_gradient,
    _grouped_weight_gradient,
):
    refuse_backward(_op, _SECOND_DERIVATIVE)
