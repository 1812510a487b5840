"""Element types, and the type that an operation on two of them has."""

from dataclasses import dataclass
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import numpy as np

from tilewright.language._core import ir
from tilewright.language._core.trace import KernelError

if TYPE_CHECKING:  # To a type checker, `constexpr[int]` is `int`.
    _T = TypeVar("_T")
    constexpr = Annotated[_T, "constexpr"]
    dynamic = Annotated[_T, "dynamic"]
else:

    class constexpr:
        """Marks a parameter or a field as known at compile time: `tw.constexpr` or `tw.constexpr[int]`."""

        __module__ = "tilewright"
        __class_getitem__ = classmethod(GenericAlias)

    class dynamic:
        """Marks a parameter or a field whose size and alignment are not compiled in.

        Write `tw.dynamic`, or with a type `tw.dynamic[tw.Tensor]` or `tw.dynamic[tw.pointer(tw.int8)]`. On a
        tuple or an object, it covers all the fields that are not `tw.constexpr`.
        """

        __module__ = "tilewright"
        __class_getitem__ = classmethod(GenericAlias)


@dataclass(frozen=True, repr=False)
class DType:
    """The type of an element, such as `tw.float32` or `tw.pointer(tw.int8)`.

    Attributes:
        name: As numpy and torch spell it.
        kind: "bool", "int", "uint", "float" or "pointer".
        bits: The width of a value.
        element: What a pointer points to.
    """

    name: str
    kind: Literal["bool", "int", "uint", "float", "pointer"]
    bits: int
    _spelling: str
    element: "DType | None" = None

    def __repr__(self) -> str:
        return self.name

    @property
    def itemsize(self) -> int:
        """The bytes that an element takes in memory."""
        return (self.bits + 7) // 8

    @property
    def min(self) -> int | float:
        """The lowest finite value."""
        if self.kind == "float":
            return -self.max
        return -(1 << self.bits - 1) if self.kind == "int" else 0

    @property
    def max(self) -> int | float:
        """The highest finite value."""
        if self.kind == "float":
            return _LARGEST[self.name]
        return (1 << self.bits - (self.kind == "int")) - 1

    @property
    def _is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def _runtime_name(self) -> str:
        return "ptr" if self.element else f"u{self.bits}" if self.kind == "uint" else self._spelling

    def _ir(self, shape: tuple[int, ...] = ()) -> ir.Type:
        return ir.Type(f"tensor<{'x'.join(map(str, shape))}x{self._spelling}>" if shape else self._spelling)


bool_ = DType("bool", "bool", 1, "i1")
int8 = DType("int8", "int", 8, "i8")
int16 = DType("int16", "int", 16, "i16")
int32 = DType("int32", "int", 32, "i32")
int64 = DType("int64", "int", 64, "i64")
uint8 = DType("uint8", "uint", 8, "i8")
uint16 = DType("uint16", "uint", 16, "i16")
uint32 = DType("uint32", "uint", 32, "i32")
uint64 = DType("uint64", "uint", 64, "i64")
float8_e4m3fn = DType("float8_e4m3fn", "float", 8, "f8E4M3FN")
float8_e5m2 = DType("float8_e5m2", "float", 8, "f8E5M2")
float16 = DType("float16", "float", 16, "f16")
bfloat16 = DType("bfloat16", "float", 16, "bf16")
float32 = DType("float32", "float", 32, "f32")
float64 = DType("float64", "float", 64, "f64")

BY_NAME = {value.name: value for value in list(globals().values()) if isinstance(value, DType)}
_LARGEST = {
    "float8_e4m3fn": 448.0,
    "float8_e5m2": 57344.0,
    "float16": 65504.0,
    "bfloat16": 255.0 * 2**120,
    "float32": float(np.finfo(np.float32).max),
    "float64": float(np.finfo(np.float64).max),
}


def pointer(element: DType) -> DType:
    """The type of a pointer to `element` in global memory."""
    element = as_dtype(element)
    return DType(f"pointer({element})", "pointer", 64, "!llvm.ptr", element)


def as_dtype(value: Any) -> DType:
    """Takes one of our types, or numpy's or torch's of the same name."""
    if isinstance(value, DType):
        return value
    name = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
    if name not in BY_NAME:
        raise KernelError(f"{value!r} is no element type; use one such as tw.float32 or tw.int32")
    return BY_NAME[name]


def promote(a: DType, b: DType) -> DType:
    """The type in which values of two types are combined."""
    if a == b:
        return a
    if a.element or b.element:
        raise KernelError(f"{a} and {b} have no common type; convert one with .to(...)")
    if a.kind == b.kind == "float" and a.bits == b.bits:
        return float32
    if "float" in (a.kind, b.kind):
        return max(a, b, key=lambda t: (t.kind == "float", t.bits))
    if a.kind == b.kind or "bool" in (a.kind, b.kind):
        return max(a, b, key=lambda t: t.bits)
    signed, unsigned = (a, b) if a.kind == "int" else (b, a)
    if unsigned.bits == 64:
        raise KernelError(f"no type holds both {a} and {b}; convert one with .to(...)")
    return BY_NAME[f"int{max(signed.bits, 2 * unsigned.bits)}"]


def of_number(number: int | float, beside: DType | None = None) -> DType:
    """The type of a Python number: that of the value beside it, if it is of the right kind and fits."""
    if isinstance(number, float):
        return beside if beside and beside.kind == "float" else float32
    if beside and (beside.kind == "float" or (beside._is_integer and beside.min <= number <= beside.max)):
        return beside
    if isinstance(number, bool):
        return bool_
    for dtype in (int32, int64, uint64):
        if dtype.min <= number <= dtype.max:
            return dtype
    raise KernelError(f"{number} does not fit in 64 bits; use a smaller number, or a float")
