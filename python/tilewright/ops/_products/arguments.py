"""The arrays of a matrix product, as the host sees them: their types, their strides and their copies."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from tilewright.ops import _arrays
from tilewright.ops._products.config import CHUNK, ROW_BYTES
from tilewright.ops._products.kernel import copy_matrices
from tilewright.ops._products.plan import Loading
from tilewright.ops._products.regions import Region
from tilewright.ops.epilogue import _outputs
from tilewright.runtime._arrays import contiguous_axis

_FP8 = ("float8_e4m3fn", "float8_e5m2")
OUTPUT_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2} | dict.fromkeys(_FP8, 1)
LARGEST_EXTENT = 2**30 - 1  # Positions are int32, and a tile may overshoot.


class Array(NamedTuple):
    """All that the checks and the choice of a kernel need to know of an array."""

    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_aligned: bool  # To 16 bytes.
    device: str | int  # The number of its GPU or `_arrays.SIMULATED`, or where else it lies.

    @classmethod
    def of(cls, array: Any) -> "Array":
        if isinstance(array, np.ndarray):
            strides, address, device = _arrays.strides_of(array), array.ctypes.data, "numpy"
        else:
            strides, address = array.stride(), array.data_ptr()
            device = (
                array.get_device()
                if array.is_cuda or _arrays.is_simulated_tensor(array)
                else str(array.device)
            )
        return tuple.__new__(cls, (array.dtype, array.shape, strides, address % 16 == 0, device))

    def loading(self, depth_axis: int) -> Loading:
        """How the kernel will find this operand. The axis of K is -1 or -2."""
        size, rank = self.dtype.itemsize, len(self.shape)
        unit, steps = contiguous_axis(self.shape, self.strides)
        pitches = [step * size for step in steps]
        is_aligned = (self.is_aligned or 0 in self.shape) and all(pitch % 16 == 0 for pitch in pitches)
        depth, across = rank + depth_axis, rank - 3 - depth_axis
        if is_aligned and unit in (depth, across)[:size]:  # fp8 may not be flipped.
            return Loading(True, unit != depth, any(pitch % 32 for pitch in pitches))
        return Loading(by_tma=False)


def type_of_result(a: Array, b: Array, out: Array | None, given: str | None) -> str:
    left, right = _arrays.dtype_name(a.dtype), _arrays.dtype_name(b.dtype)
    if not (left in _FP8 and right in _FP8) and (left != right or left not in ("float16", "bfloat16")):
        raise TypeError(f"gemm cannot multiply {left} by {right}; make both float16, bfloat16 or fp8")
    if out is not None:
        if given not in (None, _arrays.dtype_name(out.dtype)):
            raise TypeError(f"out is {out.dtype}, but out_dtype is {given}; leave out_dtype out")
        given = _arrays.dtype_name(out.dtype)
    if given not in (None, *OUTPUT_BYTES):
        raise TypeError(f"gemm cannot give {given}; choose from {', '.join(OUTPUT_BYTES)}")
    return given or ("bfloat16" if left in _FP8 else left)


def check_untouched(out: Any, epilogue: Any, **read: Any) -> None:
    """Raises ValueError if `out`, or an output of the checked epilogue, overlaps an array that is read."""
    read = {name: array for name, array in read.items() if array is not None and 0 not in array.shape}
    stored = [("an output of the epilogue", _arrays.known(array)) for array in _outputs(epilogue)]
    for (name, output), other in itertools.product([("out", out), *stored], read):
        if 0 not in output.shape:
            gap = _arrays.address_of(read[other]) - _arrays.address_of(output)
            Region(name, Array.of(output)).check_apart(Region(other, Array.of(read[other])), gap)


def aligned_copy(x: Any) -> Any:
    """A row-major copy whose rows start at multiples of 128 bytes."""
    *batch, rows, columns = x.shape
    padded = columns + -columns % (ROW_BYTES // x.itemsize)
    copy = _arrays.empty((*batch, rows, padded), _arrays.dtype_name(x.dtype), x)
    _arrays.launch(copy_matrices, math.prod(batch) * -(-rows // CHUNK) * -(-padded // CHUNK), x, copy)
    return copy[..., :columns]


def forwards(x: Any) -> Any:
    """A copy of `x` if it runs backwards. Only numpy has negative strides."""
    return x.copy() if isinstance(x, np.ndarray) and min(x.strides, default=0) < 0 else x
