"""Random numbers that depend on a seed and a position alone."""

from tilewright.language._core import dtypes as types
from tilewright.language._core import ir, ods
from tilewright.language._core.dtypes import DType
from tilewright.language._core.trace import KernelError
from tilewright.language._tiles.convert import as_tile, cast, common_shape, conform, make
from tilewright.language._tiles.tile import Index, Tile


def _drawn(name: ir.Name, dtype: DType, seed: Index, positions: Index) -> Tile:
    seeds, places = as_tile(seed), as_tile(positions)
    for what, tile in (("seed", seeds), ("positions", places)):
        if not tile.dtype._is_integer:
            raise KernelError(
                f"random numbers take integers, but got {tile} as the {what}; write it as in "
                "tw.random_uniform(seed, start + tw.arange(1024))"
            )
    shape = common_shape(seeds, places)
    width = types.int32 if places.dtype.bits < 32 or places.dtype == types.int32 else types.int64
    return make(name, [conform(seeds, types.int64, shape), conform(places, width, shape)], dtype, shape)


def random_bits(seed: Index, positions: Index) -> Tile:
    """A random uint32 for each position, which no layout, tiling or integer type changes.

    Position `p` gets word `p % 4` of Philox4x32-10 with the key `seed` and the counter `p // 4`. So four
    consecutive positions cost as much as one. Both arguments are integers of up to 64 bits, and broadcast
    together. Negative ones count modulo 2**64.
    """
    return _drawn(ods.tile.random_bits, types.uint32, seed, positions)


def random_uniform(seed: Index, positions: Index) -> Tile:
    """A float32 in [0, 1) for each position: the top 24 of `tw.random_bits`, over 2**24."""
    return cast(random_bits(seed, positions) >> 8, types.float32) * 2.0**-24


def random_normal(seed: Index, positions: Index) -> Tile:
    """A standard normal float32 for each position, between -6.8 and 6.8.

    An even position and the next share the Box-Muller transform of their `tw.random_bits`. So use another
    seed or other positions for numbers that must be independent of these.
    """
    return _drawn(ods.tile.random_normal, types.float32, seed, positions)
