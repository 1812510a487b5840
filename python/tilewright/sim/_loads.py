"""Loads, stores, atomics and address conversions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ._decoder import Decoder, elements
from ._errors import AccessError
from ._floating import add, extremum
from ._memory import GENERIC_BASES, RANK_SHIFT, TAG_SHIFT, Memory, Part, locate
from ._ordering import Order
from ._program import Malformed, Modifiers, Run, instruction, nothing
from ._pure import Form, form, storage_type
from ._rounding import canonical, flush
from ._stamps import READ, STRONG, WRITE, Touch
from ._types import BITS, COMBINERS, DTYPES, FLOATS, INTEGERS, PAIRS, SIZES, Array, unsigned

if TYPE_CHECKING:
    from ._lanes import Lanes

_SPACES = {
    "global": "global",
    "shared": "shared",
    "shared::cta": "shared",
    "shared::cluster": "cluster",
    "local": "local",
    "const": "const",
    "param": "param",
    "param::entry": "param",
    "param::func": "param",
}
_STORED_TYPES = ("b8", "u8", "s8", *BITS, *INTEGERS, *FLOATS)
Combine = Callable[..., Array]


def take_space(modifiers: Modifiers) -> str:
    return _SPACES.get(modifiers.take(*_SPACES), "generic")


def take_vector(modifiers: Modifiers) -> int:
    return int(modifiers.take("v2", "v4", "v8", default="v1")[1:])


def take_hints(modifiers: Modifiers) -> int:
    """Drops the cache hints, which change no result. Returns how many operands they add."""
    modifiers.take("ca", "cg", "cs", "lu", "cv", "wb", "wt")
    return "L2::cache_hint" in modifiers.take_prefixed("L1::", "L2::")


class Address:
    """An operand `[base + offset]` in some state space."""

    def __init__(self, decoder: Decoder, text: str, space: str) -> None:
        self._register, self._offset, symbol = decoder.address(text)
        self._type = "s64" if decoder.size_of(self._register) == 8 else "u32"
        self.space = space
        if symbol is not None and space in ("generic", "param"):
            self.space = symbol.space

    def of(self, x: Lanes) -> Array:
        base = x.known(self._type, self._register, "an address")
        if self._type == "u32":
            return base.astype(np.int64) + self._offset & 0xFFFFFFFF
        # The hardware's shared addresses have 32 bits.
        return (
            base + self._offset & 0xFFFFFFFF if self.space in ("shared", "cluster") else base + self._offset
        )

    def locate(self, x: Lanes, size: int, writes: bool) -> list[Part]:
        return locate(x, self.space, self.of(x), size, writes)


def vector_operand(text: str, count: int) -> list[str]:
    if len(names := elements(text)) != count:
        raise Malformed(f"`{text}` must list {count} registers")
    return names


def deliver(x: Lanes, memory: Memory, offsets: Array, dests: list[int], unknown: Array | None) -> None:
    """Marks what a load brought into `dests` from bytes that were never written."""
    if unknown is not None:
        first = offsets[int(unknown.reshape(len(offsets), -1).any(axis=1).argmax())]
        origin = (
            f"{memory.name(first)}, which nothing had written with a known value when it was read at "
            f"{x.block.op}"
        )
        for dest, shadow in zip(dests, unknown.reshape(x.count, -1).T, strict=True):
            x.set_shadow(dest, shadow.astype(np.uint64), origin)


def collect(x: Lanes, type_: str, sources: list[int], is_output: bool) -> tuple[Array, Array | None]:
    """The values to store, a row a thread, and their unknown bits, of which an output may have none."""
    values = np.ascontiguousarray(x.get_many(type_, sources).T)
    if x.first_unknown(sources) is None:
        return values, None
    shadows = [x.shadow(source).astype(values.dtype) for source in sources]
    for source, shadow in zip(sources, shadows, strict=True) if is_output else ():
        x.require(source, "an output", shadow)
    return values, np.stack(shadows, axis=1)


def poll(x: Lanes, memory: Memory, offsets: Array, values: Array) -> None:
    def describe() -> str:
        seen = dict(zip(offsets.tolist(), values[:, 0].tolist(), strict=True))
        listed = [f"{memory.name(offset)}, which holds {value}" for offset, value in list(seen.items())[:8]]
        return "; ".join(listed) + "; ..." * (len(seen) > 8)

    outcome = offsets.tobytes() + values.tobytes()
    x.block.polled(x, outcome, describe, memory.space == "global")


@instruction("ld", "ldu")
def _load(decoder: Decoder, modifiers: Modifiers) -> Run:
    order, space, count = Order.read(modifiers), take_space(modifiers), take_vector(modifiers)
    modifiers.take("nc")
    type_ = modifiers.need(*_STORED_TYPES)
    result, place, *_ = decoder.take(2 + take_hints(modifiers))
    address = Address(decoder, place, space)
    dests = [decoder.dest(name) for name in vector_operand(result, count)]
    type_ = type_ if type_[0] == "s" else unsigned(type_)
    stored = "s64" if type_[0] == "s" else storage_type(decoder, max(dests, key=decoder.size_of), type_)
    word, size = DTYPES[unsigned(type_)], SIZES[type_] * count

    def run(x: Lanes) -> None:
        for memory, part, offsets, _ in address.locate(x, size, writes=False):
            values, unknown = memory.read(
                Touch.by_threads(part, STRONG if order else READ), offsets, word, count
            )
            memory.count(part, offsets, size, is_load=True)
            part.put_many(stored, dests, values.view(DTYPES[type_]).T)
            deliver(part, memory, offsets, dests, None if unknown is None else unknown.view(DTYPES[type_]))
            if order:
                x.cluster.fences.after_read(part, memory, offsets, order)
                poll(part, memory, offsets, values)

    return run


@instruction("st")
def _store(decoder: Decoder, modifiers: Modifiers) -> Run:
    order, space, count = Order.read(modifiers), take_space(modifiers), take_vector(modifiers)
    type_ = modifiers.need(*_STORED_TYPES)
    place, stored, *_ = decoder.take(2 + take_hints(modifiers))
    address = Address(decoder, place, space)
    sources = [decoder.source(name, type_) for name in vector_operand(stored, count)]
    word, size = unsigned(type_), SIZES[type_] * count

    def run(x: Lanes) -> None:
        for memory, part, offsets, _ in address.locate(x, size, writes=True):
            values, unknown = collect(part, word, sources, memory.space == "global")
            memory.write(Touch.by_threads(part, WRITE | STRONG if order else WRITE), offsets, values, unknown)
            memory.count(part, offsets, size)
            if order:
                x.cluster.fences.after_write(part, memory, offsets, order, is_update=False)

    return run


def reduction(name: str, type_: str, flushes: bool = False) -> Combine:
    """How an atomic or a reducing copy combines the old value with its operands."""
    element = PAIRS.get(type_, type_)
    if type_ in FLOATS and name == "add":
        plus = add(element)
        if flushes:
            return lambda a, b: canonical(flush(plus(flush(a, element), flush(b, element)), element), element)
        return lambda a, b: canonical(plus(a, b), element)
    if type_ in FLOATS and name in ("min", "max"):
        return lambda a, b: canonical(extremum(name, a, b), element)
    if type_ in FLOATS:
        raise Malformed(f"there is no .{name} on .{type_}")
    operations: dict[str, Combine] = {
        **COMBINERS,
        "inc": lambda a, b: np.where(a >= b, 0, a + 1),
        "dec": lambda a, b: np.where((a == 0) | (a > b), b, a - 1),
        "exch": lambda a, b: b,
        "cas": lambda a, b, c: np.where(a == b, c, a),
    }
    return operations[name]


REDUCTIONS = (*COMBINERS, "inc", "dec")


def update(
    touch: Touch, memory: Memory, offsets: Array, type_: str, combine: Combine, operands: list[Array]
) -> Array:
    """Applies an atomic, one thread after another where they share a place. Returns the old words."""
    word, count = operands[0].dtype, operands[0].shape[1]
    old, unknown = memory.read(touch, offsets, word, count)
    if unknown is not None:
        first = int(unknown.any(axis=1).argmax())
        text = f"an atomic updates {memory.name(offsets[first])}, which was never written"
        touch.x.cluster.suspect(touch.x.error(AccessError, text))
    rows, index = memory.data.view(word).reshape(-1, count), offsets // (word.itemsize * count)
    machine, before = touch.x.machine, old.copy()
    order = (
        np.array(machine.random.sample(range(len(index)), len(index)))
        if machine.seed
        else np.arange(len(index))
    )
    order = order[np.argsort(index[order], kind="stable")]
    turns = np.arange(len(order)) - np.searchsorted(index[order], index[order])
    for turn in range(int(turns.max()) + 1):
        chosen = order[turns == turn]
        old[chosen] = rows[index[chosen]]
        new = combine(*(words[chosen].view(DTYPES[type_]) for words in (old, *operands)))
        rows[index[chosen]] = new.view(word)
    if np.count_nonzero(rows[index] != before):
        machine.progress += 1
    return old


@instruction("atom", "red")
def _atomic(decoder: Decoder, modifiers: Modifiers) -> Run:
    order, space, count = Order.read(modifiers, "relaxed"), take_space(modifiers), take_vector(modifiers)
    returns = modifiers.name == "atom"
    name, type_ = (
        modifiers.need(*REDUCTIONS, *["exch", "cas"] * returns),
        modifiers.need(*BITS, *INTEGERS, *FLOATS),
    )
    modifiers.take("noftz")
    if order is None:
        raise Malformed("an atomic cannot be weak")
    arity = 2 if name == "cas" else 1
    operands = decoder.take(returns + 1 + arity + take_hints(modifiers))
    address = Address(decoder, operands[returns], space)
    inputs = [vector_operand(text, count) for text in operands[returns + 1 : returns + 1 + arity]]
    sources = [[decoder.source(text, type_) for text in texts] for texts in inputs]
    dests = [decoder.dest(text) for text in vector_operand(operands[0], count)] if returns else []
    # Only in global memory does an f32 addition flush subnormals.
    combine = {flushes: reduction(name, type_, flushes and type_ == "f32") for flushes in (False, True)}
    word, size = unsigned(type_), SIZES[type_] * count

    def run(x: Lanes) -> None:
        for memory, part, offsets, _ in address.locate(x, size, writes=True):
            values = [collect(part, word, registers, is_output=True)[0] for registers in sources]
            touch = Touch.by_threads(part, WRITE | STRONG)
            old = update(touch, memory, offsets, type_, combine[memory.space == "global"], values)
            memory.count(part, offsets, size)
            # Of threads that update one place together, any may be the last: each sees all their releases.
            x.cluster.fences.after_write(part, memory, offsets, order, is_update=True)
            if returns:
                x.cluster.fences.after_read(part, memory, offsets, order)
                part.put_many(word, dests, old.T)
                poll(part, memory, offsets, old)

    return run


@form("cvta")
def _convert_address(modifiers: Modifiers) -> Form:
    to_space, space = modifiers.take("to"), _SPACES[modifiers.need(*_SPACES)].replace("cluster", "shared")
    type_, base = modifiers.need("u64"), np.uint64(GENERIC_BASES.get(space, 0))
    return Form((lambda a: a - base) if to_space else (lambda a: a + base), (type_,), (type_,))


@instruction("isspacep")
def _is_in_space(decoder: Decoder, modifiers: Modifiers) -> Run:
    space = _SPACES[modifiers.need(*_SPACES)]
    result, operand = decoder.take(2)
    dest, source = decoder.dest(result), decoder.source(operand, "u64")

    def run(x: Lanes) -> None:
        address = x.known("s64", source, "an address")
        if space == "global":
            inside = address < min(GENERIC_BASES.values())
        else:
            inside = address >> TAG_SHIFT == GENERIC_BASES[space.replace("cluster", "shared")] >> TAG_SHIFT
        x.put(
            "pred",
            dest,
            inside & (address >> RANK_SHIFT & 0xFF == x.block.rank) if space == "shared" else inside,
        )

    return run


@form("mapa")
def _map_address(modifiers: Modifiers) -> Form:
    modifiers.take("shared::cluster")
    type_ = modifiers.need("u32", "u64")
    rank_bits = DTYPES[type_].type(0xFF << RANK_SHIFT)
    return Form(lambda a, rank: a & ~rank_bits | rank << RANK_SHIFT, (type_,), (type_, "u32"))


@form("getctarank")
def _rank_of_address(modifiers: Modifiers) -> Form:
    modifiers.take("shared::cluster")
    return Form(lambda a: a >> RANK_SHIFT & 0xFF, ("u32",), (modifiers.need("u32", "u64"),))


@instruction("createpolicy")
def _create_policy(decoder: Decoder, modifiers: Modifiers) -> Run:
    modifiers.need("fractional", "range", "cvt")
    modifiers.take_prefixed("L2", "global", "b64")
    dest = decoder.dest(decoder.take(1, 4)[0])
    return lambda x: x.put("u64", dest, 0)


@instruction("prefetch", "prefetchu", "applypriority", "cp.async.bulk.prefetch")
def _prefetch(decoder: Decoder, modifiers: Modifiers) -> Run:
    """A prefetch never faults, and changes no result."""
    take_space(modifiers)
    modifiers.take_prefixed("L1", "L2", "tensor", "tile", "1d", "2d", "3d", "4d", "5d")
    return nothing
