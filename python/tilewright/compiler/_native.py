"""Calls into the compiler's library, whose functions python/native/Module.cpp describes.

The library, and LLVM with it, is loaded at the first call. No call holds Python's lock while it works.
"""

import ctypes
import functools
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright import _mlir
from tilewright._errors import CompileError, Diagnostic, render
from tilewright._forks import delaying_forks

Outcome = tuple[Any, Sequence[Sequence[Any]]]  # A result, or None; and the fields of each `Diagnostic`.

_MOST_ERRORS = 5


class _String(ctypes.Structure):
    """MlirStringRef."""

    _fields_ = (("data", ctypes.c_char_p), ("length", ctypes.c_size_t))


_SOURCE = (_String, _String, ctypes.c_bool)  # The text, its name, and whether we generated it.
_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "print": (ctypes.c_void_p,),
    "transform": (*_SOURCE, _String),
    "compile": (*_SOURCE, _String),
    "resolve_layout": (_String, _String, ctypes.POINTER(ctypes.c_int64), ctypes.c_size_t),
    "check_type": (_String,),
}


@functools.cache
def _library() -> ctypes.CDLL:
    library = _mlir.load_library()
    for name, parameters in _PARAMETERS.items():
        function = getattr(library, f"tilewright_{name}")
        function.argtypes, function.restype = parameters, ctypes.c_void_p
    library.tilewright_free.argtypes = library.tilewright_register.argtypes = (ctypes.c_void_p,)
    library.tilewright_initialize()
    return library


def _to_c(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    data = value.encode(errors="surrogateescape")
    return _String(data, len(data))


def call(name: str, *arguments: Any) -> Outcome:
    """Calls `tilewright_<name>`. Pass the outcome to `accept`."""
    with delaying_forks():
        library = _library()
        address = getattr(library, f"tilewright_{name}")(*map(_to_c, arguments))
    text = ctypes.string_at(address)
    library.tilewright_free(address)
    result, diagnostics = json.loads(text)
    return result, diagnostics


def load_dialects(context: int) -> None:
    """Loads our dialects into the MlirContext at this address."""
    with delaying_forks():
        _library().tilewright_register(context)


def accept(outcome: Outcome, sources: Mapping[str, str], kept: list[str] | None = None) -> Any:
    """Returns the result of a call, and reports its diagnostics.

    Args:
        outcome: What `call` gave.
        sources: The text of files that may not be on disk, by name.
        kept: If given, it gets the warnings, which are otherwise issued as Python's.

    Raises:
        CompileError: The call failed.
    """
    result, fields = outcome
    groups: list[list[Diagnostic]] = []
    for diagnostic in map(Diagnostic._make, fields):
        if diagnostic.severity != "note" or not groups:
            groups.append([])
        groups[-1].append(diagnostic)
    errors = list(dict.fromkeys(render(g, sources) for g in groups[:100] if g[0].severity == "error"))
    if errors or result is None:
        more = [f"and {len(errors) - _MOST_ERRORS} more"] if len(errors) > _MOST_ERRORS else []
        raise CompileError(
            "\n".join(errors[:_MOST_ERRORS] + more) or "the compiler failed and gave no reason"
        )
    for message in dict.fromkeys(render(g, sources) for g in groups if g[0].severity == "warning"):
        if kept is None:
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        else:
            kept.append(message)
    return result
