"""all_reduce gives, on every rank, the bits of a sum in the order of the ranks."""

import functools

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support.teams import make_team
from tilewright.distributed import LocalTeam, SimulatedTeam, TeamError, all_reduce, simulate_all_reduce

ALGORITHMS = pytest.mark.parametrize("algorithm", ["one_shot", "two_shot"])


def terms(size, shape, dtype, seed=0):
    random = np.random.default_rng(seed)
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        return [random.integers(limits.min, limits.max, shape, dtype) for _ in range(size)]
    return [np.asarray(random.standard_normal(shape) * 3.0**rank).astype(dtype) for rank in range(size)]


def expect(sums, arrays):
    dtype = arrays[0].dtype
    wide = np.float32 if dtype.name in ("float16", "bfloat16") else dtype
    expected = np.asarray(functools.reduce(np.add, [x.astype(wide) for x in arrays])).astype(dtype)
    assert len(sums) == len(arrays)
    for total in sums:
        assert (total.dtype, total.shape) == (dtype, expected.shape)
        assert total.tobytes() == expected.tobytes()


@pytest.mark.parametrize("size", range(1, 9))
def test_simulated_sizes(size):
    arrays = terms(size, (3, 700), np.float32)
    transports = ["unicast", "multimem"][:: 1 if size % 2 else -1]
    for algorithm, transport in zip(["one_shot", "two_shot"], transports, strict=True):
        expect(simulate_all_reduce(arrays, algorithm=algorithm, transport=transport, seed=size), arrays)


@pytest.mark.parametrize(
    "dtype",
    [np.float16, ml_dtypes.bfloat16, np.float64, np.int8, np.int32, np.int64],
    ids=lambda t: t.__name__,
)
def test_dtypes_and_a_ragged_length(device, dtype):
    arrays = terms(3, 5001, dtype)
    expect(device.call(all_reduce, arrays, make_team(device, 3), algorithm="two_shot"), arrays)


@ALGORITHMS
def test_several_steps_reuse_the_workspace(device, algorithm):
    team = make_team(device, 2, barriers=1)
    team.reset(epoch=2**32 - 2)
    arrays = terms(2, 40_000, np.float32)
    expect(device.call(all_reduce, arrays, team, algorithm=algorithm), arrays)


def test_calls_of_any_size_and_algorithm_follow_each_other(device):
    team = make_team(device, 2)
    for seed, (length, algorithm) in enumerate(
        [(8, "auto"), (9000, "two_shot"), (4100, "auto"), (66_000, "auto")]
    ):
        arrays = terms(2, length, np.float32, seed)
        expect(device.call(all_reduce, arrays, team, algorithm=algorithm), arrays)


def test_in_place_on_ranks_that_are_aligned_differently(device):
    arrays = [x[rank:][:3000] for rank, x in enumerate(terms(2, 3001, np.float32))]
    before = [x.copy() for x in arrays]
    device.call(all_reduce, arrays, make_team(device, 2), out=arrays)
    expect(arrays, before)


@pytest.mark.parametrize("shape", [(), (0, 4), (6, 10)])
def test_scalars_nothing_and_transposed_views(shape):
    arrays = [x.T for x in terms(2, shape, np.float32)]
    before = [x.copy() for x in arrays]
    expect(simulate_all_reduce(arrays), before)
    assert all((x == old).all() for x, old in zip(arrays, before, strict=True))


def test_a_failure_leaves_nan_and_raises():
    team = SimulatedTeam(2, timeout=1e-3, delays={1: 0.1})
    arrays, out = terms(2, 64, np.float32), [np.zeros(64, np.float32) for _ in range(2)]
    with pytest.raises(TeamError, match="barrier 0 timed out on rank 0, waiting for rank 1"):
        all_reduce(arrays, team, out=out, algorithm="two_shot")
    assert np.isnan(out).all()
    team.delays = {}
    team.reset()
    expect(all_reduce(arrays, team), arrays)


X = np.zeros(8, np.float32)


@pytest.mark.parametrize(
    ("arrays", "options", "error", "text"),
    [
        ([], {}, ValueError, "no arrays"),
        ([X, X[:4]], {}, ValueError, r"x of rank 1 is float32 \[4\], but the first x is float32 \[8\]"),
        ([X, X.astype(np.float16)], {}, ValueError, "one dtype and shape"),
        ([X > 0], {}, TypeError, "has the dtype bool"),
        ([X, [1.0]], {}, TypeError, r"x\[1\] must be an array"),
        ([X], {"algorithm": "ring"}, ValueError, "choose 'auto'"),
        ([X], {"transport": "tcp"}, ValueError, "choose 'unicast'"),
    ],
)
def test_bad_input(arrays, options, error, text):
    with pytest.raises(error, match=text):
        tw.distributed.simulate_all_reduce(arrays, **options)


@pytest.mark.parametrize(
    ("out", "text"),
    [
        (X[::2], "not contiguous"),
        (X[2:6], "overlaps a part of x"),
        (X[4:], "out of rank 0 overlaps an array of rank 1"),
        (np.frombuffer(bytes(16), np.float32), "read-only"),
    ],
)
def test_bad_out(out, text):
    with pytest.raises(ValueError, match=text):
        all_reduce([X[:4], X[4:]], SimulatedTeam(2), out=[out, X[4:]])


@pytest.mark.gpu
@pytest.mark.parametrize("size", [2, 4, 8])
def test_large_tensors_in_a_replayed_graph(size):
    import torch

    team = LocalTeam(size, timeout=2)
    for length in (4096, 5_000_000):
        xs = [torch.zeros(length, dtype=torch.bfloat16, device="cuda") for _ in range(size)]
        sums = all_reduce(xs, team)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            all_reduce(xs, team, out=sums)
        for _ in range(20):
            for x in xs:
                x.normal_()
            graph.replay()
            expected = functools.reduce(torch.add, [x.float() for x in xs]).bfloat16()
            assert all(torch.equal(total, expected) for total in sums)
    team.check()


def test_autograd_learns_that_an_output_changed():
    torch = pytest.importorskip("torch")
    terms = [torch.ones(4), torch.ones(4)]
    loss = (torch.ones(4, requires_grad=True) * terms[1]).sum()
    all_reduce(terms, SimulatedTeam(2), out=terms)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
