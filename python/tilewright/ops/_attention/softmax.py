"""The running softmax of one warpgroup's rows."""

import math
from typing import Any

import tilewright as tw
from tilewright.ops._attention.scores import HUGE, LOG2_E, Factor

ROWS = 64  # The queries of one warpgroup.
# Four lanes share each row of an accumulator. They keep a sum each, and add those up only at the end.
_BY_LANE = tw.LinearLayout([(8, 0)], [(0, 1), (0, 2), (1, 0), (2, 0), (4, 0)], [(16, 0), (32, 0)])
_MOST_SLACK = 8.0  # A weight of 2^8 is well within float16's range.


class Softmax:
    """In powers of 2, over blocks of scores of `ROWS` x any multiple of 8, as wgmma leaves them.

    Args:
        factor: What the scores still lack, if anything.
        dtype: The type to which the weights will be rounded.
        takes_huge_scores: That needs a factor for each row. Without it, such rows give NaN.
    """

    def __init__(self, factor: Factor | None, dtype: tw.DType, takes_huge_scores: bool = True) -> None:
        self.factor = factor
        # Without a factor for each row, the weights leave their type's range from this score on.
        self.limit = None if takes_huge_scores else HUGE * (8 if dtype == tw.bfloat16 else 1)
        self.largest = tw.full(ROWS, tw.float32.min, tw.float32)  # Finite, or a masked row would give NaN.
        self.sums = tw.zeros((ROWS, 4), tw.float32, layout=_BY_LANE)

    def add(self, scores: tw.Tile, lazy: bool = False) -> tuple[tw.Tile, tw.Tile]:
        """Returns the weights of a block, and by how much the earlier weights shrink.

        With `lazy`, a row keeps its `largest`, and so does not shrink, until one weight outweighs all the
        earlier ones together. Such a weight must be exactly 1, or its rounding would show in the result.
        """
        slack = tw.minimum(tw.log2(tw.sum(self.sums, axis=1), approx=True), _MOST_SLACK) if lazy else None
        before, top, factor = self.largest, tw.max(scores, axis=1), self.factor
        if factor is not None:
            by_row: Any = factor.usual
            if self.limit is None:
                by_row = tw.where(abs(top) < factor.limit, factor.usual, factor.exact)
            top *= by_row
        self.largest = tw.maximum(before, top)
        if slack is not None:
            self.largest = tw.where(top - before <= slack, before, self.largest)
        if factor is None:
            powers = scores - self.largest[:, None]
        else:
            powers = tw.fma(scores, tw.broadcast_to(by_row, top.shape)[:, None], -self.largest[:, None])
        shrink = tw.exp2(before - self.largest, approx=True)
        weights = tw.exp2(powers, approx=True)
        by_lane = weights.reshape((ROWS, scores.shape[1] // 8, 4, 2))
        self.sums = self.sums * shrink[:, None] + tw.sum(by_lane, axis=(1, 3))
        return weights, shrink

    def totals(self) -> tuple[tw.Tile, tw.Tile]:
        """Each row's largest power and its sum, as `normalise` takes them."""
        largest, factor = self.largest, self.factor
        if factor is not None and self.limit is not None:
            largest = tw.where((abs(largest) >= self.limit) & (largest != tw.float32.min), math.nan, largest)
        elif factor is not None:
            ratio = factor.usual * factor.limit * (1 / HUGE)  # usual / exact, with no division.
            largest = tw.where(abs(largest) < HUGE, largest, largest * ratio)
        return largest, tw.sum(self.sums, axis=1)

    def finish(self, sink: Any = None) -> tuple[tw.Tile, tw.Tile]:
        """Returns the factor that turns each row's weighted values into its result, and the log-sum-exp."""
        largest, sums = self.totals()
        inverse, lse = normalise(largest, sums, sink)
        if self.factor is not None and self.limit is not None:
            inverse = tw.where(largest != largest, math.nan, inverse)
        return inverse, lse


def shrunk(total: tw.Tile, shrink: tw.Tile) -> tw.Tile:
    """`total * shrink[:, None]` for wgmma's accumulator, which a warp skips if none of its rows shrinks.

    The language has no branch that one warp takes alone, so this is PTX. A thread's elements 0 and 2 lie in
    its two rows.
    """
    held = total.shape[1] // 2
    count = min(held & -held, 64)
    new, old, factors = ([f"${part * count + i}" for i in range(count)] for part in range(3))
    lines = [
        "{ .reg .pred shrinks; .reg .f32 both;",
        f"mul.f32 both, {factors[0]}, {factors[2]};",
        "setp.neu.f32 shrinks, both, 1.0;",
        "vote.sync.any.pred shrinks, shrinks, -1;",
        *[f"mov.f32 {a}, {b};" for a, b in zip(new, old, strict=True)],
        "@!shrinks bra.uni KEPT;",
        *[f"mul.f32 {a}, {a}, {b};" for a, b in zip(new, factors, strict=True)],
        "KEPT: }",
    ]
    result: tw.Tile = tw.inline_ptx("\n".join(lines), total, shrink[:, None], dtype=tw.float32, pack=count)
    return result


def normalise(largest: tw.Tile, sums: tw.Tile, sink: Any = None) -> tuple[tw.Tile, tw.Tile]:
    """`Softmax.finish`, from each row's largest power, which is finite, and its sum of 2^(power - largest).

    `sink` is one more logit in the denominator: a scalar, or one for each row.
    """
    shrink: Any = None
    if sink is not None:
        power = tw.fma(tw.cast(sink, tw.float32), LOG2_E, 0.0)
        before, largest = largest, tw.maximum(largest, power)
        shrink = tw.exp2(before - largest, approx=True)
        sums = sums * shrink + tw.exp2(power - largest, approx=True)
    inverse = tw.where(sums == 0, 0.0, tw.reciprocal(sums, approx=True))
    lse = (largest + tw.log2(sums, approx=True)) * math.log(2)
    return inverse if shrink is None else inverse * shrink, lse
