"""Writes random kernels in the language. The same text runs on numpy, which gives the right answer.

All values are integers, and each tile carries a bound that keeps them exact in its type. So any order of
summation gives the same result, and the comparison needs no tolerance. Beside its tiles, a kernel may call
a function from random_control.py, and make conversions from random_conversions.py.
"""

import random
from math import prod
from types import SimpleNamespace
from typing import NamedTuple

import ml_dtypes
import numpy as np

from support import layouts, random_control, random_conversions
from support.random_conversions import Conversion

# The largest integer up to which a type is exact, and the float32 output is too.
EXACT = {"int8": 127, "int16": 2**15 - 1, "int32": 2**24, "int64": 2**24}
EXACT |= {"float16": 2**11, "bfloat16": 2**8, "float32": 2**24, "float64": 2**24}
INPUTS = {"bytes": "int8", "halves": "float16", "floats": "float32"}
INPUT_LENGTH, INPUT_BOUND = 4096, 4
MOST_REGISTERS = 1024
EXTENTS = [1, 2, 3, 4, 5, 6, 8, 8, 12, 16, 16, 16, 24, 32, 32, 48, 64, 96, 128, 256]

HELPERS = """
from math import inf, nan

from support.random_conversions import Conversion


def later(a, b):
    return tw.where(b != 0, b, a)


def small(x, dtype):
    return tw.cast(tw.cast(x, tw.int32) % 7 - 3, dtype)
"""


class Var(NamedTuple):
    name: str
    shape: tuple
    dtype: str
    bound: int
    pinned: bool = False  # Whether it may be tied to a pinned layout.

    def __str__(self):
        return self.name


class Writer:
    """The text of one kernel, `program(out, bytes, halves, floats, trips)`."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.warps = self.rng.choice([1, 1, 2, 2, 4, 4, 4, 8, 16, 32])
        self.most = min(256 * self.warps, 2048)
        self.lines, self.depth, self.count, self.output_length = [], 1, 0, 0
        self.visible, self.used, self.functions = [], set(), []
        self.load(self.shape())
        self.steps(self.rng.randint(3, 6))
        for var in [var for var in self.visible if var.name not in self.used]:
            offsets = self.offsets(var.shape, self.reserve(prod(var.shape)))
            self.line(f"tw.store(out.ptr + ({offsets}), tw.cast({var}, tw.float32))")
        self.flow()
        for _ in range(2):
            at = self.reserve(random_conversions.LENGTH)
            self.line(f"{Conversion.random(self.rng)!r}.store(out.ptr + {at}, trips - 2)")

    def __str__(self):
        head = f"\n\ndef program(out, {', '.join(INPUTS)}, trips):"
        return "\n".join([HELPERS, random_control.HELPERS, *self.functions, head, *self.lines, ""])

    def reserve(self, length):
        """The start of a new part of the output."""
        start = self.output_length
        self.output_length += -(-length // 4) * 4
        return start

    def flow(self):
        """Calls a function of scalars with several inputs. Each call has a result, a cell and a counter."""
        calls, rng = 8, self.rng
        self.functions += ["", *random_control.Flow(rng, "flow").lines]
        a, b = (f"int(tw.load(floats.ptr + {rng.randrange(1024)} + call))" for _ in range(2))
        self.line(f"for call in range({calls}):")
        self.line(f"    cell, at = [1], out.ptr + {self.reserve(3 * calls)} + 3 * call")
        self.line(f"    result = flow({a}, {rng.choice([b, b, b, 2])}, cell, at)")
        self.line("    tw.store(at + 1, tw.cast(result, tw.float32))")
        self.line("    tw.store(at + 2, tw.cast(cell[0], tw.float32))")

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def define(self, text, shape, dtype, bound, sources=()):
        self.count += 1
        self.used |= {source.name for source in sources}
        var = Var(f"v{self.count}", tuple(shape), dtype, bound, any(source.pinned for source in sources))
        self.line(f"{var} = {text}")
        self.visible.append(var)
        return var

    def fits(self, shape):
        size = prod(shape)
        return size <= self.most and size // layouts.power_part(size) <= 15

    def shape(self, pattern=None):
        """A shape with random extents where `pattern` has None."""
        pattern = pattern or [None] * self.rng.choice([1, 2, 2, 2, 3])
        for _ in range(100):
            if self.fits(shape := tuple(n or self.rng.choice(EXTENTS) for n in pattern)):
                return shape
        return tuple(n or 1 for n in pattern)

    def offsets(self, shape, start, order=None):
        terms, stride = [str(start)], 1
        for dim in order or reversed(range(len(shape))):
            key = ", ".join(":" if d == dim else "None" for d in range(len(shape)))
            terms.append(f"tw.arange({shape[dim]})[{key}] * {stride}")
            stride *= shape[dim]
        return " + ".join(terms)

    def layout(self, shape):
        return repr(str(layouts.random_layout(self.rng, list(shape), self.warps, most_registers=32)))

    def load(self, shape):
        name, order = self.rng.choice(list(INPUTS)), self.rng.sample(range(len(shape)), len(shape))
        start = self.rng.choice([0, 1, 16]) * self.rng.randrange(64)
        text = f"tw.load({name}.ptr + ({self.offsets(shape, start, self.rng.choice([order, None]))}))"
        if pinned := bool(shape) and self.rng.random() < 0.4:
            text = f"tw.pin({text}, {self.layout(shape)})"
        self.define(text, shape, INPUTS[name], INPUT_BOUND)
        self.visible[-1] = self.visible[-1]._replace(pinned=pinned)
        return self.visible[-1]

    def pick(self, least_rank=1):
        """A recent tile, most often the last."""
        options = [var for var in self.visible if len(var.shape) >= least_rank]
        if not options:
            return self.load(self.shape([None] * least_rank))
        return self.rng.choice([options[-1], self.rng.choice(options)])

    def converted(self, var, layout):
        self.define(f"tw.convert_layout({var}, {layout})", var.shape, var.dtype, var.bound, [var])
        self.visible[-1] = self.visible[-1]._replace(pinned=True)
        return self.visible[-1]

    def within(self, var, dtype, bound):
        """The variable in `dtype`, reduced to small values if it might exceed `bound`."""
        if var.bound > min(bound, EXACT[dtype]):
            return self.define(f"small({var}, tw.{dtype})", var.shape, dtype, 3, [var])
        if var.dtype != dtype:
            return self.define(f"tw.cast({var}, tw.{dtype})", var.shape, dtype, var.bound, [var])
        return var

    def alike(self, shape, *variables):
        """Operands whose pins cannot clash."""
        if sum(var.pinned for var in variables) < 2 or not shape:
            return variables
        layout = self.layout(shape)
        return [
            self.converted(self.broadcast(var, shape), layout) if var.pinned else var for var in variables
        ]

    def broadcast(self, var, shape):
        if var.shape == shape:
            return var
        return self.define(f"tw.broadcast_to({var}, {shape})", shape, var.dtype, var.bound, [var])

    def stretchable(self, var, shape):
        """A pin holds through a broadcast, where its copies could exceed the registers. A join ends it."""
        if var.pinned and var.shape not in ((), shape) and prod(shape) > MOST_REGISTERS:
            return self.define(f"tw.concatenate([{var}], 0)", var.shape, var.dtype, var.bound, [var])
        return var

    def partner(self, shape):
        """A tile or scalar that broadcasts to `shape`."""
        options = [
            var
            for var in self.visible
            if len(var.shape) <= len(shape)
            and all(n in (1, m) for n, m in zip(var.shape[::-1], shape[::-1], strict=False))
        ]
        if len(options) > 1 and self.rng.random() < 0.6:
            return self.stretchable(self.rng.choice(options[:-1]), shape)
        extents = tuple(self.rng.choice([n, n, 1]) for n in shape[self.rng.randrange(len(shape)) :])
        return self.stretchable(self.load(extents), shape)

    def elementwise(self, first=None):
        first, dtype = first or self.pick(), self.rng.choice(list(EXACT))
        limit = int(EXACT[dtype] ** 0.5) - 1
        pair = [self.within(var, dtype, limit) for var in (first, self.partner(first.shape))]
        a, b = self.alike(first.shape, *pair)
        forms = [
            "{0} + {1}",
            "{0} - {1}",
            "{0} * {1}",
            "tw.maximum({0}, {1})",
            "tw.where({0} < {1}, -{0}, {1})",
        ]
        text = self.rng.choice(forms).format(a, b)
        return self.define(text, first.shape, dtype, max(a.bound * b.bound, a.bound + b.bound), [a, b])

    def pin(self):
        var = self.pick()
        self.converted(var, self.layout(var.shape))

    def stretch(self):
        var = self.pick()
        axis = self.rng.randint(0, len(var.shape))
        shape = self.shape([*var.shape[:axis], None, *var.shape[axis:]])
        if len(shape) <= 4:
            var, key = self.stretchable(var, shape), ", ".join([":"] * axis + ["None"])
            self.define(f"tw.broadcast_to({var}[{key}], {shape})", shape, var.dtype, var.bound, [var])
            self.elementwise(self.visible[-1])

    def transpose(self):
        var = self.pick(2)
        order = tuple(self.rng.sample(range(len(var.shape)), len(var.shape)))
        self.define(f"{var}.permute({order})", [var.shape[d] for d in order], var.dtype, var.bound, [var])

    def reshape(self):
        var, shape = self.pick(), [1] * self.rng.randint(1, 3)
        for factor in (2, 3, 5):
            while prod(var.shape) // prod(shape) % factor == 0:
                shape[self.rng.randrange(len(shape))] *= factor
        self.define(f"{var}.reshape({tuple(shape)})", shape, var.dtype, var.bound, [var])

    def rotate(self):
        """Cuts a tile in two, and joins the parts the other way round."""
        var = self.pick()
        axis = self.rng.randrange(len(var.shape))
        extent = var.shape[axis]
        cut = self.rng.choice(
            [extent // 2, layouts.power_part(extent) // 4, min(extent - 1, 1) * (extent < 9)]
        )
        others = prod(var.shape) // extent
        if cut and self.fits([others, extent - cut]):
            skip = ":, " * axis
            text = f"tw.concatenate([{var}[{skip}{cut}:], {var}[{skip}:{cut}]], {axis})"
            self.define(text, var.shape, var.dtype, var.bound, [var])

    def summable(self):
        var, dtype = self.pick(), self.rng.choice(["int32", "int64", "float32", "float64"])
        axis = self.rng.randrange(len(var.shape))
        dtype = var.dtype if self.rng.random() < 0.5 and EXACT[var.dtype] == 2**24 else dtype
        return self.within(var, dtype, EXACT[dtype] // var.shape[axis]), axis

    def reduce(self):
        name, keep = self.rng.choice(["sum", "sum", "max", "min", "argmax"]), self.rng.random() < 0.5
        var, axis = (
            self.summable() if name == "sum" else (var := self.pick(), self.rng.randrange(len(var.shape)))
        )
        shape = [*var.shape[:axis], *[1] * keep, *var.shape[axis + 1 :]]
        bound = {"sum": var.bound * var.shape[axis], "argmax": var.shape[axis]}.get(name, var.bound)
        dtype = "int32" if name == "argmax" else var.dtype
        self.define(f"tw.{name}({var}, {axis}, keepdims={keep})", shape, dtype, bound, [var])

    def scan(self):
        reverse = f"reverse={self.rng.random() < 0.3}"
        if self.rng.random() < 0.6:
            var, axis = self.summable()
            text, bound = f"tw.cumsum({var}, {axis}, {reverse})", var.bound * var.shape[axis]
        else:
            var = self.pick()
            text, bound = f"tw.scan({var}, {self.rng.randrange(len(var.shape))}, later, {reverse})", var.bound
        self.define(text, var.shape, var.dtype, bound, [var])

    def dot(self):
        first = self.pick(2)
        if len(first.shape) > 3 or first.shape[-1] > 64:
            first = self.load(self.shape([None, self.rng.choice([8, 16, 24, 32])]))
        *batch, m, k = first.shape
        n = self.rng.choice([n for n in EXTENTS if self.fits([*batch, m, n]) and self.fits([*batch, k, n])])
        pair = [first, self.load((*batch, k, n))]
        if self.rng.random() < 0.3:
            pair, m, n = [self.load((*batch, n, m)), first], n, k
            k = first.shape[-2]
        dtype = self.rng.choice(["float16", "float16", "bfloat16", "int8", "float32", "float32"])
        a, b = (self.within(var, dtype, 127) for var in pair)
        result, flag = "int32" if dtype == "int8" else "float32", self.rng.random() < 0.6
        more = [self.within(self.partner((*batch, m, n)), result, 2**20)] if self.rng.random() < 0.4 else []
        text = f"tw.dot({', '.join(map(str, [a, b, *more]))}, tf32={flag})"
        self.define(
            text, (*batch, m, n), result, k * a.bound * b.bound + sum(c.bound for c in more), [a, b, *more]
        )

    def loop(self):
        """Carries a tile through a run-time loop or branch, with other steps inside."""
        if self.depth > 2:
            return
        first = self.pick()
        first = self.within(first, first.dtype, 3)
        layout = self.layout(first.shape)
        if self.rng.random() < 0.3 or first.pinned:
            first = self.converted(first, layout)
        carried = self.define(first.name, first.shape, first.dtype, 3, [first])._replace(pinned=True)
        self.visible[-1], outer = carried, len(self.visible)
        n, bounds = self.count, ["trips", "trips", "trips - 2", "3"]
        head, start, can_leave = random_control.loop_head(self.rng, n, lambda: self.rng.choice(bounds))
        jumps = ["continue", *["break"] * can_leave]
        if self.rng.random() < 0.2:
            head, start, jumps = ["if trips > 1:"], [], []
        for line in head + random_control.indented(start):
            self.line(line)
        self.depth += 1
        self.maybe_jump(n, jumps)
        self.steps(self.rng.randint(1, 2))
        # Whatever the steps made reaches the result, if not element by element then as a sum.
        last = self.visible[-1]
        if last.shape != carried.shape:
            total = self.within(last, "int32", 2**12)
            last = self.define(f"tw.sum({total})", (), "int32", 2**23, [total])
        elif last.pinned:
            last = self.converted(last, layout)
        sums = f"tw.cast({carried}, tw.int32) * 2 + tw.cast({last}, tw.int32)"
        self.line(f"{carried} = small({sums}, tw.{carried.dtype})")
        self.maybe_jump(n, jumps)
        self.depth -= 1
        if self.rng.random() < 0.3:
            self.line("else:")
            self.line(f"    {carried} = small(tw.cast({carried}, tw.int32) + 1, tw.{carried.dtype})")
        del self.visible[outer:]
        self.used.discard(carried.name)

    def maybe_jump(self, n, jumps):
        if jumps and self.rng.random() < 0.3:
            self.line(f"if i{n} == trips - {self.rng.randrange(3)}:")
            self.line(f"    {self.rng.choice(jumps)}")

    def steps(self, count):
        usual = [self.elementwise, self.pin, self.transpose, self.reduce, self.scan, self.dot]
        for _ in range(count):
            self.rng.choice([*usual, *usual, self.stretch, self.reshape, self.rotate, self.loop, self.loop])()

    def arguments(self, seed):
        """The output, in which no element is right yet, then the inputs."""
        numbers = np.random.default_rng(seed)
        inputs = [
            numbers.integers(-INPUT_BOUND, INPUT_BOUND + 1, INPUT_LENGTH).astype(t) for t in INPUTS.values()
        ]
        return [np.full(self.output_length, 0.5, np.float32), *inputs, 2]

    def expected(self, arguments):
        """Runs the text on numpy. A pointer is an offset into one array that holds all arguments."""
        arrays, trips = arguments[:-1], arguments[-1]
        memory = np.concatenate(arrays).astype(np.float64)
        starts = np.cumsum([0, *map(len, arrays)])
        names = {"tw": numpy_language(memory)}
        exec(str(self).replace(".permute(", ".transpose("), names)

        def converted(**fields):
            answers = Conversion(**fields).expected()
            return SimpleNamespace(store=lambda at, zero: memory.put(at + np.arange(len(answers)), answers))

        names["Conversion"] = converted
        names["program"](*(SimpleNamespace(ptr=start) for start in starts[:-1]), trips)
        return memory[: self.output_length]


def numpy_language(memory):
    """What the programs use of the language. Between casts it computes in wider types, which is the same."""

    def scan(x, axis, combine, reverse):
        result = np.array(x)
        rows = np.moveaxis(result, axis, 0)[:: -1 if reverse else 1]
        for i in range(1, len(rows)):
            rows[i] = combine(rows[i - 1], rows[i])
        return result

    def atomic(kind, at, value):
        assert kind == "add"
        memory[at] += value
        return memory[at] - value

    return SimpleNamespace(
        **{name: np.dtype(getattr(ml_dtypes, name, name)) for name in EXACT},
        **{name: getattr(np, name) for name in ("arange", "broadcast_to", "concatenate", "maximum", "where")},
        **{name: getattr(np, name) for name in ("sum", "max", "min", "argmax")},
        load=memory.__getitem__,
        store=memory.__setitem__,
        cast=lambda x, dtype: np.asarray(x).astype(dtype).astype(np.float64),
        pin=lambda x, layout: x,
        convert_layout=lambda x, layout: x,
        scan=scan,
        atomic=atomic,
        range=lambda *bounds, unroll: range(*bounds),
        static_range=range,
        cumsum=lambda x, axis, reverse: scan(x, axis, np.add, reverse),
        dot=lambda a, b, c=0, tf32=False: a @ b + c,
    )
