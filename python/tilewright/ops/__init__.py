"""Ready-made kernels. CUDA tensors run on the GPU, and numpy arrays in the simulator."""

from tilewright.ops._attention import attention
from tilewright.ops._gemm import gemm

__all__ = ["attention", "gemm"]
