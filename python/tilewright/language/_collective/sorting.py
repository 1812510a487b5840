"""Sorting, and picking the largest or smallest elements."""

from tilewright.language._core import dtypes as types
from tilewright.language._core import ods
from tilewright.language._core.trace import KernelError, op
from tilewright.language._tiles.convert import as_axis, as_constant, as_tile, describe
from tilewright.language._tiles.tile import Tile


def _first_in_order(x: Tile, k: int | None, axis: int, descending: bool) -> tuple[Tile, Tile]:
    x = as_tile(x)
    axis = as_axis(axis, x.ndim)
    if x.dtype.element:
        raise KernelError(f"only numbers have an order, but this is {x}; convert it with .to(tw.uint64)")
    if isinstance(descending, Tile) or descending not in (True, False):
        raise KernelError(
            f"descending must be True or False at compile time, but is {describe(descending)}; annotate the "
            "parameter with tw.constexpr, or sort in each side of an if"
        )
    extent = x.shape[axis]
    if k is not None and not 1 <= k <= extent:
        raise KernelError(f"k is {k}, but axis {axis} of {x} has {extent} elements; choose 1 to {extent}")
    shape = (*x.shape[:axis], k or extent, *x.shape[axis + 1 :])
    fields = {"axis": axis, "descending": bool(descending), "is_unsigned": x.dtype.kind == "uint"}
    values, indices = op(ods.tile.sort, [x], [x.dtype._ir(shape), types.int32._ir(shape)], **fields).results
    return Tile(values, x.dtype, shape), Tile(indices, types.int32, shape)


def sort(x: Tile, axis: int = -1, *, descending: bool = False) -> Tile:
    """The elements in order along an axis. As in numpy, NaN is greater than every number."""
    return _first_in_order(x, None, axis, descending)[0]


def argsort(x: Tile, axis: int = -1, *, descending: bool = False) -> Tile:
    """The int32 positions along an axis that put the elements in the order of `tw.sort`.

    Equal elements keep their order, also when descending. All NaNs are equal, and so are 0.0 and -0.0.
    """
    return _first_in_order(x, None, axis, descending)[1]


def topk(x: Tile, k: int, axis: int = -1, *, descending: bool = True) -> tuple[Tile, Tile]:
    """The k largest elements along an axis, from the largest down, and their int32 positions.

    These are the first k of `tw.sort` and `tw.argsort`, so `descending=False` gives the k smallest, and
    among equal elements the first wins. It is faster if the kernel does not use the positions.
    """
    return _first_in_order(x, as_constant(k, "k"), axis, descending)
