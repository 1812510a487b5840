"""Straight-line Python for a launch that has been seen before, since a loop would cost more than the launch.

The generated function has the kernel's own parameters, so Python binds keywords and defaults. It looks its
arguments up by their exact dtypes, shapes and strides. The general path has checked those once and has left
an `Entry`, so nothing needs checking again.
"""

import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from tilewright.language._arguments import WIDEST, Annotation, Binding, freeze
from tilewright.runtime._arrays import gpu_array
from tilewright.runtime._checks import check_grid

_MOST_ENTRIES = 4096


class Entry(NamedTuple):
    """How to repeat a launch."""

    is_valid: Callable[[], bool]
    cluster_size: int
    # With `extents`, `launch(x, y, z, *encoded arguments)`. Without, `launch(grid, *run-time values)`.
    launch: Callable[..., None]
    extents: tuple[tuple[int, ...], ...] | None  # For each parameter, the integers that follow its value.


_TENSOR = """\
isinstance({a}, _tw_Tensor):
            _tw_p = {a}.data_ptr(); _tw_v{i} = (_tw_p,); _tw_w{i} = ({a},)
            _tw_k{i} = ({a}.dtype, {a}.shape, {a}.stride(), _tw_p & {low}, {a}.get_device())"""
_NUMBER = "{test}: _tw_k{i} = {key}; _tw_v{i} = _tw_w{i} = ({a},)"


def _steps(a: str, i: int, annotation: Annotation) -> list[str]:
    """Sets a parameter's key `k`, its run-time values `w`, and `v`, which has an address for a tensor."""
    if annotation is ...:
        key = f"{a} if _tw_type({a}) is _tw_int else _tw_freeze({a})"
        return [f"_tw_k{i} = {key}; _tw_v{i} = _tw_w{i} = ()"]
    is_int, is_float = f"_tw_type({a}) is _tw_int and", (f"_tw_type({a}) is _tw_float", "2")
    if annotation is None:
        numbers = [(f"{is_int} {-(2**31)} <= {a} < {2**31}", f"not {a} % {WIDEST}"), is_float]
        numbers.append((f"{a} is True or {a} is False", "3"))
    elif annotation._is_integer:
        numbers = [(f"{is_int} {annotation.min} <= {a} <= {min(annotation.max, 2**63 - 1)}", "0")]
    else:
        numbers = [is_float] if annotation.kind == "float" and annotation.bits >= 32 else []
    cases = [_NUMBER.format(a=a, i=i, test=test, key=key) for test, key in numbers]
    if annotation is None or annotation.element:
        cases.insert(0, "_tw_" + _TENSOR.format(a=a, i=i, low=WIDEST - 1))
    lines = [f"{'elif' if at else 'if'} {case}" for at, case in enumerate(cases)] or ["if False: pass"]
    return [*lines, f"else: _tw_k{i}, _tw_w{i} = _tw_other({a}, {i}); _tw_v{i} = ()"]


def is_direct(value: Any, annotation: Annotation, torch: Any) -> bool:
    """Whether `_steps` encodes this run-time value by itself."""
    if isinstance(value, torch.Tensor):
        return True
    if annotation is None:
        return type(value) in (float, bool) or (type(value) is int and -(2**31) <= value < 2**31)
    assert annotation is not ...
    if annotation._is_integer:
        return type(value) is int and value < 2**63
    return type(value) is float and annotation.kind == "float" and annotation.bits >= 32


def make_dispatcher(
    name: str,
    signature: inspect.Signature,
    annotations: Mapping[str, Annotation],
    torch: Any,
    general: Callable[[Any, dict[str, Any]], Entry],
) -> Callable[..., None]:
    """Returns `launch(grid, *args, **options)`. `general(grid, values by name)` is the general path."""
    entries: dict[Hashable, Entry] = {}
    names = list(signature.parameters)

    def other(value: Any, index: int) -> tuple[Any, list[Any]]:
        if value is None and annotations[names[index]] is None:
            return None, []
        binding = Binding(gpu_array)
        key = binding.add(names[index], value, annotations[names[index]])[0]
        return (type(value), key), [one.value for one in binding.inputs]

    def miss(key: Hashable, grid: Any, values: dict[str, Any]) -> None:
        entry = general(grid, values)
        if len(entries) >= _MOST_ENTRIES:
            entries.clear()
        if key is not None:
            entries[key] = entry

    def each(text: str) -> str:
        return "".join(text.format(i=i, a=a) for i, a in enumerate(names))

    bare = [p.replace(annotation=p.empty, default=p.empty) for p in signature.parameters.values()]
    only = inspect.Parameter("_tw_grid", inspect.Parameter.POSITIONAL_ONLY)
    rest = inspect.Parameter("_tw_options", inspect.Parameter.VAR_KEYWORD)
    values = "{" + each("{a!r}: {a}, ") + "**_tw_options}"
    lines = [
        f"def launch{inspect.Signature([only, *bare, rest])}:",
        "    try:",
        *(f"        {step}" for i, a in enumerate(names) for step in _steps(a, i, annotations[a])),
        f"        _tw_key = ({each('_tw_k{i}, ')}*_tw_options.items(),)",
        "        _tw_entry = _tw_find(_tw_key)",
        "    except (TypeError, ValueError, RuntimeError):",
        "        _tw_key = _tw_entry = None",
        "    if _tw_entry is None or not _tw_entry[0]():",
        f"        return _tw_miss(_tw_key, _tw_grid, {values})",
        "    _tw_, _tw_cluster, _tw_launch, _tw_extents = _tw_entry",
        f"    if _tw_callable(_tw_grid): _tw_grid = _tw_grid({values})",
        "    _tw_grid = _tw_check(_tw_grid, _tw_cluster)",
        f"    if _tw_extents is None: return _tw_launch(_tw_grid{each(', *_tw_w{i}')})",
        f"    [{each('_tw_e{i}, ')}] = _tw_extents",
        f"    _tw_launch(*_tw_grid{each(', *_tw_v{i}, *_tw_e{i}')})",
    ]
    helpers = {"Tensor": torch.Tensor, "check": check_grid, "find": entries.get, "freeze": freeze}
    helpers |= {f.__name__: f for f in (callable, float, int, isinstance, type, miss, other)}
    scope = {f"_tw_{key}": helper for key, helper in helpers.items()}
    exec(compile("\n".join(lines), "<tilewright launch>", "exec"), scope)
    launch = scope["launch"]
    defaults = [p for p in signature.parameters.values() if p.default is not p.empty]
    launch.__defaults__ = tuple(p.default for p in defaults if p.kind is not p.KEYWORD_ONLY)
    launch.__kwdefaults__ = {p.name: p.default for p in defaults if p.kind is p.KEYWORD_ONLY}
    launch.__qualname__ = name
    return launch
