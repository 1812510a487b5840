"""Replayed calls against calls in full, on a mock of the GPU. test_replays.py runs this as a script."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import tilewright as tw
from support import mock_gpu
from tilewright.ops import epilogue as ep
from tilewright.ops._torch import replays

packed = [tw.ops.pack_4bit(torch.zeros(128, 128, dtype=torch.int8), torch.ones(1, 128)) for _ in range(2)]
mock_gpu.install()
full_runs = []
launch_kernel = tw.KernelFunction.__getitem__
tw.KernelFunction.__getitem__ = lambda kernel, grid: (full_runs.append(kernel), launch_kernel(kernel, grid))[
    1
]


def half(*shape):
    return torch.empty(shape, dtype=torch.float16)


def launched(call, *tensors):
    """The launches and whether they were replayed. An address is given by its tensor, or as "new"."""
    del mock_gpu.launches[:], full_runs[:]
    results = call(*tensors)
    results = results if isinstance(results, tuple) else (results,)

    def name(value):
        if isinstance(value, tuple):
            return tuple(map(name, value))
        if type(value) is float:
            return float(np.float32(value))  # As the launcher passes it.
        if type(value) is not int or value < 2**24 or value % 2**20 == 0:
            return value
        for number, tensor in enumerate((*tensors, *results)):
            if 0 <= value - tensor.data_ptr() < replays._reach(tensor):
                return number, value - tensor.data_ptr()
        return "new"

    return (name(tuple(mock_gpu.launches)), [(x.dtype, x.shape, x.stride()) for x in results]), not full_runs


def check(call, learnt, given, is_replayed=True):
    """After many calls on some tensors, one on others must do what it would have done without those."""
    replays.forget()
    expected, _ = launched(call, *given)
    replays.forget()
    mock_gpu.current.stream += 1  # A replay goes to the stream of its own call.
    for _ in range(4):
        call(*learnt)
    mock_gpu.current.stream -= 1
    assert launched(call, *learnt)[1] or is_replayed is None
    actual, was_replayed = launched(call, *given)
    assert was_replayed == bool(is_replayed)
    assert actual == expected


def check_usual_calls():
    def layer(x, w, bias, c, before, sums):
        tree = ep.store_sum(ep.swiglu(ep.store(ep.acc, before)), sums, -1)
        return tw.ops.gemm(x, w.T, bias=bias, c=c, beta=0.5, epilogue=tree, batch_invariant=True)

    def decoding(q, k, v):
        return tw.ops.attention(q, k, v, return_lse=True)

    for call, shapes in [
        (tw.ops.gemm, [(64, 64), (64, 64)]),
        (tw.ops.gemm, [(64, 8192), (8192, 64)]),
        (tw.ops.linear, [(2, 32, 64), (64, 64), (64,)]),
        (layer, [(64, 64), (128, 64), (128,), (64, 128), (64, 128), (64,)]),
        (decoding, [(1, 2, 1, 64), (1, 2, 4096, 64), (1, 2, 4096, 64)]),
    ]:
        check(call, *([half(*shape) for shape in shapes] for _ in range(2)))


def check_packed_weights():
    def layer(x, *arrays):
        return tw.ops.gemm(x, type(packed[0])(packed[0].shape, *arrays, None, packed[0]._exponent))

    check(layer, *([half(8, 128), one._codes, one._scales] for one in packed))


def check_all_that_is_in_the_key():
    x, y = half(64, 64), half(64, 64)
    for other in (y.T, half(64, 72)[:, 8:], half(64, 128), half(64 * 64 + 1)[1:].view(64, 64)):
        check(tw.ops.gemm, (x, y), (x, other), False)
    check(tw.ops.gemm, (x, x), (x, y), False)
    check(tw.ops.gemm, (x, y), (y, y))
    for first, second in [(2.0, 3.0), (0.0, -0.0)]:
        for _ in range(4):
            tw.ops.gemm(x, y, alpha=first)
        (launches, _), is_replayed = launched(lambda alpha=second: tw.ops.gemm(x, y, alpha=alpha))
        assert not is_replayed and [str(n) for n in launches[0] if type(n) is float] == [str(second)]
    for _ in range(4):
        tw.ops.gemm(x, y.requires_grad_(False))
    assert tw.ops.gemm(x, y.requires_grad_()).requires_grad
    mock_gpu.current.device = 1
    assert not launched(tw.ops.gemm, x, y.detach())[1]
    mock_gpu.current.device = 0


def check_outputs():
    def into(x, w, out):
        return tw.ops.gemm(x, w, out=out)

    x, w, out, wide = half(64, 64), half(64, 64), half(64, 64), half(96, 64)
    check(into, (x, w, out), (w, x, half(64, 64)))
    version = out._version
    assert into(x, w, out) is out and out._version == version + 1
    for arguments in [(x, w, x), (wide[:64], w, wide[32:]), (wide[32:], w, wide[:64])]:
        with pytest.raises(ValueError, match="out overlaps a"):
            into(*arguments)

    def in_place(c, out):
        return tw.ops.gemm(x, w, c=c, beta=1.0, out=out)

    check(in_place, (out, out), (wide[:64],) * 2)
    check(in_place, (out, out), (out, wide[:64]), False)
    assert in_place(out, same := out.view(64, 64)) is same


@tw.kernel
def _optional(x, extra: tw.pointer(tw.float16)):
    x[0] = tw.load(extra, extra.to(tw.int64) != 0)


def check_null_pointers():
    """A launch that has come before is not checked again, with a null pointer either."""
    x, launcher = half(8), _optional.compile(half(8), None)._gpu
    for extra in (None, x):
        _optional[1](x, extra)
    launcher.launch = None
    for extra, address in [(None, 0), (x, x.data_ptr())]:
        _optional[1](x, extra)
        assert mock_gpu.launches[-1][-1] == address


def check_work_that_is_not_ours():
    """torch copies an operand of attention that TMA cannot read, and no replay would."""
    q, k = half(1, 2, 1, 128)[..., ::2], half(1, 2, 4096, 64)
    check(tw.ops.attention, (q, k, k), (q, k, k), None)


SLOPE = 2.0


@dataclass
class Scaled:
    factor: tw.constexpr[float]

    def __call__(self, x):
        return x * self.factor


def check_code():
    global SLOPE
    x, scaled = half(64, 64), Scaled(2.0)

    def kernel_of(function):
        for _ in range(8):
            _, is_replayed = launched(lambda: tw.ops.gemm(x, x, epilogue=ep.apply(function(), ep.acc)))
        assert is_replayed
        return mock_gpu.launches[0][4]

    def closing_over(number):
        return lambda: lambda value: value * number * SLOPE

    kernels = [kernel_of(closing_over(3.0)), kernel_of(closing_over(5.0)), kernel_of(lambda: scaled)]
    SLOPE, scaled.factor = 7.0, 11.0
    kernels += [kernel_of(closing_over(3.0)), kernel_of(lambda: scaled)]
    assert len(set(kernels)) == 5


check_usual_calls()
check_packed_weights()
check_all_that_is_in_the_key()
check_outputs()
check_work_that_is_not_ours()
check_code()
check_null_pointers()
