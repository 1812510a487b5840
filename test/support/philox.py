"""Philox4x32-10 in numpy, and the numbers that the language derives from it."""

import numpy as np


def philox(counter, key):
    """The four words for four words of counter and two of key, each a uint64 array below 2**32."""
    (a, b, c, d), (low, high), word = counter, key, 0xFFFFFFFF
    for _ in range(10):
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = second >> 32 ^ b ^ low, second & word, first >> 32 ^ d ^ high, first & word
        low, high = low + 0x9E3779B9 & word, high + 0xBB67AE85 & word
    return np.stack([a, b, c, d]).astype(np.uint32)


def bits(seed, positions):
    seed, positions = np.broadcast_arrays(*(np.asarray(x).astype(np.uint64) for x in (seed, positions)))
    counter, zero = positions >> 2, np.zeros_like(positions)
    words = philox([counter & 0xFFFFFFFF, counter >> 32, zero, zero], [seed & 0xFFFFFFFF, seed >> 32])
    return np.choose((positions & 3).astype(int), words)


def uniform(seed, positions):
    return (bits(seed, positions) >> 8).astype(np.float32) / 2**24


def normal(seed, positions):
    """In float64."""
    positions = np.asarray(positions).astype(np.uint64)
    radius = np.sqrt(-2 * np.log((bits(seed, positions >> 1 << 1) + 0.5) / 2**32))
    angle = np.pi * bits(seed, positions | 1).view(np.int32) / 2**31
    return radius * np.where(positions & 1, np.sin(angle), np.cos(angle))
