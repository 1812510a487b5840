"""tw.ops.gemm against a float64 product, with guard bands around the output."""

import warnings

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tilewright as tw
from tilewright.ops._products import gemm as _gemm
from tilewright.ops._products.choice import candidates, choose
from tilewright.ops._products.config import Config
from tilewright.ops._products.kernel import kernel_for
from tilewright.ops._products.operands import Operand
from tilewright.ops._products.plan import Loading, Plan, Problem
from tilewright.testing import Device

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
GUARD = 48.0


def matrix(shape, dtype, seed, *, transposed=False, padding=None):
    """A view of random numbers among NaNs. By default its rows start at multiples of 16 bytes."""
    *batch, rows, columns = (*shape[:-2], shape[-1], shape[-2]) if transposed else shape
    padding = 16 + -columns % 16 if padding is None else padding
    view = np.full((*batch, rows, columns + padding), np.nan, dtype)[..., :columns]
    view[...] = np.random.default_rng(seed).standard_normal(view.shape)
    return view.swapaxes(-1, -2) if transposed else view


def check(device, a, b, out_dtype=None, padding=None, **keywords):
    expected = a.astype(np.float64) @ b.astype(np.float64)
    *batch, m, n = expected.shape
    padding = 16 + -n % 16 if padding is None else padding
    whole = np.full((*batch, m + 2, n + padding), GUARD, out_dtype or (a.dtype if a.itemsize == 2 else BF16))
    out = whole[..., 1:-1, :n]
    device.call(tw.ops.gemm, a, b, out=out, **keywords)
    # One rounding of the result, and those of the sum: fp8 products keep fewer bits.
    slack = (1e-5 if a.itemsize == 2 else 2e-3) * a.shape[-1] ** 0.5
    rounding = float(ml_dtypes.finfo(out.dtype).eps)
    np.testing.assert_allclose(out.astype(np.float64), expected, rtol=rounding, atol=slack + rounding / 64)
    out[...] = GUARD
    assert (whole == GUARD).all()


def force(monkeypatch, config, **division):
    monkeypatch.setattr(_gemm, "choose", lambda problem: Plan.of(problem, config, **division))


@pytest.mark.parametrize(
    ("config", "shape"),
    [
        (Config(64, 256, cluster=(2, 1), defer=True), (136, 520, 136)),
        (Config(64, 256, defer=True), (8, 1040, 392)),
        (Config(128, 128, cluster=(1, 2)), (264, 136, 72)),
        (Config(128, 128, ping_pong=True, cluster=(2, 1)), (136, 584, 136)),
        (Config(64, 64, consumers=3, ping_pong=True), (200, 264, 72)),
        (Config(64, 64, consumers=1, band=2), (296, 136, 648)),
        (Config(64, 160, cluster=(2, 1), defer=True), (136, 200, 136)),
        (Config(64, 120, cluster=(1, 2)), (136, 264, 72)),
        (Config(64, 104, consumers=1, cluster=(1, 2), swap=True), (201, 136, 136)),
        (Config(64, 48, consumers=3, cluster=(2, 1), swap=True), (90, 392, 72)),
    ],
    ids=[
        *("deferred", "deferred and long", "tall", "ping-pong", "three in turns", "bands", "narrow chunks"),
        *("unequal chunks", "swapped", "swapped in three"),
    ],
)
def test_each_schedule(device, monkeypatch, config, shape):
    force(monkeypatch, config)
    m, n, k = shape
    check(device, matrix((m, k), BF16, 1), matrix((k, n), BF16, 2, transposed=config.columns % 16 > 0))


def test_the_simulator_checks_our_multicasts_as_it_does_a_users(monkeypatch):
    load = Operand.load

    def astray(self, batch, row, step, buffer):
        load(self, batch, row + 8 * tw.cluster_rank(), step, buffer)

    monkeypatch.setattr(Operand, "load", astray)
    monkeypatch.setattr(_gemm, "kernel_for", kernel_for.__wrapped__)
    force(monkeypatch, Config(64, 120, cluster=(1, 2)))
    with pytest.raises(tw.sim.AccessError, match="must multicast the same tiles"):
        tw.ops.gemm(matrix((136, 72), BF16, 1), matrix((72, 264), BF16, 2, transposed=True))


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize("dtype", [BF16, np.float32, E4M3])
def test_a_column_major_result(device, monkeypatch, dtype, swap):
    force(monkeypatch, Config(64, 88, consumers=1, swap=swap))
    a, b = matrix((2, 100, 40), BF16, 1), matrix((40, 120), BF16, 2, transposed=True)
    whole = np.full((2, 122, 128), GUARD, dtype)
    out = whole[:, 1:-1, :100].swapaxes(1, 2)
    device.call(tw.ops.gemm, a, b, out=out)
    rounding = float(ml_dtypes.finfo(dtype).eps)
    np.testing.assert_allclose(
        out.astype(float), a.astype(float) @ b.astype(float), rounding, 1e-4 + rounding / 64
    )
    out[...] = GUARD
    assert (whole == GUARD).all()


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize("flip_b", [False, True])
@pytest.mark.parametrize("flip_a", [False, True])
def test_transposed_operands(device, monkeypatch, flip_a, flip_b, swap):
    force(monkeypatch, Config(64, 64, swap=swap))
    a = matrix((72, 88), np.float16, 1, transposed=flip_a)
    check(device, a, matrix((88, 104), np.float16, 2, transposed=flip_b))


@pytest.mark.parametrize(
    ("a_type", "b_type", "flip_b", "fast"),
    [(E4M3, E4M3, True, False), (E4M3, E5M2, True, True), (E5M2, E4M3, False, False)],
)
def test_fp8(device, a_type, b_type, flip_b, fast):
    a, b = matrix((70, 300), a_type, 1), matrix((300, 72), b_type, 2, transposed=flip_b)
    check(device, a, b, fast_accumulation=fast)


@pytest.mark.parametrize("out_dtype", [np.float32, np.float16, E4M3])
def test_output_types(device, out_dtype):
    check(device, matrix((40, 24), BF16, 1), matrix((24, 80), BF16, 2), out_dtype)


@pytest.mark.parametrize(("left", "right"), [((3,), (3,)), ((), (2,)), ((2,), (1,))])
def test_batches(device, left, right):
    check(device, matrix((*left, 40, 72), BF16, 1), matrix((*right, 72, 80), BF16, 2))


@pytest.mark.parametrize(
    "shape", [(0, 8, 8), (8, 0, 8), (8, 8, 0), (1, 1, 1), (1, 40, 8), (40, 1, 8), (9, 9, 1)]
)
def test_tiny_extents(device, shape):
    m, n, k = shape
    check(device, matrix((m, k), BF16, 1), matrix((k, n), BF16, 2))


@pytest.mark.parametrize("padding", [0, 1], ids=["2-byte rows", "4-byte rows"])
def test_strides_that_rule_out_tma(device, padding):
    a = matrix((67, 141), np.float16, 1, padding=padding)
    check(device, a, matrix((141, 77), np.float16, 2, padding=padding), padding=padding)


def test_one_operand_by_tma_and_one_with_no_unit_stride(device):
    check(device, matrix((40, 144), BF16, 1)[:, ::2], matrix((72, 48), BF16, 2))


@pytest.mark.parametrize("dtype", [BF16, E4M3])
def test_large_operands_that_rule_out_tma_are_copied_first(device, monkeypatch, dtype):
    monkeypatch.setattr(_gemm, "_WORK_FOR_A_COPY", 0)
    monkeypatch.setattr(_gemm, "_examine", _gemm._examine.__wrapped__)
    copied, copy = [], _gemm.aligned_copy
    monkeypatch.setattr(_gemm, "aligned_copy", lambda x: copied.append(x) or copy(x))
    check(device, matrix((257, 35), dtype, 1, padding=0), matrix((1, 35, 259), dtype, 2, padding=0))
    assert len(copied) == 2


def problem(m, n, k, by_tma=True, promote=False, **others):
    operands = Loading(by_tma), Loading(by_tma)
    return Problem(1, m, n, k, 1 if promote else 2, 2, *operands, promote, 132)._replace(**others)


@pytest.mark.parametrize(("by_tma", "promote"), [(True, False), (False, False), (True, True)])
def test_no_configuration_spills(by_tma, promote):
    """ptxas's warnings about spills and serialised products become errors."""
    size, case = 255 + by_tma, problem(4096, 4096, 4096, by_tma, promote)
    x, out = (matrix((size, size), dtype, 1, padding=0) for dtype in (E4M3 if promote else BF16, BF16))
    for config in candidates(case):
        if config.cluster == ((1, 2) if by_tma else (1, 1)):
            with warnings.catch_warnings(action="error"):
                plan = Plan.of(case, config)
                kernel = kernel_for(plan.config).compile(x, x.T, out, _gemm._PLAIN, None, plan.division)
                assert kernel.spill_bytes == 0


def test_a_loop_that_ends_in_a_store_keeps_its_descriptors_in_uniform_registers():
    x, plan = matrix((64, 64), BF16, 1), Plan.of(problem(16, 64, 64), Config(64, 16, 1, swap=True))
    kernel = kernel_for(plan.config).compile(x, x.T, x, _gemm._PLAIN, None, plan.division)
    last_step = kernel.asm["sass"].split("HGMMA")[-4:-1]
    assert len(last_step) == 3 and not any("R2UR" in between for between in last_step)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "flipped"), [(BF16, False), (np.float16, True), (E4M3, None)], ids=["bf16", "flipped", "fp8"]
)
@pytest.mark.parametrize("config", [*candidates(problem(1, 1, 1))])
def test_every_candidate(monkeypatch, config, dtype, flipped):
    force(monkeypatch, config)
    a = matrix((2504, 328), dtype, 1, transposed=bool(flipped))
    b = matrix((328, 4104), dtype, 2, transposed=flipped is not False)
    check(Device(is_gpu=True), a, b, fast_accumulation=dtype is E4M3)


@pytest.mark.parametrize(("m", "consumers"), [(1, 1), (9, 1), (32, 2), (90, 2)])
def test_a_short_a_is_loaded_only_as_far_as_it_goes(device, monkeypatch, m, consumers):
    config = Config(64, 64, consumers, step_bytes=256)
    force(monkeypatch, config)
    check(device, matrix((2, m, 200), BF16, 1), matrix((200, 72), BF16, 2))


def test_random_shapes(device):
    random = np.random.default_rng(0)
    largest, count = (3000, 24) if device.is_gpu else (200, 3)
    for seed in range(count):
        m, n, k = (int(extent) for extent in random.integers(1, largest, 3))
        flip_a, flip_b = random.integers(2, size=2)
        check(
            device, matrix((m, k), BF16, seed, transposed=flip_a), matrix((k, n), BF16, 99, transposed=flip_b)
        )


def test_the_result_is_a_new_array(device):
    a, b = matrix((2, 8, 16), np.float16, 1), matrix((16, 24), np.float16, 2)
    out = device.call(tw.ops.gemm, a, b, out_dtype=tw.float32)
    assert out.dtype == np.float32
    np.testing.assert_allclose(out, a.astype(np.float64) @ b, atol=1e-5)


def test_broadcast_operands():
    a, b = matrix((2, 16, 32), BF16, 1), matrix((32, 24), BF16, 2)
    check(Device(is_gpu=False), np.broadcast_to(a[0], a.shape), np.broadcast_to(b[:1], b.shape))


def test_out_may_be_other_columns_of_an_operands_matrix():
    whole, b = matrix((16, 56), np.float16, 1), matrix((32, 24), np.float16, 2)
    tw.ops.gemm(whole[:, :32], b, out=whole[:, 32:])
    np.testing.assert_allclose(whole[:, 32:], whole[:, :32].astype(np.float64) @ b, rtol=1e-3, atol=1e-4)
    with pytest.raises(ValueError, match="out overlaps a"):
        tw.ops.gemm(whole[:, :32], b, out=whole[:, 31:55])


@pytest.mark.parametrize("dtype", [BF16, E4M3])
def test_the_plan_and_the_kernel_agree_on_how_an_operand_lies(dtype):
    @tw.kernel
    def look(x, expected: tw.constexpr):
        operand = Operand(x, 64, 128, [[0]])
        assert (operand.by_tma, operand.by_tma and operand.buffer[2].transposed) == expected

    memory = np.zeros(2**14, dtype)
    for shape in [(0, 48), (48, 0), (1, 48), (48, 1), (1, 1), (48, 48)]:
        for strides in [(0, 0), (1, 1), (1, 64), (64, 1), (3, 64), (64, 3)]:
            x = as_strided(memory, shape, [stride * memory.itemsize for stride in strides])
            look.compile(x, _gemm.Array.of(x).loading(-1)[:2])


def test_tiles_fit_a_ragged_m_unless_the_epilogue_forbids_it():
    config = choose(problem(200, 8192, 8192)).config
    assert config.swap and -200 % config.columns < 32
    assert not any(config.swap for config in candidates(problem(200, 8192, 8192, may_swap=False)))


SQUARE = np.zeros((8, 8), np.float16)


@pytest.mark.parametrize(
    ("a", "b", "keywords", "error", "message"),
    [
        (SQUARE, [[1.0]], {}, TypeError, "b is a list"),
        (SQUARE, SQUARE.astype(BF16), {}, TypeError, "cannot multiply float16 by bfloat16"),
        (SQUARE.astype("f4"), SQUARE.astype("f4"), {}, TypeError, "make both float16, bfloat16 or fp8"),
        (SQUARE, SQUARE, {"out_dtype": np.int32}, TypeError, "cannot give int32"),
        (SQUARE, SQUARE[:4], {}, ValueError, r"cannot multiply \(8, 8\) by \(4, 8\)"),
        (np.stack([SQUARE] * 2), np.stack([SQUARE] * 3), {}, ValueError, "batch of 2, but b has one of 3"),
        (SQUARE, SQUARE, {"out": SQUARE[:4].copy()}, ValueError, "out has the shape"),
        (SQUARE.copy(), SQUARE, {"out": SQUARE}, ValueError, "out overlaps b"),
        (SQUARE, SQUARE, {"out": SQUARE.copy()[::-1]}, ValueError, "out has a negative stride"),
        (SQUARE, SQUARE, {"out": as_strided(SQUARE.copy(), strides=(8, 2))}, ValueError, "elements overlap"),
        (SQUARE, SQUARE, {"out_dtype": [1]}, TypeError, r"out_dtype is \[1\]"),
        (SQUARE, SQUARE, {"alpha": None}, TypeError, "alpha is a NoneType"),
        (SQUARE, SQUARE, {"c": SQUARE, "beta": SQUARE[0]}, ValueError, r"beta has the shape \(8,\)"),
        (SQUARE, SQUARE, {"bias": SQUARE}, ValueError, r"bias has the shape \(8, 8\)"),
        (SQUARE, SQUARE, {"bias": np.zeros(8, complex)}, TypeError, "the dtype of bias is .*complex128"),
    ],
)
def test_bad_arguments(a, b, keywords, error, message):
    with pytest.raises(error, match=message):
        tw.ops.gemm(a, b, **keywords)
