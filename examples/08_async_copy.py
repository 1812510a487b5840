"""Lesson 8: cp.async, which copies to shared memory while the threads compute.

Each thread starts copies of 4 to 16 bytes and goes on. Since every copy has an address of its own, cp.async
can gather, which TMA cannot: here it reads the keys of one sequence from a pool of pages.

    python examples/08_async_copy.py
"""

import numpy as np
from running import run

import tilewright as tw

PAGE, WIDTH, ROWS = 8, 64, 32


def start_gather(
    pool: tw.Tensor, pages: tw.Tensor, length: tw.Tile, first: tw.Tile, to: tw.SharedBuffer
) -> None:
    """Starts copying the keys from `first` on. Those past `length` become zeros, and are never read."""
    token = first + tw.arange(ROWS)
    row = pages.load(token // PAGE, ROWS) * PAGE + token % PAGE
    pointers = pool.ptr + row[:, None] * WIDTH + tw.arange(WIDTH)
    tw.async_copy(pointers, to, (token < length)[:, None], cache="global")


@tw.kernel
def scores_by_hand(pool: tw.Tensor, pages: tw.Tensor, query: tw.Tensor, out: tw.Tensor) -> None:
    keys, length = tw.shared((ROWS, WIDTH), pool.dtype, slots=2), out.shape[0]
    start_gather(pool, pages, length, tw.cast(0, tw.int32), keys[0])
    tw.async_commit()
    for step in range(tw.cdiv(length, ROWS)):
        start_gather(pool, pages, length, (step + 1) * ROWS, keys[(step + 1) % 2])
        tw.async_commit()
        tw.async_wait(pending=1)  # All groups but the newest. The compiler adds the barriers.
        out.store(step * ROWS, tw.sum(keys[step % 2].load() * query.load(0, WIDTH), 1))


@tw.kernel
def scores(pool: tw.Tensor, pages: tw.Tensor, query: tw.Tensor, out: tw.Tensor) -> None:
    """The same with a pipeline, which keeps track of the slots and of how far ahead to copy."""
    ring, length = tw.Pipeline(3, keys=((ROWS, WIDTH), pool.dtype)), out.shape[0]

    def fill(step: tw.Tile, stage: tw.Stage) -> None:
        start_gather(pool, pages, length, step * ROWS, stage.keys)

    for step, stage in ring.stream(tw.cdiv(length, ROWS), fill):
        out.store(step * ROWS, tw.sum(stage.keys.load() * query.load(0, WIDTH), 1))


def main() -> None:
    rng = np.random.default_rng(0)
    pool, query = rng.standard_normal((40, PAGE, WIDTH), np.float32), rng.standard_normal(WIDTH, np.float32)
    pages, length = rng.permutation(40)[:19].astype(np.int32), 150
    for kernel in (scores_by_hand, scores):
        out = np.zeros(length, np.float32)
        run(kernel, 1, pool, pages, query, out)
        np.testing.assert_allclose(out, pool[pages].reshape(-1, WIDTH)[:length] @ query, atol=1e-4)

    # The copies are 16 bytes wide, because the compiler can prove that the rows are aligned.
    print(scores.compile(pool, pages, query, out).explain())


if __name__ == "__main__":
    main()
