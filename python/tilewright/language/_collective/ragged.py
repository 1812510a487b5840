"""TMA on views whose bounds only the kernel knows.

A view of an argument goes through a *window*: a descriptor from the host that is just as large as the tile
along each sliced dimension, and has two more dimensions that add any distance to its address. To cut a tile
off at the view's end, a copy starts that much further into the window, and moves the window back as far.

The kernel makes a descriptor for all else: a tensor from a pointer, and a load that a window cannot cut.
What no descriptor can store, a warp stores with ordinary instructions.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tilewright.language._core import dtypes as types
from tilewright.language._core import ir, ods
from tilewright.language._core.trace import KernelError, current, inside, new_scope, op
from tilewright.language._tiles.arithmetic import invert, is_never_negative, maximum, minimum, where
from tilewright.language._tiles.convert import as_tile, cast
from tilewright.language._tiles.tensor import Tensor, _advance, _both, _is, _plus, _wide
from tilewright.language._tiles.tile import Index, Tile
from tilewright.runtime._descriptors import MOST_DIMENSIONS, UNIT, WINDOW_DIMENSIONS, WINDOW_STEPS

# A coordinate past every extent of a descriptor that the kernel makes. No box's offset makes it overflow.
_FAR = 2**31 - 2**18

Flag = Tile | bool


class _Span(NamedTuple):
    """One dimension of a tile in a view."""

    axis: int  # Of the root.
    extent: int  # The tile's.
    start: Index  # The tile's position in the view.
    first: Index  # The view's bounds.
    stop: Index
    origin: Index  # Where the view's position 0 lies in the root.
    is_sliced: bool

    @property
    def position(self) -> Index:
        """Of the tile in the root."""
        return _plus(_wide(self.origin), _wide(self.start))

    @property
    def begin(self) -> Index:
        """How many of the tile's elements lie before the view."""
        return 0 if _is(self.first, 0) and is_never_negative(self.start) else self._before(self.first)

    @property
    def end(self) -> Index:
        """How many lie before the view's end."""
        return self._before(self.stop)

    def _before(self, bound: Index) -> Index:
        count = bound - minimum(maximum(self.start, bound - self.extent), bound)
        return count if isinstance(count, int) else cast(count, types.int32)


class Part(NamedTuple):
    """The operands of a `hopper.store_part`, after its buffer."""

    address: Tile
    begins: list[Tile]
    ends: list[Tile]
    strides: list[Tile]


class RaggedTile:
    """A tile of a view.

    Args:
        view: What is copied from or to.
        starts: The tile's position there.
        shape: The tile's extents, along the view's last dimensions.
        inner: The tile's dimension that must be contiguous.

    Attributes:
        rank: That of the tile's descriptor.
    """

    def __init__(self, view: Tensor, starts: Sequence[Index], shape: Sequence[int], inner: int) -> None:
        self._root = root = view._root
        self._inner, self._size = inner, view.dtype.itemsize
        self._unit = UNIT // self._size
        lead = view.ndim - len(shape)
        self._spans = []
        for dim, extent in enumerate(shape, lead):
            axis, first, stop = view._axes[dim], view._first[dim], view.shape[dim]
            is_whole = view._is_whole_along(dim)
            self._spans.append(
                _Span(axis, extent, starts[dim], first, stop, view._origin[axis], not is_whole)
            )
        # The root's other axes, each with the tile's one position there.
        axes, positions = view._in_root(starts)
        self._indices = list(zip(axes, positions, strict=True))[: len(axes) - len(shape)]
        self._is_indexed = _all([view._valid, *(view._contains(dim, starts[dim]) for dim in range(lead))])
        self._has_window = root.parameter is not None and len(shape) + WINDOW_DIMENSIONS <= MOST_DIMENSIONS
        self.rank = len(shape) + WINDOW_DIMENSIONS if self._has_window else min(len(axes), MOST_DIMENSIONS)

    def _check(self, kind: ir.Type) -> None:
        root, row = self._root, self._spans[self._inner]
        if self._has_window:
            return  # The launch checks the argument.
        if root.parameter is not None and len(root.shape) == self.rank:
            # So it does here, for a descriptor of the whole argument that no copy uses.
            axes = (*(axis for axis, _ in self._indices), *(span.axis for span in self._spans))
            declare = functools.partial(_descriptor_argument, root.parameter, kind, axes)
            current().once(("checked", root.parameter, axes, row.axis), declare)
            return
        if not _is(root.strides[row.axis], 1):
            raise KernelError(
                "TMA needs a stride of 1 along the fastest dimension of its buffer, but that of axis "
                f"{row.axis} is {root.strides[row.axis]}; give the constant 1, or transpose the buffer"
            )
        for axis, stride in enumerate(root.strides):
            if axis == row.axis or not isinstance(stride, int) or _is(root.shape[axis], 1):
                continue
            if stride % self._unit or not 0 <= stride * self._size < 2**40:
                raise KernelError(
                    f"this tensor has a stride of {stride * self._size} bytes along axis {axis}, but TMA "
                    f"needs a multiple of {UNIT} from 0 to 2**40; pad the rows to a multiple of {self._unit} "
                    "elements, or use cp.async"
                )

    def load(self, kind: ir.Type) -> tuple[ir.Value, list[Tile]]:
        """The descriptor, of the type `kind`, and the coordinates with which to load it."""
        self._check(kind)
        row = self._spans[self._inner]
        if isinstance(start := row.position, int) and _is(self._root.strides[row.axis], 1):
            check_start(self._root.parameter, start, self._size)
        if not self._has_window:
            return self._made(kind, self._meets(self._spans), is_store=False)
        sliced = [span for span in self._spans if span.is_sliced]
        meets = self._meets(sliced)
        fits = [span.begin == 0 for span in sliced]
        if row.is_sliced:
            fits.append(self._is_aligned(row.position | row.end))
        usual = self._window(kind, meets, [span.is_sliced for span in self._spans])
        if (is_cut := _all(fits)) is True:
            return usual
        results = [kind, *[types.int32._ir()] * self.rank]
        condition = invert(as_tile(meets)) | is_cut
        branch = op(ods.scf.if_, [condition], results, **{"tile.likely": True})
        with inside(new_scope(branch, 0, [], "a copy")):
            op(ods.scf.yield_, [usual[0], *usual[1]])
        with inside(new_scope(branch, 1, [], "a copy")):
            descriptor, coordinates = self._made(kind, self._meets(self._spans), is_store=False)
            op(ods.scf.yield_, [descriptor, *coordinates])
        return branch.results[0], [Tile(result, types.int32, ()) for result in branch.results[1:]]

    def store(self, kind: ir.Type) -> tuple[ir.Value, list[Tile], Part]:
        """The same for a store, and the part that they leave out."""
        self._check(kind)
        spans, row = self._spans, self._spans[self._inner]
        fits = [*(span.begin == 0 for span in spans), self._is_aligned(row.position), row.end >= self._unit]
        by_tma = _all([self._meets(spans), *fits])
        if self._has_window:
            descriptor, coordinates = self._window(kind, by_tma, [True] * len(spans))
        else:
            descriptor, coordinates = self._made(kind, by_tma, is_store=True)
        begins, ends = [span.begin for span in spans], [span.end for span in spans]
        begins[self._inner] = where(by_tma, row.end & -self._unit, row.begin)
        ends[self._inner] = where(self._is_indexed, row.end, 0)
        corner = [*self._indices, *((span.axis, span.position) for span in spans)]
        strides = [cast(self._stride(span.axis), types.int64) for span in spans]
        return descriptor, coordinates, Part(self._address(corner), _narrow(begins), _narrow(ends), strides)

    def _meets(self, spans: Iterable[_Span]) -> Flag:
        """Whether the tile has elements in the view, as far as these dimensions tell."""
        return _all([self._is_indexed, *(span.begin < span.end for span in spans)])

    def _is_aligned(self, elements: Index) -> Flag:
        return elements & self._unit - 1 == 0

    def _stride(self, axis: int) -> Index:
        """The stride of an extent of 1 is arbitrary, and the hardware checks it all the same."""
        extent, stride = self._root.shape[axis], self._root.strides[axis]
        if axis == self._spans[self._inner].axis:
            return 1
        if isinstance(extent, int):
            return stride if extent > 1 else self._unit
        return where(extent > 1, stride, self._unit)

    def _address(self, place: Sequence[tuple[int, Index]]) -> Tile:
        return _advance(
            self._root.pointer, [at for _, at in place], [self._stride(axis) for axis, _ in place]
        )

    def _window(self, kind: ir.Type, moves: Flag, is_cut: Sequence[bool]) -> tuple[ir.Value, list[Tile]]:
        """`is_cut` marks the dimensions that the window bounds. Unless the copy `moves`, it lies outside."""
        place, coordinates = [*self._indices], list[Index]()
        for dim, span in enumerate(self._spans):
            if not is_cut[dim]:
                coordinates.append(coordinate(span.start))
                continue
            coordinates.append(span.extent - (span.end & -self._unit if dim == self._inner else span.end))
            place.append((span.axis, span.position - coordinates[-1]))
        distance = cast(0, types.int64)
        for axis, at in place:
            distance = distance + cast(at, types.int64) * self._stride(axis)
        units = distance * self._size // UNIT
        high, low = (steps % WINDOW_STEPS for steps in (units // WINDOW_STEPS, units))
        axes = tuple(span.axis for span in self._spans)
        window = tuple(span.extent * cut for span, cut in zip(self._spans, is_cut, strict=True))
        declare = functools.partial(declare_descriptor, self._root.parameter, kind, axes, window=list(window))
        descriptor = current().once(("window", self._root.parameter, axes, kind, window), declare)
        return descriptor, _narrow([where(moves, cast(high, types.int32), WINDOW_STEPS), low, *coordinates])

    def _made(self, kind: ir.Type, moves: Flag, *, is_store: bool) -> tuple[ir.Value, list[Tile]]:
        """A descriptor of the view. It does not depend on the tile's position, so loops can share it."""
        root, outer = self._root, self.rank - len(self._spans)
        split = len(self._indices) if self._has_window else len(self._indices) - outer
        place, kept = self._indices[:split], self._indices[split:]
        # The extent, the stride and the coordinate of each dimension.
        dims: list[tuple[Index, Index, Index]] = [(1, self._unit, 0)] * (outer - len(kept))
        dims += [(maximum(root.shape[axis], 1), self._stride(axis), at) for axis, at in kept]
        for dim, span in enumerate(self._spans):
            low = _plus(_wide(span.origin), _wide(span.first))
            extent, at = span.stop - span.first, span.start - span.first
            if dim == self._inner and not _is(skew := low & self._unit - 1, 0):
                # It must start at a whole unit. A tile that reaches into the gap gets a start that faults.
                low, extent = low - skew, extent + skew
                at = where((at < 0) & (skew != 0), 1, at + skew)
            if dim == self._inner and is_store:
                extent &= -self._unit
            place.append((span.axis, low))
            dims.append((maximum(extent, 1), self._stride(span.axis), at))
        # An empty view may start anywhere, and a load would touch that address. Null stands for it.
        filled = [
            *(span.first < span.stop for span in self._spans),
            *(root.shape[axis] > 0 for axis, _ in kept),
        ]
        exists = _all([self._is_indexed if split else True, *filled])
        address = self._address(place)
        address = cast(where(exists, cast(address, types.int64), 0), address.dtype)
        # An extent of 0 makes every copy fault.
        shape = _narrow(where(exists, where(extent <= _FAR, extent, 0), 1) for extent, _, _ in dims)
        strides = [cast(stride, types.int64) for _, stride, _ in dims]
        operands = [address, *shape, *strides]
        made = op(ods.hopper.make_descriptor, operands, [kind], rare=self._has_window)
        return made.result, _narrow(where(moves, at, _FAR) for _, _, at in dims)


def _descriptor_argument(parameter: Any, kind: ir.Type, axes: Sequence[int], **more: Any) -> ir.Value:
    return current().add_argument(f"{parameter}.descriptor", kind, tensor=parameter, axes=list(axes), **more)


def declare_descriptor(parameter: Any, kind: ir.Type, axes: Sequence[int], **more: Any) -> ir.Value:
    """Adds an argument that the launch makes from the tensor `parameter`."""
    argument = _descriptor_argument(parameter, kind, axes, **more)
    op(ods.hopper.descriptor_prefetch, [argument])
    return argument


def check_start(parameter: str | None, start: int, size: int) -> None:
    if start * size % UNIT:
        raise KernelError(
            f"this tile{f' of {parameter!r}' * bool(parameter)} starts at byte {start * size} of a row, but "
            f"TMA needs a multiple of {UNIT}; start at a multiple of {UNIT // size} elements, or copy with "
            "cp.async"
        )


def coordinate(position: Index) -> Tile:
    """A position that int32 cannot hold must not wrap into the tensor, so it goes far before it."""
    narrow = cast(position, types.int32)
    if isinstance(position, int) or position.dtype == types.int32:
        return narrow
    return where(narrow == position, narrow, types.int32.min)


def _all(flags: Iterable[Flag]) -> Flag:
    result: Flag = True
    for flag in flags:
        result = _both(result, flag)
    return result


def _narrow(numbers: Iterable[Index]) -> list[Tile]:
    return [cast(number, types.int32) for number in numbers]
