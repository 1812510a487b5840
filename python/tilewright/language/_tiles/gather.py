"""Picking elements by run-time indices, from a tile or a shared buffer."""

from typing import Any

from tilewright.language._core import dtypes as types
from tilewright.language._core import ods
from tilewright.language._core.trace import KernelError
from tilewright.language._tiles.arithmetic import clamp
from tilewright.language._tiles.convert import as_axis, as_tile, broadcast_to, cast, make
from tilewright.language._tiles.shared import SharedBuffer
from tilewright.language._tiles.tile import Tile


def gather(source: Any, indices: Tile, axis: int = 0) -> Tile:
    """Picks elements of a tile or a shared buffer by index, as `numpy.take_along_axis` does.

    For axis 1, `result[i, j] = source[i, indices[i, j]]`. An index outside the source picks the nearest
    element. To gather from global memory, give `Tensor.load` a tile as a position.
    """
    source, indices = source if isinstance(source, SharedBuffer) else as_tile(source), as_tile(indices)
    axis = as_axis(axis, len(source.shape))
    if not indices.dtype._is_integer or indices.ndim != len(source.shape):
        raise KernelError(f"the indices into {source} must be integers of the same rank, but are {indices}")
    shape = (*source.shape[:axis], indices.shape[axis], *source.shape[axis + 1 :])
    if indices.dtype != types.int32:
        indices = cast(clamp(indices, 0, source.shape[axis] - 1), types.int32)
    return make(ods.tile.gather, [source, broadcast_to(indices, shape)], source.dtype, shape, axis=axis)
