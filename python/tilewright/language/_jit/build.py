"""Runs a kernel's Python to get a module, and compiles that unless the cache has the result."""

import itertools
import linecache
import os
import re
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from tilewright._errors import CompileError, Diagnostic, render
from tilewright.compiler._compile import lower, lower_unscheduled, pipeline_options, transform
from tilewright.compiler._source import Source
from tilewright.language._control.calls import rewrite
from tilewright.language._core import answers, ir, ods
from tilewright.language._core import cache as _cache
from tilewright.language._core.state import Snapshot, check_aliases
from tilewright.language._core.trace import KernelError, Trace, attributes_of, is_users, position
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
        source: The IR, in MLIR's generic form.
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
        self._file = code.co_filename
        definition = self._file, code.co_firstlineno, 0
        before, swizzles = Snapshot(roots), dict[Hashable, int]()
        while True:
            kernel = _kernel_op(function.__name__, options, definition)
            self._trace = trace = Trace(kernel, target, options, sys._getframe())
            trace.roots, trace.swizzles = roots, dict(swizzles)
            with trace.building():
                args, keywords = declare()
                trace.start_body()
                try:
                    _run(function, args, keywords)
                    trace.end_body()
                    break
                except Exception as error:
                    if trace.swizzles == swizzles or before.advanced():
                        problem = _explain(error, trace, definition)
                        raise problem from (error if os.environ.get("TILEWRIGHT_TRACEBACK") else None)
            # A slice has failed, and asks for another layout of a buffer that the kernel made before it.
            swizzles = trace.swizzles
            before.restore()
        text = ir.module_text(kernel)
        self.source = Source.generated(text)
        ptxas = _assemblers.choose(target)
        self._budget, self._fuses = options["shared_budget"], options["fp_fusion"]
        self.key = _cache.key_of(text, target, ptxas, self._budget, self._fuses, parameters, trace.arguments)

    def text(self) -> str:
        """The IR as the compiler prints it."""
        return transform(self.source, "", {}).text

    def compile(self) -> Kernel:
        answers.save()
        data = _cache.read(f"{self.key}.kernel")
        try:
            kernel = Kernel._from_bytes(data or b"")
        except ValueError:
            kernel = self._lower()
        source, settings = self.source, (self._trace.target, self._budget, self._fuses)
        kernel._compile_unscheduled = lambda: lower_unscheduled(source, pipeline_options(*settings), {})
        kernel._warn()
        return kernel

    def _lower(self) -> Kernel:
        trace = self._trace
        sources = _sources([self._file])
        ptx, info = lower(self.source, pipeline_options(trace.target, self._budget, self._fuses), sources)
        for entry, more in zip(info["arguments"], trace.arguments, strict=False):  # Derived ones follow.
            entry.update(more)
        kernel = Kernel(ptx, {**info, "parameters": self._parameters})
        remember(self.key, kernel)
        return kernel


def _run(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    result = rewrite(function)(*args, **keywords)
    check_aliases()
    if result is not None:
        raise KernelError(f"a kernel cannot return {describe(result)}; store it in a tensor")


def remember(key: str, kernel: Kernel) -> None:
    _cache.write(f"{key}.kernel", kernel._to_bytes(is_whole=False))


def _kernel_op(name: str, options: Mapping[str, Any], definition: ir.Place) -> ir.Operation:
    fields = {
        "sym_name": re.sub(r"\W", "_", name, flags=re.ASCII).strip("_") or "kernel",
        "dependent_launch": options["dependent_launch"],
        "tile.unscheduled": not options["schedule"],
        "tile.num_stages": options["num_stages"],
        "tile.fp8_wgmma": options["fp8_wgmma"],
        **{key: options[key] for key in ("num_warps", "max_registers", "cluster_size")},
    }
    return ir.Operation(ods.tile.kernel, [], [], attributes_of(ods.tile.kernel, fields), (definition,))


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
