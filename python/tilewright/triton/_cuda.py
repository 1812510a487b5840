"""Lets a torch with no GPU run code that is written for one.

A "CUDA" tensor is a CPU tensor whose storage carries a mark. It says that it is on `cuda:0`, what is computed
from it is marked too, and moving it to or from the host copies it. So a test that keeps `x.cpu()` as its
reference still has the old values after a kernel has changed `x`.
"""

import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device, checkpoint

from tilewright.triton import _card, _cuda_ops
from tilewright.triton._card import DEVICE

_HOST, _PINNED, _GPU = "host", "pinned", "gpu"
_MOVES = {Tensor.cuda: _GPU, Tensor.cpu: _HOST, Tensor.pin_memory: _PINNED}
# What a marked tensor answers.
_ANSWERS = {
    Tensor.device.__get__: DEVICE,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.get_device: 0,
    Tensor.record_stream: None,
}
_Generator = torch.Generator
_current: list["_StandIn"] = []


class _StandIn(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.addressed: weakref.WeakSet[Any] = weakref.WeakSet()
        self._places: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._unmarked = _HOST  # Autograd makes gradients out of our sight.

    def __torch_function__(self, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        keywords = dict(keywords or {})
        if self not in _current:  # A thread has outlived the switch.
            return function(*args, **keywords)
        if function in _ANSWERS:
            # Our own launches and `tw.ops` get the truth, and so they simulate.
            is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith("tilewright.")
            return _ANSWERS[function] if self._place(args[0]) == _GPU and not is_ours else function(*args)
        if function in (torch.device, torch._C._nn._parse_to):
            if args and type(args[0]) is int:
                args = f"cuda:{args[0]}", *args[1:]
            result = function(*args, **keywords)
            return (DEVICE, *result[1:]) if _GPU in map(self._place, _tensors(args)) else result
        if function is Tensor.is_pinned:
            return self._place(args[0]) == _PINNED
        if (
            function in (Tensor.data_ptr, Tensor.untyped_storage)
            and (storage := _storage(args[0])) is not None
        ):
            self.addressed.add(storage)
        if function in _MOVES:
            keywords = {name: keywords[name] for name in keywords.keys() & {"memory_format"}}
            return self._moved(args[0], args[0].to("cpu", **keywords), _MOVES[function])
        if function in (Tensor.to, Tensor.type_as):
            return self._to(function, args[0], list(args[1:]), keywords)
        if function == Tensor.grad.__get__:
            return self._mark(function(*args), self._place(args[0]), is_forced=True)
        return self._compute(function, args, keywords)

    def _to(self, function: Any, tensor: Tensor, args: list[Any], keywords: dict[str, Any]) -> Tensor:
        place = None
        if keywords.get("device") is not None:
            place, keywords["device"] = _resolve(keywords["device"])
        elif args and isinstance(args[0], Tensor):
            place = self._place(args[0])
        elif args and type(args[0]) in (str, int, torch.device):
            place, args[0] = _resolve(args[0])
        return self._moved(tensor, function(tensor, *args, **keywords), place or self._place(tensor))

    def _moved(self, source: Any, result: Tensor, place: str) -> Tensor:
        """`result` is the source on the CPU, and may still share its memory."""
        was = self._place(source) if isinstance(source, Tensor) else _HOST
        is_shared = not isinstance(source, Tensor) or _storage(source) is _storage(result)
        if is_shared and (was == place or (was, place) == (_PINNED, _HOST)):
            return result
        return self._mark(result.clone() if is_shared else result, place)

    def _compute(self, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        places = {self._place(tensor) for tensor in _tensors((*args, *keywords.values()))}
        place, device = _GPU if _GPU in places else _HOST, keywords.get("device")
        if (
            device is None
            and _device.CURRENT_DEVICE is not None
            and function in _device._device_constructors()
        ):
            device = _device.CURRENT_DEVICE
        if device is not None:
            place, keywords["device"] = _resolve(device)
        if keywords.pop("pin_memory", False):
            place = _PINNED
        if function in (torch.as_tensor, torch.asarray) and args:
            return self._moved(args[0], function(*args, **keywords), place)
        if place == _GPU:
            return self._mark(_cuda_ops.call(function, args, keywords, self), place)
        return self._mark(function(*args, **keywords), place)

    def _place(self, tensor: Tensor) -> str:
        storage = _storage(tensor)
        return _HOST if storage is None else self._places.setdefault(storage, self._unmarked)

    def _mark(self, result: Any, place: str, is_forced: bool = False) -> Any:
        """Marks the storages that are new."""
        for tensor in _tensors([result]):
            if (storage := _storage(tensor)) is not None and (is_forced or storage not in self._places):
                self._places[storage] = place
        return result

    def run_backward(self, engine: Any, roots: Sequence[Any], *args: Any, **keywords: Any) -> Any:
        """torch has suspended this mode to get here, but the backward functions that it calls need it."""
        with torch._C.DisableTorchFunction():
            place = _GPU if _GPU in map(self._place, _tensors(roots)) else self._unmarked
        with patch.object(self, "_unmarked", place), self:
            return engine(roots, *args, **keywords)

    def location_of(self, storage: Any) -> str | None:
        """For `torch.save`."""
        return str(DEVICE) if self._places.get(storage) == _GPU else None

    def restore(self, storage: Any, location: str) -> Any:
        """For `torch.load`."""
        if not location.startswith("cuda"):
            return None
        self._places[storage], _ = _resolve(location)
        return storage


def _storage(tensor: Tensor) -> Any:
    """None for a tensor with no memory on the host: a meta, fake or sparse one."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    if not torch._C._has_storage(tensor):
        return None
    storage = tensor.untyped_storage()
    return storage if storage.device.type == "cpu" else None


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, tuple | list) and value and not isinstance(value[0], int | float):
            yield from _tensors(value)


def _resolve(device: Any) -> tuple[str, Any]:
    """The mark that a device asks for, and the device to give torch."""
    device = torch.device("cuda", device) if type(device) is int else torch.device(device)
    if device.type != "cuda":
        return _HOST, device
    if device.index:
        raise RuntimeError(f"there is no device '{device}': the simulator has one GPU, cuda:0")
    return _GPU, "cpu"


class _AnyGenerator(type):
    """Makes `torch.Generator("cuda")` give the host's kind."""

    def __call__(cls, device: Any = "cpu") -> Any:
        return _Generator("cpu")

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, _Generator)


def standing_in() -> _StandIn | None:
    return next(iter(_current), None)


def addressed_storages() -> list[Any]:
    """Those for which the program has called `data_ptr()`."""
    return [storage for stand_in in _current for storage in stand_in.addressed]


def install(patches: ExitStack) -> None:
    from torch._dynamo import (
        trace_rules,
    )  # Optimizers import Dynamo, which keeps what it finds in torch.cuda.

    trace_rules.get_torch_obj_rule_map()
    patches.enter_context(torch.compiler.set_stance("force_eager"))  # Inductor cannot target the stand-in.
    _card.install(patches)
    mode, engine = _StandIn(), torch.autograd._engine_run_backward
    run_thread, profile = threading.Thread._bootstrap_inner, torch.autograd.profiler.profile  # type: ignore[attr-defined]

    def run_thread_in_mode(thread: threading.Thread) -> None:
        with mode:
            run_thread(thread)

    places = [(0, mode.location_of, mode.restore), *torch.serialization._package_registry]
    for replacement in (
        patch.object(torch, "Generator", _AnyGenerator("Generator", (), {})),
        patch.object(
            torch.autograd, "_engine_run_backward", lambda *a, **k: mode.run_backward(engine, *a, **k)
        ),
        # It compares what it saw inside an op, where this mode is suspended, with what it sees outside.
        patch.dict(
            checkpoint._allowed_determinism_checks_to_fns, default=lambda x: {"form": (x.shape, x.dtype)}
        ),
        patch.object(torch.serialization, "_package_registry", places),
        patch.object(threading.Thread, "_bootstrap_inner", run_thread_in_mode),
        # Told the truth, the profiler warns and records only the host's work.
        patch.object(profile, "__init__", patch("torch.cuda.is_available", bool)(profile.__init__)),
        mode,
    ):
        patches.enter_context(replacement)
    _current.append(mode)
    patches.callback(_current.clear)
