"""The main kernel. A block keeps a tile of keys and values, and works through the queries that see it.

Each consumer warpgroup owns 64 keys, and sums their dk and dv in registers. It computes the scores
transposed, as keys by queries, so that the weights and the scores' gradient reach the next products in
registers too. dq needs that gradient for all the tile's keys. So the consumers share it through a ring and
compute the blocks of dq in turn, and TMA adds those to the sums in global memory.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops._attention.backward.config import KEYS, Config
from tilewright.ops._attention.backward.producer import Rings, passes_lengths, produce
from tilewright.ops._attention.backward.slots import LINE, ROWS, Slots, as_lines
from tilewright.ops._attention.backward.weights import Block, weigh
from tilewright.ops._attention.masks import Mask
from tilewright.ops._attention.problem import Problem
from tilewright.ops._attention.sequences import Sequence
from tilewright.ops._attention.walks import EvenWalk, PlannedWalk
from tilewright.ops._steering import keep_order

_ROW_MAJOR = tw.SwizzledLayout(1, 1, 1, (1, 0))


@dataclass
class Arrays:
    """The working memory, and the gradients that the kernel writes.

    dk and dv may have more heads than k, in float32. Each then gets the terms of a part of a group of heads.
    """

    notes: Any
    sums: Any
    dk: Any
    dv: Any


class Consumer:
    """One warpgroup."""

    def __init__(self, config: Config, problem: Problem, arrays: Arrays, rings: Rings) -> None:
        self.config, self.problem, self.arrays, self.rings = config, problem, arrays, rings
        self.own, self.steps_to_dq = tw.role_index() * KEYS, tw.role_index()
        if config.staged:
            self.staging = tw.shared(
                (ROWS * config.staged // (4 * LINE), LINE), tw.float32, layout=_ROW_MAJOR
            )

    def run(self) -> None:
        if "q" in self.config.gives and self.config.whole:
            self.rings.exchange.skip(tw.role_index())
        while True:
            tile = self.rings.tiles.wait()
            if tile.index < 0:
                break
            self.work_through(tile)
            self.rings.tiles.release()

    def sequence_of(self, tile: tw.Stage) -> Sequence:
        """With its queries at 0, as only the producer needs their place."""
        sequences, index = self.problem.sequences, tile.index
        if not passes_lengths(self.problem):
            return self.problem.sequence(index)
        first_key = 0 if sequences.first_keys is None else tile.first_key
        return Sequence(
            index, 0 if sequences.is_packed else index, 0, tile.queries, tile.key_start, first_key, tile.keys
        )

    def work_through(self, tile: tw.Stage) -> None:
        config, rings = self.config, self.rings

        def mask() -> Mask:
            return self.problem.window.over(self.sequence_of(tile))

        dk: Any = tw.zeros((KEYS, config.dim), tw.float32) if "k" in config.gives else None
        dv: Any = tw.zeros((KEYS, config.value_dim), tw.float32) if "v" in config.gives else None
        seeing, keys = mask().queries_seeing(tile.column + self.own, KEYS), rings.keys.wait()
        for head in range(tile.first_head, tile.end_head):
            owes_dq = tw.cast(False, tw.bool_)  # Comparing with `tile.begin` would read shared memory.
            for number in range(tile.begin, tile.end):
                row = number * config.rows
                block = Block(
                    tile.index, head, row, tile.column + self.own, mask, seeing.is_whole(row, config.rows)
                )
                if dk is None:
                    dv = self.step_for_values(block, keys.k, dv)
                else:
                    dk, dv = self.step(block, keys.k, keys.v, dk, dv)
                if config.lags:
                    if owes_dq:
                        self.give_dq(keys.k, tile, head, number - 1)
                    owes_dq = True
                elif "q" in config.gives:
                    self.give_dq(keys.k, tile, head, number)
            if config.lags and owes_dq:
                self.give_dq(keys.k, tile, head, tile.end - 1)
        if config.staged:
            rings.keys.release()
        totals = [(self.arrays.dv, dv)] if dv is not None else []
        if dk is not None:
            totals.append((self.arrays.dk, dk * self.problem.scoring.scale))
        self.store(tile, totals, keys.k)
        if not config.staged:
            tw.store_wait()
            tw.barrier()
            rings.keys.release()

    def step(self, block: Block, k: Any, v: Any, dk: Any, dv: Any) -> tuple[Any, Any]:
        """Loads from shared memory stall while a product reads it, so the notes come first if they fit."""
        rings, ahead = self.rings, self.config.ahead
        queries = rings.queries.wait()
        gradient = (queries if rings.gradients is None else rings.gradients.wait()).gradient
        lse, means = (queries.notes[line : line + 1].load() if line < ahead else None for line in (0, 1))
        products = tw.wgmma(self.own_part(k), queries.q.T)
        if ahead:
            weight_gradients = tw.wgmma(self.own_part(v), gradient.T)
        products = tw.wgmma_wait(products, pending=min(ahead, 1))
        weights, sloped = self.weigh(products, queries.notes[:1].load() if lse is None else lse, block)
        if not ahead:
            weight_gradients = tw.wgmma(self.own_part(v), gradient.T)
        starts_dv = dv is not None and ahead != 1
        means = queries.notes[1:].load() if means is None else means
        if starts_dv:
            dv = tw.wgmma(weights.to(k.dtype), gradient, dv)
        elif ahead:
            keep_order()
        weight_gradients = tw.wgmma_wait(weight_gradients, pending=int(starts_dv))
        if dv is None:
            rings.gradients.release()
        score_gradients = (sloped * (weight_gradients - means)).to(k.dtype)
        with self.sharing(score_gradients):
            if dv is not None and not starts_dv:
                dv = tw.wgmma(weights.to(k.dtype), gradient, dv)
            dk = tw.wgmma(score_gradients, queries.q, dk)
        if dv is None:
            dk = tw.wgmma_wait(dk)
        else:
            dk, dv = tw.wgmma_wait(dk, dv)
        rings.queries.release()
        return dk, dv

    @contextlib.contextmanager
    def sharing(self, score_gradients: tw.Tile) -> Iterator[None]:
        """Shares the scores' gradient: after the `with` block if dq lags, and otherwise before it."""
        if "q" in self.config.gives:
            with self.rings.exchange.produce() as stage:
                self.own_part(stage.score_gradients).store(score_gradients)
                if self.config.lags:
                    yield
        if not self.config.lags:
            yield

    def give_dq(self, k: tw.SharedBuffer, tile: tw.Stage, head: Any, number: Any) -> None:
        """The consumers take the blocks of dq in turn. If they are too wide, each takes some columns."""
        config, exchange = self.config, self.rings.exchange
        if not config.whole:
            width = config.dim // config.consumers
            own = k.slice((0, tw.role_index() * width), (config.keys, width))
            self.add_to_dq(own, tile, head, number)
            return
        if self.steps_to_dq == 0:
            self.add_to_dq(k, tile, head, number)
            exchange.skip(config.consumers - 1)
            self.steps_to_dq = config.consumers
        self.steps_to_dq -= 1

    def step_for_values(self, block: Block, k: Any, dv: Any) -> Any:
        with self.rings.queries.consume() as queries:
            lse = queries.notes[:1].load()
            products = tw.wgmma_wait(tw.wgmma(self.own_part(k), queries.q.T))
            weights, _ = self.weigh(products, lse, block)
        with self.rings.gradients.consume() as stage:
            dv = tw.wgmma_wait(tw.wgmma(weights.to(k.dtype), stage.gradient, dv))
        return dv

    def own_part(self, buffer: tw.SharedBuffer) -> tw.SharedBuffer:
        return buffer.slice((self.own, 0), (KEYS, buffer.shape[1]))

    def weigh(self, products: tw.Tile, lse: tw.Tile, block: Block) -> tuple[tw.Tile, tw.Tile]:
        weights, sloped = weigh(self.problem.scoring, products.T, lse.T, block, by_keys=True)
        return weights.T, sloped.T

    def add_to_dq(self, k: tw.SharedBuffer, tile: tw.Stage, head: Any, number: Any) -> None:
        with self.rings.exchange.consume() as stage:
            dq = tw.wgmma_wait(tw.wgmma(stage.score_gradients.T, k))
        batch, slot = (0, tile.slot + number) if self.problem.sequences.is_packed else (tile.index, number)
        lines = as_lines(dq)
        count = lines.shape[0]
        first = (slot if self.config.whole else slot * self.config.consumers + tw.role_index()) * count
        size = min(count, self.staging.shape[0])
        size = size if count % size == 0 else 8
        for line in tw.static_range(0, count, size):
            tw.store_wait()
            self.staging[:size].store(lines[line : line + size])
            tw.tma_reduce(self.arrays.sums, (batch, head, first + line, 0), self.staging[:size])

    def store(self, tile: tw.Stage, totals: Any, k: tw.SharedBuffer) -> None:
        """Keys that a dense batch leaves out get their zeros too."""
        sequences, column, dtype = self.problem.sequences, tile.column + self.own, self.arrays.dk.dtype
        if sequences.is_packed:
            views = [sequences.keys_of(tensor, self.sequence_of(tile), tile.head) for tensor, _ in totals]
        else:
            views = [tensor[tile.index, tile.head] for tensor, _ in totals]
        if not self.config.staged:
            if dtype != k.dtype:
                views[0].store((column, 0), totals[0][1])
                return
            self.own_part(k).store(totals[0][1])
            tw.tma_store(views[0], (column, 0), self.own_part(k))
            return
        width = math.gcd(128 // dtype.itemsize, *(total.shape[1] for _, total in totals))
        room = self.config.staged // (width * dtype.itemsize)
        buffers = self.staging.reinterpret((KEYS, width), dtype, slots=room)
        pieces = [
            (view, total, start)
            for view, (_, total) in zip(views, totals, strict=True)
            for start in tw.static_range(0, total.shape[1], width)
        ]
        for first in tw.static_range(0, len(pieces), room):
            tw.store_wait()
            for slot, (_, total, start) in enumerate(pieces[first : first + room]):
                buffers[slot].store(total[:, start : start + width])
            for slot, (view, _, start) in enumerate(pieces[first : first + room]):
                tw.tma_store(view, (column, start), buffers[slot])


@functools.cache
def kernel_for(config: Config) -> tw.KernelFunction:
    @tw.kernel(num_warps=4 * config.consumers + 4, dependent_launch=True)
    def attention_backward(
        gradient: tw.Tensor, problem: Problem, arrays: Arrays, slots: Slots, walk: EvenWalk | PlannedWalk
    ) -> None:
        rings = Rings.of(config, problem.q.dtype)
        most, least = (
            (160, 32) if config.consumers == 3 else (240, 24) if problem.sequences.is_even else (232, 40)
        )
        tw.dependency_wait()
        tw.dependency_trigger()

        def consume() -> None:
            Consumer(config, problem, arrays, rings).run()

        tw.roles(
            tw.Role(consume, copies=config.consumers, registers=most),
            tw.Role(
                produce,
                config,
                gradient,
                problem,
                arrays.notes,
                arrays.dk.shape[1],
                slots,
                rings,
                walk,
                warps=1,
                registers=least,
            ),
        )

    return attention_backward
