"""Runs a launch of a Triton kernel in the simulator: Triton's own PTX, or our compilation."""

import functools
import math
import re
import subprocess
import tempfile
import unittest
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from triton.runtime import _allocation
from triton.runtime.errors import OutOfResources

from tilewright import sim
from tilewright.runtime._checks import Grid, check_grid
from tilewright.runtime._descriptors import SWIZZLES
from tilewright.runtime._elements import ELEMENTS
from tilewright.runtime._triton import tool
from tilewright.sim._arguments import aligned
from tilewright.sim._base.errors import OverBudget
from tilewright.sim._base.maps import TYPES
from tilewright.sim._base.types import MAX_SHARED_BYTES
from tilewright.sim._machine import Leniency
from tilewright.sim._run import _STEP_LIMIT
from tilewright.triton import _hooks, _lapses, _ours, _races
from tilewright.triton._host_memory import HostMemory
from tilewright.triton._parameters import Leaf, leaves_of
from tilewright.triton._settings import Settings

_MOST_THREADS = 1024
_MOST_STEPS = 50_000_000  # Of one program, where there is no budget.
_HOW_TO_POINT = (
    "Keep each tensor alive while its `data_ptr()` is in use. Where torch has a GPU, pass the tensor"
)


class DeviceAssertionError(sim.TrapError, RuntimeError):
    """A test that expects an assertion to fail catches the `RuntimeError` that torch would raise."""


class Launcher:
    """See `_hooks.Launcher`."""

    def __init__(self, compiled: Any, settings: Settings) -> None:
        if "ptx" not in compiled.asm:
            raise sim.UnsupportedError(
                f"Triton kept no PTX of {compiled.name}; unset TRITON_STORE_BINARY_ONLY"
            )
        self._compiled, self._settings, self._leaves = compiled, settings, leaves_of(compiled)
        self._ours = functools.cache(functools.partial(_ours.compile_ours, compiled))
        # Gluon's IR is the only one that has its layouts from the start.
        self._is_gluon = "ttir" not in compiled.asm
        ir = compiled.asm["ttgir"]
        self._follows_addresses = bool(re.search(r"int_to_ptr|ptr<!tt\.ptr|inline_asm", ir))
        self._sees_addresses = bool(re.search(r"ptr_to_int|ptr<!tt\.ptr", ir))
        self._has_while = "scf.while" in ir
        self._has_tritons_roles = "ttg.warp_specialize" in ir and not (self._is_gluon or settings.is_ours)
        self._ptx = compiled.asm["ptx"]
        if self._has_tritons_roles:
            self._ptx = _lapses.with_low_parities(self._ptx)
        self._may_await = "wgmma" in self._ptx and not (self._is_gluon and settings.races == "error")
        if 32 * compiled.metadata.num_warps > _MOST_THREADS:
            raise OutOfResources(32 * compiled.metadata.num_warps, _MOST_THREADS, "threads")
        if settings.is_ours:
            self._ours(())
        elif compiled.metadata.shared > MAX_SHARED_BYTES:
            raise OutOfResources(compiled.metadata.shared, MAX_SHARED_BYTES, "shared memory")

    def resources(self) -> tuple[int, int, int]:
        if self._settings.is_ours:
            return _ours.resources_of(self._ours(()))
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self._compiled.asm["cubin"])
            file.flush()
            usage = subprocess.check_output([tool("cuobjdump"), "-res-usage", file.name], text=True)
        registers, stack = (max(map(int, re.findall(rf"\b{what}:(\d+)", usage))) for what in ("REG", "STACK"))
        return registers, stack // 4, _ours.most_threads(registers)

    def run(self, x: int, y: int, z: int, stream: int, *rest: Any) -> None:
        _, _, description, enter, leave, *arguments = rest
        launch = functools.partial(self._launch, check_grid((x, y, z)), stream, arguments)
        try:
            _hooks.announced(description, enter, leave, launch)
        except sim.SimulationError as error:  # The fault is the kernel's, so our frames would only hide it.
            raise error.with_traceback(None) from None

    def _launch(self, grid: Grid, stream: int, arguments: Sequence[Any]) -> None:
        settings, name, memory = self._settings, self._compiled.name, HostMemory(self._sees_addresses)
        if len(arguments) != len(self._compiled.src.signature):
            raise TypeError(
                f"{name} takes {len(self._compiled.src.signature)} arguments, but got {len(arguments)}"
            )
        if settings.budget and settings.spent > settings.budget:
            self._skip(f"comes after launches of {settings.spent:,} steps")
        if self._follows_addresses:
            memory.expose_all()
        races: list[sim.RaceError] = []
        left = settings.budget - settings.spent if settings.budget else Leniency().budget
        options = {"step_limit": max(settings.budget or _MOST_STEPS, _STEP_LIMIT), **settings.options}
        options |= {"_leniency": Leniency(races.append, left), "_stream": None}
        try:
            if settings.is_ours:
                report = self._run_ours(grid, arguments, memory, options)
            else:
                report = self._run_tritons(grid, stream, arguments, memory, options)
        except sim.SimulationError as error:
            self._report(races)  # A race is the likely cause of what follows it.
            self._fail(error)
        memory.write_back()
        settings.spent += report.steps
        self._report(races)

    def _report(self, races: Sequence[sim.RaceError]) -> None:
        is_tritons = not (self._settings.is_ours or self._is_gluon)
        _races.report(self._compiled.name, races, self._settings.races, is_tritons)

    def _fail(self, error: sim.SimulationError) -> NoReturn:
        if isinstance(error, OverBudget):
            self._skip(str(error))
        if isinstance(error, sim.StepLimitError) and "step_limit" not in self._settings.options:
            if self._settings.budget and not self._has_while:  # Its loops all end.
                self._skip("took too many steps in one program")
            error.add_note("In pytest, --tw-triton-budget raises that limit.")
        if self._has_tritons_roles and _lapses.is_stray_barrier(error):
            raise unittest.SkipTest(
                f"Triton's code for warp_specialize=True in {self._compiled.name} misuses an mbarrier, and "
                f'cannot be simulated. Use Triton 3.8 or later, or compiler="tilewright". The fault: {error}'
            ) from None
        if isinstance(error, sim.TrapError):
            failure = DeviceAssertionError(f"device-side assert triggered in {self._compiled.name}: {error}")
            failure.line = error.line
            raise failure
        advice = "For a pointer kept in memory, use `tw.sim.address(array)`"
        error.args = (str(error).replace(advice, _HOW_TO_POINT),)
        raise error

    def _skip(self, cause: str) -> NoReturn:
        raise unittest.SkipTest(
            f"too large to simulate: {self._compiled.name} {cause}, and the budget is "
            f"{self._settings.budget:,}. Use smaller shapes, or raise budget= (in pytest, --tw-triton-budget)"
        ) from None

    def _run_ours(self, grid: Grid, arguments: Sequence[Any], memory: HostMemory, options: Any) -> Any:
        kernel = self._ours(_ours.padded_with_nan(self._compiled.name, self._leaves, arguments))
        signature, values = kernel._signature, []
        for leaf, parameter in zip(self._leaves, signature.parameters, strict=True):
            element = signature.arguments[parameter.argument].element
            values.append(_value(leaf, arguments, memory, ELEMENTS[element].size if element else 1))
        return kernel.simulate(**options)[grid[0] * kernel.cluster_size, *grid[1:]](*values)

    def _run_tritons(
        self, grid: Grid, stream: int, arguments: Sequence[Any], memory: HostMemory, options: Any
    ) -> Any:
        metadata, passed = self._compiled.metadata, []
        maps = iter(getattr(metadata, "tensordesc_meta", None) or ())
        for leaf in self._leaves:
            if leaf.is_descriptor:
                values = _descriptor(leaf, arguments, memory, next(maps, None))
            else:
                values = [_value(leaf, arguments, memory, 1)]
            passed += [(leaf.name, value) for value in values]
        cluster = getattr(metadata, "cluster_dims", (metadata.num_ctas, 1, 1))
        blocks = [count * size for count, size in zip(grid, cluster, strict=True)]
        if size := metadata.global_scratch_size * math.prod(blocks):
            # The GPU would need this call. But memory on the host is less aligned than it asks for.
            _allocation._allocator.get()(size, metadata.global_scratch_align, stream)
        passed.append(("Triton's scratch memory", aligned(size) if size else None))
        size = metadata.profile_scratch_size * math.prod(blocks)
        passed.append(("the profiler's memory", aligned(size) if size else None))
        names, values = map(list, zip(*passed, strict=True))
        launch = blocks, values, metadata.num_warps, metadata.shared
        options = {**options, "cluster_size": cluster, "names": names}
        if self._may_await:
            restore = memory.saved()
            try:
                return sim.run(self._ptx, *launch, **options)
            except sim.RaceError as error:
                if not _lapses.is_register_race(error):
                    raise
                _races.warn_of_registers(self._compiled.name, error, self._settings.races)
            restore()
            self._ptx, self._may_await = _lapses.with_awaited_products(self._ptx), False
        return sim.run(self._ptx, *launch, **options)


def _value(leaf: Leaf, arguments: Sequence[Any], memory: HostMemory, size: int) -> Any:
    """What the simulator takes for a leaf. An array has elements of `size` bytes."""
    value = leaf.among(arguments)
    if leaf.is_descriptor:
        return memory.view(leaf.name, value.base, size, value.shape, value.strides)
    if not leaf.is_pointer:
        return leaf.number(value)
    is_null = value is None or (isinstance(value, int) and not value)
    return None if is_null else memory.view(leaf.name, value, size, (1,), (1,))


def _descriptor(leaf: Leaf, arguments: Sequence[Any], memory: HostMemory, made_for: Any) -> list[Any]:
    """The parameters into which Triton turns a descriptor. `made_for` is None where there is no TMA."""
    descriptor = leaf.among(arguments)
    extents: list[Any] = [*map(np.int32, descriptor.shape), *map(np.int64, descriptor.strides)]
    rounds = getattr(descriptor, "round_f32_to_tf32", None)
    if made_for is None:
        flags = [descriptor.padding == "nan", *([] if rounds is None else [rounds])]
        return [_value(leaf, arguments, memory, 1), *map(np.int64, extents), *map(np.uint8, flags), *extents]
    if made_for["fp4_padded"] or made_for.get("is_im2col"):
        raise sim.UnsupportedError(
            f"argument `{leaf.name}` is an im2col or padded fp4 descriptor, which the simulator lacks; "
            "run this kernel on a GPU"
        )
    try:
        tensor_map = sim.TensorMap(
            _value(leaf, arguments, memory, made_for["elem_size"]),
            made_for["block_size"],
            swizzle=SWIZZLES[made_for["swizzle"]],
            fill=descriptor.padding,
            # Triton numbers a descriptor's type as `tensormap.replace` does.
            dtype="tf32" if rounds else TYPES[made_for["elem_type"]],
        )
    except sim.LaunchError as error:
        raise sim.LaunchError(f"argument `{leaf.name}`: {error}") from None
    return [tensor_map, *extents]
