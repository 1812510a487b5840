"""Compiles a layout conversion to a cubin and runs it: on the GPU if there is one, and in the simulator.

The kernel in convert.mlir loads a tile as a tensor core would hold it, converts it to a layout that runs down
the columns, and stores it again. So its output must equal its input, bit for bit.
"""

import sys
import time
from pathlib import Path

import numpy as np

import tilewright as tw

TILES = 4


def has_gpu() -> bool:
    try:
        import torch
    except ImportError:
        return False
    return torch.cuda.is_available()


def gpu_target() -> str:
    import torch

    capability = torch.cuda.get_device_capability()
    return {(9, 0): "sm_90a", (10, 0): "sm_100a"}.get(capability, "sm_80")


def check(where: str, x: np.ndarray, z: np.ndarray) -> None:
    if x.tobytes() != z.tobytes():
        sys.exit(f"{where}: the output differs from the input")
    print(f"{where}: an exact copy of {TILES} tiles of random bits")


def main() -> None:
    compile_kernel, target = tw.compile, gpu_target() if has_gpu() else "sm_90a"  # Loads the compiler.
    start = time.perf_counter()
    kernel = compile_kernel(Path(__file__).with_name("convert.mlir"), target)
    print(
        f"Compiled to a cubin of {len(kernel.asm['cubin'])} bytes in {time.perf_counter() - start:.2f} s.\n"
    )
    print(kernel.explain(), end="\n\n")

    x = np.random.default_rng(0).integers(2**16, size=(TILES, 128, 128), dtype=np.uint16).view(np.float16)
    z = np.zeros_like(x)
    report = kernel.simulate[TILES](x, z)
    check("Simulator", x, z)
    print(f"Simulator: no race, {report.bank_conflicts} bank conflicts")

    if not has_gpu():
        print("GPU: none found by torch, so the kernel was only simulated")
        return
    import torch

    result = torch.zeros(x.shape, dtype=torch.float16, device="cuda")
    kernel[TILES](torch.from_numpy(x).cuda(), result)
    check(torch.cuda.get_device_name(), x, result.cpu().numpy())


if __name__ == "__main__":
    main()
