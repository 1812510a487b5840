"""Runs when the checked build's bin/python starts, and makes it import the engine beside this file."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder


class CheckedEngine:
    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> ModuleSpec | None:
        is_engine = name == "tilewright.sim._engine"
        return PathFinder.find_spec(name, [os.path.dirname(__file__)]) if is_engine else None


sys.meta_path.insert(0, CheckedEngine)
# Other programs, such as ptxas, run without the sanitizer. Another Python gets it from bin/python.
os.environ.pop("LD_PRELOAD", None)
sys.executable = os.path.join(os.environ["TILEWRIGHT_BUILD"], "bin", "python")
