"""The small kernels that run before and after the products."""

import math
from typing import Any

import tilewright as tw
from tilewright.ops._attention.backward.slots import LINE, ROWS, Slots, from_lines
from tilewright.ops._attention.problem import Problem
from tilewright.ops._attention.scores import LOG2_E

_CHUNK = 1024


@tw.kernel(num_warps=8, dependent_launch=True)
def prepare(
    notes: tw.Tensor,
    sums: tw.Tensor | None,
    sink_terms: tw.dynamic[Any],
    problem: Problem,
    slots: Slots,
    gradient: tw.Tensor,
    out: tw.Tensor,
    lse: tw.dynamic[tw.Tensor],
    lse_gradient: tw.dynamic[Any],
    dim: tw.constexpr[int],
    value_dim: tw.constexpr[int],
) -> None:
    """Notes two numbers for each query, and clears the sums of dq.

    The first is the log-sum-exp in powers of 2. The second is the *mean*: that of the gradients of the
    query's weights, by those weights. A score's gradient is its weight times the distance from that mean.
    """
    tw.dependency_wait()
    tw.dependency_trigger()
    sequence, head, number, row = slots.own(problem)
    term: Any = 0.0

    def load(tensor: tw.Tensor, *width: int, other: float = 0.0) -> tw.Tile:
        view = problem.sequences.queries_of(tensor, sequence, head)
        return view.load((row, 0)[: view.ndim], (slots.rows, *width), other=other).to(tw.float32)

    if row < sequence.queries:
        means = tw.sum(load(gradient, value_dim) * load(out, value_dim), axis=1)
        if sink_terms is not None:  # The gradient of a token of no sequence may hold anything.
            means = tw.where(sequence.first_key < sequence.keys, means, 0.0)
        if lse_gradient is not None:
            means -= load(lse_gradient)
        logs = load(lse, other=-math.inf)
        is_empty = logs == -math.inf
        logs, means = tw.where(is_empty, math.inf, logs), tw.where(is_empty, 0.0, means)
        notes.store((sequence.batch, head, 0, number * slots.rows), logs * LOG2_E)
        notes.store((sequence.batch, head, 1, number * slots.rows), means)
        if sums is not None:
            lines = slots.rows * dim // LINE
            sums.store((sequence.batch, head, number * lines, 0), tw.zeros((lines, LINE), tw.float32))
        if sink_terms is not None:
            term = -tw.sum(tw.exp(tw.cast(problem.sink(head), tw.float32) - logs) * means)
    if sink_terms is not None:
        sink_terms[head, sequence.batch * slots.count + number] = term


@tw.kernel(dependent_launch=True)
def finish_queries(
    dq: tw.Tensor, sums: tw.Tensor, problem: Problem, slots: Slots, dim: tw.constexpr[int]
) -> None:
    """Scales and rounds the sums of dq."""
    tw.dependency_wait()
    tw.dependency_trigger()
    sequence, head, number, row = slots.own(problem)
    lines, own = ROWS * dim // LINE, problem.sequences.queries_of(dq, sequence, head)
    if row < sequence.queries:
        for part in tw.static_range(slots.rows // ROWS):
            at = sequence.batch, head, (number * (slots.rows // ROWS) + part) * lines, 0
            total = sums.load(at, (lines, LINE)) * problem.scoring.scale
            own.store((row + part * ROWS, 0), from_lines(total.to(dq.dtype)))


@tw.kernel(dependent_launch=True)
def finish_keys(total: tw.Tensor, parts: tw.Tensor, width: tw.constexpr[int]) -> None:
    """Adds up what the parts of a group of heads have given to dk or dv, 16 keys in each block."""
    tw.dependency_wait()
    tw.dependency_trigger()
    rest, block = divmod(tw.program_id(), tw.cdiv(total.shape[2], 16))
    batch, head = divmod(rest, total.shape[1])
    count, sums = parts.shape[1] // total.shape[1], tw.zeros((16, width), tw.float32)
    for part in range(count):
        sums += parts.load((batch, head * count + part, 16 * block, 0), sums.shape)
    total.store((batch, head, 16 * block, 0), sums)


@tw.kernel(dependent_launch=True)
def finish_sinks(gradient: tw.dynamic[tw.Tensor], terms: tw.dynamic[tw.Tensor]) -> None:
    tw.dependency_wait()
    tw.dependency_trigger()
    head, sums = tw.program_id(), tw.zeros(_CHUNK, tw.float32)
    for start in range(0, terms.shape[1], _CHUNK):
        sums += terms.load((head, start), _CHUNK)
    gradient[head] = tw.sum(sums)
