"""What random_copies.py uses of the language, on numpy. All happens at once, so waits do nothing."""

from collections import deque
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np


def ignore(*args, **keywords):
    return None


class Tensor:
    def __init__(self, array):
        self.array = array
        self.ptr = Pointer(array, 0)

    def __getitem__(self, index):
        return Tensor(self.array[index])

    def overlap(self, at, shape):
        """The part of a tile that lies inside: its place in the tensor, and its place in the tile."""
        axes = [np.arange(extent) + start for start, extent in zip(at, shape, strict=True)]
        inside = [(axis >= 0) & (axis < extent) for axis, extent in zip(axes, self.array.shape, strict=True)]
        return np.ix_(*(axis[mask] for axis, mask in zip(axes, inside, strict=True))), np.ix_(*inside)

    def load(self, at, shape):
        tile, (here, there) = np.zeros(shape), self.overlap(at, shape)
        tile[there] = self.array[here]
        return tile

    def store(self, at, tile):
        assert at[0] + len(tile) <= len(self.array), "the output has too few rows"
        here, there = self.overlap(at, tile.shape)
        self.array[here] = tile[there]


class Pointer:
    def __init__(self, array, offsets):
        self.array, self.offsets = array, offsets

    def __add__(self, offsets):
        return Pointer(self.array, self.offsets + offsets)

    def load(self):
        return self.array[self.offsets].astype(np.float64)


class Buffer:
    nbytes = None

    def __init__(self, array):
        self.array = array

    def __getitem__(self, slot):
        return Buffer(self.array[slot])

    @property
    def T(self):
        return Buffer(self.array.T)

    def slice(self, at, shape):
        return Buffer(self.array[at[0] : at[0] + shape[0], at[1] : at[1] + shape[1]])

    def load(self):
        return self.array.copy()

    def store(self, tile):
        self.array[:] = tile


class Pipeline:
    """Has as many stages as are ever produced."""

    release = ignore

    def __init__(self, contents):
        self.contents, self.full = contents, deque()

    @contextmanager
    def produce(self):
        buffers = {name: Buffer(np.full(shape, np.nan)) for name, (shape, *_) in self.contents.items()}
        yield (stage := SimpleNamespace(**buffers))
        self.full.append(stage)

    def wait(self):
        return self.full.popleft()

    def consume(self):
        return nullcontext(self.wait())

    def stream(self, trips, fill):
        for trip in range(trips):
            with self.produce() as stage:
                fill(trip, stage)
            yield trip, self.wait()


class Language:
    """Stands for `tw` in one block."""

    float16 = bfloat16 = float32 = int8 = int32 = None
    SwizzledLayout = MmaSharedLayout = store_wait = async_commit = async_wait = ignore
    arange, where = staticmethod(np.arange), staticmethod(np.where)

    def __init__(self, block):
        self.block, self.copy = block, 0

    def program_id(self):
        return self.block

    def role_index(self):
        return self.copy

    def Role(self, function, copies=1, **options):
        return function, copies

    def roles(self, consumer, producer):
        for self.copy in range(consumer[1]):
            producer[0]()
            consumer[0]()

    def Mbarrier(self):
        return SimpleNamespace(arrive=ignore, wait=ignore)

    def Pipeline(self, stages, multicast=False, **contents):
        return Pipeline(contents)

    def shared(self, shape, dtype, layout, slots=None):
        return Buffer(np.full((slots, *shape) if slots else shape, np.nan))

    def cast(self, tile, dtype):
        return tile

    def zeros(self, shape, dtype):
        return np.zeros(shape)

    def full(self, shape, value, dtype):
        return np.full(shape, float(value))

    def async_load(self, tensor, at, buffer, barrier=None, multicast=False):
        buffer.store(tensor.load(at, buffer.array.shape))

    tma_load = async_load

    def async_copy(self, pointers, buffer, mask):
        buffer.store(np.where(True if mask is None else mask, pointers.load(), 0))

    def bulk_load(self, pointer, buffer, barrier=None, multicast=False):
        buffer.store((pointer + np.arange(buffer.array.size).reshape(buffer.array.shape)).load())

    def tma_store(self, tensor, at, buffer):
        tensor.store(at, buffer.array)

    def tma_reduce(self, tensor, at, buffer):
        tensor.store(at, tensor.load(at, buffer.array.shape) + buffer.array)

    def wgmma(self, a, b, total, accumulate=True):
        return (a.array if isinstance(a, Buffer) else a) @ b.array + total * accumulate

    def wgmma_wait(self, total=None, pending=0):
        return total
