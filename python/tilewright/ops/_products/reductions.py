"""An epilogue's sums and maxima along rows or columns.

The product's kernel reduces what one warp holds of a chunk, and writes that to a slot of a workspace. A
second kernel reduces the slots in a fixed order. So every run gives the same bits, and nothing is cleared.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import tilewright as tw
from tilewright.ops import _arrays
from tilewright.ops._products.config import Config

WARP_ROWS = 16  # Of an accumulator.
# For each kind: its value for no elements, and how it combines two tiles and the elements of one.
KINDS: dict[str, tuple[float, Callable[..., tw.Tile], Callable[..., tw.Tile]]] = {
    "sum": (0.0, tw.Tile.__add__, tw.sum),
    "max": (-math.inf, tw.maximum, tw.max),
}
_SLOTS, _RESULTS = 64, 32  # What a block of the second kernel reads at a time.


def has_row_sums(fused: Any) -> bool:
    """If so, a row's bits depend on where the chunks start, and on the orientation."""
    return "=sum =-1" in fused.steps


@contextlib.contextmanager
def reducing(fused: Any, config: Config, ends: Any = None) -> Iterator[Any]:
    """Surrounds a product's launch. It gives the kernel's `Fused`, and then finishes the reductions.

    If groups divide the rows, `ends` has their ends.
    """
    if "store_reduced" not in fused.steps:
        yield fused
        return
    tile = replace(config, columns=config.columns // config.pairing[1])
    lines, operands, pending = fused.steps.splitlines(), list(fused.operands), []
    for number, (name, *arguments) in enumerate(map(str.split, lines)):
        if name == "store_reduced":
            place, value, kind, axis, extent = arguments
            out, length = operands[int(place[1:])], operands[int(extent[1:])]
            is_across = (axis == "=-1") != config.swap
            slots = -(-length // tile.columns) * len(tile.widths) if is_across else -(-length // WARP_ROWS)
            *batch, count = out.shape
            parts = _arrays.empty((*batch, slots, count + -count % 4), "float32", out)
            operands[int(place[1:])] = parts
            lines[number] = f"reduce_{'across' if is_across else 'down'} {place} {value} {kind} {extent}"
            pending.append((math.prod(batch) * -(-count // _RESULTS), parts, out, ends, kind[1:]))
    yield fused._replace(steps="\n".join(lines), operands=tuple(operands))
    for blocks, *others in pending:
        _arrays.launch(_finish, blocks, *others)


@tw.kernel(dependent_launch=True)
def _finish(parts: tw.Tensor, out: tw.dynamic, ends: tw.dynamic, kind: str) -> None:
    batch, block = divmod(tw.program_id(), tw.cdiv(out.shape[-1], _RESULTS))
    if out.ndim == 2:
        parts, out = parts[batch], out[batch]
    idle, combine, reduce = KINDS[kind]
    tw.dependency_wait()
    tw.dependency_trigger()
    end = out.shape[0] if ends is None else tw.minimum(last_end(ends), out.shape[0])
    total, written = tw.full((_SLOTS, _RESULTS), idle, tw.float32), parts[:, :end]
    for slot in tw.range(0, parts.shape[0], _SLOTS, unroll=2):
        total = combine(total, written.load((slot, block * _RESULTS), total.shape, other=idle))
    out[:end].store(block * _RESULTS, reduce(total, 0))


def last_end(ends: tw.Tensor) -> tw.Tile:
    """The first row that is in no group."""
    most = tw.zeros((128,), tw.int32)
    for first in range(0, ends.shape[0], 128):
        most = tw.maximum(most, ends.load(first, 128))
    return tw.max(most)
