"""Makes CPU tensors pass for CUDA tensors, and lists the launches that would reach the driver.

Kernels keep what they have loaded, so a process that calls `install` can no longer use a real GPU.
"""

import contextlib
from types import SimpleNamespace

import torch

from tilewright.runtime import _driver, _triton

launches = []  # Each has the grid, the stream, the cubin and its arguments.
current = SimpleNamespace(stream=0, device=0)


def install():
    torch.Tensor.is_cuda, torch.Tensor.is_cpu, torch.Tensor.get_device = True, False, lambda tensor: 0
    card = SimpleNamespace(
        name="Mock", major=9, minor=0, shared_memory_per_block_optin=232448, multi_processor_count=132
    )
    vars(torch.cuda).update(
        is_available=lambda: True,
        init=lambda: None,
        device=lambda index: contextlib.nullcontext(),
        device_count=lambda: 2,
        current_device=lambda: current.device,
        get_device_capability=lambda device: (9, 0),
        get_device_properties=lambda device: card,
    )
    vars(torch._C).update(
        _cuda_getDevice=lambda: current.device,
        _cuda_getCurrentRawStream=lambda device: current.stream,
        _cuda_cudaCachingAllocator_raw_alloc=lambda size, stream: 1 << 20,
        _cuda_cudaCachingAllocator_raw_delete=lambda address: None,
    )
    torch._C._dynamo.guards._empty_strided_cuda = torch._C._dynamo.guards._empty_strided_cpu
    _driver.context = lambda device: contextlib.nullcontext()
    _triton._utilities = lambda: SimpleNamespace(
        load_binary=lambda name, image, *others: (None, image, 0, 0, 1024)
    )
    _triton.tensor_map_encoder = lambda: lambda *description: description
    _triton._c_launcher = lambda passing, image, *others: (
        lambda *launch: launches.append(launch),
        (image,),
        False,
    )
