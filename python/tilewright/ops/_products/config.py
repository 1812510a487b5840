"""The ways in which the matrix product's kernel can divide its work."""

import math
from dataclasses import dataclass, replace

CHUNK = 64  # The rows, and the most columns, that the epilogue takes at a time.
ROW_BYTES = 128  # One row of the widest swizzle.
STAGING_SLOTS = 2  # The buffers through which each consumer stores: a power of two.
SHARED_BYTES = 228 * 1024  # Of a multiprocessor.
_RESERVED_BYTES = 2048  # In each block, for the driver and the barriers.
MOST_STAGES = 8
BAND_ROWS = 2048  # The tiles that 132 multiprocessors have in flight then form about a square.
L2_BYTES = 50 * 2**20


def strip_rows(rows: int, is_flipped: bool) -> int:
    """The rows of the strips in which a tile at an edge is loaded, or 0. Each costs the producer time."""
    strip = math.gcd(rows, 64 if is_flipped or rows > 128 else 32 if rows > 64 else 16)
    return strip if rows >= 64 and 1 < rows // strip < 8 else 0


def least_cut(rows: int, strip: int) -> int:
    """How many of a tile's rows must lie past the edge for it to be loaded in strips."""
    return max(strip, rows // 4)


@dataclass(frozen=True)
class Config:
    """How the kernel divides the work.

    Attributes:
        rows, columns: The accumulator of one consumer warpgroup.
        consumers: The consumer warpgroups.
        ping_pong: Whether they take tiles in turns. If not, they share the rows of a taller tile.
        cluster: The blocks of a cluster, down and across. They multicast the operands that they share.
        band: The rows of clusters' tiles that the tile order keeps together.
        defer: Whether a tile's stores wait in registers until the next tile is under way.
        promote: Whether each step's product is added to the accumulator by ordinary float32 additions.
        stages: The stages of the pipeline.
        step_bytes: The bytes along K in one stage.
        resident: The blocks that fit on a multiprocessor. With two, the next kernel starts beside this one.
        evict: The L2 policy of the stores.
        swap: Whether the kernel makes the transposed product, `b.T @ a.T`, which all the above then describe.
            A tile's rows come in steps of 64 and its columns in steps of 8, so this fits M more closely.
        paired: Whether the epilogue has a gated pair. Each accumulator then takes half of its columns of b
            from the left half of b, and the others from the same place in the right half.
        staged: Whether results leave through shared memory. If not, they are stored from registers.
    """

    rows: int
    columns: int
    consumers: int = 2
    ping_pong: bool = False
    cluster: tuple[int, int] = (1, 1)
    band: int = 8
    defer: bool = False
    promote: bool = False
    stages: int = 2
    step_bytes: int = ROW_BYTES
    resident: int = 1
    evict: str | None = None
    swap: bool = False
    paired: bool = False
    staged: bool = True

    @property
    def pairing(self) -> tuple[int, int]:
        """The rows, and the columns, of an accumulator that make one of the result."""
        return (1, 1) if not self.paired else (2, 1) if self.swap else (1, 2)

    @property
    def tile_rows(self) -> int:
        return self.rows if self.ping_pong else self.rows * self.consumers

    @property
    def cluster_size(self) -> int:
        return math.prod(self.cluster)

    @property
    def widths(self) -> list[int]:
        """Of the chunks across a tile: powers of two, and all alike if they are deferred."""
        widest = math.gcd(self.columns, CHUNK) if self.defer else CHUNK
        return [widest] * (self.columns // widest) + [n for n in (32, 16, 8) if self.columns % widest & n]

    @property
    def num_warps(self) -> int:
        return 4 * (self.consumers + 1)

    def budgets(self, by_tma: bool) -> tuple[int | None, int | None]:
        """The registers of a consumer and of the producer, which needs many unless TMA does its work."""
        if self.consumers == 1:
            return None, None
        if self.consumers == 3:
            return 160, 32
        return (240, 24) if by_tma else (200, 104)

    def with_stages(self) -> "Config":
        """Gives the pipeline all the shared memory that the consumers leave."""
        left = (
            SHARED_BYTES // self.resident
            - _RESERVED_BYTES
            - self.consumers * STAGING_SLOTS * CHUNK * ROW_BYTES
        )
        stage = (self.tile_rows + self.columns) * self.step_bytes
        return replace(self, stages=min(left // stage, MOST_STAGES))

    def cluster_tiles(self, batch: int, m: int, n: int) -> int:
        down, across = self.cluster
        return batch * -(-m // (down * self.tile_rows)) * -(-n // (across * self.columns))
