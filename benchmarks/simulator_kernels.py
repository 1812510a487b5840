"""Triton kernels that both the simulator and Triton's interpreter run.

As a script, with TRITON_INTERPRET=1, it prints the interpreter's processor time for each, as JSON.
"""

import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl


@triton.jit
def softmax(x, out, n, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    row = tl.load(x + tl.program_id(0) * n + columns, columns < n, -float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + tl.program_id(0) * n + columns, powers / tl.sum(powers, 0), columns < n)


@triton.jit
def transpose(x, out, n, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    tile = tl.load(x + rows[:, None] * n + columns[None, :])
    tl.store(out + columns[:, None] * n + rows[None, :], tile.T)


@triton.jit
def matmul(a, b, out, n, TILE: tl.constexpr, DEPTH: tl.constexpr, STEPS: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns, steps = tl.program_id(1) * TILE + tl.arange(0, TILE), tl.arange(0, DEPTH)
    left, right = a + rows[:, None] * n + steps[None, :], b + steps[:, None] * n + columns[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for _ in range(STEPS):  # With this numpy, the interpreter takes no run-time bound.
        total = tl.dot(tl.load(left), tl.load(right), total)
        left += DEPTH
        right += DEPTH * n
    tl.store(out + rows[:, None] * n + columns[None, :], total.to(tl.float16))


class Case(NamedTuple):
    """A launch on square inputs, an output, and their extent."""

    kernel: Any
    size: int
    dtype: type
    grid: tuple[int, ...]
    constants: dict[str, int]
    expected: Callable[..., Any]
    capability: int = 90
    stages: int = 1

    def arrays(self) -> list[Any]:
        count, random = 2 if self.kernel is matmul else 1, np.random.default_rng(0)
        inputs = [random.standard_normal((self.size, self.size)).astype(self.dtype) for _ in range(count)]
        return [*inputs, np.zeros_like(inputs[0])]

    def check(self, arrays: list[Any]) -> None:
        expected = self.expected(*(array.astype(np.float32) for array in arrays[:-1]))
        np.testing.assert_allclose(arrays[-1], expected, 2e-3, 1e-4 * np.abs(expected).max())

    def compile(self) -> Any:
        from triton.backends.compiler import GPUTarget

        *pointers, extent = [name for name in self.kernel.arg_names if name not in self.constants]
        pointer = "*fp16" if self.dtype is np.float16 else "*fp32"
        signature = dict.fromkeys(pointers, pointer) | {extent: "i32"}
        # As at a launch, Triton learns that each argument is a multiple of 16.
        facts = {(index,): [["tt.divisibility", 16]] for index in range(len(signature))}
        signature |= dict.fromkeys(self.constants, "constexpr")
        source = triton.compiler.ASTSource(self.kernel, signature, self.constants, facts)
        return triton.compile(source, GPUTarget("cuda", self.capability, 32), {"num_stages": self.stages})


def _softmax(x: Any) -> Any:
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


CASES = {
    "Triton's softmax, 1024 rows of 1024": Case(
        softmax, 1024, np.float32, (1024,), {"WIDTH": 1024}, _softmax
    ),
    "Triton's transpose, 2048^2": Case(transpose, 2048, np.float16, (32, 32), {"TILE": 64}, np.transpose),
    "Triton's mma.sync matmul, 512^3": Case(
        matmul, 512, np.float16, (8, 8), {"TILE": 64, "DEPTH": 32, "STEPS": 16}, np.matmul, capability=80
    ),
    "Triton's pipelined wgmma matmul, 1024^3": Case(
        matmul, 1024, np.float16, (8, 8), {"TILE": 128, "DEPTH": 64, "STEPS": 16}, np.matmul, stages=3
    ),
}


def interpret(case: Case) -> float:
    import torch

    arrays, times = case.arrays(), []
    for _ in range(2):
        start = time.process_time()
        case.kernel[case.grid](*map(torch.from_numpy, arrays), case.size, **case.constants)
        times.append(time.process_time() - start)
    case.check(arrays)
    return min(times)


if __name__ == "__main__":
    print(json.dumps({name: interpret(case) for name, case in CASES.items()}))
