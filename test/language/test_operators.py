"""Operators, promotion, casts and mathematics, against numpy."""

import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
BITWISE = [operator.and_, operator.or_, operator.xor]


@tw.kernel
def each(functions, x, y, out):
    a, b = x.load(0, 128), y.load(0, 128)
    for i, function in enumerate(functions):
        out[i] = function(a, b)


def results(device, functions, x, y=None, dtype=None):
    out = np.zeros((len(functions), len(x)), dtype or x.dtype)
    device.run(each, 1, tuple(functions), x, x if y is None else y, out)
    return out


def pairs(values, dtype):
    return np.array(list(itertools.product(values, [value for value in values if value])), dtype).T.copy()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_integers(device, dtype):
    limits = np.iinfo(dtype)
    x, y = pairs([n for n in (limits.min + 1, -7, -2, 0, 1, 3, 8, 100, limits.max) if n >= limits.min], dtype)
    functions = [
        *ARITHMETIC,
        *BITWISE,
        *COMPARISONS,
        lambda a, b: ~a,
        lambda a, b: abs(-a),
        lambda a, b: a**3,
    ]
    functions += [lambda a, b: a << (b & 7), lambda a, b: a >> (b & 7), lambda a, b: 100 // b - 100 % b]
    functions += [lambda a, b, n=n: a // n + 2 * (a % n) for n in (1, 3, 8, -4) if n >= limits.min]
    expected = np.array([function(x, y).astype(dtype) for function in functions])
    np.testing.assert_array_equal(results(device, functions, x, y), expected)
    np.testing.assert_array_equal(
        results(device, [tw.maximum, tw.minimum], x, y), [np.maximum(x, y), np.minimum(x, y)]
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_floats(device, dtype):
    x, y = pairs([-7.5, -2, 0, 0.25, 3, 10, math.nan], dtype)
    functions = [*ARITHMETIC, operator.truediv, *COMPARISONS, lambda a, b: abs(a) - -b, lambda a, b: a**2]
    with np.errstate(all="ignore"):
        expected = [function(x, y).astype(dtype) for function in [*functions, np.maximum, np.minimum]]
    out = results(device, [*functions, tw.maximum, tw.minimum], x, y)
    np.testing.assert_array_equal(out.astype(float), np.array(expected).astype(float))


@pytest.mark.parametrize(
    "a, b, expected",
    [
        (tw.int8, tw.int32, tw.int32),
        (tw.uint8, tw.uint32, tw.uint32),
        (tw.int32, tw.uint8, tw.int32),
        (tw.int32, tw.uint32, tw.int64),
        (tw.bool_, tw.bool_, tw.int32),
        (tw.bool_, tw.uint8, tw.uint8),
        (tw.int64, tw.float16, tw.float16),
        (tw.float16, tw.bfloat16, tw.float32),
        (tw.float16, tw.float32, tw.float32),
        (tw.float8_e5m2, tw.float8_e5m2, tw.float32),
        (tw.uint8, 255, tw.uint8),
        (tw.uint8, 256, tw.int32),
        (tw.uint32, -1, tw.int64),
        (tw.int32, 2**31, tw.int64),
        (tw.int64, 0.5, tw.float32),
        (tw.bfloat16, 0.1, tw.bfloat16),
        (tw.float16, np.float32(2), tw.float32),
    ],
    ids=str,
)
def test_promotion(a, b, expected):
    seen = []

    @tw.kernel
    def add():
        x, y = tw.zeros((4, 1), a), tw.zeros(8, b) if isinstance(b, tw.DType) else b
        seen.extend([(x + y).dtype, (y + x).dtype])

    add.source()
    assert seen == [expected, expected]


def test_a_literal_keeps_its_precision_beside_float64(device):
    x = np.ones(4)
    assert results(device, [lambda a, b: a * 0.1], x)[0, 0] == 0.1


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_cdiv_of_narrow_types_does_not_overflow(device, dtype):
    x = np.array([0, 1, 16, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    expected = [-(-number // 16) for number in x.tolist()]
    assert results(device, [lambda a, b: tw.cdiv(a, 16)], x)[0].tolist() == expected
    assert [tw.cdiv(number, 16) for number in x] == expected


def test_casts(device):
    x = np.array([-1e10, -300.7, -2.5, -0.5, 0, 0.5, 1.5, 2.5, 255.9, 1000, np.inf], np.float32)
    casts = {
        lambda a, b: a.to(tw.int32): np.trunc(x).astype(float).clip(-(2**31), 2**31 - 1),
        lambda a, b: a.to(tw.uint8): np.trunc(x).clip(0, 255),
        lambda a, b: a.to(tw.int8, rounding="nearest_even"): np.rint(x).clip(-128, 127),
        lambda a, b: a.to(tw.int16, rounding="down"): np.floor(x).clip(-(2**15), 2**15 - 1),
        lambda a, b: a.to(tw.bool_): x != 0,
        lambda a, b: a.to(tw.float8_e4m3fn): x.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn),
        lambda a, b: a.to(tw.bfloat16, rounding="toward_zero"): (x.view("u4") & 0xFFFF0000).view("f4"),
        lambda a, b: a.bitcast(tw.uint32): x.view("u4"),
        lambda a, b: a.bitcast(tw.int32).to(tw.uint8): x.view("i4").astype("u1"),
        lambda a, b: a.bitcast(tw.int32).to(tw.int64): x.view("i4"),
    }
    expected = [values.astype(float) for values in casts.values()]
    np.testing.assert_array_equal(results(device, casts, x, dtype=float), expected)


EXACT = {
    tw.exp: np.exp,
    tw.exp2: np.exp2,
    tw.log: np.log,
    tw.log2: np.log2,
    tw.sqrt: np.sqrt,
    tw.rsqrt: lambda x: x**-0.5,
    tw.reciprocal: np.reciprocal,
    tw.tanh: np.tanh,
    tw.sin: np.sin,
    tw.cos: np.cos,
    tw.erf: np.vectorize(math.erf),
    tw.floor: np.floor,
    tw.ceil: np.ceil,
    (lambda x: tw.fma(x, x, 1)): lambda x: x * x + 1,
    (lambda x: x**1.5): lambda x: x**1.5,
    (lambda x: tw.clamp(x, 1, 2)): lambda x: x.clip(1, 2),
    (lambda x: tw.libdevice("atan2", x, 2)): lambda x: np.arctan2(x, 2),
}


@pytest.mark.parametrize("dtype, tolerance", [("float16", 1e-3), ("float32", 1e-6), ("float64", 1e-14)])
def test_mathematics(device, dtype, tolerance):
    x = np.linspace(0.1, 3, 50).astype(dtype)
    out = results(device, [lambda a, b, f=f: f(a) for f in EXACT], x)
    np.testing.assert_allclose(out, [f(x.astype(float)) for f in EXACT.values()], rtol=tolerance)


def test_approximations(device):
    x = np.linspace(0.1, 3, 50, dtype=np.float32)
    names = [tw.exp, tw.exp2, tw.log2, tw.sqrt, tw.rsqrt, tw.reciprocal, tw.sin, tw.cos, tw.tanh]
    out = results(device, [lambda a, b, f=f: f(a, approx=True) for f in names], x)
    expected = [EXACT[f](x.astype(float)) for f in names]
    np.testing.assert_allclose(out[:-1], expected[:-1], rtol=2e-6, atol=2e-6)
    np.testing.assert_allclose(out[-1], expected[-1], rtol=2**-10)


@pytest.mark.parametrize("divisor", [1, 2, 3, 7, 641, 2**16, 2**30 + 1, 2**31 - 1])
def test_divisor(device, divisor):
    @tw.kernel
    def divide(x, out, prepared, n):
        a = x.load(0, 128)
        out[0], out[1] = divmod(a, prepared)
        out[2], out[3] = a // tw.Divisor(n), a % tw.Divisor(n)

    edges = [0, 1, divisor - 1, divisor, 2**31 - 1, (2**31 - 1) // divisor * divisor - 1]
    edges += [-1, -divisor, -divisor - 1, -(2**31)]
    x = np.array([*edges, *np.random.default_rng(0).integers(-(2**31), 2**31, size=100)], np.int32)
    out = np.zeros((4, len(x)), np.int32)
    device.run(divide, 1, x, out, tw.Divisor(divisor), divisor)
    np.testing.assert_array_equal(out, 2 * np.divmod(x, divisor))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_a_narrow_count_does_not_narrow_the_number_that_it_shifts(device, dtype):
    @tw.kernel
    def power(counts, out):
        out[:] = 1 << counts.load(0, 4)

    out = np.zeros(4, np.int32)
    device.run(power, 1, np.array([0, 7, 10, 30], dtype), out)
    assert out.tolist() == [1, 2**7, 2**10, 2**30]
