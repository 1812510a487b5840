"""TMA descriptors, as arguments."""

from collections.abc import Sequence

import numpy as np

from ._arguments import aligned, expose
from ._base.errors import LaunchError
from ._base.maps import BYTES, CHUNK, TYPES, Fields, broken_rule
from ._base.types import Array

_NUMPY_TYPES = {
    "int32": "s32",
    "int64": "s64",
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
    "bfloat16": "bf16",
}


class TensorMap:
    """A TMA descriptor of `array`. Pass it as an argument, or put `to_array()` in global memory.

    Dimensions are listed outermost first, as numpy lists them.

    Args:
        array: The tensor. Its last axis is contiguous; its address and other strides are multiples of 16.
        box: The extents of the tile that one copy moves.
        swizzle: The span of the swizzle in bytes: 0 (none), 32, 64 or 128.
        fill: What a load gives outside the tensor: "zero" or "nan".
        dtype: The hardware's element type, which decides reductions: u8, u16, u32, s32, u64, s64, f16,
            bf16, f32, f64, f32ftz, tf32 or tf32ftz. By default the array's, or else unsigned of its size.
        shape, strides: Replace the array's own; strides are in bytes.
        element_strides: Copies take every n-th element of each outer dimension.

    Raises:
        LaunchError: The hardware would refuse the map. The message gives the rule.
    """

    def __init__(
        self,
        array: Array,
        box: Sequence[int],
        *,
        swizzle: int = 0,
        fill: str = "zero",
        dtype: str | None = None,
        shape: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        element_strides: Sequence[int] | None = None,
    ) -> None:
        if not isinstance(array, np.ndarray):
            raise LaunchError(f"a tensor map describes a numpy array, not a {type(array).__name__}")
        self.array = array
        dtype = dtype or _NUMPY_TYPES.get(array.dtype.name, f"u{8 * array.itemsize}")
        if dtype not in TYPES or fill not in ("zero", "nan"):
            raise LaunchError(
                f"a tensor map's dtype is one of {', '.join(TYPES)} and its fill zero or nan, not "
                f"{dtype} and {fill}"
            )
        lists = (
            array.shape if shape is None else shape,
            array.strides if strides is None else strides,
            box,
            [1] * len(box) if element_strides is None else element_strides,
        )
        extents, byte_strides, tile, steps = (tuple(int(n) for n in reversed(part)) for part in lists)
        self._fields = Fields(
            array.ctypes.data, dtype, swizzle, fill == "nan", extents, byte_strides, tile, steps
        )
        if (fault := broken_rule(self._fields)) is not None:
            raise LaunchError(f"the hardware refuses this tensor map: {fault}")

    @property
    def _overhang(self) -> int:
        """The bytes past the end of a row that a store overwrites."""
        return -self._fields.shape[0] * self._fields.size % CHUNK

    def to_array(self) -> Array:
        """The descriptor as 128 aligned bytes. It stays valid while you keep the tensor alive."""
        expose(self.array, self._overhang)
        result = aligned(BYTES)
        result[:] = np.frombuffer(self._fields.encode(), np.uint8)
        return result
