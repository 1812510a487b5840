"""Calls one of torch's functions on the CPU as it would run on "CUDA" tensors."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

# CUDA's autocast runs these in float32, and the CPU's does not.
_IN_FLOAT32 = frozenset(
    """__pow__ __rpow__ __rdiv__ __rtruediv__ acos asin cosh cosine_similarity cumprod cumsum dist erfinv exp
    expm1 group_norm layer_norm log log10 log1p log2 log_softmax logsumexp norm normalize pdist pow prod
    reciprocal renorm rsqrt sinh softmax softmin softplus sum tan""".split()  # noqa: SIM905
)
_PRODUCTS = (torch.mm, torch.bmm, torch.addmm, torch.baddbmm)


def call(function: Any, args: Sequence[Any], keywords: dict[str, Any], mode: Any) -> Any:
    """`mode` is the stand-in, which torch has suspended."""
    if op := _users_op(function, args, keywords):
        # Its body is the user's Python, which needs the stand-in. Calling `op` would suspend that again.
        with mode, _ToCudaKernel(op) if _has_cuda_kernel(op) else nullcontext():
            return torch._C._dispatch_call_boxed(op._handle, *args, **keywords)
    if function in _PRODUCTS and (dtype := keywords.pop("out_dtype", None)):  # Only CUDA has this form.
        with torch.autocast("cpu", enabled=False):
            return function(*(x.to(dtype) if isinstance(x, Tensor) else x for x in args), **keywords)
    if function in (torch.histc, Tensor.histc) and args and not args[0].is_floating_point():  # And this.
        return function(args[0].double(), *args[1:], **keywords).to(args[0].dtype)
    if not torch.is_autocast_enabled("cuda"):
        return function(*args, **keywords)
    if getattr(function, "__name__", "") in _IN_FLOAT32 and keywords.get("out") is None:
        args, keywords = [*map(_widened, args)], {name: _widened(x) for name, x in keywords.items()}
    with torch.autocast("cpu", torch.get_autocast_dtype("cuda")):
        return function(*args, **keywords)


def _widened(value: Any) -> Any:
    is_narrow = isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_narrow else value


def _users_op(function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """The overload that a call means, if it is of a custom op from outside torch and Tilewright."""
    is_packet = isinstance(function, torch._ops.OpOverloadPacket)
    if not (is_packet or isinstance(function, torch._ops.OpOverload)):
        return None
    name = function._qualified_op_name if is_packet else function.name()
    if name.partition("::")[0] in ("aten", "prim", "prims", "profiler", "tilewright"):
        return None
    return getattr(function, torch._C._jit_resolve_packet(name, *args, **keywords)) if is_packet else function


def _has_cuda_kernel(op: Any) -> bool:
    """One in Python, that is. One in C++ cannot take the host's memory."""
    return f"{op.name().replace('::', '/')}/CUDA" in torch.library._impls


class _ToCudaKernel(TorchDispatchMode):
    """Below autograd, sends an op to the kernel that it has for CUDA."""

    def __init__(self, op: Any) -> None:
        super().__init__()
        self._op = op

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        if op is not self._op:
            return op(*args, **keywords or {})
        return op.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA), *args, **keywords or {})
