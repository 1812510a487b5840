"""The main kernel. A block keeps a tile of keys and values, and works through the queries that see it.

Each consumer warpgroup owns 64 keys, and sums their dk and dv in registers. It computes the scores transposed,
as keys by queries, so that the weights and the scores' gradient reach the next products in registers too. dq
needs that gradient for all the tile's keys. So the consumers share it through a ring, each computes half of a
block of dq, and TMA adds that to the sums in global memory.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._attention.backward.config import KEYS, Config
from tilewright.ops._attention.backward.slots import LINE, ROWS, Slots, as_lines
from tilewright.ops._attention.backward.weights import Block, weigh
from tilewright.ops._attention.masks import Mask
from tilewright.ops._attention.problem import Problem
from tilewright.ops._attention.sequences import Sequence
from tilewright.ops._attention.walks import EvenWalk, PlannedWalk

# A tile's sequence, head of dk and first key; its heads and blocks of queries; and more of the sequence.
_TILE = "index head column first_head end_head begin end slot queries key_start first_key keys"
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
    tiles: tw.Pipeline  # The numbers of `_TILE`. Consumers hold a stage, and read each when they need it.
    keys: tw.Pipeline
    queries: tw.Pipeline
    gradients: Any  # A ring of their own lets them leave earlier. Otherwise they come with the queries.
    exchange: Any


def _quotient(a: Any, b: Any) -> tw.Tile:
    return (tw.cast(a, tw.uint32) // tw.cast(b, tw.uint32)).to(tw.int32)


class Consumer:
    """One warpgroup."""

    def __init__(self, config: Config, problem: Problem, arrays: Arrays, rings: Rings, turns: Any) -> None:
        self.config, self.problem, self.arrays, self.rings = config, problem, arrays, rings
        self.own, self.turns = tw.role_index() * KEYS, turns
        self.steps_to_dq = tw.role_index()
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
        if sequences.is_even:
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
            for number in range(tile.begin, tile.end):
                row = number * config.rows
                block = Block(
                    tile.index, head, row, tile.column + self.own, mask, seeing.is_whole(row, config.rows)
                )
                if dk is None:
                    dv = self.step_for_values(block, keys.k, dv)
                elif config.skips and (
                    (row + config.rows <= seeing.begin) | (row >= seeing.end) | (seeing.begin == seeing.end)
                ):
                    self.skip()
                else:
                    dk, dv = self.step(block, (tile, head, number), keys.k, keys.v, dk, dv)
                self.share(keys.k, (tile, head, number))
        if config.staged:
            rings.keys.release()
        if dv is not None:
            self.store(self.arrays.dv, tile, dv, keys.k)
        if dk is not None:
            self.store(self.arrays.dk, tile, dk * self.problem.scoring.scale, keys.k)
        if not config.staged:
            tw.store_wait()
            tw.barrier()
            rings.keys.release()

    def step(self, block: Block, slot: Any, k: Any, v: Any, dk: Any, dv: Any) -> tuple[Any, Any]:
        rings, config = self.rings, self.config
        queries = rings.queries.wait()
        gradient = (queries if rings.gradients is None else rings.gradients.wait()).gradient
        with self.turns:
            products = tw.wgmma(self.own_part(k), queries.q.T)
            weight_gradients = tw.wgmma(self.own_part(v), gradient.T)
        weights, sloped = self.weigh(tw.wgmma_wait(products, pending=1), queries.notes, block)
        if config.pin:
            tw.inline_ptx("pmevent 0;")
        weight_gradients = tw.wgmma_wait(weight_gradients)
        if dv is None:
            rings.gradients.release()
        score_gradients = (sloped * (weight_gradients - queries.notes[1:].load())).to(k.dtype)
        if "q" in config.gives:
            with rings.exchange.produce() as stage:
                self.own_part(stage.score_gradients).store(score_gradients)
        with self.turns:
            if dv is not None:
                dv = tw.wgmma(weights.to(k.dtype), gradient, dv)
            if config.early:
                dq = self.start_dq(k)
            dk = tw.wgmma(score_gradients, queries.q, dk)
        if config.early:
            self.finish_dq(tw.wgmma_wait(dq, pending=1), *slot)
        if dv is None:
            dk = tw.wgmma_wait(dk)
        else:
            dk, dv = tw.wgmma_wait(dk, dv)
        rings.queries.release()
        return dk, dv

    def skip(self) -> None:
        for ring in (self.rings.queries, self.rings.gradients):
            if ring is not None:
                ring.wait()
                ring.release()
        if "q" in self.config.gives:
            with self.rings.exchange.produce() as stage:
                self.own_part(stage.score_gradients).store(0)

    def share(self, k: Any, slot: Any) -> None:
        config, rings = self.config, self.rings
        if "q" in config.gives and config.whole:
            if self.steps_to_dq == 0:
                self.finish_dq(tw.wgmma_wait(self.start_dq(k)), *slot)
                rings.exchange.skip(config.consumers - 1)
                self.steps_to_dq = config.consumers
            self.steps_to_dq -= 1
        elif "q" in config.gives and not config.early:
            self.finish_dq(tw.wgmma_wait(self.start_dq(k)), *slot)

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
        weights, sloped = weigh(self.problem.scoring, products.T, notes[:1].load().T, block, by_keys=True)
        return weights.T, sloped.T

    def start_dq(self, k: tw.SharedBuffer) -> tw.Tile:
        """The consumers split the rows if there are enough, and otherwise the columns."""
        config, score_gradients = self.config, self.rings.exchange.wait().score_gradients
        if config.whole:
            return tw.wgmma(score_gradients.T, k)
        if config.rows > ROWS:
            return tw.wgmma(score_gradients.slice((0, tw.role_index() * ROWS), (config.keys, ROWS)).T, k)
        width = config.dim // config.consumers
        return tw.wgmma(score_gradients.T, k.slice((0, tw.role_index() * width), (config.keys, width)))

    def finish_dq(self, dq: tw.Tile, tile: tw.Stage, head: Any, number: Any) -> None:
        batch, slot = (0, tile.slot + number) if self.problem.sequences.is_packed else (tile.index, number)
        self.rings.exchange.release()
        lines = as_lines(dq)
        count = lines.shape[0]
        first = (slot if self.config.whole else slot * self.config.consumers + tw.role_index()) * count
        size = min(count, self.staging.shape[0])
        size = size if count % size == 0 else 8
        for line in tw.static_range(0, count, size):
            tw.store_wait()
            self.staging[:size].store(lines[line : line + size])
            tw.tma_reduce(self.arrays.sums, (batch, head, first + line, 0), self.staging[:size])

    def store(self, tensor: tw.Tensor, tile: tw.Stage, total: tw.Tile, k: tw.SharedBuffer) -> None:
        """Keys that a dense batch leaves out get their zeros too."""
        sequences, column = self.problem.sequences, tile.column + self.own
        if sequences.is_packed:
            view = sequences.keys_of(tensor, self.sequence_of(tile), tile.head)
        else:
            view = tensor[tile.index, tile.head]
        if not self.config.staged:
            if tensor.dtype != k.dtype:
                view.store((column, 0), total)
                return
            self.own_part(k).store(total)
            tw.tma_store(view, (column, 0), self.own_part(k))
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
    notes: tw.Tensor,
    heads: Any,
    slots: Slots,
    rings: Rings,
    walk: Any,
) -> None:
    """`heads` counts those of dk."""
    sequences, (batches, key_heads, keys, _) = problem.sequences, problem.k.shape
    if isinstance(walk, PlannedWalk):
        turns = walk.tiles(heads)
    else:
        turns = walk.tiles(batches, heads, tw.cdiv(keys, config.keys))

    def load_keys(tensor: tw.Tensor, sequence: Sequence, head: Any, column: Any, buffer: Any) -> None:
        """What lies outside the sequence must be zeros: a weight of 0 does not drop a NaN."""
        view = sequences.keys_of(tensor, sequence, _quotient(head, _quotient(problem.q.shape[1], key_heads)))
        if sequences.first_keys is not None:
            view, column = view[sequence.first_key :], column - sequence.first_key
        tw.tma_load(view, (column, 0), buffer, evict="first")

    for turn in turns:
        sequence, column = problem.sequence(turn.sequence), turn.down * config.keys
        seeing = problem.window.over(sequence).queries_seeing(column, config.keys)
        begin = seeing.begin // config.rows
        end = tw.where(seeing.begin < seeing.end, tw.cdiv(seeing.end, config.rows), begin)
        share, slot = _quotient(problem.q.shape[1], heads), slots.first(problem, sequence)
        first_head = turn.head * share
        with rings.tiles.produce() as tile:
            tile.index, tile.head, tile.column = turn.sequence, turn.head, column
            tile.first_head, tile.end_head, tile.begin, tile.end = first_head, first_head + share, begin, end
            if not sequences.is_even:
                tile.slot, tile.queries, tile.key_start = slot, sequence.queries, sequence.key_start
                tile.first_key, tile.keys = sequence.first_key, sequence.keys
        if begin == end:
            with rings.keys.produce():
                pass
        for head in range(first_head, first_head + share):
            for number in range(begin, end):
                at = number * config.rows, 0
                with rings.queries.produce() as stage:
                    tw.tma_load(sequences.queries_of(problem.q, sequence, head), at, stage.q)
                    tw.tma_load(notes, (sequence.batch, head, 0, (slot + number) * config.rows), stage.notes)
                    if rings.gradients is None:
                        tw.tma_load(sequences.queries_of(gradient, sequence, head), at, stage.gradient)
                if rings.gradients is not None:
                    with rings.gradients.produce() as stage:
                        tw.tma_load(sequences.queries_of(gradient, sequence, head), at, stage.gradient)
                if (head == first_head) & (
                    number == begin
                ):  # Only now, as they wait for the last tile's end.
                    with rings.keys.produce() as stage:
                        load_keys(problem.k, sequence, head, column, stage.k)
                        if "k" in config.gives:
                            load_keys(problem.v, sequence, head, column, stage.v)
    with rings.tiles.produce() as tile:
        tile.index = -1


@functools.cache
def kernel_for(config: Config) -> tw.KernelFunction:
    @tw.kernel(num_warps=4 * config.consumers + 4, dependent_launch=True)
    def attention_backward(
        gradient: tw.Tensor, problem: Problem, arrays: Arrays, slots: Slots, walk: EvenWalk | PlannedWalk
    ) -> None:
        dtype, rows, keys = problem.q.dtype, config.rows, config.keys
        tile: Any = dict.fromkeys(_TILE.split(), tw.int32)
        values: Any = {"v": ((keys, config.value_dim), dtype)} if "k" in config.gives else {}
        queries: Any = {"q": ((rows, config.dim), dtype), "notes": ((2, rows), tw.float32)}
        gradients: Any = {"gradient": ((rows, config.value_dim), dtype)}
        is_joint = "kv" in config.gives
        rings = Rings(
            tw.Pipeline(2, **tile),
            tw.Pipeline(config.key_stages, k=((keys, config.dim), dtype), **values),
            tw.Pipeline(config.stages, **(queries | gradients if is_joint else queries)),
            None if is_joint else tw.Pipeline(config.gradient_stages, **gradients),
            tw.Pipeline(
                config.exchanges, consumers=1 if config.whole else None, score_gradients=((keys, rows), dtype)
            )
            if "q" in config.gives
            else None,
        )
        turns = tw.Turns(config.turns)
        most, least = (
            (160, 32) if config.consumers == 3 else (240, 24) if problem.sequences.is_even else (232, 40)
        )
        tw.dependency_wait()
        tw.dependency_trigger()

        def consume() -> None:
            Consumer(config, problem, arrays, rings, turns).run()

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
