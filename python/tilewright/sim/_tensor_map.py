"""TMA descriptors. The 128 bytes are in the simulator's own format, as opaque as the driver's."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from ._arguments import aligned, expose
from ._errors import LaunchError
from ._types import SIZES, Array

BYTES = 128
CHUNK = 16  # TMA moves, swizzles and clips in units of this many bytes
_MAGIC = b"tw.map"
_MAX_RANK = 5
# The fields have the names and the encodings of `tensormap.replace`.
RECORD = np.dtype(
    [
        ("magic", "S8"),
        ("global_address", "i8"),
        ("global_stride", "i8", _MAX_RANK - 1),
        ("global_dim", "i8", _MAX_RANK),
        ("box_dim", "u4", _MAX_RANK),
        ("element_stride", "u1", _MAX_RANK),
        *((name, "u1") for name in ("rank", "elemtype", "interleave_layout", "swizzle_mode", "fill_mode")),
        ("unused", "u1", 10),
    ]
)
_SWIZZLES = (0, 32, 64, 128)
_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32ftz", "f64", "bf16", "tf32", "tf32ftz")
_NUMPY_TYPES = {
    "int32": "s32",
    "int64": "s64",
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
    "bfloat16": "bf16",
}


class Fields(NamedTuple):
    """A tensor map's contents, innermost dimension first. Strides are in bytes."""

    address: int
    type: str
    swizzle: int
    fills_nan: bool
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    steps: tuple[int, ...]

    @property
    def element(self) -> str:
        return self.type.removesuffix("ftz").replace("tf32", "f32")

    @property
    def size(self) -> int:
        return SIZES[self.element]

    def encode(self) -> bytes:
        record = np.zeros((), RECORD)
        lists = {
            "global_dim": self.shape,
            "global_stride": self.strides[1:],
            "box_dim": self.box,
            "element_stride": self.steps,
        }
        for name, values in lists.items():
            record[name][: len(values)] = values
        record["rank"], record["elemtype"] = len(self.shape) - 1, _TYPES.index(self.type)
        record["swizzle_mode"], record["fill_mode"] = _SWIZZLES.index(self.swizzle), self.fills_nan
        set_address(record, self.address)
        return record.tobytes()


def set_address(record: Array, address: int) -> None:
    record["magic"], record["global_address"] = _MAGIC, address


@lru_cache(maxsize=64)
def decode_map(raw: bytes) -> Fields | str:
    """The map's contents, or what is wrong with it."""
    record = np.frombuffer(raw, RECORD)[0]
    if record["magic"] != _MAGIC:
        return "these bytes are not from `tw.sim.TensorMap`"
    if (
        record["elemtype"] >= len(_TYPES)
        or record["swizzle_mode"] >= len(_SWIZZLES)
        or record["interleave_layout"]
    ):
        return "its type or swizzle is unknown, or it is interleaved, which is not simulated"
    rank, type_ = int(record["rank"]) + 1, _TYPES[record["elemtype"]]
    shape, box, steps = (
        tuple(record[name][:rank].tolist()) for name in ("global_dim", "box_dim", "element_stride")
    )
    swizzle, fills_nan = _SWIZZLES[record["swizzle_mode"]], bool(record["fill_mode"])
    fields = Fields(int(record["global_address"]), type_, swizzle, fills_nan, shape, (), box, steps)
    fields = fields._replace(strides=(fields.size, *record["global_stride"][: rank - 1].tolist()))
    return _fault(fields) or fields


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
        if dtype not in _TYPES or fill not in ("zero", "nan"):
            raise LaunchError(
                f"a tensor map's dtype is one of {', '.join(_TYPES)} and its fill zero or nan, not "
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
        if (fault := _fault(self._fields)) is not None:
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


def _fault(f: Fields) -> str | None:
    rank, row = len(f.shape), prod(f.box[:1]) * f.size
    if not 1 <= rank <= _MAX_RANK or {len(f.strides), len(f.box), len(f.steps)} != {rank}:
        return (
            f"the shape, the strides and the box need one rank from 1 to 5, not {rank}, {len(f.strides)} "
            f"and {len(f.box)}"
        )
    rules = {
        f"the address must be a multiple of 16, and is {f.address % CHUNK} past one": f.address % CHUNK == 0,
        f"each extent must be from 1 to 2**32, and the shape is {f.shape[::-1]}": all(
            1 <= n <= 2**32 for n in f.shape
        ),
        f"the last axis must be contiguous, and its stride is {f.strides[0]} bytes": f.strides[0] == f.size
        or f.shape[0] == 1,
        f"outer strides must be multiples of 16 bytes below 2**40, and are {f.strides[:0:-1]}": all(
            0 <= n < 2**40 and n % CHUNK == 0 for n in f.strides[1:]
        ),
        f"each extent of the box must be from 1 to 256, and it is {f.box[::-1]}": all(
            1 <= n <= 256 for n in f.box
        ),
        f"a row of the box must be a multiple of 16 bytes, and is {row}": row % CHUNK == 0,
        f"the swizzle must be 0, 32, 64 or 128 bytes, not {f.swizzle}": f.swizzle in _SWIZZLES,
        f"a row of the box has {row} bytes, more than the swizzle's {f.swizzle}": not f.swizzle
        or row <= f.swizzle,
        f"element strides must be from 1 to 8, and 1 on the last axis, not {f.steps[::-1]}": f.steps[0] == 1
        and all(1 <= n <= 8 for n in f.steps),
        f"only floats can be filled with NaN, not {f.type}": not f.fills_nan or "f" in f.type,
    }
    return next((rule for rule, holds in rules.items() if not holds), None)
