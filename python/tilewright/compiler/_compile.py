"""Runs the pipeline."""

import json
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tilewright._errors import CompileError
from tilewright._forks import delaying_forks
from tilewright._mlir import ir
from tilewright.compiler._context import accept, native, thread_context
from tilewright.compiler._source import Source, read_source
from tilewright.runtime import Kernel, _triton
from tilewright.runtime._ptxas import TARGETS

Pass = str | Callable[[ir.Module], object]


def compile(
    source: str | os.PathLike[str] | ir.Module,
    target: str = "sm_90a",
    *,
    shared_budget: int | None = None,
    passes: Sequence[Pass] = (),
    assemble: bool = True,
) -> Kernel:
    """Compiles one kernel. Several threads may do so at once.

    Args:
        source: A path, IR text or a module, which is left unchanged; in our dialects or in Triton's.
        target: "sm_80", "sm_89", "sm_90a" or "sm_100a".
        shared_budget: The most shared memory, in bytes, that the kernel may take. Conversions then work in
            rounds. By default, all that the target gives a block.
        passes: Your own passes, run in order on the `tile` dialect before it is lowered. Each is a function
            that changes a module in place, or a pipeline as `tilewright-opt --pass-pipeline` spells it
            inside `builtin.module(...)`.
        assemble: False puts ptxas off until a launch or `asm["cubin"]` needs it. Simulating never does.

    Raises:
        CompileError: The message gives the place, the cause and the remedy.

    Warns:
        RuntimeWarning: The kernel is likely to be slow or to race, as when it spills registers.
    """
    text = read_source(source)
    module = parse(text)
    sources = {text.name: text.text}
    kernel = Kernel(*lower(module, target, shared_budget=shared_budget, passes=passes, sources=sources))
    kernel._sources = sources
    kernel._warn()
    if assemble:
        kernel._assemble()
    return kernel


def parse(source: Source) -> ir.Module:
    """Reads and verifies IR, in this thread's context."""
    with delaying_forks():
        outcome = native.parse_module(thread_context(), source.text, source.name)
    return accept(outcome, {source.name: source.text})


def run_pipeline(
    module: ir.Module, pipeline: str, sources: Mapping[str, str], kept: list[str] | None = None
) -> None:
    """Verifies the module, and runs passes on it in place. `kept` is as for `accept`."""
    # Passes erase ops behind the back of the bindings, which must not hand out their stale wrappers.
    module.context._clear_live_operations()
    with delaying_forks():
        outcome = native.run_pipeline(module, pipeline)
    accept(outcome, sources, kept)


def lower(
    module: ir.Module,
    target: str,
    *,
    shared_budget: int | None = None,
    passes: Sequence[Pass] = (),
    sources: Mapping[str, str] | None = None,
) -> tuple[str, dict[str, Any]]:
    """Consumes a module and returns what `Kernel` is made from: its PTX and its description.

    `sources` has the text of files that locations name, where that may not be on disk.
    """
    options = _options(target, shared_budget)
    sources = sources or {}
    passes = list(passes) if isinstance(passes, Iterable) and not isinstance(passes, str) else passes
    if not isinstance(passes, list) or not all(isinstance(step, str) or callable(step) for step in passes):
        raise TypeError("passes must be a list of functions and pipeline strings")
    for step in ("import-triton", *passes) if passes else ():
        if isinstance(step, str):
            run_pipeline(module, step, sources)
        else:
            with module.context, ir.Location.unknown():
                step(module)
    warnings: list[str] = []  # They stay with the kernel, so that a cached one gives them too.
    run_pipeline(module, f"tile-to-ptx{{{options}}}", sources, warnings)
    attributes = module.operation.attributes
    ptx, info = (ir.StringAttr(attributes[name]).value_bytes for name in ("tile.ptx", "tile.info"))
    return ptx.decode(errors="replace"), {**json.loads(info), "warnings": warnings}


def _options(target: str, shared_budget: int | None) -> str:
    if target not in TARGETS:
        hint = f"; did you mean '{target}a'?" if f"{target}a" in TARGETS else ""
        raise CompileError(f"error: unknown target {target!r}: choose from {', '.join(TARGETS)}{hint}")
    libdevice = str(_triton.libdevice())
    quote = "'" if '"' in libdevice else '"'
    options = f"target={target} libdevice={quote}{libdevice}{quote}"
    if shared_budget is not None:
        if not 0 <= operator.index(shared_budget) < 2**31:
            raise CompileError(
                f"error: the shared memory budget is {shared_budget}; give it in bytes, from 0"
            )
        options += f" shared-budget={shared_budget:d}"
    return options
