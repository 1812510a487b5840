"""Exact products and guarded outputs, for the tests of epilogues."""

import ml_dtypes
import numpy as np

import tilewright as tw

bf16 = ml_dtypes.bfloat16
GUARD = 77


def integers(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def guarded(shape, dtype, margin=16):
    """An output within a larger array, and a check that nothing around it has changed."""
    whole = np.full((*shape[:-2], shape[-2] + 2, shape[-1] + 2 * margin), GUARD, dtype)
    view = whole[..., 1:-1, margin : margin + shape[-1]]

    def contents():
        values, view[...] = view.copy(), GUARD
        assert (whole == GUARD).all()
        return values

    return view, contents


def pack(bits, axis=-1):
    return np.packbits(bits, axis, bitorder="little")


def run(device, a, b, build, *arrays, **keywords):
    """`build` makes the tree from the arrays, once they are on the device."""

    def gemm(a, b, arrays, **keywords):
        return tw.ops.gemm(a, b, epilogue=build and build(*arrays), **keywords)

    return device.call(
        gemm, a, b, arrays, **{"out_dtype": None if "out" in keywords else np.float32, **keywords}
    )


def problem(m, n, k=32, batch=()):
    a, b = integers(*batch, m, k, dtype=bf16), integers(k, n, dtype=bf16, seed=1)
    return a, b, a.astype(float) @ b.astype(float)
