"""Control flow on run-time values gives what Python gives on plain numbers.

Each function below runs twice for every input: in Python, and in a kernel.
"""

import contextlib
import dataclasses
import functools
import itertools
import types
from typing import NamedTuple

import numpy as np
import pytest

import tilewright as tw

CASES = []
INPUTS = np.array([(a, b) for a in (-7, -1, 0, 1, 2, 5, 12) for b in (-3, 1, 2, 7)], np.int32)


def case(function):
    CASES.append(function)
    return function


@tw.kernel(num_warps=1)
def apply(function, inputs, out):
    i = tw.program_id()
    out[i] = function(inputs[i, 0], inputs[i, 1])


@case
def branches(a, b):
    if a > b:
        x = a - b
    elif a == b:
        x = 100
    else:
        x = b * 3
        if x > 5:
            x += 1
    return x


@case
def early_returns(a, b):
    if a < 0:
        if b > 1:
            return 1
        return 2
    if b == 7:
        return a
    else:
        c = a * b
    return c + 3


@case
def set_unless_returned(a, b):
    if a > 0:
        if b > 1:
            return -1
        c = a + b
    else:
        c = 4
    return c


@case
def lists_grow_after_an_early_return(a, b):
    def fill(shared, a):
        own = []
        shared[0] += 1
        if a < 0:
            return shared
        own += [a, b]
        shared[1] = sum(own)
        return shared

    numbers = [0, 0]
    return fill(numbers, a)[1] * 10 + numbers[0] + numbers[1]


@case
def comprehensions_share_names(a, b):
    total = 0
    for i in range(a):
        total += sum([i * b if i > b else 1 for i in range(3)]) + i
    return total


@case
def swallowed_exceptions(a, b):
    for _ in range(3):
        with contextlib.suppress(BaseException):
            a += b
    return a


@case
def boolean_operators(a, b):
    return (a and b) + 10 * (a or b) + 100 * (not a) + 1000 * (0 < a <= b) + 10000 * (a in (1, 5) or b > 2)


@case
def any_and_all(a, b):
    return any(a == v for v in (1, b)) + 2 * all([a, True, b > 1]) + 4 * any([a, 1]) + 8 * all([])


@case
def conditional_expressions(a, b):
    low, high = (a, b) if a < b else (b, a)
    return high * 100 + (low if low > 0 else 0) + min(a, b, 3) + max([a, b]) + abs(a)


@case
def ranges(a, b):
    total = 0
    for i in range(a):
        total += i
    for i in range(a, 20, 3):
        total = total * 3 + i
    for i in range(a, -4, -2):
        total -= i
    for i in range(a, 2 * b, b):
        total += i * i
    for i in reversed(range(1, a, 2)):
        total = total * 2 + i
    return total


@case
def constant_ranges(a, b):
    size = 0
    for i in range(4):  # Python values alone, so it runs at compile time.
        size += i
    total = [10, 20, 30, 40, 50, 60, 70][size]
    for i in range(3):
        if i > 0:
            total += a * i
    for _ in range(0):
        total += b
    return total


@case
def break_and_continue(a, b):
    total = 0
    for i in range(a + 5):
        if i == b:
            continue
        if i > 2 * b + 1:
            break
        for j in range(i):
            if j == 2:
                break
            total += j + 1
        total += i
    else:
        total += 1000
    return total


@case
def return_from_loops(a, b):
    for i in range(10):
        for j in range(b):
            if i * j > a:
                return i * 10 + j
    return -1


@case
def unrolled_with_exits(a, b):
    total = 0
    for weight in (1, 2, 3, 4):
        if weight == b:
            continue
        if weight > a:
            break
        total += weight
    return total


@case
def collatz(a, b):
    n, steps = abs(a * b) + 1, 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps


@case
def while_true(a, b):
    i = 0
    while True:
        i += 1
        if i * i > a * b:
            return i


@case
def while_from_constants(a, b):
    i, total = 0, 0
    while i < 4:
        total += a
        i += 1
        if total > b:
            break
    else:
        total = -total
    while (i := i + 1) < b:
        total += i
    return total


@case
def swaps(a, b):
    x, y, z = 0, 1, 5
    for _ in range(a):
        x, y, z = y, x + y, x
    return x + z


@case
def late_change(a, b):
    """`second` changes only in trips that a first look, with `first` still 0, does not show."""
    first, second, third = 0, 0, 0
    for _ in range(a):
        if second > 1:
            third += 1
        if first > 1:
            second += 1
        first += 1  # noqa: SIM113
    return third


@case
def index_after_its_loop(a, b):
    i = b
    for i in range(a):  # noqa: B007
        pass
    return i


@case
def reused_name(a, b):
    x = "no number"
    for i in range(a):
        x = i * 2
        b += x
    return b


@dataclasses.dataclass
class Ring:
    stages: int
    slot: int = 0
    phase: int = 0

    def advance(self):
        self.slot += 1
        if self.slot == self.stages:
            self.slot = 0
            self.phase ^= 1

    @contextlib.contextmanager
    def next_slot(self):
        yield self.slot
        self.advance()

    def __enter__(self):
        return self.phase

    def __exit__(self, *exception):
        self.advance()

    @property
    @tw.function
    def position(self):
        return self.slot + (self.stages if self.phase else 0)


@case
def fields(a, b):
    ring, total = Ring(3), 0
    also_ring = ring
    for _ in range(a):
        for _ in range(b):
            with ring.next_slot() as slot:
                total += slot
        with also_ring as phase:
            if phase:
                continue
            total += 10
    return total * 10 + ring.position


class Base:
    __slots__ = ("__total",)

    def __init__(self, start):
        self.__total = start if start > 0 else 0

    def __call__(self, n):
        if n % 2:
            self.__total += n
        return self.__total


class Derived(Base):
    calls = 0

    def __call__(self, n):
        self.calls += 1
        return super().__call__(n) + self.calls


@case
def classes(a, b):
    counter = Derived(b)
    add = functools.partial(counter, 3)
    for i in range(a):
        counter(i)
        add()
    return counter(0)


@case
def containers(a, b):
    sums, named, space = [0, 1], {"x": 2}, types.SimpleNamespace(inner=[b])
    for i in range(a):
        for j in (0, 1):
            sums[j] += i + j
        if i % 3 == 0:
            named["x"] *= 2
            space.inner[0] += 1
    for _ in range(b):
        sums = [s + 1 for s in sums]
    sums[0] += 5
    return sums[0] * 7 + sums[1] + named["x"] + space.inner[0]


class Pair(NamedTuple):
    low: int
    high: int


@dataclasses.dataclass(frozen=True)
class State:
    pair: Pair
    label: str = "state"


@case
def immutable_values(a, b):
    state = State(Pair(0, 1))
    for i in range(a):
        if i != b:
            state = dataclasses.replace(state, pair=Pair(state.pair.high, state.pair.low + i))
    return state.pair.low * 100 + state.pair.high + len(state.label)


@case
def changed_on_one_side_and_replaced_on_the_other(a, b):
    ring = Ring(3)
    if a > b:
        ring.advance()
    else:
        ring = Ring(3, 2)
    ring.advance()
    return ring.position


@case
def closures(a, b):
    total = 0

    def add(n):
        nonlocal total
        if n != b:
            total += n

    def repeat(count, action):
        for i in range(count):
            action(i)

    repeat(a, add)
    repeat(b, lambda i: add(i if i > 2 else -1))
    return total


def cells(rows, columns):
    for row in range(rows):
        for column in range(columns):
            if row != column:
                yield row, column


def twice(rows, columns):
    yield from cells(rows, columns)
    yield 5, 5


def constants():
    for i in range(3):
        yield i + 1


@case
def generators(a, b):
    total = sum(constants())
    for row, column in twice(a, b):
        if column == 3:
            continue
        total += row * column + 1
    return total


@case
def compile_time_python(a, b):
    try:
        factor = {"two": 2}["three"]
    except KeyError:
        factor = 3
    match factor:
        case 3 if len(f"{factor:02d}") == 2:
            if a > b:
                return 0
        case _:
            factor = 0
    return factor * sum(x * a for x in range(4))


@case
def search(a, b):
    where = 0
    for i in range(a):
        if i == b:
            where = i
            break
    else:
        where = -1
    return where


@case
def condition_is_not_evaluated_after_a_jump(a, b):
    tries = 0
    while (tries := tries + 1) < a:
        if tries == b:
            break
    calls = [0]

    def drain():
        while (item := take()) < a:
            if item == b:
                return

    def take():
        calls[0] += 1
        return calls[0]

    drain()
    return tries * 100 + calls[0]


@case
def generator_is_left_after_it_has_yielded(a, b):
    total = [0]

    def some():
        for i in range(4):
            yield i
            if i >= a:
                break

    for i in some():
        total[0] += i + b
    return total[0]


@case
def pure_generator_is_left(a, b):
    for x in (i * b for i in range(4)):
        if x > a:
            return x
    return -1


@case
def generators_with_names(a, b):
    pairs, total = cells(a, b), 0
    numbered = enumerate(constants())
    for row, column in pairs:
        if row > column:
            total += row
    for i, x in numbered:
        if x > a:
            break
        total += i * x
    return total


@case
def jumps_pause_for_finally(a, b):
    total = 0
    for i in range(a):
        try:
            if i % 2:
                continue
            if i == 4:
                return -total
        finally:
            if i == b:
                break  # noqa: B012
            total += i + 1
        total += 100
    return total


@case
def set_in_try_unless_returned(a, b):
    try:
        if a < 0:
            return 0
        c = a * b
    finally:
        b += 1
    return c + b


@case
def jump_in_try_star(a, b):
    try:
        if a > b:
            return 1
        a += 5
    except* KeyError:
        a = 0
    return a


@case
def duck_typing(a, b):
    try:
        a = a.value
    except AttributeError:
        a += 1
    with contextlib.suppress(TypeError):
        b += len(None)
    return a * b


@case
def break_from_a_range_wider_than_half_its_type(a, b):
    trips = 0
    for i in range(a - 20, 2**31 - 1):
        if i > b:
            break
        trips += 1
    return trips


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_matches_python(device, function):
    out = np.zeros(len(INPUTS), np.int32)
    device.run(apply, len(INPUTS), function, INPUTS, out)
    assert out.tolist() == [function(a, b) for a, b in INPUTS.tolist()]


@pytest.mark.parametrize("unroll", [2, 3])
@pytest.mark.parametrize("stops", [False, True])
def test_partly_unrolled(device, unroll, stops):
    def total_of(a, b, numbers=tw.range):
        total = 0
        for i in numbers(1, a, 2, unroll=unroll):
            total = 3 * total + i
        for i in numbers(a * stops, unroll=unroll):
            if i == b:
                break
            total += i
        return total

    out = np.zeros(len(INPUTS), np.int32)
    device.run(apply, len(INPUTS), total_of, INPUTS, out)
    assert out.tolist() == [total_of(a, b, lambda *n, unroll: range(*n)) for a, b in INPUTS.tolist()]


def test_a_work_queue_loses_no_item(device):
    @tw.kernel
    def worker(counter, done, n):
        taken = 0
        while (item := tw.atomic("add", counter.ptr, 1)) < n:
            done[item] = 1
            taken += 1
            if taken == 2:
                break

    counter, done = np.zeros(1, np.int32), np.zeros(8, np.int32)
    device.run(worker, 4, counter, done, 8)
    assert done.all() and counter[0] == 8


def test_deep_nests_are_not_traced_exponentially_often(device):
    def nest(n, counts, total):
        if len(counts) == 14:
            tracings()
            total[0] += sum(counts)
            return
        count = 0
        for _ in range(n + (len(counts) % 5 == 0)):
            count += 1
            nest(n, [*counts, count], total)
        total[0] += count

    @tw.kernel(num_warps=1)
    def kernel(out, n):
        total = [0]
        nest(n, [], total)
        out[0] = total[0]

    tracings = itertools.count().__next__  # Out of the tracer's sight, so it is not undone.
    out, expected = np.zeros(1, np.int32), [0]
    device.run(kernel, 1, out, 1)
    assert tracings() < 200
    nest(1, [], expected)
    assert out[0] == expected[0]


def test_only_static_range_unrolls():
    @tw.kernel
    def fill(out, numbers):
        for i in numbers(5):
            out[i] = i

    out = np.zeros(5, np.int32)
    assert fill.source(out, range).count("tile.store") == 1
    assert fill.source(out, tw.static_range).count("tile.store") == 5


def test_loop_to_the_largest_integer_ends(device):
    @tw.kernel
    def count(out, stop):
        trips = 0
        for _ in range(0, stop, 2**29):
            trips += 1
        out[0] = trips

    out = np.zeros(1, np.int32)
    device.run(count, 1, out, 2**31 - 1)
    assert out[0] == 4


@pytest.mark.parametrize(
    "bounds",
    [
        (0, 2**31 - 1, 2**30),
        (-(2**31), 2**31 - 1, 2**30),
        (2**31 - 1, -(2**31), -(2**31)),
        (2**31 - 1, -5, 2),
    ],
)
def test_ranges_as_wide_as_their_type(device, bounds):
    @tw.kernel(num_warps=1)
    def walk(out, given):
        for row, numbers in enumerate([bounds, given, (*given[:2], bounds[2])]):
            trips = 0
            for i in range(*numbers):
                out[row, trips], trips = i, trips + 1

    out, expected = np.ones((3, 5), np.int32), [*range(*bounds), 1, 1, 1, 1, 1][:5]
    device.run(walk, 1, out, bounds)
    assert out.tolist() == [expected] * 3


def test_and_does_not_evaluate_its_right_side(device):
    @tw.kernel
    def guarded(x, out, i):
        out[0] = i < x.shape[0] and tw.load(x.ptr + i) > 0

    out = np.ones(1, np.int32)
    device.run(guarded, 1, np.ones(4, np.int32), out, 2**28)
    assert out[0] == 0


def test_tiles_views_and_buffers_are_carried(device):
    @tw.kernel
    def halves(x, out, n):
        if tw.program_id() > 0:
            return
        buffers = tw.shared(32, tw.float32), tw.shared(32, tw.float32)
        buffers[0].store(0)
        total = 0
        for _ in range(n):
            total += x.load(0, 32)
            buffers[1].store(buffers[0].load() * 2 + total)
            buffers, x = buffers[::-1], x[32:]
        out.store(0, buffers[0].load() + total)

    x, out = np.arange(80, dtype=np.float32), np.zeros(32, np.float32)
    device.run(halves, 2, x, out, 3)
    totals = np.pad(x, (0, 16)).reshape(3, 32).cumsum(0)
    np.testing.assert_array_equal(out, 4 * totals[0] + 2 * totals[1] + 2 * totals[2])


def test_tensors_are_chosen_and_swapped_at_run_time(device):
    @tw.kernel
    def ping_pong(a, target, n):
        for _ in range(n):
            target.store(0, a.load(0, 32) + 1)
            tw.barrier()
            a, target = target, a
        (a if n > 2 else target)[0] += 100

    a, b = np.zeros(20, np.int32), np.zeros(40, np.int32)[::2]
    device.run(ping_pong, 1, a, b, 3)
    assert a.tolist() == [2] * 20 and b.tolist() == [103] + [3] * 19


def test_what_starts_as_a_number_takes_the_type_it_needs(device):
    @tw.kernel
    def lagging(x, out, n):
        first = second = 0
        for _ in range(n):
            second = x.load(0, (1,)).to(tw.float16) * first
            first += x.load(0, 8)
        out.store(0, second)

    x, out = np.arange(8, dtype=np.float32) + 2.0625, np.zeros(8, np.float32)
    device.run(lagging, 1, x, out, 3)
    np.testing.assert_array_equal(out, 2 * x[0] * x)


def test_loops_that_mostly_compute_in_python_are_not_counted_as_unrolled(device):
    @tw.kernel
    def kernel(out):
        out[0] = sum([i % 3 for i in range(100_000)])
        total = 0
        for i in tw.static_range(300):
            total += sum([out[2] + j for j in range(300) if i == j and j < 4])
        out[1] = total

    out = np.zeros(3, np.int32)
    device.run(kernel, 1, out)
    assert out.tolist() == [99_999, 6, 0]


def test_each_recursion_has_its_own_limit(device):
    def tree(x, depth):
        return tree(x, depth - 1) + tree(x, depth - 1) if depth else x

    @tw.kernel(num_warps=1)
    def kernel(out):
        constant = sum(tree(1, 14) for _ in tw.static_range(3))  # Over the limit together, but not alone.
        out[0] = tree(out[0], 5) + constant

    out = np.array([7], np.int32)
    device.run(kernel, 1, out)
    assert out[0] == 7 * 2**5 + 3 * 2**14
