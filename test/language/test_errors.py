"""Each mistake gives one short error with the user's line and a remedy.

The line that must be shown ends in a comment, which is a pattern for the message.
"""

# ruff: noqa: B018, E731, F841
import inspect
import math
import re
import runpy
import traceback

import numpy as np
import pytest

import tilewright as tw

MISTAKES = []
ROWS = tw.BlockedLayout([1, 4], [4, 8], [4, 1])
COLUMNS = tw.BlockedLayout([4, 1], [8, 4], [1, 4], order=[0, 1])


def mistake(function):
    MISTAKES.append(function)
    return function


class Box:
    def __init__(self, value):
        self.value = value

    @property
    def sign(self):
        return 1 if self.value > 0 else -1


@mistake
def shapes(x, t, n):
    t + tw.arange(5)  # float32.8, 16. and int32.5. do not broadcast.*x.:, None.


@mistake
def tile_stored_by_one_warp(x, t, n):
    if tw.warp_id() == 1:
        tw.store(x.ptr + tw.arange(128), 1.0)  # all threads hold parts of this tile.*use a mask


@mistake
def tile_loaded_by_one_warp(x, t, n):
    buffer = tw.shared(t.shape, t.dtype)
    buffer.store(t)
    if tw.warp_id() == 1:
        t = buffer.load()  # all threads hold parts of this tile.*whether this runs
    x.store((0, 0), t)


@mistake
def tile_for_each_warp(x, t, n):
    x.store((tw.warp_id(), 0), t)  # all threads hold parts of this tile.*where it starts


@mistake
def identity_of_a_number(x, t, n):
    flag = n > 0
    x[0, 0] = 1 if flag is True else 0  # `is` cannot see a run-time value.*use ==


@mistake
def array_of_one_element_as_a_number(x, t, n):
    t * tw.Tensor(x.ptr, ())  # read its element with .load..


@mistake
def method_of_numpy(x, t, n):
    t.astype(np.int16)  # no attribute 'astype'; write x.to.dtype


@mistake
def arguments_of_a_nested_function(x, t, n):
    (lambda a: a)(t, t)  # nested_function.<locals>.<lambda>.. takes 1 positional


@mistake
def huge_promise(x, t, n):
    tw.multiple_of(n, 2**63)  # the divisor is 9223372036854775808, which does not fit in int64


@mistake
def huge_position(x, t, n):
    x.load((2**63, 0), (8, 16))  # a position is 9223372036854775808, which does not fit


@mistake
def huge_layout(x, t, n):
    tw.pin(t, tw.BlockedLayout([2**63, 1], [4, 8], [4, 1]))  # is 9223372036854775808, which does not fit


@mistake
def huge_float(x, t, n):
    t * 10**400  # too large for any float


@mistake
def layout_of_numbers(x, t, n):
    tw.pin(t[0], tw.BlockedLayout(1, 32, 4))  # a number in place of a list


@mistake
def keyword_of_torch(x, t, n):
    tw.sum(t, dim=1)  # its parameters are .x, axis=None, ., keepdims=False


@mistake
def keyword_of_triton(x, t, n):
    x.load((0, 0), (8, 16), mask=t > 0)  # its parameters are .at=.., shape=.., other=0


@mistake
def stride_of_torch(x, t, n):
    x.stride(0)  # use x.strides


@mistake
def function_of_libdevice(x, t, n):
    tw.log1p(t)  # write tw.libdevice."log1p"


@mistake
def max_of_two(x, t, n):
    tw.max(t, 0.0)  # use tw.maximum


@mistake
def where_of_numpy(x, t, n):
    np.where(t > 0, t, 0)  # numpy's functions do not run


@mistake
def array_of_the_host(x, t, n):
    t * np.ones(16)  # a numpy array is no tile.*as an argument


@mistake
def gather_without_a_shape(x, t, n):
    x[0].load(tw.arange(8))  # needs the result's shape


@mistake
def name_as_combiner(x, t, n):
    tw.reduce(t, 0, "add")  # give a function


@mistake
def filter_at_run_time(x, t, n):
    sum(v for v in (1, 9) if v < n)  # cannot branch.*use tw.where


@mistake
def run_time_extent(x, t, n):
    x.load((0, 0), (n, 8))  # known at compile time.*tw.constexpr


@mistake
def run_time_index_of_a_list(x, t, n):
    for i in range(2):
        t += [t, t][i + n]  # needs a Python number.*tw.static_range


@mistake
def rank(x, t, n):
    x.load(0, 16)  # 2 dimensions.*a position for each dimension


@mistake
def tensor_as_value(x, t, n):
    t = x * 2  # in memory.*\.load


@mistake
def tensor_as_pointer(x, t, n):
    tw.load(x)  # takes pointers.*\.ptr


@mistake
def negative_index(x, t, n):
    x[-1]  # do not count from the end


@mistake
def tile_as_condition(x, t, n):
    if t > 0:  # must be one value.*tw.where
        pass


@mistake
def and_on_tiles(x, t, n):
    tw.where(t > 0 and t < 5, t, 0)  # must be one value.*&


@mistake
def missing_parentheses(x, t, n):
    tw.where(t > 0 & t < 5, t, 0)  # parentheses


@mistake
def assignment_to_a_tile(x, t, n):
    t[0] = 1  # cannot be changed.*tw.where


@mistake
def type_changes_in_a_loop(x, t, n):
    total = t.to(tw.float16)
    for _ in range(n):
        total = total + t  # 'total' is float16.8, 16. before the run-time loop.*float32.8, 16. after.*\.to


@mistake
def shape_changes_in_a_while_loop(x, t, n):
    while n > 0:
        t, n = t.T, n - 1  # 't' is float32.16, 8. after an iteration of the run-time loop.*8, 16. before
    x.store((0, 0), t)


@mistake
def shape_differs_between_branches(x, t, n):
    if n > 0:
        t = t.T
    x.store((0, 0), t)  # 't' is float32.16, 8. on one side.*float32.8, 16. on the other


@mistake
def set_on_one_side(x, t, n):
    if n > 0:
        y = t
    x.store((0, 0), y)  # 'y' is set only inside the run-time branch.*before


@mistake
def none_before_a_loop(x, t, n):
    previous = None
    for _ in range(n):
        if previous is not None:  # 'previous' is None before
            x.store((0, 0), previous)
        previous = t


@mistake
def list_grows(x, t, n):
    tiles = []
    for i in range(3):  # 'tiles' changes its length.*tw.static_range
        tiles.append(t + i)


@mistake
def new_field(x, t, n):
    box = Box(0)
    for i in range(n):  # 'box.last' is set only inside
        box.last = i


@mistake
def compile_time_field_changes(x, t, n):
    box = Box("a")
    if n > 0:  # 'box.value' is 'b' on one side
        box.value = "b"


@mistake
def set_changes(x, t, n):
    seen = set()
    for _ in range(n):  # cannot carry a set
        seen.add(len(seen))


@mistake
def iterator_advances(x, t, n):
    numbers = iter([1, 2, 3])
    for _ in range(n):
        t += next(numbers)  # advances an iterator.*keep a counter


@mistake
def iterator_advances_unseen(x, t, n):
    numbers = iter([1, 2, 3])
    for _ in range(n):  # 'numbers' advances.*keep a counter
        t += numbers.__next__()


@mistake
def store_without_a_position(x, t, n):
    x.store(t)  # needs a position and a value


@mistake
def generator_is_collected(x, t, n):
    def numbers():
        for i in range(n):
            yield i + 1  # works only as .for x in generator

    list(numbers())


@mistake
def returns_differ(x, t, n):
    def helper():
        if n > 0:  # returns float32.8, 16. or None
            return t

    helper()


@mistake
def unrolled_too_often(x, t, n):
    for _ in tw.static_range(10**18):  # 1000000000000000000 copies.*4096
        t += 1


@mistake
def nested_unrolling(x, t, n):
    for _ in enumerate(tw.static_range(4000)):  # 4000 copies.*at most 131072
        for _ in [0] * 100:
            t += 1


@mistake
def nested_partial_unrolling(x, t, n):
    for _ in tw.range(n, unroll=4000):  # 4000 copies.*at most 131072
        for _ in tw.range(n, unroll=100):
            t += 1


@mistake
def long_comprehension(x, t, n):
    [t + i for i in range(10**7)]  # 10000000 copies.*at most 131072


@mistake
def nested_comprehension(x, t, n):
    sum(t + i for i in range(4000) for _ in range(100))  # 4000 copies.*at most 131072


@mistake
def loop_over_a_large_tile(x, t, n):
    for number in tw.arange(2**20):  # 1048576 copies.*at most 131072
        t += number


@mistake
def too_much_code(x, t, n):
    t = x.load((0, 0), (256, 512))
    for _ in tw.static_range(2100):
        t += t  # more than 2097152 elements in each thread
    x.store((0, 0), t)


@mistake
def endless_loop(x, t, n):
    while True:  # never ends
        x.store((0, 0), t)


@mistake
def recursion(x, t, n):
    def count(k): return count(k - 1) if k > 0 else 0  # recursion.*use a loop  # fmt: skip

    count(n)


@mistake
def branching_recursion(x, t, n):
    def tree(k):  # over 4096 copies.*run-time loop
        return tree(k - 1) + tree(k - 1) if k else t

    tree(40)


@mistake
def branching_recursion_on_constants(x, t, n):
    def fibonacci(k):  # over 65536 calls.*outside the kernel
        return fibonacci(k - 1) + fibonacci(k - 2) if k > 1 else k

    fibonacci(100)


@mistake
def branching_lambda(x, t, n):
    tree = lambda k: tree(k - 1) + tree(k - 1) if k else t  # over 4096 copies.*run-time loop
    tree(40)


@mistake
def branching_lambda_on_constants(x, t, n):
    count = lambda k: count(k - 1) + count(k - 1) if k else 1  # over 65536 calls.*outside the kernel
    count(100)


@mistake
def raise_at_run_time(x, t, n):
    if n < 0:
        raise ValueError("negative")  # cannot raise.*assert


@mistake
def compile_time_assertion(x, t, n):
    assert t.shape[0] == 4, "four rows"  # assertion failed: four rows


@mistake
def global_statement(x, t, n):
    global ROWS  # cannot assign globals


@mistake
def match_on_a_run_time_value(x, t, n):
    match n:  # use if and elif
        case 1:
            pass


@mistake
def python_mathematics(x, t, n):
    math.exp(n)  # tw.exp


@mistake
def numpy_function(x, t, n):
    np.exp(t)  # numpy's functions do not run on the device


@mistake
def numpy_array(x, t, n):
    t + np.ones(16)  # no tile or number


@mistake
def builtin_max(x, t, n):
    max(t)  # tw.max


@mistake
def method(x, t, n):
    t.sum()  # write tw.sum


@mistake
def misspelt(x, t, n):
    tw.arrange(4)  # did you mean tw.arange


@mistake
def unknown_name(x, t, n):
    t + undefined  # name 'undefined' is not defined  # noqa: F821


@mistake
def axis(x, t, n):
    tw.sum(t, 2)  # no axis 2.*choose 0 to 1


@mistake
def reshape(x, t, n):
    t.reshape(5, -1)  # cannot reshape 128 elements


@mistake
def dot_shapes(x, t, n):
    t @ t  # cannot multiply float32.8, 16. by float32.8, 16.


@mistake
def dot_types(x, t, n):
    t @ t.T.to(tw.float16)  # convert both


@mistake
def combiner_type(x, t, n):
    tw.reduce(t.to(tw.int32), 0, lambda a, b: a / b)  # takes int32 but returns float32


@mistake
def rounding(x, t, n):
    t.to(tw.float16, rounding="rn")  # choose from 'nearest_even'


@mistake
def store_wider_than_pointers(x, t, n):
    tw.store(x.ptr + tw.arange(16), t)  # its own address


@mistake
def atomic_type(x, t, n):
    tw.atomic("xor", x.ptr, 1)  # xor


@mistake
def layout_warps(x, t, n):
    tw.pin(t, tw.BlockedLayout([1, 4], [4, 8], [8, 1]))  # spans 8 warps, but 4.*num_warps=8


@mistake
def layout_lanes(x, t, n):
    tw.pin(t, tw.BlockedLayout([1, 4], [4, 4], [4, 1]))  # 32


@mistake
def layout_rank(x, t, n):
    tw.pin(tw.arange(8), ROWS)  # rank 2.*rank 1


@mistake
def shared_layout_for_a_tile(x, t, n):
    tw.pin(t, tw.SwizzledLayout(1, 1, 1))  # layout of shared memory


@mistake
def clashing_layouts(x, t, n):
    a, b = tw.pin(t, ROWS), x.load((8, 0), (8, 16), layout=COLUMNS)
    x.store((0, 0), a + b)  # clash.*convert


@mistake
def conversion_is_not_free(x, t, n):
    x.store((0, 0), tw.convert_layout(tw.pin(t, ROWS), COLUMNS, free=True))  # free


@mistake
def slot_not_chosen(x, t, n):
    tw.shared((8, 16), tw.float32, slots=2).store(t)  # pick one


@mistake
def misaligned_shared_slice(x, t, n):
    tw.shared((16, 16), tw.float32)[4:12].store(t)  # multiple of 8


@tw.kernel
def attempt(function, x, n):
    function(x, x.load((0, 0), (8, 16)), n)


def error_of(function):
    with pytest.raises(tw.CompileError) as caught:
        attempt.simulate[1](function, np.zeros((16, 16), np.float32), 3)
    return caught.value


@pytest.mark.parametrize("function", MISTAKES, ids=lambda function: function.__name__)
def test_mistake(function):
    lines, first = inspect.getsourcelines(function)
    ((number, line),) = [(number, line) for number, line in enumerate(lines, first) if "  # " in line]
    error = error_of(function)
    headline, shown, *_ = str(error).splitlines()
    assert headline.startswith(f"{__file__}:{number}:")
    assert re.search(line.split("  # ")[1].strip(), headline)
    assert shown.strip()[:60] == line.strip()[:60]
    assert str(error).count("error:") == 1 and len(str(error).splitlines()) <= 20
    assert "_tw_" not in str(error)
    report = "".join(traceback.format_exception(error))
    assert report.count("Traceback") == 1 and report.count("tilewright/") <= 3


def test_a_helper_shows_its_caller():
    def outer(x, t, n):
        Box(n).sign

    message = str(error_of(outer))
    assert re.search(r"mark sign with @tw.function\n.*return 1 if", message)
    assert re.search(r"note: called from here\n +Box\(n\).sign", message)


def test_an_object_chosen_at_run_time_cannot_change():
    def change(x, t, n):
        a, b = Box(1), Box(2)
        chosen = a if n > 0 else b
        x[0, 0] = chosen.value
        chosen.value += 1
        x[0, 1] = a.value

    assert "chooses at run time which object" in str(error_of(change))


def test_a_value_cannot_leave_its_loop_by_stealth():
    def smuggle(x, t, n):
        carrier = ValueError()  # Objects of the standard library are not looked into.
        for i in range(n):
            carrier.value = t + i
        x.store((0, 0), carrier.value)

    assert "which has ended" in str(error_of(smuggle))


def test_a_kernel_without_source():
    scope = {}
    exec("def plain(x): x[0] = 5\ndef branching(x):\n if x.load(0): x[0] = 5", scope)
    x = np.zeros(1, np.int32)
    tw.kernel(scope["plain"]).simulate[1](x)
    assert x[0] == 5
    with pytest.raises(tw.CompileError, match="needs the source of branching"):
        tw.kernel(scope["branching"]).simulate[1](x)


def test_bad_launches():
    @tw.kernel
    def fill(x, n: tw.int8 = 1):
        x[0] = n

    x = np.zeros(4, np.int32)
    for kind, pattern, launch in [
        (TypeError, "needs a grid", lambda: fill(x)),
        (TypeError, "missing a required argument: 'x'", lambda: fill.simulate[1]()),
        (TypeError, "no parameter or option 'num_ctas'", lambda: fill.simulate[1](x, num_ctas=2)),
        (TypeError, "'x' has the dtype complex64", lambda: fill.simulate[1](x.astype(np.complex64))),
        (ValueError, "holds -128 to 127", lambda: fill.simulate[1](x, 300)),
        (
            ValueError,
            "max_registers is 9223372036854775808",
            lambda: fill.simulate[1](x, max_registers=2**63),
        ),
        (ValueError, "1 to 32 warps", lambda: fill.simulate[1](x, num_warps=0)),
        (
            tw.CompileError,
            "3 warps",
            lambda: attempt.compile(lambda x, t, n: x.store((0, 0), t), x[None], 1, num_warps=3),
        ),
        (tw.CompileError, "cannot return", lambda: tw.kernel(lambda x: x.load(0)).simulate[1](x)),
        (TypeError, "pass a tuple", lambda: tw.kernel(lambda *xs: None)),
        (RuntimeError, "only in a kernel", lambda: tw.arange(4)),
    ]:
        with pytest.raises(kind, match=pattern):
            launch()


def test_the_simulator_names_a_file_with_other_letters(tmp_path):
    path = tmp_path / "noyau é 100%41.py"
    path.write_text("import tilewright as tw\n@tw.kernel\ndef past(x):\n    tw.store(x.ptr + 9, 1)\n")
    with pytest.raises(tw.sim.AccessError, match=re.escape(f"{path}:4")):
        runpy.run_path(str(path))["past"].simulate[1](np.zeros(4, np.int32))


def test_a_library_of_the_users_own_can_refuse_what_it_is_given():
    @tw.kernel
    def apply(x, function):
        if not callable(function):
            raise tw.KernelError("the activation is no function; pass one")
        tile = x.load(0, 32)
        with tw.elementwise("the activation", "one tile"):
            x.store(0, function(tile))

    x = np.ones(32, np.float32)
    apply.simulate[1](x, lambda tile: tile + tw.sum(tw.arange(4)))
    assert (x == 7).all()
    with pytest.raises(
        tw.CompileError, match=r"test_errors\.py:\d+:\d+: error: the activation is no function"
    ):
        apply.compile(x, "relu")
    with pytest.raises(
        tw.CompileError, match="the activation sees only one tile at a time, so it cannot use a scan"
    ):
        apply.compile(x, tw.cumsum)
