"""Runs the code in the README and in docs/.

The `python` blocks of a page are one program. A block marked `python gpu` joins it only where there is a GPU,
and one marked `python fragment` need only be valid syntax. In a `console` block, each line that starts with
`$ tilewright` must succeed. Both run in an empty folder that has the checkout's examples/ and test/.
"""

import ast
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest

from tilewright.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, *kinds):
    """The blocks of these kinds. All other lines are blank, so that these keep their numbers."""
    lines, kind = [], None
    for line in page.read_text().splitlines():
        if fence := line.startswith("```"):
            kind = line[3:].strip() if kind is None else None
        lines.append(line if kind in kinds and not fence else "")
    return "\n".join(lines)


def pages_with(kind):
    pages = [page for page in PAGES if blocks(page, kind).strip()]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in ("examples", "test"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)


def run(page, *kinds):
    program = Path(f"{page.stem}_md.py").absolute()  # `@tw.kernel` reads its function's source from a file.
    program.write_text(blocks(page, *kinds))
    runpy.run_path(str(program), run_name="__main__")


@pages_with("python")
def test_python(page):
    run(page, "python")


@pytest.mark.gpu
@pages_with("python gpu")
def test_python_on_the_gpu(page):
    run(page, "python", "python gpu")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_the_files_that_a_page_names_exist(page):
    """A path in backquotes starts at the root, and a link at its page."""
    prose = blocks(page, None)
    folders = "benchmarks|cmake|dialect|docs|examples|passes|python|simulator|test|tools"
    paths = [ROOT / path for path in re.findall(rf"`((?:{folders})/[\w./-]*)`", prose)]
    paths += [page.parent / link for link in re.findall(r"\]\(([./]*\w[\w./-]*)[#)]", prose)]
    assert [path for path in paths if not path.exists()] == []


def test_the_other_blocks_are_python():
    for page in PAGES:
        ast.parse(blocks(page, "python gpu", "python fragment"), page)


@pages_with("console")
def test_commands(page):
    for command in re.findall(r"(?m)^\$ (tilewright.*)", blocks(page, "console").replace("\\\n", "")):
        program, *arguments = shlex.split(command, comments=True)
        if program == "tilewright":
            assert main(arguments) == 0, command
        else:
            subprocess.run([program, *arguments], check=True, stdout=subprocess.DEVNULL)
