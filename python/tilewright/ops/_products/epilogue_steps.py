"""An epilogue in the kernel: what each of its steps does to one chunk of the accumulator.

A chunk is 64 rows of one warpgroup. Each of its warps holds 16 rows; four neighbouring lanes share a row, and
hold two columns each out of every eight. Inputs are read into registers while the tensor cores still work,
in layouts that make wide loads, and move to the accumulator's layout only when they are used.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.ops._products.reductions import KINDS, WARP_ROWS
from tilewright.ops._products.tensors import Index, is_contiguous

READ_AHEAD = 72  # Registers of a thread that inputs may take beside the accumulator.
_LOADS = ("scalar", "row", "column", "matrix", "mask", "mask_down")
_ROW_LANES, _WARPS = [[1, 0], [2, 0], [4, 0]], [[16, 0], [32, 0]]

# A mask that is packed along M: its bytes as they lie in memory; the accumulator's layout, with its rows as
# bytes and bits; and eight rows' words in each lane, by warp, row, group of columns and pair of columns.
_BYTES_DOWN = tw.LinearLayout([[0, 1], [1, 0]], [[0, 2 << bit] for bit in range(5)], [[2, 0], [4, 0]])
_BITS_DOWN = tw.LinearLayout(
    [[0, 0, 1], [1, 0, 0]], [[0, 0, 2], [0, 0, 4], [0, 1, 0], [0, 2, 0], [0, 4, 0]], [[2, 0, 0], [4, 0, 0]]
)
_WORDS_DOWN = tw.BlockedLayout([1, 8, 1, 1], [1, 1, 8, 4], [4, 1, 1, 1])


GELU_SCALE, GELU_CUBE = math.sqrt(8 / math.pi), 0.044715  # In its approximation by tanh.


def sigmoid(x: tw.Tile) -> tw.Tile:
    approx = x.dtype != tw.float64
    return tw.reciprocal(1 + tw.exp(-x, approx=approx), approx=approx)


def _gelu(x: tw.Tile) -> tw.Tile:
    if x.dtype != tw.float32:
        return 0.5 * x * (1 + tw.erf(x * math.sqrt(0.5)))
    size = tw.minimum(abs(x), 40)  # The tail is 0 by then, and infinity times that would be NaN.
    return tw.maximum(x, 0) - size * gelu_tail(size)


def gelu_tail(size: tw.Tile) -> tw.Tile:
    """The share of the normal distribution that lies above a float32 of 0 or more."""
    # Abramowitz and Stegun's formula 7.1.26 is within 1.5e-7 of erfc, in half the instructions of `tw.erf`.
    t = tw.reciprocal(1 + 0.3275911 * math.sqrt(0.5) * size, approx=True)
    series: Any = 0
    for coefficient in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + 0.5 * coefficient) * t
    return series * tw.exp2(size * size * (-0.5 / math.log(2)), approx=True)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "neg")},
    "multiply_add": lambda a, b, c: tw.fma(a, b, c) if a.dtype.kind == "float" else a * b + c,
    "relu": lambda x: tw.maximum(x, 0),
    "drelu": lambda gradient, bit: tw.where(bit != 0, gradient, 0),
    "clamp": tw.clamp,
    "leaky_relu": lambda x, slope: tw.where(x > 0, x, slope * x),
    "gelu": _gelu,
    "gelu_tanh": lambda x: x * sigmoid(GELU_SCALE * x * (1 + GELU_CUBE * x * x)),
    "silu": lambda x: x * sigmoid(x),
}


def registers_for(step: str, itemsize: int, strides: tuple[int, ...]) -> int:
    """What a step reads ahead for a chunk of 64 x 64."""
    if step == "matrix" and (strides[-1] != 1 or strides[-2] % 2):
        return READ_AHEAD  # Each element takes an address and a register of its own.
    return {"matrix": 8 * itemsize, "mask": 8}.get(step, 2 * (step in _LOADS))


def may_transpose(step: str, itemsize: int, strides: tuple[int, ...]) -> bool:
    """Masks pack along a given axis. A matrix has to be read and written 16 bytes at a time."""
    if step in ("matrix", "store"):
        return strides[-1] == 1 and all(stride * itemsize % 16 == 0 for stride in strides[:-1])
    return not step.endswith("mask")


class Fused(NamedTuple):
    """An epilogue as an argument of the kernel. Its strings and functions are compiled in.

    Attributes:
        steps: Each line names a method of `Chunk` and its arguments: `acc`, `%i` for the value of step i,
            `$i` for operand i, and `=word` for a word. With none, the result is the accumulator.
            A pair has the accumulators `left` and `right` in place of `acc`.
        operands: Arrays, numbers and functions.
        registers: About how many registers of a thread the inputs and the working of one chunk take.
        may_transpose: Whether `transposed` works, and is about as fast.
        is_paired: Whether each column of the result comes from two of the product, half its width apart.
    """

    steps: str
    operands: tuple[Any, ...]
    registers: tw.constexpr[int] = 0
    may_transpose: tw.constexpr[bool] = True
    is_paired: tw.constexpr[bool] = False

    def begin(self) -> "Run":
        return Run(self)

    def launch_options(self, batch_invariant: bool) -> dict[str, bool]:
        """The compiler fuses a product that chunks share into the first one's sum only, so tiles differ."""
        return {"fp_fusion": False} if batch_invariant and "call " in self.steps else {}

    def above(self, end: Index) -> "Fused":
        """The same epilogue, which stores no rows from `end` on."""
        operands = list(self.operands)
        for name, *arguments in map(str.split, self.steps.splitlines()):
            if name in ("store", "store_mask"):
                operands[int(arguments[0][1:])] = operands[int(arguments[0][1:])][:end]
            elif name.startswith("reduce_"):
                operands[int(arguments[0][1:])] = operands[int(arguments[0][1:])][:, :end]
        return self._replace(operands=tuple(operands))

    def transposed(self) -> "Fused":
        """The same epilogue for the transposed product."""
        lines, operands = [], list(self.operands)
        for name, *arguments in map(str.split, self.steps.splitlines()):
            if name in ("matrix", "store"):
                operands[int(arguments[0][1:])] = operands[int(arguments[0][1:])].T
            lines.append(" ".join([{"row": "column", "column": "row"}.get(name, name), *arguments]))
        return self._replace(steps="\n".join(lines), operands=tuple(operands))


class Run:
    """One warpgroup's epilogue. For each tile, call `start_tile` and then `apply` on its chunks, in order."""

    def __init__(self, fused: Fused) -> None:
        self._fused = fused
        self._chunks: list[Chunk] = []  # What is left of the tile. It is empty between tiles.
        self._ahead = READ_AHEAD // max(fused.registers, 1)

    def start_tile(
        self, batch: Index, places: list[tuple[Index, Index, tuple[int, int], Index]], end: Index = None
    ) -> None:
        """`places` has the row, column, shape and slot of each chunk. `end` is that of a group's rows."""
        fused = self._fused if end is None else self._fused.above(end)
        self._chunks += [Chunk(fused, batch, *place) for place in places]
        for chunk in self._chunks[: self._ahead]:
            chunk.read()

    def apply(self, accumulators: dict[str, tw.Tile], store: Callable[..., None]) -> tw.Tile:
        """Returns the result for the next chunk. `store(tensor, at, tile)` writes any other output."""
        chunk = self._chunks.pop(0)
        result = chunk.compute(accumulators, store)
        if 0 < self._ahead <= len(self._chunks):
            self._chunks[self._ahead - 1].read()
        return result


class Chunk:
    """The steps, at one place. A step that reads has `_read_` before its name for the first half.

    `slot` counts the chunks to the left of this one, in all tiles.
    """

    def __init__(
        self, fused: Fused, batch: Index, row: Index, column: Index, shape: tuple[int, int], slot: Index
    ) -> None:
        self._slot = slot
        self._steps = [step.split() for step in fused.steps.splitlines()]
        self._batch, self._row, self._column, self._shape = batch, row, column, shape
        self._values: dict[str, Any] = {f"${i}": operand for i, operand in enumerate(fused.operands)}
        self._values |= {word: word[1:] or None for step in self._steps for word in step if word[0] == "="}
        self._layout = tw.MmaLayout((4, 1), 3, (16, shape[1], 16))
        self._is_square = shape == (64, 64)  # Others are left to the compiler's choice of layouts.

    def read(self) -> None:
        """Starts all loads."""
        for number, (name, *_) in enumerate(self._steps):
            if name == "number" or name in _LOADS:
                self._start(number)

    def _start(self, number: int) -> None:
        name, *arguments = self._steps[number]
        self._values[f"%{number}"] = getattr(self, f"_read_{name}")(*(self._values[a] for a in arguments))

    def compute(self, accumulators: dict[str, tw.Tile], store: Callable[..., None]) -> tw.Tile:
        self._values |= accumulators
        self._write, (value, *_) = store, accumulators.values()
        for number, (name, *arguments) in enumerate(self._steps):
            if name == "number" or name in _LOADS:
                if f"%{number}" not in self._values:
                    self._start(number)
                arguments = [f"%{number}"]
            value = self._values[f"%{number}"] = getattr(self, name)(*(self._values[a] for a in arguments))
        return value

    def _at(self, tensor: tw.Tensor, *position: Index) -> tuple[Index, ...]:
        """Adds the batch, if the tensor has one. An input with a batch of 1 serves all of it."""
        return (
            position if tensor.ndim == len(position) else (min(self._batch, tensor.shape[0] - 1), *position)
        )

    def zero(self) -> tw.Tile:
        return tw.cast(0, tw.float32)

    def _read_number(self, value: tw.Tile) -> tw.Tile:
        return value

    def _read_scalar(self, tensor: tw.Tensor) -> tw.Tile:
        return tensor.load(self._at(tensor))

    def number(self, value: tw.Tile) -> tw.Tile:
        return value

    scalar = number

    def _read_row(self, tensor: tw.Tensor) -> tw.Tile:
        # Each warp keeps one copy, not one for each of its rows.
        layout = tw.BlockedLayout([2], [32], [4]) if self._is_square else None
        return tensor.load(self._at(tensor, self._column), self._shape[1], layout=layout)

    def row(self, values: tw.Tile) -> tw.Tile:
        return tw.convert_layout(values, tw.SliceLayout(0, self._layout))[None, :]

    def _read_column(self, tensor: tw.Tensor) -> tw.Tile:
        return tensor.load(
            self._at(tensor, self._row), self._shape[0], layout=tw.SliceLayout(1, self._layout)
        )

    def column(self, values: tw.Tile) -> tw.Tile:
        return values[:, None]

    def _read_matrix(self, tensor: tw.Tensor, factor: tw.Tile | None = None) -> tw.Tile:
        pointers, inside = tensor.pointers(self._at(tensor, self._row, self._column), self._shape)
        # 16 bytes for each of the four lanes of a row, unless two elements are as good.
        is_narrow = self._is_square and tensor.dtype.itemsize < 4 and tensor.alignment == 16
        layout: Any = _wide_layout(tensor.dtype.itemsize) if is_narrow else self._layout
        if is_contiguous(tensor, -2) and tensor.alignment == 16:  # 16 bytes of the warp's rows for a lane.
            run = 16 // tensor.dtype.itemsize
            layout = tw.BlockedLayout([run, 1], [16 // run, 2 * run], [4, 1], order=[0, 1])
        return tw.load(pointers, inside if factor is None else inside & (factor != 0), layout=layout)

    def matrix(self, values: tw.Tile) -> tw.Tile:
        return tw.convert_layout(values, self._layout)

    def _read_mask(self, tensor: tw.Tensor) -> tw.Tile:
        rows, columns = self._shape
        at = self._at(tensor, self._row, self._column // 8)
        return tensor.load(at, (rows, columns // 8), layout=tw.SliceLayout(2, _bits_layout(columns)))

    def mask(self, packed: tw.Tile) -> tw.Tile:
        bits = tw.pin(packed[:, :, None].to(tw.uint32) & 1 << tw.arange(8), _bits_layout(self._shape[1]))
        return tw.convert_layout(bits.reshape(self._shape), self._layout) != 0

    def _read_mask_down(self, tensor: tw.Tensor) -> tw.Tile:
        rows, columns = self._shape
        at = self._at(tensor, self._row // 8, self._column)
        return tensor.load(at, (rows // 8, columns), layout=_BYTES_DOWN)

    def mask_down(self, packed: tw.Tile) -> tw.Tile:
        packed = tw.convert_layout(packed, tw.SliceLayout(1, _BITS_DOWN))
        bits = packed[:, None, :].to(tw.uint32) & 1 << tw.arange(8)[:, None]
        return tw.convert_layout(bits.reshape(self._shape), self._layout) != 0

    def call(self, function: Any, compute: str, *inputs: tw.Tile) -> tw.Tile:
        tiles = [tw.cast(tile, compute) for tile in inputs]
        if function == "drelu":
            tiles[1] = inputs[1]  # Bits need not pass through floats.
        if isinstance(function, str):
            return FUNCTIONS[function](*tiles)
        name = getattr(function, "__name__", type(function).__name__)
        with tw.elementwise(f"the epilogue's function {name}", "a chunk of the matrix"):
            result = function(*tiles)
        if isinstance(result, int | float):
            return tw.cast(result, compute)
        assert isinstance(result, tw.Tile), f"the epilogue's function {name} must return one tile"
        shapes = [tile.shape for tile in tiles]
        assert result.shape in ((), np.broadcast_shapes(*shapes), *shapes), (
            f"the epilogue's function {name} makes {result} from the shapes {shapes}; it sees only a chunk "
            "of the matrix at a time, so keep it elementwise"
        )
        return result

    def convert(self, value: tw.Tile, dtype: str, rounding: str | None) -> tw.Tile:
        return tw.cast(
            value if value.dtype.kind == "float" or not rounding else value.to(tw.float64),
            dtype,
            rounding=rounding,
        )

    def result(self, value: tw.Tile) -> tw.Tile:
        return tw.convert_layout(tw.broadcast_to(value, self._shape), self._layout)

    def store(self, tensor: tw.Tensor, value: tw.Tile) -> tw.Tile:
        self._write(tensor, (self._batch, self._row, self._column), self.result(value).to(tensor.dtype))
        return value

    def reduce_across(self, parts: tw.Tensor, value: tw.Tile, kind: str, columns: tw.Tile) -> tw.Tile:
        idle, _, reduce = KINDS[kind]
        is_inside = tw.arange(self._shape[1]) < columns - self._column
        part = reduce(tw.where(is_inside, self.result(value).to(tw.float32), idle), 1)
        at = self._batch, self._slot, self._row
        parts.store(at[-parts.ndim :], tw.pin(part, tw.SliceLayout(1, self._layout)))
        return value

    def reduce_down(self, parts: tw.Tensor, value: tw.Tile, kind: str, rows: tw.Tile) -> tw.Tile:
        (idle, _, reduce), (height, width) = KINDS[kind], self._shape
        is_inside = tw.arange(height)[:, None] < rows - self._row
        inside = tw.where(is_inside, self.result(value).to(tw.float32), idle)
        at = self._batch, self._row // WARP_ROWS, self._column
        parts.store(at[-parts.ndim :], reduce(inside.reshape(-1, WARP_ROWS, width), 1))
        return value

    def store_mask(self, tensor: tw.Tensor, value: tw.Tile, before: tw.Tile, columns: tw.Tile) -> tw.Tile:
        """Each byte has one writer, since a chunk starts at a multiple of 8 columns."""
        rows, width = self._shape
        size = math.gcd(width, 32)  # Bits in a word.
        bits = self.result(value == before.to(value.dtype)).reshape(rows, width // size, size // 8, 4, 2)
        # First each thread's own bits, whose weights are constants, and then those of the four lanes.
        weights = 1 << 8 * tw.arange(size // 8)[:, None, None] + tw.arange(2)
        words = tw.reduce(tw.where(bits, weights, 0), (2, 4), operator.or_)
        words = tw.reduce(words << 2 * tw.arange(4), 2, operator.or_)
        if self._is_square:
            words = tw.convert_layout(words, tw.LinearLayout([], [[0, 1], [8, 0], *_ROW_LANES], _WARPS))
        left = tw.clamp(columns - self._column - size * tw.arange(width // size), 0, 32)
        words = tw.where(left == 32, words, words & (1 << left % 32) - 1)
        packed = (words[:, :, None] >> 8 * tw.arange(size // 8)).to(tw.uint8).reshape(rows, width // 8)
        if self._is_square:
            packed = tw.pin(packed, tw.LinearLayout([[0, 1], [0, 2]], [[0, 4], [8, 0], *_ROW_LANES], _WARPS))
        tensor.store((self._batch, self._row, self._column // 8)[-tensor.ndim :], packed)
        return value

    def store_mask_down(self, tensor: tw.Tensor, value: tw.Tile, before: tw.Tile, rows: tw.Tile) -> tw.Tile:
        """Eight lanes have a bit each of a byte. They swap words, and each makes some columns' bytes."""
        height, width = self._shape
        # By warp, half of the warp's rows, row, group of 8 columns, pair of columns, and column.
        bits = self.result(value == before.to(value.dtype)).reshape(4, 2, 8, width // 8, 4, 2)
        groups = tw.arange(width // 8)
        places = 16 * tw.arange(2)[:, None, None, None, None] + groups[:, None, None] + 8 * tw.arange(2)
        words = tw.reduce(tw.where(bits, 1 << places, 0), (1, 3, 5), operator.or_)
        words = tw.convert_layout(words, tw.SliceLayout(2, _WORDS_DOWN))[:, :, None, :]
        spread = (words >> groups[:, None] & 0x01010101) << tw.arange(8)[:, None, None]
        packed = tw.reduce(spread, 1, operator.or_).bitcast(tw.uint8).reshape(4, width // 8, 4, 2, 2)
        packed = tw.pin(packed.permute(0, 3, 1, 2, 4).reshape(height // 8, width), _BYTES_DOWN)
        left = tw.clamp(rows - self._row - 8 * tw.arange(height // 8), 0, 8)
        packed &= ((1 << left) - 1).to(tw.uint8)[:, None]
        tensor.store((self._batch, self._row // 8, self._column)[-tensor.ndim :], packed)
        return value


def _bits_layout(columns: int) -> tw.LinearLayout:
    """The accumulator's layout, with its columns as bytes and bits. Every lane has a part of each byte."""
    bytes_ = [[0, 1 << bit, 0] for bit in tw.static_range((columns // 8).bit_length() - 1)]
    lanes = [[0, 0, 2], [0, 0, 4], *([*basis, 0] for basis in _ROW_LANES)]
    return tw.LinearLayout([[0, 0, 1], [8, 0, 0], *bytes_], lanes, [[*basis, 0] for basis in _WARPS])


@functools.cache
def _wide_layout(itemsize: int) -> tw.LinearLayout:
    """Keeps each row of a square chunk in the lanes that have it in the accumulator."""
    bases = [[0, 1 << bit] for bit in range(6)]
    run = 4 if itemsize == 1 else 3
    return tw.LinearLayout(
        [*bases[:run], *bases[run + 2 :], [8, 0]], [*bases[run : run + 2], *_ROW_LANES], _WARPS
    )
