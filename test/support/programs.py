"""Writes small kernels in the `tile` dialect, and makes data for them."""

from math import prod
from typing import NamedTuple

import numpy as np

from support.layouts import Blocked, Slice
from tilewright.runtime._arrays import numpy_dtype
from tilewright.runtime._elements import ELEMENTS

ELEMENT_TYPES = [
    "i1",
    "i8",
    "i16",
    "i32",
    "i64",
    "f8E4M3FN",
    "f8E5M2",
    "f16",
    "bf16",
    "f32",
    "f64",
    "!llvm.ptr",
]


def dtype_of(element):
    return numpy_dtype(ELEMENTS[element.removeprefix("!llvm.")].dtypes[0])


def random_bits(seed, shape, element):
    """Every bit pattern, NaNs included. Compare such arrays with `raw`."""
    dtype = dtype_of(element)
    size = prod(shape) * dtype.itemsize
    return (
        np.random.default_rng(seed)
        .integers(2 if element == "i1" else 256, size=size, dtype=np.uint8)
        .view(dtype)
        .reshape(shape)
    )


def raw(array):
    return array.view(f"u{array.itemsize}")


def other_bits(expected):
    """An output for `expected` in which no element is right yet."""
    return (raw(expected) ^ 1).view(expected.dtype)


def by_thread(warps):
    return Blocked([1, 1], [32, 1], [warps, 1], [0, 1])


class Tile(NamedTuple):
    name: str
    shape: list
    element: str
    layout: object

    @property
    def type(self):
        return tensor(self.shape, self.element, self.layout)


def dims(shape):
    return "x".join(map(str, shape))


def tensor(shape, element, layout):
    return f"tensor<{dims(shape)}x{element}, {layout}>"


class Program:
    """A kernel under construction, with the values to pass to it and the results to expect."""

    def __init__(self, warps):
        self.warps, self.lines, self.parameters, self.arguments, self.checks = warps, [], [], [], []

    def __str__(self):
        head = f"tile.kernel @test({', '.join(self.parameters)}) attributes {{num_warps = {self.warps}}} {{"
        return "\n  ".join([head, *self.lines, "tile.return"]) + "\n}\n"

    def emit(self, op):
        self.lines.append(f"%{len(self.lines)} = {op}")
        return f"%{len(self.lines) - 1}"

    def argument(self, value, declaration):
        self.arguments.append(value)
        self.parameters.append(f"%a{len(self.parameters)}: {declaration}")
        return f"%a{len(self.parameters) - 1}"

    def offsets(self, shape, layout):
        """The row-major number of each element."""
        full, total = tensor(shape, "i32", layout), None
        for axis, extent in enumerate(shape):
            missing, grown = [d for d in range(len(shape)) if d != axis], [extent]
            kind = tensor(grown, "i32", sliced(layout, missing))
            value = self.emit(f"tile.range 0 : {kind}")
            while missing:
                grown.insert(dim := missing.pop(0), 1)
                before, kind = kind, tensor(grown, "i32", sliced(layout, missing))
                value = self.emit(f"tile.expand_dims {value} axis {dim} : {before} to {kind}")
            stride = self.emit(f"arith.constant dense<{prod(shape[axis + 1 :])}> : {kind}")
            value = self.emit(f"arith.muli {value}, {stride} : {kind}")
            value = self.emit(f"tile.broadcast {value} : {kind} to {full}")
            total = self.emit(f"arith.addi {total}, {value} : {full}") if total else value
        return total

    def pointers(self, array, element, layout):
        """Adds the array as an argument, and returns a pointer to each of its elements."""
        shape = list(array.shape)
        base = self.argument(array, f"!llvm.ptr {{tile.element = {element}, tile.divisibility = 16}}")
        bases = self.emit(f"tile.splat {base} : {tensor(shape, '!llvm.ptr', layout)}")
        offsets = self.offsets(shape, layout)
        return self.emit(f"tile.addptr {bases}, {offsets} x {element} : {tensor(shape, 'i32', layout)}")

    def load(self, array, element, layout):
        pointers, shape = self.pointers(array, element, layout), list(array.shape)
        return Tile(
            self.emit(f"tile.load {pointers} : {tensor(shape, element, layout)}"), shape, element, layout
        )

    def convert(self, tile, layout):
        result = tile._replace(layout=layout)
        return result._replace(
            name=self.emit(f"tile.convert_layout {tile.name} : {tile.type} to {result.type}")
        )

    def expect(self, tile, expected):
        """Stores the tile into a new argument, which must come out as `expected`."""
        out = other_bits(np.ascontiguousarray(expected))
        pointers = self.pointers(out, tile.element, tile.layout)
        self.lines.append(f"tile.store {pointers}, {tile.name} : {tile.type}")
        self.checks.append((out, expected))

    def expect_registers(self, tile, values):
        """Each thread's registers must hold the elements of `values` that the layout's model says."""
        expected = values[tuple(np.moveaxis(tile.layout.table(tile.shape), -1, 0))]
        view = Tile("", list(expected.shape), tile.element, by_thread(self.warps))
        name = self.emit(f"tile.registers {tile.name} : {tile.type} to {view.type}")
        self.expect(view._replace(name=name), expected)

    def check(self):
        """Call after running the kernel on `arguments`."""
        for index, (out, expected) in enumerate(self.checks):
            np.testing.assert_array_equal(raw(out), raw(expected), f"result {index} of\n{self}")


def sliced(layout, dims):
    for dim in reversed(dims):
        layout = Slice(dim, layout)
    return layout
