"""What a kernel takes: the parameters that its caller passes, and the arguments of its PTX entry.

For a kernel compiled from IR the two are the same. A kernel written in Python takes whole tensors, each of
which fills several arguments.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from tilewright.runtime._descriptors import Descriptor
from tilewright.runtime._elements import ELEMENTS, is_integer

_T = TypeVar("_T")


@dataclass(frozen=True)
class Argument:
    """One argument of the PTX entry."""

    name: str
    type: str  # "ptr", "descriptor", or the name of a scalar's element type.
    element: str | None = None  # What a pointer points to, if that is known.
    divisibility: int = 1  # Promised to the compiler: of a pointer in bytes, of an integer in value.
    details: Mapping[str, Any] = field(default_factory=dict)  # Whatever else the compiler said of it.
    descriptor: Descriptor | None = None

    @property
    def takes_array(self) -> bool:
        return self.type in ("ptr", "descriptor")

    @property
    def alignment(self) -> int:
        """The bytes of which a pointer must be a multiple."""
        return max(self.divisibility, ELEMENTS[self.element].size if self.element else 1)


class Extent(NamedTuple):
    """One number of a tensor's shape or strides: either compiled in, or passed in an argument."""

    fixed: int | None
    argument: int | None


@dataclass(frozen=True)
class Parameter:
    """One value that the caller passes. Arguments are given by their index."""

    name: str
    argument: int  # Takes the scalar, or the address.
    shape: tuple[Extent, ...] | None = None  # None unless the parameter is a tensor.
    strides: tuple[Extent, ...] | None = None  # In elements.


class Signature:
    """The parameters and arguments of a kernel, read from its description.

    Args:
        arguments: An entry for each `Argument`, with its fields as keys.
        parameters: An entry for each value that the caller passes; by default, one for each argument.
            `{"name": "n"}` fills the next argument. `{"name": "x", "shape": [None, 768], "strides":
            [None, 1]}` is a tensor: its address fills the next argument, and then each None fills one,
            the shape's first. A number is a value that the kernel was compiled for, which a launch checks.
            A descriptor whose "tensor" names such a parameter is made from it; any other takes an array.

    Attributes:
        descriptors: For each argument that is a descriptor, the argument that takes its array.

    Raises:
        ValueError: The description is inconsistent. It may come from a file, so nothing is assumed.
    """

    def __init__(
        self, arguments: Sequence[Mapping[str, Any]], parameters: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        self.arguments = tuple(read_argument(entry) for entry in arguments)
        if parameters is None:
            parameters = _parameter_for_each(self.arguments)
        unfilled = (i for i, argument in enumerate(self.arguments) if "tensor" not in argument.details)
        self.parameters = tuple(self._read_parameter(entry, unfilled) for entry in parameters)
        require(next(unfilled, None) is None, "its parameters leave an argument unfilled")
        tensors = {p.name: p.argument for p in self.parameters if p.shape is not None}
        self.descriptors = {
            i: tensors.get(argument.details["tensor"], -1) if "tensor" in argument.details else i
            for i, argument in enumerate(self.arguments)
            if argument.descriptor
        }
        require(-1 not in self.descriptors.values(), "a descriptor names no tensor")
        for pair in self.descriptors.items():
            sizes = {ELEMENTS[name].size if (name := self.arguments[i].element) else 0 for i in pair}
            require(len(sizes) == 1, "a descriptor and its tensor have elements of two sizes")

    def rename(self, names: Sequence[str]) -> None:
        """Gives the parameters other names, for errors."""
        self.parameters = tuple(replace(p, name=name) for p, name in zip(self.parameters, names, strict=True))
        first = {parameter.argument: parameter.name for parameter in self.parameters}
        self.arguments = tuple(replace(a, name=first.get(i, a.name)) for i, a in enumerate(self.arguments))

    def __str__(self) -> str:
        return ", ".join(f"{parameter.name}: {self._describe(parameter)}" for parameter in self.parameters)

    def _describe(self, parameter: Parameter) -> str:
        argument = self.arguments[parameter.argument]
        if parameter.shape is not None:
            return f"{argument.element}[{', '.join(str(e.fixed or '?') for e in parameter.shape)}]"
        return f"*{argument.element}" if argument.element else argument.type

    def _read_parameter(self, entry: Mapping[str, Any], unfilled: Iterator[int]) -> Parameter:
        def take() -> int:
            index = next(unfilled, -1)
            require(index >= 0, "its parameters fill more arguments than there are")
            return index

        def extent(fixed: int | None) -> Extent:
            if fixed is not None:
                return Extent(typed(fixed, int, "a fixed extent"), None)
            index = take()
            require(is_integer(self.arguments[index].type), "an extent is passed in no integer")
            return Extent(None, index)

        name, first = typed(entry["name"], str, "a parameter's name"), take()
        if "shape" not in entry:
            return Parameter(name, first)
        require(self.arguments[first].takes_array, f"tensor {name!r} starts with no pointer")
        require(len(entry["shape"]) == len(entry["strides"]), f"tensor {name!r} has two ranks")
        return Parameter(
            name, first, tuple(map(extent, entry["shape"])), tuple(map(extent, entry["strides"]))
        )


def _parameter_for_each(arguments: Sequence[Argument]) -> list[dict[str, Any]]:
    """A descriptor or a pointer with "extents" also fills the next arguments: its shape, then strides."""
    entries: list[dict[str, Any]] = []
    rest = iter(arguments)
    for argument in rest:
        entries.append({"name": argument.name})
        if extents := argument.details.get("extents"):
            rank = len(argument.descriptor.axes) if argument.descriptor else typed(extents, int, "a rank")
            require(rank < len(arguments), f"argument {argument.name!r} has too many extents")
            passed = [None] * rank
            entries[-1].update(shape=passed, strides=passed)
            for _ in 2 * passed:
                next(rest, None)
    return entries


def read_argument(entry: Mapping[str, Any]) -> Argument:
    details = dict(entry)
    name = typed(details.pop("name"), str, "an argument's name")
    kind, element = details.pop("type"), details.pop("element", None)
    divisibility = typed(details.pop("divisibility", 1), int, "a divisibility")
    if kind == "descriptor":
        descriptor = Descriptor.read(element, details)
        require(descriptor.is_valid, f"argument {name!r} is a descriptor that the hardware lacks")
        return Argument(name, kind, element, 1, details, descriptor)
    require("tensor" not in details, f"argument {name!r} is made from a tensor, but is no descriptor")
    require(kind in ELEMENTS, f"argument {name!r} has the unknown type {kind!r}")
    require(divisibility > 0, f"argument {name!r} has a divisibility of {divisibility}")
    # An array of any dtype may stand behind a pointer to a type that arrays cannot have.
    return Argument(name, kind, element if element in ELEMENTS else None, divisibility, details)


def require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(f"the kernel's description is invalid: {fault}")


def typed(value: Any, kind: type[_T], what: str) -> _T:
    require(type(value) is kind, f"{what} is no {kind.__name__}")
    return value
