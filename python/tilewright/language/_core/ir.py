"""The IR that the tracer builds, and its text in MLIR's generic form.

It is plain Python, so tracing works alike on every version of Python, and does not load MLIR. Nothing is
verified here: the compiler does that when it has parsed the text.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, NewType

from tilewright._errors import CompileError, Diagnostic, render

Name = NewType("Name", str)  # Of an op. ods.py has them all, as in `ods.tile.load`.
Place = tuple[str, int, int]  # A file, a line and a column.
Location = tuple[Place, ...]  # A place, and then its callers.

_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')


class Definition(NamedTuple):
    """What ODS says of an op."""

    attributes: Mapping[str, str]  # The kind of each: an integer type, or a class such as "StringAttr".
    regions: int
    is_segmented: bool  # Whether it records how many operands each of its groups has.


DEFINITIONS: dict[str, Definition] = {}


def define(name: str, attributes: Mapping[str, str], regions: int, is_segmented: bool) -> Name:
    DEFINITIONS[name] = Definition(attributes, regions, is_segmented)
    return Name(name)


class Type(str):
    """A type, as its text. Equal types must be spelled alike."""

    __slots__ = ()

    @property
    def is_tensor(self) -> bool:
        return self.startswith("tensor<")


class Attribute(str):
    """An attribute, as its text."""

    __slots__ = ()


def quoted(text: str) -> Attribute:
    data = text.encode(errors="backslashreplace")
    return Attribute('"' + _NEEDS_ESCAPE.sub(lambda found: b"\\%02X" % found[0][0], data).decode() + '"')


def dictionary(entries: Mapping[str, str]) -> Attribute:
    return Attribute("{" + ", ".join([f"{key} = {value}" for key, value in entries.items()]) + "}")


class Value:
    """A result of the op `owner`, or if that is None an argument of a block."""

    __slots__ = ("owner", "type")
    _is_opaque = True

    def __init__(self, type: Type, owner: "Operation | None" = None) -> None:
        self.type, self.owner = type, owner


class Block:
    """The one block of a region of `owner`."""

    __slots__ = ("arguments", "operations", "owner")
    _is_opaque = True

    def __init__(self, owner: "Operation", region: int, types: Iterable[Type] = ()) -> None:
        self.arguments = [Value(one) for one in types]
        self.operations: list[Operation] = []
        self.move_to(owner, region)

    def move_to(self, owner: "Operation", region: int) -> None:
        self.owner = owner
        owner.regions[region] = self


class Operation:
    """An op. `attributes` has the text of each, and a region is None while it is empty."""

    __slots__ = ("attributes", "is_erased", "location", "name", "operands", "regions", "results")
    _is_opaque = True

    def __init__(
        self,
        name: Name,
        operands: list[Value],
        types: Iterable[Type],
        attributes: dict[str, str],
        location: Location,
    ) -> None:
        self.name, self.operands, self.attributes, self.location = name, operands, attributes, location
        self.results = [Value(one, self) for one in types]
        self.regions: list[Block | None] = [None] * DEFINITIONS[name].regions
        self.is_erased = False

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    def erase(self) -> None:
        self.is_erased = True
        self.regions.clear()


def module_text(kernel: Operation) -> str:
    """A module that holds the op. Equal ops give equal text."""
    printer = _Printer()
    printer.print(kernel)
    end = f"}} loc({printer.locations[kernel.location]})"
    return "\n".join([*printer.aliases, "module {", *printer.lines, end, ""])


class _Printer:
    """Defines each location and each long type once, which also spares the parser work."""

    def __init__(self) -> None:
        self.aliases: list[str] = []
        self.lines: list[str] = []
        self.locations: dict[Location, str] = {}
        self._types: dict[Type, str] = {}
        self._values: dict[Value, str] = {}

    def _alias(self, sigil: str, text: str) -> str:
        name = f"{sigil}a{len(self.aliases)}"
        self.aliases.append(f"{name} = {text}")
        return name

    def _location(self, location: Location) -> str:
        if location not in self.locations:
            if len(location) > 1:
                text = f"callsite({self._location(location[:1])} at {self._location(location[1:])})"
            else:
                file, line, column = location[0]
                text = f"{quoted(file)}:{line}:{column}"
            self.locations[location] = self._alias("#", f"loc({text})")
        return self.locations[location]

    def _type(self, type: Type) -> str:
        self._types[type] = self._alias("!", type) if "<" in type else type
        return self._types[type]

    def _types_of(self, values: Sequence[Value]) -> str:
        known = self._types
        return ", ".join([known.get(value.type) or self._type(value.type) for value in values])

    def _define(self, value: Value) -> str:
        name = self._values[value] = f"%{len(self._values)}"
        return name

    def print(self, op: Operation) -> None:
        location = self._location(op.location)
        try:
            operands = ", ".join([self._values[operand] for operand in op.operands])
        except KeyError:
            cause = "this uses a run-time value of another kernel; pass it as an argument"
            raise CompileError(render([Diagnostic("error", cause, *op.location[0])], {})) from None
        line = f'"{op.name}"({operands})'
        if op.results:
            line = f"{', '.join([self._define(result) for result in op.results])} = {line}"
        others = None
        if op.attributes:
            # Its own go in as properties, whose faults the verifier reports, at the op's location.
            others = {key: value for key, value in op.attributes.items() if "." in key}
            own = {key: value for key, value in op.attributes.items() if "." not in key}
            line += f" <{dictionary(own)}>" if own else ""
        for index, block in enumerate(op.regions):
            self.lines.append(line + (", {" if index else " ({"))
            if block is not None:
                self._print_block(block, location)
            line = "}" if index + 1 < len(op.regions) else "})"
        line += f" {dictionary(others)}" if others else ""
        signature = f"({self._types_of(op.operands)}) -> ({self._types_of(op.results)})"
        self.lines.append(f"{line} : {signature} loc({location})")

    def _print_block(self, block: Block, location: str) -> None:
        arguments = [
            f"{self._define(one)}: {self._types_of([one])} loc({location})" for one in block.arguments
        ]
        self.lines.append(f"^bb0({', '.join(arguments)}):")
        for op in block.operations:
            if not op.is_erased:
                self.print(op)
