"""Plain loops of other forms than those of plain.py, to show that the scheduler is general."""

import tilewright as tw

from .plain import tile_at


@tw.kernel
def linear(x, weights, bias, out, BM: tw.constexpr, BN: tw.constexpr, BK: tw.constexpr):
    """relu(x @ weights.T + bias). The author makes it persistent, and counts with a while loop."""
    for tile in range(
        tw.program_id(), tw.cdiv(out.shape[0], BM) * tw.cdiv(out.shape[1], BN), tw.num_programs()
    ):
        band, place = divmod(tile, 8 * tw.cdiv(out.shape[1], BN))
        height = min(tw.cdiv(out.shape[0], BM) - 8 * band, 8)
        m, n = (8 * band + place % height) * BM, place // height * BN
        total, k = tw.zeros((BM, BN), tw.float32), 0
        while k < x.shape[1]:
            total += x.load((m, k), (BM, BK)) @ weights.load((n, k), (BN, BK)).T
            k += BK
        out.store((m, n), tw.maximum(total + bias.load(n, BN), 0.0))


@tw.kernel
def experts(x, starts, weights, out, BM: tw.constexpr, BN: tw.constexpr, BK: tw.constexpr):
    """Each run of rows times its expert's weights. The grid is (tiles of rows, tiles of columns, experts)."""
    m, n, expert = tw.program_id(0) * BM, tw.program_id(1) * BN, tw.program_id(2)
    own = slice(starts[expert], starts[expert + 1])
    if m >= x[own].shape[0]:
        return
    total = tw.zeros((BM, BN), tw.float32)
    for k in range(0, x.shape[1], BK):
        total += x[own].load((m, k), (BM, BK)) @ weights[expert].load((n, k), (BN, BK)).T
    out[own].store((m, n), total)


@tw.kernel
def dequantised(x, weights, scales, out, BM: tw.constexpr, BN: tw.constexpr, BK: tw.constexpr):
    """x @ weights.T, with int8 weights and a scale for each of their rows: B is computed."""
    m, n = tile_at(*out.shape, BM, BN)
    total = tw.zeros((BM, BN), tw.float32)
    for k in range(0, x.shape[1], BK):
        total += x.load((m, k), (BM, BK)) @ weights.load((n, k), (BN, BK)).to(x.dtype).T
    out.store((m, n), total * scales.load(n, BN))


@tw.kernel
def block_sparse(a, b, columns, out, BM: tw.constexpr, BN: tw.constexpr, BK: tw.constexpr):
    """a @ b over only those tiles of a that each row of `columns` lists. A negative entry ends the list."""
    m, n = tile_at(*out.shape, BM, BN)
    total = tw.zeros((BM, BN), tw.float32)
    for entry in range(columns.shape[1]):
        k = columns[m // BM, entry] * BK
        if k < 0:
            break
        total += a.load((m, k), (BM, BK)) @ b.load((k, n), (BK, BN))
    out.store((m, n), total)


@tw.kernel
def key_gradients(
    q, k, v, do, lse, delta, dk, dv, scale, D: tw.constexpr, BM: tw.constexpr, BN: tw.constexpr
):
    """The gradients of attention's keys and values: four products, of which two are sums."""
    n, head = tw.program_id(0) * BN, tw.program_id(1)
    keys, values = k.load((head, n, 0), (BN, D)), v.load((head, n, 0), (BN, D))
    to_keys, to_values = tw.zeros((BN, D), tw.float32), tw.zeros((BN, D), tw.float32)
    for m in range(0, q.shape[1], BM):
        queries, grads = q.load((head, m, 0), (BM, D)), do.load((head, m, 0), (BM, D))
        scores, slopes = keys @ queries.T, values @ grads.T
        weights = tw.exp(scores * scale - lse.load((head, m), BM), approx=True)
        to_values += weights.to(q.dtype) @ grads
        to_keys += (weights * (slopes - delta.load((head, m), BM))).to(q.dtype) @ queries
    dk.store((head, n, 0), to_keys * scale)
    dv.store((head, n, 0), to_values)


@tw.kernel
def delta_rule(q, k, v, g, beta, out, state, D: tw.constexpr, BV: tw.constexpr, C: tw.constexpr = 64):
    """The chunked gated delta rule: 17 products in each iteration, which also stores."""
    column, head = tw.program_id(0) * BV, tw.program_id(1)
    i, dtype = tw.arange(C), q.dtype
    memory = tw.zeros((D, BV), tw.float32)
    for at in range(0, q.shape[1], C):
        queries, keys = q.load((head, at, 0), (C, D)), k.load((head, at, 0), (C, D))
        values = v.load((head, at, column), (C, BV))
        rates, gate = beta.load((head, at), C)[:, None], g.load((head, at), C)
        gates, last = tw.cumsum(gate), tw.sum(gate)
        decay = tw.exp(tw.where(i[:, None] >= i, gates[:, None] - gates, -1e30), approx=True)
        power = tw.where(i[:, None] > i, -tw.dot(keys, keys.T) * decay * rates, 0.0)
        inverse = power + (i[:, None] == i)  # (I - A)^-1 = (I + A)(I + A^2)(I + A^4)...
        for _ in tw.static_range(5):
            power = tw.dot(power, power, tf32=True)
            inverse = tw.dot(inverse, power, inverse, tf32=True)
        narrow, kept = memory.to(dtype), tw.exp(gates, approx=True)[:, None]
        updates = tw.dot(inverse.to(dtype), (rates * (values - kept * tw.dot(keys, narrow))).to(dtype))
        within = (tw.dot(queries, keys.T) * decay).to(dtype)
        out.store((head, at, column), tw.dot(within, updates.to(dtype), kept * tw.dot(queries, narrow)))
        faded = (updates * tw.exp(last - gates, approx=True)[:, None]).to(dtype)
        memory = tw.dot(keys.T, faded, memory * tw.exp(last))
    state.store((head, 0, column), memory)
