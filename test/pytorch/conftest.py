"""With no GPU, the ops' torch side is tested on CPU tensors, and the kernels under it are simulated."""

import copy
import dataclasses
import functools

import pytest

torch = pytest.importorskip("torch")


def on_numpy(function):
    """Makes a function of numpy arrays take and give CPU tensors."""
    from tilewright.ops import epilogue as ep
    from tilewright.runtime._arrays import host_array

    @functools.wraps(function)
    def call(*args, **keywords):
        nodes = {}

        def down(value):
            if isinstance(value, torch.Tensor):
                return host_array(value).data
            if isinstance(value, ep.Expression) and value._arguments:
                return nodes.setdefault(id(value), ep.Expression(value._step, *map(down, value._arguments)))
            if isinstance(value, dict):
                return {key: down(item) for key, item in value.items()}
            if dataclasses.is_dataclass(value):
                vars(twin := copy.copy(value)).update(down(vars(value)))
                return twin
            return tuple.__new__(type(value), map(down, value)) if isinstance(value, tuple) else value

        return up(function(*map(down, args), **{name: down(value) for name, value in keywords.items()}))

    def up(value):
        if value is None or isinstance(value, tuple):
            return value and tuple(map(up, value))
        return torch.from_numpy(value.view(f"i{value.itemsize}")).view(getattr(torch, value.dtype.name))

    return call


@pytest.fixture
def where(device, monkeypatch):
    """The torch device on which to make tensors."""
    from tilewright.ops import _arrays, _attention, _gemm

    torch.manual_seed(0)
    torch.compiler.reset()
    if device.is_gpu:
        return "cuda"
    for module, name in [(_gemm, "gemm"), (_attention, "attention"), (_arrays, "launch")]:
        monkeypatch.setattr(module, name, on_numpy(getattr(module, name)))
    return "cpu"


@pytest.fixture
def eager_gemm(where):
    """`tw.ops.gemm`, with the stand-in under its calls that skip the dispatcher too."""
    from tilewright.ops import _frameworks, _gemm

    return _frameworks.adapted(_gemm.gemm)


@pytest.fixture
def compiled(device):
    """`torch.compile` with no graph break. On the CPU it stops short of Inductor, which would build C++."""
    backend = "inductor" if device.is_gpu else "aot_eager"
    return lambda function, **options: torch.compile(function, fullgraph=True, backend=backend, **options)
