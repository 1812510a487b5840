"""From IR to a `Kernel`, in this process, on MLIR's Python bindings."""

from tilewright.compiler._compile import compile
from tilewright.compiler._context import register
from tilewright.compiler._layout import Layout

__all__ = ["Layout", "compile", "register"]
