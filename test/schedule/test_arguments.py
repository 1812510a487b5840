"""A scheduled kernel takes all the arguments that the unscheduled one does, compiled and saved too."""

import pickle

import numpy as np
import pytest

import tilewright as tw
from benchmarks.kernels.plain import matmul
from support.decisions import decisions, line_of
from tilewright.runtime import _archive

TILES = {"BM": 64, "BN": 64, "BK": 64}


def integers(*shape):
    return np.random.default_rng(sum(shape)).integers(-1, 2, shape).astype(np.float16)


def dense():
    return integers(64, 128), integers(128, 64), np.zeros((64, 64), np.float16)


@pytest.fixture(params=["compiled", "saved"])
def kernel(request, tmp_path):
    compiled = matmul.compile(*dense(), **TILES)
    assert "cp.async.bulk.tensor" in compiled.asm["ptx"]
    if request.param == "compiled":
        return compiled
    compiled.save(tmp_path / "matmul.twk")
    return tw.Kernel.load(tmp_path / "matmul.twk")


VIEWS = {
    "dense": lambda a, b: (a, b),
    "empty": lambda a, b: (a[:, :0], b[:0]),
    "repeated": lambda a, b: (np.broadcast_to(a[0], a.shape), b),
    "overlapping rows": lambda a, b: (np.lib.stride_tricks.as_strided(a, a.shape, (32, 2)), b),
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_that_tma_may_not_describe(device, kernel, view):
    a, b, out = dense()
    a, b = VIEWS[view](a, b)
    out[:] = np.nan
    device.run(kernel, 1, a, b, out)
    np.testing.assert_array_equal(out, a @ b)


def test_a_negative_stride(kernel):
    a, b, out = dense()
    kernel.simulate[1](a[::-1], b, out)
    np.testing.assert_array_equal(out, a[::-1] @ b)


def test_one_array_passed_twice_is_read_in_program_order(device):
    @tw.kernel
    def chain(x, w, y):
        for row in range(0, x.shape[0] - 64, 64):
            y.store((row + 64, 0), tw.clamp(x.load((row, 0), (64, 64)) @ w.load((0, 0), (64, 64)), -1, 1))
            tw.barrier()

    x, w = integers(256, 64), integers(64, 64)
    expected = x.copy()
    for row in range(0, 192, 64):
        expected[row + 64 : row + 128] = np.clip(expected[row : row + 64] @ w, -1, 1)
    device.run(chain, 1, x, w, x)
    np.testing.assert_array_equal(x, expected)


def test_a_result_may_replace_its_operand(device, kernel):
    a, b = integers(128, 64), integers(64, 64)
    expected = a @ b
    device.run(kernel, 2, a, b, a)
    np.testing.assert_array_equal(a, expected)


def test_ir_that_comes_with_its_schedule_has_no_fallback():
    source = matmul.source(*dense(), **TILES)
    compiled = tw.compile(source, passes=["tile-set-target", "tile-schedule"], assemble=False)
    a, b, out = dense()
    for kernel in (compiled, pickle.loads(pickle.dumps(compiled))):
        kernel.simulate[1](a, 64, 128, 128, b, 128, 64, 64, out, 64, 64, 64)
        np.testing.assert_array_equal(out, a @ b)
        with pytest.raises(ValueError, match="compile the kernel from its unscheduled IR"):
            kernel.simulate[1](a[::-1], 64, 128, -128, b, 128, 64, 64, out, 64, 64, 64)


EDITS = {
    "no fallback's PTX": lambda info: info["unscheduled"].pop("ptx"),
    "a fallback that is a number": lambda info: info.update(unscheduled=1),
    "a fallback with other arguments": lambda info: info["unscheduled"]["info"]["arguments"].pop(),
    "half a pair": lambda info: info.update(disjoint=[[info["arguments"][-4]["derived"]]]),
    "elements of no size": lambda info: info["arguments"][-4]["derived"].update(size=0),
    "no such argument": lambda info: info["arguments"][-4]["derived"].update(base={"argument": 99}),
    "two axes of a grid": lambda info: info["arguments"].pop(),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_saved_schedule_is_checked_when_it_is_loaded(edit, tmp_path):
    ptx, info, binary = _archive.unpack(matmul.compile(*dense(), **TILES)._to_bytes())
    EDITS[edit](info)
    (path := tmp_path / "edited.twk").write_bytes(_archive.pack(ptx, info, binary))
    with pytest.raises(ValueError, match="description is invalid"):
        tw.Kernel.load(path)


@pytest.mark.parametrize("pair", ["[]", "[1, 2]", "[{}, {}]"])
def test_wrong_disjoint_arrays_in_ir_are_refused(pair):
    attributes = f"num_warps = 4, tile.disjoint = [{pair}]"
    with pytest.raises(ValueError, match=r"description is invalid: .*array"):
        tw.compile(f"tile.kernel @k(%p: !llvm.ptr) attributes {{{attributes}}} {{ tile.return }}")


def test_the_simulator_finds_races_between_the_blocks_of_a_persistent_kernel():
    @tw.kernel
    def clashing(a, b, out):
        total = tw.full((64, 64), tw.program_id(), tw.float32)
        for k in range(0, a.shape[1], 64):
            total = tw.dot(a.load((0, k), (64, 64)), b.load((k, 0), (64, 64)), total)
        out.store((0, 0), total)

    assert decisions(clashing.compile(*dense()), "grid")[0].startswith("persistent")
    with pytest.raises(tw.sim.RaceError, match=rf"test_arguments.py:{line_of(clashing, 'out.store')}\b"):
        clashing.simulate[2](*dense())


@pytest.mark.gpu
@pytest.mark.parametrize("grid", [(7, 11, 13), (1, 1, 1), (0, 3, 1)])
def test_a_persistent_kernel_runs_each_block_of_the_grid_once(grid):
    import torch

    @tw.kernel
    def batched(a, b, out):
        x, y, z = map(tw.program_id, range(3))
        total = tw.full((64, 64), tw.num_programs(0) + tw.num_programs(2), tw.float32)
        for k in range(0, a.shape[2], 64):
            total = tw.dot(a.load((z, 64 * x, k), (64, 64)), b.load((k, 64 * y), (64, 64)), total)
        out.store((z, 64 * x, 64 * y), total)

    x, y, z = grid
    a, b = (torch.randint(-1, 2, shape).half().cuda() for shape in ((z, 64 * x, 192), (192, 64 * y)))
    out = torch.full((z, 64 * x, 64 * y), torch.nan, device="cuda")
    assert decisions(batched.compile(a, b, out), "grid")[0].startswith("persistent")
    batched[grid](a, b, out)
    assert torch.equal(out, a.float() @ b.float() + x + z)


def test_a_launch_and_a_bound_one_can_be_simulated():
    a, b, out = dense()
    with tw.simulating():
        matmul[1](a, b, out, **TILES)
        np.testing.assert_array_equal(out, a @ b)
        matmul.bind(1, a[::-1], b, out, **TILES)()
    np.testing.assert_array_equal(out, a[::-1] @ b)


def test_tensors_in_a_tuple_go_by_tma():
    @tw.kernel
    def packed(operands, out):
        (a, b), total = operands, tw.zeros((64, 64), tw.float32)
        for k in range(0, a.shape[1], 64):
            total += a.load((0, k), (64, 64)) @ b.load((k, 0), (64, 64))
        out.store((0, 0), total)

    a, b, out = dense()
    packed.simulate[1]((a, b), out)
    np.testing.assert_array_equal(out, a @ b)
    assert [text[:3] for text in decisions(packed.compile((a, b), out), "load")] == ["TMA"] * 2


def test_a_pickled_kernel_keeps_its_fallback():
    a, b, out = dense()
    pickle.loads(pickle.dumps(matmul.compile(a, b, out, **TILES))).simulate[1](a[::-1], b, out)
    np.testing.assert_array_equal(out, a[::-1] @ b)
