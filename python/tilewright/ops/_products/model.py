"""Estimates a matrix product's time, in cycles of a multiprocessor.

The constants are no facts of the hardware. They are fitted so that each shape's plans rank as they do on an
H100 and an H200.
"""

from tilewright.ops._products.config import CHUNK, ROW_BYTES, Config
from tilewright.ops._products.plan import Plan, Problem

_KEPT_BYTES = 45e6  # What L2 keeps from one call to the next.
_LONG_CYCLES = 5e5  # Longer products run at the card's power limit, where multicasting saves power.


def _soft_maximum(power: float, *times: float) -> float:
    return float(sum(time**power for time in times) ** (1 / power))


def _working(problem: Problem, plan: Plan, rows: int, columns: int, waves: float) -> float:
    """The time of a block's steps, each over 128 bytes of K. `rows` and `columns` count clusters' tiles."""
    config, blocks, _ = plan
    (down, across), is_alone = config.cluster, config.consumers == 1
    overhead = 6 if config.ping_pong else 16.9 if is_alone else 11.7  # In columns. Each product reads its A.
    multiplying = config.tile_rows * (config.columns + overhead) / 32
    if problem.promote:  # The additions, which another consumer's product would partly hide.
        multiplying += 220 if is_alone else 110

    # TMA's time goes by its requests: one for each aligned row of 128 bytes, and more for any other.
    left = config.tile_rows / across * (2.2 if problem.a.is_staggered else 1)
    right = config.columns / down * (2.2 if problem.b.is_staggered else 1)
    if problem.b.is_flipped and config.columns % CHUNK:
        right *= 1.9
    loading = (left + right) * (1.24 if is_alone else 2.05)
    serving = 1.7 * (left + right) * blocks / problem.multiprocessors  # L2 answers all of them.

    barriers = ROW_BYTES / config.step_bytes
    step = _soft_maximum(6, loading, multiplying, serving, 140 * barriers) + 64 * barriers
    total = waves * problem.steps(config) / barriers * step
    return total * (1.04 if total > _LONG_CYCLES and config.cluster_size == 1 else 1)


def _reading(problem: Problem, config: Config, rows: int, columns: int) -> float:
    """The time for the operands to arrive from memory."""
    row_bytes = problem.batch * problem.k * problem.input_bytes
    # What several clusters read may lie in both halves of L2.
    is_kept = row_bytes * (problem.m * min(columns, 2) + problem.n * min(rows, 2)) <= _KEPT_BYTES
    size, (down, across) = (problem.m + problem.n) * row_bytes, config.cluster
    # It is best if each part of the larger operand has one reader, and the smaller one is not multicast.
    readers, other_sharers = (columns, down) if problem.m > problem.n else (rows, across)
    waste = 1 + 0.28 * (readers > 1 and 2 * size > _KEPT_BYTES) + 0.18 * (other_sharers > 1)
    return size * (0.52 if is_kept else 1) * waste / (15 * problem.multiprocessors)


def cycles(problem: Problem, plan: Plan) -> float:
    """The estimate, but for the launch, which all plans share."""
    config, blocks, division = plan
    problem = problem.seen_by(config)
    rows, columns = config.cluster_tiles(1, problem.m, 1), config.cluster_tiles(1, 1, problem.n)
    waves = -(-(problem.batch * rows * columns - division.tiles) * config.cluster_size // blocks)
    waves += division.share / problem.steps(config) * (division.tiles > 0)
    working, reading = _working(problem, plan, rows, columns, waves), _reading(problem, config, rows, columns)
    area = config.tile_rows * config.columns
    epilogue = (0.048 * area + 0.02 * config.rows * config.columns) * (1 if problem.is_light else 8.4)
    between_tiles = 0 if config.ping_pong else 0.011 * area if config.defer else epilogue
    return (
        _soft_maximum(2.4, working, reading)
        + max(waves - 1, 0) * between_tiles
        + epilogue
        + 2000 * (config.cluster_size > 1)
        + (3000 + area / 16 * -(-division.span // division.share)) * (division.tiles > 0)
    )
