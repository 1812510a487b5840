"""Checks `a_scale` and `b_scale`, and tells from their shapes where each is applied.

A scale that is the same all along K is a factor in the epilogue. Any other goes to `block_scales`.
"""

import functools
from typing import Any

import numpy as np

from tilewright.ops import _arrays
from tilewright.ops import epilogue as ep
from tilewright.ops._products.arguments import forwards
from tilewright.ops._products.block_scales import BLOCK, BlockScales

_Shape = tuple[int, ...]


def divide_scales(
    a_scale: Any, b_scale: Any, *, a: Any, b_shape: _Shape, is_grouped: bool, is_paired: bool
) -> tuple[dict[str, Any], BlockScales]:
    """Returns the factors for `scaled`, and the scales by blocks. The product's shapes have been checked.

    Raises:
        TypeError: A scale is no float32 array, or lies elsewhere than `a`.
        ValueError: Its shape is none of those that divide its operand.
    """
    factors, blocks = {}, {}
    batch = max([*a.shape[:-2], *b_shape[:-2]], key=lambda n: n != 1, default=None)
    for name, scale, shape in (("a", a_scale, a.shape), ("b", b_scale, b_shape)):
        if scale is None:
            continue
        _check_kind(f"{name}_scale", scale, a)
        matrices = None if is_grouped and name == "a" else batch
        step, view = _form(name, tuple(scale.shape), tuple(shape[-2:]), matrices, is_grouped, is_paired)
        scale = forwards(scale)
        if step != "blocks":
            factors[name] = step, scale if view == scale.shape else scale.reshape(view)
        elif a.shape[-1]:
            blocks[name] = scale
    return factors, BlockScales(**blocks)


def scaled(alpha: Any, factors: dict[str, Any]) -> Any:
    """`alpha` times the factors, as an expression."""
    if not factors:
        return alpha
    # Those with the fewest elements are multiplied first. But a's has a fixed place: with one row it is a
    # scalar, and a row's bits must not depend on M.
    names = "ab" if "b" in factors and factors["b"][0] == "row" else "ba"
    nodes = [getattr(ep, factors[name][0])(factors[name][1]) for name in names if name in factors]
    if not (isinstance(alpha, (int, float)) and alpha == 1):
        try:
            nodes.insert(0, ep.scalar(alpha))
        except TypeError:
            raise TypeError(
                f"alpha is a {type(alpha).__name__}; pass a float, or an array with one"
            ) from None
    return functools.reduce(ep.Expression.__mul__, nodes)


def _check_kind(name: str, scale: Any, a: Any) -> None:
    if not hasattr(scale, "__dlpack__"):
        raise TypeError(
            f"{name} is a {type(scale).__name__}; pass a float32 array, or for a number on the host use alpha"
        )
    check_beside(name, scale, a)
    if _arrays.dtype_name(scale.dtype) != "float32":
        raise TypeError(f"{name} has the dtype {scale.dtype}; make it float32")


def check_beside(name: str, array: Any, a: Any) -> None:
    """Raises TypeError unless an array lies where `a` does."""
    _arrays.check_places(**{"a": a, name: array})
    if not isinstance(a, np.ndarray) and array.device != a.device:
        raise TypeError(f"a lies on {a.device}, but {name} on {array.device}; {_arrays.WHERE_TO_RUN}")


@functools.lru_cache(maxsize=4096)
def _form(
    name: str, given: _Shape, operand: _Shape, batch: int | None, is_grouped: bool, is_paired: bool
) -> tuple[str, _Shape]:
    """The leaf of the epilogue that reads a scale, or "blocks"; and the shape that this takes."""
    rows, columns = operand
    if name == "a":
        step, length, line, blocks = "column", rows, (rows, 1), (rows, -(-columns // BLOCK))
    else:
        step, length, line, blocks = "row", columns, (1, columns), (-(-rows // BLOCK), -(-columns // BLOCK))
    has_groups = is_grouped and name == "b"
    # Where two forms have one shape, the later counts.
    forms: dict[_Shape, tuple[str, _Shape]] = {(length,): (step, (length,))}
    for front in [()] if batch is None else [(), (1,), (batch,)]:
        forms[(*front, *blocks)] = "blocks", (*front, *blocks)
        forms[(*front, *line)] = step, (*front, length)
        forms[(*front, 1, 1)] = "scalar", front
    if has_groups and batch is not None:  # As torch._scaled_grouped_mm takes them.
        forms |= {(batch, length): (step, (batch, length)), (batch,): ("scalar", (batch,))}
    forms |= {(): ("scalar", ()), (1,): ("scalar", ())}
    if given not in forms:
        front = (batch,) if has_groups and batch is not None else ()
        each = "row of a" if name == "a" else "column of b"
        raise ValueError(
            f"{name}_scale has the shape {given}, which does not divide a matrix of {rows} x {columns}; "
            f"pass () for one scale in all, {(*front, *line)} for one for each {each}, or "
            f"{(*front, *blocks)} for blocks of {1 if name == 'a' else BLOCK} x {BLOCK}"
            + (
                f", the last two with the batch of {batch} in front or not"
                if batch and not has_groups
                else ""
            )
        )
    if forms[given][0] == "blocks" and name == "b" and is_paired and blocks[1] > 1 and columns // 2 % BLOCK:
        raise ValueError(
            f"a block of b_scale would span both halves of the gated pair, which have {columns // 2} columns "
            f"each; pad them to a multiple of {BLOCK}, or give a scale for each column"
        )
    return forms[given]
