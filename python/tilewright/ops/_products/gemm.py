"""`tw.ops.gemm`: checks the arguments, chooses a configuration and launches the kernels."""

import functools
from typing import Any

from tilewright.ops import _arrays
from tilewright.ops._products.arguments import (
    LARGEST_EXTENT,
    OUTPUT_BYTES,
    Array,
    aligned_copy,
    check_untouched,
    forwards,
    type_of_result,
)
from tilewright.ops._products.block_scales import BlockScales
from tilewright.ops._products.choice import choose
from tilewright.ops._products.epilogue_steps import Fused
from tilewright.ops._products.fourbit.launch import multiply_packed, stand_in
from tilewright.ops._products.fourbit.packing import PackedWeights
from tilewright.ops._products.fused import make_epilogue, result_shape
from tilewright.ops._products.kernel import kernel_for
from tilewright.ops._products.plan import Loading, Plan, Problem
from tilewright.ops._products.reductions import has_row_sums, reducing
from tilewright.ops._products.regions import Region
from tilewright.ops._products.scales import divide_scales, scaled
from tilewright.ops._products.shares import workspace_floats

_PLAIN = Fused("", ())
_UNSCALED = BlockScales()
# An operand that TMA cannot load is copied first if it is read this often, in a product this large.
_REUSE_FOR_A_COPY, _WORK_FOR_A_COPY = 256, 2**24


def gemm(
    a: Any,
    b: Any,
    *,
    a_scale: Any = None,
    b_scale: Any = None,
    c: Any = None,
    alpha: Any = 1.0,
    beta: Any = 0.0,
    bias: Any = None,
    epilogue: Any = None,
    out_dtype: Any = None,
    out: Any = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
) -> Any:
    """Returns `alpha * (a @ b) + beta * c + bias`, summed in float32; see docs/gemm.md.

    CUDA tensors run on the GPU. Numpy arrays run in the simulator, as CPU tensors do in `tw.simulating`. Any
    strides will do, so a transposed operand is just a view.

    Args:
        a: [M, K] or [batch, M, K], in float16, bfloat16 or fp8.
        b: [K, N] or [batch, K, N], of the same type; the two fp8 types may be mixed. If only one operand has
            a batch, the other serves all of it. It may also be a result of `pack_4bit`.
        a_scale: float32 factors for `a`: one in all, [M, 1] for its rows, or [M, K / 128] for blocks of them.
        b_scale: Likewise for `b`: one in all, [1, N] for its columns, or [K / 128, N / 128] for blocks.
        c: A matrix like the result. It is not read where `beta` is 0, as it is by default. So a call with
            no `beta` warns, unless its epilogue has `ep.source`.
        alpha: A number, or an array with one, or with one for each of the batch.
        beta: Likewise.
        bias: N numbers, added to each row.
        epilogue: An expression tree that is applied before the result is stored.
        out_dtype: float32 or a type that the operands may have. By default theirs, or bfloat16 for fp8.
        out: Where to put the result, in place of a new array. It must not overlap `a` or `b`.
        fast_accumulation: For fp8, keeps the whole sum in the tensor cores, which hold only some 14 bits.
        batch_invariant: Makes a row's bits independent of M, of the batch and of the other rows.

    Raises:
        TypeError: An argument is no such array, or has another type.
        ValueError: The shapes do not agree, or `out` overlaps an operand or itself.
    """
    packed = b if isinstance(b, PackedWeights) else None
    if packed is not None:
        b = stand_in(packed, a)
    a, b = forwards(a), forwards(b)
    try:
        left, right, given = Array.of(a), Array.of(b), None if out is None else Array.of(out)
    except AttributeError:
        _arrays.check_places(a=a, b=b, **({} if out is None else {"out": out}))
        raise
    if out_dtype is not None:
        out_dtype = _arrays.type_name(out_dtype, "out_dtype")
    shape = result_shape(_product_shape(tuple(left.shape), tuple(right.shape)), epilogue)
    result_type, problem, copies, regions = _examine(
        left, right, given, shape, out_dtype, bool(fast_accumulation)
    )
    if out is None:
        out = _arrays.empty(shape, result_type, a)
    for region, operand in zip(regions[1:], (a, b), strict=False):
        regions[0].check_apart(region, _arrays.address_of(operand) - _arrays.address_of(out))
    fused, blocks = _PLAIN, _UNSCALED
    if not (a_scale is b_scale is None):
        factors, blocks = divide_scales(
            a_scale, b_scale, a=a, b_shape=b.shape, is_grouped=False, is_paired=problem.is_paired
        )
        alpha = scaled(alpha, factors)
    if not (c is bias is epilogue is None and type(alpha) is float and alpha == 1):
        fused = make_epilogue(out, c=c, alpha=alpha, beta=beta, bias=bias, epilogue=epilogue, a=a, b=b)
        problem = _with_epilogue(problem, fused.registers, fused.may_transpose, has_row_sums(fused))
    if not (a_scale is b_scale is None):
        check_untouched(out, epilogue, a_scale=a_scale, b_scale=b_scale)
    if blocks.has_any:
        problem = problem._replace(promote=True, may_swap=False, has_block_scales=True)
    if batch_invariant:
        problem = problem._replace(batch_invariant=True)
    if 0 in shape:
        return out
    if packed is not None:
        is_aligned, copy = left.loading(-1).is_plain, functools.partial(aligned_copy, a)
        multiply_packed(a, packed, out, fused, blocks, is_aligned, copy, None, bool(batch_invariant))
        return out
    if copies[0]:
        a = aligned_copy(a)
    if copies[1]:
        b = aligned_copy(b.swapaxes(-1, -2)).swapaxes(-1, -2)
    _run(a, b, out, fused, blocks, choose(problem), fused.launch_options(batch_invariant))
    return out


@functools.lru_cache(maxsize=4096)
def _with_epilogue(problem: Problem, registers: int, may_swap: bool, row_sums: bool) -> Problem:
    return problem._replace(epilogue_registers=registers, may_swap=may_swap, has_row_sums=row_sums)


def _run(
    a: Any, b: Any, out: Any, fused: Fused, scales: BlockScales, plan: Plan, options: dict[str, bool]
) -> None:
    config, blocks, division = plan
    workspace = _arrays.empty((workspace_floats(config, blocks),), "float32", out) if division.tiles else None
    with reducing(fused, config) as fused:
        _arrays.launch(kernel_for(config), blocks, a, b, out, fused, workspace, division, scales, **options)


@functools.lru_cache(maxsize=4096)
def _examine(
    a: Array,
    b: Array,
    out: Array | None,
    shape: tuple[int, ...],
    out_dtype: str | None,
    fast_accumulation: bool,
) -> tuple[str, Problem, list[bool], list[Region]]:
    """Checks a call whose result has that shape, as far as that needs no address.

    Returns:
        The result's type; the problem; which operands to copy; and the regions of `out`, `a` and
        `b`, if they could overlap.
    """
    arrays = {"a": a, "b": b} | ({} if out is None else {"out": out})
    if len({x.device for x in arrays.values()}) > 1 or (isinstance(a.device, str) and a.device != "numpy"):
        places = {name: _arrays.place_name(x.device) for name, x in arrays.items()}
        raise TypeError(f"the arrays lie in {places}; {_arrays.WHERE_TO_RUN}")
    result_type = type_of_result(a, b, out, out_dtype)
    if out is not None and tuple(out.shape) != shape:
        raise ValueError(
            f"out has the shape {tuple(out.shape)}, but the product has {shape}; make them equal"
        )
    regions = []
    if out is not None and 0 not in shape:
        regions = [Region("out", out), *([Region("a", a), Region("b", b)] if a.shape[-1] else [])]
        regions[0].check_output()
    (batch, m, width), n = (1, *shape)[-3:], b.shape[-1]
    left, right = a.loading(-1), b.loading(-2)
    is_large = batch * m * n * a.shape[-1] >= _WORK_FOR_A_COPY
    copies = [is_large and not x.by_tma and uses >= _REUSE_FOR_A_COPY for x, uses in ((left, n), (right, m))]
    # TMA cannot start the right half of a pair within 16 bytes.
    copies[1] |= right.is_flipped and width != n and width * b.dtype.itemsize % 16 > 0
    result = out.loading(-1) if out else Loading(width * OUTPUT_BYTES[result_type] % 16 == 0)
    problem = Problem(
        batch,
        m,
        n,
        a.shape[-1],
        input_bytes=a.dtype.itemsize,
        output_bytes=OUTPUT_BYTES[result_type],
        a=Loading() if copies[0] else left,
        b=Loading() if copies[1] else right,
        promote=a.dtype.itemsize == 1 and not fast_accumulation,
        multiprocessors=_arrays.multiprocessors_of(
            a.device if isinstance(a.device, int) else _arrays.SIMULATED
        ),
        stores_by_tma=result.by_tma,
        is_paired=width != n,
    )
    return result_type, problem, copies, regions


@functools.lru_cache(maxsize=4096)
def _product_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    if len(a) not in (2, 3) or len(b) not in (2, 3) or a[-1] != b[-2]:
        raise ValueError(f"gemm cannot multiply {a} by {b}; pass [M, K] and [K, N], each with a batch or not")
    batches = {*a[:-2], *b[:-2]}
    if len(batches - {1}) > 1:
        raise ValueError(
            f"a has a batch of {a[0]}, but b has one of {b[0]}; make them equal, or one of them 1"
        )
    if max(*a, *b) > LARGEST_EXTENT:
        raise ValueError(f"gemm takes extents below 2**30, but got {a} and {b}; multiply in pieces")
    return (*(batches - {1} or batches), a[-2], b[-1])
