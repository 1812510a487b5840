"""Loads the blocks of keys and values that one part needs."""

from typing import Any

import tilewright as tw
from tilewright.ops._attention.decode.config import Config
from tilewright.ops._attention.decode.teams import Part
from tilewright.ops._attention.pages import Pages, gather_rows, row_numbers
from tilewright.ops._attention.problem import Problem


class Loader:
    """Goes through the blocks in order, and looks their pages up one block ahead.

    With `config.by_tma`, TMA loads each block that lies within one page and within the part. Any other is
    gathered row by row, with zeros past the part's end.
    """

    def __init__(self, problem: Problem, pages: Pages | None, config: Config, part: Part) -> None:
        self.pages, self.config, self.part = pages, config, part
        self.k, self.v = (x if pages is None else x.permute(0, 2, 1, 3) for x in (problem.k, problem.v))
        self.column = part.begin
        self.place = self._find(self.column) if config.by_tma else self._find_rows()

    def fill(self, ring: tw.Pipeline) -> None:
        """Loads the next block into the ring's next stage."""
        config, (page, slot) = self.config, self.place
        with ring.produce() as stage:
            if not config.by_tma:
                self.column += config.keys
                self.place = self._find_rows()  # First, or the answer would queue behind the copies.
                self._gather(stage, page, slot)
            elif self.column + config.keys <= self.part.end and slot + config.keys <= self.k.shape[2]:
                for source, first, buffer in self._pieces(stage):
                    tw.tma_load(source, (page, self.part.key_head, slot, first), buffer, evict=config.evict)
            else:
                self._gather(stage, *self._find_rows())
        if config.by_tma:  # Last, since the warp waits for a scalar at once.
            self.column += config.keys
            self.place = self._find(self.column)

    def _gather(self, stage: tw.Stage, pages: Any, slots: tw.Tile) -> None:
        for source, first, buffer in self._pieces(stage):
            gather_rows(source, (pages, self.part.key_head, slots), first, buffer, self.config.evict)

    def _pieces(self, stage: tw.Stage) -> list[tuple[tw.Tensor, int, tw.SharedBuffer]]:
        return [
            (self.k if name in self.config.key_pieces else self.v, first, getattr(stage, name))
            for name, (first, _) in self.config.pieces.items()
        ]

    def _find_rows(self) -> tuple[Any, Any]:
        return self._find(self.column + row_numbers(self.config.keys, self.k.dtype))

    def _find(self, keys: Any) -> tuple[Any, Any]:
        """The page and the slot. With no pages, each sequence is one."""
        if self.pages is None:
            return self.part.batch, tw.where(keys < self.part.end, keys, -1)
        return self.pages.find(self.part.batch, keys, self.part.end)
