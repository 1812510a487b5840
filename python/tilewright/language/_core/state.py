"""Finds what a piece of kernel code changes, in variables and in the objects that they reach."""

import operator
import types
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tilewright.language._core import ir, ods
from tilewright.language._core.objects import (
    ATOMS,
    MISSING,
    are_same,
    attribute_name,
    field_name,
    fields_of,
    is_mutable,
    links_of,
    set_fields,
)
from tilewright.language._core.trace import KernelError, Value, current

Slot = tuple[int, Any]  # The id of an object, and the key of one of its fields.

_HARMLESS = (ods.tile.yield_, ods.hopper.scalar_load, ods.hopper.cluster_rank, ods.hopper.descriptor_at)


class Held(NamedTuple):
    """An object, its name, and its fields at one time."""

    holder: Any
    path: str
    fields: dict[Any, Any]


def _progress(iterator: Any) -> Any:
    """What shows of an iterator's position."""
    if type(iterator) in (enumerate, zip, map, filter):
        parts = iterator.__reduce__()[1]
    elif isinstance(iterator, types.GeneratorType) and (frame := iterator.gi_frame):
        own = frame.f_locals
        if "_tw_frame" in own:
            return own["_tw_frame"].yields
        parts = [frame.f_lasti, *(own.get(name) for name in frame.f_code.co_varnames)]
    else:
        return repr(iterator), operator.length_hint(iterator)
    return [part if type(part) is int else _progress(part) for part in parts if _has_position(part)]


def _has_position(value: Any) -> bool:
    """A running generator is the one that holds the loop or the branch, and does move in it."""
    return isinstance(value, int | Iterator) and not getattr(value, "gi_running", False)


def visible_roots(frames: Sequence[Any] | None = None) -> list[tuple[str, Any]]:
    """The variables of the calls in progress (or of `frames`), and the other objects that kernels read."""
    trace = current()
    calls = reversed(trace.frames if frames is None else frames)
    return [*(cell for frame in calls for cell in frame.cells.items()), *trace.roots]


class Snapshot:
    """The fields of every object that kernel code can reach now. A variable is a cell with one field."""

    def __init__(self, roots: Iterable[tuple[str, Any]] | None = None) -> None:
        self.held: dict[int, Held] = {}
        self.iterators: dict[int, Any] = {}
        self._progress: list[tuple[str, Any, Any]] = []
        seen, pending = set(), visible_roots() if roots is None else list(roots)
        for path, value in pending:  # Breadth first, which finds the shortest name.
            if isinstance(value, (*ATOMS, Value)) or id(value) in seen:
                continue
            seen.add(id(value))
            if (fields := fields_of(value)) is not None:
                if not isinstance(value, tuple) or is_mutable(value):
                    self.held[id(value)] = Held(value, path, fields)
                pending += [(field_name(path, value, key), field) for key, field in fields.items()]
            elif isinstance(value, Iterator):
                self.iterators[id(value)] = value
                if _has_position(value):
                    self._progress.append((path, value, _progress(value)))
            pending += links_of(path, value)

    def changes(self) -> dict[Slot, Any]:
        """The new value of each field that has changed; MISSING for one that is gone."""
        found = {}
        for holder, _, before in self.held.values():
            now = fields_of(holder) or {}
            for key in {**before, **now}:
                if not are_same(before.get(key, MISSING), now.get(key, MISSING)):
                    found[id(holder), key] = now.get(key, MISSING)
        return found

    def advanced(self) -> list[tuple[str, Any]]:
        """The iterators that are seen to have moved, with their names."""
        return [(path, it) for path, it, before in self._progress if _progress(it) != before]

    def restore(self) -> dict[Slot, Any]:
        """Undoes all changes, and returns them."""
        for path, _ in self.advanced():
            raise KernelError(f"the iterator '{path}' advances here, which cannot be carried; keep a counter")
        found = self.changes()
        for identity in {identity for identity, _ in found}:
            set_fields(self.held[identity].holder, self.held[identity].fields)
        return found

    def name(self, slot: Slot) -> str:
        holder, path, _ = self.held[slot[0]]
        return field_name(path, holder, slot[1])

    def is_variable(self, slot: Slot) -> bool:
        return isinstance(self.held[slot[0]].holder, types.CellType)

    def value(self, slot: Slot) -> Any:
        """What a field held when the snapshot was taken. An attribute may come from the class."""
        holder, _, fields = self.held[slot[0]]
        name = attribute_name(holder, slot[1])
        return fields.get(slot[1], MISSING if name is None else getattr(type(holder), name, MISSING))

    def assign(self, slot: Slot, value: Any) -> None:
        holder = self.held[slot[0]].holder
        fields = {**(fields_of(holder) or {}), slot[1]: value}
        set_fields(holder, {key: field for key, field in fields.items() if field is not MISSING})


def check_aliases() -> None:
    """Refuses changes to objects of which a loop or a branch had to make a copy; see `Merger.watch`."""
    for snapshot, reason in current().aliases:
        for slot in snapshot.changes():
            raise KernelError(
                f"'{snapshot.name(slot)}' has changed, but {reason}, so its other names would not see that; "
                "change the fields of one object in place, or use frozen dataclasses and make new ones"
            )


def _has_effect(new: ir.Operation) -> bool:
    """Whether an op does more than compute or load."""
    if new.name in _HARMLESS or new.name.startswith("scf."):
        return False
    if new.name == ods.tile.inline_ptx:
        return "pure" not in new.attributes
    return (
        new.name in (ods.tile.atomic, ods.tile.atomic_cas, ods.tile.shared_atomic, ods.tile.shared_atomic_cas)
        or new.name.startswith("hopper.")
        or not new.results
    )


@contextmanager
def without_effects(when: str, remedy: str, frames: Sequence[Any] | None = None) -> Iterator[Snapshot]:
    """Surrounds code that runs on every path, though Python would skip it `when` something holds.

    It may compute and load, but not write memory, synchronise, or change what `frames` can reach.
    """

    def watch(new: ir.Operation) -> None:
        if _has_effect(new):
            raise KernelError(f"this has an effect, and would run even when {when}; {remedy}")

    trace, before = current(), Snapshot(visible_roots(frames))
    trace.watchers.append(watch)
    try:
        yield before
    finally:
        trace.watchers.remove(watch)
    for slot in before.changes():
        raise KernelError(f"'{before.name(slot)}' would change here even when {when}; {remedy}")
