"""`@tw.kernel`: a Python function that is compiled for the arguments of each launch."""

import functools
import inspect
import linecache
import os
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any, overload

from tilewright._annotations import signature_of
from tilewright._errors import CompileError
from tilewright.compiler._compile import check_integer, check_num_stages
from tilewright.language._control.calls import callee
from tilewright.language._core import dtypes as types
from tilewright.language._core.trace import is_tracing
from tilewright.language._jit.arguments import Binding, TensorKind, read_annotation
from tilewright.language._jit.build import Traced, remember
from tilewright.language._jit.dependencies import Dependencies
from tilewright.language._jit.dispatch import Repeat, make_dispatcher
from tilewright.runtime import Kernel, _modes
from tilewright.runtime._arrays import Array, gpu_array, host_array, is_on_gpu
from tilewright.runtime._checks import check_grid
from tilewright.runtime._gpu import _torch, target_of

Grid = int | tuple[int, ...] | Callable[[dict[str, Any]], int | tuple[int, ...]]

_DEFAULTS: dict[str, Any] = {
    "num_warps": 4,
    "max_registers": None,
    "cluster_size": 1,
    "dependent_launch": False,
    "shared_budget": None,
    "target": None,
    "schedule": True,
    "num_stages": None,
    "fp8_wgmma": False,
    "fp_fusion": True,
}
_VISIBLE = ("num_warps", "cluster_size")  # A parameter of such a name is the option. Others hide theirs.
_USUAL_TARGET = "sm_90a"


def any_array(value: Any) -> Array:
    return gpu_array(value) if is_on_gpu(value) else host_array(value)


@dataclass
class _Variant:
    """A kernel compiled for one kind of launch."""

    kernel: Kernel
    key: str
    is_current: Callable[[], bool]
    has_warned: bool = False

    def assembled(self) -> Kernel:
        if self.kernel._binary is None:
            self.kernel._assemble()
            remember(self.key, self.kernel)
        elif not self.has_warned:  # It came from the disk, and spills as much as it did.
            self.kernel._binary.warn()
        self.has_warned = True
        return self.kernel


class Launch:
    """The values of one launch, sorted into what is compiled in and what is passed."""

    def __init__(
        self, owner: "KernelFunction", values: Mapping[str, Any], view: Callable[[Any], Array]
    ) -> None:
        self.owner, self.values, self.binding = owner, values, Binding(view)
        for name in values.keys() - owner._annotations.keys() - _DEFAULTS.keys():
            raise TypeError(
                f"{owner.__name__} has no parameter or option '{name}'; it takes {owner._signature}"
            )
        given = (name for name in values if name in _VISIBLE or name not in owner._annotations)
        self.options = _checked({**owner._options, **{name: values[name] for name in given}})
        self._parts = {}
        for name, annotation in owner._annotations.items():
            try:
                self._parts[name] = self.binding.add(name, values[name], annotation)
            except (TypeError, ValueError) as error:
                raise type(error)(f"{owner.__name__}: {error}") from None
        self.inputs = [one.value for one in self.binding.inputs]

    def grid(self, grid: Grid) -> tuple[int, int, int]:
        return check_grid(grid(dict(self.values)) if callable(grid) else grid, self.options["cluster_size"])

    def is_on_gpu(self) -> bool:
        return any(map(is_on_gpu, self.inputs))

    def device(self) -> int:
        torch = _torch()
        tensors = (value for value in self.inputs if isinstance(value, torch.Tensor))
        return int(next((tensor.get_device() for tensor in tensors), torch.cuda.current_device()))

    def gpu_target(self) -> str:
        major, minor = _torch().cuda.get_device_capability(self.device())
        return target_of(10 * major + minor)

    def trace(self, target: str) -> tuple[Traced, Dependencies]:
        """`target` applies unless the options name one."""
        function, inputs = self.owner._inlined, self.binding.inputs
        extents = (extent for one in inputs if isinstance(one.kind, TensorKind) for extent in one.kind.shape)
        index_type = types.int64 if any(extent.dtype == types.int64 for extent in extents) else types.int32

        def declare() -> tuple[Any, Any]:
            bound = self.owner._signature.bind_partial()
            bound.arguments.update({name: part[1]() for name, part in self._parts.items()})
            return bound.args, bound.kwargs

        dependencies = Dependencies([(function.__name__, function), *self.binding.constants])
        parameters = [one.kind.parameter(one.name) for one in inputs]
        options = {**self.options, "index_type": index_type}
        traced = Traced(
            function, declare, parameters, options["target"] or target, options, dependencies.roots
        )
        return traced, dependencies

    def variant(self, target: str) -> _Variant:
        key = self.options["target"] or target, *self.options.values(), *(p[0] for p in self._parts.values())
        variants = self.owner._variants
        # A forked child has locks of its own, as it lacks the threads that may hold its parent's.
        with self.owner._locks.setdefault((os.getpid(), key), threading.Lock()):
            if key not in variants or not variants[key].is_current():
                try:
                    traced, dependencies = self.trace(target)
                    variants[key] = _Variant(traced.compile(), traced.key, dependencies.are_unchanged)
                except CompileError as error:
                    raise error.with_traceback(None) from error.__cause__
            return variants[key]


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    for name in ("num_warps", "max_registers", "cluster_size", "shared_budget"):
        if options[name] is not _DEFAULTS[name]:
            options[name] = check_integer(name, options[name])
            if abs(options[name]) >= 2**31:
                raise ValueError(f"{name} is {options[name]}; choose a positive number below 2**31")
    if not 1 <= options["num_warps"] <= 32 or options["cluster_size"] < 1:
        raise ValueError(
            f"num_warps is {options['num_warps']} and cluster_size is {options['cluster_size']}; a block has "
            "1 to 32 warps, and a cluster at least 1 block"
        )
    options["num_stages"] = check_num_stages(options["num_stages"])
    return {
        **options,
        **{name: bool(options[name]) for name in ("dependent_launch", "schedule", "fp8_wgmma", "fp_fusion")},
    }


class KernelFunction:
    """What `@tw.kernel` gives. `k[grid](*args)` runs it on the GPU, and `k.simulate[grid](*args)` on the CPU.

    The grid is one to three integers, or a function that gets them from a dictionary of the arguments. Any
    option of `tw.kernel` may be passed as a keyword beside the arguments.
    """

    __module__ = "tilewright"
    _is_opaque = True

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        """Private."""
        if not isinstance(function, FunctionType) or function.__code__.co_flags & (
            inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
        ):
            raise TypeError(
                f"@tw.kernel takes a plain function with named parameters, but got {function!r}; "
                "for a varying number of arguments, pass a tuple"
            )
        functools.update_wrapper(self, function, updated=())
        self.__name__ = function.__name__
        self._inlined, self._options = function, _checked({**_DEFAULTS, **options})
        self._signature = signature_of(function)
        self._annotations = {
            name: ... if name in _VISIBLE else read_annotation(parameter.annotation, function.__globals__)
            for name, parameter in self._signature.parameters.items()
        }
        parameters = [p.replace(annotation=p.empty) for p in self._signature.parameters.values()]
        for at, p in enumerate(parameters):
            if (
                p.name in _VISIBLE
                and p.name in options
                and (p.kind is p.KEYWORD_ONLY or p.default is not p.empty)
            ):
                parameters[at] = p.replace(default=options[p.name])
        self._signature = inspect.Signature(parameters)
        self._variants: dict[Hashable, _Variant] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        self._dispatch: Callable[..., None] = self._first_launch
        linecache.getlines(function.__code__.co_filename, function.__globals__)  # Before it can be edited.

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}{self._signature}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            is_compiled = name in ("asm", "explain", "save")
            remedy = f"; compile it first, as in k.compile(*arguments).{name}" if is_compiled else ""
            raise AttributeError(
                f"a @tw.kernel function has no attribute {name!r}{remedy}", name=name, obj=self
            )

    def __reduce__(self) -> str:
        return str(self._inlined.__qualname__)

    def __getitem__(self, grid: Grid) -> Callable[..., Any]:
        if _modes.entered and (other := _modes.stand_in(self._launch_where_it_lies, grid)):
            return other
        return partial(self._dispatch, grid)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """In another kernel, this is an ordinary helper."""
        if not is_tracing():
            raise TypeError(f"a kernel needs a grid: write {self.__name__}[grid](...)")
        return callee(self._inlined)(*args, **keywords)

    @property
    def simulate(self) -> "Simulation":
        """`k.simulate[grid](*args)` runs on the CPU, changes arrays in place, and returns a report.

        `k.simulate(seed=1)[grid](*args)` passes options on to `tw.sim.run`.
        """
        return Simulation(self._simulate, {})

    def compile(self, *args: Any, **keywords: Any) -> Kernel:
        """Compiles for arguments like these, which may be numpy arrays, and runs nothing.

        The result takes the run-time arguments alone, in order, with those in tuples and dataclasses
        flattened. The target is the card's if a tensor is on one, and otherwise "sm_90a".
        """
        launch = self._launch(args, keywords, any_array)
        return launch.variant(launch.gpu_target() if launch.is_on_gpu() else _USUAL_TARGET).kernel

    def bind(self, grid: Grid, /, *args: Any, **keywords: Any) -> Callable[[], Any]:
        """Compiles and checks once, and returns the cheapest way to launch with these arguments.

        See `Kernel.bind`. Later changes to the globals that the kernel reads do not reach the result.
        """
        if _modes.rehearsal.get():
            return _modes.skip
        if _modes.is_simulating() and not (launch := self._launch(args, keywords, any_array)).is_on_gpu():
            return launch.variant(_USUAL_TARGET).kernel.bind(launch.grid(grid), *launch.inputs)
        _torch()  # Says so if there is no GPU.
        launch = self._launch(args, keywords, gpu_array)
        return launch.variant(launch.gpu_target()).assembled().bind(launch.grid(grid), *launch.inputs)

    def source(self, *args: Any, **keywords: Any) -> str:
        """The kernel's IR for arguments like these, which `tw.compile` and the command line take."""
        traced, _ = self._launch(args, keywords, any_array).trace(_USUAL_TARGET)
        return traced.text()

    def _launch(self, args: Any, keywords: Mapping[str, Any], view: Callable[[Any], Array]) -> Launch:
        options = {key: value for key, value in keywords.items() if key not in self._annotations}
        try:
            bound = self._signature.bind(*args, **{k: v for k, v in keywords.items() if k not in options})
        except TypeError as error:
            raise TypeError(f"{self.__name__}{self._signature}: {error}") from None
        bound.apply_defaults()
        return Launch(self, {**bound.arguments, **options}, view)

    def _simulate(
        self, grid: Grid, options: Mapping[str, Any], args: Any, keywords: Mapping[str, Any]
    ) -> Any:
        launch = self._launch(args, keywords, host_array)
        return launch.variant(_USUAL_TARGET).kernel.simulate(**options)[launch.grid(grid)](*launch.inputs)

    def _launch_where_it_lies(self, grid: Grid, /, *args: Any, **keywords: Any) -> Any:
        launch, record = self._launch(args, keywords, any_array), _modes.record.get()
        if record is not None:
            variant = launch.variant(launch.gpu_target())
            how = variant.assembled()._gpu.rebinder(launch.grid(grid), launch.inputs)
            record.append(_modes.Launched(*how, variant.is_current))
        if record is not None or launch.is_on_gpu():
            return self._dispatch(grid, *args, **keywords)
        return self._simulate(grid, {}, args, keywords)

    def _first_launch(self, grid: Grid, *args: Any, **keywords: Any) -> None:
        if self._dispatch == self._first_launch:
            self._dispatch = make_dispatcher(
                self.__name__, self._signature, self._annotations, _torch(), self._launch_any
            )
        self._dispatch(grid, *args, **keywords)

    def _launch_any(self, grid: Grid, values: dict[str, Any]) -> Repeat:
        """The general path, which checks everything. Returns how to repeat the launch."""
        torch, launch = _torch(), Launch(self, values, gpu_array)
        variant, device = launch.variant(launch.gpu_target()), launch.device()
        compiled = variant.assembled()
        compiled._gpu.launch(launch.grid(grid), *launch.inputs)
        is_valid = variant.is_current
        if torch.cuda.device_count() > 1:
            current_device = torch._C._cuda_getDevice

            def is_valid() -> bool:
                return current_device() == device and variant.is_current()

        return Repeat(
            is_valid,
            compiled.cluster_size,
            lambda *args: compiled._gpu.launch(*args),
            partial(compiled._gpu.repeater, device, launch.inputs),
            [one.extents() for one in launch.binding.inputs],
        )


class Simulation:
    """Index it with a grid, or first call it with the simulator's options."""

    def __init__(self, run: Callable[..., Any], options: Mapping[str, Any]) -> None:
        self._run, self._options = run, options

    def __call__(self, *args: Any, **options: Any) -> "Simulation":
        if args:
            raise TypeError("a kernel needs a grid: write kernel.simulate[grid](...)")
        return Simulation(self._run, {**self._options, **options})

    def __getitem__(self, grid: Grid) -> Callable[..., Any]:
        return lambda *args, **keywords: self._run(grid, self._options, args, keywords)


@overload
def kernel(function: Callable[..., None], /) -> KernelFunction: ...
@overload
def kernel(
    *,
    num_warps: int = 4,
    max_registers: int | None = None,
    cluster_size: int = 1,
    dependent_launch: bool = False,
    shared_budget: int | None = None,
    target: str | None = None,
    schedule: bool = True,
    num_stages: int | None = None,
    fp8_wgmma: bool = False,
    fp_fusion: bool = True,
) -> Callable[[Callable[..., None]], KernelFunction]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Makes a Python function a kernel, which each block of the grid runs; see docs/language.md.

    Arrays arrive as `tw.Tensor`, and numbers as run-time scalars. Tuples, lists and dataclasses of those
    keep their form. All else, and any parameter annotated with `tw.constexpr`, is compiled in.

    Args:
        function: The function.
        num_warps: Warps in a block.
        max_registers: Caps the registers of each thread.
        cluster_size: Blocks in a cluster, along x.
        dependent_launch: Lets the kernel start before the previous one has ended; see `tw.dependency_wait`.
        shared_budget: Caps the shared memory of a block, in bytes.
        target: The architecture. By default that of the GPU, and "sm_90a" in the simulator.
        schedule: Whether plain loads and products get TMA, wgmma, stages and roles; see docs/scheduling.md.
        num_stages: The stages that the scheduler gives each loop's loads. By default, what fits.
        fp8_wgmma: Lets fp8 products use wgmma, whose sums of up to 128 products keep only some 14 bits.
        fp_fusion: Whether `a * b + c` may be rounded once, wherever the compiler finds that it can.
    """
    for name in options.keys() - _DEFAULTS.keys():
        raise TypeError(f"tw.kernel has no option '{name}'; choose from {', '.join(_DEFAULTS)}")
    return partial(KernelFunction, options=options) if function is None else KernelFunction(function, options)
