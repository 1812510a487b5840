"""TMA descriptors: what the compiler asks of one, the hardware's rules for its tensor, and its encoding."""

import ctypes
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.runtime import _driver, _triton
from tilewright.runtime._arrays import Array
from tilewright.runtime._elements import ELEMENTS

UNIT = 16  # TMA addresses global memory in units of this many bytes.
BYTES = 128
USES = ("load", "store", "store with edge")
SWIZZLES = (0, 32, 64, 128)  # In the order of the driver's CUtensorMapSwizzle.
# In the order of the driver's CUtensorMapDataType.
DATA_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16")
MOST_DIMENSIONS = 5
# A window's outer dimensions each have this many steps. The inner one's is a unit, and the outer one's is all
# of the inner one's. Addresses wrap at 2**64, so together they reach every unit.
WINDOW_DIMENSIONS, WINDOW_STEPS = 2, 2**30
_LONGEST = 2**31 - 1  # Coordinates are int32.
_FARTHEST = 2**40
_MOST_CACHED = 1024
_NO_INTERLEAVE, _PROMOTE_128_BYTES = 0, 2  # The driver's numbers for what the launcher chooses too.

Extents = tuple[int, ...]
Encoder = Callable[[int, Extents, Extents], Any]

_host_spares: dict[tuple[int, int, bool, int], np.ndarray[Any, Any]] = {}


def data_type(element: str, signed: bool) -> str:
    """The one of DATA_TYPES that a descriptor of these elements has."""
    if element in DATA_TYPES and element[0] != "u":
        return element
    size = ELEMENTS[element].size
    return f"{'s' if signed and size >= 4 else 'u'}{8 * size}"


class Geometry(NamedTuple):
    """A tensor as the hardware sees it, outermost dimension first. Strides count elements.

    The hardware cannot describe a tensor with no elements. One unit of spare memory stands in for it.
    """

    is_spare: bool
    shape: Extents
    strides: Extents
    box: Extents


class Descriptor(NamedTuple):
    """What a kernel needs of one descriptor."""

    element: str
    axes: Extents  # The array's axes, from the hardware's outermost to its innermost.
    box: Extents  # In the same order.
    swizzle: int
    signed: bool
    nan: bool
    use: str
    # For a window, which language/_collective/ragged.py explains: its extent along each of `axes`, or 0 for
    # the array's. `axes` then leaves out its two outer dimensions, and the array may have others.
    window: Extents = ()

    @classmethod
    def read(cls, element: str, entry: Mapping[str, Any]) -> "Descriptor":
        """From the compiler's entry, whose "axes" may give the array's axis for each of its dimensions."""
        order = entry["order"][::-1]
        origin = entry.get("derived", entry)
        axes, window = origin.get("axes", range(len(order))), origin.get("window", ())
        outer = WINDOW_DIMENSIONS if window else 0
        own = [dim - outer for dim in order[outer:]]
        return cls(
            element,
            tuple(axes[dim] for dim in own),
            tuple(entry["box"][dim] for dim in order),
            entry["swizzle"],
            bool(entry["signed"]),
            bool(entry["nan"]),
            entry["use"],
            tuple(window[dim] for dim in own) if window else (),
        )

    @property
    def is_valid(self) -> bool:
        """Whether the hardware has such a descriptor."""
        return (
            self.element in ELEMENTS
            and 1 <= len(self.axes) <= len(self.box) <= MOST_DIMENSIONS
            and all(type(n) is int and 0 <= n <= _LONGEST for n in (*self.axes, *self.window))
            and len(set(self.axes)) == len(self.axes)
            and (bool(self.window) or max(self.axes) < len(self.axes))
            and all(type(side) is int and 1 <= side <= 256 for side in self.box)
            and self.swizzle in SWIZZLES
            and self.use in USES
        )

    @property
    def size(self) -> int:
        return ELEMENTS[self.element].size

    @property
    def data_type(self) -> str:
        return data_type(self.element, self.signed)

    @property
    def spare_byte(self) -> int:
        """What spare memory holds, so that a load of it gives the fill."""
        return 0xFF if self.nan else 0

    def geometry(self, address: int, shape: Sequence[int], strides: Sequence[int]) -> Geometry:
        """Raises ValueError, with the rest of a sentence about the array, if TMA cannot use it."""
        if self.window:
            return self._window_geometry(address, shape, strides)
        if len(shape) != len(self.axes):
            raise ValueError(f"must have rank {len(self.axes)}, but has shape {tuple(shape)}")
        unit, (*outer, inner) = UNIT // self.size, self.axes
        length = shape[inner] - shape[inner] % unit * (self.use == "store with edge")
        if 0 not in shape:
            self._check(address, shape, strides)
        if 0 in shape or not length:
            return self._spare_geometry
        # The stride of an extent of 1 is arbitrary, and the hardware checks it all the same.
        steps = (strides[axis] if shape[axis] > 1 else length + -length % unit for axis in outer)
        return Geometry(False, (*(shape[axis] for axis in outer), length), (*steps, 1), self.box)

    @property
    def _spare_geometry(self) -> Geometry:
        unit, outer = UNIT // self.size, len(self.box) - 1
        return Geometry(True, (*[1] * outer, unit), (*[unit] * outer, 1), self.box)

    def _window_geometry(self, address: int, shape: Sequence[int], strides: Sequence[int]) -> Geometry:
        if len(shape) <= max(self.axes):
            raise ValueError(f"must have an axis {max(self.axes)}, but has shape {tuple(shape)}")
        if 0 in shape:
            return self._spare_geometry
        self._check(address, shape, strides)
        unit = UNIT // self.size
        extents = (fixed or shape[axis] for axis, fixed in zip(self.axes, self.window, strict=True))
        # The kernel takes the same stride for an extent of 1.
        steps = (strides[axis] if shape[axis] > 1 else unit for axis in self.axes[:-1])
        return Geometry(
            False, (WINDOW_STEPS, WINDOW_STEPS, *extents), (WINDOW_STEPS * unit, unit, *steps, 1), self.box
        )

    def _check(self, address: int, shape: Sequence[int], strides: Sequence[int]) -> None:
        unit, inner = UNIT // self.size, self.axes[-1]
        outer = [axis for axis in range(len(shape)) if axis != inner]
        if strides[inner] != 1 and shape[inner] > 1:
            raise ValueError(
                f"has a stride of {strides[inner]} elements along axis {inner}, but TMA needs 1 along the "
                "fastest dimension of its buffer; pass a contiguous copy, or transpose the buffer"
            )
        if address % UNIT:
            raise ValueError(
                f"starts {address % UNIT} bytes past a multiple of {UNIT}, but TMA needs an address that is "
                "one; pass a copy, or load it with cp.async"
            )
        for axis in outer:
            step = strides[axis] * self.size
            if shape[axis] > 1 and (step % UNIT or not 0 <= step < _FARTHEST):
                raise ValueError(
                    f"has a stride of {step} bytes along axis {axis}, but TMA needs a multiple of {UNIT} "
                    f"from 0 to 2**40; pad the rows to a multiple of {unit} elements, or use cp.async"
                )
        if max(shape) > _LONGEST:
            raise ValueError(f"has shape {tuple(shape)}, but TMA counts to 2**31 - 1; give it one more axis")
        if self.use == "store" and shape[inner] % unit and not any(self.window[-1:]):
            raise ValueError(
                f"has rows of {shape[inner] * self.size} bytes, but a TMA store would overwrite what follows "
                f"them, up to a multiple of {UNIT}; pad the rows to a multiple of {unit} elements"
            )

    def for_simulator(self, array: np.ndarray[Any, Any], view: tuple[Extents, Extents] | None = None) -> Any:
        """The `tw.sim.TensorMap` of a numpy array, or of another shape and strides from its address."""
        from tilewright import sim

        shape, strides = view or (array.shape, tuple(stride // self.size for stride in array.strides))
        geometry = self.geometry(array.ctypes.data, shape, strides)
        return sim.TensorMap(
            self._host_spare(array) if geometry.is_spare else array,
            geometry.box,
            swizzle=self.swizzle,
            fill="nan" if self.nan else "zero",
            dtype=self.data_type,
            shape=geometry.shape,
            strides=[stride * self.size for stride in geometry.strides],
        )

    def _host_spare(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """Each array has its own, or two stores would race. It lives as long as the array's memory."""
        from tilewright.sim._arguments import owner_of

        owner = owner_of(array)
        key = id(owner), array.ctypes.data, self.use == "load", self.spare_byte
        if key not in _host_spares:
            _host_spares[key] = aligned_bytes(UNIT, self.spare_byte)
            weakref.finalize(owner, _host_spares.pop, key, None)
        return _host_spares[key]

    def gpu_address(self, device: int, address: int, geometry: Geometry) -> int:
        if not geometry.is_spare:
            return address
        return int(_gpu_spare(device, self.use == "load", self.spare_byte).data_ptr())

    def encoder(self, device: int) -> Encoder:
        """Returns a cached function from an address, shape and strides to what the launcher takes."""
        encode = _triton.tensor_map_encoder()
        kind = SWIZZLES.index(self.swizzle), self.size, DATA_TYPES.index(self.data_type)

        @functools.lru_cache(maxsize=_MOST_CACHED)
        def tensor_map(address: int, shape: Extents, strides: Extents) -> Any:
            geometry = self.geometry(address, shape, strides)
            start = self.gpu_address(device, address, geometry)
            with _driver.context(device):
                return encode(start, *kind, geometry.box, geometry.shape, geometry.strides, int(self.nan))

        return tensor_map


def make_table(descriptor: Descriptor, arrays: Sequence[Array]) -> Any:
    """The encoded descriptors of arrays on one device, as rows of a uint8 array there."""
    table = aligned_bytes(len(arrays) * BYTES).reshape(-1, BYTES)
    is_simulated = isinstance(arrays[0].data, np.ndarray)
    for index, (row, array) in enumerate(zip(table, arrays, strict=True)):
        try:
            if is_simulated:
                row[:] = descriptor.for_simulator(array.data).to_array()
            else:
                if array.is_read_only and descriptor.use != "load":
                    raise ValueError("is read-only; pass a writable array, or make the table load_only")
                with _driver.context(array.data.get_device()):
                    _encode_into(row, descriptor, array)
        except ValueError as error:
            raise ValueError(f"tensor {index} {error}") from None
    if is_simulated:
        return table
    import torch

    return torch.from_numpy(table).to(arrays[0].data.device)


def _encode_into(row: np.ndarray[Any, Any], descriptor: Descriptor, array: Array) -> None:
    """Asks the driver, since the launcher's own encoder does not give the bytes out."""
    geometry = descriptor.geometry(array.address, array.shape, array.strides)
    rank = len(geometry.shape)

    def innermost_first(kind: Any, values: Sequence[int]) -> Any:
        return (kind * rank)(*values[::-1])

    status = _driver.library().cuTensorMapEncodeTiled(
        ctypes.c_void_p(row.ctypes.data),
        DATA_TYPES.index(descriptor.data_type),
        rank,
        ctypes.c_void_p(descriptor.gpu_address(array.data.get_device(), array.address, geometry)),
        innermost_first(ctypes.c_uint64, geometry.shape),
        innermost_first(ctypes.c_uint64, [stride * descriptor.size for stride in geometry.strides[:-1]]),
        innermost_first(ctypes.c_uint32, geometry.box),
        innermost_first(ctypes.c_uint32, [1] * rank),
        _NO_INTERLEAVE,
        SWIZZLES.index(descriptor.swizzle),
        _PROMOTE_128_BYTES,
        int(descriptor.nan),
    )
    if status:
        raise ValueError(f"cannot be described: cuTensorMapEncodeTiled gave the error {status}")


def aligned_bytes(count: int, byte: int = 0) -> np.ndarray[Any, Any]:
    memory = np.full(count + BYTES, byte, np.uint8)
    return memory[-memory.ctypes.data % BYTES :][:count]


@functools.cache
def _gpu_spare(device: int, is_read_only: bool, byte: int) -> Any:
    import torch

    return torch.tensor([byte] * UNIT, dtype=torch.uint8, device=f"cuda:{device}")
