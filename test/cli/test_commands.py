"""The `tilewright` command."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import tilewright as tw
from support.pairs import DATA, read_rows
from tilewright.cli import main

CLASSIC = DATA / "classic.ttgir"
MMA = "#ttg.nvidia_mma<{versionMajor = 2, versionMinor = 0, warpsPerCTA = [2, 2], instrShape = [16, 8]}>"


@pytest.fixture
def run(capsysbinary):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        output, errors = capsysbinary.readouterr()
        assert not (output if status else errors)
        return (errors if status else output).decode(errors="replace")

    return run


def test_compile_writes_each_form(run, tmp_path):
    kernel = tw.compile(CLASSIC)
    assert run("compile", CLASSIC) == kernel.asm["ptx"]
    assert run("compile", CLASSIC, "--emit", "sass") == kernel.asm["sass"]
    run("compile", CLASSIC, "--emit", "cubin", "-o", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == kernel.asm["cubin"]
    run("compile", CLASSIC, "--target", "sm_80", "--shared-budget", 4096, "-o", tmp_path / "k.twk")
    saved = tw.Kernel.load(tmp_path / "k.twk")
    assert saved.target == "sm_80"
    assert 0 < saved.shared_bytes <= 4096


def test_a_refused_kernel_leaves_the_output_alone(run, tmp_path):
    (source := tmp_path / "k.ttgir").write_text(CLASSIC.read_text().replace("tt.splat", "tt.spalt"))
    (out := tmp_path / "k.ptx").write_text("old")
    assert run("compile", source, "-o", out, status=1).startswith(f"{source}:16:")
    assert "overwrite the input" in run("compile", out, "-o", out, status=1)
    assert out.read_text() == "old"


def test_missing_files(run, tmp_path):
    assert "cannot read the file" in run("explain", tmp_path / "{none}.mlir", status=1)
    assert "none/a.svg: No such" in run(
        "layout", MMA, "--shape", "16x16", "--svg", tmp_path / "none/a.svg", status=1
    )


def test_a_full_disk(run):
    assert "/dev/full: No space left" in run(
        "layout", MMA, "--shape", "16x16", "--svg", "/dev/full", status=1
    )


def test_standard_input():
    command = [sys.executable, "-m", "tilewright", "compile", "-"]
    done = subprocess.run(command, input=CLASSIC.read_bytes(), capture_output=True, check=True)
    assert b".entry copy_tile" in done.stdout


@pytest.mark.parametrize("separator", "xX,")
def test_layout_as_json(run, separator):
    for row in (read_rows("layouts/distributed.jsonl")[1], read_rows("layouts/shared.jsonl")[0]):
        bases = json.loads(
            run("layout", row["attr"], "--shape", separator.join(map(str, row["shape"])), "--json")
        )
        assert bases == {key: row[key] for key in ("register", "lane", "warp", "offset") if key in row}


def test_layout_drawings(run, tmp_path):
    plain = run("layout", MMA, "--shape", "32x16")
    assert "T127:3" in plain
    assert "\x1b" not in plain
    assert "\x1b[38;2;" in run("layout", MMA, "--shape", "32x16", "--color", "always")
    run("layout", MMA, "--shape", "32x16", "--svg", tmp_path / "a.svg")
    assert "T127:3" in "".join(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert "rank" in run("layout", MMA, "--shape", "32", status=1)


def test_explain(run):
    kernel = tw.compile(CLASSIC)
    assert run("explain", CLASSIC) == f"{kernel.explain()}\n"
    assert json.loads(run("explain", CLASSIC, "--json")) == kernel.explain().data
