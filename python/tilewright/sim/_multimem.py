"""multimem: accesses to every copy behind a multicast address."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from ._decoder import Decoder
from ._errors import AccessError
from ._loads import Address, collect, poll, reduction, take_vector, update, vector_operand
from ._memory import Part, locate, reach
from ._ordering import Order
from ._program import Modifiers, Run, instruction
from ._rounding import canonical
from ._stamps import ALIAS, STRONG, WRITE, Touch
from ._types import DTYPES, FLOATS, PAIRS, SIZES, unsigned

if TYPE_CHECKING:
    from ._lanes import Lanes

_OPERATIONS = ("add", "min", "max", "and", "or", "xor")
_TYPES = ("b32", "b64", "u32", "u64", "s32", "s64", *FLOATS)


def _copies(x: Lanes, address: Address, size: int, writes: bool) -> list[list[Part]]:
    """For each multicast buffer that the threads address, their places in each of its copies."""
    found = []
    while True:
        addresses = address.of(x)
        window = reach(x, "global", int(addresses[0]), size)
        if not window.replicas:
            raise x.error(AccessError, f"`multimem` needs a multicast address, and {window.name} is none")
        inside = (addresses >= window.start) & (addresses + size <= window.end)
        offsets, part = addresses[inside] - window.start, x.subset(inside)
        found.append(
            [locate(part, "global", copy.start + offsets, size, writes)[0] for copy in window.replicas]
        )
        found[-1][0].memory.count(part, offsets, size)
        if inside.all():
            return found
        x = x.subset(~inside)


@instruction("multimem.st", "multimem.red")
def _write(decoder: Decoder, modifiers: Modifiers) -> Run:
    reduces = modifiers.name.endswith("red")
    order = Order.read(modifiers, "relaxed" if reduces else "weak", "sys")
    modifiers.take("global")
    count, type_ = take_vector(modifiers), modifiers.need(*_TYPES)
    combine = reduction(modifiers.need(*_OPERATIONS), type_) if reduces else None
    place, stored = decoder.take(2)
    address = Address(decoder, place, "global")
    sources = [decoder.source(name, type_) for name in vector_operand(stored, count)]

    def run(x: Lanes) -> None:
        for copies in _copies(x, address, SIZES[type_] * count, writes=True):
            values, _ = collect(copies[0].x, unsigned(type_), sources, is_output=True)
            for memory, part, offsets, _ in copies:
                touch = Touch.by_threads(part, WRITE | ALIAS | (STRONG if order else 0))
                if combine:
                    update(touch, memory, offsets, type_, combine, [values])
                else:
                    memory.write(touch, offsets, values)
                if order:
                    x.cluster.fences.after_write(part, memory, offsets, order, is_update=reduces)

    return run


@instruction("multimem.ld_reduce")
def _load_reduced(decoder: Decoder, modifiers: Modifiers) -> Run:
    order = Order.read(modifiers, "weak", "sys")
    modifiers.take("global")
    count, type_ = take_vector(modifiers), modifiers.need(*_TYPES)
    working = "f32" if modifiers.take("acc::f32") else type_
    combine = reduction(modifiers.need(*_OPERATIONS), working)
    result, place = decoder.take(2)
    address = Address(decoder, place, "global")
    dests = [decoder.dest(name) for name in vector_operand(result, count)]
    word = DTYPES[unsigned(type_)]

    def run(x: Lanes) -> None:
        for copies in _copies(x, address, SIZES[type_] * count, writes=False):
            terms = []
            for memory, part, offsets, _ in copies:
                words, _ = memory.read(
                    Touch.by_threads(part, ALIAS | (STRONG if order else 0)), offsets, word, count
                )
                terms.append(words.view(DTYPES[type_]).astype(DTYPES[working]))
                if order:
                    x.cluster.fences.after_read(part, memory, offsets, order)
            total = reduce(combine, terms).astype(DTYPES[type_])
            total = canonical(total, PAIRS.get(type_, type_)) if type_ in FLOATS else total
            part.put_many(unsigned(type_), dests, np.ascontiguousarray(total).view(word).T)
            if order:
                poll(part, memory, offsets, total.view(word))

    return run
