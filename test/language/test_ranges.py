"""Run-time ranges whose length or whose arithmetic does not fit the type of their index."""

import itertools

import numpy as np
import pytest

import tilewright as tw
from tilewright.language._control.loops import Range

LOW, HIGH = -(2**31), 2**31 - 1


def forms(bounds, given):
    """The range with run-time bounds, and with each of them known at compile time in turn."""
    return [given, *((*given[:i], bounds[i], *given[i + 1 :]) for i in range(3))]


@pytest.mark.parametrize("order", [lambda numbers: numbers, reversed], ids=["forward", "reversed"])
@pytest.mark.parametrize(
    "bounds",
    [
        (LOW, LOW + 3, 1),
        (HIGH, HIGH - 3, -1),
        (LOW, 5, 2**30),
        (LOW, HIGH, 2**30),
        (HIGH, LOW, LOW),
        (LOW + 1, LOW, 1),
        (LOW, LOW, 1),
        (HIGH, -5, 2),
    ],
)
def test_a_range_at_the_ends_of_its_type(device, bounds, order):
    @tw.kernel(num_warps=1)
    def walk(out, given):
        for row, numbers in enumerate([*forms(bounds, given), bounds]):
            done = 0
            for i in order(tw.range(*numbers)):
                out[row, done], done = i, done + 1

    out, expected = np.ones((5, 5), np.int32), [*order(range(*bounds)), 1, 1, 1, 1, 1][:5]
    device.run(walk, 1, out, bounds)
    assert out.tolist() == [expected] * 5


@pytest.mark.parametrize("order", [lambda numbers: numbers, reversed], ids=["forward", "reversed"])
@pytest.mark.parametrize(
    ("bounds", "unroll"), [((HIGH, -1, -1), 1), ((LOW, HIGH, 2), 1), ((LOW, HIGH, 1), 1), ((-9, HIGH, 1), 3)]
)
@pytest.mark.parametrize("form", range(5))
def test_a_loop_of_2_to_the_31_iterations_starts(bounds, unroll, order, form):
    """The simulator could not finish it, so an assertion stops it."""

    @tw.kernel(num_warps=1)
    def walk(out, given):
        done = 0
        for i in order(tw.range(*[*forms(bounds, given), bounds][form], unroll=unroll)):
            assert done < 4, "still running"
            out[done], done = i, done + 1

    out = np.ones(4, np.int32)
    with pytest.raises(tw.sim.SimulationError, match="still running"):
        walk.simulate[1](out, bounds)
    assert out.tolist() == list(itertools.islice(order(range(*bounds)), 4))


@pytest.mark.parametrize(
    ("bounds", "step"), [((LOW, 5), 2**30), ((-(2**30), 2**30), 2**30), ((2**30 + 5, LOW), 2**30)]
)
def test_bounds_that_only_the_compiler_finds_to_be_constant(device, bounds, step):
    @tw.kernel(num_warps=1)
    def walk(out):
        done = 0
        for i in range(tw.cast(bounds[0], tw.int32), bounds[1], step):
            out[done], done = i, done + 1

    out = np.ones(4, np.int32)
    device.run(walk, 1, out)
    assert out.tolist() == [*range(*bounds, step), 1, 1, 1, 1][:4]


@pytest.mark.parametrize("unroll", [1, 3])
@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("may_break", [False, True])
def test_a_long_loop_ends(device, unroll, is_reversed, may_break):
    """An index of 8 bits takes the same paths as one of 32, in loops that are short enough to finish."""

    @tw.kernel(num_warps=1)
    def walk(out, given):
        row, total, done = tw.program_id(), 0, 0
        numbers = Range(given[row, 0], given[row, 1], given[row, 2], unroll, is_reversed)
        if may_break:
            for i in numbers:
                if done == 1000:
                    break
                total, done = total + done * i, done + 1
        else:
            for i in numbers:
                total, done = total + done * i, done + 1
        out[row, 0], out[row, 1] = total, done

    cases = [(-128, 127, 1), (127, -128, -1), (-128, 127, 2), (127, -1, -1), (0, 127, 1), (127, -128, -128)]
    out = np.zeros((len(cases), 2), np.int32)
    device.run(walk, len(cases), out, np.array(cases, np.int8))
    ranges = [range(*bounds)[:: -1 if is_reversed else 1] for bounds in cases]
    assert out.tolist() == [[sum(n * i for n, i in enumerate(numbers)), len(numbers)] for numbers in ranges]
