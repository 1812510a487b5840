"""Defines torch ops, with the rules that keep torch's transforms from giving a wrong result in silence."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._library.autograd import make_autograd_impl
from torch.utils import _pytree

from tilewright.runtime._modes import rehearsing
from tilewright.runtime._tensors import has_tangent


def define(
    name: str,
    function: Callable[..., Any],
    mutates_args: Sequence[str] = (),
    check: Callable[..., None] | None = None,
) -> Any:
    """`torch.library.custom_op`, but the op refuses the forward-mode tangents that torch's would drop.

    `check` sees each call's arguments where autograd does.
    """
    op = torch.library.custom_op(name, function, mutates_args=mutates_args)
    usual = make_autograd_impl(op._opoverload, op)

    def differentiate(keys: Any, *args: Any, **keywords: Any) -> Any:
        if torch.autograd.forward_ad._current_level >= 0 and any(
            isinstance(value, Tensor) and has_tangent(torch, value) for value in _pytree.tree_leaves(args)
        ):
            raise NotImplementedError(
                f"{name} has no forward-mode derivative. Detach its inputs, or call it from a "
                "torch.autograd.Function that has a jvp"
            )
        if check is not None:
            check(*args, **keywords)
        return usual(keys, *args, **keywords)

    for key in ("AutogradCPU", "AutogradCUDA"):
        op._lib.impl(op._name, differentiate, key, with_keyset=True)
    # torch resolves such views for an op, but can write one back only if the op returns it. A launch
    # refuses those that reach it.
    for key in ("Negative", "Conjugate") if mutates_args else ():
        op._lib.impl(op._name, torch.library.fallthrough_kernel, key)
    return op


def custom_op(name: str, mutates_args: Sequence[str], function: Callable[..., Any]) -> Any:
    """See `tw.ops.custom_op`."""
    op = define(name, function, mutates_args)

    @op.register_fake
    def rehearse(*args: Any, **keywords: Any) -> Any:
        with rehearsing():
            return function(*args, **keywords)

    return op


def functional(name: str, fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """A decorator for an op of ours that writes no argument. `torch.vmap` calls it once for each sample."""

    def decorate(function: Callable[..., Any]) -> Any:
        op = define(f"tilewright::{name}", function)
        op.register_fake(fake)

        @op.register_vmap
        def one_by_one(info: Any, axes: Any, *args: Any) -> tuple[Any, int]:
            def sample(index: int) -> Any:
                return _pytree.tree_map(lambda x, at: x if at is None else x.select(at, index), args, axes)

            if not info.batch_size:
                raise ValueError(f"torch.vmap gives tilewright::{name} no samples; skip an empty batch")
            results = [op(*sample(index)) for index in range(info.batch_size)]
            return _pytree.tree_map(lambda *samples: torch.stack(samples), *results), 0

        return op

    return decorate


def refuse_backward(op: Any, reason: str) -> None:
    """Makes a backward pass that reaches the op fail."""

    def remember(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.refuse = refuse_later(inputs, reason)

    def backward(context: Any, gradient: Tensor, *others: Tensor) -> Any:
        return context.refuse(context.needs_input_grad, gradient)

    op.register_autograd(backward, setup_context=remember)


def refuse_later(inputs: Sequence[Any], reason: str) -> Callable[[Any, Tensor], tuple[Any, ...]]:
    """Returns a backward pass that fails. It takes `needs_input_grad` and a gradient."""

    def form(value: Any) -> Any:
        return (list(value.shape), value.dtype) if isinstance(value, Tensor) else None

    forms = [[*map(form, value)] if isinstance(value, list) else form(value) for value in inputs]

    def backward(needs: Any, gradient: Tensor) -> tuple[Any, ...]:
        def refuse_each(is_needed: Any, form: Any) -> Any:
            if isinstance(is_needed, list):
                return [*map(refuse_each, is_needed, form)]
            return refuse(gradient, reason, *form) if is_needed else None

        return tuple(map(refuse_each, needs, forms))

    return backward


@torch.library.custom_op("tilewright::no_backward", mutates_args=())
def refuse(gradient: Tensor, reason: str, shape: list[int], dtype: torch.dtype) -> Tensor:
    """The refusal is an op, so that it comes when the backward pass runs, and not when it is compiled."""
    raise NotImplementedError(reason)


@refuse.register_fake
def _(gradient: Tensor, reason: str, shape: list[int], dtype: torch.dtype) -> Tensor:
    return gradient.new_empty(shape, dtype=dtype)
