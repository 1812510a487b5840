"""Lesson 10: multicast, in which one load fills the shared memory of several blocks.

The blocks of a cluster run at the same time on neighbouring multiprocessors. In a matrix product, blocks that
lie above one another need the same tiles of B. With multicast each fetches its share of such a tile and
delivers it to all, so L2 serves B once a cluster.

A stage can then be filled again only when every block has released it, and no block may exit while another
can still signal it. A pipeline with `multicast=True` sees to both.

    python examples/10_multicast.py
"""

import numpy as np
from running import run

import tilewright as tw

TILE, DEPTH = 64, 32


@tw.kernel
def matmul(a: tw.Tensor, b: tw.Tensor, out: tw.Tensor) -> None:
    # Clusters lie along x, so their blocks differ in the row and agree on the column.
    row, column = tw.program_id(0) * TILE, tw.program_id(1) * TILE
    ring = tw.Pipeline(3, multicast=True, a=((TILE, DEPTH), a.dtype), b=((DEPTH, TILE), b.dtype))

    def fill(step: tw.Tile, stage: tw.Stage) -> None:
        tw.tma_load(a, (row, step * DEPTH), stage.a)
        tw.tma_load(b, (step * DEPTH, column), stage.b, multicast=True)  # All blocks make the same call.

    total = tw.zeros((TILE, TILE), tw.float32)
    for _, stage in ring.stream(tw.cdiv(a.shape[1], DEPTH), fill):
        total = tw.dot(stage.a.load(), stage.b.load(), total)
    out.store((row, column), total)


def main() -> None:
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in [(180, 136), (136, 64)])
    for blocks in (1, 2, 4):
        # The grid is a multiple of the cluster. A block past the end loads zeros and stores nothing.
        grid, out = (tw.cdiv(len(a), TILE * blocks) * blocks, 1), np.zeros((180, 64), np.float32)
        run(matmul, grid, a, b, out, cluster_size=blocks)
        np.testing.assert_allclose(out, a.astype(np.float32) @ b.astype(np.float32), atol=1e-3)


if __name__ == "__main__":
    main()
