"""Keeps a user's function elementwise, where a library kernel gives it only a piece of a matrix at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.language._core import ir, ods
from tilewright.language._core.trace import KernelError, current
from tilewright.language._tiles.tile import Tile

# The ops whose result for one element depends on others, and of how many operands that is true.
_ALL, _FIRST = None, 1
_MIXING: dict[ir.Name, tuple[str, int | None]] = {
    ods.tile.reduce: ("a reduction", _ALL),
    ods.tile.scan: ("a scan", _ALL),
    ods.tile.sort: ("a sort", _ALL),
    ods.tile.dot: ("a product", 2),
    ods.tile.gather: ("a gather", _FIRST),
    ods.tile.transpose: ("a transpose", _ALL),
    ods.tile.extract: ("a slice", _ALL),
    ods.tile.histogram: ("a histogram", _ALL),
    ods.tile.shared_scatter: ("a shared buffer", _ALL),
    ods.tile.shared_atomic: ("a shared buffer", _ALL),
    ods.tile.shared_atomic_cas: ("a shared buffer", _ALL),
    ods.tile.bitcast: ("a bitcast to another width", _ALL),
    ods.tile.shared_store: ("a shared buffer", _FIRST),
}


@contextmanager
def elementwise(what: str, piece: str, *free: Tile) -> Iterator[None]:
    """In this `with` block, an operation that mixes the elements of a tile from outside is an error.

    Put it around the call of a caller's function that gets only a piece of a matrix at a time. A reduction,
    scan, sort, product, gather, transpose or slice there would give a result that depends on the tiling.

    Args:
        what: Names the function in the error, as in "the activation".
        piece: Says what it sees, as in "one tile of the output".
        free: Tiles from outside that it may mix all the same, as it may those that it makes itself.
    """
    known = {tile._ir for tile in free}

    def are_known(values: list[ir.Value]) -> bool:
        return all(value in known or not value.type.is_tensor for value in values)

    def watch(new: ir.Operation) -> None:
        operands = new.operands
        name, mixed = _MIXING.get(new.name, ("", 0))
        if not are_known(operands[:mixed]):
            raise KernelError(
                f"{what} sees only {piece} at a time, so it cannot use {name} on a tile that may come "
                "from that; keep it elementwise, and do the rest in a kernel of its own"
            )
        is_control_flow = len(new.regions) and not name  # Its body may use any tile.
        if are_known(operands) and not is_control_flow:
            known.update(new.results)

    watchers = current().watchers
    watchers.append(watch)
    try:
        yield
    finally:
        watchers.remove(watch)
