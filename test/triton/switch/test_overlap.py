"""Two arguments may be views of one tensor, however far apart they start."""

import torch
import triton
import triton.language as tl

import tilewright as tw


@triton.jit
def powers(source, target, factor, n):
    """Multiplies matrix `step` of the source, and stores that as matrix `step` of the target."""
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    right = tl.load(factor + at)
    for step in range(n):
        tl.store(target + step * 4096 + at, tl.dot(tl.load(source + step * 4096 + at), right))


def operands(device):
    torch.manual_seed(0)
    x = torch.randint(-9, 10, (4, 64, 64)).half()
    shift = torch.eye(64).roll(1, 1).half()
    return x.to(device), shift.to(device), torch.stack([x[0].roll(step, 1) for step in range(4)]).to(device)


def test_a_load_sees_an_earlier_store_through_another_argument(switched):
    x, shift, expected = operands("cuda")
    out = torch.zeros_like(x[1:])
    powers[(1,)](x, out, shift, 3, num_stages=1)
    assert torch.equal(out, x[:3].roll(1, 2))
    powers[(1,)](x, x[1:], shift, 3, num_stages=1)
    assert torch.equal(x, expected)


def test_so_it_does_in_a_kernel_from_the_text_of_ttir(by_triton):
    x, shift, expected = (each.numpy() for each in operands("cpu"))
    kernel = tw.compile(by_triton(powers, x, x, shift, 3).asm["ttir"])
    assert "TMA from source" in str(kernel._remarks)
    kernel.simulate[1](x, x[1:], shift, 3)
    assert (x == expected).all()


@triton.jit
def through_memory(x, written, read, out):
    """The product and the sum want different layouts."""
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    a = tl.load(x + at)
    tl.store(written + at, tl.dot(a, a))
    tl.store(out + tl.arange(0, 32), tl.sum(tl.load(read + at), 0))


def test_accesses_in_two_layouts_keep_their_order():
    with tw.triton.use("sim", compiler="tilewright"):
        x = operands("cuda")[0][0, :32, :32].contiguous()
        scratch, out = torch.zeros(32, 32, device="cuda"), torch.zeros(32, device="cuda")
        through_memory[(1,)](x, scratch, scratch, out)
        assert torch.equal(out, (x.float() @ x.float()).sum(0))
