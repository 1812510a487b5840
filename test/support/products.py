"""Operands, scales and checks for the tests of grouped and scaled products."""

import ml_dtypes
import numpy as np

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
GUARD = 48.0


def among_nans(random, shape, dtype, *, transposed=False, padding=None):
    """A view of random numbers, with NaNs on all sides. By default its rows are aligned to 16 bytes."""
    *batch, rows, columns = (*shape[:-2], shape[-1], shape[-2]) if transposed else shape
    padding = 16 + -columns % 16 if padding is None else padding
    view = np.full((*batch, rows + 2, columns + padding), np.nan, dtype)[..., 1:-1, :columns]
    view[...] = random.standard_normal(view.shape)
    return view.swapaxes(-1, -2) if transposed else view


def guarded(shape, dtype, *, transposed=False, padding=None):
    """An array full of GUARD, and a view of its middle."""
    *batch, rows, columns = (*shape[:-2], shape[-1], shape[-2]) if transposed else shape
    padding = 16 + -columns % 16 if padding is None else padding
    whole = np.full((*batch, rows + 2, columns + padding), GUARD, dtype)
    view = whole[..., 1:-1, :columns]
    return whole, view.swapaxes(-1, -2) if transposed else view


def scale_for(random, operand, form, *, is_a):
    """A scale of the form None, "one", "lines" or "blocks", and the float64 values of the scaled operand."""
    if form is None:
        return None, operand.astype(np.float64)
    *batch, rows, columns = operand.shape
    lines, blocks = ((1, columns), (1, 128)) if is_a else ((rows, 1), (128, 128))
    down, across = (max(n, 1) for n in {"one": (rows, columns), "lines": lines, "blocks": blocks}[form])
    least = form != "blocks"
    shape = *batch, max(-(-rows // down), least and not is_a), max(-(-columns // across), least and is_a)
    scale = among_nans(
        random, shape, np.float32, transposed=random.random() < 0.5, padding=int(random.integers(3))
    )
    scale[...] = random.uniform(0.25, 1.5, shape) * random.choice([-1, 1], shape)
    spread = scale.repeat(down, -2).repeat(across, -1)[..., :rows, :columns]
    return scale, operand.astype(np.float64) * spread


def assert_close(out, expected, depth, operand_type, gain=1.0):
    """Allows one rounding of the result, and those of a sum of `depth` products: fp8's keep fewer bits."""
    slack = gain * (2e-5 if np.dtype(operand_type).itemsize == 2 else 3e-3) * depth**0.5
    rounding = float(ml_dtypes.finfo(out.dtype).eps)
    np.testing.assert_allclose(out.astype(np.float64), expected, rtol=rounding, atol=slack + rounding / 64)


def assert_guarded(whole, view):
    view[...] = GUARD
    assert (whole == GUARD).all()


def swiglu(x):
    gate, up = np.split(x, 2, -1)
    return gate * (1 + np.tanh(gate / 2)) / 2 * up
