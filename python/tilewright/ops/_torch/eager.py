"""Routes the calls that `torch.compile` is not tracing. They avoid the dispatcher wherever they can."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from tilewright.ops._arrays import attributes_of, autocast_type, known
from tilewright.ops._torch.replays import Call, is_watching, outputs_of, replayed
from tilewright.ops.epilogue import Expression
from tilewright.runtime._arrays import note_write

_SIMPLE = frozenset([type(None), bool, int, float, str])
_PLAIN_TENSORS = frozenset([Tensor, torch.nn.Parameter])
_OPERANDS = ("a", "b", "x", "weight", "q", "k", "v", "gradient")


def route(function: Callable[..., Any], through_torch: Callable[[bool], Callable[..., Any]]) -> Call:
    """`through_torch(is_plain)` gives the function for a call that torch must see.

    A plain call needs nothing of torch but a cast or a gradient.
    """
    output = "into" if function.__name__ == "attention_backward" else "out"

    def detour(args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        is_watched, is_needy = is_watching(), False
        for x in tensors_in([*args, *keywords.values()]):
            if is_watched or type(x) not in _PLAIN_TENSORS or x.is_neg():
                return through_torch(False)(*args, **keywords)
            is_needy = is_needy or x.requires_grad
        if (is_needy and torch.is_grad_enabled()) or (
            torch._C._is_any_autocast_enabled()
            and any(autocast_type(torch, operand) for operand in (*args, *map(keywords.get, _OPERANDS)))
        ):
            return through_torch(True)(*args, **keywords)
        for array in outputs_of(keywords, output):  # The one thing that the dispatcher would do.
            note_write(array)
        return None

    def run(*args: Any, **keywords: Any) -> Any:
        return function(*map(known, args), **{key: known(value) for key, value in keywords.items()})

    return replayed(run, detour, output)


def is_record(kind: Any) -> bool:
    """Whether an instance of a class is nothing but its attributes, in which a kernel finds its tensors."""
    if dataclasses.is_dataclass(kind) or kind is SimpleNamespace:
        return True
    return kind.__new__ is object.__new__ and bool(kind.__dictoffset__ or hasattr(kind, "__slots__"))


def tensors_in(pending: list[Any]) -> list[Tensor]:
    tensors, seen = [], set()
    for value in pending:
        kind = type(value)
        if kind in _PLAIN_TENSORS or isinstance(value, Tensor):
            tensors.append(value)
        elif kind not in _SIMPLE and id(value) not in seen:
            seen.add(id(value))
            if kind is Expression:
                pending += value._arguments
            elif isinstance(value, (tuple, list)):
                pending += value
            elif isinstance(value, dict):
                pending += value.values()
            elif is_record(kind):
                pending += attributes_of(value).values()
    return tensors
