"""The gradients of `gemm`, `grouped_gemm` and `linear` against torch's in float64."""

import contextlib
import gc
import weakref

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

import tilewright as tw
from support.tensors import randn
from tilewright.ops import epilogue as ep

with_and_without_compiler = pytest.mark.parametrize("with_compiler", [False, True])


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    scale = float(expected.detach().abs().max()) if expected.numel() else 0
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=4e-3 * scale)


def check(ours, torchs, inputs, rows=slice(None)):
    """`rows` of the result are written. The gradient of the others is NaN, and must not matter."""
    wide = [x.detach().double().requires_grad_(x.requires_grad) for x in inputs]
    out, expected = ours(*inputs), torchs(*wide)
    assert_close(out[rows], expected)
    gradient = torch.full_like(out, torch.nan).detach()
    gradient[rows] = torch.randn_like(expected).to(out.dtype)
    needy, wide = ([x for x in tensors if x.requires_grad] for tensors in (inputs, wide))
    results = torch.autograd.grad(out, needy, gradient)
    for actual, wanted in zip(
        results, torch.autograd.grad(expected, wide, gradient[rows].double()), strict=True
    ):
        assert_close(actual, wanted)
    return results


def gated(activation):
    return lambda x: activation(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1]


def reglu(x):
    gate, up = ep.pair(x)
    return up * ep.relu(gate)


ACTIVATIONS = {
    "none": (None, lambda x: x),
    "relu": (ep.relu, F.relu),
    "leaky_relu": (lambda x: ep.leaky_relu(x, -0.25), lambda x: F.leaky_relu(x, -0.25)),
    "clamp": (lambda x: ep.clamp(x, -1, 2), lambda x: x.clamp(-1, 2)),
    "gelu": (ep.gelu, F.gelu),
    "gelu_tanh": (lambda x: ep.gelu(x, "tanh"), lambda x: F.gelu(x, approximate="tanh")),
    "silu": (ep.silu, F.silu),
    "swiglu": (ep.swiglu, gated(F.silu)),
    "geglu": (ep.geglu, gated(F.gelu)),
    "reglu": (reglu, gated(F.relu)),
}


def exact(where, *shape):
    """Sums of these are exact in float16, so that both sides see a kink in the same place."""
    return (torch.randint(-2, 3, shape, device=where).half() / 2).requires_grad_()


@pytest.mark.parametrize(
    "name, with_compiler",
    [
        *((name, False) for name in ACTIVATIONS),
        *((name, True) for name in ("none", "relu", "swiglu")),
    ],
)
def test_each_activation(where, compiled, name, with_compiler):
    epilogue, activation = ACTIVATIONS[name]

    def ours(x, w, bias, c):
        return tw.ops.gemm(x, w.T, bias=bias, c=c, alpha=0.5, beta=-2.0, epilogue=epilogue)

    inputs = [exact(where, *shape) for shape in [(24, 32), (48, 32), (48,), (24, 48)]]
    results = check(
        compiled(ours) if with_compiler else ours,
        lambda x, w, bias, c: activation(0.5 * x @ w.T + bias - 2 * c),
        inputs,
    )
    assert results[1].is_contiguous()  # So autograd takes it as it is.


@pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "silu"])
def test_slopes_are_as_good_as_float32(where, name):
    x = (
        torch.cat([torch.linspace(-12, 12, 1020), torch.tensor([0, -3e38, 3e38, 1e20])])
        .view(16, 64)
        .to(where)
    )
    a, wide = randn(where, 16, 0), x.double().requires_grad_()
    out = tw.ops.gemm(
        a,
        randn(where, 0, 64),
        c=x.requires_grad_(),
        beta=1,
        epilogue=ACTIVATIONS[name][0],
        out_dtype=tw.float32,
    )
    out.sum().backward()
    ACTIVATIONS[name][1](wide).sum().backward()
    torch.testing.assert_close(x.grad.double(), wide.grad, rtol=0, atol=3e-6)


@with_and_without_compiler
def test_sums_of_arrays_around_an_activation(where, compiled, with_compiler):
    def ours(x, w, row, column, matrix, scalar):
        inside = ep.acc / 4 + ep.row(row) - 3 * ep.column(column) + 1
        after = ep.multiply_add(0.5, ep.source, ep.scalar(scalar)) - ep.matrix(matrix) + ep.row(row)
        return tw.ops.gemm(x, w, c=matrix, epilogue=2 * ep.gelu(inside) + after + 0.125 * ep.acc)

    def torchs(x, w, row, column, matrix, scalar):
        return 2 * F.gelu(x @ w / 4 + row - 3 * column[..., None] + 1) - matrix / 2 + scalar + row + x @ w / 8

    shapes = [(2, 24, 32), (32, 48), (48,), (2, 24), (24, 48), ()]
    check(compiled(ours) if with_compiler else ours, torchs, [randn(where, *s, grad=True) for s in shapes])


@pytest.mark.parametrize(
    "left, right",
    [((2,), (2,)), ((), (2,)), ((2,), (1,)), ((1,), (2,)), ((1,), ()), ((0,), ()), ((1,), (0,))],
)
def test_batches(where, left, right):
    inputs = [randn(where, *s, grad=True) for s in [(*left, 32, 24), (*right, 32, 48), (1, 48)]]
    check(lambda x, w, bias: tw.ops.gemm(x.mT, w, bias=bias), lambda x, w, bias: x.mT @ w + bias, inputs)


def test_what_is_no_tensor_is_named():
    x, ends = randn("cpu", 16, 16, grad=True), torch.tensor([16], dtype=torch.int32)
    for message, call in {
        "a is a ndarray": lambda: tw.ops.gemm(np.ones((16, 16), np.float16), x),
        "out is a list": lambda: tw.ops.gemm(x, x, out=[0.0]),
        "rows is a list": lambda: tw.ops.grouped_gemm(x, x[None], ends, rows=[0], epilogue=ep.silu),
    }.items():
        with pytest.raises(TypeError, match=f"{message}.*pass a torch tensor"):
            call()


@pytest.mark.parametrize("needy", range(3))
def test_only_what_is_needed_is_saved(where, needy):
    inputs, saved = [randn(where, *s, grad=i == needy) for i, s in enumerate([(24, 32), (48, 32), (48,)])], []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: (saved.append(x.shape), x)[1], lambda x: x):
        tw.ops.linear(*inputs)
    assert saved == [[(48, 32)], [(24, 32)], []][needy]
    check(tw.ops.linear, F.linear, inputs)


ENDS = [9, 9, 3, 30, 37]  # An empty group, an end that falls, and rows that are in no group.


def by_groups(a, b, bias):
    groups = torch.tensor([0] * 9 + [3] * 21 + [4] * 7, device=a.device)
    return torch.einsum("rk,rkn->rn", a[:37], b[groups]) * 0.5 + (bias[groups] if bias.ndim == 2 else bias)


@pytest.mark.parametrize("name, with_compiler", [("none", False), ("swiglu", False), ("swiglu", True)])
def test_groups(where, compiled, with_compiler, name):
    (epilogue, activation), ends = ACTIVATIONS[name], torch.tensor(ENDS, dtype=torch.int32, device=where)

    def ours(a, b, bias, c):
        return tw.ops.grouped_gemm(a, b.mT, ends, alpha=0.5, bias=bias, c=c, beta=1.0, epilogue=epilogue)

    shapes = [(48, 32), (5, 64, 32), (64,) if epilogue else (5, 64), (48, 64)]
    check(
        compiled(ours) if with_compiler else ours,
        lambda a, b, bias, c: activation(by_groups(a, b.mT, bias) + c[:37]),
        [randn(where, *shape, grad=True) for shape in shapes],
        slice(37),
    )


@with_and_without_compiler
def test_gathered_and_scattered_groups(where, compiled, with_compiler):
    ends = torch.tensor(ENDS, dtype=torch.int32, device=where)
    rows, out_rows = torch.randint(-1, 13, (48,), device=where), torch.randperm(48, device=where).int()

    def ours(a, b, bias):
        return tw.ops.grouped_gemm(
            a, b, ends, rows=rows, out_rows=out_rows, alpha=0.5, bias=bias, epilogue=ep.relu
        )

    def torchs(a, b, bias):
        return by_groups(F.pad(a, (0, 0, 0, 1))[rows], b, bias).relu()  # Rows -1 and 12 are zeros.

    inputs = [exact(where, *shape) for shape in [(12, 32), (5, 32, 64), (5, 64)]]
    check(compiled(ours) if with_compiler else ours, torchs, inputs, out_rows[:37].long())


@pytest.mark.parametrize(
    "x, weight, bias",
    [
        ((2, 3, 4, 32), (48, 32), (48,)),
        ((32,), (48, 32), None),
        ((24, 32), (32,), ()),
        ((2, 12, 32), (48, 32), (1,)),
        ((24, 32), (48, 32), (24, 48)),
        ((0, 32), (48, 32), (48,)),
        ((24, 0), (48, 0), (48,)),
    ],
)
def test_linear_takes_what_torchs_does(where, x, weight, bias):
    def torchs(x, weight, bias=0):
        return F.linear(x, weight) + bias

    inputs = [randn(where, *shape, grad=True) for shape in (x, weight, bias) if shape is not None]
    check(tw.ops.linear, torchs, inputs)
    with torch.no_grad():
        assert_close(tw.ops.linear(*inputs), torchs(*(x.double() for x in inputs)))


def test_linear_takes_numpy_arrays():
    x, weight = np.ones((2, 3, 32), np.float16), np.ones((48, 32), np.float16)
    np.testing.assert_array_equal(tw.ops.linear(x, weight, np.ones(1, np.float32)), np.full((2, 3, 48), 33))
    for kind, pattern, arguments in [
        (ValueError, r"x is \(2, 3, 32\) and weight \(32, 48\)", (x, weight.T)),
        (ValueError, r"bias is \(32,\), but the result is \(2, 3, 48\)", (x, weight, weight[0])),
        (TypeError, "make both float16 or both bfloat16", (x.astype(np.float32), weight.astype(np.float32))),
        (TypeError, "weight is a list", (x, [1.0])),
    ]:
        with pytest.raises(kind, match=pattern):
            tw.ops.linear(*arguments)


@with_and_without_compiler
def test_linear_under_autocast_for_any_length(where, compiled, with_compiler):
    layer = torch.nn.Linear(32, 48, device=where)
    ours = compiled(tw.ops.linear, dynamic=True) if with_compiler else tw.ops.linear
    for length in (12, 20):
        x = torch.randn(2, length, 32, device=where, requires_grad=True)
        with (
            torch.autocast(where, torch.float16),
            torch.compiler.set_stance("fail_on_recompile" if length == 20 else "default"),
        ):
            results = ours(x, layer.weight, layer.bias).relu_(), layer(x).relu_()
        torch.testing.assert_close(*results, rtol=0.01, atol=0.01)
        gradients = [torch.autograd.grad(y.float().square().sum(), [x, *layer.parameters()]) for y in results]
        torch.testing.assert_close(*gradients, rtol=0.01, atol=0.03)


def test_a_plain_product_has_a_second_derivative(where):
    def slope(linear):
        return lambda x, w: torch.autograd.grad(linear(x, w).square().sum() / 64, x, create_graph=True)[0]

    inputs = [randn(where, *shape, grad=True) for shape in [(24, 32), (48, 32)]]
    check(slope(tw.ops.linear), slope(F.linear), inputs)


@pytest.mark.parametrize("epilogue", [ep.silu, ep.relu])
@pytest.mark.parametrize("is_dispatched", [False, True])
def test_a_second_derivative_through_an_activation_is_refused(where, epilogue, is_dispatched):
    x = randn(where, 16, 16, grad=True)
    with FlopCounterMode(display=False) if is_dispatched else contextlib.nullcontext():
        out = tw.ops.gemm(x, x, epilogue=epilogue)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(torch.autograd.grad(out.square().sum(), x, create_graph=True)[0].sum(), x)


def halve(x):
    return x / 2


REFUSED = {
    "this epilogue": lambda x: tw.ops.gemm(x, x, epilogue=ep.apply(halve, ep.acc)),
    "this epilogue;": lambda x: tw.ops.gemm(x, x, epilogue=ep.relu(ep.silu(ep.acc))),
    "this epilogue; it": lambda x: tw.ops.gemm(x.detach(), x.detach(), epilogue=ep.acc * ep.row(x[0])),
    "a tensor as alpha": lambda x: tw.ops.gemm(x, x, alpha=x[0, 0]),
    "a_scale or b_scale": lambda x: tw.ops.gemm(x, x, a_scale=x[0, 0].float()),
    "fp8": lambda x: tw.ops.gemm(x.to(torch.float8_e4m3fn), x.detach().to(torch.float8_e4m3fn).T),
    "an epilogue that stores a mask": lambda x: tw.ops.gemm(
        x, x, epilogue=ep.relu(ep.swiglu(ep.acc), mask=x.new_empty((16, 1), dtype=torch.uint8))
    ),
}


@pytest.mark.parametrize(
    "what, with_compiler",
    [*((what, False) for what in REFUSED), *((what, True) for what in [*REFUSED][3::3])],
)
def test_all_else_is_refused(where, compiled, with_compiler, what):
    out = (compiled(REFUSED[what]) if with_compiler else REFUSED[what])(randn(where, 16, 16, grad=True))
    with pytest.raises(NotImplementedError, match=f"tw.ops.gemm has no backward for {what}"):
        out.sum().backward()


@pytest.mark.parametrize("is_dispatched", [False, True])
def test_no_tensor_waits_for_the_garbage_collector(where, is_dispatched):
    def step():
        x, c = randn(where, 16, 16, grad=True), randn(where, 16, 16)
        with FlopCounterMode(display=False) if is_dispatched else contextlib.nullcontext():
            out = tw.ops.gemm(x, x, c=c, beta=1.0, epilogue=ep.silu)
        out.sum().backward()
        return [weakref.ref(tensor) for tensor in (x, c, out)]

    for _ in range(4):  # Compiling, and recording a call, may leave garbage.
        step()
    gc.disable()
    try:
        assert [tensor() for tensor in step()] == [None] * 3
    finally:
        gc.enable()


def test_4bit_weights_compile_but_have_no_backward_and_are_not_saved(where, compiled):
    codes, ends = torch.randint(16, (2, 128, 128), device=where), torch.tensor([5, 16], device=where).int()
    one, both = (
        tw.ops.pack_4bit(part, torch.full_like(part[..., :1, :], 1 / 16, dtype=torch.half))
        for part in (codes[0], codes)
    )

    def model(x):
        return tw.ops.gemm(x, one, epilogue=ep.swiglu), tw.ops.grouped_gemm(x, both, ends)

    x, weights = randn(where, 16, 128, grad=True), (codes.double() - 8) / 16
    expected = (
        gated(F.silu)(x.double() @ weights[0]),
        torch.cat([x[:5].double() @ weights[0], x[5:].double() @ weights[1]]),
    )
    for run in (model, compiled(model)):
        for out, wanted in zip(run(x), expected, strict=True):
            assert_close(out, wanted)
        with pytest.raises(NotImplementedError, match="no backward for 4-bit weights"):
            out.sum().backward()
    with pytest.raises(NotImplementedError, match="cannot hold 4-bit weights"):
        torch.jit.trace(model, x)


def test_new_options_compile(where, compiled):
    def model(x, w, ends, scale):
        sums, narrow = x.new_empty(x.shape[0], dtype=torch.float32), x.to(torch.float8_e4m3fn)
        return (
            tw.ops.gemm(x, w[0], epilogue=ep.store_sum(ep.geglu(ep.acc), sums, -1), batch_invariant=True),
            sums,
            tw.ops.gemm(narrow, narrow.T, a_scale=scale[:, None], b_scale=scale[0]),
            tw.ops.grouped_gemm(x, w, ends, out=x.new_zeros(30, 48), out_rows=ends.new_ones(24).cumsum(0)),
        )

    ends = torch.tensor([5, 24], dtype=torch.int32, device=where)
    inputs = randn(where, 24, 32), randn(where, 2, 32, 48), ends, randn(where, 24).float()
    torch.testing.assert_close(compiled(model)(*inputs), model(*inputs), rtol=0, atol=0)
