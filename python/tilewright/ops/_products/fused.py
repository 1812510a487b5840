"""Checks an epilogue's arrays, and flattens its tree into the argument that the kernel takes.

This runs at every call. So a tree is only walked, for its form and its operands; all that follows from the
form is worked out once.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from tilewright.ops import _arrays
from tilewright.ops import epilogue as ep
from tilewright.ops._products.epilogue_steps import Fused, may_transpose, registers_for
from tilewright.ops._products.regions import Region
from tilewright.ops.epilogue import Expression

_MOST_NODES = 256
_LONG_STEPS = ("call $", "call =gelu", "call =silu", "store ")  # These need room for their working.
_WORKING_REGISTERS = 12
_NAMES = {"store": "a stored output", "store_mask": "a stored mask"}


class _Operand(NamedTuple):
    """A number, a function or an array, by its place among the operands. Only arrays have a dtype."""

    place: int
    dtype: Any = None
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    device: int | None = None  # None for numpy.
    kind: str = ""  # Otherwise, the name of its class.


class _Walk:
    """Lists the nodes of trees, each after its inputs, to which it refers by their numbers."""

    def __init__(self) -> None:
        self.nodes: list[tuple[Any, ...]] = []
        self.operands: list[Any] = []
        self._numbers: dict[int, int] = {}

    def operand(self, value: Any) -> tuple[Any, ...] | None:
        """The fields of an `_Operand`."""
        if value is None:
            return None
        place, is_cuda = len(self.operands), getattr(value, "is_cuda", False)
        if not is_cuda and _arrays.is_foreign(value):
            return self.operand(_arrays.known(value))
        self.operands.append(value)
        if is_cuda or _arrays.is_simulated_tensor(value):
            return place, value.dtype, value.shape, value.stride(), value.get_device()
        if isinstance(value, np.ndarray):
            return place, value.dtype, value.shape, _arrays.strides_of(value)
        return place, None, (), (), None, type(value).__name__

    def node(self, node: Expression, depth: int = 0) -> int:
        if (number := self._numbers.get(id(node))) is None:
            if max(depth, len(self.nodes)) > _MOST_NODES:
                raise ValueError(f"the epilogue has over {_MOST_NODES} nodes; join some in one ep.apply")
            parts = [
                self.node(x, depth + 1) if type(x) is Expression else x if type(x) is str else self.operand(x)
                for x in node._arguments
            ]
            number = self._numbers[id(node)] = len(self.nodes)
            self.nodes.append((node._step, *parts))
        return number


def make_epilogue(
    out: Any, *, c: Any, alpha: Any, beta: Any, bias: Any, epilogue: Any, a: Any, b: Any
) -> Fused:
    """The arguments are those of `gemm`, with an epilogue's function already called.

    Raises:
        TypeError: Something is no array of the right kind, or no expression.
        ValueError: A shape does not fit, or an output overlaps another array.
    """
    tree = ep.acc if epilogue is None else epilogue
    roots = tree if isinstance(tree, (tuple, list)) and tree else (tree,)
    if any(type(root) is not Expression for root in roots):
        raise TypeError(
            f"the epilogue is a {type(tree).__name__}; build it from tw.ops.epilogue, as in ep.relu(ep.acc)"
        )
    walk = _Walk()
    # These stay alive, for the walk knows nodes by their ids.
    factors = _factor("alpha", alpha, 1), _factor("beta", 0 if c is None else beta, 0)
    program = _compile(
        tuple([walk.operand(value) for value in (out, *out.shape[-2:], a, b, c, bias)]),
        tuple([None if node is None else walk.node(node) for node in (*factors, *roots)]),
        tuple(walk.nodes),
    )
    operands = walk.operands
    addresses = {place: _arrays.address_of(operands[place]) for place in program.regions}
    for first, second, may_be_same in program.pairs:
        gap = addresses[second] - addresses[first]
        program.regions[first].check_apart(program.regions[second], gap, may_be_same)
    taken = tuple([operands[place] for place in program.places])
    return Fused(program.steps, taken, program.registers, program.may_transpose)


def _factor(name: str, value: Any, idle: int) -> Expression | None:
    if isinstance(value, (int, float)) and value == idle:
        return None
    try:
        return ep.scalar(value)
    except TypeError:
        raise TypeError(f"{name} is a {type(value).__name__}; pass a float, or an array with one") from None


class _Program:
    """A tree as a list of steps, in which shared nodes come once; see `Fused`.

    Attributes:
        steps, registers, may_transpose: Those of the `Fused`.
        places: Which of the walk's operands it takes.
        regions: The arrays that are read or written, by their places.
        pairs: Two of those that must not overlap, and whether they may be the same view.
    """

    def __init__(self, fixed: tuple[Any, ...], roots: tuple[Any, ...], nodes: tuple[Any, ...]) -> None:
        out, self._rows, self._columns, a, b, c, bias = (fields and _Operand(*fields) for fields in fixed)
        self._out, self._c = out, c
        self._steps: list[str] = []
        self.places: list[int] = []
        self.registers, self.may_transpose = 0, True
        self.regions = {out.place: Region("the result", out)}
        self._reads: list[int] = []
        self._writes = [out.place]
        self._known = {id(ep.acc): "acc"}
        for step, array, name in (("matrix", c, "c"), ("row", bias, "bias")):
            if array is not None:
                self._check(step, array, name)
        trees: list[Expression] = []
        for step, *parts in nodes:
            arguments = [
                trees[x] if type(x) is int else _Operand(*x) if type(x) is tuple else x for x in parts
            ]
            trees.append(
                getattr(ep, step) if step in ("acc", "source") and not parts else Expression(step, *arguments)
            )
        alpha, beta, *results = (None if number is None else trees[number] for number in roots)
        for factor, name in ((alpha, "alpha"), (beta, "beta")):
            if factor is not None and factor._step == "scalar":
                self._check("scalar", factor._arguments[0], name)
        linear = ep.acc if alpha is None else alpha * ep.acc
        linear = linear if beta is None else ep.multiply_add(beta, ep.source, linear)
        linear = linear if bias is None else linear + Expression("row", bias)
        self._known[id(ep.acc)] = self._add(linear)
        result, *_ = map(self._add, results)
        if any(text.startswith(_LONG_STEPS) for text in self._steps):
            self.registers += _WORKING_REGISTERS
        self.steps = "\n".join([*self._steps, f"result {result}"]) if self._steps else ""

        if 0 in out.shape:
            self.regions, self._writes = {}, []
        operands = {x.place: Region(name, x) for name, x in (("a", a), ("b", b)) if 0 not in x.shape}
        if len(self._writes) > 1:  # The result has been checked, in itself and against the operands.
            self.regions |= operands
        for place in self._writes[1:]:
            self.regions[place].check_output()
        # A chunk of the result is stored last, so it may replace the same chunk of an input.
        self.pairs = [
            (place, other, at == 0)
            for at, place in enumerate(self._writes)
            for other in (*self._writes[:at], *self._reads, *(operands if at else ()))
        ]

    def _add(self, node: Any) -> str:
        """Returns the name of the node's value."""
        if isinstance(node, _Operand):
            self.places.append(node.place)
            return f"${len(self.places) - 1}"
        if not isinstance(node, Expression):
            return f"={node or ''}"
        if id(node) not in self._known:
            step, arguments, name = node._step, node._arguments, _NAMES.get(node._step, f"a {node._step}")
            if step == "source":
                step, arguments, name = (
                    ("zero", (), "") if self._c is None else ("matrix", (self._c, *arguments), "c")
                )
            if step not in ("number", "call", "convert", "zero"):
                self._check(step, arguments[0], name)
                (self._writes if step in ep._WRITES else self._reads).append(arguments[0].place)
                self.regions[arguments[0].place] = Region(name, arguments[0])
                access = step, arguments[0].dtype.itemsize, arguments[0].strides
                self.registers += registers_for(*access)
                self.may_transpose &= may_transpose(*access)
            is_down = step.endswith("mask") and arguments[0].shape[-2:] != self._mask_shapes()[0]
            if step == "store_mask":
                arguments = (*arguments, self._rows if is_down else self._columns)
            names = [self._add(x) for x in arguments]
            self._steps.append(" ".join([f"{step}_down" if is_down else step, *names]))
            self._known[id(node)] = f"%{len(self._steps) - 1}"
        return self._known[id(node)]

    def _mask_shapes(self) -> list[tuple[int, ...]]:
        """Packed along N, and along M. They are equal only where both hold the same bytes."""
        m, n = self._out.shape[-2:]
        return [(m, -(-n // 8)), (-(-m // 8), n)]

    def _check(self, step: str, array: Any, name: str) -> None:
        if not isinstance(array, _Operand) or array.kind or array.device != self._out.device:
            kind = getattr(array, "kind", type(array).__name__)
            device = self._out.device
            wanted = "a numpy array" if device is None else f"a tensor on {_arrays.place_name(device)}"
            raise TypeError(
                f"{name} {f'is a {kind}' if kind else 'lies elsewhere'}; pass {wanted}, like a and b"
            )
        batch, m, n = (1, *self._out.shape)[-3:]
        is_mask, shape = step.endswith("mask"), tuple(array.shape)
        dtype = _arrays.type_name(array.dtype, f"the dtype of {name}")
        if is_mask and dtype != "uint8":
            raise TypeError(f"{name} has the dtype {array.dtype}; make it uint8, with a byte for 8 elements")
        inners = (
            self._mask_shapes()
            if is_mask
            else [{"scalar": (), "row": (n,), "column": (m,)}.get(step, (m, n))]
        )
        may_share = batch == 1 or step not in ep._WRITES
        fronts = [(), (batch,)] if may_share else [(batch,)]
        if not any(shape == (*front, *inner) for front in (*fronts, *[(1,)] * may_share) for inner in inners):
            ways = [" or ".join(str((*front, *inner)) for front in fronts) for inner in inners]
            wanted = "{} to pack along N, or {} to pack along M".format(*ways) if is_mask else ways[0]
            raise ValueError(
                f"{name} has the shape {shape}, but for a product of {m} x {n} it must be {wanted}"
            )


_compile = functools.lru_cache(maxsize=4096)(_Program)
