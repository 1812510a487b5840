"""Installs the packages of environment.yml into a folder.

    python3 tools/environment.py PREFIX [--build-only | --python VERSION]

It uses micromamba, mamba or conda if one is on the path, and otherwise py-rattler from PyPI. The machine's
own Python runs it, so it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import argparse
import ctypes
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CHANNEL = "conda-forge"
RATTLER = "py-rattler>=0.9"


def read_packages(build_only: bool) -> tuple[list[str], list[str]]:
    """Returns the conda packages and the PyPI packages."""
    conda: list[str] = []
    pypi: list[str] = []
    section = conda
    for line in (ROOT / "environment.yml").read_text().partition("dependencies:")[2].splitlines():
        entry = line.strip()
        if build_only and entry.startswith("# Building a wheel"):
            break
        if entry == "- pip:":
            section = pypi
        elif entry.startswith("- "):
            section.append(entry[2:])
    return conda, pypi


def cuda_version() -> int:
    """What the NVIDIA driver supports, as 1000 * major + 10 * minor; 0 if there is no GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    version = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDriverGetVersion(ctypes.byref(version)) else version.value


def run(*command: str | Path, **environment: str) -> None:
    if subprocess.run(list(map(str, command)), env={**os.environ, **environment}).returncode:
        sys.exit(f"error: `{' '.join(map(str, command))}` failed; its output is above")


def install_with_rattler(prefix: Path, packages: list[str]) -> None:
    import asyncio

    import rattler

    async def solve_and_install() -> None:
        records = await rattler.solve([CHANNEL], packages, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())

    asyncio.run(solve_and_install())


def rerun_with_rattler() -> None:
    """Fetches py-rattler into a temporary folder, and runs this program again with it."""
    with tempfile.TemporaryDirectory() as folder:
        python: str | Path = sys.executable
        if not importlib.util.find_spec("pip"):
            if not importlib.util.find_spec("ensurepip"):
                sys.exit("error: this Python has no pip; install pip (Debian: python3-pip) or micromamba")
            run(sys.executable, "-m", "venv", Path(folder, "venv"))
            python = Path(folder, "venv/bin/python")
        run(python, "-m", "pip", "install", "--quiet", "--only-binary=:all:", "--target", folder, RATTLER)
        run(sys.executable, *sys.argv, PYTHONPATH=folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--build-only", action="store_true", help="only what building a wheel needs")
    parser.add_argument("--python", metavar="VERSION", help="only this Python, to test the wheel with")
    options = parser.parse_args()
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        sys.exit(
            f"error: Tilewright needs Linux on x86-64; this is {platform.system()} on {platform.machine()}"
        )

    prefix = options.prefix.absolute()
    conda, pypi = ([f"python={options.python}"], []) if options.python else read_packages(options.build_only)
    if pypi and (cuda := cuda_version()):
        # torch's CUDA builds take gigabytes, so only a machine with a GPU gets one. Both use Triton 3.6.
        conda = [package for package in conda if not package.startswith("pytorch-cpu")]
        pypi.append("torch==2.11.0" if cuda >= 13000 else "torch==2.10.0")
    tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if tool:
        verb = "install" if (prefix / "conda-meta/history").exists() else "create"
        run(tool, verb, "--yes", "--quiet", "--prefix", prefix, "--override-channels", "-c", CHANNEL, *conda)
    elif importlib.util.find_spec("rattler"):
        install_with_rattler(prefix, conda)
    else:
        return rerun_with_rattler()
    if pypi:
        pip = [prefix / "bin/python", "-I", "-m", "pip"]
        run(*pip, "install", "--quiet", "--root-user-action=ignore", *pypi)


if __name__ == "__main__":
    main()
