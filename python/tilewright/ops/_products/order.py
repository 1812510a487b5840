"""The order in which the blocks of a matrix product take its tiles."""

from typing import Any

import tilewright as tw
from tilewright.ops._products.config import Config
from tilewright.ops._products.tensors import Index, batch_of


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
        self.same_rows = [[i + down * j for j in range(across)] for i in range(down)]
        self.same_columns = [[i + down * j for i in range(down)] for j in range(across)]

    def locate(self, tile: Any) -> tuple[Index, ...]:
        """The batch, row and column at which this block's part of a cluster's tile starts."""
        config, (down, across) = self._config, self._config.cluster
        rows, columns, number = (tw.cast(x, tw.uint32) for x in (self._rows, self._columns, tile))
        batch, number = divmod(number, rows * columns) if self._is_batched else (0, number)
        band, number = divmod(number, config.band * columns)
        column, row = divmod(number, tw.minimum(rows - band * config.band, config.band))
        row += band * config.band
        column = tw.where(band % 2 == 0, column, columns - 1 - column)
        rank = tw.cast(tw.program_id(), tw.uint32) % config.cluster_size
        row, column = row * down + rank % down, column * across + rank // down
        at = batch, row * config.tile_rows, column * config.columns
        return tuple(tw.cast(position, tw.int32) for position in at)
