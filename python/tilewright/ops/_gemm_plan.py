"""The model that chooses a matrix product's configuration, with no search on the GPU."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tilewright.ops._gemm_config import CHUNK, ROW_BYTES, Config

_FEW_REGISTERS, _MANY_REGISTERS = 8, 64  # For an epilogue's inputs.
_BAND_ROWS = 2048  # The tiles that 132 multiprocessors have in flight then form about a square.
_L2_BYTES = 50 * 2**20
_LOADED_ROWS = (8, 16, 32, 96)  # Few, because each is compiled.
_PARTS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)  # Into which K may be split.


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


class Plan(NamedTuple):
    """A configuration, the parts into which K is split, and the size of the grid."""

    config: Config
    parts: int
    blocks: int

    @classmethod
    def of(cls, problem: Problem, config: Config, parts: int = 1) -> "Plan":
        may_trim = problem.a.by_tma and not problem.a.is_flipped and config.cluster_size == 1
        config = replace(
            config,
            promote=problem.promote,
            split=parts > 1,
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


def candidates(problem: Problem) -> Iterator[Config]:
    """The configurations that suit the problem's types, strides and epilogue."""
    if not (problem.a.by_tma and problem.b.by_tma):
        yield from (Config(64, 128), Config(64, 64), Config(64, 64, consumers=1))
        return
    # A deferred or larger tile takes the registers in which an epilogue would read its inputs ahead.
    is_light = problem.epilogue_registers <= _FEW_REGISTERS
    tiles = [Config(64, 128), Config(64, 64)]
    if problem.promote:
        tiles += [Config(64, 128, consumers=3)] * (problem.epilogue_registers == 0)
    else:
        defer = is_light and problem.output_bytes <= 2
        widths = (256, 224, 192, 160, 128) if is_light else (256, 192, 128)
        tiles = [*(Config(64, n, defer=defer) for n in widths), Config(64, 64)]
        tiles += [Config(64, 128, consumers=3)] * (is_light and problem.m <= 384)  # It may waste fewer rows.
        tiles += [Config(128, 192)] * (problem.epilogue_registers == 0 and problem.stores_by_tma)
        if problem.epilogue_registers < _MANY_REGISTERS:  # More rows take more addresses.
            tiles.append(Config(128, 128, defer=defer))
            yield Config(128, 128, ping_pong=True, cluster=(1, 2), band=_BAND_ROWS // 128)
    for tile, cluster in itertools.product(tiles, ((1, 1), (2, 1), (1, 2))):
        if tile.columns > CHUNK or cluster != (1, 2):
            yield replace(tile, cluster=cluster, band=_BAND_ROWS // (tile.tile_rows * cluster[0]))
    yield Config(64, 128, consumers=1)
    # The shortest steps are bound by their barriers. A promoted sum must still move on every 128 products.
    yield Config(64, 64, consumers=1, step_bytes=ROW_BYTES if problem.promote else 2 * ROW_BYTES)


def _step_cycles(problem: Problem, config: Config) -> float:
    """The time for 128 bytes of K: a soft maximum of the tensor cores', TMA's and the barriers'."""
    overhead = 13 if config.ping_pong else 15.5  # In columns. Each product reads its A again.
    multiplying = config.tile_rows * (config.columns + overhead) / 32
    if problem.promote:  # The additions, which another consumer's product would partly hide.
        multiplying += 240 if config.consumers == 1 else 120
    # TMA's time goes by its requests: one for each aligned row of 128 bytes, and more for any other.
    down, across = config.cluster
    left = (config.loaded_rows or config.tile_rows) / across * (2.5 if problem.a.is_staggered else 1)
    if not config.loaded_rows:  # Rows of zeros take longer still.
        tall = down * config.tile_rows
        left += 4 * (-problem.m % tall) / (-(-problem.m // tall) * down * across)
    right = config.columns / down * (2.5 if problem.b.is_staggered else 1)
    if problem.b.is_flipped and config.columns % CHUNK:
        right *= 2
    loading = (left + right) * (1.8 if config.consumers == 1 else 1.45)
    return sum(cycles**4.5 for cycles in (multiplying, loading, 185)) ** (1 / 4.5)


def _cycles(problem: Problem, plan: Plan) -> float:
    """An estimate of the time, in cycles of a multiprocessor. Its constants are fitted to an H200's times."""
    config, parts, blocks = plan
    waves = -(
        -config.cluster_tiles(problem.batch * parts, problem.m, problem.n) * config.cluster_size // blocks
    )
    row_bytes, area = problem.k * problem.input_bytes, config.tile_rows * config.columns
    steps = -(-row_bytes // (ROW_BYTES * parts))
    working = waves * steps * _step_cycles(problem, config)
    reading = (problem.m + problem.n) * row_bytes / (16.6 * problem.multiprocessors)
    epilogue = area * (0.06 if problem.epilogue_registers <= _FEW_REGISTERS else 0.25)
    between_tiles = 0 if config.ping_pong else 0.034 * area if config.defer else epilogue
    return (
        max(working, 0.85 * reading + 0.15 * working)
        + (waves - 1) * between_tiles
        + epilogue
        + 940 * (config.cluster_size > 1)
        + (3500 + parts * max(360, problem.batch * problem.m * problem.n / 400)) * (parts > 1)
    )


@functools.lru_cache(maxsize=4096)
def choose(problem: Problem) -> Plan:
    """The plan that the model expects to be fastest."""
    plans = []
    for config in candidates(problem):
        blocks = config.cluster_size * config.cluster_tiles(problem.batch, problem.m, problem.n)
        most = max(2 * problem.multiprocessors // blocks, 1)
        if config.cluster_size <= problem.multiprocessors:
            plans += [Plan.of(problem, config, parts) for parts in _PARTS if parts <= most]
    return min(plans, key=functools.partial(_cycles, problem))
