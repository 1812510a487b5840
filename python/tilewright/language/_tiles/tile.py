"""The class of run-time numbers. Its methods only forward to the functions that do the work."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tilewright.language._core import ir
from tilewright.language._core.dtypes import DType
from tilewright.language._core.trace import KernelError, Value

Number = bool | int | float
Shape = int | tuple[int, ...] | list[int]


class _Operations:
    """The functions behind the methods of `Tile`.

    They make tiles themselves, so this module cannot import them. `language/_methods.py` fills them in.
    """

    absolute: Callable[["Tile"], "Tile"]
    binary: Callable[[str, Any, Any], "Tile"]
    bitcast: Callable[["Tile", DType], "Tile"]
    cast: Callable[..., "Tile"]
    dot: Callable[["Tile", "Tile"], "Tile"]
    index: Callable[["Tile", Any], "Tile"]
    invert: Callable[["Tile"], "Tile"]
    negative: Callable[["Tile"], "Tile"]
    placeholder: Callable[["Tile", str], str]
    reshape: Callable[["Tile", Any], "Tile"]
    transpose: Callable[["Tile", Any], "Tile"]
    why_no_truth: Callable[["Tile"], str]


operations = _Operations()


def is_operand(value: Any) -> bool:
    return isinstance(value, Tile | int | float | np.generic)


def _is_plain(value: Any) -> bool:
    """Whether a value is of a class that surely defines no operator with tiles."""
    return value is None or isinstance(value, str | list | tuple | np.ndarray | Value)


def swap_last(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2) if rank > 1 else tuple(range(rank))


def _operator(symbol: str, reflected: bool = False) -> Callable[["Tile", "Operand"], "Tile"]:
    def apply(self: "Tile", other: "Operand") -> "Tile":
        if not is_operand(other) and not _is_plain(other):
            return NotImplemented  # The other class may define the operator.
        return operations.binary(symbol, *((other, self) if reflected else (self, other)))

    return apply


class Tile(Value):
    """Numbers or pointers in registers: a tile with a fixed shape, or a scalar, whose shape is ().

    Operators broadcast and promote as described in docs/language.md. Tiles never change: `x += 1` makes a
    new one.

    Attributes:
        shape: The extents, which are Python integers.
        dtype: The type of each element.
    """

    __module__ = "tilewright"
    __array_ufunc__ = None  # So that numpy's scalars leave operators to this class.

    def __init__(self, handle: ir.Value, dtype: DType, shape: tuple[int, ...] = ()) -> None:
        """Private."""
        super().__init__(handle)
        self.dtype, self.shape = dtype, shape

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape) if self.shape else ''}"

    def __format__(self, style: str) -> str:
        return operations.placeholder(self, style)

    def __str__(self) -> str:
        return operations.placeholder(self, "")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "Tile":
        """The tile with its last two dimensions swapped. No data moves."""
        return operations.transpose(self, swap_last(self.ndim))

    def to(self, dtype: DType, *, rounding: str | None = None) -> "Tile":
        """Converts each element; see `tw.cast`."""
        return operations.cast(self, dtype, rounding=rounding)

    def bitcast(self, dtype: DType) -> "Tile":
        """The same bits under another type. Another width changes the last extent, as in numpy's view.

        No data moves if each thread holds all the narrow parts of its wide elements.
        """
        return operations.bitcast(self, dtype)

    def reshape(self, *shape: Any) -> "Tile":
        """The elements in row-major order under another shape, in which one extent may be -1."""
        return operations.reshape(self, shape[0] if len(shape) == 1 else shape)

    def permute(self, *order: Any) -> "Tile":
        """Dimension `i` of the result is dimension `order[i]` of this tile. No data moves."""
        return operations.transpose(self, order[0] if len(order) == 1 else order)

    def __getitem__(self, key: Any) -> "Tile":
        """Takes constant indices and slices, `...`, and None for a new dimension."""
        return operations.index(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise KernelError("a tile cannot be changed; make a new one with tw.where or tw.concatenate")

    def __iter__(self) -> Iterator["Tile"]:
        if not self.shape:
            raise KernelError(f"this is one {self.dtype}, not a sequence; to count up to it, use range(...)")
        return (self[i] for i in range(self.shape[0]))

    def __bool__(self) -> NoReturn:
        raise KernelError(operations.why_no_truth(self))

    def __index__(self) -> NoReturn:
        raise KernelError(
            f"this needs a Python number, but got a run-time {self}; annotate the parameter with "
            "tw.constexpr, or loop with tw.static_range"
        )

    def __float__(self) -> NoReturn:
        raise KernelError(f"this needs a Python number, but got a run-time {self}; use tw.exp and the like")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise KernelError(
            "numpy's functions do not run on the device; use those of tw, such as tw.where or tw.cast. "
            "To index an array, pass it as an argument or in a field of one"
        )

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise KernelError(
            "torch's functions do not run on the device. To index a tensor, pass it as an argument or in a "
            "field of one, such as a dataclass"
        )

    def __neg__(self) -> "Tile":
        return operations.negative(self)

    def __pos__(self) -> "Tile":
        return self

    def __invert__(self) -> "Tile":
        return operations.invert(self)

    def __abs__(self) -> "Tile":
        return operations.absolute(self)

    def __divmod__(self, other: "Operand") -> "tuple[Tile, Tile]":
        return self // other, self % other

    def __rdivmod__(self, other: "Operand") -> "tuple[Tile, Tile]":
        return other // self, other % self

    def __matmul__(self, other: "Tile") -> "Tile":
        return operations.dot(self, other)

    if TYPE_CHECKING:

        def __add__(self, other: "Operand") -> "Tile": ...
        def __radd__(self, other: "Operand") -> "Tile": ...
        def __sub__(self, other: "Operand") -> "Tile": ...
        def __rsub__(self, other: "Operand") -> "Tile": ...
        def __mul__(self, other: "Operand") -> "Tile": ...
        def __rmul__(self, other: "Operand") -> "Tile": ...
        def __truediv__(self, other: "Operand") -> "Tile": ...
        def __rtruediv__(self, other: "Operand") -> "Tile": ...
        def __floordiv__(self, other: "Operand") -> "Tile": ...
        def __rfloordiv__(self, other: "Operand") -> "Tile": ...
        def __mod__(self, other: "Operand") -> "Tile": ...
        def __rmod__(self, other: "Operand") -> "Tile": ...
        def __pow__(self, other: "Operand") -> "Tile": ...
        def __rpow__(self, other: "Operand") -> "Tile": ...
        def __and__(self, other: "Operand") -> "Tile": ...
        def __rand__(self, other: "Operand") -> "Tile": ...
        def __or__(self, other: "Operand") -> "Tile": ...
        def __ror__(self, other: "Operand") -> "Tile": ...
        def __xor__(self, other: "Operand") -> "Tile": ...
        def __rxor__(self, other: "Operand") -> "Tile": ...
        def __lshift__(self, other: "Operand") -> "Tile": ...
        def __rlshift__(self, other: "Operand") -> "Tile": ...
        def __rshift__(self, other: "Operand") -> "Tile": ...
        def __rrshift__(self, other: "Operand") -> "Tile": ...
        def __lt__(self, other: "Operand") -> "Tile": ...
        def __le__(self, other: "Operand") -> "Tile": ...
        def __gt__(self, other: "Operand") -> "Tile": ...
        def __ge__(self, other: "Operand") -> "Tile": ...
        def __eq__(self, other: "Operand") -> "Tile": ...  # type: ignore[override]
        def __ne__(self, other: "Operand") -> "Tile": ...  # type: ignore[override]

    else:
        __add__, __radd__ = _operator("+"), _operator("+", True)
        __sub__, __rsub__ = _operator("-"), _operator("-", True)
        __mul__, __rmul__ = _operator("*"), _operator("*", True)
        __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
        __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
        __mod__, __rmod__ = _operator("%"), _operator("%", True)
        __pow__, __rpow__ = _operator("**"), _operator("**", True)
        __and__, __rand__ = _operator("&"), _operator("&", True)
        __or__, __ror__ = _operator("|"), _operator("|", True)
        __xor__, __rxor__ = _operator("^"), _operator("^", True)
        __lshift__, __rlshift__ = _operator("<<"), _operator("<<", True)
        __rshift__, __rrshift__ = _operator(">>"), _operator(">>", True)
        __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
        __eq__ = _operator("==")
        __ne__ = _operator("!=")
        __hash__ = None


Operand = Tile | Number
Index = Tile | int
