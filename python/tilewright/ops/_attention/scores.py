"""From the products of queries and keys to the powers of 2 that a softmax takes."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import tilewright as tw
from tilewright._annotations import signature_of

LOG2_E = math.log2(math.e)
HUGE = 2.0**28  # From here on, neighbouring float32 scores have weights that differ by 2^16 or more.


class Factor(NamedTuple):
    """What turns scores into powers of 2.

    One instruction multiplies a score and takes off the rounded product of the row's largest. For a huge
    score, that rounding alone would make the weight overflow or vanish. Only the ties for the largest have
    any weight there, so the next power of two serves as well, and its products are exact.
    """

    usual: float
    exact: float
    limit: float  # The score from which `exact` applies.

    @classmethod
    def of(cls, scale: float) -> "Factor":
        usual = scale * LOG2_E
        exact = math.ldexp(1.0, math.frexp(usual)[1])
        return cls(usual, exact, HUGE / exact)


@dataclass
class Scoring:
    """The scale, and either a user's function or the factor that the softmax applies in the scale's place."""

    scale: float
    factor: Factor | None
    function: Any

    @classmethod
    def of(cls, scale: float, function: Any) -> "Scoring":
        """On the host. Scaling after the maximum is taken needs a positive scale of a usual size."""
        if function is None and 1e-30 <= scale <= 1e30:
            return cls(scale, Factor.of(scale), None)
        return cls(scale, None, _unchanged if function is None else function)

    def changed(self, scaled: tw.Tile, batch: Any, head: Any, rows: Any, columns: Any) -> tw.Tile:
        """What the function makes of scaled scores. Its result is checked as the kernel is compiled."""
        _check_parameters(self.function)
        with tw.elementwise("the score function", "a block of the scores", batch, head, rows, columns):
            result = self.function(scaled, batch, head, rows, columns)
        assert isinstance(result, tw.Tile | int | float), "the score function must return the new scores"
        assert not isinstance(result, tw.Tile) or result.dtype != tw.bool_, (
            "the score function returns a mask; return tw.where(mask, scores, -math.inf)"
        )
        return tw.broadcast_to(tw.cast(result, tw.float32), scaled.shape)

    def apply(self, products: tw.Tile, batch: Any, head: Any, rows: Any, columns: Any) -> tw.Tile:
        """Powers of 2, except that they still lack `factor` if there is one."""
        if self.function is None:
            return products
        # Scaled before the maximum is taken off, or the rounding of a mask such as -1e9 would overflow.
        changed = self.changed(products * self.scale, batch, head, rows, columns)
        return tw.fma(changed, LOG2_E, 0.0)  # A plain product would be fused.


def _check_parameters(score: Any) -> None:
    try:
        signature_of(score).bind(*[None] * 5)
    except ValueError:
        pass  # It has no signature.
    except TypeError:
        name = getattr(score, "__name__", type(score).__name__)
        raise tw.KernelError(
            f"the score function {name} cannot take five arguments; give it the parameters (scores, batch, "
            "head, queries, keys)"
        ) from None


def _unchanged(scores: Any, *place: Any) -> Any:
    return scores
