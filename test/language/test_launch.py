"""Repeated launches on the GPU, which take the generated path, and the autotuner."""

import gc
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import tilewright as tw
from tilewright.language._jit import autotune as _autotune
from tilewright.language._jit import dispatch as _dispatch
from tilewright.language._jit import kernel as _kernel
from tilewright.runtime._arrays import Array, host_array
from tilewright.runtime._checks import check_values
from tilewright.runtime._fast_path import make_repeater


@tw.kernel
def axpy(x, y, a, bias=None, *, BLOCK: tw.constexpr = 256):
    start = tw.program_id() * BLOCK
    total = a * x.load(start, BLOCK) + y.load(start, BLOCK)
    y.store(start, total if bias is None else total + bias[0].load(0) * bias[1])


def blocks(args):
    return tw.cdiv(len(args["x"]), args["BLOCK"])


def new_tuned(**options):
    return tw.autotune([{"BLOCK": 0}, {"BLOCK": 32, "num_warps": 1}, {"BLOCK": 2048}], **options)(axpy)


@pytest.mark.gpu
def test_repeated_launches_follow_their_arguments():
    import torch

    base = torch.arange(2048.0, device="cuda")
    views = [base[:1024], base[1024:], base[1:1025], base[::2], base[:1001], base[:0], base[:1024].double()]
    for _ in range(2):
        for x in views:
            for a in (2, 3, 16, 0.5, True, 2**32, np.float32(4)):
                y = torch.zeros_like(x)
                axpy[blocks](x, y, a)
                axpy[8](y=y, x=x, a=a, BLOCK=128, num_warps=2)
                assert torch.equal(y, 2 * float(a) * x)
        for factor in (3, 5):
            y = torch.zeros(1024, device="cuda")
            axpy[(4,)](base, y, 1, (base[7:], factor))
            assert torch.equal(y, base[:1024] + 7 * factor)
    with pytest.raises(ValueError, match="'x' is on device 'cpu'"):
        axpy[4](base.cpu(), y, 1)
    with pytest.raises(TypeError, match="missing 1 required"):
        axpy[4](base, y)


@pytest.mark.gpu
def test_streams_and_graphs():
    import torch

    x, y = torch.ones(256, device="cuda"), torch.zeros(256, device="cuda")
    axpy[1](x, y, 1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        axpy[1](x, y, 2)
    graph.replay()
    graph.replay()
    assert (y == 5).all()


@pytest.mark.gpu
def test_the_autotuner_times_once_and_spoils_nothing(monkeypatch, tmp_path):
    import torch

    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    tunings, fastest = [], _autotune._fastest
    monkeypatch.setattr(_autotune, "_fastest", lambda *args: tunings.append(1) or fastest(*args))
    x, y = torch.ones(2**24, device="cuda"), torch.zeros(2**24, device="cuda")
    tuned = new_tuned()
    for kernel in (tuned, tuned, new_tuned()):
        kernel[blocks](x, y, 1)
        assert kernel.best_config == {"BLOCK": 2048}
    assert (y == 3).all() and len(tunings) == 1
    (choice,) = tmp_path.glob("*.choice")
    choice.write_bytes(b"damaged")
    new_tuned()[blocks](x, y, 1)
    tuned[blocks](x[:4096], y[:4096], 1)
    assert len(tunings) == 3
    by_number = new_tuned(key=["a"])
    for count, a in ((64, 1), (128, 1), (128, 2)):
        by_number[blocks](x[:count], y[:count], a)
    assert len(tunings) == 5
    with pytest.raises(TypeError, match="'BLOCK' is tuned"):
        tuned[blocks](x, y, 1, BLOCK=64)


def test_the_simulator_takes_the_first_configuration_that_compiles():
    x, y, tuned = np.ones(100, np.float32), np.zeros(100, np.float32), new_tuned()
    tuned.simulate[blocks](x, y, 2)
    assert (y == 2).all() and tuned.best_config["BLOCK"] == 32


def test_bad_tuning():
    with pytest.raises(TypeError, match="list of dictionaries"):
        tw.autotune([])
    with pytest.raises(TypeError, match=r"goes above @tw\.kernel"):
        tw.autotune([{}])(blocks)
    with pytest.raises(ValueError, match="no such parameter"):
        new_tuned(key=["n"])
    with pytest.raises(TypeError, match="'BLOCK' is tuned"):
        new_tuned().simulate[1](np.ones(4), np.ones(4), 1, BLOCK=64)


@pytest.fixture
def launches(monkeypatch):
    """Takes CPU tensors for the GPU's, and lists what would have reached the launcher."""
    torch, calls = pytest.importorskip("torch"), []
    cuda = SimpleNamespace(
        device_count=lambda: 1, current_device=lambda: 0, get_device_capability=lambda _: (9, 0)
    )
    monkeypatch.setattr(_kernel, "_torch", lambda: SimpleNamespace(Tensor=torch.Tensor, cuda=cuda))
    for module in (_kernel, _dispatch):
        monkeypatch.setattr(module, "gpu_array", host_array)

    class Launcher:
        def __init__(self, kernel):
            self.kernel = kernel

        def repeater(self, device, values, extents):
            def launch(*arguments):
                calls.append((self.kernel, *arguments))

            return make_repeater(self.kernel._signature, launch, self.kernel.cluster_size, extents, {})

        def launch(self, grid, *values):
            checked = check_values("axpy", self.kernel._signature, values, host_array)
            calls.append((self.kernel, *grid, *(x.address if isinstance(x, Array) else x for x in checked)))

    monkeypatch.setattr("tilewright.runtime._kernel.Launcher", Launcher)
    monkeypatch.setattr(_kernel._Variant, "assembled", lambda variant: variant.kernel)
    return calls


def test_a_repeated_launch_passes_what_the_first_did(launches, monkeypatch):
    import torch

    kernel, base = tw.kernel(axpy.__wrapped__), torch.zeros(2048)
    cases = [(x, base, 2) for x in (base, base[4:], base[1:], base[::2], base.double())]
    cases += [(base, base, a) for a in (3, 16, 0.5, True, 2**32, np.float32(4), np.uint8(4))]
    cases += [
        (base, base, 2, (base[7:], 3)),
        (base, base, 2, [base[3:9], 5.0]),
        (base, base, 2, (base[3:9], 5)),
    ]
    for _ in range(2):
        for args in cases:
            kernel[blocks](*args)
        kernel[(3, 2)](a=2, y=base, x=base, BLOCK=128, num_warps=2)
        monkeypatch.setattr(_kernel, "Launch", None)  # The general path is closed from here on.
    assert launches[: len(cases) + 1] == launches[len(cases) + 1 :]


def test_a_remembered_launch_keeps_no_tensor_alive(launches):
    import torch

    kernel, x = tw.kernel(axpy.__wrapped__), torch.zeros(2048)
    kernel[blocks](x, x, 2)
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert launches and reference() is None


def test_compiling_keeps_nothing_of_the_caller_alive():
    """What only the cycle collector frees holds memory meanwhile, and may die during a graph's capture."""

    @tw.kernel
    def count(x):
        for i in range(x.shape[0]):
            x[i] = i

    def caller():
        argument, bystander = np.zeros(8, np.int32), np.zeros(1)
        count.compile(argument)
        return weakref.ref(argument), weakref.ref(bystander)

    gc.disable()
    try:
        assert [reference() is None for reference in caller()] == [True, True]
    finally:
        gc.enable()


@tw.kernel
def ragged(x: tw.dynamic, rest: tw.dynamic, y, BLOCK: tw.constexpr = 64):
    y.store(0, x.load(0, BLOCK) + rest[0].load(0, BLOCK) + rest[1])


def test_dynamic_arguments_repeat_with_their_own_sizes(launches, monkeypatch):
    import torch

    kernel, base = tw.kernel(ragged.__wrapped__), torch.zeros(64)
    cases = [
        (base[start:stop], (base[stop:], stop), base) for start, stop in ((0, 16), (1, 16), (0, 7), (3, 4))
    ]
    for _ in range(2):
        for args in cases:
            kernel[1](*args)
        monkeypatch.setattr(_kernel, "Launch", None)
    assert len(kernel._variants) == 1
    for call, (x, (z, n), y) in zip(launches, 2 * cases, strict=True):
        assert call[4:] == (x.data_ptr(), len(x), z.data_ptr(), len(z), n, y.data_ptr(), len(y))


@pytest.mark.parametrize("key, tunings", [(None, 2), (["x"], 3)])
def test_a_dynamic_shape_is_a_new_problem_only_as_a_key(launches, monkeypatch, tmp_path, key, tunings):
    import torch

    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    cuda = SimpleNamespace(get_device_name=str, is_current_stream_capturing=bool, device=nullcontext)
    monkeypatch.setattr(_autotune, "_torch", lambda: SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(_autotune, "gpu_array", host_array)
    timed, base = [], torch.zeros(64)
    monkeypatch.setattr(_autotune, "_fastest", lambda *args: timed.append(1) or 0)
    kernel = tw.kernel(ragged.__wrapped__)
    tuned, afresh = (tw.autotune([{"BLOCK": 64}], key=key)(kernel) for _ in range(2))
    for one, x, y in (
        (tuned, base, base),
        (tuned, base[1:], base),
        (afresh, base[2:], base),
        (tuned, base, base[4:]),
    ):
        one[1](x, (x, len(x)), y)
    assert len(timed) == len(tuned._chosen) + (key is not None) == tunings
