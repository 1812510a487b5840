"""Small helpers for tests on torch tensors."""

import torch


def randn(where, *shape, grad=False):
    return torch.randn(shape, dtype=torch.float16, device=where, requires_grad=grad)


def assert_near(actual, expected):
    torch.testing.assert_close(actual.float(), expected.float(), rtol=4e-3, atol=2e-2)
