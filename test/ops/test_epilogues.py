"""Epilogues against float64. Operands are small integers, so that the product is exact."""

import math
import random

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tilewright as tw
from support.epilogues import GUARD, bf16, guarded, integers, pack, problem, run
from tilewright.ops import _arrays
from tilewright.ops import epilogue as ep
from tilewright.ops._products import gemm as _gemm
from tilewright.ops._products.config import Config
from tilewright.ops._products.plan import Plan
from tilewright.testing import Device


def test_the_linear_combination(device):
    a, b, product = problem(70, 72, batch=(2,))
    c, bias = integers(2, 70, 72, dtype=bf16), integers(72)
    alpha, beta = np.array([2, -1], np.float32), np.array(0.5, np.float16)
    out = run(device, a, b, None, c=c, alpha=alpha, beta=beta, bias=bias)
    np.testing.assert_array_equal(out, alpha[:, None, None] * product + 0.5 * c.astype(float) + bias)
    out = run(device, a, b, lambda: ep.relu, c=c[0], alpha=3, beta=-2.0)
    np.testing.assert_array_equal(out, np.maximum(3 * product - 2 * c[0].astype(float), 0))


@pytest.mark.parametrize("width", [64, 61])
def test_in_place(device, width):
    a, b, product = problem(70, width)
    c = integers(70, width, dtype=bf16)
    expected = product + c.astype(float)
    run(device, a, b, None, c=c, beta=1.0, out=c)
    np.testing.assert_array_equal(c.astype(float), expected)


def test_c_is_not_read_where_beta_is_zero(device):
    a, b, product = problem(64, 64)
    c, zero = np.full((64, 64), np.nan, np.float16), np.zeros(1, np.float32)
    for build, keywords in [
        (None, {"c": c, "beta": 0.0}),
        (None, {"c": c, "beta": zero}),
        (lambda zero: 0.0 * ep.source + ep.acc, {"c": c}),
        (lambda zero: ep.multiply_add(ep.source, ep.scalar(zero), ep.acc), {"c": c}),
        (lambda zero: ep.source * 5.0 + ep.acc, {}),
    ]:
        np.testing.assert_array_equal(run(device, a, b, build, zero, **keywords), product)
    assert np.isnan(run(device, a, b, lambda: 1e-30 * ep.source + ep.acc, c=c)).all()


@pytest.mark.parametrize("epilogue", [None, lambda acc: 1.0 * acc])
def test_c_with_no_beta_is_left_out_with_a_warning(epilogue):
    a, b, product = problem(64, 64)
    with pytest.warns(UserWarning, match="does not add c.*beta=1.0") as seen:
        out = tw.ops.gemm(a, b, c=np.ones((64, 64), np.float16), epilogue=epilogue)
    assert [warning.filename for warning in seen] == [__file__]
    np.testing.assert_array_equal(out, product)


@pytest.mark.parametrize("n, margin", [(256, 16), (77, 1), (3, 1)])
def test_masks(device, n, margin):
    a, b, product = problem(67, n)
    noise = integers(67, n)
    noise[::5, ::3] = np.nan
    (first, first_bits), (second, second_bits) = (
        guarded((67, -(-n // 8)), np.uint8, margin) for _ in range(2)
    )

    def build(noise, first, second):
        x = ep.acc + ep.matrix(noise)
        return ep.relu(x, mask=first) + ep.clamp(x, -4, 6.0, mask=second) + ep.relu(x, mask=None)

    x = product + noise
    assert (x == 0).any()
    np.testing.assert_array_equal(
        run(device, a, b, build, noise, first, second), 2 * np.maximum(x, 0) + x.clip(-4, 6)
    )
    bits = first_bits()
    np.testing.assert_array_equal(bits, pack(x >= 0))
    np.testing.assert_array_equal(second_bits(), pack((x >= -4) & (x <= 6)))

    def backward(bits, noise):
        defaults = ep.mask(None) + 2 * ep.mask(None, default=False) + ep.drelu(4, None)
        return ep.drelu(ep.acc + ep.matrix(noise), bits) + 100 * ep.mask(bits) + defaults

    np.testing.assert_array_equal(run(device, a, b, backward, bits, noise), np.where(x >= 0, x + 100, 0) + 5)


@pytest.mark.parametrize(
    "m, n, order", [(128, 64, "rows"), (67, 77, "rows"), (77, 24, "columns"), (1, 9, "rows")]
)
def test_masks_packed_along_m(device, m, n, order):
    a, b, product = problem(m, n, batch=(2,))
    noise = integers(m, n)
    noise[::5, ::3] = np.nan
    shape, turn = (-(-m // 8), n), (0, 1, 2) if order == "rows" else (0, 2, 1)
    down, down_bits = guarded(
        (2, *(shape if order == "rows" else shape[::-1])), np.uint8, 16 if n == 64 else 1
    )
    across, across_bits = guarded((2, m, -(-n // 8)), np.uint8)

    def build(noise, down, across):
        x = ep.acc + ep.matrix(noise)
        return ep.relu(x, mask=down) + ep.clamp(x, -4, 6.0, mask=across)

    x = product + noise
    out = run(device, a, b, build, noise, down.transpose(turn), across)
    np.testing.assert_array_equal(out, np.maximum(x, 0) + x.clip(-4, 6))
    bits = down_bits().transpose(turn)
    np.testing.assert_array_equal(bits, pack(x >= 0, -2))
    np.testing.assert_array_equal(across_bits(), pack((x >= -4) & (x <= 6)))

    out = run(device, a, b, lambda own, first: ep.drelu(ep.acc, own) + 100 * ep.mask(first), bits, bits[0])
    np.testing.assert_array_equal(out, np.where(x >= 0, product, 0) + 100 * (x[0] >= 0))


def test_a_mask_serves_the_transposed_product(device):
    a, b, product = problem(70, 40)
    bits = np.zeros((70, 5), np.uint8)
    run(device, a, b, lambda bits: ep.relu(ep.acc, mask=bits), bits)
    out = run(device, b.T, a.T, lambda bits: ep.drelu(ep.acc, bits), bits.T)
    np.testing.assert_array_equal(out, np.maximum(product, 0).T)


def test_types_and_rounding(device):
    a, b, product = problem(64, 64)
    outs = [
        np.zeros((64, 64), dtype)
        for dtype in (bf16, np.float32, ml_dtypes.float8_e4m3fn, np.int8, np.float64)
    ]

    def build(truncated, halves, quantised, floors, exact):
        x = ep.acc * 0.3
        return (
            ep.store(x, None),
            ep.store(x.to(tw.bfloat16, rounding="toward_zero"), truncated),
            ep.store(ep.multiply_add(ep.acc, 33.0, 0.25, compute=tw.float16), halves),
            ep.store(ep.acc * 16, quantised),
            ep.store(ep.relu(x, dtype=np.int8, rounding="down"), floors),
            ep.store(ep.apply(lambda x: x / 7, ep.acc, compute=tw.float64), exact),
        )

    x = product.astype(np.float32) * np.float32(0.3)
    np.testing.assert_array_equal(run(device, a, b, build, *outs), x)
    expected = [
        (x.view(np.uint32) & 0xFFFF0000).view(np.float32),
        (33 * product + 0.25).astype(np.float16),
        (16 * product).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn),
        np.floor(np.maximum(x, 0)),
        product / 7,
    ]
    for out, values in zip(outs, expected, strict=True):
        np.testing.assert_array_equal(out.astype(float), values.astype(float))


def test_gelu_is_as_good_as_float32(device):
    a, b, _ = problem(64, 64, 0)
    x = np.linspace(-12, 12, 4096, dtype=np.float32).reshape(64, 64)
    x[0, :3] = np.nan, np.inf, 1e30
    expected = x * np.vectorize(math.erfc)(-x.astype(float) / 2**0.5) / 2
    np.testing.assert_allclose(run(device, a, b, lambda x: ep.gelu(ep.matrix(x)), x), expected, 2e-7, 5e-7)


@pytest.mark.parametrize(
    "config, parts",
    [
        (Config(128, 128, ping_pong=True), 1),
        (Config(64, 256, cluster=(2, 1)), 1),
        (Config(64, 48, consumers=1), 1),
        (Config(64, 160, defer=True), 1),
        (Config(64, 112, consumers=1), 1),
        (Config(64, 64, consumers=1), 3),
    ],
    ids=["tall", "wide", "narrow chunks", "deferred", "unequal chunks", "split"],
)
@pytest.mark.parametrize("axis", [1, 0], ids=["along N", "along M"])
def test_every_shape_of_tile(device, monkeypatch, config, parts, axis):
    monkeypatch.setattr(_gemm, "choose", lambda problem: Plan.of(problem, config, parts))
    a, b, product = problem(136, 264, 136)
    c, other, bias = integers(136, 264, dtype=bf16), integers(136, 264, dtype=bf16, seed=2), integers(264)
    gate = integers(136, 264, seed=3) > 0
    bits, contents = guarded(pack(gate, axis).shape, np.uint8)

    def build(other, gate, bits):
        return ep.relu(ep.drelu(ep.acc, gate) + ep.matrix(other), mask=bits)

    x = np.where(gate, product + c.astype(float) + bias, 0) + other.astype(float)
    out = run(device, a, b, build, other, pack(gate, axis), bits, c=c, beta=1.0, bias=bias)
    np.testing.assert_array_equal(out, np.maximum(x, 0))
    np.testing.assert_array_equal(contents(), pack(x >= 0, axis))


@pytest.mark.parametrize("dtype", [bf16, np.float32, ml_dtypes.float8_e4m3fn])
def test_the_transposed_product(device, monkeypatch, dtype):
    def swapped(problem):
        assert problem.may_swap
        return Plan.of(problem, Config(64, 120, consumers=1, swap=True))

    monkeypatch.setattr(_gemm, "choose", swapped)
    a, b, product = problem(130, 80, batch=(2,))
    c, bias, column = integers(2, 130, 80, dtype=dtype), integers(80), integers(2, 130, seed=2)
    before, contents = guarded((2, 130, 80), np.float16)

    def build(column, before, other):
        return ep.relu(ep.store(ep.acc, before)) * ep.column(column) + ep.matrix(other)

    x = product + c.astype(float) + bias
    out = run(device, a, b, build, column, before, c[1], c=c, beta=1.0, bias=bias)
    np.testing.assert_array_equal(out, np.maximum(x, 0) * column[..., None] + c[1].astype(float))
    np.testing.assert_array_equal(contents(), x)


def test_masks_and_unaligned_matrices_rule_out_the_transposed_product(monkeypatch):
    problems = []
    monkeypatch.setattr(_gemm, "choose", problems.append)
    monkeypatch.setattr(_gemm, "_run", lambda *arguments: None)
    x, bits = np.empty((64, 64), bf16), np.empty((64, 8), np.uint8)
    for epilogue in (ep.relu(ep.acc, mask=bits), ep.mask(bits), ep.matrix(np.empty((64, 65), bf16)[:, 1:])):
        tw.ops.gemm(x, x, epilogue=epilogue)
    assert [problem.may_swap for problem in problems] == [False] * 3


@pytest.mark.parametrize(
    "case", ["residual", "layer", "mask along M", "gelu", "transposed", "odd rows", "odd width"]
)
def test_usual_epilogues_do_not_spill(monkeypatch, case):
    kernels = []
    monkeypatch.setattr(_arrays, "launch", lambda kernel, grid, *args: kernels.append(kernel.compile(*args)))
    x, bits = np.empty((4096, 4096), bf16), np.empty((4096, 512), np.uint8)
    keywords = {
        "residual": {"c": x, "beta": 1.0},
        "layer": {"c": x, "beta": 1.0, "bias": x[0], "epilogue": ep.relu(ep.acc, mask=bits)},
        "mask along M": {"c": x, "beta": 1.0, "epilogue": ep.relu(ep.acc, mask=bits.reshape(512, 4096))},
        "transposed": {"c": x.T, "beta": 1.0},
        "odd rows": {"c": np.empty((4096, 4097), bf16)[:, :-1], "beta": 1.0, "bias": x[0]},
        "odd width": {"c": x[:, :-1], "beta": 1.0, "bias": x[0, :-1], "out": np.empty_like(x)[:, :-1]},
        "gelu": {"bias": x[0], "epilogue": ep.gelu(ep.store(ep.acc, np.empty_like(x)))},
    }
    tw.ops.gemm(x, x[:, :-1] if case == "odd width" else x, **keywords[case])
    assert kernels[0].spill_bytes == 0


def soft_cap(x, cap):
    if cap > 0:
        return cap * tw.tanh(x / cap)
    return x


erf = np.vectorize(math.erf)
# Each node with its number of inputs and its meaning.
NODES = [
    (2, lambda x, y: x + y, np.add),
    (2, lambda x, y: x - y, np.subtract),
    (2, lambda x, y: x * ep.clamp(y, -2, 2), lambda x, y: x * np.clip(y, -2, 2)),
    (2, lambda x, y: x / (1 + ep.relu(y)), lambda x, y: x / (1 + np.maximum(y, 0))),
    (1, lambda x: -x, np.negative),
    (1, lambda x: ep.leaky_relu(x, 0.2), lambda x: np.where(x > 0, x, 0.2 * x)),
    (1, ep.gelu, lambda x: x * (1 + erf(x / 2**0.5)) / 2),
    (
        1,
        lambda x: ep.gelu(x, "tanh"),
        lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    ),
    (1, ep.silu, lambda x: x * (1 + np.tanh(x / 2)) / 2),
    (1, lambda x: ep.apply(soft_cap, x, 5.0), lambda x: 5 * np.tanh(x / 5)),
    (2, lambda x, y: ep.multiply_add(x, 0.5, y), lambda x, y: x * 0.5 + y),
    (
        3,
        lambda *xs: ep.apply(lambda x, y, z: max(x, y, z), *xs),
        lambda x, y, z: np.maximum(np.maximum(x, y), z),
    ),
]


@pytest.mark.parametrize("seed", range(6))
def test_random_trees(device, seed):
    check_random_tree(device, seed)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(6, 30))
def test_more_random_trees(seed):
    check_random_tree(Device(is_gpu=True), seed)


def check_random_tree(device, seed):
    chance = random.Random(seed)
    limit = 1200 if device.is_gpu else 200
    m, n = (chance.choice([1, 8]) * chance.randint(1, limit // 8) for _ in range(2))
    batch = chance.choice([(), (2,)])
    a, b, product = problem(m, n, chance.choice([0, 8, 40, 64 if chance.random() < 0.7 else 2048]), batch)
    arrays, leaves, values = [], [], [product / 8]
    for leaf, shape, spread in [
        (ep.scalar, (), np.s_[..., None, None]),
        (ep.row, (n,), np.s_[..., None, :]),
        (ep.column, (m,), np.s_[..., None]),
        (ep.matrix, (m, n), np.s_[...]),
        (ep.matrix, (m, n), np.s_[...]),
    ]:
        dtype = chance.choice([np.float32, bf16, np.float16, ml_dtypes.float8_e5m2, np.int8])
        array = integers(*chance.choice([(), batch]), *shape, dtype=dtype, seed=len(arrays))
        arrays.append(
            np.asfortranarray(array) if len(shape) == 2 and chance.random() < 0.2 else np.asarray(array)
        )
        leaves.append(leaf)
        values.append(array.astype(float)[spread])
    plan = []
    for _ in range(chance.randint(3, 8)):
        count, node, meaning = chance.choice(NODES)
        picks = [len(values) - 1 if plan else 0, *(chance.randrange(len(values)) for _ in range(count - 1))]
        plan.append((node, picks))
        values.append(meaning(*(values[i] for i in picks)))
    stored, margin = chance.randrange(len(values)), chance.choice([1, 16])
    (aux, aux_contents), (out, out_contents) = (guarded(product.shape, np.float32, margin) for _ in range(2))

    def build(aux, *arrays):
        nodes = [ep.acc / 8, *(leaf(array) for leaf, array in zip(leaves, arrays, strict=True))]
        for node, picks in plan:
            nodes.append(node(*(nodes[i] for i in picks)))
        return nodes[-1], ep.store(nodes[stored], aux)

    run(device, a, b, build, aux, *arrays, out=out)
    for contents, expected in ((out_contents, values[-1]), (aux_contents, values[stored])):
        np.testing.assert_allclose(contents(), np.broadcast_to(expected, product.shape), rtol=1e-4, atol=1e-4)


def test_a_relu_layer_matches_autograd(device):
    torch = pytest.importorskip("torch")
    x, first, second = (integers(*shape, dtype=bf16) / bf16(4) for shape in ((100, 48), (48, 136), (136, 40)))
    bias, gradient = integers(136) + 1 / 32, integers(100, 40, dtype=bf16)  # Nothing is exactly 0.
    bits = np.zeros((100, 17), np.uint8)

    hidden = run(device, x, first, lambda bits: ep.relu(ep.acc, mask=bits), bits, bias=bias)
    before = run(device, gradient, second.T, lambda bits: ep.drelu(ep.acc, bits), bits, out_dtype=bf16)
    ours = (
        hidden,
        run(device, before, first.T, None),
        run(device, x.T, before, None),
        before.astype(float).sum(0),
    )

    tensors = [torch.tensor(array.astype(float), requires_grad=True) for array in (x, first, bias)]
    activations = torch.relu(tensors[0] @ tensors[1] + tensors[2])
    (activations @ torch.tensor(second.astype(float))).backward(torch.tensor(gradient.astype(float)))
    for mine, theirs in zip(ours, [activations.detach(), *(tensor.grad for tensor in tensors)], strict=True):
        np.testing.assert_array_equal(mine, theirs.numpy())


def test_bad_epilogues():
    a, b, _ = problem(16, 24)
    wide, bits = np.zeros((16, 48), np.float32), np.zeros((16, 3), np.uint8)
    for kind, pattern, tree in [
        (TypeError, "wrap an array in", lambda: ep.acc + wide),
        (TypeError, "wrap an array in", lambda: wide * ep.acc),
        (TypeError, "build it from tw.ops.epilogue", lambda: "relu"),
        (TypeError, "no truth value", lambda: ep.acc if ep.acc else 0),
        (TypeError, "a row is a list", lambda: ep.row([1.0] * 24)),
        (ValueError, r"a row has the shape \(16,\).*must be \(24,\)", lambda: ep.row(wide[:, 0])),
        (
            ValueError,
            r"must be \(16, 3\).*along N, or \(2, 24\).*along M",
            lambda: ep.relu(ep.acc, mask=bits[:, :2]),
        ),
        (TypeError, "make it uint8", lambda: ep.mask(bits.view(np.int8))),
        (ValueError, "choose from 'nearest_even'", lambda: ep.acc.to(tw.float16, rounding="rn")),
        (ValueError, "pass dtype= too", lambda: ep.relu(ep.acc, rounding="up")),
        (ValueError, "a stored mask overlaps a mask", lambda: ep.relu(ep.mask(bits), mask=bits)),
        (ValueError, "overlaps a matrix", lambda: ep.store(ep.matrix(wide[:, 1:25]), wide[:, 24:])),
        (ValueError, "overlaps a;", lambda: ep.store(ep.acc, a[:, :24])),
        (ValueError, "a stored output has a negative stride", lambda: ep.store(ep.acc, wide[::-1, :24])),
        (ValueError, "elements overlap", lambda: ep.store(ep.acc, as_strided(wide, (16, 24), (16, 4)))),
        (TypeError, "do not compare", lambda: (ep.acc == 0) * ep.acc),
        (TypeError, "do not compare", lambda: (ep.acc != 0) * ep.acc),
        (TypeError, "do not compare", lambda: ep.acc > 0),
        (TypeError, "no option 'round'", lambda: ep.relu(ep.acc, mask=bits, round="up")),
        (TypeError, r"pass ep.apply\(function", lambda: tw.exp),
        (tw.CompileError, "keep it elementwise", lambda: ep.apply(lambda x: tw.sum(x, axis=1), ep.acc)),
        (tw.CompileError, "from the shapes", lambda: ep.apply(lambda x: x.reshape(-1), ep.acc)),
        (TypeError, "returns nothing", lambda: lambda acc: None),
        (ValueError, "over 256 nodes", lambda: sum([ep.acc] * 2000)),
        (tw.CompileError, "test_epilogues.py.*tw.exp", lambda: ep.apply(lambda x: math.exp(x), ep.acc)),
        (tw.CompileError, "must return one tile", lambda: ep.apply(lambda x: (x, x), ep.acc)),
    ]:
        with pytest.raises(kind, match=pattern):
            tw.ops.gemm(a, b, epilogue=tree())
    tw.ops.gemm(a, b, epilogue=ep.store(ep.matrix(wide[:, :24]) + 1, wide[:, 24:]))
    assert (wide[:, 24:] == 1).all()


def in_a_loop(x, count):
    for _ in range(count.to(tw.int32)):
        x = x - tw.max(x)
    return x


@pytest.mark.parametrize(
    ("function", "what"),
    [
        (lambda x, _: x / tw.sum(x, axis=1, keepdims=True), "a reduction"),
        (in_a_loop, "a reduction"),
        (lambda x, _: tw.cumsum(2 * x), "a scan"),
        (lambda x, _: x.T, "a transpose"),
        (lambda x, _: x - x[:, :1], "a slice"),
        (lambda x, _: tw.dot(x, tw.full((x.shape[1], 64), 1.0)), "a product"),
        (lambda x, _: tw.gather(x, tw.zeros(x.shape, tw.int32), 1), "a gather"),
    ],
)
def test_a_function_cannot_mix_the_elements_of_a_chunk(function, what):
    a, b = integers(8, 16, dtype=np.float16), integers(16, 128, dtype=np.float16)
    with pytest.raises(tw.CompileError, match=rf"^\S*test_epilogues.py.*cannot use {what}"):
        tw.ops.gemm(a, b, epilogue=ep.apply(function, ep.acc, 2))


def test_a_function_may_use_a_table_of_its_own():
    def look_up(x):
        table = tw.broadcast_to(tw.cumsum(tw.arange(8))[None, :], (x.shape[0], 8))
        return tw.gather(table, x.to(tw.int32) & 7, 1)

    a, b = integers(8, 16, dtype=np.float16), integers(16, 128, dtype=np.float16)
    out = tw.ops.gemm(a, b, epilogue=ep.apply(look_up, ep.acc))
    assert (out == np.arange(8).cumsum()[(a @ b).astype(int) & 7]).all()


def test_outputs_with_rows_under_16_bytes(device):
    a, b = integers(8, 16, dtype=np.float16), integers(16, 3, dtype=np.float16)
    out, before = (np.full((8, 16), GUARD, np.float16) for _ in range(2))

    def gemm(a, b, out, before):
        tw.ops.gemm(a, b, out=out[:, :3], epilogue=ep.relu(ep.store(ep.acc, before[:, :3])))

    device.call(gemm, a, b, out, before)
    assert (before[:, :3] == a @ b).all() and (out[:, :3] == np.maximum(a @ b, 0)).all()
    assert (before[:, 3:] == GUARD).all() and (out[:, 3:] == GUARD).all()
