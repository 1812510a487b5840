"""Control flow that cannot give Python's answer gives an error at its line, which no kernel can catch.

That line ends in a comment, which is a pattern for the message.
"""

import contextlib
import inspect
import re
import runpy

import numpy as np
import pytest

import tilewright as tw

REFUSED = []
TABLE = [10, 20, 30]


def refused(function):
    REFUSED.append(function)
    return function


@refused
def search_with_no_start(x, halves, n):
    for i in range(n):
        if x[i] == 7:
            where = i
            break
    else:
        where = -1
    x[0] = where  # 'where' has no value on the path that jumps.*before


@refused
def unrolled_search_with_no_start(x, halves, n):
    for i in (1, 2):
        if i == n:
            where = i
            break
    else:
        where = -1
    x[0] = where  # 'where' has no value


@refused
def while_search_with_no_start(x, halves, n):
    while (n := n - 1) > 0:
        if x[n] == 7:
            where = n
            break
    else:
        where = -1
    x[0] = where  # 'where' has no value


@refused
def skipped_by_continue(x, halves, n):
    if n > 0:
        y = 1
    for i in (0, 1):
        if i:
            x[0] = y  # 'y' has no value
        if n > 1:
            continue
        y = 2


@refused
def skipped_by_return_and_read_in_finally(x, halves, n):
    if n > 0:
        y = 1
    try:
        if n > 1:
            return
        y = 2
    finally:
        x[0] = y  # 'y' has no value


@refused
def skipped_by_return_in_a_closure(x, halves, n):
    def update():
        nonlocal y
        if n > 1:
            return
        y = 2

    if n > 0:
        y = 1
    update()
    x[0] = y  # 'y' has no value


@refused
def generator_with_an_effect_after_break(x, halves, n):
    def items():
        for _ in (0, 1, 2):
            yield tw.atomic("add", x.ptr, 1)  # has an effect.*has been left

    for item in items():
        if item == n:
            break


@refused
def generator_that_counts_after_break(x, halves, n):
    made = [0]

    def items():
        for i in (0, 1, 2):
            made[0] += 1
            yield i

    for item in items():  # 'made.0.' would change
        if item == n:
            break
    x[0] = made[0]


@refused
def iterator_used_after_break(x, halves, n):
    items = iter(TABLE)
    for item in items:
        if item > n:
            break
    x[0] = sum(items)  # position is not known


@refused
def iterator_in_a_list_used_after_break(x, halves, n):
    items = [iter(TABLE)]
    for item in items[0]:
        if item > n:
            break
    x[0] = next(items[0], -1)  # position is not known


@refused
def generator_drained_in_a_branch(x, halves, n):
    def ones():
        yield 1
        yield 1
        yield 1

    items = ones()
    next(items)
    if n > 0:  # 'items' advances here
        x[0] = next(zip(items))[0]


@refused
def generator_expression_drained_in_a_branch(x, halves, n):
    items = enumerate(i for i in TABLE)
    if n > 0:  # 'items' advances here
        x[0] = len(list(items))


@refused
def jump_that_discards_an_exception(x, halves, n):
    with contextlib.suppress(IndexError):
        try:  # may discard IndexError
            x[0] = TABLE[3]
        finally:
            return  # noqa:B012


@refused
def chain_with_an_effect(x, halves, n):
    x[1] = 0 < n < tw.atomic("add", x.ptr, 1)  # has an effect.*`and`


@refused
def witness_of_any(x, halves, n):
    if any((found := item) > n for item in TABLE):  # would not keep the item
        x[0] = found


@refused
def caught_index(x, halves, n):
    try:
        x[0] = TABLE[n]  # needs a Python number
    except Exception:
        x[0] = -1


@refused
def caught_key(x, halves, n):
    try:
        x[0] = {1: 5}[n]  # cannot be a key
    except (KeyError, TypeError):
        x[0] = -1


@refused
def caught_method(x, halves, n):
    try:
        x[0] = n.bit_length()  # bit_length
    except AttributeError:
        x[0] = -1


@refused
def caught_unset_variable(x, halves, n):
    if n > 0:
        y = 1
    try:
        x[0] = y  # 'y' is set only inside
    except NameError:
        x[0] = -1


@refused
def suppressed(x, halves, n):
    with contextlib.suppress(TypeError):
        x[0] = {1: 5}[n]  # cannot be a key


@refused
def caught_where_python_calls(x, halves, n):
    class Lookup:
        def __getitem__(self, i):
            try:
                return TABLE[i]  # needs a Python number
            except Exception:
                return -1

    x[0] = Lookup()[n]


@refused
def two_float_types_after_an_unrelated_sum(x, halves, n):
    total = 0.0
    for i in range(n):
        total += halves[i]
    y = halves[0]
    if n > 1:
        y = x[0].to(tw.float32)
    x[1] = y.to(tw.int32)  # 'y' is float32 on one side.*float16


@pytest.mark.parametrize("function", REFUSED, ids=lambda function: function.__name__)
def test_refused(function):
    lines, first = inspect.getsourcelines(function)
    ((number, line),) = [
        (number, line) for number, line in enumerate(lines, first) if re.search("  # (?!noqa)", line)
    ]
    with pytest.raises(tw.CompileError) as error:
        tw.kernel(function).source(np.zeros(4, np.int32), np.zeros(4, np.float16), 2)
    headline = str(error.value).splitlines()[0]
    assert headline.startswith(f"{__file__}:{number}:"), headline
    assert re.search(line.split("  # ")[1].strip(), headline)


def test_loops_too_deep_for_one_function(tmp_path):
    loops = "".join(" " * depth + "for _ in range(n):\n" for depth in range(1, 13))
    (path := tmp_path / "deep.py").write_text(f"def deep(x, n):\n{loops}{' ' * 13}x[0] += 1\n")
    with pytest.raises(tw.CompileError, match=r"loops of deep nest too deep.*helper"):
        tw.kernel(runpy.run_path(str(path))["deep"]).source(np.zeros(1, np.int32), 1)
