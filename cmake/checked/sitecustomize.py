"""Runs when the checked build's bin/python starts, and makes it import the extension beside this file."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

HERE = os.path.dirname(__file__)


class CheckedExtension:
    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [HERE]) if name == "tilewright._native" else None


sys.meta_path.insert(0, CheckedExtension)
# Other programs, such as ptxas, run without the sanitizer. Another Python gets it from bin/python.
os.environ.pop("LD_PRELOAD", None)
sys.executable = os.path.join(os.path.dirname(HERE), "bin", "python")
