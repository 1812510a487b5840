"""The elements of a tensor or a buffer that `x.at[...]` picks, and what can be done to them."""

from collections.abc import Sequence
from typing import Any, NoReturn, Protocol

from tilewright.language._core import dtypes as types
from tilewright.language._core import ir, ods
from tilewright.language._core.dtypes import DType
from tilewright.language._core.trace import KernelError, Value, op
from tilewright.language._tiles import memory
from tilewright.language._tiles.arithmetic import below
from tilewright.language._tiles.convert import as_mask, as_tile, broadcast_to, cast, conform, make
from tilewright.language._tiles.layouts import LayoutLike, pin
from tilewright.language._tiles.tile import Index, Operand, Tile


class _Elements:
    _remedy = 'read it with .load(), or write it with .store(value) or .atomic("add", value)'

    def __init__(self, dtype: DType, shape: tuple[int, ...], inside: Tile | None) -> None:
        self.dtype, self.shape, self._inside = dtype, shape, inside

    def __repr__(self) -> str:
        return f"a selection of {self.dtype}{list(self.shape)}"

    def _refuse(self, *_: Any) -> NoReturn:
        raise KernelError(f"this is {self} in memory, not a value; {self._remedy}")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __bool__ = _refuse
    __hash__ = object.__hash__

    def _mask(self, mask: Operand | None) -> Tile | None:
        if mask is None or mask is True:
            return self._inside
        given = as_mask(mask, self.shape)
        return given if self._inside is None else self._inside & given


class _Array(Protocol):
    def _promised(self, pointers: Tile, mask: Tile, corner: None) -> Tile: ...


class TensorElements(_Elements):
    """Elements of a tensor. The methods are `tw.load`, `tw.store` and the atomics, within its bounds."""

    def __init__(self, tensor: _Array, pointers: Tile, inside: Tile) -> None:
        assert pointers.dtype.element
        super().__init__(pointers.dtype.element, pointers.shape, inside)
        self._tensor, self._pointers = tensor, pointers

    def _access(self, mask: Operand | None) -> tuple[Tile, Tile]:
        both = as_tile(self._mask(mask))
        return self._tensor._promised(self._pointers, both, None), both

    def load(self, mask: Operand | None = None, other: Operand = 0, **options: Any) -> Tile:
        """Reads them. Those that are outside or masked are `other`."""
        return memory.load(*self._access(mask), other, **options)

    def store(self, value: Operand, mask: Operand | None = None, **options: Any) -> None:
        """Writes `value`, converted and broadcast. No two elements may have the same position."""
        pointers, both = self._access(mask)
        memory.store(pointers, conform(value, self.dtype, self.shape), both, **options)

    def atomic(self, kind: str, value: Operand, mask: Operand | None = None, **options: Any) -> Tile:
        """Combines `value` with them, and returns the old contents. Positions may repeat."""
        pointers, both = self._access(mask)
        return memory.atomic(kind, pointers, conform(value, self.dtype, self.shape), both, **options)

    def atomic_cas(
        self, expected: Operand, value: Operand, mask: Operand | None = None, **options: Any
    ) -> Tile:
        """Stores `value` where they have the bits of `expected`, and returns the old contents."""
        pointers, both = self._access(mask)
        values = (conform(each, self.dtype, self.shape) for each in (expected, value))
        return memory.atomic_cas(pointers, next(values), next(values), both, **options)


class BufferElements(_Elements):
    """Elements of a shared buffer. Those outside it are never read or written."""

    def __init__(
        self,
        buffer: Value,
        dtype: DType,
        extents: Sequence[int],
        positions: Sequence[Index],
        shape: tuple[int, ...],
    ) -> None:
        super().__init__(dtype, shape, None)
        self._buffer, self._positions = buffer, []
        for position, extent in zip(positions, extents, strict=True):
            narrow, fits = narrowed(as_tile(position), extent)
            self._positions.append(broadcast_to(narrow, shape))
            self._inside = self._mask(fits)

    def load(
        self, mask: Operand | None = None, other: Operand = 0, *, layout: LayoutLike | None = None
    ) -> Tile:
        """Reads them. Those that are outside or masked are `other`."""
        is_zero = other is None or (type(other) is int and other == 0)
        fill = None if is_zero else conform(other, self.dtype, self.shape)
        operands = [self._buffer, self._positions, self._mask(mask), fill]
        tile = make(ods.tile.shared_gather, operands, self.dtype, self.shape)
        return tile if layout is None else pin(tile, layout)

    def store(self, value: Operand, mask: Operand | None = None) -> None:
        """Writes `value`, converted and broadcast. No two elements may have the same position."""
        value = conform(value, self.dtype, self.shape)
        op(ods.tile.shared_scatter, [value, self._buffer, self._positions, self._mask(mask)])

    def atomic(self, kind: str, value: Operand, mask: Operand | None = None) -> Tile:
        """Combines `value` with them as `tw.atomic` does, and returns the old contents."""
        return self._update(ods.tile.shared_atomic, [value], mask, kind=memory.atomic_kind(kind, self.dtype))

    def atomic_cas(self, expected: Operand, value: Operand, mask: Operand | None = None) -> Tile:
        """Stores `value` where they have the bits of `expected`, and returns the old contents."""
        return self._update(ods.tile.shared_atomic_cas, [expected, value], mask)

    def _update(self, name: ir.Name, values: list[Operand], mask: Operand | None, **fields: Any) -> Tile:
        data = [conform(value, self.dtype, self.shape) for value in values]
        operands = [self._buffer, self._positions, *data, self._mask(mask)]
        return make(name, operands, self.dtype, self.shape, **fields)


def narrowed(positions: Tile, extent: int) -> tuple[Tile, Tile | None]:
    """The positions as int32. If that may bring one inside `extent`, also the mask of those that are."""
    fits = below(cast(positions, types.int64), extent) if positions.dtype.bits > 32 else None
    return cast(positions, types.int32), fits
