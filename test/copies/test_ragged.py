"""TMA on views with run-time bounds, against numpy. Each block of a launch takes one case."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support.copies import distinct, fetch, numbers

ROWS, COLUMNS, TILE = 40, 100, (16, 64)
GUARD = 77


def guarded(values):
    """The values as a view of a larger array, and that array. Its rows are multiples of 16 bytes."""
    whole = np.full((*(n + 4 for n in values.shape[:-1]), 32 + values.shape[-1] // 16 * 16 + 16), GUARD)
    whole = whole.astype(values.dtype)
    view = whole[(*(slice(2, -2) for _ in values.shape[:-1]), slice(16, 16 + values.shape[-1]))]
    view[...] = values
    return view, whole


def pointed(x):
    return tw.Tensor(x.ptr, x.shape, x.strides)


# Each takes a matrix, and bounds for its rows and its columns.
VIEWS = {
    "rows": lambda x, a, b, c, d: x[a:b],
    "start": lambda x, a, b, c, d: x[a:],
    "columns": lambda x, a, b, c, d: x[:, c:d],
    "both": lambda x, a, b, c, d: x[a:b, c:d],
    "nested": lambda x, a, b, c, d: x[3:30][a:b],
    "pointer": lambda x, a, b, c, d: pointed(x),
    "slice of a pointer": lambda x, a, b, c, d: pointed(x)[a:b, c:d],
}


class Places:
    """A view on the host: for each dimension, the matrix's index at each position, where there is one."""

    def __init__(self, *dims):
        self.dims = dims

    def __getitem__(self, key):
        parts = [*key] if isinstance(key, tuple) else [key, slice(None)]
        return Places(*map(self._cut, self.dims, parts))

    @staticmethod
    def _cut(dim, part):
        start, stop = part.start or 0, np.inf if part.stop is None else part.stop
        return {at - start: index for at, index in dim.items() if start <= at < stop}

    def pairs(self, at, shape):
        """The indices of the elements that a tile has in the view: in the tile, and in the matrix."""
        steps = [
            [i for i in range(n) if s + i in dim] for dim, s, n in zip(self.dims, at, shape, strict=True)
        ]
        indices = [[dim[s + i] for i in own] for dim, s, own in zip(self.dims, at, steps, strict=True)]
        return np.ix_(*steps), np.ix_(*indices)


def places(kind, case):
    whole = Places(*({i: i for i in range(n)} for n in (ROWS, COLUMNS)))
    a, b, c, d, *at = map(int, case)
    view = (
        whole if kind == "pointer" else VIEWS[kind.replace("slice of a pointer", "both")](whole, a, b, c, d)
    )
    return view.pairs(at, TILE)


def cases(dtype, columns_step=16, wide=False):
    """Bounds and positions on and around every edge. Columns start at multiples of `columns_step` bytes."""
    unit = max(columns_step // np.dtype(dtype).itemsize, 1)
    rng, far = np.random.default_rng(0), 2**40 if wide else 2**31 - 1
    bounds = [(0, 40), (5, 9), (5, 21), (7, 38), (30, 50), (-4, 6), (9, 9), (12, 3), (45, 60), (-20, -3)]
    table = []
    for (a, b), row in itertools.product(bounds, (0, 3, 16, -2, -16)):
        c, d = unit * rng.integers(-2, 64 // unit), rng.choice([1, 16, 45, 64, 83, 96, 100, 130])
        table.append((a, b, c, d, row, unit * rng.choice([0, 0, 0, 1, -1, 48 // unit])))
    table += [
        (5, 21, 0, 64, far, 0),
        (5, 21, 0, 64, -far - 1, 0),
        (5, far, 0, far, 30, 48),
        (far, far, 0, 9, 0, 0),
    ]
    return np.array(table, np.int64 if wide else np.int32)


def chosen(x, table, kind):
    a, b, c, d, row, column = [table[tw.program_id(), i] for i in tw.static_range(6)]
    return VIEWS[kind](x, a, b, c, d), (row, column)


@tw.kernel
def load_views(x, table, out, kind: tw.constexpr, fill="zero", transposed: tw.constexpr = False):
    buffer = tw.shared(TILE, x.dtype)
    view, at = chosen(x, table, kind)
    if transposed:
        fetch(view.T, at[::-1], buffer.T, fill=fill)
    else:
        fetch(view, at, buffer, fill=fill)
    out[tw.program_id()].store((0, 0), buffer.load())


@tw.kernel
def store_views(tile, table, out, kind: tw.constexpr, reduce=None, transposed: tw.constexpr = False):
    buffer = tw.shared(TILE, tile.dtype)
    buffer.store(tile.load((0, 0), TILE))
    view, at = chosen(out[tw.program_id()], table, kind)
    if reduce:
        tw.tma_reduce(view, at, buffer, reduce)
    elif transposed:
        tw.tma_store(view.T, at[::-1], buffer.T)
    else:
        tw.tma_store(view, at, buffer)


def check_loads(device, kind, dtype=np.float16, fill="zero", wide=False, **options):
    (x, _), table = guarded(distinct((ROWS, COLUMNS), dtype)), cases(dtype, wide=wide)
    out = np.ones((len(table), *TILE), dtype)
    device.run(load_views, len(table), x, table, out, kind, fill, **options)
    for case, got in zip(table, out, strict=True):
        expected, (here, there) = np.full(TILE, np.nan if fill == "nan" else 0, dtype), places(kind, case)
        expected[here] = x[there]
        np.testing.assert_array_equal(got.astype(float), expected.astype(float), str(case))


def check_stores(device, kind, dtype=np.float16, reduce=None, step=16, wide=False, **options):
    combine = {None: lambda old, new: new, "add": np.add, "min": np.minimum, "xor": np.bitwise_xor}[reduce]
    tile, table = distinct(TILE, dtype), cases(dtype, step, wide)
    before = numbers((len(table), ROWS, COLUMNS), dtype)
    (out, whole), (expected, expected_whole) = guarded(before), guarded(before)
    device.run(store_views, len(table), tile, table, out, kind, reduce, **options)
    for case, got, wanted in zip(table, out, expected, strict=True):
        here, there = places(kind, case)
        wanted[there] = combine(wanted[there], tile[here])
        np.testing.assert_array_equal(got, wanted, str(case))
    np.testing.assert_array_equal(whole, expected_whole)


@pytest.mark.parametrize("check", [check_loads, check_stores])
@pytest.mark.parametrize("kind", VIEWS)
def test_every_edge(device, check, kind):
    check(device, kind)


@pytest.mark.parametrize("check", [check_loads, check_stores])
@pytest.mark.parametrize(
    ("kind", "dtype", "options"),
    [
        ("both", np.int8, {"wide": True}),
        ("slice of a pointer", np.float64, {"wide": True}),
        ("both", np.float32, {"transposed": True}),
        ("slice of a pointer", ml_dtypes.bfloat16, {"transposed": True}),
    ],
)
def test_types_orders_and_wide_positions(device, check, kind, dtype, options):
    check(device, kind, dtype, **options)


@pytest.mark.parametrize("kind", ["both", "slice of a pointer"])
def test_fill_with_nan(device, kind):
    check_loads(device, kind, np.float32, "nan")


@pytest.mark.parametrize("kind", ["both", "slice of a pointer"])
def test_store_from_any_column(device, kind):
    check_stores(device, kind, step=1)


@pytest.mark.parametrize("through_pointer", [False, True])
def test_store_from_a_constant_column(device, through_pointer):
    @tw.kernel
    def store_shifted(x, out):
        buffer = tw.shared((8, 32), x.dtype)
        buffer.store(x.load((0, 0), (8, 32)))
        tw.tma_store((pointed(out) if through_pointer else out)[:, 1:30], (0, 2), buffer)

    x, out = distinct((8, 32), np.float32), np.zeros((8, 32), np.float32)
    device.run(store_shifted, 1, x, out)
    np.testing.assert_array_equal(out, np.pad(x[:, :27], ((0, 0), (3, 2))))


@pytest.mark.parametrize(
    ("kind", "dtype", "reduce"),
    [
        ("both", np.float32, "add"),
        ("rows", np.float16, "min"),
        ("slice of a pointer", ml_dtypes.bfloat16, "add"),
        ("slice of a pointer", np.int32, "min"),
        ("slice of a pointer", np.int64, "xor"),
    ],
)
def test_reductions(device, kind, dtype, reduce):
    check_stores(device, kind, dtype, reduce)


@tw.kernel
def copy_heads(x, lengths, out, shape: tw.constexpr):
    batch, head = tw.program_id(0), tw.program_id(1)
    buffer = tw.shared(shape, x.dtype)
    lead, length = (0,) * (len(shape) - 2), lengths[batch]
    if lead:
        source, target = x[batch:3, head:2, :length], out[batch:3, head:2, :length]
    else:
        source, target = x[:3][batch, head, :length], out[batch, :2][head, :length]
    fetch(source, (*lead, 0, 0), buffer)
    tw.tma_store(target, (*lead, 0, 0), buffer)


@pytest.mark.parametrize("shape", [(16, 32), (1, 1, 16, 32)])
def test_indices_within_slices_at_rank_4(device, shape):
    x, lengths = distinct((4, 3, 12, 32), np.float32), np.array([5, 0, 20, 7], np.int32)
    (out, whole), (expected, expected_whole) = (guarded(np.full_like(x, -1)) for _ in range(2))
    device.run(copy_heads, (4, 3), x, lengths, out, shape)
    for batch, length in enumerate(lengths[:3]):
        expected[batch, :2, :length] = x[batch, :2, :length]
    expected[3, :2, :7] = 0 if len(shape) == 2 else -1
    np.testing.assert_array_equal(whole, expected_whole)


@tw.kernel
def copy_stretch(x, out, a, b):
    buffer = tw.shared((512,), x.dtype)
    fetch(x[a:b], 0, buffer)
    tw.tma_store(out[a : b + 2], 0, buffer)


def test_an_empty_view_of_a_null_pointer(device):
    """A load outside its tensor still touches the descriptor's address."""

    @tw.kernel
    def load(start: tw.pointer(tw.float16), rows, out):
        fetch(tw.Tensor(start, (rows, 64), (64, 1)), (0, 0), buffer := tw.shared(TILE, out.dtype))
        out.store((0, 0), buffer.load())

    device.run(load, 1, None, 0, out := np.ones(TILE, np.float16))
    assert not out.any()


def test_rank_1(device):
    x, out = distinct(1000, np.int32), np.full(1000, -1, np.int32)
    device.run(copy_stretch, 1, x, out, 100, 431)
    np.testing.assert_array_equal(out, [*[-1] * 100, *x[100:431], 0, 0, *[-1] * 567])


@pytest.mark.parametrize("rows", [0, 1])
def test_arrays_with_no_row_or_one(device, rows):
    x = np.lib.stride_tricks.as_strided(distinct(64, np.float16), (rows, 64), (6, 2))
    table, out = np.array([[0, 5, 0, 0, row, 0] for row in (0, -1)], np.int32), np.ones((2, *TILE), x.dtype)
    device.run(load_views, 2, x, table, out, "rows")
    expected = np.zeros_like(out)
    expected[0, :rows] = expected[1, 1 : 1 + rows] = x
    np.testing.assert_array_equal(out, expected)


@tw.kernel(num_warps=8)
def double_groups(x, ends, out, through_pointers: tw.constexpr):
    """A persistent kernel whose producer and consumer both change their slice at every group."""
    ring = tw.Pipeline(2, tile=(TILE, x.dtype))

    def group(tensor, index):
        start, stop = ends[index - 1], ends[index]
        if through_pointers:
            return tw.Tensor(tensor[start:].ptr, (stop - start, tensor.shape[1]), tensor.strides)
        return tensor[start:stop]

    def produce():
        for index in range(tw.program_id(), ends.shape[0], tw.num_programs()):
            rows = group(x, index)
            for row in range(0, rows.shape[0], TILE[0]):
                with ring.produce() as stage:
                    tw.tma_load(rows, (row, 0), stage.tile)

    def consume():
        staged = tw.shared(TILE, x.dtype)
        for index in range(tw.program_id(), ends.shape[0], tw.num_programs()):
            rows = group(out, index)
            for row in range(0, rows.shape[0], TILE[0]):
                with ring.consume() as stage:
                    tile = stage.tile.load()
                tw.store_wait()
                staged.store(2 * tile + tw.sum(tile, 0)[None, :])
                tw.tma_store(rows, (row, 0), staged)

    tw.roles(tw.Role(consume, warps=4), tw.Role(produce, warps=1))


def grouped(sizes):
    """The arguments of `double_groups`, and what it must leave in the last."""
    x, ends = numbers((sum(sizes) + 5, 64)), np.cumsum(sizes, dtype=np.int32)
    expected = np.full_like(x, GUARD)
    for start, stop in itertools.pairwise([0, *ends]):
        for row in range(start, stop, TILE[0]):
            tile = x[row : min(row + TILE[0], stop)]
            expected[row : row + len(tile)] = 2 * tile + tile.sum(0)
    return (x, ends, np.full_like(x, GUARD)), expected


SIZES = [5, 0, 16, 33, 1, 0, 70, 2, 17]


@pytest.mark.parametrize("through_pointers", [False, True])
def test_groups_in_a_pipeline_with_roles(device, through_pointers):
    arguments, expected = grouped(SIZES)
    device.run(double_groups, 2, *arguments, through_pointers)
    np.testing.assert_array_equal(arguments[-1], expected)


@tw.kernel
def copy_from(x, out, start, row, bound):
    ring = tw.Pipeline(1, tile=((8, 32), x.dtype))
    with ring.produce() as stage:
        tw.tma_load(x[bound(start) : 12], (bound(row), 0), stage.tile)
    out.store((0, 0), ring.wait().tile.load())


@pytest.mark.parametrize(
    ("bound", "on_host", "may_be_negative"),
    [
        (lambda n: tw.maximum(n, 0), lambda n: max(n, 0), False),
        (lambda n: tw.clamp(n, 0, 6).to(tw.int64), lambda n: min(max(n, 0), 6), False),
        (lambda n: tw.maximum(n, -1), lambda n: max(n, -1), True),
        (lambda n: tw.minimum(n, 6), lambda n: min(n, 6), True),
    ],
)
def test_a_load_that_cannot_start_early_has_no_code_for_it(device, bound, on_host, may_be_negative):
    x, out = np.arange(1, 641, dtype=np.float32).reshape(20, 32), np.zeros((8, 32), np.float32)
    for start, row in [(3, 4), (-2, 1), (2, -3)]:
        device.run(copy_from, 1, x, out, start, row, bound)
        rows = on_host(start) + on_host(row) + np.arange(8)[:, None]
        assert (out == np.where((rows >= max(on_host(start), 0)) & (rows < 12), x[rows[:, 0]], 0)).all()
    assert ("tensormap.replace" in copy_from.compile(x, out, 1, 1, bound).asm["ptx"]) == may_be_negative


def test_a_slice_of_rows_makes_no_descriptor():
    arguments, _ = grouped(SIZES)
    for through_pointers in (False, True):
        kernel = double_groups.compile(*arguments, through_pointers)
        trapping = re.sub(r"tensormap\.cp_fenceproxy[^;]*;", "trap;", kernel.asm["ptx"])
        simulate = tw.Kernel(trapping, kernel._info).simulate[2]
        if through_pointers:
            with pytest.raises(tw.sim.TrapError):
                simulate(*arguments)
        else:
            simulate(*arguments)


@tw.kernel(cluster_size=2)
def share_rows(x, a, b, row, out):
    buffer, landed = tw.shared(TILE, x.dtype), tw.Mbarrier(cluster=True)
    landed.arrive(expect=buffer.nbytes)
    tw.tma_load(x[a:b], (row, 0), buffer, landed, multicast=True)
    landed.wait(0)
    out[tw.program_id()].store((0, 0), buffer.load())


@pytest.mark.parametrize("row", [2, -3])
def test_multicast(device, row):
    x, out = distinct((ROWS, COLUMNS + 4), np.float16), np.ones((2, *TILE), np.float16)
    device.run(share_rows, 2, x, 7, 18, row, out)
    expected, (here, there) = np.zeros(TILE, x.dtype), places("rows", (7, 18, 0, 0, row, 0))
    expected[here] = x[there]
    np.testing.assert_array_equal(out, [expected] * 2)


@tw.kernel(num_warps=8)
def copies_of_a_role(x, out):
    def work():
        buffer, copy = tw.shared((8, 32), x.dtype), tw.role_index()
        fetch(tw.Tensor(x[copy].ptr, (copy + 3, 32)), (0, 0), buffer)
        out[copy].store((0, 0), buffer.load())

    tw.roles(tw.Role(work, warps=4, copies=2))


def test_each_copy_of_a_role_has_its_own_descriptor(device):
    x, out = distinct((2, 8, 32), np.int32), np.ones((2, 8, 32), np.int32)
    device.run(copies_of_a_role, 1, x, out)
    x[0, 3:] = x[1, 4:] = 0
    np.testing.assert_array_equal(out, x)


def test_loops_may_carry_descriptors(device, data):
    """The first and the previous descriptor stay in use while the same op makes more."""
    x, out = distinct((5, 64), np.int32), np.zeros((5, 3, 64), np.int32)
    device.run(tw.compile(data / "carried_descriptors.mlir", assemble=False), 1, x, out, 5)
    np.testing.assert_array_equal(out, [[x[i], x[max(i - 1, 0)], x[0]] for i in range(5)])


@tw.kernel
def from_numbers(x, offset, rows, stride, column):
    fetch(tw.Tensor(x.ptr + offset, (rows, 32), (stride, 1)), (0, column), tw.shared((8, 32), x.dtype))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((2, 8, 32, 0), "the address must be a multiple of 16, and is 8 past one"),
        ((0, 8, 33, 0), r"outer strides must be multiples of 16 bytes.*132"),
        ((0, 8, -32, 0), "outer strides must be multiples of 16 bytes"),
        ((0, 2**33, 32, 0), "each extent must be from 1"),
        ((0, 8, 32, 3), "innermost coordinate 3 is 12 bytes"),
        ((0, 8, 64, 0), "out of bounds"),
    ],
)
def test_tensor_that_tma_cannot_use(given, message):
    with pytest.raises(tw.sim.AccessError, match=message):
        from_numbers.simulate[1](numbers((9, 32)), *given)


@pytest.mark.parametrize("kind", ["both", "slice of a pointer"])
@pytest.mark.parametrize("column", [0, -3])
def test_load_off_a_unit_is_reported(kind, column):
    table, out = np.array([[0, 9, 3, 50, 0, column]], np.int32), np.ones((1, *TILE), np.float16)
    with pytest.raises(tw.sim.AccessError, match="must be a multiple of 16 bytes"):
        load_views.simulate[1](numbers((ROWS, 64), np.float16), table, out, kind)


@pytest.mark.parametrize("shape", [(16, 32), (1, 1, 16, 32)])
def test_launch_checks_every_stride_of_a_sliced_argument(shape):
    x = np.lib.stride_tricks.as_strided(numbers(4096), (2, 2, 12, 32), (4100, 2048, 128, 4))
    with pytest.raises(ValueError, match="stride of 4100 bytes along axis 0"):
        copy_heads.simulate[1](x, np.ones(2, np.int32), np.zeros(x.shape, x.dtype), shape)


@pytest.mark.parametrize("shape", [(16, 32), (1, 1, 16, 32)])
def test_rows_of_one_element(device, shape):
    x, out = distinct((2, 2, 12, 4), np.float32), np.zeros((2, 2, 12, 4), np.float32)
    device.run(copy_heads, (2, 2), x[..., :1], np.full(2, 12, np.int32), out[..., :1], shape)
    np.testing.assert_array_equal(out, x * (np.arange(4) == 0))


def test_the_wait_for_scratch_is_not_the_kernels_own():
    @tw.kernel(dependent_launch=True)
    def early(x):
        fetch(pointed(x), (0, 0), tw.shared(TILE, x.dtype))

    with pytest.warns(RuntimeWarning, match="never waits"):
        ptx = early.compile(numbers(TILE)).asm["ptx"]
    assert 0 < ptx.find("griddepcontrol.wait") < ptx.find("tensormap.cp_fenceproxy")


@pytest.mark.parametrize("through_pointers", [False, True])
def test_saved_kernel(device, tmp_path, through_pointers):
    arguments, expected = grouped(SIZES)
    double_groups.compile(*arguments, through_pointers).save(tmp_path / "k.twk")
    device.run(tw.Kernel.load(tmp_path / "k.twk"), 3, *arguments)
    np.testing.assert_array_equal(arguments[-1], expected)


@pytest.mark.gpu
@pytest.mark.parametrize("through_pointers", [False, True])
def test_graphs_and_streams_share_no_descriptors(through_pointers):
    import torch

    rng = np.random.default_rng(0)
    sizes = rng.integers(0, 60, 400)
    jobs = [grouped(rng.permutation(sizes).tolist()) for _ in range(4)]
    tensors = [[torch.from_numpy(array).cuda() for array in arguments] for arguments, _ in jobs]
    double_groups[1](*tensors[0], through_pointers)
    graphs = [torch.cuda.CUDAGraph() for _ in range(2)]
    for graph, own in zip(graphs, tensors, strict=False):
        with torch.cuda.graph(graph):
            double_groups[8](*own, through_pointers)
    streams = [torch.cuda.Stream() for _ in jobs]
    for turn in range(len(jobs)):
        given = jobs[turn:] + jobs[:turn]
        for own, (arguments, _) in zip(tensors, given, strict=True):
            for tensor, array in zip(own, arguments, strict=True):
                tensor.copy_(torch.from_numpy(array))
        torch.cuda.synchronize()
        for index, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                if index < len(graphs):
                    graphs[index].replay()
                else:
                    double_groups[8](*tensors[index], through_pointers)
        torch.cuda.synchronize()
        for own, (_, expected) in zip(tensors, given, strict=True):
            np.testing.assert_array_equal(own[-1].cpu().numpy(), expected)
