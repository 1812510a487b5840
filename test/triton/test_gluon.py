"""Gluon's warp specialisation, descriptors made on the device, and its rarer layouts and accesses."""

import numpy as np
import pytest
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

import tilewright as tw

RELEASE = tuple(map(int, triton.__version__.split(".")[:2]))
pytestmark = pytest.mark.skipif(RELEASE < (3, 6), reason="Gluon was spelled otherwise before Triton 3.6")

# Later releases renamed these.
tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
reinterpret = (
    getattr(gl.shared_memory_descriptor, "reinterpret", None) or gl.shared_memory_descriptor._reinterpret
)


@pytest.fixture
def form():
    return "ttgir"


def small(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


@gluon.jit
def grid_of(rows: gl.constexpr, columns: gl.constexpr, layout: gl.constexpr):
    down, across = (
        gl.arange(0, rows, gl.SliceLayout(1, layout)),
        gl.arange(0, columns, gl.SliceLayout(0, layout)),
    )
    return down[:, None] * columns + across[None, :]


@gluon.jit
def produce(a, b, left, right, full, empty, steps):
    for step in range(steps):
        stage = step % 2
        mbarrier.wait(empty.index(stage), step // 2 % 2 ^ 1)
        mbarrier.expect(full.index(stage), 2 * 64 * 64 * 2)
        tma_load(a, [0, 64 * step], full.index(stage), left.index(stage))
        tma_load(b, [64 * step, 0], full.index(stage), right.index(stage))


@gluon.jit
def consume(total, left, right, full, empty, steps):
    for step in range(steps):
        stage = step % 2
        mbarrier.wait(full.index(stage), step // 2 % 2)
        total = hopper.warpgroup_mma(left.index(stage), right.index(stage), total)
        mbarrier.arrive(empty.index(stage))
    return (total,)


@gluon.jit
def note(out, value):
    gl.store(out + gl.arange(0, 256, gl.BlockedLayout([1], [32], [4], [0])), value)


@gluon.jit
def specialized(a, b, out, notes, depth):
    shared: gl.constexpr = gl.NVMMASharedLayout(128, 16, 2)
    sums: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    k = gl.load(depth)
    rows = tma.make_tensor_descriptor(a, [64, k], [k, 1], [64, 64], shared)
    columns = tma.make_tensor_descriptor(b, [k, 64], [64, 1], [64, 64], shared)
    left = gl.allocate_shared_memory(gl.float16, [2, 64, 64], shared)
    right = gl.allocate_shared_memory(gl.float16, [2, 64, 64], shared)
    full = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(2):
        mbarrier.init(full.index(stage), 1)
        mbarrier.init(empty.index(stage), 1)
    at, steps = out + grid_of(64, 64, sums), (k + 63) // 64
    (total,) = gl.warp_specialize(
        [
            (consume, (gl.load(at), left, right, full, empty, steps)),
            (produce, (rows, columns, left, right, full, empty, steps)),
            (note, (notes, k)),
        ],
        [1, 4],
        [40, 64],
    )
    gl.store(at, total)


def test_a_producer_and_a_consumer(ours, device):
    a, b, out, notes = (
        small(64, 208),
        small(208, 64, seed=1),
        np.ones((64, 64), np.float32),
        np.zeros(256, np.int32),
    )
    arguments = a, b, out, notes, np.array([208], np.int32)
    kernel = ours(specialized, *arguments, uses=["ttg.warp_specialize", "ttng.tensormap_create"])
    device.run(kernel, 1, *arguments)
    np.testing.assert_array_equal(out, a.astype(float) @ b + 1)
    assert set(notes) == {208} and kernel.num_warps == 12 and "setmaxnreg" in kernel.asm["ptx"]


@gluon.jit
def rest():
    pass


@gluon.jit
def double(buffer, more):
    buffer.store(2 * buffer.load(gl.BlockedLayout([1], [32], [2], [0])) + more)


@gluon.jit
def in_a_loop(x, n):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    at = x + gl.arange(0, 256, layout)
    buffer = gl.allocate_shared_memory(gl.int32, [256], gl.SwizzledSharedLayout(1, 1, 1, [0]), gl.load(at))
    for step in range(n):
        gl.warp_specialize([(rest, ()), (double, (buffer, step))], [2], [24])
    gl.warp_specialize([(rest, ()), (double, (buffer, gl.sum(buffer.load(layout), 0)))], [2], [24])
    gl.store(at, buffer.load(layout))


@pytest.mark.parametrize("n", [0, 3])
def test_partitions_in_a_loop(run, n):
    x = expected = small(256, dtype=np.int32)
    for step in range(n):
        expected = 2 * expected + step
    expected = 2 * expected + expected.sum()
    run(in_a_loop, 1, x, n, types={"n": "i32"})
    np.testing.assert_array_equal(x, expected)


@gluon.jit
def padded(x, out, shared: gl.constexpr, reinterprets: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [1, 4], [1, 0])
    ring = gl.allocate_shared_memory(gl.int32, [2, 64, 32], shared)
    ring.index(1).store(gl.load(x + grid_of(64, 32, layout)))
    if reinterprets:
        part = reinterpret(ring, gl.int32, [16, 32], gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
    else:
        part = ring.index(1).slice(32, 32, 0).slice(16, 16, 1).permute([1, 0])
    gl.store(out + grid_of(16, 32, layout), part.load(layout))


@pytest.mark.parametrize("order", ["rows", "columns", "bases"])
def test_padded_shared_layouts(run, order):
    if order == "bases":
        bases = [[0, 1], [0, 4], [0, 2], [0, 8], [2, 0], [0, 16], [1, 0], [4, 0], [8, 0], [16, 0], [32, 0]]
        shared = gl.PaddedSharedLayout([[16, 4], [64, 8]], bases, [], [64, 32])
    else:
        shared = gl.PaddedSharedLayout.with_identity_for(
            [[32, 1]], [64, 32], [1, 0] if order == "rows" else [0, 1]
        )
    x, out = np.arange(2048, dtype=np.int32).reshape(64, 32), np.zeros((16, 32), np.int32)
    run(padded, 1, x, out, shared=shared, reinterprets=False, uses=["padded_shared"])
    np.testing.assert_array_equal(out, x[32:, 16:].T)


@pytest.mark.skipif(RELEASE > (3, 6), reason="later releases refuse it themselves")
def test_padding_cannot_be_looked_at(ours):
    x, shared = np.zeros(1, np.int32), gl.PaddedSharedLayout.with_identity_for([[32, 1]], [64, 32], [1, 0])
    with pytest.raises(tw.CompileError, match="would show the padding"):
        ours(padded, x, x, shared=shared, reinterprets=True)


@gluon.jit
def convert(x, out, layout: gl.constexpr):
    plain: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
    values = gl.load(x + grid_of(64, 32, layout))
    gl.store(out + grid_of(64, 32, plain), gl.convert_layout(values, plain))


@pytest.mark.parametrize(("version", "instruction"), [(3, [16, 32, 16]), (2, [1, 16, 8])])
def test_a_slice_of_an_mma_layout_of_rank_3(run, version, instruction):
    parent = gl.DotOperandLayout(0, gl.NVMMADistributedLayout([version, 0], [4, 1, 1], instruction), 2)
    x, out = np.arange(2048, dtype=np.int32), np.zeros(2048, np.int32)
    run(convert, 1, x, out, layout=gl.SliceLayout(1, parent))
    np.testing.assert_array_equal(out, x)


@gluon.jit
def pick(x, out):
    layout: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
    at = grid_of(16, 32, layout)
    buffer = gl.allocate_shared_memory(gl.int32, [16, 32], gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
    buffer.scatter(gl.load(x + at), 31 - at % 32, 1)
    gl.store(out + at, buffer.gather((at // 32 + at) % 16, 0))


@pytest.mark.skipif(RELEASE < (3, 7), reason="new in Triton 3.7")
def test_gather_and_scatter_in_shared_memory(run):
    x, out = np.arange(512, dtype=np.int32).reshape(16, 32), np.zeros((16, 32), np.int32)
    run(pick, 1, x, out)
    np.testing.assert_array_equal(out, np.take_along_axis(x[:, ::-1], (x // 32 + x) % 16, 0))
