"""Lesson 2: a transpose, and layouts.

A tile's layout says which register of which thread holds each element. A load is fast if neighbouring threads
read neighbouring addresses, and so is a store; in a transpose those are two different layouts. Left alone,
the compiler picks both and converts between them. You can also pin either one.

    python examples/02_transpose.py
"""

import numpy as np
from running import run

import tilewright as tw

TILE = 64


@tw.kernel
def transpose(x: tw.Tensor, out: tw.Tensor) -> None:
    row, column = tw.program_id(0) * TILE, tw.program_id(1) * TILE
    out.store((column, row), x.load((row, column), (TILE, TILE)).T)


# Each thread holds 8 neighbours in a row. A warp covers 4 rows of 64, and the 4 warps lie below one another.
ROWS = tw.BlockedLayout(size_per_thread=[1, 8], threads_per_warp=[4, 8], warps_per_cta=[4, 1])


@tw.kernel(num_warps=4)
def pinned_transpose(x: tw.Tensor, out: tw.Tensor) -> None:
    row, column = tw.program_id(0) * TILE, tw.program_id(1) * TILE
    tile = x.load((row, column), (TILE, TILE), layout=ROWS)
    # .T only renames the dimensions. It is the conversion that moves data between threads.
    out.store((column, row), tw.convert_layout(tile.T, ROWS))


def main() -> None:
    x = np.random.default_rng(0).standard_normal((200, 136)).astype(np.float16)
    grid = tw.cdiv(x.shape[0], TILE), tw.cdiv(x.shape[1], TILE)
    for kernel in (transpose, pinned_transpose):
        out = np.zeros(x.shape[::-1], x.dtype)
        run(kernel, grid, x, out)
        np.testing.assert_array_equal(out, x.T)

    # The conversion goes through shared memory, with a swizzle that the compiler derives.
    print(transpose.compile(x, out).explain())
    assert transpose.simulate[grid](x, out).bank_conflicts == 0


if __name__ == "__main__":
    main()
