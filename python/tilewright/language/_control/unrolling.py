"""Refuses a loop or a recursion that would unroll into too much code, long before it has done so."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any, TypeVar

from tilewright.language._core.trace import MOST_OPS, KernelError, current, is_tracing
from tilewright.language._tiles.tile import Tile

_T = TypeVar("_T")
MOST_COPIES = 4096  # Of a loop's body, or of a function's in one recursion.
_MOST_CALLS = 1 << 16  # In one recursion, with those that make no op.
_TELLING_OPS = 1 << 12  # A loop is judged once it has made so many, in two iterations or more.


def length_of(items: Any) -> int:
    """The iterations of a loop over `items`; 0 if that shows only as it runs."""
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


def watched(items: Iterable[_T], length: int | None = None) -> Iterator[_T]:
    """`iter(items)`, for an unrolled loop or a comprehension that is about to start."""
    iterations = length_of(items) if length is None else length
    # A function that a kernel defined may outlive it.
    return _judged(iter(items), iterations) if iterations > 2 and is_tracing() else iter(items)


def _judged(items: Iterator[_T], iterations: int) -> Iterator[_T]:
    trace = current()
    start, least = trace.op_count, MOST_OPS
    for done, item in enumerate(items, 1):
        before = trace.op_count
        yield item
        least = min(least, trace.op_count - before)
        if done > 1 and trace.op_count - start >= _TELLING_OPS and least * iterations > MOST_OPS:
            raise KernelError(
                f"{iterations} copies of this body would make {least * iterations} operations, and a "
                f"kernel has at most {MOST_OPS}; use a run-time loop, `for i in range(...):`"
            )


@dataclass
class _Recursion:
    """The calls of one function since the outermost of them began."""

    depth: int = 0
    calls: int = 0
    copies: int = 0


class Call:
    """Surrounds one call of a function, and counts it towards the limits on recursion."""

    def __init__(self, code: CodeType) -> None:
        self._trace = current()
        self._counts: _Recursion = self._trace.recursions.setdefault(code, _Recursion())
        self._ops_before = self._trace.op_count

    def __enter__(self) -> None:
        counts = self._counts
        if not counts.depth:
            counts.calls = counts.copies = 0
        if counts.copies >= MOST_COPIES:
            raise KernelError(
                f"this recursion makes over {MOST_COPIES} copies of the function's body; "
                "use a run-time loop, `for i in range(...):`"
            )
        if counts.calls >= _MOST_CALLS:
            raise KernelError(
                f"this recursion makes over {_MOST_CALLS} calls at compile time; "
                "compute the value outside the kernel and pass it in"
            )
        counts.depth += 1
        counts.calls += 1

    def __exit__(self, *exception: Any) -> None:
        self._counts.depth -= 1
        self._counts.copies += self._trace.op_count > self._ops_before


def counted(function: Any) -> Callable[..., Any]:
    """Counts the calls of a lambda, which has no statements to do so itself."""

    def call(*args: Any, **keywords: Any) -> Any:
        with Call(function.__code__):
            return function(*args, **keywords)

    return call
