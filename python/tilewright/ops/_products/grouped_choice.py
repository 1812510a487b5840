"""Chooses the configuration of a grouped product from its shapes, for the host knows no group's size."""

import functools
from dataclasses import replace
from typing import NamedTuple

from tilewright.ops._products.config import BAND_ROWS, CHUNK, L2_BYTES, Config
from tilewright.ops._products.plan import Loading

_FEW_REGISTERS, _MANY_REGISTERS = 8, 32  # For an epilogue's inputs.
_WORK_FOR_TICKETS = 2**35  # Products. Clearing the counter takes a launch.
_REUSE_FOR_A_COPY = 256  # An operand that TMA cannot load is copied first if it is read this often.
_REUSE_FOR_A_GATHER = 3072  # The same for gathered rows, which cp.async loads a tenth more slowly.


class GroupedProblem(NamedTuple):
    """All that the choice depends on. `m` counts all groups' rows, or with `divides_k`, `k` does."""

    groups: int
    m: int
    n: int
    k: int
    output_bytes: int
    a: Loading
    b: Loading
    multiprocessors: int
    stores_by_tma: bool = True
    promote: bool = False
    epilogue_registers: int = 0
    is_paired: bool = False
    is_gathered: bool = False
    divides_k: bool = False

    def rows_of_tiles(self, height: int) -> int:
        """About how many there are. Each group's last one is half empty."""
        if self.divides_k:
            return self.groups * -(-self.m // height)
        groups = min(self.groups, self.m)
        return max(self.m // height + groups // 2, groups)


@functools.lru_cache(maxsize=4096)
def copies_first(problem: GroupedProblem) -> tuple[GroupedProblem, tuple[bool, bool]]:
    """Whether to copy `a` and `b` to arrays that TMA can load, and the problem that is then left."""
    size = problem.m // problem.groups
    if problem.is_gathered:
        is_slow = not problem.a.by_tma or problem.a.is_flipped
        copies_a = is_slow or (problem.n >= _REUSE_FOR_A_GATHER and size >= _REUSE_FOR_A_COPY)
    else:  # TMA cannot start at any place along the contiguous axis, as a group does.
        copies_a = problem.a.is_flipped or (not problem.a.by_tma and problem.n >= _REUSE_FOR_A_COPY)
    copies_b = not problem.b.by_tma and size >= _REUSE_FOR_A_COPY
    # Nor can it start the right half of a pair within 16 bytes.
    copies_b |= problem.is_paired and problem.b.is_flipped and problem.n % 16 > 0
    if copies_a:
        problem = problem._replace(a=Loading(), is_gathered=False)
    return problem._replace(b=Loading()) if copies_b else problem, (copies_a, copies_b)


@functools.lru_cache(maxsize=4096)
def choose_grouped(problem: GroupedProblem) -> tuple[Config, int, bool]:
    """The configuration, the size of the grid, and whether the clusters draw their tiles."""
    config = _tile(problem)
    results = problem.m * problem.n * problem.output_bytes * (problem.groups if problem.divides_k else 1)
    config = replace(
        config,
        promote=problem.promote,
        paired=problem.is_paired,
        band=BAND_ROWS // (config.tile_rows * config.cluster[0]),
        evict="first" if results > L2_BYTES else None,
    )
    clusters = problem.multiprocessors // config.cluster_size
    if problem.divides_k:
        most = config.cluster_tiles(problem.groups, problem.m, problem.n)
    else:
        most = config.cluster_tiles(1, problem.m, problem.n)
        most += config.cluster_tiles(min(problem.groups, problem.m) - 1, 1, problem.n)
    draws = config.consumers > 1 and problem.m * problem.n * problem.k >= _WORK_FOR_TICKETS
    return config.with_stages(), config.cluster_size * min(clusters, most), draws


def _tile(problem: GroupedProblem) -> Config:
    def fills(height: int, width: int, waves: float) -> bool:
        tiles = problem.rows_of_tiles(height) * -(-problem.n // width)
        return problem.n > width // 2 and tiles >= waves * problem.multiprocessors

    narrowest = CHUNK * (1 + problem.is_paired)  # So a row's sums have the same chunks in every tile.
    size = problem.m if problem.divides_k else problem.m // problem.groups
    if size <= CHUNK * 3 // 4 or not fills(128, 128, 0.75):
        return Config(64, 128 if fills(64, 128, 2) else narrowest, consumers=1)
    if not (problem.a.by_tma and problem.b.by_tma):
        return Config(64, 128)
    is_light = problem.epilogue_registers <= _FEW_REGISTERS
    is_wide = fills(128, 256, 1.5) and -problem.n % 256 <= -problem.n % 128 + problem.n // 8
    is_wide = is_wide and problem.epilogue_registers < _MANY_REGISTERS // (1 + problem.is_gathered)
    if problem.promote:
        is_wide = is_wide and is_light and not problem.is_gathered
    defer = is_light and problem.output_bytes <= 2 and problem.stores_by_tma and not problem.promote
    defer = defer and not (is_wide and problem.is_gathered)  # The producer needs those registers.
    # A cluster's blocks take the same rows, since a group's last rows may be too few for two.
    across = -(-problem.n // (256 if is_wide else 128))
    cluster = (1, 2) if not problem.is_gathered and (across % 2 == 0 or across > 16) else (1, 1)
    if problem.divides_k and problem.m % 256 == 0:
        cluster = 2, 1
    return Config(64, 256 if is_wide else 128, cluster=cluster, defer=defer)
