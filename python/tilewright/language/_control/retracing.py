"""Keeps down the cost of tracing loops again; see loops.py.

A loop whose variables start as Python numbers is traced twice, and each tracing meets the loops in its body
anew. So that the work does not double with each level, a loop that is met often starts from what it carried
the last time.
"""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from tilewright.language._core.objects import MISSING
from tilewright.language._core.state import Slot, Snapshot
from tilewright.language._core.trace import MOST_OPS, KernelError, Scope, current

_FRESH_STARTS = 8  # Shallow nests stay below this, and so never depend on a guess.


class History:
    """One run-time loop, across the tracings of the loops around it."""

    def __init__(self) -> None:
        self._times = 0
        self._carried: dict[Hashable, Any] = {}
        self._inner: dict[Hashable, History] = {}
        self._met: Counter[Hashable] = Counter()  # In the present tracing of the body.

    @staticmethod
    def of_this_loop() -> "History":
        """A loop is known by the calls and the unrolled iterations that lead to it."""
        trace = current()
        outer = next((scope.history for scope in reversed(trace.scopes) if scope.history), None)
        if outer is None:
            return History()
        iterations = (
            loop.iterations for frame in trace.frames for loop in frame.loops if loop.iterations is not None
        )
        place = tuple(trace.places()), tuple(iterations)
        outer._met[place] += 1
        return outer._inner.setdefault((place, outer._met[place]), History())

    def start(self, body: Scope) -> None:
        body.history = self
        self._met.clear()

    def record(self, before: Snapshot) -> None:
        """Called once the variables hold the loop's results."""
        self._times += 1
        if self._times >= _FRESH_STARTS:
            changes = before.changes()
            values = {key: changes.get(slot, MISSING) for key, slot in _slots(before).items()}
            self._carried = {key: value for key, value in values.items() if value is not MISSING}

    def recall(self, before: Snapshot) -> dict[Slot, Any]:
        """What an iteration is likely to change, with values of the types that it will give."""
        slots = _slots(before) if self._carried else {}
        return {slots[key]: value for key, value in self._carried.items() if key in slots}


def _slots(snapshot: Snapshot) -> dict[Hashable, Slot]:
    """Each tracing makes new objects, so fields go by name. Calls may share a name, hence the count."""
    seen: Counter[str] = Counter()
    slots: dict[Hashable, Slot] = {}
    for identity, (_, path, fields) in snapshot.held.items():
        seen[path] += 1
        slots |= {(path, seen[path], key): (identity, key) for key in fields}
    return slots


class Tally:
    """What counts towards the limits on a kernel's size, as it stood before a tracing."""

    def __init__(self) -> None:
        self._trace = trace = current()
        self._ops = trace.op_count
        self._recursions = {code: (counts.calls, counts.copies) for code, counts in trace.recursions.items()}

    def discard(self) -> None:
        """Takes back what the tracing added, as none of it stays in the kernel."""
        trace = self._trace
        trace.discarded_ops += trace.op_count - self._ops
        trace.op_count = self._ops
        for code, (calls, copies) in self._recursions.items():
            trace.recursions[code].calls, trace.recursions[code].copies = calls, copies
        if trace.discarded_ops > 2 * MOST_OPS:
            raise KernelError(
                "finding out what these nested loops carry takes too many tracings; start their variables as "
                "run-time values, such as tw.cast(0, tw.int32), and not as Python numbers"
            )
