"""Brings queries, keys and values to the forward kernel's consumers: by TMA, or gathered from pages."""

from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._attention.forward.tiles import Tiles, Work
from tilewright.ops._attention.pages import Pages, gather_rows, spread_row_numbers
from tilewright.ops._attention.sequences import Sequence
from tilewright.ops._attention.walks import EvenWalk, PlannedWalk


class Rings(NamedTuple):
    queries: tw.Pipeline  # Each stage is for one consumer, and names its tile. A sequence of -1 is the end.
    keys: tw.Pipeline
    values: tw.Pipeline  # One block behind the keys.


class Block(NamedTuple):
    """Of keys or of values."""

    sequence: Sequence
    head: Any
    column: Any
    end: Any  # Pages that the tile does not need may hold anything.


class Producer:
    def __init__(self, tiles: Tiles, rings: Rings, pages: Pages | None) -> None:
        self.tiles, self.rings, self.pages = tiles, rings, pages
        self.problem, self.config = tiles.problem, tiles.config
        self.is_narrow = self.problem.k.dtype != self.problem.q.dtype

    def run(self, walk: EvenWalk | PlannedWalk) -> None:
        behind = Block(self.tiles.sequence(0), 0, 0, 0)  # The first turn takes any values.
        for work in self.tiles.each(walk):
            head = self.tiles.key_head(work.head)
            for done in range(work.blocks):
                column = work.column + (work.blocks - 1 - done) * self.config.keys
                block = Block(work.sequence, head, column, work.end)
                self.load_keys(block)
                self.load_values(behind)
                behind = block
                if done == 0:
                    self.load_queries(work)
        if self.is_narrow:
            self.load_keys(behind)  # `widen` takes keys and values in pairs.
        self.load_values(behind, is_last=True)
        for _ in range(self.config.consumers):
            with self.rings.queries.produce() as stage:
                stage.sequence = -1

    def load_queries(self, work: Work) -> None:
        sequence = work.sequence
        for consumer in range(self.config.consumers):
            with self.rings.queries.produce() as stage:
                at = sequence.batch, work.head, sequence.query_start + work.own_row(consumer), 0
                tw.tma_load(self.problem.q, at, stage.q, evict="first")
                stage.sequence, stage.head, stage.row = sequence.index, work.head, work.row

    def load_keys(self, block: Block) -> None:
        with self.rings.keys.produce() as stage:
            if self.pages is not None:
                _gather(self.pages, self.problem.k, block, stage.k)
            else:  # The mask drops the scores of whatever follows the sequence.
                at = block.sequence.batch, block.head, block.sequence.key_start + block.column, 0
                tw.tma_load(self.problem.k, at, stage.k)

    def load_values(self, block: Block, is_last: bool = False) -> None:
        with self.rings.values.produce() as stage:
            if self.pages is not None:
                _gather(self.pages, self.problem.v, block, stage.v)
            else:  # These must end with the sequence, because a weight of 0 does not drop a NaN.
                values = self.problem.sequences.keys_of(self.problem.v, block.sequence, block.head)
                tw.tma_load(values, (tw.maximum(block.column, 0), 0), stage.v)
            if self.is_narrow:
                stage.is_last = int(is_last)


def _gather(pages: Pages, cache: tw.Tensor, block: Block, buffer: tw.SharedBuffer) -> None:
    keys, dim = buffer.shape
    most = 128 if 128 % dim == 0 else 32  # A producer has few registers.
    rows = min(keys & -keys, 32 * tw.num_warps(), most)
    for row in tw.range(0, keys, rows):
        positions = block.column + row + spread_row_numbers(rows, cache.dtype)
        page, slot = pages.find(block.sequence.index, positions, block.end)
        part = buffer.slice((row, 0), (rows, dim))
        gather_rows(cache, (page, slot, tw.cast(block.head, tw.int32)), 0, part)


def widen(narrow: Rings, rings: Rings) -> None:
    """Passes the blocks of an fp8 cache on in 16 bits. That is exact, and the scales come later."""
    is_last: Any = 0
    while is_last == 0:
        with narrow.keys.consume() as source, rings.keys.produce() as stage:
            _convert(source.k, stage.k)
        with narrow.values.consume() as source, rings.values.produce() as stage:
            _convert(source.v, stage.v)
            is_last = source.is_last


def _convert(narrow: tw.SharedBuffer, wide: tw.SharedBuffer) -> None:
    keys, dim = wide.shape
    shape = 16 if dim <= 128 else 8, dim
    for row in tw.range(0, keys, shape[0]):
        wide.slice((row, 0), shape).store(narrow.slice((row, 0), shape).load().to(wide.dtype))
