"""Plain loads and stores on slices of rows travel by TMA, and keep to the slices."""

import numpy as np
import pytest

import tilewright as tw
from support.copies import numbers
from support.decisions import decisions

# For each group: its rows, and where its tile starts among them.
GROUPS = [(0, 64, 0), (64, 70, 0), (70, 70, 0), (70, 150, 32), (150, 160, -5), (170, 165, 0), (180, 300, 0)]
GROUPS += [(-9, 0, 0), (160, 165, -64), (160, 165, 2**31 - 1)]


@tw.kernel
def grouped_product(a, b, groups, out, transposed: tw.constexpr = False):
    group = tw.program_id()
    start, stop, row = groups[group, 0], groups[group, 1], groups[group, 2]
    total = tw.zeros((64, 64), tw.float32)
    for k in range(0, a.shape[1], 64):
        left = (
            a[start:stop].T.load((k, row), (64, 64)).T
            if transposed
            else a[start:stop].load((row, k), (64, 64))
        )
        total = tw.dot(left, b[:6][group].load((k, 0), (64, 64)), total)
    out[start:stop].store((row, 0), total + tw.sum(total, 0)[None, :] + 1)


def operands(dtype=np.int32):
    a, b = numbers((200, 136), np.float16), numbers((10, 136, 64), np.float16, seed=1)
    return a, b, np.array(GROUPS, dtype), np.full((204, 80), -7, np.float32)[2:-2, 8:72]


@pytest.mark.parametrize(("dtype", "transposed"), [(np.int32, False), (np.int64, True)])
def test_grouped_product(device, dtype, transposed):
    a, b, groups, out = operands(dtype)
    expected = out.base.copy()
    for group, (start, stop, row) in enumerate(GROUPS):
        rows = slice(max(start, start + row, 0), max(min(stop, start + row + 64, len(a)), 0))
        total = a[rows].astype(np.float32) @ b[group] * (group < 6)
        expected[2:-2, 8:72][rows] = total + total.sum(0) + 1
    device.run(grouped_product, len(groups), a, b, groups, out, transposed)
    np.testing.assert_array_equal(out.base, expected)
    kernel = grouped_product.compile(a, b, groups, out, transposed)
    moves = decisions(kernel, "load") + decisions(kernel, "store")
    assert len(moves) == 3 and all(move.startswith("TMA") for move in moves)
    assert not kernel.spill_bytes


def test_a_slice_of_columns_says_why_it_has_no_tma():
    @tw.kernel
    def product(a, b, out, width):
        total = tw.zeros((64, 64), tw.float32)
        for k in range(0, a.shape[1], 64):
            total = tw.dot(a[:, : 8 * width].load((0, k), (64, 64)), b.load((k, 0), (64, 64)), total)
        out.store((0, 0), total)

    a, b, _, out = operands()
    assert "goes through a slice of columns" in decisions(product.compile(a, b[0], out, 5), "load")[0]


@pytest.mark.parametrize("transposed", [False, True])
def test_a_result_that_is_stored_in_pieces(device, transposed):
    @tw.kernel(num_warps=8)
    def product(a, b, out, start, stop):
        total = tw.zeros((128, 256), tw.float32)
        for k in range(0, a.shape[1], 64):
            total = tw.dot(a.load((0, k), (128, 64)), b.load((k, 0), (64, 256)), total)
        out[start:stop].store((0, 0), total.T if transposed else total)

    a, b = numbers((128, 64), np.float16), numbers((64, 256), np.float16, seed=1)
    total = a.astype(np.float32) @ b
    total, out = total.T if transposed else total, np.full((300, 264), -7, np.float32)
    expected = out.copy()
    expected[3:104, : total.shape[1]] = total[:101]
    device.run(product, 1, a, b, out, 3, 104)
    np.testing.assert_array_equal(out, expected)
    assert "pieces" in decisions(product.compile(a, b, out, 3, 104), "store")[0]
