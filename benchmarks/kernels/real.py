"""Public functions of Liger-Kernel and flash-linear-attention, each beside the same in plain torch.

test/triton/switch/test_real.py checks them, and benchmarks/triton_switch.py times their kernels.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Size(NamedTuple):
    rows: int
    width: int
    vocabulary: int
    batch: int
    length: int
    heads: int
    dim: int


SMALL = Size(rows=12, width=200, vocabulary=1000, batch=1, length=80, heads=2, dim=32)
LARGE = Size(rows=8192, width=4096, vocabulary=32000, batch=4, length=4096, heads=16, dim=128)


class Case(NamedTuple):
    """`inputs` names a maker for each argument. `function` is "module:name", and gets `keywords` too."""

    function: str
    inputs: str
    reference: Callable[..., Any]
    keywords: Sequence[tuple[str, Any]] = ()

    def arguments(self, size: Size) -> list[Tensor]:
        torch.manual_seed(0)
        return [_MAKERS[name](size) for name in self.inputs.split()]

    def call(self, *arguments: Tensor) -> Any:
        return _load(self.function)(*arguments, **dict(self.keywords))


def outcome(function: Callable[..., Any], arguments: Sequence[Tensor], dtype: Any = None) -> list[Tensor]:
    """The first result, and the gradient of each float argument. Some functions overwrite their inputs."""
    floats = [x.is_floating_point() for x in arguments]
    leaves = [x.to(dtype or x.dtype).detach().requires_grad_() for x in arguments if x.is_floating_point()]
    copies = (leaf.clone() for leaf in leaves)
    result = function(
        *(next(copies) if is_float else x for x, is_float in zip(arguments, floats, strict=True))
    )
    result = result[0] if isinstance(result, tuple) else result
    torch.manual_seed(1)
    kept, gradient = result.detach().clone(), torch.randn(result.shape, device="cuda").bfloat16()
    return [kept, *torch.autograd.grad(result, leaves, gradient.to(result.dtype))]


def _load(name: str) -> Any:
    module, _, function = name.partition(":")
    return getattr(importlib.import_module(module), function)


def _normal(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda").bfloat16()


def _heads(size: Size) -> Tensor:
    return _normal(size.batch, size.length, size.heads, size.dim)


_MAKERS: dict[str, Callable[[Size], Tensor]] = {
    "matrix": lambda s: _normal(s.rows, s.width),
    "vector": lambda s: _normal(s.width),
    "one": lambda s: _normal(1).abs(),
    "logits": lambda s: _normal(s.rows, s.vocabulary),
    "targets": lambda s: torch.randint(s.vocabulary, (s.rows,), device="cuda"),
    "heads": _heads,
    "units": lambda s: F.normalize(_heads(s), dim=-1),
    "sequence": lambda s: _heads(s).flatten(2),
    "decays": lambda s: F.logsigmoid(_heads(s) + 3),
    "sequence_decays": lambda s: F.logsigmoid(_heads(s).flatten(2)),
    "head_decays": lambda s: F.logsigmoid(_heads(s)[..., 0].float() + 3),
    "shares": lambda s: _heads(s)[..., 0].sigmoid(),
}


def _recurrence(q: Tensor, k: Tensor, v: Tensor, g: Any = None, beta: Any = None) -> Tensor:
    """Linear attention, token by token. `g` is the logarithm of a decay; `beta` makes it the delta rule."""
    state, outputs = q.new_zeros(q.shape[0], q.shape[2], q.shape[3], v.shape[3]), []
    for t in range(q.shape[1]):
        if g is not None:
            state = state * g[:, t].exp().reshape(*state.shape[:2], -1, 1)
        value = v[:, t]
        if beta is not None:
            value = (value - (k[:, t, :, :, None] * state).sum(-2)) * beta[:, t, :, None]
        state = state + k[:, t, :, :, None] * value[:, :, None]
        outputs.append((q[:, t, :, :, None] * state).sum(-2))
    return torch.stack(outputs, 1) * q.shape[3] ** -0.5


def _delta_rule(q: Tensor, k: Tensor, v: Tensor, beta: Tensor) -> Tensor:
    return _recurrence(q, k, v, None, beta)


def _retention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    decay = torch.log1p(-(2.0 ** (-5 - torch.arange(q.shape[2], device=q.device))))
    return _recurrence(q, k, v, decay.expand(q.shape[:3]))


def _running_sum(x: Tensor, g: Tensor) -> Tensor:
    sums = [x[:, 0]]
    for t in range(1, x.shape[1]):
        sums.append(sums[-1] * g[:, t].exp() + x[:, t])
    return torch.stack(sums, 1)


def _causal(*qkv: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in qkv), is_causal=True).transpose(1, 2)


def _layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias, 1e-5)


def _rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, 1e-5)


_LIGER, _EPSILON = "liger_kernel.transformers.functional:liger_", (("eps", 1e-5),)

CASES = {
    "liger rms_norm": Case(_LIGER + "rms_norm", "matrix vector", _rms_norm, _EPSILON),
    "liger add_rms_norm": Case(
        _LIGER + "fused_add_rms_norm", "matrix matrix vector", lambda x, r, w: _rms_norm(x + r, w), _EPSILON
    ),
    "liger layer_norm": Case(_LIGER + "layer_norm", "matrix vector vector", _layer_norm, _EPSILON),
    "liger swiglu": Case(_LIGER + "swiglu", "matrix matrix", lambda a, b: F.silu(a) * b),
    "liger geglu": Case(_LIGER + "geglu", "matrix matrix", lambda a, b: F.gelu(a, approximate="tanh") * b),
    "liger relu_squared": Case(_LIGER + "relu_squared", "matrix", lambda x: x.relu().square()),
    "liger softmax": Case(_LIGER + "softmax", "matrix", lambda x: x.softmax(-1)),
    "liger dyt": Case(_LIGER + "dyt", "matrix one vector vector", lambda x, a, g, b: g * (a * x).tanh() + b),
    "liger cross_entropy": Case(_LIGER + "cross_entropy", "logits targets", F.cross_entropy),
    "fla l2norm": Case("fla.modules.norm.l2norm:l2norm", "heads", lambda x: F.normalize(x, dim=-1)),
    "fla layer_norm": Case(
        "fla.modules.norm.layernorm:layer_norm", "matrix vector vector", _layer_norm, _EPSILON
    ),
    "fla swiglu": Case("fla.modules.activations:swiglu", "matrix matrix", lambda a, b: F.silu(a) * b),
    "fla attention": Case("fla.ops.attn:parallel_attn", "heads heads heads", _causal),
    "fla retention": Case("fla.ops.retention:chunk_retention", "heads units heads", _retention),
    "fla gla": Case("fla.ops.gla:chunk_gla", "heads units heads decays", _recurrence),
    "fla recurrent gla": Case("fla.ops.gla:fused_recurrent_gla", "heads units heads decays", _recurrence),
    "fla delta_rule": Case("fla.ops.delta_rule:chunk_delta_rule", "heads units heads shares", _delta_rule),
    "fla gated_delta_rule": Case(
        "fla.ops.gated_delta_rule:chunk_gated_delta_rule", "heads units heads head_decays shares", _recurrence
    ),
    "fla hgrn": Case("fla.ops.hgrn:chunk_hgrn", "sequence sequence_decays", _running_sum),
}
