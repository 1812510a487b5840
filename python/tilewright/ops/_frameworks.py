"""Lets the ops take any framework's arrays, and take part in torch's tracing and autograd.

torch is optional, so nothing here imports it: a program that has not imported it holds no tensor.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.ops.epilogue import Expression
from tilewright.runtime._arrays import gpu_array, host_array, is_on_host


def adapted[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Sends a call through the function of the same name in `_torch` if torch must see it.

    Other calls skip torch's dispatcher, which costs more than a launch.
    """
    name = function.__name__

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and (
            torch.compiler.is_compiling() or _concerns(torch, *args, *keywords.values())
        ):
            from tilewright.ops import _torch

            return getattr(_torch, name)(*args, **keywords)
        return function(*map(_known, args), **{key: _known(value) for key, value in keywords.items()})

    return call


def _concerns(torch: Any, *values: Any) -> bool:
    """Whether some tensor needs a gradient or only stands in for one, or torch is watching its ops."""
    pending, seen, wants_gradients = list(values), set(), torch.is_grad_enabled()
    for value in pending:
        if isinstance(value, torch.Tensor):
            is_plain = type(value) in (torch.Tensor, torch.nn.Parameter)
            if (
                not is_plain
                or (wants_gradients and value.requires_grad)
                or torch._C._len_torch_dispatch_stack()
            ):
                return True
        elif wants_gradients and isinstance(value, Expression) and id(value) not in seen:
            seen.add(id(value))
            pending += value._arguments
    return False


def _known(value: Any) -> Any:
    """Views a foreign array, through DLPack, as a numpy array or a CUDA tensor."""
    if not hasattr(value, "__dlpack__") or isinstance(value, np.ndarray) or hasattr(value, "is_cuda"):
        return value
    return (host_array if is_on_host(value) else gpu_array)(value).data


def linear_relu(x: Any, weight: Any, bias: Any = None, residual: Any = None) -> Any:
    """Returns `relu(x @ weight.T + bias + residual)` from one kernel, with autograd.

    For the backward pass it keeps one bit for each output, and not the output. Where the sum is exactly 0 the
    gradient passes, which torch's own ReLU does not let it.

    Args:
        x: [..., K], a CUDA tensor of float16 or bfloat16.
        weight: [N, K], as in `torch.nn.Linear`.
        bias: [N].
        residual: [..., N].
    """
    from tilewright.ops import _torch_linear

    return _torch_linear.linear_relu(x, weight, bias, residual)


def custom_op(name: str, *, mutates_args: Sequence[str] = ()) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that makes a torch custom op of a function that launches kernels.

    The function has type annotations, allocates its results with torch, and reads no tensor's values on the
    host. To learn the results' shapes, torch runs it on fake tensors; its launches then do nothing. The
    result is torch's `CustomOpDef`. It has no backward, and says so, until `register_autograd` gives it one.

    Args:
        name: "namespace::name", as in `torch.ops.namespace.name`.
        mutates_args: The parameters whose tensors it writes.
    """
    from tilewright.ops import _torch

    return functools.partial(_torch.custom_op, name, mutates_args)
