"""Every kind of argument and every way to launch, in code that knows nothing of Tilewright."""

import collections

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.tools.tensor_descriptor import TensorDescriptor

pytestmark = pytest.mark.usefixtures("switched")
Pair = collections.namedtuple("Pair", "source factor")


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)


@triton.jit
def put(out, value):
    tl.store(out, value)


@triton.jit
def copy(x, out):
    tl.store(out + tl.arange(0, 16), tl.load(x + tl.arange(0, 16)))


def test_a_launch_returns_tritons_kernel():
    x, y = torch.randn(2, 1000, device="cuda", dtype=torch.bfloat16)
    out = torch.empty_like(x)
    compiled = add[lambda meta: (triton.cdiv(1000, meta["BLOCK"]),)](x, y, out, 1000, BLOCK=256)
    assert torch.equal(out, x + y)
    assert isinstance(compiled, triton.compiler.CompiledKernel) and "ld.global" in compiled.asm["ptx"]
    assert 0 < compiled.n_regs < 64 and compiled.n_spills == 0 and compiled.n_max_threads == 1024

    compiled[4, 1, 1](y, y, out, 1000, 256)
    assert torch.equal(out, y + y)
    compiled[0, 1, 1](x, x, out, 1000, 256)
    assert torch.equal(out, y + y)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (-5, torch.int32),
        (2**31, torch.int64),
        (2**63 + 5, torch.uint64),
        (True, torch.bool),
        (0.1, torch.float32),
    ],
)
def test_numbers(value, dtype):
    out = torch.zeros(1, dtype=dtype, device="cuda")
    put[(1,)](out, value)
    assert out.tolist() == torch.tensor([value], dtype=dtype).tolist()


def test_annotated_numbers():
    @triton.jit
    def widen(out, a: tl.float16, b: tl.bfloat16, c: tl.uint32, d: tl.int8, e: tl.float64):
        tl.store(out, a)
        tl.store(out + 1, b)
        tl.store(out + 2, c)
        tl.store(out + 3, d)
        tl.store(out + 4, e)

    out = torch.zeros(5, dtype=torch.float64, device="cuda")
    widen[(1,)](out, 1.5, 1.99999, 2**32 - 3, -7, 0.1)
    assert out.tolist() == [1.5, 2 - 2**-7, 2**32 - 3, -7, 0.1]  # Triton cuts a bfloat16 short.


def test_tuples_and_none():
    @triton.jit
    def weigh(out, pairs, unused, shift):
        total = tl.zeros([16], tl.float32)
        for i in tl.static_range(len(pairs)):
            total += tl.load(pairs[i].source + tl.arange(0, 16)) * pairs[i].factor
        tl.store(out + tl.arange(0, 16), total + shift[0] + shift[1][0])

    x, y, out = torch.arange(48.0, device="cuda").view(3, 16)
    weigh[(1,)](out, (Pair(x, 3), Pair(y, 1)), None, (0.5, (tl.constexpr(2),)))
    assert torch.equal(out, 3 * x + y + 2.5)


def test_reinterpret_and_pinned_memory():
    @triton.jit
    def halve(x, out):
        tl.store(out + tl.arange(0, 16), tl.load(x + tl.arange(0, 16)) >> 1)

    x, out = (
        torch.full((16,), -2, dtype=torch.int32, device="cuda"),
        torch.zeros(16, dtype=torch.int32).pin_memory(),
    )
    halve[(1,)](triton.reinterpret(x, tl.uint32), triton.reinterpret(out, tl.uint32))
    torch.cuda.synchronize()
    assert out.is_pinned() and (out == 2**31 - 1).all()


def test_a_pointer_reaches_past_its_view():
    whole, out = torch.arange(64.0, device="cuda"), torch.zeros(16, device="cuda")
    copy[(1,)](whole[20:21], out)
    assert torch.equal(out, whole[20:36])


def test_a_table_of_addresses(switched, request):
    if switched == "sim":
        request.getfixturevalue("no_gpu")

    @triton.jit
    def firsts(table, out):
        tl.store(
            out + tl.program_id(0), tl.load(tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)))
        )

    tensors, out = (
        [torch.full((3,), float(i), device="cuda") for i in range(4)],
        torch.zeros(4, device="cuda"),
    )
    firsts[(4,)](torch.tensor([x.data_ptr() for x in tensors], device="cuda"), out)
    assert out.tolist() == [0, 1, 2, 3]


@triton.jit
def corner(source, out):
    tl.store(out + tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16), source.load([0, 0]))


@pytest.mark.parametrize("padding", ["zero", "nan", "zero"])
def test_a_descriptor_has_its_own_shape_strides_and_padding(padding):
    base, out = torch.arange(400.0, device="cuda"), torch.ones(8, 16, device="cuda")
    corner[(1,)](TensorDescriptor(base[4:], [5, 10], [40, 1], [8, 16], padding), out)
    expected = torch.full_like(out, torch.nan if padding == "nan" else 0)
    expected[:5, :10] = base[4:].as_strided((5, 10), (40, 1))
    torch.testing.assert_close(out, expected, equal_nan=True)


def test_descriptors_made_on_the_device():
    @triton.jit
    def double(x, rows):
        source = tl.make_tensor_descriptor(x, [rows, 32], [32, 1], [8, 32])
        source.store([8 * tl.program_id(0), 0], 2 * source.load([8 * tl.program_id(0), 0]))

    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    x = torch.ones(24, 32, device="cuda")
    double[(3,)](x, 20)
    assert (x[:20] == 2).all() and (x[20:] == 1).all()


def test_clusters_of_programs():
    x, out = torch.arange(4096.0, device="cuda"), torch.zeros(4096, device="cuda")
    add[(2,)](x, x, out, 4000, BLOCK=2048, num_ctas=2)
    assert torch.equal(out[:4000], 2 * x[:4000]) and not out[4000:].any()


def test_gluon():
    @gluon.jit
    def negate(x):
        at = x + gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
        gl.store(at, -gl.load(at))

    x = torch.ones(128, device="cuda")
    negate[(1,)](x)
    assert (x == -1).all()


def test_a_file_of_ir(tmp_path):
    x, out = torch.arange(16.0, device="cuda"), torch.zeros(16, device="cuda")
    (path := tmp_path / "copy.ttgir").write_text(copy.warmup(x, out, grid=(1,)).asm["ttgir"])
    triton.compile(str(path))[1, 1, 1](x, out)
    assert torch.equal(out, x)


def test_autotuning_and_heuristics(switched):
    @triton.autotune([triton.Config({"BLOCK": n}) for n in (16, 64, 128)], key=["n"], restore_value=["x"])
    @triton.heuristics({"IS_EVEN": lambda given: given["n"] % given["BLOCK"] == 0})
    @triton.jit
    def increment(x, n, BLOCK: tl.constexpr, IS_EVEN: tl.constexpr):
        tl.static_assert(BLOCK > 16)
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(x + i, 1, mask=None if IS_EVEN else i < n)

    x = torch.zeros(200, dtype=torch.int32, device="cuda")
    for launches in (1, 2):
        increment[lambda meta: (triton.cdiv(200, meta["BLOCK"]),)](x, 200)
        assert (x == launches).all()
    assert increment.best_config.kwargs["BLOCK"] in ((64,) if switched == "sim" else (64, 128))


def test_a_profilers_hooks_see_the_launch():
    seen = []
    triton.knobs.runtime.launch_enter_hook.add(hook := lambda launch: seen.append(launch.get()["name"]))
    try:
        put[(1,)](out := torch.zeros(1, device="cuda"), 2.0)
    finally:
        triton.knobs.runtime.launch_enter_hook.remove(hook)
    assert seen == ["put"] and out.item() == 2


def test_autograd_under_autocast():
    class Twice(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda")
        def forward(context, x):
            assert x.is_cuda
            add[(1,)](x, x, out := torch.empty(x.shape, dtype=x.dtype, device=x.device), x.numel(), BLOCK=64)
            return out

        @staticmethod
        @torch.amp.custom_bwd(device_type="cuda")
        def backward(context, gradient):
            return Twice.forward(context, gradient.contiguous())

    layer, x = torch.nn.Linear(4, 8).cuda(), torch.ones(3, 4, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        y = Twice.apply(layer(x))
        total = y.sum()
    total.backward()
    assert (y.dtype, total.dtype) == (torch.bfloat16, torch.float32)
    assert layer.bias.grad.is_cuda and (layer.bias.grad == 6).all()
