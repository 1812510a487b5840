"""`gemm`, `grouped_gemm` and `linear` as torch custom ops, under `torch.ops.tilewright`.

`torch.compile` traces the functions of those names here, and sees the ops as opaque. All arguments but a, b
and the result's type travel in a recipe.
"""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.utils import _pytree

from tilewright.ops import _arrays
from tilewright.ops import epilogue as ep
from tilewright.ops._products import gemm as _gemm
from tilewright.ops._products import grouped as _grouped
from tilewright.ops._products.fourbit.packing import PackedWeights
from tilewright.ops._products.linear import as_product
from tilewright.ops._torch import gradients
from tilewright.ops._torch.forms import Analysis
from tilewright.ops._torch.library import define, functional, refuse_backward, refuse_later
from tilewright.ops._torch.recipes import Parts, assemble, fixed
from tilewright.ops._torch.replays import with_replays

FUNCTIONS = {"gemm": with_replays(_gemm.gemm), "grouped_gemm": with_replays(_grouped.grouped_gemm)}
# A recipe starts with the values of these options. Pairs of a name and a value follow.
_FIRST = {"c": None, "alpha": 1.0, "beta": 0.0, "bias": None, "epilogue": None, "fast_accumulation": False}
_FLAGS = ("fast_accumulation", "batch_invariant")
_WRITTEN_MASK = (
    "tw.ops.gemm has no backward for an epilogue that stores a mask, nor has tw.ops.grouped_gemm. Leave the "
    "mask out, or call it under torch.no_grad() or on detached tensors; tw.ops.linear_relu has autograd"
)
_LOST_GRADIENT = (
    "tw.ops.{} has no backward through out=, ep.store, ep.store_sum or ep.store_max, so the tensor that it "
    "writes would lose its gradient. Call it under torch.no_grad() or on detached tensors"
)


def autocast(tensor: Any) -> Any:
    """An operand of a product, in the type that `torch.autocast` asks for."""
    dtype = _arrays.autocast_type(torch, tensor)
    return tensor if dtype is None else tensor.to(dtype)


@torch.compiler.assume_constant_result
def warn_while_compiling(text: str) -> None:
    """`torch.compile` cannot trace a warning, but it runs this function."""
    warnings.warn(text, stacklevel=1)


def gemm(a: Tensor, b: Any, **options: Any) -> Tensor:
    return multiply("gemm", a, b, options)


def grouped_gemm(a: Tensor, b: Any, ends: Tensor, **options: Any) -> Tensor:
    return multiply("grouped_gemm", a, b, {"ends": ends, **options})


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return linear_by(gemm, x, weight, bias)


def linear_by(function: Callable[..., Tensor], x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not all(isinstance(tensor, Tensor) for tensor in (x, weight, x if bias is None else bias)):
        _arrays.check_places(x=x, weight=weight, **({} if bias is None else {"bias": bias}))
    a, b, options, shape = as_product(autocast(x), autocast(weight), bias)
    out = function(a, b, **options)
    return out if x.ndim == weight.ndim == 2 else out.view(shape)


def prepared(a: Any, b: Any, options: Mapping[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """A call's operands after `torch.autocast`, and its options with torch's name for `out_dtype`."""
    options = {**options}
    for name, value in (("a", a), ("b", b), ("out", options.get("out")), ("rows", options.get("rows"))):
        is_spared = isinstance(value, PackedWeights) if name == "b" else name != "a" and value is None
        if not (isinstance(value, Tensor) or is_spared):
            raise TypeError(
                f"{name} is a {type(value).__name__}, in a call that torch differentiates, casts or traces; "
                "pass a torch tensor"
            )
    if options.get("out_dtype") is not None and not isinstance(options["out_dtype"], torch.dtype):
        options["out_dtype"] = getattr(torch, _arrays.type_name(options["out_dtype"], "out_dtype"))
    if options.get("out") is None:  # As in torch, a call with out= is not cast.
        a, b = autocast(a), autocast(b)
    return a, b, options


def multiply(name: str, a: Tensor, b: Any, options: Mapping[str, Any]) -> Tensor:
    """Calls the op that suits the options."""
    a, b, options = prepared(a, b, options)
    out, out_dtype, ops = options.pop("out", None), options.pop("out_dtype", None), _OPS[name]
    options = {key: fixed(value) if key in _FLAGS else value for key, value in options.items()}
    first: list[Any] = [options.get(key, value) for key, value in _FIRST.items()]
    c, alpha, beta, bias, epilogue, is_fast = first
    more = [(key, value) for key, value in options.items() if key not in _FIRST]
    operand = b
    if not isinstance(b, Tensor):  # Packed weights.
        operand, more = a.new_empty(0), [*more, ("b", b)]
    if (
        epilogue is None
        and out is None
        and not more
        and not isinstance(alpha, Tensor)
        and not isinstance(beta, Tensor)
    ):
        return product(a, b, c, bias, float(alpha), float(beta), out_dtype, is_fast)
    parts = Parts()
    recipe = parts.recipe((*first, *more))
    needy = [x for x in (a, operand, *parts.reads) if x.requires_grad and torch.is_grad_enabled()]
    if out is None and not parts.writes:
        arguments = a, operand, out_dtype, recipe, parts.reads, parts.floats, parts.integers
        return ops.training(*arguments)[0] if needy and epilogue is not None else ops.fused(*arguments)
    outputs = [x for x in (out, *parts.writes) if x is not None and x.is_floating_point()]
    if outputs and (needy or (torch.is_grad_enabled() and any(x.requires_grad for x in outputs))):
        raise NotImplementedError(_LOST_GRADIENT.format(name))
    if out is None:
        out = new_result(a, b, out_dtype, options)
    if needy:
        out = _blank_product(out[..., :0], out.new_empty((0, out.shape[-1])), out.dtype, needy)
    ops.into(out, a, operand, out_dtype, recipe, parts.reads, parts.writes, parts.floats, parts.integers)
    return out


def new_result(a: Tensor, b: Any, dtype: torch.dtype | None, options: Mapping[str, Any]) -> Tensor:
    """The op itself checks the arguments, when it runs."""
    columns = [n // 2 if ep._has_step(options.get("epilogue"), "half") else n for n in b.shape[-1:]]
    if "ends" in options:
        front = (a if options.get("rows") is None else options["rows"]).shape[:1]
    else:
        batch = a.shape[:-2] if len(b.shape) < 3 or (a.ndim == 3 and b.shape[0] == 1) else b.shape[:-2]
        front = (*batch, *a.shape[-2:-1])
    usual = torch.bfloat16 if a.element_size() == 1 else a.dtype
    return a.new_empty((*front, *columns), dtype=usual if dtype is None else dtype)


def new_input(a: Tensor, b: Tensor, options: Mapping[str, Any]) -> Tensor:
    """Room for the input of a call's activation."""
    dtype = torch.float32 if options.get("out_dtype") == torch.float32 else a.dtype
    return new_result(a, b, dtype, {**options, "epilogue": None})


def keeping(options: Mapping[str, Any], node: ep.Expression, room: Tensor) -> dict[str, Any]:
    """The options of a call that also stores a node of its epilogue."""
    tree = options["epilogue"]
    return {
        **options,
        "epilogue": (tree[0] if isinstance(tree, (tuple, list)) else tree, ep.store(node, room)),
    }


def _options(
    b: Tensor,
    out_dtype: torch.dtype | None,
    recipe: str,
    reads: Sequence[Any],
    floats: list[float],
    integers: list[int],
    writes: Sequence[Any] = (),
) -> tuple[Any, dict[str, Any]]:
    """From an op's arguments after a, the true b and the options."""
    values = assemble(recipe, reads, writes, floats, integers)
    options = dict(zip(_FIRST, values, strict=False), out_dtype=out_dtype) | dict(values[len(_FIRST) :])
    return options.pop("b", b), options


def _fake_product(
    a: Tensor,
    b: Tensor,
    c: Any = None,
    bias: Any = None,
    alpha: Any = 1.0,
    beta: Any = 0.0,
    out_dtype: Any = None,
    fast_accumulation: Any = False,
) -> Tensor:
    return new_result(a, b, out_dtype, {})


@functional("gemm", _fake_product)
def product(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    bias: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    out_dtype: torch.dtype | None = None,
    fast_accumulation: bool = False,
) -> Tensor:
    return FUNCTIONS["gemm"](
        a, b, c=c, bias=bias, alpha=alpha, beta=beta, out_dtype=out_dtype, fast_accumulation=fast_accumulation
    )


def _remember_product(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    options = dict(zip(("c", "bias", "alpha", "beta", "out_dtype"), inputs[2:], strict=False))
    _remember(ctx, "gemm", inputs, inputs[1], options, lambda analysis: output)


def _remember(
    context: Any,
    name: str,
    inputs: tuple[Any, ...],
    b: Any,
    options: Mapping[str, Any],
    before: Callable[[Analysis], Tensor],
) -> None:
    """`before` gives what the backward pass needs of the activation."""
    try:
        analysis = Analysis(name, inputs[0], b, options)
    except NotImplementedError as error:
        context.refuse = refuse_later(inputs, str(error))
        return
    leaves = _pytree.tree_leaves(inputs)
    context.refuse = None
    context.places = [next(at for at, leaf in enumerate(leaves) if leaf is x) for x in analysis.arrays]
    context.layout = _pytree.tree_structure(inputs)
    context.needs = [x.requires_grad for x in analysis.arrays]
    gradients.save(context, analysis.form, inputs[0], b, before(analysis), options)


def _differentiate(context: Any, gradient: Tensor | None, *others: Any) -> tuple[Any, ...]:
    if gradient is None:
        return tuple(_pytree.tree_map(lambda _: None, context.needs_input_grad))
    if context.refuse is not None:
        return context.refuse(context.needs_input_grad, gradient)
    for_a, for_b, *rest = gradients.differentiate(context, gradient, context.needs, gemm)
    results = [for_a, for_b, *[None] * (context.layout.num_leaves - 2)]
    for place, result in zip(context.places, rest, strict=True):
        if result is not None:
            results[place] = result if results[place] is None else results[place] + result
    # torch passes on no arguments that have their defaults, and takes only a list of tensors apart.
    pairs = zip(_pytree.tree_unflatten(results, context.layout), context.needs_input_grad, strict=False)
    return tuple(result if isinstance(need, list) or need else None for result, need in pairs)


product.register_autograd(_differentiate, setup_context=_remember_product)


class _Ops(NamedTuple):
    """The ops of one function."""

    fused: Any
    training: Any  # Also returns the input of the activation, if the backward pass needs that.
    into: Any  # Writes the result, and what its epilogue stores.


def _define(name: str, fused_name: str) -> _Ops:
    function = FUNCTIONS[name]

    def fake_fused(a: Tensor, *others: Any) -> Tensor:
        b, options = _options(*others)
        return new_result(a, b, options["out_dtype"], options)

    @functional(fused_name, fake_fused)
    def fused(
        a: Tensor,
        b: Tensor,
        out_dtype: torch.dtype | None,
        recipe: str,
        reads: list[Tensor],
        floats: list[float],
        integers: list[int],
    ) -> Tensor:
        b, options = _options(b, out_dtype, recipe, reads, floats, integers)
        return function(a, b, **options)

    def room(a: Tensor, b: Any, options: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        try:
            kept = Analysis(name, a, b, options).kept
        except NotImplementedError:
            kept = None
        if kept is None:
            return a.new_empty(0), options
        before = new_input(a, b, options)
        return before, keeping(options, kept, before)

    def fake_training(a: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
        return fake_fused(a, *others), room(a, *_options(*others))[0]

    @functional(f"{name}_training", fake_training)
    def training(
        a: Tensor,
        b: Tensor,
        out_dtype: torch.dtype | None,
        recipe: str,
        reads: list[Tensor],
        floats: list[float],
        integers: list[int],
    ) -> tuple[Tensor, Tensor]:
        b, options = _options(b, out_dtype, recipe, reads, floats, integers)
        before, options = room(a, b, options)
        return function(a, b, **options), before

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        def before(analysis: Analysis) -> Tensor:
            if isinstance(output, Tensor):  # It was recorded, or made by vmap, with no sign of a gradient.
                return output if analysis.kept is None else training(*inputs)[1]
            return output[0 if analysis.kept is None else 1]

        ctx.set_materialize_grads(False)
        _remember(ctx, name, inputs, *_options(*inputs[1:]), before)

    def write(
        out: Tensor,
        a: Tensor,
        b: Tensor,
        out_dtype: torch.dtype | None,
        recipe: str,
        reads: list[Tensor],
        writes: list[Tensor],
        floats: list[float],
        integers: list[int],
    ) -> None:
        a, b, *reads = (tensor.resolve_neg() for tensor in (a, b, *reads))
        b, options = _options(b, out_dtype, recipe, reads, floats, integers, writes)
        function(a, b, out=out, **options)

    into = define(
        f"tilewright::{name}_into", write, ("out", "writes"), functools.partial(_check_gradients, name)
    )

    @into.register_vmap
    def _(*args: Any) -> NoReturn:
        raise NotImplementedError(
            f"under torch.vmap, tw.ops.{name} cannot write through out=, ep.store or a mask; pass it the "
            "whole batch, as [batch, M, K]"
        )

    for op in (fused, training):
        op.register_autograd(_differentiate, setup_context=remember)
    return _Ops(fused, training, into)


def _check_gradients(name: str, out: Tensor, *others: Any) -> None:
    """An exported or traced program may meet gradients that the call did not see when it was recorded."""
    if torch.is_grad_enabled() and not out.requires_grad and torch._C._any_requires_grad(*others):
        raise NotImplementedError(_LOST_GRADIENT.format(name))


_OPS = {"gemm": _define("gemm", "gemm_fused"), "grouped_gemm": _define("grouped_gemm", "grouped_gemm")}


@functional("blank_product", lambda a, b, out_dtype, sources: new_result(a, b, out_dtype, {}))
def _blank_product(a: Tensor, b: Tensor, out_dtype: torch.dtype | None, sources: list[Tensor]) -> Tensor:
    """Room for an op that writes. Such an op can have no backward, so this one refuses in its place."""
    return new_result(a, b, out_dtype, {})


refuse_backward(_blank_product, _WRITTEN_MASK)
