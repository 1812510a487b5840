"""Launches a kernel on a GPU: finds the device, loads the kernel there and encodes its arguments."""

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from tilewright._forks import ProcessLock
from tilewright.runtime import _driver, _triton
from tilewright.runtime._arrays import Array, gpu_array
from tilewright.runtime._checks import Grid, check_values, refuse_keywords
from tilewright.runtime._derived import Derived, ScheduledFunction
from tilewright.runtime._descriptors import Encoder
from tilewright.runtime._fast_path import Extents, make_fast_path, make_repeater
from tilewright.runtime._scratch import ScratchFunction
from tilewright.runtime._signature import Argument, Signature
from tilewright.runtime._writes import written_arguments

_CU_POINTER_ATTRIBUTE_DEVICE_POINTER = 3
_REGISTERS = 65536  # Of a multiprocessor.
_RESERVED_BYTES = 1024  # Of shared memory, for each block.

Loaded = _triton.Function | ScratchFunction | ScheduledFunction


@functools.cache
def _torch() -> Any:
    """Returns torch, with CUDA initialised. Raises RuntimeError if there is no GPU to launch on."""
    remedy = "To run on the CPU, use kernel.simulate[grid](...), or launch inside `with tw.simulating():`"
    try:
        import torch
    except ImportError:
        raise RuntimeError(f"launching on a GPU needs torch, which is not installed. {remedy}") from None
    if not torch.cuda.is_available():
        cause = (
            "torch finds none" if torch.version.cuda else f"torch {torch.__version__} was built without CUDA"
        )
        raise RuntimeError(f"there is no GPU to launch on: {cause}. {remedy}")
    torch.cuda.init()
    return torch


@functools.lru_cache(maxsize=4096)
def _require_reachable(device: int, address: int) -> bool:
    """Raises ValueError for an address that the GPU cannot reach: using one would spoil the whole context."""
    mapped = ctypes.c_uint64()
    with _driver.context(device):
        is_unknown = address and _driver.library().cuPointerGetAttribute(
            ctypes.byref(mapped), _CU_POINTER_ATTRIBUTE_DEVICE_POINTER, ctypes.c_uint64(address)
        )
    if is_unknown:
        raise ValueError(f"is {address:#x}, which is not in GPU memory; pass a CUDA tensor or its data_ptr()")
    return True


class Kernel(Protocol):
    """What a launcher needs of the `tw.Kernel` that owns it."""

    name: str
    target: str
    num_warps: int
    cluster_size: int
    shared_bytes: int
    asm: Mapping[str, Any]
    _ptx: str
    _info: Mapping[str, Any]
    _signature: Signature
    _dependent_launch: bool
    _scratch_bytes: int
    _derived: Derived | None
    _gpu: "Launcher"

    @property
    def registers(self) -> int: ...

    @functools.cached_property
    def _unscheduled(self) -> "Kernel": ...

    def _loadable_cubin(self) -> bytes: ...


class Launcher:
    """The GPU side of one kernel.

    Attributes:
        launch: `launch(grid, *values)` checks the values and queues the kernel on torch's current stream.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._functions: dict[int, Loaded] = {}
        self._fast_paths: dict[int, Callable[..., None]] = {}
        self._encoders: dict[int, dict[int, Encoder]] = {}
        self._loading = ProcessLock()
        self.launch: Callable[..., None] = self._launch_any

    def function(self, device: int) -> Loaded:
        """The kernel as loaded on a device. It launches unchecked, and only while that device is current."""
        if device not in self._functions:
            with self._loading.here(), _torch().cuda.device(device):
                if device not in self._functions:
                    self._functions[device] = self._load(device)
        return self._functions[device]

    def encoders(self, device: int) -> dict[int, Encoder]:
        """For each argument that is a descriptor, the function that makes it."""
        if device not in self._encoders:
            arguments = enumerate(self._kernel._signature.arguments)
            self._encoders[device] = {i: a.descriptor.encoder(device) for i, a in arguments if a.descriptor}
        return self._encoders[device]

    def repeater(self, device: int, values: Sequence[Any], extents: Extents) -> Callable[..., None]:
        """An unchecked launch for tensors laid out like those among `values`; see `make_repeater`."""
        kernel, descriptors = self._kernel, {}
        if kernel._signature.descriptors:
            checked = check_values(kernel.name, kernel._signature, values, gpu_array)
            descriptors = {index: (encode, checked[index]) for index, encode in self.encoders(device).items()}
        launch = self.function(device).launch
        return make_repeater(kernel._signature, launch, kernel.cluster_size, extents, descriptors)

    def bind(self, grid: Grid, values: Sequence[Any]) -> Callable[[], None]:
        """Checks and encodes the values once. The result keeps their arrays alive."""
        torch = _torch()
        device, checked, arguments = self._prepare(values)
        launch = on_current = self._function_for(device, checked).bind(grid, arguments)
        if torch.cuda.device_count() > 1:
            current_device = torch._C._cuda_getDevice

            def launch() -> None:
                if current_device() == device:
                    return on_current()
                with torch.cuda.device(device):
                    on_current()

        vars(launch)["arrays"] = checked
        return launch

    def rebinder(
        self, grid: Grid, values: Sequence[Any]
    ) -> tuple[int, list[Any], Callable[[list[int]], Callable[[], None]]]:
        """Returns the device, the arrays among the values, and a `bind` that takes other addresses for those.

        It checks nothing: the arrays must be laid out, and aligned, as these are. It holds none of them.
        """
        signature = self._kernel._signature
        device, checked, arguments = self._prepare(values)
        function, encoders = self.function(device), self.encoders(device)
        places = [p.argument for p in signature.parameters if isinstance(checked[p.argument], Array)]
        descriptors = [
            (index, encoders[index], source, checked[source].shape, checked[source].strides)
            for index, source in signature.descriptors.items()
        ]

        def bind(addresses: list[int]) -> Callable[[], None]:
            passed = arguments.copy()
            for place, address in zip(places, addresses, strict=True):
                passed[place] = address
            for index, encode, source, shape, strides in descriptors:
                passed[index] = encode(passed[source], shape, strides)
            return function.bind(grid, passed)

        return device, [checked[place].data for place in places], bind

    def _launch_any(self, grid: Grid, /, *values: Any, **keywords: Any) -> None:
        """The general path, which takes every kind of value and explains every refusal."""
        refuse_keywords(self._kernel.name, self._kernel._signature, keywords)
        torch = _torch()
        device, checked, arguments = self._prepare(values)
        function = self._function_for(device, checked)
        with torch.cuda.device(device):
            function.launch(*grid, *arguments)
        if self._kernel._derived and self._kernel._derived.separate:
            return  # The fast path knows addresses, and not allocations.
        if device not in self._fast_paths:
            self._fast_paths[device] = make_fast_path(
                self._kernel._signature,
                torch,
                device,
                function.launch,
                self._launch_any,
                functools.partial(_require_reachable, device),
                self.encoders(device),
            )
        self.launch = self._fast_paths[device]

    def _function_for(self, device: int, checked: Sequence[Any]) -> Loaded:
        derived = self._kernel._derived
        suits = derived is None or derived.are_separate(checked)
        return (self if suits else self._kernel._unscheduled._gpu).function(device)

    def _prepare(self, values: Sequence[Any]) -> tuple[int, list[Any], list[Any]]:
        """Returns the device to run on, the checked values, and their encodings for the launcher."""
        name, signature = self._kernel.name, self._kernel._signature
        checked = check_values(name, signature, values, gpu_array)
        homes = {
            value.data.get_device(): argument.name
            for argument, value in zip(signature.arguments, checked, strict=True)
            if isinstance(value, Array)
        }
        if len(homes) > 1:
            places = " and ".join(f"'{argument}' is on cuda:{index}" for index, argument in homes.items())
            raise ValueError(f"the tensors of {name} must be on one GPU, but {places}")
        device = next(iter(homes)) if homes else _torch().cuda.current_device()
        self.function(device)  # A kernel that the card cannot run is the first thing to report.
        arguments = []
        for index, (argument, value) in enumerate(zip(signature.arguments, checked, strict=True)):
            if isinstance(value, Array) and value.is_read_only and index in self._written:
                raise ValueError(
                    f"argument '{argument.name}' of {name} is read-only, but the kernel may write it; pass "
                    "a writable array"
                )
            if argument.descriptor:
                arguments.append(self.encoders(device)[index](value.address, value.shape, value.strides))
                continue
            try:
                arguments.append(_encode(argument, value, device))
            except ValueError as error:
                raise ValueError(f"argument '{argument.name}' of {name} {error}") from None
        return device, checked, arguments

    @functools.cached_property
    def _written(self) -> set[int]:
        """The arguments through which the kernel may write."""
        derived = self._kernel._derived
        stored = (array.base for d, array in (derived.described if derived else ()) if d.use != "load")
        return written_arguments(self._kernel._ptx).union(stored)

    def _load(self, device: int) -> Loaded:
        torch, kernel = _torch(), self._kernel
        card = torch.cuda.get_device_properties(device)
        room = getattr(card, "shared_memory_per_block_optin", kernel.shared_bytes)
        image = _image(kernel, card.name, 10 * card.major + card.minor)
        if kernel.shared_bytes > room:
            raise RuntimeError(
                f"{kernel.name} needs {kernel.shared_bytes} bytes of shared memory, but the {card.name} "
                f"gives a block {room}; compile with shared_budget={room}, or use smaller tiles"
            )
        derived = kernel._derived
        arguments = (*kernel._signature.arguments, *(derived.arguments if derived else ()))
        plain = _triton.Function(
            kernel.name,
            image,
            [_passing(argument) for argument in arguments] + ["integer"] * bool(kernel._scratch_bytes),
            num_warps=kernel.num_warps,
            cluster_size=kernel.cluster_size,
            shared_bytes=kernel.shared_bytes,
            dependent_launch=kernel._dependent_launch,
            device=device,
            stream=torch._C._cuda_getCurrentRawStream,
            cooperative=bool(kernel._info.get("cooperative")),
        )
        function = (
            ScratchFunction(plain, kernel._scratch_bytes, device, torch) if kernel._scratch_bytes else plain
        )
        if derived is None:
            return function
        return ScheduledFunction(
            function,
            derived,
            device,
            card.multi_processor_count * _blocks_that_fit(kernel, room),
            lambda: kernel._unscheduled._gpu.function(device),
        )


def _blocks_that_fit(kernel: "Kernel", room: int) -> int:
    """On one multiprocessor, of which a single block may have `room` bytes of shared memory."""
    by_memory = (room + _RESERVED_BYTES) // (kernel.shared_bytes + _RESERVED_BYTES)
    by_registers = _REGISTERS // (32 * kernel.num_warps * (kernel.registers + -kernel.registers % 8))
    return max(min(by_memory, by_registers), 1)


def _image(kernel: Kernel, card: str, capability: int) -> bytes:
    """The cubin if the card runs it, else the PTX if the driver can compile that for the card."""
    wanted = int(kernel.target.removeprefix("sm_").removesuffix("a"))
    if capability < wanted or (kernel.target.endswith("a") and capability != wanted):
        raise RuntimeError(
            f"{kernel.name} was compiled for {kernel.target}, which the {card} (sm_{capability}) cannot run; "
            f"compile it with target='{target_of(capability)}'"
        )
    return kernel._loadable_cubin() if capability // 10 == wanted // 10 else kernel.asm["ptx"].encode()


def target_of(capability: int) -> str:
    """The best of our targets for a card of this compute capability, given as 10 * major + minor."""
    return {90: "sm_90a", 100: "sm_100a"}.get(capability, "sm_89" if capability >= 89 else "sm_80")


def _passing(argument: Argument) -> str:
    if argument.descriptor:
        return "tensor_map"
    return argument.type if argument.type in ("f32", "f64") else "integer"


def _encode(argument: Argument, value: Any, device: int) -> Any:
    """Turns a result of `check_values` into what the launcher takes."""
    if isinstance(value, Array):
        return value.address
    if argument.type == "ptr":
        _require_reachable(device, value or 0)
        return value or 0
    if _passing(argument) == "integer":
        return int(np.array(value).view(f"i{value.itemsize}"))
    return float(value)
