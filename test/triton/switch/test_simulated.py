"""What Triton's runtime does around a launch, which the simulator must do too."""

import pytest
import torch
import triton
import triton.language as tl

import tilewright as tw


@pytest.fixture(autouse=True)
def simulated(compiler):
    with tw.triton.use("sim", compiler=compiler):
        yield


@triton.jit
def add(x, VALUE: tl.constexpr):
    tl.store(x, tl.load(x) + VALUE)


def test_an_address_is_the_same_number_on_both_sides(no_gpu):
    @triton.jit
    def note(x, table):
        tl.store(table, x.to(tl.int64))

    @triton.jit
    def follow(out, table):
        tl.store(out, tl.load(tl.load(table).to(tl.pointer_type(tl.float32))))

    x, out, table = torch.arange(4.0).cuda(), torch.zeros(1).cuda(), torch.zeros(1).long().cuda()
    note[(1,)](x[3:], table)
    follow[(1,)](out, table)
    assert (table.item(), out.item()) == (x.data_ptr() + 12, 3)
    with pytest.raises(tw.sim.AccessError, match="Keep each tensor alive"):
        follow[(1,)](out, table + 4)


def test_autotuning_runs_one_configuration_once():
    tuned = triton.autotune([triton.Config({"VALUE": n}) for n in (3, 5)], [], reset_to_zero=["x"])(add)
    x = torch.ones(1, device="cuda")
    assert len(tuned.warmup(x, grid=(1,))) == 2
    with pytest.raises(ValueError, match="Conflicting meta-parameters"):
        tuned[(1,)](x, VALUE=4)
    tuned[(1,)](x)
    assert x.item() == 3 and len(tuned.configs_timings) == 2


def test_a_kernel_is_loaded_once(monkeypatch):
    seen = []
    for hook in ("kernel_load_start_hook", "kernel_load_end_hook"):
        monkeypatch.setattr(triton.knobs.runtime, hook, lambda *news: seen.append(news[2]))
    for _ in range(2):
        add[(1,)](torch.ones(1, device="cuda"), 3)
    assert seen == ["add", "add"]


@pytest.mark.parametrize("stage", ["ttir", "ttgir", "ptx"])
def test_a_stage_that_a_file_replaces(stage, compiler, tmp_path):
    x = torch.zeros(1, device="cuda")
    (path := tmp_path / f"add.{stage}").write_text(add.warmup(x, 5, grid=(1,)).asm[stage])
    if (stage, compiler) == ("ptx", "tilewright"):
        with pytest.raises(tw.CompileError, match="later stage"):
            add[(1,)](x, 3, ir_override=str(path))
    else:
        add[(1,)](x, 3, ir_override=str(path))
        assert x.item() == 5
