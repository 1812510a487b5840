"""What `torch.cuda` says of the simulated H100. Work on it has always ended, so nothing needs to wait."""

import functools
import inspect
import time
import unittest
import uuid
from collections import defaultdict
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest.mock import patch

import torch

from tilewright.sim._base.types import MAX_SHARED_BYTES

CARD = SimpleNamespace(
    name="NVIDIA H100 (simulated)",
    gcnArchName="",
    major=9,
    minor=0,
    multi_processor_count=132,
    total_memory=80 * 2**30,
    L2_cache_size=50 * 2**20,
    warp_size=32,
    regs_per_multiprocessor=65536,
    max_threads_per_block=1024,
    max_threads_per_multi_processor=2048,
    shared_memory_per_block=48 * 1024,
    shared_memory_per_block_optin=MAX_SHARED_BYTES,
    shared_memory_per_multiprocessor=MAX_SHARED_BYTES + 1024,
    clock_rate=1_980_000,  # In kHz.
    memory_clock_rate=2_619_000,
    memory_bus_width=5120,
    is_integrated=0,
    is_multi_gpu_board=0,
    uuid=uuid.UUID(int=0),
    pci_bus_id=0,
    pci_device_id=0,
    pci_domain_id=0,
)
DEVICE = torch.device("cuda", 0)


def _always(answer: Any) -> Any:
    return lambda *args, **keywords: answer


class Event(torch.Event):
    """It measures the time of the simulation, which says nothing of a GPU's."""

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        return super().__new__(cls, "cpu")

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: "Event") -> float:
        return 1e3 * (end._time - self._time)

    query = _always(True)
    wait = synchronize = _always(None)


class Stream(torch.Stream):
    cuda_stream, priority, device = 0, 0, DEVICE

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        return super().__new__(cls, "cpu")

    def __enter__(self) -> "Stream":
        return self

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    query, is_capturing = _always(True), _always(False)
    __exit__ = wait_event = wait_stream = synchronize = _always(None)


class _OnDevice(nullcontext[None]):
    def __init__(self, device: Any) -> None:
        super().__init__()


def _refuse_graphs(*args: Any, **keywords: Any) -> NoReturn:
    raise unittest.SkipTest("the simulator cannot capture a CUDA graph; run this on a GPU")


class _Graph:
    __init__ = _refuse_graphs


def _answering(answer: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), _always(answer))


# The replacements of `torch.cuda`'s attributes. The host's generator makes all random numbers.
_ATTRIBUTES = {
    **_answering(
        0,
        """current_device current_device_index memory_allocated max_memory_allocated memory_reserved
        max_memory_reserved get_sync_debug_mode""",
    ),
    **_answering(
        None,
        """init set_device set_device_index set_stream synchronize _sleep set_sync_debug_mode empty_cache
        ipc_collect set_per_process_memory_fraction reset_peak_memory_stats reset_accumulated_memory_stats
        reset_max_memory_allocated reset_max_memory_cached""",
    ),
    **_answering(True, "is_available is_initialized is_bf16_supported is_tf32_supported"),
    **_answering(Stream(), "current_stream default_stream"),
    **_answering((CARD.total_memory, CARD.total_memory), "mem_get_info get_memory_info"),
    **{name: type(name, (_OnDevice,), {}) for name in ("device", "device_index", "device_of")},
    **{name: type(name, (_Graph,), {}) for name in ("CUDAGraph", "graph")},
    **dict.fromkeys(("manual_seed", "manual_seed_all"), torch.default_generator.manual_seed),
    **dict.fromkeys(("seed", "seed_all"), torch.default_generator.seed),
    **dict.fromkeys(("graph_pool_handle", "make_graphed_callables"), _refuse_graphs),
    "initial_seed": torch.default_generator.initial_seed,
    "default_generators": (torch.default_generator,),
    "current_accelerator": _always(torch.device("cuda")),
    "device_count": _always(1),
    "get_arch_list": _always(["sm_90"]),
    "get_device_capability": _always((CARD.major, CARD.minor)),
    "get_device_name": _always(CARD.name),
    "get_device_properties": _always(CARD),
    "memory_stats": lambda device=None: defaultdict(int),
    "is_current_stream_capturing": _always(False),
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
    "get_rng_state_all": lambda: [torch.get_rng_state()],
    "set_rng_state_all": lambda states: torch.set_rng_state(next(iter(states))),
    "stream": _always(nullcontext()),
    "Event": Event,
    "Stream": Stream,
    "ExternalStream": Stream,
}


def install(patches: ExitStack) -> None:
    cuda = torch.cuda
    for module, attributes in (
        *(
            (module, _ATTRIBUTES)
            for module in (cuda, cuda.memory, cuda.random, cuda.streams, torch.accelerator)
        ),
        (cuda.nvtx, _answering(None, "range_push range_pop range_start range_end mark")),
        (cuda.profiler, _answering(None, "start stop")),
        (torch.version, {"cuda": torch.version.cuda or "12.8"}),
    ):
        # Dynamo keeps a rule for each of torch's functions, so no two may be one object.
        present: dict[str, Any] = {
            name: functools.partial(value) if inspect.isroutine(value) else value
            for name, value in attributes.items()
            if hasattr(module, name)
        }
        patches.enter_context(patch.multiple(module, **present))
