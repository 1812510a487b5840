"""Matrix products of every type, in any layouts and of any extents."""

import numpy as np
import pytest

import tilewright as tw
from support import layouts
from support.compute import Case, seeds
from support.layouts import Blocked, DotOperand, Mma

KINDS = [
    ("f16", "f16", "f32", ""),
    ("bf16", "bf16", "f32", ""),
    ("f32", "f32", "f32", "tf32"),
    ("i8", "i8", "i32", ""),
    ("i8", "i8", "i32", "a_unsigned"),
    ("i8", "i8", "i32", "b_unsigned"),
    ("f8E4M3FN", "f8E5M2", "f32", ""),
    ("f16", "f16", "f16", ""),
    ("f32", "f32", "f32", ""),
    ("f64", "f64", "f64", ""),
]


def dot(case, a, b, c, flags=""):
    op = f"tile.dot {a.name}, {b.name}, {c.name} {flags} : {a.type}, {b.type} to"
    return case.result(op, c.shape, c.element, c.layout)


def product(case, kind, shapes, chosen=(None, None, None)):
    """Adds a product of small integers, which is exact in every type."""
    *elements, flags = kind
    arrays = [case.integers(shape, element) for shape, element in zip(shapes, elements, strict=True)]
    tiles = map(case.given, arrays, elements, chosen)
    a, b, c = (
        (array.view(np.uint8) if flags == f"{name}_unsigned" else array).astype(np.float64)
        for name, array in zip("abc", arrays, strict=True)
    )
    case.expect_registers(dot(case, *tiles, flags), (a @ b + c).astype(arrays[2].dtype))


@seeds(40)
def test_any_layouts(seed, device):
    case = Case(seed)
    batch = case.rng.choice([[], [], [], [2], [3]])
    m, n, k = (case.rng.choice([1, 2, 3, 4, 8, 12, 16, 16, 24, 32][: 8 if batch else 10]) for _ in range(3))
    k *= case.rng.choice([1, 2])
    mma = Mma(2, layouts.split(case.rng, case.warps, len(batch) + 2), [1] * len(batch) + [16, 8])
    named = [DotOperand(i, mma, case.rng.choice([1, 2, 4, 8])) for i in range(2)] + [mma]
    shapes = [[*batch, m, k], [*batch, k, n], [*batch, m, n]]
    product(case, KINDS[seed % len(KINDS)], shapes, [case.rng.choice([each, None]) for each in named])
    case.run(device)


@pytest.mark.parametrize(("kind", "width"), list(zip(KINDS[:8], [2, 8, 1, 4, 8, 4, 4, 4], strict=True)))
def test_operand_layouts_need_no_movement(kind, width, device):
    case, mma = Case(warps=4), Mma(2, [2, 2], [16, 8])
    chosen = [DotOperand(0, mma, width), DotOperand(1, mma, width), mma]
    product(case, kind, [[32, 64], [64, 48], [32, 48]], chosen)
    kernel = case.run(device)
    assert kernel.shared_bytes == 0
    assert "shfl" not in kernel.asm["ptx"]
    assert kernel.asm["ptx"].count("mma.sync") == 3 * 64 * case.arguments[0].itemsize // 32


def test_exact_product_whose_operands_exceed_the_registers(device):
    case, layout = Case(warps=4), Blocked([4, 4], [4, 8], [4, 1], [1, 0])
    product(case, ("f32", "f32", "f32", ""), [[64, 96], [96, 32], [64, 32]], [layout] * 3)
    case.run(device)


@pytest.mark.parametrize("warps", [[4, 1], [2, 2], [4, 2]])
def test_one_product_feeds_the_next(warps, device):
    case, mma = Case(warps=warps[0] * warps[1]), Mma(2, warps, [16, 8])
    q, k, v = (case.integers(shape, "f16") for shape in ([64, 16], [16, 32], [32, 16]))
    zeros = [case.result("arith.constant dense<0.0> :", [64, n], "f32", mma) for n in (32, 16)]
    left, right = DotOperand(0, mma, 2), DotOperand(1, mma, 2)
    scores = dot(case, case.given(q, "f16", left), case.given(k, "f16", right), zeros[0])
    halves = case.result(f"tile.cast {scores.name} : {scores.type} to", scores.shape, "f16", mma)
    case.expect(dot(case, halves, case.given(v, "f16", right), zeros[1]), q.astype(np.float32) @ k @ v)
    assert (case.run(device).shared_bytes == 0) == (warps[1] == 1)


def test_padding_along_k_does_not_multiply_infinities_by_zero(device):
    case, mma = Case(warps=1), Mma(2, [1, 1], [16, 8])
    a, b = np.full((16, 2), np.inf, np.float16), np.full((2, 8), np.inf, np.float16)
    c = case.result("arith.constant dense<0.0> :", [16, 8], "f32", mma)
    case.expect(
        dot(case, case.given(a, "f16"), case.given(b, "f16"), c), np.full((16, 8), np.inf, np.float32)
    )
    case.run(device)


@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90a", "sm_100a"])
def test_ptxas_accepts_every_kind(target):
    case, mma = Case(warps=1), Mma(2, [1, 1], [16, 8])
    for kind in KINDS:
        if target != "sm_80" or not kind[0].startswith("f8"):
            product(case, kind, [[16, 16], [16, 8], [16, 8]], [mma] * 3)
    assert tw.compile(str(case), target).asm["cubin"]


def test_fp8_needs_a_newer_target():
    case = Case(warps=1)
    product(case, KINDS[6], [[16, 32], [32, 8], [16, 8]])
    with pytest.raises(tw.CompileError, match="a product of fp8 needs sm_89, but the target is sm_80"):
        case.compile(target="sm_80")
