"""The main kernel. A block keeps a tile of keys and values, and works through the queries that see it.

Each consumer warpgroup owns 64 keys, and sums their dk and dv in registers. It computes the scores transposed,
as keys by queries, so that the weights and the scores' gradient reach the next products in registers too. dq
needs that gradient for all the tile's keys. So the consumers share it through a ring, each computes half of a
block of dq, and TMA adds that to the sums in global memory.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._attention.backward.config import CONSUMERS, KEYS, TILE_KEYS, Config
from tilewright.ops._attention.backward.slots import LINE, ROWS, Slots, as_lines
from tilewright.ops._attention.backward.weights import Block, weigh
from tilewright.ops._attention.problem import Problem
from tilewright.ops._attention.sequences import Sequence
from tilewright.ops._attention.walks import EvenWalk, PlannedWalk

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


class Rings(NamedTuple):
    tiles: tw.Pipeline
    keys: tw.Pipeline
    values: Any
    queries: tw.Pipeline
    gradients: tw.Pipeline
    exchange: Any


class Work:
    """A tile of keys, for one head of dk."""

    def __init__(
        self, problem: Problem, arrays: Arrays, rows: int, index: Any, head: Any, column: Any
    ) -> None:
        self.sequence: Sequence = problem.sequence(index)
        self.mask, self.head, self.column = problem.window.over(self.sequence), head, column
        self.heads = _quotient(problem.q.shape[1], arrays.dk.shape[1])
        seeing = self.mask.queries_seeing(column, TILE_KEYS)
        self.begin = seeing.begin // rows
        self.end = tw.where(seeing.begin < seeing.end, tw.cdiv(seeing.end, rows), self.begin)

    def blocks(self) -> Iterator[tuple[Any, Any]]:
        """Yields the head and the number of each block of queries."""
        for head in range(self.head * self.heads, (self.head + 1) * self.heads):
            for block in range(self.begin, self.end):
                yield head, block


def _quotient(a: Any, b: Any) -> tw.Tile:
    return (tw.cast(a, tw.uint32) // tw.cast(b, tw.uint32)).to(tw.int32)


class Consumer:
    def __init__(self, config: Config, problem: Problem, arrays: Arrays, slots: Slots, rings: Rings) -> None:
        self.config, self.problem, self.arrays, self.slots, self.rings = config, problem, arrays, slots, rings
        self.own = tw.role_index() * KEYS
        if config.staged:
            self.staging = tw.shared(
                (ROWS * config.staged // (4 * LINE), LINE), tw.float32, layout=_ROW_MAJOR
            )

    def run(self) -> None:
        while True:
            with self.rings.tiles.consume() as stage:
                index, head, column = stage.sequence, stage.head, stage.column
            if index < 0:
                break
            self.tile(Work(self.problem, self.arrays, self.config.rows, index, head, column))

    def tile(self, work: Work) -> None:
        config, rings = self.config, self.rings
        dk = tw.zeros((KEYS, config.dim), tw.float32) if "k" in config.gives else None
        dv = tw.zeros((KEYS, config.value_dim), tw.float32) if "v" in config.gives else None
        if work.begin < work.end:
            column = work.column + self.own
            seeing = work.mask.queries_seeing(column, KEYS)
            k, v = rings.keys.wait().k, None if dk is None else rings.values.wait().v
            for head, number in work.blocks():
                row = number * config.rows
                block = Block(
                    work.sequence.index, head, row, column, work.mask, seeing.is_whole(row, config.rows)
                )
                if dk is None:
                    dv = self.step_for_values(block, k, dv)
                else:
                    slot = self.slots.first(self.problem, work.sequence) + number
                    dk, dv = self.step(block, (work.sequence.batch, head, slot), k, v, dk, dv)
            rings.keys.release()
            if dk is not None:
                rings.values.release()
        if dv is not None:
            self.store(self.arrays.dv, work, dv)
        if dk is not None:
            self.store(self.arrays.dk, work, dk * self.problem.scoring.scale)

    def step(self, block: Block, slot: Any, k: Any, v: Any, dk: Any, dv: Any) -> tuple[Any, Any]:
        rings, config = self.rings, self.config
        queries = rings.queries.wait()
        products = tw.wgmma(self.own_part(k), queries.q.T)
        gradient = rings.gradients.wait().gradient
        weight_gradients = tw.wgmma(self.own_part(v), gradient.T)
        weights, sloped = self.weigh(tw.wgmma_wait(products, pending=1), queries.notes, block)
        weight_gradients = tw.wgmma_wait(weight_gradients)
        if dv is None:
            rings.gradients.release()
        score_gradients = (sloped * (weight_gradients - queries.notes[1:].load())).to(k.dtype)
        if "q" in config.gives:
            with rings.exchange.produce() as stage:
                self.own_part(stage.score_gradients).store(score_gradients)
        if dv is not None:
            dv = tw.wgmma(weights.to(k.dtype), gradient, dv)
        dk = tw.wgmma(score_gradients, queries.q, dk)
        is_early = "q" in config.gives and dv is not None
        if is_early:
            dq = self.start_dq(k)
        if dv is not None:
            dv = tw.wgmma_wait(dv, pending=1 + is_early)
            rings.gradients.release()
        dk = tw.wgmma_wait(dk, pending=int(is_early))
        rings.queries.release()
        if "q" in config.gives:
            self.finish_dq(dq if is_early else self.start_dq(k), *slot)
        return dk, dv

    def step_for_values(self, block: Block, k: Any, dv: Any) -> Any:
        with self.rings.queries.consume() as queries:
            products = tw.wgmma_wait(tw.wgmma(self.own_part(k), queries.q.T))
            weights, _ = self.weigh(products, queries.notes, block)
        with self.rings.gradients.consume() as stage:
            dv = tw.wgmma_wait(tw.wgmma(weights.to(k.dtype), stage.gradient, dv))
        return dv

    def own_part(self, buffer: tw.SharedBuffer) -> tw.SharedBuffer:
        return buffer.slice((self.own, 0), (KEYS, buffer.shape[1]))

    def weigh(self, products: tw.Tile, notes: tw.SharedBuffer, block: Block) -> tuple[tw.Tile, tw.Tile]:
        weights, sloped = weigh(self.problem.scoring, products.T, notes[:1].load().T, block)
        return weights.T, sloped.T

    def start_dq(self, k: tw.SharedBuffer) -> tw.Tile:
        """The consumers split the rows if there are enough, and otherwise the columns."""
        score_gradients, width = self.rings.exchange.wait().score_gradients, self.config.dim // CONSUMERS
        if self.config.rows > ROWS:
            return tw.wgmma(score_gradients.slice((0, tw.role_index() * ROWS), (TILE_KEYS, ROWS)).T, k)
        return tw.wgmma(score_gradients.T, k.slice((0, tw.role_index() * width), (TILE_KEYS, width)))

    def finish_dq(self, dq: tw.Tile, batch: Any, head: Any, slot: Any) -> None:
        lines = as_lines(tw.wgmma_wait(dq))
        self.rings.exchange.release()
        count = lines.shape[0]
        first = (slot * CONSUMERS + tw.role_index()) * count
        if self.config.red:
            base = self.arrays.sums[batch, head].ptr + first.to(tw.int64) * LINE
            tw.atomic("add", base + (tw.arange(count)[:, None] * LINE + tw.arange(LINE)[None, :]), lines)
            return
        size = min(count, self.staging.shape[0])
        size = size if count % size == 0 else 8
        for line in tw.static_range(0, count, size):
            tw.store_wait()
            self.staging[:size].store(lines[line : line + size])
            tw.tma_reduce(self.arrays.sums, (batch, head, first + line, 0), self.staging[:size])

    def store(self, tensor: tw.Tensor, work: Work, total: tw.Tile) -> None:
        """Keys that a dense batch leaves out get their zeros too."""
        sequences, column = self.problem.sequences, work.column + self.own
        if sequences.is_packed:
            view = sequences.keys_of(tensor, work.sequence, work.head)
        else:
            view = tensor[work.sequence.batch, work.head]
        if not self.config.staged:
            view.store((column, 0), total)
            return
        width = min(total.shape[1], self.config.staged // tensor.dtype.itemsize)
        width = width if total.shape[1] % width == 0 else 32
        buffer = self.staging.reinterpret((KEYS, width), tensor.dtype)
        for start in tw.static_range(0, total.shape[1], width):
            tw.store_wait()
            buffer.store(total[:, start : start + width])
            tw.tma_store(view, (column, start), buffer)


def produce(
    config: Config,
    gradient: tw.Tensor,
    problem: Problem,
    arrays: Arrays,
    slots: Slots,
    rings: Rings,
    walk: Any,
) -> None:
    sequences, (batches, heads, keys, _) = problem.sequences, arrays.dk.shape
    parts = _quotient(heads, problem.k.shape[1])
    if isinstance(walk, PlannedWalk):
        turns = walk.tiles(heads)
    else:
        turns = walk.tiles(batches, heads, tw.cdiv(keys, TILE_KEYS))

    def load_keys(tensor: tw.Tensor, work: Work, buffer: tw.SharedBuffer) -> None:
        """What lies outside the sequence must be zeros: a weight of 0 does not drop a NaN."""
        view, first = (
            sequences.keys_of(tensor, work.sequence, _quotient(work.head, parts)),
            work.sequence.first_key,
        )
        if sequences.first_keys is None:
            tw.tma_load(view, (work.column, 0), buffer, evict="first")
        else:
            tw.tma_load(view[first:], (work.column - first, 0), buffer, evict="first")

    for turn in turns:
        with rings.tiles.produce() as stage:
            stage.sequence, stage.head, stage.column = turn.sequence, turn.head, turn.down * TILE_KEYS
        work = Work(problem, arrays, config.rows, turn.sequence, turn.head, turn.down * TILE_KEYS)
        sequence, is_first = work.sequence, True
        for head, number in work.blocks():
            at, slot = (number * config.rows, 0), slots.first(problem, sequence) + number
            with rings.queries.produce() as stage:
                tw.tma_load(sequences.queries_of(problem.q, sequence, head), at, stage.q)
                tw.tma_load(arrays.notes, (sequence.batch, head, 0, slot * config.rows), stage.notes)
            with rings.gradients.produce() as stage:
                tw.tma_load(sequences.queries_of(gradient, sequence, head), at, stage.gradient)
            if is_first:  # Only now, as they must wait for the end of the last tile.
                with rings.keys.produce() as stage:
                    load_keys(problem.k, work, stage.k)
                if rings.values is not None:
                    with rings.values.produce() as stage:
                        load_keys(problem.v, work, stage.v)
                is_first = False
    with rings.tiles.produce() as stage:
        stage.sequence, stage.head, stage.column = -1, 0, 0


@functools.cache
def kernel_for(config: Config) -> tw.KernelFunction:
    @tw.kernel(num_warps=4 * CONSUMERS + 4, dependent_launch=True)
    def attention_backward(
        gradient: tw.Tensor, problem: Problem, arrays: Arrays, slots: Slots, walk: EvenWalk | PlannedWalk
    ) -> None:
        dtype, rows = problem.q.dtype, config.rows
        rings = Rings(
            tw.Pipeline(1, sequence=tw.int32, head=tw.int32, column=tw.int32),
            tw.Pipeline(1, k=((TILE_KEYS, config.dim), dtype)),
            tw.Pipeline(1, v=((TILE_KEYS, config.value_dim), dtype)) if "k" in config.gives else None,
            tw.Pipeline(config.stages, q=((rows, config.dim), dtype), notes=((2, rows), tw.float32)),
            tw.Pipeline(config.gradient_stages, gradient=((rows, config.value_dim), dtype)),
            tw.Pipeline(config.exchanges, score_gradients=((TILE_KEYS, rows), dtype))
            if "q" in config.gives
            else None,
        )
        tw.dependency_wait()
        tw.dependency_trigger()

        def consume() -> None:
            Consumer(config, problem, arrays, slots, rings).run()

        tw.roles(
            tw.Role(consume, copies=CONSUMERS, registers=232 if not problem.sequences.is_even else 240),
            tw.Role(
                produce,
                config,
                gradient,
                problem,
                arrays,
                slots,
                rings,
                walk,
                warps=1,
                registers=40 if not problem.sequences.is_even else 24,
            ),
        )

    return attention_backward
