"""One test body runs on each setting of the switch."""

import pytest

import tilewright as tw
from tilewright.testing import _why_no_gpu

SIMULATED = [pytest.param(("sim", compiler), id=compiler) for compiler in ("triton", "tilewright")]
_ON_GPU = [pytest.mark.gpu, pytest.mark.skipif(bool(_why_no_gpu()), reason=_why_no_gpu() or "")]


@pytest.fixture(autouse=True)
def own_triton_cache(by_triton):
    """Triton's cache would give a kernel the path of whichever checkout compiled it first."""


@pytest.fixture(params=[*SIMULATED, pytest.param(("gpu", None), id="gpu", marks=_ON_GPU)])
def switched(request):
    mode, compiler = request.param
    with tw.triton.use(mode, compiler=compiler, strict=True):
        yield mode


@pytest.fixture(params=["triton", "tilewright"])
def compiler(request):
    return request.param


@pytest.fixture
def no_gpu():
    if not _why_no_gpu():
        pytest.skip("torch has a GPU, so nothing stands in for one")
