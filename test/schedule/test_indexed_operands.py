"""Scheduled loops whose operands are gathered, scattered or random."""

import numpy as np
import pytest

import tilewright as tw
from support import philox


@tw.kernel
def paged_product(a, pages, table, out, HOW: tw.constexpr):
    i, total, staged = tw.arange(64), tw.zeros((128, 64)), tw.shared(8, tw.int32)
    row = tw.program_id() * 128
    if HOW.startswith("staged"):
        staged.store(table.load(0, 8))
    for k in range(0, a.shape[1], 64):
        if HOW == "staged scalar":
            b = pages.load((staged[k // 64], 0, 0), (64, 64))
        else:
            b = pages[(staged if HOW == "staged tile" else table)[(k + i) // 64], i, :64]
        if HOW == "scattered":
            buffer = tw.shared((64, 64), tw.float16)
            buffer[i ^ 1] = pages[table[k // 64], i ^ 1, :64]
            b = buffer
        total = tw.dot(a.load((row, k), (128, 64)), b, total)
    out.store((row, 0), total)


@pytest.mark.parametrize("how", ["gathered", "staged scalar", "staged tile", "scattered"])
def test_a_product_with_pages(how, device):
    rng = np.random.default_rng(0)
    a, pages = (rng.integers(-2, 3, shape).astype(np.float16) for shape in [(256, 320), (7, 64, 64)])
    table, out = np.array([6, 0, 3, 3, 1], np.int32), np.zeros((256, 64), np.float32)
    device.run(paged_product, 2, a, pages, table, out, how)
    np.testing.assert_array_equal(out, a.astype(np.float32) @ pages[table].reshape(320, 64))
    assert "wgmma" in paged_product.compile(a, pages, table, out, how).asm["ptx"]


def test_dropout_and_a_histogram_of_an_accumulator(device):
    @tw.kernel
    def product(a, b, out, counts, seed):
        row, total = tw.program_id() * 128, tw.zeros((128, 64))
        for k in range(0, a.shape[1], 64):
            total = tw.dot(a.load((row, k), (128, 64)), b.load((k, 0), (64, 64)), total)
        keep = tw.random_uniform(seed, (row + tw.arange(128)[:, None]) * 64 + tw.arange(64)) < 0.5
        out.store((row, 0), tw.where(keep, total, 0))
        counts.at[:16].atomic("add", tw.histogram(total.to(tw.int32), 16, keep))

    rng = np.random.default_rng(1)
    a, b = (rng.integers(-1, 2, shape).astype(np.float16) for shape in [(384, 192), (192, 64)])
    out, counts = np.zeros((384, 64), np.float32), np.zeros(16, np.int32)
    device.run(product, 3, a, b, out, counts, 9)
    total, keep = a.astype(np.float32) @ b, philox.uniform(9, np.arange(out.size)).reshape(out.shape) < 0.5
    np.testing.assert_array_equal(out, total * keep)
    np.testing.assert_array_equal(counts, [(total[keep] == each).sum() for each in range(16)])
