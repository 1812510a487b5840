"""Shows torch's tensors to the simulator, for one launch.

A Triton kernel gets bare pointers, and may step outside the view that it was given. So each pointer reaches
its tensor's whole storage.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from tilewright import sim
from tilewright.sim._arguments import Interior
from tilewright.sim._base.types import Array
from tilewright.triton import _cuda


class HostMemory:
    """If the kernel `sees_addresses` as numbers, they are those that `data_ptr()` gives."""

    def __init__(self, sees_addresses: bool) -> None:
        self._sees_addresses = sees_addresses
        # Each storage, its copy on the host or itself, and that one's bytes.
        self._wholes: dict[int, tuple[Any, Any, Array]] = {}

    def view(self, name: str, value: Any, size: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
        """An array of unsigned elements of `size` bytes that starts where a tensor or an address points."""
        while (
            not isinstance(value, torch.Tensor) and getattr(value, "base", None) is not None
        ):  # From `reinterpret`.
            value = value.base
        if isinstance(value, torch.Tensor):
            storage = value.untyped_storage()
            offset = value.storage_offset() * value.element_size()
        elif not (isinstance(value, int) or hasattr(value, "data_ptr")):
            raise TypeError(f"argument `{name}` is a pointer, and cannot take {value!r}; pass a tensor")
        else:
            address = value if isinstance(value, int) else value.data_ptr()
            storage = self._holder_of(name, address)
            offset = address - storage.data_ptr()
        whole = self._bytes_of(name, storage)
        first = _at(whole.ctypes.data + offset, size).view(f"u{size}")
        array = np.lib.stride_tricks.as_strided(first, shape, [size * step for step in strides]).view(
            Interior
        )
        array.whole, array.is_tagged = whole, not self._sees_addresses
        return array

    def expose_all(self) -> None:
        """Lets the kernel follow any address that the program has asked a tensor for."""
        for storage in _cuda.addressed_storages():
            sim.address(self._bytes_of("", storage))

    def saved(self) -> Callable[[], None]:
        """Returns a function that puts back what all the arrays so far hold now."""
        copies = [(whole, whole.copy()) for _, _, whole in self._wholes.values()]

        def restore() -> None:
            for whole, copy in copies:
                whole[:] = copy

        return restore

    def write_back(self) -> None:
        for storage, copy, _ in self._wholes.values():
            if copy is not storage:
                storage.copy_(copy)

    def _bytes_of(self, name: str, storage: Any) -> Array:
        if storage._cdata not in self._wholes:
            if storage.device.type not in ("cpu", "cuda"):
                raise ValueError(f"argument `{name}` is on the device '{storage.device}'; pass a CUDA tensor")
            copy = storage if storage.device.type == "cpu" else storage.cpu()
            address = copy.data_ptr() or ctypes.addressof(_NOTHING)
            self._wholes[storage._cdata] = storage, copy, _at(address, copy.nbytes())
        return self._wholes[storage._cdata][2]

    def _holder_of(self, name: str, address: int) -> Any:
        for storage in _cuda.addressed_storages():
            if 0 <= address - storage.data_ptr() < storage.nbytes():
                return storage
        raise ValueError(
            f"argument `{name}` is the address {address:#x}, which lies in no tensor that the simulator "
            "knows; pass the tensor itself"
        )


_NOTHING = (ctypes.c_longdouble * 2)()  # Where an empty tensor points. It is aligned to 16 bytes.


def _at(address: int, count: int) -> Array:
    """Unlike `Tensor.numpy`, this leaves a storage free to be resized."""
    return np.frombuffer((ctypes.c_uint8 * count).from_address(address), np.uint8)
