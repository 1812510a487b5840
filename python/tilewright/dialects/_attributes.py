"""Python classes for attributes that print as `#dialect.name<key = value, ...>`."""

import json
import operator
import re
from collections.abc import Iterable
from typing import Any, ClassVar, Self

from tilewright._errors import CompileError
from tilewright._mlir import ir


class StructAttr(ir.Attribute):
    """An attribute whose parameters are its Python attributes. `Class(attribute)` casts to it."""

    spelling: ClassVar[str]
    # The IR's key for each parameter, by its name in Python, and the defaults that the IR leaves out.
    keys: ClassVar[dict[str, str]]
    defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, attribute: ir.Attribute) -> None:
        if not self.isinstance(attribute):
            raise ValueError(f"cannot cast {attribute} to {type(self).__name__}")
        super().__init__(attribute)

    @classmethod
    def isinstance(cls, attribute: ir.Attribute) -> bool:
        return str(attribute).startswith(f"{cls.spelling}<")

    @classmethod
    def _make(cls, context: ir.Context | None, *values: Any) -> Self:
        fields = ", ".join(f"{k} = {_spell(v)}" for k, v in zip(cls.keys.values(), values, strict=True))
        return cls(parse(f"{cls.spelling}<{fields}>", context))

    def __getattr__(self, name: str) -> Any:
        if name not in self.keys:
            raise AttributeError(f"{type(self).__name__} has no parameter {name!r}")
        text = str(self)[len(self.spelling) + 1 : -1]
        if nested := re.search(r"(\w+) = (#.*>)", text):
            if nested[1] == self.keys[name]:
                return ir.Attribute.parse(nested[2], self.context)
            text = text.replace(nested[2], "null")
        fields = json.loads("{" + re.sub(r"(\w+) =", r'"\1":', text) + "}")
        return fields.get(self.keys[name], self.defaults.get(name))


def parse(text: str, context: ir.Context | None) -> ir.Attribute:
    """Parses an attribute, and raises the verifier's message as a CompileError."""
    try:
        # Attribute.parse would print that message, and raise an error without it.
        module = ir.Module.parse(f"module attributes {{python.read = {text}}} {{}}", context)
        return module.operation.attributes["python.read"]
    except ir.MLIRError as error:
        raise CompileError("\n".join(f"error: {d.message}" for d in error.error_diagnostics)) from None


def _spell(value: Any) -> str:
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, ir.Attribute):
        return str(value)
    if isinstance(value, Iterable) and not isinstance(value, str):
        return f"[{', '.join(map(_spell, value))}]"
    return str(operator.index(value))
