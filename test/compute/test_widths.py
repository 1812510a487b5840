"""Bitcasts between widths, and unpacking of 4-bit numbers, between any layouts."""

import ml_dtypes
import numpy as np
import pytest

from support.compute import Case, seeds
from support.layouts import Blocked
from support.programs import dtype_of, random_bits

BY_SIZE = {1: ["i8", "f8E4M3FN", "f8E5M2"], 2: ["i16", "f16", "bf16"], 4: ["i32", "f32"], 8: ["i64", "f64"]}
SIZES = [(a, b) for a in BY_SIZE for b in BY_SIZE if a != b]
FORMATS = {"uint4": ml_dtypes.uint4, "int4": ml_dtypes.int4, "fp4": ml_dtypes.float4_e2m1fn}


def unpacked(packed, format_, element):
    nibbles = np.stack([packed.view(np.uint8) & 15, packed.view(np.uint8) >> 4], -1)
    return (
        nibbles.reshape(*packed.shape[:-1], -1).view(FORMATS[format_]).astype(float).astype(dtype_of(element))
    )


@seeds(36)
def test_bitcast(seed, device):
    case = Case(seed)
    source, target = (case.rng.choice(BY_SIZE[size]) for size in SIZES[seed % len(SIZES)])
    wide = max(source, target, key=lambda element: dtype_of(element).itemsize)
    values = random_bits(seed, case.shape(512), wide).view(dtype_of(source))
    tile, expected = case.given(values, source), values.view(dtype_of(target))
    result = case.result(f"tile.bitcast {tile.name} : {tile.type} to", expected.shape, target)
    case.expect_registers(result, expected)
    case.run(device)


@seeds(36)
def test_unpack(seed, device):
    case, format_, element = Case(100 + seed), list(FORMATS)[seed % 3], ["f16", "bf16"][seed % 2]
    values = random_bits(seed, case.shape(1024), "i8")
    tile, expected = case.given(values, "i8"), unpacked(values, format_, element)
    result = case.result(f"tile.unpack {format_} {tile.name} : {tile.type} to", expected.shape, element)
    case.expect_registers(result, expected)
    case.run(device)


@pytest.mark.parametrize("format_", FORMATS)
@pytest.mark.parametrize("element", ["f16", "bf16"])
def test_whole_words_unpack_where_they_are(format_, element, device):
    def rows(run):
        return Blocked([1, run], [8, 4], [4, 1], [1, 0])

    case, values = Case(warps=4), random_bits(0, [96, 12], "i32")
    words = case.given(values, "i32", rows(1))
    tile = case.result(f"tile.bitcast {words.name} : {words.type} to", [96, 48], "i8", rows(4))
    result = case.result(f"tile.unpack {format_} {tile.name} : {tile.type} to", [96, 96], element, rows(8))
    case.expect(result, unpacked(values, format_, element))
    kernel = case.run(device)
    assert kernel.shared_bytes == 0
    assert "shfl" not in kernel.asm["ptx"]
