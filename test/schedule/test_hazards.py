"""Loops in which a step of the scheduler must hold back, or the kernel would race, hang or not compile."""

import numpy as np
import pytest

import tilewright as tw
from benchmarks.kernels.plain import matmul
from support.decisions import decisions

TILE = (64, 64)


def arrays():
    a, b = np.random.default_rng(0).integers(-1, 2, (2, 64, 320)).astype(np.float16)
    return a, b.T.copy(), np.zeros(TILE, np.float32)


def agrees(device, kernel, **options):
    """Compares with the unscheduled kernel, and returns the scheduled one."""
    got, expected = arrays(), arrays()
    device.run(kernel, 1, *got, **options)
    device.run(kernel, 1, *expected, **options, schedule=False)
    assert expected[2].any()
    np.testing.assert_array_equal(got[2], expected[2])
    compiled = kernel.compile(*got, **options)
    assert not decisions(compiled, "schedule")
    return compiled


@tw.function
def narrow(x):
    return tw.cast(tw.clamp(x, -2, 2), tw.float16)


def test_a_buffer_that_only_some_iterations_fill(device):
    @tw.kernel
    def refilled(a, b, out):
        left, total = tw.shared(TILE, a.dtype), tw.zeros(TILE, tw.float32)
        for k in range(0, a.shape[1], 64):
            if k % 128 == 0:
                left.store(a.load((0, k), TILE))
            total = tw.dot(left.load(), b.load((k, 0), TILE), total)
        out.store((0, 0), total)

    agrees(device, refilled)


def test_a_buffer_that_is_filled_for_the_next_iteration(device):
    @tw.kernel
    def ahead(a, b, out):
        left, total = tw.shared(TILE, a.dtype), tw.zeros(TILE, tw.float32)
        for k in range(0, a.shape[1], 64):
            if k > 0:
                total = tw.dot(left, b.load((k, 0), TILE), total)
            left.store(a.load((0, k), TILE))
        out.store((0, 0), tw.dot(left, b.load((0, 0), TILE), total))

    agrees(device, ahead)


def test_a_chain_whose_last_operand_is_a_buffer_that_the_loop_writes(device):
    @tw.kernel
    def chain(a, b, out):
        values, total, first = tw.shared(TILE, a.dtype), tw.zeros(TILE, tw.float32), a.load((0, 0), TILE)
        for k in range(0, a.shape[1], 64):
            values.store(b.load((k, 0), TILE) * 2)
            total = tw.dot(narrow(first @ a.load((0, k), TILE)), values.load(), total)
        out.store((0, 0), total)

    agrees(device, chain)


@pytest.mark.parametrize("max_registers", [None, 255])
@pytest.mark.parametrize("stages", [1, 2])
def test_a_chain_that_loads_its_last_operand_first(device, stages, max_registers):
    @tw.kernel(num_stages=stages, max_registers=max_registers)
    def chain(a, b, out):
        total, first = tw.zeros(TILE, tw.float32), a.load((0, 0), TILE)
        for k in range(0, a.shape[1], 64):
            values = b.load((k, 0), TILE)
            total = tw.dot(narrow(first @ a.load((0, k), TILE)), values, total)
        out.store((0, 0), total)

    assert any("one iteration late" in text for text in decisions(agrees(device, chain), "loop")) == (
        stages > 1
    )


def test_a_branch_that_loads_a_tile_like_the_products(device):
    @tw.kernel(num_stages=2)
    def branching(a, b, out):
        total, extra, first = tw.zeros(TILE, tw.float32), tw.zeros(TILE, tw.float32), a.load((0, 0), TILE)
        for k in range(0, a.shape[1], 64):
            total = tw.dot(first, b.load((k, 0), TILE), total)
            if k != 64:
                extra += a.load((0, k), TILE)
        out.store((0, 0), total + extra)

    agrees(device, branching)


def test_a_transposed_tile_that_outlives_a_later_load(device):
    @tw.kernel(num_stages=2)
    def late(a, b, out):
        total, extra = tw.zeros(TILE, tw.float32), tw.zeros(TILE, tw.float32)
        for k in range(0, a.shape[1], 64):
            flipped = a.load((0, k), TILE).T
            extra += b.load((k, 0), TILE)
            total = tw.dot(a.load((0, k), TILE), b.load((k, 0), TILE), total)
            extra += flipped
        out.store((0, 0), total + extra)

    agrees(device, late)


@pytest.mark.filterwarnings("ignore:.*(spills|serial)")
@pytest.mark.parametrize(
    ("rows", "columns", "options", "has_wgmma"),
    [
        (64, 256, {"num_warps": 4}, True),
        (64, 192, {"num_warps": 4}, True),
        (256, 128, {"num_warps": 16}, True),
        (256, 144, {"num_warps": 16}, True),
        (256, 256, {"num_warps": 16}, False),
        (64, 128, {"num_warps": 4, "max_registers": 96}, True),
        (64, 128, {"num_warps": 4, "max_registers": 88}, False),
    ],
)
def test_a_wgmma_fits_the_registers_that_threads_start_with(rows, columns, options, has_wgmma):
    compiled = matmul.compile(*arrays(), BM=rows, BN=columns, BK=16, **options)
    assert compiled.asm["cubin"] and ("wgmma" in compiled.asm["ptx"]) == has_wgmma
    assert has_wgmma or "registers a thread" in decisions(compiled, "product")[0]


def test_a_product_that_is_added_to_a_pinned_sum_is_left_as_written():
    @tw.kernel
    def pinned(a, b, out):
        total = tw.zeros(TILE, tw.float32, layout=tw.MmaLayout((2, 2)))
        for k in range(0, a.shape[1], 64):
            total += 2 * (a.load((0, k), TILE) @ b.load((k, 0), TILE))
        out.store((0, 0), total)

    default, plain = (pinned.compile(*arrays(), schedule=on).asm["ptx"] for on in (True, False))
    assert default == plain


def test_a_counted_loop_may_wait_for_other_blocks():
    @tw.kernel
    def polling(a, b, out, turn):
        total, seen = tw.zeros(TILE, tw.float32), -1
        for k in range(0, a.shape[1], 64):
            total = tw.dot(a.load((0, k), TILE), b.load((k, 0), TILE), total)
        for _ in range(1_000_000):
            if seen != tw.program_id():
                seen = tw.atomic("add", turn.ptr, 0, order="acquire")
        out.store((0, 0), total)

    compiled = polling.compile(*arrays(), np.zeros(1, np.int32))
    assert compiled.num_warps == 4 and "may wait for each other" in decisions(compiled, "schedule")[0]


def test_a_load_through_pointers_stays_behind_its_assert():
    @tw.kernel
    def checked(a, b, out):
        total, square = tw.zeros(TILE, tw.float32), 64 * tw.arange(64)[:, None] + tw.arange(64)
        for k in range(0, a.shape[1] + 64, 64):
            assert k < b.shape[0], "past the last row"
            total = tw.dot(a.load((0, k), TILE), tw.load(b.ptr + 64 * k + square), total)
        out.store((0, 0), total)

    with pytest.raises(tw.sim.TrapError, match="past the last row"):
        checked.simulate[1](*arrays())


def test_a_store_keeps_its_order_with_earlier_inline_ptx(device):
    @tw.kernel
    def cleared(a, b, out):
        total = a.load((0, 0), TILE) @ b.load((0, 0), TILE)
        tw.inline_ptx("st.global.u32 [$0], 0;", out.ptr + 32 * tw.warp_id() + tw.lane_id())
        tw.barrier()
        out.store((0, 0), total)

    assert "would not keep its order" in decisions(agrees(device, cleared), "store")[0]
