"""The attention kernel: a TMA producer, and consumer warpgroups that take turns at the tensor cores.

A block works through its tiles of queries, and for each through the blocks of keys, last first. In one turn
a consumer starts the scores of a block and the product with the values of the block before it. It computes
the softmax while that product and the other consumers' run. The turns carry on from one tile to the next, so
the tensor cores do not drain in between.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._attention.config import ROWS, Config

_LOG2_E = math.log2(math.e)
_HUGE = 2.0**28  # From here on, neighbouring float32 scores have weights that differ by 2^16 or more.
# Four lanes share each row of an accumulator. They keep a sum each, and add those up only at the end.
_BY_LANE = tw.LinearLayout([(8, 0)], [(0, 1), (0, 2), (1, 0), (2, 0), (4, 0)], [(16, 0), (32, 0)])


class Work(NamedTuple):
    """A block's tile of queries."""

    batch: Any
    head: Any
    row: Any
    blocks: Any  # Of keys; at least 1, even if all of it is masked.


class Factor(NamedTuple):
    """What turns scores into powers of 2.

    One instruction multiplies a score and takes off the rounded product of the row's largest. For a huge
    score, that rounding alone would make the weight overflow or vanish. Only the ties for the largest have
    any weight there, so the next power of two serves as well, and its products are exact.
    """

    usual: float
    exact: float
    limit: float  # The score from which `exact` applies.

    @classmethod
    def of(cls, scale: float) -> "Factor":
        usual = scale * _LOG2_E
        exact = math.ldexp(1.0, math.frexp(usual)[1])
        return cls(usual, exact, _HUGE / exact)


@dataclass
class Problem:
    """The kernel's arguments. Tensors are [batch, heads, length, dim]."""

    q: tw.Tensor
    k: tw.Tensor
    v: tw.Tensor
    out: tw.Tensor
    lse: tw.Tensor | None
    scale: float
    factor: Factor | None  # The softmax applies it in place of `scale`, unless there is a score function.
    diagonal: Any  # Query i sees the keys up to i + diagonal; None if it sees them all.
    section: Any  # The heads that are worked on together.
    score: Any

    def visible(self, row: Any) -> Any:
        """The number of keys that a query sees, which may be negative."""
        keys = self.k.shape[2]
        return keys if self.diagonal is None else tw.minimum(row + self.diagonal + 1, keys)

    def tiles(self, config: Config) -> Any:
        """Yields this block's work.

        Tiles are numbered section by section, so that the keys in use fit in L2. Within a section they
        fall in length, in the next they rise, and the last falls. Blocks take them back and forth, so that
        each gets as many long ones as short ones.
        """
        batches, heads, queries, section, block, blocks = (
            tw.cast(x, tw.uint32)
            for x in (*self.q.shape[:3], self.section, tw.program_id(), tw.num_programs())
        )
        depth, width = tw.cdiv(queries, config.tile_rows), batches * heads
        waves, left = divmod(depth * width, blocks)
        place = tw.where(waves % 2 == 0, block, blocks - 1 - block)
        for wave in tw.range((waves + (place < left).to(tw.uint32)).to(tw.int32)):
            turn = wave.to(tw.uint32)
            tile = turn * blocks + tw.where(turn % 2 == 0, block, blocks - 1 - block)
            number, tile = divmod(tile, section * depth)
            down, across = divmod(tile, tw.minimum(width - number * section, section))
            down = tw.where(((width - 1) // section - number) % 2 == 0, depth - 1 - down, down)
            batch, head = divmod(number * section + across, heads)
            row = (down * config.tile_rows).to(tw.int32)
            count = tw.cdiv(tw.maximum(self.visible(row + config.tile_rows - 1), 1), config.keys)
            yield Work(batch.to(tw.int32), head.to(tw.int32), row, count)


class Softmax:
    """The running softmax of one consumer's rows, in powers of 2."""

    def __init__(self, config: Config, dtype: tw.DType) -> None:
        # Without a factor for each row, the weights leave their type's range from this score on.
        self.limit = None if config.takes_huge_scores else _HUGE * (8 if dtype == tw.bfloat16 else 1)
        self.largest = tw.full(ROWS, tw.float32.min, tw.float32)  # Finite, or a masked row would give NaN.
        self.sums = tw.zeros((ROWS, 4), tw.float32, layout=_BY_LANE)

    def add(self, scores: tw.Tile, factor: Factor | None) -> tuple[tw.Tile, tw.Tile]:
        """Returns the weights of `scores * factor`, and by how much the earlier weights shrink."""
        before, top = self.largest, tw.max(scores, axis=1)
        if factor is None:
            self.largest = tw.maximum(before, top)
            powers = scores - self.largest[:, None]
        else:
            by_row: Any = factor.usual
            if self.limit is None:
                by_row = tw.where(abs(top) < factor.limit, factor.usual, factor.exact)
            self.largest = tw.maximum(before, top * by_row)
            powers = tw.fma(scores, tw.broadcast_to(by_row, top.shape)[:, None], -self.largest[:, None])
        shrink = tw.exp2(before - self.largest, approx=True)
        weights = tw.exp2(powers, approx=True)
        by_lane = weights.reshape((ROWS, scores.shape[1] // 8, 4, 2))
        self.sums = self.sums * shrink[:, None] + tw.sum(by_lane, axis=(1, 3))
        return weights, shrink

    def finish(self, factor: Factor | None) -> tuple[tw.Tile, tw.Tile]:
        """Returns the factor that makes each row's weights sum to 1, and the log-sum-exp."""
        sums = tw.sum(self.sums, axis=1)
        inverse = tw.where(sums == 0, 0.0, tw.reciprocal(sums, approx=True))
        largest = self.largest
        if factor is not None and self.limit is not None:
            is_lost = (abs(largest) >= self.limit) & (largest != tw.float32.min)
            inverse, largest = (tw.where(is_lost, math.nan, x) for x in (inverse, largest))
        elif factor is not None:
            ratio = factor.usual * factor.limit * (1 / _HUGE)  # usual / exact, with no division.
            largest = tw.where(abs(largest) < _HUGE, largest, largest * ratio)
        return inverse, (largest + tw.log2(sums, approx=True)) * math.log(2)


class Consumer:
    """One warpgroup's state from turn to turn: the weights that wait for their values, and the sum."""

    def __init__(self, problem: Problem, config: Config, rings: Any, turns: tw.Turns) -> None:
        self.problem, self.config, self.turns = problem, config, turns
        self.queries, self.keys, self.values = rings
        self.weights = tw.zeros((ROWS, config.keys), problem.v.dtype)
        self.total = tw.zeros((ROWS, config.dim), tw.float32)
        self.softmax = Softmax(config, problem.v.dtype)
        if config.staged:
            self.staging = tw.shared(self.total.shape, problem.out.dtype)
        self.at: Any = 0, 0, problem.q.shape[2]  # The first turn finishes a tile that lies outside.

    def run(self) -> None:
        own = tw.role_index() * ROWS
        for work in self.problem.tiles(self.config):
            q = self.queries.wait().q.slice((own, 0), (ROWS, self.config.dim))
            at, block = (work.batch, work.head, work.row + own), work.blocks - 1
            whole = tw.cast(tw.maximum(self.problem.visible(at[2]), 0), tw.uint32) // self.config.keys
            self.step(q, at, block, masked=True, first=True)
            if self.problem.diagonal is not None:
                while block > whole.to(tw.int32):
                    block -= 1
                    self.step(q, at, block, masked=True)
            for done in range(block):
                self.step(q, at, block - 1 - done)
            self.queries.release()
        v = self.values.wait().v
        with self.turns:
            total = tw.wgmma(self.weights, v, self.total)
        total = tw.wgmma_wait(total)
        self.values.release()
        self.store(total)

    def step(
        self, q: tw.SharedBuffer, at: Any, block: Any, masked: bool = False, first: bool = False
    ) -> None:
        k, v = self.keys.wait().k, self.values.wait().v
        with self.turns:
            scores = tw.wgmma(q, k.T)
            total = tw.wgmma(self.weights, v, self.total)
        scores = tw.wgmma_wait(scores, pending=1)
        self.keys.release()
        softmax = Softmax(self.config, self.weights.dtype) if first else self.softmax
        weights, shrink = softmax.add(
            self.adjust(scores, at, block * self.config.keys, masked), self.problem.factor
        )
        total = tw.wgmma_wait(total)
        self.values.release()
        self.weights = weights.to(self.weights.dtype)
        if first:
            self.store(total)
            self.softmax, self.at, self.total = softmax, at, tw.zeros(total.shape, tw.float32)
        else:
            self.total = total * shrink[:, None]

    def store(self, total: tw.Tile) -> None:
        problem, (inverse, lse) = self.problem, self.softmax.finish(self.problem.factor)
        result = (total * inverse[:, None]).to(problem.out.dtype)
        if self.config.staged:
            tw.store_wait()
            self.staging.store(result)
            tw.tma_store(problem.out, (*self.at, 0), self.staging)
        else:
            problem.out.store((*self.at, 0), result)
        if problem.lse is not None:
            problem.lse.store(self.at, lse)

    def adjust(self, scores: tw.Tile, at: Any, column: Any, masked: bool) -> tw.Tile:
        """Applies the user's function and the mask. The result still lacks `problem.factor`."""
        problem, (batch, head, row) = self.problem, at
        rows, columns = row + tw.arange(ROWS)[:, None], tw.arange(self.config.keys)[None, :]
        if problem.score is not None:
            changed = problem.score(scores * problem.scale, batch, head, rows, column + columns)
            # Scaled before the maximum is taken off, or the rounding of a mask such as -1e9 would overflow.
            changed = tw.fma(tw.cast(changed, tw.float32), _LOG2_E, 0.0)  # A plain product would be fused.
            scores = tw.broadcast_to(changed, scores.shape)
        if masked:
            scores = tw.where(columns < problem.visible(rows) - column, scores, -math.inf)
        return scores


def produce(problem: Problem, config: Config, rings: Any) -> None:
    queries, keys, values = rings
    group = tw.cast(problem.q.shape[1], tw.uint32) // tw.cast(problem.k.shape[1], tw.uint32)
    behind: Any = 0, 0, 0, 0  # The values are one block behind. The first turn takes any.
    for work in problem.tiles(config):
        head = (work.head.to(tw.uint32) // group).to(tw.int32)
        for done in range(work.blocks):
            at = work.batch, head, (work.blocks - 1 - done) * config.keys, 0
            with keys.produce() as stage:
                tw.tma_load(problem.k, at, stage.k)
            with values.produce() as stage:
                tw.tma_load(problem.v, behind, stage.v)
            behind = at
            if done == 0:
                with queries.produce() as stage:
                    tw.tma_load(problem.q, (work.batch, work.head, work.row, 0), stage.q, evict="first")
    with values.produce() as stage:
        tw.tma_load(problem.v, behind, stage.v)


@functools.cache
def kernel_for(config: Config) -> tw.KernelFunction:
    @tw.kernel(num_warps=4 * config.consumers + 4, dependent_launch=True)
    def attention(problem: Problem) -> None:
        block = (config.keys, config.dim), problem.q.dtype
        rings = (
            tw.Pipeline(config.query_stages, q=((config.tile_rows, config.dim), problem.q.dtype)),
            tw.Pipeline(config.stages, k=block),
            tw.Pipeline(config.stages, v=block),
        )
        turns = tw.Turns(config.turns)
        tw.dependency_wait()
        tw.dependency_trigger()

        def consume() -> None:
            Consumer(problem, config, rings, turns).run()

        consumer_budget, producer_budget = (240, 24) if config.consumers == 2 else (160, 32)
        tw.roles(
            tw.Role(consume, copies=config.consumers, registers=consumer_budget),
            tw.Role(produce, problem, config, rings, warps=1, registers=producer_budget),
        )

    return attention
