"""Reductions and scans in any layout. The data are small integers, so that every order gives equal bits."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support.compute import Case, seeds
from support.layouts import Blocked, Linear, Mma, Slice
from support.programs import raw

COMBINERS = [
    ("f32", "addf", np.add),
    ("i32", "addi", np.add),
    ("f16", "maxnumf", np.maximum),
    ("i8", "minsi", np.minimum),
    ("i64", "xori", np.bitwise_xor),
    ("f64", "addf", np.add),
    ("i16", "muli", np.multiply),
    ("i1", "xori", np.logical_xor),
    ("bf16", "minnumf", np.minimum),
    ("i8", "addi", np.add),
]

ARGMAX = """%above = arith.cmpf ogt, %x0, %y0 : f32
    %equal = arith.cmpf oeq, %x0, %y0 : f32
    %before = arith.cmpi slt, %x1, %y1 : i32
    %tie = arith.andi %equal, %before : i1
    %wins = arith.ori %above, %tie : i1
    %c0 = arith.select %wins, %x0, %y0 : f32
    %c1 = arith.select %wins, %x1, %y1 : i32"""

# Applies the map v -> x0 v + x1, then v -> y0 v + y1. Any other order gives another result.
COMPOSE = """%c0 = arith.muli %x0, %y0 : i32
    %scaled = arith.muli %x1, %y0 : i32
    %c1 = arith.addi %scaled, %y1 : i32"""


def one_op(name, element="f32"):
    return f"%c0 = arith.{name} %x0, %y0 : {element}"


def start(seed):
    case = Case(seed)
    shape = case.shape()
    return case, shape, case.rng.randrange(len(shape))


@seeds(40)
def test_reduce(seed, device):
    case, shape, axis = start(seed)
    element, name, function = COMBINERS[seed % len(COMBINERS)]
    values = case.integers(shape, element, -99, 100) if element != "i1" else case.numbers.random(shape) < 0.5
    tile = case.given(values, element)
    natural = Slice(axis, tile.layout) if len(shape) > 1 and not isinstance(tile.layout, Linear) else None
    (result,) = case.combine("reduce", [tile], axis, one_op(name, element), case.rng.choice([natural, None]))
    case.expect_registers(result, np.atleast_1d(function.reduce(values, axis).astype(values.dtype)))
    case.run(device)


@seeds(10)
def test_argmax(seed, device):
    case, shape, axis = start(100 + seed)
    values = case.integers(shape, "f32")
    tile = case.given(values, "f32")
    places = case.given(np.indices(shape, np.int32)[axis].copy(), "i32", tile.layout)
    best, place = case.combine("reduce", [tile, places], axis, ARGMAX)
    case.expect(best, np.atleast_1d(values.max(axis)))
    case.expect(place, np.atleast_1d(values.argmax(axis).astype(np.int32)))
    case.run(device)


@seeds(16)
def test_all_copies_of_a_result_have_the_same_bits(seed, device):
    """Rounding depends on the order and on fused products, and "keep the first" on the order alone."""
    case, shape, axis = start(200 + seed)
    tile = case.given(case.numbers.standard_normal(shape, np.float32), "f32")
    squares = case.result(f"arith.mulf {tile.name}, {tile.name} :", shape, "f32", tile.layout)
    body = one_op("addf") if seed % 2 else "%c0 = arith.negf %x0 : f32"
    (result,) = case.combine("reduce", [squares], axis, body)
    held = case.by_thread(result)
    case.run(device)
    places = tuple(np.moveaxis(result.layout.table(result.shape), -1, 0))
    one_copy = np.zeros(result.shape, np.float32)
    one_copy[places] = held
    np.testing.assert_array_equal(raw(held), raw(one_copy[places]))
    assert one_copy.any()


@tw.kernel(num_warps=1)
def spread_sum_of_squares(x, out):
    row = x.load(0, 32)
    out.store(0, tw.broadcast_to(tw.reduce(row * row, 0, lambda a, b: a + b), row.shape))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_sum_in_16_bits_is_the_same_in_each_lane_with_no_select(dtype, device):
    x, out = np.random.default_rng(0).standard_normal((2, 32)).astype(dtype)
    device.run(spread_sum_of_squares, 1, x, out)
    assert len(set(out)) == 1 and float(out[0]) == pytest.approx((x.astype(float) ** 2).sum(), rel=0.02)
    assert "selp" not in spread_sum_of_squares.compile(x, out).asm["ptx"]


@seeds(30)
def test_scan(seed, device):
    case, shape, axis = start(300 + seed)
    element, name, function = COMBINERS[seed % len(COMBINERS)]
    values = case.integers(shape, element, -99, 100) if element != "i1" else case.numbers.random(shape) < 0.5
    reverse = case.rng.random() < 0.5
    flip = (lambda x: np.flip(x, axis)) if reverse else np.asarray
    (result,) = case.combine(
        "scan", [case.given(values, element)], axis, one_op(name, element), None, reverse
    )
    case.expect_registers(result, flip(function.accumulate(flip(values), axis)).astype(values.dtype))
    case.run(device)


def check_order(case, shape, axis, reverse, device, layout=None):
    factors, terms = 2 * case.integers(shape, "i32") + 1, case.integers(shape, "i32")
    tile = case.given(factors, "i32", layout)
    _, result = case.combine(
        "scan", [tile, case.given(terms, "i32", tile.layout)], axis, COMPOSE, None, reverse
    )
    expected = terms.copy()
    a, h = (np.moveaxis(x, axis, 0)[:: -1 if reverse else 1, None] for x in (factors, expected))
    for i in range(1, len(h)):
        h[i] += h[i - 1] * a[i]
    case.expect_registers(result, expected)
    case.run(device)


@seeds(24)
def test_scan_keeps_the_order(seed, device):
    check_order(*start(400 + seed), seed % 2 == 1, device)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("length", "width", "warps"), [(768, 2, 4), (2560, 4, 2), (4096, 4, 4), (2048, 1, 32)]
)
def test_scan_of_a_long_row(length, width, warps, reverse, device):
    check_order(Case(warps=warps), [length], 0, reverse, device, Blocked([width], [32], [warps], [0]))


def test_copies_are_not_counted_twice(device):
    case = Case(warps=1)
    values = case.integers([2, 2, 32], "f32")
    layout = Blocked([1, 1, 4], [2, 2, 8], [1, 1, 1], [2, 0, 1])
    rows = case.combine("reduce", [case.given(values, "f32", layout)], 2, one_op("addf"), Slice(2, layout))
    (sums,) = case.combine("reduce", rows, 1, one_op("addf"), Slice(1, Slice(2, layout)))
    case.expect_registers(sums, values.sum(2).sum(1))
    assert case.run(device).shared_bytes == 0


def test_column_maxima_of_a_warpgroup_accumulator(device):
    case, layout = Case(warps=8), Mma(3, [4, 2], [16, 32, 16])
    values = case.numbers.standard_normal((64, 64), np.float32)
    tile = case.given(values, "f32", layout)
    case.expect_registers(
        *case.combine("reduce", [tile], 0, one_op("maxnumf"), Slice(0, layout)), values.max(0)
    )
    case.run(device)


@pytest.mark.parametrize("warps", [[4, 1], [1, 4]])
def test_running_sum_of_which_each_warp_holds_a_copy(warps, device):
    case = Case(warps=4)
    values = case.integers([1, 32], "f32")
    tile = case.given(values, "f32", Blocked([1, 1], [1, 32], warps, [1, 0]))
    case.expect_registers(*case.combine("scan", [tile], 1, one_op("addf")), values.cumsum(1))
    assert case.run(device).shared_bytes == 0


ROW = Blocked([4], [32], [8], [0])
SCORES = Mma(3, [4, 1], [16, 128, 16])


@pytest.mark.parametrize(
    ("op", "shape", "layout", "element", "name", "counts"),
    [
        ("reduce", [4096], ROW, "f32", "addf", {"shfl": 5, "bar.sync": 1}),
        ("reduce", [4096], ROW, "i32", "maxsi", {"shfl": 0, "redux": 1, "bar.sync": 1}),
        ("reduce", [64, 128], SCORES, "f32", "maxnumf", {"shfl": 4, "max.f32": 66, "selp": 0, "bar.": 0}),
        ("scan", [1024], ROW, "f32", "addf", {"shfl": 5, "bar.sync": 1}),
    ],
)
def test_instruction_counts(op, shape, layout, element, name, counts):
    case = Case(warps=int(np.prod(layout.warps)))
    tile = case.given(case.integers(shape, element), element, layout)
    kept = layout if len(shape) == 1 else Slice(1, layout)
    (result,) = case.combine(op, [tile], len(shape) - 1, one_op(name, element), kept)
    case.expect(result, case.integers(result.shape, element))
    ptx = case.compile().asm["ptx"]
    assert {text: ptx.count(text) for text in counts} == counts


@pytest.mark.parametrize(("columns", "shuffles"), [(8, 3), (64, 8 + 4 + 2), (48, 6 + 3 + 3)])
def test_column_sums_halve_the_values_at_each_shuffle(columns, shuffles, device):
    case, layout = Case(warps=4), Mma(2, [4, 1], [16, 8])
    values = case.integers([64, columns], "f32")
    tile = case.given(values, "f32", layout)
    case.expect_registers(*case.combine("reduce", [tile], 0, one_op("addf"), Slice(0, layout)), values.sum(0))
    assert case.run(device).asm["ptx"].count("shfl") == shuffles
