"""MLIR contexts that know our dialects, and calls into the extension that may report errors."""

import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright import _mlir
from tilewright._errors import CompileError, Diagnostic, render
from tilewright._mlir import ir

native = _mlir.load_extension()
# The bindings then give our ops their generated classes.
_mlir.load("_mlir_libs._mlir").globals.append_dialect_search_prefix("tilewright.dialects")

_USES_OF_A_CONTEXT = 64  # A context never frees a type or an attribute, so it is replaced in time.
_MOST_ERRORS = 5

_thread = threading.local()


def register(context: ir.Context) -> None:
    """Makes Tilewright's dialects available in a `mlir.ir.Context`, and its passes to `PassManager.parse`."""
    if not isinstance(context, ir.Context.__base__):
        raise TypeError(
            f"tw.register takes a Context of the MLIR that Tilewright runs on, but got {type(context)}; "
            "make one with `from tilewright.dialects import ir`"
        )
    native.register_dialects(context)


def thread_context() -> ir.Context:
    """A context for the calling thread alone. Ask once for each compilation.

    Unlike `ir.Context()` it starts no threads and loads only the dialects that we use, which saves more time
    than a small kernel takes to compile.
    """
    uses = getattr(_thread, "uses", 0)
    if uses % _USES_OF_A_CONTEXT == 0:
        _thread.context = ir.Context.__base__()
        _thread.context.append_dialect_registry(_mlir.load("_mlir_libs").get_dialect_registry())
        native.register_dialects(_thread.context)
    _thread.uses = uses + 1
    return _thread.context


def accept(
    outcome: tuple[Any, Sequence[tuple[Any, ...]]], sources: Mapping[str, str], kept: list[str] | None = None
) -> Any:
    """Takes the result and the diagnostics of a call into the extension, and returns the result.

    Args:
        outcome: The result, which is None after a failure, and the fields of each `Diagnostic`.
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
