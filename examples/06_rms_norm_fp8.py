"""Lesson 6: RMS norm fused with quantisation to fp8, with a scale for each group of 128.

A reshape splits the row into groups, and a cast to fp8 saturates. A tuple or a dataclass can be passed
as one argument, with fields for compile time and for run time.

    python examples/06_rms_norm_fp8.py
"""

from typing import NamedTuple

import ml_dtypes
import numpy as np
from running import run

import tilewright as tw

GROUP = 128


def quantise(row: tw.Tile, dtype: tw.DType) -> tuple[tw.Tile, tw.Tile]:
    """Returns values in `dtype`, and the scale by which each group of them is to be multiplied."""
    groups = row.reshape(-1, GROUP)
    scales = tw.maximum(tw.max(abs(groups), axis=1), 1e-10) * (1 / dtype.max)
    return (groups * (1 / scales)[:, None]).to(dtype).reshape(row.shape), scales


class Settings(NamedTuple):
    width: tw.constexpr[int]  # Compiled in.
    epsilon: float = 1e-6  # Passed at each launch.


@tw.kernel
def rms_norm_fp8(
    x: tw.Tensor, weight: tw.Tensor, out: tw.Tensor, scales: tw.Tensor, settings: Settings
) -> None:
    i = tw.program_id()
    row = x[i].load(0, settings.width).to(tw.float32)
    row *= tw.rsqrt(tw.sum(row * row) / settings.width + settings.epsilon) * weight.load(0, settings.width)
    out[i], scales[i] = quantise(row, out.dtype)


def main() -> None:
    random = np.random.default_rng(0)
    x = random.standard_normal((9, 3072)).astype(ml_dtypes.bfloat16)
    weight = random.standard_normal(3072).astype(ml_dtypes.bfloat16)
    out = np.zeros(x.shape, ml_dtypes.float8_e4m3fn)
    scales = np.zeros((9, 3072 // GROUP), np.float32)
    run(rms_norm_fp8, len(x), x, weight, out, scales, Settings(width=3072))

    wide = x.astype(np.float64)
    expected = wide / np.sqrt((wide * wide).mean(1, keepdims=True) + 1e-6) * weight.astype(np.float64)
    np.testing.assert_allclose(scales, abs(expected).reshape(9, -1, GROUP).max(2) / 448, rtol=1e-5)
    # e4m3 has 3 bits after the point, and steps of 2^-9 near zero.
    unscaled = expected / scales.repeat(GROUP, axis=1)
    np.testing.assert_allclose(out.astype(np.float64), unscaled, rtol=2**-4, atol=2**-10)
    print("The quantised norm is within half a step of numpy's.")


if __name__ == "__main__":
    main()
