"""The little that the ops need of torch tensors and numpy arrays alike."""

import functools
import sys
from typing import Any

import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright.runtime._arrays import gpu_array, host_array, is_on_host

# The simulator runs blocks one after the other. A few of them still walk through a persistent loop.
_SIMULATED_MULTIPROCESSORS = 4


def on_gpu(**arrays: Any) -> bool:
    """True for CUDA tensors, and False for numpy arrays. Raises TypeError for a mixture or anything else."""
    if all(getattr(array, "is_cuda", False) for array in arrays.values()):
        return True
    if all(isinstance(array, np.ndarray) for array in arrays.values()):
        return False
    kinds = (
        f"{name} is a {type(array).__name__} on {getattr(array, 'device', 'the host')}"
        for name, array in arrays.items()
    )
    raise TypeError(f"{', '.join(kinds)}; pass CUDA tensors for the GPU, or numpy arrays for the simulator")


def is_foreign(value: Any) -> bool:
    """Whether a value is an array of another framework than numpy and torch."""
    return (
        hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray) and not hasattr(value, "is_cuda")
    )


def known(value: Any) -> Any:
    """Views a foreign array, through DLPack, as a numpy array or a CUDA tensor. All else stays as it is."""
    return (host_array if is_on_host(value) else gpu_array)(value).data if is_foreign(value) else value


def dtype_name(dtype: Any) -> str:
    """The common name of a dtype of torch, numpy or Tilewright, such as "bfloat16"."""
    if isinstance(dtype, (tw.DType, str)) or type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    return np.dtype(dtype).name


def type_name(dtype: Any, argument: str) -> str:
    """The same for a user's argument, which must be a type that kernels have."""
    try:
        name = dtype_name(dtype)
    except (TypeError, ValueError):
        name = ""
    if not isinstance(getattr(tw, "bool_" if name == "bool" else name, None), tw.DType):
        raise TypeError(
            f"{argument} is {dtype!r}, which kernels lack; use an element type such as tw.float32"
        )
    return name


def strides_of(array: Any) -> tuple[int, ...]:
    """In elements."""
    if isinstance(array, np.ndarray):
        return tuple(stride // array.itemsize for stride in array.strides)
    return tuple(array.stride())


def address_of(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr())


def empty(shape: tuple[int, ...], dtype: str, like: Any) -> Any:
    """A new row-major array, of the kind and on the device of `like`."""
    if isinstance(like, np.ndarray):
        return np.empty(shape, getattr(ml_dtypes, dtype, dtype))
    return like.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))


def multiprocessors(like: Any) -> int:
    """The blocks that can run at once, one to a multiprocessor, where `like` lies."""
    return multiprocessors_of(None if isinstance(like, np.ndarray) else like.get_device())


@functools.cache
def multiprocessors_of(device: int | None) -> int:
    """The same for a GPU by its number, or with None for the simulator."""
    if device is None:
        return _SIMULATED_MULTIPROCESSORS
    return int(sys.modules["torch"].cuda.get_device_properties(device).multi_processor_count)


def launch(kernel: tw.KernelFunction, grid: int | tuple[int, ...], *args: Any, **keywords: Any) -> None:
    """Runs a kernel where its first argument lies."""
    (kernel.simulate if isinstance(args[0], np.ndarray) else kernel)[grid](*args, **keywords)
