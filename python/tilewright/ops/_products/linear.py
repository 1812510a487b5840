"""`tw.ops.linear`: torch's linear layer, as a call of `gemm`."""

import math
from typing import Any

import numpy as np

from tilewright.ops import _arrays
from tilewright.ops._products.gemm import gemm


def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    """Returns `x @ weight.T + bias`, as `torch.nn.functional.linear` does, with autograd.

    Args:
        x: [..., K], of float16 or bfloat16, or under `torch.autocast` of float32 too.
        weight: [N, K], or [K] for a result with no last dimension.
        bias: [N], or any shape that broadcasts to the result's.

    Raises:
        TypeError: An argument is no array that `gemm` takes, or has another type.
        ValueError: The shapes do not agree.
    """
    _arrays.check_places(x=x, weight=weight, **({} if bias is None else {"bias": bias}))
    a, b, options, shape = as_product(x, weight, bias)
    out = _arrays.empty(shape, _arrays.dtype_name(x.dtype), x)
    gemm(a, b, out=out.reshape(a.shape[0], b.shape[1]), **options)
    return out


def as_rows(x: Any) -> Any:
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def check_types(x: Any, weight: Any) -> None:
    if x.dtype != weight.dtype or not str(x.dtype).endswith("float16"):
        raise TypeError(
            f"x is {x.dtype} and weight {weight.dtype}; make both float16 or both bfloat16, or call this "
            "under torch.autocast"
        )


def as_product(x: Any, weight: Any, bias: Any) -> tuple[Any, Any, dict[str, Any], tuple[int, ...]]:
    """The operands and the options of `gemm`, and the result's shape. `torch.compile` traces this."""
    if x.ndim == 0 or weight.ndim not in (1, 2) or x.shape[-1] != weight.shape[-1]:
        raise ValueError(f"x is {tuple(x.shape)} and weight {tuple(weight.shape)}; pass [..., K] and [N, K]")
    check_types(x, weight)
    shape = (*x.shape[:-1], *weight.shape[:-1])
    a, b = as_rows(x), weight.T if weight.ndim == 2 else weight[:, None]
    if bias is None or (weight.ndim == 2 and tuple(bias.shape) == shape[-1:]):
        return a, b, {"bias": bias}, shape
    if bias.ndim > len(shape) or any(
        n not in (1, m) for n, m in zip(bias.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(
            f"bias is {tuple(bias.shape)}, but the result is {shape}; pass one for each of its columns"
        )
    spread = np.broadcast_to(bias, shape) if isinstance(bias, np.ndarray) else bias.expand(shape)
    return a, b, {"c": spread.reshape(a.shape[0], b.shape[1]), "beta": 1.0}, shape
