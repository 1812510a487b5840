"""`tw.ops` under torch's compiler and autograd, in CUDA graphs and on side streams."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.nn import functional

import tilewright as tw
from support.tensors import assert_near, randn
from tilewright.ops import epilogue as ep


def test_gemm_compiles_for_any_number_of_rows(where, compiled):
    @compiled
    def layer(x, w, bias):
        return 2 * tw.ops.gemm(x + 1, w.T, bias=bias, alpha=0.5, out_dtype=torch.float32)

    w, bias = randn(where, 32, 64), randn(where, 32)
    for rows in (16, 24, 40):
        x = randn(where, rows, 64)
        with torch.compiler.set_stance("fail_on_recompile" if rows == 40 else "default"):
            assert_near(layer(x, w, bias), (x + 1).float() @ w.T.float() + 2 * bias)


def halve(x):
    return x * 0.5


def test_an_epilogue_compiles_with_its_inputs_and_outputs(where, compiled):
    @compiled
    def layer(x, w, shift):
        before = x.new_empty(x.shape[0], w.shape[1])
        shifted = ep.store(ep.acc + ep.row(shift), before)
        return tw.ops.gemm(
            x,
            w,
            epilogue=ep.relu(shifted, dtype=torch.float32) + 3.0 * ep.apply(halve, shifted).to(tw.float32),
        ), before

    x, w = randn(where, 16, 64), randn(where, 64, 32)
    for shift in (randn(where, 32), randn(where, 32)):
        expected = x.float() @ w.float() + shift
        out, before = layer(x, w, shift)
        assert_near(before, expected)
        assert_near(out, expected.relu() + 1.5 * expected)


def test_an_epilogue_may_come_from_outside_or_be_a_function(where, compiled):
    x, w, scales = randn(where, 16, 64), randn(where, 64, 32), randn(where, 16)
    tree, product = ep.leaky_relu(ep.acc, 0.25) * ep.column(scales), x.float() @ w.float()
    both = compiled(
        lambda x: [tw.ops.gemm(x, w, epilogue=e) for e in (tree, lambda acc: ep.clamp(acc, -1, 1))]
    )
    scaled, clamped = both(x)
    assert_near(scaled, functional.leaky_relu(product, 0.25) * scales[:, None])
    assert_near(clamped, product.clamp(-1, 1))


def double(scores, batch, head, queries, keys):
    return scores * 2


@dataclass(frozen=True)
class Sharpen:
    factors: torch.Tensor

    def __call__(self, scores, batch, head, queries, keys):
        return scores * self.factors[head]


@pytest.mark.parametrize("has_tensor", [False, True])
def test_attention_compiles(where, compiled, has_tensor):
    sharpen = Sharpen(torch.full((2,), 2.0, device=where)) if has_tensor else double
    q, k, v = (randn(where, 1, 24, 2, 64).transpose(1, 2) for _ in range(3))
    attend = compiled(lambda *x: tw.ops.attention(*x, causal=True, scale=0.1, score=sharpen, return_lse=True))
    out, lse = attend(q, k, v)
    assert_near(
        out,
        functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True, scale=0.2),
    )
    assert_near(lse[..., -1], (0.2 * q.float() @ k.float().mT).logsumexp(-1)[..., -1])


@pytest.mark.parametrize("with_compiler", [False, True])
def test_linear_relu_has_torchs_gradients(where, compiled, with_compiler):
    inputs = [randn(where, *shape, grad=True) for shape in [(3, 8, 64), (44, 64), (44,), (3, 8, 44)]]
    gradient = randn(where, 3, 8, 44)
    out = (compiled(tw.ops.linear_relu) if with_compiler else tw.ops.linear_relu)(*inputs)
    x, weight, bias, residual = wide = [tensor.detach().double().requires_grad_() for tensor in inputs]
    expected = (functional.linear(x, weight, bias) + residual).relu()
    assert_near(out, expected)
    ours, torchs = torch.autograd.grad(out, inputs, gradient), torch.autograd.grad(expected, wide, gradient)
    for actual, wanted in zip(ours, torchs, strict=True):
        assert_near(actual, wanted)


@pytest.mark.parametrize("with_compiler", [False, True])
@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("gemm", lambda x: tw.ops.gemm(x.detach(), x.detach().T, epilogue=ep.acc * ep.row(x[0, :16]))),
        ("gemm", lambda x: tw.ops.gemm(x.detach(), x.detach().T, epilogue=(ep.acc * ep.row(x[0, :16]),))),
        ("gemm", lambda x: tw.ops.gemm(x.detach(), x.detach().T, epilogue=lambda y: y * ep.row(x[0, :16]))),
        ("attention", lambda x: tw.ops.attention(*[x.detach()[None, None]] * 3, score=Sharpen(x[0]))),
    ],
    ids=["epilogue", "tuple", "function", "score"],
)
def test_an_op_with_no_backward_says_so(where, compiled, with_compiler, name, function):
    out = (compiled(function) if with_compiler else function)(randn(where, 16, 64, grad=True))
    with pytest.raises(NotImplementedError, match=rf"tw\.ops\.{name} has no backward"):
        out.sum().backward()


OUTPUTS = {
    "out": lambda y: {"out": y},
    "store": lambda y: {"epilogue": ep.store(ep.acc, y)},
    "tuple": lambda y: {"epilogue": (ep.acc, ep.store(ep.acc, y))},
    "function": lambda y: {"epilogue": lambda acc: ep.store(acc, y)},
}


@pytest.mark.parametrize("write", OUTPUTS.values(), ids=OUTPUTS)
def test_autograd_learns_that_a_saved_tensor_was_overwritten(where, write):
    x, y = randn(where, 16, 64), randn(where, 16, 16)
    loss = (randn(where, 16, 16, grad=True) * y).sum()
    with torch.no_grad():
        tw.ops.gemm(x, x.T, **write(y))
    assert_near(y, x.float() @ x.float().T)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():  # Its tensors count no changes.
        tw.ops.gemm(x, x.T, **write(y.clone()))


@pytest.mark.parametrize("write", OUTPUTS.values(), ids=OUTPUTS)
def test_a_written_tensor_cannot_lose_a_gradient(where, write):
    plain, needy = randn(where, 16, 16), randn(where, 16, 16, grad=True)
    for x, y in [(needy, plain), (plain, needy * 2)]:
        with pytest.raises(NotImplementedError, match=r"would lose its gradient.*no_grad"):
            tw.ops.gemm(x, x, **write(y))


def test_linear_relu_refuses_a_bias_that_it_has_no_gradient_for(where):
    with pytest.raises(ValueError, match=r"bias is \(1, 16\), but it must be \(16,\)"):
        tw.ops.linear_relu(randn(where, 8, 64), randn(where, 16, 64), randn(where, 1, 16))


class Window(NamedTuple):
    size: int

    def __call__(self, scores, batch, head, queries, keys):
        return tw.where(abs(queries - keys) < self.size, scores, -np.inf)


@dataclass
class Learned:
    parts: dict
    seed: int = 0x9E3779B97F4A7C15
    factor = 1.0

    def __post_init__(self):
        self.factor = 2.0

    def __call__(self, scores, batch, head, queries, keys):
        return scores * self.factor * self.parts["gain"][head]


@pytest.mark.parametrize("how", ["eager", "compiled", "made inside"])
def test_a_score_object_keeps_all_its_state(where, compiled, how):
    q, gain = randn(where, 1, 1, 8, 64), torch.full((1,), 0.25, device=where, requires_grad=True)
    score = Learned({"gain": gain})
    score.unhashable = {1, 2}

    def attend(q):
        return tw.ops.attention(q, q, q, score=Learned({"gain": gain}) if how == "made inside" else score)

    out = (attend if how == "eager" else compiled(attend))(q)
    assert_near(out, functional.scaled_dot_product_attention(*[q.float()] * 3, scale=1 / 16))
    with pytest.raises(NotImplementedError, match="has no backward"):
        out.sum().backward()


def test_a_score_object_that_contains_itself_is_refused(where):
    q, score = randn(where, 1, 1, 8, 64, grad=True), Learned({})
    score.parts["again"] = score
    with pytest.raises(ValueError, match="contains itself"):
        tw.ops.attention(q, q, q, score=score)


def test_integers_and_flags_may_follow_from_shapes(where, compiled):
    @compiled
    def layer(q):
        length = q.shape[2]
        out = tw.ops.attention(q, q, q, causal=length > 7, score=Window(length // 2))[0, 0]
        return out, tw.ops.gemm(out, out.T, alpha=length, epilogue=ep.relu, out_dtype=torch.float32)

    for length in (4, 6, 8, 10):
        q, distance = randn(where, 1, 1, length, 64), torch.arange(length)[:, None] - torch.arange(length)
        with torch.compiler.set_stance("fail_on_recompile" if length == 10 else "default"):
            out, product = layer(q)
        visible = (distance.abs() < length // 2) & (distance >= 0 if length > 7 else True)
        assert_near(out, functional.scaled_dot_product_attention(*[q.float()] * 3, visible.to(where))[0, 0])
        assert_near(product, (length * out.float() @ out.float().T).relu())


def test_ops_take_arrays_through_dlpack(where):
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    x, w = randn(where, 16, 64), randn(where, 64, 32)
    shift, factor = randn(where, 32), randn(where)
    tree = (ep.acc + ep.row(Foreign(shift))) * ep.scalar(Foreign(factor))
    out = tw.ops.gemm(Foreign(x), Foreign(w), epilogue=tree)
    assert isinstance(out, np.ndarray if where == "cpu" else torch.Tensor)
    assert_near(torch.as_tensor(out), (x.float() @ w.float() + shift) * factor)


@tw.kernel
def _scale(x, out, factor):
    start = tw.program_id() * 256
    out.store(start, factor * x.load(start, 256))


@tw.ops.custom_op("tilewright_tests::scale")
def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
    out = torch.empty_like(x, dtype=torch.float32)
    _scale[tw.cdiv(len(x), 256)](x, out, factor)
    return out


def test_a_wrapped_kernel_launches_nothing_on_fake_tensors():
    with FakeTensorMode():
        out = scale(torch.empty(1000, dtype=torch.float16), 3.0)
    assert (out.shape, out.dtype) == ((1000,), torch.float32)
    with pytest.raises((RuntimeError, ValueError), match="GPU"):  # Launches are on again.
        scale(torch.empty(1000), 3.0)


def test_a_wrapped_kernel_compiles(where, compiled):
    function = compiled(lambda x: scale(x + 1, 3.0) - 1)
    for size in (1000, 77):
        x = randn(where, size)
        assert_near(function(x), 3 * (x + 1).float() - 1)


@pytest.mark.gpu
@pytest.mark.parametrize("with_compiler", [False, True])
def test_side_streams_and_cuda_graphs(with_compiler):
    def model(x, w):
        hidden = tw.ops.linear_relu(tw.ops.gemm(x, w, alpha=0.1), w).view(1, 4, -1, 64) * 0.1
        return scale(tw.ops.attention(hidden, hidden, hidden, causal=True).flatten(), 2.0)

    run = torch.compile(model, fullgraph=True) if with_compiler else model
    x, w, stream = randn("cuda", 96, 256), randn("cuda", 256, 256), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10_000_000)  # A kernel on another stream would run before its input is there.
        x.normal_()
        aside = run(x, w)
    stream.synchronize()
    assert torch.equal(aside, model(x, w))

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = run(x, w)
    x.normal_()
    graph.replay()
    assert torch.equal(replayed, model(x, w))


def test_the_transformer_block_is_torchs(where, compiled, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    example = importlib.import_module("transformer_block")
    block, x = example.Block(width=128, heads=2).to(where, torch.float16), randn(where, 2, 12, 128)
    with torch.no_grad():
        out = compiled(example.ours)(block, x)
        assert_near(out, block.float()(x.float()))
