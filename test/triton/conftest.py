"""Runs Triton kernels through Tilewright: Triton makes the TTGIR, and Tilewright does the rest."""

import numpy as np
import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

import tilewright as tw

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


def _ttgir(kernel, *args, capability=90, types=None, **keywords):
    """What `asm["ttgir"]` holds after a launch with these arguments, specialised as Triton does it."""
    constants = {name: keywords.pop(name) for name in kernel.arg_names if name in keywords}
    names = [name for name in kernel.arg_names if name not in constants]
    signature = types or {name: _type_of(value) for name, value in zip(names, args, strict=True)}
    aligned = {
        (kernel.arg_names.index(name),): [["tt.divisibility", 16]]
        for name, value in zip(names, args, strict=False)
        if isinstance(value, np.ndarray) or (isinstance(value, int) and value % 16 == 0)
    }
    source = GluonASTSource if kernel.is_gluon() else ASTSource
    signature = {name: signature.get(name, "constexpr") for name in kernel.arg_names}
    compiled = triton.compile(
        source(kernel, signature, constants, aligned), GPUTarget("cuda", capability, 32), keywords
    )
    return compiled.asm["ttgir"]


@pytest.fixture(scope="session")
def ttgir(tmp_path_factory):
    """Compiles a kernel with Triton, in a cache of the session's own, and gives its TTGIR."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield _ttgir


@pytest.fixture
def run(ttgir, device):
    """Runs a Triton kernel on numpy arrays. `uses` lists text that its TTGIR must have."""

    def launch(kernel, grid, *args, uses=(), **keywords):
        text = ttgir(kernel, *args, **keywords)
        assert [op for op in uses if op not in text] == []
        return device.run(tw.compile(text, assemble=False), grid, *args)

    return launch
