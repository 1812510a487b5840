"""Loads, stores, atomics, `multimem`, and address conversions."""

from .._base.types import BITS, FLOATS, GENERIC_BASES, INTEGERS, SPACES
from .._ptx.decoder import Decoder, instruction
from .._ptx.program import Action, Malformed, Modifiers
from .forms import Form, form
from .operands import (
    REDUCTIONS,
    SPACE_NAMES,
    address,
    data,
    dests,
    take_hints,
    take_order,
    take_space,
    take_vector,
)

_STORED_TYPES = ("b8", "u8", "s8", *BITS, *INTEGERS, *FLOATS)
_MULTICAST_TYPES = ("b32", "b64", "u32", "u64", "s32", "s64", *FLOATS)


@instruction("ld", "ldu")
def _load(decoder: Decoder, modifiers: Modifiers) -> Action:
    order, space, count = take_order(modifiers), take_space(modifiers), take_vector(modifiers)
    modifiers.take("nc")
    type_ = modifiers.need(*_STORED_TYPES)
    result, place, *_ = decoder.take(2 + take_hints(modifiers))
    source = address(decoder, place, space)
    decoder.op.reads_constants = SPACES[source.space] in ("param", "const")
    return "load", source, (type_, dests(decoder, result, count)), order


@instruction("st")
def _store(decoder: Decoder, modifiers: Modifiers) -> Action:
    order, space, count = take_order(modifiers), take_space(modifiers), take_vector(modifiers)
    type_ = modifiers.need(*_STORED_TYPES)
    place, stored, *_ = decoder.take(2 + take_hints(modifiers))
    return "store", address(decoder, place, space), (type_, data(decoder, stored, count, type_)), order


def _reduction(name: str, type_: str) -> str:
    if type_ in FLOATS and name not in ("add", "min", "max"):
        raise Malformed(f"there is no .{name} on .{type_}")
    return name


@instruction("atom", "red")
def _atomic(decoder: Decoder, modifiers: Modifiers) -> Action:
    order, space, count = take_order(modifiers, "relaxed"), take_space(modifiers), take_vector(modifiers)
    returns = modifiers.name == "atom"
    name = modifiers.need(*REDUCTIONS, *["exch", "cas"] * returns)
    type_ = modifiers.need(*BITS, *INTEGERS, *FLOATS)
    modifiers.take("noftz")
    if order is None:
        raise Malformed("an atomic cannot be weak")
    swaps = name == "cas"
    operands = decoder.take(returns + 2 + swaps + take_hints(modifiers))
    place = address(decoder, operands[returns], space)
    first = data(decoder, operands[returns + 1], count, type_)
    second = data(decoder, operands[returns + 2], count, type_) if swaps else []
    results = dests(decoder, operands[0], count) if returns else []
    return "atomic", place, (type_, results), (type_, first), (type_, second), order, _reduction(name, type_)


@instruction("multimem.st", "multimem.red")
def _multicast_write(decoder: Decoder, modifiers: Modifiers) -> Action:
    reduces = modifiers.name.endswith("red")
    order = take_order(modifiers, "relaxed" if reduces else "weak", "sys")
    if reduces and order is None:
        raise Malformed("an atomic cannot be weak")
    modifiers.take("global")
    count, type_ = take_vector(modifiers), modifiers.need(*_MULTICAST_TYPES)
    name = _reduction(modifiers.need(*REDUCTIONS[:6]), type_) if reduces else ""
    place, stored = decoder.take(2)
    dest = address(decoder, place, "global")
    return "multicast_write", dest, (type_, data(decoder, stored, count, type_)), order, name


@instruction("multimem.ld_reduce")
def _multicast_load(decoder: Decoder, modifiers: Modifiers) -> Action:
    order = take_order(modifiers, "weak", "sys")
    modifiers.take("global")
    count, type_ = take_vector(modifiers), modifiers.need(*_MULTICAST_TYPES)
    working = "f32" if type_ in FLOATS and modifiers.take("acc::f32") else type_
    name = _reduction(modifiers.need(*REDUCTIONS[:6]), working)
    result, place = decoder.take(2)
    source = address(decoder, place, "global")
    return "multicast_load", source, (type_, dests(decoder, result, count)), order, working, name


@form("cvta")
def _convert_address(modifiers: Modifiers) -> Form:
    to_space, space = modifiers.take("to"), SPACE_NAMES[modifiers.need(*SPACE_NAMES)]
    type_, base = modifiers.need("u64"), GENERIC_BASES.get(space.replace("cluster", "shared"), 0)
    return Form("offset", (type_,), (type_,), number=-base if to_space else base)


@instruction("isspacep")
def _is_in_space(decoder: Decoder, modifiers: Modifiers) -> Action:
    space = SPACE_NAMES[modifiers.need(*SPACE_NAMES)]
    result, operand = decoder.take(2)
    return "is_in_space", decoder.dest(result), decoder.source(operand, "u64"), SPACES.index(space)


@form("mapa")
def _map_address(modifiers: Modifiers) -> Form:
    modifiers.take("shared::cluster")
    type_ = modifiers.need("u32", "u64")
    return Form("mapa", (type_,), (type_, "u32"))


@form("getctarank")
def _rank_of_address(modifiers: Modifiers) -> Form:
    modifiers.take("shared::cluster")
    return Form("getctarank", ("u32",), (modifiers.need("u32", "u64"),))


@instruction("createpolicy")
def _create_policy(decoder: Decoder, modifiers: Modifiers) -> Action:
    modifiers.need("fractional", "range", "cvt")
    modifiers.take_prefixed("L2", "global", "b64")
    return "zero", decoder.dest(decoder.take(1, 4)[0])


@instruction("prefetch", "prefetchu", "applypriority", "cp.async.bulk.prefetch")
def _prefetch(decoder: Decoder, modifiers: Modifiers) -> Action:
    """A prefetch never faults, and changes no result."""
    take_space(modifiers)
    modifiers.take_prefixed("L1", "L2", "tensor", "tile", "1d", "2d", "3d", "4d", "5d")
    return ("nothing",)
