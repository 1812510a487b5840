"""Runs the pipeline."""

import itertools
import json
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilewright._errors import CompileError
from tilewright.compiler import _bindings
from tilewright.compiler._native import accept, call
from tilewright.compiler._source import Source, read_source
from tilewright.runtime import Kernel, _triton
from tilewright.runtime._ptxas import TARGETS

if TYPE_CHECKING:
    from tilewright._mlir import ir

Pass = str | Callable[["ir.Module"], object]


def compile(
    source: "str | os.PathLike[str] | ir.Module",
    target: str = "sm_90a",
    *,
    shared_budget: int | None = None,
    passes: Sequence[Pass] = (),
    assemble: bool = True,
    schedule: bool = True,
    num_stages: int | None = None,
    fp8_wgmma: bool = False,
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
        schedule, num_stages, fp8_wgmma: The scheduler's options, as for `tw.kernel`. Unless they are given,
            the kernel's attributes decide.

    Raises:
        CompileError: The message gives the place, the cause and the remedy.
        ImportError: A pass is a function, and MLIR's bindings are not to be had for this version of Python.

    Warns:
        RuntimeWarning: The kernel is likely to be slow or to race, as when it spills registers.
    """
    text = read_source(source)
    sources = {text.name: text.text}
    options = pipeline_options(target, shared_budget)
    text = _run_passes(text, passes, sources)
    kernel = Kernel(*lower(text, options + _schedule_options(schedule, num_stages, fp8_wgmma), sources))
    kernel._compile_unscheduled = lambda: lower_unscheduled(text, options, sources)
    kernel._sources = sources
    kernel._warn()
    if assemble:
        kernel._assemble()
    return kernel


def transform(source: Source, pipeline: str, sources: Mapping[str, str]) -> Source:
    """Runs passes, and returns the IR after them. With none, generated IR is printed and not verified."""
    outcome = call("transform", source.text, source.name, source.is_generated, pipeline)
    return Source.generated(accept(outcome, sources))


def _run_passes(source: Source, passes: Sequence[Pass], sources: Mapping[str, str]) -> Source:
    passes = list(passes) if isinstance(passes, Iterable) and not isinstance(passes, str) else passes
    if not isinstance(passes, list) or not all(isinstance(step, str) or callable(step) for step in passes):
        raise TypeError("passes must be a list of functions and pipeline strings")
    steps: list[Any] = ["import-triton", *passes] if passes else []
    for are_functions, group in itertools.groupby(steps, callable):
        if are_functions:
            source = _bindings.apply(group, source, sources)
        else:
            for pipeline in group:
                source = transform(source, pipeline, sources)
    return source


def lower_unscheduled(source: Source, options: str, sources: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    return lower(source, f"{options} schedule=false", sources)


def lower(source: Source, options: str, sources: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    """Returns what `Kernel` is made from: its PTX and its description.

    `options` are those of tile-to-ptx. `sources` has the text of files that locations name, where that may
    not be on disk.
    """
    warnings: list[str] = []  # They stay with the kernel, so that a cached one gives them too.
    outcome = call("compile", source.text, source.name, source.is_generated, options)
    ptx, info = accept(outcome, sources, warnings)
    return ptx, {**json.loads(info), "warnings": warnings}


def _schedule_options(schedule: bool, num_stages: int | None, fp8_wgmma: bool) -> str:
    stages = check_num_stages(num_stages) or 0
    return f" schedule={bool(schedule):d} num-stages={stages:d} fp8-wgmma={bool(fp8_wgmma):d}"


def check_integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, but is {value!r}")
    return operator.index(value)


def check_num_stages(value: Any) -> int | None:
    if value is None:
        return None
    if not 1 <= (stages := check_integer("num_stages", value)) < 2**31:
        raise ValueError(f"num_stages is {value}; choose a small number from 1, or None for what fits")
    return stages


def pipeline_options(target: str, shared_budget: int | None, fuses: bool | None = None) -> str:
    if target not in TARGETS:
        hint = f"; did you mean '{target}a'?" if f"{target}a" in TARGETS else ""
        raise CompileError(f"error: unknown target {target!r}: choose from {', '.join(TARGETS)}{hint}")
    libdevice = str(_triton.libdevice())
    quote = "'" if '"' in libdevice else '"'
    options = f"target={target} libdevice={quote}{libdevice}{quote}"
    if fuses is not None:
        options += f" fp-fusion={fuses:d}"
    if shared_budget is not None:
        if not 0 <= operator.index(shared_budget) < 2**31:
            raise CompileError(
                f"error: the shared memory budget is {shared_budget}; give it in bytes, from 0"
            )
        options += f" shared-budget={shared_budget:d}"
    return options
