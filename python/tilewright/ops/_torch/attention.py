"""Attention's four functions as torch custom ops, with autograd.

`torch.compile` traces the functions of those names here, and sees the ops as opaque. All arguments but q, k
and v travel in a recipe, by name. So the backward pass can hand on the forward call's recipe as it is.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils import _pytree

from tilewright.ops._attention import attention as _forward
from tilewright.ops._attention import paged as _paged
from tilewright.ops._attention.backward import backward as _backward
from tilewright.ops._torch.library import define, functional, refuse, refuse_backward
from tilewright.ops._torch.operators import autocast
from tilewright.ops._torch.recipes import Parts, assemble, fixed
from tilewright.ops._torch.replays import with_replays

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "attention": with_replays(_forward.attention),
    "attention_varlen": with_replays(_forward.attention_varlen),
    "attention_paged": with_replays(_paged.attention_paged),
}
_differentiated = with_replays(_backward.attention_backward, "into")
_LOST_GRADIENT = (
    "attention has no backward through out= or into=, so the tensor that it writes would lose its gradient. "
    "Leave that argument out, or call it under torch.no_grad() or on detached tensors"
)
_IN_SCORE = (
    "tw.ops.{} has no backward for its scale, or for a tensor that its score function holds; it "
    "differentiates the function in the scores alone. Detach that tensor"
)
_SECOND_DERIVATIVE = (
    "tw.ops.attention_backward has no backward, so attention has no second derivative. Detach the gradients "
    "before you differentiate them"
)
_NOT_PAGED = (
    "tw.ops.attention_paged has no backward. Call it under torch.no_grad() or on detached tensors, or train "
    "with tw.ops.attention"
)


def attention(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Any:
    return _attend("attention", q, k, v, options)


def attention_varlen(
    q: Tensor, k: Tensor, v: Tensor, query_starts: Tensor, key_starts: Tensor, **options: Any
) -> Any:
    options = {"query_starts": query_starts, "key_starts": key_starts, **options}
    return _attend("attention_varlen", q, k, v, options)


def attention_paged(
    q: Tensor, k_pages: Tensor, v_pages: Tensor, page_table: Tensor, key_lengths: Tensor, **options: Any
) -> Any:
    options = {"page_table": page_table, "key_lengths": key_lengths, **options}
    return _attend("attention_paged", q, k_pages, v_pages, options)


def _attend(name: str, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Any:
    out, return_lse = options.pop("out", None), fixed(options.pop("return_lse", False))
    parts = Parts()
    others = parts.recipe(list(options.items())), parts.reads, parts.floats, parts.integers
    if out is not None:  # As in torch, such a call is not cast.
        _check_no_gradients(out, q, k, v, *parts.reads)
        outputs = [out, _new_lse(name, q)] if return_lse else [out]
        _attention_into(outputs, name, q, k, v, *others)
        return tuple(outputs) if return_lse else out
    if name == "attention_paged":  # A cache is never copied.
        out, lse = _OPS[name](autocast(q), k, v, return_lse, *others)
    else:
        needs_lse = return_lse or _need_gradients(q, k, v, *parts.reads)
        out, lse = _OPS[name](autocast(q), autocast(k), autocast(v), needs_lse, *others)
    return (out, lse) if return_lse else out


def _need_gradients(*values: Any) -> bool:
    return torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in values)


def _check_no_gradients(*values: Any) -> None:
    if _need_gradients(*values):
        raise NotImplementedError(_LOST_GRADIENT)


def _new_lse(name: str, q: Tensor) -> Tensor:
    shape = (*q.shape[1:2], *q.shape[:1]) if name == "attention_varlen" else q.shape[:3]
    return q.new_empty(shape, dtype=torch.float32)


def _options(recipe: str, reads: Sequence[Any], floats: list[float], integers: list[int]) -> dict[str, Any]:
    return dict(assemble(recipe, reads, (), floats, integers))


def _define_forward(name: str) -> Any:
    def fake(q: Tensor, k: Tensor, v: Tensor, return_lse: bool, *others: Any) -> tuple[Tensor, Tensor]:
        """The op itself checks the operands, when it runs."""
        lse = _new_lse(name, q) if return_lse else q.new_empty(0, dtype=torch.float32)
        return q.new_empty((*q.shape[:-1], *v.shape[-1:])), lse

    @functional(name, fake)
    def forward(
        q: Tensor,
        k: Tensor,
        v: Tensor,
        return_lse: bool,
        recipe: str,
        reads: list[Tensor],
        floats: list[float],
        integers: list[int],
    ) -> tuple[Tensor, Tensor]:
        result = _FUNCTIONS[name](q, k, v, return_lse=return_lse, **_options(recipe, reads, floats, integers))
        return result if return_lse else (result, q.new_empty(0, dtype=torch.float32))

    return forward


_OPS = {name: _define_forward(name) for name in _FUNCTIONS}


def _write_attention(
    outputs: list[Tensor],
    function: str,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    recipe: str,
    reads: list[Tensor],
    floats: list[float],
    integers: list[int],
) -> None:
    """`outputs` holds `out`, and perhaps room for the log-sum-exp."""
    q, k, v, *reads = (tensor.resolve_neg() for tensor in (q, k, v, *reads))
    options = _options(recipe, reads, floats, integers)
    result = _FUNCTIONS[function](q, k, v, out=outputs[0], return_lse=len(outputs) > 1, **options)
    if len(outputs) > 1:
        outputs[1].copy_(result[1])


def _check_recorded_call(*args: Any) -> None:
    """An exported or traced program may meet gradients that the call did not see when it was recorded."""
    _check_no_gradients(*_pytree.tree_leaves(args))


_attention_into = define("tilewright::attention_into", _write_attention, ("outputs",), _check_recorded_call)


@_attention_into.register_vmap
def _(*args: Any) -> NoReturn:
    raise NotImplementedError("under torch.vmap, attention cannot write through out=; leave it out")


def attention_backward(
    gradient: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    *,
    lse_gradient: Tensor | None = None,
    return_sinks_gradient: bool = False,
    into: Sequence[Tensor] | None = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    parts, tensors = Parts(), [gradient, q, k, v, out]
    others = parts.recipe(list(options.items())), parts.reads, parts.floats, parts.integers
    if into is None:
        tensors = [autocast(tensor) for tensor in tensors]
    else:
        _backward.check_three(into)
        _check_no_gradients(*into, *tensors, lse, lse_gradient, *parts.reads)
    sinks = _backward.sinks_to_differentiate(options.get("sinks"), fixed(return_sinks_gradient))
    results = list(_gradients(*tensors, lse, lse_gradient, sinks, False, *others))
    for index, target in enumerate(into or ()):
        _backward.check_result(f"d{'qkv'[index]}", target, tuple(results[index].shape), results[index].dtype)
        results[index] = target.copy_(results[index])
    return tuple(results[: 3 if sinks is None else 4])


def _new_gradients(
    gradient: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    lse_gradient: Tensor | None,
    sinks: Tensor | None,
    keeps_strides: bool,
    *others: Any,
) -> tuple[Tensor, ...]:
    gradients = [torch.empty_like(x) if keeps_strides else x.new_empty(x.shape) for x in (q, k, v)]
    return *gradients, q.new_empty(0) if sinks is None else sinks.new_empty(sinks.shape)


@functional("attention_backward", _new_gradients)
def _gradients(
    gradient: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    lse_gradient: Tensor | None,
    sinks: Tensor | None,
    keeps_strides: bool,
    recipe: str,
    reads: list[Tensor],
    floats: list[float],
    integers: list[int],
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`sinks` is None unless its gradient is wanted. `keeps_strides` spares autograd the copies of views."""
    options = _options(recipe, reads, floats, integers)
    if keeps_strides and not all(x.is_contiguous() for x in (q, k, v)):
        options["into"] = [torch.empty_like(x) for x in (q, k, v)]
    options |= {"lse_gradient": lse_gradient, "return_sinks_gradient": sinks is not None}
    dq, dk, dv, *more = _differentiated(gradient, q, k, v, out, lse, **options)
    return dq, dk, dv, more[0] if more else q.new_empty(0)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, v, ctx.has_lse, ctx.recipe, reads, ctx.floats, ctx.integers = inputs
    ctx.save_for_backward(q, k, v, *output, *reads)
    ctx.set_materialize_grads(False)


def _differentiate(name: str, context: Any, gradient: Any, lse_gradient: Any) -> tuple[Any, ...]:
    q, k, v, out, lse, *reads = context.saved_tensors
    others = context.recipe, reads, context.floats, context.integers
    if not context.has_lse:  # The call was recorded, or made by vmap, with no sign of a gradient.
        lse, lse_gradient = _OPS[name](q, k, v, True, *others)[1], None
    if gradient is None:
        gradient = torch.zeros_like(out)
    results = list(_pytree.tree_map(lambda _: None, context.needs_input_grad))
    place = _options(context.recipe, range(len(reads)), context.floats, context.integers).get("sinks")
    sinks = None
    for index, tensor in enumerate(reads):
        if context.needs_input_grad[5][index] and index == place:
            sinks = tensor
        elif context.needs_input_grad[5][index]:
            results[5][index] = refuse(gradient, _IN_SCORE.format(name), list(tensor.shape), tensor.dtype)
    *results[:3], sinks_gradient = _gradients(gradient, q, k, v, out, lse, lse_gradient, sinks, True, *others)
    if sinks is not None:
        results[5][place] = sinks_gradient
    return tuple(results)


for _name in ("attention", "attention_varlen"):
    _OPS[_name].register_autograd(functools.partial(_differentiate, _name), setup_context=_remember)
refuse_backward(_OPS["attention_paged"], _NOT_PAGED)
refuse_backward(_gradients, _SECOND_DERIVATIVE)
