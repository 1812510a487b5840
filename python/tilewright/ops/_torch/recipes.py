"""Carries Python objects, such as an epilogue or a score function, through a torch op.

An op takes only tensors and plain values. So an object is taken apart into its tensors, its numbers and a
description of the rest, the recipe. The op gets the recipe as text, and puts the object together again.
`Parts` must stay within the Python that `torch.compile` can trace.
"""

import dataclasses
import enum
from collections.abc import Hashable, Sequence
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import torch

from tilewright.ops import epilogue as ep
from tilewright.ops._arrays import attributes_of
from tilewright.ops._torch import text as _torch_text
from tilewright.ops._torch.eager import is_record, tensors_in

_DEEPEST = 64  # Objects within objects.


def fixed(flag: Any) -> bool:
    """A flag that follows from a shape is symbolic. A branch on it makes `torch.compile` fix it."""
    return True if flag else False  # noqa: SIM210


class Parts:
    """Objects taken apart. `recipe(value)` adds one, and returns its recipe."""

    def __init__(self) -> None:
        self.reads: list[torch.Tensor] = []
        self.writes: list[torch.Tensor] = []
        self.floats: list[float] = []
        self.integers: list[int] = []
        self._nodes: list[ep.Expression] = []

    def recipe(self, value: Any) -> str:
        return _torch_text.write(self._describe(value))

    def _describe(self, value: Any, written: bool = False, depth: int = 0) -> tuple[Any, ...]:
        if depth > _DEEPEST:
            raise ValueError(
                "a score object or an epilogue's argument contains itself; remove that reference"
            )
        if isinstance(value, torch.Tensor):
            tensors = self.writes if written else self.reads
            tensors.append(value)
            return "write" if written else "read", len(tensors) - 1
        if isinstance(value, float):
            self.floats.append(value)
            return "float", len(self.floats) - 1
        if isinstance(value, bool):
            return "constant", fixed(value)
        if isinstance(value, int) and not isinstance(value, enum.Enum) and -(2**62) < value < 2**62:
            self.integers.append(value)
            return "integer", len(self.integers) - 1
        if isinstance(value, ep.Expression):
            return self._describe_node(value)
        if isinstance(value, (tuple, list)):
            kind = type(value) if hasattr(value, "_fields") else None
            return "tuple", kind, *[self._describe(item, depth=depth + 1) for item in value]
        if isinstance(value, dict):
            return "dict", *[(key, self._describe(item, depth=depth + 1)) for key, item in value.items()]
        is_plain = value is None or isinstance(value, (int, str, torch.dtype, FunctionType))
        if not is_plain and _is_taken_apart(value):
            fields = [(name, self._describe(getattr(value, name), depth=depth + 1)) for name in _state(value)]
            return "object", type(value), *fields
        if not is_plain and not torch.compiler.is_compiling() and not isinstance(value, Hashable):
            return "held", _Held(value)
        return "constant", value

    def _describe_node(self, node: ep.Expression) -> tuple[Any, ...]:
        if not node._arguments:
            return "leaf", node._step
        for index, earlier in enumerate(self._nodes):
            if earlier is node:
                return "again", index
        stores = node._step in ep._WRITES
        arguments = [self._describe(value, stores) for value in node._arguments]
        self._nodes.append(node)
        return "node", node._step, *arguments


@dataclasses.dataclass(eq=False)
class _Held:
    """Lets an unhashable value be part of a recipe, by its identity."""

    value: Any

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Held) and other.value is self.value


def _is_taken_apart(value: Any) -> bool:
    """Any object that holds a tensor must be, or autograd would not know that the result depends on it."""
    if dataclasses.is_dataclass(value):
        return True
    if not torch.compiler.is_compiling():
        return is_record(type(value)) and bool(tensors_in([value]))
    _refuse_record(type(value))
    return False


@torch.compiler.assume_constant_result
def _refuse_record(kind: type) -> None:
    """It is not traced, because torch would drop the message."""
    if is_record(kind):
        raise TypeError(
            f"torch.compile cannot take apart the {kind.__name__} in a score or an epilogue; make it a "
            "dataclass or a named tuple"
        )


def _state(value: Any) -> list[str]:
    """The names of an object's attributes."""
    if not dataclasses.is_dataclass(value):
        return list(attributes_of(value))
    names = [field.name for field in dataclasses.fields(value)]
    if not torch.compiler.is_compiling():
        return list(attributes_of(value) or names)
    # torch.compile cannot list the others, but it can look for a given one.
    return names + [name for name in _other_names(type(value)) if name in value.__dict__]


@torch.compiler.assume_constant_result
def _other_names(kind: Any) -> tuple[str, ...]:
    """The names that a dataclass or its code mentions, but for those of its fields."""
    if not kind.__dictoffset__:
        return ()
    names, pending = (
        set(),
        [item for base in kind.__mro__[:-1] for pair in vars(base).items() for item in pair],
    )
    for item in pending:
        if isinstance(item, str):
            names.add(item)
        elif isinstance(item, CodeType):
            pending += [*item.co_names, *item.co_consts]
        elif isinstance(item, FunctionType):
            pending += [item.__code__, getattr(item, "__wrapped__", None)]
        elif isinstance(item, property):
            pending.append(item.fget)
    names -= {field.name for field in dataclasses.fields(kind)}
    return tuple(sorted(name for name in names if name.isidentifier() and not name.startswith("__")))


def assemble(
    recipe: str, reads: Sequence[Any], writes: Sequence[Any], floats: Sequence[float], integers: Sequence[int]
) -> Any:
    """The object that `Parts.recipe` took apart."""
    leaves = {"read": reads, "write": writes, "float": floats, "integer": integers, "again": []}
    return _build(leaves, *_torch_text.read(recipe))


def _build(leaves: dict[str, Any], kind: str, *rest: Any) -> Any:
    """A closure that called itself would hold the tensors until the next collection of garbage."""
    match kind:
        case "constant":
            return rest[0]
        case "held":
            return rest[0].value
        case "leaf":
            return getattr(ep, rest[0])
        case "tuple":
            return tuple.__new__(rest[0] or tuple, [_build(leaves, *item) for item in rest[1:]])
        case "dict":
            return {key: _build(leaves, *item) for key, item in rest}
        case "node":
            node = ep.Expression(rest[0], *[_build(leaves, *argument) for argument in rest[1:]])
            leaves["again"].append(node)
            return node
        case "object":
            value = SimpleNamespace() if rest[0] is SimpleNamespace else object.__new__(rest[0])
            for name, field in rest[1:]:
                object.__setattr__(value, name, _build(leaves, *field))
            return value
    return leaves[kind][rest[0]]
