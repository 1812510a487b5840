"""Chooses the ptxas to run."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tilewright.runtime import _driver, _triton

Release = tuple[int, ...]

FIRST_SOUND = (13, 3)  # Earlier releases may overwrite the registers that a wgmma is reading.


class Assembler(NamedTuple):
    path: str
    release: Release  # Such as (13, 4, 92).


def choose(target: str) -> Assembler:
    """The user's ptxas; else a sound one whose cubins the driver loads; else Triton's for the target."""
    if named := os.environ.get("TRITON_PTXAS_PATH"):
        try:
            return _identify(os.path.abspath(named) if os.sep in named else named)
        except RuntimeError as error:
            raise RuntimeError(f"{error}; set TRITON_PTXAS_PATH to a ptxas, or unset it") from None
    return _installed(target == "sm_100a")


def driver_loads(release: Release) -> bool:
    """Whether this machine's driver, if it has one, loads the cubins of a release."""
    major = _driver.cuda_major()
    return major is None or release[:1] <= (major,)


@functools.cache
def _installed(for_blackwell: bool) -> Assembler:
    wheels = [path for site in sys.path for path in sorted(Path(site).glob("nvidia/cu[0-9]*/bin/ptxas"))]
    blackwell = _triton.blackwell_ptxas()
    for path in (*wheels, blackwell):
        one = _identify(str(path.absolute()))
        if driver_loads(one.release) and (
            one.release >= FIRST_SOUND or (for_blackwell and path == blackwell)
        ):
            return one
    return _identify(str(_triton.tool("ptxas")))


@functools.cache
def _identify(path: str) -> Assembler:
    try:
        text = subprocess.run([path, "--version"], capture_output=True, text=True, errors="replace").stdout
    except OSError as error:
        raise RuntimeError(f"cannot run {path}: {error.strerror}") from None
    found = re.search(r"\bV(\d+)\.(\d+)\.(\d+)", text)
    if found is None or "ptx" not in text.lower():
        raise RuntimeError(f"{path} does not give a version of ptxas")
    return Assembler(path, tuple(map(int, found.groups())))
