"""A matrix product as the choice of its configuration sees it, and the outcome of that choice."""

from dataclasses import replace
from typing import NamedTuple

from tilewright.ops._products.config import CHUNK, Config

_FEW_REGISTERS = 8  # For an epilogue's inputs.
_L2_BYTES = 50 * 2**20
_LOADED_ROWS = (8, 16, 32, 96)  # Few, because each is compiled.


class Loading(NamedTuple):
    """How an operand lies in memory."""

    by_tma: bool = True
    is_flipped: bool = False  # Whether K is not its contiguous dimension.
    is_staggered: bool = False  # Whether some rows start in the middle of a 32-byte sector.


class Problem(NamedTuple):
    """All that the choice of a configuration depends on."""

    batch: int
    m: int
    n: int
    k: int
    input_bytes: int
    output_bytes: int
    a: Loading
    b: Loading
    promote: bool
    multiprocessors: int
    epilogue_registers: int = 0  # Those that its inputs take for each chunk.
    stores_by_tma: bool = True
    may_swap: bool = True  # Whether the epilogue suits the transposed product.
    is_paired: bool = False  # Whether it has a gated pair. `n` counts both halves.

    @property
    def is_light(self) -> bool:
        """Whether the epilogue leaves the registers for a deferred or larger tile."""
        return self.epilogue_registers <= _FEW_REGISTERS

    def seen_by(self, config: Config) -> "Problem":
        """The product that the kernel makes."""
        return self._replace(m=self.n, n=self.m, a=self.b, b=self.a) if config.swap else self


class Plan(NamedTuple):
    """A configuration, the parts into which K is split, and the size of the grid."""

    config: Config
    parts: int
    blocks: int

    @classmethod
    def of(cls, problem: Problem, config: Config, parts: int = 1) -> "Plan":
        problem = problem.seen_by(config)
        may_trim = problem.a.by_tma and not problem.a.is_flipped and config.cluster_size == 1
        may_trim = may_trim and not (problem.is_paired and config.swap)
        config = replace(
            config,
            promote=problem.promote,
            split=parts > 1,
            paired=problem.is_paired and parts == 1,
            defer=config.defer and parts == 1,  # Parts are float32, for which the registers have no room.
            loaded_rows=next(
                (n for n in _LOADED_ROWS if may_trim and problem.m <= n < config.tile_rows), None
            ),
            # A result that L2 cannot keep should not push the operands out.
            evict="first"
            if problem.batch * problem.m * problem.n * problem.output_bytes > _L2_BYTES
            else None,
        )
        blocks = config.blocks(problem.batch * parts, problem.m, problem.n, problem.multiprocessors)
        return cls(config.with_stages(), parts, blocks)


def summed_width(batch: int, m: int, n: int) -> int:
    """The columns whose parts one block adds up. A small result needs few, to occupy enough blocks."""
    columns = batch * -(-m // CHUNK) * n
    return 8 if columns <= 2048 else 32 if columns <= 16384 else CHUNK
