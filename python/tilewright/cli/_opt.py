"""Starts the `tilewright-opt` that a wheel carries."""

import os
import sys
from importlib import resources


def main() -> None:
    program = str(resources.files("tilewright") / "_bundle" / "tilewright-opt")
    if not os.path.exists(program):
        sys.exit("tilewright-opt: error: it is not built; run `make build`")
    os.execv(program, ["tilewright-opt", *sys.argv[1:]])
