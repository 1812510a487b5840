"""Straight-line Python for a launch that has been seen before, since a loop would cost more than the launch.

The generated function has the kernel's own parameters, so Python binds keywords and defaults. It looks its
arguments up by their exact dtypes, shapes and strides. The general path has checked those once, so nothing
needs checking again, and the runtime's repeater makes the launch. That goes for dynamic arguments too: many
entries then share one kernel.
"""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.language._jit.arguments import (
    Annotation,
    Binding,
    freeze,
    parts_of,
    record_marks,
    stated_type,
)
from tilewright.language._tiles.memory import WIDEST
from tilewright.runtime._arrays import gpu_array
from tilewright.runtime._checks import check_grid
from tilewright.runtime._fast_path import Extents, define
from tilewright.runtime._tensors import watching

_MOST_ENTRIES = 4096
_INT32 = 2**31
_Checked = tuple[Callable[..., None], int]  # `Repeat.checked`, and the cluster size.


class Repeat(NamedTuple):
    """What the general path leaves, so that a launch can be repeated."""

    is_valid: Callable[[], bool]
    cluster_size: int
    checked: Callable[..., None]  # Takes the grid and the run-time values.
    repeater: Callable[[Extents], Callable[..., None]]  # Makes the launch that checks only the grid.
    extents: Sequence[tuple[int, ...]]  # For each run-time value, the integers that follow it.


class _Flattener:
    """Gives a value's key, and lists its run-time parts as the launcher takes them; None where it cannot."""

    def __init__(self, torch: Any) -> None:
        self._tensor = torch.Tensor
        self._records: dict[tuple[type, Annotation], Mapping[Any, Annotation] | None] = {}

    def flatten(self, value: Any, annotation: Annotation, encoded: list[Any]) -> Any:
        kind = type(value)
        if annotation is ...:
            return value if kind is int else (kind, value) if kind is bool else freeze(value)
        dtype = annotation and stated_type(annotation)
        if value is None and dtype is None:
            return None
        if isinstance(value, self._tensor) and (dtype is None or dtype.element):
            encoded.append(address := value.data_ptr())
            return (
                value.dtype,
                value.shape,
                value.stride(),
                address % WIDEST if address else None,  # Fake tensors have no address.
                value.get_device(),
                value.is_neg(),
            )
        if dtype is None:
            if kind is str:
                return value
            if kind is float or kind is bool or (kind is int and -_INT32 <= value < _INT32):
                encoded.append(value)
                return not value % WIDEST if kind is int else kind
            if kind in (np.float32, np.int32, np.uint32, np.int64):
                encoded.append(float(value) if kind is np.float32 else int(value))
                return kind
            if (marks := self._records.get((kind, annotation))) is not None:
                fields = enumerate(value) if isinstance(value, tuple) else value.__dict__.items()
                return kind, *[(key, self.flatten(part, marks[key], encoded)) for key, part in fields]
            if kind is tuple:
                return tuple([self.flatten(part, annotation, encoded) for part in value])
            if (parts := parts_of(value, annotation)) is not None:
                if (kind, annotation) not in self._records:
                    self._records[kind, annotation] = record_marks(kind, annotation)
                return kind, *[(key, self.flatten(part, mark, encoded)) for key, part, mark in parts]
        elif value is None and dtype.element:
            encoded.append(0)
            return None
        elif (kind is float and dtype.kind == "float" and dtype.bits >= 32) or (
            kind is int and dtype._is_integer and dtype.min <= value <= min(dtype.max, 2**63 - 1)
        ):
            encoded.append(value)
            return kind
        binding = Binding(gpu_array)
        key = binding.add("", value, annotation)[0]
        encoded += [None] * len(binding.inputs)
        return kind, key


def _steps(a: str, i: int, annotation: Annotation) -> list[str]:
    """Sets a parameter's key `k` and encoded parts `v`. The usual cases of `flatten` are spelled out."""
    general = f"_tw_v{i} = []; _tw_k{i} = _tw_flatten({a}, _tw_marks[{i}], _tw_v{i})"
    if annotation is ...:
        return [f"_tw_v{i} = (); _tw_k{i} = {a} if _tw_type({a}) is _tw_int else _tw_freeze({a})"]
    if stated_type(annotation):
        return [general]
    return [
        f"if (_tw_t := _tw_type({a})) is _tw_Tensor:",
        f"    _tw_v{i} = (_tw_p := {a}.data_ptr(),)",
        f"    _tw_k{i} = {a}.dtype, {a}.shape, {a}.stride(), "
        f"_tw_p & {WIDEST - 1} if _tw_p else None, {a}.get_device(), {a}.is_neg()",
        f"elif _tw_t is _tw_int and {-_INT32} <= {a} < {_INT32}:",
        f"    _tw_v{i} = ({a},); _tw_k{i} = not {a} % {WIDEST}",
        f"elif _tw_t is _tw_float: _tw_v{i} = ({a},); _tw_k{i} = _tw_t",
        f"else: {general}",
    ]


def make_dispatcher(
    name: str,
    signature: inspect.Signature,
    annotations: Mapping[str, Annotation],
    torch: Any,
    general: Callable[[Any, dict[str, Any]], Repeat],
) -> Callable[..., None]:
    """Returns `launch(grid, *args, **options)`. `general(grid, values by name)` is the general path."""
    entries: dict[Hashable, tuple[Callable[[], bool], Callable[..., None] | None, _Checked]] = {}
    names, flatten = list(signature.parameters), _Flattener(torch).flatten

    def miss(key: Hashable, grid: Any, values: dict[str, Any]) -> None:
        repeat = general(grid, values)
        if key is None:
            return
        encoded: dict[str, list[Any]] = {a: [] for a in names}
        for a in names:
            flatten(values[a], annotations[a], encoded[a])
        send = None
        if not any(None in parts for parts in encoded.values()):
            extents = iter(repeat.extents)
            send = repeat.repeater([[next(extents) for _ in parts] for parts in encoded.values()])
        if len(entries) >= _MOST_ENTRIES:
            entries.clear()
        # Not all of `repeat`: its repeater holds this launch's tensors.
        entries[key] = repeat.is_valid, send, (repeat.checked, repeat.cluster_size)

    def checked(kept: _Checked, grid: Any, values: dict[str, Any]) -> None:
        (launch, cluster_size), binding = kept, Binding(gpu_array)
        for a in names:
            binding.add(a, values[a], annotations[a])
        launch(check_grid(grid, cluster_size), *(one.value for one in binding.inputs))

    def each(text: str) -> str:
        return "".join(text.format(i=i, a=a) for i, a in enumerate(names))

    bare = [p.replace(annotation=p.empty, default=p.empty) for p in signature.parameters.values()]
    only = inspect.Parameter("_tw_grid", inspect.Parameter.POSITIONAL_ONLY)
    rest = inspect.Parameter("_tw_options", inspect.Parameter.VAR_KEYWORD)
    is_watched, scope = watching()
    values = "{" + each("{a!r}: {a}, ") + "**_tw_options}"
    lines = [
        f"def launch{inspect.Signature([only, *bare, rest])}:",
        "    try:",
        *(f"        {step}" for i, a in enumerate(names) for step in _steps(a, i, annotations[a])),
        f"        _tw_key = {each('_tw_k{i}, ')}(*_tw_options.items(),) if _tw_options else (),",
        "        _tw_valid, _tw_send, _tw_kept = _tw_entries[_tw_key]",
        "    except KeyError:",
        "        _tw_valid = None",
        "    except (TypeError, ValueError, RuntimeError):",
        "        _tw_key = _tw_valid = None",
        f"    if _tw_valid is None or {is_watched} or not _tw_valid():",
        f"        return _tw_miss(_tw_key, _tw_grid, {values})",
        f"    if _tw_callable(_tw_grid): _tw_grid = _tw_grid({values})",
        f"    if _tw_send is None: return _tw_checked(_tw_kept, _tw_grid, {values})",
        f"    _tw_send(_tw_grid{each(', _tw_v{i}')})",
    ]
    helpers = {"Tensor": torch.Tensor, "entries": entries, "marks": [annotations[a] for a in names]}
    helpers |= {f.__name__: f for f in (callable, float, int, type, freeze, flatten, miss, checked)}
    scope |= {f"_tw_{key}": helper for key, helper in helpers.items()}
    launch = define("launch", lines, scope)
    defaults = [p for p in signature.parameters.values() if p.default is not p.empty]
    launch.__defaults__ = tuple(p.default for p in defaults if p.kind is not p.KEYWORD_ONLY)
    launch.__kwdefaults__ = {p.name: p.default for p in defaults if p.kind is p.KEYWORD_ONLY}
    launch.__qualname__ = name
    return launch
