"""The configurations of the matrix product, and the model that chooses one."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

CHUNK = 64  # The rows, and the most columns, that the epilogue takes at a time.
ROW_BYTES = 128  # The bytes along K in one stage: one row of the widest swizzle.
_SHARED_BYTES = 227 * 1024 - 1024  # What a block may use, less room for the barriers.
_MOST_STAGES = 8
_FEW_REGISTERS = 8
_BAND_ROWS = 2048  # The tiles that 132 multiprocessors have in flight then form about a square.
_PARTS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)  # Into which K may be split.


@dataclass(frozen=True)
class Config:
    """How the kernel divides the work.

    Attributes:
        rows, columns: The accumulator of one consumer warpgroup.
        consumers: The consumer warpgroups.
        ping_pong: Whether they take tiles in turns. If not, they share the rows of a taller tile.
        cluster: The blocks of a cluster, down and across. They multicast the operands that they share.
        band: The rows of clusters' tiles that the tile order keeps together.
        defer: Whether a tile's stores wait in registers until the next tile is under way.
        promote: Whether each step's product is added to the accumulator by ordinary float32 additions.
        split: Whether K is split, so that the output has several matrices for each of the batch.
        staging: The buffers through which each consumer stores: a power of two.
        stages: The stages of the pipeline.
    """

    rows: int
    columns: int
    consumers: int = 2
    ping_pong: bool = False
    cluster: tuple[int, int] = (1, 1)
    band: int = 8
    defer: bool = False
    promote: bool = False
    split: bool = False
    staging: int = 2
    stages: int = 2

    @property
    def tile_rows(self) -> int:
        return self.rows if self.ping_pong else self.rows * self.consumers

    @property
    def cluster_size(self) -> int:
        return math.prod(self.cluster)

    @property
    def chunk_shape(self) -> tuple[int, int]:
        return CHUNK, math.gcd(self.columns, CHUNK)

    @property
    def num_warps(self) -> int:
        return 4 * (self.consumers + 1)

    def budgets(self, by_tma: bool) -> tuple[int | None, int | None]:
        """The registers of a consumer and of the producer, which needs many unless TMA does its work."""
        if self.consumers == 1:
            return None, None
        if self.consumers == 3:
            return 160, 32
        return (240, 24) if by_tma else (200, 104)

    def with_stages(self, epilogue_bytes: int = 0) -> "Config":
        """Gives the pipeline all the shared memory that the consumers leave."""
        left = _SHARED_BYTES - self.consumers * (self.staging * CHUNK * ROW_BYTES + epilogue_bytes)
        return replace(self, stages=min(left // ((self.tile_rows + self.columns) * ROW_BYTES), _MOST_STAGES))

    def cluster_tiles(self, batch: int, m: int, n: int) -> int:
        down, across = self.cluster
        return batch * -(-m // (down * self.tile_rows)) * -(-n // (across * self.columns))

    def blocks(self, batch: int, m: int, n: int, multiprocessors: int) -> int:
        """The size of the grid."""
        return self.cluster_size * min(self.cluster_tiles(batch, m, n), multiprocessors // self.cluster_size)


class Problem(NamedTuple):
    """All that the choice of a configuration depends on."""

    batch: int
    m: int
    n: int
    k: int
    input_bytes: int
    output_bytes: int
    by_tma: bool  # Whether both operands suit TMA.
    promote: bool
    multiprocessors: int
    epilogue_bytes: int = 0  # The shared memory that the epilogue takes in each consumer.
    epilogue_registers: int = 0  # Those that its inputs take for each chunk.


class Plan(NamedTuple):
    """A configuration, the parts into which K is split, and the size of the grid."""

    config: Config
    parts: int
    blocks: int

    @classmethod
    def of(cls, problem: Problem, config: Config, parts: int = 1) -> "Plan":
        config = replace(config, promote=problem.promote, split=parts > 1)
        blocks = config.blocks(problem.batch * parts, problem.m, problem.n, problem.multiprocessors)
        return cls(config.with_stages(problem.epilogue_bytes), parts, blocks)


def _candidates(problem: Problem) -> Iterator[Config]:
    if not problem.by_tma:
        yield from (Config(64, 128), Config(64, 64), Config(64, 64, consumers=1))
        return
    # A deferred tile takes the registers in which an epilogue would read its inputs ahead.
    defer = problem.output_bytes <= 2 and problem.epilogue_registers <= _FEW_REGISTERS and not problem.promote
    tiles = [(64, 128), (64, 64)] if problem.promote else [(64, 256), (128, 128), (64, 128), (64, 64)]
    for (rows, columns), cluster in itertools.product(tiles, ((1, 1), (2, 1), (1, 2))):
        band = _BAND_ROWS // (2 * rows * cluster[0])
        yield Config(rows, columns, cluster=cluster, band=band, defer=defer and columns > CHUNK)
    yield from (Config(64, 128, consumers=1), Config(64, 64, consumers=1))


def _cycles(problem: Problem, plan: Plan) -> float:
    """An estimate of the time, in cycles of a multiprocessor."""
    config, parts, _ = plan
    tiles = config.cluster_tiles(problem.batch * parts, problem.m, problem.n)
    waves = -(-tiles // (problem.multiprocessors // config.cluster_size))
    steps = -(-problem.k * problem.input_bytes // (ROW_BYTES * parts))
    (down, across), area = config.cluster, config.tile_rows * config.columns
    multiplying = area / 32 * (1 + 4 / config.columns)  # Each product reads its A from shared memory again.
    loading = (config.tile_rows / across + config.columns / down) * ROW_BYTES / 48
    step = max(multiplying, loading) + 0.1 * loading
    summing = 0 if parts == 1 else 4000 + problem.batch * problem.m * problem.n * parts / 200
    return waves * (steps * step + area / 32) + 500 * (config.cluster_size > 1) + summing


@functools.lru_cache(maxsize=4096)
def choose(problem: Problem) -> Plan:
    """The plan that the model expects to be fastest."""
    plans = (Plan.of(problem, config, parts) for config in _candidates(problem) for parts in _PARTS)
    options = [plan for plan in plans if plan.config.stages >= 3]
    if not options:
        raise ValueError(
            f"the epilogue takes {problem.epilogue_bytes} bytes of shared memory, which leaves too little "
            "for the operands; use fewer tensors in it"
        )
    return min(options, key=functools.partial(_cycles, problem))
