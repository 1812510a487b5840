"""Estimates a matrix product's time, in cycles of a multiprocessor.

`work_of` counts what a plan does, and `cycles` weighs the counts. The weights are no facts of the hardware:
`benchmarks/gemm_model.py` fits them, so that each shape's plans rank as they do on the GPU.
"""

import math
from typing import Any, NamedTuple

from tilewright.ops._products.config import CHUNK, ROW_BYTES, least_cut, strip_rows
from tilewright.ops._products.plan import Loading, Plan, Problem

_KEPT_BYTES = 25e6  # What L2 keeps if both of its halves read it.
_BOTTLENECK = 6  # The power of the soft maximum among the limits of a step.
# The fit times only plain products in 16 bits. These two were measured apart.
_PROMOTING_CYCLES = 110  # For each step, where another consumer's product hides half of the additions.
_HEAVY_EPILOGUE = 8.4  # Times a plain one.
_WITHOUT_TMA = 8  # Times the requests. It is a guess, which spreads such a product over many blocks.


class Weights(NamedTuple):
    """Cycles for each unit of the count in `Work` that has the same name, unless a comment says otherwise."""

    launch: float = 3420
    is_clustered: float = 865
    is_alone_on_chip: float = 294
    multiplying: float = 0.862
    starting: float = 10.8
    starting_alone: float = 9.5
    fetching: float = 0.601
    requests: float = 0.782
    staggered: float = 1.25  # Requests.
    straddling: float = 0.615  # Requests.
    misses: float = 0.315
    lone: float = 1.54
    is_late: float = 222
    is_late_shared: float = 853
    sparse_size: float = 0.000218
    given_alone: float = 0.123
    serving: float = 0.913
    latency: float = 1570
    barriers: float = 178
    boxes: float = 11.6
    releases: float = 18.3
    own_zeros: float = 2.36
    shared_zeros: float = 7.71
    strips: float = 15.5
    all_zeros: float = 0.129
    short_rows: float = 0.0676
    own_short_rows: float = 0.933
    crowding: float = 0.146
    heat: float = 0.116  # The share by which the clock falls with all tensor cores busy.
    traffic_heat: float = 0.197  # The same for all of L2's bandwidth, in a long product.
    size: float = 0.000379
    shared_size: float = 8.1e-05
    reread: float = 0.000112
    streamed_size: float = 0.000141
    narrow_size: float = 1.42e-05
    staggered_size: float = 2.18e-05
    written: float = 6.74e-05
    first_stage: float = 1.58
    area: float = 0.0489
    own_area: float = 0.0377
    chunks: float = 112
    last_written: float = 0.000108
    tiles: float = 573
    hidden_area: float = 0.0124
    hidden_chunks: float = 48.6
    exposed_area: float = 0.0551
    is_shared: float = 2080
    given_area: float = 0.0357
    added_area: float = 0.0119
    all_given: float = 0.000924
    is_streamed: float = 449
    overlap: float = 3.44  # The power of the soft maximum of working and reading.


class Work(NamedTuple):
    """What a plan does. The counts of a step are for 128 bytes along K, and an area is in elements."""

    steps: float  # Of the block that has the most.
    edge_share: float  # Of those, in tiles at an edge.
    occupancy: float  # The steps of all blocks, as a share of what they could take in that time.
    multiplying: float  # The tensor cores' cycles.
    promoting: float
    starting: float  # Each instruction must first read its A.
    starting_alone: float
    fetching: float  # Rows of 128 bytes that the tensor cores read from shared memory.
    requests: float  # Those that TMA makes.
    staggered: float  # Of these, the ones that start in the middle of a sector.
    straddling: float  # The ones that cross from one line of 128 bytes into the next.
    misses: float  # The ones that go to memory.
    lone: float  # The ones that no neighbouring multiprocessor makes as well, times the occupancy.
    latency: float  # One over the steps that the pipeline holds.
    barriers: float
    boxes: float
    releases: float
    own_zeros: float  # Rows that TMA fills with zeros in a tile at an edge.
    shared_zeros: float  # The same, in a multicast.
    strips: float
    all_zeros: float  # The same in all blocks together.
    short_rows: float  # Requests of all blocks that end in zeros, where K is not contiguous.
    own_short_rows: float
    crowding: float  # Requests of all blocks for the same few lines.
    size: float  # The operands' bytes.
    shared_size: float  # Those of the larger, if several clusters read each part of it.
    reread: float
    streamed_size: float  # Those that are read at two times, because of stream-K.
    narrow_size: float  # Those that are read in runs of 128 bytes or fewer.
    staggered_size: float
    written: float
    first_stage: float  # Its rows.
    area: float  # Of the last epilogue.
    own_area: float
    chunks: float
    last_written: float  # The bytes that all blocks store at the end.
    tiles: float  # Those that a block finishes before its last.
    hidden_area: float
    hidden_chunks: float
    exposed_area: float
    is_clustered: float
    is_alone_on_chip: float  # Whether the next kernel must wait for its shared memory.
    is_late: float  # Whether it finds too few free multiprocessors besides.
    is_late_shared: float
    sparse_size: float
    given_alone: float
    is_shared: float
    is_streamed: float
    given_area: float
    added_area: float
    all_given: float


FITTED = Weights()


class _Side(NamedTuple):
    """How one operand is loaded in a step."""

    requests: float
    staggered: float
    straddling: float
    boxes: float
    edge_share: float
    zeros: float
    all_zeros: float  # For each tile.
    short_rows: float
    strips: float
    crowding: float


def _side(loading: Loading, depth_bytes: int, extent: int, rows: int, tiles: int, sharers: int) -> _Side:
    """`tiles` of `rows` rows cover the extent, or more than cover it in a cluster."""
    boxes = rows // math.gcd(rows, CHUNK) if loading.is_flipped else 1
    requests = (
        (CHUNK * boxes if loading.is_flipped else rows) / sharers * (1 if loading.by_tma else _WITHOUT_TMA)
    )
    strip, spare = strip_rows(rows, loading.is_flipped), -extent % rows
    is_cut = strip and spare >= least_cut(rows, strip)
    zeros = spare % strip if is_cut else spare
    outside = 0 if strip else rows * (tiles + extent // -rows)
    return _Side(
        requests,
        requests * loading.is_staggered,
        requests * ((2 * extent if loading.is_flipped else depth_bytes) % ROW_BYTES > 0),
        boxes,
        (spare + outside > 0) / tiles,
        0 if loading.is_flipped else max(zeros, outside) / sharers,
        (zeros + outside) / (tiles * sharers) * (not loading.is_flipped),
        CHUNK / sharers * (loading.is_flipped and zeros + outside > 0),
        -((spare - rows) // strip) if is_cut else 0,
        CHUNK / (extent * sharers) if loading.is_flipped else 0,
    )


def _lone_share(readers: int) -> float:
    """The card merges requests for one line within each of its eight groups of multiprocessors."""
    return 8 / readers * (1 - (7 / 8) ** readers)


def work_of(problem: Problem, plan: Plan) -> Work:
    config, blocks, division = plan
    problem, (down, across), height, width = (
        problem.seen_by(config),
        config.cluster,
        config.tile_rows,
        config.columns,
    )
    rows, columns = -(-problem.m // (down * height)), -(-problem.n // (across * width))
    count, clusters, depth = (
        problem.batch * rows * columns,
        blocks // (down * across),
        config.step_bytes / ROW_BYTES,
    )
    whole, each = -((division.tiles - count) // clusters), problem.steps(config)
    steps = whole * each + (division.share if division.tiles else 0)
    busy = count * each * down * across / steps
    tiles = max(whole + (division.tiles > 0) * -(-division.share // division.span), 1)
    a, b = (
        _side(problem.a, problem.k * problem.input_bytes, problem.m, height, rows * down, across),
        _side(problem.b, problem.k * problem.input_bytes, problem.n, width, columns * across, down),
    )

    row_bytes = problem.batch * problem.k * problem.input_bytes
    size, bands = row_bytes * (problem.m + problem.n), -(-rows // config.band)
    larger, readers, run = (problem.a, columns, height) if problem.m > problem.n else (problem.b, rows, width)
    evicted = size / (size + _KEPT_BYTES)
    written = problem.batch * problem.m * problem.n * problem.output_bytes

    area, chunks = height * width, len(config.widths) * config.rows / CHUNK
    epilogue = 1 if problem.is_light else _HEAVY_EPILOGUE
    is_exposed = not (config.defer or config.ping_pong)
    is_streamed = division.span % division.share > 0
    givers = (division.span - 1) // division.share + (is_streamed and division.share > division.span)
    giving = (clusters if is_streamed else division.tiles * givers) * down * across
    return Work(
        steps=steps * depth,
        edge_share=max(a.edge_share, b.edge_share, (a.edge_share + b.edge_share > 0) / tiles),
        occupancy=busy / problem.multiprocessors,
        multiplying=area / 32,
        promoting=problem.promote * _PROMOTING_CYCLES * (1 + (config.consumers == 1)),
        starting=height / 32 * (not config.ping_pong),
        starting_alone=height / 32 * (config.consumers == 1 or config.ping_pong),
        fetching=height / CHUNK * (CHUNK + width),
        requests=a.requests + b.requests,
        staggered=a.staggered + b.staggered,
        straddling=a.straddling + b.straddling,
        misses=size / (ROW_BYTES * busy * steps * depth),
        lone=(a.requests * _lone_share(columns) + b.requests * _lone_share(rows))
        * busy
        / problem.multiprocessors,
        is_late=config.resident == 1 and 2 * blocks > problem.multiprocessors,
        is_late_shared=config.resident == 1 and 2 * blocks > problem.multiprocessors and division.tiles > 0,
        sparse_size=size * evicted * (1 - busy / problem.multiprocessors),
        given_alone=config.rows * width * givers,
        latency=1 / ((config.stages - 1) * depth),
        barriers=1 / depth,
        boxes=a.boxes + b.boxes,
        releases=config.consumers * down * across / depth,
        own_zeros=max(a.zeros * (across == 1), b.zeros * (down == 1)),
        shared_zeros=max(a.zeros * (across > 1), b.zeros * (down > 1)),
        strips=max(a.strips, b.strips),
        all_zeros=(a.all_zeros + b.all_zeros) * busy,
        short_rows=(a.short_rows / (rows * down) + b.short_rows / (columns * across)) * busy,
        own_short_rows=max(a.short_rows, b.short_rows),
        crowding=(a.crowding + b.crowding) * busy,
        size=size,
        shared_size=size * (readers > 1),
        reread=row_bytes * problem.n * (bands - 1) * evicted,
        streamed_size=size * evicted * is_streamed * (readers > 1) * division.tiles / count,
        narrow_size=size * ((run if larger.is_flipped else CHUNK * depth) <= CHUNK),
        staggered_size=size * larger.is_staggered,
        written=written,
        first_stage=(height + width) * depth,
        area=area * epilogue,
        own_area=config.rows * width * epilogue,
        chunks=chunks * (1 + config.defer),
        last_written=written
        * min((count - 1) % clusters + 1 if not is_streamed else clusters, count)
        / count,
        tiles=(tiles - 1) * (not config.ping_pong),
        hidden_area=(tiles - 1) * area * config.defer,
        hidden_chunks=(tiles - 1) * chunks,
        exposed_area=(tiles - 1) * area * epilogue * is_exposed,
        is_clustered=down * across > 1,
        is_alone_on_chip=config.resident == 1,
        is_shared=division.tiles > 0,
        is_streamed=is_streamed,
        given_area=area * (division.tiles > 0),
        added_area=area * givers,
        all_given=area * giving,
    )


def _soft_maximum(power: Any, *times: Any) -> Any:
    return sum([(time / 1000 + 1e-3) ** power for time in times]) ** (1 / power) * 1000


def cycles(work: Work, weights: Weights = FITTED) -> Any:
    """It is all arithmetic, so the fit can pass tensors for the counts and the weights."""

    def total(*names: str) -> Any:
        return sum([getattr(work, name) * getattr(weights, name) for name in names])

    multiplying = total("multiplying", "starting", "starting_alone") + work.promoting
    requests = work.requests + total("staggered", "straddling")
    loading, serving = (
        requests * weights.requests + total("misses"),
        requests * work.occupancy * weights.serving + total("lone"),
    )
    issuing = total("barriers", "boxes", "releases")
    others = _soft_maximum(
        _BOTTLENECK,
        multiplying,
        serving,
        total("fetching"),
        total("latency"),
        total("all_zeros", "short_rows", "crowding"),
    )
    inside = _soft_maximum(_BOTTLENECK, others, loading, issuing)
    at_edge = _soft_maximum(
        _BOTTLENECK,
        others,
        loading + total("own_zeros", "shared_zeros", "own_short_rows"),
        issuing + total("strips"),
    )
    step = inside + work.edge_share * (at_edge - inside)
    working = work.steps * step
    heat = weights.heat * work.occupancy * work.multiplying + weights.traffic_heat * serving * working / (
        working + 2e5
    )
    working = working + work.steps * heat + total("tiles", "hidden_area", "hidden_chunks", "exposed_area")
    reading = total(
        "size",
        "shared_size",
        "reread",
        "streamed_size",
        "narrow_size",
        "sparse_size",
        "staggered_size",
        "written",
    )
    return (
        weights.launch
        + total("is_clustered", "is_late", "is_late_shared", "is_alone_on_chip", "first_stage")
        + _soft_maximum(weights.overlap, working, reading)
        + total("is_shared", "is_streamed", "given_area", "added_area", "given_alone", "all_given")
        + total("area", "own_area", "chunks", "last_written")
    )
