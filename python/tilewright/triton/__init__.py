"""Runs unchanged Triton and Gluon kernels in the simulator, or through our compiler. See docs/triton.md.

Importing this changes nothing, and imports neither Triton nor torch.
"""

from tilewright.triton._races import RaceWarning
from tilewright.triton._switch import use

__all__ = ["RaceWarning", "use"]
