"""What run-time loops and branches carry, and in which type."""

import argparse
import array
import collections

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw


@tw.kernel
def add_up(x, out, START: tw.constexpr, SHAPE: tw.constexpr):
    total = START
    for i in range(x.shape[0]):
        if i != 3:
            total += x.load(i, SHAPE)
    out.store(0, total)


@pytest.mark.parametrize("shape", [(), (1,)])
@pytest.mark.parametrize(
    ("start", "dtype"),
    [
        (0, np.uint8),
        (0, np.int8),
        (0, np.int16),
        (0, np.float16),
        (0.0, np.float16),
        (0.0, ml_dtypes.bfloat16),
    ],
)
def test_a_sum_that_starts_from_a_number_has_32_bits(device, start, dtype, shape):
    out = np.zeros(1, np.float32)
    device.run(add_up, 1, np.full(400, 101, dtype), out, start, shape)
    assert out[0] == 399 * 101


def test_a_narrow_float_may_replace_a_carried_number(device):
    @tw.kernel
    def largest(x, out):
        best = -1e30
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                if x[i, j] > best:
                    best = x[i, j]
        out[0] = best

    x, out = np.array([[-3, -1.5], [-2, -7]], np.float16), np.zeros(1, np.float32)
    device.run(largest, 1, x, out)
    assert out[0] == -1.5
    device.run(largest, 1, x[:0], out)
    assert out[0] == np.float32(-1e30)


def test_a_narrow_float_may_meet_what_is_computed_from_a_carried_number(device):
    @tw.kernel
    def average(x, out):
        mean = 0.0
        for i in range(x.shape[0]):
            mean = x[i] if i == 0 else 0.5 * mean + 0.5 * x[i]
        out[0] = -mean if x.shape[0] > 1 else x[0]

    out = np.zeros(1, np.float32)
    device.run(average, 1, np.array([8, 4, 2], np.float16), out)
    assert out[0] == -4


def test_a_numpy_scalar_keeps_its_type(device):
    @tw.kernel
    def products(out, n):
        chosen, counted = np.int64(2**21) if n > 0 else np.int64(0), np.int64(2**20)
        for _ in range(n >> 19):
            counted += 1
        out[0], out[1] = chosen * n, counted * n

    out = np.zeros(2, np.int64)
    device.run(products, 1, out, 2**20)
    assert out.tolist() == [2**41, 2**40 + 2**21]


def test_a_shape_from_torch_is_an_argument(device):
    @tw.kernel
    def area(out, shape):
        out[0] = shape[0] * shape[1]

    out = np.zeros(1, np.int32)
    for rows in (3, 4):
        device.run(area, 1, out, pytest.importorskip("torch").Size([rows, 5]))
        assert out[0] == rows * 5


def test_an_item_cannot_be_removed_on_one_path():
    @tw.kernel
    def remove(n):
        table = {"a": 1}
        if n > 2:
            del table["a"]

    with pytest.raises(tw.CompileError, match=r"'table\['a'\]' is removed in"):
        remove.compile(10)


def test_a_sum_that_starts_from_a_tile_keeps_its_type(device):
    @tw.kernel
    def checksum(x, out):
        total = tw.zeros((), tw.uint8)
        for i in range(x.shape[0]):
            total += x[i]
        out[0] = total

    out = np.zeros(1, np.int32)
    device.run(checksum, 1, np.full(10, 200, np.uint8), out)
    assert out[0] == 2000 % 256


class Table(dict):
    pass


class OwnAttributes(dict):
    def __init__(self):
        self.__dict__ = self


class Forwarding(dict):
    __getattr__, __setattr__ = dict.get, dict.__setitem__


class Stack(list):
    __slots__ = ("total",)


class Pair(collections.namedtuple("Pair", "a b")):
    pass


HOLDERS = {
    "dict": lambda: Table(total="an item of the same name"),
    "own attributes": OwnAttributes,
    "forwarding": Forwarding,
    "list": lambda: Stack([1, 2]),
    "tuple": lambda: Pair(1, 2),
    "ordered": collections.OrderedDict,
    "namespace": argparse.Namespace,
    "user's dict": collections.UserDict,
    "function": lambda: lambda: None,
    "library's object": argparse.ArgumentParser,
}


@pytest.mark.parametrize("kind", HOLDERS)
def test_an_attribute_is_carried(device, kind):
    @tw.kernel
    def count(out, n, make):
        holder = make()
        holder.total = 0
        for _ in range(n):
            holder.total += 1
        if n > 100:
            holder.total = 5
        out[0] = holder.total

    out = np.zeros(1, np.int32)
    device.run(count, 1, out, 10, HOLDERS[kind])
    assert out[0] == 10


@pytest.mark.parametrize("is_argument", [True, False])
@pytest.mark.parametrize("kind", HOLDERS)
def test_a_changed_attribute_reaches_the_next_launch(device, kind, is_argument):
    holder, out = HOLDERS[kind](), np.zeros(1, np.int32)
    read = (lambda given: given.total) if is_argument else (lambda given: holder.total)

    @tw.kernel
    def copy(out, given):
        out[0] = read(given)

    for holder.total in (1, 2, 2):
        device.run(copy, 1, out, holder if is_argument else None)
        assert out[0] == holder.total


@pytest.mark.parametrize("wrap", [collections.UserList, lambda x: collections.UserDict(enumerate(x))])
def test_an_item_of_a_wrapped_container_is_carried(device, wrap):
    @tw.kernel
    def count(out, n):
        items = wrap([0])
        for _ in range(n):
            items[0] += 1
        out[0] = items[0]

    out = np.zeros(1, np.int32)
    device.run(count, 1, out, 10)
    assert out[0] == 10


def test_a_packed_array_cannot_be_carried():
    @tw.kernel
    def count(n):
        items = array.array("i", [0])
        for _ in range(n):
            items[0] += 1

    with pytest.raises(tw.CompileError, match=r"'items' changes in .* use a list"):
        count.compile(10)
