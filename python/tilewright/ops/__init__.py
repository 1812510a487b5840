"""Ready-made kernels. CUDA tensors run on the GPU, and numpy arrays in the simulator."""

from tilewright.ops import epilogue
from tilewright.ops._attention import attention as _attention_op
from tilewright.ops._attention import paged as _paged
from tilewright.ops._attention.backward import backward as _backward
from tilewright.ops._frameworks import adapted as _adapted
from tilewright.ops._frameworks import (
    custom_op,
    linear_cross_entropy,
    linear_relu,
    register_transformers,
    register_with_torch,
)
from tilewright.ops._products import gemm as _gemm
from tilewright.ops._products import grouped as _grouped
from tilewright.ops._products import linear as _linear
from tilewright.ops._products.fourbit.packing import pack_4bit

attention = _adapted(_attention_op.attention)
attention_backward = _adapted(_backward.attention_backward)
attention_paged = _adapted(_paged.attention_paged)
attention_varlen = _adapted(_attention_op.attention_varlen)
gemm = _adapted(_gemm.gemm)
grouped_gemm = _adapted(_grouped.grouped_gemm)
linear = _adapted(_linear.linear)

__all__ = [
    "attention",
    "attention_backward",
    "attention_paged",
    "attention_varlen",
    "custom_op",
    "epilogue",
    "gemm",
    "grouped_gemm",
    "linear",
    "linear_cross_entropy",
    "linear_relu",
    "pack_4bit",
    "register_transformers",
    "register_with_torch",
]
