"""`gemm` as torch custom ops, under `torch.ops.tilewright`.

`torch.compile` traces the function `gemm` here, and sees the ops as opaque.
"""

import warnings
from typing import Any, NoReturn

import torch
from torch import Tensor

from tilewright.ops import _arrays
from tilewright.ops._products import gemm as _gemm
from tilewright.ops._torch.library import define, functional, refuse_backward
from tilewright.ops._torch.recipes import Parts, assemble, fixed

_NO_BACKWARD = (
    "tw.ops.gemm has no backward. Call it under torch.no_grad() or on detached tensors, or give it one in a "
    "torch.autograd.Function; tw.ops.linear_relu has autograd"
)
_LOST_GRADIENT = (
    "tw.ops.gemm has no backward, so a tensor that it writes through out= or ep.store would lose its "
    "gradient. Call it under torch.no_grad() or on detached tensors"
)


def autocast(tensor: Any) -> Any:
    """An operand of a product, in the type that `torch.autocast` asks for."""
    dtype = _arrays.autocast_type(torch, tensor)
    return tensor if dtype is None else tensor.to(dtype)


@torch.compiler.assume_constant_result
def warn_while_compiling(text: str) -> None:
    """`torch.compile` cannot trace a warning, but it runs this function."""
    warnings.warn(text, stacklevel=1)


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
    if out is None:  # As in torch, a call with out= is not cast.
        a, b = autocast(a), autocast(b)
    if epilogue is None and out is None and not isinstance(alpha, Tensor) and not isinstance(beta, Tensor):
        return product(a, b, c, bias, float(alpha), float(beta), out_dtype, fast_accumulation)
    parts = Parts()
    recipe = parts.recipe((c, alpha, beta, bias, epilogue, fast_accumulation))
    if out is None and not parts.writes:
        return _gemm_fused(a, b, out_dtype, recipe, parts.reads, parts.floats, parts.integers)
    outputs = [x for x in (out, *parts.writes) if x is not None and x.is_floating_point()]
    needy = [x for x in (a, b, *parts.reads, *outputs) if x.requires_grad and torch.is_grad_enabled()]
    if outputs and needy:
        raise NotImplementedError(_LOST_GRADIENT)
    if out is None:
        out = _blank_product(a, b, out_dtype, needy) if needy else _new_product(a, b, out_dtype)
    _gemm_into(out, a, b, out_dtype, recipe, parts.reads, parts.writes, parts.floats, parts.integers)
    return out


def _new_product(a: Tensor, b: Tensor, dtype: torch.dtype | None, *others: Any) -> Tensor:
    """The op itself checks the operands, when it runs."""
    batch = a.shape[:-2] if b.ndim < 3 or (a.ndim == 3 and b.shape[0] == 1) else b.shape[:-2]
    usual = torch.bfloat16 if a.element_size() == 1 else a.dtype
    return a.new_empty((*batch, *a.shape[-2:-1], *b.shape[-1:]), dtype=usual if dtype is None else dtype)


def _fake_product(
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


@functional("gemm", _fake_product)
def product(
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


def _options(*parts: Any) -> dict[str, Any]:
    names = ("c", "alpha", "beta", "bias", "epilogue", "fast_accumulation")
    return dict(zip(names, assemble(*parts), strict=True))


@functional("gemm_fused", _new_product)
def _gemm_fused(
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype | None,
    recipe: str,
    reads: list[Tensor],
    floats: list[float],
    integers: list[int],
) -> Tensor:
    return _gemm.gemm(a, b, out_dtype=out_dtype, **_options(recipe, reads, (), floats, integers))


@functional("blank_product", _new_product)
def _blank_product(a: Tensor, b: Tensor, out_dtype: torch.dtype | None, sources: list[Tensor]) -> Tensor:
    """Room for `gemm_into`. An op that writes can have no backward, so this one refuses in its place."""
    return _new_product(a, b, out_dtype)


def _write_product(
    out: Tensor,
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype | None,
    recipe: str,
    reads: list[Tensor],
    writes: list[Tensor],
    floats: list[float],
    integers: list[int],
) -> None:
    a, b, *reads = (tensor.resolve_neg() for tensor in (a, b, *reads))
    _gemm.gemm(a, b, out=out, out_dtype=out_dtype, **_options(recipe, reads, writes, floats, integers))


def _check_gradients(out: Tensor, *others: Any) -> None:
    """An exported or traced program may meet gradients that `gemm` did not see when it was recorded."""
    if torch.is_grad_enabled() and not out.requires_grad and torch._C._any_requires_grad(*others):
        raise NotImplementedError(_LOST_GRADIENT)


_gemm_into = define("tilewright::gemm_into", _write_product, ("out", "writes"), _check_gradients)


@_gemm_into.register_vmap
def _(*args: Any) -> NoReturn:
    raise NotImplementedError(
        "under torch.vmap, tw.ops.gemm cannot write through out=, ep.store or a mask; pass it the whole "
        "batch, as [batch, M, K]"
    )


refuse_backward(product, _NO_BACKWARD)
refuse_backward(_gemm_fused, _NO_BACKWARD)
refuse_backward(_blank_product, _NO_BACKWARD)
