"""Makes a call that has come before cost one lookup, its allocations and its launches.

An op's checks and choices follow from the types, shapes and strides of its tensors and from its other
arguments, which together make a key. Once a key has come a few times, the op runs under a recording. If it
only allocates, takes views and launches kernels, later calls repeat just that on their own addresses.

So an op may look at an address only for its alignment, to see whether it equals another, and to see whether
an output overlaps another array. It must keep no state between calls.
"""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _get_deterministic_algorithms,
    _is_any_autocast_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.nn import Parameter
from torch.utils import _python_dispatch

import tilewright as tw
from tilewright.ops._arrays import attributes_of
from tilewright.ops.epilogue import _READY_MADE, Expression, _outputs
from tilewright.runtime import _modes

Call = Callable[[Sequence[Any], Mapping[str, Any]], Any]  # Takes the arguments and the keywords.
_Replay = Callable[[list[Tensor]], Any]  # Returns None if it does not suit these tensors.

# A recording costs as much as several calls, so a rare key gets none. A key needs another only for addresses
# that lie otherwise, or if a function of the user's has changed.
_RECORDED_CALLS = (3, 6, 12, 24)
_MOST_KEYS, _MOST_BOUND = 2048, 16384
_ALIGNMENT = 16
_PLAIN = frozenset([bool, int, str, type, torch.dtype, tw.DType, np.int32, np.int64])
_READY_TREES = frozenset(map(id, _READY_MADE.values()))
_ALLOCATIONS = ("empty", "empty_like", "empty_strided", "new_empty")
# The launches of a replay for one set of addresses. One table for all replays bounds their memory.
_bound: dict[Hashable, list[Callable[[], None]]] = {}
_tables: list[dict[Hashable, Any]] = [_bound]


def forget() -> None:
    """Has all calls run in full again, as they must after a test has replaced a part of an op."""
    for table in _tables:
        table.clear()


def is_watching() -> bool:
    """Whether torch is recording or transforming its ops."""
    return bool(
        _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or forward_ad._current_level >= 0
    )


def outputs_of(keywords: Mapping[str, Any], output: str) -> list[Any]:
    """The arrays that a call writes: through the keyword `output`, and in its epilogue."""
    given = keywords.get(output)
    arrays = [*(given if isinstance(given, (tuple, list)) else [given]), *_outputs(keywords.get("epilogue"))]
    return [array for array in arrays if array is not None]


def replayed(function: Callable[..., Any], detour: Call | None = None, output: str = "out") -> Call:
    """Returns a function that does what `function` does, and repeats its usual calls cheaply.

    Args:
        function: An op. It returns new tensors or its own arguments.
        detour: Is asked first, and returns a result if it has made the call in another way.
        output: The keyword whose arrays the op writes.
    """
    replays: dict[Hashable, tuple[_Replay, ...]] = {}
    counts: Counter[Hashable] = Counter()
    _tables.extend([replays, counts])

    def call(args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        tensors: list[Tensor] = []
        key = _key_of(args, keywords, tensors)
        for replay in replays.get(key, ()):
            if (result := replay(tensors)) is not None:
                return result
        if detour is not None and (result := detour(args, keywords)) is not None:
            return result
        if key is None:
            return function(*args, **keywords)
        if len(counts) >= _MOST_KEYS:
            counts.clear()
            replays.clear()
        counts[key] += 1
        if counts[key] not in _RECORDED_CALLS:
            return function(*args, **keywords)
        with _Recording(tensors) as recording, _modes.recording() as launches:
            result = function(*args, **keywords)
        has_code = any(type(part) is _Foreign for part in key)
        if made := recording.replay(launches, result, outputs_of(keywords, output), has_code):
            replays[key] = made, *replays.get(key, ())
        return result

    return call


def with_replays(function: Callable[..., Any], output: str = "out") -> Callable[..., Any]:
    """`replayed`, with the function's own way of taking arguments. It is for the body of a torch op."""
    call = replayed(function, output=output)
    return lambda *args, **keywords: call(args, keywords)


class _Foreign(tuple[Any, ...]):
    """Stands in a key for code that is not ours, and so may change."""


def _key_of(
    args: Sequence[Any], keywords: Mapping[str, Any], tensors: list[Tensor]
) -> tuple[Any, ...] | None:
    """All that a call depends on but its addresses, or None if there is no telling. It fills `tensors`."""
    if _modes.entered or is_watching():
        return None
    wants_gradients = torch.is_grad_enabled()
    cast = (
        _is_any_autocast_enabled() and torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda")
    )
    key: list[Any] = [cast, _get_deterministic_algorithms(), len(args), *keywords]
    pending = [*args, *keywords.values()]
    seen: dict[int, int] = {}
    for value in pending:
        kind = type(value)
        if kind is Tensor or kind is Parameter:
            if (wants_gradients and value.requires_grad) or value.is_neg():
                return None
            try:
                key += value.dtype, value.shape, value.stride(), value.get_device()
            except RuntimeError:  # It is sparse or nested.
                return None
            tensors.append(value)
        elif value is None:
            key.append(None)
        elif kind in _PLAIN:
            key += kind, value
        elif kind is float:
            key += kind, value or str(value)  # There are two zeros.
        elif (identity := id(value)) in seen:
            key.append(seen[identity])
        elif identity in _READY_TREES:
            key.append(-identity)
        else:
            seen[identity] = len(key)
            if kind is Expression:
                key += kind, value._step, len(value._arguments)
                pending += value._arguments
            elif not _add_object(value, key, pending):
                return None
    return tuple(key)


def _add_object(value: Any, key: list[Any], pending: list[Any]) -> bool:
    kind = type(value)
    if kind is FunctionType:  # A lambda is new at each call, but its code is not.
        try:
            parts = [*(cell.cell_contents for cell in value.__closure__ or ()), *(value.__defaults__ or ())]
        except ValueError:  # A cell is empty.
            return False
        if value.__kwdefaults__ or value.__dict__:
            return False
        key.append(_Foreign((value.__code__, id(value.__globals__))))
    elif kind is tuple or kind is list:
        parts = value
        key.append(kind)
    elif dataclasses.is_dataclass(kind) or (isinstance(value, tuple) and not hasattr(value, "__dict__")):
        fields = dict(enumerate(value)) if isinstance(value, tuple) else attributes_of(value)
        parts = list(fields.values())
        key += kind if kind.__module__.startswith("tilewright.") else _Foreign((kind,)), tuple(fields)
    else:
        return False
    key.append(len(parts))
    pending += parts
    return True


class _Recording(_python_dispatch.TorchDispatchMode):
    """Watches what an op asks of torch, and so learns whose memory each of its tensors views.

    Memory is numbered: first the call's tensors, and then what it allocates.
    """

    def __init__(self, given: list[Tensor]) -> None:
        super().__init__()
        self._given, self._memory = len(given), [*given]
        self._owners = {id(tensor): (number, tensor) for number, tensor in enumerate(given)}
        self._is_complete = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch would otherwise import its compiler."""
        return False

    def __enter__(self) -> "_Recording":
        """torch's own also sets flags that all threads share."""
        _python_dispatch._push_mode(self)
        return self

    def __exit__(self, *error: object) -> None:
        _python_dispatch._pop_mode()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        result = op(*args, **(keywords or {}))
        if op.overloadpacket.__name__ in _ALLOCATIONS:
            self._owners[id(result)] = len(self._memory), result
            self._memory.append(result)
        elif op.is_view and isinstance(result, Tensor) and torch._C._is_alias_of(result, args[0]):
            if owner := self._owners.get(id(args[0])):
                self._owners[id(result)] = owner[0], result
        else:
            self._is_complete = False
        return result

    def replay(
        self, launches: Sequence[_modes.Launched], result: Any, outputs: Sequence[Any], has_code: bool
    ) -> _Replay | None:
        """None if the op did more than can be repeated. `outputs` are the arguments that it writes."""
        memory, results = self._memory, result if type(result) is tuple else (result,)
        used = [array for launch in launches for array in launch.arrays]
        numbers = {id(tensor): number for number, tensor in enumerate(memory)}
        if not (
            self._is_complete
            and len(devices := {x.get_device() for x in memory} | {one.device for one in launches}) == 1
            and devices == {torch.cuda.current_device()}
            and all(id(array) in self._owners for array in used)
            and all(id(tensor) in numbers for tensor in (*results, *outputs))
            and launches
            # A kernel knows a tensor that a function closes over by its identity, which is in no key.
            and (not has_code or {*map(id, memory)} <= {id(memory[self._owners[id(x)][0]]) for x in used})
        ):
            return None
        addresses = [tensor.data_ptr() for tensor in memory]

        def place_of(array: Tensor) -> tuple[int, int]:
            number = self._owners[id(array)][0]
            return number, array.data_ptr() - addresses[number] if array.numel() else 0

        written = sorted({numbers[id(tensor)] for tensor in outputs})
        return _replay(
            _Placement(memory[: self._given], written),
            [_allocator(tensor) for tensor in memory[self._given :]],
            [(launch.rebind, [*map(place_of, launch.arrays)]) for launch in launches],
            [launch.is_current for launch in launches if has_code]
            + [_is_device(*devices)] * (torch.cuda.device_count() > 1),
            written,
            [(i, j) for j in written for i in range(j) if memory[i] is memory[j]],
            [numbers[id(tensor)] for tensor in results] if type(result) is tuple else numbers[id(result)],
        )


def _is_device(device: int) -> Callable[[], bool]:
    current = torch._C._cuda_getDevice
    return lambda: current() == device


def _allocator(like: Tensor) -> Callable[[], Tensor]:
    """This is how torch's own compiled code allocates. It spares the dispatcher."""
    allocate = torch._C._dynamo.guards._empty_strided_cuda
    return functools.partial(allocate, tuple(like.shape), like.stride(), like.dtype)


class _Placement:
    """All that an op may have seen in the addresses of a call's tensors."""

    def __init__(self, tensors: Sequence[Tensor], written: Sequence[int]) -> None:
        addresses, sizes = [x.data_ptr() for x in tensors], [*map(_reach, tensors)]
        self._skews = [address % _ALIGNMENT if address else None for address in addresses]
        self._gaps: list[tuple[int, int, int]] = []  # Between these two, the distance is as it was.
        self._apart: list[tuple[int, int, int, int]] = []  # These two, of these sizes, do not meet.
        for i, j in itertools.combinations(range(len(tensors)), 2):
            gap, is_written = addresses[j] - addresses[i], i in written or j in written
            if gap == 0 or (is_written and -sizes[j] < gap < sizes[i]):
                self._gaps.append((i, j, gap))
            elif is_written:
                self._apart.append((i, j, sizes[i], sizes[j]))

    def holds(self, addresses: Sequence[int]) -> bool:
        for address, skew in zip(addresses, self._skews, strict=False):
            if (address % _ALIGNMENT if address else None) != skew:
                return False
        for i, j, gap in self._gaps:
            if addresses[j] - addresses[i] != gap:
                return False
        for i, j, first, second in self._apart:  # noqa: SIM110
            if -second < addresses[j] - addresses[i] < first:
                return False
        return True


def _reach(tensor: Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int((last + 1) * tensor.itemsize) if tensor.numel() else 0


def _replay(
    placement: _Placement,
    allocators: Sequence[Callable[[], Tensor]],
    launches: Sequence[tuple[Callable[[list[int]], Callable[[], None]], Sequence[tuple[int, int]]]],
    conditions: Sequence[Callable[[], bool]],
    written: Sequence[int],
    twins: Sequence[tuple[int, int]],
    returned: int | list[int],
) -> _Replay:
    """Tensors are given by the numbers of their memory. A launch has that and an offset for each array.

    `twins` pairs each output with any other argument that was the same tensor.
    """
    own: Any = object()
    address_of, increment_version = Tensor.data_ptr, torch.autograd.graph.increment_version

    def replay(tensors: list[Tensor]) -> Any:
        for holds in conditions:
            if not holds():
                return None
        memory = tensors.copy()
        for allocate in allocators:
            memory.append(allocate())
        try:
            addresses = (*map(address_of, memory), own)
        except RuntimeError:  # A tensor has escaped from a transform, and has no memory.
            return None
        for first, second in twins:
            if memory[first] is not memory[second]:
                return None
        if (ready := _bound.get(addresses)) is None:
            if not placement.holds(addresses):
                return None
            if len(_bound) >= _MOST_BOUND:
                _bound.clear()
            ready = _bound[addresses] = [
                rebind([addresses[number] + offset for number, offset in places])
                for rebind, places in launches
            ]
        for number in written:
            increment_version(memory[number])
        for launch in ready:
            launch()
        return memory[returned] if isinstance(returned, int) else tuple([memory[n] for n in returned])

    return replay
