"""Joins the values that a variable has on several paths into one, whose run-time parts the IR carries."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.language._core import dtypes as types
from tilewright.language._core import ir
from tilewright.language._core.objects import (
    MISSING,
    are_same,
    can_rebuild,
    field_name,
    fields_of,
    is_mutable,
    rebuilt,
)
from tilewright.language._core.state import Slot, Snapshot
from tilewright.language._core.trace import KernelError, Value, current
from tilewright.language._tiles.convert import common_shape, common_type, conform, describe
from tilewright.language._tiles.tensor import Root, Tensor
from tilewright.language._tiles.tile import Tile, is_operand

ANYTHING: Any = object()  # The value on a path where it is never read.

# Makes a joined value from the IR's values. The dictionary holds the objects made so far.
Builder = Callable[[Sequence[ir.Value], dict[Any, Any]], Any]


class Sample(NamedTuple):
    """A value at the end of one path, with its fields as they were then."""

    value: Any
    fields: "dict[Any, Sample] | None"

    @classmethod
    def of(cls, value: Any, changes: Mapping[Slot, Any], parents: tuple[int, ...] = ()) -> "Sample":
        """`changes` is what the path did to objects that have since been restored."""
        if id(value) in parents or not can_rebuild(value):
            return cls(value, None)
        fields = fields_of(value) or {}
        fields |= {key: new for (holder, key), new in changes.items() if holder == id(value)}
        inner = (*parents, id(value))
        return cls(
            value, {key: cls.of(new, changes, inner) for key, new in fields.items() if new is not MISSING}
        )

    def is_visible(self) -> bool:
        """Whether all its run-time parts can be used here."""
        if isinstance(self.value, Value):
            return self.value._scope.open
        return all(field.is_visible() for field in (self.fields or {}).values())


class Mismatch(Exception):
    """Carries the name of a part, and descriptions of it on the first path and on another."""


class Leaf(NamedTuple):
    """One value that the IR carries."""

    values: list[Any]  # One for each path.
    model: Value | None  # Set for values other than tiles.
    dtype: Any = None
    shape: tuple[int, ...] = ()
    is_widened: bool = False  # See `Value._is_widened`.

    @property
    def type(self) -> ir.Type:
        return self.dtype._ir(self.shape) if self.model is None else self.model._type

    def on_path(self, path: int) -> Value:
        value = self.values[path]
        if self.model is not None:
            return value
        return conform(0 if value is ANYTHING else value, self.dtype, self.shape)

    def wrap(self, handle: ir.Value) -> Value:
        current().set_widened([handle], self.is_widened)
        return Tile(handle, self.dtype, self.shape) if self.model is None else self.model._rebound(handle)


class Merger:
    """Plans the joins at one loop or branch.

    Attributes:
        leaves: What the IR must carry.
        signature: Equal for two plans that carry the same things in the same way.
    """

    def __init__(self, is_loop: bool) -> None:
        self._is_loop = is_loop
        self.leaves: list[Leaf] = []
        self.signature: list[Any] = []
        self._kept: list[Sample] = []  # Objects are known by their ids, so they must stay alive.
        self._copied: dict[tuple[int, ...], tuple[str, list[Any], Builder]] = {}

    def add(self, name: str, samples: Sequence[Sample]) -> Builder:
        """Plans to join one sample for each path. After a Mismatch, the plan is as it was before."""
        leaves, signature, copied = len(self.leaves), len(self.signature), dict(self._copied)
        try:
            return self._plan(name, samples)
        except Mismatch:
            del self.leaves[leaves:], self.signature[signature:]
            self._copied = copied
            raise

    def _plan(self, name: str, samples: Sequence[Sample]) -> Builder:
        real = [sample for sample in samples if sample.value is not ANYTHING] or samples[:1]
        first = real[0]
        if all(are_same(first.value, s.value) for s in real) and (
            len(real) == len(samples) or first.is_visible()
        ):
            return lambda handles, made: first.value
        if first.fields is None:
            leaf, at = _leaf(name, [sample.value for sample in samples], self._is_loop), len(self.leaves)
            self.leaves.append(leaf)
            self.signature.append((name, str(leaf.type), leaf.dtype, leaf.is_widened))
            return lambda handles, made: leaf.wrap(handles[at])
        for other in real:
            if (
                type(other.value) is not type(first.value)
                or (other.fields or {}).keys() != first.fields.keys()
            ):
                raise Mismatch(name, describe(first.value), describe(other.value))
        if isinstance(first.value, Tensor) and len({sample.value._axes for sample in real}) > 1:
            raise Mismatch(name, "a view", "a view along other dimensions")
        if isinstance(first.value, Root) and len({sample.value.parameter for sample in real}) > 1:
            anonymous = [Sample.of(Root(*s.value[:3]), {}) if s.fields else s for s in samples]
            self._kept += anonymous
            return self._plan(name, anonymous)
        identity = tuple(id(sample.value) for sample in samples)
        if is_mutable(first.value) and identity in self._copied:  # Two names for one object stay so.
            return self._copied[identity][2]
        parts = {
            key: self._plan(
                field_name(name, first.value, key), [s.fields[key] if s.fields else s for s in samples]
            )
            for key in first.fields
        }

        def build(handles: Sequence[ir.Value], made: dict[Any, Any]) -> Any:
            if identity not in made:
                made[identity] = rebuilt(
                    first.value, {key: part(handles, made) for key, part in parts.items()}
                )
            return made[identity]

        if is_mutable(first.value) and not isinstance(first.value, Tensor):
            self._copied[identity] = name, [sample.value for sample in real], build
            self.signature.append(name)
        return build

    def watch(self, made: Mapping[Any, Any], what: str) -> list[tuple[Snapshot, str]]:
        """A joined mutable object is a copy. If an original has another name too, neither may change.

        Returns:
            Entries for `Trace.aliases`, given the objects that the builders made.
        """
        if not self._copied:
            return []
        reachable, watched = Snapshot().held, []
        uses = [key for _, originals, _ in self._copied.values() for key in set(map(id, originals))]
        for identity, (name, originals, _) in self._copied.items():
            shared = [x for x in originals if id(x) in reachable or uses.count(id(x)) > 1]
            if shared and identity in made:
                snapshot = Snapshot(())
                for value in (made[identity], *shared):
                    if id(value) in reachable:
                        snapshot.held[id(value)] = reachable[id(value)]
                watched.append((snapshot, f"{what} chooses at run time which object '{name}' is"))
        return watched


def _leaf(name: str, values: list[Any], is_loop: bool) -> Leaf:
    real = [value for value in values if value is not ANYTHING]
    first = real[0]
    if isinstance(first, Value) and not isinstance(first, Tile):
        for other in values:
            if not isinstance(other, Value) or not first._like(other):
                raise Mismatch(name, describe(first), "not set" if other is ANYTHING else describe(other))
        return Leaf(values, first)
    for count in range(1, len(real) + 1):
        joined = _joined(real[:count])
        if joined is None:
            raise Mismatch(name, describe(first), describe(real[-1 if count == 1 else count - 1]))
    assert joined is not None
    dtype, shape = joined
    is_widened = _has_widened(real)
    if is_loop and dtype.bits < 32 and isinstance(first, int | float) and not isinstance(first, bool):
        # In the type of its terms, a sum that starts from 0 would wrap or stall.
        dtype = types.float32 if dtype.kind == "float" else types.int32
        is_widened = dtype.kind == "float"
    return Leaf(values, None, dtype, shape, is_widened)


def _has_widened(values: list[Any]) -> bool:
    return any(isinstance(v, Tile) and v.dtype == types.float32 and v._is_widened for v in values)


def _joined(values: list[Any]) -> tuple[types.DType, tuple[int, ...]] | None:
    """Numbers take the type beside them, integers widen and scalars broadcast. Nothing else changes."""
    if not all(is_operand(value) for value in values):
        return None
    tiles = [value for value in values if isinstance(value, Tile)]
    try:
        dtype, shape = common_type(*values), common_shape(*values)
    except KernelError:
        return None
    is_strict = dtype.kind == "float" and not (dtype == types.float32 and _has_widened(values))
    differ = any(t.shape not in ((), shape) or (is_strict and t.dtype != dtype) for t in tiles)
    # What starts as a Python number may widen from one tracing of a loop to the next.
    if differ and isinstance(values[0], Tile):
        return None
    return dtype, shape


class Outcome:
    """The joined state of all variables and fields after a loop or a branch, or on entry to a loop.

    Args:
        before: The state before it, which must be the present one.
        paths: For each path, the fields that it changed.
        what: Names the loop or branch.
        sides: The words for the first path and for another, in messages.
        is_loop: Whether the first path leads into a loop, and the others around it.
    """

    def __init__(
        self,
        before: Snapshot,
        paths: Sequence[Mapping[Slot, Any]],
        what: str,
        sides: tuple[str, str],
        *,
        is_loop: bool = False,
    ) -> None:
        self.merger, self._before, self._what = Merger(is_loop), before, what
        self._builders: dict[Slot, Builder] = {}
        self._lost: dict[Slot, str] = {}
        for slot in dict.fromkeys(slot for path in paths for slot in path):
            name = before.name(slot)
            samples = [Sample.of(path.get(slot, before.value(slot)), path) for path in paths]
            try:
                self._builders[slot] = self.merger.add(name, samples)
            except Mismatch as mismatch:
                values = [sample.value for sample in samples]
                reason = _explain(before, slot, values, mismatch, what, sides)
                if not before.is_variable(slot) or name == "_tw_result":
                    raise KernelError(reason) from None
                self._lost[slot] = reason  # No mistake unless the variable is read.
                if before.value(slot) is not MISSING:
                    self.merger.signature.append(name)

    def apply(self, handles: Sequence[ir.Value]) -> None:
        """Sets the variables and fields, given a value for each leaf."""
        trace, made = current(), {}  # type: ignore[var-annotated]
        for slot, build in self._builders.items():
            self._before.assign(slot, build(handles, made))
        for slot, reason in self._lost.items():
            self._before.assign(slot, MISSING)
            if reason:
                trace.lost[self._before.name(slot)] = reason
        trace.aliases += self.merger.watch(made, self._what)


def _explain(
    before: Snapshot, slot: Slot, values: list[Any], mismatch: Mismatch, what: str, sides: tuple[str, str]
) -> str:
    name, first, other = mismatch.args
    holder, path, _ = before.held[slot[0]]
    if name.startswith("_tw_result"):
        return f"this returns {first} or {other}, depending on {what}; return the same type on every path"
    if any(value is MISSING for value in values):
        if isinstance(slot[1], int) and not isinstance(holder, dict):
            return f"'{path}' changes its length in {what}; keep the length, or loop with tw.static_range"
        if before.value(slot) is not MISSING and not before.is_variable(slot):
            return f"'{name}' is removed in {what}; keep it, and set a flag"
        if before.value(slot) is not MISSING:
            return ""  # It was lost further in, for a reason that is on record.
        return f"'{name}' is set only inside {what}; give it a value before that"
    if slot[1] is None and not before.is_variable(slot):
        return f"'{name}' changes in {what}, which cannot carry a {type(holder).__name__}; use a list"
    return (
        f"'{name}' is {first} {sides[0]} {what}, but {other} {sides[1]}; keep one type and shape, with "
        ".to(...) or tw.zeros(...) if need be"
    )
