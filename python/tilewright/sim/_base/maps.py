"""The 128 bytes of a TMA descriptor, in the simulator's own format, as opaque as the driver's."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from .types import SIZES

BYTES = 128
CHUNK = 16  # TMA moves, swizzles and clips in units of this many bytes
MAGIC = b"tw.map\0\0"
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
TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32ftz", "f64", "bf16", "tf32", "tf32ftz")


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
        record["rank"], record["elemtype"] = len(self.shape) - 1, TYPES.index(self.type)
        record["swizzle_mode"], record["fill_mode"] = _SWIZZLES.index(self.swizzle), self.fills_nan
        record["magic"], record["global_address"] = MAGIC, self.address
        return record.tobytes()


@lru_cache(maxsize=64)
def decode_map(raw: bytes) -> Fields | str:
    """The map's contents, or what is wrong with it."""
    record = np.frombuffer(raw, RECORD)[0]
    if not raw.startswith(MAGIC):
        return "these bytes are not from `tw.sim.TensorMap`"
    if (
        record["elemtype"] >= len(TYPES)
        or record["swizzle_mode"] >= len(_SWIZZLES)
        or record["interleave_layout"]
    ):
        return "its type or swizzle is unknown, or it is interleaved, which is not simulated"
    if record["rank"] >= _MAX_RANK:
        return f"its rank is {int(record['rank']) + 1}, and can be {_MAX_RANK} at most"
    rank, type_ = int(record["rank"]) + 1, TYPES[record["elemtype"]]
    shape, box, steps = (
        tuple(record[name][:rank].tolist()) for name in ("global_dim", "box_dim", "element_stride")
    )
    swizzle, fills_nan = _SWIZZLES[record["swizzle_mode"]], bool(record["fill_mode"])
    fields = Fields(int(record["global_address"]), type_, swizzle, fills_nan, shape, (), box, steps)
    fields = fields._replace(strides=(fields.size, *record["global_stride"][: rank - 1].tolist()))
    return broken_rule(fields) or fields


def broken_rule(f: Fields) -> str | None:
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
