"""A ring of stages that pass from a producer to consumers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tilewright.language._collective.mbarriers import as_int32, line_of
from tilewright.language._control import loops as _loops
from tilewright.language._control.calls import function
from tilewright.language._core import dtypes as types
from tilewright.language._core import ir, ods
from tilewright.language._core.dtypes import DType
from tilewright.language._core.trace import KernelError, Scope, current, op
from tilewright.language._tiles.arithmetic import minimum, where
from tilewright.language._tiles.convert import as_constant, cast, conform, make
from tilewright.language._tiles.shared import SharedBuffer, shared
from tilewright.language._tiles.tensor import _signed
from tilewright.language._tiles.tile import Index, Tile


class _Place(NamedTuple):
    """A stage, and the parity of the laps made to reach it."""

    slot: Tile
    lap: Tile


class _Walkers:
    """The role that last moved each of a ring's places. Its moves are lost when it ends."""

    _is_opaque = True  # So this is not undone with the role's other changes.

    def __init__(self) -> None:
        self._depth = len(current().scopes)
        self._scopes: dict[str, list[Scope]] = {}  # Those around the role's code, inside the ring's own.

    def note(self, step: str) -> None:
        scopes = current().scopes[self._depth :]
        if (earlier := self._scopes.get(step)) and _follows(scopes, earlier):
            raise KernelError(
                f"{earlier[-1].what} has used this pipeline, and took its place in the ring with it; go on "
                "in that role, or make another pipeline"
            )
        kinds = [_kind(scope) for scope in scopes]
        if ods.hopper.role in kinds:
            depth = kinds.index(ods.hopper.role)
            if {ods.scf.for_, ods.scf.while_} & {*kinds[:depth]}:
                raise KernelError(
                    "a loop starts this role again, which would lose its place in the pipeline; move the "
                    "loop into the roles, or the pipeline into the loop"
                )
            self._scopes[step] = scopes[: depth + 1]


def _kind(scope: Scope) -> ir.Name:
    return scope.block.owner.name


def _follows(now: list[Scope], earlier: list[Scope]) -> bool:
    """Whether code in some scopes runs after the others have ended, and not beside or instead of them."""
    for own, other in zip(now, earlier, strict=False):
        if own is not other:
            return _kind(other) != ods.hopper.role and own.block.owner != other.block.owner
    return len(now) < len(earlier)


class Stage:
    """One stage of a `tw.Pipeline`. Its attributes are the pipeline's buffers and scalars."""

    __module__ = "tilewright"

    def __init__(
        self, slot: Tile, buffers: dict[str, SharedBuffer], scalars: dict[str, SharedBuffer]
    ) -> None:
        """Private."""
        vars(self).update(buffers, _slot=slot, _scalars=scalars)

    def __repr__(self) -> str:
        return "a stage of a pipeline"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        line = self._line(name)
        return make(ods.hopper.scalar_load, [line, self._slot], line.dtype, ())

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise KernelError(f"'{name}' is a buffer of the stage; write it with stage.{name}.store(...)")
        line = self._line(name)
        op(ods.hopper.scalar_store, [conform(value, line.dtype, ()), line, self._slot])

    def _line(self, name: str) -> SharedBuffer:
        if name not in self._scalars:
            names = [key for key in (*vars(self), *self._scalars) if not key.startswith("_")]
            raise KernelError(f"the pipeline's stages have no '{name}'; choose from {', '.join(names)}")
        line: SharedBuffer = self._scalars[name]
        return line


class Pipeline:
    """A ring of stages in shared memory, which owns its barriers, phases and byte counts.

    The producer fills stages in order, by any kind of copy or store, and the consumers read them in order.
    They may be the same warps, or different roles. Each side keeps its place from one loop to the next.

    Args:
        stages: The number of stages.
        consumers: How many of the consumer roles read each stage. By default all do. Roles that take stages
            in turns `skip` those of the others.
        multicast: Whether the blocks of the cluster fill each other's stages. All of them must then pass the
            same number of stages.
        contents: What a stage holds, by name: `(shape, dtype)` or `(shape, dtype, layout)` for a buffer, and
            a dtype for a scalar.
    """

    __module__ = "tilewright"

    def __init__(
        self, stages: int, *, consumers: int | None = None, multicast: bool = False, **contents: Any
    ) -> None:
        self.stages = as_constant(stages, "the number of stages")
        if self.stages < 1:
            raise KernelError(f"a pipeline needs at least 1 stage, but has {self.stages}")
        self._buffers: dict[str, SharedBuffer] = {}
        self._scalars: dict[str, SharedBuffer] = {}
        for name, content in contents.items():
            self._declare(name, content)
        self._barriers = line_of(2 * self.stages, types.int64)
        op(
            ods.hopper.ring_init,
            [self._barriers, *self._buffers.values(), *self._scalars.values()],
            consumers=None if consumers is None else as_constant(consumers, "the number of consumers"),
            multicast=bool(multicast),
        )
        zero = cast(0, types.int32)
        self._to_fill = self._to_read = _Place(zero, zero)
        self._to_release = zero
        self._walkers = _Walkers()

    def __repr__(self) -> str:
        return f"a pipeline of {self.stages} stages"

    def _declare(self, name: str, content: Any) -> None:
        if name.startswith("_"):
            raise KernelError(f"the name '{name}' in a stage starts with an underscore; choose another")
        if isinstance(content, DType):
            self._scalars[name] = line_of(self.stages, content)
        elif isinstance(content, tuple) and len(content) in (2, 3):
            layout = content[2] if len(content) == 3 else None
            self._buffers[name] = shared(content[0], content[1], layout=layout, slots=self.stages)
        else:
            raise KernelError(
                f"'{name}' is {content!r}; give (shape, dtype) or (shape, dtype, layout) for a buffer, or a "
                "dtype for a scalar"
            )

    def _after(self, place: _Place) -> _Place:
        if self.stages == 1:  # Loops then carry no slot, which saves a register.
            return _Place(place.slot, place.lap ^ 1)
        wraps = place.slot == self.stages - 1
        return _Place(where(wraps, 0, place.slot + 1), place.lap ^ cast(wraps, types.int32))

    def _take(self, name: ir.Name, place: _Place) -> Stage:
        slots = {key: buffer._slot(place.slot) for key, buffer in self._buffers.items()}
        taking = op(name, [self._barriers, *place, *slots.values(), *self._scalars.values()])
        if name == ods.hopper.ring_acquire:
            current().acquired |= {slot._ir: taking for slot in slots.values()}
        self._walkers.note(name)
        return Stage(place.slot, slots, self._scalars)

    @contextmanager
    def produce(self) -> Iterator[Stage]:
        """Waits for a free stage, and at the end of the `with` block passes it to the consumers."""
        place, self._to_fill = self._to_fill, self._after(self._to_fill)
        yield self._take(ods.hopper.ring_acquire, place)
        op(ods.hopper.ring_commit, [self._barriers, place.slot])

    def wait(self) -> Stage:
        """Waits until the next stage is full. The consumer holds it until a `release`."""
        place, self._to_read = self._to_read, self._after(self._to_read)
        return self._take(ods.hopper.ring_wait, place)

    def release(self) -> None:
        """Gives back the oldest stage that is held. First wait for any wgmma or store that reads it."""
        op(ods.hopper.ring_release, [self._barriers, self._to_release])
        self._walkers.note(ods.hopper.ring_release)
        if self.stages > 1:
            self._to_release = where(self._to_release == self.stages - 1, 0, self._to_release + 1)

    @contextmanager
    def consume(self) -> Iterator[Stage]:
        """`wait`, and `release` at the end of the `with` block."""
        yield self.wait()
        self.release()

    def skip(self, count: Index) -> None:
        """Passes over stages that other roles consume. No stage may be held.

        Barriers tell only neighbouring laps apart. So before its next `wait`, the role must know, as it does
        from taking turns, that the stages skipped have been filled.
        """
        if isinstance(count, int) and count < 0:
            raise KernelError(f"a pipeline cannot go back, but this skips {count} stages; give 0 or more")
        total = cast(self._to_read.slot + as_int32(count, "the number of stages"), types.uint32)
        laps, slot = (cast(part, types.int32) for part in (total // self.stages, total % self.stages))
        self._to_read, self._to_release = _Place(slot, self._to_read.lap ^ laps & 1), slot

    @function
    def stream(self, trips: Index, fill: Callable[[Tile, Stage], None]) -> Iterator[tuple[Tile, Stage]]:
        """For warps that both produce and consume: `for i, stage in pipeline.stream(trips, fill)`.

        `fill(i, stage)` starts the copies of iteration `i`, and is called as far ahead as the stages allow.
        Each stage is released at the end of its iteration. `trips` counts the iterations, and may be 0.
        """
        ahead, trips = self.stages - 1, _signed(trips, "the number of iterations")
        for early in _loops.range(minimum(trips, ahead)):
            with self.produce() as stage:
                fill(early, stage)
        for step in _loops.range(trips):
            if step + ahead < trips:
                with self.produce() as stage:
                    fill(step + ahead, stage)
            with self.consume() as stage:
                yield step, stage


def full_barrier(buffer: SharedBuffer) -> list[ir.Value] | None:
    """The barriers and the index that a copy into `buffer` signals, if it views a stage being produced."""
    view, acquired = buffer._ir, current().acquired
    while view not in acquired:
        if not (view.owner and view.owner.name.startswith("tile.shared_") and view.owner.operands):
            return None
        view = view.owner.operands[0]
    return acquired[view].operands[:2]
