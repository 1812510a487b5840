"""Lists the configurations that suit a matrix product, and chooses one with no search on the GPU."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

from tilewright.ops._products.config import CHUNK, ROW_BYTES, Config
from tilewright.ops._products.model import cycles, work_of
from tilewright.ops._products.plan import Plan, Problem

_MANY_REGISTERS = 64  # For an epilogue's inputs.
_BAND_ROWS = 2048  # The tiles that 132 multiprocessors have in flight then form about a square.
_MOST_PARTS = 64  # Into which a tile may be cut.
_FEWEST_STREAMED_STEPS = 16
_CLUSTERS = ((1, 1), (2, 1), (1, 2))
_MOST_FITTED_WAVES = 8  # Past these, the last wave and the edge matter less than deferred stores.


def _is_crowded(problem: Problem) -> bool:
    """Whether an epilogue's narrow accesses leave no registers for the largest tiles."""
    return not problem.is_light and (problem.n % 8 > 0 or not problem.stores_by_tma)


def candidates(problem: Problem) -> Iterator[Config]:
    """The configurations that suit the problem's types, strides and epilogue."""
    if not (problem.a.by_tma and problem.b.by_tma):
        yield from (Config(64, 128), Config(64, 64), Config(64, 64, consumers=1))
        return
    yield from usual_candidates(problem)
    has_room = problem.epilogue_registers == 0 if problem.promote else problem.is_light
    is_crowded = _is_crowded(problem) or 2 * problem.epilogue_registers >= _MANY_REGISTERS
    swaps = (False, True) if problem.may_swap and problem.stores_by_tma else (False,)
    for swap, consumers, cluster in itertools.product(swaps, (1, 2, 3)[: 2 + has_room], _CLUSTERS):
        widest = 128 if problem.promote or consumers == 3 else 192 if is_crowded else 256
        band = _BAND_ROWS // (CHUNK * consumers * cluster[0])
        tile = Config(CHUNK, widest, consumers, cluster=cluster, band=band, swap=swap)
        yield from _fitted(problem.seen_by(tile), tile)


def _suits_epilogue(problem: Problem, config: Config) -> bool:
    """A pair's halves are loaded apart, each in whole swizzles. Each run of columns with one scale takes registers."""
    if problem.has_block_scales and config.columns % CHUNK:
        return False
    if problem.has_row_sums and problem.batch_invariant:  # They are made chunk by chunk.
        return not config.swap and config.columns % (CHUNK * (1 + problem.is_paired)) == 0
    if not problem.is_paired:
        return True
    if config.swap:
        return not problem.b.is_flipped
    return config.columns % (2 * CHUNK if problem.b.is_flipped else 16) == 0


def usual_candidates(problem: Problem) -> Iterator[Config]:
    """Those whose tiles do not follow from the shape."""
    is_light, tiles = problem.is_light, [Config(64, 128), Config(64, 64)]
    if problem.promote:
        tiles += [Config(64, 128, consumers=3)] * (problem.epilogue_registers == 0)
        tiles += [Config(64, 256), Config(128, 128)] * (is_light and problem.stores_by_tma)
    else:
        defer = is_light and problem.output_bytes <= 2
        widths = (
            (256, 224, 192, 160, 128) if is_light else (192, 128) if _is_crowded(problem) else (256, 192, 128)
        )
        tiles = [*(Config(64, n, defer=defer) for n in widths), Config(64, 64)]
        tiles += [Config(64, 128, consumers=3)] * (is_light and problem.m <= 384)  # It may waste fewer rows.
        tiles += [Config(128, 192)] * (problem.epilogue_registers == 0 and problem.stores_by_tma)
        if not _is_crowded(problem) and problem.epilogue_registers < _MANY_REGISTERS:  # Rows take addresses.
            tiles.append(Config(128, 128, defer=defer))
            yield Config(128, 128, ping_pong=True, cluster=(1, 2), band=_BAND_ROWS // 128)
    for tile, cluster in itertools.product(tiles, _CLUSTERS):
        if tile.columns > CHUNK or cluster != (1, 2):
            yield replace(tile, cluster=cluster, band=_BAND_ROWS // (tile.tile_rows * cluster[0]))
    yield Config(64, 128, consumers=1)
    # The shortest steps are bound by their barriers. A promoted sum must still move on every 128 products.
    yield Config(64, 64, consumers=1, step_bytes=ROW_BYTES if problem.promote else 2 * ROW_BYTES)


def _fitted(problem: Problem, widest: Config) -> Iterator[Config]:
    """Narrower tiles, which cover the columns with little to spare and fill their last wave."""
    down, across = widest.cluster
    slots = problem.multiprocessors // widest.cluster_size
    rows, least = widest.cluster_tiles(problem.batch, problem.m, 1), widest.cluster_tiles(1, 1, problem.n)
    if not slots or (waves := -(-rows * least // slots)) > _MOST_FITTED_WAVES:
        return
    # The tiles across that fill these waves or one more, or one wave if K is split.
    counts = {least, *(int(share * slots / rows) for share in (waves, waves + 1, 1 / 2, 1 / 3, 1 / 4))}
    # TMA moves whole swizzles of a flipped B, multicasts eight rows at least, and stores 16 bytes at least.
    step = CHUNK if problem.b.is_flipped else 16 if down > 1 or problem.output_bytes == 1 else 8
    widths = {step * -(-problem.n // (count * across * step)) for count in counts if count >= least}
    yield from (replace(widest, columns=width) for width in sorted({max(width, 32) for width in widths}))


def plans_for(problem: Problem, config: Config) -> set[Plan]:
    """The ways to divide the work that are worth an estimate."""
    plans, seen = {Plan.of(problem, config)}, problem.seen_by(config)
    if config.ping_pong or problem.batch_invariant:
        return plans
    slots, steps = problem.multiprocessors // config.cluster_size, problem.steps(config)
    waves, rest = divmod(config.cluster_tiles(seen.batch, seen.m, seen.n), slots)
    if rest and waves < _MOST_FITTED_WAVES and steps * (rest + slots) < 2**31:
        most = min(slots // rest, steps // 2, _MOST_PARTS)
        plans |= {
            Plan.of(problem, config, parts)
            for parts in {most, most * 2 // 3, most // 2, most // 4}
            if parts > 1
        }
        if steps >= _FEWEST_STREAMED_STEPS and (waves or 4 * rest > slots):
            plans.add(Plan.of(problem, config, streamed_waves=2))
    return plans


@functools.lru_cache(maxsize=4096)
def choose(problem: Problem) -> Plan:
    """The plan that the model expects to be fastest."""
    plans = [
        plan
        for config in candidates(problem)
        if config.cluster_size <= problem.multiprocessors and _suits_epilogue(problem, config)
        for plan in sorted(plans_for(problem, config), key=lambda plan: plan.division)
    ]
    return min(plans, key=lambda plan: cycles(work_of(problem, plan)))
