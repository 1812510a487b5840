"""A model of the layouts that shares nothing with the compiler, and random layouts to try.

The compiler works on bases. The model uses plain index arithmetic, as NVIDIA's and Triton's documents do, and
gives whole tables. test_layouts.py checks it against the bases that Triton gives.
"""

import re
from dataclasses import dataclass
from math import prod

import numpy as np


def power_part(extent):
    return extent & -extent


def count(sizes, order):
    """Every point of a box, one a row, with dimension order[0] running fastest."""
    slowest_first = list(order)[::-1]
    points = np.zeros((prod(sizes), len(sizes)), np.int64)
    points[:, slowest_first] = np.indices([sizes[d] for d in slowest_first]).reshape(len(sizes), -1).T
    return points


def backwards(rank):
    return list(range(rank))[::-1]


class RegisterLayout:
    def table(self, shape):
        """The coordinates of the element in each register of each thread: [thread, register, dimension]."""
        powers = np.array([power_part(extent) for extent in shape])
        odd_steps = count(shape // powers, backwards(len(shape))) * powers
        return repeat(self.binary_table(powers), odd_steps)

    def binary_table(self, shape):
        """Repeats the layout's own patch over a larger tile, and wraps it around a smaller one."""
        patch, size, order = self.patch(shape)
        return repeat(patch, count(np.maximum(shape // size, 1), order) * size) % shape


def repeat(table, steps):
    """Continues a table in more registers, once for each step."""
    return np.concatenate([table + step for step in steps], axis=1)


def spread(registers, lanes, warps):
    """Adds up the offsets of each register, lane and warp."""
    threads = (warps[:, None] + lanes[None]).reshape(-1, lanes.shape[-1])
    return threads[:, None] + registers[None]


@dataclass
class Blocked(RegisterLayout):
    size: list
    lanes: list
    warps: list
    order: list

    def __str__(self):
        return (
            f"#tile.blocked<sizePerThread = {self.size}, threadsPerWarp = {self.lanes}, "
            f"warpsPerCTA = {self.warps}, order = {self.order}>"
        )

    def patch(self, shape):
        size, lanes, warps = map(np.array, (self.size, self.lanes, self.warps))
        registers, lane, warp = (count(sizes, self.order) for sizes in (size, lanes, warps))
        return spread(registers, lane * size, warp * size * lanes), size * lanes * warps, self.order


@dataclass
class Mma(RegisterLayout):
    version: int
    warps: list
    instruction: list

    def __str__(self):
        version, warps, instruction = self.version, self.warps, self.instruction
        return f"#tile.mma<version = {version}, warpsPerCTA = {warps}, instrShape = {instruction}>"

    def place(self, registers, lanes, size):
        """Lays one warp's fragment, given as (row, column) offsets, out over the warps."""
        rank = len(self.warps)
        batch = [0] * (rank - 2)
        registers, lanes = (np.array([[*batch, *point] for point in points]) for points in (registers, lanes))
        warps = count(self.warps, backwards(rank) if self.version == 2 else [0, 1])
        size = np.array([1] * (rank - 2) + size)
        return spread(registers, lanes, warps * size), size * self.warps

    def patch(self, shape):
        columns = 8 if self.version == 2 else power_part(self.instruction[1])
        values = [(8 * (i >> 1 & 1), 8 * (i >> 2) + (i & 1)) for i in range(columns // 2)]
        lanes = [(lane // 4, 2 * (lane % 4)) for lane in range(32)]
        return *self.place(values, lanes, [16, columns]), backwards(len(shape))


@dataclass
class DotOperand(RegisterLayout):
    operand: int
    parent: RegisterLayout
    width: int = 0

    def __str__(self):
        return f"#tile.dot_operand<opIdx = {self.operand}, parent = {self.parent}, kWidth = {self.width}>"

    def patch(self, shape):
        rank, e, parent = len(shape), self.width, self.parent
        k = rank - 1 - self.operand
        if isinstance(parent, Blocked):
            size = [*parent.size[:k], int(shape[k]), *parent.size[k + 1 :]]
            return Blocked(size, parent.lanes, parent.warps, parent.order).patch(shape)
        if self.operand == 0:
            values = [(8 * (r & 1), j + 4 * e * (r >> 1)) for r in range(4) for j in range(e)]
            table, size = parent.place(values, [(t // 4, e * (t % 4)) for t in range(32)], [16, 8 * e])
        else:
            values = [(j + 4 * e * r, 0) for r in range(2) for j in range(e)]
            table, size = parent.place(values, [(e * (t % 4), t // 4) for t in range(32)], [8 * e, 8])
        table[..., k] %= 8 * e  # Warps do not split K.
        size[k] = 8 * e
        return table, size, [k, *(d for d in backwards(rank) if d != k)]


@dataclass
class Slice(RegisterLayout):
    dim: int
    parent: RegisterLayout

    def __str__(self):
        return f"#tile.slice<dim = {self.dim}, parent = {self.parent}>"

    def binary_table(self, shape):
        table = np.delete(self.parent.binary_table(np.insert(shape, self.dim, 1)), self.dim, axis=2)
        _, first_copies = np.unique(table[0], axis=0, return_index=True)
        return table[:, np.sort(first_copies)]


@dataclass
class Linear(RegisterLayout):
    """Only for the shape that its bases span."""

    register: list
    lane: list
    warp: list

    def __str__(self):
        return f"#tile.linear<register = {self.register}, lane = {self.lane}, warp = {self.warp}>"

    def binary_table(self, shape):
        points = np.zeros((1, len(shape)), np.int64)
        for basis in self.register + self.lane + self.warp:
            points = np.concatenate([points, points ^ basis])
        return points.reshape(-1, 1 << len(self.register), len(shape))


def from_triton(attribute):
    """The model of a register layout in Triton's spelling."""
    makers = {
        "blocked": lambda **k: Blocked(k["sizePerThread"], k["threadsPerWarp"], k["warpsPerCTA"], k["order"]),
        "nvidia_mma": lambda **k: Mma(k["versionMajor"], k["warpsPerCTA"], k["instrShape"]),
        "dot_op": lambda **k: DotOperand(k["opIdx"], k["parent"], k.get("kWidth", 0)),
        "slice": lambda **k: Slice(k["dim"], k["parent"]),
        "linear": lambda **k: Linear(k["register"], k["lane"], k["warp"]),
    }
    return eval(re.sub(r"#ttg\.(\w+)<\{", r"\1(", attribute).replace("}>", ")"), makers)


@dataclass
class Shared:
    """A shared layout for one shape: its text, and the offset of each element."""

    text: str
    offsets: np.ndarray

    def __str__(self):
        return self.text


def swizzled(shape, vec, per_phase, max_phase, order):
    at = np.indices(shape)
    if len(shape) > 1:
        phase = at[order[1]] % power_part(shape[order[1]]) // per_phase % max_phase
        at[order[0]] ^= vec * phase % power_part(shape[order[0]])
    offsets = np.ravel_multi_index([at[d] for d in order[::-1]], [shape[d] for d in order[::-1]])
    text = f"#tile.swizzled<vec = {vec}, perPhase = {per_phase}, maxPhase = {max_phase}, order = {order}>"
    return Shared(text, offsets)


def mma_shared(shape, width, element_bytes):
    """Boxes of up to 256 rows of `width` bytes, swizzled by address as TMA does."""
    row, column = np.indices(shape)
    box, byte = np.divmod(column * element_bytes, width)
    address = (box * shape[0] + row) * width + byte
    address ^= (address >> 7 & width // 16 - 1) << 4
    text = f"#tile.mma_shared<swizzlingByteWidth = {width}, elementBitWidth = {8 * element_bytes}>"
    return Shared(text, address // element_bytes)


def shared_linear(offsets):
    """Spells out a table of offsets by its digits."""
    digits, stride = [], 1
    while stride < offsets.size:
        point = np.argwhere(offsets == stride)[0].tolist()
        digits.append(point)
        odd = [n // power_part(n) for n, c in zip(offsets.shape, point, strict=True) if c >= power_part(n)]
        stride *= odd[0] if odd else 2
    return Shared(f"#tile.shared_linear<offset = {digits}>", offsets)


def split(rng, total, rank):
    """`rank` powers of two whose product is `total`."""
    factors = [1] * rank
    for _ in range(total.bit_length() - 1):
        factors[rng.randrange(rank)] *= 2
    return factors


def random_shape(rng, warps, odd=True):
    """From far fewer elements than threads to a few dozen a thread."""
    rank = rng.choice([1, 2, 2, 2, 3, 4])
    shape = split(rng, max(1, 32 * warps * 2 ** rng.randint(0, 4) // rng.choice([1, 1, 1, 64])), rank)
    while odd and rng.random() < 0.35 and prod(shape) <= 32 * warps * 12:
        shape[rng.randrange(rank)] *= rng.choice([3, 3, 5, 7, 11])
        odd = prod(shape) < 20 * power_part(prod(shape))  # Odd factors lie in registers, which are few.
    return shape


def unit_vectors(shape):
    return [
        [1 << bit if d == dim else 0 for d in range(len(shape))]
        for dim, extent in enumerate(shape)
        for bit in range(power_part(extent).bit_length() - 1)
    ]


def mix(rng, bases):
    """XORs some bases into others, which keeps their span."""
    for _ in range(rng.choice([0, 1, 3, 12]) if len(bases) > 1 else 0):
        i, j = rng.sample(range(len(bases)), 2)
        bases[i] = [a ^ b for a, b in zip(bases[i], bases[j], strict=True)]
    return bases


def random_linear(rng, shape, warps):
    bases, thread_bits = unit_vectors(shape), 4 + warps.bit_length()
    zero = [0] * len(shape)
    for _ in range(max(thread_bits - len(bases), 0) + rng.choice([0, 0, 1, 2])):
        bases.append(rng.choice([zero, rng.choice(bases or [zero])]))
    rng.shuffle(mix(rng, bases))
    return Linear(bases[thread_bits:], bases[:5], bases[5:thread_bits])


def nearby(rng, layout, shape):
    """A layout that differs only within threads or within warps, where the cheap routes apply."""
    table = layout.binary_table(np.array([power_part(extent) for extent in shape]))
    threads, registers = (range(size.bit_length() - 1) for size in table.shape[:2])
    register, thread = (
        [table[0, 1 << b].tolist() for b in registers],
        [table[1 << b, 0].tolist() for b in threads],
    )
    bases, moved = register + thread, len(register) + rng.choice([0, 5, 5])
    head = mix(rng, bases[:moved])
    for _ in range(rng.choice([1, 2, 8]) if moved > 1 else 0):
        i, j = rng.sample(range(moved), 2)
        head[i], head[j] = head[j], head[i]
    bases = head + bases[moved:]
    return Linear(bases[: len(register)], bases[len(register) :][:5], bases[len(register) + 5 :])


def random_named(rng, rank, warps):
    kinds = ["blocked"] * 2 + ["slice"] * (rank < 4) + ["mma", "operand"] * (rank in (2, 3))
    kind = rng.choice(kinds)
    if kind == "slice":
        return Slice(rng.randrange(rank + 1), random_named(rng, rank + 1, warps))
    size, order = split(rng, rng.choice([1, 2, 4, 8, 16]), rank), rng.sample(range(rank), rank)
    blocked = Blocked(size, split(rng, 32, rank), split(rng, warps, rank), order)
    if kind == "blocked":
        return blocked
    if rank == 2 and warps >= 4 and rng.random() < 0.5:
        down, across = split(rng, warps // 4, 2)
        mma = Mma(3, [4 * down, across], [16, rng.choice([8, 16, 24, 32, 64, 96]), 16])
    else:
        mma = Mma(2, split(rng, warps, rank), [1] * (rank - 2) + [16, 8])
    if kind == "mma":
        return mma
    if rng.random() < 0.15:
        return DotOperand(rng.randrange(2), blocked)
    return DotOperand(rng.randrange(2) if mma.version == 2 else 0, mma, rng.choice([1, 2, 4]))


def random_layout(rng, shape, warps, most_registers=64):
    """Any kind of layout, with at most that many values a thread unless the shape forces more."""
    for _ in range(20):
        layout = (
            random_linear(rng, shape, warps) if rng.random() < 0.25 else random_named(rng, len(shape), warps)
        )
        if layout.table(shape).shape[1] <= most_registers:
            return layout
    return random_linear(rng, shape, warps)


def random_shared(rng, shape, element_bytes):
    rank = len(shape)
    widths = [width for width in (32, 64, 128) if shape[-1] * element_bytes % width == 0]
    if rank == 2 and widths and shape[0] % 8 == 0 and shape[0] <= 256 and rng.random() < 0.6:
        return mma_shared(shape, rng.choice(widths), element_bytes)
    if rng.random() < 0.6:
        return swizzled(shape, *(rng.choice([1, 2, 4, 8]) for _ in range(3)), rng.sample(range(rank), rank))
    digits = [(basis, 2) for basis in mix(rng, unit_vectors(shape))]
    for dim, extent in enumerate(shape):
        if (power := power_part(extent)) < extent:
            digits.append(([power * (d == dim) for d in range(rank)], extent // power))
    if rng.random() < 0.5:
        rng.shuffle(digits)
    points = np.zeros((1, rank), np.int64)
    for basis, steps in digits:
        points = np.concatenate([points ^ step * np.array(basis) for step in range(steps)])
    offsets = np.empty(shape, np.int64)
    offsets[tuple(points.T)] = np.arange(len(points))
    return shared_linear(offsets)
