"""The ways in which a product with 4-bit weights can divide its work."""

from dataclasses import dataclass

from tilewright.ops._products.config import BAND_ROWS, CHUNK, ROW_BYTES, Config
from tilewright.ops._products.fourbit.packing import BLOCK, UNIT

WARPS = 4  # Of a consumer.


@dataclass(frozen=True)
class Tiling:
    """How the kernel divides the work.

    A *thin* tile has 1, 8 or 16 rows of `a`. Each warp multiplies all of its consumer's units by its own
    block of K, with `mma.sync`. In any other tile, each warp has one unit, and the warpgroup uses wgmma.

    Attributes:
        rows: Those of `a` in a tile.
        units: Those of one consumer. With a gated pair, it has as many in each half.
        consumers: The consumer warpgroups.
        depth: How many of a thin tile's consumers take the same units, and divide K. It is 0 for other tiles.
        stages: Those of the weights' pipeline, and of the one for `a`.
        resident: The blocks that fit on a multiprocessor. With two, the next kernel starts beside this one.
        swap: Whether the epilogue works on the transposed result, which is what wgmma makes.
        is_fresh: Whether the previous kernel may have written the weights.
        paired, evict: As in `Config`.
    """

    rows: int
    units: int = WARPS
    consumers: int = 2
    depth: int = 0
    stages: tuple[int, int] = (2, 2)
    resident: int = 1
    swap: bool = False
    is_fresh: bool = False
    paired: bool = False
    evict: str | None = None

    @property
    def is_thin(self) -> bool:
        return self.depth > 0

    @property
    def sides(self) -> int:
        return 1 + self.paired

    @property
    def tile_units(self) -> int:
        """Of one side."""
        return self.units * self.consumers // max(self.depth, 1)

    @property
    def own_columns(self) -> int:
        """Those that one consumer passes to the epilogue."""
        return self.tile_units * UNIT * self.sides // self.consumers

    @property
    def blocks(self) -> int:
        """Those of K in a stage of weights."""
        return max(WARPS * self.depth, 1)

    @property
    def step_bytes(self) -> int:
        """Along K, in a stage of `a`."""
        return ROW_BYTES if self.rows > CHUNK else 2 * BLOCK * self.blocks

    @property
    def piece(self) -> int:
        """The elements along K that are unpacked for each wgmma."""
        return 64 // self.sides

    @property
    def registers(self) -> tuple[int, int] | None:
        """Those of a consumer and of a producer, if the consumers need more than an even share."""
        if self.is_thin:
            is_crowded = self.consumers * self.resident == 4 and self.units * self.sides * self.rows > UNIT
            return None if not is_crowded else (112, 32) if self.resident == 1 else (104, 32)
        return (240, 24) if self.consumers == 2 and self.rows * self.sides > CHUNK else None

    @property
    def order(self) -> Config:
        """A block's tile, as the tile order sees it."""
        columns = self.tile_units * UNIT * self.sides
        band = BAND_ROWS // max(self.rows, CHUNK)  # The tiles of a band must have a 32-bit count.
        return Config(self.rows, columns, 1, band=band, paired=self.paired)

    @property
    def output(self) -> Config:
        """A consumer's part of it, as the epilogue sees it."""
        shape = (self.own_columns, self.rows) if self.swap else (max(self.rows, UNIT), self.own_columns)
        return Config(*shape, swap=self.swap, paired=self.paired, evict=self.evict, staged=self.rows > UNIT)
