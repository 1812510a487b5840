"""The text that the tracer prints means what was traced, and annotations read alike on every Python."""

import math
import runpy
import sys

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

NUMBERS = (0.0, -0.0, 1 / 3, 1e-7, 5e-324, 1e300, -1e300, math.inf, -math.inf, math.nan, -math.nan)


@tw.kernel
def constants(out, numbers: tw.constexpr):
    for i, number in enumerate(numbers):
        out[i] = tw.full((), number, out.dtype)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_a_float_constant_keeps_its_bits(device, dtype):
    out = np.zeros(len(NUMBERS), dtype)
    device.run(constants, 1, out, NUMBERS)
    with np.errstate(over="ignore"):
        assert out.tobytes() == np.array(NUMBERS).astype(dtype).tobytes()


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_an_fp8_constant_saturates_or_is_nan(device, dtype):
    out, largest = np.zeros(3, dtype), float(ml_dtypes.finfo(dtype).max)
    device.run(constants, 1, out, (math.inf, -math.inf, math.nan))
    np.testing.assert_array_equal(out.astype(float), [largest, -largest, math.nan])


def test_strings_and_file_names_may_hold_anything(tmp_path):
    path = tmp_path / 'a "naïve\\ name.py'
    text = 'say "é" \\ \t%0 }) loc(#a0)'
    path.write_text(f"import tilewright as tw\n@tw.kernel\ndef check(n):\n    assert n > 0, {text!r}\n")
    with pytest.raises(tw.sim.SimulationError) as caught:
        runpy.run_path(str(path))["check"].simulate[1](0)
    assert text in str(caught.value)
    assert path.name in str(caught.value)


def test_an_attribute_of_the_wrong_kind_is_refused_at_its_line():
    @tw.kernel
    def wrong(n):
        tw.inline_ptx("mov.b32 $0, $1;", n, dtype=tw.int32, constraints=5)

    with pytest.raises(
        tw.CompileError, match=r"test_printing.py:\d+:9: error: constraints is 5; give a string"
    ):
        wrong.compile(1)


def test_a_value_of_another_kernel_is_refused():
    @tw.kernel
    def outer(n):
        @tw.kernel
        def inner(m):
            print(m + n)

        inner.compile(1)

    with pytest.raises(tw.CompileError, match="a run-time value of another kernel; pass it as an argument"):
        outer.compile(1)


LATE = """
import dataclasses, tilewright as tw
@dataclasses.dataclass
class Sizes:
    count: tw.constexpr[Unknown]
    step: Unknown
@tw.kernel
def fill(out: Unknown, sizes, start: tw.constexpr[Unknown]) -> Unknown:
    out.store(0, tw.arange(start, start + sizes.count) * sizes.step)
"""


@pytest.mark.parametrize("head", ["from __future__ import annotations", ""])
def test_annotations_may_name_what_is_not_defined(tmp_path, monkeypatch, head):
    if not head and sys.version_info < (3, 14):
        pytest.skip("annotations are evaluated at once")
    (tmp_path / f"late{len(head)}.py").write_text(head + LATE)
    monkeypatch.syspath_prepend(tmp_path)
    module, out = __import__(f"late{len(head)}"), np.zeros(4, np.int32)
    module.fill.simulate[1](out, module.Sizes(4, 3), 1)
    assert out.tolist() == [3, 6, 9, 12]
