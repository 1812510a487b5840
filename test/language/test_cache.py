"""What is compiled again and what is not, in memory and on disk."""

import collections
import dataclasses
import enum
import importlib
import os
import subprocess
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright as tw
from tilewright import language
from tilewright.language._core import cache as _cache
from tilewright.language._jit import build as _build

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


def run_twice(kernel):
    """Returns what the kernel stores. The second launch must find it current."""
    x = np.zeros(1, np.int32)
    first = kernel.compile(x)
    kernel.simulate[1](x)
    assert kernel.compile(x) is first
    return x[0]


def test_a_function_that_is_edited_in_place_is_seen(monkeypatch):
    def scaled(n, factor=2, *, offset=0):
        return n * factor + offset

    def edited(n, factor=2, *, offset=0):
        return n + factor + offset

    @dataclasses.dataclass(frozen=True)
    class Rule:
        def apply(self, n):
            return n

    rule = Rule()

    @tw.kernel
    def use(x):
        x[0] = rule.apply(scaled(abs(-5))) + Rule().apply(0)

    changes = [
        (10, lambda: None),
        (15, lambda: setattr(scaled, "__defaults__", (3,))),
        (16, lambda: scaled.__kwdefaults__.update(offset=1)),
        (17, lambda: setattr(scaled, "__kwdefaults__", {"offset": 2})),
        (10, lambda: setattr(scaled, "__code__", edited.__code__)),
        (12, lambda: setattr(Rule, "apply", lambda self, n: n + 1)),
        (24, lambda: setattr(Rule.apply, "__code__", (lambda self, n: n + 7).__code__)),
        (19, lambda: monkeypatch.setitem(globals(), "abs", lambda n: 0)),
    ]
    for expected, change in changes:
        change()
        assert run_twice(use) == expected


class Model:
    def __init__(self):
        self.scale, self.steps, self.data = 1, 0, np.ones(2048, np.int32)
        self.options = {"size": 1, "note": "a"}

    def twice(self):
        return 2 * self.scale

    @property
    def size(self):
        return self.options["size"]


def test_what_a_kernel_does_not_read_is_not_watched():
    model, x = Model(), np.zeros(1, np.int32)

    @tw.kernel
    def use(x):
        x[0] = model.twice() + model.size + model.data[3] + model.data.shape[0]

    first = use.compile(x)
    model.steps, model.other, model.options["note"], model.data[4] = 1, 2, "b", 9
    assert use.compile(x) is first
    changes = [
        (2054, lambda: setattr(model, "scale", 2)),
        (2055, lambda: model.options.update(size=2)),
        (2056, lambda: model.data.fill(2)),
        (12, lambda: setattr(model, "data", np.full(4, 2))),
        (8, lambda: setattr(model, "twice", lambda: 0)),
    ]
    for expected, change in changes:
        change()
        assert run_twice(use) == expected


@pytest.mark.parametrize(
    "read, expected",
    [
        (lambda model: model.scale, 1),
        (lambda model: model.data[7], 5),
        (lambda model: getattr(model, "".join(["da", "ta"]))[7], 5),
        (lambda model: list(vars(model).values())[2][7], 5),
    ],
)
def test_a_large_attribute_is_compared_only_if_code_may_read_it(read, expected):
    model, x = Model(), np.zeros(1, np.int32)
    model.__class__ = type("Bare", (), {})

    @tw.kernel
    def use(x):
        x[0] = read(model)

    first = use.compile(x)
    model.data[7] = 5
    assert (use.compile(x) is first) == (expected == 1) and run_twice(use) == expected


def test_a_library_s_container_and_a_module_s_new_name_are_seen(monkeypatch):
    table = collections.UserDict(dict.fromkeys(range(2048), 1))

    @tw.kernel
    def use(x):
        x[0] = table[5] + hasattr(settings, "added")

    assert run_twice(use) == 1
    table[5] = 2
    assert run_twice(use) == 2
    monkeypatch.setattr(settings, "added", None, raising=False)
    assert run_twice(use) == 3


def test_the_disk_keeps_what_was_used_last_within_its_limit(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "0.5")
    names = [f"{_cache.key_of(n)}.kernel" for n in range(40)]
    for age, name in enumerate(names):
        _cache.write(name, bytes(2**15))
        os.utime(tmp_path / name, (age, age))
        assert _cache.read(names[0]) and sum(file.stat().st_size for file in tmp_path.iterdir()) <= 2**19
    kept = [name for name in names if (tmp_path / name).exists()]
    assert len(kept) >= 14 and kept == [names[0], *names[1 - len(kept) :]]
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "1G")
    with pytest.raises(ValueError, match="TILEWRIGHT_CACHE_MB is '1G'"):
        _cache.write(names[0], b"")


def test_stray_drafts_go_and_the_files_of_others_stay(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "0")
    stray, in_progress = (f".{digit * 32}.tmp" for digit in "01")
    for name, age in {stray: 7200, in_progress: 5, "mine.kernel": 7200, ".mine.tmp": 7200}.items():
        (tmp_path / name).write_text("text")
        os.utime(tmp_path / name, (time.time() - age,) * 2)
    new_kernel().compile(np.zeros(1), 1)
    assert set(os.listdir(tmp_path)) == {in_progress, "mine.kernel", ".mine.tmp"}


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


ASKING = """
import pathlib, numpy as np, tilewright as tw
@tw.kernel
def turn(x, out):
    pipeline = tw.Pipeline(2, tile=((64, 64), x.dtype))
    with pipeline.produce() as stage:
        tw.tma_load(x, (0, 0), stage.tile)
    with pipeline.consume() as stage:
        out.store((0, 0), stage.tile.T.load(layout=tw.BlockedLayout([1, 8], [4, 8], [4, 1])))
x, out = np.arange(4096, dtype=np.int16).reshape(64, 64), np.zeros((64, 64), np.int16)
turn.simulate[1](x, out)
assert np.array_equal(out, x.T)
print("libLLVM" in pathlib.Path("/proc/self/maps").read_text())
"""


def test_a_start_from_the_disk_does_not_load_llvm(tmp_path):
    (tmp_path / "program.py").write_text(ASKING)
    environment = os.environ | {
        "TILEWRIGHT_CACHE_DIR": str(tmp_path / "cache"),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }

    def loads_llvm():
        command = [sys.executable, tmp_path / "program.py"]
        return subprocess.check_output(command, env=environment, text=True).strip()

    assert [loads_llvm(), loads_llvm()] == ["True", "False"]
    first, second, *others = (tmp_path / "cache").glob("*.answer")
    first.write_bytes(second.read_bytes())  # Sound, but the answer to another question.
    for entry in others:
        entry.write_bytes(entry.read_bytes().replace(b"64", b"32"))
    assert [loads_llvm(), loads_llvm()] == ["True", "False"]


FORKING = """
import os, signal, threading, time, numpy as np, tilewright as tw
from tilewright._forks import delaying_forks
parent, tracing, forked = os.getpid(), threading.Event(), threading.Event()
@tw.kernel
def fill(x):
    if os.getpid() == parent:
        tracing.set(), forked.wait()
    x[0] = 3
def passes():
    with delaying_forks():
        running.set(), time.sleep(0.2), ended.set()
x, running, ended = np.zeros(1, np.int32), threading.Event(), threading.Event()
threading.Thread(target=fill.compile, args=(x,)).start(), tracing.wait()
threading.Thread(target=passes).start(), running.wait()
if not (child := os.fork()):
    signal.alarm(60)
    fill.simulate[1](x)
    os._exit(0 if x[0] == 3 and ended.is_set() else 1)
forked.set()
assert os.waitpid(child, 0)[1] == 0
"""


def test_a_child_that_is_forked_during_a_compile_can_compile(tmp_path):
    (tmp_path / "program.py").write_text(FORKING)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, tmp_path / "program.py"], env=environment, check=True, timeout=120)


LOCKED = """
import os, signal, threading
from tilewright.ops._torch import text as text
from tilewright.runtime import _triton
held, forked = threading.Event(), threading.Event()
def hold():
    with _triton._building.here(), text._lock.here():
        held.set(), forked.wait()
threading.Thread(target=hold).start(), held.wait()
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(0 if _triton._build(lambda driver: 3) == 3 and text.read(text.write((len,))) == (len,) else 1)
forked.set()
assert os.waitpid(child, 0)[1] == 0
"""


def test_a_forked_child_does_not_wait_for_its_parents_locks():
    pytest.importorskip("torch")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", LOCKED], env=environment, check=True, timeout=120)


@pytest.mark.parametrize("edited", ["n - 1", "n + 2", "n + 1000"])
def test_an_edited_file_does_not_change_a_loaded_helper(tmp_path, monkeypatch, edited):
    monkeypatch.delitem(sys.modules, "edited_helper", raising=False)
    source = tmp_path / "edited_helper.py"
    source.write_text("def step(n):\n    return n + 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module, x = importlib.import_module("edited_helper"), np.zeros(1, np.int32)
    source.write_text(f"def step(n):\n    return {edited}\n")
    new_kernel().simulate[1](x, 5, module.step)
    assert x[0] == 6
    source.write_text("def step(n):\n    return n - 1 if n else 0\n")
    new_kernel().simulate[1](x, 5, importlib.reload(module).step)
    assert x[0] == 4
    del sys.modules["edited_helper"]


def test_editors_and_the_package_list_the_same_names():
    assert set(language.__all__) == {name for name, home in tw._HOMES.items() if home == "language"}
