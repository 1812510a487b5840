"""Refuses a loop that would unroll into too much code, long before it has done so."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

from tilewright.language._tile import Tile
from tilewright.language._trace import MOST_OPS, KernelError, current, is_tracing

_TELLING_OPS = 1 << 12  # A loop is judged once it has made so many, in two trips or more.


def length_of(items: Any) -> int:
    """The trips of a loop over `items`; 0 if that shows only as it runs."""
    if isinstance(items, Tile):
        return items.shape[0] if items.shape else 0
    if isinstance(items, range):  # `len` takes no more than 63 bits.
        return items.index(items[-1]) + 1 if items else 0
    if type(items) in (enumerate, zip):
        return min((length_of(part) for part in items.__reduce__()[1] if type(part) is not int), default=0)
    try:
        return operator.length_hint(items)
    except OverflowError:
        return 0


def watched[T](items: Iterable[T], length: int | None = None) -> Iterator[T]:
    """`iter(items)`, for an unrolled loop or a comprehension that is about to start."""
    trips = length_of(items) if length is None else length
    # A function that a kernel defined may outlive it.
    return _judged(iter(items), trips) if trips > 2 and is_tracing() else iter(items)


def _judged[T](items: Iterator[T], trips: int) -> Iterator[T]:
    trace = current()
    start, least = trace.op_count, MOST_OPS
    for done, item in enumerate(items, 1):
        before = trace.op_count
        yield item
        least = min(least, trace.op_count - before)
        if done > 1 and trace.op_count - start >= _TELLING_OPS and least * trips > MOST_OPS:
            raise KernelError(
                f"{trips} copies of this body would make {least * trips} operations, and a kernel has at "
                f"most {MOST_OPS}; use a run-time loop, `for i in range(...):`"
            )
