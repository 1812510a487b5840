"""Installs the wheel in dist/ for each version of Python, and uses it there as a user would.

`make wheel-test` runs this file. Its name keeps it out of a plain pytest run, which has no wheel to try.
"""

import functools
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CLASSIC = ROOT / "test/data/classic.ttgir"
# Each Python, and the release of Triton that is tried with it. The Makefile installs them in build/.
TRITONS = {"3.11": "3.5.0", "3.12": importlib.metadata.version("triton"), "3.13": "3.8.0", "3.14": "3.9.0"}
WITH_BINDINGS = "3.12"
PYTEST = ("-m", "pytest", "--quiet", "-p", "no:cacheprovider")


def on(*versions):
    return pytest.mark.parametrize("run", versions, indirect=True)


# Compiles a module built with the bindings, and prints their name and the LLVM that the process has loaded.
USE_BINDINGS = """
import pathlib, sys
import tilewright as tw
from tilewright.dialects import arith, ir, tile

with ir.Context() as context, ir.Location.unknown():
    tw.register(context)
    module = ir.Module.parse("tile.kernel @k() attributes {num_warps = 1} { tile.return }")
    with ir.InsertionPoint.at_block_begin(module.body.operations[0].body.blocks[0]):
        index = tile.program_id(tile.Axis.X)
        arith.addi(index, index)
assert ".entry k" in tw.compile(module).asm["ptx"]
maps = pathlib.Path("/proc/self/maps").read_text().split()
print(ir.__name__, *{pathlib.Path(word).name for word in maps if "libLLVM" in word})
"""


USE_THE_REST = """
import numpy as np, tilewright as tw
a, b = (np.random.default_rng(0).integers(-2, 3, (128, 128)).astype(np.float16) for _ in "ab")
with tw.simulating():
    assert np.array_equal(tw.ops.gemm(a, b), a @ b)
assert tw.Layout.parse(tw.BlockedLayout([2], [32], [1]), 64).bases["register"] == [[1]]
"""


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """Gives the folder of a new virtual environment that has the wheel, one for each version of Python."""
    folder = tmp_path_factory.mktemp("wheel")

    @functools.cache
    def install(version):
        home = folder / f"a user's földer {version}"
        python = sys.executable if version == WITH_BINDINGS else ROOT / f"build/python-{version}/bin/python"
        subprocess.run([python, "-m", "venv", "--without-pip", home], check=True)
        (wheel,) = ROOT.glob("dist/*.whl")
        pinned = ("ml_dtypes", "nvidia-cuda-nvcc", "pytest", "pytest-xdist")
        pins = [f"triton=={TRITONS[version]}", *(f"{p}=={importlib.metadata.version(p)}" for p in pinned)]
        pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
        subprocess.run([*pip, "install", "--quiet", "--no-compile", wheel, *pins], check=True)
        return home

    yield install
    shutil.rmtree(folder)  # Gigabytes, which pytest would keep.


@pytest.fixture
def run(request, install):
    """Runs a command of such an environment, outside the checkout and with no conda on the path."""
    home = install(request.param)

    def run(program, *arguments, **variables):
        environment = {"PATH": os.defpath, "HOME": str(home), **variables}
        command = [home / "bin" / program, *arguments]
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_tag_names_the_stable_abi():
    (wheel,) = ROOT.glob("dist/*.whl")
    assert wheel.stem.endswith("-cp311-abi3-linux_x86_64")


@on(*TRITONS)
def test_commands(run):
    assert ".entry copy_tile" in run("tilewright", "compile", CLASSIC)
    assert "tile.convert_layout" in run("tilewright-opt", CLASSIC, "--import-triton", "--canonicalize")
    assert "nvvm." in run("tilewright-opt", CLASSIC, "--tile-to-nvvm")


@on(*TRITONS)
def test_main_job(run):
    assert "exact copy" in run("python", ROOT / "examples/demo/demo.py")


@on(*TRITONS)
def test_ops_and_layouts(run):
    run("python", "-c", USE_THE_REST)


@on(*TRITONS)
def test_launches_reach_a_mock_driver(run):
    compiler = str(Path(sys.prefix, "bin/x86_64-conda-linux-gnu-gcc"))
    assert "1 passed" in run("python", *PYTEST, ROOT / "test/runtime/test_adapter.py", CC=compiler)


@on(min(TRITONS), max(TRITONS))
def test_the_language(run):
    """The tracer reads syntax trees and bytecode, which change with each release."""
    jobs = f"--numprocesses={min(len(os.sched_getaffinity(0)), 8)}"
    run("python", *PYTEST, jobs, "-m", "not gpu", ROOT / "test/language", OMP_NUM_THREADS="1")


@on(*(version for version in TRITONS if version != WITH_BINDINGS))
def test_only_what_needs_the_bindings_is_missing(run):
    script = f"""
import pytest, tilewright as tw
from tilewright import *

kernel = {str(CLASSIC)!r}
assert ".entry copy_tile" in tw.compile(kernel, passes=["cse", "canonicalize"], assemble=False).asm["ptx"]
for use in (
    "from tilewright.dialects import ir",
    "from tilewright.dialects import tile",
    "import tilewright.dialects.hopper",
    "tw.register(None)",
    "tw.compile(kernel, passes=[print])",
):
    with pytest.raises(ImportError, match="need MLIR's Python bindings.*use CPython 3.12"):
        exec(use)
"""
    run("python", "-c", script)


@on(WITH_BINDINGS)
def test_with_no_mlir_installed(run):
    assert run("python", "-c", USE_BINDINGS).split() == ["twir.ir", "libLLVM-tilewright.so.19.1"]


@on(WITH_BINDINGS)
def test_another_mlir_is_left_alone(run, tmp_path):
    (tmp_path / "mlir").mkdir()
    (tmp_path / "mlir/ir.py").write_text("print('theirs')")
    script = USE_BINDINGS + "assert 'mlir' not in sys.modules\nimport mlir.ir"
    assert run("python", "-c", script, PYTHONPATH=str(tmp_path)).split()[::2] == ["twir.ir", "theirs"]


@on(WITH_BINDINGS)
def test_the_same_build_of_mlir_is_used(run, tmp_path):
    (tmp_path / "mlir").symlink_to(importlib.util.find_spec("mlir").submodule_search_locations[0])
    variables = {"PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": f"{sys.prefix}/lib"}
    assert run("python", "-c", USE_BINDINGS, **variables).split() == ["mlir.ir", "libLLVM.so.19.1"]


@on(WITH_BINDINGS)
def test_licences_travel(run):
    files = run("python", "-c", "import importlib.metadata as m; print(*m.files('tilewright'))")
    for owner in ("dist-info/licenses/LICENSE", "licenses/libllvm19/", "licenses/mlir-python-bindings/"):
        assert owner in files
