"""Products with 4-bit weights against float64, with guard bands around the output."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support.products import BF16, GUARD, among_nans, assert_guarded, guarded, swiglu
from tilewright.ops import epilogue as ep
from tilewright.ops._products.fourbit import choice, launch
from tilewright.ops._products.fourbit.tiling import Tiling
from tilewright.testing import Device

KINDS = ["128", "64 zeros", "32", "all zeros", "mxfp4"]


def weights(random, shape, kind, scale_type=BF16, exact=False):
    """The arguments of pack_4bit, and the weights in float64. `exact` scales are powers of two."""
    *front, k, n = shape
    codes = random.integers(0, 16, shape)
    group = {"all": k, "mxfp4": 32}.get(kind.split()[0]) or int(kind.split()[0])
    exponents = random.integers(-5, -1, (*front, k // group, n))
    if kind == "mxfp4":
        values = codes.astype(np.uint8).view(ml_dtypes.float4_e2m1fn).astype(float)
        arguments = {"codes": codes, "scales": (127 + exponents).astype(np.uint8), "format": "mxfp4"}
        return arguments, values * 2.0 ** exponents.repeat(32, -2)
    scales = 2.0**exponents * random.choice([-1, 1], exponents.shape)
    scales = (scales if exact else scales * random.uniform(0.5, 1, scales.shape)).astype(scale_type)
    zeros = random.integers(-1, 17, scales.shape) if "zeros" in kind else None
    values = codes - (8 if zeros is None else zeros.repeat(group, -2))
    return {"codes": codes, "scales": scales, "zeros": zeros}, values * scales.astype(float).repeat(group, -2)


def multiply(device, packing, a, *others, **keywords):
    def call(a, codes, scales, zeros, *others, **keywords):
        b = tw.ops.pack_4bit(codes, scales, zeros, format=packing.get("format", "uint4"))
        return (tw.ops.grouped_gemm if others else tw.ops.gemm)(a, b, *others, **keywords)

    arrays = packing["codes"], packing["scales"], packing.get("zeros")
    return device.call(call, a, *arrays, *others, **keywords)


def assert_close(out, expected, a, b, gain=1.0):
    """Allows for rounding each weight and its scale to the type of `a`, and the result to its own."""
    spread = np.sqrt(
        np.max(np.nan_to_num(a.astype(float)) ** 2 @ np.max(b.reshape(-1, *b.shape[-2:]) ** 2, 0))
    )
    slack = 2 * gain * spread * float(ml_dtypes.finfo(a.dtype).eps)
    limits = ml_dtypes.finfo(out.dtype)  # A gate's product may overflow float16.
    got, expected = (x.astype(float).clip(float(limits.min), float(limits.max)) for x in (out, expected))
    np.testing.assert_allclose(got, expected, float(limits.eps), slack)


def force(monkeypatch, tiling):
    monkeypatch.setattr(launch, "choose", lambda problem: choice.planned(problem, tiling))


def check(device, random, shape, kind, dtype=BF16, scale_type=BF16, is_gated=False, **layout):
    (m, n, k), (packing, b) = shape, weights(random, shape[:0:-1], kind, scale_type)
    a, bias = among_nans(random, (m, k), dtype, **layout), random.standard_normal(n).astype(np.float32)
    expected, (whole, out) = a.astype(float) @ b + bias, guarded((m, n // (1 + is_gated)), dtype, **layout)
    multiply(device, packing, a, out=out, bias=bias, epilogue=ep.swiglu if is_gated else None)
    gain = 2 * np.abs(expected).max() if is_gated else 1
    assert_close(out, swiglu(expected) if is_gated else expected, a, b, gain)
    assert_guarded(whole, out)


@pytest.mark.parametrize(
    ("tiling", "shape", "kind"),
    [
        (Tiling(1, 1, depth=2, resident=2), (1, 88, 1152), "128"),
        (Tiling(16, 2, consumers=4, depth=2), (21, 100, 2112), "64 zeros"),
        (Tiling(8, 1, consumers=5, depth=1), (7, 200, 1664), "128"),
        (Tiling(16, 2, consumers=3, depth=1), (16, 200, 1664), "32"),
        (Tiling(16, 2, depth=1, resident=2), (16, 328, 544), "mxfp4"),
        (Tiling(8, 1, depth=2, paired=True, resident=2), (3, 96, 256), "32"),
        (Tiling(16, 1, consumers=4, depth=1, paired=True), (9, 200, 700), "all zeros"),
        (Tiling(32, consumers=1, swap=True), (40, 200, 1152), "128"),
        (Tiling(256, swap=True), (264, 392, 160), "mxfp4"),
        (Tiling(128, swap=True, paired=True), (130, 320, 256), "64 zeros"),
        (Tiling(192), (200, 136, 96), "32"),
        (Tiling(64, consumers=1, paired=True), (70, 138, 128), "128"),
    ],
    ids=[
        *("one unit", "four consumers", "five", "three", "side by side", "thin gate", "gate within a unit"),
        *("one consumer", "widest", "gate", "turned back", "gate turned back"),
    ],
)
@pytest.mark.filterwarnings("error:.*spills")
def test_each_tiling(device, monkeypatch, tiling, shape, kind):
    force(monkeypatch, tiling)
    check(device, np.random.default_rng(0), shape, kind, is_gated=tiling.paired)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("dtype", "m"), [(BF16, 8), (np.float16, 16), (np.float16, 72), (BF16, 72)])
def test_small_integers_are_exact(device, kind, dtype, m):
    random = np.random.default_rng(1)
    packing, b = weights(random, (256, 40), kind, dtype, exact=True)
    a = random.integers(-2, 3, (m, 256)).astype(dtype)
    np.testing.assert_array_equal(multiply(device, packing, a, out_dtype=np.float32), a.astype(float) @ b)


def random_case(random, largest):
    kind = random.choice(KINDS)
    m = int(random.integers(1, random.choice([9, 17, 65, largest])))
    n, k = (int(x) for x in random.integers(1, largest, 2))
    k += (
        -k % {"all": 1, "mxfp4": 32}.get(kind.split()[0], 0)
        if kind[0].isalpha()
        else -k % int(kind.split()[0])
    )
    is_gated = random.random() < 0.3
    return {
        "shape": (m, n + is_gated * (n % 2), k),
        "kind": kind,
        "dtype": random.choice([BF16, np.float16]),
        "scale_type": random.choice([BF16, np.float16, np.float32, np.float64]),
        "is_gated": is_gated,
        "transposed": random.random() < 0.2,
        "padding": random.choice([None, None, 0, 3]),
    }


@pytest.mark.parametrize("seed", range(8))
def test_random_shapes(device, seed):
    random = np.random.default_rng(seed)
    check(device, random, **random_case(random, 2500 if device.is_gpu else 300))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["128", "mxfp4"])
@pytest.mark.parametrize("shape", [(1, 4096, 2048), (16, 9000, 1280), (1100, 4608, 512)])
def test_many_tiles_for_each_block(shape, kind):
    check(Device(is_gpu=True), np.random.default_rng(0), shape, kind)


@pytest.mark.parametrize(("kind", "m"), [("64 zeros", 4), ("128", 70), ("mxfp4", 70)])
@pytest.mark.parametrize("exponent", [-60, 40])
def test_scales_that_float16_cannot_hold(device, kind, m, exponent):
    random = np.random.default_rng(2)
    packing, b = weights(random, (128, 16), kind, np.float32, exact=True)
    scales = packing["scales"]
    scales[...] = scales.astype(int) + exponent if kind == "mxfp4" else scales * 2.0**exponent
    a = random.integers(-2, 3, (m, 128)).astype(np.float16)
    out = multiply(device, packing, a, out_dtype=np.float32)
    np.testing.assert_array_equal(out, a.astype(float) @ b * 2.0**exponent)


def test_the_widest_zero_points_are_exact(device):
    codes, zeros = np.arange(32 * 256).reshape(32, 256) // 7 % 16, np.arange(-128, 128)[None]
    packing = {"codes": codes, "scales": np.ones((1, 256), BF16), "zeros": zeros}
    np.testing.assert_array_equal(multiply(device, packing, np.eye(32, dtype=BF16)), codes - zeros)


@pytest.mark.parametrize("m", [5, 70])
@pytest.mark.parametrize("has_mask", [False, True])
def test_epilogues(device, m, has_mask):
    random = np.random.default_rng(3)
    packing, b = weights(random, (2, 128, 72), "32", exact=True)
    a, c = (random.integers(-2, 3, shape).astype(BF16) for shape in ((2, m, 128), (2, m, 72)))
    a_scale, bits = np.full((m, 1), 2, np.float32), np.zeros((2, m, 9), np.uint8)
    sums, tops = np.zeros((2, m), np.float32), np.zeros((2, 72), np.float32)

    def call(a, codes, scales, c, a_scale, bits, sums, tops):
        result = ep.relu(ep.acc, mask=bits if has_mask else None)
        tree = result, ep.store_sum(result, sums, -1), ep.store_max(result, tops, -2)
        b = tw.ops.pack_4bit(codes, scales)
        return tw.ops.gemm(a, b, a_scale=a_scale, c=c, beta=1.0, epilogue=tree, out_dtype=np.float32)

    out = device.call(call, a, packing["codes"], packing["scales"], c, a_scale, bits, sums, tops)
    before = 2 * a.astype(float) @ b + c.astype(float)
    np.testing.assert_array_equal(out, np.maximum(before, 0))
    np.testing.assert_array_equal(sums, out.sum(-1))
    np.testing.assert_array_equal(tops, out.max(-2))
    np.testing.assert_array_equal(bits, has_mask * np.packbits(before >= 0, -1, "little"))


def test_one_matrix_serves_a_batch(device):
    random = np.random.default_rng(4)
    (packing, b), a = weights(random, (128, 24), "128", exact=True), random.integers(-2, 3, (3, 5, 128))
    np.testing.assert_array_equal(multiply(device, packing, a.astype(BF16), out_dtype=np.float32), a @ b)


def test_a_rows_bits_are_invariant(device):
    random = np.random.default_rng(5)
    (packing, _), a = weights(random, (512, 136), "128"), among_nans(random, (300, 512), BF16)
    whole, *parts = (
        multiply(device, packing, a[-m:], out_dtype=np.float32, batch_invariant=True) for m in (300, 1, 40)
    )
    for part in parts:
        np.testing.assert_array_equal(part, whole[-len(part) :])


@pytest.mark.parametrize("shape", [(0, 16, 128), (3, 0, 128), (3, 24, 0), (70, 24, 0)])
def test_empty_operands(device, shape):
    m, n, k = shape
    packing, _ = weights(np.random.default_rng(0), (k, n), "32")
    out = multiply(device, packing, np.ones((m, k), BF16), bias=np.ones(n, BF16))
    np.testing.assert_array_equal(out.astype(float), np.ones((m, n)), strict=True)


@pytest.mark.parametrize(
    ("sizes", "kind", "is_routed", "is_gated"),
    [
        ([3, 0, 19, 1], "128", False, False),
        ([0, 2, 1, 0, 4], "mxfp4", True, True),
        ([150, 0, 7, 131], "64 zeros", True, False),
        ([90, 140], "mxfp4", False, True),
    ],
)
def test_groups(device, sizes, kind, is_routed, is_gated):
    random = np.random.default_rng(6)
    ends, total, n, k = np.cumsum(sizes, dtype=np.int32), sum(sizes) + 5, 152, 640 if max(sizes) < 20 else 192
    packing, b = weights(random, (len(sizes), k, n), kind)
    a, bias = among_nans(random, (total, k), BF16), random.standard_normal((len(sizes), n)).astype(np.float32)
    rows, out_rows = random.integers(total, size=total) if is_routed else None, np.arange(total)
    gathered = a.astype(float)[rows] if is_routed else a.astype(float)
    if is_routed:
        rows[1], gathered[1], out_rows = total, 0, random.permutation(total)
    whole, out = guarded((total, n // (1 + is_gated)), BF16)
    routes = {"rows": rows, "out_rows": out_rows} if is_routed else {}
    multiply(device, packing, a, ends, out=out, bias=bias, epilogue=ep.swiglu if is_gated else None, **routes)
    parts = [x @ matrix + row for x, matrix, row in zip(np.split(gathered, ends), b, bias, strict=False)]
    expected = np.concatenate(parts)
    gain = 2 * np.abs(expected).max() if is_gated else 1
    assert_close(out[out_rows[: ends[-1]]], swiglu(expected) if is_gated else expected, a, b, gain)
    assert (out[out_rows[ends[-1] :]] == GUARD).all()
    assert_guarded(whole, out)


@pytest.mark.parametrize("total", [12, 200])
def test_ends_out_of_range_stay_inside(device, total):
    random = np.random.default_rng(7)
    (packing, b), a = weights(random, (4, 128, 24), "128"), among_nans(random, (total, 128), BF16)
    whole, out = guarded((total, 24), BF16)
    multiply(device, packing, a, np.array([-9, 7, 2, 2**31 - 1], np.int32), out=out)
    assert_close(out, np.concatenate([a[:7].astype(float) @ b[1], a[7:].astype(float) @ b[3]]), a, b)
    assert_guarded(whole, out)


CODES, SCALES = np.zeros((256, 8), np.uint8), np.ones((2, 8), np.float32)
E8M0 = np.full((8, 8), 127, np.uint8)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((CODES + 16, SCALES), ValueError, "codes run from 0 to 15, but one is 16"),
        ((CODES.astype(np.int8) - 8, SCALES), ValueError, "one is -8.*add 8"),
        ((CODES, SCALES, np.full((2, 8), 200)), ValueError, "zeros run from -128 to 127, but one is 200"),
        ((CODES, SCALES, np.ones((1, 8), int)), ValueError, r"zeros has the shape \(1, 8\).*\(2, 8\)"),
        ((CODES, np.ones((16, 8))), ValueError, r"\(16, 8\).*\(8, 8\) for groups of 32"),
        ((CODES[:200], SCALES), ValueError, r"pass \(1, 8\) for groups of all of K$"),
        ((CODES, SCALES.T), ValueError, r"\(2, 8\) for groups of 128"),
        ((CODES[0], SCALES[0]), ValueError, r"pass \[K, N\]"),
        ((CODES * 1.0, SCALES), TypeError, "codes has the dtype float64; pass integers"),
        ((CODES, SCALES, SCALES), TypeError, "zeros has the dtype float32; pass integers"),
        ((CODES, E8M0), TypeError, 'add format="mxfp4"'),
        ((CODES, 0.5), TypeError, "scales is a float"),
        ((CODES, SCALES, None, "nf4"), ValueError, "choose from 'uint4', 'mxfp4'"),
        ((CODES, SCALES, None, "mxfp4"), TypeError, "pass float8_e8m0fnu"),
        ((CODES, E8M0, E8M0, "mxfp4"), TypeError, "no zero points"),
        ((CODES, E8M0[:2], None, "mxfp4"), ValueError, r"pass \(8, 8\) for groups of 32"),
        ((CODES[:40], E8M0[:1], None, "mxfp4"), ValueError, "pad K to a multiple of 32"),
        ((CODES, E8M0 + 128, None, "mxfp4"), ValueError, "NaN"),
    ],
)
def test_mistakes_in_packing(arguments, error, message):
    with pytest.raises(error, match=message):
        tw.ops.pack_4bit(*arguments[:3], format=(*arguments[3:], "uint4")[0])


def test_mistakes_in_products():
    a, b = np.ones((4, 256), BF16), tw.ops.pack_4bit(CODES, SCALES)
    with pytest.raises(TypeError, match="float32, but b is 4-bit weights; make a float16 or bfloat16"):
        tw.ops.gemm(a.astype(np.float32), b)
    with pytest.raises(ValueError, match=r"cannot multiply \(4, 128\) by \(256, 8\)"):
        tw.ops.gemm(a[:, :128], b)
    with pytest.raises(ValueError, match=r"\[groups, K, N\]"):
        tw.ops.grouped_gemm(a, b, np.array([4], np.int32))
    with pytest.raises(ValueError, match="changes along K"):
        tw.ops.gemm(a, b, a_scale=np.ones((4, 2), np.float32))
    with pytest.raises(TypeError, match="a is a PackedWeights"):
        tw.ops.gemm(b, a.T)


@pytest.mark.parametrize("kind", ["64 zeros", "mxfp4"])
def test_torch_packs_as_numpy_does(kind):
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(8)
    (packing, b), a = (
        weights(random, (128, 24), kind, np.float16, exact=True),
        random.integers(-2, 3, (4, 128)),
    )
    codes, scales = torch.tensor(packing["codes"].T).to(torch.uint16).T, torch.tensor(packing["scales"])
    if kind == "mxfp4":
        packed = tw.ops.pack_4bit(codes, scales.view(torch.float8_e8m0fnu), format="mxfp4")
    else:
        packed = tw.ops.pack_4bit(codes, torch.nn.Parameter(scales), torch.tensor(packing["zeros"]))
    x = torch.tensor(a).half()
    with pytest.raises(TypeError, match="simulating"):
        tw.ops.gemm(x, packed)

    def layer(x):
        return tw.ops.gemm(x, packed, out_dtype=torch.float32)

    with tw.simulating():
        for function in (layer, torch.compile(layer, fullgraph=True, backend="aot_eager")):
            np.testing.assert_array_equal(function(x).numpy(), a @ b)
        with pytest.raises(NotImplementedError, match="4-bit weights"):
            layer(x.requires_grad_()).sum().backward()


@pytest.mark.gpu
def test_a_chain_of_layers_replays_in_a_graph():
    """Each layer starts while the one before is still writing its input."""
    import torch

    torch.manual_seed(0)
    codes = [torch.randint(1, 16, (2048, 2048), device="cuda") for _ in range(6)]
    layers = [tw.ops.pack_4bit(x, torch.full((16, 2048), 2.0**-8, device="cuda")) for x in codes]
    x = torch.zeros(1, 2048, dtype=torch.bfloat16, device="cuda")

    def model(step):
        y = x
        for layer in layers:
            y = step(tw.ops.gemm(y, layer, c=y, beta=1.0))
        return y

    def finished(y):
        torch.cuda.synchronize()
        return y

    model(finished)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = model(lambda y: y)
    for _ in range(5):
        x.normal_()
        graph.replay()
        assert torch.equal(out, model(finished)) and out.isfinite().all()
