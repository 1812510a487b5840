"""What `for` and `while` do in a kernel; see rewrite.py.

Which variables and fields a loop carries shows only once its body has run. So the body is traced, the
changes are undone, and if they differ from what was assumed, it is traced again.
"""

import builtins
import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import CellType
from typing import Any

from tilewright.language._control.branches import Branch, Frame, negate, truth
from tilewright.language._control.merge import Outcome
from tilewright.language._control.retracing import History, Tally
from tilewright.language._control.unrolling import MOST_COPIES, length_of, watched
from tilewright.language._core import dtypes as types
from tilewright.language._core import ir, ods
from tilewright.language._core.objects import MISSING
from tilewright.language._core.state import Slot, Snapshot, check_aliases, without_effects
from tilewright.language._core.trace import KernelError, NeedsRunTime, Scope, current, inside, new_scope, op
from tilewright.language._tiles.arithmetic import maximum, where
from tilewright.language._tiles.convert import as_constant, as_integer, as_tile, cast, common_type
from tilewright.language._tiles.tile import Index, Tile

_MOST_TRACINGS = 32
_MOST_PYTHON_ITERATIONS = 1_000_000
_OVERRUN = "a loop over this iterator was left at run time, so its position is not known; keep a counter"
_HAS_YIELDED = "this loop has already yielded at compile time; start it from a run-time value"


@dataclass(frozen=True)
class Range:
    """The integers of a run-time loop."""

    start: Index
    stop: Index
    step: Index
    unroll: int = 1
    is_reversed: bool = False

    def __iter__(self) -> Iterator[Tile]:
        raise KernelError(
            "a run-time range works only as `for i in range(...):` in a function whose source is available; "
            "elsewhere its bounds must be tw.constexpr"
        )

    def __reversed__(self) -> "Range":
        return replace(self, is_reversed=not self.is_reversed)

    def may_be_long(self) -> bool:
        """Whether the number of iterations can exceed the largest value of the index's type."""
        dtype = common_type(self.start, self.stop, self.step)
        low, high = int(dtype.min), int(dtype.max)
        starts, stops = ([n] if isinstance(n, int) else [low, high] for n in (self.start, self.stop))
        steps = [self.step] if isinstance(self.step, int) else [-1, 1]
        extremes = itertools.product(starts, stops, steps)
        return any(length_of(builtins.range(*bounds)) > high for bounds in extremes)

    def indexer(self, count: Tile) -> Callable[[Tile], Tile]:
        """From the number of an iteration to its index. Overflows on the way cancel, as the index fits."""
        if not self.is_reversed:
            return lambda done: self.start + done * self.step
        last = self.start + (count - 1) * self.step
        return lambda done: last - done * self.step

    def count(self) -> Tile:
        """The number of iterations, whose bits must be read as unsigned. A step of 0 gives none."""
        dtype, step = common_type(self.start, self.stop, self.step), self.step
        start, stop = cast(self.start, dtype), cast(self.stop, dtype)
        distance = stop - start
        # The distance and the step's size may fit only in the unsigned type.
        unsigned = types.BY_NAME[f"u{dtype}"]
        if isinstance(step, int):
            distance, size = distance if step > 0 else -distance, cast(abs(step), unsigned)
        else:
            distance, size = where(step > 0, distance, -distance), maximum(cast(abs(step), unsigned), 1)
        whole = cast(cast(distance - 1, unsigned) // size, dtype)
        runs = where(step > 0, start < stop, (step < 0) & (stop < start))
        return where(runs, whole + 1, 0)


def range(start: Index, stop: Index | None = None, step: Index = 1, *, unroll: int = 1) -> Iterable[Tile]:
    """Like Python's `range` in a `for` statement, with `unroll` copies of the body in each iteration."""
    bounds = [as_integer(n, "a bound of a range") for n in ((0, start) if stop is None else (start, stop))]
    bounds.append(as_integer(step, "the step of a range"))
    if isinstance(bounds[2], int) and bounds[2] == 0:
        raise KernelError("the step of a range is 0; give another")
    if not 1 <= as_constant(unroll, "unroll") <= MOST_COPIES:
        raise KernelError(f"unroll is {unroll}; choose 1 to {MOST_COPIES}")
    dtype = (
        types.promote(common_type(*bounds), types.int32)
        if common_type(*bounds) != types.uint64
        else types.int64
    )
    first, end, stride = (n if isinstance(n, int) else cast(n, dtype) for n in bounds)
    return Range(first, end, stride, unroll)


def static_range(start: int, stop: int | None = None, step: int = 1) -> Sequence[int]:
    """Like `range` with constant bounds, but the loop is unrolled, and its index is a Python integer."""
    bounds = ((0, start) if stop is None else (start, stop), (step,))
    numbers = builtins.range(*(as_constant(n, "a bound of static_range") for group in bounds for n in group))
    if (copies := length_of(numbers)) > MOST_COPIES:
        raise KernelError(
            f"this would make {copies} copies of the loop's body, and the limit is {MOST_COPIES}; "
            "use range(...)"
        )
    return tuple(numbers)


def check_iterator(iterator: Any) -> None:
    if id(iterator) in current().overrun:
        raise KernelError(_OVERRUN)
    for scope in current().scopes:
        if id(iterator) in scope.iterators:
            raise KernelError(
                f"this advances an iterator from outside {scope.what}, which cannot carry it; keep a counter"
            )


def _retire(iterators: Sequence[Any], state: Snapshot) -> None:
    """Forbids the use of iterators that went on past a run-time break or return."""
    trace = current()
    trace.overrun |= {id(iterator): iterator for iterator in iterators}
    for identity, (_, name, fields) in state.held.items():
        if state.is_variable((identity, None)) and id(fields.get(None)) in trace.overrun:
            state.assign((identity, None), MISSING)
            trace.lost[name] = _OVERRUN


class _Iteration(Branch):
    """A run of a loop's body that happens only on a condition."""

    what, side_names = "the run-time loop", ("after an iteration of", "before it")


class Loop:
    """One loop statement. Each call of `more` that returns True is followed by a run of the body.

    Args:
        frame: The call that holds the loop.
        stops: The names of the flags that end it early.
        assigned: The names that its body assigns.
    """

    def __init__(self, frame: Frame, stops: Sequence[str], assigned: Sequence[str]) -> None:
        self._frame, self._stops, self._assigned = frame, stops, assigned
        self._trace = current()
        self._steps: Iterator[Any] = iter(())
        self.abandoned = False
        self._again: Tile | bool = True
        self.scope: Scope | None = None
        self.item: Any = None
        self.iterations = 0  # Those that have run in Python or were unrolled.

    def more(self) -> bool:
        if self not in self._frame.loops:
            self._frame.loops.append(self)
        self.item = next(self._steps, MISSING)
        if self.item is MISSING:
            self._frame.loops.remove(self)
        return self.item is not MISSING

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> bool:
        if kind is None or self not in self._trace.attempts:
            return False
        self._trace.attempts.remove(self)
        # A run-time index has methods, such as `to`, that a Python integer lacks.
        self.abandoned = issubclass(kind, NeedsRunTime | AttributeError)
        return self.abandoned

    def commit(self) -> None:
        """Settles that the loop runs in Python, because code outside it has seen an iteration."""
        if self in self._trace.attempts:
            self._trace.attempts.remove(self)

    def _goes_on(self) -> Tile | bool:
        going: Any = True
        for name in self._stops:
            going = negate(self._frame.get(name)) if going is True else going & negate(self._frame.get(name))
        return going

    def _in_python(self, items: Iterable[Any], otherwise: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """Runs the loop in Python until it needs an op; then undoes it, and runs `otherwise`."""
        before, loops = Snapshot(), list(self._frame.loops)
        self._trace.attempts.append(self)
        for self.iterations, item in enumerate(items):
            if self.iterations > _MOST_PYTHON_ITERATIONS:
                raise KernelError(
                    f"this loop has not ended after {self.iterations - 1} iterations at compile time; "
                    "check it"
                )
            yield from self._python_iteration(item)
            if self.abandoned:
                self.iterations = 0
                self.commit()
                before.restore()
                self._frame.loops[:] = loops
                yield from otherwise()
                return
            if self._goes_on() is False:
                break
        self.commit()

    def _python_iteration(self, item: Any) -> Iterator[Any]:
        """A generator's loop stays in Python once it has yielded, even past a run-time break."""
        return self._only_if(self._goes_on(), item) if self._stops else iter([item])

    def _trace_body(
        self, body: Callable[[Any], Iterator[Any]], bounds: Sequence[Tile] | None, target: str | None = None
    ) -> Iterator[Any]:
        """Makes an scf.for with these bounds, or with none an scf.while that runs while `_again` holds.

        `body` takes the index, and yields once for each run of the user's statements.
        """
        trace, what = self._trace, f"the run-time loop at {self._trace.here()}"
        if target in self._frame.cells and not _is_index(self._frame.get(target)):
            del self._frame.cells[target].cell_contents
        before, aliases = Snapshot(), len(trace.aliases)
        history = History.of_this_loop()
        recalled = history.recall(before)
        paths: list[dict[Slot, Any]] = [{}, self._guess() | recalled]
        plan = Outcome(before, paths, what, ("before", "after an iteration"), is_loop=True)
        for _ in builtins.range(_MOST_TRACINGS):
            tally, kinds = Tally(), [leaf.type for leaf in plan.merger.leaves]
            operands = [*(bounds or ()), *(leaf.on_path(0) for leaf in plan.merger.leaves)]
            loop = op(ods.scf.for_ if bounds else ods.scf.while_, operands, kinds)
            scope = new_scope(loop, 0, [bounds[0]._type, *kinds] if bounds else kinds, "the run-time loop")
            self.scope, scope.iterators = trace.enter(scope), before.iterators
            history.start(scope)
            arguments = list(scope.block.arguments)
            index = Tile(arguments.pop(0), bounds[0].dtype) if bounds else None
            plan.apply(arguments)
            yield from body(index)
            check_aliases()
            trace.leave(scope)
            self.scope = None
            del trace.aliases[aliases:]
            paths.append(before.restore())
            assumed, plan = plan, Outcome(before, paths, what, ("before", "after an iteration"), is_loop=True)
            if plan.merger.signature == assumed.merger.signature:
                self._finish(loop, scope, plan, is_for=bool(bounds))
                history.record(before)
                return
            loop.erase()
            tally.discard()
            if recalled:  # It no longer fits, and must leave no mark on the types.
                recalled, paths = {}, [{}, self._guess()]
                plan = Outcome(before, paths, what, ("before", "after an iteration"), is_loop=True)
        raise KernelError(f"the types of what {what} carries keep changing; give each a value before it")

    def _guess(self) -> dict[Slot, Any]:
        """Variables that hold tiles and are assigned in the body will change: this often saves a tracing."""
        values = {name: self._frame.get(name) for name in self._assigned if name in self._frame.cells}
        return {
            (id(self._frame.cells[name]), None): copy.copy(value)
            for name, value in values.items()
            if isinstance(value, Tile) and value._scope.open
        }

    def _finish(self, loop: ir.Operation, scope: Scope, plan: Outcome, *, is_for: bool) -> None:
        leaves = plan.merger.leaves
        with inside(scope):
            values = [leaf.on_path(-1) for leaf in leaves]
            if is_for:
                op(ods.scf.yield_, values)
            elif self._again is True:
                raise KernelError("this loop never ends; give it a run-time condition or a break")
            else:
                op(ods.scf.condition, [as_tile(self._again), *values])
        if not is_for:
            with inside(new_scope(loop, 1, [leaf.type for leaf in leaves], "the run-time loop")) as passed:
                op(ods.scf.yield_, passed)
        plan.apply(list(loop.results))

    def _only_if(self, condition: Any, item: Any) -> Iterator[Any]:
        branch = _Iteration(condition, self._frame)
        if branch.then():
            self._clear_stops()
            yield item
        branch.otherwise()
        branch.close()

    def _clear_stops(self) -> None:
        """The body runs only while they are false, so what depends on them is decided at compile time."""
        for name in self._stops:
            self._frame.cells[name].cell_contents = False


class ForLoop(Loop):
    """`for target in items`. `target` is the name, if it is a single one; `iterate` stands for `iter`."""

    def __init__(
        self,
        items: Any,
        iterate: Callable[[Any], Iterator[Any]],
        target: str | None,
        frame: Frame,
        stops: Sequence[str],
        assigned: Sequence[str],
    ) -> None:
        super().__init__(frame, stops, assigned)
        self._target = target
        if isinstance(items, Range):
            self._steps = self._counted(items)
        elif isinstance(items, builtins.range):
            self._steps = self._in_python(
                items, lambda: self._counted(Range(items.start, items.stop, items.step))
            )
        else:
            check_iterator(items)
            self._steps = self._unrolled(length_of(items), iterate(items))

    def _unrolled(self, length: int, source: Iterator[Any]) -> Iterator[Any]:
        trace, outer, items = self._trace, self._trace.scope, watched(source, length)
        frames = list(trace.frames)
        for self.iterations in itertools.count():
            driven, trace.driven = trace.driven, getattr(source, "gi_frame", None)
            if any(isinstance(self._frame.get(name), Tile) for name in self._stops):
                remedy = "move it into the loop's body, or use a while loop"
                with without_effects("the loop over it has been left", remedy, frames) as before:
                    item = next(items, MISSING)
                _retire([source, *(iterator for _, iterator in before.advanced())], before)
            else:
                item = next(items, MISSING)
            trace.driven = driven
            if item is MISSING:
                return
            if trace.scope is not outer and self._stops:
                raise KernelError(
                    "break and return cannot leave a generator's run-time loop; use continue, or a while loop"
                )
            if self.iterations >= (_MOST_PYTHON_ITERATIONS if trace.attempts else 16 * MOST_COPIES):
                raise KernelError(
                    f"this loop is unrolled, and has not ended after {self.iterations} iterations; use range"
                )
            self.scope = None if trace.scope is outer else trace.scope
            yield from self._only_if(self._goes_on(), item)
            if self._goes_on() is False:
                return

    def _counted(self, numbers: Range) -> Iterator[Any]:
        start, stop, step, unroll = numbers.start, numbers.stop, numbers.step, numbers.unroll
        dtype = common_type(start, stop, step)
        is_plain = isinstance(step, int) and step > 0 and unroll == 1 and not numbers.is_reversed
        if self._stops:
            yield from self._as_while(numbers, dtype)
        elif is_plain and (step == 1 or _fits(stop, step, dtype)):
            bounds = [cast(n, dtype) for n in (start, stop, step)]
            yield from self._trace_body(lambda index: iter([index]), bounds, self._target)
        else:
            yield from self._by_count(numbers, dtype)

    def _by_count(self, numbers: Range, dtype: types.DType) -> Iterator[Any]:
        """Loops over the numbers of the iterations, which is safe from the overflow of the index."""
        count, unroll = cast(numbers.count(), dtype), numbers.unroll
        index = numbers.indexer(count)
        # scf.for compares signed numbers. A count that needs the sign bit fits if it starts from the lowest.
        origin = int(dtype.min) if numbers.may_be_long() else 0
        if origin:
            whole = count if unroll == 1 else count - cast(cast(count, f"u{dtype}") % unroll, dtype)
            whole, count = whole + origin, count + origin
        else:
            whole = count if unroll == 1 else count - count % unroll
        parts: list[tuple[Index, Tile, int]] = [(origin, whole, unroll), (whole, count, 1)]
        for first, end, copies in parts[: 1 + (unroll > 1)]:

            def body(counter: Tile, copies: int = copies) -> Iterator[Tile]:
                return (index(counter + (origin + k)) for k in watched(builtins.range(copies)))

            yield from self._trace_body(body, [cast(n, dtype) for n in (first, end, copies)], self._target)

    def _as_while(self, numbers: Range, dtype: types.DType) -> Iterator[Any]:
        signed = numbers.count()
        count, index = cast(signed, f"u{dtype}"), numbers.indexer(signed)
        done, roots = CellType(cast(0, dtype)), self._trace.roots
        self._trace.roots = [("the loop's count", done), *roots]

        def body(_: None) -> Iterator[Any]:
            for k in watched(builtins.range(numbers.unroll)):
                going = (cast(done.cell_contents, count.dtype) < count) & self._goes_on()
                # Past the end of a long range, a later copy could see a counter that has wrapped to 0.
                self._again = going & self._again if k and numbers.may_be_long() else going
                yield from self._only_if(self._again, index(done.cell_contents))
                done.cell_contents += 1

        yield from self._trace_body(body, None, self._target)
        self._trace.roots = roots


class WhileLoop(Loop):
    """`while condition`. Each run of the body starts with `if loop.test(condition)`."""

    def __init__(self, frame: Frame, stops: Sequence[str], assigned: Sequence[str]) -> None:
        super().__init__(frame, stops, assigned)
        self._branch = Branch(False)
        self._steps = self._in_python(self._while_true(), lambda: self._trace_body(self._iteration, None))

    def _while_true(self) -> Iterator[None]:
        while self._again:
            yield None

    def _python_iteration(self, item: Any) -> Iterator[Any]:
        if isinstance(self._goes_on(), Tile):
            raise KernelError(_HAS_YIELDED)
        yield item

    def _iteration(self, _: None) -> Iterator[None]:
        """A jump ends the loop in the same iteration, so the condition is not evaluated after one."""
        self._clear_stops()
        yield None
        self._branch.otherwise()
        self._branch.close()
        if (going := self._goes_on()) is not True:
            self._again = going if self._again is True else self._again & going

    def test(self, condition: Any) -> bool:
        self._again = truth(condition)
        if self.scope is None:
            if not isinstance(self._again, Tile):
                return self._again
            if self._trace.attempts:
                raise NeedsRunTime
            raise KernelError(_HAS_YIELDED)
        self._branch = _Iteration(self._again, self._frame)
        return self._branch.then()


def _fits(stop: Index, step: Index, dtype: types.DType) -> bool:
    """Whether an index is sure not to overflow when it passes `stop`."""
    return isinstance(stop, int) and isinstance(step, int) and stop + step - 1 <= dtype.max


def _is_index(value: Any) -> bool:
    """Whether a loop's variable keeps this value if the loop has no iterations."""
    return isinstance(value, int) or (isinstance(value, Tile) and not value.shape and value.dtype._is_integer)
