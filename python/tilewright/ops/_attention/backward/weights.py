"""Computes a block of the softmax's weights again, from the products and each query's log-sum-exp."""

import math
from collections.abc import Callable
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
    mask: Callable[[], Mask]  # Few blocks need it, so it should not hold registers.
    is_whole: Any  # Whether each of its queries exists, and sees each of its keys.

    def hide(self, scores: tw.Tile, by_keys: bool) -> tw.Tile:
        down, across = tw.arange(scores.shape[0])[:, None], tw.arange(scores.shape[1])[None, :]
        if by_keys:
            return self.mask().hide_by_keys(scores, self.column + across, self.row, down)
        return self.mask().hide(scores, self.row + down, self.column, across)


def weigh(
    scoring: Scoring, products: tw.Tile, lse: tw.Tile, block: Block, by_keys: bool
) -> tuple[tw.Tile, tw.Tile]:
    """Returns the weights, and the same times the derivative of the score function.

    Args:
        scoring: The scale and the function.
        products: Queries by keys.
        lse: A column, in powers of 2. It is infinite for a query that has no weights.
        block: Their place.
        by_keys: Whether the products are the transpose of an accumulator, which decides the cheaper mask.
    """
    if scoring.factor is not None:
        if not block.is_whole:
            products = block.hide(products, by_keys)
        weights = tw.exp2(tw.fma(products, scoring.factor.usual, -lse), approx=True)
        return weights, weights

    rows = block.row + tw.arange(products.shape[0])[:, None]
    columns = block.column + tw.arange(products.shape[1])[None, :]
    scores, slopes = tw.derivative(
        lambda scaled: scoring.changed(scaled, block.sequence, block.head, rows, columns),
        products * scoring.scale,
    )
    if not block.is_whole:  # Past the ends, the function may give anything.
        scores = tw.where(rows < block.mask().queries, block.hide(scores, by_keys), -math.inf)
    # The rounding of a huge log-sum-exp must not make a weight overflow.
    weights = tw.exp2(tw.minimum(tw.fma(scores, LOG2_E, -lse), 0.0), approx=True)
    return weights, tw.where(weights == 0, 0.0, weights * slopes)
