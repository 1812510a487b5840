"""Comments of the form `// tw.expect.rule operands`, which state what the code after them relies on."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ._decoder import Decoder
from ._errors import AccessError
from ._memory import locate_range
from ._program import Modifiers, Run, instruction
from ._tensor_map import BYTES, decode_map
from ._types import SIZES, WARP, members

if TYPE_CHECKING:
    from ._lanes import Lanes


@instruction("tw.expect.slot", "tw.expect.slice")
def _position(decoder: Decoder, modifiers: Modifiers) -> Run:
    text, *constants = decoder.take(3)
    source, (step, last) = decoder.source(text, "s32"), map(decoder.immediate, constants)
    what = "takes slot" if modifiers.name.endswith("slot") else "takes a slice at position"
    allowed = f"{f'a multiple of {step}' if step > 1 else 'one'} from 0 to {last}"

    def run(x: Lanes) -> None:
        values = x.known("s32", source, "an address")
        if (wrong := (values < 0) | (values > last) | (values % step != 0)).any():
            at = int(wrong.argmax())
            raise x.error(AccessError, f"this {what} {values[at]} of a buffer; choose {allowed}", at)

    return run


@instruction("tw.expect.multicast")
def _same_in_group(decoder: Decoder, modifiers: Modifiers) -> Run:
    mask, *sources = (decoder.source(text, "s64") for text in decoder.take(2, 8))

    def run(x: Lanes) -> None:
        masks, *columns = (x.known("s64", register, "an address") for register in (mask, *sources))
        for at in np.flatnonzero(x.ids % WARP == 0).tolist():
            key, ranks = (int(x.ids[at]), int(masks[at])), list(members(int(masks[at]) & 0xFFFF))
            queues = x.cluster.multicasts.setdefault(key, defaultdict(deque))
            queues[x.block.rank].append([int(column[at]) for column in columns])
            if not ranks or not all(queues[rank] for rank in ranks):
                continue
            first, *others = (queues[rank].popleft() for rank in ranks)
            for rank, other in zip(ranks[1:], others, strict=True):
                if other != first:
                    places = f"{first[1:]} and {other[1:]}" if first[0] == other[0] else "different addresses"
                    raise x.error(
                        AccessError,
                        f"the blocks of ranks {ranks[0]} and {rank} multicast this load, but ask for "
                        f"{places}; all blocks of the group must multicast the same tiles, in the same order",
                        at,
                    )

    return run


def _describe(element: str, swizzle: int, box: Sequence[int]) -> str:
    pattern = f"a swizzle of {swizzle} bytes" if swizzle else "no swizzle"
    return f"{element} boxes of {list(box[::-1])} with {pattern}"


@instruction("tw.expect.tensormap")
def _tensor_map(decoder: Decoder, modifiers: Modifiers) -> Run:
    text, *constants = decoder.take(3, 7)
    source, (swizzle, *box) = decoder.source(text, "u64"), map(decoder.immediate, constants)
    needed = _describe(modifiers.need(*SIZES), swizzle, box)

    def run(x: Lanes) -> None:
        for address in set(x.known("u64", source, "an address").tolist()):
            memory, offset = locate_range(x, "global", address, BYTES, 1, False)
            fields = decode_map(memory.data[offset : offset + BYTES].tobytes())
            if isinstance(fields, str):
                continue  # A copy through it says what is wrong.
            moved = [-(-extent // step) for extent, step in zip(fields.box, fields.steps, strict=True)]
            if (found := _describe(fields.element, fields.swizzle, moved)) != needed:
                raise x.error(
                    AccessError,
                    f"the descriptor at {memory.name(offset)} is for {found}, but the buffer needs {needed}; "
                    "give tw.descriptors the buffer's shape and layout, and tensors of its type and rank",
                )

    return run
