"""A symmetric array in a kernel: each rank's copy, and where the fabric reaches it."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.language._core import dtypes as types
from tilewright.language._core.trace import KernelError
from tilewright.language._tiles.arithmetic import clamp, where
from tilewright.language._tiles.convert import as_integer, cast
from tilewright.language._tiles.memory import WIDEST, multiple_of
from tilewright.language._tiles.tensor import Tensor
from tilewright.language._tiles.tile import Index, Tile

FABRIC_UNIT = 16  # Bytes.


@dataclass(frozen=True)
class Handles:
    """Where the fabric reaches an array: an endpoint for each rank or one for all, and the offset there."""

    endpoints: tuple[Tile, ...]
    offset: Tile


def _of_rank(values: Sequence[Tile], number: int | Tile) -> Tile:
    if isinstance(number, int):
        return values[number]
    chosen = values[0]
    for other in range(1, len(values)):
        chosen = where(number == other, values[other], chosen)
    return chosen


@dataclass(frozen=True)
class Peers:
    """A symmetric array as a kernel receives it: `x[rank]` is the tensor on that rank.

    A run-time rank outside the team gives a tensor with no elements.

    Attributes:
        local: The tensor on this rank.
    """

    local: Tensor
    _copies: tuple[Tensor, ...]
    _multicast: Tile | None
    _at_each: Handles | None = None
    _at_all: Handles | None = None
    _remedy = "pick a rank's tensor, as in x.local or x[rank]"

    def _rank(self, rank: Index) -> int | Tile:
        number, size = as_integer(rank, "a rank"), len(self._copies)
        if isinstance(number, int) and not 0 <= number < size:
            raise KernelError(f"there is no rank {number}; the team has 0 to {size - 1}")
        return number

    def __getitem__(self, rank: Index) -> Tensor:
        if isinstance(number := self._rank(rank), int):
            return self._copies[number]
        tensor = self._at(_of_rank([each.ptr for each in self._copies], number))
        tensor._valid = (number >= 0) & (number < len(self._copies))
        return tensor

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._copies)

    def __repr__(self) -> str:
        return "a symmetric array"

    @property
    def multicast(self) -> Tile:
        """The pointer that stands for the array on all ranks. Only `multimem` instructions may use it."""
        if self._multicast is None:
            raise KernelError("this array has no multicast address; test team.has_multicast first")
        return multiple_of(cast(self._multicast, types.pointer(self.local.dtype)), WIDEST)

    def _at(self, pointer: Tile) -> Tensor:
        root = self.local._root._replace(pointer=multiple_of(pointer, WIDEST), parameter=None)
        return copy.copy(self.local)._view_all(root)

    def _destination(self, rank: Index | None, at: Index, most: int) -> tuple[Tile, Tile, Tile]:
        """The endpoint, the offset and the bytes of a put of up to `most` bytes. None is for all ranks."""
        handles, size = self._at_all if rank is None else self._at_each, self.local.dtype.itemsize
        if handles is None:
            raise KernelError(
                "this array has no multicast endpoint; put to each rank in turn, or give the team one"
                if self._at_each
                else "this array has no endpoints; make the team with endpoints=, or with fabric=True if it "
                "is simulated"
            )
        first, step = as_integer(at, "a put's position"), FABRIC_UNIT // size
        if isinstance(first, int) and (first < 0 or first % step):
            raise KernelError(
                f"this put starts at element {first}, but the fabric moves units of {FABRIC_UNIT} bytes; "
                f"choose a multiple of {step}, from 0"
            )
        # The team pads each array to whole units. A negative start becomes a misaligned one, which fails.
        length = math.prod(cast(extent, types.int64) for extent in self.local.shape)
        padded = cast((length + step - 1) // step * step, types.int64)
        start = clamp(cast(first, types.int64), -1, padded)
        count = cast(clamp((padded - start) * size, 0, most), types.int32)
        number = 0 if rank is None else self._rank(rank)
        if isinstance(number, Tile):
            count = where((number >= 0) & (number < len(self._copies)), count, 0)
        return _of_rank(handles.endpoints, number), handles.offset + start * size, count
