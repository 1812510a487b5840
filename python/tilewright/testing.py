"""A pytest plugin with which one test runs in the simulator, and on the GPU where there is one.

A test that takes the `device` fixture runs once on each. Installing tilewright enables the plugin.

    def test_scale(device):
        x, out = np.arange(100, dtype=np.float32), np.zeros(100, np.float32)
        device.run(scale, 1, x, out, 100)
        assert (out == 2 * x).all()
"""

from __future__ import annotations

import ctypes
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pytest

if TYPE_CHECKING:
    from tilewright.sim import Report

__all__ = ["Device"]

_ALIGNMENT = 256
# The tests, each with its other parameters, whose first schedule spoke for all.
_COVERED = pytest.StashKey[set[object]]()
_IS_SWITCHED = pytest.StashKey[bool]()
_BUDGET = 50_000_000


@dataclass(frozen=True)
class Device:
    """Where a test's kernels run: the GPU if `is_gpu`, else the simulator with the schedule of `seed`."""

    is_gpu: bool
    seed: int = 0

    def run(self, kernel: Any, grid: int | tuple[int, ...], /, *args: Any, **keywords: Any) -> Report | None:
        """Launches a kernel on numpy arrays, which it changes in place, and waits for it.

        Views keep their strides and alignment, and arrays that overlap still do. Returns the simulator's
        report, or None on the GPU.
        """
        if self.is_gpu:
            return self.call(kernel[grid], *args, **keywords)
        return kernel.simulate(seed=self.seed)[grid](*args, **keywords)

    def call(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """Calls a function that takes either numpy arrays or CUDA tensors, such as `tw.ops.gemm`.

        Arguments and results are numpy arrays on both devices.
        """
        if not self.is_gpu:
            from tilewright.runtime._modes import simulating

            with simulating(seed=self.seed) if self.seed else nullcontext():
                return function(*args, **keywords)
        import torch

        mirror = _Mirror()
        result = function(*mirror.to_gpu(args), **{name: mirror.to_gpu(v) for name, v in keywords.items()})
        torch.cuda.synchronize()
        mirror.copy_back()
        return _to_numpy(result)


class _Mirror:
    """Copies of numpy arrays on the GPU. A view brings along all that it is a view of."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any, int]] = {}  # the host's bytes, the GPU's, and their start

    def to_gpu(self, value: Any) -> Any:
        import torch

        if type(value) in (tuple, list):
            return type(value)(map(self.to_gpu, value))
        if not isinstance(value, np.ndarray):
            return value
        owner = value
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        low, high = np.lib.array_utils.byte_bounds(owner)
        if id(owner) not in self._copies:
            host = np.ctypeslib.as_array(ctypes.cast(low, ctypes.POINTER(ctypes.c_uint8)), (high - low,))
            start = low % _ALIGNMENT
            device = torch.empty(-(-(start + len(host)) // 16) * 16, dtype=torch.uint8, device="cuda")
            device[start : start + len(host)].copy_(torch.from_numpy(host))
            self._copies[id(owner)] = host if owner.flags.writeable else host[:0], device, start
        _, device, start = self._copies[id(owner)]
        offset, size = start + value.ctypes.data - low, value.itemsize
        if offset % size or any(stride < 0 or stride % size for stride in value.strides):
            raise ValueError(
                f"a CUDA tensor cannot have the strides {value.strides} of this array: pass a copy"
            )
        elements = device.view(getattr(torch, value.dtype.name))
        return elements.as_strided(value.shape, [stride // size for stride in value.strides], offset // size)

    def copy_back(self) -> None:
        for host, device, start in self._copies.values():
            host[:] = device[start : start + len(host)].cpu().numpy()


def _to_numpy(result: Any) -> Any:
    import torch

    from tilewright.runtime._arrays import host_array

    if type(result) in (tuple, list):
        return type(result)(map(_to_numpy, result))
    return host_array(result.cpu()).data if isinstance(result, torch.Tensor) else result


@cache
def _why_no_gpu() -> str | None:
    # Looking for the driver first spares a machine without one the import of torch.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "there is no CUDA driver"
    if importlib.util.find_spec("torch") is None:
        return "torch is not installed"
    import torch

    return None if torch.cuda.is_available() else "torch finds no GPU"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tilewright")
    group.addoption(
        "--tw-device",
        choices=("auto", "sim", "gpu"),
        default="auto",
        help="where the `device` fixture runs kernels. auto: both, skipping the GPU if there is none. "
        "gpu: only there, and a missing GPU is an error",
    )
    group.addoption(
        "--tw-seeds",
        type=int,
        default=1,
        metavar="N",
        help="simulate each test under N schedules, unless the first shows that others cannot differ",
    )
    group.addoption(
        "--tw-triton",
        choices=("sim", "gpu"),
        help="run Triton and Gluon kernels in the simulator, or as Tilewright compiles them on the GPU",
    )
    group.addoption(
        "--tw-triton-compiler",
        choices=("triton", "tilewright"),
        help="whose code the simulator runs; default: triton",
    )
    group.addoption(
        "--tw-triton-strict",
        action="store_true",
        help="on the GPU, fail where a kernel would fall back to Triton",
    )
    group.addoption(
        "--tw-triton-races", choices=("error", "warn", "ignore"), default="error", help="what a race leads to"
    )
    group.addoption(
        "--tw-triton-budget",
        type=int,
        default=_BUDGET,
        metavar="STEPS",
        help=f"skip a test whose Triton kernels take more simulator steps; 0: never; default: {_BUDGET}",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may ask for the GPU as it is imported."""
    _switch_triton(early_config, early_config.known_args_namespace)


def _switch_triton(config: pytest.Config, given: Any) -> None:
    if given.tw_triton is None or config.stash.get(_IS_SWITCHED, False):
        return
    from tilewright.triton import use

    try:
        switch = use(
            given.tw_triton,
            compiler=given.tw_triton_compiler,
            strict=given.tw_triton_strict,
            races=given.tw_triton_races,
            budget=given.tw_triton_budget or None,
        )
    except (ImportError, RuntimeError, ValueError) as error:
        raise pytest.UsageError(f"--tw-triton={given.tw_triton}: {error}") from None
    config.stash[_IS_SWITCHED] = True
    config.add_cleanup(switch.close)


def pytest_runtest_setup() -> None:
    """Each test has the whole budget."""
    for switch in getattr(sys.modules.get("tilewright.triton._switch"), "switches", ()):
        switch._settings.spent = 0


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: needs a GPU")
    _switch_triton(config, config.option)  # If a conftest.py has loaded this plugin, it is not on yet.
    if config.getoption("--tw-seeds") < 1:
        raise pytest.UsageError("--tw-seeds must be at least 1")
    if config.getoption("--tw-device") == "gpu" and (reason := _why_no_gpu()):
        raise pytest.UsageError(f"--tw-device=gpu, but {reason}")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # Other projects have fixtures and parameters called `device`. Ours alone asks for `_tilewright_device`.
    if "_tilewright_device" not in metafunc.fixturenames:
        return
    choice, seeds = metafunc.config.getoption("--tw-device"), metafunc.config.getoption("--tw-seeds")
    simulated = [pytest.param(Device(False, seed), id=f"sim{seed or ''}") for seed in range(seeds)]
    reason = _why_no_gpu() if choice != "sim" else None
    real = [
        pytest.param(
            Device(True),
            id="gpu",
            marks=[pytest.mark.gpu, pytest.mark.skipif(bool(reason), reason=reason or "")],
        )
    ]
    metafunc.parametrize("_tilewright_device", simulated * (choice != "gpu") + real * (choice != "sim"))


@pytest.fixture
def _tilewright_device() -> Device:
    return Device(is_gpu=False)


@pytest.fixture
def device(_tilewright_device: Device, request: pytest.FixtureRequest) -> Iterator[Device]:
    """The simulator, and then the GPU."""
    if _tilewright_device.is_gpu or request.config.getoption("--tw-seeds") == 1:
        yield _tilewright_device
        return
    from tilewright.sim._run import watchers

    node, covered = request.node, request.config.stash.setdefault(_COVERED, set())
    others = {name: id(value) for name, value in node.callspec.params.items() if name != "_tilewright_device"}
    test = node.parent.nodeid, node.originalname, *others.items()
    if test in covered:
        pytest.skip("one run has covered every schedule")
    outcomes: list[list[Report] | None] = []
    watchers.append(outcomes.append)
    yield _tilewright_device
    watchers.remove(outcomes.append)
    # Atomics are no race, but their order can change a result.
    if outcomes and all(rs and all(r.all_schedules and not r._has_atomics for r in rs) for rs in outcomes):
        covered.add(test)
