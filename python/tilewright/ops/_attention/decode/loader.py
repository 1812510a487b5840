"""Loads the blocks of keys and values that one part needs."""

from typing import Any

import tilewright as tw
from tilewright.ops._attention.decode.config import Config
from tilewright.ops._attention.decode.teams import Part
from tilewright.ops._attention.pages import Pages, gather_rows, row_numbers
from tilewright.ops._attention.problem import Problem


class Loader:
    """Goes through the blocks in order, and looks their pages up one block ahead.

    TMA loads a block if it is made of whole boxes that lie inside the part. Any other is gathered row by row,
    with zeros past the part's end.
    """

    def __init__(self, problem: Problem, pages: Pages | None, config: Config, part: Part) -> None:
        self.pages, self.config, self.part = pages, config, part
        self.k, self.v = (x if pages is None else x.permute(0, 2, 1, 3) for x in (problem.k, problem.v))
        self.column = part.begin
        self.ahead = self._look_up()

    def advance(self) -> tuple[Any, Any]:
        """The next block, for `load`."""
        block = self.column, self.ahead
        self.column += self.config.keys
        self.ahead = self._look_up()
        return block

    def load(self, block: tuple[Any, Any], stage: tw.Stage, pieces: dict[str, tuple[int, int]]) -> None:
        (column, places), config, head = block, self.config, self.part.key_head
        copies = [
            (self.k if n[0] == "k" else self.v, first, getattr(stage, n)) for n, (first, _) in pieces.items()
        ]
        if (
            config.box
            and column + config.keys <= self.part.end
            and (self.pages is None or column % config.box == 0)
        ):
            for source, first, buffer in copies:
                for index, (page, slot) in enumerate(places):
                    box = buffer[index * config.box : (index + 1) * config.box]
                    tw.tma_load(source, (page, head, slot, first), box, evict=config.evict)
        else:
            page, slot = (
                self._find(column + row_numbers(config.keys, self.k.dtype)) if config.box else places[0]
            )
            for source, first, buffer in copies:
                gather_rows(source, (page, head, slot), first, buffer, config.evict)

    def _look_up(self) -> list[tuple[Any, Any]]:
        """Where each box starts or, with no boxes, where each row lies."""
        keys, box = self.config.keys, self.config.box
        if not box:
            return [self._find(self.column + row_numbers(keys, self.k.dtype))]
        return [self._find(self.column + row) for row in tw.static_range(0, keys, box)]

    def _find(self, keys: Any) -> tuple[Any, Any]:
        """The page and the slot. With no pages, each sequence is one."""
        if self.pages is None:
            return self.part.batch, tw.where(keys < self.part.end, keys, -1)
        return self.pages.find(self.part.batch, keys, self.part.end)
