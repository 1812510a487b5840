"""Kernels as people first write them: loops of loads and `tw.dot`, with no buffer, barrier or role.

Their bodies are fixed, and the compiler has to make them fast. Only tile sizes and options are tuned.
"""

import math

import tilewright as tw


def tile_at(rows, columns, BM, BN):
    """This block's corner. Blocks go down bands of 8 tiles, so that neighbours share operands in L2."""
    down, across = tw.cdiv(rows, BM), tw.cdiv(columns, BN)
    band, place = divmod(tw.program_id(), 8 * across)
    height = min(down - 8 * band, 8)
    return (8 * band + place % height) * BM, place // height * BN


@tw.kernel
def matmul(a, b, out, BM: tw.constexpr, BN: tw.constexpr, BK: tw.constexpr):
    m, n = tile_at(*out.shape, BM, BN)
    total = tw.zeros((BM, BN), tw.float32)
    for k in range(0, a.shape[1], BK):
        total = tw.dot(a.load((m, k), (BM, BK)), b.load((k, n), (BK, BN)), total)
    out.store((m, n), total)


@tw.kernel
def gated(x, gate, up, out, BM: tw.constexpr, BN: tw.constexpr, BK: tw.constexpr):
    """silu(x @ gate.T) * (x @ up.T): two sums that share an operand."""
    m, n = tile_at(*out.shape, BM, BN)
    left, right = tw.zeros((BM, BN), tw.float32), tw.zeros((BM, BN), tw.float32)
    for k in range(0, x.shape[1], BK):
        rows = x.load((m, k), (BM, BK))
        left += rows @ gate.load((n, k), (BN, BK)).T
        right += rows @ up.load((n, k), (BN, BK)).T
    out.store((m, n), left * tw.reciprocal(1 + tw.exp(-left, approx=True), approx=True) * right)


@tw.kernel
def gathered(x, tokens, weights, out, BM: tw.constexpr, BN: tw.constexpr, BK: tw.constexpr):
    """x[tokens] @ weights.T: one operand that TMA cannot load."""
    m, n = tile_at(*out.shape, BM, BN)
    rows = tokens.load(m, BM)
    total = tw.zeros((BM, BN), tw.float32)
    for k in range(0, x.shape[1], BK):
        total = tw.dot(x.load((rows, k), (BM, BK)), weights.load((n, k), (BN, BK)).T, total)
    out.store((m, n), total)


@tw.kernel
def block_scaled(a, a_scales, b, b_scales, out, BM: tw.constexpr, BN: tw.constexpr = 128):
    """a @ b.T in fp8, with a scale for each 1 x 128 of a and each 128 x 128 of b. BN divides 128."""
    m, n = tile_at(*out.shape, BM, BN)
    total = tw.zeros((BM, BN), tw.float32)
    for step in range(tw.cdiv(a.shape[1], 128)):
        part = tw.dot(a.load((m, 128 * step), (BM, 128)), b.load((n, 128 * step), (BN, 128)).T)
        total += part * (a_scales.load((m, step), (BM, 1)) * b_scales[n // 128, step])
    out.store((m, n), total)


@tw.kernel
def attention(q, k, v, out, scale, CAUSAL: tw.constexpr, D: tw.constexpr, BM: tw.constexpr, BN: tw.constexpr):
    """The grid is (tiles of queries, heads, batch)."""
    head, batch = tw.program_id(1), tw.program_id(2)
    row = (tw.num_programs(0) - 1 - tw.program_id(0)) * BM
    queries, factor = q.load((batch, head, row, 0), (BM, D)), scale * math.log2(math.e)
    largest, weight = tw.full(BM, -math.inf, tw.float32), tw.zeros(BM, tw.float32)
    total = tw.zeros((BM, D), tw.float32)
    end = min(row + BM, k.shape[2]) if CAUSAL else k.shape[2]
    for column in range(0, end, BN):
        scores = tw.dot(queries, k.load((batch, head, column, 0), (BN, D)).T)
        if column + BN > (min(row, end) if CAUSAL else end):
            columns = column + tw.arange(BN)[None, :]
            seen = (columns < end) & (columns <= row + tw.arange(BM)[:, None] if CAUSAL else True)
            scores = tw.where(seen, scores, -math.inf)
        before, largest = largest, tw.maximum(largest, tw.max(scores, 1) * factor)
        weights = tw.exp2(scores * factor - largest[:, None], approx=True)
        shrink = tw.exp2(before - largest, approx=True)
        weight = weight * shrink + tw.sum(weights, 1)
        total = tw.dot(
            weights.to(v.dtype), v.load((batch, head, column, 0), (BN, D)), total * shrink[:, None]
        )
    out.store((batch, head, row, 0), total * (1 / weight)[:, None])
