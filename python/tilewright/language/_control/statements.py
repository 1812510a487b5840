"""What `try`, `assert`, `raise` and `match` do in a kernel; see rewrite.py."""

import re
from collections.abc import Callable
from sys import exception
from typing import Any, NoReturn

from tilewright._errors import CompileError
from tilewright.language._control.branches import Branch, Frame
from tilewright.language._core.trace import KernelError, NeedsRunTime, current, is_tracing
from tilewright.language._tiles.debug import device_assert
from tilewright.language._tiles.tile import Tile


def is_refusal(error: BaseException | None = None) -> bool:
    """Whether an exception (by default the one being handled) is the compiler's, so no kernel may catch it.

    Python would not raise it on plain numbers, and its handler would be compiled for every input.
    """
    error = error or exception()
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_refusal, error.exceptions))
    if isinstance(error, NameError) and is_tracing():
        return any(name in current().lost for name in re.findall(r"variable '(\w+)'", str(error)))
    if isinstance(error, AttributeError):
        return isinstance(error.obj, Tile) and any(hasattr(kind, error.name or "") for kind in (int, float))
    if isinstance(error, TypeError):  # Such as "unhashable type: 'Tile'".
        return re.search(r"\bTile\b", str(error)) is not None
    return isinstance(error, KernelError | NeedsRunTime | CompileError | RecursionError)


def check_no_exception(outer: BaseException | None) -> None:
    """Starts a `finally` that holds a jump. `outer` was being handled before its `try`."""
    error = exception()
    if isinstance(error, Exception) and error is not outer and not is_refusal(error):
        raise KernelError(f"a jump in this finally may discard {error!r}; catch that with except")


def check(condition: Any, message: Callable[[], Any]) -> None:
    """An `assert` statement: at compile time if it can be, and else on the device."""
    if isinstance(condition, Tile):
        device_assert(condition, str(message()))
    elif not condition:
        raise KernelError(f"assertion failed: {message()}")


def raising(frame: Frame) -> None:
    if any(isinstance(part, Branch) for part in frame.loops):
        raise KernelError("the device cannot raise an exception on a run-time condition; use assert")


def subject(value: Any) -> Any:
    if isinstance(value, Tile):
        raise KernelError("match takes compile-time values only; use if and elif")
    return value


def refuse(message: str) -> NoReturn:
    raise KernelError(message)
