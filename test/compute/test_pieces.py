"""Reshaping, cutting, joining and gathering, between any layouts."""

from math import prod

import numpy as np
import pytest

from support import layouts
from support.compute import Case, seeds
from support.layouts import Blocked, Mma
from support.programs import ELEMENT_TYPES, dims, random_bits


def start(seed):
    case, element = Case(seed), ELEMENT_TYPES[seed % len(ELEMENT_TYPES)]
    values = random_bits(seed, case.shape(2048), element)
    return case, case.given(values, element), values


def kept_or_any(case, tile):
    """Keeping a named layout makes the cheap routes likely."""
    return tile.layout if isinstance(tile.layout, Blocked | Mma) and case.rng.random() < 0.6 else None


def extract(case, tile, offsets, shape, layout):
    return case.result(f"tile.extract {tile.name} {offsets} : {tile.type} to", shape, tile.element, layout)


def concat(case, tiles, axis, shape, layout):
    names, types = ", ".join(tile.name for tile in tiles), ", ".join(tile.type for tile in tiles)
    return case.result(f"tile.concat {names} axis {axis} : {types} to", shape, tiles[0].element, layout)


@seeds(24)
def test_reshape(seed, device):
    case, tile, values = start(seed)
    shape = [1] * case.rng.randint(1, 4)
    for factor in (2, 3, 5, 7, 11):
        while values.size // prod(shape) % factor == 0:
            shape[case.rng.randrange(len(shape))] *= factor
    result = case.result(f"tile.reshape {tile.name} : {tile.type} to", shape, tile.element)
    case.expect_registers(result, values.reshape(shape))
    case.run(device)


@seeds(24)
def test_extract(seed, device):
    case, tile, values = start(100 + seed)
    offsets, shape = [], []
    for whole in tile.shape:
        extent = case.rng.choice([n for n in range(1, whole + 1) if whole % n == 0][-3:])
        offsets.append(extent * case.rng.randrange(whole // extent))
        if seed % 3 == 0:
            extent = case.rng.choice([extent, min(whole, 3)])
            offsets[-1] = case.rng.randint(0, whole - extent)
        shape.append(extent)
    result = extract(case, tile, offsets, shape, kept_or_any(case, tile))
    case.expect_registers(result, values[tuple(map(slice, offsets, np.add(offsets, shape)))])
    case.run(device)


@seeds(24)
def test_concat(seed, device):
    case, tile, values = start(200 + seed)
    axis, tiles, arrays = case.rng.randrange(values.ndim), [tile], [values]
    for fraction in case.rng.choice([[1], [1], [2], [1, 1], [2, 2]]):
        shape = list(tile.shape)
        shape[axis] = shape[axis] // fraction if shape[axis] % fraction == 0 else shape[axis]
        arrays.append(random_bits(seed + len(arrays), shape, tile.element))
        tiles.append(case.given(arrays[-1], tile.element, kept_or_any(case, tile)))
    joined = np.concatenate(arrays, axis)
    case.expect_registers(concat(case, tiles, axis, joined.shape, kept_or_any(case, tile)), joined)
    case.run(device)


@seeds(24)
def test_gather(seed, device):
    case, tile, values = start(300 + seed)
    axis, shape = case.rng.randrange(values.ndim), list(values.shape)
    shape[axis] = case.rng.choice([1, 2, 3, shape[axis]])
    width = case.rng.choice(["i16", "i32", "i64"])
    picks = case.integers(shape, width, -1, values.shape[axis] + 1)
    indices, source, kind = case.given(picks, width), tile.name, tile.type
    if case.rng.random() < 0.5:
        shared = layouts.random_shared(case.rng, tile.shape, values.itemsize)
        kind = f"!tile.shared<{dims(tile.shape)}x{tile.element}, {shared}>"
        source = case.emit(f"tile.shared_alloc : {kind}")
        case.lines.append(f"tile.shared_store {tile.name}, {source} : {tile.type} to {kind}")
    op = f"tile.gather {source}[{indices.name}] axis {axis} : {kind}, {indices.type} to"
    expected = np.take_along_axis(values, picks.clip(0, values.shape[axis] - 1), axis)
    case.expect_registers(case.result(op, shape, tile.element, indices.layout), expected)
    case.run(device)


@pytest.mark.parametrize("cut", [64, 32, 8])
def test_cutting_and_joining_an_accumulator_moves_nothing(cut, device):
    case, layout = Case(warps=4), Mma(2, [4, 1], [16, 8])
    values = random_bits(0, [64, 96], "f32")
    tile = case.given(values, "f32", layout)
    left, right = (
        extract(case, tile, [0, 0], [64, cut], layout),
        extract(case, tile, [0, cut], [64, 96 - cut], layout),
    )
    case.expect(concat(case, [right, left], 1, [64, 96], layout), np.roll(values, -cut, 1))
    kernel = case.run(device)
    assert kernel.shared_bytes == 0
    assert "shfl" not in kernel.asm["ptx"]
