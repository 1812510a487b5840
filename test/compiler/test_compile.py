"""`tw.compile`: its sources, targets and options, and its use from MLIR's own bindings."""

import codecs
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright as tw
from conversions.kernels import copy_kernel
from support.layouts import Blocked
from support.pairs import PAIRS
from support.programs import Program
from tilewright.dialects import arith, ir, passmanager, tile

ROWS = "#ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]}>"
MMA = "#ttg.nvidia_mma<{versionMajor = 2, versionMinor = 0, warpsPerCTA = [2, 2], instrShape = [16, 8]}>"
COPY = copy_kernel([32, 32], "f16", 4, MMA, ROWS)


def code(source, **options):
    """The PTX's instructions, without line information and comments."""
    ptx = tw.compile(source, assemble=False, **options).asm["ptx"].partition(".section")[0]
    return re.sub(r"(?m)^\s*(\.loc|\.file|\$L__(tmp|func)|//).*\n", "", ptx).split()


def imported(data):
    command = ["tilewright-opt", "--import-triton"]
    return subprocess.run(command, input=data, capture_output=True, check=True).stdout.decode()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", " // A comment.\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(" ", "\t").encode(),
        lambda text: text.replace("\n", ' // caf\xe9 } func " <\n').encode("latin-1"),
        lambda text: (
            text.replace("], ", '], // [0, 2") > 1 <- a)\n').replace("x32xf16, ", "x32xf16, // >\n").encode()
        ),
        lambda text: text.rstrip().encode(),
        lambda text: re.sub(r"(?m)^(    %.*)$", r'\1 loc("é.py":3:4)', text).encode(),
    ],
    ids=["crlf", "cr", "bom", "utf16", "tabs", "comments", "inner-comments", "no-final-newline", "locations"],
)
def test_ir_as_people_save_it_gives_the_same_kernel(save, tmp_path):
    (path := tmp_path / "my kérnel.ttgir").write_bytes(save(COPY))
    assert code(path) == code(str(path)) == code(COPY)
    if not path.read_bytes().startswith(codecs.BOM_UTF16):
        assert imported(path.read_bytes()) == imported(COPY.encode())


@pytest.mark.parametrize(
    "name", ['a "b" \\c', "données 核", "-o x; $(y) `z`", "line\nbreak", "* %s {}", "\udcff"]
)
def test_file_names_stay_text(name, tmp_path, device):
    (path := tmp_path / f"{name}.ttgir").write_text(COPY)
    kernel, x = tw.compile(path), np.arange(1024, dtype=np.float16)
    z = np.zeros_like(x)
    device.run(kernel, 1, x, z)
    np.testing.assert_array_equal(z, x)
    assert "conversion" in str(kernel.explain())


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("a.b-c", "a_b_c"),
        ("1st", "kernel_1st"),
        ("kérnel", "k__rnel"),
        ("x() { trap; }", "x_____trap___"),
        ("WARP_SZ", "kernel_WARP_SZ"),
        ("inlined_at", "kernel_inlined_at"),
        ("function_name", "kernel_function_name"),
        ("_", "kernel__"),
        ("%tid", "kernel__tid"),
        ("llvm.trap", "llvm_trap"),
        ("", "kernel_"),
    ],
)
def test_a_name_that_ptx_cannot_take_is_changed(name, entry, device):
    kernel = tw.compile(COPY.replace("@convert", f'@"{name}"'))
    assert kernel.name == entry
    x = np.arange(1024, dtype=np.float16)
    z = np.zeros_like(x)
    device.run(kernel, 1, x, z)
    np.testing.assert_array_equal(z, x)


@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90a", "sm_100a"])
def test_targets(target):
    kernel, x = tw.compile(COPY, target), np.arange(1024, dtype=np.float16)
    assert re.search(rf"(?m)^\.target {target}$", kernel.asm["ptx"])
    assert target.removesuffix("a") in kernel.asm["sass"].lower().replace("sm1", "sm_1").replace(
        "sm8", "sm_8"
    ).replace("sm9", "sm_9")
    z = np.zeros_like(x)
    kernel.simulate[1](x, z)
    np.testing.assert_array_equal(z, x)


def test_line_information_leaves_the_machine_code_unchanged():
    kernel = tw.compile(COPY)
    assert ".loc" in kernel.asm["ptx"]
    bare = tw.Kernel(re.sub(r"(?m)^\s*\.(loc|file)\b.*", "", kernel.asm["ptx"]), kernel._info)
    with_lines, without = (re.findall(r"/\*[0-9a-f]{4}\*/(.*;)", k.asm["sass"]) for k in (kernel, bare))
    assert with_lines == without != []


def test_spills_are_reported():
    program, values = Program(32), np.zeros((256, 512), np.float32)
    program.expect(program.load(values, "f32", Blocked([1, 4], [1, 32], [32, 1], [1, 0])), values)
    with pytest.warns(RuntimeWarning, match=r"test spills \d+ bytes a thread.*smaller tiles") as caught:
        kernel = tw.compile(str(program))
    assert kernel.spill_bytes > 0
    assert 0 < kernel.registers <= 64
    assert caught[0].filename == __file__


def test_threads_compile_side_by_side():
    texts = [copy_kernel(p["shape"], p["dtype"], p["num_warps"], p["src"], p["dst"]) for p in PAIRS[60::12]]

    def attempt(text):
        try:
            return code(text)
        except tw.CompileError as error:
            return str(error)

    texts += [text.replace("tt.store", f"tt.wrong{i}") for i, text in enumerate(texts)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(attempt, texts * 2)) == list(map(attempt, texts)) * 2


@pytest.fixture
def module():
    """A kernel, built in a user's own context, that stores 0 to 255."""
    with ir.Context() as context, ir.Location.unknown():
        tw.register(context)
        module, pointer, i32 = ir.Module.create(), ir.Type.parse("!llvm.ptr"), ir.IntegerType.get_signless(32)
        layout = tile.BlockedAttr.get([4], [32], [2], [0])
        with ir.InsertionPoint(module.body):
            kernel = tile.KernelOp("iota", ir.TypeAttr.get(ir.FunctionType.get([pointer], [])), num_warps=2)
        with ir.InsertionPoint(body := kernel.body.blocks.append(pointer)):
            values = tile.range(ir.RankedTensorType.get([256], i32, layout), 0)
            pointers = tile.splat(ir.RankedTensorType.get([256], pointer, layout), body.arguments[0])
            tile.store(tile.addptr(pointers, values, ir.TypeAttr.get(i32)), values)
            tile.ReturnOp()
    return module


def test_a_users_module_is_compiled_and_left_unchanged(module, device):
    before, out = str(module), np.zeros(256, np.int32)
    device.run(tw.compile(module), 1, out)
    np.testing.assert_array_equal(out, np.arange(256))
    assert str(module) == before


def test_our_passes_run_in_a_users_pass_manager(module):
    passmanager.PassManager.parse("builtin.module(tile-to-nvvm)", module.context).run(module.operation)
    assert "nvvm.read.ptx.sreg.tid.x" in str(module)


def test_a_users_pass_joins_the_pipeline(module, device):
    def square_what_is_stored(module):
        for op in list(module.body.operations[0].body.blocks[0]):
            if isinstance(op, tile.StoreOp):
                with ir.InsertionPoint(op), op.location:
                    op.operands[1] = arith.muli(op.value, op.value)

    out = np.zeros(256, np.int32)
    device.run(tw.compile(module, passes=["cse", square_what_is_stored, "canonicalize"]), 1, out)
    np.testing.assert_array_equal(out, np.arange(256) ** 2)


def test_a_users_pass_sees_tritons_ir_imported():
    seen = []
    tw.compile(COPY, passes=[lambda module: seen.append(str(module))], assemble=False)
    assert "tile.convert_layout" in seen[0]
    assert "ttg." not in seen[0]


def test_a_faulty_pass_is_reported(module):
    def drop_the_end(module):
        list(module.body.operations[0].body.blocks[0])[-1].erase()

    with pytest.raises(tw.CompileError, match="terminator"):
        tw.compile(module, passes=[drop_the_end])
    with pytest.raises(tw.CompileError, match="'no-such-pass' does not refer to a registered pass"):
        tw.compile(module, passes=iter(["no-such-pass"]))


def test_attribute_classes():
    with ir.Context() as context:
        tw.register(context)
        mma = tile.MmaAttr.get(2, [2, 2])
        assert mma == ir.Attribute.parse(MMA)
        operand = tile.DotOperandAttr(tile.SliceAttr.get(1, tile.DotOperandAttr.get(0, mma, 2)).parent)
        assert (operand.op_idx, operand.k_width, tile.MmaAttr(operand.parent).warps_per_cta) == (0, 2, [2, 2])
        assert tile.LinearAttr.get(**tw.Layout.parse(mma, "32x32").bases).warp == [[0, 8], [16, 0]]
        swizzled = tile.SwizzledAttr.get(8, 1, 8, [1, 0])
        layouts = (
            swizzled,
            tile.MmaSharedAttr.get(128, 16),
            tile.SharedLinearAttr.get(**tw.Layout.parse(swizzled, "8x64").bases),
        )
        assert len({tw.Layout.parse(layout, "8x64") for layout in layouts}) == 1
        assert tile.SharedType.isinstance(tile.SharedType.get([8, 64], ir.F16Type.get(), swizzled, slots=2))
        with pytest.raises(ValueError, match="cannot cast"):
            tile.BlockedAttr(mma)
        with pytest.raises(tw.CompileError, match=r"\[3\] must hold powers of two"):
            tile.BlockedAttr.get([3], [32], [1], [0])


def test_python_and_the_tool_run_one_pipeline():
    assert code(imported(COPY.encode())) == code(COPY)


def test_a_load_that_only_some_warps_need_keeps_its_line(data, tmp_path):
    path = tmp_path / "small.ttgir"
    path.write_text((data / "classic.ttgir").read_text().replace("128", "32"))
    with pytest.raises(tw.sim.AccessError, match=r"small\.ttgir:18"):
        tw.compile(path, assemble=False).simulate[1](None, np.zeros((32, 32), np.float16))
