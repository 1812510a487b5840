"""The layout pairs that the benchmarks share with the tests, and Triton as a compiler of the same text."""

import json
import runpy
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

DATA = Path(__file__).parents[1] / "test" / "data"
PAIRS = [json.loads(line) for line in (DATA / "conversions" / "pairs.jsonl").read_text().splitlines()]

_generators = runpy.run_path(str(DATA / "conversions" / "kernels.py"))
copy_kernel, round_trip_kernel = _generators["copy_kernel"], _generators["round_trip_kernel"]


def repeated_kernel(pair: dict[str, Any], times: int) -> str:
    """Loads, converts and stores that many times, with no loop."""
    kernel = _generators["_Kernel"](pair["shape"], pair["dtype"])
    for _ in range(times):
        kernel.store(kernel.convert(kernel.load("#src"), "#src", "#dst"), "#dst")
        kernel.start = kernel.emit(f"arith.addi {kernel.start}, %step : i32")
    return kernel.text(
        pair["num_warps"], pair["src"], pair["dst"], ", %step: i32 {tt.divisibility = 16 : i32}"
    )


def kernel_text(generator: Callable[..., str], pair: dict[str, Any]) -> str:
    return generator(pair["shape"], pair["dtype"], pair["num_warps"], pair["src"], pair["dst"])


def triton_compile(text: str) -> Any:
    """Compiles Triton's IR with Triton, for sm_90. That needs no GPU."""
    with tempfile.NamedTemporaryFile("w", suffix=".ttgir") as file:
        file.write(text)
        file.flush()
        return triton.compile(file.name, target=GPUTarget("cuda", 90, 32))
