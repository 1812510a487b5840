"""The little that the ops need of torch tensors and numpy arrays alike."""

import functools
import sys
from typing import Any

import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright.runtime._arrays import gpu_array, host_array, is_on_host
from tilewright.runtime._modes import is_simulating

# The simulator runs blocks one after the other. A few of them still walk through a persistent loop.
_SIMULATED_MULTIPROCESSORS = 4

SIMULATED = -1  # The device of a CPU tensor, as torch numbers it.
WHERE_TO_RUN = (
    "pass tensors on one GPU, or to simulate numpy arrays, or CPU tensors in `with tw.simulating():`"
)


def is_simulated_tensor(value: Any) -> bool:
    return getattr(value, "is_cpu", False) and is_simulating()


def place_name(device: int | str) -> str:
    return device if isinstance(device, str) else "cpu" if device == SIMULATED else f"cuda:{device}"


def check_places(**arrays: Any) -> None:
    """Raises TypeError unless all are CUDA tensors, all numpy arrays, or all CPU tensors that simulate."""
    values = arrays.values()
    if (
        all(getattr(array, "is_cuda", False) for array in values)
        or all(isinstance(array, np.ndarray) for array in values)
        or all(map(is_simulated_tensor, values))
    ):
        return
    kinds = (
        f"{name} is a {type(array).__name__} on {getattr(array, 'device', 'the host')}"
        for name, array in arrays.items()
    )
    raise TypeError(f"{', '.join(kinds)}; {WHERE_TO_RUN}")


def autocast_type(torch: Any, value: Any) -> Any:
    """The type to which `torch.autocast` would convert an operand of a product, or None if it stays."""
    if not isinstance(value, torch.Tensor) or value.dtype not in (
        torch.float32,
        torch.float16,
        torch.bfloat16,
    ):
        return None
    place = "cuda" if value.is_cuda else "cpu"
    dtype = torch.get_autocast_dtype(place) if torch.is_autocast_enabled(place) else value.dtype
    return None if dtype == value.dtype else dtype


def is_foreign(value: Any) -> bool:
    """Whether a value is an array of another framework than numpy and torch."""
    return (
        hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray) and not hasattr(value, "is_cuda")
    )


def known(value: Any) -> Any:
    """Views a foreign array, through DLPack, as a numpy array or a CUDA tensor. All else stays as it is."""
    return (host_array if is_on_host(value) else gpu_array)(value).data if is_foreign(value) else value


def attributes_of(instance: Any) -> dict[str, Any]:
    """All that is set on an object that may hold arrays, in its dictionary or in slots."""
    state: Any = object.__getstate__(instance)
    own, slots = state if isinstance(state, tuple) else (state, None)
    return {**(own or {}), **(slots or {})}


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
    return multiprocessors_of(SIMULATED if isinstance(like, np.ndarray) else like.get_device())


@functools.cache
def multiprocessors_of(device: int) -> int:
    """The same for a GPU by its number, or for the simulator."""
    if device == SIMULATED:
        return _SIMULATED_MULTIPROCESSORS
    return int(sys.modules["torch"].cuda.get_device_properties(device).multi_processor_count)


def launch(kernel: tw.KernelFunction, grid: int | tuple[int, ...], *args: Any, **keywords: Any) -> None:
    """Runs a kernel where its first argument lies."""
    (kernel.simulate if isinstance(args[0], np.ndarray) else kernel)[grid](*args, **keywords)
