"""Installs the wheel in dist/ into a new virtual environment, and uses it there as a user would.

`make wheel-test` runs this file. Its name keeps it out of a plain pytest run, which has no wheel to try.
"""

import importlib.metadata
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CLASSIC = ROOT / "test/data/classic.ttgir"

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


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a command of the new environment, outside the checkout and with no conda on the path."""
    home = tmp_path_factory.mktemp("wheel") / "a user's földer"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    (wheel,) = ROOT.glob("dist/*.whl")
    pins = [f"{name}=={importlib.metadata.version(name)}" for name in ("triton", "ml_dtypes")]
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", wheel, *pins], check=True)

    def run(program, *arguments, **variables):
        environment = {"PATH": os.defpath, "HOME": str(home), **variables}
        command = [home / "bin" / program, *arguments]
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_commands(run):
    assert ".entry copy_tile" in run("tilewright", "compile", CLASSIC)
    assert "tile.convert_layout" in run("tilewright-opt", CLASSIC, "--import-triton", "--canonicalize")
    assert "nvvm." in run("tilewright-opt", CLASSIC, "--tile-to-nvvm")


def test_main_job(run):
    assert "exact copy" in run("python", ROOT / "examples/demo/demo.py")


def test_with_no_mlir_installed(run):
    assert run("python", "-c", USE_BINDINGS).split() == ["twir.ir", "libLLVM-tilewright.so.19.1"]


def test_another_mlir_is_left_alone(run, tmp_path):
    (tmp_path / "mlir").mkdir()
    (tmp_path / "mlir/ir.py").write_text("print('theirs')")
    script = USE_BINDINGS + "assert 'mlir' not in sys.modules\nimport mlir.ir"
    assert run("python", "-c", script, PYTHONPATH=str(tmp_path)).split()[::2] == ["twir.ir", "theirs"]


def test_the_same_build_of_mlir_is_used(run, tmp_path):
    (tmp_path / "mlir").symlink_to(importlib.util.find_spec("mlir").submodule_search_locations[0])
    variables = {"PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": f"{sys.prefix}/lib"}
    assert run("python", "-c", USE_BINDINGS, **variables).split() == ["mlir.ir", "libLLVM.so.19.1"]


def test_licences_travel(run):
    files = run("python", "-c", "import importlib.metadata as m; print(*m.files('tilewright'))")
    for owner in ("dist-info/licenses/LICENSE", "licenses/libllvm19/", "licenses/mlir-python-bindings/"):
        assert owner in files
