"""Seeded plain loops of loads and products. The same text runs as a kernel and, on numpy, as its oracle.

All data are small integers, so every way of adding them up gives the same bits.
"""

import importlib.util
import random
import textwrap
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np

import tilewright as tw

DTYPES = [np.float16] * 3 + [ml_dtypes.bfloat16] * 2 + [np.float32, np.int8, ml_dtypes.float8_e4m3fn]
ORDERS = ["dense"] * 8 + ["transposed"] * 4 + ["padded", "shifted", "tight", "reversed", "repeated"]


class NumpyTensor:
    """What the generated text needs of `tw.Tensor`."""

    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def __getitem__(self, key):
        return NumpyTensor(self.array[key]) if isinstance(key, slice) else self.array[key].item()

    def _places(self, at, shape):
        starts = zip(np.atleast_1d(at) if np.isscalar(at) else at, np.atleast_1d(shape), strict=True)
        places = np.meshgrid(*(s if np.ndim(s) else s + np.arange(n) for s, n in starts), indexing="ij")
        inside = np.all([(p >= 0) & (p < n) for p, n in zip(places, self.shape, strict=True)], axis=0)
        return tuple(p[inside].astype(int) for p in places), inside

    def load(self, at, shape, other=0):
        places, inside = self._places(at, shape)
        tile = np.full(inside.shape, other, np.float64)
        tile[inside] = self.array[places]
        return tile

    def store(self, at, tile):
        places, inside = self._places(at, tile.shape)
        self.array[places] = tile[inside]


def numpy_language(block, blocks):
    return SimpleNamespace(
        program_id=lambda: block,
        num_programs=lambda: blocks,
        zeros=lambda shape, _: np.zeros(shape),
        dot=lambda a, b, acc=0, tf32=False: a @ b + acc,
        cast=lambda x, _: x,
        clamp=np.clip,
        max=lambda x: int(np.max(x)),
        barrier=lambda: None,
        static_range=range,
        range=lambda *bounds, unroll: range(*bounds),
        int32=None,
    )


class Program:
    """`source` defines `run(a, b, c, rows, out, trips)`, which takes M x K, K x N and N x N matrices."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        pick = self.random.choice
        self.dtype = np.dtype(pick(DTYPES))
        self.options = {
            "num_warps": pick([4] * 6 + [8] * 6 + [2, 16]),
            "num_stages": pick([None] * 4 + [1, 2, 3]),
            "fp8_wgmma": pick([True, True, False]),
            "shared_budget": pick([None] * 7 + [24 << 10]),
            "max_registers": pick([None] * 9 + [255]),
            "target": pick([None] * 9 + ["sm_89"]),
        }
        if self.options["num_warps"] == 16:
            self.options["max_registers"] = None
        self.m, self.n = pick([64] * 5 + [128, 128, 32]), pick([32, 32, 64, 64, 64, 16, 24, 96, 128])
        self.k = pick([32, 32, 64, 64, 96]) * (2 if self.dtype.itemsize == 1 else 1)
        self.writes = self.chance(0.12)  # The loop stores to what it loads.
        self.is_twice = self.writes and self.chance(0.5)  # It does so through another argument.
        self.has_outer_loop = self.chance(0.25)
        self.blocks = 1 if self.writes else pick([1, 2, 2, 3])
        self.source = self._source()

    def chance(self, probability):
        return self.random.random() < probability

    def _narrow(self, tile):
        return f"tw.cast(tw.clamp({tile}, -2, 2), T)"

    def _left(self):
        row = self.random.choice(["m"] * 8 + ["m - 3", "picked"])
        column = self.random.choice(["k"] * 10 + ["k - 16", "k + 3", "rows[k // BK % 4] * 16", "decided"])
        view = self.random.choice(["a"] * 7 + ["a[1:]"])
        other = ", 1" * self.chance(0.08)
        tile = f"{view}.load(({row}, {column}), (BM, BK){other})"
        return self._narrow(f"tw.cast({tile}, S) + 1") if self.chance(0.15) else tile

    def _right(self):
        tile = f"b.load((k, 0), (BK, BN){', 1' * self.chance(0.05)})"
        return self._narrow(f"tw.cast({tile}, S) * 2") if self.chance(0.12) else tile

    def _statement(self):
        left, right, total = self._left(), self._right(), self.random.choice(["total", "total", "second"])
        square = self.random.choice(["c.load((0, 0), (BN, BN))", "c.load((k // BK, 0), (BN, BN))", "fixed"])
        square += ".T" * self.chance(0.4)
        forms = [
            f"{total} = tw.dot({left}, {right}, {total}, tf32=True)",
            f"{total} += tw.dot({left}, {right}, tf32=True)",
            f"x = {left}\ntotal = tw.dot(x, {right}, total, tf32=True)\n"
            f"second += tw.dot(x, {self._right()}, tf32=True)",
            f"x = tw.dot({left}, {right}, tf32=True)\n"
            f"{total} = tw.dot({self._narrow('x')}, {square}, {total} - x, tf32=True)",
        ] * 3 + [
            f"{total} += 2 * tw.dot(first, {right}, tf32=True)",
            f"{total} += tw.cast(a.load((m, k), (BM, BN)), S)",
            f"x = {left}\n{total} = tw.dot(x, {right}, {total}, tf32=True) + tw.cast(x[:, :1], S)",
            f"{total} = tw.dot({self._narrow(total)}, {square}, tf32=True)",
        ]
        text = self.random.choice(forms)
        if self.chance(0.2):
            condition = self.random.choice(["k // BK % 2 == 0", "rows[k // BK % 4] > 1", "tw.max(total) > 3"])
            text = f"if {condition}:\n{indent(text)}"
        if "decided" in text:
            text = f"decided = tw.cast(tw.max(total), tw.int32) % 2 * 16\n{text}"
        return text

    def _loop(self):
        body = [self._statement() for _ in range(self.random.choice([1, 1, 1, 2]))]
        if self.writes:
            target = "twin" if self.is_twice else "a"
            body += ["tw.barrier()", f"{target}.store((m, k + BK), {self._narrow('total')})", "tw.barrier()"]
        if self.chance(0.15):
            stop = self.random.choice(["k >= 2 * BK", "rows[k // BK % 4] == 0", "tw.max(total) > 20"])
            body.insert(self.random.randint(0, 1), f"if {stop}:\n    break")
        text = "\n".join(body)
        heads = ["for k in range(0, trips * BK, BK):"] * 6 + [
            "for k in tw.range(0, trips * BK, BK, unroll=2):",
            "for k in tw.static_range(0, 3 * BK, BK):",
            "for k in range((trips - 1) * BK, -1, -BK):",
        ]
        if self.chance(0.2):
            return f"k = 0\nwhile k < trips * BK:\n{indent(text)}\n    k += BK"
        return f"{self.random.choice(heads)}\n{indent(text)}"

    def _source(self):
        loops = "\n".join(self._loop() for _ in range(self.random.choice([1, 1, 1, 2])))
        lines = ["total, second = tw.zeros((BM, BN), S), tw.zeros((BM, BN), S)"]
        lines += ["picked = rows.load(m, BM)"] * ("picked" in loops)
        lines += ["first = a.load((m, 0), (BM, BK))"] * ("first" in loops)
        lines += [loops, f"out.store((m, {self.random.choice([0] * 6 + [-8, 1])}), total + second)"]
        body = "\n".join(lines)
        if self.has_outer_loop:
            start, step = "tw.program_id() * BM", "tw.num_programs() * BM"
            body = f"for m in range({start}, out.shape[0], {step}):\n{indent(body)}"
        else:
            body = f"m = tw.program_id() * BM\n{body}"
        body = "fixed = c.load((0, 0), (BN, BN))\n" * ("fixed" in body) + body
        return (
            f"BM, BN, BK = {self.m}, {self.n}, {self.k}\n\n"
            f"def run(a, twin, b, c, rows, out, trips):\n{indent(body)}\n"
        )

    def arguments(self, allows_reversed):
        """New arrays, with the same contents each time."""
        choices, numbers = random.Random(self.seed + 1), np.random.default_rng(self.seed)
        trips = choices.choice([0, 1, 2, 3, 3, 4, 5, 7])
        height = self.m * (self.blocks + self.has_outer_loop) - choices.choice([0, 0, 5])
        depth = max(trips * self.k - choices.choice([0, 0, 16, 7]), 0)

        def matrix(rows, columns, dtype=self.dtype, is_written=False):
            order = choices.choice(ORDERS)
            if order == "transposed":
                rows, columns = columns, rows
            start, width = int(order == "shifted"), columns + -columns % 16 + 16 * (order != "dense")
            whole = numbers.integers(-1, 2, (rows, columns if order == "tight" else width)).astype(dtype)
            view = whole[:, start : start + columns]
            if order == "reversed" and allows_reversed:
                return flipped(whole)[:, :columns]
            if order == "repeated" and not is_written and rows:
                return np.broadcast_to(view[0], view.shape)
            return view.T if order == "transposed" else view

        a = matrix(height, depth, is_written=self.writes)
        rows = numbers.integers(0, 4, height).astype(np.int32)
        rows[4:] = numbers.integers(-1, height + 1, height - 4)
        out = matrix(height, self.n - choices.choice([0, 0, 0, 4, 3]), self.sum_dtype, is_written=True)
        return a, a, matrix(depth, self.n), matrix(self.n + 2, self.n), rows, out, trips

    @property
    def sum_dtype(self):
        return np.int32 if self.dtype == np.int8 else np.float32

    def expected(self, allows_reversed):
        *arrays, trips = self.arguments(allows_reversed)
        for block in range(self.blocks):
            scope = {"tw": numpy_language(block, self.blocks), "S": None, "T": None}
            exec(self.source, scope)
            scope["run"](*map(NumpyTensor, arrays), trips)
        return arrays

    def kernel(self, folder):
        path = Path(folder, f"loop_{self.seed}.py")
        types = f"S, T = tw.{np.dtype(self.sum_dtype).name}, tw.{self.dtype.name}"
        path.write_text(f"import tilewright as tw\n{types}\n{self.source}")
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return tw.kernel(**self.options)(module.run)


def flipped(array):
    """The same contents, with a negative stride."""
    return array[::-1].copy()[::-1]


def indent(text):
    return textwrap.indent(text, "    ")
