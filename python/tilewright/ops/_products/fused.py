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
from tilewright.ops._products.reductions import KINDS
from tilewright.ops._products.regions import Region
from tilewright.ops.epilogue import _MOST_NODES, Expression

_SIDES = ("left", "right")
_WHOLE = ("acc", "source")  # These have all the product's columns.
_SHARED_BY_SIDES = ("number", "scalar", "column")
# These steps need room for their working.
_LONG_CALLS, _STORES = ("call $", "call =gelu", "call =silu"), ("store ", "store_reduced")
_WORKING_REGISTERS = 12
_NAMES = {"store": "a stored output", "store_mask": "a stored mask", "store_reduced": "a stored reduction"}


class _Operand(NamedTuple):
    """A number, a function or an array, by its place among the operands. Only arrays have a dtype."""

    place: int
    dtype: Any = None
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    device: int | None = None  # None for numpy.
    kind: str = ""  # Otherwise, the name of its class.


class Grouping(NamedTuple):
    """What an epilogue needs to know if groups divide the rows. The groups then stand for the batch."""

    groups: int
    rows: int
    is_scattered: bool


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


def result_shape(product: tuple[int, ...], epilogue: Any) -> tuple[int, ...]:
    """The shape of what an epilogue makes of a product: a pair halves its columns."""
    if not ep._has_step(epilogue, "half"):
        return product
    if product[-1] % 2:
        raise ValueError(
            f"a gated pair splits the product's columns in two, but there are {product[-1]}; give b the "
            "gate's columns and then as many of the up projection"
        )
    return (*product[:-1], product[-1] // 2)


def make_epilogue(
    out: Any,
    *,
    c: Any,
    alpha: Any,
    beta: Any,
    bias: Any,
    epilogue: Any,
    a: Any,
    b: Any,
    grouping: Grouping | None = None,
) -> Fused:
    """The arguments are those of `gemm`, with an epilogue's function already called.

    `out` has the `result_shape`.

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
        tuple(
            [
                walk.operand(value)
                for value in (out, grouping.rows if grouping else out.shape[-2], out.shape[-1], a, b, c, bias)
            ]
        ),
        tuple([None if node is None else walk.node(node) for node in (*factors, *roots)]),
        tuple(walk.nodes),
        grouping,
    )
    operands = walk.operands
    addresses = {place: _arrays.address_of(operands[place]) for place in program.regions}
    for first, second, may_be_same in program.pairs:
        gap = addresses[second] - addresses[first]
        program.regions[first].check_apart(program.regions[second], gap, may_be_same)
    for place, kind in program.unreached:
        operands[place][...] = KINDS[kind][0]
    taken = tuple([_half_of(operands[place], side) for place, side in program.places])
    return Fused(program.steps, taken, program.registers, program.may_transpose, program.is_paired)


def _half_of(value: Any, side: str | None) -> Any:
    if side is None:
        return value
    half = value.shape[-1] // 2
    return value[..., :half] if side == "left" else value[..., half:]


def _factor(name: str, value: Any, idle: int) -> Expression | None:
    if isinstance(value, (int, float)) and value == idle:
        return None
    try:
        return ep.scalar(value)
    except TypeError:
        raise TypeError(f"{name} is a {type(value).__name__}; pass a float, or an array with one") from None


class _Program:
    """A tree as a list of steps, in which shared nodes come once; see `Fused`.

    What comes before a pair is listed twice: for each side, on that half of its arrays.

    Attributes:
        steps, registers, may_transpose, is_paired: Those of the `Fused`.
        places: Which of the walk's operands it takes, each with the side if it takes only half.
        regions: The arrays that are read or written, by their places.
        pairs: Two of those that must not overlap, and whether they may be the same view.
        unreached: The place and the kind of each reduction of no elements, for which no kernel runs.
    """

    def __init__(
        self,
        fixed: tuple[Any, ...],
        roots: tuple[Any, ...],
        nodes: tuple[Any, ...],
        grouping: Grouping | None,
    ) -> None:
        out, self._rows, self._columns, a, b, c, bias = (fields and _Operand(*fields) for fields in fixed)
        self._out, self._c, self._grouping = out, c, grouping
        self._extents = (grouping.groups, grouping.rows, out.shape[-1]) if grouping else (1, *out.shape)[-3:]
        self._steps: list[str] = []
        self.places: list[tuple[int, str | None]] = []
        self.is_paired = any(step == "half" for step, *_ in nodes)
        self.registers, self.may_transpose = 0, True
        self.regions = {out.place: Region("the result", out)}
        self.unreached: list[tuple[int, str]] = []
        self._reads: list[int] = []
        self._writes = [out.place]
        self._replaceable: set[int] = set()  # The inputs that may be the very view that `out` is.
        sides = _SIDES if self.is_paired else (None,)
        self._known = {(id(ep.acc), side): side or "acc" for side in sides}
        for step, array, name in (("matrix", c, "c"), ("row", bias, "bias")):
            if array is not None:
                self._check(step, array, name, sides[0])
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
        self._known |= {(id(ep.acc), side): self._add(linear, side) for side in sides}
        result = self._add(results[0])
        for other in results[1:]:
            is_whole = not ep._has_step(other, "half") and any(ep._has_step(other, s) for s in _WHOLE)
            for side in sides if is_whole else (None,):
                self._add(other, side)
        # A pair's result takes half the registers, which leaves room for the working of its gate.
        if any(text.startswith(_STORES if self.is_paired else _LONG_CALLS + _STORES) for text in self._steps):
            self.registers += _WORKING_REGISTERS
        self.steps = "\n".join([*self._steps, f"result {result}"]) if self._steps or self.is_paired else ""

        if 0 in out.shape:
            self.regions, self._writes = {}, []
        operands = {x.place: Region(name, x) for name, x in (("a", a), ("b", b)) if 0 not in x.shape}
        if len(self._writes) > 1:  # The result has been checked, in itself and against the operands.
            self.regions |= operands
        for place in self._writes[1:]:
            self.regions[place].check_output()
        # A chunk of the result is stored last, so it may replace the same chunk of an input.
        self.pairs = [
            (place, other, at == 0 and other in self._replaceable)
            for at, place in enumerate(self._writes)
            for other in (*self._writes[:at], *self._reads, *(operands if at else ()))
        ]

    def _add(self, node: Any, side: str | None = None) -> str:
        """Returns the name of the node's value: before a pair, on one side."""
        if isinstance(node, _Operand):
            self.places.append((node.place, side if node.dtype is not None else None))
            return f"${len(self.places) - 1}"
        if not isinstance(node, Expression):
            return f"={node or ''}"
        if node._step in _SHARED_BY_SIDES:
            side = None
        if (id(node), side) not in self._known:
            self._check_side(node._step, side)
            if node._step == "half":  # Both sides, for what the other one stores.
                halves = {one: self._add(node._arguments[1], one) for one in _SIDES}
                return halves[node._arguments[0]]
            self._steps.append(self._step_for(node, side))
            self._known[id(node), side] = f"%{len(self._steps) - 1}"
        return self._known[id(node), side]

    def _step_for(self, node: Expression, side: str | None) -> str:
        step, arguments, name = node._step, node._arguments, _NAMES.get(node._step, f"a {node._step}")
        if step == "source":
            step, arguments, name = (
                ("zero", (), "") if self._c is None else ("matrix", (self._c, *arguments), "c")
            )
        if step not in ("number", "call", "convert", "zero"):
            array = arguments[0]
            if step == "store_reduced":
                arguments = self._reduction(*arguments)
            else:
                self._check(step, array, name, side)
            if side != _SIDES[1]:
                (self._writes if step in ep._WRITES else self._reads).append(array.place)
                self.regions[array.place] = Region(name, array)
                if not self._grouping or (step == "matrix" and not self._grouping.is_scattered):
                    self._replaceable.add(array.place)
            access = step, array.dtype.itemsize, array.strides
            self.registers += registers_for(*access)
            self.may_transpose &= may_transpose(*access)
        is_down = step.endswith("mask") and arguments[0].shape[-2:] != self._mask_shapes()[0]
        if step == "store_mask":
            arguments = (*arguments, self._rows if is_down else self._columns)
        return " ".join([f"{step}_down" if is_down else step, *[self._add(x, side) for x in arguments]])

    def _reduction(self, array: Any, value: Expression, kind: str, axis: str) -> tuple[Any, ...]:
        """Checks a sum or a maximum. Returns its arguments, with the axis from the end and its extent."""
        is_across = int(axis) % 2 == 1
        if int(axis) >= 0 and len(self._out.shape) == 3:
            raise ValueError(f"axis is {axis}, but the product has a batch; count from the end, as -1 or -2")
        if self._grouping and not is_across:
            raise ValueError(
                f"grouped_gemm has no {kind} down the columns, which span all groups; pass axis=-1"
            )
        self._check("column" if is_across else "row", array, f"the {kind} along axis {axis}", is_written=True)
        if "float" not in _arrays.dtype_name(array.dtype):
            raise TypeError(f"the {kind} along axis {axis} has the dtype {array.dtype}; make it float32")
        if 0 in self._extents[1:]:
            self.unreached.append((array.place, kind))
        return array, value, kind, *(("-1", self._columns) if is_across else ("-2", self._rows))

    def _check_side(self, step: str, side: str | None) -> None:
        if side and step == "half":
            raise ValueError("the epilogue has a pair of what follows a pair; split the columns only once")
        if side and step.endswith(("mask", "reduced")):
            what = "a mask" if step.endswith("mask") else "a sum or a maximum"
            raise ValueError(f"{what} cannot come before a pair; give each half of the pair its own")
        if not side and step in _WHOLE and self.is_paired:
            n = self._out.shape[-1]
            raise ValueError(
                f"a pair leaves the epilogue {n} columns, but it also uses ep.{step}, which has {2 * n}; "
                "take that through ep.pair too"
            )

    def _mask_shapes(self) -> list[Any]:
        """Packed along N, and along M. They are equal only where both hold the same bytes."""
        _, m, n = self._extents
        return [(m, -(-n // 8)), (-(-m // 8), n)][: 1 if self._grouping else 2]  # Groups start at any row.

    def _check(
        self, step: str, array: Any, name: str, side: str | None = None, is_written: bool = False
    ) -> None:
        if not isinstance(array, _Operand) or array.kind or array.device != self._out.device:
            kind = getattr(array, "kind", type(array).__name__)
            device = self._out.device
            wanted = "a numpy array" if device is None else f"a tensor on {_arrays.place_name(device)}"
            raise TypeError(
                f"{name} {f'is a {kind}' if kind else 'lies elsewhere'}; pass {wanted}, like a and b"
            )
        batch, m, n = self._extents
        n, what = (2 * n, "product") if side else (n, "result" if self.is_paired else "product")
        is_mask, shape = step.endswith("mask"), tuple(array.shape)
        dtype = _arrays.type_name(array.dtype, f"the dtype of {name}")
        if is_mask and dtype != "uint8":
            raise TypeError(f"{name} has the dtype {array.dtype}; make it uint8, with a byte for 8 elements")
        inners = (
            self._mask_shapes()
            if is_mask
            else [{"scalar": (), "row": (n,), "column": (m,)}.get(step, (m, n))]
        )
        may_share = batch == 1 or not (is_written or step in ep._WRITES)
        fronts: list[Any] = [(), (batch,)] if may_share else [(batch,)]
        if self._grouping and (is_mask or step in ("column", "matrix", "store")):  # These span all groups.
            fronts, may_share = [()], False
        if not any(shape == (*front, *inner) for front in (*fronts, *[(1,)] * may_share) for inner in inners):
            ways = [" or ".join(str((*front, *inner)) for front in fronts) for inner in inners]
            wanted = "{} to pack along N, or {} to pack along M".format(*ways) if ways[1:] else ways[0]
            raise ValueError(
                f"{name} has the shape {shape}, but for a {what} of {m} x {n} it must be {wanted}"
            )


_compile = functools.lru_cache(maxsize=4096)(_Program)
