"""Instructions by which the lanes of a warp exchange registers."""

from .._base.types import WARP
from .._ptx.decoder import Decoder, elements, instruction
from .._ptx.program import Action, Malformed, Modifiers
from .operands import REDUCTIONS, data


def _members(decoder: Decoder, modifiers: Modifiers, text: str) -> int:
    modifiers.need("sync")
    decoder.op.gathers, decoder.op.members = WARP, decoder.source(text, "u32")
    return decoder.op.members


def _results(decoder: Decoder, text: str, most: int) -> list[int]:
    if len(names := elements(text)) > most:
        raise Malformed(f"it has {len(names)} results, and can have {most}")
    return list(map(decoder.dest, names))


def _across(
    decoder: Decoder, modifiers: Modifiers, type_: str, results: int = 1
) -> tuple[int, int, list[int]]:
    result, value, mask = decoder.take(3)
    (source,) = data(decoder, value, 1, type_)
    return source, _members(decoder, modifiers, mask), _results(decoder, result, results)


@instruction("shfl")
def _shuffle(decoder: Decoder, modifiers: Modifiers) -> Action:
    mode = modifiers.need("up", "down", "bfly", "idx")
    modifiers.need("b32")
    result, *inputs, mask = decoder.take(5)
    sources = [data(decoder, text, 1, "b32")[0] for text in inputs]
    return "shuffle", mode, *sources, _members(decoder, modifiers, mask), *_results(decoder, result, 2), -1


@instruction("vote")
def _vote(decoder: Decoder, modifiers: Modifiers) -> Action:
    mode = modifiers.need("all", "any", "uni", "ballot")
    modifiers.need("b32" if mode == "ballot" else "pred")
    return "vote", mode, *_across(decoder, modifiers, "pred")


@instruction("match")
def _match(decoder: Decoder, modifiers: Modifiers) -> Action:
    mode, type_ = modifiers.need("any", "all"), modifiers.need("b32", "b64")
    return "match", mode, type_, *_across(decoder, modifiers, type_, 2 if mode == "all" else 1)


@instruction("redux")
def _reduce(decoder: Decoder, modifiers: Modifiers) -> Action:
    name, type_ = modifiers.need(*REDUCTIONS[:6]), modifiers.need("b32", "u32", "s32")
    return "reduce_lanes", name, type_, *_across(decoder, modifiers, type_)


@instruction("elect")
def _elect(decoder: Decoder, modifiers: Modifiers) -> Action:
    result, mask = decoder.take(2)
    return "elect", _members(decoder, modifiers, mask), *map(decoder.dest, ["_", *elements(result)][-2:])


@instruction("activemask")
def _active_mask(decoder: Decoder, modifiers: Modifiers) -> Action:
    modifiers.need("b32")
    decoder.op.is_unsteady = True
    return "active_mask", decoder.dest(decoder.take(1)[0])
