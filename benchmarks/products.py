"""Random shapes of matrix products, and operands for them that are never in L2."""

import itertools
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

_ROTATED_BYTES = 200e6  # Four times L2.


class Shape(NamedTuple):
    """An operand that is transposed lies column by column, as a layer's weights do when they are `b`."""

    m: int
    n: int
    k: int
    a_transposed: bool
    b_transposed: bool

    @property
    def order(self) -> str:
        return " @ ".join(name + ".T" * flag for name, flag in zip("ab", self[3:], strict=True))


def random_shapes(seed: int, least: int = 512, steps: tuple[int, ...] = (64,)) -> Iterator[Shape]:
    """M runs from 8 to 8192, and N and K up to 16384 in one of the steps, all uniform in the logarithm.

    The four orders of operands take turns. A contiguous M is a multiple of 8, or cuBLAS would be slow.
    """
    draw = random.Random(seed)
    for a_transposed, b_transposed in itertools.cycle(itertools.product((False, True), repeat=2)):
        m, step = int(8 * 1024 ** draw.random()), draw.choice(steps)
        n, k = (int(least * (16384 / least) ** draw.random()) // step * step for _ in "nk")
        yield Shape(m + -m % 8 * a_transposed, n, k, a_transposed, b_transposed)


class Operands:
    """Random numbers in bfloat16, of which any shape can take views."""

    def __init__(self) -> None:
        import torch

        self._pools = [torch.randn(2**28, device="cuda", dtype=torch.bfloat16) for _ in "ab"]

    def rotation(self, shape: Shape) -> list[tuple[Any, Any]]:
        """Enough pairs that each has left L2 by the time that it comes again."""
        m, n, k, *flags = shape
        count, sides = -int(-_ROTATED_BYTES // (2 * (m + n) * k)), []
        for pool, (rows, columns), is_transposed in zip(self._pools, ((m, k), (k, n)), flags, strict=True):
            size = rows * columns
            whole = pool.as_strided(
                (count, rows, columns), (size + -size % 256, *((1, rows) if is_transposed else (columns, 1)))
            )
            sides.append(whole.unbind())
        return list(zip(*sides, strict=True))
