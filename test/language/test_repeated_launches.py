"""A repeated launch finds its kernel by a key, which must not depend on what has been launched before."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import tilewright as tw
from tilewright.language._jit.dispatch import _Flattener


class Pair(NamedTuple):
    size: tw.constexpr
    count: int


@dataclass
class Record:
    flag: tw.constexpr
    free: tw.dynamic[Pair]
    usual: Pair


@dataclass(slots=True)
class Slotted:
    count: int


def flattened(flattener, value):
    encoded = []
    return flattener.flatten(value, None, encoded), encoded


def test_a_class_that_has_been_seen_gives_the_same_keys():
    torch, pair = SimpleNamespace(Tensor=type("Tensor", (), {})), Pair(2, 16)
    more = Record(True, pair, pair)
    more.extra = np.float32(0.5)
    values = [Record(True, pair, pair), Record(1, pair, pair), Record(True, Pair(3, 16), pair), more]
    values += [Record(True, pair, Pair(2, 17)), Slotted(16), Slotted(17), Record(True, Pair(2, 17), pair)]
    seasoned = _Flattener(torch)
    results = [flattened(seasoned, value) for value in values]
    assert results == [flattened(_Flattener(torch), value) for value in values]
    keys, encoded = zip(*results, strict=True)
    assert len(set(keys)) == len(keys)
    assert (encoded[3], encoded[-1]) == ([16, 16, 0.5], [17, 16])
