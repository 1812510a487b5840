"""What `torch.cuda` says of the simulated H100. Work on it has always ended, so nothing needs to wait."""

import time
import unittest
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any, NoReturn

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
    cuda_stream, device = 0, DEVICE

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        return super().__new__(cls, "cpu")

    def __enter__(self) -> "Stream":
        return self

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    query = _always(True)
    __exit__ = wait_event = wait_stream = synchronize = _always(None)


class _OnDevice(nullcontext[None]):
    def __init__(self, device: Any) -> None:
        super().__init__()


def _refuse_graphs(*args: Any, **keywords: Any) -> NoReturn:
    raise unittest.SkipTest("the simulator cannot capture a CUDA graph; run this on a GPU")


def _seeder() -> Any:
    return lambda seed: torch.default_generator.manual_seed(seed)


def _answering(answer: Any, names: str) -> dict[str, Any]:
    return {name: _always(answer) for name in names.split()}


# The replacements of `torch.cuda`'s attributes. The host's generator makes all random numbers. No two are one
# object, because torch.compile keeps a rule for each.
ATTRIBUTES = {
    **_answering(
        0, "memory_allocated max_memory_allocated memory_reserved max_memory_reserved current_device"
    ),
    **_answering(None, "init set_device set_stream synchronize empty_cache reset_peak_memory_stats"),
    **_answering(True, "is_available is_bf16_supported is_tf32_supported"),
    **_answering(Stream(), "current_stream default_stream"),
    **{name: type(name, (_OnDevice,), {}) for name in ("device", "device_of", "stream")},
    "manual_seed": _seeder(),
    "manual_seed_all": _seeder(),
    "device_count": _always(1),
    "get_arch_list": _always(["sm_90"]),
    "get_device_capability": _always((CARD.major, CARD.minor)),
    "get_device_name": _always(CARD.name),
    "get_device_properties": _always(CARD),
    "mem_get_info": _always((CARD.total_memory, CARD.total_memory)),
    "is_current_stream_capturing": _always(False),
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
    "get_rng_state_all": lambda: [torch.get_rng_state()],
    "set_rng_state_all": lambda states: torch.set_rng_state(next(iter(states))),
    "Event": Event,
    "Stream": Stream,
    "CUDAGraph": _refuse_graphs,
}
NVTX = _answering(None, "range_push range_pop range_start range_end mark")
