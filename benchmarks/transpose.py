"""Times a 16384x16384 f16 transpose beside a plain device copy, and beside Triton on the same IR.

The kernel loads a tile along its rows, converts it, and stores it along its columns.

    python benchmarks/transpose.py [--sweep]
"""

import argparse
import itertools
from typing import NamedTuple

import torch
from pairs import triton_compile
from timing import card, gpu_seconds, in_processes, print_table

import tilewright as tw

SIZE = 16384


class Config(NamedTuple):
    rows: int
    columns: int
    warps: int
    band: int  # Consecutive blocks go down this many tiles before they move right.


BEST = Config(rows=128, columns=128, warps=32, band=128)
SWEEP = [
    Config(rows, columns, rows * columns // (32 * per_thread), band)
    for rows, columns in [(64, 64), (64, 128), (128, 64), (128, 128), (256, 64)]
    for per_thread, band in itertools.product([16, 32, 64], [1, 8, SIZE // rows])
]


def offsets(name: str, layout: str, config: Config, strides: tuple[int, int]) -> str:
    """IR that defines `%name`, the offset of each element of the tile from its first."""
    tile = f"tensor<{config.rows}x{config.columns}xi32, {layout}>"
    lines = []
    for axis, (extent, stride) in enumerate(zip(config[:2], strides, strict=True)):
        line = f"tensor<{extent}xi32, #ttg.slice<{{dim = {1 - axis}, parent = {layout}}}>>"
        flat = f"tensor<{f'{extent}x1' if axis == 0 else f'1x{extent}'}xi32, {layout}>"
        v = f"%{name}{axis}"
        lines += [
            f"{v}_range = tt.make_range {{start = 0 : i32, end = {extent} : i32}} : {line}",
            f"{v}_index = tt.expand_dims {v}_range {{axis = {1 - axis} : i32}} : {line} -> {flat}",
            f"{v}_stride = arith.constant dense<{stride}> : {flat}",
            f"{v}_offset = arith.muli {v}_index, {v}_stride : {flat}",
            f"{v} = tt.broadcast {v}_offset : {flat} -> {tile}",
        ]
    return "\n    ".join([*lines, f"%{name} = arith.addi %{name}0, %{name}1 : {tile}"])


def transpose_kernel(config: Config, size: int = SIZE) -> str:
    """Takes (in, out), and a grid of (band, tiles across, bands)."""
    rows, columns, warps, band = config
    tile, pointer = f"{rows}x{columns}", "!tt.ptr<f16>"
    return f"""
#rows = #ttg.blocked<{{sizePerThread = [1, 8], threadsPerWarp = [{256 // columns}, {columns // 8}],
                      warpsPerCTA = [{warps}, 1], order = [1, 0]}}>
#columns = #ttg.blocked<{{sizePerThread = [8, 1], threadsPerWarp = [{rows // 8}, {256 // rows}],
                         warpsPerCTA = [1, {warps}], order = [0, 1]}}>
!from = tensor<{tile}x{pointer}, #rows>
!to = tensor<{tile}x{pointer}, #columns>
module attributes {{"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = {warps} : i32, ttg.target = "cuda:90",
                   "ttg.threads-per-warp" = 32 : i32}} {{
  tt.func public @transpose(%in: {pointer} {{tt.divisibility = 16 : i32}},
                            %out: {pointer} {{tt.divisibility = 16 : i32}}) {{
    %size = arith.constant {size} : i32
    %rows = arith.constant {rows} : i32
    %columns = arith.constant {columns} : i32
    %band = arith.constant {band} : i32
    %x = tt.get_program_id x : i32
    %y = tt.get_program_id y : i32
    %z = tt.get_program_id z : i32
    %above = arith.muli %z, %band : i32
    %down = arith.addi %above, %x : i32
    %top = arith.muli %down, %rows : i32
    %left = arith.muli %y, %columns : i32

    {offsets("read", "#rows", config, (size, 1))}
    %in_row = arith.muli %top, %size : i32
    %in_start = arith.addi %in_row, %left : i32
    %in_first = tt.addptr %in, %in_start : {pointer}, i32
    %in_base = tt.splat %in_first : {pointer} -> !from
    %from = tt.addptr %in_base, %read : !from, tensor<{tile}xi32, #rows>
    %tile = tt.load %from : !from

    %turned = ttg.convert_layout %tile : tensor<{tile}xf16, #rows> -> tensor<{tile}xf16, #columns>

    {offsets("write", "#columns", config, (1, size))}
    %out_row = arith.muli %left, %size : i32
    %out_start = arith.addi %out_row, %top : i32
    %out_first = tt.addptr %out, %out_start : {pointer}, i32
    %out_base = tt.splat %out_first : {pointer} -> !to
    %to = tt.addptr %out_base, %write : !to, tensor<{tile}xi32, #columns>
    tt.store %to, %turned : !to
    tt.return
  }}
}}
"""


def grid_of(config: Config, size: int = SIZE) -> tuple[int, int, int]:
    return config.band, size // config.columns, size // (config.rows * config.band)


def compile_both(config: Config) -> tw.Kernel:
    triton_compile(transpose_kernel(config))  # It waits in Triton's cache.
    return tw.compile(transpose_kernel(config))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sweep", action="store_true", help="try other tiles, warp counts and orders")
    configs = SWEEP if parser.parse_args().sweep else [BEST]
    kernels = in_processes(compile_both, configs)

    print(card())
    x = torch.randn(SIZE, SIZE, dtype=torch.float16, device="cuda")
    z, expected = torch.empty_like(x), x.T.contiguous()
    table = []
    for config, kernel in zip(configs, kernels, strict=True):
        ours, triton = (k[grid_of(config)] for k in (kernel, triton_compile(transpose_kernel(config))))
        for launch in (ours, triton):
            z.fill_(torch.nan)
            launch(x, z)
            assert torch.equal(z, expected), f"wrong result with {config}"
        contenders = {
            "copy": lambda: z.copy_(x),
            "ours": lambda launch=ours: launch(x, z),
            "Triton": lambda launch=triton: launch(x, z),
        }
        seconds = gpu_seconds(contenders, rounds=3 if len(configs) > 1 else 15, calls=5)
        rates = [f"{2 * x.nbytes / seconds[name] / 1e9:.0f}" for name in contenders]
        table.append([*config, *rates, seconds["copy"] / seconds["ours"]])
    header = [*Config._fields, "copy GB/s", "ours GB/s", "Triton GB/s", "ours over copy"]
    print_table(header, sorted(table, key=lambda row: row[-1]))


if __name__ == "__main__":
    main()
