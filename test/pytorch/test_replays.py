"""A call that has come before is replayed, and must do all that it would in full."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import tilewright as tw
from support.tensors import randn
from tilewright.ops import epilogue as ep
from tilewright.ops._torch import replays


def test_replays_make_the_same_launches():
    command = [sys.executable, Path(__file__).with_name("mock_calls.py")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def model(x, w, ends):
    sums = x.new_empty(x.shape[0], dtype=torch.float32)
    hidden = tw.ops.gemm(
        x, w[0], bias=w[1, 0], alpha=0.05, epilogue=ep.store_sum(ep.swiglu(ep.acc), sums, -1)
    )
    q, k, v = hidden.view(1, -1, 4, 64).transpose(1, 2).chunk(4, 1)[:3]
    return (
        sums,
        tw.ops.linear(x[None], w[1].T),
        tw.ops.grouped_gemm(x, w, ends),
        *tw.ops.attention(q, k, v, causal=True, return_lse=True),
        tw.ops.attention(q[:, :, :1], k, v),
    )


def inputs():
    return (
        randn("cuda", 200, 4096),
        randn("cuda", 2, 4096, 512),
        torch.tensor([70, 200], dtype=torch.int32, device="cuda"),
    )


@pytest.mark.gpu
def test_replays_give_the_same_bits(monkeypatch):
    sets = [inputs() for _ in range(3)]
    expected = [(replays.forget(), model(*given))[1] for given in sets]
    for _ in range(4):
        model(*sets[0])
    monkeypatch.setattr(tw.KernelFunction, "__getitem__", None)  # Only a replay can launch now.
    with torch.inference_mode(), ThreadPoolExecutor(1) as thread:
        results = [model(*sets[0]), model(*sets[1]), thread.submit(model, *sets[2]).result()]
    torch.testing.assert_close(results, expected, rtol=0, atol=0)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = model(*sets[0])
    for old, new in zip(*sets[:2], strict=True):
        old.copy_(new)
    graph.replay()
    torch.testing.assert_close(captured, expected[1], rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("with_compiler", [False, True])
def test_training_is_replayed_to_the_same_bits(with_compiler):
    def loss(x, up, bias, down):
        return tw.ops.linear(tw.ops.gemm(x, up.T, bias=bias, alpha=0.1, epilogue=ep.swiglu), down)

    run = torch.compile(loss, fullgraph=True) if with_compiler else loss
    tensors = [randn("cuda", *shape, grad=True) for shape in [(96, 128), (512, 128), (512,), (128, 256)]]
    gradient = randn("cuda", 96, 128)
    first, *later = (torch.autograd.grad(run(*tensors), tensors, gradient) for _ in range(6))
    torch.testing.assert_close(later, [first] * 5, rtol=0, atol=0)
