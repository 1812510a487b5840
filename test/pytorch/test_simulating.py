"""`tw.simulating`: launches on host arrays simulate inside it, and only there."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tilewright as tw
from support.tensors import assert_near, randn
from tilewright.ops import epilogue as ep


@tw.kernel
def add_one(x, BLOCK: tw.constexpr = 128):
    start = tw.program_id() * BLOCK
    x.store(start, x.load(start, BLOCK) + 1)


@tw.kernel
def count_up(x, times):
    for _ in range(times):
        x.store(0, x.load(0, 128) + 1)


def assert_not_simulated(launch):
    with pytest.raises((RuntimeError, ValueError), match=r"GPU|host memory"):
        launch()


LAUNCHES = {
    "function": lambda x: add_one[2](x),
    "grid function": lambda x: add_one[lambda args: 256 // args["BLOCK"]](x=x, BLOCK=256),
    "compiled": lambda x: add_one.compile(x)[2](x),
    "tuned": lambda x: tw.autotune([{"BLOCK": 128}, {"BLOCK": 256}])(add_one)[2](x),
    "bound": lambda x: add_one.bind(2, x)(),
    "compiled and bound": lambda x: add_one.compile(x).bind(2, x)(),
}


@pytest.mark.parametrize("launch", LAUNCHES.values(), ids=LAUNCHES)
@pytest.mark.parametrize("library", [np, torch], ids=["numpy", "torch"])
def test_every_kind_of_launch_simulates(launch, library):
    x = library.zeros(200, dtype=library.float32)
    with tw.simulating():
        assert isinstance(launch(x), tw.sim.Report)
    assert_not_simulated(lambda: launch(x))
    assert (x == 1).all()


def test_options_nest_and_reach_the_ops():
    x, a = np.zeros(8, np.float32), randn("cpu", 16, 512)
    with tw.simulating(step_limit=20):
        for launch in (lambda: count_up[1](x, 50), lambda: tw.ops.gemm(a, a.T)):
            with tw.simulating(seed=1), pytest.raises(tw.sim.SimulationError, match="step_limit"):
                launch()
        x[:] = 0
        with tw.simulating(step_limit=100_000):
            count_up[1](x, 50)
        count_up.simulate(step_limit=100_000)[1](x, 50)
    assert (x == 100).all()
    with pytest.raises(TypeError, match="no option 'sed'; choose from seed"), tw.simulating(sed=1):
        pass


def test_it_ends_with_an_error_and_holds_for_one_thread():
    x = np.zeros(8, np.float32)
    with pytest.raises(KeyError), tw.simulating(), ThreadPoolExecutor(1) as pool:
        pool.submit(assert_not_simulated, lambda: add_one[1](x)).result()
        raise KeyError
    assert_not_simulated(lambda: add_one[1](x))


def test_the_ops_take_cpu_tensors_only_inside():
    x = randn("cpu", 16, 64, grad=True)
    plain, q = x.detach(), x[None, None]
    calls = [
        lambda: tw.ops.gemm(plain, plain.T),
        lambda: tw.ops.linear_relu(x, x),
        lambda: tw.ops.attention(q, q, q),
    ]
    with tw.simulating():
        product, layer, attended = (call() for call in calls)
        with pytest.raises(TypeError, match="the arrays lie in"):
            tw.ops.gemm(plain, plain.numpy().T)
        with pytest.raises(TypeError, match="pass a tensor on cpu"):
            tw.ops.gemm(plain, plain.T, epilogue=ep.acc + ep.row(np.ones(16, np.float32)))
    assert_near(product, x.float() @ x.float().T)
    assert_near(attended, torch.nn.functional.scaled_dot_product_attention(*[q.float()] * 3))
    for call in (*calls, layer.sum().backward):
        with pytest.raises(TypeError, match=r"with tw\.simulating"):
            call()


@pytest.mark.gpu
def test_cuda_tensors_still_run_on_the_gpu():
    x = torch.zeros(200, device="cuda")
    with tw.simulating():
        assert [launch(x) for launch in LAUNCHES.values()] == [None] * len(LAUNCHES)
    assert (x == len(LAUNCHES)).all()
