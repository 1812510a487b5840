"""A thread's place in the launch, synchronisation, and inline PTX."""

from collections.abc import Sequence
from typing import Any

from tilewright.language._core import dtypes as types
from tilewright.language._core import ir, ods
from tilewright.language._core.dtypes import DType
from tilewright.language._core.trace import KernelError, current, op
from tilewright.language._tiles.convert import as_constant, as_tile, broadcast_to, cast, common_shape, make
from tilewright.language._tiles.tile import Operand, Tile


def _grid(name: ir.Name, axis: int) -> Tile:
    if as_constant(axis, "the axis") not in (0, 1, 2):
        raise KernelError(f"the grid has no axis {axis}; choose 0, 1 or 2")
    return cast(make(name, [], types.int32, (), axis=int(axis)), current().options["index_type"])


def program_id(axis: int = 0) -> Tile:
    """This block's position in the grid: an int32, or an int64 if an argument has an extent from 2^30."""
    return _grid(ods.tile.program_id, axis)


def num_programs(axis: int = 0) -> Tile:
    """The number of blocks along an axis of the grid, in the type of `program_id`."""
    return _grid(ods.tile.num_programs, axis)


def num_warps() -> int:
    """The number of warps that run this code, as a Python integer."""
    return current().scope.num_warps


def _thread_id() -> Tile:
    return make(ods.tile.thread_id, [], types.int32, ())


def warp_id() -> Tile:
    """The number of each thread's warp. Unlike other scalars it differs between threads; see `lane_id`."""
    return _thread_id() >> 5


def lane_id() -> Tile:
    """The number of each thread in its warp.

    Added to a tile, it shows which lane holds each element. All threads must reach every operation on
    tiles, so keep those out of branches on it. If the store or the print of a scalar depends on it, each
    thread that gets there does its own; if only on `warp_id`, each warp.
    """
    return _thread_id() & 31


def barrier() -> None:
    """Waits for the other threads. Needed only where they pass data through global memory."""
    op(ods.tile.barrier)


def dependency_wait() -> None:
    """Waits until the previous kernel on the stream has ended; see the option `dependent_launch`."""
    op(ods.tile.dependency_wait)


def dependency_trigger() -> None:
    """Lets a next kernel with `dependent_launch` start, once every block has done this or ended."""
    op(ods.tile.dependency_trigger)


def inline_ptx(
    text: str,
    *args: Operand,
    dtype: DType | Sequence[DType] = (),
    pack: int = 1,
    pure: bool = True,
    constraints: str | None = None,
) -> Any:
    """Runs PTX on the elements of tiles, and returns a tile for each of `dtype`: one, a tuple, or None.

    Every thread runs the text, so its effects happen once for each copy of an element: a tile with fewer
    elements than there are threads has copies, and every thread has a scalar. `explain()` counts the runs.

    Args:
        text: `$0` and up name the registers of the results, then those of the arguments.
        args: Tiles, which are broadcast to one shape, and scalars.
        dtype: The type of the result, or a tuple of types.
        pack: Elements of each tile that one run of the text takes. Narrow ones share 32-bit registers.
        pure: False if the text touches memory or must not be moved or removed. Text with no result never is.
        constraints: The kinds of register in LLVM's form, if they do not follow from the types.
    """
    if not isinstance(text, str):
        raise KernelError('inline_ptx takes its text first, as in tw.inline_ptx("brev.b32 $0, $1;", x, ...)')
    tiles = [as_tile(x) for x in args]
    shape, is_tuple = common_shape(*tiles), isinstance(dtype, tuple | list)
    dtypes = [types.as_dtype(one) for one in (dtype if isinstance(dtype, tuple | list) else [dtype])]
    handles = op(
        ods.tile.inline_ptx,
        [broadcast_to(tile, shape) if tile.shape else tile for tile in tiles],
        [one._ir(shape) for one in dtypes],
        text=text,
        pack=as_constant(pack, "pack"),
        pure=bool(pure and dtypes),
        constraints=constraints,
    ).results
    results = tuple(Tile(handle, one, shape) for handle, one in zip(handles, dtypes, strict=True))
    return (results or None) if is_tuple else results[0]
