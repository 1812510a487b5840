"""Tiles of positions as subscripts of tensors and buffers, and histograms."""

import dataclasses

import numpy as np
import pytest

import tilewright as tw

# Each takes a column of 4 positions and a row of 6, as numpy arrays or as tiles.
KEYS = {
    "all": lambda i, j: (i, j, j),
    "leading": lambda i, j: (i, j, slice(0, 8)),
    "trailing": lambda i, j: (slice(1, 4), i, j),
    "apart": lambda i, j: (i, slice(0, 3), j),
    "integer apart": lambda i, j: (2, slice(0, 3), j),
    "integer beside": lambda i, j: (slice(0, 2), 1, j),
    "between slices": lambda i, j: (slice(0, 2), i, slice(2, 7)),
    "new axes": lambda i, j: (None, i, slice(0, 2), None, slice(4, 8)),
    "apart by a new axis": lambda i, j: (slice(0, 2), i, None, j),
    "apart by an empty ellipsis": lambda i, j: (slice(0, 2), i, ..., j),
}
ROWS, COLUMNS = np.array([4, 0, 3, 1], np.int32), np.array([5, 2, 0, 1, 4, 3], np.int64)


def accesses(kernel, name):
    return [r["bytes"] for r in kernel.explain().data["remarks"] if r.get("op") == name]


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("name", KEYS)
def test_subscripts_mean_what_they_do_in_numpy(name, shared, device):
    @tw.kernel
    def swap(x, rows, columns, values, KEY: tw.constexpr, SHARED: tw.constexpr):
        key, memory = KEY(rows.load(0, 4)[:, None], columns.load(0, 6)), x
        if SHARED:
            memory = tw.shared((5, 6, 8), x.dtype)
            memory.store(x.load((0, 0, 0), (5, 6, 8)))
        old = memory[key]
        new = values.load((0,) * old.ndim, old.shape)
        tw.barrier()
        memory[key] = new
        values.store((0,) * old.ndim, old)
        if SHARED:
            x.store((0, 0, 0), memory.load())

    x, key = np.arange(240, dtype=np.float32).reshape(5, 6, 8), KEYS[name](ROWS[:, None], COLUMNS)
    old, changed = x[key], x.copy()
    values = changed[key] = np.ascontiguousarray(-1 - old)
    device.run(swap, 1, x, ROWS, COLUMNS, values, KEYS[name], shared)
    np.testing.assert_array_equal(values, old)
    np.testing.assert_array_equal(x, changed)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_positions_outside_are_never_touched(dtype, shared, device):
    @tw.kernel
    def touch(whole, positions, out, SHARED: tw.constexpr):
        i, x = positions.load(0, 8), whole[1:5, 2:8]
        if SHARED:
            buffer = tw.shared((4, 6), x.dtype)
            buffer.store(x.load((0, 0), (4, 6)))
        picked = (buffer if SHARED else x).at[i[:, None], i]
        out.store((0, 0), picked.load(i != 1, other=-1))
        tw.barrier()
        picked.atomic("add", 100, i != 2)
        if SHARED:
            x.store((0, 0), buffer.load())

    limits, whole = np.iinfo(dtype), np.arange(60, dtype=np.int32).reshape(6, 10)
    positions = np.array([3, 1, 2, 5, 6, limits.max, limits.min or 7, limits.max // 2 + 2], dtype)
    out, expected, changed = np.zeros((8, 8), np.int32), np.full((8, 8), -1), whole.copy()
    expected[:3, [0, 2, 3]] = whole[1:5, 2:8][np.ix_([3, 1, 2], [3, 2, 5])]
    changed[1:5, 2:8][np.ix_([3, 1, 2], [3, 1, 5])] += 100
    device.run(touch, 1, whole, positions, out, shared)
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(whole, changed)


def test_a_paged_cache_moves_sixteen_bytes_at_a_time(device):
    @tw.kernel
    def read_pages(cache, table, out):
        token = tw.arange(64)
        tile = cache[table[token // 16], token % 16, tw.program_id(), :64]
        buffer = tw.shared((64, 64), tw.float16)
        buffer[63 - token] = tile
        out[tw.program_id()] = buffer[token ^ 1]

    cache = np.random.default_rng(0).standard_normal((9, 16, 2, 64)).astype(np.float16)
    table, out = np.array([7, 0, 8, 3], np.int32), np.zeros((2, 64, 64), np.float16)
    device.run(read_pages, 2, cache, table, out)
    expected = cache[table].reshape(64, 2, 64)[::-1][np.arange(64) ^ 1]
    np.testing.assert_array_equal(out, expected.swapaxes(0, 1))
    kernel = read_pages.compile(cache, table, out)
    assert max(accesses(kernel, "load")) == 16
    assert accesses(kernel, "shared_scatter") == accesses(kernel, "shared_gather") == [16]


@pytest.mark.parametrize("view", ["slice", "transpose", "slot"])
def test_views_of_a_buffer(view, device):
    @tw.kernel
    def pick(x, out, start, VIEW: tw.constexpr):
        buffer = tw.shared((32, 64), tw.float16, slots=2)[start // 16]
        buffer.store(x.load((0, 0), (32, 64)))
        part = {"slice": buffer.slice((start, start), (16, 16)), "transpose": buffer.T, "slot": buffer}[VIEW]
        out.store((0, 0), part[tw.arange(24)[:, None] ^ 5, tw.arange(32)])

    x, out = np.arange(2048, dtype=np.float16).reshape(32, 64), np.ones((24, 32), np.float16)
    device.run(pick, 1, x, out, 16, view)
    part = {"slice": np.pad(x[16:, 16:32], (0, 16)), "transpose": x.T, "slot": x}[view]
    np.testing.assert_array_equal(out, part[np.arange(24) ^ 5, :32])


@pytest.mark.parametrize(
    ("columns", "start", "width", "vec", "widest"),
    [(64, 16, 16, 8, 16), (64, 8, 8, 2, 4), (24, 4, 12, 0, 8), (22, 6, 16, 0, 4), (21, 3, 16, 0, 2)],
)
def test_a_run_in_a_slice_is_as_wide_as_its_address_allows(columns, start, width, vec, widest, device):
    @tw.kernel(num_warps=1)
    def reverse(x, start, COLUMNS: tw.constexpr, WIDTH: tw.constexpr, LAYOUT: tw.constexpr):
        buffer, rows = tw.shared((32, COLUMNS), tw.float16, layout=LAYOUT), tw.arange(32)
        buffer.store(x.load((0, 0), buffer.shape))
        part = buffer.slice((0, start), (32, WIDTH))
        part[31 - rows] = part.at[rows].load(layout=tw.BlockedLayout([1, 16], [32, 1], [1, 1]))
        x.store((0, 0), buffer.load())

    x = np.arange(32 * columns, dtype=np.float16).reshape(32, columns)
    expected, layout = x.copy(), tw.SwizzledLayout(vec or 1, 1, 8 if vec else 1)
    expected[:, start : start + width] = x[::-1, start : start + width]
    device.run(reverse, 1, x, start, columns, width, layout)
    np.testing.assert_array_equal(x, expected)
    assert accesses(reverse.compile(x, start, columns, width, layout), "shared_gather") == [widest]


def test_a_score_function_reads_a_bias_by_query_and_key(device):
    @dataclasses.dataclass
    class Biased:
        bias: object

        def __call__(self, scores, batch, head, queries, keys):
            return scores + self.bias[head, queries, keys]

    rng = np.random.default_rng(0)
    q, k, v = rng.standard_normal((3, 1, 2, 70, 64)).astype(np.float16)
    bias = 3 * rng.standard_normal((2, 70, 70)).astype(np.float32)
    out = device.call(lambda q, k, v, bias: tw.ops.attention(q, k, v, score=Biased(bias)), q, k, v, bias)
    weights = np.exp(q.astype(float) @ k.swapaxes(2, 3) / 8 + bias)
    np.testing.assert_allclose(out, weights @ v / weights.sum(3, keepdims=True), atol=5e-3)


def test_compaction_by_a_shared_counter(device):
    @tw.kernel
    def positives(x, out, total):
        count, kept = tw.shared(1, tw.int32), tw.shared(512, tw.float32)
        count[0] = 0
        kept.store(0)
        for start in range(0, x.shape[0], 192):
            values = x.load(start, 192)
            places = count.at[tw.zeros(192, tw.int32)].atomic("add", 1, values > 0)
            kept.at[places].store(values, values > 0)
        out.store(0, kept.load())
        total.store(0, tw.full(128, count.at[-1].atomic("add", 5) + count[0]))

    x = np.random.default_rng(1).standard_normal(700).astype(np.float32)
    out, total, count = np.ones(512, np.float32), np.zeros(128, np.int32), (x > 0).sum()
    device.run(positives, 1, x, out, total)
    assert (total == 2 * count + 5).all() and not out[count:].any()
    np.testing.assert_array_equal(np.sort(out[:count]), np.sort(x[x > 0]))


@pytest.mark.parametrize("shared", [False, True])
def test_a_hash_set_by_compare_and_swap(shared, device):
    @tw.kernel
    def distinct(x, out, SHARED: tw.constexpr):
        table, keys = tw.shared(64, tw.int32) if SHARED else out, x.load(0, 96)
        if SHARED:
            table.store(-1)
        place, waiting = keys * 7 % 64, keys >= 0
        while tw.sum(waiting) > 0:
            old = table.at[place].atomic_cas(-1, keys, waiting)
            place, waiting = (place + 1) % 64, waiting & (old != -1) & (old != keys)
        if SHARED:
            out.store(0, table.load())

    x, out = np.random.default_rng(2).integers(0, 40, 96, np.int32) * 24, np.full(64, -1, np.int32)
    device.run(distinct, 1, x, out, shared)
    np.testing.assert_array_equal(np.sort(out[out >= 0]), np.unique(x))


def test_a_selection_lasts_through_run_time_control_flow(device):
    @tw.kernel
    def repeat(x, count):
        i, buffer = tw.arange(8), tw.shared(16, tw.int32)
        buffer.store(0)
        places, moving = buffer.at[2 * i], x.at[i]
        for step in range(count):
            places.atomic("add", step)
            moving.atomic("add", 100)
            if step == 1:
                moving = x.at[i + 8]
        buffer[i] += 1
        x.at[:16].atomic("add", buffer.load())

    x = np.zeros(16, np.int32)
    device.run(repeat, 1, x, 5)
    np.testing.assert_array_equal(x, np.repeat([201, 300], 8) + np.tile([10, 0], 8))


def test_sums_in_a_loop_need_no_barrier_between_them(device):
    @tw.kernel
    def weigh(x, weights, out):
        sums = tw.shared(24, tw.float32)
        sums.store(0)
        for start in range(0, x.shape[0], 256):
            sums.at[x.load(start, 256, other=-1)].atomic("add", weights.load(start, 256))
        out.store(0, sums.load())

    x, weights = np.random.default_rng(3).integers(0, 24, (2, 900), np.int32)
    out = np.zeros(24, np.float32)
    device.run(weigh, 1, x, weights, out)
    np.testing.assert_array_equal(out, np.bincount(x, weights))
    assert weigh.compile(x, weights, out).explain().data["barriers"] == 2


def test_the_simulator_reports_a_position_that_is_written_twice():
    @tw.kernel
    def collide(out):
        buffer = tw.shared(64, tw.int32)
        buffer[tw.arange(128) % 64] = tw.arange(128)
        out.store(0, buffer.load())

    with pytest.raises(tw.sim.RaceError, match="shared"):
        collide.simulate[1](np.zeros(64, np.int32))


def test_the_simulator_reports_sums_in_a_buffer_that_was_never_cleared():
    @tw.kernel
    def uncleared(out):
        buffer = tw.shared(64, tw.int32)
        buffer.at[tw.arange(128) % 64].atomic("add", 1)
        out.store(0, buffer.load())

    with pytest.raises(tw.sim.SimulationError, match="written"):
        uncleared.simulate[1](np.zeros(64, np.int32))


@pytest.mark.parametrize(
    ("dtype", "bins", "axis"),
    [(np.uint8, 256, None), (np.int8, 200, 1), (np.int64, 5, 0), (np.uint32, 1000, None), (np.bool_, 2, -1)],
)
def test_histogram(dtype, bins, axis, device):
    @tw.kernel
    def count(x, out, BINS: tw.constexpr, AXIS: tw.constexpr):
        counts = tw.histogram(x.load((0, 0), (4, 96)), BINS, tw.arange(96) < x.shape[1], axis=AXIS)
        out.store((0,) * out.ndim, counts)

    rng = np.random.default_rng(4)
    x = (rng.integers(-1, bins + 2, (4, 90)) + (rng.integers(0, 2, (4, 90)) << 32)).astype(dtype)
    expected = np.stack([(x.astype(np.int64) == each).sum(axis) for each in range(bins)], axis or 0)
    expected = expected[:, :90] if axis == 0 else expected
    out = np.full(expected.shape, -1, np.int32)
    device.run(count, 1, x, out, bins, axis)
    np.testing.assert_array_equal(out, expected)


def in_one_warp(action):
    if tw.warp_id() == 1:
        action()


def mixed(function, tile):
    with tw.elementwise("the function", "a piece"):
        function(tile)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x, b, i: x[i], "dimension 1 needs a slice with constant bounds"),
        (lambda x, b, i: x[i, 0:8:2], "constant bounds and no step"),
        (lambda x, b, i: x[i, 4:4], "the slice 4:4 is empty"),
        (lambda x, b, i: x[i, -1], "do not count from the end"),
        (lambda x, b, i: x[i, i, i], "has 2 dimensions, but the subscript has 3"),
        (lambda x, b, i: x[i, tw.arange(5)], r"int32\[8\] and int32\[5\] do not broadcast"),
        (lambda x, b, i: x[i > 2, i], "a mask cannot be a subscript"),
        (lambda x, b, i: b[i / 2], "positions must be integers"),
        (lambda x, b, i: b[i, [1, 2]], "must be one integer, but is a list"),
        (lambda x, b, i: b[i, 16], "index 16 is outside an extent of 16"),
        (lambda x, b, i: b[3], r"\.at\[i, :\]\.load\(\) to read a row"),
        (lambda x, b, i: b.at[i, 0].store(tw.zeros(16)), r"does not broadcast to the shape \[8\]"),
        (lambda x, b, i: x.at[i, 0].load(i), "a mask must be bool"),
        (lambda x, b, i: tw.exp(b.at[i, 0]), r"read it with \.load\(\)"),
        (lambda x, b, i: i + x.at[i, 0], r"in memory, not a value; read it with \.load\(\)"),
        (lambda x, b, i: b.at[i, 0].atomic("sub", 1), "the kind of atomic"),
        (lambda x, b, i: b.at[i, 0].atomic("xor", 1), "cannot xor elements of 'f32'"),
        (lambda x, b, i: tw.shared(8, tw.int32, slots=2).at[i], "pick one"),
        (lambda x, b, i: b.at[tw.warp_id(), 0].store(1), "write an element of a buffer together"),
        (
            lambda x, b, i: in_one_warp(lambda: x.store((0, 0), b[0, 0])),
            "read an element of a buffer together",
        ),
        (lambda x, b, i: tw.histogram(i / 2, 4), "compute each element's bin first"),
        (lambda x, b, i: tw.histogram(i, 0), "cannot have 0 bins"),
        (lambda x, b, i: tw.histogram(i, x.shape[0]), "must be known at compile time"),
        (lambda x, b, i: tw.histogram(i, 4, axis=1), "there is no axis 1"),
        (lambda x, b, i: tw.histogram(3, 4), "but got the scalar"),
        (lambda x, b, i: x[0].store(0, tw.histogram(i, 1 << 16)), "shared memory"),
        (lambda x, b, i: mixed(lambda t: tw.histogram(t, 4), i), "cannot use a histogram"),
        (lambda x, b, i: mixed(b.at[i, 0].store, i), "cannot use a shared buffer"),
    ],
)
def test_mistakes(mistake, message):
    @tw.kernel(num_warps=32)
    def kernel(x, MISTAKE: tw.constexpr):
        MISTAKE(x, tw.shared((8, 16), tw.float32), tw.arange(8))

    with pytest.raises(tw.CompileError, match=rf"(?s)test_subscripts.py:\d+.*{message}"):
        kernel.compile(np.zeros((8, 16), np.float32), mistake)
