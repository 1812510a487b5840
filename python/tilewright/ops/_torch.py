"""`gemm` and `attention` as torch custom ops, under `torch.ops.tilewright`.

`torch.compile` traces the functions `gemm` and `attention` here, and sees the ops as opaque.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright.ops import _arrays, _attention, _gemm
from tilewright.ops._torch_recipes import Parts, assemble, fixed
from tilewright.runtime._modes import rehearsing


def custom_op(name: str, mutates_args: Sequence[str], function: Callable[..., Any]) -> Any:
    op = torch.library.custom_op(name, function, mutates_args=mutates_args)

    @op.register_fake
    def rehearse(*args: Any, **keywords: Any) -> Any:
        with rehearsing():
            return function(*args, **keywords)

    return op


def gemm(
    a: Tensor,
    b: Tensor,
    *,
    c: Tensor | None = None,
    alpha: Any = 1.0,
    beta: Any = 0.0,
    bias: Tensor | None = None,
    epilogue: Any = None,
    out_dtype: Any = None,
    out: Tensor | None = None,
    fast_accumulation: bool = False,
) -> Tensor:
    if out_dtype is not None and not isinstance(out_dtype, torch.dtype):
        out_dtype = getattr(torch, _arrays.dtype_name(out_dtype))
    fast_accumulation = fixed(fast_accumulation)
    if epilogue is None and out is None and not isinstance(alpha, Tensor) and not isinstance(beta, Tensor):
        with torch.no_grad():
            result = _gemm_op(a, b, c, bias, float(alpha), float(beta), out_dtype, fast_accumulation)
        return _without_backward("gemm", result, [a, b, c, bias])
    parts = Parts()
    recipe = parts.recipe((a, b, c, alpha, beta, bias, epilogue, out_dtype, fast_accumulation))
    outputs = [x for x in (out, *parts.writes) if x is not None and x.is_floating_point()]
    if outputs and torch.is_grad_enabled() and any(x.requires_grad for x in (*parts.reads, *outputs)):
        raise NotImplementedError(
            "tw.ops.gemm has no backward, so a tensor that it writes through out= or ep.store would lose "
            "its gradient. Call it under torch.no_grad() or on detached tensors"
        )
    result = _new_product(a, b, out_dtype) if out is None else out
    with torch.no_grad():
        _gemm_into(result, recipe, parts.reads, parts.writes, parts.floats, parts.integers)
    return _without_backward("gemm", result, parts.reads)


def _new_product(a: Tensor, b: Tensor, dtype: torch.dtype | None) -> Tensor:
    """The op itself checks the operands, when it runs."""
    batch = a.shape[:-2] if b.ndim < 3 or (a.ndim == 3 and b.shape[0] == 1) else b.shape[:-2]
    usual = torch.bfloat16 if a.element_size() == 1 else a.dtype
    return a.new_empty((*batch, *a.shape[-2:-1], *b.shape[-1:]), dtype=usual if dtype is None else dtype)


@torch.library.custom_op("tilewright::gemm", mutates_args=())
def _gemm_op(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    bias: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    out_dtype: torch.dtype | None = None,
    fast_accumulation: bool = False,
) -> Tensor:
    return _gemm.gemm(
        a, b, c=c, bias=bias, alpha=alpha, beta=beta, out_dtype=out_dtype, fast_accumulation=fast_accumulation
    )


@_gemm_op.register_fake
def _(
    a: Tensor,
    b: Tensor,
    c: Any = None,
    bias: Any = None,
    alpha: Any = 1.0,
    beta: Any = 0.0,
    out_dtype: Any = None,
    fast_accumulation: Any = False,
) -> Tensor:
    return _new_product(a, b, out_dtype)


@torch.library.custom_op("tilewright::gemm_into", mutates_args=("out", "writes"))
def _gemm_into(
    out: Tensor,
    recipe: int,
    reads: list[Tensor],
    writes: list[Tensor],
    floats: list[float],
    integers: list[int],
) -> None:
    a, b, *values = assemble(recipe, reads, writes, floats, integers)
    names = ("c", "alpha", "beta", "bias", "epilogue", "out_dtype", "fast_accumulation")
    _gemm.gemm(a, b, out=out, **dict(zip(names, values, strict=True)))


def attention(q: Tensor, k: Tensor, v: Tensor, *, return_lse: bool = False, **options: Any) -> Any:
    parts, return_lse = Parts(), fixed(return_lse)
    recipe = parts.recipe(list(options.items()))
    with torch.no_grad():
        out, lse = _attention_op(q, k, v, return_lse, recipe, parts.reads, parts.floats, parts.integers)
    inputs = [q, k, v, *parts.reads]
    out = _without_backward("attention", out, inputs)
    return (out, _without_backward("attention", lse, inputs)) if return_lse else out


@torch.library.custom_op("tilewright::attention", mutates_args=())
def _attention_op(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    return_lse: bool,
    recipe: int,
    reads: list[Tensor],
    floats: list[float],
    integers: list[int],
) -> tuple[Tensor, Tensor]:
    options = dict(assemble(recipe, reads, (), floats, integers))
    result = _attention.attention(q, k, v, return_lse=return_lse, **options)
    return result if return_lse else (result, q.new_empty(0, dtype=torch.float32))


@_attention_op.register_fake
def _(q: Tensor, k: Tensor, v: Tensor, return_lse: bool, *others: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty(q.shape), q.new_empty(q.shape[:3] if return_lse else 0, dtype=torch.float32)


def _without_backward(name: str, result: Tensor, inputs: Sequence[Tensor | None]) -> Tensor:
    """Makes a backward pass that reaches the result fail, where it would silently lose a gradient."""
    needy = [tensor for tensor in inputs if tensor is not None and tensor.requires_grad]
    if not needy or not torch.is_grad_enabled():
        return result
    return _NoBackward.apply(name, result, needy[0])


class _NoBackward(torch.autograd.Function):
    """The refusal is an op, so that it comes when the backward pass runs, and not when it is compiled."""

    @staticmethod
    def forward(context: Any, name: str, result: Tensor, source: Tensor) -> Tensor:
        context.op, context.source_shape, context.source_dtype = name, source.shape, source.dtype
        return result.detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, _refuse(gradient, context.op, context.source_shape, context.source_dtype)


@torch.library.custom_op("tilewright::no_backward", mutates_args=())
def _refuse(gradient: Tensor, name: str, shape: list[int], dtype: torch.dtype) -> Tensor:
    raise NotImplementedError(
        f"tw.ops.{name} has no backward. Call it under torch.no_grad() or on detached tensors, or give it "
        "one in a torch.autograd.Function; tw.ops.linear_relu has autograd"
    )


@_refuse.register_fake
def _(gradient: Tensor, name: str, shape: list[int], dtype: torch.dtype) -> Tensor:
    return gradient.new_empty(shape, dtype=dtype)
