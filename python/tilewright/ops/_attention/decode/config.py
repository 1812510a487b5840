"""The tile sizes of the kernel for few queries."""

import functools
from dataclasses import dataclass, replace

from tilewright.ops._attention.checks import Form
from tilewright.ops._attention.softmax import ROWS

WIDEST = 256  # The columns of one wgmma, and so the values that one warpgroup can sum.
_SHARED_BYTES = 224 * 1024  # Of a multiprocessor, less room for barriers and for the system.


@dataclass(frozen=True)
class Config:
    """How the kernel divides the work.

    Attributes:
        dim, value_dim: The head dimensions, rounded up to multiples of 64.
        is_latent: Whether the values are the first columns of the keys, and so need no load.
        keys: The keys in one block.
        stages: The blocks in shared memory that wgmma can read.
        narrow_stages: Those that wait there in fp8; 0 for a cache of 16 bits.
        query_stages: The tiles of queries in shared memory.
        residents: The blocks of the grid that share a multiprocessor.
        by_tma: Whether TMA loads whole blocks. It is slower than a gather for smaller pages.
        is_tall: Whether a tile has rows for more than one warp.
        evict: The keys' policy in L2.
        change: What a change of jobs costs, in blocks of keys.
    """

    dim: int
    value_dim: int
    is_latent: bool
    keys: int
    stages: int
    narrow_stages: int = 0
    query_stages: int = 1
    residents: int = 1
    by_tma: bool = False
    is_tall: bool = False
    evict: str | None = None
    change: int = 1

    @property
    def key_pieces(self) -> dict[str, tuple[int, int]]:
        """The buffers that hold a block of keys: for each, its first column and its width."""
        return _pieces("k", self.dim)

    @property
    def value_pieces(self) -> dict[str, tuple[int, int]]:
        """Likewise. Each is summed by a warpgroup of its own."""
        return _pieces("k" if self.is_latent else "v", self.value_dim)

    @property
    def pieces(self) -> dict[str, tuple[int, int]]:
        return self.key_pieces | self.value_pieces


def _pieces(letter: str, dim: int) -> dict[str, tuple[int, int]]:
    return {f"{letter}{first}": (first, min(dim - first, WIDEST)) for first in range(0, dim, WIDEST)}


@functools.lru_cache(maxsize=4096)
def choose(q: Form, k: Form, v: Form, is_paged: bool, is_same_memory: bool, has_score: bool) -> Config:
    """`is_same_memory` says that k and v start at one address."""
    _, heads, queries, dim = q.shape
    steps = zip(k.strides, v.strides, k.shape, strict=True)
    is_latent = dim > WIDEST and is_same_memory and all(a == b or n == 1 for a, b, n in steps)
    config = _sizes(dim, v.shape[3], is_latent, k.dtype.itemsize == 1, has_score)
    by_tma = k.suits_tma and v.suits_tma and 0 not in k.shape and not (is_paged and k.shape[1] % config.keys)
    return replace(
        config,
        stages=config.stages if by_tma else min(config.stages, 4),  # cp.async gains more from a larger L1.
        by_tma=by_tma,
        is_tall=heads // k.shape[2 if is_paged else 1] * queries > 16,
        evict="first" if queries <= ROWS else None,
        change=2 if dim > WIDEST else 1,
    )


def _sizes(dim: int, value_dim: int, is_latent: bool, is_narrow: bool, has_score: bool) -> Config:
    dim, value_dim = (-(-n // 64) * 64 for n in (dim, value_dim))
    width = dim if is_latent else dim + value_dim
    # Where a byte needs much arithmetic, two blocks on a multiprocessor hide each other's latencies.
    residents = 2 if max(dim, value_dim) <= (128 if is_narrow else 64) else 1
    query_stages = 2 if dim * residents <= 128 else 1
    room = _SHARED_BYTES // residents - 2 * ROWS * (query_stages * dim + 64 * (value_dim > WIDEST))
    if is_narrow:
        keys = 64 if width <= 256 else 32
        stages = 2 if 8 * keys * width <= room else 1
        narrow_stages = min(room // (keys * width) - 2 * stages, 8)
        return Config(dim, value_dim, is_latent, keys, stages, narrow_stages, query_stages, residents)
    # A score function keeps three tiles of scores in registers.
    keys = 128 if width <= 128 and not has_score else 64 if 4 * 64 * width <= room else 32
    return Config(dim, value_dim, is_latent, keys, room // (2 * keys * width), 0, query_stages, residents)
