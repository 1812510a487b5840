"""The scheduler's options, the kernels that it leaves alone, and what it says about each."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from benchmarks.kernels.plain import matmul
from support.decisions import decisions, line_of
from tilewright.cli import main

TILES = {"BM": 64, "BN": 64, "BK": 64}


def operands(dtype=np.float16, depth=320):
    """B is contiguous along K, as wgmma needs for all but 16-bit types."""
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 64, depth)).astype(dtype)
    return a, b.T, np.zeros((64, 64), np.int32 if dtype == np.int8 else np.float32)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def multiply(device, kernel, dtype=np.float16, **options):
    """Checks the result, and returns the compiled kernel."""
    a, b, out = operands(dtype)
    device.run(kernel, 1, a, b, out, **options)
    np.testing.assert_array_equal(out, product(a, b))
    return kernel.compile(a, b, out, **options)


def test_schedule_false_leaves_the_loop_as_written(device):
    compiled = multiply(device, matmul, **TILES, schedule=False)
    assert compiled.num_warps == 4 and "mma.sync" in compiled.asm["ptx"]
    assert "wgmma" not in compiled.asm["ptx"] and "cp.async" not in compiled.asm["ptx"]


@pytest.mark.parametrize(
    ("columns", "dtype", "store"),
    [(128, np.float16, "TMA"), (127, np.float16, "plain"), (128, float, "plain")],
)
def test_the_store_leaves_room_for_a_second_block(device, columns, dtype, store):
    """Three stages of these tiles take all but 17 KiB of half a multiprocessor's shared memory."""
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 128, 320)).astype(np.float16)
    arguments = a, b[:columns].T, np.zeros((128, columns), dtype)
    tiles = {"BM": 128, "BN": 128, "BK": 64}
    device.run(matmul, 1, *arguments, **tiles)
    np.testing.assert_array_equal(arguments[2], product(*arguments[:2]))
    compiled = matmul.compile(*arguments, **tiles)
    assert "3 stages" in decisions(compiled, "load")[0] and decisions(compiled, "store")[0].startswith(store)
    assert compiled.shared_bytes <= 113 << 10


@pytest.mark.parametrize("stages", [1, 2, 5])
def test_num_stages(device, stages):
    compiled = multiply(device, matmul, **TILES, num_stages=stages)
    assert all(f"into {stages} stage" in text for text in decisions(compiled, "load"))
    assert compiled.shared_bytes >= stages * 2 * 64 * 64 * 2


def test_more_stages_than_fit_are_cut_down():
    compiled = matmul.compile(*operands(), **TILES, num_stages=40)
    assert "no room for num_stages=40" in decisions(compiled, "stages")[0]


@pytest.mark.parametrize(("value", "error"), [(0, ValueError), (2.5, TypeError), (2**63, ValueError)])
def test_a_wrong_num_stages_is_refused(value, error):
    with pytest.raises(error, match="num_stages"):
        matmul.compile(*operands(), **TILES, num_stages=value)
    with pytest.raises(error, match="num_stages"):
        tw.compile(matmul.source(*operands(), **TILES), num_stages=value)


def test_a_parameter_with_the_name_of_an_option_keeps_its_meaning(device):
    @tw.kernel
    def own(out, num_stages, schedule: tw.constexpr):
        out.store(0, tw.full(4, num_stages + len(schedule), tw.int32))

    out = np.zeros(4, np.int32)
    device.run(own, 1, out, num_stages=-7, schedule="abc")
    assert (out == -4).all()


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.int8])
def test_other_types_get_wgmma(device, dtype):
    @tw.kernel
    def in_two_steps(a, b, out):
        total = a.load((0, 0), (64, 64)) @ b.load((0, 0), (64, 64))
        for k in range(64, a.shape[1], 64):
            total += a.load((0, k), (64, 64)) @ b.load((k, 0), (64, 64))
        out.store((0, 0), total)

    ptx = multiply(device, in_two_steps, dtype).asm["ptx"]
    assert "wgmma" in ptx and "mma.sync" not in ptx


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_fp8_gets_wgmma_only_on_request(device, dtype):
    exact = multiply(device, matmul, dtype, **TILES)
    assert "wgmma" not in exact.asm["ptx"] and "fp8_wgmma=True" in str(exact.explain())
    assert "wgmma" in multiply(device, matmul, dtype, **TILES, fp8_wgmma=True).asm["ptx"]


@pytest.mark.parametrize("target", ["sm_80", "sm_89"])
def test_older_targets_get_a_pipeline_of_cp_async(device, target):
    compiled = multiply(device, matmul, **TILES, target=target)
    assert compiled.num_warps == 4 and "mma.sync" in compiled.asm["ptx"] and compiled.asm["cubin"]
    for name, text in zip("ab", decisions(compiled, "load"), strict=True):
        assert text.startswith(f"cp.async from {name}") and "some iterations ahead" in text


def test_dot_takes_buffers(device):
    @tw.kernel
    def buffered(a, b, out):
        left, right = tw.shared((64, 64), a.dtype), tw.shared((64, 64), a.dtype)
        total = tw.zeros((64, 64), tw.float32)
        for k in range(0, a.shape[1], 64):
            left.store(a.load((0, k), (64, 64)))
            right.store(b.load((k, 0), (64, 64)))
            total = tw.dot(left, right, total)
        out.store((0, 0), total)

    assert "wgmma" in multiply(device, buffered).asm["ptx"]
    assert "mma.sync" in multiply(device, buffered, schedule=False).asm["ptx"]


def test_the_explicit_layer_is_left_as_written():
    @tw.kernel
    def explicit(a, b, out):
        left = tw.shared((64, 64), a.dtype)
        tw.async_load(a, (0, 0), left)
        tw.async_commit()
        tw.async_wait()
        out.store((0, 0), tw.dot(left.load(), b.load((0, 0), (64, 64))))

    default, plain = (explicit.compile(*operands(), schedule=on) for on in (True, False))
    assert default.asm["ptx"] == plain.asm["ptx"]
    assert "explicit layer" in decisions(default, "schedule")[0]


def test_pinned_layouts_are_left_as_written():
    @tw.kernel
    def pinned(a, b, out):
        total = tw.zeros((64, 64), tw.float32, layout=tw.MmaLayout((2, 2)))
        for k in range(0, a.shape[1], 64):
            total = tw.dot(a.load((0, k), (64, 64)), b.load((k, 0), (64, 64)), total)
        out.store((0, 0), total)

    default, plain = (pinned.compile(*operands(), schedule=on) for on in (True, False))
    assert default.asm["ptx"] == plain.asm["ptx"]
    assert "pinned" in decisions(default, "product")[0]


def test_blocks_that_wait_for_each_other_keep_their_size(device):
    @tw.kernel
    def in_order(a, b, out, turn):
        total = tw.zeros((64, 64), tw.float32)
        for k in range(64 * tw.program_id(), a.shape[1], 64 * tw.num_programs()):
            total = tw.dot(a.load((0, k), (64, 64)), b.load((k, 0), (64, 64)), total)
        while tw.atomic("add", turn.ptr, 0, order="acquire") != tw.program_id():
            pass
        tw.barrier()
        out.store((0, 0), out.load((0, 0), (64, 64)) + total)
        tw.barrier()
        tw.atomic("add", turn.ptr, 1, order="release")

    arguments = *operands(), np.zeros(1, np.int32)
    device.run(in_order, 2, *arguments)
    np.testing.assert_array_equal(arguments[2], product(*arguments[:2]))
    default, plain = (in_order.compile(*arguments, schedule=on) for on in (True, False))
    assert default.asm["ptx"] == plain.asm["ptx"]
    assert "may wait for each other" in decisions(default, "schedule")[0]


def test_the_warps_that_a_kernel_sees_are_its_own(device):
    @tw.kernel(num_warps=8)
    def counting(a, b, out):
        total = tw.zeros((64, 64), tw.float32)
        for k in range(0, a.shape[1], 64):
            total = tw.dot(a.load((0, k), (64, 64)), b.load((k, 0), (64, 64)), total)
            tw.barrier()
        out.store((0, 0), total + (tw.num_warps() - 8) + tw.warp_id() // 8)

    assert multiply(device, counting).num_warps == 12


def test_explain_gives_each_decision_at_its_line():
    text = str(matmul.compile(*operands(), **TILES).explain())
    under_the_dot = text.split("total = tw.dot(")[1].split(" | ")[0]
    for fact in (
        "load: TMA from a, into",
        "load: TMA from b",
        "product: wgmma",
        "wait: for the stage to be full",
    ):
        assert fact in under_the_dot
    assert "producer" in text and "consumer" in text and "fence" in text


def test_the_simulator_names_the_users_line():
    @tw.kernel
    def overrun(a, b, out):
        total, square = tw.zeros((64, 64), tw.float32), 320 * tw.arange(64)[:, None] + tw.arange(64)
        for k in range(0, 384, 64):
            total = tw.dot(tw.load(a.ptr + square + k), b.load((k, 0), (64, 64)), total)
        out.store((0, 0), total)

    a, b, out = operands()
    assert "cp.async" in decisions(overrun.compile(a.copy(), b, out), "load")[0]
    with pytest.raises(tw.sim.AccessError, match=rf"test_options.py:{line_of(overrun, 'tw.load')}\b"):
        overrun.simulate[1](a.copy(), b, out)


def test_a_kernel_in_ir_is_scheduled_too(tmp_path, capsys):
    path = tmp_path / "matmul.mlir"
    path.write_text(matmul.source(*operands(), **TILES))
    for flags, expected in (([], "TMA"), (["--num-stages", "2"], "into 2 stages")):
        assert main(["explain", str(path), *flags]) == 0
        assert expected in capsys.readouterr().out
    assert main(["compile", str(path), "--no-schedule"]) == 0
    assert "mma.sync" in capsys.readouterr().out
