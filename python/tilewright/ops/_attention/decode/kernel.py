"""The kernel for few queries, and for latent attention.

A producer warpgroup loads blocks of keys, in which zeros stand for whatever lies outside a sequence. A
consumer warpgroup does the products and the softmax one after the other, which keeps up with memory. Values
of 512 columns need a second one, which gets the weights from the first.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._attention.decode.config import Config
from tilewright.ops._attention.decode.loader import Loader
from tilewright.ops._attention.decode.merge import Results, Scratch
from tilewright.ops._attention.decode.teams import Part, Teams
from tilewright.ops._attention.masks import Mask
from tilewright.ops._attention.pages import Pages, gather_rows, row_layout, row_numbers, scale_for
from tilewright.ops._attention.problem import Problem
from tilewright.ops._attention.softmax import ROWS, Softmax


@dataclass
class Call:
    """The kernel's arguments. With `pages`, the problem's k and v are the caches."""

    problem: Problem
    pages: Pages | None
    teams: Teams
    results: Results
    scratch: Scratch | None  # None if no job is split.

    def parts(self, config: Config) -> Iterator[Part]:
        """Also waits for the kernel before, as late as it can."""
        batches, is_even = self.problem.q.shape[0], self.problem.sequences.is_even
        if not is_even:
            tw.dependency_wait()
        for part in self.teams.walk(self._mask, batches, config, is_even, self.scratch is not None):
            if is_even:
                tw.dependency_wait()
            yield part

    def _mask(self, batch: Any) -> Mask:
        problem = self.problem
        keys = problem.k.shape[2] if self.pages is None else self.pages.capacity
        queries, keys = (tw.cast(n, tw.int32) for n in (problem.q.shape[2], keys))
        return problem.window.over(problem.sequences.at(batch, queries, keys))


class Rings(NamedTuple):
    queries: tw.Pipeline
    keys: tw.Pipeline  # With their values.
    weights: Any  # From the first consumer to the second, if there is one.


def produce(call: Call, config: Config, rings: Rings) -> None:
    q, scratch = call.problem.q, call.scratch
    jobs = q.shape[0] * call.teams.jobs.value
    if config.narrow_stages:
        narrow = tw.Pipeline(config.narrow_stages, **_block(config, call.problem.k.dtype))

    def load_queries(part: Part) -> None:
        place = call.results.place(part.key_head, part.row + row_numbers(ROWS, q.dtype))
        with rings.queries.produce() as stage:
            for name, (column, _) in config.key_pieces.items():
                gather_rows(q, (part.batch, *place), column, getattr(stage, name))

    def widen() -> None:
        with narrow.consume() as source, rings.keys.produce() as stage:
            for name in config.pieces:
                tile = getattr(source, name).load(layout=row_layout(call.problem.k.dtype))
                getattr(stage, name).store(tile.to(q.dtype))

    has_record = False
    for part in call.parts(config):
        loader = Loader(call.problem, call.pages, config, part)
        if config.narrow_stages:
            load_queries(part)
            ahead = config.narrow_stages - 1
            for block in range(part.blocks + ahead):
                if block < part.blocks:
                    loader.fill(narrow)
                if block >= ahead:
                    widen()
        else:
            for block in range(part.blocks):
                loader.fill(rings.keys)
                if block == 0:  # Not before the keys, since the last part's queries may still be in use.
                    load_queries(part)
        if scratch is not None and part.is_first:
            scratch.record(part, config.value_dim, jobs)
            has_record = True
    tw.dependency_wait()  # Even with no work, or the kernel could end before the one that it follows.
    if scratch is not None and not has_record:
        scratch.clear_record(config.value_dim, jobs)


def attend(call: Call, config: Config, rings: Rings) -> None:
    """The first consumer."""
    problem, pages, dtype = call.problem, call.pages, call.problem.q.dtype
    (values, (_, width)), *_ = config.value_pieces.items()
    for part in call.parts(config):
        place = call.results.place(part.key_head, part.row + tw.arange(ROWS))
        seen = call.teams.keys_seen(part.mask, part.row)
        k_scale = None if pages is None else scale_for(pages.k_scale, part.key_head)
        v_scale = None if pages is None else scale_for(pages.v_scale, part.key_head)
        softmax, total = Softmax(problem.scoring.factor, dtype), tw.zeros((ROWS, width), tw.float32)
        q, stage = rings.queries.wait(), rings.keys.wait()
        for block in range(part.blocks):
            column = part.begin + block * config.keys
            scores: Any = None
            for name in config.key_pieces:
                scores = tw.wgmma(getattr(q, name), getattr(stage, name).T, scores)
            scores = tw.wgmma_wait(scores)
            if block == part.blocks - 1:
                rings.queries.release()
            if k_scale is not None:
                scores *= k_scale
            if problem.scoring.function is not None:
                scores = apply_score(call, part, place, column, scores)
            if not seen.is_whole(column, config.keys):
                scores = part.mask.hide(scores, place[1][:, None], column, tw.arange(config.keys)[None, :])
            weights, shrink = softmax.add(scores)
            weights = weights.to(dtype)
            if rings.weights is not None:
                with rings.weights.produce() as shared:
                    shared.weights.store(weights)
                    shared.factors.store(shrink)
            total = tw.wgmma_wait(tw.wgmma(weights, getattr(stage, values), total * shrink[:, None]))
            if block < part.blocks - 1:
                rings.keys.release()
                stage = rings.keys.wait()

        largest, sums = softmax.totals()
        factors = tw.full(ROWS, 1.0, tw.float32)
        if is_whole(call, part):
            factors = call.results.normalise(part.batch, place, largest, sums)
        elif call.scratch is not None:
            pairs = call.scratch.own(config.value_dim)[1][call.scratch.slot(part)]
            pairs[:, 0].store(0, largest)
            pairs[:, 1].store(0, sums)
        if v_scale is not None:
            factors *= v_scale
        if rings.weights is not None:
            with rings.weights.produce() as shared:
                shared.factors.store(factors)
        store(call, config, part, 0, total, factors, getattr(stage, values))
        rings.keys.release()


def assist(call: Call, config: Config, rings: Rings) -> None:
    """The second consumer, which sums the other half of the values."""
    _, (values, (column, width)) = config.value_pieces.items()
    for part in call.parts(config):
        total, stage = tw.zeros((ROWS, width), tw.float32), rings.keys.wait()
        for block in range(part.blocks):
            with rings.weights.consume() as shared:
                total *= shared.factors.load()[:, None]
                total = tw.wgmma_wait(tw.wgmma(shared.weights, getattr(stage, values), total))
            if block < part.blocks - 1:
                rings.keys.release()
                stage = rings.keys.wait()
        with rings.weights.consume() as shared:
            factors = shared.factors.load()
        store(call, config, part, column, total, factors, getattr(stage, values))
        rings.keys.release()


def apply_score(call: Call, part: Part, place: Any, column: Any, products: tw.Tile) -> tw.Tile:
    """A score function takes one head, so it runs for each of the tile's, and each row keeps its own.

    What does not depend on the head is the same as ahead of the loop, and so is computed only once.
    """
    group, (heads, queries) = call.teams.group, place
    keys = column + tw.arange(products.shape[1])[None, :]

    def for_row(row: Any) -> tuple[Any, tw.Tile]:
        head = part.key_head * group.value + row % group
        return head, call.problem.scoring.apply(products, part.batch, head, queries[:, None], keys)

    scores = for_row(part.row)[1]
    for row in range(1, tw.minimum(group.value, ROWS)):
        head, own = for_row(part.row + row)
        scores = tw.where(heads[:, None] == head, own, scores)
    return scores


def is_whole(call: Call, part: Part) -> Any:
    return True if call.scratch is None else part.is_first & (part.parts == 1)


def store(
    call: Call, config: Config, part: Part, column: int, total: tw.Tile, factors: tw.Tile, v: tw.SharedBuffer
) -> None:
    """Stores `total` times each row's factor, as the result or as a part of it. `v` is no longer needed."""
    room = v if config.is_tall else None
    if is_whole(call, part):
        place = call.results.place(part.key_head, part.row + tw.arange(ROWS))
        for first, chunk, layout in _chunks(total, factors, call.results.out.dtype, room):
            call.results.store(part.batch, place, column + first, chunk, layout)
    elif call.scratch is not None:
        totals = call.scratch.own(config.value_dim)[0][call.scratch.slot(part)]
        for first, chunk, layout in _chunks(total, factors, tw.float32, room):
            pointers, mask = totals.pointers((0, column + first), chunk.shape)
            tw.store(tw.pin(pointers, layout), chunk, mask)


def _chunks(
    total: tw.Tile, factors: tw.Tile, dtype: tw.DType, room: Any
) -> Iterator[tuple[int, tw.Tile, Any]]:
    """Yields the result's columns in chunks, each after its position and before its layout.

    A store costs by the lines that it touches. So many rows pass through `room`, after which eight lanes
    hold a whole line. The stages leave no other space in shared memory.
    """
    if room is None:
        yield 0, total * factors[:, None], tw.MmaLayout((4, 1), 3, (16, total.shape[1], 16))
        return
    layout = tw.BlockedLayout((4, 16 // dtype.itemsize), (4, 8), (4, 1))
    width = math.gcd(total.shape[1], 1 << (room.nbytes // (ROWS * dtype.itemsize)).bit_length() - 1)
    buffer = room.reinterpret((ROWS, width), dtype)
    for first in tw.static_range(0, total.shape[1], width):
        buffer.store(total[:, first : first + width] * factors[:, None])
        yield first, buffer.load(layout=layout), layout


def _block(config: Config, dtype: tw.DType) -> dict[str, Any]:
    """The buffers of a stage. Their swizzle spans the 64 elements of `row_layout`, so no banks conflict."""
    layout = tw.MmaSharedLayout(64 * dtype.itemsize, dtype.bits)
    return {name: ((config.keys, width), dtype, layout) for name, (_, width) in config.pieces.items()}


@functools.cache
def kernel_for(config: Config) -> tw.KernelFunction:
    is_wide = len(config.value_pieces) > 1
    budgets: dict[Any, int | None] = {attend: None, produce: None}
    if is_wide:
        budgets = {attend: 232, assist: 176, produce: 96}
    elif config.residents == 2:
        budgets = {attend: 184, produce: 72}

    @tw.kernel(
        num_warps=4 * len(budgets),
        max_registers=128 if config.residents == 2 else None,
        dependent_launch=True,
    )
    def attention_decode(call: Call) -> None:
        dtype = call.problem.q.dtype
        queries: Any = {name: ((ROWS, width), dtype) for name, (_, width) in config.key_pieces.items()}
        rings = Rings(
            tw.Pipeline(config.query_stages, **queries),
            tw.Pipeline(config.stages, **_block(config, dtype)),
            tw.Pipeline(1, weights=((ROWS, config.keys), dtype), factors=((ROWS,), tw.float32))
            if is_wide
            else None,
        )
        tw.dependency_trigger()
        tw.roles(*[tw.Role(role, call, config, rings, registers=n) for role, n in budgets.items()])

    return attention_decode
