"""A matrix product as the choice of its configuration sees it, and the outcome of that choice."""

from dataclasses import replace
from typing import NamedTuple

from tilewright.ops._products.config import L2_BYTES, Config
from tilewright.ops._products.shares import Division

_FEW_REGISTERS = 8  # For an epilogue's inputs.


class Loading(NamedTuple):
    """How an operand lies in memory."""

    by_tma: bool = True
    is_flipped: bool = False  # Whether K is not its contiguous dimension.
    is_staggered: bool = False  # Whether some rows start in the middle of a 32-byte sector.

    @property
    def is_plain(self) -> bool:
        """Whether TMA can move its rows as they lie."""
        return self.by_tma and not self.is_flipped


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
    has_block_scales: bool = False  # They need `promote`, and rule out a swap.
    has_row_sums: bool = False  # Whether it adds up each row.
    batch_invariant: bool = False  # Whether every sum must take its steps in order.

    @property
    def is_light(self) -> bool:
        """Whether the epilogue leaves the registers for a deferred or larger tile."""
        return self.epilogue_registers <= _FEW_REGISTERS

    def steps(self, config: Config) -> int:
        """Those of a tile along K."""
        return max(-(-self.k * self.input_bytes // config.step_bytes), 1)

    def seen_by(self, config: Config) -> "Problem":
        """The product that the kernel makes."""
        return self._replace(m=self.n, n=self.m, a=self.b, b=self.a) if config.swap else self


class Plan(NamedTuple):
    """A configuration, the size of the grid, and the way that the work is divided."""

    config: Config
    blocks: int
    division: Division

    @classmethod
    def of(cls, problem: Problem, config: Config, parts: int = 1, streamed_waves: int = 0) -> "Plan":
        """By default all tiles are dealt whole.

        Args:
            problem, config: What to plan.
            parts: Into how many equal parts to cut each tile of the last wave.
            streamed_waves: How many of the last waves have their steps shared evenly among all clusters.
        """
        problem = problem.seen_by(config)
        is_large = problem.batch * problem.m * problem.n * problem.output_bytes > L2_BYTES
        # A result that L2 cannot keep should not push the operands out.
        evict = "first" if is_large else None
        config = replace(config, promote=problem.promote, paired=problem.is_paired, evict=evict).with_stages()
        tiles, steps = config.cluster_tiles(problem.batch, problem.m, problem.n), problem.steps(config)
        slots = problem.multiprocessors // config.cluster_size
        shared = span = share = 0
        if streamed_waves:
            shared = tiles - max(-(-tiles // slots) - streamed_waves, 0) * slots
            span, share = steps, -(-shared * steps // slots)
        elif parts > 1:
            shared, share = tiles % slots, -(-steps // min(parts, slots // (tiles % slots or slots)))
            span = steps + -steps % share
        if not shared or share == steps:
            return cls(config, config.cluster_size * min(tiles, slots), Division())
        clusters = slots if shared < tiles else -(-shared * span // share)
        return cls(config, config.cluster_size * clusters, Division(shared, span, share))
