"""Lets the ops take any framework's arrays, and take part in torch's tracing and autograd.

torch is optional, so nothing here imports it: a program that has not imported it holds no tensor.
"""

import dataclasses
import functools
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import tilewright as tw
from tilewright.ops._arrays import attributes_of, autocast_type, known
from tilewright.ops.epilogue import _WRITES, Expression, acc
from tilewright.runtime._arrays import note_write

_P = ParamSpec("_P")
_R = TypeVar("_R")
_SIMPLE = frozenset([type(None), bool, int, float, str])
_OPERANDS = ("a", "b", "q", "k", "v", "gradient")
_UNUSED_C = (
    "tw.ops.gemm does not add c, because beta is 0 by default; pass beta=1.0 to add it, or beta=0.0 to "
    "leave it out"
)


def adapted(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Sends a call through the function of the same name in `_torch/` if torch must see it.

    Other calls skip torch's dispatcher, which costs more than a launch.
    """
    name = function.__name__
    output = "into" if name == "attention_backward" else "out"

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if callable(keywords.get("epilogue")):
            keywords["epilogue"] = _tree_of(keywords["epilogue"])
        torch = sys.modules.get("torch")
        is_compiling = torch is not None and torch.compiler.is_compiling()
        drops_c = keywords.get("c") is not None and "beta" not in keywords
        drops_c = drops_c and not _has_source(keywords.get("epilogue"))
        if drops_c and not is_compiling:
            warnings.warn(_UNUSED_C, stacklevel=2)
        if is_compiling or (
            torch is not None and not _may_bypass(torch, args, keywords, keywords.get(output))
        ):
            from tilewright.ops._torch import attention, operators

            if drops_c and is_compiling:
                operators.warn_while_compiling(_UNUSED_C)
            return getattr(operators if name == "gemm" else attention, name)(*args, **keywords)
        return function(*map(known, args), **{key: known(value) for key, value in keywords.items()})

    return call


def _tree_of(epilogue: Callable[[Expression], Any]) -> Any:
    """An epilogue may be given as a function of the accumulator."""
    try:
        tree = epilogue(acc)
    except tw.KernelError:
        raise TypeError(
            "the epilogue is a function in the kernel language; pass ep.apply(function, ep.acc)"
        ) from None
    if tree is None:
        raise TypeError("the epilogue's function returns nothing; return an expression, such as ep.relu(acc)")
    return tree


def _has_source(epilogue: Any) -> bool:
    """Whether an epilogue reads `c` itself. `torch.compile` traces this."""
    pending = list(epilogue) if isinstance(epilogue, (tuple, list)) else [epilogue]
    seen: list[Expression] = []
    while pending:
        node = pending.pop()
        if isinstance(node, Expression) and not any(node is other for other in seen):
            if node._step == "source":
                return True
            seen.append(node)
            pending.extend(node._arguments)
    return False


def _is_watching(torch: Any) -> bool:
    """Whether torch is recording or transforming its ops."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
    )


def _may_bypass(torch: Any, args: Sequence[Any], keywords: Mapping[str, Any], written: Any) -> bool:
    """False if some tensor needs a gradient or a cast, or is not what its memory holds, or torch is watching.

    Otherwise it does the one thing that the dispatcher would: it tells autograd which tensors will change.
    """
    if torch._C._is_any_autocast_enabled() and any(
        autocast_type(torch, operand) for operand in (*args, *map(keywords.get, _OPERANDS))
    ):
        return False
    pending, seen = [*args, *keywords.values()], set()
    outputs = list(written) if isinstance(written, (tuple, list)) else [written]
    wants_gradients, is_watching, tensor = torch.is_grad_enabled(), _is_watching(torch), torch.Tensor
    for value in pending:
        kind = type(value)
        if kind is tensor or kind is torch.nn.Parameter:
            if is_watching or (wants_gradients and value.requires_grad) or value.is_neg():
                return False
        elif kind not in _SIMPLE and id(value) not in seen:
            seen.add(id(value))
            if kind is Expression:
                pending += value._arguments
                outputs += value._arguments[: value._step in _WRITES]
            elif isinstance(value, tensor):
                return False
            elif isinstance(value, (tuple, list)):
                pending += value
            elif isinstance(value, dict):
                pending += value.values()
            elif dataclasses.is_dataclass(kind):
                pending += attributes_of(value).values()
    for output in outputs:
        if output is not None:
            note_write(output)
    return True


def linear_relu(x: Any, weight: Any, bias: Any = None, residual: Any = None) -> Any:
    """Returns `relu(x @ weight.T + bias + residual)` from one kernel, with autograd.

    For the backward pass it keeps one bit for each output, and not the output. Where the sum is exactly 0 the
    gradient passes, which torch's own ReLU does not let it.

    Args:
        x: [..., K], of float16 or bfloat16, or under `torch.autocast` of float32 too. A CUDA tensor, or in
            `tw.simulating` a CPU tensor.
        weight: [N, K], as in `torch.nn.Linear`.
        bias: [N].
        residual: [..., N].
    """
    from tilewright.ops._torch import linear

    return linear.linear_relu(x, weight, bias, residual)


def custom_op(name: str, *, mutates_args: Sequence[str] = ()) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that makes a torch custom op of a function that launches kernels.

    The function has type annotations, allocates its results with torch, and reads no tensor's values on the
    host. To learn the results' shapes, torch runs it on fake tensors; its launches then do nothing. The
    result is torch's `CustomOpDef`. It has no backward, and says so, until `register_autograd` gives it one.

    Args:
        name: "namespace::name", as in `torch.ops.namespace.name`.
        mutates_args: The parameters whose tensors it writes.
    """
    from tilewright.ops._torch import library

    return functools.partial(library.custom_op, name, mutates_args)


def register_with_torch() -> None:
    """Defines the ops of `torch.ops.tilewright`. Call it before loading an exported or traced program."""
    from tilewright.ops._torch import attention, linear, operators  # noqa: F401
