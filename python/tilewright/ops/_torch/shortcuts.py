"""Casts and autograd for eager products, without a custom op, which costs as much as several launches."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from tilewright.ops import epilogue as ep
from tilewright.ops._products import linear as _layer
from tilewright.ops._torch import gradients, operators
from tilewright.ops._torch.forms import Analysis
from tilewright.ops._torch.replays import is_watching, with_replays

_linear = with_replays(_layer.linear)


def gemm(a: Tensor, b: Any, **options: Any) -> Tensor:
    return _multiply("gemm", a, b, options)


def grouped_gemm(a: Tensor, b: Any, ends: Tensor, **options: Any) -> Tensor:
    return _multiply("grouped_gemm", a, b, {"ends": ends, **options})


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    is_usual = isinstance(x, Tensor) and isinstance(weight, Tensor) and weight.ndim == 2
    if not is_usual or not (bias is None or (isinstance(bias, Tensor) and bias.shape == (weight.shape[0],))):
        return operators.linear_by(gemm, x, weight, bias)
    if torch._C._is_any_autocast_enabled():
        x, weight = operators.autocast(x), operators.autocast(weight)
    return _Linear.apply(x, weight, bias) if torch.is_grad_enabled() else _linear(x, weight, bias)


def _multiply(name: str, a: Tensor, b: Any, options: Mapping[str, Any]) -> Tensor:
    a, b, options = operators.prepared(a, b, options)
    tree = options.get("epilogue")
    if options.get("out") is not None or (tree is not None and ep._outputs(tree)):
        return operators.multiply(name, a, b, options)
    if not torch.is_grad_enabled():
        return operators.FUNCTIONS[name](a, b, **options)
    try:
        analysis = Analysis(name, a, b, options)
    except NotImplementedError:
        return operators.multiply(name, a, b, options)  # Its backward pass refuses.
    if not torch._C._any_requires_grad(a, b, *analysis.arrays):
        return operators.FUNCTIONS[name](a, b, **options)
    return _Product.apply((name, analysis, options), a, b, *analysis.arrays)


def _gemm_in_backward(a: Tensor, b: Tensor, **options: Any) -> Tensor:
    """A gradient may be any kind of tensor, and the backward pass may run under a transform."""
    is_plain = type(a) is type(b) is Tensor and not (a.is_neg() or b.is_neg() or is_watching())
    if is_plain and not torch.is_grad_enabled():
        return operators.FUNCTIONS["gemm"](a, b, **options)
    return operators.gemm(a, b, **options)


class _Linear(torch.autograd.Function):
    """The usual layer, which needs no views in the graph and no analysis."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        context.save_for_backward(x if weight.requires_grad else None, weight if x.requires_grad else None)
        context.bias_type = None if bias is None else bias.dtype
        return _linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Any, ...]:
        x, weight = context.saved_tensors
        for_x, for_weight, for_bias = context.needs_input_grad
        rows = _layer.as_rows(gradient)
        return (
            _gemm_in_backward(rows, weight).view(*gradient.shape[:-1], weight.shape[1]) if for_x else None,
            _gemm_in_backward(rows.T, _layer.as_rows(x)) if for_weight else None,
            rows.sum(0, dtype=None if rows.dtype == context.bias_type else torch.float32)
            if for_bias
            else None,
        )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, call: tuple[str, Analysis, dict[str, Any]], a: Tensor, b: Tensor, *arrays: Tensor
    ) -> Any:
        name, analysis, options = call
        before = None
        if analysis.kept is not None:
            before = operators.new_input(a, b, options)
            options = operators.keeping(options, analysis.kept, before)
        out = operators.FUNCTIONS[name](a, b, **options)
        gradients.save(context, analysis.form, a, b, out if before is None else before, options)
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Any, ...]:
        return None, *gradients.differentiate(
            context, gradient, context.needs_input_grad[3:], _gemm_in_backward
        )
