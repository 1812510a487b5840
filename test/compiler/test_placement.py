"""Random layouts, shapes and types: every element must land in the thread and register that the model says.

A copy would not show that, since it passes with a layout that is wrong on both sides. For a longer search,
set TILEWRIGHT_SEEDS to the number of cases of each test.
"""

import os
import random

import numpy as np
import pytest

import tilewright as tw
from support import layouts
from support.programs import ELEMENT_TYPES, Program, Tile, dims, dtype_of, random_bits, tensor

WARPS = [1, 2, 4, 8, 16, 32]


def seeds(default):
    return pytest.mark.parametrize("seed", range(int(os.environ.get("TILEWRIGHT_SEEDS", default))))


def start(seed, odd=True):
    """Returns the generator, a program that has loaded a random tile, that tile and its values."""
    rng = random.Random(seed)
    program = Program(WARPS[seed // len(ELEMENT_TYPES) % len(WARPS)])
    element = ELEMENT_TYPES[seed % len(ELEMENT_TYPES)]
    shape = layouts.random_shape(rng, program.warps, odd)
    while np.prod(shape) * dtype_of(element).itemsize > 32_768:
        shape = layouts.random_shape(rng, program.warps, odd)
    values = random_bits(seed, shape, element)
    return (
        rng,
        program,
        program.load(values, element, layouts.random_layout(rng, shape, program.warps)),
        values,
    )


def run(program, device, **options):
    kernel = tw.compile(str(program), assemble=False, **options)
    device.run(kernel, 1, *program.arguments)
    program.check()
    return kernel


@seeds(72)
def test_conversion(seed, device):
    rng, program, tile, values = start(seed)
    program.expect_registers(tile, values)
    near = program.convert(tile, layouts.nearby(rng, tile.layout, tile.shape))
    program.expect_registers(near, values)
    far = program.convert(near, layouts.random_layout(rng, tile.shape, program.warps))
    program.expect_registers(far, values)
    program.expect(far, values)
    run(program, device)


@seeds(24)
def test_conversion_within_a_small_budget(seed, device):
    rng, program, tile, values = start(1000 + 7 * seed)
    moved = program.convert(tile, layouts.random_layout(rng, tile.shape, program.warps))
    program.expect_registers(moved, values)
    # The least that any conversion can do with is one element for each thread.
    budget = 32 * program.warps * max(values.itemsize, 4) * rng.choice([1, 1, 2, 3])
    assert run(program, device, shared_budget=budget).shared_bytes <= budget


@pytest.mark.parametrize(
    ("registers", "budget", "scratch"),
    [(128, None, 32), (64, None, 16), (64, 28 << 10, 16), (64, 8 << 10, 8)],
)
def test_a_conversion_leaves_room_for_the_blocks_that_registers_allow(device, registers, budget, scratch):
    """With 64 registers, eight of these blocks fit on a multiprocessor, and each may have 27.5 KiB."""

    @tw.kernel(max_registers=registers, shared_budget=budget)
    def transpose(x, out):
        out.store((0, 0), x.load((0, 0), (128, 128)).T)

    x, out = np.arange(128 * 128, dtype=np.int16).reshape(128, 128), np.zeros((128, 128), np.int16)
    device.run(transpose, 1, x, out)
    np.testing.assert_array_equal(out, x.T)
    assert transpose.compile(x, out).shared_bytes == scratch << 10


class Buffer:
    """A view of shared memory in a program, and what it must hold."""

    def __init__(self, rng, program, tile, values):
        self.rng, self.program, self.element, self.values = rng, program, tile.element, values
        self.layout = layouts.random_shared(rng, tile.shape, values.itemsize)
        self.type = self.type_of(tile.shape)
        if rng.random() < 0.4:
            array = self.type_of(tile.shape, ", slots = 3")
            ring = program.emit(f"tile.shared_alloc : {array}")
            self.name = program.emit(
                f"tile.shared_index {ring}[{self.number(rng.randrange(3))}] : {array} to {self.type}"
            )
        else:
            self.name = program.emit(f"tile.shared_alloc : {self.type}")
        self.store(tile)

    def type_of(self, shape, more=""):
        within = f", within = {dims(self.layout.offsets.shape)}" * (tuple(shape) != self.layout.offsets.shape)
        return f"!tile.shared<{dims(shape)}x{self.element}, {self.layout}{within}{more}>"

    def number(self, value):
        if self.rng.random() < 0.5:
            return self.program.argument(value, "i32")
        return self.program.emit(f"arith.constant {value} : i32")

    def view(self, op, operands, values, offsets=None):
        if offsets is not None:
            self.layout = layouts.shared_linear(offsets)
        before, self.type, self.values = self.type, self.type_of(values.shape), values
        self.name = self.program.emit(f"tile.shared_{op} {self.name}{operands} : {before} to {self.type}")

    def transpose(self):
        order = self.rng.sample(range(self.values.ndim), self.values.ndim)
        self.view(
            "transpose", f" {order}", self.values.transpose(order), self.layout.offsets.transpose(order)
        )

    def reshape(self):
        shape = layouts.split(self.rng, self.values.size, self.rng.randint(1, 4))
        self.view("reshape", "", self.values.reshape(shape), self.layout.offsets.reshape(shape))

    def flatten(self):
        """Views the memory as it lies, which shows each element's address."""
        memory = self.values.flatten()[np.argsort(self.layout.offsets, axis=None)]
        self.view("reinterpret", "", memory, np.arange(memory.size))

    def slice(self):
        parts = []
        for extent in self.values.shape:
            power = layouts.power_part(extent)
            size = self.rng.choice([extent, power, max(1, power // 2), max(1, power // 8)])
            first = size * self.rng.randrange(extent // size)
            parts.append(slice(first, first + size))
        self.view("slice", f"[{', '.join(self.number(part.start) for part in parts)}]", self.values[*parts])
        return tuple(parts)

    def random_layout(self):
        return layouts.random_layout(self.rng, list(self.values.shape), self.program.warps)

    def store(self, tile):
        self.program.lines.append(f"tile.shared_store {tile.name}, {self.name} : {tile.type} to {self.type}")

    def expect(self):
        shape, layout = list(self.values.shape), self.random_layout()
        load = f"tile.shared_load {self.name} : {self.type} to {tensor(shape, self.element, layout)}"
        self.program.expect_registers(Tile(self.program.emit(load), shape, self.element, layout), self.values)


@seeds(36)
def test_shared_buffer_and_its_views(seed, device):
    steps = [
        ["flatten"],
        ["transpose", "slice"],
        ["slice", "transpose"],
        ["reshape", "slice"],
        ["slice", "slice"],
    ]
    steps = steps[seed % len(steps)]
    rng, program, tile, values = start(2000 + 7 * seed, odd="reshape" not in steps)
    buffer = Buffer(rng, program, tile, values)
    buffer.expect()
    for step in steps:
        getattr(buffer, step)()
    buffer.expect()
    run(program, device)


@seeds(12)
def test_store_into_a_slice_changes_nothing_else(seed, device):
    rng, program, tile, values = start(3000 + 7 * seed)
    buffer = Buffer(rng, program, tile, values)
    name, kind, changed = buffer.name, buffer.type, values.copy()
    part = buffer.slice()
    changed[part] = patch = random_bits(seed, buffer.values.shape, tile.element)
    buffer.store(program.load(patch, tile.element, buffer.random_layout()))
    buffer.name, buffer.type, buffer.values = name, kind, changed
    buffer.expect()
    run(program, device)
