"""The forward kernel: a producer, and consumer warpgroups that take turns at the tensor cores.

A block works through its tiles of queries, and for each through the blocks of keys, last first. In one turn
a consumer starts the scores of a block and the product with the values of the block before it. It computes
the softmax while that product and the other consumers' run. The turns carry on from one tile to the next, so
the tensor cores do not drain in between.
"""

import functools
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._attention.forward.config import STAGES, Config
from tilewright.ops._attention.forward.producer import Producer, Rings, widen
from tilewright.ops._attention.forward.tiles import Tiles, Work
from tilewright.ops._attention.pages import scale_for
from tilewright.ops._attention.problem import Problem
from tilewright.ops._attention.sequences import Sequence
from tilewright.ops._attention.softmax import ROWS, Softmax, shrunk
from tilewright.ops._steering import keep_order

# 32 columns of an accumulator after shuffles among the four lanes of a row. Each lane then has 16 bytes.
_BY_ROWS = tw.LinearLayout(
    [(0, 1), (0, 2), (0, 4), (8, 0)], [(0, 8), (0, 16), (1, 0), (2, 0), (4, 0)], [(16, 0), (32, 0)]
)


class Place(NamedTuple):
    """What a consumer needs to finish its rows."""

    sequence: Sequence
    head: Any
    row: Any
    sink: Any
    k_scale: Any
    v_scale: Any


class Consumer:
    """One warpgroup's state from turn to turn: the weights that wait for their values, and the sum."""

    def __init__(self, tiles: Tiles, rings: Rings, turns: tw.Turns, out: Any, lse: Any, pages: Any) -> None:
        self.tiles, self.turns, self.out, self.lse, self.pages = tiles, turns, out, lse, pages
        self.problem, self.config = problem, config = tiles.problem, tiles.config
        self.queries, self.keys, self.values = rings
        self.weights = tw.zeros((ROWS, config.keys), problem.q.dtype)
        self.total = tw.zeros((ROWS, config.value_dim), tw.float32)
        if config.staged:
            self.staging = tw.shared((ROWS, config.staged), out.dtype)
        # The first turn finishes a tile that lies outside.
        self.begin(self.place_of(tiles.sequence(0), 0, problem.q.shape[2]), self.new_softmax())

    def new_softmax(self) -> Softmax:
        return Softmax(self.problem.scoring.factor, self.problem.q.dtype, self.config.takes_huge_scores)

    def place_of(self, sequence: Sequence, head: Any, row: Any) -> Place:
        scales = (None, None) if self.pages is None else (self.pages.k_scale, self.pages.v_scale)
        key_head = self.tiles.key_head(head)
        return Place(sequence, head, row, self.problem.sink(head), *(scale_for(x, key_head) for x in scales))

    def begin(self, place: Place, softmax: Softmax) -> None:
        self.place, self.softmax = place, softmax
        self.has_total: Any = False  # The next product overwrites it, which spares the zeros.

    def run(self) -> None:
        self.queries.skip(tw.role_index())
        while True:
            stage = self.queries.wait()
            index, q = stage.sequence, stage.q
            if index < 0:
                break
            work = self.tiles.at(self.tiles.sequence(index), stage.head, stage.row)
            if self.config.holds_queries:
                q = q.load()
                self.queries.release()
            self.attend(q, work)
            if not (self.config.holds_queries or self.config.frees_queries_early):
                self.queries.release()
            self.queries.skip(self.config.consumers - 1)
        self.drain()

    def attend(self, q: Any, work: Work) -> None:
        """Starts a tile, and leaves the weights of its last block waiting."""
        place = self.place_of(work.sequence, work.head, work.own_row(tw.role_index()))
        seen, block, size = work.mask.keys_seen(place.row, ROWS), work.blocks - 1, self.config.keys
        if self.config.skips:
            block = (
                self.tiles.blocks_for(tw.where(place.row < work.sequence.queries, seen.end - work.column, 0))
                - 1
            )
        if self.config.skips and block < work.blocks - 1:
            self.skip_to(q, work, place, block)
        else:
            self.step(q, work, place, block, masked=True, first=True)
        if work.mask.high is not None:
            while (block > 0) & (work.column + block * size > seen.whole_end):
                block -= 1
                self.step(q, work, place, block, masked=True)
        cut: Any = 0  # The first blocks, which the window's left edge crosses.
        if work.mask.low is not None:
            cut = tw.minimum(tw.cdiv(tw.maximum(seen.whole_begin - work.column, 0), size), block)
        for done in range(block - cut):
            self.step(q, work, place, block - 1 - done)
        for done in range(cut):
            self.step(q, work, place, cut - 1 - done, masked=True)

    def step(
        self, q: Any, work: Work, place: Place, block: Any, masked: bool = False, first: bool = False
    ) -> None:
        k, v = self.keys.wait().k, None if self.config.waits_late else self.values.wait().v
        with self.turns:
            products = tw.wgmma(q, k.T)
            if v is None:
                v = self.values.wait().v
            total = tw.wgmma(self.weights, v, self.total, accumulate=self.has_total)
        products = tw.wgmma_wait(products, pending=1)
        self.release_keys(block)
        softmax = self.new_softmax() if first else self.softmax
        scores = self.scores(products, work, place, block, masked)
        weights, shrink = softmax.add(scores, lazy=self.config.lazy and not first)
        if self.config.frees_queries_early:
            keep_order()  # After that branch, ptxas would move the wait above the softmax.
        self.total = tw.wgmma_wait(total)
        self.values.release()
        self.weights = weights.to(self.weights.dtype)
        if first:
            self.store()
            self.begin(place, softmax)
        else:
            self.total = shrunk(self.total, shrink) if self.config.lazy else self.total * shrink[:, None]
            self.has_total = True

    def skip_to(self, q: Any, work: Work, place: Place, block: Any) -> None:
        """Finishes the last tile and starts this one at `block`, with a turn for each block on the way."""
        self.keys.wait()
        self.keys.release()
        self.drain()
        for _ in range(work.blocks - 2 - block):
            with self.keys.consume(), self.values.consume(), self.turns:
                pass
        k = self.keys.wait().k
        with self.turns:
            products = tw.wgmma(q, k.T)
        self.values.wait()
        self.values.release()
        products = tw.wgmma_wait(products)
        self.release_keys(block)
        self.begin(place, self.new_softmax())
        weights, _ = self.softmax.add(self.scores(products, work, place, block, masked=True))
        self.weights = weights.to(self.weights.dtype)

    def release_keys(self, block: Any) -> None:
        self.keys.release()
        if self.config.frees_queries_early and block == 0:
            self.queries.release()

    def scores(self, products: tw.Tile, work: Work, place: Place, block: Any, masked: bool) -> tw.Tile:
        rows, steps = place.row + tw.arange(ROWS)[:, None], tw.arange(self.config.keys)[None, :]
        column = work.column + block * self.config.keys
        if place.k_scale is not None:
            products *= place.k_scale
        scores = self.problem.scoring.apply(products, work.sequence.index, work.head, rows, column + steps)
        return work.mask.hide(scores, rows, column, steps, work.mask.low is not None) if masked else scores

    def drain(self) -> None:
        """Finishes a tile in a turn of its own."""
        v = self.values.wait().v
        with self.turns:
            total = tw.wgmma(self.weights, v, self.total, accumulate=self.has_total)
        self.total = tw.wgmma_wait(total)
        self.values.release()
        self.store()

    def store(self) -> None:
        place, sequences, width = self.place, self.problem.sequences, self.config.staged or 32
        inverse, lse = self.softmax.finish(place.sink)
        if place.v_scale is not None:
            inverse *= place.v_scale
        result = (self.total * inverse[:, None]).to(self.out.dtype)
        out = sequences.queries_of(self.out, place.sequence, place.head)
        for column in tw.static_range(0, self.config.value_dim, width):
            part = result[:, column : column + width]
            if self.config.staged:
                tw.store_wait()
                self.staging.store(part)
                tw.tma_store(out, (place.row, column), self.staging)
            else:
                out.store((place.row, column), tw.convert_layout(part, _BY_ROWS))
        if self.lse is not None:
            sequences.queries_of(self.lse, place.sequence, place.head).store(place.row, lse)


@functools.cache
def kernel_for(config: Config) -> tw.KernelFunction:
    @tw.kernel(num_warps=4 * config.consumers + 4, dependent_launch=True)
    def attention(out: tw.Tensor, lse: tw.dynamic[Any], problem: Problem, walk: Any, pages: Any) -> None:
        tiles, dtype = Tiles(problem, pages, config), problem.q.dtype
        q, k, v = (ROWS, config.dim), (config.keys, config.dim), (config.keys, config.value_dim)
        tile: dict[str, Any] = {"sequence": tw.int32, "head": tw.int32, "row": tw.int32}
        rings = Rings(
            tw.Pipeline(config.query_stages * config.consumers, consumers=1, q=(q, dtype), **tile),
            tw.Pipeline(STAGES, k=(k, dtype)),
            tw.Pipeline(STAGES, v=(v, dtype)),
        )
        turns = tw.Turns(config.turns)
        tw.dependency_wait()
        tw.dependency_trigger()

        def consume() -> None:
            Consumer(tiles, rings, turns, out, lse, pages).run()

        def produce(rings: Rings) -> None:
            Producer(tiles, rings, pages).run(walk)

        most, least = (160, 32) if config.consumers == 3 else (240, 24) if pages is None else (232, 40)
        if problem.k.dtype != dtype:
            narrow = Rings(
                rings.queries,
                tw.Pipeline(1, k=(k, problem.k.dtype)),
                tw.Pipeline(1, v=(v, problem.v.dtype), is_last=tw.int32),
            )
            producers = [
                tw.Role(produce, narrow, warps=2, registers=least),
                tw.Role(widen, narrow, rings, warps=2, registers=least),
            ]
        else:
            producers = [tw.Role(produce, rings, warps=1 if pages is None else 4, registers=least)]
        tw.roles(tw.Role(consume, copies=config.consumers, registers=most), *producers)

    return attention
