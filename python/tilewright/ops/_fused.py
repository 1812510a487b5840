"""What the matrix product does to each chunk of its accumulator."""

from dataclasses import dataclass
from typing import Any

import tilewright as tw


@dataclass(frozen=True)
class Plain:
    """The accumulator itself."""

    def shared_bytes(self, chunk_shape: tuple[int, int]) -> int:
        return 0

    def begin(self, chunk_shape: tuple[int, int]) -> "Plain":
        return self

    def start_tile(self, batch: Any, row: Any, column: Any, shape: tuple[int, int]) -> None:
        pass

    def apply(self, chunk: tw.Tile, batch: Any, row: Any, column: Any, store: Any) -> tw.Tile:
        return chunk


def make_epilogue(out: Any, *, c: Any, alpha: Any, beta: Any, bias: Any, epilogue: Any) -> Any:
    if c is not None or bias is not None or epilogue is not None or alpha != 1:
        raise NotImplementedError("epilogues")
    return Plain()
