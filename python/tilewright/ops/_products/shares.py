"""Stream-K: the clusters share some tiles' steps along K evenly, and hand each other their partial sums.

Lay the steps of the shared tiles end to end, and give each cluster an equal stretch. The cluster that has a
tile's last step finishes the tile: it adds the others' sums to its own, nearest first, so every run gives the
same bits. A cluster begins with the one piece that it gives away, and only ever waits for clusters with lower
numbers. So none waits for one that has yet to start, and no two wait for each other.
"""

import secrets
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import tilewright as tw
from tilewright.ops._products.config import CHUNK, Config
from tilewright.ops._products.epilogue_steps import READ_AHEAD
from tilewright.ops._products.tensors import Index
from tilewright.ops._steering import keep_order

if TYPE_CHECKING:
    _Int32 = int
    _Int64 = int
else:  # A number with a stated type never causes another compilation.
    _Int32, _Int64 = tw.int32, tw.int64

_MOST_GIVERS = 128  # Of sums to one tile: a thread waits for each.
_RUN = 512  # Four registers of each thread.
_ORDER = (0, 4, 1, 3, 5, 2, 6)  # Of an accumulator's digits: its runs, warps, lanes and registers.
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
    """

    tiles: _Int32 = 0
    span: _Int32 = 1
    share: _Int32 = 1
    token: _Int64 = TOKEN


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


def spare_registers(config: Config, by_tma: bool, epilogue_registers: int) -> int:
    """Those in which a consumer can hold other blocks' sums. An epilogue has read its inputs by then."""
    budget = config.budgets(by_tma)[0] or 255 // config.resident + 1
    inputs = min(epilogue_registers * len(config.widths) * config.rows // CHUNK, READ_AHEAD)
    return min(max(budget - config.rows * config.columns // 128 - inputs - 32, 16), 96)


class Exchange:
    """Passes partial sums between the same consumer of two clusters, through a slot that each has.

    A slot holds the threads' registers four at a time, so that no value has to change threads.
    """

    def __init__(self, workspace: tw.Tile, division: Division, config: Config, registers: int) -> None:
        self._floats, self._token, self._registers = config.rows * config.columns, division.token, registers
        block = config.consumers * (self._floats + _FLAG_FLOATS)
        own = tw.cast(tw.program_id(), tw.int32) * block + tw.role_index() * (self._floats + _FLAG_FLOATS)
        self._slot, self._gap = workspace + own, config.cluster_size * block
        self._digits = config.rows // CHUNK, 4, 2, 8, config.columns // 8, 4, 2

    def give(self, acc: tw.Tile) -> None:
        offsets = _RUN * tw.arange(self._floats // _RUN)[:, None] + tw.arange(_RUN)
        tw.store(self._slot + offsets, self._in_runs(acc))
        tw.atomic("exchange", self._flags(0), self._token, order="release")

    def wait(self, givers: Index) -> None:
        """Until the sums of so many clusters before this one have come."""
        if givers > 0:
            back = 1 + tw.arange(_MOST_GIVERS)
            tw.inline_ptx(_LOWER_FLAG, self._flags(back), self._token, (back <= givers).to(tw.int32))
            tw.barrier()

    def add(self, acc: tw.Tile, givers: Index) -> tw.Tile:
        """Adds the sums that `wait` has waited for, reading as many runs at once as the registers hold."""
        runs, room = list(self._in_runs(acc)), self._registers // 4
        together, size = min(max(room // len(runs), 1), 8), tw.cdiv(len(runs), tw.cdiv(len(runs), room))
        for first in range(1, givers + 1, together):
            for start in tw.static_range(0, len(runs), size):
                places = [
                    (first + i, j)
                    for i in range(together)
                    for j in range(start, min(start + size, len(runs)))
                ]
                sums = [
                    self._read(back, run, back <= givers if together > 1 else None) for back, run in places
                ]
                keep_order()  # ptxas would keep too few loads in flight, or so many that it spills.
                for (_, run), values in zip(places, sums, strict=True):
                    runs[run] += values
                keep_order()
        digits = tw.stack(runs).reshape([self._digits[i] for i in _ORDER])
        total = digits.permute([_ORDER.index(i) for i in range(len(_ORDER))]).reshape(acc.shape)
        return tw.convert_layout(total, tw.MmaLayout((4, 1), 3, (16, acc.shape[1], 16)), free=True)

    def _in_runs(self, acc: tw.Tile) -> tw.Tile:
        runs = acc.reshape(self._digits).permute(_ORDER).reshape(-1, _RUN)
        return tw.convert_layout(runs, tw.BlockedLayout([1, 4], [1, 32], [1, 4]), free=True)

    def _read(self, back: Index, run: int, is_given: tw.Tile | None) -> tw.Tile:
        pointers = self._slot - back * self._gap + tw.arange(_RUN) + run * _RUN
        return tw.load(pointers, is_given, layout=tw.BlockedLayout([4], [32], [4]), cache="global")

    def _flags(self, back: Index) -> tw.Tile:
        return (self._slot - back * self._gap + self._floats).to(tw.pointer(tw.int64))
