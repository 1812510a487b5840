"""With no GPU, torch's "CUDA" tensors behave as they would with one."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import tilewright as tw


@pytest.fixture(autouse=True)
def standing_in(no_gpu):
    with tw.triton.use("sim"):
        yield


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.cuda(),
        lambda x: x.cuda(0, non_blocking=True),
        lambda x: x.to("cuda"),
        lambda x: x.to(0),
        lambda x: x.to(device=torch.device("cuda:0"), dtype=torch.float32),
        lambda x: x.to(torch.empty(1, device="cuda")),
        lambda x: x.type_as(torch.empty(1, device="cuda")),
        lambda x: torch.as_tensor(x, device="cuda"),
        lambda x: torch.as_tensor(x.numpy(), device="cuda"),
        lambda x: torch.tensor(x.tolist(), device="cuda"),
        lambda x: torch.empty_like(x, device="cuda").copy_(x),
    ],
)
def test_a_move_copies(move):
    host = torch.from_numpy(np.ones(3, np.float32))
    moved = move(host)
    kept = moved.cpu()
    assert moved.cuda() is moved and moved.device == torch.device("cuda", 0) and moved.get_device() == 0
    moved += 1
    assert host.tolist() == kept.tolist() == [1] * 3 and not host.is_cuda and kept.is_cpu


def test_results_lie_where_their_operands_do():
    x = torch.randn(4, 4, device="cuda")
    on_gpu = [x.T, x[0], x @ x, x.half(), torch.cat([x, x]), *x.max(0), x.new_zeros(0), copy.deepcopy(x)]
    on_gpu += [torch.vmap(torch.sin)(x), torch.nn.Linear(1, 1).to(x).weight]
    on_host = [torch.ones(2), x.to("cpu"), torch.zeros_like(x, device="cpu"), torch.empty(4, 4).copy_(x)]
    assert all(y.is_cuda for y in on_gpu) and not any(y.is_cuda for y in on_host)
    assert x.to("meta").is_meta and torch.empty(2, pin_memory=True).is_pinned() and not x.is_pinned()
    with torch.device("cuda"):
        assert torch.ones(1).is_cuda and torch.nn.Linear(1, 1).weight.is_cuda
    with pytest.raises(AssertionError, match="device"):
        torch.testing.assert_close(x, x.cpu())
    with pytest.raises(RuntimeError, match="one GPU"):
        torch.ones(1, device="cuda:1")


def test_training():
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.GELU(), torch.nn.Linear(8, 1)).to("cuda")
    optimizer, x, losses = (
        torch.optim.AdamW(model.parameters(), 0.01),
        torch.randn(16, 4, requires_grad=True),
        [],
    )
    for _ in range(5):
        with torch.autocast("cuda", torch.bfloat16):
            loss = checkpoint(model, x.cuda(), use_reentrant=False).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] and model[0].weight.grad.is_cuda and not x.grad.is_cuda
    assert torch.autograd.grad(model(y := torch.ones(4, device="cuda", requires_grad=True)), y)[0].is_cuda


def test_autocast_leaves_the_host_alone():
    x = torch.ones(2, 2)
    with torch.autocast("cuda"):
        half = x.cuda() @ x.cuda()
        assert (half.dtype, half.softmax(0).dtype, (x @ x).dtype) == (
            torch.float16,
            torch.float32,
            torch.float32,
        )


def test_autocast_widens_keywords_too():
    norm, x = torch.nn.LayerNorm(2).cuda().half(), torch.ones(2, 2, device="cuda").half()
    with torch.autocast("cuda"):
        assert norm(x).dtype == torch.float32


def test_forms_that_only_cuda_has():
    x, total = torch.full((1, 3), 257.0, device="cuda").half(), torch.ones(1, 1, device="cuda")
    assert torch.mm(x, x.T, out_dtype=torch.float32).item() == 3 * 257**2
    assert torch.addmm(total, x, x.T, out_dtype=torch.float32, out=total).item() == 3 * 257**2 + 1
    counts = torch.histc(torch.tensor([0, 2, 2], device="cuda"), 3, 0, 2)
    assert counts.tolist() == [1, 0, 2] and counts.dtype == torch.int64


def test_a_custom_op_runs_its_cuda_kernel():
    @torch.library.custom_op("stand_in::scale", mutates_args=(), device_types="cuda")
    def scale(x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda
        return x * torch.full((1,), 2.0, device="cuda")

    scale.register_kernel("cpu")(lambda x: 3 * x)
    scale.register_autograd(lambda context, gradient: scale(gradient))
    x = torch.ones(1, device="cuda", requires_grad=True)
    (y := torch.ops.stand_in.scale(x)).backward()
    assert (y.item(), x.grad.item(), scale(x.cpu()).item()) == (2, 2, 3) and y.is_cuda


def test_compiled_functions_run_eagerly():
    shifted = torch.compile(lambda x: x + torch.ones(2, device=x.device), fullgraph=True)
    assert (y := shifted(torch.ones(2, device="cuda"))).is_cuda and y.tolist() == [2, 2]


def test_saving_keeps_the_device():
    torch.save([torch.ones(1, device="cuda"), torch.ones(1)], file := io.BytesIO())
    for location, expected in ((None, [True, False]), ("cuda", [True, True]), ("cpu", [False, False])):
        assert [x.is_cuda for x in torch.load(io.BytesIO(file.getvalue()), location)] == expected


def test_a_new_thread_has_the_gpu_too():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: torch.ones(1, device="cuda").is_cuda).result()
        tw.triton.use(None)
        assert pool.submit(lambda: torch.ones(1, device="cuda")).exception()


def test_the_profiler_records_the_host():
    activities = torch.profiler.ProfilerActivity
    with (
        pytest.warns(UserWarning, match="CUDA is not available"),
        torch.profiler.profile(activities=[activities.CPU, activities.CUDA]) as profile,
    ):
        torch.ones(1, device="cuda")
    assert "aten::ones" in [event.name for event in profile.events()]


def test_random_numbers_follow_their_seeds():
    def draw():
        torch.cuda.random.manual_seed(3)
        assert torch.cuda.initial_seed() == torch.cuda.default_generators[0].initial_seed() == 3
        generator = torch.Generator(device="cuda").manual_seed(4)
        assert isinstance(generator, torch.Generator)
        return torch.cat([torch.rand(2, device="cuda"), torch.rand(2, device="cuda", generator=generator)])

    assert torch.equal(draw(), draw())


def test_questions_streams_and_events():
    assert torch.cuda.get_device_properties(torch.ones(1).cuda().device).multi_processor_count == 132
    assert torch.ones(1, device=torch.accelerator.current_accelerator()).is_cuda
    torch.cuda.memory.reset_peak_memory_stats()
    torch.accelerator.synchronize()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.device(0), torch.cuda.stream(stream := torch.cuda.Stream(priority=-1)):
        start.record()
        stream.wait_stream(torch.cuda.current_stream())
        end.record(stream)
    torch.cuda.synchronize()
    assert start.elapsed_time(end) > 0


def test_our_own_kernels_simulate_too():
    @tw.kernel
    def double(x):
        x.store(0, 2 * x.load(0, 32))

    double[1](x := torch.ones(16, dtype=torch.float16, device="cuda"))
    product = tw.ops.gemm(x[None], x[:, None].expand(16, 8).contiguous())
    assert product.is_cuda and (product == 64).all()
