"""Writes a recipe as text, which is all that a torch graph keeps of it, and reads it back.

Plain values are spelled out, so the text means the same in any process. A function, a class or any other
object stays in this process, and the text names it. A graph that can be saved must hold no such name.
"""

import functools
import json
from collections import Counter
from typing import Any

import numpy as np
import torch

from tilewright._forks import ProcessLock
from tilewright.ops._products.fourbit.packing import PackedWeights
from tilewright.runtime._modes import rehearsal

_PLAIN = (type(None), bool, int, float, str)
_names: dict[tuple[type, Any], str] = {}
_objects: dict[str, Any] = {}
_namesakes: Counter[str] = Counter()
_lock = ProcessLock()


@torch.compiler.assume_constant_result
def write(recipe: Any) -> str:
    """`recipe` is made of tuples and hashable values."""
    return json.dumps(_encode(recipe), separators=(",", ":"))


@functools.lru_cache(maxsize=4096)
def read(text: str) -> Any:
    return _decode(json.loads(text))


def _encode(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if type(value) is tuple:
        return [_encode(item) for item in value]
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return {"numpy": value.dtype.name, "value": value.item()}
    return {"object": _name_of(value)}


def _name_of(value: Any) -> str:
    """Each run of a program gives the same names, so that torch's cache of compiled graphs serves it."""
    named = value if hasattr(value, "__qualname__") else type(value)
    title = f"{getattr(named, '__module__', None)}.{named.__qualname__}"
    # The calls inside a user's own op are no part of the graph.
    if (torch.compiler.is_exporting() or torch.jit.is_tracing()) and not rehearsal.get():
        what = f"the Python code of {title}, which a score or an epilogue uses"
        if value is PackedWeights:
            what = "4-bit weights, whose layout may change between releases"
        raise NotImplementedError(
            f"an exported or traced program cannot hold {what}. Make the call inside a function marked "
            "@tw.ops.custom_op, and import that wherever the program is loaded"
        )
    with _lock.here():
        if (key := (type(value), value)) not in _names:
            _namesakes[title] += 1
            name = f"{title}#{_namesakes[title]}"
            _objects[name] = value  # First, so that a fork never copies a name that has no object.
            _names[key] = name
        return _names[key]


def _decode(value: Any) -> Any:
    match value:
        case list():
            return tuple(map(_decode, value))
        case {"numpy": dtype, "value": number}:
            return np.dtype(dtype).type(number)
        case {"object": name}:
            if name not in _objects:
                raise RuntimeError(
                    f"this graph uses {name.partition('#')[0]} of the process that traced it; trace it again"
                )
            return _objects[name]
    return value
