"""Writes random kernels of copies, pipelines, roles and wgmma. The same text runs on numpy.

A program waits where the manual says that it must, and leaves barriers, fences and memory to the compiler.
All values are small integers, so the comparison needs no tolerance.
"""

import random
from contextlib import contextmanager
from typing import NamedTuple

import ml_dtypes
import numpy as np

from support import numpy_copies

TYPES = {"float16": 2, "bfloat16": 2, "float32": 4, "int8": 1}
PARAMETERS = "out, stored, even, odd, flat, zero"
WIDEST, FLAT_LENGTH, MOST_TRIPS = 128, 20000, 3


class Buffer(NamedTuple):
    name: str
    use: str  # The operand "a" or "b" of the products, or "data".
    shape: tuple
    layout: str
    is_stored: bool  # Whether TMA may read it, so that whoever frees it must wait for the stores.
    twin: str = ""  # A buffer of the same type, with which it may swap names.

    def __str__(self):
        return self.name

    def is_row_major(self):
        return self.layout.startswith("tw.SwizzledLayout")


class Writer:
    """The text of one kernel.

    `even` suits TMA, `odd` has any alignment and strides, and `flat` serves bulk copies and pointers.
    Each scope appends what it computes to its own sheet of `out`, or by TMA to its sheet of `stored`.
    """

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.dtype = rng.choice(["float16", "float16", *TYPES])
        self.size, self.sum_type = TYPES[self.dtype], "int32" if self.dtype == "int8" else "float32"
        self.copies = rng.choice([0, 0, 0, 1, 2])  # Of the consumer role.
        self.warps = 4 + 4 * self.copies if self.copies else rng.choice([4, 4, 4, 8])
        self.blocks = rng.choice([1, 1, 1, 1, 2])
        self.m = 128 if self.warps == 8 and not self.copies else rng.choice([64, 64, 64, 128])
        self.k = rng.choice([32, 32, 64, 128]) // self.size
        self.n = rng.choice([8, 16, 24, 32, 40, 64, min(self.k, 64)])
        self.is_b_flipped = self.size != 2 or self.n not in (16, 32, 64) or rng.random() < 0.5
        self.lines, self.depth, self.nesting, self.count, self.rows, self.repeats = [], 1, 0, 0, 1, 1
        self.buffers, self.counters = [], []
        self.filling, self.frozen = [], []  # Names that nothing may touch, and that nothing may write.
        self.flights = []  # The products that may be in flight: their sums, and their buffers A and B.
        self.roles() if self.copies else self.scope("tw.program_id()")

    def __str__(self):
        return "\n".join([f"def program({PARAMETERS}):", *self.lines, ""])

    # Text

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def chance(self, probability):
        return self.rng.random() < probability

    @contextmanager
    def block(self, head, counter=None, trips=MOST_TRIPS):
        """An indented block, whose buffers end with it. `counter` makes it a loop."""
        self.line(head)
        outer, first = (self.buffers[:], self.counters[:], self.repeats), len(self.lines)
        self.depth, self.nesting = self.depth + 1, self.nesting + 1
        if counter:
            self.counters.append(counter)
            self.repeats *= trips
        yield
        if len(self.lines) == first:
            self.line("pass")
        self.buffers, self.counters, self.repeats = outer
        self.depth, self.nesting = self.depth - 1, self.nesting - 1

    @contextmanager
    def holding(self, held, *items):
        held.extend(items)
        self.nesting += 1
        yield
        self.nesting -= 1
        del held[len(held) - len(items) :]

    def number(self, value):
        """`value`, which the compiler may or may not know."""
        return self.rng.choice([str(value), f"zero + {value}"])

    def condition(self):
        tests = [f"{counter} {test}" for counter in self.counters for test in ("> 0", "% 2 == 0", "!= 1")]
        return self.rng.choice([*tests, "zero == 0", "zero > 0"])

    def position(self, unit=1):
        """A place in an input, whose column is a multiple of `unit`. Tiles overhang on every side."""
        row = self.number(self.rng.choice([0, 0, -3, self.rng.randrange(60)]))
        column = self.number(self.rng.choice([0, 0, 16, self.rng.randrange(-4, 40)]) // unit * unit)
        if self.counters:
            row += f" + {self.rng.choice([1, 8, 13])} * {self.counters[-1]}"
        return f"({row}, {column})"

    def loaded(self, shape):
        return f"{self.rng.choice(['even', 'odd'])}.load({self.position()}, {shape})"

    def advance(self, rows):
        self.line(f"row = row + {rows}")
        self.rows += rows * self.repeats

    def output(self, tile, shape):
        self.line(f"out[sheet].store((row, 0), tw.cast({tile}, tw.float32))")
        self.advance(shape[0])

    # Buffers

    def describe(self, name, use):
        if use == "data":
            shape = self.rng.choice([1, 3, 8, 12, 16, 32]), self.rng.choice([2, 6, 8, 12, 16, 32, 48, 64])
            layout = self.rng.choice(["None", "tw.SwizzledLayout(1, 1, 1, (1, 0))"])
        else:
            shape = (self.m, self.k) if use == "a" else (self.k, self.n)[:: -1 if self.is_b_flipped else 1]
            swizzle = self.rng.choice([s for s in (32, 64, 128) if s <= shape[1] * self.size])
            layout = self.rng.choice(["None", f"tw.MmaSharedLayout({swizzle}, {8 * self.size})"])
        return Buffer(name, use, shape, layout, shape[1] * self.size % 16 == 0 and self.chance(0.3))

    def allocate(self, use=None):
        first = self.describe(self.name("buffer"), use or self.rng.choice(["a", "b", "data", "data"]))
        made, slots = [first], self.rng.choice(["", "", "", f", slots=2)[{self.number(1)}]"])
        if self.chance(0.25):
            second = first._replace(name=self.name("buffer"), twin=first.name)
            made = [first._replace(twin=second.name), second]
        for buffer in made:
            self.line(
                f"{buffer} = tw.shared({buffer.shape}, tw.{self.dtype}, layout={buffer.layout}{slots or ')'}"
            )
            self.fill(buffer)
            self.buffers.append(buffer)
        return made[0]

    def readable(self, use=None):
        options = [b for b in self.buffers if b.name not in self.filling and use in (None, b.use)]
        if options and self.chance(0.85):
            return self.rng.choice([options[-1], self.rng.choice(options)])
        return self.allocate(use)

    def writable(self):
        return [b for b in self.buffers if b.name not in self.filling + self.frozen]

    def free(self, *buffers):
        if any(buffer.is_stored for buffer in buffers):
            self.line("tw.store_wait()")

    def ways_to_fill(self, buffer):
        ways = ["store", "async_load", "async_load", "async_copy"]
        if buffer.shape[1] * self.size % 16 == 0:
            ways += ["tma"] * 4 + ["bulk"] * 3 * buffer.is_row_major()
        return ways

    def start(self, way, buffer, more=""):
        """Starts to fill `buffer`. `more` ends the arguments of a TMA or bulk load."""
        rows, columns = buffer.shape
        if way == "store":
            self.line(f"{buffer}.store({self.loaded(buffer.shape)})")
        elif way == "async_load":
            self.line(f"tw.async_load({self.rng.choice(['even', 'odd'])}, {self.position()}, {buffer})")
        elif way == "async_copy":
            start, stride = self.rng.choice([0, 1, 2, 16]), columns + self.rng.choice([0, 0, 1, 16])
            down, across = f"tw.arange({rows})[:, None]", f"tw.arange({columns})[None, :]"
            mask = self.rng.choice([None, f"{down} < {self.number(5)}", f"{across} < {self.number(11)}"])
            self.line(f"tw.async_copy(flat.ptr + ({start} + {down} * {stride} + {across}), {buffer}, {mask})")
        elif way == "tma":
            self.line(f"tw.tma_load(even, {self.position(16 // self.size)}, {buffer}{more})")
        else:
            start = " + ".join([self.number(self.rng.randrange(9)), *self.counters[-1:]])
            self.line(f"tw.bulk_load(flat.ptr + 16 * ({start}), {buffer}{more})")

    def fill(self, buffer):
        """Fills a buffer, and may do other work before it waits."""
        self.free(buffer)
        way = self.rng.choice(self.ways_to_fill(buffer))
        if way == "store":
            is_operand = buffer.use == "a" and self.chance(0.5)
            return self.line(f"{buffer}.store({self.left()})") if is_operand else self.start(way, buffer)
        barrier, waits = None, ["tw.async_wait()"]
        if way in ("tma", "bulk") or self.chance(0.3):
            barrier, waits = "landed", ["landed.wait(phase)", "phase = phase + 1"]
            if barrier in self.filling or self.chance(0.4):
                barrier = self.name("landed")
                waits = [f"{barrier}.wait(0)"]
                self.line(f"{barrier} = tw.Mbarrier()")
        if way in ("tma", "bulk"):
            self.line(f"{barrier}.arrive(expect={buffer}.nbytes)")
            self.start(way, buffer, f", {barrier}")
        else:
            self.start(way, buffer)
            if barrier or self.chance(0.5):
                self.line(f"{barrier}.arrive(after_copies=True)" if barrier else "tw.async_commit()")
        with self.holding(self.filling, buffer.name, barrier):
            self.steps(self.rng.choice([0, 0, 1]))
        for wait in waits:
            self.line(wait)

    def refill(self):
        if options := self.writable():
            self.fill(buffer := self.rng.choice(options))
            if self.chance(0.6):
                self.read(buffer)

    def two_groups(self):
        """Uses the first of two groups of cp.async while the second is in flight."""
        if len(options := self.writable()) >= 2:
            first, second = self.rng.sample(options, 2)
            self.free(first, second)
            for buffer in (first, second):
                self.start("async_load", buffer)
                self.line("tw.async_commit()")
            self.line("tw.async_wait(1)")
            with self.holding(self.filling, second.name):
                self.read(first)
                self.steps(1)
            self.line("tw.async_wait()")
            self.read(second)

    def swap(self):
        names = [buffer.name for buffer in self.writable()]
        if options := [b for b in self.writable() if b.twin in names]:
            buffer = self.rng.choice(options)
            self.line(f"{buffer}, {buffer.twin} = {buffer.twin}, {buffer}")

    def read(self, buffer=None):
        buffer = buffer or self.readable()
        rows, columns = buffer.shape
        if buffer.is_stored and self.chance(0.7):
            verb = self.rng.choice(["store", "store", "store" if self.dtype == "int8" else "reduce"])
            column = self.rng.choice([0, 16, 32])
            self.line(f"tw.tma_{verb}(stored[sheet], (row, {column}), {buffer})")
            self.advance(rows)
        elif self.chance(0.3):
            self.output(f"{buffer}.T.load()", (columns, rows))
        elif rows % 16 == 0 and self.chance(0.3):
            start = self.number(self.rng.choice([0, rows // 2]))
            self.output(f"{buffer}.slice(({start}, 0), {rows // 2, columns}).load()", (rows // 2, columns))
        else:
            self.output(f"{buffer}.load()", buffer.shape)

    # Products

    def left(self):
        return self.rng.choice(["left", "left", "other"])

    def idle_sums(self):
        return [name for name in ("acc", "bcc") if all(name != flight[0] for flight in self.flights)]

    def change_left(self):
        """Gives a new value to a tile A, which a product in flight may be reading."""
        shape, cast = (self.m, self.k), f"tw.cast({{}}, tw.{self.dtype})".format
        values = [
            "left",
            "other",
            self.loaded(shape),
            cast(f"-{self.left()}"),
            cast(f"(tw.cast({self.left()}, tw.int32) + 5) % 7 - 3"),
            f"tw.where({self.condition()}, left, other)",
            f"tw.where(tw.arange({self.k})[None, :] < {self.k // 2}, left, other)",
            f"tw.full({shape}, {self.rng.randrange(3)}, tw.{self.dtype})",
            *(f"{b}.load()" for b in self.buffers if b.use == "a" and b.name not in self.filling),
            *(cast(f"tw.cast({name}, tw.int32) % 7 - 3") for name in self.idle_sums() if self.n == self.k),
        ]
        if self.chance(0.15):
            self.line("left, other = other, left")
        else:
            self.line(f"{self.left()} = {self.rng.choice(values)}")

    def multiply(self):
        total, a, b = self.rng.choice(self.flights)
        restart = f", accumulate={self.condition()}" * self.chance(0.15)
        self.line(f"{total} = tw.wgmma({a or self.left()}, {b}{'.T' * self.is_b_flipped}, {total}{restart})")
        if not a and self.chance(0.6):
            self.branch(self.change_left) if self.chance(0.3) else self.change_left()
        if self.chance(0.3):
            self.line(f"tw.wgmma_wait(pending={self.rng.randrange(3)})")

    @contextmanager
    def flight(self, total, a, b):
        with self.holding(self.flights, (total, a, b)), self.holding(self.frozen, str(a), str(b)):
            yield
        self.line(f"{total} = tw.wgmma_wait({total})")

    def products(self):
        if not (idle := self.idle_sums()):
            return self.multiply()
        b = self.readable("b")
        with self.flight(total := self.rng.choice(idle), self.readable("a") if self.chance(0.3) else None, b):
            self.rng.choice([self.multiply, self.multiply, lambda: self.loop(self.multiply)])()
            self.steps(self.rng.randint(0, 2))
        if self.chance(0.3):
            self.output(total, (self.m, self.n))

    # Pipelines

    def pipeline(self, least_stages=1):
        """Returns a new pipeline's name, its stages, its buffers and whether it multicasts."""
        ring, stages = self.name("ring"), self.rng.randint(least_stages, 3)
        uses = self.rng.choice([["b"], ["a", "b"], ["data"], ["b", "data"]])
        parts = [self.describe(f"{ring}_stage.{use}", use) for use in uses]
        multicast = self.blocks > 1 and self.depth == 1 and self.chance(0.7)
        contents = ", ".join(f"{p.use}=({p.shape}, tw.{self.dtype}, {p.layout})" for p in parts)
        self.line(f"{ring} = tw.Pipeline({stages}, {contents}{', multicast=True' * multicast})")
        return ring, stages, parts, multicast

    def produce(self, parts, multicast):
        for part in parts:
            self.start(self.rng.choice(self.ways_to_fill(part)), part, ", multicast=True" * multicast)

    def consume(self, parts):
        self.buffers += parts
        with self.holding(self.frozen, *map(str, parts)):
            uses = {part.use: part for part in parts}
            if "b" in uses and (idle := self.idle_sums()):
                with self.flight(idle[0], uses.pop("a", None), uses.pop("b")):
                    self.multiply()
            for part in uses.values():
                self.read(part)
            self.steps(self.rng.randint(0, 2))
        self.free(*parts)

    def stream(self):
        ring, _, parts, multicast = self.pipeline()
        trip, trips = self.name("trip"), self.rng.randint(0, 5)
        with self.block(f"def fill_{ring}({trip}, {ring}_stage):", trip):
            self.produce(parts, multicast)
        with self.block(
            f"for {trip}, {ring}_stage in {ring}.stream({self.number(trips)}, fill_{ring}):", trip, 5
        ):
            self.consume(parts)

    def consumer_loop(self, ring, stages, parts, trips):
        trip = self.name("trip")
        head = f"for {trip} in range({self.number(trips)}):"
        uses = {part.use: part for part in parts}
        if stages > 1 and "b" in uses and self.chance(0.6):
            # Each stage is released a trip late, so that a product is always in flight.
            with self.flight("acc", uses.pop("a", None), uses.pop("b")), self.block(head, trip, trips):
                self.line(f"{ring}_stage = {ring}.wait()")
                self.multiply()
                for part in uses.values():
                    self.read(part)
                self.free(*parts)
                self.line("acc = tw.wgmma_wait(acc, pending=1)")
                with self.block(f"if {trip} > 0:"):
                    self.line(f"{ring}.release()")
            if trips:
                self.line(f"{ring}.release()")
        else:
            with self.block(head, trip, trips), self.block(f"with {ring}.consume() as {ring}_stage:"):
                self.nesting -= 1
                self.consume(parts)
                self.nesting += 1

    def roles(self):
        ring, stages, parts, multicast = self.pipeline()
        runs = [self.rng.randint(0, 5) for _ in range(self.rng.randint(1, 2))]
        with (
            self.block("def producer():"),
            self.block(f"for trip in range({self.number(sum(runs))}):", "trip"),
            self.block(f"with {ring}.produce() as {ring}_stage:"),
        ):
            self.produce(parts, multicast)

        def drain():
            for trips in runs:
                self.consumer_loop(ring, stages, parts, trips)
                self.steps(1)

        with self.block("def consumer():"):
            self.nesting = 0
            self.scope(f"tw.program_id() * {self.copies} + tw.role_index()", drain)
        budgets = (232, 40) if self.copies == 2 and self.chance(0.5) else (None, None)
        consumer = f"tw.Role(consumer, copies={self.copies}, registers={budgets[0]})"
        producer = f"tw.Role(producer, warps={self.rng.choice([1, 2, 4])}, registers={budgets[1]})"
        self.line(f"tw.roles({consumer}, {producer})")

    # Control flow

    def loop(self, first=None):
        counter, trips = self.name("i"), self.number(self.rng.choice([0, 1, 2, MOST_TRIPS, MOST_TRIPS]))
        if is_while := self.chance(0.2):
            self.line(f"{counter} = zero")
        with self.block(
            f"while {counter} < {trips}:" if is_while else f"for {counter} in range({trips}):", counter
        ):
            if first:
                first()
            self.steps(self.rng.randint(0 if first else 1, 2))
            if is_while:
                self.line(f"{counter} = {counter} + 1")

    def branch(self, body=None):
        for head in [f"if {self.condition()}:", "else:"][: self.rng.randint(1, 2)]:
            with self.block(head):
                body() if body else self.steps(self.rng.randint(1, 2))

    def steps(self, count):
        for _ in range(count if self.nesting < 5 and len(self.lines) < 60 else 0):
            options = [self.read, self.refill, self.refill, self.two_groups, self.swap, self.change_left]
            options += [self.multiply] * 3 * bool(self.flights)
            if self.nesting < 3:
                options += [self.products, self.products, self.loop, self.loop, self.branch, self.stream]
            self.rng.choice(options)()

    def scope(self, sheet, body=None):
        self.line(f"sheet, row, phase, landed = {sheet}, zero, zero, tw.Mbarrier()")
        self.line(f"left, other = {self.loaded((self.m, self.k))}, {self.loaded((self.m, self.k))}")
        self.line(f"acc = bcc = tw.zeros({self.m, self.n}, tw.{self.sum_type})")
        if body:
            body()
        else:
            self.allocate()
            self.rng.choice([self.products, self.loop, self.stream])()
            self.steps(self.rng.randint(2, 4))
        self.output("acc + 2 * bcc", (self.m, self.n))
        if self.chance(0.5):
            self.output(self.left(), (self.m, self.k))

    # Running

    def arguments(self, seed):
        """Every array but `out` is a view of a larger one, whose other elements must stay as they are."""
        numbers, dtype = np.random.default_rng(seed), getattr(ml_dtypes, self.dtype, self.dtype)

        def array(*shape):
            return numbers.integers(-4, 5, shape).astype(dtype)

        sheets = self.blocks * max(self.copies, 1)
        width, stride = numbers.choice([31, 64, 75, 96]), numbers.choice([97, 98, 100, 104, 112])
        start = numbers.choice([0, 0, 1, 2, 4])
        odd = array(150, stride)[:, start : start + width]
        if numbers.random() < 0.2:
            odd = array(width, stride).T
        stored = array(sheets, self.rows, WIDEST)[..., : numbers.choice([35, 48, 61, WIDEST])]
        out = np.full((sheets, self.rows, WIDEST), 0.5, np.float32)
        return [out, stored, array(150, 112)[:, :width], odd, array(FLAT_LENGTH), 0]

    def results(self, arguments):
        out, stored = arguments[:2]
        return np.concatenate([out, stored.base.astype(np.float32)])

    def expected(self, seed):
        arguments = self.arguments(seed)
        for block in range(self.blocks):
            names = {"tw": numpy_copies.Language(block)}
            exec(str(self), names)
            names["program"](*map(numpy_copies.Tensor, arguments[:-1]), 0)
        return self.results(arguments)
