"""Op builders on MLIR's Python bindings: `from tilewright.dialects import arith, ir, tile`.

Our dialects' builders are generated from their ODS files; call `tw.register(context)` before using them.
`ir`, `passmanager` and the upstream dialects are the modules of the bindings that Tilewright runs on. In a
checkout those are `mlir`'s own. A wheel carries its bindings, and this is the way to reach them.

The bindings exist for CPython 3.12 only. On another Python, each import from here raises an ImportError.
"""

from typing import Any

from tilewright import _mlir

_UPSTREAM = ("ir", "passmanager", "arith", "builtin", "func", "gpu", "llvm", "math", "nvgpu", "nvvm", "scf")


def __getattr__(name: str) -> Any:
    if name not in _UPSTREAM:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _mlir.load(name if name in ("ir", "passmanager") else f"dialects.{name}")
