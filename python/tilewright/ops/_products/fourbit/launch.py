"""The part of `gemm` and `grouped_gemm` that differs if `b` is packed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.ops import _arrays
from tilewright.ops._products.block_scales import BlockScales
from tilewright.ops._products.epilogue_steps import Fused
from tilewright.ops._products.fourbit.choice import Problem, choose
from tilewright.ops._products.fourbit.kernel import kernel_for
from tilewright.ops._products.fourbit.operand import FOLD
from tilewright.ops._products.fourbit.packing import UNIT, PackedWeights, in_aligned_halves, weights_of
from tilewright.ops._products.grouped_kernel import Groups
from tilewright.ops._products.reductions import reducing
from tilewright.ops._products.scales import check_beside


def stand_in(packed: PackedWeights, a: Any) -> Any:
    """An array of the weights' shape and of the type of `a`, with no memory of its own. It is for the checks.

    Raises:
        TypeError: `a` has a type that the weights cannot take, or lies elsewhere.
    """
    codes = weights_of(packed).codes
    check_beside("b", codes, a)
    if _arrays.dtype_name(a.dtype) not in ("float16", "bfloat16"):
        raise TypeError(f"a has the dtype {a.dtype}, but b is 4-bit weights; make a float16 or bfloat16")
    return _strided(codes.view(a.dtype), packed.shape, (0,) * len(packed.shape))


def _strided(x: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    if isinstance(x, np.ndarray):
        return np.lib.stride_tricks.as_strided(x, shape, [stride * x.itemsize for stride in strides])
    return x.as_strided(shape, strides)


def folded(a: Any) -> Any:
    """The view that `FoldedRows` takes. Rows must be padded with zeros to a multiple of `FOLD`."""
    (*batch, m, k), (*pitches, pitch, _) = a.shape, _arrays.strides_of(a)
    return _strided(a, (*batch, -(-k // FOLD), m, FOLD), (*pitches, FOLD, pitch, 1))


def multiply_packed(
    a: Any,
    packed: PackedWeights,
    out: Any,
    fused: Fused,
    scales: BlockScales,
    is_aligned: bool,
    copy: Callable[[], Any],
    groups: Groups | None = None,
    batch_invariant: bool = False,
) -> None:
    """The arguments have been checked, and `out` has elements.

    `is_aligned` says whether TMA can load the rows of `a`. `copy` gives rows that it can, already gathered,
    and padded with zeros to a multiple of 128 bytes.
    """
    if scales.has_any:
        raise ValueError(
            "b is 4-bit weights, which cannot take an a_scale or b_scale that changes along K; give one for "
            "each row or column, and leave the rest to the scales of pack_4bit"
        )
    weights, n = weights_of(packed), packed.shape[-1]
    is_fresh = fused.is_paired and n // 2 % UNIT > 0
    if is_fresh:
        weights = in_aligned_halves(weights, n)
    batch, m, _ = (1, *out.shape)[-3:]
    if groups is not None:
        m = len(a if groups.rows is None else groups.rows)
    problem = Problem(
        batch,
        m,
        n,
        packed.shape[-2],
        groups=0 if groups is None else packed.shape[0],
        block_bytes=sum(x.shape[-1] * x.itemsize for x in weights[:3] if x is not None),
        output_bytes=out.itemsize,
        epilogue_registers=fused.registers,
        may_swap=fused.may_transpose,
        has_masks="mask" in fused.steps,
        is_paired=fused.is_paired,
        is_fresh=is_fresh,
        batch_invariant=batch_invariant,
        multiprocessors=_arrays.multiprocessors(a),
    )
    tiling, grid = choose(problem)
    is_gathered = groups is not None and groups.rows is not None
    if not is_aligned or (tiling.is_thin and (is_gathered or problem.k % FOLD)):
        a, groups, is_gathered = copy(), groups and groups._replace(rows=None), False
    if tiling.is_thin:
        a = folded(a)
    options = fused.launch_options(batch_invariant)
    with reducing(fused, tiling.output, groups and groups.ends) as fused:
        _arrays.launch(kernel_for(tiling, is_gathered), grid, a, weights, out, fused, groups, **options)
