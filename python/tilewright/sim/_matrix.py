"""Warp-wide matrix instructions: ldmatrix, stmatrix, movmatrix and mma.sync.

In every fragment, lane 4g + t of a warp holds parts of row g (and g + 8), in the t-th group of columns.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ._decoder import Decoder
from ._errors import AccessError
from ._loads import Address, collect, deliver, vector_operand
from ._memory import Part
from ._program import Malformed, Modifiers, Run, instruction
from ._rounding import canonical, fma64, widen
from ._stamps import READ, WRITE, Touch
from ._types import DTYPES, SIZES, WARP, Array, unsigned

if TYPE_CHECKING:
    from ._lanes import Lanes

_U16, _U32 = DTYPES["u16"], DTYPES["u32"]
INPUT_TYPES = ("f16", "bf16", "tf32", "e4m3", "e5m2", "s8", "u8")


def _warp_wide(decoder: Decoder, modifiers: Modifiers) -> None:
    modifiers.need("sync")
    modifiers.need("aligned")
    decoder.op.gathers = WARP


def _matrix_access(decoder: Decoder, modifiers: Modifiers, place: str) -> tuple[int, bool, Address]:
    _warp_wide(decoder, modifiers)
    modifiers.need("m8n8")
    modifiers.need("b16")
    space = "shared" if modifiers.take("shared", "shared::cta") else "generic"
    return (
        int(modifiers.need("x1", "x2", "x4")[1]),
        bool(modifiers.take("trans")),
        Address(decoder, place, space),
    )


def _rows(x: Lanes, address: Address, count: int, writes: bool) -> Part:
    """Locates the rows of 16 bytes, whose addresses come from the first 8 lanes for each matrix."""
    x.need_whole(WARP)
    suppliers = x if count == 4 else x.subset(x.ids % WARP < 8 * count)
    part, *others = address.locate(suppliers, 16, writes)
    if others or part.memory is not x.block.shared:
        raise x.error(AccessError, "the rows of a matrix must lie in the block's own shared memory")
    part.memory.count(suppliers, part.offsets, 16)
    return part


def _transposed(words: Array) -> Array:
    """Transposes 8x8 matrices of 16 bits, each given as 32 words in row order."""
    return np.ascontiguousarray(words.view(_U16).reshape(-1, 8, 8).transpose(0, 2, 1)).view(_U32)


@instruction("ldmatrix")
def _load_matrix(decoder: Decoder, modifiers: Modifiers) -> Run:
    result, place = decoder.take(2)
    count, transposes, address = _matrix_access(decoder, modifiers, place)
    dests = [decoder.dest(name) for name in vector_operand(result, count)]

    def by_thread(rows: Array) -> Array:
        matrices = (_transposed(rows) if transposes else rows).reshape(-1, count, WARP)
        return matrices.transpose(0, 2, 1).reshape(-1, count)

    def run(x: Lanes) -> None:
        memory, suppliers, offsets, _ = _rows(x, address, count, writes=False)
        # The warp reads as one, and no lane goes on before all rows are read.
        clocks, touch = x.cluster.clocks, Touch.by_threads(suppliers, READ)
        touch.agents = clocks.agents.first_warp + suppliers.agents // WARP
        rows, unknown = memory.read(touch, offsets, _U32, 4)
        clocks.table[clocks.row[x.agents], clocks.agents.first_warp + x.agents // WARP] = touch.tick
        x.put_many("u32", dests, by_thread(rows).T)
        if unknown is not None:
            first = offsets[int(unknown.any(axis=1).argmax())]
            deliver(x, memory, np.full(x.count, first), dests, by_thread(unknown))

    return run


@instruction("stmatrix")
def _store_matrix(decoder: Decoder, modifiers: Modifiers) -> Run:
    place, stored = decoder.take(2)
    count, transposes, address = _matrix_access(decoder, modifiers, place)
    sources = [decoder.source(name, "b32") for name in vector_operand(stored, count)]

    def by_row(words: Array) -> Array:
        matrices = np.ascontiguousarray(words.reshape(-1, WARP, count).transpose(0, 2, 1))
        return (_transposed(matrices) if transposes else matrices).reshape(-1, 4)

    def run(x: Lanes) -> None:
        memory, suppliers, offsets, _ = _rows(x, address, count, writes=True)
        values, unknown = collect(x, "u32", sources, is_output=False)
        touch = Touch.by_threads(suppliers, WRITE)
        memory.write(touch, offsets, by_row(values), None if unknown is None else by_row(unknown))

    return run


@instruction("movmatrix")
def _move_matrix(decoder: Decoder, modifiers: Modifiers) -> Run:
    _warp_wide(decoder, modifiers)
    for word in ("m8n8", "trans", "b16"):
        modifiers.need(word)
    result, operand = decoder.take(2)
    dest, source = decoder.dest(result), decoder.source(operand, "b32")

    def run(x: Lanes) -> None:
        x.need_whole(WARP)
        values, unknown = collect(x, "u32", [source], is_output=False)
        origin = x.origin(source)
        x.put("u32", dest, _transposed(values).ravel())
        if unknown is not None:
            x.set_shadow(dest, _transposed(unknown).ravel().astype(np.uint64), origin)

    return run


def numbers(words: Array, type_: str) -> Array:
    """The elements in `words` as float64; the last axis grows by the number of elements a word."""
    words = np.ascontiguousarray(words)
    if type_ == "tf32":
        words = words.view(_U32) & 0xFFFFE000
    return widen(words.view(DTYPES[type_]))


def fragment_matrix(values: Array, halves: int) -> Array:
    """From [register, thread, element] to [warp, row, column].

    Successive registers step through `halves` groups of 8 rows, then along the columns.
    """
    registers, threads, elements = values.shape
    parts = values.reshape(registers // halves, halves, threads // WARP, 8, 4, elements)
    return parts.transpose(2, 1, 3, 0, 4, 5).reshape(threads // WARP, 8 * halves, -1)


def accumulator_matrix(values: Array, halves: int) -> Array:
    """The same for an accumulator, whose lanes hold two neighbouring columns whatever the type."""
    if values.shape[2] == 1:
        values = values.reshape(-1, 2, values.shape[1]).transpose(0, 2, 1)
    return fragment_matrix(values, halves)


def accumulator_fragments(matrix: Array, packed: bool) -> Array:
    """The inverse of `accumulator_matrix`, to [register, thread, element]."""
    warps, rows, columns = matrix.shape
    parts = matrix.reshape(warps, rows // 8, 8, columns // 8, 4, 2)
    ordered = parts.transpose(3, 1, 0, 2, 4, 5) if packed else parts.transpose(3, 1, 5, 0, 2, 4)
    return np.ascontiguousarray(ordered).reshape(-1, warps * WARP, 2 if packed else 1)


def register_values(x: Lanes, registers: list[int], type_: str) -> Array:
    return numbers(x.get_many("u64" if type_ == "f64" else "u32", registers)[:, :, None], type_)


def register_unknowns(x: Lanes, registers: list[int], type_: str) -> Array:
    """Which elements of `register_values` are never-written."""
    shadows = np.stack([x.shadow(register) for register in registers]).astype(
        np.uint64 if type_ == "f64" else _U32
    )
    return shadows[:, :, None].view(DTYPES[unsigned(type_)]) != 0


def put_accumulator(x: Lanes, dests: list[int], type_: str, matrix: Array, saturates: bool) -> None:
    if type_ == "s32":
        matrix = (
            (np.clip(matrix, -(2**31), 2**31 - 1) if saturates else matrix).astype(np.int64).astype(np.int32)
        )
    else:
        matrix = canonical(matrix.astype(DTYPES[type_]), type_)
    word = "u64" if type_ == "f64" else "u32"
    x.put_many(word, dests, accumulator_fragments(matrix, type_ == "f16").view(DTYPES[word])[:, :, 0])


def spoil_accumulator(x: Lanes, dests: list[int], type_: str, unknown: Array, origin: str) -> None:
    masks = -accumulator_fragments(unknown, type_ == "f16").astype(DTYPES[unsigned(type_)])
    for dest, shadow in zip(dests, masks.view(np.uint64 if type_ == "f64" else _U32)[:, :, 0], strict=True):
        x.set_shadow(dest, shadow.astype(np.uint64), origin)


_SHAPES = {
    "f16": ("m16n8k8", "m16n8k16"),
    "bf16": ("m16n8k8", "m16n8k16"),
    "tf32": ("m16n8k4", "m16n8k8"),
    "e4m3": ("m16n8k32",),
    "e5m2": ("m16n8k32",),
    "s8": ("m8n8k16", "m16n8k16", "m16n8k32"),
    "u8": ("m8n8k16", "m16n8k16", "m16n8k32"),
    "f64": ("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16"),
}


@instruction("mma")
def _multiply_accumulate(decoder: Decoder, modifiers: Modifiers) -> Run:
    _warp_wide(decoder, modifiers)
    modifiers.need("row")
    modifiers.need("col")
    modifiers.take("rn")
    saturates = bool(modifiers.take("satfinite"))
    types = [modifiers.need(*INPUT_TYPES, "f32", "f64", "s32") for _ in range(4)]
    d_type, a_type, b_type, c_type = types
    if (
        a_type not in _SHAPES
        or SIZES[a_type] != SIZES[b_type]
        or not {c_type, d_type} <= {"f16", "f32", "f64", "s32"}
    ):
        raise Malformed("it has no form with these types")
    m, _, k = map(int, modifiers.need(*_SHAPES[a_type])[1:].replace("n", "k").split("k"))
    result, *inputs = decoder.take(4)
    counts = [
        n * min(SIZES[t], 4) // (4 * WARP) for n, t in zip((m * 8, m * k, k * 8, m * 8), types, strict=True)
    ]
    a, b, c = (
        [
            decoder.source(name, type_ if type_ in ("f32", "f64") else "b32")
            for name in vector_operand(text, count)
        ]
        for text, count, type_ in zip(inputs, counts[1:], types[1:], strict=True)
    )
    dests = [decoder.dest(name) for name in vector_operand(result, counts[0])]

    def run(x: Lanes) -> None:
        x.need_whole(WARP)
        left = fragment_matrix(register_values(x, a, a_type), m // 8)
        right = fragment_matrix(register_values(x, b, b_type), 1).transpose(0, 2, 1)
        total = accumulator_matrix(register_values(x, c, c_type), m // 8)
        if a_type == "f64":
            for i in range(k):
                p, q, r = np.broadcast_arrays(left[:, :, i, None], right[:, None, i], total)
                total = fma64(p.ravel(), q.ravel(), r.ravel(), "rn").reshape(total.shape)
        else:
            total = left @ right + total
        unknown, origin = None, ""
        if (cause := x.first_unknown(a + b + c)) is not None:
            rows = fragment_matrix(register_unknowns(x, a, a_type), m // 8).any(axis=2)[:, :, None]
            columns = fragment_matrix(register_unknowns(x, b, b_type), 1).any(axis=2)[:, None]
            unknown = rows | columns | accumulator_matrix(register_unknowns(x, c, c_type), m // 8)
            origin = x.origin(cause)
        put_accumulator(x, dests, d_type, total, saturates)
        if unknown is not None:
            spoil_accumulator(x, dests, d_type, unknown, origin)

    return run
