"""What the parts of the matrix product's kernel ask about a tensor."""

from typing import Any

import tilewright as tw

Index = Any  # A Python or a run-time integer.


def is_contiguous(tensor: tw.Tensor, axis: int) -> bool:
    stride = tensor.strides[axis]
    return isinstance(stride, int) and stride == 1


def batch_of(tensor: tw.Tensor) -> Index:
    """The number of matrices in a tensor of rank 2 or 3."""
    return tensor.shape[0] if tensor.ndim == 3 else 1
