"""Refuses the torch tensors whose memory is not all that they stand for, since a kernel sees only that."""

from typing import Any

_WRAP = "wrap the launch with tw.ops.custom_op"


def check_tensor(torch: Any, tensor: Any) -> None:
    """Raises ValueError, with a text that follows the argument's name."""
    if str(tensor.layout) != "torch.strided":
        raise ValueError(f"has layout {tensor.layout}; make it dense with .to_dense()")
    if tensor.is_neg():
        raise ValueError("is a negated view, whose memory has the other sign; pass x.resolve_neg()")
    if tensor.is_conj():
        raise ValueError("is a conjugate view, whose memory is not conjugated; pass x.resolve_conj()")
    if has_tangent(torch, tensor):
        raise ValueError(
            "has a forward-mode tangent, which a kernel would drop; detach it, or launch from a "
            "torch.autograd.Function that has a jvp"
        )
    # The trace does record an autograd.Function, in which forward mode is off.
    if torch._C._is_tracing() and (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
        raise ValueError(f"is being traced by torch.jit.trace, which cannot record a kernel; {_WRAP}")
    if not _has_memory(torch, tensor):
        raise ValueError(f"has no memory of its own, as under torch.vmap or torch.export; {_WRAP}")


def has_tangent(torch: Any, tensor: Any) -> bool:
    """Whether forward-mode AD is carrying a derivative for the tensor."""
    forward = torch.autograd.forward_ad
    return (
        forward._current_level >= 0
        and not torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.AutogradFunctionality)
        and not torch._C._functorch.is_batchedtensor(tensor)  # It cannot be unpacked.
        and forward.unpack_dual(tensor).tangent is not None
    )


def _has_memory(torch: Any, tensor: Any) -> bool:
    if type(tensor) is not torch.Tensor and isinstance(tensor, torch._subclasses.FakeTensor):
        return False
    try:
        return bool(tensor.data_ptr()) or 0 in tensor.shape
    except RuntimeError:
        return False


def watching() -> tuple[str, dict[str, Any]]:
    """For generated launchers: a condition under which each tensor needs `check_tensor`, and its names."""
    import torch

    names = {"_tw_forward": torch.autograd.forward_ad, "_tw_is_tracing": torch._C._is_tracing}
    return "(_tw_forward._current_level >= 0 or _tw_is_tracing())", names
