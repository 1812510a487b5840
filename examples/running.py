"""Lets the lessons run anywhere: on the GPU if there is one, and otherwise in the simulator."""

import functools
import importlib.util
import os
from typing import Any

import numpy as np


@functools.cache
def has_gpu() -> bool:
    if not os.path.exists("/dev/nvidiactl") or importlib.util.find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()


def run(kernel: Any, grid: Any, *args: Any, **keywords: Any) -> None:
    """Launches a kernel on contiguous numpy arrays, which it changes in place.

    Your own code would write `kernel[grid](*tensors)` or `kernel.simulate[grid](*arrays)`.
    """
    if not has_gpu():
        kernel.simulate[grid](*args, **keywords)
        return
    import torch

    arrays = {id(x): x for x in args if isinstance(x, np.ndarray)}
    # They travel as bytes, because torch takes no bfloat16 or fp8 from numpy.
    tensors = {
        key: torch.from_numpy(x.view(np.uint8)).cuda().view(getattr(torch, x.dtype.name))
        for key, x in arrays.items()
    }
    kernel[grid](*(tensors.get(id(x), x) for x in args), **keywords)
    for key, x in arrays.items():
        x.view(np.uint8)[...] = tensors[key].view(torch.uint8).cpu().numpy()
