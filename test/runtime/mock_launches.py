"""Launches through the real Triton launcher into the mock driver. test_adapter.py runs this as a script.

torch is a mock too, with two devices, because a build without CUDA cannot make a CUDA tensor.
"""

import contextlib
import ctypes
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from support.echo import SCALARS, echo_kernel, matrix_kernel, width
from tilewright.runtime import _triton

driver = ctypes.CDLL("libcuda.so.1")
current = SimpleNamespace(device=0, stream=0)


@dataclass
class Tensor:
    address: int
    dtype: str = "int64"
    shape: tuple = (16,)
    strides: tuple = (1,)
    device: int = 0
    is_cuda: bool = True
    layout = "torch.strided"
    __dlpack__ = None

    def data_ptr(self):
        return self.address

    def stride(self):
        return self.strides

    def get_device(self):
        return self.device


@contextlib.contextmanager
def on_device(index):
    before, current.device = current.device, index
    yield
    current.device = before


sys.modules["torch"] = SimpleNamespace(
    Tensor=Tensor,
    **{name: name for name in ("int64", "uint64", "float32", "uint32")},
    version=SimpleNamespace(hip=None),
    _C=SimpleNamespace(
        _cuda_getDevice=lambda: current.device,
        _cuda_getCurrentRawStream=lambda device: 100 * device + current.stream,
    ),
    cuda=SimpleNamespace(
        is_available=lambda: True,
        init=lambda: None,
        device=on_device,
        device_count=lambda: 2,
        current_device=lambda: current.device,
        set_device=None,
        get_device_capability=lambda device: (9, 0),
        get_device_properties=lambda device: SimpleNamespace(
            name="Mock", major=9, minor=0, shared_memory_per_block_optin=232448
        ),
    ),
)


def launched(kernel, action):
    """Returns the configuration and the parameters of the one launch that `action` makes."""
    sizes = [width(argument.type) // 8 for argument in kernel._signature.arguments]
    (ctypes.c_int * 32).in_dll(driver, "parameterBytes")[: len(sizes) + 1] = [*sizes, 0]
    record = (ctypes.c_uint64 * 9).in_dll(driver, "lastLaunch")
    before = record[0]
    action()
    assert record[0] == before + 1
    return record[1:], (ctypes.c_uint64 * 32).in_dll(driver, "parameters")[: len(sizes)]


def check_scalars_and_streams(count):
    kinds, values, expected = zip(*SCALARS[:count], strict=True)
    kernel = echo_kernel(kinds, num_warps=4, shared_bytes=70_000, cluster_size=2, dependent_launch=True)
    for current.stream, action in enumerate(
        [
            lambda: kernel[6, 2, 3](Tensor(4096), *values),
            lambda: kernel[6, 2, 3](Tensor(4096), *values),
            lambda: kernel[6, 2, 3](4096, *values),
            *2 * [kernel.bind((6, 2, 3), Tensor(4096), *values)],
        ]
    ):
        assert launched(kernel, action) == ([6, 2, 3, 128, 70_000, current.stream, 2, 1], [4096, *expected])
    current.stream = 0


def check_tensors_and_devices():
    kernel = matrix_kernel()
    for device in (0, 0, 1, 1, 0):
        arguments = Tensor(4096, device=device), Tensor(8192, "float32", (5, 7), (12, 1), device)
        for action in (lambda given=arguments: kernel[1](*given), kernel.bind(1, *arguments)):
            assert launched(kernel, action) == ([1, 1, 1, 32, 0, 100 * device, 1, 0], [4096, 8192, 5, 7, 12])


def check_refusals():
    """The fast path must refuse all that the general path does."""
    kernel, x = matrix_kernel(), Tensor(8192, "float32", (5, 7), (12, 1))
    kernel[1](Tensor(4096), x)
    for message, arguments in [
        ("takes 2 arguments", [Tensor(4096)]),
        ("array of float32", [Tensor(4096, "float32"), x]),
        ("aligned to 16", [Tensor(4104), x]),
        ("aligned to 16", [4104, x]),
        ("not in GPU memory", [2**40, x]),
        ("move it to the GPU", [Tensor(4096, is_cuda=False), x]),
        ("must be on one GPU", [Tensor(4096, device=1), x]),
        ("takes a tensor", [Tensor(4096), 8192]),
        ("must have rank 2", [Tensor(4096), Tensor(8192, "float32")]),
        ("multiple of 4", [Tensor(4096), Tensor(8192, "float32", (5, 7), (7, 1))]),
        ("compiled for 1", [Tensor(4096), Tensor(8192, "float32", (5, 7), (16, 2))]),
        ("i32 holds", [Tensor(4096), Tensor(8192, "float32", (2**31, 7), (12, 1))]),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            kernel[1](*arguments)
    for message, info in [
        ("gives a block 232448", {"shared_bytes": 300_000}),
        ("compile it with target='sm_90a'", {"target": "sm_100a"}),
        ("room for 512", {"num_warps": 32}),
    ]:
        with pytest.raises(RuntimeError, match=message):
            echo_kernel([], **info)[1](Tensor(4096))


check_scalars_and_streams(8)
check_scalars_and_streams(len(SCALARS))
check_tensors_and_devices()
check_refusals()
assert type(_triton.tensor_map_encoder()(4096, 3, 2, 6, [64, 64], [128, 128], [128, 1], 0)).__name__ == (
    "PyCUtensorMap"
)
print(sys.modules["triton"].__version__)
