"""`tw.ops.gemm`: checks the arguments, chooses a configuration and launches the kernels."""

import math
from typing import Any

from tilewright.ops import _arrays
from tilewright.ops._fused import make_epilogue
from tilewright.ops._gemm_config import CHUNK, Config, Problem, choose
from tilewright.ops._gemm_kernel import kernel_for, sum_parts

_FP8 = ("float8_e4m3fn", "float8_e5m2")
_INPUTS = ("float16", "bfloat16", *_FP8)
_OUTPUTS = ("float32", *_INPUTS)
_LARGEST_EXTENT = 2**30 - 1  # Positions are int32, and a tile may overshoot.


def gemm(
    a: Any,
    b: Any,
    *,
    c: Any = None,
    alpha: Any = 1.0,
    beta: Any = 0.0,
    bias: Any = None,
    epilogue: Any = None,
    out_dtype: Any = None,
    out: Any = None,
    fast_accumulation: bool = False,
) -> Any:
    """Returns `alpha * (a @ b) + beta * c + bias`, summed in float32; see docs/gemm.md.

    CUDA tensors run on the GPU, and numpy arrays in the simulator. Any strides will do, so a transposed
    operand is just a view.

    Args:
        a: [M, K] or [batch, M, K], in float16, bfloat16 or fp8.
        b: [K, N] or [batch, K, N], of the same type; the two fp8 types may be mixed. If only one operand has
            a batch, the other serves all of it.
        c: A matrix like the result. It is not read where `beta` is 0.
        alpha: A number.
        beta: A number.
        bias: N numbers, added to each row.
        epilogue: An expression tree that is applied before the result is stored.
        out_dtype: float32 or a type that the operands may have. By default theirs, or bfloat16 for fp8.
        out: Where to put the result, in place of a new array. It must not overlap `a` or `b`.
        fast_accumulation: For fp8, keeps the whole sum in the tensor cores, which hold only some 14 bits.

    Raises:
        TypeError: An argument is no such array, or has another type.
        ValueError: The shapes do not agree, or `out` overlaps an operand or itself.
    """
    _arrays.on_gpu(a=a, b=b)
    kind, result_kind = _check_types(a, b, out, out_dtype)
    shape = _result_shape(tuple(a.shape), tuple(b.shape))
    if out is None:
        out = _arrays.empty(shape, result_kind, a)
    else:
        _check_output(out, shape, a=a, b=b)
    a, b, result = (x if x.ndim == 3 else x[None] for x in (a, b, out))
    fused = make_epilogue(result, c=c, alpha=alpha, beta=beta, bias=bias, epilogue=epilogue, a=a, b=b)
    if 0 in shape:
        return out
    problem = Problem(
        *result.shape,
        a.shape[2],
        input_bytes=a.itemsize,
        output_bytes=out.itemsize,
        by_tma=_suits_tma(a, 2) and _suits_tma(b, 1),
        promote=kind in _FP8 and not fast_accumulation,
        epilogue_bytes=fused.shared_bytes((CHUNK, CHUNK)),
        multiprocessors=_arrays.multiprocessors(a),
    )
    run(a, b, result, fused, *choose(problem))
    return out


def run(a: Any, b: Any, out: Any, fused: Any, config: Config, parts: int = 1) -> None:
    """Multiplies arrays of rank 3, with K split into `parts`."""
    batch, m, n = out.shape
    blocks = config.blocks(batch * parts, m, n, _arrays.multiprocessors(out))
    if parts == 1:
        _arrays.launch(kernel_for(config), blocks, a, b, out, fused)
        return
    sums = _arrays.empty((batch * parts, m, n + -n % 4), "float32", out)
    plain = make_epilogue(sums, c=None, alpha=1.0, beta=0.0, bias=None, epilogue=None)
    _arrays.launch(kernel_for(config), blocks, a, b, sums, plain)
    _arrays.launch(sum_parts, batch * -(-m // CHUNK) * -(-n // CHUNK), sums, out, fused)


def _check_types(a: Any, b: Any, out: Any, out_dtype: Any) -> tuple[str, str]:
    """Returns the names of the types of `a` and of the result."""
    left, right = _arrays.dtype_name(a.dtype), _arrays.dtype_name(b.dtype)
    if not (left in _FP8 and right in _FP8) and (left != right or left not in _INPUTS):
        raise TypeError(f"gemm cannot multiply {left} by {right}; make both float16, bfloat16 or fp8")
    given = None if out_dtype is None else _arrays.dtype_name(out_dtype)
    if out is not None:
        _arrays.on_gpu(a=a, out=out)
        if given not in (None, _arrays.dtype_name(out.dtype)):
            raise TypeError(f"out is {out.dtype}, but out_dtype is {given}; leave out_dtype out")
        given = _arrays.dtype_name(out.dtype)
    if given not in (None, *_OUTPUTS):
        raise TypeError(f"gemm cannot give {given}; choose from {', '.join(_OUTPUTS)}")
    return left, given or ("bfloat16" if left in _FP8 else left)


def _result_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    if len(a) not in (2, 3) or len(b) not in (2, 3) or a[-1] != b[-2]:
        raise ValueError(f"gemm cannot multiply {a} by {b}; pass [M, K] and [K, N], each with a batch or not")
    batches = {*a[:-2], *b[:-2]}
    if len(batches - {1}) > 1:
        raise ValueError(
            f"a has a batch of {a[0]}, but b has one of {b[0]}; make them equal, or one of them 1"
        )
    if max(*a, *b) > _LARGEST_EXTENT:
        raise ValueError(f"gemm takes extents below 2**30, but got {a} and {b}; multiply in pieces")
    return (*(batches - {1} or batches), a[-2], b[-1])


def _check_output(out: Any, shape: tuple[int, ...], **operands: Any) -> None:
    if tuple(out.shape) != shape:
        raise ValueError(
            f"out has the shape {tuple(out.shape)}, but the product has {shape}; make them equal"
        )
    if 0 in shape:
        return
    if any(stride == 0 and extent > 1 for extent, stride in zip(shape, _arrays.strides_of(out), strict=True)):
        raise ValueError("out has a stride of 0, so its elements overlap; pass an array of its own")
    for name, operand in operands.items():
        if math.prod(operand.shape) and _arrays.overlap(out, operand):
            raise ValueError(f"out overlaps {name}, which is read while it is written; pass another array")


def _suits_tma(array: Any, depth_axis: int) -> bool:
    """Whether the kernel will find that it can load an operand by TMA."""
    size, strides = array.itemsize, _arrays.strides_of(array)
    steps = {axis: strides[axis] for axis in range(3) if array.shape[axis] > 1}
    for unit in (depth_axis, 3 - depth_axis)[:size]:
        others = (step for axis, step in steps.items() if axis != unit)
        if steps.get(unit, 1) == 1 and all(step >= 0 and step * size % 16 == 0 for step in others):
            return _arrays.address_of(array) % 16 == 0
    return False
