"""Rearranging, reducing and multiplying tiles; layouts; shared buffers; and the experts' tools."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

ROWS = tw.BlockedLayout([1, 4], [4, 8], [4, 1])
MMA = tw.MmaLayout([2, 2])


@tw.kernel
def through(function, x, out, SHAPE: tw.constexpr):
    result = function(x.load((0,) * x.ndim, SHAPE))
    out.store((0,) * out.ndim, result)


def check(device, function, x, expected, **options):
    out = np.zeros(np.shape(expected), float)
    device.run(through, 1, function, x, out, x.shape, **options)
    np.testing.assert_array_equal(out, np.asarray(expected).astype(float))


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-20, 20, shape).astype(dtype)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.T,
        lambda x: x.reshape(6, -1),
        lambda x: x[:, 8:],
        lambda x: x[3],
        lambda x: x[..., -1],
        lambda x: x[2:5, None, :3] + x[None, :4, -3:],
        lambda x: x[5, 7],
        lambda x: x.reshape(16, 12, 2)[:, :, 1],
        lambda x: sum(row for row in x[:3]),
    ],
)
def test_like_numpy(device, function):
    x = numbers(16, 24)
    check(device, function, x, function(x))


def test_permute_concatenate_and_gather(device):
    x = numbers(4, 6, 8)
    check(device, lambda t: t.permute(2, 0, 1), x, x.transpose(2, 0, 1))
    check(
        device, lambda t: tw.concatenate([t, t[..., :4] + 1], -1), x, np.concatenate([x, x[..., :4] + 1], -1)
    )
    check(
        device,
        lambda t: tw.gather(t, (tw.arange(16) * 3 % 8)[None, None], 2),
        x,
        x[..., np.arange(16) * 3 % 8],
    )
    check(
        device,
        lambda t: tw.gather(t, t.to(tw.int64), 1),
        x,
        np.take_along_axis(x, x.astype(int).clip(0, 5), 1),
    )


@pytest.mark.parametrize("name", ["sum", "max", "min", "argmax", "argmin", "cumsum"])
@pytest.mark.parametrize("axis, dtype", [(0, np.float16), (-1, np.int8)])
def test_reductions(device, name, axis, dtype):
    x = numbers(24, 96, dtype=dtype)
    check(device, lambda t: getattr(tw, name)(t, axis), x, getattr(np, name)(x.astype(float), axis))


def test_reductions_over_several_axes(device):
    x = numbers(4, 6, 8)
    check(device, tw.sum, x, x.sum())
    check(device, lambda t: t - tw.max(t, (0, 2), keepdims=True), x, x - x.max((0, 2), keepdims=True))
    check(device, lambda t: tw.max(t > 17, 2), x, (x > 17).any(2))


def test_nan_wins_as_in_numpy(device):
    x = numbers(4, 64)
    x[1, [9, 40]] = x[2, 63] = np.nan
    check(device, lambda t: tw.max(t, 1), x, x.max(1))
    check(device, lambda t: tw.argmin(t, 1), x, x.argmin(1))
    check(device, lambda t: tw.argmax(t, keepdims=True), x, x.argmax(keepdims=True))
    check(device, lambda t: tw.argmin(t)[None], x, x.argmin()[None])


def test_own_combiners(device):
    def larger_magnitude(a, b):
        if abs(a) > abs(b) or (abs(a) == abs(b) and a > b):
            return a
        return b

    def compose(earlier, later):
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    x = numbers(8, 48, dtype=np.int32)
    check(
        device, lambda t: tw.reduce(t, 1, larger_magnitude), x, [max(r, key=lambda n: (abs(n), n)) for r in x]
    )
    expected, state = np.zeros_like(x), 0
    for i in reversed(range(48)):
        expected[:, i] = state = state * (x[:, i] % 3 - 1) + x[:, i]
    check(device, lambda t: tw.scan((t % 3 - 1, t), 1, compose, reverse=True)[1], x, expected)


@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, np.float32, "tf32", np.int8, np.uint8, ml_dtypes.float8_e4m3fn]
)
def test_dot(device, dtype):
    x = (numbers(48, 32, dtype=int) // 4).astype(np.float32 if dtype == "tf32" else dtype)
    wide = x.astype(float)
    check(device, lambda t: tw.dot(t, t[:24].T, 1, tf32=dtype == "tf32"), x, wide @ wide[:24].T + 1)


@pytest.mark.parametrize(
    "layout",
    [
        ROWS,
        MMA,
        tw.MmaLayout([4, 1], version=3, instr_shape=[16, 32, 16]),
        tw.DotOperandLayout(0, MMA, k_width=2),
        tw.SliceLayout(1, tw.BlockedLayout([1, 1, 2], [4, 2, 4], [2, 2, 1])),
        tw.LinearLayout(
            [[0, 1], [1, 2], [32, 0], [0, 16]], [[1, 0], [2, 0], [4, 0], [8, 0], [0, 4]], [[16, 0], [0, 8]]
        ),
        "#ttg.blocked<{sizePerThread=[2, 1], threadsPerWarp=[32, 1], warpsPerCTA=[1, 4], order=[0, 1]}>",
    ],
    ids=lambda layout: type(layout).__name__,
)
def test_a_pinned_layout_decides_who_holds_what(device, layout):
    @tw.kernel
    def owners(out):
        out.store((0, 0), tw.zeros((64, 32), tw.int32, layout=layout) + tw.lane_id())

    bases = tw.Layout.parse(str(layout), (64, 32)).bases
    out = np.full((64, 32), -1, np.int32)
    device.run(owners, 1, out)
    for bit, basis in enumerate(bases["lane"]):
        assert out[tuple(basis)] == (1 << bit if any(basis) else 0)
    x = numbers(64, 32)
    check(device, lambda t: tw.convert_layout(tw.pin(t, ROWS) + 1, layout), x, x + 1)


@pytest.mark.parametrize(
    "shape, dtype, swizzle",
    [
        ((64, 64), tw.float16, 128),
        ((176, 96), tw.float16, 64),
        ((8, 24), tw.float32, 32),
        ((4, 64), tw.int8, 0),
    ],
)
def test_the_default_shared_layout_is_the_widest(shape, dtype, swizzle):
    layout = tw.MmaSharedLayout.widest(shape, dtype)
    assert layout.swizzle_bytes == swizzle
    assert "offset" in tw.Layout.parse(str(layout), shape).bases


@pytest.mark.parametrize("layout", [None, tw.SwizzledLayout(4, 2, 4), tw.SwizzledLayout(1, 1, 1)], ids=str)
@pytest.mark.parametrize(
    "view",
    [lambda x: x.T, lambda x: x[16:32, 32:], lambda x: x[:, :32].T[8:16], lambda x: x.reshape(24, 2, 64)],
)
def test_shared_views(device, layout, view):
    def stage(tile):
        buffer = tw.shared(tile.shape, tile.dtype, layout=layout, slots=2)[tw.program_id() + 1]
        buffer.store(tile)
        return view(buffer).load()

    x = numbers(48, 64, dtype=np.float16)
    check(device, stage, x, view(x))


def test_shared_slices_at_run_time_and_other_types(device):
    def stage(tile):
        plain = tw.SwizzledLayout(1, 1, 1)
        buffer = tw.shared((32, 16), tw.int32, layout=plain)
        for half in range(2):
            buffer.slice((16 * half, 0), (16, 16)).store(tile + half)
        return buffer.reinterpret((32, 32), tw.int16, layout=plain).load()

    x = numbers(16, 16, dtype=np.int32)
    check(device, stage, x, np.concatenate([x, x + 1]).view(np.int16))


def test_ids(device):
    @tw.kernel(num_warps=2)
    def ids(out):
        place = tw.program_id(0) + 10 * tw.program_id(1) + 100 * tw.num_programs(1) + 1000 * tw.num_warps()
        zeros = tw.zeros(64, tw.int32, layout=tw.BlockedLayout([1], [32], [2]))
        out[tw.program_id(0), tw.program_id(1)] = zeros + place * 64 + 32 * tw.warp_id() + tw.lane_id()

    out = np.zeros((2, 3, 64), np.int32)
    device.run(ids, (2, 3), out)
    i, j, thread = np.indices(out.shape)
    np.testing.assert_array_equal(out, (i + 10 * j + 2300) * 64 + thread)


def test_inline_ptx(device):
    x = numbers(256, dtype=np.float16)
    check(device, lambda t: tw.inline_ptx("max.f16x2 $0, $1, $2;", t, -t, dtype=t.dtype, pack=2), x, abs(x))

    def halves(tile):
        text = "shr.s32 $0, $2, $3; and.b32 $1, $2, 3;"
        high, low = tw.inline_ptx(text, tile, 2, dtype=(tw.int32, tw.int32))
        return 10 * high + low

    x = numbers(256, dtype=np.int32)
    check(device, halves, x, 10 * (x >> 2) + (x & 3))


def test_a_model_stands_in_for_an_instruction():
    def difference(tile):
        return tw.inline_ptx("vabsdiff.u32.u32.u32 $0, $1, $2;", tile, 7, dtype=tw.int32)

    x, out = np.arange(32, dtype=np.int32), np.zeros(32, np.int32)
    model = {"vabsdiff": lambda a, b: np.maximum(a, b) - np.minimum(a, b)}
    through.simulate(models=model)[1](difference, x, out, 32)
    np.testing.assert_array_equal(out, abs(x - 7))


def test_options(device):
    @tw.kernel(dependent_launch=True, max_registers=32)
    def double(x, *, num_warps=2):
        tw.dependency_wait()
        x.store(0, x.load(0, 64) * num_warps)
        tw.dependency_trigger()

    x = np.ones(64, np.float32)
    device.run(double, 1, x)
    device.run(double, 1, x, num_warps=8)
    assert (x == 16).all()
    compiled = double.compile(x, num_warps=1)
    assert compiled.num_warps == 1 and "griddepcontrol.wait" in compiled.asm["ptx"]
    assert ".maxnreg 32" in compiled.asm["ptx"]
    assert double.compile(x, target="sm_80").target == "sm_80"


def test_print_and_assert():
    @tw.kernel
    def inspect(x, limit):
        tile = x.load(0, 2)
        print("limit", limit, (limit + 1, "{}"))
        print(f"{tile} is {tile:x}")
        print("as text: " + str(limit), f"{limit!s}", {"k": limit})
        assert tile < limit, "too large"

    x = np.array([3, 2**32 - 1], np.uint32)
    output = "".join(inspect.simulate[1](x, 2**32).output)
    assert "limit 4294967296 (4294967297, '{}')" in output
    assert "as text: 4294967296 4294967296 {'k': 4294967296}" in output
    assert "4294967295 is" in output and "ffffffff" in output
    with pytest.raises(tw.sim.TrapError, match="too large"):
        inspect.simulate[1](x, 4)


def test_each_thread_stores_a_scalar_that_depends_on_it(device):
    @tw.kernel
    def kernel(by_warp, by_thread, once):
        if tw.lane_id() == 3:
            by_warp[tw.warp_id()] = 10 + tw.warp_id()
        by_thread[tw.warp_id(), tw.lane_id()] = 32 * tw.warp_id() + tw.lane_id()
        if tw.warp_id() == 2:
            for i in range(by_warp.shape[0] + 2):  # One lane stores, so they stay in order.
                once[0] = i

    by_warp, by_thread, once = (np.zeros(shape, np.int32) for shape in (4, (4, 32), 1))
    device.run(kernel, 1, by_warp, by_thread, once)
    assert (by_warp.tolist(), by_thread.ravel().tolist(), once[0]) == ([10, 11, 12, 13], [*range(128)], 5)


def test_a_scalar_store_may_depend_on_the_thread_through_inline_ptx(device):
    @tw.kernel
    def kernel(by_argument, by_register):
        if tw.inline_ptx("popc.b32 $0, $1;", tw.lane_id(), dtype=tw.int32) == 5:
            by_argument[tw.warp_id()] = 1
        by_register[tw.inline_ptx("mov.u32 $0, %tid.x;", dtype=tw.int32)] = 1

    by_argument, by_register = np.zeros(4, np.int32), np.zeros(128, np.int32)
    device.run(kernel, 1, by_argument, by_register)
    assert by_argument.all() and by_register.all()


def test_each_thread_prints_a_scalar_that_depends_on_it():
    @tw.kernel
    def kernel():
        if tw.lane_id() == 0:
            print("warp", tw.warp_id())

    assert sorted(kernel.simulate[1]().output.splitlines()) == [
        f"block (0, 0, 0): warp {w}" for w in range(4)
    ]


def test_a_scalar_that_all_warps_use_is_overwritten_only_after_a_barrier(device):
    @tw.kernel
    def append(length, rows, waits: tw.constexpr[bool]):
        row = length[0]
        if waits:
            tw.barrier()
        length[0] = row + 1
        rows.store((row, 0), tw.full(512, 1.0))

    length, rows = np.zeros(1, np.int32), np.zeros((2, 512), np.float32)
    with pytest.raises(tw.sim.RaceError, match="argument `length`"):
        append.simulate(seed=device.seed)[1](length.copy(), rows.copy(), False)
    device.run(append, 1, length, rows, True)
    assert (length[0], rows.sum(1).tolist()) == (1, [512, 0])


@pytest.mark.parametrize(
    ("shape", "new", "layout"),
    [
        ((8, 24, 64), (192, 64), None),
        ((96, 32), (4, 24, 32), None),
        ((48, 64), (2, 24, 64), tw.SwizzledLayout(8, 1, 8)),
    ],
)
def test_reshaping_a_swizzled_buffer_across_an_odd_factor(device, shape, new, layout):
    @tw.kernel
    def kernel(x, out):
        buffer = tw.shared(shape, x.dtype, layout=layout)
        buffer.store(x.load((0,) * len(shape), shape))
        out.store((0,) * len(new), buffer.reshape(new).load())

    x = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    out = np.zeros(new, np.int16)
    device.run(kernel, 1, x, out)
    assert (out == x.reshape(new)).all()


def test_updates_in_place_beside_unrelated_stores_are_no_race():
    @tw.kernel
    def kernel(x, small, y):
        small.store(0, tw.sin(small.load(0, 32)))
        for i in range(x.shape[0]):
            if x[i] > 1:
                x[i] = 1
            y.store(i * 256, tw.sin(y.load(i * 256, 256)))
        tw.barrier()
        for i in range(x.shape[0]):
            largest = tw.max(y.load(i * 256, 256))
            if largest > x[i]:
                x[i] = largest

    x, small, y = np.float32([0, 3, 2]), np.ones(32, np.float32), np.ones(768, np.float32)
    kernel.simulate[1](x, small, y)
    assert np.allclose(x, [np.sin(1), 1, 1]) and np.allclose([*small, *y], np.sin(1))


def test_one_warp_may_use_its_number_for_a_tile(device):
    @tw.kernel(num_warps=1)
    def fill(out):
        if tw.warp_id() == 0:
            out.store((tw.warp_id(), 0), tw.arange(64))

    out = np.zeros((1, 64), np.int32)
    device.run(fill, 1, out)
    assert out[0].tolist() == list(range(64))
