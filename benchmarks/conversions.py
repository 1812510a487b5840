"""Times layout conversions beside Triton's, on the same IR.

Each kernel converts a tile there and back n times. It is timed at two values of n, and the difference is
the conversions' alone. Times are for one conversion of one block's tile: with one block on each SM, which
shows latency, and with the SMs full, which shows throughput.

    python benchmarks/conversions.py [--only classic p060 ...] [--json FILE] [--compile-only]
"""

import argparse
import json
import re
import sys
from collections import Counter
from math import prod
from pathlib import Path
from typing import Any

import torch
from pairs import PAIRS, kernel_text, round_trip_kernel, triton_compile
from timing import card, geomean, gpu_seconds, in_processes, print_table

import tilewright as tw

# Blocks for each SM, and the two trip counts. At the lower count, global memory is no bottleneck already.
# 48 blocks make whole waves at nearly every occupancy.
LOADS = {"one": (1, 256, 1280), "full": (48, 32, 96)}
COMPILERS = ("ours", "triton")
DTYPES = {
    "i1": torch.int8,
    "i8": torch.int8,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
}


def loop_opcodes(sass: str) -> Counter[str]:
    """Counts the instructions in the longest loop of `nvdisasm`'s text."""
    labels: dict[str, int] = {}
    opcodes: list[str] = []
    longest: list[str] = []
    for line in sass.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(opcodes)
        elif instruction := re.match(r"\s*/\*[0-9a-f]+\*/\s+(?:@!?U?P\w+\s+)?(\w+)", line):
            opcodes.append(instruction[1])
            if (branch := re.search(r"BRA.*`\((\.L\w+)\)", line)) and branch[1] in labels:
                longest = max(longest, opcodes[labels[branch[1]] :], key=len)
    return Counter(longest)


def kept_conversions(loop: Counter[str], moves: str) -> bool:
    """Whether the loop still moves data as far as the pair needs, so that there is something to time."""
    through_shared = bool((loop["STS"] or loop["STSM"]) and (loop["LDS"] or loop["LDSM"]))
    if moves == "warps":
        return through_shared and loop["BAR"] > 0
    return through_shared or loop["SHFL"] + loop["MOVM"] > 0


def compile_both(pair: dict[str, Any]) -> tuple[tw.Kernel, dict[str, Counter[str]]]:
    """Returns our kernel and both loops. Triton's kernel waits in its cache."""
    from tilewright.runtime._ptxas import disassemble

    text = kernel_text(round_trip_kernel, pair)
    kernel = tw.compile(text)
    sass = {"ours": kernel.asm["sass"], "triton": disassemble(triton_compile(text).asm["cubin"])}
    return kernel, {name: loop_opcodes(sass[name]) for name in COMPILERS}


def random_tiles(pair: dict[str, Any], count: int) -> torch.Tensor:
    size, dtype = count * prod(pair["shape"]), DTYPES[pair["dtype"]]
    if dtype.is_floating_point:
        return torch.randn(size, dtype=dtype, device="cuda")
    low, high = (0, 2) if pair["dtype"] == "i1" else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return torch.randint(low, high, (size,), dtype=dtype, device="cuda")


def measure(pair: dict[str, Any], kernel: tw.Kernel, load: str) -> dict[str, float]:
    """Nanoseconds for one conversion by each compiler. Raises AssertionError on a wrong result."""
    per_sm, few, many = LOADS[load]
    grid = (per_sm * torch.cuda.get_device_properties(0).multi_processor_count, 1, 1)
    launches = {"ours": kernel[grid], "triton": triton_compile(kernel_text(round_trip_kernel, pair))[grid]}
    x = random_tiles(pair, grid[0])
    z = torch.empty_like(x)
    for name, launch in launches.items():
        for trips in (3, many):
            z.fill_(7)
            launch(x, z, trips)
            assert torch.equal(x, z), f"{pair['id']}: {name} gave a wrong result after {trips} trips"
    contenders = {
        (name, trips): lambda launch=launch, trips=trips: launch(x, z, trips)
        for name, launch in launches.items()
        for trips in (few, many)
    }
    seconds = gpu_seconds(contenders, rounds=5, calls=1)
    conversions = 2 * (many - few) * per_sm
    return {name: 1e9 * (seconds[name, many] - seconds[name, few]) / conversions for name in COMPILERS}


def select(only: list[str]) -> list[dict[str, Any]]:
    """The pairs that cross lanes or warps. A round trip is the same from either end, so it is timed once."""
    chosen: dict[Any, dict[str, Any]] = {}
    for pair in PAIRS:
        wanted = not only or {pair["id"], pair["group"], "classic" if is_classic(pair) else "other"} & {*only}
        if wanted and pair["moves"] in ("lanes", "warps"):
            chosen.setdefault((frozenset((pair["src"], pair["dst"])), pair["dtype"], *pair["shape"]), pair)
    return list(chosen.values())


def is_classic(pair: dict[str, Any]) -> bool:
    return pair["group"] == "classic"


def speedup(result: dict[str, Any], load: str) -> float:
    return result[load]["triton"] / result[load]["ours"]


def report(results: list[dict[str, Any]]) -> None:
    print_table(
        ["pair", "group", "tile", "warps"]
        + [f"{load}: {column}" for load in LOADS for column in ("ours ns", "Triton ns", "speed")],
        [
            [r["id"], r["group"], "x".join(map(str, [*r["shape"], r["dtype"]])), r["num_warps"]]
            + [c for load in LOADS for c in (*(f"{r[load][n]:.1f}" for n in COMPILERS), speedup(r, load))]
            for r in results
        ],
    )
    summary = []
    for title, classic in (("classic", True), ("other", False)):
        group = [r for r in results if is_classic(r) == classic]
        for load in LOADS if group else ():
            times = [f"{geomean(r[load][name] for r in group):.1f}" for name in COMPILERS]
            worst = min(group, key=lambda r, load=load: speedup(r, load))
            speed = geomean(speedup(r, load) for r in group)
            summary.append([title, len(group), load, *times, speed, speedup(worst, load), worst["id"]])
    print_table(["pairs", "count", "SMs", "ours ns", "Triton ns", "speed (geomean)", "least", "at"], summary)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[], help="ids or groups of pairs, or 'other'")
    parser.add_argument("--json", type=Path, help="also write every figure and instruction count here")
    parser.add_argument("--compile-only", action="store_true", help="check the SASS only; needs no GPU")
    options = parser.parse_args()

    pairs = select(options.only)
    results, faults = [], []
    tw.compile  # Imported once, before the workers fork.  # noqa: B018
    for pair, (kernel, loops) in zip(pairs, in_processes(compile_both, pairs), strict=True):
        if lost := [name for name in COMPILERS if not kept_conversions(loops[name], pair["moves"])]:
            faults.append(f"{pair['id']}: no conversion is left in the loop of {' and '.join(lost)}")
        elif options.compile_only:
            print(pair["id"], f"{kernel.registers} registers", *(dict(loop) for loop in loops.values()))
        else:
            if not results:
                print(card())
            try:
                times = {load: measure(pair, kernel, load) for load in LOADS}
            except AssertionError as error:
                faults.append(str(error))
                continue
            resources = {"registers": kernel.registers, "shared_bytes": kernel.shared_bytes}
            results.append(pair | times | resources | {"loops": loops})
    if results:
        report(results)
    if options.json:
        options.json.write_text(json.dumps(results))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
