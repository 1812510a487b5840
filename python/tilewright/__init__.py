"""Tilewright compiles tile programs with explicit layouts to NVIDIA cubins.

Every name here is imported at first use. So `import tilewright`, `tw.sim` and `tw.Kernel.load` work in a
process that has neither MLIR nor torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # The same names as _HOMES, for editors and type checkers.
    from tilewright import sim as sim
    from tilewright._errors import CompileError as CompileError
    from tilewright.compiler import Layout as Layout
    from tilewright.compiler import compile as compile
    from tilewright.compiler import register as register
    from tilewright.runtime import Kernel as Kernel

__version__ = "0.1.0"

# The module that defines each public name. A subpackage is its own home.
_HOMES = {
    "CompileError": "_errors",
    "Kernel": "runtime",
    "Layout": "compiler",
    "compile": "compiler",
    "register": "compiler",
    "sim": "sim",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tilewright' has no attribute {name!r}")
    home = importlib.import_module(f"tilewright.{_HOMES[name]}")
    value = globals()[name] = home if _HOMES[name] == name else getattr(home, name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
