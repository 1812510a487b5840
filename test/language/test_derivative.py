"""`tw.derivative` against central differences of the same function."""

import math

import numpy as np
import pytest

import tilewright as tw


@tw.kernel
def slopes_of(x, count, out, function: tw.constexpr):
    tile, step = x.load(0, 128), 1e-6
    difference = (function(tile + step, count) - function(tile - step, count)) / (2 * step)
    results = *tw.derivative(lambda t: function(t, count), tile), function(tile, count), difference
    for row, result in enumerate(results):
        out[row] = tw.broadcast_to(result, 128)


def arithmetic(x, n):
    return (
        -x * x / (x + 3) - 2 / x + x**3 + x**x + 2.0**x + tw.fma(x, x, x) + (5 * x) % (x + 0.3) + 5 * x // 1
    )


def choices(x, n):
    hidden = tw.where(x > 0.5, tw.sqrt(x - 0.5), 2 * x)  # The other side's slope is NaN.
    return hidden + tw.clamp(x, 0.3, 0.6) + abs(x - 0.4) + tw.floor(4 * x) * x + (4 * x).to(tw.int32)


def functions(x, n):
    kinds = (
        tw.exp,
        tw.exp2,
        tw.log,
        tw.log2,
        tw.sqrt,
        tw.rsqrt,
        tw.reciprocal,
        tw.tanh,
        tw.sin,
        tw.cos,
        tw.erf,
    )
    return sum(kind(x) for kind in kinds)


def library(x, n):
    names = "exp10 expm1 log10 log1p cbrt tan asin acos atan sinh cosh asinh atanh erfc erf fabs"
    terms = [(index + 1) * tw.libdevice(name, x) for index, name in enumerate(names.split())]
    return sum(terms) + tw.libdevice("acosh", x + 1) + tw.libdevice("fmax", x, 0.5)


def control(x, n):
    late, power, plain = 0.0 * tw.arange(128).to(x.dtype), x, 1.0
    for i in range(n):  # `late` depends on x only from the second iteration, and `plain` never.
        late, power, plain = late + power, power * x, plain + 1.0
        if i == 1:
            power = tw.sin(power)
    while n > 0:
        late, n = late * x + tw.inline_ptx("mov.f32 $0, $1;", plain, dtype=tw.float32), n - 1
    return late


def shapes(x, n):
    return ((x * x)[None, :] * x.reshape((1, 128))).reshape(128)


@pytest.mark.parametrize(
    "function", [arithmetic, choices, functions, library, control, shapes, lambda x, n: x, lambda x, n: 2.0]
)
def test_slopes_in_float64(function, device):
    x, out = np.random.default_rng(0).uniform(0.1, 0.9, 128), np.zeros((4, 128))
    device.run(slopes_of, 1, x, 3, out, function)
    np.testing.assert_allclose(out[0], out[2], rtol=1e-13)
    np.testing.assert_allclose(out[1], out[3], rtol=1e-5, atol=1e-6)


def test_narrow_floats_approximations_and_a_constant_that_equals_the_argument(device):
    @tw.kernel
    def kernel(x, out):
        tile = x.load(0, 128)

        def function(t):
            wide = (t * tile).to(tw.float32)
            return tw.tanh(wide, approx=True) + tw.exp(wide, approx=True) + tw.libdevice("erf", wide)

        _, slopes = tw.derivative(function, tile)
        assert slopes.dtype == tw.float32
        out.store(0, slopes)

    x, out = np.linspace(-1, 1, 128).astype(np.float16), np.zeros(128, np.float32)
    device.run(kernel, 1, x, out)
    y = x.astype(np.float64) ** 2
    expected = x * (1 - np.tanh(y) ** 2 + np.exp(y) + 2 / math.sqrt(math.pi) * np.exp(-y * y))
    np.testing.assert_allclose(out, expected, atol=5e-3)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda t, x: t - tw.max(t), r"'reduce' at test_derivative.py:\d+ has no known derivative"),
        (lambda t, x: t.bitcast(tw.int32).bitcast(tw.float32), "'bitcast' at"),
        (lambda t, x: tw.inline_ptx("mov.f32 $0, $1;", t, dtype=tw.float32), "'inline_ptx' at"),
        (lambda t, x: (x.store(0, t), x.load(0, 128))[1], "'store' at"),
        (lambda t, x: t > 0, "returns bool.*return floats"),
        (lambda t, x: tw.derivative(abs, tw.arange(4)), "takes a function and floats"),
    ],
)
def test_what_has_no_derivative(function, words):
    @tw.kernel
    def kernel(x):
        x.store(0, tw.derivative(lambda t: function(t, x), x.load(0, 128))[1])

    with pytest.raises(tw.CompileError, match=words):
        kernel.compile(np.zeros(128, np.float32))
