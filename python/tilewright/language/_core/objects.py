"""Python objects as collections of fields, which control flow, arguments and the cache all look into."""

import argparse
import array
import copy
import enum
import functools
import types
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.language._core.dtypes import DType
from tilewright.language._core.trace import Value, is_library

ATOMS = (type(None), bool, int, float, complex, str, bytes, range, enum.Enum, np.generic, DType)
_OPAQUE = (*ATOMS, Value, types.ModuleType)
_BULK = (set, bytearray, array.array, np.ndarray)  # These have one field, a frozen copy of their contents.
_CONTAINERS = (tuple, list, deque, dict)
_LIBRARY_RECORDS = (types.SimpleNamespace, argparse.Namespace, UserDict, UserList, ChainMap)


class _Missing:
    def __repr__(self) -> str:
        return "nothing"


MISSING: Any = _Missing()  # The value of a field that is not set.


@dataclass(frozen=True)
class Attribute:
    """The key of an attribute of a container's subclass, which no item's key can equal."""

    name: str


def are_same(a: Any, b: Any) -> bool:
    """Whether two compile-time values cannot be told apart."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, float):
        return repr(a) == repr(b)
    if isinstance(a, types.MethodType):
        return a.__self__ is b.__self__ and a.__func__ is b.__func__
    return isinstance(a, (*ATOMS, frozenset)) and bool(a == b)


@functools.lru_cache(maxsize=1024)
def _slot_names(kind: type) -> tuple[str, ...]:
    # Those of a library's container, such as a struct sequence, only name its items.
    bases = (b for b in kind.__mro__ if not (issubclass(b, _CONTAINERS) and is_library(b.__module__)))
    members = (item for base in bases for item in vars(base).items() if item[0] != "__dict__")
    return tuple(name for name, member in members if isinstance(member, types.MemberDescriptorType))


def is_record(value: Any) -> bool:
    """Whether a value is an instance whose attributes are its state."""
    kind = type(value)
    if kind in _LIBRARY_RECORDS:
        return True
    if isinstance(value, (*_OPAQUE, type, *_CONTAINERS)) or is_library(kind.__module__):
        return False
    return not getattr(kind, "_is_opaque", False) and value is not MISSING


def is_plain_record(kind: type) -> bool:
    """For a class whose instances have fields: whether those are the items of each one's `__dict__`."""
    return bool(kind.__dictoffset__) and not issubclass(kind, _CONTAINERS) and not _slot_names(kind)  # type: ignore[arg-type]


def fields_of(value: Any) -> dict[Any, Any] | None:
    """The parts of a container or an instance, by index, key or name. None for anything else."""
    if isinstance(value, _OPAQUE):
        return None
    if isinstance(value, _CONTAINERS):
        items = dict(value) if isinstance(value, dict) else dict(enumerate(value))
        if type(value) not in _CONTAINERS:
            items |= {Attribute(name): field for name, field in _attributes(value).items()}
        return items
    if isinstance(value, types.CellType):
        try:
            return {None: value.cell_contents}
        except ValueError:
            return {}
    if isinstance(value, _BULK):
        frozen = frozenset(value) if isinstance(value, set) else memoryview(_raw(value)).tobytes()
        return {None: frozen}
    if isinstance(value, type):
        ours = is_library(value.__module__) or value.__module__.partition(".")[0] == "tilewright"
        return None if ours else {k: v for k, v in vars(value).items() if _is_own_member(k, v)}
    if is_record(value):
        return _attributes(value)
    if not is_foreign(value) or isinstance(value, Iterator):
        return None
    # Its settings, such as a torch module's `eps`. The rest may lead anywhere, and change by itself.
    public = (item for item in _own_dict(value).items() if not item[0].startswith("_"))
    return {name: field for name, field in public if isinstance(field, (*ATOMS, Value, tuple))} or None


def is_foreign(value: Any) -> bool:
    """Whether a value is a library's object, of whose state `fields_of` gives at most a part."""
    is_known = can_rebuild(value) or isinstance(value, (*_BULK, type, types.CellType))
    return not is_known and is_library(type(value).__module__)


def _own_dict(value: Any) -> dict[str, Any]:
    own = object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}
    return {} if own is value else own  # A dictionary may serve as its own attributes.


def _attributes(value: Any) -> dict[str, Any]:
    kind: Any = type(value)
    slots = {name: getattr(value, name) for name in _slot_names(kind) if hasattr(value, name)}
    return {**_own_dict(value), **slots}


def _raw(value: Any) -> Any:
    return value.tobytes() if isinstance(value, np.ndarray) else value


def _is_own_member(name: str, member: Any) -> bool:
    """Leaves out what Python and the dataclass decorator add to a class."""
    if name.startswith(("__", "_abc_")):
        is_written = isinstance(member, types.FunctionType) and member.__code__.co_filename != "<string>"
        return is_written and name != "__annotate_func__"
    return True


def set_fields(holder: Any, fields: dict[Any, Any]) -> None:
    """Makes `fields` the whole state of a mutable object."""
    if isinstance(holder, types.CellType):
        if fields:
            holder.cell_contents = fields[None]
        else:
            del holder.cell_contents
    elif isinstance(holder, _CONTAINERS):
        items = _items(fields)
        if not isinstance(holder, tuple):
            holder.clear()
            holder.update(items) if isinstance(holder, dict) else holder.extend(items.values())
        attributes = {key.name: field for key, field in fields.items() if isinstance(key, Attribute)}
        _set_attributes(holder, _attributes(holder), attributes)
    elif isinstance(holder, array.array):
        holder[:] = array.array(holder.typecode, fields[None])
    elif isinstance(holder, np.ndarray):
        holder[...] = np.frombuffer(fields[None], holder.dtype).reshape(holder.shape)
    elif isinstance(holder, set | bytearray):
        holder.clear()
        holder.update(fields[None]) if isinstance(holder, set) else holder.extend(fields[None])
    else:
        _set_attributes(holder, fields_of(holder) or {}, fields)


def _items(fields: dict[Any, Any]) -> dict[Any, Any]:
    return {key: field for key, field in fields.items() if not isinstance(key, Attribute)}


def _set_attributes(holder: Any, old: dict[str, Any], new: dict[str, Any]) -> None:
    base = type if isinstance(holder, type) else object
    for name in old.keys() - new.keys():
        base.__delattr__(holder, name)
    for name, value in new.items():
        base.__setattr__(holder, name, value)


def attribute_name(holder: Any, key: Any) -> str | None:
    """The name of a field that is an attribute, and not an item."""
    if isinstance(key, Attribute):
        return key.name
    return key if isinstance(key, str) and not isinstance(holder, dict) else None


def can_rebuild(value: Any) -> bool:
    return isinstance(value, _CONTAINERS) or is_record(value)


def rebuilt(value: Any, fields: dict[Any, Any]) -> Any:
    """A new object of the class of `value` with other fields. No constructor runs."""
    twin: Any
    if not isinstance(value, tuple):
        twin = copy.copy(value)
    else:
        try:
            twin = tuple.__new__(type(value), _items(fields).values())
        except TypeError:  # A class written in C, such as torch.Size, which could hold no run-time value.
            return tuple(_items(fields).values())
    if isinstance(value, dict) and type(value).__dictoffset__ and vars(value) is value:
        object.__setattr__(twin, "__dict__", twin)
    set_fields(twin, fields)
    return twin


def is_mutable(value: Any) -> bool:
    kind = value if isinstance(value, type) else type(value)
    frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    return not (frozen or (isinstance(value, tuple) and not kind.__dictoffset__))


def field_name(path: str, holder: Any, key: Any) -> str:
    """How the user would write a field of the object that they write as `path`."""
    if key is None:
        return path
    if (name := attribute_name(holder, key)) is not None:
        return f"{path}.{name}"
    if isinstance(holder, tuple) and hasattr(holder, "_fields"):
        return f"{path}.{holder._fields[key]}"
    return f"{path}[{key!r}]"


def links_of(path: str, value: Any) -> list[tuple[str, Any]]:
    """What a callable, a slice or an instance refers to other than through fields, with names."""
    if isinstance(value, types.FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return [*cells, *((f"a default of {value.__name__}", default) for default in defaults)]
    if isinstance(value, types.MethodType):
        return [("self", value.__self__), (path, value.__func__)]
    if isinstance(value, functools.partial):
        return [(path, value.func), (f"{path}.args", value.args), (f"{path}.keywords", value.keywords)]
    if isinstance(value, property):
        return [(path, value.fget), (path, value.fset)]
    if isinstance(value, functools.cached_property):
        return [(path, value.func)]
    if isinstance(value, type):
        return [(base.__name__, base) for base in value.__bases__]
    if isinstance(value, _OPAQUE) or not (
        callable(value) or is_record(value) or isinstance(value, tuple | classmethod)
    ):
        return []
    wrapped = [(path, value.__wrapped__)] if not is_record(value) and hasattr(value, "__wrapped__") else []
    return [(type(value).__name__, type(value)), *wrapped]
