"""What a kernel can read besides its arguments: globals, closures, helpers, and the objects they hold."""

import dis
import enum
import functools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from tilewright.language._objects import (
    ATOMS,
    are_same,
    field_name,
    fields_of,
    is_mutable,
    is_record,
    links_of,
)
from tilewright.language._source import nested_code
from tilewright.language._trace import is_library

_LONGEST_SPELLED_OUT = 16  # Larger containers are compared in a loop.


@functools.lru_cache(maxsize=4096)
def _names(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that code loads, and all names that it mentions, in strings for `getattr` too."""
    parts = list(nested_code(code))
    loads = (
        i for part in parts for i in dis.get_instructions(part) if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    names = (name for part in parts for name in (*part.co_names, *part.co_consts) if isinstance(name, str))
    return frozenset(i.argval for i in loads), frozenset(names)


@functools.lru_cache(maxsize=4096)
def _imports(code: types.CodeType, package: str | None) -> frozenset[str]:
    """The modules that the import statements in code name, with the packages above them."""
    found = set()
    for part in nested_code(code):
        steps = [i for i in dis.get_instructions(part) if i.opname != "EXTENDED_ARG"]
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                base = (package or "").rsplit(".", level.argval - 1)[0] if level.argval else ""
                words = f"{base}.{step.argval}".strip(".").split(".")
                found |= {".".join(words[: count + 1]) for count in range(len(words))}
    return frozenset(found)


def _is_fixed(module: str | None) -> bool:
    """Whether a module's contents go with a release, and do not change while a program runs."""
    return is_library(module) or str(module).partition(".")[0] == "tilewright"


class Dependencies:
    """Everything that can be reached from some values.

    Attributes:
        roots: The mutable objects, with their names.
        are_unchanged: Says whether all is still as it was. It runs at each launch, so it is generated.
    """

    def __init__(self, values: Iterable[tuple[str, Any]]) -> None:
        self.roots: list[tuple[str, Any]] = []
        self._scope: dict[str, Any] = {"same": _same_fields}
        self._conditions: dict[Any, str] = {}
        self._pending = list(values)
        self._modules: list[types.ModuleType] = []
        self._mentioned: set[str] = set()
        seen = set()
        while self._pending:
            path, value = self._pending.pop()
            if isinstance(value, str):
                self._mentioned.add(value)
            elif isinstance(value, enum.Enum):
                members = vars(type(value)).items()
                self._pending += [
                    item for item in members if isinstance(item[1], types.FunctionType | property)
                ]
            elif not isinstance(value, ATOMS) and id(value) not in seen:
                seen.add(id(value))
                self._visit(path, value)
            for module in () if self._pending else self._modules:
                for name in sorted(self._mentioned & vars(module).keys()):
                    self._watch_name(vars(module), name, f"{module.__name__}.{name}")
        text = " and ".join(self._conditions.values()) or "True"
        exec(
            f"def check():\n try: return {text}\n except (LookupError, ValueError): return False", self._scope
        )
        self.are_unchanged: Callable[[], bool] = self._scope["check"]

    def _name(self, value: Any) -> str:
        name = f"x{len(self._scope)}"
        self._scope[name] = value
        return name

    def _watch_name(self, scope: dict[str, Any], name: str, path: str) -> None:
        if name in scope and (id(scope), name) not in self._conditions:
            self._conditions[id(scope), name] = f"{self._name(scope)}[{name!r}] is {self._name(scope[name])}"
            self._pending.append((path, scope[name]))

    def _watch_import(self, name: str) -> None:
        if _is_fixed(name):
            return
        self._watch_name(sys.modules, name, name)
        if name not in sys.modules:  # The kernel will import it, and the next launch can then look inside.
            self._conditions["import", name] = f"{name!r} not in {self._name(sys.modules)}"

    def _visit(self, path: str, value: Any) -> None:
        if isinstance(value, types.ModuleType):
            self._modules += [] if _is_fixed(value.__name__) else [value]
            return
        if isinstance(value, types.FunctionType) and not _is_fixed(value.__globals__.get("__name__")):
            loaded, mentioned = _names(value.__code__)
            self._mentioned |= mentioned
            for name in sorted(loaded):
                self._watch_name(value.__globals__, name, name)
            for name in sorted(_imports(value.__code__, value.__globals__.get("__package__"))):
                self._watch_import(name)
        if hasattr(type(value), "_inlined"):
            self._pending.append((path, value._inlined))
        self._pending += links_of(path, value)
        if (fields := fields_of(value)) is not None:
            self._pending += [(field_name(path, value, key), field) for key, field in fields.items()]
            if is_mutable(value):
                self.roots.append((path, value))
                self._conditions[id(value)] = self._condition(value, fields)

    def _condition(self, value: Any, fields: dict[Any, Any]) -> str:
        holder = self._name(value)
        if isinstance(value, types.CellType) and fields:
            return f"{holder}.cell_contents is {self._name(fields[None])}"
        if isinstance(value, type):
            members = self._name(vars(value))
            known = self._name({*vars(value), "__slotnames__", "__annotations__"})  # Python adds these late.
            items = (f"{members}[{key!r}] is {self._name(field)}" for key, field in fields.items())
            return " and ".join([f"{known}.issuperset({members})", *items])
        if is_record(value) and type(value).__dictoffset__ and vars(value).keys() == fields.keys():
            holder, value = self._name(vars(value)), vars(value)
        if type(value) in (list, dict) and len(fields) <= _LONGEST_SPELLED_OUT:
            items = (f"{holder}[{self._name(key)}] is {self._name(field)}" for key, field in fields.items())
            return " and ".join([f"len({holder}) == {len(fields)}", *items])
        return f"same({holder}, {self._name(fields)})"


def _same_fields(value: Any, before: dict[Any, Any]) -> bool:
    now = fields_of(value) or {}
    return now.keys() == before.keys() and all(map(are_same, now.values(), before.values()))
