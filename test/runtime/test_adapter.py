"""Runs the launch path, with Triton's real C launcher, against a mock of the CUDA driver."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright.runtime import _triton

HERE = Path(__file__).parent
# `make test` unpacks other releases of Triton, and names their folders here.
OTHER_RELEASES = os.environ.get("TILEWRIGHT_OTHER_TRITONS", "").split()


def build_driver(backend, folder):
    sources = (backend / "driver.c").read_text() + (backend / "driver.py").read_text()
    names = {name + suffix for name in re.findall(r"\bcu[A-Z]\w+", sources) for suffix in ("", "_v2")}
    stubs = "".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in sorted(names))
    (folder / "stubs.c").write_text(stubs)
    compiler = shutil.which("gcc") or next(Path(sys.prefix, "bin").glob("*-linux-gnu-gcc"))
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{backend / 'include'}"]
    subprocess.run(
        [compiler, *flags, HERE / "mock_driver.c", "stubs.c", "-o", "libcuda.so.1"], cwd=folder, check=True
    )


@pytest.mark.parametrize("release", ["installed", *OTHER_RELEASES], ids=lambda release: Path(release).name)
def test_launches_reach_the_driver(release, tmp_path):
    site = _triton._backend_folder().parents[2] if release == "installed" else Path(release).resolve()
    build_driver(site / "triton/backends/nvidia", tmp_path)
    environment = {
        "PYTHONPATH": os.pathsep.join([*([] if release == "installed" else [str(site)]), *sys.path]),
        "LD_LIBRARY_PATH": str(tmp_path),
        "TRITON_LIBCUDA_PATH": str(tmp_path),
        "TRITON_CACHE_DIR": str(tmp_path / "cache"),
    }
    command = [sys.executable, HERE / "mock_launches.py"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (wheel,) = importlib.metadata.distributions(name="triton", path=[str(site)])
    assert wheel.version.startswith(done.stdout.strip())
