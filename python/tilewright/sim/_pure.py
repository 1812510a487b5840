"""Instructions that compute registers from registers, and how never-written bits pass through them.

Each register has a shadow with a 1 for every bit that derives from something never written.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ._decoder import Decoder, elements
from ._errors import SimulationError
from ._program import Malformed, Modifiers, Run, instruction, longest_prefix
from ._types import DTYPES, PAIRS, SIZES, Array, all_ones, from_bits, to_bits, unsigned

if TYPE_CHECKING:
    from ._lanes import Lanes

# From the sources' values and shadows to the results' shadows.
Rule = Callable[["Form", list[Array], list[Array]], list[Array]]
Model = Callable[..., Any]


def _any_bit(shadows: list[Array]) -> Array:
    return np.where(np.bitwise_or.reduce(shadows) != 0, ~np.uint64(0), np.uint64(0))


def whole(form: Form, values: list[Array], shadows: list[Array]) -> list[Array]:
    """Any unknown bit spoils the result; in packed pairs, only its own half."""
    if not all(type_ in PAIRS for type_ in form.sources):
        return [_any_bit(shadows)] * len(form.results)
    halves = []
    for half in (0, 1):
        parts = zip(shadows, form.sources, strict=True)
        halves.append(_any_bit([s >> half * 4 * SIZES[t] & all_ones(PAIRS[t]) for s, t in parts]))
    if len(form.results) == 2:
        return halves
    low = all_ones(form.results[0]) >> np.uint64(4 * SIZES[form.results[0]])
    return [halves[0] & low | halves[1] & ~low]


def packed(form: Form, values: list[Array], shadows: list[Array]) -> list[Array]:
    """The first source makes the high half, the second the low half."""
    low = all_ones(PAIRS[form.results[0]])
    return [_any_bit(shadows[:1]) & ~low | _any_bit(shadows[1:]) & low]


def upward(form: Form, values: list[Array], shadows: list[Array]) -> list[Array]:
    """Carries run only towards the high bits."""
    either = np.bitwise_or.reduce(shadows)
    return [either | -either]


def bitwise(form: Form, values: list[Array], shadows: list[Array]) -> list[Array]:
    """A bit is known if it comes out the same whatever the unknown bits are."""
    type_ = form.results[0]
    flips = [(v, v ^ from_bits(s, type_)) for v, s in zip(values, shadows, strict=True)]
    outcomes = [to_bits(form.compute(*choice), type_) for choice in itertools.product(*flips)]
    return [np.bitwise_or.reduce(outcomes) ^ np.bitwise_and.reduce(outcomes)]


def moved(*data: int) -> Rule:
    """The sources at the positions `data` are only moved about, under the control of the others."""

    def rule(form: Form, values: list[Array], shadows: list[Array]) -> list[Array]:
        inputs = [from_bits(shadows[i], form.sources[i]) if i in data else v for i, v in enumerate(values)]
        outputs = form.compute(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        control = _any_bit([np.zeros_like(shadows[0])] + [s for i, s in enumerate(shadows) if i not in data])
        return [to_bits(out, type_) | control for out, type_ in zip(outputs, form.results, strict=True)]

    return rule


@dataclass(frozen=True)
class Form:
    """The meaning of one opcode. `compute` takes and gives one value a thread for each operand."""

    compute: Callable[..., Any]
    results: tuple[str, ...]
    sources: tuple[str, ...]
    rule: Rule = whole
    carry_in: bool = False  # the last source is the carry flag
    carry_out: bool = False  # the last result is


FormMaker = Callable[[Modifiers], Form]
_forms: dict[tuple[str, tuple[int, ...]], Form] = {}


def form(*names: str) -> Callable[[FormMaker], FormMaker]:
    """Registers the meaning of pure instructions."""

    def register(make: FormMaker) -> FormMaker:
        instruction(*names)(lambda decoder, modifiers: build(decoder, modifiers, make))
        return make

    return register


def build(decoder: Decoder, modifiers: Modifiers, make: FormMaker) -> Run:
    key = decoder.op.opcode, modifiers.shape
    if key not in _forms:
        if not modifiers.shape:
            raise Malformed("it has no operands")
        made = make(modifiers)
        modifiers.finish()
        _forms[key] = made
    modifiers.words = []
    return _bind(decoder, _forms[key])


def storage_type(decoder: Decoder, register: int, type_: str) -> str:
    """The type to write `register` as, so that a narrower integer is extended to fill it."""
    if decoder.size_of(register) > SIZES[type_] and type_[0] in "bus" and type_[1].isdigit():
        return "s64" if type_[0] == "s" else "u64"
    return type_


def _bind(decoder: Decoder, form: Form) -> Run:
    first, *rest = decoder.operands
    outputs, inputs = elements(first), [name for operand in rest for name in elements(operand)]
    wanted = len(form.results) - form.carry_out, len(form.sources) - form.carry_in
    if (len(outputs), len(inputs)) != wanted:
        raise Malformed(f"it takes {wanted[0]} result and {wanted[1]} source operands")
    sources = [decoder.source(name, type_) for name, type_ in zip(inputs, form.sources, strict=False)]
    dests = [decoder.dest(name) for name in outputs]
    sources += [decoder.hidden("the carry flag", "pred")] if form.carry_in else []
    dests += [decoder.hidden("the carry flag", "pred")] if form.carry_out else []
    stored = [storage_type(decoder, d, type_) for d, type_ in zip(dests, form.results, strict=True)]
    decoder.op.is_pure = True
    compute = form.compute

    def general(x: Lanes) -> None:
        values = [x.get(type_, s) for type_, s in zip(form.sources, sources, strict=True)]
        results = compute(*values)
        results = [np.array(r) for r in results] if len(dests) > 1 else [results]
        shadows = None
        if (cause := x.first_unknown(sources)) is not None:
            known = [x.shadow(s) & all_ones(t) for t, s in zip(form.sources, sources, strict=True)]
            shadows = form.rule(form, values, known)
        origin = x.origin(cause) if cause is not None else ""
        for i, dest in enumerate(dests):
            x.put(stored[i], dest, np.asarray(results[i], DTYPES[form.results[i]]))
            if shadows is not None:
                x.set_shadow(dest, shadows[i] & all_ones(form.results[i]), origin)

    if len(dests) > 1 or not 1 <= len(sources) <= 3 or stored[0] != form.results[0]:
        return general
    # Nearly all time goes to the three closures below, so they call no helper.
    d, td = dests[0], stored[0]
    (a, b, c), (ta, tb, tc) = (sources * 3)[:3], (form.sources * 3)[:3]

    def unary(x: Lanes) -> None:
        unknown, file, at = x.unknown, x.file, x.at
        if unknown[a] & x.bits:
            return general(x)
        file[td][d, at] = compute(file[ta][a, at])
        unknown[d] &= x.others

    def binary(x: Lanes) -> None:
        unknown, file, at = x.unknown, x.file, x.at
        if (unknown[a] | unknown[b]) & x.bits:
            return general(x)
        file[td][d, at] = compute(file[ta][a, at], file[tb][b, at])
        unknown[d] &= x.others

    def ternary(x: Lanes) -> None:
        unknown, file, at = x.unknown, x.file, x.at
        if (unknown[a] | unknown[b] | unknown[c]) & x.bits:
            return general(x)
        file[td][d, at] = compute(file[ta][a, at], file[tb][b, at], file[tc][c, at])
        unknown[d] &= x.others

    return (unary, binary, ternary)[len(sources) - 1]


def modelled(models: Mapping[str, Model], decoder: Decoder) -> Run | None:
    """Runs the decoder's instruction by the user's model, if there is one for it."""
    found = longest_prefix(decoder.op.opcode, models.__contains__) if models else None
    if found is None:
        return None
    name, op = found[0], decoder.op
    if not decoder.operands or any(operand[0] == "[" for operand in decoder.operands):
        raise Malformed("a model can stand only for an instruction that computes registers from registers")
    outputs, *inputs = map(elements, decoder.operands)
    results = tuple(unsigned(decoder.register_types[decoder.dest(text)]) for text in outputs)
    # A constant takes the last type that the opcode names.
    last = next((word for word in reversed(op.opcode.split(".")) if word in SIZES), "b32")
    registers = [decoder.source(text, last) for operand in inputs for text in operand]
    constants = decoder.program.constants
    sources = tuple(unsigned(last if r in constants else decoder.register_types[r]) for r in registers)

    def compute(*values: Array) -> Array | tuple[Array, ...]:
        given = models[name](*(value.copy() for value in values))
        parts = list(given) if isinstance(given, tuple | list) else [given]
        if len(parts) != len(results):
            raise SimulationError(f"the model of `{name}` gave {len(parts)} results; {op} has {len(results)}")
        for i, type_ in enumerate(results):
            part, dtype = np.asarray(parts[i]), DTYPES[type_]
            is_integer = part.dtype.kind in "biu"
            if not is_integer and part.itemsize != dtype.itemsize:
                raise SimulationError(
                    f"the model of `{name}` gave {part.dtype} for a register of {8 * dtype.itemsize} bits "
                    f"at {op}: convert the result with `astype`"
                )
            if values and part.shape not in ((), values[0].shape):
                raise SimulationError(
                    f"the model of `{name}` gave shape {part.shape}, not one value a thread"
                )
            parts[i] = part.astype(dtype) if is_integer else part.view(dtype)
        return tuple(parts) if len(parts) > 1 else parts[0]

    retyped = [str(constants[r]) if r in constants else None for r in registers]
    texts = [text for operand in inputs for text in operand]
    decoder.operands = [decoder.operands[0], *(new or old for new, old in zip(retyped, texts, strict=True))]
    return _bind(decoder, Form(compute, results, sources))
