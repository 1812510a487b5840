"""The state of one run of a kernel's Python, during which each operation adds an op to a module."""

import copy
import itertools
import os
import sys
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from types import CodeType, FrameType
from typing import Any, Self, TypeVar

from tilewright.language._core import ir, ods

_T = TypeVar("_T")
_PACKAGES = sys.stdlib_module_names | {"ml_dtypes", "mlir", "numpy", "torch", "triton", "_pytest"}
_DEEPEST_CALL = 6  # Frames that a location records.
_DEEPEST_NESTING = 64
MOST_OPS = 1 << 17
_thread = threading.local()


class KernelError(Exception):
    """A mistake in a kernel, worded as "cause; remedy". A helper raises it to refuse its arguments.

    The kernel cannot catch it. Whoever compiles the kernel gets a `CompileError` with the line.
    """

    __module__ = "tilewright"

    def __init__(self, message: str) -> None:
        super().__init__(message)
        if is_tracing():
            current().refusals.append(self)


class NeedsRunTime(BaseException):
    """Ends the attempt to run a loop in Python alone."""


def is_library(module: str | None) -> bool:
    """Whether a module is one that holds no kernel code and no run-time values."""
    return module is not None and module != "__main__" and module.partition(".")[0] in _PACKAGES


def holds_kernel_code(module: str | None) -> bool:
    """Whether a module's functions are rewritten when a kernel calls them."""
    package, _, inner = str(module).partition(".")
    return inner.startswith(("ops", "distributed")) if package == "tilewright" else not is_library(module)


def is_users(frame: FrameType) -> bool:
    """Whether errors and locations should show this frame."""
    module = frame.f_globals.get("__name__")
    code = frame.f_code
    is_generated = code.co_filename == "<string>" and code.co_name.startswith("__")  # As by a dataclass.
    return holds_kernel_code(module) and not is_generated


@cache
def position(code: CodeType, file: str, offset: int) -> tuple[str, int, int]:
    """The file, line and column of an instruction. Code from different files may compare equal."""
    line, _, column, _ = next(itertools.islice(code.co_positions(), offset // 2, None))
    return file, line or code.co_firstlineno, 0 if column is None else column + 1


class Scope:
    """A block that ops are added to. Values made in it can be used only while it is open."""

    def __init__(self, block: ir.Block, what: str, num_warps: int) -> None:
        self.block, self.what, self.num_warps = block, what, num_warps
        self.operations = block.operations  # Where new ones go.
        self.open = False
        self.iterators: Mapping[int, Any] = {}  # Those from outside, which must not advance in here.
        self.history: Any = None  # For the body of a run-time loop, what its earlier tracings found.


class Trace:
    """What is being built.

    Attributes:
        target: The architecture, such as "sm_90a".
        options: The kernel's options: num_warps, cluster_size and so on.
        kernel: The `tile.kernel` op. Its attributes may be changed.
        scopes: The open blocks, outermost first.
        arguments: For each argument of the kernel, what its entry in the description gains.
    """

    def __init__(
        self, kernel: ir.Operation, target: str, options: Mapping[str, Any], root: FrameType
    ) -> None:
        self.kernel, self.target, self.options = kernel, target, options
        self.scopes: list[Scope] = []
        self.arguments: list[dict[str, Any]] = []
        self.frames: list[Any] = []  # The calls in progress, whose variables control flow must carry.
        self.recursions: dict[CodeType, Any] = {}  # For each function that was called, its counts.
        self.roots: list[tuple[str, Any]] = []  # Other objects that kernel code can reach, with their names.
        self.attempts: list[Any] = []  # Loops that are trying to run in Python alone.
        self.driven: FrameType | None = None  # The generator that a `for` statement is advancing.
        self.lost: dict[str, str] = {}  # Why a variable has no value.
        self.formatted: list[tuple[Any, str]] = []  # The run-time values in strings, with their formats.
        self.aliases: list[Any] = []  # Objects that must not change any more.
        self.watchers: list[Callable[[ir.Operation], None]] = []  # Each sees every new op, and may refuse it.
        self.refusals: list[KernelError] = []  # All that were raised, in case the kernel catches one.
        self.overrun: dict[int, Any] = {}  # Iterators that went on past a run-time break or return.
        self.widened: set[ir.Value] = set()  # Those for which `Value._is_widened` holds.
        self.acquired: dict[
            ir.Value, ir.Operation
        ] = {}  # For a pipeline's buffer, the op that took its stage.
        self.swizzles: dict[Hashable, int] = {}  # The bytes, for buffers whose slices need a narrower one.
        self.default_layouts: dict[ir.Value, Hashable] = {}  # For a buffer that has one, its key above.
        self.op_count = 0
        self.discarded_ops = 0  # Those of the bodies of loops that had to be traced again.
        self._root = id(root)  # The frame itself would keep its callers' variables alive.
        self._once: dict[Hashable, Any] = {}
        self._attributes: list[ir.Attribute] = []

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    def enter(self, scope: Scope) -> Scope:
        if len(self.scopes) > _DEEPEST_NESTING:
            raise KernelError(
                f"run-time branches and loops nest over {_DEEPEST_NESTING} deep here; the device has no "
                "recursion, so use a loop"
            )
        scope.open = True
        self.scopes.append(scope)
        return scope

    def leave(self, scope: Scope) -> None:
        if self.scope is not scope:
            raise KernelError(
                f"{self.scope.what} was left by an exception, which cannot happen on the device; "
                "catch the exception inside it"
            )
        self.scopes.pop().open = False

    def places(self) -> list[tuple[str, int, int]]:
        """The user's lines that are running, innermost first."""
        found = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and id(frame) != self._root:
            if is_users(frame):
                found.append(position(frame.f_code, frame.f_code.co_filename, frame.f_lasti))
            frame = frame.f_back
        return [place for place, _ in itertools.groupby(found)]

    def here(self) -> str:
        """The user's current line, for use in a sentence."""
        return next((f"{os.path.basename(file)}:{line}" for file, line, _ in self.places()), "its start")

    def location(self) -> ir.Location:
        return tuple(self.places()[:_DEEPEST_CALL]) or self.kernel.location

    def add_argument(
        self, name: str, type: ir.Type, attributes: Mapping[str, Any] | None = None, /, **description: Any
    ) -> ir.Value:
        """Appends an argument to the kernel. From an op function, call this through `once`.

        Args:
            name: Its name in messages.
            type: Its type in the IR.
            attributes: More attributes of the argument in the IR.
            description: Added to its entry in the kernel's description, which the runtime reads.
        """
        entries = {"tile.name": name, **(attributes or {})}
        self._attributes.append(ir.dictionary({key: attribute(value) for key, value in entries.items()}))
        self.arguments.append(description)
        value = ir.Value(type)
        self.scopes[0].block.arguments.append(value)
        return value

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Calls `make` the first time that `key` is seen, with its ops going to the start of the kernel.

        The body of a loop may be traced several times, so whatever outlives the body must be made here.
        `make` may use the kernel's arguments and the results of earlier calls of `once`.
        """
        if key not in self._once:
            scopes, attempts, outer = self.scopes, self.attempts, self.scopes[0]
            body, self.scopes, self.attempts = outer.operations, [outer], []
            outer.operations = outer.block.operations
            try:
                self._once[key] = make()
            finally:
                outer.operations, self.scopes, self.attempts = body, scopes, attempts
        return self._once[key]

    @contextmanager
    def building(self) -> Iterator[None]:
        """Makes this the current trace, at the start of the kernel's body."""
        outer, _thread.trace = getattr(_thread, "trace", None), self
        body = self.enter(Scope(ir.Block(self.kernel, 0), "a kernel", self.options["num_warps"]))
        try:
            yield
        finally:
            body.open, _thread.trace = False, outer
            self.refusals.clear()

    def start_body(self) -> None:
        """From here on ops are kept aside, so that those of `once` can go before them."""
        self.scopes[0].operations = []

    def set_widened(self, handles: Iterable[ir.Value], is_widened: bool) -> None:
        (self.widened.update if is_widened else self.widened.difference_update)(handles)

    def end_body(self) -> None:
        for error in self.refusals:
            # A traceback starts at the frame that caught it, which may be one that was never rewritten.
            catcher = error.__traceback__ and error.__traceback__.tb_frame.f_globals.get("__name__")
            if error.__traceback__ and str(catcher).partition(".")[0] != "tilewright":
                raise error
        op(ods.tile.return_)
        body = self.scopes[0]
        self.leave(body)
        body.block.operations += body.operations
        types = ", ".join(argument.type for argument in body.block.arguments)
        self.kernel.attributes["function_type"] = f"({types}) -> ()"
        if self._attributes:
            self.kernel.attributes["arg_attrs"] = f"[{', '.join(self._attributes)}]"


def current() -> Trace:
    trace = getattr(_thread, "trace", None)
    if trace is None:
        raise RuntimeError("this works only in a kernel; call it from a function marked @tw.kernel")
    return trace


def is_tracing() -> bool:
    return getattr(_thread, "trace", None) is not None


class Value:
    """One value of the IR, known only at run time. Loops and branches carry any subclass.

    A subclass is immutable. Its own fields must follow from the IR type, or be compared in `_like`.
    """

    def __init__(self, handle: ir.Value) -> None:
        trace = current()
        self._handle, self._type, self._scope = handle, handle.type, trace.scope
        # Whether it comes from a Python number that a loop carries as float32 beside narrower floats.
        self._is_widened = handle in trace.widened

    @property
    def _ir(self) -> ir.Value:
        if not self._scope.open:
            raise KernelError(
                f"this uses a value from {self._scope.what}, which has ended; pass the value out in a "
                "variable or field that is set before it"
            )
        return self._handle

    def _rebound(self, handle: ir.Value) -> Self:
        """A value like this one that stands for `handle`."""
        twin = copy.copy(self)
        Value.__init__(twin, handle)
        return twin

    def _like(self, other: "Value") -> bool:
        """Whether one variable can hold either value."""
        return type(self) is type(other) and self._type == other._type

    def __deepcopy__(self, memo: Any) -> Self:
        return self


# For a kind of attribute in ODS, the Python values that make one, and what a message calls them.
_KINDS: dict[str, tuple[Any, str]] = {
    "i32": (int, "an integer"),
    "i64": (int, "an integer"),
    "StringAttr": (str, "a string"),
    "UnitAttr": (bool, "True or False"),
    "DenseI64ArrayAttr": (list | tuple, "a list of integers"),
}


def integer_type(bits: int) -> ir.Type:
    return ir.Type(f"i{bits}")


def _integer(number: int, bits: int) -> int:
    if not -(1 << bits - 1) <= number < 1 << bits - 1:
        raise KernelError(f"{number} does not fit in {bits} bits; choose a smaller number")
    return int(number)


def attribute(value: Any, kind: str | None = None) -> str:
    """The text of an attribute, of the kind that ODS declares if it declares one.

    True is a unit attribute, an int by default an i64, a list of ints a dense array; also strings and types.
    """
    if isinstance(value, ir.Attribute | ir.Type):
        return value
    if kind == "BoolAttr":
        return "true" if value else "false"
    if value is True and kind not in ("i32", "i64"):
        return "unit"
    if isinstance(value, int):
        return f"{_integer(value, 32)} : i32" if kind == "i32" else f"{_integer(value, 64)} : i64"
    if isinstance(value, str):
        return ir.quoted(value)
    numbers = ", ".join([str(_integer(number, 64)) for number in value])
    return f"array<i64: {numbers}>" if numbers else "array<i64>"


def attributes_of(name: ir.Name, fields: Mapping[str, Any]) -> dict[str, str]:
    """An op's attributes. Fields that are None or False are left out; a dialect's own have a dotted name."""
    kinds, found = ir.DEFINITIONS[name].attributes, {}
    for key, value in fields.items():
        if value is not None and value is not False:
            kind = None if "." in key else kinds[key]
            if kind in _KINDS and not isinstance(value, _KINDS[kind][0]):
                raise KernelError(f"{key} is {value!r:.60}; give {_KINDS[kind][1]}")
            found[key] = attribute(value, kind)
    return found


def check_choice(what: str, value: str | None, names: Collection[str]) -> None:
    if value is not None and not (isinstance(value, str) and value in names):
        raise KernelError(f"{what} is {value!r}; choose from {', '.join(map(repr, names))}")


def choice(what: str, value: str | None, enum: Mapping[str, int]) -> int | None:
    """The number of a case of an enum in ods.py. None stays None."""
    check_choice(what, value, enum)
    return None if value is None else enum[value]


def op(
    name: ir.Name, operands: Sequence[Any] = (), results: Sequence[ir.Type] = (), /, **fields: Any
) -> ir.Operation:
    """Adds an op at the user's current line, and returns it.

    Operands are `Value`s or the IR's own; those that are None are left out. An op with operand segments takes
    an entry for each segment, which may be a list. `fields` go through `attributes_of`.
    """
    trace = current()
    if trace.attempts:
        trace.attempts[-1].abandoned = True  # In case the user's code swallows the exception.
        raise NeedsRunTime
    trace.op_count += 1
    if trace.op_count > MOST_OPS:
        raise KernelError(f"the kernel has more than {MOST_OPS} operations; use run-time loops")
    attributes = attributes_of(name, fields) if fields else {}
    if ir.DEFINITIONS[name].is_segmented:
        groups = [() if g is None else g if isinstance(g, list | tuple) else (g,) for g in operands]
        attributes["operandSegmentSizes"] = f"array<i32: {', '.join([str(len(g)) for g in groups])}>"
        operands = [x for group in groups for x in group]
    handles = [x._ir if isinstance(x, Value) else x for x in operands if x is not None]
    new = ir.Operation(name, handles, results, attributes, trace.location())
    trace.scope.operations.append(new)
    if not trace.widened.isdisjoint(handles):
        trace.widened.update(new.results)
    for watch in trace.watchers:
        watch(new)
    return new


def new_scope(
    owner: ir.Operation, index: int, types: Sequence[ir.Type], what: str, num_warps: int | None = None
) -> Scope:
    """Gives region `index` of the op `owner` a block with arguments of these types."""
    trace = current()
    return Scope(
        ir.Block(owner, index, types), f"{what} at {trace.here()}", num_warps or trace.scope.num_warps
    )


@contextmanager
def inside(scope: Scope) -> Iterator[Sequence[ir.Value]]:
    """Adds ops to a scope's block, and gives the block's arguments."""
    trace = current()
    trace.enter(scope)
    yield list(scope.block.arguments)
    trace.leave(scope)
