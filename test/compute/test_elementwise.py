"""Casts, approximate functions, libdevice, inline PTX, printing and assertions."""

import ctypes
import itertools
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support.compute import Case
from support.layouts import Blocked
from support.programs import dtype_of, raw
from tilewright.runtime._ptxas import disassemble
from tilewright.runtime._triton import tool

LINE = Blocked([4], [32], [4], [0])
FLOATS = ["f64", "f32", "bf16", "f16", "f8E5M2", "f8E4M3FN"]


def output(case, tile):
    """Stores the tile, and returns the array that will hold it."""
    case.expect(tile, np.zeros(tile.shape, dtype_of(tile.element)))
    return case.checks.pop()[0]


def magnitudes(element):
    """Every finite value of a narrow type from zero up. Their bits count 0, 1, 2 and so on."""
    dtype = dtype_of(element)
    every = np.arange(1 << 8 * dtype.itemsize - 1).astype(f"u{dtype.itemsize}").view(dtype).astype(np.float64)
    return every[np.isfinite(every)]


def rounded(x, element, mode):
    """The f64 values `x`, rounded by searching the values that the type has."""
    size, outward = np.abs(x), {"up": x > 0, "down": x < 0}.get(mode, np.False_)
    if element in ("f32", "f64"):
        near = size.astype(dtype_of(element))
        below = np.where(near > size, np.nextafter(near, near.dtype.type(0)), near)
        above = np.where(near < size, np.nextafter(near, near.dtype.type(np.inf)), near)
        return np.copysign(near if mode == "nearest_even" else np.where(outward, above, below), x)
    finite = magnitudes(element)
    table = np.append(finite, 2 * finite[-1] - finite[-2])
    low = (np.searchsorted(table, size, "right") - 1).clip(0, len(finite) - 1)
    if mode == "nearest_even":
        middle = (table[low] + table[low + 1]) / 2
        outward = (size > middle) | (size == middle) & (low % 2 == 1)
    table[-1] = finite[-1] if element.startswith("f8") else np.inf
    result = table[low + (outward & (size > table[low]) | np.isinf(size))]
    return np.where(np.isnan(x), np.nan, np.copysign(result, x))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("source", "result"), list(itertools.permutations(FLOATS, 2)))
def test_cast(source, result, device):
    case = Case(warps=4)
    table = magnitudes(result if result not in ("f32", "f64") else "bf16")
    low = np.append(case.numbers.integers(len(table) - 1, size=60), [0, 1, len(table) - 2])
    edges = [table[-1] * np.array([1, 1.001, 1.02, 1.1, 3]), [1e-60, 1e60, np.inf, np.nan]]
    steps = [0, 2**-40, 0.5 - 2**-40, 0.5, 0.5 + 2**-40, 0.7, 0.5 + 2**-12]
    between = [table[low] + step * (table[low + 1] - table[low]) for step in steps]
    sizes = np.resize(np.concatenate(edges + between), 512)
    values = np.concatenate([sizes, -sizes]).astype(dtype_of(source))
    tile, outputs = case.given(values, source, LINE), {}
    for mode in ("nearest_even", "toward_zero", "down", "up"):
        op = f"tile.cast {tile.name} rounding {mode} : {tile.type} to"
        outputs[mode] = output(case, case.result(op, tile.shape, result, LINE))
    case.run(device)
    for mode, out in outputs.items():
        expected, got = rounded(values.astype(np.float64), result, mode), out.astype(np.float64)
        np.testing.assert_array_equal(got, expected, mode)
        assert (np.signbit(got) == np.signbit(expected))[~np.isnan(got)].all()


@pytest.mark.parametrize("result", FLOATS[-2:])
@pytest.mark.parametrize("source", ["f32", "f16"])
def test_ptxas_writes_every_register_of_a_cast_before_it_is_read(source, result, monkeypatch):
    """It fails to when it fuses two conversions to fp8 across a use of the first."""
    monkeypatch.setenv("TRITON_PTXAS_PATH", str(tool("ptxas")))
    case = Case(warps=4)
    tile = case.given(np.zeros(1024, dtype_of(source)), source, LINE)
    for mode in ("nearest_even", "toward_zero"):
        op = f"tile.cast {tile.name} rounding {mode} : {tile.type} to"
        output(case, case.result(op, tile.shape, result, LINE))
    written, sass = set(), disassemble(tw.compile(str(case)).asm["cubin"])
    assert "F2FP.SATFINITE" in sass
    for opcode, target, rest in re.findall(r"\*/ +(?:@\S+ )?(\S+) (?:R(\d+))?(.*);", sass):
        # PRMT may keep half of a register that holds nothing yet.
        assert opcode == "PRMT" or set(map(int, re.findall(r"\bR(\d+)", rest))) <= written, opcode + rest
        if target:
            width = 4 if ".128" in opcode else 2 if ".64" in opcode or ".WIDE" in opcode else 1
            written.update(range(int(target), int(target) + width))


APPROXIMATE = {
    "exp2": np.exp2,
    "log2": np.log2,
    "reciprocal": np.reciprocal,
    "rsqrt": lambda x: x**-0.5,
    "tanh": np.tanh,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
}


@pytest.mark.parametrize("element", ["f32", "f16", "bf16"])
def test_approximate_functions(element, device):
    case = Case(warps=4)
    values = case.numbers.uniform(0.1, 3, 384).astype(dtype_of(element))
    tile = case.given(values, element, LINE)
    outputs = [
        output(case, case.result(f"tile.approx {name} {tile.name} :", [384], element, LINE))
        for name in APPROXIMATE
    ]
    assert tw.compile(str(case), "sm_80").asm["cubin"]
    case.run(device)
    for (name, function), out in zip(APPROXIMATE.items(), outputs, strict=True):
        error = max(float(ml_dtypes.finfo(values.dtype).eps), 2**-10 if name == "tanh" else 2**-20)
        np.testing.assert_allclose(
            out.astype(float), function(values.astype(float)), error, error, err_msg=name
        )


def call(case, name, tiles, element):
    names, types = ", ".join(tile.name for tile in tiles), ", ".join(tile.type for tile in tiles)
    return case.result(f'tile.libdevice "{name}"({names}) : ({types}) ->', tiles[0].shape, element, LINE)


def test_libdevice(device):
    case = Case(warps=4)
    x, n = case.integers([96], "f32"), case.integers([96], "i32", 0, 9)
    numbers, powers = case.given(x, "f32", LINE), case.given(n, "i32", LINE)
    case.expect(call(case, "__nv_ldexpf", [numbers, powers], "f32"), np.ldexp(x, n))
    case.expect(call(case, "__nv_popc", [powers], "i32"), np.bitwise_count(n).astype(np.int32))
    case.run(device)


@pytest.mark.parametrize(("name", "element"), [("__nv_nothing", "f32"), ("__nv_erff", "f64")])
def test_libdevice_refuses_what_it_lacks(name, element):
    case = Case(warps=4)
    output(case, call(case, name, [case.given(case.integers([8], element), element, LINE)], element))
    with pytest.raises(tw.CompileError, match=f"libdevice has no function {name} with these") as caught:
        case.compile()
    assert "tile.libdevice" in str(caught.value)


@pytest.mark.parametrize("length", [128, 384, 1024])
def test_inline_ptx_packs_narrow_elements(length, device):
    case, layout = Case(warps=4), Blocked([1], [32], [4], [0])
    a, b = case.integers([length], "i8", -128, 128), case.integers([length], "f16")
    x, y, step = (
        case.given(a, "i8", layout),
        case.given(b, "f16", layout),
        case.emit("arith.constant 0x01010101 : i32"),
    )
    text = "xor.b32 $0, $3, $6; neg.f16x2 $1, $4; neg.f16x2 $2, $5;"
    case.lines.append(
        f'%p:2 = tile.inline_ptx "{text}"({x.name}, {y.name}, {step}) pack 4 pure'
        f" : ({x.type}, {y.type}, i32) -> ({x.type}, {y.type})"
    )
    case.expect(x._replace(name="%p#0"), a ^ 1)
    case.expect(y._replace(name="%p#1"), -b)
    case.run(device)


def test_inline_ptx_with_effects_and_constraints(device):
    case = Case(warps=4)
    values, out = case.integers([512], "i8", -128, 128), np.zeros(512, np.int32)
    tile, pointers = case.given(values, "i8", LINE), case.pointers(out, "i32", LINE)
    case.lines.append(
        f'tile.inline_ptx "st.global.u32 [$0], $1;"({pointers}, {tile.name}) constraints "l,r"'
        f" : ({tile._replace(element='!llvm.ptr').type}, {tile.type}) -> ()"
    )
    op = f'tile.inline_ptx "setp.gt.u16 $0, $1, 99;"({tile.name}) pure : ({tile.type}) ->'
    case.expect(case.result(op, [512], "i1", LINE), raw(values) > 99)
    case.checks.append((out, raw(values).astype(np.int32)))
    case.run(device)


def test_print_shows_each_element_once(device, capfd):
    case = Case(warps=4)
    layout = case.layout([2, 3])
    x = case.given(np.arange(6, dtype=np.float16).reshape(2, 3) / 4, "f16", layout)
    n = case.emit("arith.constant -2 : i8")
    case.lines.append(
        f'tile.print "{{}} 5% {{{{{{}}}}}} {{u}} {{x}}"({x.name}, {n}, {n}, {n}) : {x.type}, i8, i8, i8'
    )
    case.lines.append('tile.print "done"')
    assert case.run(device).asm["cubin"]
    ctypes.CDLL(None).fflush(None)  # The driver prints through C's buffer.
    lines = capfd.readouterr().out.splitlines()
    expected = [f"block (0, 0, 0) [{i // 3}, {i % 3}]: {i / 4:g} 5% {{-2}} 254 0xfe" for i in range(6)]
    assert sorted(lines) == [*expected, "block (0, 0, 0): done"]


def test_assert_names_its_place():
    case, holds = Case(warps=4), np.ones(768, bool)
    tile = case.given(holds, "i1", LINE)
    case.lines.append(f'tile.assert {tile.name}, "out of range" : {tile.type} loc("user.py":12:1)')
    kernel = tw.compile(str(case))
    kernel.simulate[1](holds)
    holds[700] = False
    with pytest.raises(tw.sim.TrapError, match=r"user\.py:12: assertion failed: out of range"):
        kernel.simulate[1](holds)


@pytest.mark.gpu
def test_assert_stops_the_gpu():
    """In a process of its own, since the failure ends the CUDA context."""
    source = """tile.kernel @check(%holds: i1) attributes {num_warps = 1} {
      tile.assert %holds, "out of range" : i1 loc("user.py":12:1)
      tile.return
    }"""
    script = f"""import torch, tilewright as tw
kernel = tw.compile({source!r})
for holds in (True, False):
    kernel[1](holds)
    torch.cuda.synchronize()
    print("passed", holds, flush=True)"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (ran.returncode, ran.stdout) == (1, "passed True\n"), ran.stderr
    assert "user.py:12: check: block: [0,0,0]" in ran.stderr
    assert "Assertion `out of range` failed" in ran.stderr


@pytest.mark.parametrize(("target", "count"), [("sm_80", 0), ("sm_90a", 2)])
def test_dependent_launch(target, count):
    case = Case(warps=1)
    case.lines += ["tile.dependency_wait", "tile.dependency_trigger"]
    assert tw.compile(str(case), target).asm["ptx"].count("griddepcontrol") == count
