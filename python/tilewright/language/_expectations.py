"""Rules that only run-time values can break. They go into the PTX as comments, which the simulator checks."""

import sys

from tilewright.language._tile import Tile
from tilewright.language._trace import op


def expect(rule: str, value: Tile, *constants: int) -> None:
    """Adds the comment `// tw.expect.rule value, constants`."""
    op(
        "tile.inline_ptx",
        [value],
        text=f"// tw.expect.{rule} {', '.join(['$0', *map(str, constants)])}",
        pack=1,
    )


def is_called_by_user() -> bool:
    """Whether the caller's own caller lies outside this package, whose positions need no checks."""
    return not str(sys._getframe(2).f_globals.get("__name__")).startswith("tilewright.")
