"""The calls into the CUDA driver that Triton's launcher does not make for us."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@functools.cache
def cuda_major() -> int | None:
    """The newest major release of CUDA whose cubins the driver loads; None if there is no driver."""
    version = ctypes.c_int()
    try:
        library().cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000 or None


def _call(name: str, *arguments: object) -> None:
    if status := getattr(library(), name)(*arguments):
        raise RuntimeError(f"the CUDA driver's {name} gave the error {status}")


@functools.cache
def _primary_context(device: int) -> ctypes.c_void_p:
    handle, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuDeviceGet", ctypes.byref(handle), device)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), handle)
    return context


@contextlib.contextmanager
def context(device: int) -> Iterator[None]:
    """Makes a device's context current. A new thread has none, even inside `torch.cuda.device`."""
    _call("cuCtxPushCurrent_v2", _primary_context(device))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))
