"""Gathers, scatters and atomics on shared buffers, and histograms, in any layouts."""

import math

import numpy as np
import pytest

import tilewright as tw
from support import layouts
from support.compute import Case, seeds
from support.layouts import Blocked
from support.programs import ELEMENT_TYPES, dims, dtype_of, random_bits, raw, tensor


class Buffer:
    """A buffer in a random layout that starts as `values`."""

    def __init__(self, case, values, element):
        self.case, self.values, self.element = case, values.copy(), element
        shared = layouts.random_shared(case.rng, list(values.shape), values.itemsize)
        self.type = f"!tile.shared<{dims(values.shape)}x{element}, {shared}>"
        self.name, tile = case.emit(f"tile.shared_alloc : {self.type}"), case.given(values, element)
        case.lines.append(f"tile.shared_store {tile.name}, {self.name} : {tile.type} to {self.type}")

    def pick(self, shape, layout, distinct):
        """The subscript's text, the mask's, which elements act, and their positions."""
        case, padded = self.case, [extent + 2 for extent in self.values.shape]
        room = max(math.prod(padded), math.prod(shape))
        numbers = case.numbers.choice(room, shape, replace=not distinct)
        places = np.stack(np.unravel_index(numbers % math.prod(padded), padded)).astype(np.int32) - 1
        places[0][numbers >= math.prod(padded)] = case.rng.choice([-(2**31), 2**30, 2**31 - 1])
        acts = np.all([(p >= 0) & (p < n) for p, n in zip(places, self.values.shape, strict=True)], 0)
        mask = ""
        if case.rng.random() < 0.5:
            chosen = case.numbers.random(shape) < 0.7
            acts, mask = acts & chosen, f"mask {case.given(chosen, 'i1', layout).name}"
        names = ", ".join(case.given(p.copy(), "i32", layout).name for p in places)
        return f"{self.name}[{names}]", mask, acts, tuple(p[acts] for p in places)

    def check(self):
        loaded = f"tile.shared_load {self.name} : {self.type} to"
        self.case.expect(self.case.result(loaded, self.values.shape, self.element), self.values)


@seeds(24)
def test_scatter_then_gather(seed, device):
    case, element = Case(seed), ELEMENT_TYPES[seed % len(ELEMENT_TYPES)]
    buffer = Buffer(case, random_bits(seed, case.shape(1024), element), element)
    shape = case.shape(512)
    layout, values = case.layout(shape), random_bits(seed + 1, shape, element)
    tile = case.given(values, element, layout)
    where, mask, acts, places = buffer.pick(shape, layout, distinct=True)
    case.lines.append(f"tile.shared_scatter {tile.name}, {where} {mask} : {tile.type} to {buffer.type}")
    buffer.values[places] = values[acts]

    where, mask, acts, places = buffer.pick(shape, layout, distinct=False)
    other, expected = (f"other {tile.name}", values.copy()) if seed % 3 else ("", np.zeros_like(values))
    expected[acts] = buffer.values[places]
    gather = f"tile.shared_gather {where} {mask} {other} : {buffer.type} to"
    case.expect_registers(case.result(gather, shape, element, layout), expected)
    buffer.check()
    case.run(device)


@seeds(24)
def test_runs_of_neighbours(seed, device):
    """Rows at run-time positions, whose columns the compiler knows, and so can move together."""
    case, element = Case(100 + seed, warps=2), ["i8", "f16", "f32", "i64"][seed % 4]
    rows, columns = case.rng.choice([8, 24]), case.rng.choice([6, 24, 64, 96])
    buffer = Buffer(case, random_bits(seed, [rows, columns], element), element)
    shape, start = [16, 64], case.rng.choice([-16, 0, 2, 16])
    layout = Blocked([1, 16], [8, 4], [2, 1], [1, 0]) if seed % 3 else case.layout(shape)

    def spread(name, axis):
        line = tensor([shape[axis]], "i32", layouts.Slice(1 - axis, layout))
        thin = tensor([n if d == axis else 1 for d, n in enumerate(shape)], "i32", layout)
        name = name or case.emit(f"tile.range {start} : {line}")
        name = case.emit(f"tile.expand_dims {name} axis {1 - axis} : {line} to {thin}")
        return case.emit(f"tile.broadcast {name} : {thin} to {tensor(shape, 'i32', layout)}")

    picks = case.numbers.permutation(rows + 10)[:16].astype(np.int32) - 1
    down = spread(case.given(picks, "i32", layouts.Slice(1, layout)).name, 0)
    where = f"{buffer.name}[{down}, {spread(None, 1)}]"
    i, j = np.broadcast_arrays(picks[:, None], start + np.arange(64))
    acts = (i >= 0) & (i < rows) & (j >= 0) & (j < columns)
    expected, values = np.zeros(shape, dtype_of(element)), random_bits(seed + 1, shape, element)
    expected[acts] = buffer.values[i[acts], j[acts]]
    old = case.result(f"tile.shared_gather {where} : {buffer.type} to", shape, element, layout)
    case.expect_registers(old, expected)
    tile = case.given(values, element, layout)
    case.lines.append(f"tile.shared_scatter {tile.name}, {where} : {tile.type} to {buffer.type}")
    buffer.values[i[acts], j[acts]] = values[acts]
    buffer.check()
    case.run(device)


KINDS = {"add": np.add, "min": np.minimum, "max": np.maximum}
INTEGER_KINDS = {"umin": np.minimum, "umax": np.maximum}
INTEGER_KINDS |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
FORMS = [(kind, element) for kind in (*KINDS, *INTEGER_KINDS, "exchange") for element in ("i32", "i64")]
FORMS += [(kind, element) for kind in (*KINDS, "exchange") for element in ("f16", "bf16", "f32", "f64")]
FORMS += [("cas", element) for element in ("i16", "f32", "i64")]


def add_atomic(case, buffer, kind, shape, layout, reads):
    """Positions repeat only where the order cannot show."""
    element, replaces = buffer.element, kind in ("exchange", "cas")
    values, guesses = (case.integers(shape, element, -2, 3) for _ in range(2))
    where, mask, acts, places = buffer.pick(shape, layout, distinct=reads or replaces)
    operands, old = case.given(values, element, layout).name, np.zeros_like(values)
    old[acts] = buffer.values[places]
    if kind == "cas":
        op = f"tile.shared_atomic_cas {where}, {case.given(guesses, element, layout).name}"
        buffer.values[places] = np.where(old == guesses, values, old)[acts]
    else:
        op, view = f"tile.shared_atomic {kind} {where}", raw if kind[0] == "u" else np.asarray
        if replaces:
            buffer.values[places] = values[acts]
        else:
            (KINDS | INTEGER_KINDS)[kind].at(view(buffer.values), places, view(values)[acts])
    result = case.result(f"{op}, {operands} {mask} : {buffer.type},", shape, element, layout)
    if reads:
        case.expect_registers(result, old)


@seeds(len(FORMS))
def test_atomics(seed, device):
    case, (kind, element) = Case(200 + seed), FORMS[seed % len(FORMS)]
    buffer = Buffer(case, case.integers(case.shape(256), element, -2, 3), element)
    shape = case.shape(512)
    layout = case.layout(shape)
    for reads in (False, False, True):
        add_atomic(case, buffer, kind, shape, layout, reads)
    buffer.check()
    case.run(device, target=case.rng.choice(["sm_80", "sm_90a"]) if not device.is_gpu else "sm_90a")


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_ptxas_accepts_every_atomic(target):
    case = Case(warps=1)
    for kind, element in FORMS:
        buffer = Buffer(case, case.integers([32], element), element)
        for reads in (False, True):
            add_atomic(case, buffer, kind, [32], Blocked([1], [32], [1], [0]), reads)
    assert tw.compile(str(case), target).asm["cubin"]


@seeds(24)
def test_histogram(seed, device):
    case = Case(300 + seed)
    shape, bins = case.shape(2048), case.rng.choice([1, 2, 7, 24, 64])
    axis = case.rng.randrange(len(shape)) if seed % 2 else None
    if axis is not None and math.prod(shape) // shape[axis] > 64:
        bins = case.rng.choice([1, 2, 3])
    layout, values = case.layout(shape), case.integers(shape, "i32", -2, bins + 2)
    tile, chosen = case.given(values, "i32", layout), case.numbers.random(shape) < (0.7 if seed % 3 else 1)
    op = f"tile.histogram {tile.name}" + (
        f" mask {case.given(chosen, 'i1', layout).name}" if seed % 3 else ""
    )
    counts = [((values == each) & chosen).sum(axis, np.int32) for each in range(bins)]
    expected = np.stack(counts, axis or 0)
    op += f"{'' if axis is None else f' axis {axis}'} : {tile.type} to"
    case.expect_registers(case.result(op, expected.shape, "i32"), expected)
    case.run(device)
