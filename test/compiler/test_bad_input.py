"""Wrong IR gets an error with its place, its values and a remedy, and the process goes on."""

import re
import subprocess

import pytest

import tilewright as tw
from conversions.kernels import copy_kernel
from support.layouts import Blocked, swizzled
from support.pairs import CLASSIC_LAYOUTS, classic_kernel
from support.programs import Program


def blocked(size, lanes, warps, order):
    return (
        f"#ttg.blocked<{{sizePerThread = {size}, threadsPerWarp = {lanes}, warpsPerCTA = {warps}, "
        f"order = {order}}}>"
    )


ROWS, COLUMNS = blocked([1, 4], [4, 8], [4, 1], [1, 0]), blocked([4, 1], [8, 4], [1, 4], [0, 1])
GOOD = copy_kernel([32, 32], "f16", 4, ROWS, COLUMNS)


def refusal(source, **options):
    with pytest.raises(tw.CompileError) as caught:
        tw.compile(source, **options)
    return str(caught.value)


def test_an_error_shows_the_line_and_no_dump(tmp_path):
    path = tmp_path / "wrong.mlir"
    path.write_text(
        "tile.kernel @k() attributes {num_warps = 4} {\n\t%0 = tile.program_id w\n\ttile.return\n}"
    )
    place, line, caret = refusal(path).splitlines()
    assert place.startswith(f"{path}:2:23: error: ")
    assert line.strip() == "%0 = tile.program_id w"
    assert line[caret.index("^")] == "w"


def test_the_caret_allows_for_wide_encodings():
    _, line, caret = refusal('module attributes {a.note = "größe 核", a.n = ?} {}').splitlines()[:3]
    assert line[caret.index("^") :].lstrip().startswith("?")


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        ("\xa0", "no-break space.*plain space"),
        ("\x1b[32m", "colour code"),
        ("\N{LEFT DOUBLE QUOTATION MARK}", r"U\+201C.*ASCII"),
        ("\N{ZERO WIDTH SPACE}", r"U\+200B.*ASCII"),
    ],
)
def test_a_stray_character_is_named(stray, message):
    assert re.match(rf"<string>:1:5: error: .*{message}", refusal(f"%a ={stray}arith.constant 1 : i32\n"))


def test_a_note_shows_the_other_place():
    message = refusal("%a = arith.constant 1 : i32\n%a = arith.constant 2 : i32\n")
    assert re.search(r"(?s)<string>:2:1: error: .*constant 2.*<string>:1:1: note: .*constant 1", message)


def test_a_location_points_into_the_users_python(tmp_path):
    (tmp_path / "model.py").write_text("import triton\nx = too_many_warps()\n")
    source = (
        f'tile.kernel @k() attributes {{num_warps = 64}} {{ tile.return }} loc("{tmp_path}/model.py":2:5)'
    )
    assert re.search(r"(?s)model.py:2:5: error: .*x = too_many_warps", refusal(source))


@pytest.mark.parametrize(
    ("warps", "src", "dst"),
    [
        (4, ROWS, COLUMNS.replace("[1, 4]", "[2, 4]")),
        (8, ROWS, COLUMNS),
        (4, ROWS.replace("[4, 1]", "[8, 1]"), ROWS),
    ],
    ids=["destination", "module", "source"],
)
def test_warp_totals_that_differ_are_both_given(warps, src, dst):
    place, _, message = refusal(copy_kernel([32, 32], "f16", warps, src, dst)).partition("error:")
    assert re.fullmatch(r"<string>:\d+:\d+: ", place)
    assert {"4", "8"} <= set(re.findall(r"\b\d+\b", re.sub(r"\[.*?\]", "", message.splitlines()[0])))


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (blocked([1, 3], [4, 8], [4, 1], [1, 0]), r"\[1, 3\].*powers of two"),
        (blocked([1, 0], [4, 8], [4, 1], [1, 0]), r"\[1, 0\]"),
        (blocked([1, 1], [4, 4], [4, 1], [1, 0]), "16.*32|32.*16"),
        (blocked([1, 1], [4, 8], [4, 1], [1, 1]), r"order.*\[1, 1\]"),
        (blocked([1], [4, 8], [4, 1], [1, 0]), "2 entries.*rank 1"),
        (blocked([1], [32], [4], [0]), "rank|dim"),
        (f"#ttg.slice<{{dim = 5, parent = {ROWS}}}>", "5"),
        ("#ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]}>", "register layout"),
        ("#ttg.amd_mfma<{version = 3}>", "amd_mfma"),
    ],
)
def test_malformed_layout(layout, message):
    assert re.match(
        rf"<string>:\d+:\d+: error: .*({message})", refusal(copy_kernel([32, 32], "f16", 4, ROWS, layout))
    )


def test_voltas_mma_is_refused_by_name():
    assert "Volta" in refusal(classic_kernel(CLASSIC_LAYOUTS[-1], ROWS).replace("version=2", "version=1"))


@pytest.mark.parametrize(
    "op", ["tt.frobnicate", '"ttng.tmem_alloc"() : () -> ()', "%m = memref.alloc() : memref<4xf32>"]
)
def test_unsupported_op_is_named(op):
    text = GOOD.replace(
        "tt.return", f"{op}\n" + "memref.dealloc %m : memref<4xf32>\n" * ("%m" in op) + "tt.return"
    )
    assert re.match(r"<string>:\d+:\d+: error: .*(tt.frobnicate|ttng.tmem_alloc|memref)", refusal(text))


@pytest.mark.parametrize("source", ["", "// Nothing.\n", "module {}"])
def test_no_kernel(source):
    assert "kernel" in refusal(source)


def test_two_kernels():
    kernel = "tile.kernel @NAME() attributes {num_warps = 1} { tile.return }\n"
    assert "kernel" in refusal(kernel.replace("NAME", "a") + kernel.replace("NAME", "b"))


def test_tile_too_large_for_registers():
    message = refusal(copy_kernel([1024, 1024], "f16", 4, ROWS, COLUMNS))
    assert re.match(r"<string>:\d+:\d+: error: .*8192.*(warps|smaller)", message)


def test_buffers_too_large_for_shared_memory():
    program, layout = Program(4), Blocked([1, 4], [4, 8], [4, 1], [1, 0])
    kind = f"!tile.shared<64x64xf32, {swizzled([64, 64], 1, 1, 1, [1, 0])}"
    ring, index = program.emit(f"tile.shared_alloc : {kind}, slots = 16>"), program.argument(0, "i32")
    slot = program.emit(f"tile.shared_index {ring}[{index}] : {kind}, slots = 16> to {kind}>")
    zeros = program.emit(f"arith.constant dense<0.0> : tensor<64x64xf32, {layout}>")
    program.lines.append(f"tile.shared_store {zeros}, {slot} : tensor<64x64xf32, {layout}> to {kind}>")
    message = refusal(str(program))
    assert all(part in message for part in ("262144", "232448", "<string>:2:"))


def test_budget_too_small():
    assert re.match(r"(?s)<string>:\d+:\d+: error: .*\b1\b", refusal(GOOD, shared_budget=1))
    assert "budget is -1" in refusal(GOOD, shared_budget=-1)


def test_unknown_target():
    assert "did you mean 'sm_90a'" in refusal(GOOD, target="sm_90")
    assert "choose from sm_80" in refusal(GOOD, target="sm_90a libdevice=x")


def test_unreadable_source(tmp_path):
    assert "No such file" in refusal(str(tmp_path / "missing.mlir"))
    assert "Is a directory" in refusal(tmp_path)
    (tmp_path / "k.cubin").write_bytes(b"\x7fELF\0\0")
    assert "binary file" in refusal(tmp_path / "k.cubin")
    with pytest.raises(TypeError, match="expected a path, IR text or"):
        tw.compile(3)


@pytest.mark.parametrize(
    "region",
    [
        "scf.if %true {\n %other, %early:2 = tile.wrong",
        "scf.if %true {\n %early = arith.constant 1 : i32\n wrong",
        '"scf.execute_region"() ({\n ^bb0(%early: i32):\n wrong',
        '"scf.execute_region"() ({\n scf.yield\n ^bb1(%early: i32 loc("a")) // Later.\n :\n })\n wrong',
    ],
)
def test_a_use_before_the_region_that_defines_it(region):
    """MLIR's parser would corrupt the heap."""
    message = refusal(f"%true = arith.constant true\n%a = arith.addi %early, %early : i32\n{region}")
    assert message.startswith("<string>:2:17: error: %early is defined only inside a later region")


@pytest.mark.parametrize(
    "use",
    [
        "tt.call @f(%i) : (i32) -> ()",
        "cf.br ^bb1(%i : i32)",
        "scf.for %i = %n to %n step %n : i32 {}\n%a = arith.addi %i, %n : i32",
    ],
)
def test_each_kind_of_use_before_the_region_that_defines_it(use):
    later = "scf.execute_region {\n %i = arith.constant 1 : i32\n wrong"
    assert "%i is defined only inside a later region" in refusal(
        f"%n = arith.constant 1 : i32\n{use}\n{later}"
    )


def test_a_loop_that_starts_from_its_own_bodys_value():
    loop = "%r = scf.for %i = %n to %n step %n iter_args(%x = %next) -> (i32) : i32"
    source = (
        f"%n = arith.constant 1 : i32\n{loop} {{ %next = arith.addi %x, %i : i32 scf.yield %next : i32 }}"
    )
    assert "%next is defined only inside a later region" in refusal(source)


def chain(first, step, length):
    return f"#a0 = {first}\n" + "".join(f"#a{i + 1} = {step.replace('@', f'#a{i}')}\n" for i in range(length))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GOOD + " " * 2**24, "larger than the limit of 16 MiB"),
        (lambda: "{" + "," * 2**23, "more than 4194304 words and signs"),
        (lambda: "module {" * 100_000, "nest more than 200 deep"),
        (lambda: "#a = " + "[" * 100_000 + "\n", "nest more than 200 deep"),
        (lambda: chain("1", "[@]", 100_000), ":202:.*nest more than 200 deep"),
        (lambda: chain("1", "[@, @]", 60), "alias stands for more than 1 MiB"),
        (lambda: "#a = " + "9" * 1_000_000 + "\n", "more than 1000 digits"),
        (lambda: "#a = affine_map<(i) -> (" + "-" * 1_000_000 + "i)>\n", "at most 4000 bytes"),
        (lambda: "%a = arith.addi %b#4000000000, %b : i32\n", "at most 65536 results"),
    ],
    ids=["size", "tokens", "regions", "brackets", "aliases", "doubling", "number", "affine", "result"],
)
def test_limits(make, message, tmp_path):
    (path := tmp_path / "large.mlir").write_text(make())
    assert re.search(message, refusal(path))
    done = subprocess.run(["tilewright-opt", path], capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search(message, done.stderr)
