"""What a kernel reads besides its arguments: globals, closures, helpers, and the objects they hold."""

import enum
import inspect
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from tilewright.language._core.objects import (
    ATOMS,
    MISSING,
    are_same,
    field_name,
    fields_of,
    is_mutable,
    is_record,
    links_of,
)
from tilewright.language._core.trace import is_library
from tilewright.language._jit.reads import Route, Step, imports_of, reads_of

_LONGEST_SPELLED_OUT = 16  # Larger containers are compared in a loop.
_LARGE = 1024  # Elements, from which on an attribute is looked into only if code may name it.
_BULKY = (list, tuple, dict, set, bytearray)
# With these, code reads attributes that it does not name.
_REFLECTION = frozenset(
    {"getattr", "vars", "__dict__", "__getattribute__", "attrgetter", "asdict", "astuple", "dumps", "eval"}
)
# What Python puts into a class when it is first copied, or asked for its annotations.
_ADDED_LATE = ("__slotnames__", "__annotations__", "__annotations_cache__", "__annotate_func__")
_PLAIN_LOOKUPS = tuple(kind.__getattribute__ for kind in (object, type, types.SimpleNamespace))


def _is_fixed(module: str | None) -> bool:
    """Whether a module's contents go with a release, and do not change while a program runs."""
    return is_library(module) or str(module).partition(".")[0] == "tilewright"


def _is_large(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.size >= _LARGE
    return type(value) in _BULKY and len(value) >= _LARGE


class Dependencies:
    """What the functions among some values can read.

    Where code spells out a route such as `CONFIG.sizes[0]`, only the steps of that route are watched. The
    value at its end may be put to any use, so that is watched whole.

    Attributes:
        roots: The objects that the code can change, with their names.
        are_unchanged: Says whether all is still as it was. It runs at each launch, so it is generated.
    """

    def __init__(self, values: Iterable[tuple[str, Any]]) -> None:
        self.roots: list[tuple[str, Any]] = []
        self._scope: dict[str, Any] = {"same": _same_fields}
        self._conditions: dict[Hashable, str] = {}
        self._pending: list[tuple[str, Any, Route]] = []
        self._seen: dict[tuple[int, Route], Any] = {}
        self._modules: list[types.ModuleType] = []
        self._large: list[tuple[str, str, Any]] = []  # The name of an attribute, its path and its value.
        self._mentioned: set[str] = set()
        self._add(values)
        while self._pending:
            self._take(*self._pending.pop())
            if not self._pending:
                self._add_mentioned()
        for module in self._modules:
            absent = self._name(self._mentioned - vars(module).keys())
            self._conditions[id(module)] = f"{self._name(vars(module).keys())}.isdisjoint({absent})"
        text = " and ".join(self._conditions.values()) or "True"
        errors = "AttributeError, LookupError, ValueError"
        exec(f"def check():\n try: return {text}\n except ({errors}): return False", self._scope)
        self.are_unchanged: Callable[[], bool] = self._scope["check"]

    def _name(self, value: Any) -> str:
        name = f"x{len(self._scope)}"
        self._scope[name] = value
        return name

    def _add(self, values: Iterable[tuple[str, Any]], routes: Iterable[Route] = ((),)) -> None:
        for path, value in values:
            for route in routes:
                if (id(value), route) not in self._seen:
                    self._seen[id(value), route] = value
                    self._pending.append((path, value, route))

    def _watch(self, holder: Any, access: str, value: Any) -> None:
        """`access` is the Python that leads from `holder` to `value`."""
        if (id(holder), access) not in self._conditions:
            self._conditions[id(holder), access] = f"{self._name(holder)}{access} is {self._name(value)}"

    def _watch_name(
        self, scope: dict[str, Any], name: str, path: str, routes: Iterable[Route] = ((),)
    ) -> None:
        if name in scope:
            self._watch(scope, f"[{name!r}]", scope[name])
            self._add([(path, scope[name])], routes)
        else:  # A built-in may be shadowed later, and a module that the kernel imports can then be seen.
            self._conditions[id(scope), name] = f"{name!r} not in {self._name(scope)}"

    def _add_mentioned(self) -> None:
        for module in self._modules:
            for name in sorted(self._mentioned & vars(module).keys()):
                self._watch_name(vars(module), name, f"{module.__name__}.{name}")
        reads_all = not _REFLECTION.isdisjoint(self._mentioned)
        self._add((path, value) for name, path, value in self._large if reads_all or name in self._mentioned)

    def _take(self, path: str, value: Any, route: Route) -> None:
        if isinstance(value, str):
            self._mentioned.add(value)
        elif isinstance(value, enum.Enum):
            members = vars(type(value)).items()
            self._add(item for item in members if isinstance(item[1], types.FunctionType | property))
        elif isinstance(value, ATOMS) or (isinstance(value, types.ModuleType) and _is_fixed(value.__name__)):
            return
        elif not route:
            self._visit(path, value)
        elif not self._follow(path, value, route[0], route[1:]):
            self._add([(path, value)])

    def _follow(self, path: str, value: Any, step: Step, rest: Route) -> bool:
        """Watches one step alone. False if there is no telling what the step reads."""
        key: Any = step.key
        if type(value) is np.ndarray:
            return self._follow_array(value, step)
        if step.is_item:
            if type(value) not in (dict, list, tuple):
                return False
            try:
                found = value[key]
            except (LookupError, TypeError):
                return False
        elif isinstance(value, types.ModuleType):
            if key not in vars(value):
                return False
            found = vars(value)[key]
        elif (is_record(value) or isinstance(value, type)) and type(value).__getattribute__ in _PLAIN_LOOKUPS:
            found = inspect.getattr_static(value, key, MISSING)
            if isinstance(found, types.MemberDescriptorType) and not isinstance(value, type):
                found = getattr(value, key, MISSING)
            elif hasattr(type(found), "__get__") and found is inspect.getattr_static(type(value), key, None):
                return self._follow_method(path, value, key, found, rest)
            elif hasattr(type(found), "__get__") and (isinstance(value, type) or not callable(found)):
                return False
            if found is MISSING:
                return False
        else:
            return False
        self._watch(value, str(step), found)
        self._add([(f"{path}{step}", found)], [rest])
        return True

    def _follow_array(self, array: Any, step: Step) -> bool:
        holder = self._name(array)
        if not step.is_item and step.key in ("shape", "size", "ndim", "dtype"):
            condition = f"{holder}{step} == {self._name(getattr(array, str(step.key)))}"
        elif type(step.key) is int and array.ndim == 1 and -len(array) <= step.key < len(array):
            if array.dtype.kind not in "biuf":
                return False
            condition = f"{holder}{step}.tobytes() == {array[step.key].tobytes()!r}"
        else:
            return False
        self._conditions[id(array), step] = condition
        return True

    def _follow_method(self, path: str, value: Any, name: str, member: Any, rest: Route) -> bool:
        """Watches a method or a property, and what that reads of its `self`."""
        is_property = type(member) is property
        function = member.fget if is_property else member
        if not isinstance(function, types.FunctionType) or not function.__code__.co_argcount:
            return False
        if (
            (rest and not is_property)
            or isinstance(value, type)
            or _is_fixed(function.__globals__.get("__name__"))
        ):
            return False
        if is_property:
            self._watch(value, f".__class__.{name}", member)
        else:
            self._watch(value, f".{name}.__func__", member)
        code = function.__code__
        self._add([(f"{path}.{name}", function)])
        self._add([(path, value)], reads_of(code).variables.get(code.co_varnames[0], ()))
        return True

    def _visit(self, path: str, value: Any) -> None:
        """Watches all of a value."""
        if isinstance(value, types.ModuleType):
            self._modules.append(value)
            return
        if isinstance(value, types.FunctionType) and not _is_fixed(value.__globals__.get("__name__")):
            self._visit_function(value)
        else:
            self._add(links_of(path, value))
        if hasattr(type(value), "_inlined"):
            self._add([(path, value._inlined)])
        if (fields := fields_of(value)) is None:
            self.roots += [(path, value)] if isinstance(value, Iterator) else []
            return
        # A library's container, such as a UserDict, reads its attributes in code that is not searched.
        has_attributes = isinstance(value, type) or (is_record(value) and not isinstance(value, Iterable))
        for key, field in fields.items():
            if has_attributes and _is_large(field):
                self._large.append((key, field_name(path, value, key), field))
            else:
                self._add([(field_name(path, value, key), field)])
        if is_mutable(value):
            self.roots.append((path, value))
        if is_mutable(value) or isinstance(value, type):
            self._conditions[id(value)] = self._condition(value, fields)

    def _visit_function(self, function: types.FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        reads = reads_of(code)
        self._mentioned |= reads.mentioned
        self._watch(function, ".__code__", code)  # Reloading a notebook's module replaces these in place.
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                self._watch(function, f".{name}", defaults)
                self._add([(f"{function.__name__}.{name}", defaults)])
        for name, routes in sorted(reads.globals.items()):
            self._watch_name(scope, name, name, routes)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            fields = fields_of(cell) or {}
            if id(cell) not in self._conditions:
                self.roots.append((name, cell))
                self._conditions[id(cell)] = self._condition(cell, fields)
            self._add([(name, value) for value in fields.values()], reads.variables.get(name, ()))
        for name in sorted(imports_of(code, scope.get("__package__"))):
            if not _is_fixed(name):
                self._watch_name(sys.modules, name, name)

    def _condition(self, value: Any, fields: dict[Any, Any]) -> str:
        holder = self._name(value)
        if isinstance(value, types.CellType) and fields:
            return f"{holder}.cell_contents is {self._name(fields[None])}"
        if isinstance(value, type):
            members = self._name(vars(value))
            known = self._name({*vars(value), *_ADDED_LATE})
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
