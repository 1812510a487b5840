"""Lesson 5: cumulative sums, run-time loops, and slices.

The first kernel scans rows that fit in one tile. The second scans sequences of any length that are packed
end to end. Ordinary `for`, `if` and `while` work on run-time values, and a slice has bounds of its own, so
no sequence can reach into its neighbour.

    python examples/05_cumulative_sum.py
"""

import itertools

import numpy as np
from running import run

import tilewright as tw


@tw.kernel
def cumulative_sum(x: tw.Tensor, out: tw.Tensor, N: tw.constexpr[int], ROWS: tw.constexpr[int] = 1) -> None:
    """N is the tile's width, which is at least that of `x`."""
    first = tw.program_id() * ROWS
    out.store((first, 0), tw.cumsum(x.load((first, 0), (ROWS, N)), axis=1))


@tw.kernel
def packed_cumulative_sum(
    x: tw.Tensor, starts: tw.Tensor, out: tw.Tensor, BLOCK: tw.constexpr[int] = 512
) -> None:
    """Sequence i runs from starts[i] up to starts[i + 1]."""
    start, stop = starts[tw.program_id()], starts[tw.program_id() + 1]
    sequence, result = x[start:stop], out[start:stop]
    total = 0  # It changes in the loop, so it becomes a run-time value of the type that is added to it.
    for position in range(0, sequence.shape[0], BLOCK):
        tile = sequence.load(position, BLOCK)
        result.store(position, total + tw.cumsum(tile))
        total += tw.sum(tile)


def main() -> None:
    random = np.random.default_rng(0)
    x = random.integers(-9, 10, (10, 1536)).astype(np.float32)  # Whole numbers, so that sums are exact.
    out = np.zeros_like(x)
    run(cumulative_sum, len(x), x, out, N=1536)
    np.testing.assert_array_equal(out, x.cumsum(axis=1))

    starts = np.cumsum([0, 700, 0, 1, 1300, 512], dtype=np.int32)
    x = random.integers(-9, 10, starts[-1], np.int32)
    out = np.zeros_like(x)
    run(packed_cumulative_sum, len(starts) - 1, x, starts, out)
    for start, stop in itertools.pairwise(starts):
        np.testing.assert_array_equal(out[start:stop], x[start:stop].cumsum())
    print("The sums are numpy's.")


if __name__ == "__main__":
    main()
