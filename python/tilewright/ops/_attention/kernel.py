"""The forward kernel: a producer, and consumer warpgroups that take turns at the tensor cores.

A block works through its tiles of queries, and for each through the blocks of keys, last first. In one turn
a consumer starts the scores of a block and the product with the values of the block before it. It computes
the softmax while that product and the other consumers' run. The turns carry on from one tile to the next, so
the tensor cores do not drain in between.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._attention.config import Config
from tilewright.ops._attention.pages import scale_for
from tilewright.ops._attention.problem import Problem
from tilewright.ops._attention.producer import Producer, Rings, widen
from tilewright.ops._attention.sequences import Sequence
from tilewright.ops._attention.softmax import ROWS, Softmax
from tilewright.ops._attention.tiles import Tiles, Work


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
        self.softmax = self.new_softmax()
        if config.staged:
            self.staging = tw.shared((ROWS, config.staged), out.dtype)
        # The first turn finishes a tile that lies outside.
        self.place = self.place_of(tiles.sequence(0), 0, problem.q.shape[2])

    def new_softmax(self) -> Softmax:
        return Softmax(self.problem.scoring.factor, self.problem.q.dtype, self.config.takes_huge_scores)

    def place_of(self, sequence: Sequence, head: Any, row: Any) -> Place:
        scales = (None, None) if self.pages is None else (self.pages.k_scale, self.pages.v_scale)
        key_head = self.tiles.key_head(head)
        return Place(sequence, head, row, self.problem.sink(head), *(scale_for(x, key_head) for x in scales))

    def each_tile(self) -> Iterator[tuple[Work, tw.SharedBuffer]]:
        """Yields the work with its queries, whose stage the caller releases."""
        others = self.config.consumers - 1
        self.queries.skip(tw.role_index())
        if self.tiles.is_drawn:
            while True:
                stage = self.queries.wait()
                index = stage.sequence
                if index < 0:
                    break
                yield self.tiles.at(self.tiles.sequence(index), stage.head, stage.row), stage.q
                self.queries.skip(others)
        else:
            for work in self.tiles.each():
                yield work, self.queries.wait().q
                self.queries.skip(others)

    def run(self) -> None:
        config, size = self.config, self.config.keys
        for work, buffer in self.each_tile():
            q: Any = buffer
            if config.holds_queries:
                q = buffer.load()
                self.queries.release()
            place = self.place_of(work.sequence, work.head, work.own_row(tw.role_index()))
            seen, block = work.mask.keys_seen(place.row, ROWS), work.blocks - 1
            if config.skips and work.mask.high is not None:
                own = tw.where(place.row < work.sequence.queries, seen.end - work.column, 0)
                block = self.tiles.blocks_for(own) - 1
                if block < work.blocks - 1:
                    self.skip_to(q, work, place, block)
                else:
                    self.step(q, work, place, block, masked=True, first=True)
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
            if not config.holds_queries and not config.early:
                self.queries.release()
        self.drain()

    def step(
        self, q: Any, work: Work, place: Place, block: Any, masked: bool = False, first: bool = False
    ) -> None:
        k, v = self.keys.wait().k, self.values.wait().v
        with self.turns:
            products = tw.wgmma(q, k.T)
            total = tw.wgmma(self.weights, v, self.total)
        products = tw.wgmma_wait(products, pending=1)
        self.release_keys(block)
        softmax = self.new_softmax() if first else self.softmax
        weights, shrink = softmax.add(self.scores(products, work, place, block, masked))
        total = tw.wgmma_wait(total)
        self.values.release()
        self.weights = weights.to(self.weights.dtype)
        if first:
            self.store(total)
            self.softmax, self.place, self.total = softmax, place, tw.zeros(total.shape, tw.float32)
        else:
            self.total = total * shrink[:, None]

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
        self.softmax, self.place = self.new_softmax(), place
        weights, _ = self.softmax.add(self.scores(products, work, place, block, masked=True))
        self.weights, self.total = weights.to(self.weights.dtype), tw.zeros(self.total.shape, tw.float32)

    def release_keys(self, block: Any) -> None:
        """With the last of them go the queries, so that the next tile's can come in time."""
        self.keys.release()
        if not self.config.holds_queries and self.config.early and block == 0:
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
            total = tw.wgmma(self.weights, v, self.total)
        total = tw.wgmma_wait(total)
        self.values.release()
        self.store(total)

    def store(self, total: tw.Tile) -> None:
        place, sequences, width = self.place, self.problem.sequences, self.config.staged
        inverse, lse = self.softmax.finish(place.sink)
        if place.v_scale is not None:
            inverse *= place.v_scale
        result = (total * inverse[:, None]).to(self.out.dtype)
        out = sequences.queries_of(self.out, place.sequence, place.head)
        if width:
            for column in tw.static_range(0, self.config.value_dim, width):
                tw.store_wait()
                self.staging.store(result[:, column : column + width])
                tw.tma_store(out, (place.row, column), self.staging)
        else:
            out.store((place.row, 0), result)
        if self.lse is not None:
            sequences.queries_of(self.lse, place.sequence, place.head).store(place.row, lse)


@functools.cache
def kernel_for(config: Config) -> tw.KernelFunction:
    @tw.kernel(num_warps=4 * config.consumers + 4, cluster_size=config.cluster, dependent_launch=True)
    def attention(out: tw.Tensor, lse: tw.dynamic[Any], problem: Problem, walk: Any, pages: Any) -> None:
        tiles, dtype, multicast = Tiles(problem, pages, walk, config), problem.q.dtype, config.cluster > 1
        k, v = (config.keys, config.dim), (config.keys, config.value_dim)
        tile = dict.fromkeys(("sequence", "head", "row") * tiles.is_drawn, tw.int32)
        rings = Rings(
            tw.Pipeline(
                config.query_stages * config.consumers, consumers=1, q=((ROWS, config.dim), dtype), **tile
            ),
            tw.Pipeline(config.stages, multicast=multicast, k=(k, dtype)),
            tw.Pipeline(config.stages, multicast=multicast, v=(v, dtype)),
        )
        turns = tw.Turns(config.turns)
        tw.dependency_wait()
        tw.dependency_trigger()

        def consume() -> None:
            Consumer(tiles, rings, turns, out, lse, pages).run()

        def produce(rings: Rings) -> None:
            Producer(tiles, rings, pages).run()

        most, least = (160, 32) if config.consumers == 3 else (232, 40) if tiles.is_drawn else (240, 24)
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
            producers = [tw.Role(produce, rings, warps=4 if pages else 1, registers=least)]
        tw.roles(tw.Role(consume, copies=config.consumers, registers=most), *producers)

    return attention
