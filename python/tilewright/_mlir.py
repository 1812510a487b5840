"""The one place where the package takes MLIR's Python bindings from.

Import them from here, as in `from tilewright._mlir import ir, arith`. The bindings that we use need not be
the package that `import mlir` finds.
"""

import importlib
from types import ModuleType
from typing import Any

PACKAGE = "mlir"


def load(name: str) -> ModuleType:
    """Imports a module of the bindings, such as "dialects.arith"."""
    return importlib.import_module(f"{PACKAGE}.{name}")


def __getattr__(name: str) -> Any:
    """Gives `ir`, `passmanager`, or the upstream dialect of that name."""
    if name.startswith("_"):
        raise AttributeError(name)
    return load(name if name in ("ir", "passmanager") else f"dialects.{name}")
