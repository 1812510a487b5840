"""Finds the form in which autograd can differentiate a call of `gemm` or `grouped_gemm`.

That is a weighted sum of the product, of arrays, and of at most one ready-made activation or gate, whose
input is such a sum too.
"""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from tilewright.ops import epilogue as ep
from tilewright.ops._products.backward import GRADIENTS
from tilewright.ops.epilogue import Expression

_LEAVES = ("scalar", "row", "column", "matrix")
_PRECISE = ("float16", "bfloat16", "float32", "float64")
_SIGNS = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}
_MOST_VISITS = 4 * ep._MOST_NODES  # A node that a tree uses twice is visited twice.
_REMEDY = "Call it under torch.no_grad() or on detached tensors, or give it one in a torch.autograd.Function"
_OTHER_EPILOGUE = (
    "this epilogue; it has one for sums of ep.acc and arrays, with numbers as weights, around at most one "
    "ready-made activation or gate"
)


class Term(NamedTuple):
    """One part of a sum."""

    step: str  # "acc" for the product, or the leaf that reads an array.
    weight: float
    is_inside: bool  # Whether it is part of the activation's input.
    shape: tuple[int, ...] = ()
    dtype: Any = None


class Form(NamedTuple):
    """All that the backward pass needs but tensors."""

    products: list[Term]
    arrays: list[Term]
    activation: str | None
    numbers: list[float]  # The activation's other inputs.
    batch_invariant: bool


class Analysis:
    """Raises NotImplementedError, with the reason, if the call has no backward.

    Attributes:
        form: The outcome.
        arrays: The tensors of `form.arrays`.
        kept: The node that the forward pass must store for the backward pass, if any.
    """

    def __init__(self, name: str, a: Tensor, b: Any, options: Mapping[str, Any]) -> None:
        self._name, self._options, self._visits = name, options, 0
        self._products: list[Term] = []
        self._terms: list[Term] = []
        self._activation: Expression | None = None
        self.arrays: list[Tensor] = []
        self.kept: Expression | None = None
        if not isinstance(b, Tensor):
            self._refuse("4-bit weights")
        if a.element_size() == 1 or options.get("out_dtype") in (torch.float8_e4m3fn, torch.float8_e5m2):
            self._refuse("fp8")
        if not (options.get("a_scale") is options.get("b_scale") is None):
            self._refuse("a_scale or b_scale")
        tree = options.get("epilogue")
        root = ep.acc if tree is None else tree[0] if isinstance(tree, (tuple, list)) and tree else tree
        self._add(root, 1.0, False)
        arguments: Any = (None,) if self._activation is None else self._activation._arguments
        activation, numbers = arguments[0], [number._arguments[0] for number in arguments[3:]]
        if activation == "relu" and root is self._activation and options.get("out_rows") is None:
            self.kept = None  # The result tells where the input was positive.
        self.form = Form(
            self._products, self._terms, activation, numbers, bool(options.get("batch_invariant"))
        )

    def _refuse(self, what: str) -> NoReturn:
        raise NotImplementedError(f"tw.ops.{self._name} has no backward for {what}. {_REMEDY}")

    def _add(self, node: Any, weight: float, is_inside: bool) -> None:
        self._visits += 1
        if type(node) is not Expression or self._visits > _MOST_VISITS:
            self._refuse(_OTHER_EPILOGUE)
        step, arguments = node._step, node._arguments
        if step == "acc":
            self._products.append(Term(step, weight * self._factor("alpha", 1.0), is_inside))
            self._add_array("row", self._options.get("bias"), weight, is_inside)
            if (c := self._options.get("c")) is not None:
                self._add_array("matrix", c, weight * self._factor("beta", 0.0), is_inside)
        elif step == "source":
            self._add_array("matrix", self._options.get("c"), weight, is_inside)
        elif step in _LEAVES:
            self._add_array(step, arguments[0], weight, is_inside)
        elif step == "convert" and arguments[1] in _PRECISE:
            self._add(arguments[0], weight, is_inside)
        elif _is_call(node):
            self._add_call(node, weight, is_inside)
        elif step != "number":
            self._refuse(_OTHER_EPILOGUE)

    def _add_call(self, node: Expression, weight: float, is_inside: bool) -> None:
        function, _, *inputs = node._arguments
        numbers: list[Any] = [x._arguments[0] if x._step == "number" else None for x in inputs]
        if function in _SIGNS:
            for sign, x in zip(_SIGNS[function], inputs, strict=True):
                self._add(x, sign * weight, is_inside)
        elif function == "truediv" and numbers[1]:
            self._add(inputs[0], weight / numbers[1], is_inside)
        elif function in ("mul", "multiply_add") and not (numbers[0] is numbers[1] is None):
            factor, x = (numbers[1], inputs[0]) if numbers[0] is None else (numbers[0], inputs[1])
            self._add(x, weight * factor, is_inside)
            for addend in inputs[2:]:
                self._add(addend, weight, is_inside)
        elif _is_activation(node):
            self._add_activation(node, inputs[0], weight)
        elif function == "mul" and (gate := _gate_of(*inputs) or _gate_of(*inputs[::-1])):
            self._add_activation(*gate, weight)
        else:
            self._refuse(_OTHER_EPILOGUE)

    def _add_activation(self, node: Expression, source: Expression, weight: float) -> None:
        if self._activation is not None:
            self._refuse(_OTHER_EPILOGUE)
        self._activation, self.kept = node, source
        self._add(source, weight, True)

    def _add_array(self, step: str, array: Any, weight: float, is_inside: bool) -> None:
        if isinstance(array, Tensor):
            self.arrays.append(array)
            self._terms.append(Term(step, weight, is_inside, tuple(array.shape), array.dtype))

    def _factor(self, name: str, default: float) -> Any:
        value = self._options.get(name, default)
        if not isinstance(value, (float, Real, torch.SymInt, torch.SymFloat)):
            self._refuse(f"a tensor as {name}; it has one for a number")
        return value


def _is_call(node: Expression) -> bool:
    """Whether a node is a ready-made function that computes in floats."""
    return node._step == "call" and isinstance(node._arguments[0], str) and node._arguments[1] in _PRECISE


def _is_activation(node: Expression) -> bool:
    return (
        _is_call(node)
        and node._arguments[0] in GRADIENTS
        and all(x._step == "number" for x in node._arguments[3:])
    )


def _gate_of(gate: Expression, up: Expression) -> tuple[Expression, Expression] | None:
    """The activation and the whole pair, if these are an activation of its left half and its right half."""
    if not _is_activation(gate) or not gate._arguments[2]._step == up._step == "half":
        return None
    (first, whole), (second, same) = gate._arguments[2]._arguments, up._arguments
    return (gate, whole) if (first, second) == ("left", "right") and whole is same else None
