"""With no GPU, the ops are tested on CPU tensors, inside `tw.simulating`."""

import pytest

import tilewright as tw

torch = pytest.importorskip("torch")


@pytest.fixture
def where(device):
    """The torch device on which to make tensors."""
    torch.manual_seed(0)
    torch.compiler.reset()
    if device.is_gpu:
        yield "cuda"
    else:
        with tw.simulating(seed=device.seed):
            yield "cpu"


@pytest.fixture
def compiled(device):
    """`torch.compile` with no graph break. On the CPU it stops short of Inductor, which would build C++."""
    backend = "inductor" if device.is_gpu else "aot_eager"
    return lambda function, **options: torch.compile(function, fullgraph=True, backend=backend, **options)
