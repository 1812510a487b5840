"""Runs a kernel's Python to get a module, and compiles that unless the cache has the result."""

import difflib
import itertools
import linecache
import os
import re
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tilewright
from tilewright._errors import CompileError, Diagnostic, render
from tilewright._mlir import ir
from tilewright.compiler._compile import lower
from tilewright.compiler._context import thread_context
from tilewright.language import _cache
from tilewright.language._calls import rewrite
from tilewright.language._convert import describe
from tilewright.language._debug import in_words
from tilewright.language._state import check_aliases
from tilewright.language._tile import Tile
from tilewright.language._trace import KernelError, Trace, attribute, is_users, position
from tilewright.runtime import Kernel

_MOST_CALLERS = 4
# What users of Triton and numpy may try.
_SPELLINGS = {
    "abs": "abs(x)",
    "atomic_add": 'tw.atomic("add", ...)',
    "atomic_max": 'tw.atomic("max", ...)',
    "atomic_min": 'tw.atomic("min", ...)',
    "atomic_xchg": 'tw.atomic("exchange", ...)',
    "associative_scan": "tw.scan",
    "cat": "tw.concatenate",
    "device_assert": "an assert statement",
    "device_print": "print(...)",
    "expand_dims": "x[:, None]",
    "isnan": "x != x",
    "matmul": "tw.dot",
    "permute": "x.permute(...)",
    "print": "print(...)",
    "reshape": "x.reshape(...)",
    "sigmoid": "1 / (1 + tw.exp(-x))",
    "static_assert": "an assert statement",
    "trans": "x.T",
    "transpose": "x.T",
}
# Methods of numpy's, torch's and Triton's arrays that tiles spell differently.
_METHODS = _SPELLINGS | {
    "astype": "x.to(dtype)",
    "flatten": "x.reshape(-1)",
    "float": "x.to(tw.float32)",
    "half": "x.to(tw.float16)",
    "mean": "tw.sum(x, axis) / count",
    "ravel": "x.reshape(-1)",
    "unsqueeze": "x[:, None]",
    "view": "x.reshape(...) or x.bitcast(dtype)",
}


class Traced:
    """A kernel as IR.

    Args:
        function: The user's function.
        declare: Declares the arguments, and returns them as the function takes them.
        parameters: Their descriptions for the runtime.
        target: The architecture.
        options: The kernel's options.
        roots: The mutable objects that the function can reach other than through variables.

    Attributes:
        key: Names the compiled kernel in the cache. It is a hash of the IR, which reflects all that the
            function read, with the options and the compiler's version.
    """

    def __init__(
        self,
        function: Any,
        declare: Callable[[], tuple[Sequence[Any], Mapping[str, Any]]],
        parameters: list[dict[str, Any]],
        target: str,
        options: Mapping[str, Any],
        roots: list[tuple[str, Any]],
    ) -> None:
        code, self._parameters = function.__code__, parameters
        self._trace = trace = Trace(target, options, sys._getframe())
        trace.roots = roots
        self._file = code.co_filename
        with thread_context(), ir.Location.file(self._file, code.co_firstlineno, 0):
            self.module = ir.Module.create()
            with trace.building(_kernel_op(self.module, function.__name__, options)):
                args, keywords = declare()
                trace.start_body()
                try:
                    result = rewrite(function)(*args, **keywords)
                    check_aliases()
                    if result is not None:
                        raise KernelError(f"a kernel cannot return {describe(result)}; store it in a tensor")
                    trace.end_body()
                except Exception as error:
                    problem = _explain(error, trace, (self._file, code.co_firstlineno, 0))
                    raise problem from (error if os.environ.get("TILEWRIGHT_TRACEBACK") else None)
        text = self.module.operation.get_asm(enable_debug_info=True, print_generic_op_form=True)
        self.key = _cache.key_of(text, target, options["shared_budget"], parameters, trace.arguments)

    def compile(self) -> Kernel:
        """Consumes the module."""
        data = _cache.read(f"{self.key}.kernel")
        try:
            return Kernel._from_bytes(data or b"")
        except ValueError:
            pass
        trace = self._trace
        sources = _sources([self._file])
        ptx, info = lower(
            self.module, trace.target, shared_budget=trace.options["shared_budget"], sources=sources
        )
        for entry, more in zip(info["arguments"], trace.arguments, strict=True):
            entry.update(more)
        kernel = Kernel(ptx, {**info, "parameters": self._parameters})
        remember(self.key, kernel)
        return kernel


def remember(key: str, kernel: Kernel) -> None:
    _cache.write(f"{key}.kernel", kernel._to_bytes())


def _kernel_op(module: ir.Module, name: str, options: Mapping[str, Any]) -> Any:
    fields = {
        "sym_name": re.sub(r"\W", "_", name, flags=re.ASCII).strip("_") or "kernel",
        "function_type": ir.FunctionType.get([], []),
        "dependent_launch": options["dependent_launch"] or None,
        **{key: options[key] for key in ("num_warps", "max_registers", "cluster_size")},
    }
    attributes = {key: attribute(value) for key, value in fields.items() if value is not None}
    return ir.Operation.create(
        "tile.kernel", attributes=attributes, regions=1, ip=ir.InsertionPoint(module.body)
    )


def _sources(files: Sequence[str]) -> dict[str, str]:
    """The text that was compiled, which for a notebook's cell is not on disk."""
    return {file: text for file in files if (text := "".join(linecache.getlines(file)))}


def _explain(error: Exception, trace: Trace, definition: tuple[str, int, int]) -> CompileError:
    """Words an exception from a kernel's Python as one error at the user's line."""
    places, step = [], error.__traceback__
    while step is not None:
        if is_users(step.tb_frame):
            places.append(position(step.tb_frame.f_code, step.tb_frame.f_code.co_filename, step.tb_lasti))
        step = step.tb_next
    # The lambdas that rewriting adds repeat a line.
    first, *callers = [next(same) for _, same in itertools.groupby(places[::-1], lambda p: p[:2])] or [
        definition
    ]
    notes = [Diagnostic("note", "called from here", *place) for place in dict.fromkeys(callers)]
    shown = notes if len(notes) <= _MOST_CALLERS else [*notes[: _MOST_CALLERS - 1], notes[-1]]
    diagnostics = [Diagnostic("error", in_words(_message(error, trace)), *first), *shown]
    return CompileError(render(diagnostics, _sources([diagnostic.file for diagnostic in diagnostics])))


def _message(error: Exception, trace: Trace) -> str:
    text = str(error)
    if isinstance(error, KernelError | CompileError):
        return text.removeprefix("error: ")
    if isinstance(error, RecursionError):
        return "this recursion does not end at compile time, and the device has no calls; use a loop"
    if isinstance(error, NameError) and (variable := re.search(r"variable '(\w+)'", text)):
        return trace.lost.get(variable[1], f"'{variable[1]}' has no value here; set it first")
    if isinstance(error, AttributeError) and error.name and error.obj is tilewright:
        if error.name in _SPELLINGS:
            return f"there is no tw.{error.name}; write {_SPELLINGS[error.name]}"
        close = difflib.get_close_matches(error.name, tilewright.__all__, 1)
        return f"there is no tw.{error.name}; " + (
            f"did you mean tw.{close[0]}?" if close else "see docs/language.md"
        )
    if isinstance(error, AttributeError) and isinstance(error.obj, Tile) and error.name in _METHODS:
        return f"{error.obj} has no attribute '{error.name}'; write {_METHODS[error.name]}"
    if isinstance(error, AttributeError) and hasattr(error.obj, "_remedy"):
        return f"{error.obj} has no attribute '{error.name}'; {error.obj._remedy}"
    if isinstance(error, AttributeError) and error.name in tilewright.__all__:
        return f"{describe(error.obj)} has no method '{error.name}'; write tw.{error.name}(x, ...)"
    if isinstance(error, AttributeError) and error.name == "to" and isinstance(error.obj, int | float):
        return f"{error.obj} is a Python number here, which has no methods; write tw.cast(x, dtype)"
    if "Tile doesn't define __round__" in text:
        return 'round takes Python numbers; write x.to(tw.int32, rounding="nearest_even")'
    if "Tensor.store() missing" in text:
        return "a store needs a position and a value, as in out.store((row, column), tile)"
    if "unhashable type: 'Tile'" in text:
        return "a run-time value cannot be a key of a dict or a set; use if, or tw.where"
    if "does not support ufuncs" in text:
        return "numpy's functions do not run on the device; use those of tw, such as tw.exp"
    return "".join(traceback.TracebackException.from_exception(error).format_exception_only()).strip()
