"""Counting the integers of a tile."""

from tilewright.language._core import dtypes as types
from tilewright.language._core import ods
from tilewright.language._core.trace import KernelError
from tilewright.language._tiles.convert import as_axis, as_constant, as_mask, as_shape, as_tile, make
from tilewright.language._tiles.elements import narrowed
from tilewright.language._tiles.tile import Operand, Tile


def histogram(x: Tile, bins: int, mask: Operand | None = None, *, axis: int | None = None) -> Tile:
    """Counts how often each of the integers 0 to `bins - 1` occurs in `x`, as int32. Others are dropped.

    Args:
        x: A tile of integers or bools.
        bins: Any positive constant.
        mask: Where it is false, nothing is counted.
        axis: Counts each line along this axis alone, and puts its bins there. By default, counts all of `x`.
    """
    x, bins = as_tile(x), as_constant(bins, "the number of bins")
    if not x.shape:
        raise KernelError(f"a histogram counts the elements of a tile, but got the scalar {x}")
    if not x.dtype._is_integer and x.dtype != types.bool_:
        raise KernelError(
            f"a histogram counts integers, but got {x}; compute each element's bin first, as in "
            '((x - low) / width).to(tw.int32, rounding="down")'
        )
    if bins < 1:
        raise KernelError(f"a histogram cannot have {bins} bins; give at least 1")
    axis = None if axis is None else as_axis(axis, x.ndim)
    shape = as_shape(bins if axis is None else (*x.shape[:axis], bins, *x.shape[axis + 1 :]))
    values, counted = narrowed(x, bins)
    if mask is not None and mask is not True:
        given = as_mask(mask, x.shape)
        counted = given if counted is None else counted & given
    return make(ods.tile.histogram, [values, counted], types.int32, shape, axis=axis)
