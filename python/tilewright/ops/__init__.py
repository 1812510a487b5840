"""Ready-made kernels. CUDA tensors run on the GPU, and numpy arrays in the simulator."""

from tilewright.ops import _attention, _gemm, epilogue
from tilewright.ops._frameworks import adapted as _adapted
from tilewright.ops._frameworks import custom_op, linear_relu, register_with_torch

attention = _adapted(_attention.attention)
gemm = _adapted(_gemm.gemm)

__all__ = ["attention", "custom_op", "epilogue", "gemm", "linear_relu", "register_with_torch"]
