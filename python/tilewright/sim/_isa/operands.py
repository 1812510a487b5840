"""Operands and modifiers that several families of instructions have."""

from typing import NamedTuple

from .._base.types import SCOPES, SPACES
from .._ptx.decoder import Decoder, elements
from .._ptx.program import Malformed, Modifiers

SPACE_NAMES = {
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
REDUCTIONS = ("add", "min", "max", "and", "or", "xor", "inc", "dec")


class Address(NamedTuple):
    """An operand `[base + offset]`. `space` is an index into `SPACES`."""

    register: int
    offset: int
    space: int


class Order(NamedTuple):
    """What the modifiers of a strong access ask for."""

    releases: bool
    acquires: bool
    scope: int


def take_space(modifiers: Modifiers) -> str:
    return SPACE_NAMES.get(modifiers.take(*SPACE_NAMES), "generic")


def take_vector(modifiers: Modifiers) -> int:
    return int(modifiers.take("v2", "v4", "v8", default="v1")[1:])


def take_hints(modifiers: Modifiers) -> int:
    """Drops the cache hints, which change no result. Returns how many operands they add."""
    modifiers.take("ca", "cg", "cs", "lu", "cv", "wb", "wt")
    return "L2::cache_hint" in modifiers.take_prefixed("L1::", "L2::")


def take_order(modifiers: Modifiers, default: str = "weak", default_scope: str = "gpu") -> Order | None:
    """None for a weak access."""
    modifiers.take("mmio")
    semantics = modifiers.take(
        "weak", "volatile", "relaxed", "acquire", "release", "acq_rel", default=default
    )
    if semantics == "weak":
        return None
    scope = modifiers.take(*SCOPES, default="sys" if semantics == "volatile" else default_scope)
    return Order(
        semantics in ("release", "acq_rel"), semantics in ("acquire", "acq_rel"), SCOPES.index(scope)
    )


def address(decoder: Decoder, text: str, space: str) -> Address:
    register, offset, symbol = decoder.address(text)
    if symbol is not None and space in ("generic", "param"):
        space = symbol.space
    return Address(register, offset, SPACES.index(space))


def listed(text: str, count: int) -> list[str]:
    if len(names := elements(text)) != count:
        raise Malformed(f"`{text}` must list {count} registers")
    return names


def dests(decoder: Decoder, text: str, count: int) -> list[int]:
    return list(map(decoder.dest, listed(text, count)))


def data(decoder: Decoder, text: str, count: int, type_: str) -> list[int]:
    """Sources that only flow into the instruction's results, or into memory."""
    registers = [decoder.source(name, type_) for name in listed(text, count)]
    decoder.op.data = [*decoder.op.data, *registers]
    return registers


def together(decoder: Decoder, modifiers: Modifiers, threads: int) -> None:
    """The instruction is for a whole warp, or a whole warpgroup."""
    modifiers.need("sync")
    modifiers.need("aligned")
    decoder.op.gathers = threads
