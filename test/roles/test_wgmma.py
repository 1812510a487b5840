"""wgmma in every form, against a float64 product."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.testing import Device

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def small_integers(shape, dtype, seed):
    """Every type holds these exactly, and so their sums are exact too."""
    low = 0 if np.dtype(dtype).kind == "u" else -3
    high = 256 if np.dtype(dtype).kind == "u" else 4
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def check_product(device, kernel, m, n, k, a_type=np.float16, b_type=None, sum_type=np.float32, **keywords):
    a, b = small_integers((m, k), a_type, 1), small_integers((k, n), b_type or a_type, 2)
    out = np.full((m, n), 99, sum_type)
    device.run(kernel, 1, a, b, out, m, n, k, **keywords)
    np.testing.assert_array_equal(out, a.astype(np.float64) @ b.astype(np.float64))


def core_matrices(rows, columns, itemsize):
    """The unswizzled layout that wgmma reads: blocks of 8 rows of 16 bytes."""
    width = 16 // itemsize
    bases = [[0, 1 << i] for i in range(width.bit_length() - 1)] + [[1, 0], [2, 0], [4, 0]]
    bases += [[0, 1 << i] for i in range(width.bit_length() - 1, columns.bit_length() - 1)]
    return tw.SharedLinearLayout(bases + [[1 << i, 0] for i in range(3, rows.bit_length() - 1)])


def staged(x, shape, swizzle, flip=False):
    """A buffer that holds `x`, contiguous along its last dimension or, with `flip`, its first."""
    if flip:
        return staged(x.T, shape[::-1], swizzle).T
    layout = tw.MmaSharedLayout(swizzle, x.dtype.bits) if swizzle else core_matrices(*shape, x.dtype.itemsize)
    buffer = tw.shared(shape, x.dtype, layout=layout)
    buffer.store(x.load((0, 0), shape))
    return buffer


@tw.kernel
def product(
    a,
    b,
    out,
    m: tw.constexpr,
    n: tw.constexpr,
    k: tw.constexpr,
    swizzle: tw.constexpr = 128,
    a_form="k",
    b_form="k",
    layout=None,
):
    left = a.load((0, 0), (m, k)) if a_form == "registers" else staged(a, (m, k), swizzle, a_form == "m")
    acc = tw.wgmma(left, staged(b, (k, n), swizzle, b_form == "k"), dtype=out.dtype)
    out.store((0, 0), tw.wgmma_wait(acc if layout is None else tw.pin(acc, layout)))


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize(("a_form", "b_form"), [("k", "k"), ("m", "n"), ("registers", "n")])
def test_every_swizzle_and_major_order(device, swizzle, a_form, b_form):
    check_product(device, product, 64, 128, 128, swizzle=swizzle, a_form=a_form, b_form=b_form)


@pytest.mark.parametrize(
    ("m", "n", "warps"),
    [(64, 8, 4), (64, 24, 4), (128, 176, 8), (256, 32, 4), (192, 40, 4), (256, 16, 16), (64, 320, 8)],
)
def test_shapes(device, m, n, warps):
    check_product(device, product, m, n, 32, swizzle=64, num_warps=warps)


@pytest.mark.gpu
@pytest.mark.parametrize("n", range(8, 257, 8))
def test_every_width_on_the_gpu(n):
    check_product(Device(is_gpu=True), product, 64, n, 16, swizzle=32)


@pytest.mark.parametrize("a_form", ["k", "registers"])
@pytest.mark.parametrize(
    ("a_type", "b_type", "sum_type"),
    [
        (BF16, BF16, np.float32),
        (np.float16, np.float16, np.float16),
        (np.float32, np.float32, np.float32),
        (E4M3, E5M2, np.float32),
        (E5M2, E4M3, np.float16),
        (np.int8, np.int8, np.int32),
        (np.uint8, np.int8, np.int32),
    ],
)
def test_types(device, a_type, b_type, sum_type, a_form):
    check_product(device, product, 64, 40, 64, a_type, b_type, sum_type, swizzle=64, a_form=a_form)


@pytest.mark.parametrize("a_form", ["m", "registers"])
@pytest.mark.parametrize(
    "warp_bases",
    [[[0, 32], [64, 0]], [[64, 0], [0, 8]], [[0, 0], [0, 16]]],
    ids=["across first", "narrow stripes", "copies"],
)
def test_any_accumulator_layout_that_fits(device, warp_bases, a_form):
    split = [basis for basis in warp_bases if any(basis)]
    registers = [b for b in ([0, 16], [64, 0], [8, 0], [0, 32], [0, 1], [0, 8]) if b not in split]
    layout = tw.LinearLayout(
        registers, [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], [[16, 0], [32, 0], *warp_bases]
    )
    check_product(device, product, 128, 64, 16, swizzle=32, a_form=a_form, layout=layout, num_warps=16)


@tw.kernel
def by_slices(a, b, out, m: tw.constexpr, n: tw.constexpr, k: tw.constexpr, b_form):
    """Takes slices at run-time positions, restarts by a flag, and keeps two accumulators in flight."""
    ring = tw.shared((m, k), a.dtype, slots=2)
    ring[1].store(a.load((0, 0), (m, k)))
    right = staged(b, (k, n), 128, b_form == "k")
    first = second = tw.full((64, n // 2), 7, tw.float32)
    for row in range(0, out.shape[0], 64):
        for depth in range(0, a.shape[1], 16):
            left = ring[a.shape[0] // m].slice((row, depth), (64, 16))
            first = tw.wgmma(left, right.slice((depth, 0), (16, n // 2)), first, accumulate=depth > 0)
            second = tw.wgmma(left, right.slice((depth, n // 2), (16, n // 2)), second, accumulate=depth > 0)
        first = tw.wgmma_wait(first, pending=1)
        out.store((row, 0), first)
        second = tw.wgmma_wait(second)
        out.store((row, n // 2), second)


@pytest.mark.parametrize("b_form", ["k", "n"])
def test_slices_slots_restart_and_two_in_flight(device, b_form):
    check_product(device, by_slices, 128, 64, 128, b_form=b_form)


@tw.kernel
def chained(a, b, out, m: tw.constexpr, n: tw.constexpr, k: tw.constexpr):
    right = staged(b, (k, n), 128)
    once = tw.wgmma_wait(tw.wgmma(staged(a, (m, k), 128), right))
    out.store((0, 0), tw.wgmma_wait(tw.wgmma(once.to(tw.float16), right)))


def test_an_accumulator_feeds_the_next_product_in_registers(device):
    a, b = small_integers((128, 64), np.float16, 1), small_integers((64, 64), np.float16, 2)
    out = np.zeros((128, 64), np.float32)
    device.run(chained, 1, a, b, out, 128, 64, 64, num_warps=8)
    np.testing.assert_array_equal(out, a.astype(np.float64) @ b @ b)
    assert "shfl.sync.bfly" not in chained.compile(a, b, out, 128, 64, 64, num_warps=8).asm["ptx"]


@tw.kernel
def hasty(a, b, out, pending: tw.constexpr, overwrite: tw.constexpr):
    left, right = staged(a, (64, 64), 128), staged(b, (64, 64), 128)
    acc = tw.wgmma(left, right)
    if overwrite == "early":
        left.store(0)
    acc = tw.wgmma_wait(acc, pending=pending)
    if overwrite == "late":
        left.store(0)
    out.store((0, 0), acc)


@pytest.mark.parametrize(
    ("pending", "overwrite", "complaint"), [(1, None, "accumulator|register"), (0, "early", "wgmma")]
)
def test_haste_is_reported_and_its_twin_passes(pending, overwrite, complaint):
    a, b = small_integers((64, 64), np.float16, 1), small_integers((64, 64), np.float16, 2)
    out = np.zeros((64, 64), np.float32)
    with pytest.raises(tw.sim.RaceError, match=complaint):
        hasty.simulate[1](a, b, out, pending, overwrite)
    hasty.simulate[1](a, b, out, 0, "late")
    np.testing.assert_array_equal(out, a.astype(np.float64) @ b)


def test_reading_a_result_with_no_wait_does_not_compile():
    @tw.kernel
    def unwaited(a, out):
        buffer = staged(a, (64, 64), 128)
        acc = tw.zeros((64, 64), tw.float32)
        for _ in range(a.shape[0]):
            acc = tw.wgmma(buffer, buffer, acc)
        tw.wgmma_wait()
        out.store((0, 0), acc)

    with pytest.raises(tw.CompileError, match="may still be in flight; pass it to wgmma_wait"):
        unwaited.compile(np.zeros((64, 64), np.float16), np.zeros((64, 64), np.float32))


def test_the_user_hears_when_ptxas_serialises():
    a, out = np.zeros((64, 64), np.float16), np.zeros((64, 64), np.float32)
    with pytest.warns(RuntimeWarning, match="C75"):
        hasty.compile(a, a, out, 1, None).asm["cubin"]


@tw.kernel
def streamed(a, b, out, m: tw.constexpr, n: tw.constexpr, k: tw.constexpr, form):
    """Each trip brings a new tile A, while the product that reads the last one may be in flight."""
    right, acc = staged(b, (k, n), 128), tw.zeros((m, n), tw.float32)
    ahead = a.load((0, 0), (m, 16))
    for depth in range(0, a.shape[1], 16):
        left = ahead if form == "carried" else a.load((0, depth), (m, 16))
        acc = tw.wgmma(left, right.slice((depth, 0), (16, n)), acc)
        if form == "carried":
            ahead = a.load((0, depth + 16), (m, 16))
        if form != "never waits":
            tw.wgmma_wait(pending=0 if form == "waits" else 1)
    out.store((0, 0), tw.wgmma_wait(acc))


@pytest.mark.parametrize(
    ("form", "waits"), [("never waits", 2), ("one behind", 3), ("carried", 3), ("waits", 2)]
)
def test_a_tile_operand_outlives_its_product(device, form, waits):
    check_product(device, streamed, 64, 64, 64, form=form)
    a, out = np.zeros((64, 64), np.float16), np.zeros((64, 64), np.float32)
    assert streamed.compile(a, a, out, 64, 64, 64, form).asm["ptx"].count("wgmma.wait_group") == waits


def test_rows_that_no_swizzle_divides():
    @tw.kernel
    def narrow(a):
        tw.wgmma_wait(tw.wgmma(staged(a, (64, 64), 128), tw.shared((64, 24), a.dtype)))

    with pytest.raises(tw.CompileError, match=r"B has rows of 48 bytes.*store it with K innermost"):
        narrow.compile(np.zeros((64, 64), np.float16))


@tw.kernel(num_warps=16)
def three_consumers(a, out, n: tw.constexpr, registers: tw.constexpr = 160):
    """Each consumer holds 64 x 256 sums, in products of `n` columns."""
    left, right = tw.shared((64, 64), a.dtype), tw.shared((64, 256), a.dtype)

    def consume():
        for column in tw.static_range(0, 256, n):
            sums = tw.wgmma_wait(tw.wgmma(left, right[:, column : column + n]))
            out.store((64 * tw.role_index(), column), sums)

    tw.roles(tw.Role(consume, copies=3, registers=registers), tw.Role(lambda: None, registers=32))


def test_a_product_too_wide_for_the_registers():
    a, out = np.zeros((64, 64), np.float16), np.zeros((192, 256), np.float32)
    with pytest.raises(
        tw.CompileError, match=r"needs 154 registers.*starts with 128.*N = 128.*at most 12 warps"
    ):
        three_consumers.compile(a, out, 256).asm["cubin"]
    assert three_consumers.compile(a, out, 128).spill_bytes == 0
    with pytest.warns(RuntimeWarning) as caught:
        three_consumers.compile(a, out, 128, 48).asm["cubin"]
    assert any("raise the role's budget" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("form", ["added", "branched", "swapped"])
def test_the_next_tile_is_made_while_a_product_reads_the_last(device, form):
    @tw.kernel
    def products(a, b, out):
        right = staged(b, (64, 128), 128)
        total, left = tw.zeros((64, 128), tw.float32), a.load((0, 0), (64, 64))
        other = left + 1
        for step in range(a.shape[1] // 64):
            total = tw.wgmma(left, right, total)
            if form == "swapped":
                left, other = other, other + 1
            elif form == "added" or step >= 0:
                left = left + 1
            total = tw.wgmma_wait(total)
        out.store((0, 0), total)

    out = np.zeros((64, 128), np.float32)
    device.run(products, 1, np.ones((64, 256), np.float16), np.ones((64, 128), np.float16), out)
    np.testing.assert_array_equal(out, 64 * (1 + 2 + 3 + 4))


def test_a_tile_that_a_loop_does_not_change_is_packed_once(device):
    @tw.kernel
    def products(a, b, out, steps):
        right = staged(b, (32, 64), 128)
        left, total = a.load((0, 21), (64, 32)), tw.zeros((64, 64), tw.float32)
        for _ in range(steps):
            total = tw.wgmma(left, right, total)
        out.store((0, 0), tw.wgmma_wait(total))
        out.store((64, 0), left)

    a, b = small_integers((64, 75), np.float16, 1), small_integers((32, 64), np.float16, 2)
    out = np.zeros((128, 64), np.float32)
    device.run(products, 1, a, b, out, 3)
    np.testing.assert_array_equal(out[:64], 3 * (a[:, 21:53].astype(np.float32) @ b))
