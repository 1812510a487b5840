"""Lesson 9: TMA, and a pipeline between a producer and consumers.

TMA moves a whole tile with one instruction of one thread. It fills what lies outside the tensor with zeros,
and swizzles as it goes. It needs a descriptor of the tensor, which the launch makes for you from the argument
and the layout of the buffer.

The kernel is persistent: each block transposes many tiles. One warp loads them as far ahead as the ring of
stages allows, and four more turn and store them.

    python examples/09_tma_pipeline.py
"""

import numpy as np
from running import run

import tilewright as tw

TILE = 64


@tw.kernel(num_warps=8)
def transpose(x: tw.Tensor, out: tw.Tensor) -> None:
    # Each stage holds a tile, and two scalars that say where it came from.
    ring = tw.Pipeline(3, tile=((TILE, TILE), x.dtype), row=tw.int32, column=tw.int32)
    across = tw.cdiv(x.shape[1], TILE)
    count = tw.cdiv(x.shape[0], TILE) * across

    def producer() -> None:
        for tile in range(tw.program_id(), count, tw.num_programs()):
            row, column = tile // across * TILE, tile % across * TILE
            with ring.produce() as stage:  # Waits for a free stage. Nobody counts bytes or flips a phase.
                tw.tma_load(x, (row, column), stage.tile)
                stage.row, stage.column = row, column

    def consumer() -> None:
        turned = tw.shared((TILE, TILE), x.dtype)
        for _ in range(tw.program_id(), count, tw.num_programs()):
            with ring.consume() as stage:  # The stage is free again as soon as it has been read.
                tile, at = stage.tile.T.load(), (stage.column, stage.row)
            tw.store_wait()  # The last store may still be reading `turned`.
            turned.store(tile)
            tw.tma_store(out, at, turned)

    tw.roles(tw.Role(consumer, warps=4), tw.Role(producer, warps=1))


def main() -> None:
    x = np.random.default_rng(0).standard_normal((200, 136)).astype(np.float16)
    out = np.zeros(x.shape[::-1], x.dtype)
    run(transpose, 2, x, out)
    np.testing.assert_array_equal(out, x.T)

    # TMA has rules, and the launch checks them.
    try:
        run(transpose, 2, np.zeros((200, 511), x.dtype), out)
    except ValueError as error:
        print(error)


if __name__ == "__main__":
    main()
