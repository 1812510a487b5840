"""The tile sizes of attention."""

from dataclasses import dataclass

ROWS = 64  # The queries of one consumer warpgroup.
_SHARED_BYTES = 225 * 1024  # What a block may use, less room for barriers and for converting the output.


@dataclass(frozen=True)
class Config:
    """How the kernel divides the work.

    Attributes:
        dim: The head dimension.
        keys: The keys in one block.
        consumers: The consumer warpgroups.
        turns: Whether they take turns at the tensor cores.
        stages: The blocks of keys, and of values, in shared memory.
        staged: Whether the output leaves through a buffer of its own, by TMA.
    """

    dim: int
    keys: int
    consumers: int = 2
    turns: bool = True
    stages: int = 2
    staged: bool = True

    @property
    def tile_rows(self) -> int:
        return ROWS * self.consumers

    @property
    def takes_huge_scores(self) -> bool:
        """That needs a factor for each row, which costs 2% to 6% where the softmax sets the pace."""
        return self.dim >= 128

    @property
    def query_stages(self) -> int:
        """Two if they fit, so that the next tile's queries are there in time."""
        rows = 2 * self.stages * self.keys + (2 + self.staged) * self.tile_rows
        return 2 if 2 * self.dim * rows <= _SHARED_BYTES else 1


# Chosen by timing. Larger tiles waste more at the ends and on the diagonal, which only length makes up for.
_USUAL = {
    64: Config(64, 128),
    96: Config(96, 128),
    128: Config(128, 128, turns=False),
    192: Config(192, 96, staged=False),
    256: Config(256, 64, staged=False),
}
# By head dimension and whether it is causal: the least length, and what is faster from there on.
_LARGER = {
    (64, False): (512, Config(64, 128, consumers=3)),
    (64, True): (1536, Config(64, 128, consumers=3)),
    (96, False): (2048, Config(96, 96, consumers=3)),
    (128, False): (8192, Config(128, 160, turns=False)),
    (256, True): (16384, Config(256, 64, turns=False, staged=False)),
}
HEAD_DIMENSIONS = tuple(_USUAL)


def choose(dim: int, causal: bool, length: int) -> Config:
    """`length` is that of the queries or of the keys, whichever is less."""
    least, larger = _LARGER.get((dim, causal), (0, _USUAL[dim]))
    return larger if length >= least else _USUAL[dim]
