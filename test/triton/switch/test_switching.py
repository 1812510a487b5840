"""Turning the switch on and off: by call, by `with`, and from pytest."""

import subprocess
import sys
import textwrap
import threading
import unittest
import warnings

import pytest
import torch
import torch._dynamo  # The switch imports it, which changes torch.
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import GridExecutor

import tilewright as tw
from tilewright.testing import _why_no_gpu
from tilewright.triton._ours import compile_ours

needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(bool(_why_no_gpu()), reason=_why_no_gpu() or "")]


@triton.autotune([triton.Config({"BLOCK": n}) for n in (16, 32)], key=[])
@triton.jit
def fill(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 7)


def state():
    owners = torch, torch.cuda, torch.cuda.nvtx, torch.version, torch.autograd, triton.runtime.driver
    owners += torch.cuda.memory, torch.cuda.random, torch.accelerator, torch.serialization, threading.Thread
    owners += triton.compiler.CompiledKernel, Autotuner, GridExecutor, torch.autograd.profiler.profile
    named = {
        (index, name): value
        for index, owner in enumerate(owners)
        for name, value in vars(owner).items()
        if not isinstance(value, type(sys)) and name != "__slotnames__"
    }
    modes = torch.overrides._get_current_function_mode_stack(), torch._dynamo.eval_frame._stance
    return named, modes, dict(fill.cache)


def test_nothing_stays_patched(no_gpu):
    before = state()
    tw.triton.use("sim")
    with tw.triton.use("sim", compiler="tilewright"):
        fill[(1,)](torch.zeros(32, device="cuda"))
    fill[(1,)](x := torch.zeros(32, device="cuda"))
    assert fill.cache and torch.cuda.is_available() and state() != before
    tw.triton.use(None)
    assert state() == before and not x.is_cuda and x.sum() == 7 * 16
    with pytest.raises(RuntimeError, match="active drivers"):
        fill.fn[(1,)](x, 16)


def test_a_class_stays_a_class(no_gpu):
    """Libraries write annotations such as `torch.cuda.CUDAGraph | None`."""
    before = state()[0]
    with tw.triton.use("sim"):
        during = state()[0]
        with pytest.raises(unittest.SkipTest, match="CUDA graph"):
            torch.cuda.CUDAGraph()
    assert [key for key in before if isinstance(before[key], type) != isinstance(during[key], type)] == []


def test_tritons_interpreter_cannot_pass_for_the_simulator(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with tw.triton.use("sim"), pytest.raises(RuntimeError, match="fill was defined with TRITON_INTERPRET=1"):
        triton.jit(fill.fn.fn)[(1,)](torch.zeros(16, device="cuda"), 16)


def test_importing_changes_nothing():
    code = "import sys, tilewright as tw; tw.triton.use; assert not {'torch', 'triton'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("mode", "options", "error", "words"),
    [
        ("cpu", {}, ValueError, "choose from 'sim', 'gpu'"),
        ("sim", {"compiler": "ours"}, ValueError, "compiler is 'ours'"),
        ("gpu", {"compiler": "triton"}, ValueError, "compiler is 'triton'"),
        ("sim", {"races": "off"}, ValueError, "'warn', 'ignore'"),
        ("sim", {"budget": 0}, ValueError, "None for no limit"),
        ("sim", {"sead": 1}, TypeError, "no option 'sead'"),
        ("gpu", {}, RuntimeError, "needs a GPU"),
    ],
)
def test_bad_arguments(mode, options, error, words, no_gpu):
    before = state()
    with pytest.raises(error, match=words):
        tw.triton.use(mode, **options)
    assert state() == before


def test_the_pytest_option(tmp_path, no_gpu):
    (tmp_path / "conftest.py").write_text(
        "import torch\nassert torch.cuda.get_device_capability() == (9, 0)\n"
    )
    source = """
        import pytest, torch, triton, triton.language as tl

        @triton.jit
        def number(x):
            tl.store(x + tl.program_id(0), tl.program_id(0))

        @pytest.mark.parametrize("count", [100, 100, 100, 10**6, 100])
        def test_number(count):
            number[(count,)](x := torch.empty(count, device="cuda"))
            assert torch.equal(x.cpu(), torch.arange(count).float())
        """
    (tmp_path / "test_users.py").write_text(textwrap.dedent(source))
    plugin = ["-p", "no:tilewright", "-p", "tilewright.testing"]
    command = [sys.executable, "-m", "pytest", *plugin, "-rs", "--tw-triton=sim", "--tw-triton-budget=1500"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "4 passed, 1 skipped" in output and "too large to simulate: number took" in output, output


def test_the_disk_cache_keeps_our_cubin(monkeypatch):
    with tw.triton.use("sim"):
        compiled = fill.fn.warmup(torch.zeros(128, device="cuda"), 128, grid=(1,))
    cubin = compile_ours(compiled, (), assembles=True).asm["cubin"]
    monkeypatch.setattr("tilewright.runtime._ptxas.assemble", lambda *args: pytest.fail("ptxas ran again"))
    assert compile_ours(compiled, (), assembles=True).asm["cubin"] == cubin


@pytest.mark.parametrize("strict", [pytest.param(flag, marks=needs_gpu) for flag in (False, True)])
def test_a_refused_kernel_runs_on_triton(strict, monkeypatch):
    def refuse(*args):
        raise tw.CompileError("error: no such op")

    monkeypatch.setattr("tilewright.triton._ours.compile_kernel", refuse)
    x = torch.zeros(32, device="cuda")
    with tw.triton.use("gpu", strict=strict), warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        if strict:
            with pytest.raises(tw.CompileError, match="no such op"):
                fill.fn[(1,)](x, 16)
        else:
            for block in (16, 32, 32):
                fill.fn[(1,)](x, block)
    assert x.sum() == 7 * 32 * (not strict)
    assert sum("fill runs on Triton" in str(w.message) and "no such op" in str(w.message) for w in seen) == (
        not strict
    )


@pytest.mark.parametrize("mode", [pytest.param(mode, marks=needs_gpu) for mode in ("sim", "gpu")])
def test_triton_launches_its_own_cubin_afterwards(mode):
    fresh = triton.jit(fill.fn.fn)  # No other test has launched it.
    with tw.triton.use(mode):
        compiled = fresh[(1,)](x := torch.zeros(64, device="cuda"), 64)
    assert (x == 7).all() and compiled.function is None
    assert fresh[(1,)](x.zero_(), 64) is compiled and compiled.function and (x == 7).all()


@pytest.mark.parametrize("mode", [pytest.param("gpu", marks=needs_gpu)])
def test_streams_graphs_and_host_tensors(mode):
    with tw.triton.use(mode, strict=True):
        compiled, stream = fill.fn[(1,)](x := torch.zeros(8, device="cuda"), 8), torch.cuda.Stream()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            fill.fn[(1,)](x, 8)
        x.zero_()
        graph.replay()
        assert (x == 7).all() and not x.zero_().any()
        compiled[1, 1, 1](x, 8, stream=stream.cuda_stream)
        stream.synchronize()
        assert (x == 7).all()
        with pytest.raises(ValueError, match=r"argument `x` .* not in GPU memory"):
            fill.fn[(1,)](torch.zeros(8), 8)
