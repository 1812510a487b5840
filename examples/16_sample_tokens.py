"""Lesson 16: top-k and top-p sampling, with `tw.topk`, gathers and random numbers.

A vocabulary is too long for one tile, so think of it as a matrix of ROWS x COLUMNS logits. The K largest lie
in the K columns with the largest maxima. One pass finds those columns, and a second `tw.topk` looks only at
them. The random number depends on the seed and the sequence alone, so a run can be repeated.

    python examples/16_sample_tokens.py
"""

import math

import numpy as np
from running import run

import tilewright as tw

K, ROWS, COLUMNS = 64, 64, 4096


@tw.kernel(num_warps=8)
def sample_tokens(logits: tw.Tensor, tokens: tw.Tensor, top_k: int, top_p: float, seed: int) -> None:
    """Draws from the `top_k` likeliest tokens, cut to the fewest that hold `top_p` of their probability."""
    sequence = tw.program_id()
    x = logits[sequence]
    assert 0 < top_k <= K and top_p > 0 and x.shape[0] <= ROWS * COLUMNS
    peaks = tw.full(COLUMNS, -math.inf)
    for start in range(0, x.shape[0], COLUMNS):
        peaks = tw.maximum(peaks, x.load(start, COLUMNS, other=-math.inf))
    _, columns = tw.topk(peaks, K)

    candidates = (tw.arange(ROWS)[:, None] * COLUMNS + columns).reshape(-1)
    best, places = tw.topk(x.load(candidates, ROWS * K, other=-math.inf).to(tw.float32), K)

    rank = tw.arange(K)
    weights = tw.where(rank < top_k, tw.exp(best - tw.max(best)), 0.0)
    below = tw.cumsum(weights) - weights
    kept = (weights > 0) & (below < top_p * tw.sum(weights))
    point = tw.random_uniform(seed, sequence) * tw.sum(tw.where(kept, weights, 0.0))
    chosen = tw.max(tw.where(kept & (below <= point), rank, 0))
    tokens[sequence] = tw.sum(tw.where(rank == chosen, tw.gather(candidates, places, 0), 0))


@tw.kernel
def uniforms(out: tw.Tensor, seed: int) -> None:
    """The numbers that `sample_tokens` draws, for the check."""
    out[tw.program_id()] = tw.random_uniform(seed, tw.program_id())


def main() -> None:
    sequences, vocabulary, top_k, top_p, seed = 8, 151_936, 50, 0.9, 1234
    logits = 2 * np.random.default_rng(0).standard_normal((sequences, vocabulary), np.float32)
    tokens, points = np.zeros(sequences, np.int32), np.zeros(sequences, np.float32)
    run(sample_tokens, sequences, logits, tokens, top_k, top_p, seed)
    run(uniforms, sequences, points, seed)
    for row, token, point in zip(logits, tokens, points, strict=True):
        likeliest = np.argsort(-row)[:top_k]
        totals = np.exp(row[likeliest].astype(np.float64)).cumsum()
        totals = totals[: np.searchsorted(totals, top_p * totals[-1]) + 1]
        assert token == likeliest[np.searchsorted(totals, point * totals[-1], "right")]
    print("The tokens are numpy's:", *tokens)


if __name__ == "__main__":
    main()
