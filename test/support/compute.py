"""Writes the ops that compute on whole tiles into a `Program`, and runs it."""

import os
import random
from math import prod

import numpy as np
import pytest

import tilewright as tw
from support import layouts
from support.programs import Program, Tile, dtype_of

WARPS = [1, 2, 4, 8, 16, 32]


def seeds(default):
    """For a longer search, set TILEWRIGHT_SEEDS to the number of cases of each test."""
    return pytest.mark.parametrize("seed", range(int(os.environ.get("TILEWRIGHT_SEEDS", default))))


class Case(Program):
    """A program with a random generator, for the choices that a test leaves open."""

    def __init__(self, seed=0, warps=None):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        super().__init__(warps or self.rng.choice([1, 2, 4, *WARPS]))

    def shape(self, most=4096):
        while True:
            shape = layouts.random_shape(self.rng, self.warps)
            if prod(shape) <= min(most, 35 * layouts.power_part(prod(shape))):
                return shape

    def layout(self, shape):
        return layouts.random_layout(self.rng, list(shape), self.warps)

    def integers(self, shape, element, low=-4, high=5):
        return self.numbers.integers(low, high, shape).astype(dtype_of(element))

    def given(self, array, element, layout=None):
        return self.load(array, element, layout or self.layout(array.shape))

    def result(self, op, shape, element, layout=None):
        """Emits `op`, followed by the type of its result."""
        tile = Tile("", list(shape), element, layout or self.layout(shape))
        return tile._replace(name=self.emit(f"{op} {tile.type}"))

    def combine(self, op, tiles, axis, body, layout=None, reverse=False):
        """A reduce or scan. `body` makes %c0.. from %x0.. and %y0.. A scalar comes back splat."""
        shape, elements = list(tiles[0].shape), [tile.element for tile in tiles]
        if op == "reduce":
            del shape[axis]
            layout = layout or self.layout(shape or [1])
        results = [Tile("", shape or [1], element, layout or tiles[0].layout) for element in elements]
        name = f"%r{len(self.lines)}"
        arguments = ", ".join(f"%{side}{i}: {each}" for side in "xy" for i, each in enumerate(elements))
        self.lines.append(
            f"{name}:{len(tiles)} = tile.{op} {', '.join(tile.name for tile in tiles)} axis {axis}"
            f"{' reverse' * reverse} : {', '.join(tile.type for tile in tiles)}"
            f" to {', '.join([tile.type for tile in results] if shape else elements)} {{\n"
            f"  ^bb0({arguments}):\n    {body}\n"
            f"    tile.yield {', '.join(f'%c{i}' for i in range(len(tiles)))} : {', '.join(elements)}\n  }}"
        )
        return [
            tile._replace(name=f"{name}#{i}" if shape else self.emit(f"tile.splat {name}#{i} : {tile.type}"))
            for i, tile in enumerate(results)
        ]

    def by_thread(self, tile):
        """Stores every thread's registers, and returns the array that will hold them."""
        self.expect_registers(tile, np.zeros(tile.shape, dtype_of(tile.element)))
        return self.checks.pop()[0]

    def compile(self, **options):
        return tw.compile(str(self), assemble=False, **options)

    def run(self, device, **options):
        kernel = self.compile(**options)
        device.run(kernel, 1, *self.arguments)
        self.check()
        return kernel
