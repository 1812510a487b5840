"""Arguments that are marked tw.dynamic, whose sizes and alignment cause no new compilation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import tilewright as tw

SHAPES = [(1, 1), (1, 7), (7, 1), (3, 2), (16, 16), (5, 12), (0, 4), (4, 0), (9, 15)]


@tw.kernel
def add(x: tw.dynamic, n: tw.dynamic[int], out):
    out.store((0, 0), x.load((0, 0), (16, 16)) + n)


def views(dtype=np.int16):
    """Of every size and alignment, with contiguous rows or not."""
    for start, (rows, columns) in enumerate(SHAPES):
        flat = np.arange(400, dtype=dtype)[start:]
        yield flat[: rows * columns].reshape(rows, columns)
        yield flat[: rows * 19].reshape(rows, 19)[:, :columns]


def padded(x):
    return np.pad(x, [(0, 16 - extent) for extent in x.shape])


def test_one_kernel_serves_all_sizes(device):
    out, kernels = np.zeros((16, 16), np.int32), set()
    for n, x in enumerate(views()):
        device.run(add, 1, x, n, out)
        np.testing.assert_array_equal(out, padded(x) + n)
        kernels.add(add.compile(x, n, out))
    assert len(kernels) == 1
    unmarked = tw.kernel(lambda x: None)
    assert len({unmarked.source(x) for x in views()}) > 5


def test_one_more_serves_all_other_strides(device):
    out, base, kernels = np.zeros((16, 16), np.int32), np.arange(600, dtype=np.int16).reshape(20, 30), set()
    for x in (base.T[:16, :9], base[1:4, ::2], base[:8, 1::3], np.broadcast_to(base[:5, :1], (5, 6))):
        device.run(add, 1, x, 1, out)
        np.testing.assert_array_equal(out, padded(x) + 1)
        kernels.add(add.compile(x, 1, out))
    assert len(kernels) == 1


def test_a_saved_kernel_takes_all_sizes(device, tmp_path):
    out = np.zeros((16, 16), np.int32)
    add.compile(np.zeros((16, 16), np.int16), 16, out).save(tmp_path / "add.twk")
    kernel = tw.Kernel.load(tmp_path / "add.twk")
    for n, x in enumerate(views()):
        device.run(kernel, 1, x, n, out)
        np.testing.assert_array_equal(out, padded(x) + n)
    with pytest.raises(ValueError, match=r"stride\[1\] = 16, but the kernel was compiled for 1"):
        kernel.simulate[1](np.zeros((16, 16), np.int16).T, 1, out)


@dataclass
class Pages:
    table: "tw.dynamic[tw.Tensor]"
    count: tw.dynamic
    values: tw.Tensor


class Sized(NamedTuple):
    data: tw.Tensor
    size: tw.constexpr[int]


@tw.kernel
def marked(
    fields=None,
    whole: tw.dynamic = None,
    raw: tw.dynamic[tw.pointer(tw.int16)] = None,
    optional: tw.dynamic[tw.Tensor] | None = None,
    unknown: "tw.dynamic[Missing]" = None,  # noqa: F821
):
    pass


@pytest.mark.parametrize(
    "arguments, is_same",
    [
        (lambda x, n: {"fields": Pages(x, n, None)}, True),
        (lambda x, n: {"fields": Pages(None, 0, x)}, False),
        (lambda x, n: {"whole": [x, {"n": n}, Sized(x, 3)]}, True),
        (lambda x, n: {"whole": Sized(x, n)}, False),
        (lambda x, n: {"raw": x}, True),
        (lambda x, n: {"optional": x, "unknown": n}, True),
    ],
    ids=["field", "other field", "all fields", "constexpr field", "pointer", "optional and text"],
)
def test_what_the_mark_covers(arguments, is_same):
    x = np.zeros(64, np.int16)
    first, second = (marked.compile(**arguments(*values)) for values in ((x, 16), (x[1:], 3)))
    assert (first is second) == is_same


def test_tma_checks_the_alignment_at_the_launch(device):
    @tw.kernel
    def fill(x: tw.dynamic):
        buffer = tw.shared((16, 16), x.dtype)
        buffer.store(tw.full((16, 16), 7, x.dtype))
        tw.tma_store(x, (0, 0), buffer)
        tw.store_wait()

    for rows, columns in ((16, 16), (3, 5)):
        whole = np.zeros((16, 16), np.float32)
        device.run(fill, 1, whole[:rows, :columns])
        np.testing.assert_array_equal(whole, padded(np.full((rows, columns), 7)))
    with pytest.raises(ValueError, match=r"'x'.*16"):
        device.run(fill, 1, whole[:, 1:])
    assert len(fill._variants) == 1
