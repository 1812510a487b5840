"""One view of the arrays that a kernel can be given: torch's, numpy's, and any other through DLPack."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.runtime._dlpack import to_torch
from tilewright.runtime._tensors import check_tensor

_DLPACK_HOST = (1, 3)  # DLPack's device types: plain and page-locked host memory.


class Array(NamedTuple):
    """An array and the facts that a launch needs."""

    data: Any  # A torch tensor on the GPU; a numpy array in the simulator.
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements.
    is_read_only: bool = False  # Set on the GPU only; the simulator asks numpy.


def is_array(value: Any) -> bool:
    return not isinstance(value, dict) and hasattr(value, "__dlpack__")  # A subclass may answer to any name.


def contiguous_axis(shape: Sequence[int], strides: Sequence[int]) -> tuple[int | None, list[int]]:
    """The axis that a kernel takes to have a stride of 1, if any, and the other strides that it can step by.

    The stride of an extent of 1 is arbitrary, as are all those of an empty array. Such a stride counts as 1
    if no other is, and is otherwise left out, so that it costs neither a specialisation nor a wide access.
    """
    axes = range(len(shape))
    stepped = [] if 0 in shape else [axis for axis in axes if shape[axis] > 1]
    units = [axis for axis in stepped if strides[axis] == 1] or [axis for axis in axes if axis not in stepped]
    unit = max(units, default=None)
    return unit, [strides[axis] for axis in stepped if axis != unit]


def is_on_host(value: Any) -> bool:
    return value.__dlpack_device__()[0] in _DLPACK_HOST


def is_on_gpu(value: Any) -> bool:
    """False for a host array, and for all that is no array."""
    return is_array(value) and (value.is_cuda if hasattr(value, "is_cuda") else not is_on_host(value))


def gpu_array(value: Any) -> Array:
    """Views an array in GPU memory, without a copy. Raises ValueError if it is anywhere else."""
    import torch

    is_read_only = False
    if not isinstance(value, torch.Tensor):
        if is_on_host(value):
            raise ValueError(
                "is in host memory; pass a CUDA tensor, or run on the CPU with kernel.simulate[grid](...)"
            )
        value, is_read_only = to_torch(torch, value)
    if not value.is_cuda:
        raise ValueError(f"is on device '{value.device}'; move it to the GPU with .cuda()")
    check_tensor(torch, value)
    return Array(
        value, value.data_ptr(), _torch_dtype(value), tuple(value.shape), value.stride(), is_read_only
    )


def host_array(value: Any) -> Array:
    """Views an array in host memory as a numpy array, without a copy. Raises ValueError if it cannot."""
    if not isinstance(value, np.ndarray):
        value = _to_numpy(value)
    if not value.dtype.isnative:
        raise ValueError("has its bytes swapped; convert it with .astype(x.dtype.newbyteorder('='))")
    if not value.itemsize or any(stride % value.itemsize for stride in value.strides):
        raise ValueError(f"has strides of {value.strides} bytes, which are not whole elements; pass a copy")
    strides = tuple(stride // value.itemsize for stride in value.strides)
    return Array(value, value.ctypes.data, value.dtype.name, value.shape, strides)


def allocation_of(value: Array | int | None) -> range:
    """The addresses that a kernel may reach from a pointer. From a bare address, that is all of them."""
    if not isinstance(value, Array):
        return range(2**64 if value else 0)
    if isinstance(value.data, np.ndarray):
        from tilewright.sim._arguments import span

        return range(*span(value.data))
    storage = value.data.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def note_write(value: Any) -> None:
    """If a value is torch's tensor, makes a backward pass that saved it fail, not use the new contents.

    Raises ValueError for another framework's array on the GPU, if that is read-only.
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        torch.autograd.graph.increment_version(value)
    elif is_on_gpu(value) and gpu_array(value).is_read_only:
        raise ValueError("an output is read-only; pass a writable array")


def numpy_dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name, name))


def _to_numpy(value: Any) -> np.ndarray[Any, Any]:
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(value, torch.Tensor)
    if not (value.is_cpu if is_tensor else is_on_host(value)):
        raise ValueError("is not in host memory; the simulator takes numpy arrays and CPU tensors")
    if torch is None or not is_tensor:
        return np.from_dlpack(value)
    check_tensor(torch, value)
    if not value.is_floating_point():
        return value.numpy()
    # torch hands bf16 and fp8 to numpy only as integers.
    bits = value.detach().view(getattr(torch, f"int{8 * value.element_size()}"))
    return bits.numpy().view(numpy_dtype(_torch_dtype(value)))


def _torch_dtype(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")
