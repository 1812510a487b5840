"""Rules that only run-time values can break. They go into the PTX as comments, which the simulator checks."""

import itertools

from tilewright.language._core import ods
from tilewright.language._core.trace import op
from tilewright.language._tiles.tile import Tile


def expect(rule: str, *operands: Tile | int) -> None:
    """Adds the op that becomes the comment `// tw.expect.rule operands`."""
    values = [x for x in operands if isinstance(x, Tile)]
    numbers = itertools.count()
    words = [f"${next(numbers)}" if isinstance(x, Tile) else str(x) for x in operands]
    op(ods.tile.expect, values, rule=f"{rule} {', '.join(words)}")
