"""Asynchronous copies between global and shared memory: cp.async, TMA and bulk copies."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilewright.language._collective.descriptors import Descriptor, as_buffer, check_element, locate, plan
from tilewright.language._collective.mbarriers import Mbarrier, as_int32, cluster_rank, cluster_size
from tilewright.language._collective.pipeline import full_barrier
from tilewright.language._core import dtypes as types
from tilewright.language._core import ods
from tilewright.language._core.trace import KernelError, choice, inside, new_scope, op
from tilewright.language._tiles.arithmetic import clamp, where
from tilewright.language._tiles.convert import as_constant, as_integer, as_mask, broadcast_to, cast, describe
from tilewright.language._tiles.expectations import expect
from tilewright.language._tiles.layouts import LayoutLike, pin
from tilewright.language._tiles.memory import _hints
from tilewright.language._tiles.shared import SharedBuffer
from tilewright.language._tiles.tensor import Position, Tensor, _is, _plus, _sequence
from tilewright.language._tiles.tile import Index, Operand, Tile

Multicast = bool | Index | Sequence[Sequence[int]] | None
Eviction = str | Index | None


def async_copy(
    pointers: Tile,
    buffer: SharedBuffer,
    mask: Operand | None = None,
    *,
    bits: int | None = None,
    cache: str | None = None,
    evict: str | None = None,
    layout: LayoutLike | None = None,
) -> None:
    """Starts copying what a tile of pointers points to into a buffer, with cp.async.

    Args:
        pointers: An address for each element of the buffer.
        buffer: Where the elements go.
        mask: Where it is false, nothing is read and zero is written.
        bits: What one copy moves: 32, 64 or 128. By default, the most that layouts and alignment allow.
        cache: "always", "global" (L2 only), "streaming", "last_use" or "none".
        evict: When L2 gives the data up: "normal", "first" or "last".
        layout: Which thread copies each element.
    """
    _start_copies(pointers, mask, buffer, layout, bits=bits, **_hints(cache, evict))


def async_load(
    source: Tensor,
    at: Position,
    buffer: SharedBuffer,
    *,
    bits: int | None = None,
    cache: str | None = None,
    evict: str | None = None,
    layout: LayoutLike | None = None,
) -> None:
    """Starts copying the tile that `source.load(at, buffer.shape)` would read; see `tw.async_copy`."""
    if not isinstance(source, Tensor):
        raise KernelError(f"this takes a tensor, but got {describe(source)}; for pointers, use tw.async_copy")
    pointers, mask = source.pointers(at, as_buffer(buffer).shape)
    # If rows start where the argument's do, an aligned run can leave the tensor only at its own end.
    prefix = source._root.parameter is not None and all(
        _is(source._origin[axis], 0) and not getattr(start, "shape", ())
        for axis, start in zip(source._axes, _sequence(at), strict=True)
        if _is(source._root.strides[axis], 1)
    )
    _start_copies(pointers, mask, buffer, layout, bits=bits, prefix=prefix, **_hints(cache, evict))


def _start_copies(pointers: Any, mask: Any, buffer: Any, layout: Any, bits: Any, **fields: Any) -> None:
    if not isinstance(pointers, Tile) or pointers.dtype.element is None:
        raise KernelError(
            f"this takes pointers, but got {describe(pointers)}; for a tensor, use tw.async_load"
        )
    check_element(pointers.dtype.element, as_buffer(buffer))
    pointers = broadcast_to(pointers, buffer.shape)
    op(
        ods.hopper.async_copy,
        [
            pointers if layout is None else pin(pointers, layout),
            buffer,
            None if mask is None or mask is True else as_mask(mask, buffer.shape),
        ],
        bits=None if bits is None else as_constant(bits, "bits"),
        **fields,
    )


def async_commit() -> None:
    """Closes a group of the cp.async copies started so far. It may be empty."""
    op(ods.hopper.async_commit)


def async_wait(pending: int = 0) -> None:
    """Waits for all groups of cp.async copies but the newest `pending`; with 0, for every copy."""
    if as_constant(pending, "pending") == 0:
        async_commit()
    op(ods.hopper.async_wait, pending=as_constant(pending, "pending"))


class _Group(NamedTuple):
    """The blocks that load a tile together."""

    size: int
    place: Index  # This block's position among them.
    mask: Tile | None


def _group(multicast: Multicast) -> _Group:
    blocks = cluster_size()
    if multicast is None or multicast is False or (multicast is True and blocks == 1):
        return _Group(1, 0, None)
    if multicast is True:
        return _Group(blocks, cluster_rank(), cast((1 << blocks) - 1, types.uint16))
    if not isinstance(multicast, tuple | list):
        mask = as_integer(multicast, "a multicast mask")
        if isinstance(mask, int) and not 0 < mask < 1 << blocks:
            raise KernelError(
                f"the multicast mask is {mask}, but the cluster has {blocks} blocks; choose 1 to "
                f"{(1 << blocks) - 1}, or raise the kernel's cluster_size"
            )
        return _Group(1, 0, cast(mask, types.uint16))
    if not all(isinstance(group, tuple | list) for group in multicast):
        raise KernelError(
            f"multicast is {multicast}; give a list of ranks for each group of blocks, as in [[0, 1], [2, 3]]"
        )
    groups = [[as_constant(rank, "a block's rank") for rank in group] for group in multicast]
    if (
        sorted(rank for group in groups for rank in group) != list(range(blocks))
        or len({*map(len, groups)}) > 1
    ):
        raise KernelError(
            f"the multicast groups are {groups}; put each of the ranks 0 to {blocks - 1} in one group, "
            "and make the groups equally large"
        )
    if len(groups[0]) == 1:
        return _Group(1, 0, None)
    own, place, mask = cluster_rank(), cast(0, types.int32), cast(0, types.int32)
    for group in groups:
        for position, rank in enumerate(group):
            place = where(own == rank, position, place)
            mask = where(own == rank, sum(1 << member for member in group), mask)
    return _Group(len(groups[0]), place, cast(mask, types.uint16))


@contextlib.contextmanager
def _by_first_of(group: _Group) -> Iterator[None]:
    if group.size == 1:
        yield
        return
    with inside(new_scope(op(ods.scf.if_, [group.place == 0]), 0, [], "a multicast")):
        yield
        op(ods.scf.yield_)


def _expect_alike(group: _Group, address: Tile | int, *numbers: Any) -> None:
    """Has the simulator check that the blocks of a group ask for the same data."""
    given = [as_integer(number, "a position") for number in (group.mask, *numbers)]
    mask, *wide = (cast(x, types.int64) if isinstance(x, Tile) else x for x in given)
    expect("multicast", mask, address, *wide)


def _signal(barrier: Mbarrier | None, buffer: SharedBuffer, size: Index, group: _Group) -> list[Any]:
    """The operands that name the barrier of a load. A pipeline's is told to expect the bytes."""
    if barrier is not None:
        if not isinstance(barrier, Mbarrier):
            raise KernelError(f"a load signals a tw.Mbarrier, but got {describe(barrier)}")
        return barrier._operands()
    operands = full_barrier(buffer)
    if operands is None:
        raise KernelError(
            "this load has no barrier to signal; pass a tw.Mbarrier or, within `with pipeline.produce() as "
            "stage`, load into a buffer of the stage that is chosen at compile time"
        )
    if group.size == 1 and group.mask is not None:
        raise KernelError(
            "with a bare mask, a pipeline cannot tell which blocks get the bytes; pass multicast=True, or "
            "the groups of ranks that load the same tile, as in [[0, 1], [2, 3]]"
        )
    op(ods.hopper.mbarrier_expect, [*operands, as_int32(size, "a byte count")])
    return operands


def _policy(evict: Eviction) -> tuple[Tile | None, Any]:
    """A policy by value, and one by name. At least one is None."""
    if isinstance(evict, bool):
        raise KernelError(f"evict is {evict}; choose from {', '.join(map(repr, ods.Eviction))}")
    if evict is None or isinstance(evict, str):
        return None, choice("evict", evict, ods.Eviction)
    return cast(as_integer(evict, "a cache policy"), types.uint64), None


def _share(buffer: SharedBuffer, group: _Group) -> tuple[SharedBuffer, list[Index]] | None:
    """This block's part of a buffer and its position, cut so as to need the fewest boxes."""
    cuts = []
    for dim, extent in enumerate(buffer.shape):
        if extent % group.size == 0:
            shape = [n // group.size if axis == dim else n for axis, n in enumerate(buffer.shape)]
            at: list[Index] = [group.place * n if axis == dim else 0 for axis, n in enumerate(shape)]
            with contextlib.suppress(KernelError):
                part = buffer._slice(at, tuple(shape))
                cuts.append((plan(part).instructions, dim, part, at))
    return min(cuts)[2:] if cuts else None


def tma_load(
    source: Tensor | Descriptor,
    at: Position,
    buffer: SharedBuffer,
    barrier: Mbarrier | None = None,
    *,
    fill: str = "zero",
    multicast: Multicast = None,
    evict: Eviction = None,
    cta_group: int | None = None,
) -> None:
    """Starts copying a tile of a tensor into a buffer, with TMA.

    Args:
        source: A tensor or any view of one, or a descriptor in memory.
        at: The position of the tile's first element. Along the contiguous axis it is a multiple of 16 bytes.
        buffer: Gives the tile's shape, which spans the tensor's last dimensions.
        barrier: Gets `buffer.nbytes` bytes, which it must expect. A stage of a pipeline needs none.
        fill: The elements outside the tensor: "zero" or "nan".
        multicast: True if all blocks of the cluster load this same tile: each then fetches a share for all.
            A list of lists of ranks says the same of each of those groups. An integer is a bare mask of the
            blocks that this one load reaches.
        evict: An L2 policy: "normal", "first", "last", or the 64-bit value of one.
        cta_group: 1 or, on sm_100a, 2.
    """
    group = _group(multicast)
    signal = _signal(barrier, as_buffer(buffer), buffer.nbytes, group)
    starts = list(_sequence(at))
    if group.size > 1:
        _expect_alike(group, source.ptr if isinstance(source, Tensor) else 0, *starts[:5])
    if group.size > 1 and not isinstance(source, Descriptor) and (share := _share(buffer, group)):
        buffer, offsets = share
        padded = [0] * (len(starts) - len(offsets)) + offsets
        starts = [
            _plus(as_integer(start, "a position"), more) for start, more in zip(starts, padded, strict=False)
        ]
        group = group._replace(size=1)
    located, (policy, named) = locate(source, starts, buffer, is_store=False, fill=fill), _policy(evict)
    groups = [located.descriptor, located.coordinates, buffer, *signal, group.mask, policy]
    pairs = None if cta_group is None else as_constant(cta_group, "cta_group")
    with _by_first_of(group):
        op(ods.hopper.tma_load, groups, evict=named, cta_group=pairs)


def tma_store(
    target: Tensor | Descriptor,
    at: Position,
    buffer: SharedBuffer,
    *,
    evict: Eviction = None,
    commit: bool = True,
) -> None:
    """Starts copying a buffer to a tile of a tensor, with TMA. What falls past the tensor's end is dropped.

    In a whole argument or a descriptor, the position must not be negative. The buffer must not change before
    `tw.store_wait`. With `commit`, the store closes a group. The other arguments are those of `tw.tma_load`.
    """
    _store_tile(target, at, buffer, None, evict, commit)


def tma_reduce(
    target: Tensor | Descriptor,
    at: Position,
    buffer: SharedBuffer,
    kind: str = "add",
    *,
    evict: Eviction = None,
    commit: bool = True,
) -> None:
    """Like `tw.tma_store`, but combines each element with the tensor's, atomically.

    `kind` is "add", "min", "max", "inc", "dec", "and", "or" or "xor".
    """
    _store_tile(target, at, buffer, kind or "", evict, commit)


def _store_tile(
    target: Any, at: Position, buffer: Any, kind: str | None, evict: Eviction, commit: bool
) -> None:
    reduce = choice("kind", kind, ods.Reduction)
    # The hardware has no bitwise reduction for a descriptor of signed 64-bit integers.
    as_bits = kind in ("and", "or", "xor")
    located = locate(target, at, as_buffer(buffer), is_store=True, as_bits=as_bits)
    policy, named = _policy(evict)
    groups = [buffer, located.descriptor, located.coordinates, policy, *located.edge]
    op(ods.hopper.tma_store, groups, reduce=reduce, evict=named)
    if located.rest:
        address, begins, ends, strides = located.rest
        is_signed = buffer.dtype.kind == "int" and not as_bits
        op(
            ods.hopper.store_part,
            [buffer, address, *begins, *ends, *strides],
            reduce=reduce,
            is_signed=is_signed,
        )
    if commit:
        store_commit()


def _span(pointer: Any, buffer: Any, count: Index | None) -> Tile | None:
    """Checks the ends of a bulk copy, and gives its bytes unless they are the whole buffer's."""
    if not isinstance(pointer, Tile) or pointer.shape or pointer.dtype.element is None:
        raise KernelError(f"a bulk copy takes one pointer, but got {describe(pointer)}; use x.ptr + start")
    check_element(pointer.dtype.element, as_buffer(buffer))
    if count is None:
        return None
    elements = clamp(as_integer(count, "the count"), 0, math.prod(buffer.shape))
    return as_int32(elements, "the count") * buffer.dtype.itemsize


def bulk_load(
    pointer: Tile,
    buffer: SharedBuffer,
    barrier: Mbarrier | None = None,
    *,
    count: Index | None = None,
    multicast: Multicast = None,
    evict: Eviction = None,
) -> None:
    """Starts copying consecutive elements into a row-major buffer, with no descriptor.

    Copies no more than `count` elements, and leaves the rest of the buffer as it is. The address and the size
    are multiples of 16 bytes. The other arguments are those of `tw.tma_load`.
    """
    size, group, (policy, named) = _span(pointer, buffer, count), _group(multicast), _policy(evict)
    signal = _signal(barrier, buffer, buffer.nbytes if size is None else size, group)
    if group.size > 1:
        _expect_alike(group, pointer, buffer.nbytes if size is None else size)
    with _by_first_of(group):
        op(ods.hopper.bulk_load, [pointer, buffer, *signal, size, group.mask, policy], evict=named)


def bulk_store(
    pointer: Tile,
    buffer: SharedBuffer,
    *,
    count: Index | None = None,
    evict: Eviction = None,
    commit: bool = True,
) -> None:
    """Starts copying a row-major buffer to consecutive elements; see `tw.bulk_load` and `tw.tma_store`."""
    size, (policy, named) = _span(pointer, buffer, count), _policy(evict)
    op(ods.hopper.bulk_store, [buffer, pointer, size, policy], evict=named)
    if commit:
        store_commit()


def store_commit() -> None:
    """Closes a group of the TMA and bulk stores that were started with `commit=False`."""
    op(ods.hopper.store_commit)


def store_wait(pending: int = 0, *, written: bool = False) -> None:
    """Waits until all groups of TMA and bulk stores, but the newest `pending`, have read their buffers.

    With `written`, waits until they have written global memory too; to read that back, add `tw.barrier()`.
    A kernel needs no wait before it ends.
    """
    op(ods.hopper.store_wait, pending=as_constant(pending, "pending"), written=bool(written))
