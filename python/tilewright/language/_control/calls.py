"""Calls from kernel code: helpers are rewritten on the way in, and some built-ins take run-time values."""

import builtins
import contextlib
import dis
import functools
import inspect
import operator
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from tilewright.language._control.unrolling import counted
from tilewright.language._core.trace import KernelError, holds_kernel_code, is_tracing, is_users

if TYPE_CHECKING:
    from tilewright.language._tiles.tile import Tile

_CONTEXT_MANAGER = contextlib.contextmanager(lambda: iter(())).__code__
_rewritten: dict[tuple[CodeType, str], CodeType | None] = {}


def rewrite(function: Any) -> Any:
    """The function with run-time control flow. Without its source, it stays as it is."""
    from tilewright.language._control import source as _source
    from tilewright.language._control import statements as _statements

    code = function.__code__
    if "_tw_" in code.co_freevars:
        return function
    key = code, code.co_filename
    if key not in _rewritten:
        _rewritten[key] = _source.rewritten(code, function.__globals__)
    if (new_code := _rewritten[key]) is None:
        return function
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True), _tw_=CellType(_statements))
    closure = tuple(cells[name] for name in new_code.co_freevars)
    new = FunctionType(new_code, function.__globals__, function.__name__, function.__defaults__, closure)
    new.__kwdefaults__ = function.__kwdefaults__
    return new


def function[F: Callable[..., Any]](helper: F) -> F:
    """Lets a function use run-time control flow even when Python calls it on a kernel's behalf.

    Functions and methods that a kernel calls need no mark. Properties, operators and `__post_init__` do.
    """

    @functools.wraps(helper)
    def call(*args: Any, **keywords: Any) -> Any:
        return (rewrite(helper) if is_tracing() else helper)(*args, **keywords)

    return call  # type: ignore[return-value]


_MARKED = function(callable).__code__


def callee(target: Any) -> Any:
    """What kernel code calls in place of `target`."""
    if isinstance(target, FunctionType):
        if target.__code__ is _CONTEXT_MANAGER:
            return contextlib.contextmanager(callee(target.__wrapped__))  # type: ignore[attr-defined]
        if not holds_kernel_code(target.__globals__.get("__name__")):
            return target
        is_lambda = target.__code__.co_name == "<lambda>"
        return counted(rewrite(target)) if is_lambda and is_tracing() else rewrite(target)
    if isinstance(target, MethodType):
        return MethodType(callee(target.__func__), target.__self__)
    if isinstance(target, functools.partial):
        return functools.partial(callee(target.func), *target.args, **target.keywords)
    if id(target) in _builtins():
        return _builtins()[id(target)]
    if isinstance(target, type):
        return _constructor(target)
    if hasattr(type(target), "_inlined"):
        return callee(target._inlined)
    call = getattr(type(target), "__call__", None)  # noqa: B004
    return MethodType(callee(call), target) if isinstance(call, FunctionType) else target


def check_not_lazy(target: Any) -> None:
    """Refuses a function whose body runs only when its result is used."""
    while isinstance(target, MethodType | functools.partial):
        target = target.__func__ if isinstance(target, MethodType) else target.func
    if not isinstance(target, FunctionType):
        target = getattr(type(target), "__call__", None)  # noqa: B004
    if not isinstance(target, FunctionType):
        return
    if target.__code__ is _CONTEXT_MANAGER:
        raise KernelError("this does nothing until it is entered; write `with ... as name:`")
    if inspect.isgeneratorfunction(target):
        raise KernelError("this does nothing until a loop runs over it; write `for ... in ...:`")
    if target.__code__ is _MARKED:
        check_not_lazy(target.__wrapped__)  # type: ignore[attr-defined]


def _constructor(kind: Any) -> Any:
    initialise = callee(kind.__init__) if isinstance(kind.__init__, FunctionType) else kind.__init__
    if (
        initialise is kind.__init__
        or kind.__new__ is not object.__new__
        or type(kind).__call__ is not type.__call__
    ):
        return kind

    def construct(*args: Any, **keywords: Any) -> Any:
        instance = object.__new__(kind)
        initialise(instance, *args, **keywords)
        return instance

    return construct


def _assigns_outside(items: Any) -> bool:
    """Whether `items` is a generator that sets a variable of the function around it."""
    if not inspect.isgenerator(items):
        return False
    code = items.gi_code
    return any(i.opname == "STORE_DEREF" and i.argval in code.co_freevars for i in dis.get_instructions(code))


@functools.cache
def _builtins() -> dict[int, Callable[..., Any]]:
    """The stand-ins for built-in functions, by the id of the original."""
    from tilewright.language._control import branches as _branches
    from tilewright.language._control import loops as _loops
    from tilewright.language._core import dtypes as _dtypes
    from tilewright.language._tiles import arithmetic as _arithmetic
    from tilewright.language._tiles import debug as _debug
    from tilewright.language._tiles.tensor import Tensor
    from tilewright.language._tiles.tile import Tile

    def on_tiles(original: Any, stand_in: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **keywords: Any) -> Any:
            return (stand_in if any(isinstance(x, Tile | Tensor) for x in args) else original)(
                *args, **keywords
            )

        return call

    def extreme(original: Any, combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        def call(*args: Any, **keywords: Any) -> Any:
            if len(args) == 1 and isinstance(args[0], Tile):
                raise KernelError(f"to reduce a tile, use tw.{original.__name__}(x, axis)")
            values = list(args[0]) if len(args) == 1 else args
            has_tile = not keywords and any(isinstance(x, Tile) for x in values)
            return functools.reduce(combine, values) if has_tile else original(values, **keywords)

        return call

    def reduce_instead(name: str) -> Callable[..., Any]:
        def refuse(*args: Any) -> Any:
            raise KernelError(f"to reduce a tile, use tw.{name}(x, axis)")

        return refuse

    def quantifier(reduction: str, combine: Callable[[Any, Any], Any], decisive: bool) -> Callable[..., Any]:
        def call(items: Any) -> Any:
            if isinstance(items, Tile | Tensor):
                reduce_instead(reduction)()
            unknown: list[Tile] = []
            for value in map(_branches.truth, items):
                if unknown and _assigns_outside(items):
                    raise KernelError(
                        "any and all evaluate every run-time item, so this := would not keep the item that "
                        "decides; write a loop with break"
                    )
                if value is decisive:
                    return decisive
                if isinstance(value, Tile):
                    unknown.append(value)
            return functools.reduce(combine, unknown) if unknown else not decisive

        return call

    def to_int(x: Tile) -> Tile:
        return x if x.dtype._is_integer else x.to(_dtypes.int64 if x.dtype.bits == 64 else _dtypes.int32)

    def advance(iterator: Any, *default: Any) -> Any:
        _loops.check_iterator(iterator)
        return next(iterator, *default)

    def length(x: Any) -> Any:
        if not x.shape:
            raise KernelError("a scalar has no length")
        return x.shape[0]

    stand_ins: dict[Any, Callable[..., Any]] = {
        range: _loops.range,
        len: length,
        int: to_int,
        float: lambda x: x if x.dtype.kind == "float" else x.to(_dtypes.float32),
        bool: lambda x: x.to(_dtypes.bool_),
    }
    return {
        **{id(original): on_tiles(original, stand_in) for original, stand_in in stand_ins.items()},
        id(sum): lambda items, start=0: (
            reduce_instead("sum")() if isinstance(items, Tile) else sum(items, start)
        ),
        id(max): extreme(max, _arithmetic.maximum),
        id(min): extreme(min, _arithmetic.minimum),
        id(any): quantifier("max", operator.or_, True),
        id(all): quantifier("min", operator.and_, False),
        id(next): advance,
        id(builtins.print): _debug.device_print,
    }


def why_no_truth(value: "Tile") -> str:
    """The message for Python's asking whether a run-time value is true."""
    from tilewright.language._control.branches import truth

    if value.shape:
        truth(value)
    frame: Any = sys._getframe(1)
    while frame.f_back and not is_users(frame):
        frame = frame.f_back
    code = frame.f_code
    if "_tw_" in code.co_freevars or code.co_name.startswith("<"):  # As a lambda or a comprehension is named.
        remedy = "write it as an if statement, or use tw.where"
    elif _rewritten.get((code, code.co_filename), code) is None:
        remedy = f"that needs the source of {code.co_name}, which is missing or has changed; put it in a file"
    else:
        remedy = f"mark {code.co_name} with @tw.function"
    return f"Python cannot branch on a run-time value here; {remedy}"
