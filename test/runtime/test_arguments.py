"""The checks that come before every launch, through `simulate`. The GPU's path shares them."""

import numpy as np
import pytest

from support.echo import SCALARS, bits, echo_kernel, matrix_kernel
from tilewright.runtime._ptxas import read_report


@pytest.fixture
def out():
    return np.zeros(16, np.int64)


def test_scalars_arrive_exactly(out):
    kinds, values, expected = zip(*SCALARS, strict=True)
    echo_kernel(kinds).simulate[1](out, *values)
    assert bits(out)[: len(kinds)] == list(expected)


def test_numpy_scalars_and_null(out):
    echo_kernel(["i32", "i32", "f32", "ptr"]).simulate[1](out, np.int64(5), np.uint32(2**32 - 2), 2, None)
    assert bits(out)[:4] == [5, 2**32 - 2, 0x4000_0000, 0]


def test_tensor_expands_to_shape_and_strides(out):
    matrix_kernel().simulate[1](out, np.zeros((8, 16), np.float32)[::2, 4:9])
    assert bits(out)[1:4] == [4, 5, 32]


@pytest.mark.parametrize(
    ("argument", "value", "error", "message"),
    [
        ("i32", 1.0, TypeError, "is an i32 and takes an integer, but got a value of type float"),
        ("i32", None, TypeError, "takes an integer, but got None"),
        ("i32", np.zeros(1, np.int32), TypeError, "takes an integer"),
        ("i32", 2**31, ValueError, r"holds -2147483648 to 2147483647.*numpy.uint32\(2147483648\)"),
        ("i8", -129, ValueError, "i8 holds -128 to 127"),
        ("i1", 2, ValueError, "i1 holds 0 to 1"),
        ("f32", "1", TypeError, "takes a number"),
        ("f32", 10**400, ValueError, "does not fit in f32"),
        ({"type": "i32", "divisibility": 16}, 24, ValueError, "is 24.*multiple of 16"),
        ("ptr", [1, 2], TypeError, "takes an array, an address or None"),
        ("ptr", 4096, TypeError, "pass the array itself"),
        ("ptr", -8, ValueError, "is no address"),
        ({"type": "ptr", "element": "f16"}, np.zeros(4, np.float32), TypeError, "points to f16.*float32"),
        ({"type": "ptr", "element": "bf16"}, np.zeros(4, np.float16), TypeError, "convert it to bfloat16"),
        ({"type": "ptr", "element": "f32"}, np.zeros(4, ">f4"), ValueError, "bytes swapped"),
        (
            {"type": "ptr", "divisibility": 16},
            np.zeros(64, np.int8)[2:],
            ValueError,
            "16 bytes.* 2 bytes past",
        ),
    ],
)
def test_wrong_argument_is_named(out, argument, value, error, message):
    with pytest.raises(error, match=f"argument .*'a0'.* of echo .*{message}"):
        echo_kernel([argument]).simulate[1](out, value)
    assert not out.any()


def test_wrong_count_shows_the_signature(out):
    with pytest.raises(TypeError, match=r"echo\(out: \*i64, x: f32\[\?, \?\]\) takes 2 arguments, but got 1"):
        matrix_kernel().simulate[1](out)
    with pytest.raises(
        TypeError, match=r"echo\(out.* takes no keyword such as 'x'; pass its arguments in order"
    ):
        matrix_kernel().simulate[1](out, x=out)


@pytest.mark.parametrize("grid", [(), (1, 1, 1, 1), 1.5, (2.0,), "4", None, lambda meta: 1])
def test_malformed_grid(grid):
    with pytest.raises(TypeError, match="a grid is one to three integers"):
        echo_kernel([])[grid]


@pytest.mark.parametrize("grid", [-1, (2**31,), (1, 65536), (1, 1, -1), (2**20, 2**11)])
def test_grid_out_of_range(grid):
    with pytest.raises(ValueError, match="out of range"):
        echo_kernel([]).simulate[grid]


def test_grid_must_hold_whole_clusters():
    with pytest.raises(ValueError, match="clusters of 4; round it up to 8"):
        echo_kernel([], cluster_size=4)[(6,)]


def test_empty_grid_runs_nothing(out):
    echo_kernel(["i32"]).simulate[0, 4](out, 1)
    assert not out.any()


def test_a_kernel_needs_a_grid(out):
    kernel = echo_kernel([])
    for call in (kernel, kernel.simulate):
        with pytest.raises(TypeError, match="needs a grid"):
            call(out)


def test_arrays_come_in_through_dlpack(out):
    class Foreign:
        __dlpack__, __dlpack_device__ = out.__dlpack__, out.__dlpack_device__

    echo_kernel(["i32"]).simulate[1](Foreign(), 9)
    assert out[0] == 9


def test_cpu_tensors_are_simulated_in_place():
    torch = pytest.importorskip("torch")
    out, x = torch.zeros(4, dtype=torch.int64), torch.zeros(4, dtype=torch.bfloat16, requires_grad=True)
    echo_kernel(["i32", {"type": "ptr", "element": "bf16"}]).simulate[1](out, 9, x)
    assert out[0] == 9


def test_launch_without_a_gpu_never_simulates(out, monkeypatch):
    from tilewright.runtime import _gpu

    monkeypatch.setattr(pytest.importorskip("torch").cuda, "is_available", lambda: False)
    monkeypatch.setattr(_gpu, "_torch", _gpu._torch.__wrapped__)
    with pytest.raises(RuntimeError, match=r"no GPU to launch on.*kernel\.simulate"):
        echo_kernel(["i32"])[1](out, 1)
    assert not out.any()


def test_the_assemblers_remarks_become_warnings():
    registers, spilled, messages = read_report(
        "k",
        "ptxas info    : (C7514) Potential Performance Loss: wgmma.mma_async instructions are serialized\n"
        "    24 bytes stack frame, 20 bytes spill stores, 28 bytes spill loads\n"
        "ptxas info    : Used 168 registers, used 2 barriers\n",
    )
    assert (registers, spilled) == (168, 20)
    assert "k spills 20 bytes a thread" in messages[0]
    assert "are serialized (C7514); wait for the wgmma" in messages[1]
