"""Edge and random operands, as bit patterns. RandomState gives the same in every numpy release."""

import zlib
from functools import cache

import numpy as np

COUNT = 1024
# Exponent bits and fraction bits.
_FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}


def width(kind):
    """The bits of the register that holds an operand."""
    if kind.endswith("x2"):
        return 16 if kind[0] == "e" else 32
    return {"pred": 1, "count": 32, "byte": 32, "tf32": 32}.get(kind) or max(16, int(kind.lstrip("bfsu")))


def _integers(random, bits):
    top = 1 << bits
    edges = [0, 1, 2, 3, 7, 127, 128, 255, 256, 0x7FFF, 0x8000, 0xFFFF, (1 << 24) + 1, top // 3, top // 2 - 1]
    edges += [-n for n in (1, 2, 128, 129, 0x8001)] + [top // 2, top // 2 + 1]
    values = []
    for _ in range(COUNT):
        # Few significant bits make ties when the value is rounded to a float.
        value = int.from_bytes(random.bytes(8), "little") >> int(random.choice([0, 0, 32, 39, 52, 55, 10]))
        values.append((value << int(random.choice([0, 0, 1, 5]))) * int(random.choice([1, -1])) % top)
    return [edge % top for edge in edges], values


def _floats(random, exponent_bits, fraction_bits):
    one, unit = (1 << exponent_bits - 1) - 1 << fraction_bits, 1 << fraction_bits
    infinity, sign = (1 << exponent_bits) - 1 << fraction_bits, 1 << exponent_bits + fraction_bits
    sizes = [0, 1, unit - 1, unit, one - 1, one, one + 1, one + unit * 3 // 2, infinity - 1, infinity]
    edges = sizes + [sign | size for size in sizes] + [infinity | unit // 2, sign | infinity | 5, one - unit]
    values = []
    for _ in range(COUNT):
        reach = int(random.choice([1, 4, 10, 26, 66, 150, 2000]))
        exponent = np.clip(
            (one >> fraction_bits) + random.randint(-reach, reach + 1), 0, (1 << exponent_bits) - 2
        )
        dropped = max(0, fraction_bits - int(random.choice([3, 4, 8, 11, 24, 52, 52, 52])))
        fraction = int.from_bytes(random.bytes(8), "little") % unit >> dropped << dropped
        values.append(sign * int(random.randint(2)) | int(exponent) << fraction_bits | fraction)
    return edges, values


@cache
def operands(kind, position):
    """COUNT values. The first two operands of an instruction meet in every pair of edge values."""
    random = np.random.RandomState(zlib.crc32(f"{kind} {position}".encode()))
    if kind in ("f16x2", "bf16x2", "u16x2", "s16x2"):
        low = operands(kind[:-2], position)
        return low | low[::-1] << np.uint64(16)
    if kind == "pred":
        # Some warps are unanimous.
        return (
            (random.rand(COUNT // 32, 32) < random.choice([0, 0.5, 0.5, 1], (COUNT // 32, 1)))
            .ravel()
            .astype(np.uint64)
        )
    if kind in ("count", "byte"):
        edges = [0, 1, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255] + [256, 257, 2**32 - 1] * (
            kind == "count"
        )
        values = random.randint(0, 40, COUNT).tolist()
    elif kind in _FLOATS:
        edges, values = _floats(random, *_FLOATS[kind])
    else:
        edges, values = _integers(random, width(kind))
    if kind.endswith("x2"):
        return np.array([(n * 257 + n // 256) % 65536 for n in range(COUNT)], np.uint64)
    for i in range(529):
        index = (i // 23, i % 23, random.randint(46), random.randint(46))[position]
        if index < len(edges):
            values[i] = edges[index]
    return np.array(values, np.uint64)
