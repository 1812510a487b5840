"""Calls from kernel code, whose targets are rewritten on the way in.

Rewritten code knows this module as `_tw_`, and uses the names in `__all__`.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from sys import exception
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, TypeVar

from tilewright.language._control.branches import Branch, Frame, both, choose, compare, either, negate, truth
from tilewright.language._control.loops import ForLoop, WhileLoop
from tilewright.language._control.merge import ANYTHING
from tilewright.language._control.source import rewritten
from tilewright.language._control.stand_ins import stand_ins
from tilewright.language._control.statements import (
    check,
    check_no_exception,
    is_refusal,
    raising,
    refuse,
    subject,
)
from tilewright.language._control.unrolling import counted, watched
from tilewright.language._core.trace import KernelError, holds_kernel_code, is_tracing, is_users
from tilewright.language._tiles.convert import describe
from tilewright.language._tiles.tile import Tile

_F = TypeVar("_F", bound=Callable[..., Any])
__all__ = [
    "ANYTHING",
    "Branch",
    "ForLoop",
    "Frame",
    "Managed",
    "WhileLoop",
    "both",
    "callee",
    "check",
    "check_no_exception",
    "choose",
    "compare",
    "either",
    "exception",
    "for_effect",
    "is_refusal",
    "iterate",
    "negate",
    "raising",
    "refuse",
    "subject",
    "watched",
]

_CONTEXT_MANAGER = contextlib.contextmanager(lambda: iter(())).__code__
_rewritten: dict[tuple[CodeType, str], CodeType | None] = {}


def rewrite(function: Any) -> Any:
    """The function with run-time control flow. Without its source, it stays as it is."""
    code = function.__code__
    if "_tw_" in code.co_freevars:
        return function
    key = code, code.co_filename
    if key not in _rewritten:
        _rewritten[key] = rewritten(code, function.__globals__)
    if (new_code := _rewritten[key]) is None:
        return function
    cells = dict(
        zip(code.co_freevars, function.__closure__ or (), strict=True), _tw_=CellType(sys.modules[__name__])
    )
    closure = tuple(cells[name] for name in new_code.co_freevars)
    new = FunctionType(new_code, function.__globals__, function.__name__, function.__defaults__, closure)
    new.__kwdefaults__ = function.__kwdefaults__
    return new


def function(helper: _F) -> _F:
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
    if id(target) in stand_ins():
        return stand_ins()[id(target)]
    if isinstance(target, type):
        return _constructor(target)
    if hasattr(type(target), "_inlined"):
        return callee(target._inlined)
    call = getattr(type(target), "__call__", None)  # noqa: B004
    return MethodType(callee(call), target) if isinstance(call, FunctionType) else target


class Managed:
    """Enters and leaves a context manager through its rewritten methods."""

    def __init__(self, manager: Any) -> None:
        if not hasattr(type(manager), "__enter__"):
            raise KernelError(f"{describe(manager)} is no context manager, so `with` cannot take it")
        self._manager = manager

    def __enter__(self) -> Any:
        return callee(self._manager.__enter__)()

    def __exit__(self, *details: Any) -> Any:
        if details[0] is None:
            return callee(self._manager.__exit__)(*details)
        try:
            return self._manager.__exit__(*details) and not is_refusal(details[1])
        except KernelError:
            return False  # The first error is the one to report.


def iterate(items: Any) -> Iterator[Any]:
    """`iter(items)`, through a rewritten `__iter__` if the class has one."""
    method = getattr(type(items), "__iter__", None)
    return callee(method)(items) if isinstance(method, FunctionType) else iter(items)


def for_effect(target: Any) -> Any:
    """`callee`, for a call whose result is dropped. Some calls would then do nothing."""
    if isinstance(target, type) and "_if_dropped" in vars(target):
        raise KernelError(vars(target)["_if_dropped"])
    _check_not_lazy(target)
    return callee(target)


def _check_not_lazy(target: Any) -> None:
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
        _check_not_lazy(target.__wrapped__)  # type: ignore[attr-defined]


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


def why_no_truth(value: Tile) -> str:
    """The message for Python's asking whether a run-time value is true."""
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
