"""Under each feature of torch, an op gives torch's answer or a clear error."""

import io
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import tilewright as tw
from support.tensors import assert_near, randn
from tilewright.ops import epilogue as ep


@tw.kernel
def _double(x, out):
    out.store((0, 0), 2 * x.load((0, 0), (16, 64)))


def launch_double(x):
    out = torch.empty_like(x)
    _double[1](x, out)
    return out


@tw.ops.custom_op("tilewright_tests::double")
def double(x: torch.Tensor) -> torch.Tensor:
    return launch_double(x)


@tw.ops.custom_op("tilewright_tests::double_into", mutates_args=["out"])
def double_into(x: torch.Tensor, out: torch.Tensor) -> None:
    _double[1](x, out)


def heads(x):
    return x[None, None]


def with_mask(x, w):
    bits = x.new_empty((16, 2), dtype=torch.uint8)
    return tw.ops.gemm(x, w.T, epilogue=ep.relu(ep.acc, mask=bits))


def in_two_groups(x, w):
    return tw.ops.grouped_gemm(
        x, w.view(2, 8, 64).mT, torch.arange(5, 17, 11, dtype=torch.int32, device=x.device)
    )


# Ours and torch's, for x and w of [16, 64].
CALLS = {
    "gemm": (lambda x, w: tw.ops.gemm(x, w.T), lambda x, w: x @ w.T),
    "epilogue": (
        lambda x, w: tw.ops.gemm(w, w.T, epilogue=0.5 * ep.acc + ep.matrix(x[:, :16])),
        lambda x, w: 0.5 * w @ w.T + x[:, :16],
    ),
    "gate": (
        lambda x, w: tw.ops.gemm(x, w.T, alpha=0.25, epilogue=ep.swiglu),
        lambda x, w: functional.silu(x @ w[:8].T / 4) * (x @ w[8:].T / 4),
    ),
    "grouped_gemm": (in_two_groups, lambda x, w: torch.cat([x[:5] @ w[:8].T, x[5:] @ w[8:].T])),
    "linear": (lambda x, w: tw.ops.linear(x[None], w, w[0, :16]), lambda x, w: x[None] @ w.T + w[0, :16]),
    "mask": (with_mask, lambda x, w: (x @ w.T).relu()),
    "linear_relu": (tw.ops.linear_relu, lambda x, w: (x @ w.T).relu()),
    "attention": (
        lambda x, w: tw.ops.attention(heads(x), heads(w), heads(x), causal=True, scale=np.float32(0.125)),
        lambda x, w: functional.scaled_dot_product_attention(heads(x), heads(w), heads(x), is_causal=True),
    ),
    "custom_op": (lambda x, w: double(x), lambda x, w: 2 * x),
}
each_call = pytest.mark.parametrize("name", CALLS)


@pytest.fixture
def x(where):
    return randn(where, 16, 64)


@pytest.fixture
def w(where):
    return randn(where, 16, 64)


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, w):
        return self.function(x, w)


@each_call
def test_a_negated_view_has_its_sign(x, w, name):
    ours, torchs = CALLS[name]
    ours(x, w)  # The launch is now a known one.
    assert_near(ours(torch._neg_view(x), w), torchs(-x.float(), w.float()))


def test_a_kernel_refuses_a_negated_view(x, w):
    negated = torch._neg_view(torch.empty_like(x))
    launch_double(x)
    for call in (
        lambda: _double[1](x, negated),
        lambda: double_into(x, negated),
        lambda: tw.ops.gemm(x, w.T, out=negated[:, :16]),
    ):
        with pytest.raises(ValueError, match=r"negated view.*resolve_neg"):
            call()


@each_call
def test_forward_mode_is_refused(x, w, name):
    ours, torchs = CALLS[name]
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jvp(lambda x: ours(x, w), (x,), (x,))
    with forward_ad.dual_level():
        with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
            ours(forward_ad.make_dual(x, x), w)
        assert_near(ours(x, w), torchs(x.float(), w.float()))


def test_a_function_with_a_jvp_may_launch(x, w):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda context, x: launch_double(x))
        jvp = staticmethod(lambda context, tangent: double(tangent))

    with forward_ad.dual_level():
        assert torch.equal(forward_ad.unpack_dual(Double.apply(forward_ad.make_dual(x, w))).tangent, 2 * w)


def test_a_bare_launch_refuses_what_torch_must_see(x):
    launch_double(x)
    with forward_ad.dual_level(), pytest.raises(ValueError, match="forward-mode tangent"):
        launch_double(forward_ad.make_dual(x, x))
    with pytest.raises(ValueError, match=r"torch\.vmap.*custom_op"):
        torch.vmap(launch_double)(x[None])
    with pytest.raises(ValueError, match=r"no memory of its own.*custom_op"):
        torch.func.functionalize(launch_double)(x)
    with pytest.raises(ValueError, match=r"torch\.jit\.trace.*custom_op"):
        torch.jit.trace(launch_double, (x,))


@each_call
def test_vmap(where, w, name):
    samples = randn(where, 16, 2, 64)
    ours, torchs = (torch.vmap(f, (1, None)) for f in CALLS[name])
    if name == "mask":
        with pytest.raises(NotImplementedError, match=r"under torch\.vmap.*whole batch"):
            ours(samples, w)
    else:
        assert_near(ours(samples, w), torchs(samples.float(), w.float()))


@each_call
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_computes_again(x, w, name):
    ours, torchs = CALLS[name]
    traced, file = torch.jit.trace(Module(ours), (x, w), check_trace=False), io.BytesIO()
    torch.jit.save(traced, file)
    assert_near(torch.jit.load(io.BytesIO(file.getvalue()))(w, x), torchs(w.float(), x.float()))


LOADER = """
import sys, torch, tilewright as tw
tw.ops.register_with_torch()
inputs = torch.load(sys.argv[1] + "/inputs.pt")
with tw.simulating():
    torch.save(torch.export.load(sys.argv[1] + "/program.pt2").module()(*inputs), sys.argv[1] + "/results.pt")
"""


def test_an_exported_program_runs_in_another_process(x, w, tmp_path):
    pairs = [pair for name, pair in CALLS.items() if name != "custom_op"]
    program = torch.export.export(Module(lambda x, w: [ours(x, w) for ours, _ in pairs]), (x, w))
    torch.export.save(program, tmp_path / "program.pt2")
    torch.save((w, x), tmp_path / "inputs.pt")
    subprocess.run([sys.executable, "-c", LOADER, tmp_path], check=True)
    for result, (_, torchs) in zip(torch.load(tmp_path / "results.pt"), pairs, strict=True):
        assert_near(result, torchs(w.float(), x.float()))


@pytest.mark.parametrize("name", ["gemm", "epilogue", "gate", "grouped_gemm", "mask"])
@pytest.mark.parametrize("is_foreseen", [False, True])
def test_an_exported_program_does_not_lose_a_gradient(x, w, name, is_foreseen):
    program = torch.export.export(Module(CALLS[name][0]), (x.requires_grad_(is_foreseen), w)).module()
    if name == "mask":
        with pytest.raises(NotImplementedError, match="has no backward"):
            program(x.requires_grad_(), w).sum().backward()
        return
    results = program(x.requires_grad_(), w), CALLS[name][1](x.float(), w.float())
    assert_near(*(torch.autograd.grad(y.sum(), x)[0] for y in results))


def halve(values, *place):
    return 0.5 * values


def halved_product(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return tw.ops.gemm(x, w.T, epilogue=ep.apply(halve, ep.acc))


halved_op = tw.ops.custom_op("tilewright_tests::halved_product")(halved_product)


def halved_scores(x, w):
    return tw.ops.attention(heads(x), heads(w), heads(w), score=halve)


@pytest.mark.parametrize("function", [halved_product, halved_scores])
def test_a_program_that_can_be_saved_refuses_python_code(x, w, function):
    remedy = r"cannot hold the Python code of \S*halve.*custom_op"
    for record in (torch.export.export, torch.jit.trace):
        with pytest.raises(NotImplementedError, match=remedy):
            record(Module(function), (x, w))
    with pytest.raises(Exception, match=remedy):  # torch wraps it.
        torch.export.export(Module(function), (x, w), strict=True)


@pytest.mark.parametrize("strict", [False, True])
def test_python_code_is_exported_inside_a_custom_op(x, w, strict):
    program = torch.export.export(Module(halved_op), (x, w), strict=strict)
    assert_near(program.module()(w, x), 0.5 * w.float() @ x.float().T)


@pytest.mark.parametrize("with_compiler", [False, True])
def test_autocast(where, compiled, with_compiler):
    def model(x, w, bias):
        q = heads(x)
        return tw.ops.linear_relu(x, w, bias), tw.ops.gemm(x.half(), b=w.T), tw.ops.attention(q, q, q)

    x, layer = torch.randn(16, 64, device=where), torch.nn.Linear(64, 16, device=where)
    run, parameters, q = compiled(model) if with_compiler else model, (layer.weight, layer.bias), heads(x)
    with torch.autocast(where, torch.bfloat16):
        with torch.no_grad():
            ours = run(x, *parameters)
        torchs = layer(x).relu(), x @ layer.weight.T, functional.scaled_dot_product_attention(q, q, q)
        out = (compiled(tw.ops.linear_relu) if with_compiler else tw.ops.linear_relu)(x, *parameters)
    torch.testing.assert_close(ours, torchs, rtol=0.02, atol=0.02)  # Their types too.
    gradients = [torch.autograd.grad(y.float().square().mean(), parameters) for y in (out, torchs[0])]
    torch.testing.assert_close(*gradients, rtol=0.02, atol=1e-3)


def test_autocast_leaves_fp8_and_calls_with_out_alone(where, x, w):
    narrow, out = x.to(torch.float8_e4m3fn), randn(where, 16, 16)
    plain = tw.ops.gemm(x, w.T), tw.ops.gemm(narrow, narrow.T)
    with torch.autocast(where, torch.bfloat16):
        assert torch.equal(tw.ops.gemm(x, w.T, out=out), plain[0])
    with torch.autocast(where, torch.float16):
        torch.testing.assert_close(tw.ops.gemm(narrow, narrow.T), plain[1], rtol=0, atol=0)


class Calls(TorchDispatchMode):
    """Lists the calls of our ops."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace.startswith("tilewright"):
            self.seen.append((op, args))
        return op(*args, **kwargs or {})


@each_call
def test_opcheck(x, w, name):
    with Calls() as calls:
        CALLS[name][0](x.requires_grad_(name not in ("mask", "attention", "custom_op")), w)
    [(op, args)] = calls.seen
    torch.library.opcheck(op, args)


@pytest.mark.parametrize("how", ["eager", "dispatched", "compiled"])
def test_c_with_no_beta_warns(where, compiled, x, w, how):
    def call(**options):
        def function(x):
            return tw.ops.gemm(x, w.T, c=c, **options)

        return (compiled(function) if how == "compiled" else function)(x.requires_grad_(how == "dispatched"))

    c, product = randn(where, 16, 16), x.float() @ w.float().T
    with pytest.warns(UserWarning, match="does not add c"):
        assert_near(call(), product)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "tw.ops.gemm")
        assert_near(call(epilogue=ep.acc + ep.source), product + c)
