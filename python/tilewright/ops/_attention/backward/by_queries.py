"""The kernel that sums dq in a fixed order. It computes the weights a second time, and needs no atomics."""

import tilewright as tw
from tilewright.ops._attention.backward.slots import Slots
from tilewright.ops._attention.backward.weights import Block, weigh
from tilewright.ops._attention.problem import Problem

TILE_ROWS = 128


@tw.kernel(num_warps=8)
def query_gradients(
    dq: tw.Tensor,
    problem: Problem,
    gradient: tw.Tensor,
    notes: tw.Tensor,
    slots: Slots,
    tiles: Slots,
    dim: tw.constexpr[int],
    value_dim: tw.constexpr[int],
    keys: tw.constexpr[int],
) -> None:
    sequence, head, _, row = tiles.own(problem)
    sequences, mask = problem.sequences, problem.window.over(sequence)
    key_head = head // (problem.q.shape[1] // problem.k.shape[1])
    k, v = (sequences.keys_of(x, sequence, key_head) for x in (problem.k, problem.v))
    q = sequences.queries_of(problem.q, sequence, head).load((row, 0), (TILE_ROWS, dim))
    out_gradient = sequences.queries_of(gradient, sequence, head).load((row, 0), (TILE_ROWS, value_dim))
    start = slots.first(problem, sequence) * slots.rows
    own_notes = notes[sequence.batch, head, :, start : start + sequence.queries]
    lse, means = (own_notes.load((line, row), TILE_ROWS)[:, None] for line in (0, 1))

    seen, total = mask.keys_seen(row, TILE_ROWS), tw.zeros((TILE_ROWS, dim), tw.float32)
    for column in range(seen.begin, tw.where(row < sequence.queries, seen.end, 0), keys):
        k_block = k.load((column, 0), (keys, dim))
        products = q @ k_block.T
        weight_gradients = out_gradient @ v.load((column, 0), (keys, value_dim)).T
        block = Block(sequence.index, head, row, column, lambda: mask, seen.is_whole(column, keys))
        _, sloped = weigh(problem.scoring, products, lse, block, by_keys=False)
        total += (sloped * (weight_gradients - means)).to(k.dtype) @ k_block
    sequences.queries_of(dq, sequence, head).store((row, 0), total * problem.scoring.scale)
