"""Stream-K: the clusters share some tiles' steps along K evenly, and hand each other their partial sums.

Lay the steps of the shared tiles end to end, and give each cluster an equal stretch. The cluster that has a
tile's last step finishes the tile: it adds the others' sums to its own, nearest first, so every run gives the
same bits. A cluster begins with the one piece that it gives away, and only ever waits for clusters with lower
numbers. So none waits for one that has yet to start, and no two wait for each other.
"""

import secrets
from collections.abc import Iterator
from typing import NamedTuple

import tilewright as tw
from tilewright.ops._products.config import CHUNK, Config
from tilewright.ops._products.tensors import Index

_MOST_GIVERS = 128  # Of sums to one tile: a thread waits for each.
_FLAG_FLOATS = 32  # A flag has a line of the cache to itself.

# A flag is raised while it holds this number, and its reader lowers it. No other memory holds the number,
# so the workspace needs no clearing, and each launch can take its own from the allocator.
TOKEN = secrets.randbits(62) | 1 << 62
_LOWER_FLAG = """{
    .reg .pred again; .reg .b64 seen;
    setp.eq.u32 again, $2, 0; @again bra DONE;
    POLL: ld.acquire.gpu.global.b64 seen, [$0]; setp.ne.b64 again, seen, $1; @again bra POLL;
    st.relaxed.gpu.global.b64 [$0], 0;
    DONE:
}"""


class Division(NamedTuple):
    """How a launch divides its work.

    Attributes:
        tiles: The clusters' tiles that are shared. They come first in the order; the rest are dealt whole.
        span: The steps that each takes in the line. More than it has, if no share is to cross into the next.
        share: The steps of the line that each cluster takes.
        token: What raises a flag.
        ahead: The bytes along K of B's first tiles that L2 fetches while the previous kernel runs.
    """

    tiles: tw.int32 = 0
    span: tw.int32 = 1
    share: tw.int32 = 1
    token: tw.int64 = TOKEN
    ahead: tw.int32 = 0


def workspace_floats(config: Config, blocks: int) -> int:
    return blocks * config.consumers * (config.rows * config.columns + _FLAG_FLOATS)


class Piece(NamedTuple):
    """The steps from `first` up to `stop` of a tile. They are taken from `start` on, and wrap around."""

    tile: Index
    first: Index
    stop: Index
    start: Index

    def steps(self) -> Iterator[Index]:
        step = self.start
        for _ in range(self.first, self.stop):
            yield step
            step = tw.where(step + 1 == self.stop, self.first, step + 1)


class Share:
    """One cluster's work: the piece that it gives away, the shared tiles that it finishes, and whole tiles.

    Each piece starts at the step at which other clusters then are. Otherwise they would share nothing in L2.

    Args:
        division: The launch's.
        cluster, clusters: This cluster's number, and how many there are.
        tiles: How many there are in all.
        steps: Those of a tile.
        in_order: Whether each piece must start at its first step.

    Attributes:
        gives: Whether it gives its first piece away.
    """

    def __init__(
        self,
        division: Division,
        cluster: Index,
        clusters: Index,
        tiles: Index,
        steps: Index,
        in_order: bool = False,
    ) -> None:
        shared, span, share = (tw.cast(x, tw.uint32) for x in division[:3])
        number = tw.cast(cluster, tw.uint32)
        low, high = (divmod(tw.minimum(n * share, shared * span), span) for n in (number, number + 1))
        self._low, self._first, top, self._given_stop = (tw.cast(x, tw.int32) for x in (*low, *high))
        self._givers = tw.cast(tw.cdiv(low[1], share), tw.int32)
        self._finished = top - self._low
        self.gives = self._given_stop > 0
        self._share, self._steps, self._clusters = division.share, steps, clusters
        self._in_order = in_order
        self._whole = division.tiles + cluster
        self._whole_count = tw.cdiv(tiles - self._whole, clusters)

    def pieces(self) -> Iterator[Piece]:
        """All of them, in order. Negative numbers count the shared ones."""
        for number in range(-self._finished - self.gives, self._whole_count):
            yield self._piece(number)

    def first_piece(self) -> Piece:
        return self._piece(-self._finished - self.gives)

    def finished(self) -> Iterator[tuple[Piece, Index]]:
        """Those after the given one, each with the number of clusters that give sums to it."""
        for number in range(-self._finished, self._whole_count):
            yield self._piece(number), tw.where(number == -1, self._givers, 0)

    def _piece(self, number: Index) -> Piece:
        tile = tw.where(number < 0, self._low - 1 - number, self._whole + number * self._clusters)
        first, is_given = tw.where(number == -1, self._first, 0), number < -self._finished
        start = tw.where(is_given, self._givers * self._share, self._given_stop)
        start = tw.where(tw.where(is_given, number == -1, number < -1), start, first)
        stop = tw.where(is_given, self._given_stop, self._steps)
        return Piece(tile, first, stop, first if self._in_order else start)


class Exchange:
    """Passes partial sums between the same consumer of two clusters, through a slot that each has."""

    def __init__(self, workspace: tw.Tile, division: Division, config: Config) -> None:
        self._floats, self._token = config.rows * config.columns, division.token
        block = config.consumers * (self._floats + _FLAG_FLOATS)
        own = tw.cast(tw.program_id(), tw.int32) * block + tw.role_index() * (self._floats + _FLAG_FLOATS)
        self._slot, self._gap = workspace + own, config.cluster_size * block
        # A slot holds a thread's registers four at a time, so that no value has to change threads.
        self._digits = config.rows // CHUNK, 4, 2, 8, config.columns // 8, 4, 2
        self._layout = tw.BlockedLayout([1, 4], [1, 32], [1, 4])
        self._together = config.summed_together

    def give(self, acc: tw.Tile) -> None:
        values = acc.reshape(self._digits).permute(0, 4, 1, 3, 5, 2, 6).reshape(-1, 512)
        tw.store(self._slot + self._offsets(), tw.convert_layout(values, self._layout, free=True))
        tw.atomic("exchange", self._flags(0), self._token, order="release")

    def wait(self, givers: Index) -> None:
        """Until the sums of so many clusters before this one have come."""
        if givers > 0:
            back = 1 + tw.arange(_MOST_GIVERS)
            tw.inline_ptx(_LOWER_FLAG, self._flags(back), self._token, (back <= givers).to(tw.int32))
            tw.barrier()

    def add(self, acc: tw.Tile, givers: Index) -> tw.Tile:
        """Adds the sums that `wait` has waited for."""
        order = 0, 4, 1, 3, 5, 2, 6
        for first in range(1, givers + 1, self._together):
            for back in [first + i for i in range(self._together)]:
                mask = back <= givers if self._together > 1 else None
                pointers = self._slot - back * self._gap + self._offsets()
                values = tw.load(pointers, mask, layout=self._layout, cache="global")
                values = values.reshape([self._digits[i] for i in order]).permute(0, 2, 5, 3, 1, 4, 6)
                layout = tw.MmaLayout((4, 1), 3, (16, acc.shape[1], 16))
                acc += tw.convert_layout(values.reshape(acc.shape), layout, free=True)
        return acc

    def _offsets(self) -> tw.Tile:
        return 512 * tw.arange(self._floats // 512)[:, None] + tw.arange(512)

    def _flags(self, back: Index) -> tw.Tile:
        return (self._slot - back * self._gap + self._floats).to(tw.pointer(tw.int64))
