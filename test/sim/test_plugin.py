"""The pytest plugin, as a user's own test suite meets it."""

import os
import subprocess
import sys

import numpy as np
import pytest

from support.echo import matrix_kernel
from tilewright import ops, sim
from tilewright.testing import Device

SUITE = """
import pytest

def test_kernel(device):
    print("ran", device)

@pytest.mark.parametrize("device", ["mine"])
def test_own_parameter(device):
    assert device == "mine"

class TestOwnFixture:
    @pytest.fixture
    def device(self):
        return "cpu"

    def test_it(self, device):
        assert device == "cpu"
"""


@pytest.fixture
def run_suite(tmp_path):
    def run(*options, suite=SUITE):
        (tmp_path / "test_user.py").write_text(suite)
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CUDA_VISIBLE_DEVICES": ""}
        command = [sys.executable, "-m", "pytest", "-p", "tilewright.testing", "-vs", *options]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def test_each_seed_is_simulated_and_a_missing_gpu_is_skipped(run_suite):
    output = run_suite("--tw-seeds=2").stdout
    assert "test_kernel[sim] ran Device(is_gpu=False, seed=0)" in output
    assert "test_kernel[sim1] ran Device(is_gpu=False, seed=1)" in output
    assert "test_kernel[gpu] SKIPPED" in output
    assert "4 passed, 1 skipped" in output


def test_further_seeds_are_skipped_where_one_run_covers_all(run_suite):
    suite = """
import numpy as np, pytest, tilewright as tw
BODIES = {"plain": "", "atomic": "red.add.u32 [p], 1;", "timed": "mov.u64 p, %clock; nanosleep.u32 p;"}

@pytest.mark.parametrize("name", BODIES)
def test_kernel(device, name):
    ptx = ".entry k(.param .u64 x) { .reg .b64 p; ld.param.u64 p, [x]; " + BODIES[name] + "}"
    tw.sim.run(ptx, 1, [np.zeros(1, np.int32)], seed=device.seed)
"""
    output = run_suite("--tw-seeds=3", "--tw-device=sim", suite=suite).stdout
    assert "[sim1-plain] SKIPPED" in output
    assert "7 passed, 2 skipped" in output


def test_demanding_a_gpu_fails_without_one(run_suite):
    result = run_suite("--tw-device=gpu")
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "--tw-device=gpu, but" in result.stderr


def test_views_keep_their_strides_and_alignment_and_results_come_back(device):
    whole, x = np.full(20, -1), np.zeros((8, 16), np.float32)[2::2, 4:9]
    report = device.run(matrix_kernel(), 1, whole[2:18], x)
    assert (report is None) == device.is_gpu
    assert whole[2] % 256 == x.ctypes.data % 256
    assert whole[3:6].tolist() == [3, 5, 32]
    assert (whole[:2] == -1).all()


def test_call_takes_and_gives_numpy_arrays(device):
    def double_and_clear(x, *, other):
        result = x + x
        other[0] = 0
        return result, 7

    x = np.arange(1, 5, dtype=np.float16)
    doubled, seven = device.call(double_and_clear, x, other=x[1:])
    assert (doubled.tolist(), doubled.dtype, seven, x.tolist()) == ([2, 4, 6, 8], np.float16, 7, [1, 0, 3, 4])


def test_call_simulates_with_the_seed(monkeypatch):
    seeds, run = [], sim.run
    monkeypatch.setattr(sim, "run", lambda *args, **kw: seeds.append(kw.get("seed")) or run(*args, **kw))
    a = np.eye(64, dtype=np.float16)
    assert (Device(is_gpu=False, seed=3).call(ops.gemm, a, a) == a).all()
    assert seeds == [3]
