"""Random numbers are Philox's, and depend on the seed and the position alone."""

import math

import numpy as np
import pytest

import tilewright as tw
from support import philox
from support.compute import Case, seeds
from support.programs import random_bits, tensor

# The counter, the key and the result: philox4x32 with 10 rounds in Random123's kat_vectors.
KNOWN = [
    ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    ("ffffffff ffffffff ffffffff ffffffff", "ffffffff ffffffff", "408f276d 41c83b0e a20bc7c6 6d5451fd"),
    ("243f6a88 85a308d3 13198a2e 03707344", "a4093822 299f31d0", "d16cfe09 94fdcceb 5001e420 24126ea1"),
]


def words(text):
    return np.array([[int(word, 16)] for word in text.split()], np.uint64)


@pytest.mark.parametrize(("counter", "key", "expected"), KNOWN)
def test_the_model_gives_the_known_answers(counter, key, expected):
    np.testing.assert_array_equal(philox.philox(words(counter), words(key)), words(expected))


@tw.kernel
def draw(out, seed, start, DRAW: tw.constexpr, N: tw.constexpr, LAYOUT: tw.constexpr = None):
    at = tw.program_id() * N
    out.store(at, DRAW(seed, start + (at + tw.arange(N, layout=LAYOUT)).to(start.dtype)))


def drawn(device, function, seed, start, count, tile=None, **options):
    out = np.zeros(count, np.uint32 if function is tw.random_bits else np.float32)
    tile = tile or count
    device.run(draw, tw.cdiv(count, tile), out, seed, start, function, tile, **options)
    return out


def test_the_first_known_answer(device):
    np.testing.assert_array_equal(drawn(device, tw.random_bits, 0, 0, 4), words(KNOWN[0][2])[:, 0])


@seeds(30)
def test_any_layout(seed, device):
    """Positions that count through the tile from any start, or that are known only at run time."""
    case = Case(seed)
    shape, width = case.shape(1024), case.rng.choice(["i32", "i64"])
    layout, dtype = case.layout(shape), np.dtype(f"int{width[1:]}")
    kind, counts = tensor(shape, width, layout), np.arange(math.prod(shape)).reshape(shape)
    if seed % 5 == 0:
        positions = random_bits(seed, shape, width)
        places = case.given(positions, width, layout).name
    else:
        step = case.rng.choice([1, 2, 4])
        base = case.rng.choice([0, 2**34 if width == "i64" else 0, int(np.iinfo(dtype).max) + 1])
        start = np.array(base - step * case.rng.randrange(1, 8) & 2**64 - 1, np.uint64).astype(dtype)
        positions, places = start + counts.astype(dtype), case.offsets(shape, layout)
        if width == "i64":
            places = case.emit(f"arith.extsi {places} : {tensor(shape, 'i32', layout)} to {kind}")
        first = case.argument(int(start), f"{width} {{tile.divisibility = {step}}}")
        places = case.emit(f"arith.addi {case.emit(f'tile.splat {first} : {kind}')}, {places} : {kind}")
    if seed % 4 == 0:
        keys = random_bits(seed + 1, shape, "i64")
        key = case.given(keys, "i64", layout).name
    else:
        keys = case.rng.randrange(-(2**63), 2**63)
        key = case.emit(f"tile.splat {case.argument(keys, 'i64')} : {tensor(shape, 'i64', layout)}")
    name = case.emit(f"tile.random_bits {key}, {places} : {kind}")
    tile = case.given(np.zeros(shape, np.int32), "i32", layout)._replace(name=name)
    case.expect_registers(tile, philox.bits(keys, positions).view(np.int32))
    case.run(device)


@pytest.mark.parametrize(
    ("seed", "start"),
    [
        (7, 3),
        (2**64 - 1, 2**40 - 6),
        (-5, -16),
        (np.uint32(2**32 - 9), np.uint32(2**31 - 50)),
        (1, np.int8(2)),
    ],
)
def test_every_integer_type_counts_by_its_value(seed, start, device):
    positions = int(start) + np.arange(96)
    np.testing.assert_array_equal(
        drawn(device, tw.random_bits, seed, start, 96), philox.bits(seed, positions)
    )
    np.testing.assert_array_equal(
        drawn(device, tw.random_uniform, seed, start, 96), philox.uniform(seed, positions)
    )


def test_normal_numbers_are_the_same_in_every_layout_and_tiling(device):
    first = drawn(device, tw.random_normal, 11, 0, 1600, 1024)
    np.testing.assert_allclose(first, philox.normal(11, np.arange(1600)), atol=2e-5)
    for start, each, tile in [(0, 1, 384), (16, 2, 256), (3, 4, 512), (6, 8, 1024), (5, 2, 24)]:
        layout = tw.BlockedLayout([each], [32], [4])
        np.testing.assert_array_equal(
            drawn(device, tw.random_normal, 11, start, 1536, tile, LAYOUT=layout), first[start : start + 1536]
        )


def test_the_distributions(device):
    count = 1 << 16
    for function, cumulative in [
        (tw.random_uniform, lambda x: x),
        (tw.random_normal, np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)),
    ]:
        x = drawn(device, function, 2024, 0, count, 2048).astype(np.float64)
        # Kolmogorov's test, and the correlation of neighbours, both at a level of 0.1%.
        assert abs(cumulative(np.sort(x)) - np.arange(count) / count).max() < 1.95 / math.sqrt(count)
        assert abs(np.corrcoef(x[:-1], x[1:])[0, 1]) < 3.3 / math.sqrt(count)


def test_a_seed_for_each_row_and_a_scalar(device):
    @tw.kernel
    def rows(keys, out, one):
        out.store((0, 0), tw.random_bits(keys.load(0, 6)[:, None], tw.arange(40)))
        one[0] = tw.random_uniform(keys[2], 2**33 + 1)

    keys, out, one = random_bits(0, [6], "i64"), np.zeros((6, 40), np.uint32), np.zeros(1, np.float32)
    device.run(rows, 1, keys, out, one)
    np.testing.assert_array_equal(out, philox.bits(keys[:, None], np.arange(40)))
    assert one == philox.uniform(keys[2:3], 2**33 + 1)


@pytest.mark.parametrize(("start", "blocks"), [(16, 2), (3, 3)])
def test_neighbours_share_their_rounds(start, blocks):
    layout = tw.BlockedLayout([8], [32], [4])
    ptx = draw.compile(np.zeros(1024, np.uint32), 1, start, tw.random_bits, 1024, layout).asm["ptx"]
    products = sum(ptx.count(str(m)) + ptx.count(str(m - 2**32)) for m in (0xD2511F53, 0xCD9E8D57))
    assert 17 * blocks <= products <= 19 * blocks


def test_inference_keeps_neighbours_together_although_the_store_would_not():
    @tw.kernel
    def spaced(out, seed):
        out.store(2 * tw.arange(4096), tw.random_bits(seed, tw.arange(4096)))

    ptx = spaced.compile(np.zeros(8192, np.uint32), 1).asm["ptx"]
    assert 0 < ptx.count(str(0xD2511F53)) + ptx.count(str(0xD2511F53 - 2**32)) <= 8 * 10  # Eight blocks.


@pytest.mark.parametrize(("seed", "start", "what"), [(0.5, 0, "seed"), (1, 0.0, "positions")])
def test_floats_are_refused(seed, start, what):
    with pytest.raises(tw.CompileError, match=f"take integers, but got float32.* as the {what}"):
        draw.source(np.zeros(8, np.float32), seed, start, tw.random_normal, 8)
