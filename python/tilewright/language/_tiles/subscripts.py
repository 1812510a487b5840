"""Subscripts with tiles of positions, which tensors and buffers read as numpy does."""

from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar

from tilewright.language._core.trace import KernelError
from tilewright.language._tiles.convert import as_integer, common_shape, describe
from tilewright.language._tiles.shapes import arange, expand_dims, spell_out
from tilewright.language._tiles.tile import Index, Tile

_T = TypeVar("_T")


class Subscripted(Generic[_T]):
    """What `x.at` is, before its subscript."""

    _remedy = "give it a subscript, as in x.at[rows, columns]"

    def __init__(self, pick: Callable[[Any], _T]) -> None:
        self._pick = pick

    def __repr__(self) -> str:
        return "x.at"

    def __getitem__(self, key: Any) -> _T:
        return self._pick(key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise KernelError("x.at[...] cannot be assigned to; write x[...] = value, or x.at[...].store(value)")

    def __iter__(self) -> NoReturn:
        raise KernelError(f"x.at is no sequence; {self._remedy}")


def has_tiles(key: Any) -> bool:
    """Whether a subscript has a tile that is no scalar."""
    return any(isinstance(part, Tile) and part.shape for part in (key if isinstance(key, tuple) else (key,)))


def positions_of(
    key: Any, rank: int, what: Any, span: Callable[[int, slice], tuple[int, int]]
) -> tuple[list[Index], tuple[int, ...]]:
    """A position for each of `rank` dimensions, and the shape to which they broadcast.

    The tiles in `key` broadcast together. Their dimensions stand where they do, or first if a slice, a None
    or an ellipsis comes between them. `span` gives the start and the length of a dimension's slice.
    """
    parts = spell_out(key, rank, what)
    picked = common_shape(*(_checked(part) for part in parts if _picks(part)))
    written = [i for i, part in enumerate(key if isinstance(key, tuple) else (key,)) if _picks(part)]
    are_adjacent = bool(written) and written[-1] - written[0] < len(written)
    lead = next(i for i, part in enumerate(parts) if _picks(part)) if are_adjacent else 0

    extents: list[int] = []
    found: list[tuple[Index, int]] = []  # Each with the last of the result's dimensions that it spans.
    for part in parts:
        if _picks(part):
            found.append((_checked(part), lead + len(picked) - 1))
        elif part is None:
            extents.append(1)
        else:
            start, length = span(len(found), part)
            found.append((arange(start, start + length), len(extents) + len(picked) * (len(extents) >= lead)))
            extents.append(length)
    shape = (*extents[:lead], *picked, *extents[lead:])
    return [_followed_by(position, len(shape) - 1 - last) for position, last in found], shape


def _picks(part: Any) -> bool:
    return part is not None and part is not Ellipsis and not isinstance(part, slice)


def _checked(part: Any) -> Index:
    if isinstance(part, bool) or (isinstance(part, Tile) and part.dtype.kind == "bool"):
        raise KernelError(
            "a mask cannot be a subscript, because a tile's shape is fixed; give positions, as in "
            "x.at[positions].load(mask) or x.at[positions].store(value, mask)"
        )
    if isinstance(part, Tile) and part.dtype._is_integer:
        return part
    if isinstance(part, Tile | float):
        raise KernelError(f"positions must be integers, but are {describe(part)}; convert them with .to(...)")
    return as_integer(part, "an index that is no tile")


def _followed_by(position: Index, dimensions: int) -> Index:
    for _ in range(dimensions):
        if isinstance(position, Tile) and position.shape:
            position = expand_dims(position, position.ndim)
    return position
