"""Bulk copies, with a tensor map (TMA) and without. Data moves in rows of 16 bytes."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ._copies import Transfer
from ._decoder import Decoder
from ._errors import AccessError, SimulationError
from ._loads import (
    REDUCTIONS,
    Address,
    collect,
    reduction,
    take_hints,
    take_space,
    take_vector,
    update,
    vector_operand,
)
from ._mbarriers import Signal, barrier_at, barriers_at
from ._memory import RANK_SHIFT, Memory, admit, locate_range, reach
from ._program import Malformed, Modifiers, Run, instruction
from ._rounding import canonical, narrow
from ._stamps import ASYNC, READ, STRONG, WRITE, Touch
from ._tensor_map import BYTES, CHUNK, Fields, decode_map
from ._types import DTYPES, Array, members, unsigned

if TYPE_CHECKING:
    from ._lanes import Lanes

_U8, _U64 = DTYPES["u8"], DTYPES["u64"]
_TILE_ALIGNMENT = 128
_MAP_ALIGNMENT = 64
_SECTOR_BYTES = 32
_NAN_FILL = 0x7FF7  # in every 16 bits, which is a NaN in each float type
_MBARRIER = "mbarrier::complete_tx::bytes"
_WRONG_BLOCK = "a copy's mbarrier must lie in the same block as its destination"
_WORDS = ("u32", "s32", "u64", "s64")
_REDUCIBLE = {
    "add": ("u32", "s32", "u64", "f16", "bf16", "f32"),
    **dict.fromkeys(("min", "max"), (*_WORDS, "f16", "bf16")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(("and", "or", "xor"), ("u32", "s32", "u64", "b32", "b64")),  # s64 faults on the GPU.
}


def swizzled(offsets: Array, span: int) -> Array:
    """Where bytes of shared memory lie under a swizzle of `span` bytes; 0 is none."""
    return offsets ^ (offsets >> 7 & span // CHUNK - 1) << 4 if span else offsets


class _Box(NamedTuple):
    """One copy, as a list of chunks."""

    memory: Memory | None  # the side that is not the block's own tile; None if wholly out of bounds
    offsets: Array  # there
    lengths: Array  # the bytes of each chunk that lie inside the tensor
    tile: Array  # the offsets in the tile, before the swizzle
    fields: Fields | None = None


# Gives a thread's copy; the flag says whether the copy writes the far side.
Describe = Callable[["Lanes", bool], _Box]


@lru_cache(maxsize=64)
def _chunks(box: tuple[int, ...], steps: tuple[int, ...], size: int, swizzle: int) -> tuple[Array, Array]:
    """The coordinates of each chunk within a box (a row a dimension), and its offset in the tile."""
    axes = [np.arange(0, n, step) for n, step in zip(box, (CHUNK // size, *steps[1:]), strict=True)]
    coordinates = np.stack([grid.ravel() for grid in np.meshgrid(*axes[::-1], indexing="ij")][::-1])
    row, column = np.divmod(np.arange(coordinates.shape[1]), len(axes[0]))
    return coordinates, row * (swizzle or box[0] * size) + column * CHUNK


def _tensor(decoder: Decoder, modifiers: Modifiers, text: str) -> Describe:
    rank = int(modifiers.need("1d", "2d", "3d", "4d", "5d")[0])
    modifiers.take("tile")
    place, listed = decoder.tensor_address(text)
    if len(listed) != rank:
        raise Malformed(f"it needs {rank} coordinates")
    address, registers = Address(decoder, place, "generic"), [decoder.source(name, "s32") for name in listed]

    def describe(x: Lanes, writes: bool) -> _Box:
        memory, offset = locate_range(x, address.space, int(address.of(x)[0]), BYTES, _MAP_ALIGNMENT, False)
        if memory.space not in ("global", "param", "const"):
            text = (
                f"a tensor map cannot be in {memory.space} memory. Is the parameter marked as a grid "
                "constant?"
            )
            raise x.error(AccessError, text)
        memory.read(Touch.by_threads(x, READ), np.array([offset]), _U8, _MAP_ALIGNMENT)
        fields = decode_map(memory.data[offset : offset + BYTES].tobytes())
        if isinstance(fields, str):
            raise x.error(AccessError, f"there is no valid tensor map at {memory.name(offset)}: {fields}")
        if len(fields.shape) != rank:
            raise x.error(
                AccessError, f"the copy has {rank} coordinates, and its tensor map {len(fields.shape)}"
            )
        start = [int(x.known("s32", register, "an address")[0]) for register in registers]
        if start[0] * fields.size % CHUNK:
            text = f"misaligned copy: its innermost coordinate {start[0]} is {start[0] * fields.size} bytes"
            raise x.error(AccessError, f"{text}, and must be a multiple of 16 bytes")
        if writes and min(start) < 0:
            raise x.error(
                AccessError, f"out of bounds: a store cannot start at the negative coordinates {start}"
            )
        within, tile = _chunks(fields.box, fields.steps, fields.size, fields.swizzle)
        at = within + np.array(start)[:, None]
        inside = ((at >= 0) & (at < np.array(fields.shape)[:, None])).all(axis=0)
        lengths = inside * (CHUNK if writes else np.minimum((fields.shape[0] - at[0]) * fields.size, CHUNK))
        addresses = fields.address + np.array((fields.size, *fields.strides[1:])) @ at
        if not inside.any():
            return _Box(None, addresses, lengths, tile, fields)
        low, high = int(addresses[inside].min()), int((addresses + lengths)[inside].max())
        window = reach(x, "global", low, high - low)
        admit(x, window, writes)
        return _Box(window.memory, addresses - window.base, lengths, tile, fields)

    return describe


def _stretch(decoder: Decoder, text: str, space: str, size_text: str) -> Describe:
    address, size_register = Address(decoder, text, space), decoder.source(size_text, "u32")

    def describe(x: Lanes, writes: bool) -> _Box:
        size = int(x.known("u32", size_register, "the size of a copy")[0])
        if size % CHUNK:
            raise x.error(AccessError, f"misaligned copy: its size must be a multiple of 16, not {size}")
        memory, offset = (
            locate_range(x, space, int(address.of(x)[0]), size, CHUNK, writes) if size else (None, 0)
        )
        tile = np.arange(0, size, CHUNK)
        return _Box(memory, offset + tile, np.full(len(tile), CHUNK), tile)

    return describe


def _tile_offsets(x: Lanes, space: str, address: int, box: _Box) -> tuple[Memory, Array]:
    span = box.fields.swizzle if box.fields else 0
    extent = int(box.tile[-1]) + CHUNK if len(box.tile) else 0
    alignment = _TILE_ALIGNMENT if box.fields else CHUNK
    memory, start = locate_range(x, space, address, extent + -extent % (span or 1), alignment, writes=True)
    return memory, swizzled(start + box.tile, span)


def _count(x: Lanes, box: _Box) -> None:
    if box.memory is not None and box.memory.space == "global":
        x.block.counts().global_sectors += len(np.unique(box.offsets[box.lengths > 0] // _SECTOR_BYTES))


def _fetch(box: _Box, touch: Touch) -> tuple[Array, Array | None, list[Transfer]]:
    """The chunks as rows of bytes, their unknown bits, and the reads that are now in flight."""
    data, unknown, reads = np.zeros((len(box.tile), CHUNK), np.uint8), None, []
    if box.fields and box.fields.fills_nan:
        data.view(np.uint16)[:] = _NAN_FILL
    for length in set(box.lengths.tolist()) - {0} if box.memory else ():
        assert box.memory is not None
        rows, unit = box.lengths == length, length & -length
        offsets = (box.offsets[rows, None] + np.arange(0, length, unit)).ravel()
        values, unknown = box.memory.read(touch, offsets, _U8, unit, remember=False)
        if box.fields and box.fields.type.startswith("tf32"):
            values = canonical(narrow(values.view(np.float32), "tf32"), "tf32").view(_U8)
        data[rows, :length] = values.reshape(-1, length)
        reads.append(Transfer(box.memory, touch, offsets, unit))
    return data.view(_U64), None if unknown is None else unknown.view(_U64), reads


def _load(decoder: Decoder, modifiers: Modifiers, space: str, operands: list[str], describe: Describe) -> Run:
    """`operands` are the destination, the mbarrier and the multicast mask, if any."""
    decoder.program.has_mbarriers = decoder.program.has_bulk_loads = True
    dest, signalled = Address(decoder, operands[0], space), Address(decoder, operands[1], space)
    masks = [decoder.source(text, "u16") for text in operands[2:]]
    modifiers.take("cta_group::1")

    def targets(x: Lanes) -> list[tuple[int, int]]:
        to, barrier = int(dest.of(x)[0]), int(signalled.of(x)[0])
        if not masks:
            if to >> RANK_SHIFT != barrier >> RANK_SHIFT:
                raise x.error(AccessError, _WRONG_BLOCK)
            return [(to, barrier)]
        mask, low = int(x.known("u16", masks[0], "a multicast mask")[0]), (1 << RANK_SHIFT) - 1
        if not 0 < mask < 1 << len(x.cluster.blocks):
            text = (
                f"the multicast mask {mask:#x} must name blocks of the cluster, which has "
                f"{len(x.cluster.blocks)}"
            )
            raise x.error(AccessError, text)
        return [(to & low | rank << RANK_SHIFT, barrier & low | rank << RANK_SHIFT) for rank in members(mask)]

    def issue(x: Lanes) -> None:
        box, known, agent = describe(x, False), x.cluster.clocks.common(x), int(x.agents[0])
        data, unknown, reads = _fetch(box, Touch.by_unit(x, READ | ASYNC, agent, known))
        _count(x, box)
        for to, barrier_address in targets(x):
            barrier = barrier_at(x, space, barrier_address)
            memory, offsets = _tile_offsets(x, space, to, box)
            touch = Touch.by_unit(x, WRITE | ASYNC, agent, known)
            memory.write(touch.in_flight(), offsets, data, unknown)
            barrier.block.forget_visit(x)
            transfers = [Transfer(memory, touch, offsets, CHUNK), *reads]
            barrier.signals.append(Signal(x, x.block.op, 0, data.nbytes, partial(_land, transfers)))
            reads = []

    return for_each_thread(issue)


def _land(transfers: list[Transfer], tick: int, agent: int) -> None:
    for transfer in transfers:
        transfer.land(transfer.touch.at(tick, agent))


def _store(decoder: Decoder, source_text: str, describe: Describe, operation: str, type_: str) -> Run:
    decoder.program.has_bulk_groups = True
    source = Address(decoder, source_text, "shared")

    def issue(x: Lanes) -> None:
        box, clocks, thread = describe(x, True), x.cluster.clocks, int(x.agents[0])
        element, known = box.fields.element if box.fields else type_, clocks.common(x)
        if operation and box.fields and element not in _REDUCIBLE[operation]:
            allowed = ", ".join(name for name in _REDUCIBLE[operation] if name[0] != "b" or name == "bf16")
            raise x.error(
                SimulationError, f"a TMA reduction by .{operation} takes {allowed}; the map has {element}"
            )
        shared, offsets = _tile_offsets(x, "shared", int(source.of(x)[0]), box)
        inside = box.lengths > 0
        reader = Touch.by_unit(x, READ | ASYNC, clocks.agents.first_bulk_reader + thread, known)
        data, unknown = shared.read(reader, offsets[inside], _U64, 2)
        if unknown is not None:
            row, byte = np.argwhere(unknown.view(_U8))[0]
            place = shared.name(offsets[inside][row] + byte)
            x.cluster.suspect(
                x.error(AccessError, f"a never-written value reaches an output. It comes from {place}")
            )
        if box.memory is not None:
            flags = WRITE | ASYNC | (STRONG if operation else 0)
            writer = Touch.by_unit(x, flags, clocks.agents.first_bulk_writer + thread, known)
            if operation:
                flushes = box.fields.type.endswith("ftz") if box.fields else False
                update(
                    writer,
                    box.memory,
                    box.offsets[inside],
                    element,
                    reduction(operation, element, flushes),
                    [data],
                )
            else:
                box.memory.write(writer, box.offsets[inside], data)
        _count(x, box)
        x.block.copies.add_bulk(x)

    return for_each_thread(issue)


def for_each_thread(issue: Callable[[Lanes], None]) -> Run:
    def run(x: Lanes) -> None:
        for thread in x.by_thread():
            issue(thread)

    return run


@instruction("cp.async.bulk", "cp.async.bulk.tensor", "cp.reduce.async.bulk", "cp.reduce.async.bulk.tensor")
def _bulk_copy(decoder: Decoder, modifiers: Modifiers) -> Run:
    has_map, reduces = modifiers.name.endswith("tensor"), "reduce" in modifiers.name
    spaces = {"global": "global", "shared::cta": "shared", "shared::cluster": "cluster"}
    to, from_ = spaces[modifiers.need(*spaces)], spaces[modifiers.need(*spaces)]
    multicasts, hints = bool(modifiers.take("multicast::cluster")), take_hints(modifiers)
    if (to, from_) == ("global", "shared") and not multicasts:
        modifiers.need("bulk_group")
        far, near, *size = decoder.take(2 + (not has_map) + hints)
        operation, type_ = modifiers.need(*REDUCTIONS) if reduces else "", ""
        if reduces and not has_map:
            modifiers.take("noftz")
            type_ = modifiers.need(*_REDUCIBLE[operation], *["f64"] * (operation == "add"))
        describe = _tensor(decoder, modifiers, far) if has_map else _stretch(decoder, far, to, size[0])
        return _store(decoder, near, describe, operation, type_)
    if reduces or to == "global" or from_ == "cluster":
        raise Malformed("it is not simulated between these state spaces")
    modifiers.need(_MBARRIER)
    near, far, *rest = decoder.take(3 + (not has_map) + multicasts + hints)
    describe = _tensor(decoder, modifiers, far) if has_map else _stretch(decoder, far, from_, rest.pop(0))
    return _load(decoder, modifiers, to, [near, *rest[: 1 + multicasts]], describe)


@instruction("st.async")
def _store_and_signal(decoder: Decoder, modifiers: Modifiers) -> Run:
    decoder.program.has_mbarriers = True
    modifiers.take("weak")
    modifiers.need(_MBARRIER)
    space, count, type_ = (
        take_space(modifiers),
        take_vector(modifiers),
        modifiers.need(*_WORDS, "b32", "b64", "f32", "f64"),
    )
    place, stored, barrier_place = decoder.take(3)
    dest, signalled = Address(decoder, place, space), Address(decoder, barrier_place, space)
    sources = [decoder.source(name, type_) for name in vector_operand(stored, count)]

    def run(x: Lanes) -> None:
        for barrier, group in barriers_at(x, signalled):
            values, unknown = collect(group, unsigned(type_), sources, is_output=False)
            (memory, _, offsets, _), *others = dest.locate(group, values[0].nbytes, writes=True)
            if others or memory is not barrier.block.shared:
                raise group.error(AccessError, _WRONG_BLOCK)
            touch = Touch.by_threads(group, WRITE)
            memory.write(touch.in_flight(), offsets, values, unknown)
            barrier.block.forget_visit(group)
            landing = Touch.by_unit(group, WRITE | ASYNC, barrier.agent, barrier.vector)
            transfer = Transfer(memory, landing, offsets, values[0].nbytes)
            barrier.signals.append(Signal(group, x.block.op, 0, values.nbytes, partial(_land, [transfer])))

    return run
