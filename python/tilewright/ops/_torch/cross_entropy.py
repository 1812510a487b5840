"""`tw.ops.linear_cross_entropy` as torch ops, with autograd."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from tilewright.ops._products.cross_entropy import check, losses_and_gradients, reduced
from tilewright.ops._products.linear import as_rows
from tilewright.ops._torch import operators
from tilewright.ops._torch.library import functional, refuse, refuse_backward

_NO_SECOND = "tw.ops.linear_cross_entropy has no second derivative; use torch's cross_entropy for that"
Three = tuple[Tensor, Tensor, Tensor]


def linear_cross_entropy(
    x: Tensor, weight: Tensor, targets: Tensor, ignore_index: int, reduction: str
) -> Tensor:
    x, weight = operators.autocast(x), operators.autocast(weight)
    check(x, weight, targets, reduction)
    if not isinstance(ignore_index, Integral):
        raise TypeError(f"ignore_index is {ignore_index!r}; pass an integer, or leave it out")
    # The gradients of one number are known but for a factor, so the forward pass can make them.
    is_early = reduction != "none" and torch.is_grad_enabled()
    wanted = is_early and x.requires_grad, is_early and weight.requires_grad
    loss = _forward(as_rows(x), weight, targets.reshape(-1), ignore_index, reduction, *wanted)[0]
    return loss.view(targets.shape) if reduction == "none" else loss


def _room(x: Tensor, weight: Tensor, for_x: bool, for_weight: bool) -> tuple[Tensor, Tensor]:
    """For the two gradients. One that is not wanted has no elements and one dimension."""
    return (
        x.new_empty(x.shape if for_x else 0, dtype=torch.float32),
        x.new_empty(weight.shape if for_weight else 0, dtype=torch.float32),
    )


def _fake_forward(
    x: Tensor, weight: Tensor, targets: Tensor, ignored: int, reduction: str, *wanted: bool
) -> Three:
    return x.new_empty(targets.shape if reduction == "none" else (), dtype=torch.float32), *_room(
        x, weight, *wanted
    )


@functional("linear_cross_entropy", _fake_forward)
def _forward(
    x: Tensor, weight: Tensor, targets: Tensor, ignored: int, reduction: str, for_x: bool, for_weight: bool
) -> tuple[Tensor, Tensor, Tensor]:
    sums = _room(x, weight, for_x, for_weight)
    losses = losses_and_gradients(
        x, weight, targets, ignored, None, *(s if s.ndim == 2 else None for s in sums)
    )
    return reduced(losses, targets, ignored, reduction), *sums


@functional(
    "linear_cross_entropy_gradients", lambda x, weight, _, __, ___, *wanted: _room(x, weight, *wanted)
)
def _gradients(
    x: Tensor, weight: Tensor, targets: Tensor, ignored: int, shares: Tensor, for_x: bool, for_weight: bool
) -> tuple[Tensor, Tensor]:
    sums = _room(x, weight, for_x, for_weight)
    losses_and_gradients(x, weight, targets, ignored, shares, *(s if s.ndim == 2 else None for s in sums))
    return sums


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Three) -> None:
    ctx.save_for_backward(*inputs[:3], *output[1:])
    ctx.ignored, ctx.reduction = inputs[3:5]
    ctx.set_materialize_grads(False)


def _backward(context: Any, gradient: Tensor | None, *of_sums: Tensor | None) -> tuple[Tensor | None, ...]:
    x, weight, targets, *sums = context.saved_tensors
    wanted, results = context.needs_input_grad[:2], list[Tensor | None]()
    for second in of_sums:
        if second is not None:
            return *(refuse(second, _NO_SECOND, list(y.shape), y.dtype) for y in (x, weight)), *[None] * 5
    if gradient is None:
        return (None,) * 7
    if context.reduction == "mean":
        gradient = gradient / (targets != context.ignored).sum().clamp(min=1)
    if any(is_wanted and made.ndim != 2 for is_wanted, made in zip(wanted, sums, strict=True)):
        # An ignored token's may be infinite, as after a division by the count of a row with no targets.
        shares = torch.where(targets == context.ignored, 0.0, gradient)
        gradient = torch.nn.functional.pad(shares.detach().abs(), (0, 1), value=1e-30).max()
        sums = _gradients(x, weight, targets, context.ignored, shares / gradient, *wanted)
    for is_wanted, made in zip(wanted, sums, strict=True):
        results.append((made * gradient).to(x.dtype) if is_wanted else None)
    return *results, *[None] * 5


_forward.register_autograd(_backward, setup_context=_remember)
refuse_backward(_gradients, _NO_SECOND)
