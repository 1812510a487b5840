"""Tensor maps that a kernel builds or changes itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ._bulk import for_each_thread
from ._clocks import SCOPES
from ._decoder import Decoder
from ._errors import AccessError
from ._loads import Address, take_space
from ._memory import locate_range
from ._program import Malformed, Modifiers, Run, instruction
from ._stamps import READ, WRITE, Touch
from ._tensor_map import BYTES, RECORD, set_address
from ._types import DTYPES, WARP

if TYPE_CHECKING:
    from ._lanes import Lanes


@instruction("tensormap.replace.tile")
def _replace_field(decoder: Decoder, modifiers: Modifiers) -> Run:
    name = modifiers.need(*(field for field in RECORD.names or () if field not in ("magic", "unused")))
    modifiers.need("b1024")
    type_ = modifiers.need("b32", "b64")
    place, *ordinal, operand = decoder.take(2 + RECORD[name].ndim)
    address, source = Address(decoder, place, take_space(modifiers)), decoder.source(operand, type_)
    index = tuple(decoder.immediate(text) for text in ordinal)
    if index >= RECORD[name].shape != ():
        raise Malformed(f"a tensor map has only {RECORD[name].shape[0]} of .{name}")

    def issue(x: Lanes) -> None:
        memory, start = locate_range(x, address.space, int(address.of(x)[0]), BYTES, BYTES, writes=True)
        words, unknown = memory.read(Touch.by_threads(x, READ), np.array([start]), DTYPES["u8"], BYTES)
        record, value = words.view(RECORD).reshape(()), x.known(type_, source, "a tensor map")[0]
        if name == "global_address":
            set_address(record, int(value.astype(np.int64)))
        else:
            record[name][index] = value.astype(RECORD[name].base)
        memory.write(Touch.by_threads(x, WRITE), np.array([start]), words, unknown)

    return for_each_thread(issue)


@instruction("tensormap.cp_fenceproxy")
def _publish_map(decoder: Decoder, modifiers: Modifiers) -> Run:
    for word in ("global", "shared::cta", "tensormap::generic", "release", "sync", "aligned"):
        modifiers.need(word)
    modifiers.need(*SCOPES)
    decoder.op.gathers = WARP
    to, from_, _ = decoder.take(3)
    dest, source = Address(decoder, to, "global"), Address(decoder, from_, "shared")

    def run(x: Lanes) -> None:
        for warp in x.by_warp():
            # The warp copies as one: its first lane stands for it, once the lanes have met.
            x.cluster.clocks.meet(warp, x.cluster.clocks.release(warp))
            lane = x.block.lanes(warp.bits & -warp.bits)
            shared, start = locate_range(lane, "shared", int(source.of(lane)[0]), BYTES, BYTES, writes=False)
            words, unknown = shared.read(Touch.by_threads(lane, READ), np.array([start]), DTYPES["u8"], BYTES)
            if unknown is not None:
                raise lane.error(
                    AccessError, "a never-written value reaches an output: part of the tensor map"
                )
            memory, start = locate_range(lane, "global", int(dest.of(lane)[0]), BYTES, BYTES, writes=True)
            memory.write(Touch.by_threads(lane, WRITE), np.array([start]), words)
            x.cluster.clocks.meet(warp, x.cluster.clocks.release(warp))

    return run
