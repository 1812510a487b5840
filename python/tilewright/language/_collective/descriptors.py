"""The descriptors through which TMA reaches a tensor. They follow from the tensor and the buffer."""

from functools import partial
from typing import Any, NamedTuple

from tilewright.compiler._types import Boxes
from tilewright.language._collective.ragged import (
    Part,
    RaggedTile,
    check_start,
    coordinate,
    declare_descriptor,
)
from tilewright.language._core import dtypes as types
from tilewright.language._core import ir, ods
from tilewright.language._core.answers import boxes_of, checked_type
from tilewright.language._core.trace import KernelError, Value, check_choice, current, op
from tilewright.language._tiles.convert import as_constant, cast, describe
from tilewright.language._tiles.expectations import expect
from tilewright.language._tiles.shared import SharedBuffer
from tilewright.language._tiles.tensor import Position, Tensor, _sequence, _signed
from tilewright.language._tiles.tile import Tile
from tilewright.runtime._descriptors import UNIT, data_type


class Descriptor(Value):
    """A descriptor in global memory, which TMA takes in place of a tensor. `tw.descriptors` makes them.

    Args:
        pointer: The address of its 128 bytes.
        buffer: A buffer like those that it fills or stores.
        rank: The dimensions of its tensor. By default, those of the buffer.
    """

    __module__ = "tilewright"

    def __init__(self, pointer: Tile, buffer: SharedBuffer, *, rank: int | None = None) -> None:
        if not isinstance(pointer, Tile) or pointer.shape or not pointer.dtype.element:
            raise KernelError(
                f"a descriptor lies at one pointer, but got {describe(pointer)}; use table[i].ptr"
            )
        buffer = as_buffer(buffer[0] if getattr(buffer, "slots", 0) else buffer)
        rank = len(buffer.shape) if rank is None else as_constant(rank, "the rank")
        kind, dtype = descriptor_type(buffer, rank), buffer.dtype
        boxes, element = boxes_of(kind), data_type(dtype._runtime_name, dtype.kind == "int")
        box = [boxes.extents[dim] for dim in boxes.order] + [1] * (rank - len(buffer.shape))
        expect(f"tensormap.{element}", pointer, boxes.swizzle, *box)
        super().__init__(op(ods.hopper.descriptor_at, [pointer], [kind]).result)

    def __repr__(self) -> str:
        return "a descriptor"

    def prefetch(self) -> None:
        """Brings it into TMA's cache. A kernel does this at its start for the descriptors of its tensors."""
        op(ods.hopper.descriptor_prefetch, [self])


class Located(NamedTuple):
    """The operands that name a tile of a tensor."""

    descriptor: Any
    coordinates: list[Tile]
    # For a store to rows that may end within a unit: the pointer, extents and strides.
    edge: tuple[Tile | None, list[Tile], list[Tile]] = (None, [], [])
    rest: Part | None = None  # For a store to a view: what the descriptor leaves out.


def as_buffer(value: Any) -> SharedBuffer:
    if not isinstance(value, SharedBuffer):
        raise KernelError(
            f"this copy takes a buffer in shared memory, but got {describe(value)}; use tw.shared"
        )
    return value._one()


def check_element(source: types.DType, buffer: SharedBuffer) -> None:
    if source != buffer.dtype:
        raise KernelError(
            f"a copy does not convert, but global memory has {source} and the buffer {buffer.dtype}; give "
            f"the buffer the type {source}"
        )


def descriptor_type(buffer: SharedBuffer, rank: int, nan: bool = False, as_bits: bool = False) -> ir.Type:
    return descriptor_for(buffer._type, rank, buffer.dtype.kind == "int" and not as_bits, nan)


def descriptor_for(buffer: ir.Type, rank: int, is_signed: bool, nan: bool) -> ir.Type:
    return checked_type(f"!hopper.descriptor<{buffer}, rank = {rank}{', signed' * is_signed}{', nan' * nan}>")


def plan(buffer: SharedBuffer) -> Boxes:
    return boxes_of(descriptor_type(buffer, len(buffer.shape)))


def locate(
    source: Any,
    at: Position,
    buffer: SharedBuffer,
    *,
    is_store: bool,
    fill: str = "zero",
    as_bits: bool = False,
) -> Located:
    """Finds or declares the descriptor for copies between `source` and buffers like this one."""
    check_choice("fill", fill, ("zero", "nan"))
    starts = [_signed(start, "a position") for start in _sequence(at)]
    if isinstance(source, Descriptor):
        if fill != "zero":
            raise KernelError("a descriptor in memory has a fill of its own; pass fill= to tw.descriptors")
        return Located(source, [coordinate(start) for start in starts])
    _check_view(source, starts, buffer)
    root, fastest = source._root, plan(buffer).order[0]
    if root.parameter is None or not source._is_whole:
        tile = RaggedTile(source, starts, buffer.shape, fastest)
        kind = descriptor_type(buffer, tile.rank, fill == "nan", as_bits)
        if not is_store:
            return Located(*tile.load(kind))
        descriptor, coordinates, rest = tile.store(kind)
        return Located(descriptor, coordinates, rest=rest)

    axes, positions = source._in_root(starts)
    coordinates = [coordinate(position) for position in positions]
    kind = descriptor_type(buffer, len(axes), fill == "nan", as_bits)
    inner = axes[len(axes) - len(buffer.shape) + fastest]
    start, size = positions[axes.index(inner)], buffer.dtype.itemsize
    if isinstance(start, int):
        check_start(root.parameter, start, size)
    has_edge = is_store and root.multiples[inner] * size % UNIT != 0
    declare = partial(declare_descriptor, root.parameter, kind, axes)
    descriptor = current().once(("descriptor", root.parameter, axes, kind, has_edge), declare)
    if not has_edge:
        return Located(descriptor, coordinates)
    extents, strides = (
        [cast(part[axis], types.int64) for axis in axes] for part in (root.shape, root.strides)
    )
    return Located(descriptor, coordinates, (root.pointer, extents, strides))


def _check_view(source: Any, starts: list[Any], buffer: SharedBuffer) -> None:
    if not isinstance(source, Tensor):
        raise KernelError(
            f"TMA copies a tile of a tensor, but got {describe(source)}; pass an argument of the kernel, a "
            "tw.Tensor or a tw.Descriptor"
        )
    check_element(source.dtype, buffer)
    if len(starts) != source.ndim or len(buffer.shape) > source.ndim:
        raise KernelError(
            f"this is {source}, but the position has {len(starts)} and the buffer has {len(buffer.shape)}; "
            "give a position for each dimension, and a buffer with no more"
        )
