"""Times pipelined copies and a TMA transpose of 512 MB beside a plain device copy, and a launch with three
descriptors beside Triton's.

    python benchmarks/copies.py [--sweep] [--compile-only]
"""

import argparse
import itertools
from functools import partial
from typing import NamedTuple

import numpy as np
from timing import card, gpu_seconds, host_seconds, in_processes, print_table

import tilewright as tw

SIDE = 16384  # A square of 16-bit elements takes 512 MB.
ROW_MAJOR = tw.SwizzledLayout(1, 1, 1, (1, 0))


class Config(NamedTuple):
    """Each block moves `trips` tiles through a ring of `stages`. Only the transpose may move just one."""

    kind: str
    rows: int
    columns: int
    stages: int
    trips: int
    warps: int


def corner(x, shape, trips, trip):
    """The position of a block's tile."""
    tile, across = tw.program_id() * trips + trip, tw.cdiv(x.shape[1], shape[1])
    return tile // across * shape[0], tile % across * shape[1]


@tw.kernel
def async_copy(x, out, shape: tw.constexpr, stages: tw.constexpr, trips: tw.constexpr):
    ring, at = tw.Pipeline(stages, tile=(shape, x.dtype)), partial(corner, x, shape, trips)
    for i, stage in ring.stream(trips, lambda i, stage: tw.async_load(x, at(i), stage.tile, cache="global")):
        out.store(at(i), stage.tile.load())


@tw.kernel
def tma_copy(x, out, shape: tw.constexpr, stages: tw.constexpr, trips: tw.constexpr):
    ring, at = tw.Pipeline(stages, tile=(shape, x.dtype, ROW_MAJOR)), partial(corner, x, shape, trips)
    for i, stage in ring.stream(trips, lambda i, stage: tw.tma_load(x, at(i), stage.tile)):
        tw.tma_store(out, at(i), stage.tile)
        tw.store_wait()


@tw.kernel
def bulk_copy(x, out, shape: tw.constexpr, stages: tw.constexpr, trips: tw.constexpr):
    ring, size = tw.Pipeline(stages, tile=(shape, x.dtype, ROW_MAJOR)), shape[0] * shape[1]
    first = tw.program_id() * trips
    for i, stage in ring.stream(trips, lambda i, stage: tw.bulk_load(x.ptr + (first + i) * size, stage.tile)):
        tw.bulk_store(out.ptr + (first + i) * size, stage.tile)
        tw.store_wait()


@tw.kernel
def tma_transpose(x, out, shape: tw.constexpr, stages: tw.constexpr, trips: tw.constexpr):
    """Goes through `out` in order, since scattered writes cost more than scattered reads."""
    ring, at = tw.Pipeline(stages, tile=(shape[::-1], x.dtype)), partial(corner, out, shape, trips)
    turned = tw.shared(shape, x.dtype)
    for i, stage in ring.stream(trips, lambda i, stage: tw.tma_load(x, at(i)[::-1], stage.tile)):
        tile = stage.tile.T.load()
        tw.store_wait()
        turned.store(tile)
        tw.tma_store(out, at(i), turned)


KERNELS = {"cp.async": async_copy, "TMA": tma_copy, "bulk": bulk_copy, "TMA transpose": tma_transpose}
CHOSEN = [
    Config("cp.async", 1, 1024, 2, 2, 4),
    Config("TMA", 1, 2048, 4, 4, 1),
    Config("bulk", 1, 1024, 2, 2, 1),
    Config("TMA transpose", 128, 128, 2, 1, 4),
]
SHAPES = {
    "cp.async": [(1, 1024), (1, 2048), (1, 4096), (1, 8192)],
    "TMA": [(4, 256), (8, 256), (16, 256), (32, 256), (4, 1024), (1, 2048), (1, 4096)],
    "bulk": [(1, 1024), (1, 2048), (1, 4096), (1, 8192), (1, 16384)],
    "TMA transpose": [(64, 64), (64, 128), (128, 64), (128, 128), (64, 256), (256, 64)],
}


def sweep() -> list[Config]:
    return [
        Config(kind, *shape, stages, trips, warps)
        for kind, shapes in SHAPES.items()
        for shape, (stages, trips) in itertools.product(shapes, [(2, 1), (2, 2), (3, 4), (4, 4), (4, 16)])
        for warps in {"cp.async": (4, 8), "TMA transpose": (4, 8)}.get(kind, (1,))
        if trips > 1 or kind == "TMA transpose"
    ]


def build(config: Config) -> tw.Kernel:
    like = np.zeros((16, 16), np.int16)
    shape = config.rows, config.columns
    kernel = KERNELS[config.kind].compile(
        like, like, shape, config.stages, config.trips, num_warps=config.warps
    )
    assert kernel.asm["cubin"]
    return kernel


def time_copies(kernels: dict[Config, tw.Kernel], rounds: int) -> list[Config]:
    """Prints a table, and returns the fastest of each kind."""
    import torch

    x = torch.randint(-(2**15), 2**15, (SIDE, SIDE), dtype=torch.int16, device="cuda")
    out, transposed = torch.empty_like(x), x.T.contiguous()
    contenders = {None: lambda: out.copy_(x)}
    for config, kernel in kernels.items():
        contenders[config] = kernel.bind(x.numel() // (config.rows * config.columns * config.trips), x, out)
        out.zero_()
        contenders[config]()
        assert torch.equal(out, transposed if "transpose" in config.kind else x), f"{config} is wrong"
    seconds = gpu_seconds(contenders, rounds=rounds, calls=5)
    rows = [
        [*(config or ["device copy", *[""] * 5]), f"{2e-9 * x.nbytes / time:.0f}", seconds[None] / time]
        for config, time in seconds.items()
    ]
    print_table([*Config._fields, "GB/s", "of a device copy"], rows)
    return [min((config for config in kernels if config.kind == kind), key=seconds.get) for kind in KERNELS]


@tw.kernel
def add(x, y, out):
    ring = tw.Pipeline(1, x=((64, 64), x.dtype), y=((64, 64), y.dtype))
    with ring.produce() as stage:
        tw.tma_load(x, (0, 0), stage.x)
        tw.tma_load(y, (0, 0), stage.y)
    stage = ring.wait()
    stage.x.store(stage.x.load() + stage.y.load())
    tw.tma_store(out, (0, 0), stage.x)


def time_launches() -> None:
    import torch
    import triton
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def triton_add(x, y, out):
        out.store([0, 0], x.load([0, 0]) + y.load([0, 0]))

    tensors = x, y, out = [torch.randn(64, 64, dtype=torch.float16, device="cuda") for _ in range(3)]
    ready, compiled = [TensorDescriptor.from_tensor(t, [64, 64]) for t in tensors], add.compile(*tensors)
    contenders = {
        "Triton, descriptors made beforehand": lambda: triton_add[(1,)](*ready),
        "Triton, from tensors": lambda: triton_add[(1,)](
            *(TensorDescriptor.from_tensor(t, [64, 64]) for t in tensors)
        ),
        "tw.kernel, from tensors": lambda: add[(1,)](x, y, out),
        "tw.Kernel, from tensors": lambda: compiled[(1,)](x, y, out),
        "bound": compiled.bind(1, x, y, out),
    }
    for name, launch in contenders.items():
        out.fill_(torch.nan)
        launch()
        assert torch.equal(out, x + y), f"{name} gave a wrong result"
    seconds = host_seconds(contenders)
    peer = next(iter(seconds.values()))
    rows = [[name, f"{1e6 * time:.2f}", time / peer] for name, time in seconds.items()]
    print_table(["launch with three descriptors", "microseconds", "over Triton's best"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sweep", action="store_true", help="first try many tiles and depths, and take the best"
    )
    parser.add_argument("--compile-only", action="store_true", help="needs no GPU")
    options = parser.parse_args()
    configs = sweep() if options.sweep else CHOSEN
    kernels = dict(zip(configs, in_processes(build, configs), strict=True))
    if not options.compile_only:
        print(card())
        chosen = time_copies(kernels, rounds=3) if options.sweep else CHOSEN
        time_copies({config: kernels[config] for config in chosen}, rounds=21)
        time_launches()


if __name__ == "__main__":
    main()
