"""`tw.ops.grouped_gemm` and its weights' gradient: check the arguments and launch the kernels."""

from typing import Any

from tilewright.ops import _arrays
from tilewright.ops._products.arguments import (
    LARGEST_EXTENT,
    Array,
    aligned_copy,
    check_untouched,
    forwards,
    type_of_result,
)
from tilewright.ops._products.block_scales import BlockScales
from tilewright.ops._products.config import ROW_BYTES
from tilewright.ops._products.epilogue_steps import Fused
from tilewright.ops._products.fourbit.launch import multiply_packed, stand_in
from tilewright.ops._products.fourbit.packing import PackedWeights
from tilewright.ops._products.fused import Grouping, make_epilogue, result_shape
from tilewright.ops._products.grouped_choice import GroupedProblem, choose_grouped, copies_first
from tilewright.ops._products.grouped_kernel import GATHERED_ELEMENTS, Groups, gather_rows, grouped_kernel_for
from tilewright.ops._products.reductions import reducing
from tilewright.ops._products.regions import Region
from tilewright.ops._products.scales import check_beside, divide_scales, scaled
from tilewright.ops._products.tickets import new_tickets

_PLAIN = Fused("", ())


def grouped_gemm(
    a: Any,
    b: Any,
    ends: Any,
    *,
    rows: Any = None,
    out_rows: Any = None,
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
    """Multiplies each group of rows by a matrix of its own, as experts do; see docs/grouped.md.

    Rows `ends[g - 1]` to `ends[g]` of the result are those of `a`, times `b[g]`. Rows past the last end are
    not written. Only the kernel reads `ends`, `rows` and `out_rows`, so the call never waits for the GPU.

    Args:
        a: [tokens, K], in float16, bfloat16 or fp8.
        b: [groups, K, N], of the same type; the two fp8 types may be mixed. Or a result of `pack_4bit`.
        ends: The running totals of the groups' sizes, as [groups] of int32. An end below an earlier one
            makes an empty group, and one past the last row counts as that row's end.
        rows: Row numbers, as int32 or int64. The groups then divide `a[rows]`. One outside `a` gives zeros.
        out_rows: For each row of the result, the row of `out` to which it goes. One outside `out` is dropped.
            No two may be the same.
        a_scale: As in `gemm`, for the rows of `a` before they are gathered.
        b_scale: As in `gemm`, with the groups in front. It may also be [groups] or [groups, N].
        c: A matrix like the result, before that is scattered. It is not read where `beta` is 0.
        alpha: A number, or an array with one, or with one for each group.
        beta: Likewise.
        bias: [N], or [groups, N].
        epilogue: An expression tree that is applied before the result is stored.
        out_dtype: float32 or a type that the operands may have. By default theirs, or bfloat16 for fp8.
        out: Where to put the result, in place of a new array. With `out_rows`, it may have any height.
        fast_accumulation: For fp8, keeps the whole sum in the tensor cores, which hold only some 14 bits.
        batch_invariant: Makes a row's bits independent of the arrays' heights and of the other rows.

    Raises:
        TypeError: An argument is no such array, or has another type.
        ValueError: The shapes do not agree, or `out` overlaps another argument or itself.
    """
    packed = b if isinstance(b, PackedWeights) else None
    if packed is not None:
        b = stand_in(packed, a)
    _check_places(a, b=b, ends=ends, rows=rows, out_rows=out_rows, out=out)
    a, b, ends, rows, out_rows = map(forwards, (a, b, ends, rows, out_rows))
    if a.ndim != 2 or b.ndim != 3 or a.shape[1] != b.shape[1]:
        raise ValueError(
            f"grouped_gemm cannot multiply {tuple(a.shape)} by {tuple(b.shape)}; pass [tokens, K] and "
            "[groups, K, N]"
        )
    (groups, k, n), total = b.shape, _checked_groups(a, b.shape, b.shape[0], ends, rows, out_rows)
    shape = result_shape((total, n), epilogue)
    is_paired = shape[1] != n
    if out_rows is not None and out is not None and out.ndim == 2:
        shape = out.shape[0], shape[1]
    out = _checked_output(shape, out, out_dtype, a, b)
    factors, blocks = divide_scales(
        a_scale, b_scale, a=a, b_shape=b.shape, is_grouped=True, is_paired=is_paired
    )
    if rows is not None and "a" in factors and factors["a"][0] == "column":
        factors["a"] = "column", _gathered(factors["a"][1][:, None], rows, 1)[:, 0]
    if rows is not None and blocks.a is not None:
        blocks = blocks._replace(a=_gathered(blocks.a, rows, 1))
    fused, alpha = _PLAIN, scaled(alpha, factors)
    if not (c is bias is epilogue is None and type(alpha) is float and alpha == 1):
        grouping = Grouping(groups, total, out_rows is not None)
        fused = make_epilogue(
            out, c=c, alpha=alpha, beta=beta, bias=bias, epilogue=epilogue, a=a, b=b, grouping=grouping
        )
    check_untouched(out, epilogue, ends=ends, rows=rows, out_rows=out_rows, a_scale=a_scale, b_scale=b_scale)
    if 0 in (total, groups, n):
        return out
    if packed is not None:
        is_aligned = Array.of(a).loading(-1).is_plain
        copy = (lambda: aligned_copy(a)) if rows is None else lambda: _gathered(a, rows, ROW_BYTES // 2)
        routes = Groups(ends, rows, out_rows)
        multiply_packed(a, packed, out, fused, blocks, is_aligned, copy, routes, bool(batch_invariant))
        return out
    problem = GroupedProblem(
        groups,
        total,
        n,
        k,
        output_bytes=out.itemsize,
        a=Array.of(a).loading(-1),
        b=Array.of(b).loading(-2),
        multiprocessors=_arrays.multiprocessors(a),
        stores_by_tma=Array.of(out).loading(-1).is_plain,
        promote=blocks.has_any or (a.itemsize == 1 and not fast_accumulation),
        epilogue_registers=fused.registers,
        is_paired=is_paired,
        is_gathered=rows is not None,
    )
    problem, copies = copies_first(problem)
    if copies[0]:
        a, rows = aligned_copy(a) if rows is None else _gathered(a, rows, ROW_BYTES // a.itemsize), None
    if copies[1]:
        b = aligned_copy(b.swapaxes(1, 2)).swapaxes(1, 2)
    _launch(
        problem,
        a,
        b,
        out,
        fused,
        Groups(ends, rows, out_rows),
        blocks,
        **fused.launch_options(batch_invariant),
    )
    return out


def grouped_weight_gradient(
    a: Any,
    gradient: Any,
    ends: Any,
    *,
    rows: Any = None,
    out_rows: Any = None,
    out_dtype: Any = None,
    out: Any = None,
) -> Any:
    """The gradient for `b`, as [groups, K, N]: each group's part of `a[rows].T @ gradient[out_rows]`.

    `gradient` is that of the result, of the same 16-bit type as `a`. An empty group gets zeros. The other
    arguments are as in `grouped_gemm`, and `out` may have any order in memory.
    """
    _check_places(a, gradient=gradient, ends=ends, rows=rows, out_rows=out_rows, out=out)
    a, gradient, ends, rows, out_rows = map(forwards, (a, gradient, ends, rows, out_rows))
    if a.ndim != 2 or gradient.ndim != 2:
        raise ValueError(
            f"a and the gradient are {tuple(a.shape)} and {tuple(gradient.shape)}; pass two matrices"
        )
    total = _checked_groups(a, gradient.shape, len(ends) if ends.ndim else 0, ends, rows, out_rows)
    if out_rows is None and len(gradient) != total:
        raise ValueError(
            f"the gradient has {len(gradient)} rows, but the result has {total}; make them equal"
        )
    shape = len(ends), a.shape[1], gradient.shape[1]
    out = _checked_output(shape, out, out_dtype, a, gradient)
    check_untouched(out, None, ends=ends, rows=rows, out_rows=out_rows)
    if 0 in shape:
        return out
    width = ROW_BYTES // a.itemsize
    a, gradient = (
        x if at is None else _gathered(x, at, width) for x, at in ((a, rows), (gradient, out_rows))
    )
    # TMA cannot start at any place along the contiguous axis, so the groups must not divide that.
    a, gradient = (x if Array.of(x).loading(-1).is_plain else aligned_copy(x) for x in (a, gradient))
    problem = GroupedProblem(
        *shape,
        total,
        output_bytes=out.itemsize,
        a=Array.of(a).loading(-2),
        b=Array.of(gradient).loading(-2),
        multiprocessors=_arrays.multiprocessors(a),
        stores_by_tma=Array.of(out).loading(-1).by_tma,
        divides_k=True,
    )
    _launch(problem, a.T, gradient, out, _PLAIN, Groups(ends), BlockScales())
    return out


def _launch(
    problem: GroupedProblem,
    a: Any,
    b: Any,
    out: Any,
    fused: Fused,
    groups: Groups,
    scales: BlockScales,
    **options: bool,
) -> None:
    config, blocks, draws = choose_grouped(problem)
    if draws:
        groups = groups._replace(tickets=new_tickets(blocks // config.cluster_size, out))
    with reducing(fused, config, groups.ends) as fused:
        _arrays.launch(grouped_kernel_for(config), blocks, a, b, out, fused, groups, scales, **options)


def _check_places(a: Any, **others: Any) -> None:
    for name, array in others.items():
        if array is not None or name in ("b", "gradient", "ends"):
            check_beside(name, array, a)


def _checked_groups(a: Any, other: tuple[int, ...], groups: int, ends: Any, rows: Any, out_rows: Any) -> int:
    """Returns the number of rows that the groups divide. `other` is the shape of the second operand."""
    if _arrays.dtype_name(ends.dtype) != "int32":
        raise TypeError(
            f"ends has the dtype {ends.dtype}; make it int32, as in sizes.cumsum(0, dtype=torch.int32)"
        )
    if tuple(ends.shape) != (groups,):
        raise ValueError(
            f"ends has the shape {tuple(ends.shape)}, but there are {groups} groups; pass the {groups} "
            "running totals of their sizes, with no 0 in front"
        )
    for name, numbers in (("rows", rows), ("out_rows", out_rows)):
        if numbers is not None and _arrays.dtype_name(numbers.dtype) not in ("int32", "int64"):
            raise TypeError(f"{name} has the dtype {numbers.dtype}; make it int32 or int64")
        if numbers is not None and numbers.ndim != 1:
            raise ValueError(f"{name} has the shape {tuple(numbers.shape)}; pass a vector of row numbers")
    total = (a if rows is None else rows).shape[0]
    if out_rows is not None and len(out_rows) != total:
        raise ValueError(
            f"out_rows has {len(out_rows)} row numbers, but the result has {total} rows; give one for each"
        )
    if max(total, *a.shape, *other) > LARGEST_EXTENT:
        raise ValueError(
            f"grouped_gemm takes extents below 2**30, but got {tuple(a.shape)} and {tuple(other)}, with "
            f"{total} rows in the groups; multiply in pieces"
        )
    return int(total)


def _checked_output(shape: tuple[int, ...], out: Any, out_dtype: Any, a: Any, b: Any) -> Any:
    """`out`, or a new array."""
    if out_dtype is not None:
        out_dtype = _arrays.type_name(out_dtype, "out_dtype")
    result_type = type_of_result(Array.of(a), Array.of(b), None if out is None else Array.of(out), out_dtype)
    if out is None:
        return _arrays.empty(shape, result_type, a)
    if tuple(out.shape) != shape:
        raise ValueError(f"out has the shape {tuple(out.shape)}, but the result has {shape}; make them equal")
    if 0 not in shape:
        Region("out", Array.of(out)).check_output()
    check_untouched(out, None, a=a, b=b)
    return out


def _gathered(x: Any, rows: Any, multiple: int) -> Any:
    """`x[rows]`, with zeros for numbers outside `x`, in rows padded to a multiple of some elements."""
    padded = x.shape[1] + -x.shape[1] % multiple
    copy = _arrays.empty((len(rows), padded), _arrays.dtype_name(x.dtype), x)
    width = 256 if padded >= 256 else 16
    if blocks := -(-len(rows) // (GATHERED_ELEMENTS // width)) * -(-padded // width):
        _arrays.launch(gather_rows, blocks, x, rows, copy, width)
    return copy[:, : x.shape[1]]
