"""Lets each cluster draw its next tile from a counter, when it is about to need one.

That evens out tiles that take different times. It also keeps neighbouring tiles close in time, so that they
share their operands in L2. With a fixed deal, the clusters would drift apart.
"""

from typing import Any

import tilewright as tw
from tilewright.ops import _arrays
from tilewright.ops._products.tensors import Index

_SLOTS = 16  # One block of a cluster is fewer tiles ahead of another, since they share a pipeline.


def new_tickets(clusters: int, like: Any) -> Any:
    """The memory of one launch: a row for each cluster, and one for the counter."""
    tickets = _arrays.empty((clusters + 1, _SLOTS), "int32", like)
    _arrays.launch(_clear, 1, tickets)
    return tickets


@tw.kernel(dependent_launch=True)
def _clear(tickets: tw.Tensor) -> None:
    tw.dependency_trigger()
    tw.dependency_wait()
    for row in range(0, tickets.shape[0], 256):
        tickets.store((row, 0), tw.zeros((256, _SLOTS), tw.int32))


class Dealer:
    """Gives a block the rising numbers of its cluster's tiles. With no `tickets`, the deal is fixed.

    Attributes:
        tile: The present one.
    """

    def __init__(self, tickets: tw.Tensor | None, cluster_size: int) -> None:
        block, blocks = (tw.cast(n, tw.int32) for n in (tw.program_id(), tw.num_programs()))
        self._tickets, self._size, self._drawn = tickets, cluster_size, tw.cast(0, tw.int32)
        self._cluster, self._rank = divmod(block, cluster_size)
        self._clusters = blocks // cluster_size
        self.tile: Index = self._cluster

    def advance(self) -> None:
        if self._tickets is None:
            self.tile += self._clusters
            return
        # The first block draws, and leaves the number in a slot. Until then that holds an earlier one.
        counter = self._tickets[self._clusters].ptr
        slot, before = self._tickets[self._cluster].ptr + self._drawn % _SLOTS, self.tile
        self._drawn += 1
        if self._size == 1 or self._rank == 0:
            self.tile = self._clusters + tw.atomic("add", counter, 1)
            if self._size > 1:
                tw.atomic("exchange", slot, self.tile)
        else:
            while self.tile <= before:
                self.tile = tw.atomic("add", slot, 0)
