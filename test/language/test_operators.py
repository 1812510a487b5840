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


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_cdiv_does_not_overflow(device, dtype):
    limits = np.iinfo(dtype)
    values = [n for n in (limits.min, -7, 0, 1, 7, 16, limits.max - 9, limits.max) if n >= limits.min]
    x, y = pairs(values, dtype)
    functions = [
        tw.cdiv,
        lambda a, b: tw.cdiv(100, b),
        *(lambda a, b, n=n: tw.cdiv(a, n) for n in (1, 7, 16)),
    ]
    exact = [x.astype(object), y.astype(object)]
    expected = [-(-a // b) for a, b in (exact, (100, exact[1]), *((exact[0], n) for n in (1, 7, 16)))]
    assert results(device, functions, x, y).tolist() == [row.tolist() for row in expected]
    assert [tw.cdiv(number, 16) for number in x] == tw.cdiv(x, 16).tolist() == expected[-1].tolist()


@pytest.mark.parametrize("dtype", [tw.int32, tw.int64])
def test_the_lowest_integer_over_a_constant_minus_one_wraps(device, dtype):
    functions = [
        lambda a, b, f=f: f(tw.full(128, dtype.min, dtype), -1) for f in (operator.floordiv, operator.mod)
    ]
    assert results(device, functions, np.ones(1, dtype.name)).tolist() == [[dtype.min], [0]]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_float_division_at_the_edges(device, dtype):
    values = [-math.inf, -4, -1, -0.0, 0.0, 0.5, 2, math.inf, math.nan]
    x, y = np.array(list(itertools.product(values, values)), dtype).T.copy()
    functions = [operator.floordiv, operator.mod, lambda a, b: a // 0.0, lambda a, b: a % -2]
    with np.errstate(all="ignore"):
        expected = [function(x, y) for function in functions]
    # The text tells the zeros apart, and not the NaNs.
    assert str(results(device, functions, x, y).tolist()) == str(np.array(expected).tolist())


def saturated(number, dtype):
    limits = np.iinfo(dtype)
    return 0 if math.isnan(number) else int(min(max(number, limits.min), limits.max))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_floats_saturate_whether_or_not_they_are_constants(device, source, dtype):
    @tw.kernel
    def convert(x, out, NUMBERS: tw.constexpr):
        out[0] = x.load(0, 16)
        for i, number in enumerate(NUMBERS):
            out[1, i] = tw.cast(number, x.dtype)
            out[2, i] = tw.cast(number, x.dtype) if x[0] < 0 else x[1]
            out[3, i] = number

    numbers = [-math.inf, -(2.0**63), -5.5, -0.5, 255.5, 2.0**31, 2.0**32, 2.0**64, math.inf, math.nan]
    out = np.full((4, len(numbers)), 77, dtype)
    device.run(convert, 1, np.array(numbers, source), out, numbers)
    assert out.tolist() == 4 * [[saturated(number, dtype) for number in numbers]]


@pytest.mark.parametrize("source", ["int8", "int32", "uint32"])
def test_integers_saturate_on_their_way_through_a_float(device, source):
    x, targets = (
        np.array([np.iinfo(source).min, 5, np.iinfo(source).max], source),
        ["int8", "int32", "uint32"],
    )
    functions = [lambda a, b, to=to: a.to(tw.float64).to(to) for to in targets]
    expected = [[saturated(number, to) for number in x.tolist()] for to in targets]
    assert results(device, functions, x, dtype=np.int64).tolist() == expected


def test_a_number_beyond_float16_is_applied_in_float32(device):
    functions = [
        lambda a, n: a / n,
        lambda a, n: a / 70000,
        lambda a, n: 70000 / a,
        lambda a, n: a * 1e-8,
        lambda a, n: a * 3e-7,
        lambda a, n: 70000.0 - a,
        lambda a, n: -a // 70000,
        lambda a, n: -a % n,
    ]

    @tw.kernel
    def apply(x, n, out):
        for i, function in enumerate(functions):
            result = function(x.load(0, 2), n)
            assert result.dtype == tw.float16
            out[i] = result

    x, out = np.array([10000, 60000], np.float16), np.zeros((len(functions), 2), np.float16)
    device.run(apply, 1, x, 70000, out)
    np.testing.assert_array_equal(out, [f(x.astype(np.float32), 70000).astype(np.float16) for f in functions])


def test_a_numpy_float64_argument_keeps_its_type(device):
    @tw.kernel
    def keep(out, number, nested):
        out[0], out[1] = number, nested[0]

    out = np.zeros(2)
    for number in map(np.float64, (0.1, 1e300, 1e-60)):
        device.run(keep, 1, out, number, (number,))
        assert out.tolist() == [number, number]


def test_without_fp_fusion_a_product_is_rounded_before_it_is_added(device):
    @tw.kernel
    def square_less_one(x, out):
        value = x[0]
        out[0] = value * value - 1

    x, out = np.float32([1 + 2**-13]), np.zeros(1, np.float32)
    for fuses in (True, False):
        device.run(square_less_one, 1, x, out, fp_fusion=fuses)
        assert out[0] == 2**-12 + 2**-26 * fuses


@pytest.mark.parametrize("limit", [-(2**31), 0, 127, 128, 511, 512, 515, 1023, 1024, 2**31 - 1])
def test_a_range_against_a_constant(limit, device):
    """The lowering decides the registers for which all threads agree."""

    @tw.kernel
    def compare(out, LIMIT: tw.constexpr):
        at = tw.arange(1024)
        out.store(0, (at < LIMIT) * 1 + (at <= LIMIT) * 2 + (at > LIMIT) * 4 + (at >= LIMIT) * 8)

    at, out = np.arange(1024), np.zeros(1024, np.int32)
    device.run(compare, 1, out, limit)
    assert (out == (at < limit) + (at <= limit) * 2 + (at > limit) * 4 + (at >= limit) * 8).all()


@pytest.mark.parametrize("dtype", [np.float16, np.int16])
@pytest.mark.parametrize("width", [1, 2, 8])
def test_one_mask_for_several_selects_of_halves(dtype, width, device):
    @tw.kernel(num_warps=1)
    def pick(x, keys, out, LAYOUT: tw.constexpr):
        a, b = (tw.convert_layout(x[row].load(0, 256), LAYOUT) for row in (0, 1))
        mask = keys.load(0, 256) > 0
        out[0], out[1], out[2] = tw.where(mask, a, b), tw.where(mask, 7, a), tw.where(mask, b + b, a)

    numbers = np.random.default_rng(0).integers(-99, 99, (3, 256))
    (a, b), mask, out = numbers[:2].astype(dtype), numbers[2] > 0, np.zeros((3, 256), dtype)
    device.run(pick, 1, np.stack([a, b]), numbers[2], out, tw.BlockedLayout([width], [32], [1]))
    assert (out == [np.where(mask, a, b), np.where(mask, 7, a), np.where(mask, b + b, a)]).all()
