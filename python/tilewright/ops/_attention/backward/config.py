"""The passes and the tile sizes of attention's backward pass."""

import functools
from dataclasses import dataclass

KEYS = 64  # Those of one consumer warpgroup.
CONSUMERS = 2
TILE_KEYS = KEYS * CONSUMERS
_WIDTHS = (64, 96, 128, 192, 256)


@dataclass(frozen=True)
class Config:
    """One pass over the tiles of keys.

    Attributes:
        gives: The gradients that it computes, as some of the letters "qkv".
        dim: The width of the tiles of q and k. TMA pads narrower rows with zeros.
        value_dim: The same for v and the gradient of the output.
        rows: The queries in one block: 64 or 128.
        stages: The blocks of queries in shared memory.
        gradient_stages: The same for the gradient of the output.
        exchanges: The stages through which the consumers share the gradient of the scores.
        staged: The bytes of each row of the buffer through which a consumer's results leave.
    """

    gives: str
    dim: int
    value_dim: int
    rows: int = 64
    stages: int = 2
    gradient_stages: int = 2
    exchanges: int = 2
    staged: int = 256
    red: bool = False


def width_for(dim: int) -> int:
    return next(width for width in _WIDTHS if dim <= width)


@functools.cache
def choose(dim: int, value_dim: int, with_queries: bool, has_score: bool) -> tuple[Config, ...]:
    """The passes. The sums of dk and dv get 128 registers together; wider ones need a pass each."""
    dim, value_dim, q = width_for(dim), width_for(value_dim), "q" * with_queries
    if dim + value_dim <= 256 and dim <= 128:
        rows = 128 if dim + value_dim == 128 and not has_score else 64
        return (Config(f"{q}kv", dim, value_dim, rows),)
    for_keys = Config(f"{q}k", dim, value_dim)
    if dim + value_dim > 320:
        is_tight = with_queries and dim + value_dim > 384
        for_keys = Config(
            f"{q}k",
            dim,
            value_dim,
            64,
            1 if is_tight else 2,
            1,
            1 if with_queries else 2,
            128 if with_queries or dim + value_dim < 512 else 0,
        )
    return for_keys, Config("v", dim, value_dim)
