"""The all-reduce kernel.

Ranks push: a store over NVLink goes one way, and a load goes there and back. Block `b` of each rank deals
only with block `b` of the others, through barrier `b` and its own part of each rank's workspace.
"""

import functools
import math
import operator

import tilewright as tw
from tilewright.language._collective.team import Barrier, Member
from tilewright.language._tiles.tile import Index

WARPS = 16
TILE_BYTES = WARPS * 32 * 16  # One widest access for each thread.
SLOT_BYTES = 4 * TILE_BYTES  # The most that a block sends to one peer between two barriers.


class Exchange:
    """Passes pieces of `width` elements between ranks.

    At each rank, a block has two sets of slots, each with a slot for every sender. The sets take turns, so
    one barrier a turn is enough: whoever has passed it knows that all have left the set of the turn before.
    That holds from one launch to the next as well.
    """

    def __init__(
        self,
        team: Member,
        barrier: Barrier,
        addresses: tw.Tensor,
        turn: tw.Tile,
        width: tw.Tile,
        dtype: tw.DType,
    ) -> None:
        self.team, self.barrier, self.turn, self.width, self.dtype = team, barrier, turn, width, dtype
        self.tile = TILE_BYTES // dtype.itemsize
        part = tw.program_id().to(tw.int64) * (2 * team.size * SLOT_BYTES)
        self.own = addresses[team.rank] + part
        self.all = [addresses[rank] + part for rank in tw.static_range(team.size)]

    def slot(self, address: tw.Tile, turn: tw.Tile, sender: Index) -> tw.Tensor:
        """After a failure a slot has no elements, for a late peer may still be using it."""
        start = (address + (turn * self.team.size + sender) * SLOT_BYTES).to(tw.pointer(self.dtype))
        length = tw.where(self.barrier.status == Barrier.PASSED, self.width, 0)
        return tw.Tensor(tw.multiple_of(start, 16), tw.multiple_of(length, 16))

    def send(self, at: Index, tiles: list[tw.Tile]) -> None:
        """Sends each rank its tile."""
        for address, tile in zip(self.all, tiles, strict=True):
            self.slot(address, self.turn, self.team.rank).store(at, tile)

    def deliver(self) -> None:
        self.barrier.sync()
        self.turn ^= 1

    def receive(self, at: Index) -> list[tw.Tile]:
        """The tile that each rank sent before the last `deliver`. After a failure, floats are NaN."""
        lost = math.nan if self.dtype.kind == "float" else 0
        slots = [self.slot(self.own, self.turn ^ 1, sender) for sender in tw.static_range(self.team.size)]
        return [slot.load(at, self.tile, lost) for slot in slots]

    def receive_sum(self, at: Index) -> tw.Tile:
        """Adds in the order of the ranks, which gives the same bits everywhere, and rounds once."""
        is_narrow = self.dtype.kind == "float" and self.dtype.bits < 32
        terms = [tile.to(tw.float32 if is_narrow else self.dtype) for tile in self.receive(at)]
        return functools.reduce(operator.add, terms).to(self.dtype)


def one_shot(exchange: Exchange, x: tw.Tensor, out: tw.Tensor) -> None:
    """Every rank gets all the terms, and adds them."""
    for at in range(0, exchange.width, exchange.tile):
        exchange.send(at, [x.load(at, exchange.tile)] * exchange.team.size)
    exchange.deliver()
    for at in range(0, exchange.width, exchange.tile):
        out.store(at, exchange.receive_sum(at))


def two_shot(exchange: Exchange, x: tw.Tensor, out: tw.Tensor) -> None:
    """Each rank gets the terms of one piece, and sends their sum to all."""
    width, size = exchange.width, exchange.team.size
    pieces = [slice(rank * width, (rank + 1) * width) for rank in tw.static_range(size)]
    for at in range(0, width, exchange.tile):
        exchange.send(at, [x[piece].load(at, exchange.tile) for piece in pieces])
    exchange.deliver()
    for at in range(0, width, exchange.tile):
        exchange.send(at, [exchange.receive_sum(at)] * size)
    exchange.deliver()
    for at in range(0, width, exchange.tile):
        for piece, total in zip(pieces, exchange.receive(at), strict=True):
            out[piece].store(at, total)


@tw.kernel(num_warps=WARPS)
def all_reduce(
    x: tw.Tensor,
    out: tw.Tensor,
    width: tw.Tile,
    addresses: tw.Tensor,
    turns: tw.Tensor,
    signals: tw.Tensor,
    rank: tw.int32,  # type: ignore[valid-type]
    size: tw.constexpr[int],
    barriers: tw.constexpr[int],
    has_multicast: tw.constexpr[bool],
    has_fabric: tw.constexpr[bool],
    has_fabric_multicast: tw.constexpr[bool],
    transport: tw.constexpr[str],
    shots: tw.constexpr[int],
) -> None:
    """The team arrives as plain tensors and numbers, since those launch fastest."""
    team = Member(rank, size, barriers, has_multicast, signals, has_fabric, has_fabric_multicast)
    block = tw.program_id()
    step, span = (one_shot, width) if shots == 1 else (two_shot, width * size)
    with team.barrier(block, transport=transport) as barrier:
        exchange = Exchange(team, barrier, addresses, turns[block], width, x.dtype)
        for start in range(block * span, x.shape[0], tw.num_programs() * span):
            step(exchange, x[start : start + span], out[start : start + span])
    turns[block] = exchange.turn
