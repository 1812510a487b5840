"""What `if`, `and`, `or`, `not` and conditional expressions do in a kernel; see rewrite.py."""

import operator
import sys
from collections.abc import Callable, Collection, Sequence
from types import CellType
from typing import Any

from tilewright.language._control.merge import ANYTHING, Outcome
from tilewright.language._control.unrolling import Call
from tilewright.language._core import dtypes as types
from tilewright.language._core import ods
from tilewright.language._core.objects import MISSING, fields_of, set_fields
from tilewright.language._core.state import Slot, Snapshot, check_aliases, without_effects
from tilewright.language._core.trace import KernelError, Scope, current, inside, new_scope, op
from tilewright.language._tiles.convert import cast
from tilewright.language._tiles.tile import Tile

FLAG = "_tw_flag"  # Starts the name of a variable that stands for a return, a break or a continue.


class Frame:
    """One call of a rewritten function. It sees the function's variables through a closure's cells."""

    def __init__(self, closure: Any) -> None:
        self.cells: dict[str, CellType] = dict(
            zip(closure.__code__.co_freevars, closure.__closure__ or (), strict=True)
        )
        self._trace, code = current(), sys._getframe(1).f_code
        self._lasting = ("_tw_result", *code.co_freevars)
        self._call = Call(code)
        self.loops: list[Any] = []
        self.yields = 0
        # For each flag, the variables that have no true value where it is set, and the branch that did it.
        self._skipped: dict[str, dict[str, str]] = {}

    def __enter__(self) -> "Frame":
        self._call.__enter__()
        self._trace.frames.append(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        for flag in self._skipped:
            self.land(flag)
        self._trace.frames.remove(self)
        self._call.__exit__()

    def get(self, name: str) -> Any:
        return (fields_of(self.cells[name]) or {}).get(None, MISSING)

    def jump(self) -> str | None:
        """The flag of the return, break or continue that has surely happened, if any."""
        return next((name for name in self.cells if name.startswith(FLAG) and self.get(name) is True), None)

    def skip(self, flag: str, name: str, what: str) -> None:
        """Lets a variable hold anything on the path of a jump, until that jump lands."""
        self._skipped.setdefault(flag, {})[name] = what

    def land(self, flag: str, names: Collection[str] | None = None) -> None:
        """Ends a jump. Its path runs code again, so the variables that it skipped (of `names`) are unset."""
        self.cells[flag].cell_contents = False
        skipped = self._skipped.get(flag, {})
        for name in [name for name in skipped if names is None or name in names]:
            what = skipped.pop(name)
            set_fields(self.cells[name], {})
            self._trace.lost[name] = (
                f"'{name}' has no value on the path that jumps out of {what}; give it a value before that"
            )

    def outliving(self, paths: Sequence[dict[Slot, Any]]) -> list[dict[Slot, Any]]:
        """Of the changes on some paths, those that can still be seen once this call has returned."""
        roots = [cell for frame in self._trace.frames if frame is not self for cell in frame.cells.items()]
        roots += [*self._trace.roots, *(cell for cell in self.cells.items() if cell[0] in self._lasting)]
        kept: list[dict[Slot, Any]] = [{} for _ in paths]
        while True:
            held = Snapshot([*roots, *(("", value) for path in kept for value in path.values())]).held
            more = [{slot: value for slot, value in path.items() if slot[0] in held} for path in paths]
            if list(map(len, more)) == list(map(len, kept)):
                return kept
            kept = more

    def yielding(self, value: Any) -> Any:
        """Called as a generator yields. A `for` statement over it becomes the body of its loops."""
        self.yields += 1
        for loop in self.loops:
            loop.commit()
        if any(loop.scope for loop in self.loops) and self._trace.driven is not sys._getframe(1):
            raise KernelError(
                "a generator that yields in a run-time loop or branch works only as `for x in generator():`; "
                "loop over it directly, or use tw.static_range in it"
            )
        return value


def truth(value: Any) -> Tile | bool:
    if not isinstance(value, Tile):
        return bool(value)
    if value.shape:
        raise KernelError(
            f"a condition must be one value, but this is {value}; use tw.where to choose elementwise, or "
            "& | ~ to combine masks, or reduce it with tw.max"
        )
    return cast(value, types.bool_)


def negate(value: Any) -> Tile | bool:
    condition = truth(value)
    return ~condition if isinstance(condition, Tile) else not condition


class Branch:
    """One `if`. Call `then`, `otherwise` and `close` in turn; the first two say whether to run that side."""

    what, side_names = "the run-time branch", ("on one side of", "on the other")  # For messages.
    iterations = None  # See `Loop.iterations`.

    def __init__(self, condition: Any, frame: Frame | None = None, is_last: bool = False) -> None:
        self._condition, self._frame, self._is_last = truth(condition), frame, is_last
        self._sides: list[tuple[Scope, dict[Slot, Any], str | None]] = []
        self.scope: Scope | None = None

    def then(self) -> bool:
        if not isinstance(self._condition, Tile):
            return self._condition
        # The types of the results are not known yet, so the blocks start in another op.
        self._draft = op(ods.scf.if_, [self._condition])
        self._before, self._aliases = Snapshot(), len(current().aliases)
        if self._frame:
            self._frame.loops.append(self)
        self._open()
        return True

    def otherwise(self) -> bool:
        if not isinstance(self._condition, Tile):
            return not self._condition
        self._shut()
        self._open()
        return True

    def close(self) -> None:
        if not isinstance(self._condition, Tile):
            return
        self._shut()
        paths = [changes for _, changes, _ in self._sides]
        if self._frame:
            self._frame.loops.remove(self)
            own = {(id(cell), None): name for name, cell in self._frame.cells.items()}
            for (scope, changes, flag), other in zip(self._sides, paths[::-1], strict=True):
                for slot in other:
                    if flag and slot in own and slot not in changes and self._before.value(slot) is MISSING:
                        changes[slot] = ANYTHING
                        self._frame.skip(flag, own[slot], scope.what)
            if self._is_last:
                paths = self._frame.outliving(paths)
        what = self._sides[0][0].what
        outcome = Outcome(self._before, paths, what, self.side_names)
        leaves = outcome.merger.leaves
        final = op(ods.scf.if_, [self._condition], [leaf.type for leaf in leaves])
        for side, (scope, _, _) in enumerate(self._sides):
            with inside(scope):
                op(ods.scf.yield_, [leaf.on_path(side) for leaf in leaves])
            scope.block.move_to(final, side)
        self._draft.erase()
        outcome.apply(list(final.results))

    def commit(self) -> None:
        """A branch has no attempt to give up; see `Loop.commit`."""

    def _open(self) -> None:
        self.scope = current().enter(new_scope(self._draft, len(self._sides), [], self.what))
        self.scope.iterators = self._before.iterators

    def _shut(self) -> None:
        assert self.scope
        check_aliases()
        current().leave(self.scope)
        del current().aliases[self._aliases :]
        flag = self._frame.jump() if self._frame else None
        self._sides.append((self.scope, self._before.restore(), flag))


def choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then() if condition else otherwise()`."""
    if not isinstance(condition, Tile):
        return then() if condition else otherwise()
    trace = current()
    roots, trace.roots = trace.roots, [("the result", cell := CellType(None)), *trace.roots]
    branch = Branch(condition)
    branch.then()
    cell.cell_contents = then()
    branch.otherwise()
    cell.cell_contents = otherwise()
    branch.close()
    trace.roots = roots
    if not (result := list((fields_of(cell) or {}).values())):
        raise KernelError(trace.lost["the result"].replace("'the result'", "the result"))
    return result[0]


def both(first: Any, second: Callable[[], Any]) -> Any:
    return choose(first, second, lambda: first) if isinstance(first, Tile) else first and second()


def either(first: Any, second: Callable[[], Any]) -> Any:
    return choose(first, lambda: first, second) if isinstance(first, Tile) else first or second()


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": lambda a, b: _is(a, b),
    "IsNot": lambda a, b: not _is(a, b),
    "In": lambda item, items: _contains(items, item),
    "NotIn": lambda item, items: negate(_contains(items, item)),
}


def _is(a: Any, b: Any) -> bool:
    if any(isinstance(x, Tile) and not x.shape and isinstance(y, int | float) for x, y in ((a, b), (b, a))):
        raise KernelError("`is` cannot see a run-time value, which is never a Python number; use == or !=")
    return a is b


def _contains(items: Any, item: Any) -> Any:
    if not isinstance(item, Tile):
        return item in items
    found: Any = False
    for candidate in items:
        found = (item == candidate) | found
    return found


def compare(left: Any, links: Sequence[tuple[str, Callable[[], Any]]]) -> Any:
    """A chain such as `0 <= i < n`, which is elementwise on tiles."""
    result: Any = True
    for name, later in links:
        if not isinstance(result, Tile) and not result:
            break
        if isinstance(result, Tile) and not result.shape:
            with without_effects("an earlier comparison of the chain is false", "join them with `and`"):
                right = later()
        else:
            right = later()
        link = _COMPARISONS[name](left, right)
        result, left = result & link if isinstance(result, Tile) else link, right
    return result
