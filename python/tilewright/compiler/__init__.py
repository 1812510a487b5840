"""From IR to a `Kernel`, in this process."""

from tilewright.compiler._bindings import register
from tilewright.compiler._compile import compile
from tilewright.compiler._layout import Layout

__all__ = ["Layout", "compile", "register"]
