"""`linear_cross_entropy` against torch's, in float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import tilewright as tw


def problem(where, shape=(3, 50), width=40, vocabulary=301, dtype=torch.bfloat16):
    torch.manual_seed(0)
    x, weight = (
        torch.randn(*s, width).mul(0.5).to(where, dtype).requires_grad_() for s in (shape, [vocabulary])
    )
    targets = torch.randint(vocabulary, shape, device=where)
    targets.view(-1)[::7] = -100
    return x, weight, targets


def reference(x, weight, targets, **options):
    losses = F.cross_entropy(
        (x.double() @ weight.double().T).flatten(0, -2), targets.flatten().long(), **options
    )
    return losses.view(targets.shape) if losses.ndim else losses


def assert_agree(function, x, weight, targets, factor=1.0, **options):
    leaves = [leaf for leaf in (x, weight) if leaf.requires_grad]
    got, wanted = function(x, weight, targets, **options), reference(x, weight, targets, **options)
    upstream = factor * torch.randn_like(got)
    ours, theirs = ([y, *torch.autograd.grad(y, leaves, upstream.to(y.dtype))] for y in (got, wanted))
    assert got.dtype == torch.float32 and got.shape == wanted.shape
    for a, b in zip(ours, theirs, strict=True):
        assert (a.double() - b.double()).norm() < 0.01 * b.double().norm()


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_loss_and_gradients(reduction, where):
    assert_agree(tw.ops.linear_cross_entropy, *problem(where), reduction=reduction)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_float16_with_a_long_vocabulary_and_a_scaled_loss(reduction, where):
    x, weight, targets = problem(where, (5,), 16, 17000, torch.float16)
    targets = targets.int().masked_fill(targets < 0, 3)
    assert_agree(tw.ops.linear_cross_entropy, x, weight, targets, 1024.0, ignore_index=3, reduction=reduction)


@pytest.mark.parametrize("frozen", [0, 1])
def test_one_gradient_under_torch_compile(frozen, where):
    given = problem(where, (20,))
    given[frozen].requires_grad_(False)
    assert_agree(torch.compile(tw.ops.linear_cross_entropy, fullgraph=True, backend="aot_eager"), *given)


@pytest.mark.parametrize("target", [301, -1, 2**40, 2**32 + 5])
def test_a_target_outside_the_vocabulary_gives_nan(target, where):
    x, weight, targets = problem(where, (4,))
    targets[2] = target
    losses = tw.ops.linear_cross_entropy(x, weight, targets, reduction="none")
    losses.sum().backward()
    assert losses.isnan().tolist() == x.grad.isnan().any(1).tolist() == [False, False, True, False]


@pytest.mark.parametrize("tokens", [0, 3])
def test_no_token_counts(tokens, where):
    x, weight, targets = problem(where, (tokens,))
    (loss := tw.ops.linear_cross_entropy(x, weight, targets.fill_(-100))).backward()
    assert loss.isnan() and not x.grad.any() and not weight.grad.any()


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_second_derivative_is_refused(reduction, where):
    x, weight, targets = problem(where, (4,))
    loss = tw.ops.linear_cross_entropy(x, weight, targets, reduction=reduction).sum()
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(loss, x, create_graph=True)[0].sum().backward()


def test_an_ignored_token_may_get_an_infinite_gradient(where):
    x, weight, targets = problem(where, (2, 4))
    targets[1] = -100
    means = tw.ops.linear_cross_entropy(x, weight, targets, reduction="none").sum(1) / (targets != -100).sum(
        1
    )
    got = torch.autograd.grad(means.sum(), (x, weight))
    for a, b in zip(got, torch.autograd.grad(reference(x, weight, targets), (x, weight)), strict=True):
        assert (a - b).norm() < 0.01 * b.norm()


def test_views_that_are_not_contiguous(where):
    x, weight, targets = problem(where, (3, 6))
    assert_agree(tw.ops.linear_cross_entropy, x[:, :-1], weight.T.contiguous().T, targets[:, 1:])


def test_ignore_index_is_an_integer():
    with pytest.raises(TypeError, match="ignore_index is None"):
        tw.ops.linear_cross_entropy(*problem("cpu"), ignore_index=None)


def test_numpy_arrays():
    given = problem("cpu", dtype=torch.float16)
    loss = tw.ops.linear_cross_entropy(*(x.detach().numpy() for x in given))
    np.testing.assert_allclose(loss, reference(*given).item(), rtol=1e-3)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda x, w, t: (x, w.T, t), ValueError, r"\[vocabulary, K\]"),
        (lambda x, w, t: (x, w, t[1:]), ValueError, r"targets \(2, 50\)"),
        (lambda x, w, t: (x.float(), w.float(), t), TypeError, "torch.autocast"),
        (lambda x, w, t: (x, w, t.float()), TypeError, "int32 or int64"),
        (lambda x, w, t: (x, w, t.to(torch.uint32)), TypeError, "int32 or int64"),
        (lambda x, w, t: (x, w, t.tolist()), TypeError, "takes arrays"),
        (lambda x, w, t: (x, w, t), TypeError, "tw.simulating"),
    ],
)
def test_bad_arguments(change, error, words):
    with pytest.raises(error, match=words):
        tw.ops.linear_cross_entropy(*change(*problem("cpu")))
