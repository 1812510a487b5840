"""Runs a kernel's Python to get a module, and compiles that unless the cache has the result."""

import contextlib
import itertools
import linecache
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tilewright._errors import CompileError, Diagnostic, render
from tilewright._mlir import ir
from tilewright.compiler._compile import lower
from tilewright.compiler._context import thread_context
from tilewright.language._control.calls import rewrite
from tilewright.language._core.state import check_aliases
from tilewright.language._core.trace import KernelError, Trace, attribute, is_users, position
from tilewright.language._jit import cache as _cache
from tilewright.language._jit.advice import message
from tilewright.language._tiles.convert import describe
from tilewright.language._tiles.debug import in_words
from tilewright.runtime import Kernel, _assemblers

_MOST_CALLERS = 4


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
            function read, with the options, the compiler's version and the choice of ptxas.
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
            kernel = _kernel_op(self.module, function.__name__, options)
            with _forgetting_ops(self.module), trace.building(kernel):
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
        ptxas = _assemblers.choose(target)
        self.key = _cache.key_of(text, target, ptxas, options["shared_budget"], parameters, trace.arguments)

    def compile(self) -> Kernel:
        """Consumes the module."""
        data = _cache.read(f"{self.key}.kernel")
        try:
            kernel = Kernel._from_bytes(data or b"")
        except ValueError:
            kernel = self._lower()
        kernel._warn()
        return kernel

    def _lower(self) -> Kernel:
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


@contextlib.contextmanager
def _forgetting_ops(module: ir.Module) -> Iterator[None]:
    """At the end, detaches the bindings' wrappers from the module's ops.

    The bindings know an op by its address. A wrapper that outlived the module would, when it is collected,
    invalidate whichever op of a later kernel has that address.
    """
    try:
        yield
    finally:
        module.context._clear_live_operations_inside(module.operation)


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
    diagnostics = [Diagnostic("error", in_words(message(error, trace)), *first), *shown]
    return CompileError(render(diagnostics, _sources([diagnostic.file for diagnostic in diagnostics])))
