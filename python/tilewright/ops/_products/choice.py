"""Lists the configurations that suit a matrix product, and chooses a plan with no search on the GPU."""

import functools
from dataclasses import replace

from tilewright.ops._products.config import BAND_ROWS, CHUNK, ROW_BYTES, Config
from tilewright.ops._products.model import cycles, work_of
from tilewright.ops._products.plan import Plan, Problem

_MANY_REGISTERS = 64  # For an epilogue's inputs.
_SHORT_STEP_ROWS = 176  # Of both operands. The steps of smaller tiles are bound by their barriers.
_MOST_PARTS = 64  # Into which a tile may be cut.
_MOST_SHARED_WAVES = 8  # Past these, the last wave matters too little.
_FEWEST_STREAMED_STEPS = 16

_DOWN, _ACROSS = (2, 1), (1, 2)
# Each costs a compilation when M first meets it. A swapped tile has M along its columns.
_TILES = (
    *(Config(64, columns, consumers=1, resident=2, swap=True) for columns in (16, 32, 64)),
    *(Config(64, columns, consumers=1, swap=True) for columns in (16, 32, 48, 80, 112)),
    *(Config(64, columns, swap=True) for columns in (16, 32, 64, 80)),
    *(Config(64, columns, cluster=_ACROSS, swap=True) for columns in (64, 96, 112, 128, 176, 192)),
    *(Config(64, columns, cluster=_DOWN, swap=True) for columns in (64, 144, 160, 176, 192, 208, 224, 240)),
    *(Config(64, 128, consumers=3, cluster=cluster, swap=True) for cluster in (_DOWN, _ACROSS)),
    Config(128, 160, cluster=_ACROSS, swap=True),
    *(Config(64, columns, consumers=1) for columns in (32, 64)),
    *(Config(64, columns, consumers=1, cluster=_DOWN) for columns in (96, 128)),
    *(Config(64, columns, consumers=1, cluster=_ACROSS) for columns in (64, 128)),
    *(Config(64, columns, cluster=_ACROSS) for columns in (96, 128, 192, 256)),
    *(Config(64, columns, cluster=_DOWN) for columns in (128, 144, 176, 192, 224, 256)),
    Config(64, 192, consumers=3, cluster=_ACROSS),
    Config(128, 128, ping_pong=True, cluster=_ACROSS),
)
_PROMOTED_TILES = (Config(64, 128), Config(64, 128, cluster=_DOWN), Config(128, 128, cluster=_ACROSS))
_TILES_WITHOUT_TMA = (Config(64, 128), Config(64, 64), Config(64, 64, consumers=1))


def candidates(problem: Problem) -> list[Config]:
    """The configurations that suit the problem's types, strides and epilogue."""
    by_tma = problem.a.by_tma and problem.b.by_tma
    tiles = _TILES + _PROMOTED_TILES * problem.promote if by_tma else _TILES_WITHOUT_TMA
    configs = dict.fromkeys(_adapted(problem, tile, by_tma) for tile in tiles)
    return [
        config
        for config in configs
        if config.cluster_size <= problem.multiprocessors and _fits_registers(problem, config)
    ]


def _adapted(problem: Problem, tile: Config, by_tma: bool) -> Config:
    """The nearest configuration that can make this product."""
    keeps_chunks = problem.has_row_sums and problem.batch_invariant  # Rows are added up chunk by chunk.
    may_swap = problem.may_swap and problem.stores_by_tma and not keeps_chunks
    swap = tile.swap and may_swap and not (problem.is_paired and problem.b.is_flipped)
    # TMA moves whole swizzles of a flipped operand, and of each half of a pair.
    is_flipped = (problem.a if swap else problem.b).is_flipped
    step = 32 if is_flipped and tile.columns > 16 else 16
    if problem.has_block_scales:  # Each run of columns with one scale takes registers.
        step = CHUNK
    if keeps_chunks or (problem.is_paired and is_flipped and not swap):
        step = CHUNK * (1 + problem.is_paired)
    columns = max(tile.columns + -tile.columns % step, 16 if swap else 32)
    # A sum of fp8 products is cut short at each instruction, so even steps of zeros could change its bits.
    keeps_steps = problem.promote or (problem.batch_invariant and problem.input_bytes == 1) or not by_tma
    is_short = tile.tile_rows + columns <= (_SHORT_STEP_ROWS if tile.resident == 1 else 96)
    may_defer = problem.is_light and problem.output_bytes <= 2 and not problem.promote and by_tma
    return replace(
        tile,
        columns=columns,
        swap=swap,
        band=BAND_ROWS // (tile.tile_rows * tile.cluster[0]),
        step_bytes=ROW_BYTES * (1 + (is_short and not keeps_steps)),
        defer=may_defer and (tile.rows, tile.consumers) == (CHUNK, 2) and columns in (128, 192, 256),
    )


def _fits_registers(problem: Problem, config: Config) -> bool:
    area, is_plain = config.rows * config.columns // CHUNK, problem.epilogue_registers == 0
    # Narrow accesses take an address for each element.
    is_crowded = not problem.is_light and (problem.n % 8 > 0 or not problem.stores_by_tma)
    if area > (192 if config.consumers == 3 else 320):  # `_adapted` has widened it.
        return False
    if config.resident > 1:
        return area <= 64 and problem.is_light and problem.stores_by_tma and not problem.promote
    if config.consumers == 3 and area <= 128:
        return is_plain if problem.promote else problem.is_light
    if config.consumers == 3 or area > 256:
        return is_plain and problem.stores_by_tma and not problem.promote
    if problem.promote:
        return area <= 128 or (
            area == 256 and problem.is_light and problem.stores_by_tma and not config.ping_pong
        )
    if config.rows > CHUNK:
        return not is_crowded and problem.epilogue_registers < _MANY_REGISTERS
    if area > 192:
        return not is_crowded and (problem.is_light or (area == 256 and not config.swap))
    return True


def plans_for(problem: Problem, config: Config) -> list[Plan]:
    """The ways to divide the work that are worth an estimate."""
    plans, seen = [Plan.of(problem, config)], problem.seen_by(config)
    if config.ping_pong or problem.batch_invariant:
        return plans
    slots, steps = problem.multiprocessors // config.cluster_size, problem.steps(config)
    waves, rest = divmod(config.cluster_tiles(seen.batch, seen.m, seen.n), slots)
    if rest and waves < _MOST_SHARED_WAVES and 4 * slots * steps < 2**31:
        most = min(slots // rest, steps // 2, _MOST_PARTS)
        counts = sorted({most, most * 2 // 3, most // 2, most // 4} - {0, 1})
        plans += [Plan.of(problem, config, parts) for parts in counts]
        if steps >= _FEWEST_STREAMED_STEPS and (waves or 4 * rest > slots):
            plans.append(Plan.of(problem, config, streamed_waves=2))
    return list(dict.fromkeys(plans))


@functools.lru_cache(maxsize=4096)
def choose(problem: Problem) -> Plan:
    """The plan that the model expects to be fastest."""
    plans = [plan for config in candidates(problem) for plan in plans_for(problem, config)]
    return min(plans, key=lambda plan: cycles(work_of(problem, plan)))
