"""Answers the questions that Triton asks its driver, where there is no GPU."""

from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from triton.backends.nvidia.driver import CudaDriver
from triton.runtime import driver

from tilewright.triton._card import CARD


class _Driver(CudaDriver):
    """It builds none of the C that needs libcuda."""

    def __init__(self) -> None:
        self.get_device_capability = torch.cuda.get_device_capability
        self.get_current_device = torch.cuda.current_device
        self.set_current_device = torch.cuda.set_device
        self.get_current_stream = lambda device=None: 0
        self.utils = SimpleNamespace(
            get_device_properties=_properties, set_printf_fifo_size=lambda size: None
        )

    def get_empty_cache_for_benchmark(self) -> Any:
        return torch.empty(0)


def _properties(device: int) -> dict[str, int]:
    return {
        "max_shared_mem": CARD.shared_memory_per_block_optin,
        "max_num_regs": CARD.regs_per_multiprocessor,
        "multiprocessor_count": CARD.multi_processor_count,
        "warpSize": CARD.warp_size,
        "sm_clock_rate": CARD.clock_rate,
        "mem_clock_rate": CARD.memory_clock_rate,
        "mem_bus_width": CARD.memory_bus_width,
    }


def install(patches: ExitStack) -> None:
    stand_in = _Driver()
    patches.enter_context(patch.multiple(driver, _active=stand_in, _default=stand_in))
