"""Launches on a real GPU. Each runs twice, since the second launch takes the fast path."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright as tw
from support.echo import SCALARS, bits, echo_kernel, matrix_kernel

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def out(torch):
    return torch.zeros(16, dtype=torch.int64, device="cuda")


@pytest.mark.parametrize("count", [8, len(SCALARS)])
def test_scalars_arrive_exactly(out, count):
    kinds, values, expected = zip(*SCALARS[:count], strict=True)
    kernel = echo_kernel(kinds)
    for pointer in (out, out, out.data_ptr()):
        out.zero_()
        kernel[(1, 1, 1)](pointer, *values)
        assert bits(out)[:count] == list(expected)


def test_tensor_expands_to_address_shape_and_strides(torch, out):
    kernel, whole = matrix_kernel(), torch.zeros(8, 16, device="cuda")
    for x in (whole, whole[2:, 4:9], whole[::2]):
        kernel[1](out, x)
        assert bits(out)[:4] == [x.data_ptr(), *x.shape, x.stride(0)]
    with pytest.raises(ValueError, match=r"'x'.*stride\[0\] is 1.*multiple of 4"):
        kernel[1](out, whole.T)


def test_wrong_arguments_leave_the_context_usable(torch, out):
    kernel, host = echo_kernel(["i32"]), torch.zeros(16, dtype=torch.int64)
    kernel[1](out, 1)
    for error, message, arguments in [
        (TypeError, "takes 2 arguments, but got 1", [out]),
        (TypeError, "array of float32", [out.float(), 1]),
        (ValueError, "aligned to 16 bytes", [out[1:], 1]),
        (ValueError, "on device 'cpu'", [host, 1]),
        (ValueError, "in host memory", [np.zeros(16, np.int64), 1]),
        (ValueError, "not in GPU memory", [host.data_ptr(), 1]),
    ]:
        with pytest.raises(error, match=message):
            kernel[1](*arguments)
    kernel[1](out, 7)
    assert bits(out)[0] == 7


@pytest.mark.parametrize("bound", [False, True])
def test_launch_is_on_the_current_stream(torch, out, bound):
    kernel = echo_kernel(["i32"])
    launch = kernel.bind(1, out, 5) if bound else lambda: kernel[1](out, 5)
    launch()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # Captures on a side stream; a launch on any other would not be replayed.
        launch()
    out.zero_()
    graph.replay()
    assert bits(out)[0] == 5


@tw.kernel
def double(x, out, SIZE: tw.constexpr):
    out.store(0, 2 * x.load(0, SIZE))


def test_a_python_kernel_can_be_bound(torch):
    x, out = torch.zeros(2, 100, device="cuda")
    launch = double.bind(1, x, out, SIZE=128)
    x.normal_()
    launch()
    assert torch.equal(out, 2 * x)


def test_arrays_come_in_through_dlpack(out):
    class Foreign:
        __dlpack__, __dlpack_device__ = out.__dlpack__, out.__dlpack_device__

    echo_kernel(["i32"])[1](Foreign(), 9)
    assert bits(out)[0] == 9


@pytest.mark.parametrize(
    "info", [{"target": "sm_80"}, {"cluster_size": 2}, {"dependent_launch": True}, {"shared_bytes": 200_000}]
)
def test_launch_options(out, info):
    echo_kernel(["i32"], **info)[2](out, 3)
    assert bits(out)[0] == 3


def test_launch_from_a_new_thread(out):
    thread = threading.Thread(target=echo_kernel(["i32"])[1], args=(out.data_ptr(), 4))
    thread.start()
    thread.join()
    assert bits(out)[0] == 4


def test_a_new_thread_launches_a_warm_kernel_on_new_addresses(torch, out):
    a, b, c, product = (torch.randint(-2, 3, (256, 256), device="cuda").half() for _ in range(4))
    echo, elsewhere = echo_kernel(["i32"]), out[2:]
    for _ in range(2):
        tw.ops.gemm(a, b, out=product)
        echo[1](out, 1)
    for action in (lambda: tw.ops.gemm(c, b, out=product), lambda: echo[1](elsewhere.data_ptr(), 5)):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(action).result()
    assert torch.equal(product, (c.float() @ b.float()).half()) and bits(out)[2] == 5


@pytest.mark.parametrize("target", ["sm_90a", "sm_89", "sm_80"])
def test_a_dependent_kernel_sees_the_previous_one(torch, target):
    @tw.kernel(dependent_launch=True, target=target)
    def follow(x, out):
        tw.dependency_wait()
        out.store((0, 0), x.load((960, 960), (64, 64)))

    a = torch.ones(1024, 65536, device="cuda", dtype=torch.bfloat16)
    y, out = torch.zeros(1024, 1024, device="cuda"), torch.zeros(64, 64, device="cuda")
    for _ in range(3):
        y.zero_()
        torch.cuda._sleep(5_000_000)
        tw.ops.gemm(a, a.T, out=y)
        follow[1](y, out)
        assert (out == 65536).all()


def test_saved_kernel_launches_without_mlir(tmp_path):
    echo_kernel(["i32"]).save(tmp_path / "echo.twk")
    script = """
import sys, torch, tilewright as tw
out = torch.zeros(2, dtype=torch.int64, device="cuda")
tw.Kernel.load(sys.argv[1])[1](out, 11)
assert out[0] == 11
assert not [name for name in sys.modules if name.startswith(("mlir", "tilewright.compiler"))]
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "echo.twk"], check=True)
