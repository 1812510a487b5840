"""The order in which the blocks of a matrix product take its tiles."""

from typing import Any

import tilewright as tw
from tilewright.ops._products.config import Config
from tilewright.ops._products.tensors import Index, batch_of


def sharers(config: Config) -> tuple[list[list[int]], list[list[int]]]:
    """The groups of a cluster's blocks that share a tile of A, and those that share one of B."""
    down, across = config.cluster
    same_rows = [[i + down * j for j in range(across)] for i in range(down)]
    return same_rows, [[i + down * j for i in range(down)] for j in range(across)]


def in_bands(number: Index, rows: Index, columns: Index, config: Config) -> tuple[Index, Index]:
    """The row and column of this block's tile, from the number of its cluster's among `rows` x `columns`."""
    (down, across), rows, columns, number = (
        config.cluster,
        *(tw.cast(x, tw.uint32) for x in (rows, columns, number)),
    )
    band, number = divmod(number, config.band * columns)
    column, row = divmod(number, tw.minimum(rows - band * config.band, config.band))
    row += band * config.band
    column = tw.where(band % 2 == 0, column, columns - 1 - column)
    rank = tw.cast(tw.program_id(), tw.uint32) % config.cluster_size
    return row * down + rank % down, column * across + rank // down


class TileOrder:
    """Deals the output's tiles to the clusters, so that those in flight form a square that L2 can hold.

    The tiles go down a band of rows, then along it, and back along the next band.

    Attributes:
        first, count, stride: This cluster's tiles, as the bounds of a range.
        same_rows, same_columns: The groups of the cluster's blocks that share a tile of A, and one of B.
    """

    def __init__(self, out: tw.Tensor, config: Config) -> None:
        down, across = config.cluster
        batches, m, n = (tw.cast(extent, tw.int32) for extent in (batch_of(out), *out.shape[-2:]))
        m, n = m * config.pairing[0], n * config.pairing[1]
        self._config, self._is_batched = config, out.ndim == 3
        self._rows = tw.cdiv(m, down * config.tile_rows)
        self._columns = tw.cdiv(n, across * config.columns)
        self.first = tw.cast(tw.program_id(), tw.int32) // config.cluster_size
        self.stride = tw.cast(tw.num_programs(), tw.int32) // config.cluster_size
        self.count = batches * self._rows * self._columns
        self.own_count = tw.cdiv(self.count - self.first, self.stride)
        self.same_rows, self.same_columns = sharers(config)

    def locate(self, tile: Any) -> tuple[Index, ...]:
        """The batch, row and column at which this block's part of a cluster's tile starts."""
        config = self._config
        rows, columns, number = (tw.cast(x, tw.uint32) for x in (self._rows, self._columns, tile))
        batch, number = divmod(number, rows * columns) if self._is_batched else (0, number)
        row, column = in_bands(number, rows, columns, config)
        at = batch, row * config.tile_rows, column * config.columns
        return tuple(tw.cast(position, tw.int32) for position in at)
