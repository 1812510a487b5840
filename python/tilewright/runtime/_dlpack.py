"""Brings another framework's array into torch, with a look at what torch would abort on or ignore."""

import ctypes
from typing import Any

_READ_ONLY = 1
_BACKWARDS = 2**56  # Some producers divide a negative stride as an unsigned number.


class _Tensor(ctypes.Structure):
    """DLPack's DLTensor, with which its unversioned capsule starts."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )


class _Versioned(ctypes.Structure):
    """DLPack's DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Inspected:
    """Stands between an array and torch, and reads the capsule on its way."""

    def __init__(self, array: Any) -> None:
        self._array, self.is_read_only = array, False

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._array.__dlpack__(**options)
        name = _name_of(capsule)
        if name == b"dltensor_versioned":
            managed = _Versioned.from_address(_pointer_of(capsule, name))
            tensor, self.is_read_only = managed.tensor, bool(managed.flags & _READ_ONLY)
        else:
            tensor = _Tensor.from_address(_pointer_of(capsule, b"dltensor"))
        for axis in range(tensor.ndim if tensor.strides else 0):
            if not 0 <= tensor.strides[axis] < _BACKWARDS:
                raise ValueError(f"has a negative stride along axis {axis}; pass a contiguous copy")
        return capsule


def to_torch(torch: Any, array: Any) -> tuple[Any, bool]:
    """A tensor on the same memory, and whether that is read-only.

    Raises ValueError, with a text that follows the argument's name.
    """
    inspected = _Inspected(array)
    try:
        return torch.from_dlpack(inspected), inspected.is_read_only
    except BufferError as error:
        raise ValueError(f"cannot be shared through DLPack ({error}); pass a copy") from None
