"""Warpgroups that work on one buffer together: its layout, and the barriers and fences that they get."""

import numpy as np
import pytest

import tilewright as tw


def remarks(kernel, kind):
    return [remark for remark in kernel.explain().data["remarks"] if remark["kind"] == kind]


@pytest.mark.parametrize(("width", "swizzle"), [(96, 32), (192, 64), (128, 128)])
def test_the_default_swizzle_suits_the_slices(width, swizzle, device):
    made = []

    @tw.kernel(num_warps=12)
    def halves(a, b, out):
        ring = tw.Pipeline(1, a=((64, 64), a.dtype), b=((64, width), b.dtype))
        made.append(width)

        def produce():
            with ring.produce() as stage:
                tw.tma_load(a, (0, 0), stage.a)
                tw.tma_load(b, (0, 0), stage.b)

        def consume():
            stage, column = ring.wait(), tw.role_index() * (width // 2)
            product = tw.wgmma(stage.a, stage.b.slice((0, column), (64, width // 2)))
            assert (stage.a.layout.swizzle_bytes, stage.b.layout.swizzle_bytes) == (128, swizzle)
            out.store((0, column), tw.wgmma_wait(product))

        tw.roles(tw.Role(consume, copies=2), tw.Role(produce, warps=1))

    a, b = (np.random.default_rng(n).integers(-3, 4, (64, n)).astype(np.float16) for n in (64, width))
    out = np.zeros((64, width), np.float32)
    halves.source(a, b, out)
    assert made == [width]  # A second tracing starts from the objects as the first found them.
    device.run(halves, 1, a, b, out)
    np.testing.assert_array_equal(out, a.astype(np.float32) @ b)


@pytest.mark.parametrize(("layout", "columns"), [(tw.MmaSharedLayout(64, 16), 48), (None, 24)])
def test_a_slice_that_no_choice_allows(layout, columns):
    @tw.kernel
    def cut():
        tw.shared((64, 96), tw.float16, layout=layout)[:, :columns].store(0)

    with pytest.raises(tw.CompileError, match=f"a slice of {columns} out of 96 cuts through the swizzle"):
        cut.compile()


@tw.kernel(num_warps=8)
def powers(x, out, trips, how: tw.constexpr):
    """In each trip both warpgroups write half of a matrix, and multiply all of it."""
    ones, matrices = tw.shared((64, 128), x.dtype), tw.shared((128, 64), x.dtype, slots=2)
    ones.store(1)
    complete, ring = tw.NamedBarrier(), tw.Pipeline(2, matrix=((128, 64), x.dtype))
    loaded = tw.Pipeline(1, x=((128, 64), x.dtype))
    with loaded.produce() as stage:
        tw.tma_load(x, (0, 0), stage.x)

    def consume():
        own, total = (64 * tw.role_index(), 0), tw.zeros((64, 64), tw.float32)
        half, other = loaded.wait().x.slice(own, (64, 64)).load(), total
        for trip in range(trips):
            if how == "ring":
                with ring.produce() as stage:
                    stage.matrix.slice(own, (64, 64)).store(half)
                with ring.consume() as stage:
                    total = tw.wgmma_wait(tw.wgmma(ones, stage.matrix, total))
            else:
                matrices[trip % 2].slice(own, (64, 64)).store(half)
                complete.sync()
                total = tw.wgmma(ones, matrices[trip % 2], total)
                other = tw.wgmma(ones, ones.T, other)
                total = tw.wgmma_wait(total, pending=1)
                complete.sync()
                other = tw.wgmma_wait(other)
        out.store(own, total + other)

    tw.roles(tw.Role(consume, copies=2))


@pytest.mark.parametrize("how", ["barrier", "ring"])
def test_a_loop_that_synchronises_itself_gets_nothing_more(how, device):
    x, out = np.ones((128, 64), np.float16), np.zeros((128, 64), np.float32)
    device.run(powers, 1, x, out, 3, how)
    assert (out == 3 * 128 * (1 if how == "ring" else 2)).all()
    kernel = powers.compile(x, out, 3, how)
    assert len(remarks(kernel, "barrier")) == 1  # After the mbarriers are set up.
    if how == "ring":  # One before the loop, and one after the store. The release frees nothing for TMA.
        assert kernel.asm["ptx"].count("fence.proxy.async") == 2
