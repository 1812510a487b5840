"""Global memory through raw pointers."""

from typing import Any, TypeVar

from tilewright.language._core import dtypes as types
from tilewright.language._core import ir, ods
from tilewright.language._core.dtypes import DType
from tilewright.language._core.trace import KernelError, check_choice, choice, op
from tilewright.language._tiles.convert import (
    as_constant,
    as_mask,
    as_tile,
    broadcast_to,
    common_shape,
    conform,
    describe,
    make,
    operand,
)
from tilewright.language._tiles.layouts import LayoutLike, pin
from tilewright.language._tiles.tile import Operand, Tile

_T = TypeVar("_T", Tile, int)
WIDEST = 16  # Bytes of the widest access, and so the most divisibility that is worth a specialisation.


def _access(pointers: Any, mask: Any, *values: Any) -> tuple[Tile, Tile | None, DType]:
    """Broadcasts the pointers and the mask of an access to one shape, which the values must fit."""
    if not isinstance(pointers, Tile) or pointers.dtype.element is None:
        remedy = getattr(
            pointers, "_remedy", "add offsets to x.ptr, or write pointers, mask = x.pointers(at, shape)"
        )
        raise KernelError(f"this takes pointers, but got {describe(pointers)}; {remedy}")
    shape = common_shape(pointers, mask)
    if common_shape(pointers, mask, *values) != shape:
        raise KernelError(
            f"{' and '.join(map(describe, values))} has more elements than the {list(shape)} pointers; "
            "give each element its own address, or reduce the value first"
        )
    mask = None if mask is None or mask is True else as_mask(mask, shape)
    return broadcast_to(pointers, shape), mask, pointers.dtype.element


def _hints(cache: str | None, evict: str | None) -> dict[str, Any]:
    return {"cache": choice("cache", cache, ods.CacheMode), "evict": choice("evict", evict, ods.Eviction)}


def load(
    pointers: Tile,
    mask: Operand | None = None,
    other: Operand = 0,
    *,
    layout: LayoutLike | None = None,
    cache: str | None = None,
    evict: str | None = None,
    volatile: bool = False,
) -> Tile:
    """Reads what a pointer, or each of a tile of pointers, points to.

    Args:
        pointers: The addresses.
        mask: Where it is false, nothing is read.
        other: The result where nothing is read.
        layout: Pins the layout of the result.
        cache: "always", "global" (L2 only), "streaming", "last_use" or "none".
        evict: When L2 gives the data up: "normal", "first" or "last".
        volatile: Reads again each time, as polling needs.
    """
    pointers, mask, dtype = _access(pointers, mask, other)
    is_zero = other is None or (type(other) is int and other == 0)
    fill = None if mask is None or is_zero else conform(other, dtype, pointers.shape)
    tile = make(
        ods.tile.load,
        [pointers, mask, fill],
        dtype,
        pointers.shape,
        is_volatile=bool(volatile),
        **_hints(cache, evict),
    )
    return tile if layout is None else pin(tile, layout)


def store(
    pointers: Tile,
    value: Operand,
    mask: Operand | None = None,
    *,
    cache: str | None = None,
    evict: str | None = None,
) -> None:
    """Writes `value`, converted to the pointers' element type, where `mask` holds. See `tw.load`."""
    pointers, mask, dtype = _access(pointers, mask, value)
    op(ods.tile.store, [pointers, conform(value, dtype, pointers.shape), mask], **_hints(cache, evict))


def _atomic(
    name: ir.Name, pointers: Tile, values: list[Any], mask: Any, order: str, scope: str, **more: Any
) -> Tile:
    pointers, mask, dtype = _access(pointers, mask, *values)
    operands = [pointers, *(conform(value, dtype, pointers.shape) for value in values), mask]
    fields = {
        "order": choice("order", order, ods.MemoryOrder),
        "scope": choice("scope", scope, ods.MemoryScope),
    }
    return make(name, operands, dtype, pointers.shape, **fields, **more)


def atomic_kind(kind: str, element: DType | None) -> Any:
    """The op's attribute, which also tells whether the elements have a sign."""
    check_choice(
        "the kind of atomic", kind, [name for name in ods.AtomicKind if name not in ("umin", "umax")]
    )
    unsigned = kind in ("min", "max") and element is not None and element.kind == "uint"
    return choice("the kind of atomic", f"u{kind}" if unsigned else kind, ods.AtomicKind)


def atomic(
    kind: str,
    pointers: Tile,
    value: Operand,
    mask: Operand | None = None,
    *,
    order: str = "relaxed",
    scope: str = "gpu",
) -> Tile:
    """Combines values with global memory atomically, and returns the old contents, or 0 where masked.

    Args:
        kind: "add", "min", "max" or "exchange" on floats and integers; "and", "or" or "xor" on integers.
            Integers have 32 or 64 bits, and floats at least 16.
        pointers: The addresses. `Tensor.pointers` gives them with their mask.
        value: What to combine with them. A scalar access takes effect once for the whole block.
        mask: Where it is false, nothing happens.
        order: "relaxed", "acquire", "release" or "acq_rel". It covers the accesses of all threads here.
        scope: Who observes the order: "block", "cluster", "gpu" or "sys".
    """
    which = atomic_kind(kind, getattr(getattr(pointers, "dtype", None), "element", None))
    return _atomic(ods.tile.atomic, pointers, [value], mask, order, scope, kind=which)


def atomic_cas(
    pointers: Tile,
    expected: Operand,
    value: Operand,
    mask: Operand | None = None,
    *,
    order: str = "relaxed",
    scope: str = "gpu",
) -> Tile:
    """Stores `value` where memory has the bits of `expected`, and returns the old contents; see `atomic`."""
    return _atomic(ods.tile.atomic_cas, pointers, [expected, value], mask, order, scope)


def multiple_of(x: _T, divisor: int) -> _T:
    """Promises that every element is a multiple of `divisor`, in bytes for pointers, and returns `x`.

    Use the result: accesses at positions made from it can be wider. A false promise gives wrong results.
    """
    if as_constant(divisor, "the divisor") < 1:
        raise KernelError(f"the divisor is {divisor}; give a positive one")
    if isinstance(operand(x), int):
        if x % divisor:
            raise KernelError(f"{x} is no multiple of {divisor}; correct the promise")
        return x
    tile = as_tile(x)
    if tile.dtype.kind in ("float", types.bool_.kind):
        raise KernelError(f"multiple_of describes integers or pointers, not {tile}; remove it")
    promise = [divisor & -divisor] * max(tile.ndim, 1)
    return make(ods.tile.assume, [tile], tile.dtype, tile.shape, multiple_of=promise)  # type: ignore[return-value]
