"""Launches through the real Triton launcher into the mock driver. test_adapter.py runs this as a script.

torch is a mock too, with two devices, because a build without CUDA cannot make a CUDA tensor.
"""

import contextlib
import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from support.echo import SCALARS, echo_kernel, matrix_kernel, width
from tilewright.runtime import Kernel
from tilewright.runtime._arrays import gpu_array
from tilewright.runtime._descriptors import _encode_into

driver = ctypes.CDLL("libcuda.so.1")
current = SimpleNamespace(device=0, stream=0)
allocations, freed = [], []  # The size and stream of each; and the addresses.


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

    def is_neg(self):
        return False

    is_conj = is_neg


@contextlib.contextmanager
def on_device(index):
    before, current.device = current.device, index
    yield
    current.device = before


def allocate(size, stream):
    allocations.append((size, stream))
    return len(allocations) << 20


sys.modules["torch"] = SimpleNamespace(
    Tensor=Tensor,
    **{name: name for name in ("int64", "uint64", "float32", "uint32")},
    version=SimpleNamespace(hip=None),
    autograd=SimpleNamespace(forward_ad=SimpleNamespace(_current_level=-1)),
    _C=SimpleNamespace(
        _is_tracing=lambda: False,
        _cuda_getDevice=lambda: current.device,
        _cuda_getCurrentRawStream=lambda device: 100 * device + current.stream,
        _cuda_cudaCachingAllocator_raw_alloc=allocate,
        _cuda_cudaCachingAllocator_raw_delete=freed.append,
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
    sizes = [8 if a.descriptor else width(a.type) // 8 for a in kernel._signature.arguments]
    sizes += [8] * bool(kernel._scratch_bytes)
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
    with pytest.raises(TypeError, match="takes no keyword such as 'num_warps'"):
        kernel[1](Tensor(4096), x, num_warps=4)
    for message, info in [
        ("gives a block 232448", {"shared_bytes": 300_000}),
        ("compile it with target='sm_90a'", {"target": "sm_100a"}),
        ("room for 512", {"num_warps": 32}),
    ]:
        with pytest.raises(RuntimeError, match=message):
            echo_kernel([], **info)[1](Tensor(4096))


def check_descriptors():
    """Each way to launch passes the descriptor of the tensor it is given, and encodes it once."""
    plain = matrix_kernel()
    descriptor = {"name": "map", "type": "descriptor", "element": "f32", "tensor": "x", "use": "load"}
    descriptor |= {"box": [8, 32], "order": [1, 0], "swizzle": 128, "signed": False, "nan": True}
    info = {**plain._info, "arguments": [*plain._info["arguments"], descriptor]}
    kernel, record = (
        Kernel(plain._ptx, info, plain._assemble()),
        (ctypes.c_uint64 * 9).in_dll(driver, "lastMap"),
    )
    expected = [7, 3, 1, 7, 5, 48, 32, 8]
    for address in (8192, 16384, 8192):
        given = Tensor(4096), Tensor(address, "float32", (5, 7), (12, 1))
        passed = [4096, address, 5, 7, 12]
        for action in (
            partial(kernel[1], *given),
            kernel.bind(1, *given),
            partial(kernel._gpu.repeater(0, given, [[(), (5, 7, 12)]]), 1, (4096, address)),
        ):
            assert launched(kernel, action)[1] == [*passed, address]
    assert record[:] == [2, *expected]
    with pytest.raises(ValueError, match="stride of -48 bytes"):
        kernel[1](Tensor(4096), Tensor(8192, "float32", (5, 7), (-12, 1)))

    row = np.zeros(128, np.uint8)
    _encode_into(row, kernel._signature.arguments[-1].descriptor, gpu_array(given[1]))
    assert record[:] == [3, *expected] and row.view(np.uint64)[0] == 8192
    return kernel


def check_new_threads(kernel):
    """A thread that has no context launches a warm kernel on addresses that are new."""
    first, second, third = (Tensor(address << 16, "float32", (5, 7), (12, 1)) for address in (1, 2, 3))
    repeat, plain = kernel._gpu.repeater(0, (Tensor(4096), first), [[()], [(5, 7, 12)]]), echo_kernel([])
    launched(plain, partial(plain[1], 4096))
    for one, action, address in [
        (kernel, lambda: kernel[1](Tensor(4096), first), first.address),
        (kernel, lambda: kernel.bind(1, Tensor(4096), second)(), second.address),
        (kernel, lambda: repeat(1, [4096], [third.address]), third.address),
        (plain, lambda: plain[1](1 << 20), 1 << 20),
    ]:
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(launched, one, action).result()[1][-1] == address


def check_triton_starting_later(kernel):
    """Inductor moves Triton's cache, and then starts its driver."""
    os.environ["TRITON_CACHE_DIR"] += "-moved"
    assert sys.modules["triton"].runtime.driver.active.utils
    later = Kernel(kernel._ptx, kernel._info, kernel._assemble())
    given = Tensor(4096), Tensor(8192, "float32", (5, 7), (12, 1))
    assert launched(later, partial(later[1], *given))[1][-1] == 8192


def check_scratch():
    """Each launch, however it is made, takes memory on its own stream and gives it back."""
    plain = matrix_kernel()
    scratch = {"name": "arg5", "type": "ptr", "derived": {"scratch": 256}}
    info = {**plain._info, "arguments": [*plain._info["arguments"], scratch]}
    kernel = Kernel._from_bytes(Kernel(plain._ptx, info, plain._assemble())._to_bytes())
    given = Tensor(4096), Tensor(8192, "float32", (5, 7), (12, 1))
    for current.stream, action in enumerate(
        [
            *2 * [lambda: kernel[3, 2](*given)],
            *2 * [kernel.bind((3, 2), *given)],
            partial(kernel._gpu.repeater(0, given, [[(), (5, 7, 12)]]), (3, 2), (4096, 8192)),
        ]
    ):
        address = (current.stream + 1) << 20
        assert launched(kernel, action)[1] == [4096, 8192, 5, 7, 12, address]
        assert (allocations[-1], freed[-1]) == ((6 * 256, current.stream), address)
    current.stream = 0


def check_old_targets():
    for target in ("sm_80", "sm_89"):
        kernel = echo_kernel([], target=target, dependent_launch=True)
        assert launched(kernel, partial(kernel[1], 4096))[0][-1] == 0


def check_largest_cluster():
    kernel = echo_kernel([], cluster_size=16)
    if sys.modules["triton"].__version__.startswith("3.5."):
        with pytest.raises(RuntimeError, match=r"clusters of 16 blocks.*install Triton 3\.6"):
            kernel[32](4096)
    else:
        configuration = launched(kernel, partial(kernel[32], 4096))[0]
        assert (configuration[0], configuration[6]) == (32, 16)


check_scalars_and_streams(8)
check_scalars_and_streams(len(SCALARS))
check_tensors_and_devices()
check_refusals()
described = check_descriptors()
check_new_threads(described)
check_triton_starting_later(described)
check_scratch()
check_old_targets()
check_largest_cluster()
print(sys.modules["triton"].__version__)
