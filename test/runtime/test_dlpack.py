"""Arrays of other frameworks that torch would abort on, or that must not be written."""

import numpy as np
import pytest

import tilewright as tw
from support.copies import fetch
from tilewright.runtime import _dlpack
from tilewright.runtime._writes import written_arguments


class Foreign:
    """Another framework's array, whose capsule can be made to say what torch's never does."""

    def __init__(self, array, is_read_only=False, stride=None):
        self.array, self.is_read_only, self.stride = array, is_read_only, stride
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        name = _dlpack._name_of(capsule)
        if name == b"dltensor":
            if self.is_read_only:
                pytest.skip("this torch has no versioned capsules")
            tensor = _dlpack._Tensor.from_address(_dlpack._pointer_of(capsule, name))
        else:
            managed = _dlpack._Versioned.from_address(_dlpack._pointer_of(capsule, name))
            tensor, managed.flags = managed.tensor, int(self.is_read_only)
        if self.stride is not None:
            tensor.strides[0] = self.stride
        return capsule


@tw.kernel
def copy(x, out):
    out.store(0, x.load(0, 128))


def test_negative_strides_are_refused():
    torch, x = pytest.importorskip("torch"), np.arange(12.0).reshape(3, 4)
    assert _dlpack.to_torch(torch, x[:, ::2])[0].tolist() == x[:, ::2].tolist()
    for array, axis in ((x[:, ::-1], 1), (Foreign(x[:, ::2], stride=2**61 - 4), 0)):
        with pytest.raises(ValueError, match=f"negative stride along axis {axis}"):
            _dlpack.to_torch(torch, array)


@pytest.mark.parametrize("is_writable", [True, False])
def test_the_flag_is_read_from_the_capsule(is_writable):
    x = np.zeros(4)
    x.flags.writeable = is_writable
    inspected = _dlpack._Inspected(x)
    inspected.__dlpack__(max_version=(1, 0))
    assert inspected.is_read_only != is_writable


def test_the_simulator_takes_both_kinds():
    x, out = np.arange(128, dtype=np.float32), np.zeros(128, np.float32)
    x.flags.writeable = False
    copy.simulate[1](Foreign(x[::-1], True), Foreign(out))
    assert (out == x[::-1]).all()
    with pytest.raises(tw.sim.SimulationError, match="read-only"):
        copy.simulate[1](out, Foreign(x, True))


@tw.kernel
def scatter(x, where, out, counts):
    at = where.load((0, 0), (32, 32)).T
    tw.store(out.ptr + at, x.load((0, 0), (32, 32)))
    tw.atomic("add", counts.ptr + at, 1)


@tw.kernel
def by_tma(x, out):
    buffer = tw.shared((32, 32), x.dtype)
    arrived = tw.Mbarrier()
    arrived.arrive(expect=buffer.nbytes)
    tw.tma_load(x, (0, 0), buffer, arrived)
    arrived.wait(0)
    tw.tma_store(out, (0, 0), buffer)


def written(kernel):
    indices = written_arguments(kernel.asm["ptx"])
    found = (one for index, one in enumerate(kernel._signature.arguments) if index in indices)
    return {one.details.get("tensor", one.name) for one in found if one.takes_array}


def test_inputs_are_told_from_outputs():
    x = np.zeros((32, 32), np.int32)
    assert written(copy.compile(x[0], x[0])) == {"out"}
    assert written(scatter.compile(x, x, x, x)) == {"out", "counts"}
    assert written(by_tma.compile(x, x)) == {"out"}


@tw.kernel
def by_views(x, out, start, to_pointer: tw.constexpr):
    buffer = tw.shared((32, 32), x.dtype)
    fetch(x[start:], (start - 5, 0), buffer)
    tw.tma_store(tw.Tensor(out.ptr, (32, 32)) if to_pointer else out[start:], (0, 0), buffer)


@tw.kernel
def product_of_slices(a, b, out, start, row):
    total = tw.zeros((64, 64), tw.float32)
    for k in range(0, a.shape[1], 64):
        total += a[start:].load((row, k), (64, 64)) @ b.load((k, 0), (64, 64))
    out[start:].store((row, 0), total)


def test_a_descriptor_that_the_kernel_makes_counts_only_if_it_stores():
    x = np.zeros((64, 64), np.float16)
    for kernel in (by_views.compile(x, x, 3, False), product_of_slices.compile(x, x, x, 3, 3)):
        assert "tensormap.replace" in kernel.asm["ptx"]
        assert written(kernel) == {"out"}
    assert "out" in written(by_views.compile(x, x, 3, True))


@pytest.mark.gpu
def test_the_gpu_reads_a_read_only_array_and_never_writes_it():
    import torch

    x, out = torch.arange(128.0, device="cuda"), torch.zeros(128, device="cuda")
    square = torch.ones(64, 64, device="cuda", dtype=torch.float16)
    for _ in range(2):
        with pytest.raises(ValueError, match="negative stride"):
            copy[1](Foreign(x.clone(), stride=-1), out)
        copy[1](Foreign(x, True), Foreign(out))
        with pytest.raises(ValueError, match="'out' of copy is read-only"):
            copy[1](Foreign(2 * x), Foreign(out, True))
        assert torch.equal(out, x)
    with pytest.raises(ValueError, match="read-only"):
        tw.ops.gemm(square, square, out=Foreign(square.clone(), True))
