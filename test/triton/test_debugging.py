"""Triton's assertions inside combiners, and the Python line in a report."""

import inspect

import numpy as np
import pytest
import triton
import triton.language as tl

import tilewright as tw

LARGEST = np.iinfo(np.int32).max


@triton.jit
def sums(x, out, how: tl.constexpr):
    i, j = tl.arange(0, 8), tl.arange(0, 64)
    at = i[:, None] * 64 + j[None, :]
    v = tl.load(x + at)
    if how == "all":
        tl.store(out, tl.sum(v))
    elif how == "rows":
        tl.store(out + i, tl.sum(v, 1))
    elif how == "columns":
        tl.store(out + j, tl.sum(v, 0))
    else:
        tl.store(out + at, tl.cumsum(v, 1, reverse=how == "backwards"))


SUMS = {
    "all": np.sum,
    "rows": lambda x: x.sum(1),
    "columns": lambda x: x.sum(0),
    "forwards": lambda x: x.cumsum(1),
    "backwards": lambda x: x[:, ::-1].cumsum(1)[:, ::-1],
}


@pytest.mark.parametrize("how", SUMS)
def test_sums_are_checked_for_overflow(ttgir, device, how):
    x, out = np.random.default_rng(0).integers(0, 9, (8, 64), np.int32), np.zeros(512, np.int32)
    x[5, 30] = LARGEST - 5000  # A lane that added this to itself, and dropped the sum, must not report.
    kernel = tw.compile(ttgir(sums, x, out, how=how, debug=True), assemble=False)
    device.run(kernel, 1, x, out)
    expected = np.ravel(SUMS[how](x))
    np.testing.assert_array_equal(out[: expected.size], expected)
    x[5, 60] = x[1, 30] = 6000
    with pytest.raises(
        tw.sim.SimulationError, match=r"(?s)overflow.*test_debugging\.py|test_debugging\.py.*overflow"
    ):
        kernel.simulate[1](x, out)


@triton.jit
def guarded(a, count_a, b, count_b):
    larger = tl.maximum(a, b)
    tl.device_assert(larger < 400, "too large")
    tl.device_assert(tl.minimum(a, b) > -4, "too small")
    return larger, count_a + count_b


@triton.jit
def largest_and_count(x, out):
    top, count = tl.reduce((tl.load(x + tl.arange(0, 256)), tl.full((256,), 1, tl.int32)), 0, guarded)
    tl.store(out, top)
    tl.store(out + 1, count)


@pytest.mark.parametrize(("value", "message"), [(400, "too large"), (-4, "too small")])
def test_each_assertion_in_a_combiner_keeps_its_message(ttgir, device, value, message):
    x, out = np.zeros(256, np.int32), np.zeros(2, np.int32)
    x[77], x[200] = 399, -3
    kernel = tw.compile(ttgir(largest_and_count, x, out, debug=True), assemble=False)
    device.run(kernel, 1, x, out)
    assert out.tolist() == [399, 256]
    x[77] = value
    with pytest.raises(tw.sim.SimulationError, match=message):
        kernel.simulate[1](x, out)


@triton.jit
def fetch(x, start):
    return tl.load(x + start + tl.arange(0, 128))  # reads


@triton.jit
def faulty(x, out, start, end):
    v = fetch(x, start)
    tl.device_assert(v >= 0, "negative")  # asserts
    tl.store(out + end + tl.arange(0, 128), v)  # writes


@pytest.mark.parametrize(
    ("value", "start", "end", "function", "mark"),
    [(0, 64, 0, fetch, "# reads"), (-1, 0, 0, faulty, "# asserts"), (0, 0, 64, faulty, "# writes")],
)
@pytest.mark.parametrize("passes", [[], ["cse"]])
def test_a_report_names_the_python_line(ttgir, value, start, end, function, mark, passes):
    x, out = np.full(128, value, np.float32), np.zeros(128, np.float32)
    kernel = tw.compile(ttgir(faulty, x, out, start, end, debug=True), passes=passes, assemble=False)
    lines, first = inspect.getsourcelines(function.fn)
    line = next(number for number, text in enumerate(lines, first) if mark in text)
    with pytest.raises(tw.sim.SimulationError, match=rf"test_debugging\.py:{line}\b"):
        kernel.simulate[1](x, out, start, end)
