"""The passes and the tile sizes of attention's backward pass."""

import functools
from dataclasses import dataclass, replace

from tilewright.ops._attention.forward.config import padded

KEYS = 64  # Those of one consumer warpgroup.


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
        consumers: The consumer warpgroups.
        whole: Whether one consumer computes a whole block of dq. If not, they split its columns.
        ahead: How many of a query's two notes are read before the products start. Each takes 16 registers.
            With 2, dv starts as soon as the weights are known. With 0, the weights' gradient waits for them
            too, which leaves the most registers free.
    """

    gives: str
    dim: int
    value_dim: int
    rows: int = 64
    stages: int = 2
    gradient_stages: int = 2
    exchanges: int = 2
    staged: int = 256
    consumers: int = 2
    whole: bool = True
    ahead: int = 0

    @property
    def keys(self) -> int:
        """Those of a tile."""
        return KEYS * self.consumers

    @property
    def lags(self) -> bool:
        """Whether dq comes one block late. A consumer then need not wait for the others' part of it."""
        return "q" in self.gives and self.exchanges > 1


@functools.cache
def choose(
    dim: int, value_dim: int, with_queries: bool, has_score: bool, is_even: bool
) -> tuple[Config, ...]:
    """The passes. The sums of dk and dv get 128 registers together; wider ones need a pass each."""
    dim, value_dim, q = padded(dim), padded(value_dim), "q" * with_queries
    ahead = 0 if has_score else 2 if is_even else 1
    if dim == value_dim == 64 and not has_score:
        return (Config(f"{q}kv", 64, 64, stages=3, exchanges=3, consumers=3, ahead=1),)
    if dim + value_dim <= 256 and dim <= 128:
        return (Config(f"{q}kv", dim, value_dim, staged=4 * dim if with_queries else 256, ahead=ahead),)
    for_keys = Config(f"{q}k", dim, value_dim, whole=dim <= 128, ahead=min(ahead, 1))
    if dim + value_dim > 320:
        for_keys = replace(for_keys, gradient_stages=1, exchanges=1, staged=128)
    if dim + value_dim > 384 and with_queries:
        for_keys = replace(for_keys, stages=1)
    if dim + value_dim == 512 and not with_queries:
        for_keys = replace(for_keys, staged=0)
    return for_keys, Config("v", dim, value_dim)
