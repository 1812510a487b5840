"""Products whose tiles are shared among blocks along K, and `batch_invariant`, which shares none."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.ops import _arrays
from tilewright.ops import epilogue as ep
from tilewright.ops._products import gemm as _gemm
from tilewright.ops._products.choice import candidates
from tilewright.ops._products.config import Config
from tilewright.ops._products.plan import Loading, Plan, Problem
from tilewright.ops._products.shares import TOKEN, Division, Share

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


def normal(shape, dtype=BF16, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def share(monkeypatch, config, multiprocessors, **how):
    """Forces a plan that shares tiles, and is the same in the simulator and on a GPU."""

    def choose(problem):
        plan = Plan.of(problem._replace(multiprocessors=multiprocessors), config, **how)
        assert plan.division.tiles
        return plan

    monkeypatch.setattr(_gemm, "choose", choose)


@tw.kernel(num_warps=1)
def list_steps(log, waits, division: Division, tiles: tw.int32, steps: tw.int32):
    own, time = Share(division, tw.program_id(), tw.num_programs(), tiles, steps), 0
    for piece in own.pieces():
        for step in piece.steps():
            log[tw.program_id(), time] = piece.tile * steps + step
            time += 1
    for piece, givers in own.finished():
        waits[piece.tile, 0], waits[piece.tile, 1] = tw.program_id(), givers


@pytest.mark.parametrize(
    "how", [{"parts": 2}, {"parts": 5}, {"streamed_waves": 1}, {"streamed_waves": 2}], ids=str
)
def test_each_step_is_taken_once_and_no_block_waits_for_a_later_one(how):
    random = np.random.default_rng(0)
    for tiles, steps, slots in random.integers(1, (30, 40, 14), (40, 3)).tolist():
        problem = Problem(1, 64, 64 * tiles, 64 * steps, 2, 2, Loading(), Loading(), False, slots)
        _, blocks, division = Plan.of(problem, Config(64, 64, consumers=1), **how)
        log, waits = np.full((blocks, 1200), -1, np.int32), np.full((tiles, 2), -1, np.int32)
        list_steps.simulate[blocks](log, waits, division, tiles, steps)
        assert sorted(log[log >= 0]) == list(range(tiles * steps))
        for tile, (last, givers) in enumerate(waits):
            takers = np.flatnonzero((log // steps == tile).any(1))
            assert takers.tolist() == list(range(last - givers, last + 1))
            assert (log[takers[:-1], 0] // steps == tile).all()  # They give before they do anything else.


def test_blocks_that_share_tiles_keep_to_a_few_places_along_k():
    """So L2 serves them all from one read."""
    for tiles in (72, 100, 150):
        problem = Problem(1, 64, 64 * tiles, 64 * 100, 2, 2, Loading(), Loading(), False, 132)
        _, blocks, division = Plan.of(problem, Config(64, 64, consumers=1), streamed_waves=2)
        log = np.full((blocks, division.share), -1, np.int32)
        list_steps.simulate[blocks](log, np.zeros((tiles, 2), np.int32), division, tiles, 100)
        assert max(len({*(now[now >= 0] % 100)}) for now in log[:-1].T) <= 3


@pytest.mark.parametrize(
    ("config", "shape", "dtype", "multiprocessors", "how"),
    [
        (Config(64, 16, 1, step_bytes=256, resident=2, swap=True), (9, 72, 2600), BF16, 24, {"parts": 11}),
        (Config(64, 256, cluster=(2, 1), defer=True), (136, 1096, 200), BF16, 4, {"streamed_waves": 2}),
        (Config(64, 160, swap=True), (104, 264, 456), BF16, 5, {"streamed_waves": 1}),
        (Config(128, 64, consumers=1), (136, 200, 328), BF16, 7, {"parts": 3}),
        (Config(64, 128, consumers=3), (136, 136, 656), E4M3, 5, {"streamed_waves": 1}),
    ],
    ids=["many parts", "then whole tiles", "streamed", "the last wave", "fp8"],
)
def test_shared_tiles(device, monkeypatch, config, shape, dtype, multiprocessors, how):
    share(monkeypatch, config, multiprocessors, **how)
    m, n, k = shape
    a, b, whole = normal((m, k), dtype), normal((n, k), dtype, 1).T, np.full((m + 2, n + 8), 48, BF16)
    out = whole[1:-1, :n]
    device.call(tw.ops.gemm, a, b, out=out)
    np.testing.assert_allclose(out.astype(float), a.astype(float) @ b.astype(float), 2**-7, 0.06)
    out[...] = 48
    assert (whole == 48).all()


def test_shared_tiles_of_a_batch_that_is_updated_in_place(device, monkeypatch):
    share(monkeypatch, Config(64, 64, consumers=1), 5, streamed_waves=1)
    a, b, c = normal((3, 40, 459)), normal((459, 51), seed=1), normal((3, 40, 51), np.float32, 2)
    expected = a.astype(float) @ b.astype(float) + c
    device.call(lambda a, b, c: tw.ops.gemm(a, b, c=c, beta=1.0, out=c), a, b, c)
    np.testing.assert_allclose(c, expected, atol=1e-3)


def test_the_bits_depend_neither_on_the_schedule_nor_on_what_the_workspace_held(monkeypatch):
    share(monkeypatch, Config(64, 64, consumers=1), 7, streamed_waves=1)
    a, b, results, workspaces = normal((40, 840)), normal((840, 72), seed=1), [], []

    def empty(shape, dtype, like):
        workspaces.append(np.frombuffer(np.random.default_rng(seed).bytes(4 * shape[0]), dtype).copy())
        return workspaces[-1]

    monkeypatch.setattr(_arrays, "empty", empty)
    for seed in range(4):
        with tw.simulating(seed=seed):
            results.append(tw.ops.gemm(a, b, out=np.zeros((40, 72), np.float32)))
        assert TOKEN not in workspaces[seed].view(np.int64)  # The next launch may get this memory.
    np.testing.assert_allclose(results[0], a.astype(float) @ b.astype(float), atol=1e-3)
    assert len({result.tobytes() for result in results}) == 1


@pytest.mark.gpu
@pytest.mark.parametrize(
    "config", [Config(64, 256, cluster=(2, 1)), Config(64, 64, 1, resident=2)], ids=["large", "small"]
)
def test_graphs_and_streams_at_once(monkeypatch, config):
    torch = pytest.importorskip("torch")
    share(monkeypatch, config, _arrays.multiprocessors_of(0), streamed_waves=1)
    inputs = torch.randn(4, 520, 4096, device="cuda", dtype=torch.bfloat16)
    b = torch.randn(4096, 776, device="cuda", dtype=torch.bfloat16)
    expected = [tw.ops.gemm(a, b) for a in inputs]
    torch.testing.assert_close(expected[0].double(), inputs[0].double() @ b.double(), rtol=2**-7, atol=0.01)
    graphs, captured, streams = (
        [torch.cuda.CUDAGraph() for _ in range(2)],
        [],
        [torch.cuda.Stream(priority=-i % 2 * -1) for i in range(4)],
    )
    for graph in graphs:
        with torch.cuda.graph(graph):
            captured.append([tw.ops.gemm(a, b) for a in inputs])
    torch.cuda.synchronize()
    results = []
    for _ in range(20):
        for number, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                if number < len(graphs):
                    graphs[number].replay()
                    results.append([x.clone() for x in captured[number]])
                else:
                    results.append([tw.ops.gemm(a, b) for a in inputs])
    torch.cuda.synchronize()
    assert all(torch.equal(x, y) for result in results for x, y in zip(result, expected, strict=True))


def layer(a, b, bias, c, **keywords):
    return tw.ops.gemm(a, b, alpha=0.3, c=c, beta=0.7, bias=bias, epilogue=ep.gelu, **keywords)


def plain(a, b, bias, c, **keywords):
    return tw.ops.gemm(a, b, **keywords)


@pytest.mark.parametrize(
    ("call", "dtype", "fast"),
    [(plain, BF16, False), (layer, np.float16, False), (plain, E4M3, False), (plain, E4M3, True)],
    ids=["plain", "layer", "fp8", "fast fp8"],
)
def test_a_row_has_the_same_bits_in_any_batch(device, call, dtype, fast):
    counts, n, k = ((1, 7, 30, 100, 300, 2100), 1544, 4144) if device.is_gpu else ((1, 40), 40, 2096)
    a, b = normal((counts[-1], k), dtype), normal((n, k), dtype, 1).T
    bias, c = normal(n, np.float32, 2), normal((counts[-1], n), np.float16, 3)
    keywords = {"out_dtype": tw.float32, "fast_accumulation": fast, "batch_invariant": True}
    whole = device.call(call, a, b, bias, c, **keywords)
    for count in counts[:-1]:
        part = device.call(call, a[-count:], b, bias, c[-count:], **keywords)
        assert part.tobytes() == whole[-count:].tobytes()


def test_an_epilogue_rounds_alike_in_every_tile(device, monkeypatch):
    """`0.3 * column` is the same in all chunks of a row, so the compiler makes it once for each tile."""

    def layer(a, b, column):
        tree = ep.acc + 0.3 * ep.column(column)
        return tw.ops.gemm(a, b, epilogue=tree, out_dtype=tw.float32, batch_invariant=True)

    arrays, results = (normal((40, 32)), normal((32, 128), seed=1), normal(40, np.float32, 2)), set()
    for config in (Config(64, 64, consumers=1), Config(64, 128, consumers=1)):
        monkeypatch.setattr(_gemm, "choose", lambda problem, config=config: Plan.of(problem, config))
        results.add(device.call(layer, *arrays).tobytes())
    assert len(results) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("number", range(8))
def test_every_configuration_sums_alike(monkeypatch, number):
    """The tensor cores do not promise it, and `batch_invariant` rests on it."""
    torch = pytest.importorskip("torch")
    a, b = (torch.randn(n, 1064, device="cuda", dtype=torch.bfloat16) for n in (264, 520))
    a[0], b[0] = 0, -1  # The sign of a zero must not depend on the padding of K.
    expected = tw.ops.gemm(a, b.T, out_dtype=tw.float32, batch_invariant=True).view(torch.int32)
    problem = Problem(1, 264, 520, 1064, 2, 4, Loading(), Loading(), False, 132, batch_invariant=True)
    for config in [*candidates(problem)][number::8][:4]:
        monkeypatch.setattr(_gemm, "choose", lambda problem, config=config: Plan.of(problem, config))
        for left in (a, a.T.contiguous().T):
            assert torch.equal(_gemm.gemm(left, b.T, out_dtype=tw.float32).view(torch.int32), expected)
