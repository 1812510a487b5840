"""Instructions by which the lanes of a warp exchange registers. They order no memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ._decoder import Decoder, elements
from ._program import Modifiers, Run, instruction
from ._types import COMBINERS, FULL_WARP, WARP, Array, unpack

if TYPE_CHECKING:
    from ._lanes import Lanes

_LANES = np.arange(WARP, dtype=np.uint32)


def _members(decoder: Decoder, modifiers: Modifiers, text: str) -> int:
    modifiers.need("sync")
    decoder.op.gathers, decoder.op.members = WARP, decoder.source(text, "u32")
    return decoder.op.members


def _peers(x: Lanes, members: int) -> Array:
    """For each thread, which lanes of its warp take part with it."""
    present = unpack(x.bits, x.block.threads).reshape(-1, WARP)[x.ids // WARP]
    return present & (x.known("u32", members, "a member mask")[:, None] >> _LANES & 1 != 0)


def _warp_values(x: Lanes, type_: str, register: int) -> Array:
    """For each thread, the register in all lanes of its warp."""
    return x.file[type_][register].reshape(-1, WARP)[x.ids // WARP]


def _spoil(x: Lanes, peers: Array, source: int, dests: list[int]) -> None:
    """A result over several lanes is unknown where any of their values is. Call before writing it."""
    if x.unknown[source] & x.bits:
        unknown = unpack(x.unknown[source], x.block.threads).reshape(-1, WARP)[x.ids // WARP]
        shadow = np.where((unknown & peers).any(axis=1), np.uint64(FULL_WARP), np.uint64(0))
        origin = x.origin(source)
        for dest in dests:
            x.set_shadow(dest, shadow, origin)


def _as_mask(lanes: Array) -> Array:
    return np.packbits(lanes, axis=1, bitorder="little").view(np.uint32)[:, 0]


def _across(
    type_: str,
    source: int,
    members: int,
    dests: list[int],
    compute: Callable[[Lanes, Array, Array], list[Array]],
) -> Run:
    """Runs a function of all the values in a thread's warp, and of which lanes take part."""

    def run(x: Lanes) -> None:
        peers = _peers(x, members)
        results = compute(x, _warp_values(x, type_, source), peers)
        spoiled = x.unknown[source] & x.bits
        _spoil(x, peers, source, dests)
        for dest, result in zip(dests, results, strict=False):
            x.file["s64"][dest, x.at] = result
            if not spoiled:
                x.unknown[dest] &= x.others

    return run


@instruction("shfl")
def _shuffle(decoder: Decoder, modifiers: Modifiers) -> Run:
    mode = modifiers.need("up", "down", "bfly", "idx")
    modifiers.need("b32")
    result, *inputs, mask = decoder.take(5)
    value, distance, bounds = (decoder.source(text, "b32") for text in inputs)
    members = _members(decoder, modifiers, mask)
    dest, *in_range = (decoder.dest(text) for text in elements(result))

    def run(x: Lanes) -> None:
        lane, b, c = x.ids & 31, x.get("s32", distance) & 31, x.known("s32", bounds, "a shuffle's bounds")
        segment = c >> 8 & 31
        limit = lane & segment | c & 31 & ~segment
        if mode == "up":
            valid = (wanted := lane - b) >= limit
        else:
            wanted = (
                lane + b if mode == "down" else lane ^ b if mode == "bfly" else lane & segment | b & ~segment
            )
            valid = wanted <= limit
        wanted = np.where(valid, wanted, lane)
        partners = x.ids - lane + wanted
        masks = x.known("u32", members, "a member mask")
        shadow = None
        if x.partial_bits or x.first_unknown((value, distance)) is not None or np.count_nonzero(~masks):
            absent = ~unpack(x.bits, x.block.threads)[partners] | (masks >> wanted & 1 == 0)
            shadows = np.zeros(x.block.threads, np.uint64)
            shadows[x.ids] = x.shadow(value)
            shadow = np.where(
                absent | (x.shadow(distance) & 31 != 0), np.uint64(FULL_WARP), shadows[partners]
            )
            cause = x.first_unknown((value, distance))
            origin = (
                f"a lane that took no part in the shuffle at {x.block.op}"
                if cause is None
                else x.origin(cause)
            )
        x.put("u32", dest, x.file["u32"][value, partners])
        if shadow is not None:
            x.set_shadow(dest, shadow, origin)
        for predicate in in_range:
            x.put("pred", predicate, valid)

    return run


@instruction("vote")
def _vote(decoder: Decoder, modifiers: Modifiers) -> Run:
    mode = modifiers.need("all", "any", "uni", "ballot")
    modifiers.need("b32" if mode == "ballot" else "pred")
    result, predicate, mask = decoder.take(3)
    source, members = decoder.source(predicate, "pred"), _members(decoder, modifiers, mask)

    def compute(x: Lanes, votes: Array, peers: Array) -> list[Array]:
        yes, no = _as_mask(votes & peers), _as_mask(~votes & peers)
        return [{"all": no == 0, "any": yes != 0, "uni": (yes == 0) | (no == 0), "ballot": yes}[mode]]

    return _across("pred", source, members, [decoder.dest(result)], compute)


@instruction("match")
def _match(decoder: Decoder, modifiers: Modifiers) -> Run:
    mode, type_ = modifiers.need("any", "all"), modifiers.need("b32", "b64")
    result, value, mask = decoder.take(3)
    source, members = decoder.source(value, type_), _members(decoder, modifiers, mask)

    def compute(x: Lanes, values: Array, peers: Array) -> list[Array]:
        equal = _as_mask(peers & (values == x.get(type_, source)[:, None]))
        unanimous = equal == _as_mask(peers)
        return [equal] if mode == "any" else [equal * unanimous, unanimous]

    return _across(type_, source, members, [decoder.dest(text) for text in elements(result)], compute)


@instruction("redux")
def _reduce(decoder: Decoder, modifiers: Modifiers) -> Run:
    name, type_ = modifiers.need(*COMBINERS), modifiers.need("b32", "u32", "s32")
    result, value, mask = decoder.take(3)
    source, members = decoder.source(value, type_), _members(decoder, modifiers, mask)

    def compute(x: Lanes, values: Array, peers: Array) -> list[Array]:
        neutral = 0 if name in ("add", "xor") else x.get(type_, source)[:, None]
        return [COMBINERS[name].reduce(np.where(peers, values, neutral), axis=1, dtype=values.dtype)]

    return _across(type_, source, members, [decoder.dest(result)], compute)


@instruction("elect")
def _elect(decoder: Decoder, modifiers: Modifiers) -> Run:
    result, mask = decoder.take(2)
    members = _members(decoder, modifiers, mask)
    lane, chosen = (decoder.dest(text) for text in ["_", *elements(result)][-2:])

    def run(x: Lanes) -> None:
        leader = _peers(x, members).argmax(axis=1)
        x.put("u32", lane, leader)
        x.put("pred", chosen, leader == x.ids & 31)

    return run


@instruction("activemask")
def _active_mask(decoder: Decoder, modifiers: Modifiers) -> Run:
    modifiers.need("b32")
    dest = decoder.dest(decoder.take(1)[0])
    return lambda x: x.put(
        "u32", dest, _as_mask(unpack(x.bits, x.block.threads).reshape(-1, WARP))[x.ids // WARP]
    )
