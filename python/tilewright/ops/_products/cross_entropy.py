"""The cross entropy of a linear layer's logits, a chunk of tokens at a time.

One kernel turns a chunk's logits into their gradient in place, so the backward pass's two products can follow
at once. That makes three products in all, where computing the logits again would make four.
"""

import math
from typing import Any

import tilewright as tw
from tilewright.ops import _arrays
from tilewright.ops._products.gemm import gemm
from tilewright.ops._products.linear import check_types

REDUCTIONS = ("mean", "sum", "none")
_STEP, _RUN = 8192, 8  # The logits that a block takes at a time, and those of them that lie together.
_FEWEST_CHUNKS, _FEWEST_ROWS, _MOST_ROWS = 4, 128, 4096
_LOG2_E = math.log2(math.e)
_LIFT = 2.0**14  # Keeps small probabilities in the range of float16.


@tw.kernel(num_warps=16)
def _rows(
    logits: tw.Tensor,
    targets: tw.dynamic,
    shares: tw.dynamic,
    losses: tw.dynamic,
    ignored: tw.int64,  # type: ignore[valid-type]
    has_gradient: tw.constexpr[bool],
) -> None:
    """Each block takes one token. `shares` weighs the tokens' gradients, or is None."""
    token = tw.program_id()
    row, target = logits[token], targets[token].to(tw.int64)
    largest, sums = tw.full(_STEP // _RUN, tw.float32.min), tw.zeros(_STEP // _RUN)
    for start in range(0, row.shape[0], _STEP):
        values = row.load(start, _STEP, other=-math.inf).to(tw.float32).reshape((-1, _RUN))
        before, largest = largest, tw.maximum(largest, tw.max(values, 1))
        sums = sums * _exp(before - largest) + tw.sum(_exp(values - largest[:, None]), 1)
    top = tw.max(largest)
    total = tw.sum(sums * _exp(largest - top))
    is_known = (target >= 0) & (target < row.shape[0])
    loss = tw.where(is_known, tw.log(total) + (top - row[target]), math.nan)
    losses[token] = tw.where(target == ignored, 0.0, loss)
    if not has_gradient:
        return
    share = tw.where(is_known, _LIFT, math.nan) * (1.0 if shares is None else shares[token])
    place = target.to(tw.int32)
    tw.barrier()
    for start in range(0, row.shape[0], _STEP):
        chances = _exp(row.load(start, _STEP).to(tw.float32) - top) * (1 / total)
        gradient = (chances - (tw.arange(_STEP) == place - start)) * share
        row.store(start, tw.where(target == ignored, 0.0, gradient))


def _exp(x: tw.Tile) -> tw.Tile:
    return tw.exp2(x * _LOG2_E, approx=True)


def check(x: Any, weight: Any, targets: Any, reduction: str) -> None:
    """`torch.compile` traces this."""
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduction is {reduction!r}; choose from 'mean', 'sum' and 'none'")
    if x.ndim == 0 or weight.ndim != 2 or x.shape[-1] != weight.shape[1] or x.shape[:-1] != targets.shape:
        raise ValueError(
            f"x is {tuple(x.shape)}, weight {tuple(weight.shape)} and targets {tuple(targets.shape)}; pass "
            "[..., K], [vocabulary, K] and [...]"
        )
    check_types(x, weight)
    if str(targets.dtype).split(".")[-1] not in ("int32", "int64"):
        raise TypeError(f"targets is {targets.dtype}; pass each token's class as int32 or int64")


def losses_and_gradients(
    x: Any,
    weight: Any,
    targets: Any,
    ignored: int,
    shares: Any = None,
    for_x: Any = None,
    for_weight: Any = None,
) -> Any:
    """Returns each token's loss, for x of [tokens, K].

    `for_x` and `for_weight` are None, or float32 arrays for the gradients of the losses' sum. `shares` weighs
    that sum, with magnitudes of at most 1.
    """
    _arrays.check_places(x=x, weight=weight, targets=targets)
    (tokens, _), vocabulary = x.shape, weight.shape[0]
    losses = _arrays.empty((tokens,), "float32", x)
    rows = min(max(tw.cdiv(tokens, _FEWEST_CHUNKS * _FEWEST_ROWS), 1) * _FEWEST_ROWS, _MOST_ROWS)
    room = _arrays.empty((min(rows, tokens), vocabulary + -vocabulary % 64), _arrays.dtype_name(x.dtype), x)
    if for_weight is not None and not tokens:
        for_weight[...] = 0
    for first in range(0, tokens, rows):
        chunk = slice(first, first + rows)
        logits = gemm(x[chunk], weight.T, out=room[: min(rows, tokens - first), :vocabulary])
        given = targets[chunk], None if shares is None else shares[chunk], losses[chunk], ignored
        _arrays.launch(_rows, len(logits), logits, *given, for_x is not None or for_weight is not None)
        if for_x is not None:
            gemm(logits, weight, alpha=1 / _LIFT, out=for_x[chunk])
        if for_weight is not None:
            earlier = {"c": for_weight, "beta": 1.0} if first else {}
            gemm(logits.T, x[chunk], alpha=1 / _LIFT, out=for_weight, **earlier)
    return losses


def reduced(losses: Any, targets: Any, ignored: int, reduction: str) -> Any:
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / (targets != ignored).sum(dtype=losses.dtype)
