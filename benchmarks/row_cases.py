"""What the benchmarks of kernels on rows vary."""

from typing import NamedTuple


class Case(NamedTuple):
    op: str
    dtype: str
    width: int


class Config(NamedTuple):
    """The rows and the warps of a block."""

    rows: int
    warps: int

    def __str__(self) -> str:
        return f"{self.rows} x {self.warps}"
