"""A linear layer with ReLU whose backward pass reads one bit for each output."""

from typing import Any

import torch
from torch import Tensor

import tilewright as tw
from tilewright.ops import _arrays
from tilewright.ops import epilogue as ep
from tilewright.ops._products.linear import as_rows
from tilewright.ops._torch import operators
from tilewright.ops._torch.library import functional

_ROWS, _COLUMNS = 16, 256  # Of the gradient, for each block.


def linear_relu(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None) -> Tensor:
    if not all(
        isinstance(tensor, Tensor) for tensor in (x, weight, *[t for t in (bias, residual) if t is not None])
    ):
        raise TypeError("linear_relu takes torch tensors; for numpy arrays, give tw.ops.gemm an epilogue")
    if x.ndim == 0 or weight.ndim != 2 or x.shape[-1] != weight.shape[1]:
        raise ValueError(f"x is {tuple(x.shape)} and weight {tuple(weight.shape)}; pass [..., K] and [N, K]")
    shape = (*x.shape[:-1], weight.shape[0])
    if bias is not None and tuple(bias.shape) != shape[-1:]:
        raise ValueError(
            f"bias is {tuple(bias.shape)}, but it must be {shape[-1:]}; pass one for each output"
        )
    if residual is not None and tuple(residual.shape) != shape:
        raise ValueError(f"residual is {tuple(residual.shape)}, but the result is {shape}; make them equal")
    x, weight = operators.autocast(x), operators.autocast(weight)
    out, _bits = _forward(as_rows(x), weight, bias, None if residual is None else as_rows(residual))
    return out.view(shape)


def _results(x: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    rows, columns = x.shape[0], weight.shape[0]
    return x.new_empty((rows, columns)), x.new_empty((rows, (columns + 7) // 8), dtype=torch.uint8)


@functional("linear_relu", _results)
def _forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None
) -> tuple[Tensor, Tensor]:
    out, bits = _results(x, weight)
    tree = ep.relu(ep.acc, mask=bits)
    operators.FUNCTIONS["gemm"](x, weight.T, c=residual, beta=1.0, bias=bias, epilogue=tree, out=out)
    return out, bits


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:2], output[1])
    ctx.set_materialize_grads(False)  # The bits have none.


def _backward(context: Any, gradient: Tensor, _: None) -> tuple[Tensor | None, ...]:
    x, weight, bits = context.saved_tensors
    for_x, for_weight, for_bias, for_residual = context.needs_input_grad
    gradient = _drelu(gradient, bits)
    return (
        operators.product(gradient, weight) if for_x else None,
        operators.product(gradient.T, x) if for_weight else None,
        gradient.sum(0, dtype=torch.float32) if for_bias else None,  # Autograd rounds it to the bias's type.
        gradient if for_residual else None,
    )


_forward.register_autograd(_backward, setup_context=_remember)


@tw.kernel
def _keep_where_set(gradient: tw.Tensor, bits: tw.Tensor, out: tw.Tensor) -> None:
    across = tw.cdiv(out.shape[1], _COLUMNS)
    row, column = tw.program_id() // across * _ROWS, tw.program_id() % across * _COLUMNS
    packed = bits.load((row, column // 8), (_ROWS, _COLUMNS // 8)).to(tw.int32)
    is_set = (packed[:, :, None] >> tw.arange(8) & 1).reshape((_ROWS, _COLUMNS)) == 1
    out.store((row, column), tw.where(is_set, gradient.load((row, column), (_ROWS, _COLUMNS)), 0))


@functional("drelu", lambda gradient, bits: gradient.new_empty(gradient.shape))
def _drelu(gradient: Tensor, bits: Tensor) -> Tensor:
    out = gradient.new_empty(gradient.shape)
    blocks = tw.cdiv(out.shape[0], _ROWS) * tw.cdiv(out.shape[1], _COLUMNS)
    _arrays.check_places(gradient=gradient)
    _arrays.launch(_keep_where_set, blocks, gradient, bits, out)
    return out
