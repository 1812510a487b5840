"""Checks an epilogue's arrays, and flattens its tree into the argument that the kernel takes."""

import math
from typing import Any

from tilewright.ops import _arrays
from tilewright.ops import epilogue as ep
from tilewright.ops._epilogue_steps import Fused

_MOST_NODES = 256
_WRITES = ("store", "store_mask")
_NAMES = {"store": "a stored output", "store_mask": "a stored mask", "mask": "a mask", "scalar": "a scalar"}


def make_epilogue(
    out: Any, *, c: Any, alpha: Any, beta: Any, bias: Any, epilogue: Any, **inputs: Any
) -> Fused:
    """The arguments are those of `gemm`. `out` has rank 3, and `inputs` are other arrays that it reads.

    Raises:
        TypeError: Something is no array of the right kind, or no expression.
        ValueError: A shape does not fit, or an output overlaps another array.
    """
    linear = ep.acc if _is_number(alpha, 1) else ep.scalar(alpha) * ep.acc
    if c is not None and not _is_number(beta, 0):
        linear = ep.multiply_add(ep.scalar(beta), ep.source, linear)
    if bias is not None:
        linear = linear + ep.row(bias)
    if epilogue is None and linear is ep.acc and c is None:
        return Fused((), ())
    tree = ep.acc if epilogue is None else epilogue(ep.acc) if callable(epilogue) else epilogue
    roots = tree if isinstance(tree, tuple | list) and tree else (tree,)
    if not all(isinstance(root, ep.Expression) for root in roots):
        raise TypeError(
            f"the epilogue is a {type(tree).__name__}; build it from tw.ops.epilogue, as in ep.relu(ep.acc)"
        )
    program = _Program(out, c)
    program.start_from(linear)
    result, *_ = map(program.add, roots)
    _check_overlaps(out, program.writes, program.reads, inputs)
    return Fused((*program.steps, f"result {result}"), tuple(program.operands))


def _is_number(value: Any, number: int) -> bool:
    return isinstance(value, int | float) and value == number


class _Program:
    """A tree as a list of steps, in which shared nodes come once; see `Fused`."""

    def __init__(self, out: Any, c: Any) -> None:
        self.steps: list[str] = []
        self.operands: list[Any] = []
        self.reads: list[tuple[str, Any]] = []
        self.writes: list[tuple[str, Any]] = []
        self._out, self._known = out, {id(ep.acc): "acc"}
        self._source = None if c is None else self._checked("matrix", c, "c")

    def start_from(self, linear: ep.Expression) -> None:
        """From here on, `acc` stands for this expression of the accumulator."""
        self._known[id(ep.acc)] = self.add(linear)

    def add(self, node: Any, depth: int = 0) -> str:
        """Returns the name of the node's value."""
        if not isinstance(node, ep.Expression):
            self.operands.append(node)
            return f"${len(self.operands) - 1}"
        if id(node) not in self._known:
            if max(depth, len(self.steps)) > _MOST_NODES:
                raise ValueError(f"the epilogue has over {_MOST_NODES} nodes; join some in one ep.apply")
            step, arguments = node._step, node._arguments
            if step == "source":
                step, arguments = (
                    ("number", (0.0,)) if self._source is None else ("matrix", (self._source, *arguments))
                )
            elif step not in ("number", "call", "convert"):
                arguments = (self._checked(step, arguments[0], _NAMES.get(step, f"a {step}")), *arguments[1:])
            if step == "store_mask":
                arguments = (*arguments, self._out.shape[2])
            self.steps.append(" ".join([step, *[self.add(argument, depth + 1) for argument in arguments]]))
            self._known[id(node)] = f"%{len(self.steps) - 1}"
        return self._known[id(node)]

    def _checked(self, step: str, array: Any, name: str) -> Any:
        """Gives the array a batch dimension, which for an input may be 1."""
        _arrays.on_gpu(**{"the product": self._out, name: array})
        batch, m, n = self._out.shape
        is_mask = step.endswith("mask")
        if is_mask and _arrays.dtype_name(array.dtype) != "uint8":
            raise TypeError(f"{name} has the dtype {array.dtype}; make it uint8, with a byte for 8 columns")
        inner = {"scalar": (), "row": (n,), "column": (m,)}.get(step, (m, -(-n // 8) if is_mask else n))
        shape = tuple(array.shape)
        full = (1, *shape) if shape == inner else shape
        if full != (batch, *inner) and (full != (1, *inner) or step in _WRITES):
            wanted = (
                f"{(batch, *inner)}" if batch != 1 and step in _WRITES else f"{inner} or {(batch, *inner)}"
            )
            raise ValueError(
                f"{name} has the shape {shape}, but for a product of {m} x {n} it must be {wanted}"
            )
        view = array[None] if shape == inner else array
        (self.writes if step in _WRITES else self.reads).append((name, view))
        return view


class _Region:
    """The bytes that an array with elements spans."""

    def __init__(self, name: str, array: Any) -> None:
        self.name, self.shape, self.size = name, tuple(array.shape), array.itemsize
        self.strides, self.address = _arrays.strides_of(array), _arrays.address_of(array)
        self.start, self.end = self.address, self.address + self.size
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                self.start += (extent - 1) * stride * self.size
            else:
                self.end += (extent - 1) * stride * self.size

    def _steps(self) -> list[int]:
        """In bytes, and 0 where there is no second element."""
        return [s * self.size * (n > 1) for n, s in zip(self.shape, self.strides, strict=True)]

    def is_same_view(self, other: "_Region") -> bool:
        return (self.address, self.shape, self._steps()) == (other.address, other.shape, other._steps())

    def meets(self, other: "_Region") -> bool:
        """May err towards True, but tells apart the columns of one matrix."""
        if self.end <= other.start or other.end <= self.start:
            return False
        pitch = math.gcd(*self._steps()[:-1], *other._steps()[:-1])
        if not pitch or min(self.strides[-1], other.strides[-1]) < 0:
            return True
        own, others = ((r.shape[-1] - 1) * r._steps()[-1] + r.size for r in (self, other))
        return not own <= (other.address - self.address) % pitch <= pitch - others


def _check_overlaps(out: Any, writes: list[Any], reads: list[Any], inputs: dict[str, Any]) -> None:
    if 0 in out.shape:
        return
    result, *others = (_Region(name, array) for name, array in [("the result", out), *writes])
    sources = [_Region(name, array) for name, array in reads]
    operands = [_Region(name, array) for name, array in inputs.items() if others and 0 not in array.shape]
    for at, region in enumerate(written := [result, *others]):
        if any(
            stride == 0 and extent > 1 for extent, stride in zip(region.shape, region.strides, strict=True)
        ):
            raise ValueError(
                f"{region.name} has a stride of 0, so its elements overlap; pass an array of its own"
            )
        for other in (*written[:at], *sources, *operands):
            # A chunk of the result is stored last, so it may replace the same chunk of an input.
            if region.meets(other) and not (
                region is result and other in sources and region.is_same_view(other)
            ):
                raise ValueError(f"{region.name} overlaps {other.name}; pass separate arrays")
