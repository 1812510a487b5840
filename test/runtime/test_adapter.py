"""Runs the launch path, with Triton's real C launcher, against a mock of the CUDA driver.

`make wheel-test` runs this again with other releases of Triton.
"""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tilewright.runtime import _triton

HERE = Path(__file__).parent


def build_driver(backend, folder):
    sources = (backend / "driver.c").read_text() + (backend / "driver.py").read_text()
    names = {name + suffix for name in re.findall(r"\bcu[A-Z]\w+", sources) for suffix in ("", "_v2")}
    stubs = "".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in sorted(names))
    (folder / "stubs.c").write_text(stubs)
    compiler = (
        os.environ.get("CC") or shutil.which("gcc") or next(Path(sys.prefix, "bin").glob("*-linux-gnu-gcc"))
    )
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{backend / 'include'}"]
    subprocess.run(
        [compiler, *flags, HERE / "mock_driver.c", "stubs.c", "-o", "libcuda.so.1"], cwd=folder, check=True
    )
    (folder / "libcuda.so").symlink_to("libcuda.so.1")


def test_launches_reach_the_driver(tmp_path):
    build_driver(_triton._backend_folder(), tmp_path)
    environment = {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "LD_LIBRARY_PATH": str(tmp_path),
        "TRITON_LIBCUDA_PATH": str(tmp_path),
        "TRITON_CACHE_DIR": str(tmp_path / "cache"),
    }
    command = [sys.executable, HERE / "mock_launches.py"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert importlib.metadata.version("triton").startswith(done.stdout.strip())
