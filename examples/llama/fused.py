"""The Llama's own kernels. Products and attention come from `tw.ops`.

Those of a decoding step use dependent launch, so that each starts while the one before it ends.
"""

import math

import tilewright as tw

CANDIDATES, ROWS, COLUMNS = 64, 64, 4096  # Sampling sees the vocabulary as ROWS x COLUMNS, as in lesson 16.


def padded(extent: int) -> int:
    return 1 << (extent - 1).bit_length()


@tw.kernel(dependent_launch=True)
def add_and_normalise(x, residual, weight, total, out, epsilon, WIDTH: tw.constexpr):
    """total = x + residual, and out is its RMS norm. A block takes one token. `residual` may be None."""
    token = tw.program_id()
    tw.dependency_wait()
    tw.dependency_trigger()
    row = x[token].load(0, padded(WIDTH))
    if residual is not None:
        row += residual[token].load(0, row.shape)
    total[token] = row
    row = row.to(tw.float32)
    out[token] = row * tw.rsqrt(tw.sum(row * row) / WIDTH + epsilon) * weight.load(0, row.shape)


@tw.kernel
def normalise_backward(for_total, for_out, total, weight, for_x, for_weight, epsilon, WIDTH: tw.constexpr):
    """Each block takes many tokens, and writes its part of the weight's gradient to a row of `for_weight`."""
    scale, sums = weight.load(0, padded(WIDTH)).to(tw.float32), tw.zeros(padded(WIDTH))
    for token in range(tw.program_id(), total.shape[0], tw.num_programs()):
        row, gradient, passed = (
            x[token].load(0, scale.shape).to(tw.float32) for x in (total, for_out, for_total)
        )
        inverse = tw.rsqrt(tw.sum(row * row) / WIDTH + epsilon)
        unit, scaled = row * inverse, gradient * scale
        for_x[token] = passed + (scaled - unit * (tw.sum(scaled * unit) / WIDTH)) * inverse
        sums += gradient * unit
    for_weight[tw.program_id()] = sums


@tw.kernel(dependent_launch=True)
def rotate(qkv, angles, sign, cache, HEADS: tw.constexpr, KEY_HEADS: tw.constexpr, DIM: tw.constexpr):
    """Turns one token's queries and keys in place, and with a cache puts its keys and values there.

    Args:
        qkv: [batch, length, heads of q, k and v, dim].
        angles: [positions, 2, dim / 2]: cosines and sines.
        sign: -1 turns the other way, which is the backward pass.
        cache: None, or this layer's pages, their table, and the lengths with these tokens counted in.
    """
    position, sequence = tw.program_id(0), tw.program_id(1)
    heads, half = qkv[sequence, position], (padded(HEADS + KEY_HEADS), DIM // 2)
    tw.dependency_wait()
    tw.dependency_trigger()
    if cache is not None:
        pages, table, lengths = cache
        position += lengths[sequence] - qkv.shape[1]
        slot = pages[:, table[sequence, position // pages.shape[2]], position % pages.shape[2]]
        slot[1] = heads.load((HEADS + KEY_HEADS, 0), (padded(KEY_HEADS), DIM))
    cos, sin = angles[position, 0].load(0, DIM // 2), sign * angles[position, 1].load(0, DIM // 2)
    turned = heads[: HEADS + KEY_HEADS]
    low, high = turned.load((0, 0), half), turned.load((0, DIM // 2), half)
    for column, values in ((0, low * cos - high * sin), (DIM // 2, high * cos + low * sin)):
        turned.store((0, column), values)
        if cache is not None:
            slot[0].store((-HEADS, column), values)  # The queries' rows fall outside.


@tw.kernel
def gate_backward(both, hidden, for_both):
    """`hidden` comes as the gradient of silu(gate) * up, and leaves as that product."""
    token, start = tw.program_id(0), tw.program_id(1) * 2048
    gate, up = (both[token, half].load(start, 2048).to(tw.float32) for half in (0, 1))
    gradient = hidden[token].load(start, 2048).to(tw.float32)
    sigmoid = tw.reciprocal(1 + tw.exp(-gate, approx=True), approx=True)
    for_both[token, 0].store(start, gradient * up * sigmoid * (1 + gate * (1 - sigmoid)))
    for_both[token, 1].store(start, gradient * gate * sigmoid)
    hidden[token].store(start, gate * sigmoid * up)


@tw.kernel(num_warps=16, dependent_launch=True)
def sample(logits, tokens, history, lengths, temperature, top_k, top_p, seed):
    """Draws each sequence's next token, notes it in `tokens` and `history`, and counts it in `lengths`."""
    sequence = tw.program_id()
    tw.dependency_wait()
    x, length, peaks = logits[sequence], lengths[sequence], tw.full(COLUMNS, -math.inf)
    for start in tw.range(0, x.shape[0], COLUMNS, unroll=4):
        peaks = tw.maximum(peaks, x.load(start, COLUMNS, other=-math.inf))
    candidates = (tw.arange(ROWS)[:, None] * COLUMNS + tw.topk(peaks, CANDIDATES)[1]).reshape(-1)
    best, places = tw.topk(x.load(candidates, candidates.shape, other=-math.inf).to(tw.float32), CANDIDATES)

    rank = tw.arange(CANDIDATES)
    weights = tw.where(rank < top_k, tw.exp((best - tw.max(best)) / temperature), 0.0)
    below = tw.cumsum(weights) - weights
    kept = (weights > 0) & (below < top_p * tw.sum(weights))
    draw = tw.random_uniform(seed, sequence * history.shape[1] + length)
    point = draw * tw.sum(tw.where(kept, weights, 0.0))
    chosen = tw.max(tw.where(kept & (below <= point), rank, 0))
    token = tw.sum(tw.where(rank == chosen, tw.gather(candidates, places, 0), 0))
    tw.barrier()
    tokens[sequence, 0], history[sequence, length], lengths[sequence] = token, token, length + 1
