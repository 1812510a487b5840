"""Compiled kernels: checking their arguments, launching, simulating, saving and loading them.

Nothing here imports MLIR, and torch and Triton are imported only by the first launch on a GPU.
"""

from tilewright.runtime._kernel import Kernel

__all__ = ["Kernel"]
