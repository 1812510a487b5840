"""The listed layout pairs copy random bits exactly, by the cheapest kind of route."""

import itertools
import re

import numpy as np
import pytest

import tilewright as tw
from conversions.kernels import copy_kernel, round_trip_kernel
from support.layouts import Blocked, Linear, Mma
from support.pairs import CLASSIC_LAYOUTS, PAIRS, classic_kernel
from support.programs import Program, other_bits, random_bits, raw

SHARED = r"\b(ld|st)\.shared|(ld|st)matrix"
BLOCK_BARRIER = r"\bbar(rier)?(\.cta)?\.(sync|arrive)"


def pairs(rows):
    return pytest.mark.parametrize("pair", rows, ids=lambda pair: f"{pair['id']}-{pair['group']}")


def text_of(generator, pair):
    return generator(pair["shape"], pair["dtype"], pair["num_warps"], pair["src"], pair["dst"])


def check_copy(device, kernel, x, *more):
    """Runs one block for each tile of `x`."""
    z = other_bits(x)
    report = device.run(kernel, (len(x), 1, 1), x, z, *more)
    np.testing.assert_array_equal(raw(z), raw(x))
    return report


@pairs(PAIRS)
def test_pair(pair, device):
    kernel = tw.compile(text_of(copy_kernel, pair), assemble=False)
    tiles = 1 if pair["group"] == "classic" else 2
    report = check_copy(device, kernel, random_bits(0, [tiles, *pair["shape"]], pair["dtype"]))

    ptx = kernel.asm["ptx"]
    if pair["moves"] in ("none", "registers"):
        assert not re.search(f"shfl|movmatrix|{SHARED}", ptx)
        assert kernel.shared_bytes == 0
    if pair["moves"] == "warps":
        assert re.search(SHARED, ptx), "the conversion was dropped"
    else:
        assert not re.search(BLOCK_BARRIER, ptx)
    if pair["group"] == "classic" and report:
        assert report.bank_conflicts == 0


@pytest.mark.parametrize(("src", "dst"), list(itertools.product(range(8), repeat=2)))
def test_classic_pair_in_the_2022_syntax(src, dst, device):
    kernel = tw.compile(classic_kernel(CLASSIC_LAYOUTS[src], CLASSIC_LAYOUTS[dst]))
    report = check_copy(device, kernel, random_bits(1, [1, 128, 128], "f16"))
    assert kernel.spill_bytes == 0
    assert not report or report.bank_conflicts == 0


@pairs(PAIRS[::10])
def test_round_trips_in_a_loop(pair, device):
    """Each trip reuses the scratch memory of the one before, so a missing barrier shows as a race."""
    kernel = tw.compile(text_of(round_trip_kernel, pair), assemble=False)
    x = random_bits(2, [1, *pair["shape"]], pair["dtype"])
    if pair["dtype"][0] != "i":  # The kernel adds zero, which changes a NaN and -0.
        x = np.random.default_rng(2).uniform(1, 2, x.shape).astype(x.dtype)
    check_copy(device, kernel, x, 2)


def check_conversion(device, shape, element, warps, src, dst):
    program, values = Program(warps), random_bits(3, shape, element)
    tile = program.convert(program.load(values, element, src), dst)
    program.expect_registers(tile, values)
    program.expect(tile, values)
    device.run(tw.compile(str(program), assemble=False), 1, *program.arguments)
    program.check()


@pytest.mark.parametrize("element", ["i8", "f8E5M2"])
@pytest.mark.parametrize("shape", [[1, 1], [2, 2], [16, 1], [8, 2], [16, 8], [3, 2]])
@pytest.mark.parametrize("mma", [Mma(2, [2, 2], [16, 8]), Mma(3, [4, 1], [16, 8, 32])], ids=["v2", "v3"])
def test_bytes_that_fill_no_word(mma, shape, element, device):
    check_conversion(device, shape, element, 4, mma, Blocked([1, 2], [8, 4], [4, 1], [1, 0]))


def test_every_thread_holds_every_element(device):
    everywhere = Linear([[0, 1], [0, 2], [1, 0], [2, 0]], [[0, 0]] * 5, [[0, 0]] * 2)
    spread = Blocked([1, 1], [2, 16], [4, 1], [1, 0])
    check_conversion(device, [4, 4], "f32", 4, everywhere, spread)
    check_conversion(device, [4, 4], "f32", 4, spread, everywhere)
