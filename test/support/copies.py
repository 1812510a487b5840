"""Data and small kernel helpers for the tests of asynchronous copies."""

import numpy as np

import tilewright as tw


def numbers(shape, dtype=np.float32, seed=0):
    """Small integers, whose sums and products are exact in every type."""
    least = 0 if np.dtype(dtype).kind == "u" else -4
    return np.random.default_rng(seed).integers(least, 5, shape).astype(dtype)


def distinct(shape, dtype):
    """Values that differ from their neighbours and from zero, so that a misplaced one shows."""
    return np.random.default_rng(1).integers(1, 120, shape).astype(dtype)


def window(x, at, shape, fill=0):
    """The tile that a load at `at` gives. It spans the last dimensions."""
    result = np.full(shape, fill, x.dtype)
    lead = x.ndim - len(shape)
    for inner in np.ndindex(*shape):
        position = (*at[:lead], *(start + step for start, step in zip(at[lead:], inner, strict=True)))
        if all(0 <= index < extent for index, extent in zip(position, x.shape, strict=True)):
            result[inner] = x[position]
    return result


def row_major(rank):
    return tw.SwizzledLayout(1, 1, 1, tuple(reversed(range(rank))))


def fetch(source, at, buffer, **options):
    """In a kernel: one TMA load, and the wait for it."""
    landed = tw.Mbarrier()
    landed.arrive(expect=buffer.nbytes)
    tw.tma_load(source, at, buffer, landed, **options)
    landed.wait(0)
