"""Instructions that compute registers from registers."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import SimulationError
from .._base.types import DTYPES, SIZES, unsigned
from .._ptx.decoder import Decoder, instruction
from .._ptx.program import Action, Malformed, Modifiers, Op, longest_prefix

Model = Callable[..., Any]


class Rule(enum.IntEnum):
    """How never-written bits pass from sources to results. simulator/isa/Forms.h explains each."""

    WHOLE, PACKED, UPWARD, BITWISE, MOVED = range(5)


class Form(NamedTuple):
    """The meaning of one opcode: the name of a kernel of the engine, and what that is told."""

    name: str
    results: tuple[str, ...]
    sources: tuple[str, ...]
    rule: Rule = Rule.WHOLE
    data: int = 0  # under `Rule.MOVED`, how many sources are only moved about
    words: tuple[str, ...] = ()
    number: int = 0
    carry_in: bool = False  # the last source is the carry flag
    carry_out: bool = False  # the last result is


FormMaker = Callable[[Modifiers], Form]
_forms: dict[tuple[str, tuple[int, ...]], Form] = {}
_UNDEFINED = {"div": "divided", "rem": "divided", "shl": "shifted", "shr": "shifted"}


def form(*names: str) -> Callable[[FormMaker], FormMaker]:
    """Registers the meaning of pure instructions."""

    def register(make: FormMaker) -> FormMaker:
        instruction(*names)(partial(build, make))
        return make

    return register


def build(make: FormMaker, decoder: Decoder, modifiers: Modifiers) -> Action:
    key = decoder.op.opcode, modifiers.shape
    if (made := _forms.get(key)) is None:
        if not modifiers.shape:
            raise Malformed("it has no operands")
        made = make(modifiers)
        modifiers.finish()
        wanted = len(made.results) - made.carry_out, len(made.sources) - made.carry_in
        if (modifiers.shape[0], sum(modifiers.shape[1:])) != wanted:
            raise Malformed(f"it takes {wanted[0]} result and {wanted[1]} source operands")
        _forms[key] = made
    modifiers.words = []
    inputs = [name for operand in decoder.parts[1:] for name in operand]
    sources = list(map(decoder.source, inputs, made.sources))
    dests = list(map(decoder.dest, decoder.parts[0]))
    if made.carry_in:
        sources.append(decoder.hidden("the carry flag", "pred"))
        decoder.op.reads.append(sources[-1])
    if made.carry_out:
        dests.append(decoder.hidden("the carry flag", "pred"))
        decoder.op.writes.append(dests[-1])
    return _action(decoder, made, sources, dests)


def _action(decoder: Decoder, made: Form, sources: list[int], dests: list[int]) -> Action:
    op, program = decoder.op, decoder.program
    op.is_pure = True
    undefined = _UNDEFINED.get(made.name, "")
    if undefined and (
        op.statement.is_verbatim or sources[1] in program.constants or made.sources[0][0] == "f"
    ):
        undefined = ""
    return "pure", program.forms.setdefault(made, len(program.forms)), sources, dests, undefined


def modelled(models: Mapping[str, Model], decoder: Decoder) -> Action | None:
    """Runs the decoder's instruction by the user's model, if there is one for it."""
    found = longest_prefix(decoder.op.opcode, models.__contains__)
    if found is None:
        return None
    name, op = found[0], decoder.op
    if not decoder.operands or any(operand[0] == "[" for operand in decoder.operands):
        raise Malformed("a model can stand only for an instruction that computes registers from registers")
    outputs, *inputs = decoder.parts
    dests = list(map(decoder.dest, outputs))
    results = tuple(unsigned(decoder.register_types[register]) for register in dests)
    # A constant takes the last type that the opcode names.
    last = next((word for word in reversed(op.opcode.split(".")) if word in SIZES), "b32")
    registers = [decoder.source(text, last) for operand in inputs for text in operand]
    constants = decoder.program.constants
    sources = tuple(unsigned(last if r in constants else decoder.register_types[r]) for r in registers)
    made = Form("model", results, sources)
    op.python = partial(_run_model, models[name], name, op, made)
    return _action(decoder, made, registers, dests)


def _run_model(model: Model, name: str, op: Op, made: Form, threads: int, raw: bytes) -> bytes:
    """The engine gives and takes a row of 64-bit words for each register."""
    rows = np.frombuffer(raw, np.uint64).reshape(-1, threads)
    with np.errstate(all="ignore"):
        given = model(*(row.astype(DTYPES[type_]) for row, type_ in zip(rows, made.sources, strict=True)))
    parts = list(given) if isinstance(given, tuple | list) else [given]
    if len(parts) != len(made.results):
        raise SimulationError(
            f"the model of `{name}` gave {len(parts)} results; {op} has {len(made.results)}"
        )
    results = np.zeros((len(parts), threads), np.uint64)
    for i, type_ in enumerate(made.results):
        part, dtype = np.asarray(parts[i]), DTYPES[type_]
        is_integer = part.dtype.kind in "biu"
        if not is_integer and part.itemsize != dtype.itemsize:
            raise SimulationError(
                f"the model of `{name}` gave {part.dtype} for a register of {8 * dtype.itemsize} bits "
                f"at {op}: convert the result with `astype`"
            )
        if part.shape not in ((), (threads,)):
            raise SimulationError(f"the model of `{name}` gave shape {part.shape}, not one value a thread")
        results[i] = part.astype(dtype) if is_integer else part.view(dtype)
    return results.tobytes()
