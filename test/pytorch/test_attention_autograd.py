"""Attention's four functions under autograd, `torch.compile`, autocast and export."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch

import tilewright as tw
from support.tensors import assert_near, randn

both_ways = pytest.mark.parametrize("with_compiler", [False, True])


def by_hand(q, k, v, seen=None, change=lambda scores: scores, sinks=None):
    """The output and the log-sum-exp, in float32."""
    k, v = (x.float().repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = change(q.float() @ k.mT * q.shape[3] ** -0.5)
    scores = scores if seen is None else scores.masked_fill(~seen.to(q.device), -math.inf)
    lse = scores.logsumexp(3)
    lse = lse if sinks is None else torch.logaddexp(lse, sinks[:, None])
    return (scores - lse[..., None]).exp() @ v, lse


def assert_same_gradients(ours, expected, leaves):
    """Of a loss that weighs each result at random."""
    weights = [torch.randn_like(x) for x in ours]
    for x, y in zip(ours, expected, strict=True):
        assert_near(x, y)
    found = torch.autograd.grad(ours, leaves, weights)
    for x, y in zip(found, torch.autograd.grad(expected, leaves, [x.float() for x in weights]), strict=True):
        assert x.dtype == y.dtype
        assert_near(x, y)
    return found


def leaves_of(where, *shapes):
    return [randn(where, *shape, grad=True) for shape in shapes]


def lower(queries, keys):
    return torch.ones(queries, keys, dtype=torch.bool).tril()


@dataclass
class Capped:
    slopes: torch.Tensor

    def __call__(self, scores, batch, head, queries, keys):
        return 2 * tw.tanh(scores / 2) + self.slopes[head] * (keys - queries)


@both_ways
def test_every_option_has_its_gradient(where, compiled, with_compiler):
    leaves = leaves_of(where, (2, 24, 2, 64), (2, 40, 1, 64), (2, 40, 1, 32), (2,))
    slopes, lengths = torch.tensor([0.1, 0.02], device=where), torch.tensor([40, 30], device=where).int()

    def layer(q, k, v, sinks):
        options = {"window": (9, 3), "key_lengths": lengths, "sinks": sinks, "score": Capped(slopes)}
        return tw.ops.attention(*(x.transpose(1, 2) for x in (q, k, v)), return_lse=True, **options)

    distance = torch.arange(40, device=where) - torch.arange(24, device=where)[:, None]
    seen = (
        (distance >= -9) & (distance <= 3) & (torch.arange(40, device=where) < lengths[:, None, None, None])
    )
    expected = by_hand(
        *(x.transpose(1, 2) for x in leaves[:3]),
        seen,
        lambda scores: 2 * (scores / 2).tanh() + slopes[:, None, None] * distance,
        leaves[3].float(),
    )
    gradients = assert_same_gradients(
        (compiled(layer) if with_compiler else layer)(*leaves), expected, leaves
    )
    assert all(x.is_contiguous() for x in gradients)  # So the layers before need no copy.


@both_ways
def test_packed_sequences(where, compiled, with_compiler):
    def layer(q, k, v, starts):
        return tw.ops.attention_varlen(q, k, v, starts, key_starts=starts, causal=True)

    run = compiled(layer, dynamic=True) if with_compiler else layer
    for first, tokens in ((20, 50), (3, 70)):
        leaves = leaves_of(where, (tokens, 2, 64), (tokens, 2, 64), (tokens, 2, 64))
        starts, is_later = (
            torch.tensor([0, first, first, tokens], device=where).int(),
            torch.arange(tokens) >= first,
        )
        with torch.compiler.set_stance("fail_on_recompile" if first == 3 else "default"):
            out = run(*leaves, starts)
        seen = lower(tokens, tokens) & (is_later == is_later[:, None])
        expected, _ = by_hand(*(x.transpose(0, 1)[None] for x in leaves), seen)
        assert_same_gradients([out], [expected[0].transpose(0, 1)], leaves)


def test_a_loss_of_the_log_sum_exp_alone(where):
    q, k, v = leaves_of(where, *[(1, 1, 16, 64)] * 3)
    assert_same_gradients(tw.ops.attention(q, k, v, return_lse=True)[1:], by_hand(q, k, v)[1:], [q, k])


class Causal(torch.nn.Module):
    def forward(self, q, k):
        return tw.ops.attention(q, k, k, causal=True)


@pytest.mark.parametrize("how", ["export", "vmap", "checkpoint"])
def test_calls_that_saw_no_gradient_coming(where, how):
    q, k = leaves_of(where, *[(2, 1, 16, 64)] * 2)
    if how == "export":
        out = torch.export.export(Causal(), (q.detach(), k.detach())).module()(q, k)
    elif how == "vmap":
        out = torch.vmap(Causal())(q[:, None], k[:, None])[:, 0]
    else:
        out = torch.utils.checkpoint.checkpoint(Causal(), q, k, use_reentrant=False)
    assert_same_gradients([out], by_hand(q, k, k, lower(16, 16))[:1], [q, k])


def test_autocast_gives_a_float32_leaf_its_gradient(where):
    q = torch.randn(1, 1, 16, 64, device=where, requires_grad=True)
    with torch.autocast(where, torch.float16):
        out = tw.ops.attention(q, q, q)
    assert out.dtype == torch.float16
    assert_same_gradients([out], by_hand(q, q, q)[:1], [q])


def test_torchs_deterministic_mode_selects_the_fixed_order(where, monkeypatch):
    from tilewright.ops._attention.backward import backward

    q, chosen, usual = randn(where, 1, 1, 16, 64, grad=True), [], backward.differentiate
    monkeypatch.setattr(backward, "differentiate", lambda *args: (chosen.append(args[-1]), usual(*args)))
    try:
        for mode in (False, True):
            torch.use_deterministic_algorithms(mode)
            assert_same_gradients([tw.ops.attention(q, q, q)], by_hand(q, q, q)[:1], [q])
    finally:
        torch.use_deterministic_algorithms(False)
    assert chosen == [False, True]


@both_ways
def test_the_backward_function(where, compiled, with_compiler):
    gradient, q, k, v = (randn(where, 1, 2, 16, 64) for _ in range(4))
    sinks, room = torch.randn(2, device=where), torch.zeros(3, 1, 2, 16, 64, device=where).half()

    def both_passes(gradient, q, k, v, sinks, room):
        out, lse = tw.ops.attention(q, k, v, sinks=sinks, return_lse=True)
        tw.ops.attention_backward(gradient, q, k, v, out, lse, sinks=sinks, into=room.unbind())
        return tw.ops.attention_backward(
            gradient, q, k, v, out=out, lse=lse, sinks=sinks, return_sinks_gradient=True
        )

    ours = (compiled(both_passes) if with_compiler else both_passes)(gradient, q, k, v, sinks, room)
    leaves = [x.float().requires_grad_() for x in (q, k, v, sinks)]
    expected = torch.autograd.grad(by_hand(*leaves[:3], sinks=leaves[3])[0], leaves, gradient.float())
    for x, y in zip([*ours, *room], expected + expected[:3], strict=True):
        assert_near(x, y)
    assert room._version > 0


def each_forward(where):
    """By name, a function of q, k and the options. All compute the same, on [1, 2, 16, 64]."""
    starts, table = torch.tensor([0, 16], device=where).int(), torch.tensor([[0, 1]], device=where).int()

    def packed(q, k, out=None):
        q, k, out = (x if x is None else x[0].transpose(0, 1) for x in (q, k, out))
        out, lse = tw.ops.attention_varlen(q, k, k, starts, starts, out=out, return_lse=True)
        return out.transpose(0, 1)[None], lse[None]

    def paged(q, k, out=None):
        pages = k[0].transpose(0, 1).unflatten(0, (2, 8))
        return tw.ops.attention_paged(q, pages, pages, table, starts[1:], out=out, return_lse=True)

    def dense(q, k, out=None):
        return tw.ops.attention(q, k, k, out=out, return_lse=True)

    return {"dense": dense, "packed": packed, "paged": paged}


@pytest.mark.parametrize("name", ["dense", "packed", "paged"])
def test_each_forward_function_compiles_with_and_without_out(where, compiled, name):
    q, k, room = randn(where, 1, 2, 16, 64), randn(where, 1, 2, 16, 64), randn(where, 1, 16, 2, 64)
    function = each_forward(where)[name]
    results = compiled(lambda q, k, room: (function(q, k), function(q, k, room.transpose(1, 2))))(q, k, room)
    for out, lse in (*results, (room.transpose(1, 2), results[0][1])):
        assert_near(out, by_hand(q, k, k)[0])
        assert_near(lse, by_hand(q, k, k)[1])
    with pytest.raises(NotImplementedError, match="no backward through out="):
        function(q.requires_grad_(), k, room.transpose(1, 2))


def test_gradients_that_we_cannot_give(where):
    q, slopes = leaves_of(where, (1, 2, 16, 64), (2,))
    with pytest.raises(NotImplementedError, match="attention_paged has no backward"):
        each_forward(where)["paged"](q, q)[0].sum().backward()
    with pytest.raises(NotImplementedError, match="a tensor that its score function holds"):
        tw.ops.attention(q, q, q, score=Capped(slopes)).sum().backward()
    (gradient,) = torch.autograd.grad(tw.ops.attention(q, q, q).sum(), q, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        gradient.sum().backward()


class Sloped:
    def __init__(self, holder):
        self.holder = holder

    def __call__(self, scores, batch, head, queries, keys):
        return scores + self.holder.slopes[head] * (keys - queries)


class SlopedModule(torch.nn.Module):
    def __init__(self, slopes):
        super().__init__()
        self.slopes = slopes

    def forward(self, scores, batch, head, queries, keys):
        return scores + self.slopes[head] * (keys - queries)


@pytest.mark.parametrize("is_module", [False, True])
def test_no_kind_of_score_object_loses_a_gradient_in_silence(where, compiled, is_module):
    q, slopes = randn(where, 1, 2, 16, 64), torch.nn.Parameter(torch.tensor([0.1, 0.02], device=where))
    score = SlopedModule(slopes) if is_module else Sloped(SimpleNamespace(slopes=slopes))
    out = tw.ops.attention(q, q, q, score=score)
    bias = slopes.detach()[:, None, None] * (torch.arange(16) - torch.arange(16)[:, None]).to(where)
    assert_near(out, by_hand(q, q, q, change=bias.add)[0])
    with pytest.raises(NotImplementedError, match="a tensor that its score function holds"):
        out.sum().backward()
    with pytest.raises(RuntimeError, match="make it a dataclass or a named tuple"):
        compiled(lambda q: tw.ops.attention(q, q, q, score=score))(q)


def test_a_score_function_cannot_index_a_tensor_that_it_closes_over(where):
    q, slopes = randn(where, 1, 2, 16, 64), randn(where, 2)
    with pytest.raises(tw.CompileError, match="pass it as an argument or in a field of one"):
        tw.ops.attention(q, q, q, score=lambda scores, batch, head, *_: scores * slopes[head])


def test_torch_accepts_the_ops_declarations(where):
    tw.ops.register_with_torch()
    leaves = [randn(where, 1, 16, 2, 64).transpose(1, 2).requires_grad_() for _ in range(3)]
    op, no_options = torch.ops.tilewright.attention.default, ('["tuple",null]', [], [], [])
    names = " ".join(argument.name for argument in op._schema.arguments)
    assert names == "q k v return_lse recipe reads floats integers"  # Saved programs rely on them.
    torch.library.opcheck(op, (*leaves, True, *no_options))
    out, lse = (x.detach() for x in op(*leaves, True, *no_options))
    arguments = out, *(x.detach() for x in leaves), out, lse, None, None, True, *no_options
    torch.library.opcheck(torch.ops.tilewright.attention_backward, arguments)


@pytest.mark.gpu
def test_a_graph_of_both_passes_follows_the_starts():
    gradient, q, k, v = (randn("cuda", 900, 2, 64) for _ in range(4))
    starts = torch.tensor([0, 100, 500, 900], device="cuda").int()

    def both_passes():
        options = {"query_starts": starts, "key_starts": starts, "causal": True}
        out, lse = tw.ops.attention_varlen(q, k, v, return_lse=True, **options)
        return tw.ops.attention_backward(gradient, q, k, v, out, lse, **options)

    both_passes()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = both_passes()
    for others in ([0, 700, 700, 820], [500, 7, -3, 2**31 - 1], [0, 1, 333, 900]):
        starts.copy_(torch.tensor(others))
        graph.replay()
        if others == sorted(others):
            torch.testing.assert_close(captured, both_passes(), rtol=2e-3, atol=2e-3)
