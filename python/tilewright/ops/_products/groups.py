"""The order of tiles in a grouped product, where only the device knows the sizes of the groups."""

from collections.abc import Iterator
from typing import NamedTuple

import tilewright as tw
from tilewright.ops._products.config import Config
from tilewright.ops._products.order import in_bands, sharers
from tilewright.ops._products.tensors import Index
from tilewright.ops._products.tickets import Dealer

_LANES = 32  # The groups that a warp looks at together.


class Place(NamedTuple):
    """A block's tile.

    Attributes:
        group: Which group it belongs to.
        start, end: The group's bounds, which lie inside the arrays.
        row, column: Where the tile starts.
    """

    group: Index
    start: Index
    end: Index
    row: Index
    column: Index


class GroupOrder:
    """Deals the tiles of all groups to the clusters: group after group, and each in bands.

    One role finds each tile with `lead`, and all the others learn of it with `follow`. An end is raised to
    the largest before it and to 0, and lowered to `total`. So the groups are apart whatever `ends` holds.

    Args:
        ends: The running totals of the groups' sizes.
        total: The extent that the groups divide.
        columns: Those of the result.
        config: The tile, the cluster and the band.
        rows: Those of each group's result, if the groups divide K. By default they divide the rows.

    Attributes:
        same_rows, same_columns: The groups of the cluster's blocks that share a tile of A, and one of B.
    """

    def __init__(
        self, ends: tw.Tensor, total: Index, columns: Index, config: Config, rows: Index = None
    ) -> None:
        self._ends, self._total, self._config = ends, tw.cast(total, tw.int32), config
        self._columns = tw.cdiv(tw.cast(columns, tw.int32), config.cluster[1] * config.columns)
        self._rows = None if rows is None else tw.cast(rows, tw.int32)
        self._places = tw.Pipeline(
            2, group=tw.int32, start=tw.int32, end=tw.int32, row=tw.int32, column=tw.int32
        )
        self.same_rows, self.same_columns = sharers(config)

    def lead(self, tickets: tw.Tensor | None = None) -> Iterator[Place]:
        """The block's tiles. With `tickets`, each is drawn when the loop asks for it.

        It reads `ends`, so call `tw.dependency_wait` first.
        """
        for place in self._search(Dealer(tickets, self._config.cluster_size)):
            with self._places.produce() as stage:
                stage.group, stage.start, stage.end, stage.row, stage.column = place
            yield place
        with self._places.produce() as stage:
            stage.group, stage.start, stage.end, stage.row, stage.column = -1, 0, 0, 0, 0

    def follow(self) -> Iterator[Place]:
        """The same tiles, for all the other roles."""
        place = self._next()
        while place.group >= 0:
            yield place
            place = self._next()

    def _next(self) -> Place:
        with self._places.consume() as stage:
            place = Place(stage.group, stage.start, stage.end, stage.row, stage.column)
        return place

    def _tiles_down(self, size: Index) -> Index:
        rows = size if self._rows is None else self._rows
        return tw.cdiv(rows, self._config.cluster[0] * self._config.tile_rows)

    def _search(self, dealer: Dealer) -> Iterator[Place]:
        """Each warp holds a group in each lane, with the running totals of their sizes and of their tiles."""
        layout = tw.BlockedLayout([1], [_LANES], [tw.num_warps()])
        groups, lane = tw.cast(self._ends.shape[0], tw.int32), tw.arange(_LANES, layout=layout)
        floor = first = tw.cast(0, tw.int32)  # The rows and the tiles of the groups before these.
        for base in range(0, groups, _LANES):
            given = [self._ends.load(at, _LANES, layout=layout) for at in (base - 1, base)]
            starts, ends = [
                tw.scan(tw.clamp(x, floor, self._total).to(tw.int32), 0, tw.maximum) for x in given
            ]
            counts = tw.where(base + lane < groups, self._tiles_down(ends - starts) * self._columns, 0)
            totals = first + tw.cumsum(counts)
            last = tw.max(totals)
            while dealer.tile < last:
                is_past = totals <= dealer.tile
                start, end = (
                    tw.max(tw.where(is_past, ends, floor)),
                    tw.min(tw.where(is_past, self._total, ends)),
                )
                number = dealer.tile - tw.max(tw.where(is_past, totals, first))
                yield self._place(base + tw.sum(is_past), start, end, number)
                dealer.advance()
            floor, first = tw.max(ends), last

    def _place(self, group: Index, start: Index, end: Index, number: Index) -> Place:
        """This block's part of the tile that has a number within its group."""
        config = self._config
        row, column = in_bands(number, self._tiles_down(end - start), self._columns, config)
        row, column = tw.cast(row * config.tile_rows, tw.int32), tw.cast(column * config.columns, tw.int32)
        return Place(group, start, end, start + row if self._rows is None else row, column)
