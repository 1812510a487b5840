"""What is compiled again and what is not, in memory and on disk."""

import enum
import importlib
import os
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright as tw
from tilewright import language
from tilewright.language import _build, _cache

OFFSET = 1
TABLE = {"sizes": [1, 2]}
settings = types.ModuleType("settings")
settings.step, settings.by_name = 1, 0


class Limits:
    top = 1


def helper():
    return OFFSET


@pytest.fixture
def lowerings(monkeypatch, tmp_path):
    """Starts with an empty cache on disk, and lists the compilations."""
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    calls, lower = [], _build.lower
    monkeypatch.setattr(_build, "lower", lambda *args, **options: calls.append(1) or lower(*args, **options))
    return calls


def new_kernel():
    @tw.kernel
    def fill(x, n, function=None, FACTOR: tw.constexpr = 1):
        x[0] = (n if function is None else function(n)) * FACTOR

    return fill


def test_only_what_matters_is_compiled_again(lowerings):
    fill, x = new_kernel(), np.zeros(64, np.float32)
    for n, view in [(1, x), (2, x[4:]), (-7, x[:32])]:
        fill.simulate[1](view, n)
    assert len(lowerings) == 1
    others = [
        (x, 16),
        (x, 1.0),
        (x[1:5], 1),
        (x[::2], 1),
        (x.view(np.int32), 1),
        (x, 1, None, 2),
        (x, 1, None, 2.0),
    ]
    for count, args in enumerate(others, 2):
        fill.simulate[1](*args)
        fill.simulate[1](*args)
        assert len(lowerings) == count
    fill.simulate[1](x, 1, num_warps=1)
    fill.compile(x, 1, target="sm_80")
    assert len(lowerings) == count + 2


def test_equal_closures_share_a_kernel(device):
    fill, x = new_kernel(), np.zeros(1, np.int32)
    for step in (1, 2, 1, 2):
        device.run(fill, 1, x, 5, lambda n: n + step)  # noqa: B023
        assert x[0] == 5 + step
    assert len(fill._variants) == 2


def test_changes_to_what_a_kernel_reads_are_seen(device, monkeypatch):
    local, weights, box = 1, np.ones(2, np.int32), types.SimpleNamespace(value=1)

    @tw.kernel
    def total(x, argument: tw.constexpr):
        x[0] = (
            helper()
            + TABLE["sizes"][0]
            + settings.step
            + Limits.top
            + local
            + weights[0]
            + box.value
            + argument[0]
            + getattr(settings, "by_name", 0)
        )

    def change_local():
        nonlocal local
        local = 2

    x, argument = np.zeros(1, np.int32), [1]
    changes = [
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "OFFSET", 2),
        lambda: monkeypatch.setitem(globals(), "helper", lambda: 3),
        lambda: monkeypatch.setitem(TABLE, "sizes", [2]),
        lambda: TABLE["sizes"].insert(0, 3),
        lambda: monkeypatch.setattr(settings, "step", 2),
        lambda: monkeypatch.setattr(Limits, "top", 2),
        change_local,
        lambda: weights.fill(2),
        lambda: setattr(box, "value", 2),
        lambda: argument.insert(0, 2),
        lambda: monkeypatch.setattr(settings, "by_name", 1),
    ]
    for expected, change in enumerate(changes, 8):
        change()
        for _ in range(2):
            device.run(total, 1, x, argument)
            assert x[0] == expected


def test_changes_behind_an_import_a_base_class_or_an_enum_are_seen(device, monkeypatch, tmp_path):
    (tmp_path / "late_settings.py").write_text("step = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "late_settings", None)  # So that it is forgotten after the test.
    del sys.modules["late_settings"]

    class Derived(Limits):
        pass

    class Mode(enum.Enum):
        USUAL = 0

        def offset(self):
            return OFFSET

    @tw.kernel
    def total(x, mode):
        from late_settings import step

        x[0] = step + Derived.top + mode.offset()

    x = np.zeros(1, np.int32)
    changes = [
        lambda: None,
        lambda: setattr(sys.modules["late_settings"], "step", 2),
        lambda: setattr(sys.modules["late_settings"], "step", 3),
        lambda: setattr(Derived, "top", 2),
        lambda: monkeypatch.setitem(globals(), "OFFSET", 2),
    ]
    for expected, change in enumerate(changes, 3):
        change()
        device.run(total, 1, x, Mode.USUAL)
        assert x[0] == expected


def test_the_disk_serves_a_new_kernel_of_the_same_compiler(lowerings, monkeypatch):
    x = np.zeros(1, np.int32)
    for n in (3, 4):
        new_kernel().simulate[1](x, n)
        assert x[0] == n and len(lowerings) == 1
    monkeypatch.setattr(_cache, "_compiler", lambda: "another version")
    new_kernel().simulate[1](x, 5)
    assert len(lowerings) == 2


@pytest.mark.parametrize(
    "damage", [lambda d: b"", lambda d: d[: len(d) // 2], lambda d: d[:200] + b"\xff" * 8 + d[208:]]
)
def test_a_damaged_entry_is_rebuilt(lowerings, tmp_path, damage):
    x = np.zeros(1, np.int32)
    new_kernel().simulate[1](x, 3)
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    for n in (4, 5):
        new_kernel().simulate[1](x, n)
        assert x[0] == n and len(lowerings) == 2


def test_an_unwritable_cache_only_warns(lowerings, tmp_path):
    (tmp_path / "cache").write_text("a file")
    x = np.zeros(1, np.int32)
    with pytest.warns(RuntimeWarning, match="TILEWRIGHT_CACHE_DIR"):
        new_kernel().simulate[1](x, 3)
    assert x[0] == 3


def test_threads_compile_once(lowerings):
    fill, x = new_kernel(), np.zeros(1, np.int32)
    with ThreadPoolExecutor(4) as pool:
        kernels = list(pool.map(lambda i: fill.compile(x, 1, FACTOR=i % 2), range(8)))
    assert len(lowerings) == len(set(map(id, kernels))) == 2


PROGRAM = """
import numpy as np, tilewright as tw
@tw.kernel
def fill(x, N: tw.constexpr):
    x[0] = N
x = np.zeros(1, np.int32)
for n in range(6):
    fill.simulate[1](x, n)
    assert x[0] == n
"""


def test_processes_share_a_cache(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    environment = os.environ | {
        "TILEWRIGHT_CACHE_DIR": str(tmp_path / "cache"),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    processes = [
        subprocess.Popen([sys.executable, tmp_path / "program.py"], env=environment) for _ in range(2)
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert [entry.suffix for entry in (tmp_path / "cache").iterdir()] == [".kernel"] * 6


def test_an_edited_file_does_not_change_a_loaded_helper(tmp_path, monkeypatch):
    source = tmp_path / "edited_helper.py"
    source.write_text("def step(n):\n    return n + 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module, x = importlib.import_module("edited_helper"), np.zeros(1, np.int32)
    source.write_text("def step(n):\n    return n - 1\n")
    new_kernel().simulate[1](x, 5, module.step)
    assert x[0] == 6
    source.write_text("def step(n):\n    return n - 1 if n else 0\n")
    new_kernel().simulate[1](x, 5, importlib.reload(module).step)
    assert x[0] == 4
    del sys.modules["edited_helper"]


def test_editors_and_the_package_list_the_same_names():
    assert set(language.__all__) == {name for name, home in tw._HOMES.items() if home == "language"}
