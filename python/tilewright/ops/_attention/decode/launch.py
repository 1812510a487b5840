"""Launches the kernel for few queries, and the one that merges its parts."""

import functools
from typing import Any, NamedTuple

import numpy as np

from tilewright.ops import _arrays
from tilewright.ops._attention.checks import Form
from tilewright.ops._attention.decode.config import WIDEST, Config, choose
from tilewright.ops._attention.decode.kernel import Call, kernel_for
from tilewright.ops._attention.decode.merge import COLUMNS, PAIRS, Results, Scratch, merger_for
from tilewright.ops._attention.decode.teams import Teams
from tilewright.ops._attention.pages import Pages
from tilewright.ops._attention.problem import Problem
from tilewright.ops._attention.softmax import ROWS

_MERGERS = 4  # The merging blocks for each multiprocessor that keep memory busy.


class Merge(NamedTuple):
    kernel: Any
    grid: tuple[int, int, int]
    words: int
    extents: tuple[Any, ...]  # The scratch's.


class Plan(NamedTuple):
    """All that follows from the shapes."""

    kernel: Any
    grid: tuple[int, int]
    teams: Teams
    merge: Merge | None


def suits(q: Any, keys: int) -> bool:
    """Whether a call has work, and is better off here than in the kernel for long sequences.

    That one has tiles of 128 queries, and leaves the GPU idle if they are few.
    """
    batches, heads, queries, dim = q.shape
    if not batches * heads * queries:
        return False
    if queries <= ROWS or dim > WIDEST:
        return True
    return keys >= 2048 and 3 * batches * heads * -(-queries // 128) <= _arrays.multiprocessors(q)


@functools.lru_cache(maxsize=4096)
def plan_for(
    config: Config, shape: tuple[int, ...], key_heads: int, blocks: int, is_even: bool, multiprocessors: int
) -> Plan:
    """For q of that shape, and at most `blocks` of keys in a sequence."""
    teams, members = Teams.of(shape, key_heads, blocks, multiprocessors * config.residents)
    count, jobs = int(teams.count.value), shape[0] * int(teams.jobs.value)
    # A merge costs about as much as two blocks of keys.
    if is_even and -(-jobs // count) * blocks <= 1.03 * jobs * blocks / count + 2:
        return Plan(kernel_for(config), (members, count), teams, None)

    rows, records = min(int(teams.group.value) * shape[2], ROWS), min(jobs, count)
    # The more parts a job is likely to have, the fewer rows a block merges.
    taken = next(n for n in (16, 4, 1) if n == 1 or (n < 2 * rows and count // jobs <= PAIRS // n))
    pieces = -(-rows // taken) * -(-config.value_dim // COLUMNS)
    grid = min(pieces, -(-_MERGERS * multiprocessors // (members * records))), members, records
    words = Scratch.size(rows, members, count, config.value_dim)
    merge = Merge(merger_for(config.value_dim, taken), grid, words, (*map(np.int32, (rows, records, count)),))
    return Plan(kernel_for(config), (members, count), teams, merge)


def run(problem: Problem, out: Any, lse: Any, pages: Pages | None = None) -> None:
    """Fills `out`, which has elements, and `lse` unless it is None. With `pages`, k and v are the caches."""
    q, k, v = problem.q, problem.k, problem.v
    is_same_memory = _arrays.address_of(k) == _arrays.address_of(v)
    has_score = problem.scoring.function is not None
    config = choose(Form.of(q), Form.of(k), Form.of(v), pages is not None, is_same_memory, has_score)
    key_heads, keys = k.shape[1:3] if pages is None else (k.shape[2], pages.table.shape[1] * k.shape[1])
    blocks = max(-(-keys // config.keys), 1)
    plan = plan_for(config, q.shape, key_heads, blocks, problem.sequences.is_even, _arrays.multiprocessors(q))
    results, merge = Results(out, lse, problem.sinks, plan.teams.group), plan.merge
    scratch = merge and Scratch(_arrays.empty((merge.words,), "float32", q), *merge.extents)
    is_simulated = isinstance(q, np.ndarray)
    call = Call(problem, pages, plan.teams, results, scratch)
    (plan.kernel.simulate if is_simulated else plan.kernel)[plan.grid](call)
    if merge is not None:
        (merge.kernel.simulate if is_simulated else merge.kernel)[merge.grid](results, scratch)
