"""The ways in which a product with 4-bit weights can divide its work."""

from dataclasses import dataclass

from tilewright.ops._products.config import CHUNK, ROW_BYTES, Config
from tilewright.ops._products.fourbit.packing import BLOCK, UNIT

WARPS = 4  # Of a consumer.
_BAND_ROWS = 2048


@dataclass(frozen=True)
class Tiling:
    """How the kernel divides the work.

    A *thin* tile has 8 or 16 rows of `a`. Each warp multiplies all of its consumer's units by its own block
    of K, with `mma.sync`. In any other, each warp has one unit, and the warpgroup uses wgmma.

    Attributes:
        rows: Those of `a` in a tile.
        units: Those of one consumer. With a gated pair, it has as many in each half.
        consumers: The consumer warpgroups.
        divides_k: Whether a thin tile's consumers take different blocks of K, rather than different units.
        cluster: The blocks of a cluster, which share the rows of `a`.
        stages: Those of the weights' pipeline, and of the one for `a`.
        resident: The blocks that fit on a multiprocessor. With two, the next kernel starts beside this one.
        swap: Whether the epilogue works on the transposed result, which is what wgmma makes.
        piece: The depth of a wgmma's operand in registers.
        is_fresh: Whether the previous kernel may have written the weights.
        paired, defer, evict: As in `Config`.
    """

    rows: int
    units: int = WARPS
    consumers: int = 2
    divides_k: bool = False
    cluster: int = 1
    stages: tuple[int, int] = (2, 2)
    resident: int = 1
    swap: bool = False
    piece: int = 64
    is_fresh: bool = False
    paired: bool = False
    defer: bool = False
    evict: str | None = None
    by_tma: bool = True

    @property
    def is_thin(self) -> bool:
        return self.rows <= UNIT

    @property
    def sides(self) -> int:
        return 1 + self.paired

    @property
    def tile_units(self) -> int:
        """Of one side."""
        return self.units * (1 if self.divides_k else self.consumers)

    @property
    def own_columns(self) -> int:
        """Those that one consumer passes to the epilogue."""
        return self.tile_units * UNIT * self.sides // self.consumers

    @property
    def scales_sums(self) -> bool:
        """Whether a thin tile has the registers to sum each block apart, and to scale that."""
        return self.units * self.sides * self.rows <= 32 * (3 - self.resident)

    @property
    def blocks(self) -> int:
        """Those of K in a stage of weights."""
        return WARPS * (self.consumers if self.divides_k else 1) if self.is_thin else 1

    @property
    def step_bytes(self) -> int:
        """Along K, in a stage of `a`."""
        return ROW_BYTES if self.rows > CHUNK else 2 * BLOCK * self.blocks

    @property
    def order(self) -> Config:
        """A block's tile, as the tile order sees it."""
        columns = self.tile_units * UNIT * self.sides
        band = _BAND_ROWS // self.rows
        return Config(self.rows, columns, 1, cluster=(1, self.cluster), band=band, paired=self.paired)

    @property
    def output(self) -> Config:
        """A consumer's part of it, as the epilogue sees it."""
        shape = (self.own_columns, self.rows) if self.swap else (max(self.rows, UNIT), self.own_columns)
        return Config(
            *shape,
            swap=self.swap,
            paired=self.paired,
            defer=self.defer,
            evict=self.evict,
            staged=not self.is_thin,
        )
