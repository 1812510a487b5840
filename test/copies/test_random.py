"""Random programs of copies, whose barriers, fences and memory are all the compiler's."""

import random

import numpy as np
import pytest

import tilewright as tw
from support.copies import numbers, row_major

SIDE, SLOTS = 32, 4
LAYOUTS = [None, row_major(2), tw.MmaSharedLayout(32, 32)]
WRITES = ["store", "tma", "cp.async", "cp.async to a barrier"]
READS = ["load", "transposed load", "tma reduce", "convert"]


def random_steps(rng, depth=0):
    """A list of ("write" or "read", how, buffer, number), and of ("loop" or "if", steps, number)."""
    steps = []
    for _ in range(rng.randint(2, 5)):
        kind = rng.choice(["write", "read", "fresh"] * 2 + ["loop", "if"] * (depth < 2))
        if kind in ("loop", "if"):
            steps.append((kind, random_steps(rng, depth + 1), None, rng.randrange(3)))
        else:
            how = rng.choice(WRITES), rng.choice(READS)
            steps.append((kind, how, rng.randrange(len(LAYOUTS)), rng.randrange(SLOTS)))
    return tuple(steps)


class Program:
    def __init__(self, x, sums):
        self.x, self.sums, self.total = x, sums, tw.zeros((SIDE, SIDE), x.dtype)
        self.landed, self.phase = tw.Mbarrier(), tw.cast(0, tw.int32)
        self.buffers = [tw.shared((SIDE, SIDE), x.dtype, layout=layout) for layout in LAYOUTS]
        for buffer in self.buffers:
            buffer.store(1)

    def write(self, how, buffer, number):
        source = self.x[number]
        tw.store_wait()
        if how == "store":
            buffer.store(source.load((0, 0), buffer.shape))
        elif how == "cp.async":
            tw.async_load(source, (0, 0), buffer)
            tw.async_wait()
        else:
            if how == "tma":
                self.landed.arrive(expect=buffer.nbytes)
                tw.tma_load(source, (0, 0), buffer, self.landed)
            else:
                tw.async_load(source, (0, 0), buffer)
                self.landed.arrive(after_copies=True)
            self.landed.wait(self.phase)
            self.phase += 1

    def read(self, how, buffer):
        if how == "tma reduce":
            tw.tma_reduce(self.sums, (0, 0), buffer)
        elif how == "convert":
            columns = tw.BlockedLayout([4, 1], [8, 4], [1, 4], [0, 1])
            rows = tw.BlockedLayout([1, 4], [4, 8], [4, 1])
            self.total += tw.convert_layout(tw.convert_layout(buffer.load(), columns) * 2, rows)
        else:
            self.total += (buffer if how == "load" else buffer.T).load()

    def run(self, steps, zero):
        for kind, how, which, number in steps:
            if kind == "loop":
                for _ in range(zero + number):
                    self.run(how, zero)
            elif kind == "if":
                if zero + number > 0:
                    self.run(how, zero)
            else:
                buffer = self.buffers[which]
                if kind == "fresh":
                    buffer = tw.shared(buffer.shape, buffer.dtype, layout=buffer.layout)
                if kind != "read":
                    self.write(how[0], buffer, number)
                if kind != "write":
                    self.read(how[1], buffer)


@tw.kernel
def program(x, total, sums, zero, steps: tw.constexpr):
    state = Program(x, sums)
    state.run(steps, zero)
    total.store((0, 0), state.total)


def model(steps, x, buffers, total, sums):
    for kind, how, which, number in steps:
        if kind in ("loop", "if"):
            for _ in range(number if kind == "loop" else number > 0):
                model(how, x, buffers, total, sums)
        elif kind == "write":
            buffers[which] = x[number]
        else:
            tile = x[number] if kind == "fresh" else buffers[which]
            target = sums if how[1] == "tma reduce" else total
            target += {"transposed load": tile.T, "convert": 2 * tile}.get(how[1], tile)


@pytest.mark.parametrize("seed", range(16))
def test_random_program(device, seed):
    steps, x = random_steps(random.Random(seed)), numbers((SLOTS, SIDE, SIDE))
    results, expected = np.zeros((2, 2, SIDE, SIDE), np.float32)
    model(steps, x, [np.ones((SIDE, SIDE))] * len(LAYOUTS), *expected)
    device.run(program, 1, x, *results, 0, steps)
    np.testing.assert_array_equal(results, expected)


@pytest.mark.parametrize("seed", range(4))
def test_warps_that_only_wait_keep_up_with_the_leader(seed):
    @tw.kernel
    def relay(x, out):
        buffer, landed = tw.shared((8, SIDE), x.dtype), tw.Mbarrier()
        for trip in range(x.shape[0] // 8):
            landed.arrive(expect=buffer.nbytes)
            tw.tma_load(x, (8 * trip, 0), buffer, landed)
            landed.wait(trip)
            tw.tma_store(out, (8 * trip, 0), buffer)
            tw.store_wait()

    x, out = numbers((48, SIDE)), np.zeros((48, SIDE), np.float32)
    assert relay.simulate(seed=seed)[1](x, out).barriers >= 6
    np.testing.assert_array_equal(out, x)
