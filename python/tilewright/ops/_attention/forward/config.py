"""The tile sizes of attention's forward pass."""

from dataclasses import dataclass, replace

from tilewright.ops._attention.softmax import ROWS

HEAD_DIMENSIONS = (64, 96, 128, 192, 256)  # TMA pads any other with zeros.
STAGES = 2  # The blocks of keys, and of values, in shared memory.
_SHARED_BYTES = 226 * 1024  # What a block may use, less room for barriers.


@dataclass(frozen=True)
class Config:
    """How the kernel divides the work.

    Attributes:
        dim: The head dimension of queries and keys, padded.
        value_dim: That of values.
        keys: The keys in one block.
        consumers: The consumer warpgroups.
        turns: Whether they take turns at the tensor cores.
        staged: The columns of the buffer through which the output leaves by TMA. With 0 it is stored plainly.
        holds_queries: Whether the queries move to registers, which spares shared memory's bandwidth.
        skips: Whether a consumer passes over the blocks that only the others see.
        lazy: Whether rows keep their maximum while they can, so that most turns do not scale the sum.
        waits_late: Whether the wait for the values comes after the scores have been started.
        reserved: The bytes of shared memory that a producer needs for itself.
    """

    dim: int
    value_dim: int
    keys: int
    consumers: int = 2
    turns: bool = True
    staged: int = 0
    holds_queries: bool = False
    skips: bool = False
    lazy: bool = False
    waits_late: bool = False
    reserved: int = 0

    @property
    def tile_rows(self) -> int:
        return ROWS * self.consumers

    @property
    def takes_huge_scores(self) -> bool:
        """That needs a factor for each row, which costs 2% to 6% where the softmax sets the pace."""
        return self.dim >= 128

    @property
    def query_stages(self) -> int:
        """For each consumer. Two if they fit, so that the next tile's queries are there in time."""
        return 2 if self.spare_bytes >= 2 * self.tile_rows * self.dim and not self.holds_queries else 1

    @property
    def frees_queries_early(self) -> bool:
        """With one stage, right after the last scores. That puts a branch into every turn."""
        return self.query_stages == 1 and not self.holds_queries

    @property
    def spare_bytes(self) -> int:
        """Of shared memory, with one stage of queries."""
        blocks = STAGES * self.keys * (self.dim + self.value_dim)
        return _SHARED_BYTES - self.reserved - 2 * (blocks + self.tile_rows * (self.dim + self.staged))


# Chosen by timing. Larger tiles waste more at the ends and on the diagonal, which only length makes up for.
_USUAL = {
    64: Config(64, 64, 128, staged=64),
    96: Config(96, 96, 128, staged=96),
    128: Config(128, 128, 128, turns=False, staged=128, lazy=True, waits_late=True),
    192: Config(192, 192, 96, staged=64, lazy=True),
    256: Config(256, 256, 64, staged=128, lazy=True),
}
_THREE = Config(64, 64, 128, consumers=3, staged=64, skips=True)
_HELD = replace(_USUAL[128], holds_queries=True)
# By head dimension and whether it is causal: each least length, falling, and what is faster from there on.
_LARGER = {
    (64, False): {8192: replace(_THREE, skips=False, waits_late=True), 1: _THREE},
    (64, True): {1: _THREE},
    (96, False): {2048: Config(96, 96, 96, consumers=3, staged=96)},
    (128, False): {8192: replace(_USUAL[128], keys=160), 1: _HELD},
    (128, True): {1: replace(_HELD, skips=True)},
    (256, True): {1: replace(_USUAL[256], skips=True)},
}


def padded(dim: int) -> int:
    return next(size for size in HEAD_DIMENSIONS if size >= dim)


def choose(dim: int, value_dim: int, causal: bool, length: int) -> Config:
    """`length` is how many keys a query typically sees, or 0 for the tiles that leave most registers."""
    dim, value_dim = padded(dim), padded(value_dim)
    if dim != value_dim:
        config = replace(_USUAL[max(dim, value_dim)], dim=dim, value_dim=value_dim, staged=value_dim)
        return fitted(replace(config, keys=128) if value_dim <= 128 else config)
    larger = _LARGER.get((dim, causal), {})
    return next((config for least, config in larger.items() if length >= least), _USUAL[dim])


def fitted(config: Config) -> Config:
    """Gives up the output's buffer, and then keys, until the rest fits in shared memory."""
    for staged in (config.staged, 64 if config.value_dim % 64 == 0 else 0):
        if staged <= config.staged and (smaller := replace(config, staged=staged)).spare_bytes >= 0:
            return smaller
    if config.keys > 64:
        return fitted(replace(config, keys=config.keys - 32))
    return replace(config, staged=0)
