"""Lets the ops take any framework's arrays, and take part in torch's tracing and autograd.

torch is optional, so nothing here imports it: a program that has not imported it holds no tensor.
"""

import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import tilewright as tw
from tilewright.ops._arrays import known
from tilewright.ops._products.cross_entropy import check, losses_and_gradients, reduced
from tilewright.ops._products.linear import as_rows
from tilewright.ops.epilogue import _READY_MADE, Expression, _has_step, acc

_P = ParamSpec("_P")
_R = TypeVar("_R")
_UNUSED_C = (
    "tw.ops.{} does not add c, because beta is 0 by default; pass beta=1.0 to add it, or beta=0.0 to "
    "leave it out"
)


def adapted(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Sends a call through the function of the same name in `_torch/` if torch must see it.

    Other calls skip torch's dispatcher, which costs more than a launch, and the usual ones are replayed.
    """
    name = function.__name__
    routes: list[Callable[..., Any]] = []  # One, once torch is there.

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        torch = sys.modules.get("torch")
        is_compiling = torch is not None and torch.compiler.is_compiling()
        if keywords:
            if callable(epilogue := keywords.get("epilogue")):
                is_ready = not is_compiling and id(epilogue) in _READY_MADE
                keywords["epilogue"] = _READY_MADE[id(epilogue)] if is_ready else _tree_of(epilogue)
            drops_c = keywords.get("c") is not None and "beta" not in keywords
            if drops_c and not _has_step(keywords.get("epilogue"), "source"):
                _warn(_UNUSED_C.format(name), is_compiling)
        if is_compiling:
            return _through_torch(name, False)(*args, **keywords)
        if torch is None:
            return function(*map(known, args), **{key: known(value) for key, value in keywords.items()})
        if not routes:
            from tilewright.ops._torch import eager

            routes.append(eager.route(function, functools.cache(functools.partial(_through_torch, name))))
        return routes[0](args, keywords)

    return call


def _through_torch(name: str, is_plain: bool) -> Any:
    """`is_plain` says that an eager call needs nothing of torch but a cast or a gradient."""
    from tilewright.ops._torch import attention, operators, shortcuts

    return getattr(attention if name.startswith("attention") else shortcuts if is_plain else operators, name)


def _warn(text: str, is_compiling: bool) -> None:
    if is_compiling:
        from tilewright.ops._torch import operators

        operators.warn_while_compiling(text)
    else:
        warnings.warn(text, stacklevel=3)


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


def linear_cross_entropy(
    x: Any, weight: Any, targets: Any, *, ignore_index: int = -100, reduction: str = "mean"
) -> Any:
    """Returns torch's `cross_entropy(x @ weight.T, targets)` in float32, with autograd; see docs/models.md.

    It holds the logits of a quarter of the tokens at a time: at least 128, and at most 4096.

    Args:
        x: [..., K], of float16 or bfloat16, or under `torch.autocast` of float32 too.
        weight: [vocabulary, K].
        targets: [...], int32 or int64. One outside the vocabulary makes its loss and its gradients NaN.
        ignore_index: A target that adds nothing, and does not count in the mean.
        reduction: "mean", "sum", or "none" for each token's loss.
    """
    if not all(hasattr(value, "shape") for value in (x, weight, targets)):
        raise TypeError("linear_cross_entropy takes arrays for x, weight and targets")
    if all(hasattr(value, "is_cuda") for value in (x, weight, targets)):
        from tilewright.ops._torch import cross_entropy

        return cross_entropy.linear_cross_entropy(x, weight, targets, ignore_index, reduction)
    x, weight, targets = map(known, (x, weight, targets))
    check(x, weight, targets, reduction)
    losses = losses_and_gradients(as_rows(x), weight, targets.reshape(-1), ignore_index)
    return reduced(losses.reshape(targets.shape), targets, ignore_index, reduction)


def register_transformers() -> None:
    """Makes `attn_implementation="tilewright"` work in Hugging Face transformers; see docs/models.md."""
    from tilewright.ops._torch import transformers

    register_with_torch()
    transformers.register()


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
    from tilewright.ops._torch import attention, cross_entropy, linear, operators  # noqa: F401
