"""From the values of a launch to what the kernel is specialised on, and to what its Python receives."""

import array
import enum
import math
import re
import sys
import types as python
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tilewright._annotations import own_annotations
from tilewright.compiler import Layout
from tilewright.language._core import dtypes as types
from tilewright.language._core.dtypes import DType
from tilewright.language._core.objects import (
    ATOMS,
    attribute_name,
    can_rebuild,
    field_name,
    fields_of,
    is_foreign,
    is_plain_record,
    links_of,
    rebuilt,
)
from tilewright.language._core.trace import KernelError, current
from tilewright.language._tiles.layouts import NamedLayout
from tilewright.language._tiles.memory import WIDEST
from tilewright.language._tiles.tensor import Root, Tensor
from tilewright.language._tiles.tile import Index, Tile
from tilewright.runtime._arrays import Array, contiguous_axis, is_array

_LARGE = 2**30  # Extents from here on are int64, which leaves int32 positions room to overshoot.


class Dynamic(NamedTuple):
    """`tw.dynamic`, with the type that it was given, if any."""

    dtype: DType | None = None


Annotation = DType | Dynamic | python.EllipsisType | None  # Compile-time is `...`, and by the value None.


def read_annotation(annotation: Any, scope: dict[str, Any]) -> Annotation:
    annotation = getattr(annotation, "__forward_arg__", annotation)
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, scope)  # As typing.get_type_hints does.
        except Exception:
            is_dynamic = re.search(r"\bdynamic\b", annotation)
            return ... if "constexpr" in annotation else Dynamic() if is_dynamic else None
    if isinstance(annotation, DType):
        return annotation
    origin, members = getattr(annotation, "__origin__", annotation), getattr(annotation, "__args__", ())
    if getattr(origin, "__name__", None) == "constexpr":  # Triton's too.
        return ...
    if origin is types.dynamic:
        return within(Dynamic(), read_annotation(members[0], scope) if members else None)
    marks = [read_annotation(member, scope) for member in members if "Union" in str(type(annotation))]
    return ... if ... in marks else next((mark for mark in marks if isinstance(mark, Dynamic)), None)


def within(outer: Annotation, own: Annotation) -> Annotation:
    """The annotation of a field, which is dynamic if its owner is."""
    return Dynamic(own) if isinstance(outer, Dynamic) and isinstance(own, DType | None) else own


def stated_type(annotation: Annotation) -> DType | None:
    dtype = annotation.dtype if isinstance(annotation, Dynamic) else annotation
    return dtype if isinstance(dtype, DType) else None


def freeze(value: Any, parents: tuple[int, ...] = ()) -> Hashable:
    """Equal for compile-time values that a kernel cannot tell apart, such as two lambdas from one line."""
    if isinstance(value, (*ATOMS, type, python.ModuleType, Layout)):
        return type(value), repr(value) if isinstance(value, float | np.floating) else value
    if id(value) in parents:
        return parents.index(id(value))
    fields = None if is_foreign(value) else fields_of(value)
    parts = dict(enumerate(link for _, link in links_of("", value))) if fields is None else fields
    own: Any = type(value)
    if isinstance(value, python.FunctionType):
        own = value.__code__, value.__code__.co_filename, id(value.__globals__)
    elif isinstance(value, np.ndarray):
        own = value.dtype, value.shape
    elif isinstance(value, array.array):
        own = value.typecode
    elif fields is None and not isinstance(value, python.MethodType) and not hasattr(value, "keywords"):
        return value if isinstance(value, Hashable) and not is_array(value) else _Identity(value)
    return own, *((key, freeze(part, (*parents, id(value)))) for key, part in parts.items())


class _Identity:
    """Compares by identity, and keeps the object alive so that its id is not used again."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


class ScalarKind(NamedTuple):
    """A number or a raw pointer."""

    dtype: DType
    divisibility: int = 1

    def declare(self, name: str) -> Tile:
        element = self.dtype.element
        attributes: dict[str, Any] = {"tile.element": element._ir()} if element else {}
        description = {"element": element._runtime_name} if element else {"type": self.dtype._runtime_name}
        if self.divisibility > 1:
            attributes["tile.divisibility"] = self.divisibility
        return Tile(current().add_argument(name, self.dtype._ir(), attributes, **description), self.dtype)

    def parameter(self, name: str) -> dict[str, Any]:
        return {"name": name}


class TensorKind(NamedTuple):
    """What a kernel may assume about an array."""

    pointer: ScalarKind
    shape: tuple[ScalarKind, ...]
    strides: tuple[ScalarKind | int, ...]

    @classmethod
    def of(cls, array: Array) -> "TensorKind":
        dtype = _element_type(array.dtype)
        vector = WIDEST // dtype.itemsize
        unit, steps = contiguous_axis(array.shape, array.strides)
        common = math.gcd(vector, *steps)
        index = types.int64 if max(array.shape, default=0) >= _LARGE else types.int32
        step = _stride_type(array)
        return cls(
            ScalarKind(types.pointer(dtype), math.gcd(WIDEST, array.address * (0 not in array.shape))),
            tuple(
                ScalarKind(index, math.gcd(vector, size) if axis == unit else 1)
                for axis, size in enumerate(array.shape)
            ),
            tuple(
                1 if axis == unit else 0 if stride % common else ScalarKind(step, common)
                for axis, stride in enumerate(array.strides)
            ),
        )

    @classmethod
    def of_dynamic(cls, array: Array) -> "TensorKind":
        """Assumes only a last stride of 1, where it can: contiguous arrays have that at every size."""
        usual = cls.of(array)
        strides: list[ScalarKind | int] = [ScalarKind(_stride_type(array))] * len(array.shape)
        if strides and (array.strides[-1] == 1 or array.shape[-1] == 1 or 0 in array.shape):
            strides[-1] = 1
        return cls(
            usual.pointer._replace(divisibility=_element_type(array.dtype).itemsize),
            tuple(ScalarKind(extent.dtype) for extent in usual.shape),
            tuple(strides),
        )

    def declare(self, name: str) -> Tensor:
        pointer = self.pointer.declare(name)
        shape = tuple(kind.declare(f"{name}.shape[{axis}]") for axis, kind in enumerate(self.shape))
        strides: tuple[Index, ...] = tuple(
            kind if isinstance(kind, int) else kind.declare(f"{name}.strides[{axis}]")
            for axis, kind in enumerate(self.strides)
        )
        assert pointer.dtype.element
        steps = (
            k.divisibility * pointer.dtype.element.itemsize for k in self.strides if not isinstance(k, int)
        )
        multiples = tuple(kind.divisibility for kind in self.shape)
        root = Root(pointer, shape, strides, name, math.gcd(self.pointer.divisibility, *steps), multiples)
        return object.__new__(Tensor)._view_all(root)

    def parameter(self, name: str) -> dict[str, Any]:
        strides = [kind if isinstance(kind, int) else None for kind in self.strides]
        return {"name": name, "shape": [None] * len(self.shape), "strides": strides}


def _stride_type(array: Array) -> DType:
    return types.int64 if max(map(abs, array.strides), default=0) >= 2**31 else types.int32


def _element_type(name: str) -> DType:
    if name not in types.BY_NAME:
        raise TypeError(f"has the dtype {name}, which kernels lack; convert it to one such as float32")
    return types.BY_NAME[name]


class Input(NamedTuple):
    """One run-time value of a launch."""

    name: str
    value: Any
    kind: ScalarKind | TensorKind
    is_dynamic: bool

    def extents(self) -> tuple[int, ...]:
        """The arguments that follow the address of a torch tensor."""
        if isinstance(self.kind, ScalarKind) or not hasattr(self.value, "is_cuda"):
            return ()
        strides = zip(self.value.stride(), self.kind.strides, strict=True)
        return *self.value.shape, *(stride for stride, kind in strides if not isinstance(kind, int))


def parts_of(value: Any, annotation: Annotation) -> list[tuple[Any, Any, Annotation]] | None:
    """The key, value and annotation of each field of an argument; None if it is taken whole."""
    if isinstance(value, NamedLayout | Layout) or not can_rebuild(value) or is_array(value):
        return None
    marks = _field_annotations(type(value))
    names = getattr(value, "_fields", None) if isinstance(value, tuple) else None
    parts = [
        (k, field, marks.get(k if type(k) is str else attribute_name(value, k) or (names[k] if names else k)))
        for k, field in (fields_of(value) or {}).items()
    ]
    return parts if annotation is None else [(k, field, within(annotation, own)) for k, field, own in parts]


def record_marks(kind: type, annotation: Annotation) -> Mapping[Any, Annotation] | None:
    """What `parts_of` gives each field of a class whose state is just its `__dict__`, or its named items."""
    marks: Mapping[Any, Annotation] = _field_annotations(kind)
    if issubclass(kind, tuple) and hasattr(kind, "_fields") and not kind.__dictoffset__:
        marks = {index: marks.get(name) for index, name in enumerate(kind._fields)}
    elif not is_plain_record(kind):
        return None
    unmarked = within(annotation, None)
    return defaultdict(lambda: unmarked, {key: within(annotation, mark) for key, mark in marks.items()})


class Binding:
    """Sorts the values of one launch into run-time inputs and compile-time constants.

    Attributes:
        inputs: What the compiled kernel takes, in order.
        constants: The other values, with their names.
    """

    def __init__(self, view: Callable[[Any], Array]) -> None:
        self.inputs: list[Input] = []
        self.constants: list[tuple[str, Any]] = []
        self._view = view

    def add(
        self, name: str, value: Any, annotation: Annotation, depth: int = 0
    ) -> tuple[Hashable, Callable[[], Any]]:
        """Returns what the kernel is specialised on, and a function that declares the value in a trace."""
        is_dynamic = isinstance(annotation, Dynamic)
        try:
            kind = None if annotation is ... else self._kind(value, stated_type(annotation), is_dynamic)
        except (TypeError, ValueError, KernelError) as error:
            problem = ValueError if isinstance(error, ValueError) else TypeError
            raise problem(f"argument '{name}' {error}") from None
        if kind is not None:
            self.inputs.append(Input(name, value, kind, is_dynamic))
            return kind, lambda: kind.declare(name)
        if annotation is ... or (fields := parts_of(value, annotation)) is None:
            self.constants.append((name, value))
            return freeze(value), lambda: value
        if depth > 32:
            raise ValueError(f"argument '{name[:40]}...' contains itself; annotate it with tw.constexpr")
        self.constants.append((name, type(value)))
        parts = {k: self.add(field_name(name, value, k), part, mark, depth + 1) for k, part, mark in fields}
        key = type(value), *((field, part[0]) for field, part in parts.items())
        return key, lambda: rebuilt(value, {field: part[1]() for field, part in parts.items()})

    def _kind(self, value: Any, dtype: DType | None, is_dynamic: bool) -> ScalarKind | TensorKind | None:
        if dtype is not None:
            if dtype.element is None:
                return ScalarKind(dtype)
            address = self._view(value).address if is_array(value) else value
            alignment = math.gcd(WIDEST, int(address) if isinstance(address, int | np.integer) else 0)
            return ScalarKind(dtype, dtype.element.itemsize if is_dynamic else alignment)
        if isinstance(value, enum.Enum):
            return None
        if isinstance(value, np.generic):  # Before float, of which np.float64 is a subclass.
            return ScalarKind(_element_type(value.dtype.name))
        if isinstance(value, bool | float):
            return ScalarKind(types.of_number(value))
        if isinstance(value, int):
            if not -(2**63) <= value < 2**64:
                raise ValueError(f"is {value}, which does not fit in 64 bits")
            return ScalarKind(types.of_number(value), 1 if is_dynamic or value % WIDEST else WIDEST)
        if not is_array(value):
            return None
        return (TensorKind.of_dynamic if is_dynamic else TensorKind.of)(self._view(value))


_annotations: dict[type, dict[str, Annotation]] = {}


def _field_annotations(kind: type) -> dict[str, Annotation]:
    if kind not in _annotations:
        _annotations[kind] = {
            name: read_annotation(annotation, vars(sys.modules.get(base.__module__, sys)))
            for base in reversed(kind.__mro__)
            for name, annotation in own_annotations(base).items()
        }
    return _annotations[kind]
