"""Computes a block of the softmax's weights again, from the products and each query's log-sum-exp."""

import math
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._attention.masks import Mask
from tilewright.ops._attention.scores import LOG2_E, Scoring


class Block(NamedTuple):
    """Where a block of queries by keys lies."""

    sequence: Any
    head: Any
    row: Any
    column: Any
    mask: Mask
    is_whole: Any  # Whether each of its queries exists, and sees each of its keys.


def weigh(scoring: Scoring, products: tw.Tile, lse: tw.Tile, block: Block) -> tuple[tw.Tile, tw.Tile]:
    """Returns the weights, and the same times the derivative of the score function.

    `lse` is a column, in powers of 2. It is infinite for a query that has no weights.
    """
    rows, steps = block.row + tw.arange(products.shape[0])[:, None], tw.arange(products.shape[1])[None, :]
    if scoring.factor is not None:
        if not block.is_whole:
            products = block.mask.hide(products, rows, block.column, steps)
        weights = tw.exp2(tw.fma(products, scoring.factor.usual, -lse), approx=True)
        return weights, weights

    def change(scaled: tw.Tile) -> tw.Tile:
        return scoring.changed(scaled, block.sequence, block.head, rows, block.column + steps)

    scores, slopes = tw.derivative(change, products * scoring.scale)
    if not block.is_whole:
        scores = tw.where(
            rows < block.mask.queries, block.mask.hide(scores, rows, block.column, steps), -math.inf
        )
    # The rounding of a huge log-sum-exp must not make a weight overflow.
    weights = tw.exp2(tw.minimum(tw.fma(scores, LOG2_E, -lse), 0.0), approx=True)
    return weights, tw.where(weights == 0, 0.0, weights * slopes)
