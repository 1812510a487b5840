"""Warpgroup matrix products, and the register budgets of warpgroups.

A product is computed when it is issued. Until the wait, its registers may not be used, and its reads
of shared memory are known to nobody.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from . import _matrix
from ._bulk import swizzled
from ._decoder import Decoder
from ._errors import RaceError, SimulationError, UnsupportedError
from ._loads import vector_operand
from ._memory import RANK_SHIFT, reach
from ._program import AWAY, Flow, Malformed, Modifiers, Op, Run, instruction
from ._stamps import ASYNC, READ, Touch
from ._tensor_map import CHUNK
from ._types import DTYPES, SIZES, WARP, WARPGROUP, Array, unsigned

if TYPE_CHECKING:
    from ._block import Block, Wait
    from ._lanes import Lanes

_M = 64
_K_BYTES = 32
_SWIZZLES = (0, 128, 64, 32)  # by the descriptor's top two bits
_REGISTER_FILE = 65536
_ACCUMULATORS = {
    "f16": ("f16", "f32"),
    "bf16": ("f32",),
    "tf32": ("f32",),
    "e4m3": ("f16", "f32"),
    "e5m2": ("f16", "f32"),
    "s8": ("s32",),
    "u8": ("s32",),
}

_InFlight = dict[int, tuple[int, Op]]  # for each register, the tick and the instruction of its last product


@dataclass
class _Warpgroup:
    registers: int  # a thread's
    results: _InFlight = field(default_factory=dict)
    operands: _InFlight = field(default_factory=dict)
    issued: int = 0
    committed: list[int] = field(default_factory=list)
    is_fenced: bool = False


def _changes(x: Lanes, move: Op, registers: list[int]) -> bool:
    """Whether a move gives any of `registers` a new value. It runs the move, which may then run again."""
    if not registers:
        return False
    before = x.get_many("u32", registers)
    move.run(x)
    return bool(np.count_nonzero(x.get_many("u32", registers) != before))


class Warpgroups:
    """The state of one block's warpgroups."""

    def __init__(self, block: Block) -> None:
        self._block = block
        directives = block.launch.program.directives
        # ptxas drops setmaxnreg unless it can tell how many registers a thread starts with.
        self._has_budgets = "maxnreg" in directives or "minnctapersm" in directives
        share = _REGISTER_FILE // (block.threads * directives.get("minnctapersm", (1,))[0]) // 8 * 8
        self._entry = min(-(-directives.get("maxnreg", (256,))[0] // 8) * 8, share)
        self._groups = [_Warpgroup(self._entry) for _ in range(0, block.threads, WARPGROUP)]
        self._spare = 0
        self._waits: list[Wait] = []
        self.are_busy = False

    def of(self, x: Lanes) -> _Warpgroup:
        return self._groups[x.warps[0] * WARP // WARPGROUP]

    def check(self, x: Lanes, op: Op) -> None:
        """Raises RaceError if `op` uses a register that a product in flight has."""
        for group in self._groups[x.warps[0] // 4 : x.warps[-1] // 4 + 1]:
            results, operands = group.results, group.operands
            if results.keys().isdisjoint(op.reads + op.writes) and operands.keys().isdisjoint(op.writes):
                continue
            if (ours := next((part for part in x.by_warpgroup() if self.of(part) is group), None)) is None:
                continue
            sets_operand = op.opcode.startswith("mov.") and results.keys().isdisjoint(op.writes)
            if (op.is_move or sets_operand) and not _changes(ours, op, [*operands.keys() & op.writes]):
                # ptxas turns a move into a new name for the register, so the copy is in flight too.
                source = next((results[r] for r in op.reads if r in results), None)
                for register in op.writes:
                    results.pop(register, None)
                results.update(dict.fromkeys(op.writes, source) if source else {})
                continue
            chains = op.opcode.startswith("wgmma")
            for registers, held, misuse in (
                (op.reads, results, "is read, while it is the accumulator"),
                ([] if chains else op.writes, results, "is overwritten, while it is the accumulator"),
                (op.writes, operands, "is overwritten, while it is an operand"),
            ):
                for register in held.keys() & registers:
                    name = self._block.launch.program.register_names[register]
                    raise ours.error(
                        RaceError,
                        f"the register {name} {misuse} of the wgmma in flight at {held[register][1]}. "
                        "Run `wgmma.commit_group` and `wgmma.wait_group` first",
                    )

    def wait(self, x: Lanes, newest: int) -> None:
        group, clocks = self.of(x), x.cluster.clocks
        if len(group.committed) > newest:
            tick = group.committed[-1 - newest]
            del group.committed[: -1 - newest]
            clocks.observe(x, clocks.agents.warpgroup(int(x.agents[0])), tick)
            group.results = {r: held for r, held in group.results.items() if held[0] > tick}
            group.operands = {r: held for r, held in group.operands.items() if held[0] > tick}
            self.are_busy = any(group.results for group in self._groups)

    def set_budget(self, x: Lanes, registers: int, grows: bool) -> bool:
        """Returns whether the warpgroup must wait for others to give registers back."""
        group = self.of(x)
        if not self._has_budgets:
            return False
        if registers != group.registers and grows != (registers > group.registers):
            text = (
                f"setmaxnreg.{'inc' if grows else 'dec'} cannot go from {group.registers} registers to "
                f"{registers}"
            )
            raise x.error(SimulationError, text)
        if registers - group.registers > self._spare:
            self._waits.append(self._block.park(x.bits, lambda: self._describe(group, registers)))
            return True
        self._spare -= registers - group.registers
        group.registers = registers
        if not grows:
            for wait in self._waits:
                self._block.wake(wait, retry=True)
            self._waits = []
        return False

    def _describe(self, group: _Warpgroup, wanted: int) -> str:
        held = " + ".join(str(other.registers) for other in self._groups)
        return (
            f"{wanted - group.registers} more registers a thread, to have {wanted}: the warpgroups "
            f"hold {held} "
            f"of {len(self._groups)} x {self._entry}, which leaves {self._spare}"
        )


def _warpgroup_wide(decoder: Decoder, modifiers: Modifiers) -> None:
    modifiers.need("sync")
    modifiers.need("aligned")
    decoder.op.gathers = WARPGROUP


@instruction("setmaxnreg")
def _set_budget(decoder: Decoder, modifiers: Modifiers) -> Run:
    _warpgroup_wide(decoder, modifiers)
    modifiers.need("u32")
    grows, registers = modifiers.need("inc", "dec") == "inc", decoder.immediate(decoder.take(1)[0])
    if registers % 8 or not 24 <= registers <= 256:
        raise Malformed("the count must be a multiple of 8 from 24 to 256")

    def run(x: Lanes) -> Flow:
        x.need_whole(WARPGROUP)
        parked = sum(g.bits for g in x.by_warpgroup() if x.block.warpgroups.set_budget(g, registers, grows))
        return (parked, AWAY) if parked else None

    return run


@instruction("wgmma.fence")
def _fence(decoder: Decoder, modifiers: Modifiers) -> Run:
    _warpgroup_wide(decoder, modifiers)

    def run(x: Lanes) -> None:
        for threads in x.by_warpgroup():
            x.block.warpgroups.of(threads).is_fenced = True

    return run


@instruction("wgmma.commit_group")
def _commit(decoder: Decoder, modifiers: Modifiers) -> Run:
    _warpgroup_wide(decoder, modifiers)

    def run(x: Lanes) -> None:
        for threads in x.by_warpgroup():
            group = x.block.warpgroups.of(threads)
            group.committed.append(group.issued)
        x.block.note(x.bits, "wgmma_commit", x.block.op)

    return run


@instruction("wgmma.wait_group")
def _wait(decoder: Decoder, modifiers: Modifiers) -> Run:
    _warpgroup_wide(decoder, modifiers)
    newest = decoder.immediate(decoder.take(1)[0])

    def run(x: Lanes) -> None:
        for threads in x.by_warpgroup():
            x.block.warpgroups.wait(threads, newest)
        x.block.note(x.bits, "wgmma_wait", x.block.op)

    return run


@lru_cache(maxsize=1024)
def _chunk_offsets(descriptor: int, extent: int, is_transposed: bool) -> tuple[Array, int, int]:
    """The offsets of an operand's chunks, and the range that they span.

    `extent` is M or N. The chunks are in the order [extent, k]; if transposed, [k, extent].
    """
    start, leading, stride = ((descriptor >> shift & 0x3FFF) * CHUNK for shift in (0, 16, 32))
    span = _SWIZZLES[descriptor >> 62]
    if is_transposed:
        k, along = np.arange(16)[:, None], np.arange(0, 2 * extent, CHUNK)
        if span:
            offsets = along // span * leading + along % span + k // 8 * stride + k % 8 * span
        else:
            offsets = along // CHUNK * stride + k // 8 * leading + k % 8 * CHUNK
    else:
        row, half = np.arange(extent)[:, None], np.arange(2)
        offsets = row // 8 * stride + row % 8 * (span or CHUNK) + half * (CHUNK if span else leading)
    offsets = swizzled(start + offsets.ravel(), span)
    return offsets, int(offsets.min()), int(offsets.max()) + CHUNK


def _shared_operand(
    touch: Touch, register: int, type_: str, extent: int, is_transposed: bool
) -> tuple[Array, Array | None, str]:
    """The operand as [extent, k], which of its rows hold never-written values, and where from."""
    x = touch.x
    descriptors = x.known("u64", register, "a matrix descriptor")
    if np.count_nonzero(descriptors != descriptors[0]):
        raise x.error(SimulationError, "the threads of a warpgroup give different matrix descriptors")
    if int(descriptors[0]) >> 49 & 7:
        raise x.error(
            UnsupportedError, "a descriptor's base offset is not simulated: align the tile to its swizzle"
        )
    offsets, low, high = _chunk_offsets(int(descriptors[0]), extent, is_transposed)
    reach(x, "shared", (x.block.rank << RANK_SHIFT) + low, high - low)
    words, unknown = x.block.shared.read(touch, offsets, DTYPES[unsigned(type_)], CHUNK // SIZES[type_])

    def arranged(chunks: Array) -> Array:
        return chunks.reshape(-1, extent).T if is_transposed else chunks.reshape(extent, -1)

    values = arranged(_matrix.numbers(words, type_))
    if unknown is None:
        return values, None, ""
    first = x.block.shared.name(offsets[unknown.any(axis=1).argmax()])
    return (
        values,
        arranged(unknown).any(axis=1),
        f"{first}, which nothing had written when {x.block.op} read it",
    )


@dataclass
class _Product:
    """The operands of one wgmma.mma_async."""

    n: int
    types: list[str]  # of D, A and B
    d: list[int]
    a: list[int]  # four registers, or one descriptor
    b: int
    accumulates: int
    sign: int
    transposes: list[bool]
    saturates: bool

    def run(self, x: Lanes) -> None:
        x.need_whole(WARPGROUP)
        for threads in x.by_warpgroup():
            self._issue(threads)
        x.block.note(x.bits, "wgmma", x.block.op)

    def _issue(self, x: Lanes) -> None:
        d_type, a_type, b_type = self.types
        group, clocks = x.block.warpgroups.of(x), x.cluster.clocks
        if not group.is_fenced:
            raise x.error(RaceError, "a warpgroup's first wgmma must follow a `wgmma.fence`")
        touch = Touch.by_unit(x, READ | ASYNC, clocks.agents.warpgroup(int(x.agents[0])), clocks.common(x))
        right, bad_columns, origin = _shared_operand(touch, self.b, b_type, self.n, self.transposes[1])
        if len(self.a) == 1:
            left, bad_rows, a_origin = _shared_operand(touch, self.a[0], a_type, _M, self.transposes[0])
        else:
            left = _matrix.fragment_matrix(_matrix.register_values(x, self.a, a_type), 2).reshape(_M, -1)
            bad_rows, a_origin = None, ""
            if (cause := x.first_unknown(self.a)) is not None:
                unknowns = _matrix.register_unknowns(x, self.a, a_type)
                bad_rows, a_origin = _matrix.fragment_matrix(unknowns, 2).any(axis=2), x.origin(cause)
        total = (self.sign * left @ right.T).reshape(4, 16, self.n)
        unknown = np.zeros(total.shape, np.bool_)
        if bad_columns is not None:
            unknown |= bad_columns
        if bad_rows is not None:
            unknown |= bad_rows.reshape(4, 16, 1)
        origin = origin or a_origin
        keeps = x.known("pred", self.accumulates, "a wgmma's flag to accumulate")
        if np.count_nonzero(keeps != keeps[0]):
            raise x.error(SimulationError, "the threads of a warpgroup disagree on whether to accumulate")
        if keeps[0]:
            total += _matrix.accumulator_matrix(_matrix.register_values(x, self.d, d_type), 2)
            if (cause := x.first_unknown(self.d)) is not None:
                unknown |= _matrix.accumulator_matrix(_matrix.register_unknowns(x, self.d, d_type), 2)
                origin = origin or x.origin(cause)
        _matrix.put_accumulator(x, self.d, d_type, total, self.saturates)
        if origin:
            _matrix.spoil_accumulator(x, self.d, d_type, unknown, origin)
        group.issued, held = touch.tick, (touch.tick, x.block.op)
        group.results.update(dict.fromkeys(self.d, held))
        group.operands.update(dict.fromkeys(self.a if len(self.a) > 1 else (), held))
        x.block.warpgroups.are_busy = True


@instruction("wgmma.mma_async")
def _multiply(decoder: Decoder, modifiers: Modifiers) -> Run:
    _warpgroup_wide(decoder, modifiers)
    shape = re.fullmatch(r"m64n(\d+)k(\d+)", "".join(modifiers.take_prefixed("m64")))
    saturates = bool(modifiers.take("satfinite"))
    types = [
        modifiers.need("f16", "f32", "s32"),
        modifiers.need(*_ACCUMULATORS),
        modifiers.need(*_ACCUMULATORS),
    ]
    d_type, a_type, b_type = types
    if d_type not in _ACCUMULATORS[a_type] or (a_type != b_type and not SIZES[a_type] == SIZES[b_type] == 1):
        raise Malformed("it has no form with these types")
    n, k = map(int, shape.groups()) if shape else (0, 0)
    if k * SIZES[a_type] != _K_BYTES or not 8 <= n <= 256 or n % (16 if d_type == "s32" and n > 32 else 8):
        raise Malformed(
            f"its shape must be m64nNk{_K_BYTES // SIZES[a_type]}, with an N that the hardware has"
        )
    from_registers = modifiers.shape[1:2] == (4,)
    flags = 0 if d_type == "s32" else 2 + (SIZES[a_type] == 2) * (2 - from_registers)
    d, a, b, accumulates, *immediates = decoder.take(4 + flags)
    values = [decoder.immediate(text) for text in immediates]
    return _Product(
        n,
        types,
        [decoder.dest(name) for name in vector_operand(d, n * SIZES[d_type] // 8)],
        [decoder.source(name, "b64") for name in vector_operand(a, 4 if from_registers else 1)],
        decoder.source(b, "b64"),
        decoder.source(accumulates, "pred"),
        -1 if values and values[0] != values[1] else 1,
        [False, False, *map(bool, values[2:])][-2:],
        saturates,
    ).run
