"""Allocates the backward pass's working memory, and launches its kernels in order."""

from typing import Any, NamedTuple

from tilewright.ops import _arrays
from tilewright.ops._attention.backward import around, by_keys, by_queries
from tilewright.ops._attention.backward import config as _config
from tilewright.ops._attention.backward.config import Config
from tilewright.ops._attention.backward.slots import LINE, Slots
from tilewright.ops._attention.forward.config import padded
from tilewright.ops._attention.problem import Problem
from tilewright.ops._attention.walks import EvenWalk, PlannedWalk

_WAVES = 1.9  # With fewer tiles than this for each multiprocessor, groups of heads are split.


class Given(NamedTuple):
    """The forward pass's results and their gradients, as the problem sees tensors. TMA can read the first."""

    gradient: Any
    out: Any
    lse: Any
    lse_gradient: Any


class Wanted(NamedTuple):
    """Where the gradients go. TMA can write the first three."""

    dq: Any
    dk: Any
    dv: Any
    sinks: Any


def differentiate(problem: Problem, given: Given, wanted: Wanted, deterministic: bool) -> None:
    q, k, v = problem.q, problem.k, problem.v
    if 0 in q.shape or 0 in k.shape:
        for gradient in wanted:
            if gradient is not None:
                gradient[...] = 0
        if 0 in q.shape or wanted.sinks is None:
            return
    has_score = problem.scoring.function is not None
    passes = _config.choose(q.shape[3], v.shape[3], not deterministic, has_score, problem.sequences.is_even)
    run(passes, problem, given, wanted)


def run(passes: tuple[Config, ...], problem: Problem, given: Given, wanted: Wanted) -> None:
    q, first = problem.q, passes[0]
    slots, (batches, heads) = Slots.of(problem, first.rows), q.shape[:2]
    count, grid = int(slots.count), slots.grid(problem)
    notes = _arrays.empty((batches, heads, 2, count * first.rows), "float32", q)
    sums = terms = None
    if "q" in first.gives:
        sums = _arrays.empty((batches, heads, count * first.rows * first.dim // LINE, LINE), "float32", q)
    if wanted.sinks is not None:
        terms = _arrays.empty((heads, batches * count), "float32", q)
    _arrays.launch(
        around.prepare, grid, notes, sums, terms, problem, slots, *given, first.dim, first.value_dim
    )
    if terms is not None:
        _arrays.launch(around.finish_sinks, heads, wanted.sinks, terms)
    if 0 in problem.k.shape:
        return

    _by_keys(passes, problem, slots, given.gradient, by_keys.Arrays(notes, sums, wanted.dk, wanted.dv))
    if sums is not None:
        _arrays.launch(around.finish_queries, grid, wanted.dq, sums, problem, slots, first.dim)
        return
    tiles, width = Slots.of(problem, by_queries.TILE_ROWS), first.dim + first.value_dim
    sizes = first.dim, first.value_dim, 64 if width <= 384 else 48  # The last is a block's keys.
    arguments = wanted.dq, problem, given.gradient, notes, slots, tiles, *sizes
    _arrays.launch(by_queries.query_gradients, tiles.grid(problem), *arguments)


def _by_keys(
    passes: tuple[Config, ...], problem: Problem, slots: Slots, gradient: Any, arrays: by_keys.Arrays
) -> None:
    q, sequences, window = problem.q, problem.sequences, problem.window
    batches, key_heads, keys, _ = problem.k.shape
    depth, most = -(-keys // passes[0].keys), _arrays.multiprocessors(q)
    totals, parts = (arrays.dk, arrays.dv), _parts(q.shape[1] // key_heads, batches * key_heads * depth, most)
    if parts > 1:
        shapes = ((batches, key_heads * parts, keys, total.shape[3]) for total in totals)
        arrays.dk, arrays.dv = (_arrays.empty(shape, "float32", q) for shape in shapes)
    heads = batches * key_heads * parts
    blocks = min(heads * (depth + sequences.count(1) if sequences.is_packed else depth), most)
    for config in passes:
        walk: EvenWalk | PlannedWalk
        # Tickets even out tiles of unequal cost better than a fixed order does.
        if sequences.is_even and window.left is None and window.right is None:
            walk = EvenWalk.of(heads, depth, blocks, is_sloped=False)
        else:
            walk = PlannedWalk.of(sequences, q, keys, config.keys, over_keys=True)
        _arrays.launch(by_keys.kernel_for(config), blocks, gradient, problem, arrays, slots, walk)
    if parts > 1:
        for total, terms in zip(totals, (arrays.dk, arrays.dv), strict=True):
            grid = batches * key_heads * -(-keys // 16)
            _arrays.launch(around.finish_keys, grid, total, terms, padded(total.shape[3]))


def _parts(group: int, tiles: int, multiprocessors: int) -> int:
    """Into how many equal parts to split each group of heads."""
    least = min(int(-(-_WAVES * multiprocessors // tiles)), group)
    return next(parts for parts in range(least, group + 1) if group % parts == 0)
