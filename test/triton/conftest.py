"""Runs Triton kernels through Tilewright, from the TTIR and the TTGIR that Triton makes."""

import numpy as np
import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

from tilewright.triton._compile import compile_kernel

ELEMENTS = {
    "bool": "i1",
    "bfloat16": "bf16",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    **{f"float{bits}": f"fp{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
}


def _type_of(value):
    if isinstance(value, np.ndarray):
        return "*" + ELEMENTS[value.dtype.name]
    return "fp32" if isinstance(value, float) else "i32"


def _skip_back_end(backend, source, metadata, *_):
    metadata.update(name="kernel", shared=0)
    return b""


def _compile(kernel, *args, capability=90, types=(), **keywords):
    """Triton's kernel for these arguments, specialised as a launch does it, with only its TTIR and TTGIR."""
    constants = {name: keywords.pop(name) for name in kernel.arg_names if name in keywords}
    names = [name for name in kernel.arg_names if name not in constants]
    signature = {name: _type_of(value) for name, value in zip(names, args, strict=False)} | dict(types)
    aligned = {
        (kernel.arg_names.index(name),): [["tt.divisibility", 16]]
        for name, value in zip(names, args, strict=False)
        if signature[name][0] == "*" or (isinstance(value, int) and value % 16 == 0)
    }
    source = GluonASTSource if kernel.is_gluon() else ASTSource
    signature = {name: signature.get(name, "constexpr") for name in kernel.arg_names}
    with pytest.MonkeyPatch.context() as patch:
        for stage in ("make_llir", "make_ptx", "make_cubin"):
            patch.setattr(CUDABackend, stage, _skip_back_end)
        return triton.compile(
            source(kernel, signature, constants, aligned), GPUTarget("cuda", capability, 32), keywords
        )


@pytest.fixture(scope="session")
def by_triton(tmp_path_factory):
    """Compiles a kernel with Triton, in a cache of the test run's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield _compile


@pytest.fixture(scope="session")
def ttgir(by_triton):
    return lambda *args, **keywords: by_triton(*args, **keywords).asm["ttgir"]


@pytest.fixture(params=["ttir", "ttgir"])
def form(request):
    """The one form of IR that we are given. Gluon has only the second, and "both" leaves us the choice."""
    return request.param


@pytest.fixture
def ours(by_triton, form):
    """Our compilation of a Triton kernel. `uses` lists text that its TTGIR must have."""

    def compile(kernel, *args, uses=(), nan_padded=(), **keywords):
        if kernel.is_gluon() and form == "ttir":
            pytest.skip("Gluon has no TTIR")
        compiled = by_triton(kernel, *args, **keywords)
        assert [op for op in uses if op not in compiled.asm["ttgir"]] == []
        ir = compiled.asm if form == "both" else {form: compiled.asm[form]}
        return compile_kernel(ir, compiled.metadata._asdict(), nan_padded, "sm_90a")

    return compile


@pytest.fixture
def run(ours, device):
    """Runs a Triton kernel on numpy arrays."""
    return lambda kernel, grid, *args, **keywords: device.run(ours(kernel, *args, **keywords), grid, *args)
